"""Loading a checkpoint with plain transformers."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from omni_demo.engines.small_models.devices import Device
from omni_demo.engines.small_models.runtime import stop_if_cancelled


def load_model(auto_class: Any, checkpoint: Path, device: Device) -> Any:
    """A model that raises at its next linear layer once the running job is cancelled."""
    model = auto_class.from_pretrained(checkpoint, dtype=device.dtype, trust_remote_code=False)
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda *_: stop_if_cancelled())
    return model.to(device.kind)


def newest_logits(outputs: Any) -> np.ndarray:
    """(batch, vocabulary)"""
    return outputs.logits[:, -1].float().cpu().numpy()
