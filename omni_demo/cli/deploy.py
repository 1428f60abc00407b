"""`omni-demo deploy`."""

from pathlib import Path
from typing import Annotated

import typer

from omni_demo.cli.options import Base, Model, Site
from omni_demo.errors import InputError
from omni_demo.site_file import load_site
from omni_demo.spaces.contents import contents, for_zero_gpu
from omni_demo.spaces.hub import (
    FREE,
    HARDWARE,
    ZERO_GPU,
    check_target,
    is_open_to_all,
    look_up,
    publish,
)
from omni_demo.spaces.model import SpaceModel
from omni_demo.terminal import as_text, say


def deploy(
    space: Annotated[str, typer.Argument(metavar="USER/SPACE")],
    hardware: Annotated[
        str | None,
        typer.Option(
            metavar="H",
            help=f"{', '.join(HARDWARE)}. All but {' and '.join(FREE)} are billed by the hour.",
        ),
    ] = None,
    model: Model = None,
    base: Base = None,
    site: Site = None,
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
    branding = load_site(site) if site else None
    served = SpaceModel(model, base)
    files = contents(presets or [], branding, served)

    present, variables = (None, {}) if dry_run else look_up(space)
    runs_on = hardware or present
    if runs_on == ZERO_GPU:
        files = for_zero_gpu(files, branding)
    named = [*(["OMNI_MODEL", "OMNI_BASE"] if model else []), *(["OMNI_SITE"] if site else [])]
    if not model and variables.get("OMNI_MODEL"):
        say(f"It will run {variables['OMNI_MODEL']}, which its variable OMNI_MODEL names.")
    else:
        _tell_what_runs(served, runs_on, asks_the_hub=not dry_run)
    if branding:
        say(f"Its page is {branding.title}, from {site}.")
    say(
        f"{'Would upload' if dry_run else 'Uploading'} {len(files)} files "
        f"({sum(map(len, files.values())) / 1e6:.1f} MB) to the Space {space}"
        f"{f', on {runs_on}' if runs_on else ''}. Of your galleries, only those in --presets or "
        "the site file go, and their media lose their tags."
    )
    if dry_run:
        print(as_text("\n".join(sorted(files))))
        return
    outdated = [name for name in named if name in variables]
    address = publish(
        space,
        files,
        say,
        hardware=hardware,
        public=public,
        private=private,
        outdated_variables=outdated,
    )
    print(address)


def _tell_what_runs(served: SpaceModel, hardware: str | None, asks_the_hub: bool) -> None:
    for line in [*(served.look_up() if asks_the_hub else []), *served.plan(hardware)]:
        say(line)
    for name in dict.fromkeys(name.partition("@")[0] for name in served.hub_names):
        if not (asks_the_hub and is_open_to_all(name)):
            closed = f"{name} is not open to all" if asks_the_hub else f"If {name} is private"
            say(
                f"{closed}: add a read-only token to the Space's secrets, as HF_TOKEN. "
                "Your own token is never copied."
            )
