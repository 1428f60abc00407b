"""The tiny random Qwen2.5-Omni and Qwen3-Omni, each beside its profile."""

from dataclasses import replace

import yaml

from omni_demo.measure.random_omni import qwen3
from omni_demo.measure.random_omni.checkpoint import TINY, write_checkpoint
from omni_demo.measure.random_omni.checkpoint import TINY_PROFILE as PROFILE


def write_omni(folder, adjust=None, name="omni", talker=None):
    """Write `folder`/`name` and its profile. `adjust` may change the weights first."""
    size = replace(TINY, talker=TINY.talker | (talker or {}))
    write_checkpoint(folder / name, size, adjust=adjust)
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(PROFILE | {"model": name}, sort_keys=False))


def write_qwen3(folder):
    qwen3.write_checkpoint(folder / "qwen3")
    (folder / "qwen3.yaml").write_text(yaml.safe_dump(qwen3.TINY_PROFILE, sort_keys=False))
