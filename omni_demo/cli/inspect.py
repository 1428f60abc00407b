"""`omni-demo inspect`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from omni_demo.cli.options import Base, Json, Model
from omni_demo.engines.admission import check_kind
from omni_demo.engines.choosing import profile_for
from omni_demo.media import Reader, inspection
from omni_demo.terminal import say, show_facts


def inspect(
    file: Path,
    model: Model = None,
    base: Base = None,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the frames and the sound here.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show what the model would be given of a file. Loads no model."""
    profile, _ = profile_for(model, base=base)
    media = Reader(profile.media, profile.limits).read(file)
    check_kind(media, profile)
    if save:
        for other in inspection.save(media, save, source=file):
            say(f"{other} was there already, and is not from this run.")
    facts = inspection.describe(media)
    if as_json:
        print(json.dumps(facts))
    else:
        show_facts(facts)
