"""vLLM's Granite Speech, and the options that make its adapter apply to sound alone."""

import omni_demo.hosts.vllm  # noqa: F401 (sets what vLLM reads as it is imported)

# isort: split
from typing import Any
from unittest.mock import patch

import torch
from vllm.model_executor.models.granite_speech import GraniteSpeechForConditionalGeneration
from vllm.model_executor.models.utils import WeightsMapper
from vllm.platforms import current_platform

from omni_demo.engines.granite.checkpoint import Checkpoint
from omni_demo.engines.granite.memory import ADAPTER_SLOTS
from omni_demo.hosts.memory import Plan
from omni_demo.hosts.protocol import Host
from omni_demo.hosts.vllm.host import VllmHost
from omni_demo.hosts.vllm.modeling import Weights, load_all
from omni_demo.hosts.vllm.startup import engine_arguments
from omni_demo.profiles.schema import GraniteProfile

PLAIN_TORCH_ADAPTERS = "vllm.lora.punica_wrapper.punica_cpu.PunicaWrapperCPU"


def load_decoder(checkpoint: Checkpoint, profile: GraniteProfile, plan: Plan) -> VllmHost:
    options: dict[str, Any] = {
        "hf_overrides": {"architectures": [OmniDemoGranite.__name__]},
        "mm_processor_cache_gb": 0,
        "skip_mm_profiling": True,  # it would encode 500 s at once, and a passage has 30
        "enable_lora": True,
        "max_loras": ADAPTER_SLOTS,
        "max_lora_rank": checkpoint.adapter_rank,
        # By default every layer would run the adapter's kernels, most of them to add zero.
        "lora_target_modules": checkpoint.adapted_modules,
    }
    adapters = current_platform.get_punica_wrapper()
    if profile.dtype == "float32":  # the GPU's kernels for adapters take only 16-bit values
        adapters, options["enforce_eager"] = PLAIN_TORCH_ADAPTERS, True
    config = checkpoint.config.text_config
    arguments = engine_arguments(checkpoint.folder, profile, profile.decoder, plan, config, options)
    with patch.object(current_platform, "get_punica_wrapper", lambda: adapters):
        return VllmHost(OmniDemoGranite, arguments, modality="audio")


def is_adapted(host: Host) -> bool:
    """vLLM takes an adapter whose weights match no layer, and then adds nothing."""
    assert isinstance(host, VllmHost)
    layers = host.model.lora_manager.modules.values()
    return any(part.any() for layer in layers for part in layer.lora_b_stacked)


class OmniDemoGranite(GraniteSpeechForConditionalGeneration):
    def embed_multimodal(self, **batch: Any) -> list[torch.Tensor]:
        # One at a time. The stock model pads a batch, and the encoder hears the padding.
        dtype = self.projector.query.dtype
        return [self.projector(self.encoder(one[None].to(dtype)))[0] for one in batch["features"]]

    def load_weights(self, weights: Weights) -> set[str]:
        return load_all(self, weights, WeightsMapper())
