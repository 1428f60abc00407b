"""`omni-demo ask`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from omni_demo.cli.options import Base, HostEngine, Json, Model, load
from omni_demo.conversation import Answer, Conversation, Settings, Turn
from omni_demo.engines.admission import check_request, check_size
from omni_demo.engines.choosing import profile_for
from omni_demo.errors import InputError
from omni_demo.library import Model as LoadedModel
from omni_demo.media import Reader
from omni_demo.terminal import follow

JSON_TIMINGS = ("first_text_s", "first_sound_s", "text_done_s", "total_s", "gaps")


def ask(
    question: Annotated[str, typer.Argument(help='May be "" where a recording asks it.')],
    files: Annotated[list[Path] | None, typer.Argument(help="Media, PDFs, text files.")] = None,
    model: Model = None,
    base: Base = None,
    host_engine: HostEngine = None,
    voice: Annotated[str | None, typer.Option(help="By default, the model's first.")] = None,
    out: Annotated[Path | None, typer.Option(help="Write the speech to this WAV file.")] = None,
    no_speech: Annotated[bool, typer.Option("--no-speech", help="Answer in text alone.")] = False,
    max_tokens: Annotated[int | None, typer.Option(help="The longest answer.")] = None,
    as_json: Json = False,
) -> None:
    """Answer one question."""
    files = files or []
    if out:
        _check_out(out, files, no_speech)
    profile, remarks = profile_for(model, text_only=no_speech, host=host_engine, base=base)
    if out and profile.text_only:
        raise InputError(f"{out}: this profile answers in text alone: there is nothing to write.")
    # Bad input is refused before the models load. The reader keeps what it has decoded.
    check_size(question, len(files), profile.limits)
    reader = Reader(profile.media, profile.limits)
    turn = Turn.question(question, reader.read_all(files))
    check_request(Conversation((turn,)), Settings(max_tokens=max_tokens), profile)
    with LoadedModel(profile, load(profile, remarks), reader) as loaded:
        chat = loaded.chat(voice=voice, speak=not no_speech, max_tokens=max_tokens)
        answer = follow(chat.ask(question, *files), show=not as_json)
    if as_json:
        print(json.dumps(_summary(answer)))
    if out:
        answer.save_speech(out)


def _check_out(out: Path, files: list[Path], no_speech: bool) -> None:
    if no_speech:
        raise InputError(f"{out}: with --no-speech there is nothing to write.")
    if out.is_dir() or not out.parent.is_dir():
        raise InputError(f"{out}: --out takes a file's name, in a folder that exists.")
    if out.exists() and any(file.exists() and out.samefile(file) for file in files):
        raise InputError(f"{out}: --out would overwrite a file of the question. Use another name.")


def _summary(answer: Answer) -> dict[str, object]:
    timings = asdict(answer.done.timings) if answer.done else {}
    return {
        "text": answer.text,
        "heard": "\n".join(heard.text for heard in answer.heard) if answer.heard else None,
        "audio_seconds": answer.speech_seconds,
        **{name: timings.get(name) for name in JSON_TIMINGS},
        "notices": answer.notices,
    }
