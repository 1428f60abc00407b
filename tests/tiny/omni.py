"""The tiny random Qwen2.5-Omni, beside its profile."""

from dataclasses import replace

import yaml

from omni_demo.measure.random_omni.checkpoint import TINY, write_checkpoint
from omni_demo.measure.random_omni.checkpoint import TINY_PROFILE as PROFILE


def write_omni(folder, adjust=None, name="omni", talker=None):
    """Write `folder`/`name` and its profile. `adjust` may change the weights first."""
    size = replace(TINY, talker=TINY.talker | (talker or {}))
    write_checkpoint(folder / name, size, adjust=adjust)
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(PROFILE | {"model": name}, sort_keys=False))
