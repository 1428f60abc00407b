"""What the commands share: their common options, and loading with a progress bar."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from omni_demo.engines.loading import load_engine
from omni_demo.engines.protocol import Engine, Progress
from omni_demo.profiles import Profile
from omni_demo.profiles.schema import HostName
from omni_demo.terminal import loading_bar, say

Model = Annotated[
    str | None,
    typer.Option(
        envvar="OMNI_MODEL",
        help="A profile's name or path, or an Omni checkpoint's folder or hub name. "
        "By default, the best profile that fits.",
    ),
]
Base = Annotated[
    str | None,
    typer.Option(
        envvar="OMNI_BASE",
        help="What the fine-tune was trained from: a folder, a hub name or a profile.",
    ),
]
HostEngine = Annotated[
    HostName | None,
    typer.Option(
        envvar="OMNI_HOST_ENGINE",
        help="What steps the omni model. By default, vLLM where it can run.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
TextOnly = Annotated[
    bool,
    typer.Option(
        "--text-only", envvar="OMNI_TEXT_ONLY", help="Load no talker or voice, to save memory."
    ),
]
Presets = Annotated[
    list[Path] | None,
    typer.Option(metavar="DIR", envvar="OMNI_PRESETS", help="A folder of your own galleries."),
]
Site = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", envvar="OMNI_SITE", help="A YAML file with your title, logo and galleries."
    ),
]


def load(
    profile: Profile,
    remarks: list[str],
    also: Progress | None = None,
    loader: Callable[[Profile, Progress], Engine] = load_engine,
) -> Engine:
    for remark in remarks:
        say(remark)
    with loading_bar(also) as progress:
        return loader(profile, progress)
