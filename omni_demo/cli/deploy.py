"""`omni-demo deploy`."""

from pathlib import Path
from typing import Annotated

import typer

from omni_demo.errors import InputError
from omni_demo.spaces.contents import contents
from omni_demo.spaces.hub import HARDWARE, check_target, publish
from omni_demo.terminal import as_text, say


def deploy(
    space: Annotated[str, typer.Argument(metavar="USER/SPACE")],
    hardware: Annotated[
        str | None,
        typer.Option(
            metavar="H", help=f"All but the first are billed by the hour: {', '.join(HARDWARE)}."
        ),
    ] = None,
    # Not read from OMNI_PRESETS: nobody's files are published without being named here.
    presets: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="Upload your own galleries too.")
    ] = None,
    public: Annotated[
        bool,
        typer.Option(
            "--public", help="Make a new Space public, with OMNI_AUTH and OMNI_API_KEY as secrets."
        ),
    ] = False,
    private: Annotated[
        bool, typer.Option("--private", help="Make an existing Space private, as a new one is.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the files, and send nothing.")
    ] = False,
) -> None:
    """Create or update a Hugging Face Space."""
    if public and private:
        raise InputError("Give --public or --private, not both.")
    check_target(space, hardware)
    files = contents(presets or [])
    megabytes = sum(map(len, files.values())) / 1e6
    if hardware and hardware.startswith("t4"):
        say("A T4 has no bfloat16, so the Space will run only the small models on it.")
    say(
        f"{'Would upload' if dry_run else 'Uploading'} {len(files)} files ({megabytes:.1f} MB) to "
        f"the Space {space}{f', on {hardware}' if hardware else ''}. Of the galleries, only "
        "Omni Demo's own and those in --presets go, and their media lose their tags."
    )
    if dry_run:
        print(as_text("\n".join(sorted(files))))
    else:
        print(publish(space, files, say, hardware=hardware, public=public, private=private))
