"""`omni-demo ask`."""

import asyncio
import json
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from omni_demo.cli.options import Json, Model, load
from omni_demo.conversation import Conversation, Settings, Turn
from omni_demo.engines.admission import check_kind, check_request, check_size
from omni_demo.engines.choosing import profile_for
from omni_demo.errors import InputError
from omni_demo.media import Reader
from omni_demo.terminal import collect


def ask(
    question: Annotated[str, typer.Argument(help='May be "" where a recording asks it.')],
    files: Annotated[list[Path] | None, typer.Argument(help="Pictures, sounds, videos.")] = None,
    model: Model = None,
    voice: Annotated[str | None, typer.Option(help="By default, the model's first.")] = None,
    out: Annotated[Path | None, typer.Option(help="Write the speech to this WAV file.")] = None,
    no_speech: Annotated[bool, typer.Option("--no-speech", help="Answer in text alone.")] = False,
    max_tokens: Annotated[int | None, typer.Option(help="The longest answer.")] = None,
    as_json: Json = False,
) -> None:
    """Answer one question."""
    if out and no_speech:
        raise InputError(f"{out}: with --no-speech there is nothing to write.")
    if out and (out.is_dir() or not out.parent.is_dir()):
        raise InputError(f"{out}: --out takes a file's name, in a folder that exists.")
    profile, remarks = profile_for(model, text_only=no_speech)
    if out and profile.text_only:
        raise InputError(f"{out}: this profile answers in text alone: there is nothing to write.")
    check_size(question, len(files or []), profile.limits)
    reader = Reader(profile.media, profile.limits)
    turn = Turn.question(question, map(reader.read, files or []))
    for media in turn.media:
        check_kind(media, profile)
    conversation = Conversation((turn,))
    settings = Settings(voice=voice, speak=not no_speech, max_tokens=max_tokens)
    check_request(conversation, settings, profile)

    with closing(load(profile, remarks)) as engine:
        answer = asyncio.run(collect(turn, engine.answer(conversation, settings), not as_json))
    if as_json:
        print(json.dumps(answer.summary()))
    if out:
        answer.save(out)
