"""The code of each model that the pipeline runs. A checkpoint's own files say which it is."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

from omni_demo.engines.omni import qwen2_5, qwen3, sources
from omni_demo.engines.omni.checkpoint import Checkpoint
from omni_demo.engines.omni.code2wav import Code2WavStage
from omni_demo.engines.omni.prompt import Prompter
from omni_demo.engines.omni.qwen2_5.checkpoint import Qwen25Checkpoint
from omni_demo.engines.omni.qwen2_5.layout import Qwen25Prompter
from omni_demo.engines.omni.qwen2_5.memory import Qwen25Parts
from omni_demo.engines.omni.qwen2_5.stages import Qwen25Code2WavStage, Qwen25Talker, Qwen25Thinker
from omni_demo.engines.omni.qwen3.checkpoint import Qwen3Checkpoint
from omni_demo.engines.omni.qwen3.layout import Qwen3Prompter
from omni_demo.engines.omni.qwen3.memory import Qwen3Parts
from omni_demo.engines.omni.qwen3.stages import Qwen3Code2WavStage, Qwen3Talker, Qwen3Thinker
from omni_demo.engines.omni.talker import Talker
from omni_demo.engines.omni.thinker import Thinker
from omni_demo.engines.protocol import Progress, no_progress
from omni_demo.hosts.memory import Parts
from omni_demo.profiles.schema import HostName, OmniProfile


@dataclass(frozen=True)
class Code:
    package: ModuleType
    hosts: tuple[HostName, ...]  # it has a `vllm_model.py` or a `torch_model.py` for each
    checkpoint: type[Checkpoint]
    memory: Callable[[Any, OmniProfile], Parts]
    prompter: type[Prompter]
    thinker: type[Thinker]
    talker: Callable[..., Talker[Any]]
    code2wav: Callable[..., Code2WavStage]

    def model_for(self, host: HostName) -> ModuleType:
        """Imported only now, since vLLM may not be installed."""
        return import_module(f"{self.package.__name__}.{host}_model")


CODE = {
    sources.QWEN2_5: Code(
        qwen2_5,
        ("vllm", "torch"),
        Qwen25Checkpoint,
        Qwen25Parts,
        Qwen25Prompter,
        Qwen25Thinker,
        Qwen25Talker,
        Qwen25Code2WavStage,
    ),
    sources.QWEN3: Code(
        qwen3,
        ("vllm",),
        Qwen3Checkpoint,
        Qwen3Parts,
        Qwen3Prompter,
        Qwen3Thinker,
        Qwen3Talker,
        Qwen3Code2WavStage,
    ),
}


def open_checkpoint(profile: OmniProfile, progress: Progress = no_progress) -> Checkpoint:
    wanted = sources.TEXT_PARTS + (() if profile.text_only else sources.SPEECH_PARTS)
    found = sources.Sources(profile.model_at_revision, profile.base, wanted, progress)
    return CODE[found.family].checkpoint(profile, found)
