"""`omni-demo bench`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from omni_demo.cli.options import Base, HostEngine, Json, Model
from omni_demo.engines.choosing import profile_for
from omni_demo.terminal import say, show_rows


def bench(
    model: Model = None,
    base: Base = None,
    host_engine: HostEngine = None,
    code2wav: Annotated[bool, typer.Option(help="Time Omni's code2wav at real size too.")] = True,
    as_json: Json = False,
) -> None:
    """Measure the engine against plain transformers. Takes several minutes."""
    from omni_demo.measure.bench import rows

    profile, remarks = profile_for(model, host=host_engine, base=base)
    for remark in remarks:
        say(remark)
    measured = rows(profile, lambda step, share: say(step), code2wav)
    if as_json:
        print(json.dumps([asdict(row) for row in measured]))
    else:
        show_rows(measured)
