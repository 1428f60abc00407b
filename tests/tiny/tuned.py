"""Fine-tunes of the tiny Omni, saved by transformers and PEFT themselves."""

import warnings

import peft
import torch
from transformers import Qwen2_5OmniForConditionalGeneration

DECODER = r".*model\.layers\.\d+\..*_proj"


def load_base(base):
    return Qwen2_5OmniForConditionalGeneration.from_pretrained(base, dtype="float32")


@torch.no_grad()
def train(model):
    """Stands for training: it moves every weight that would get a gradient."""
    generator = torch.Generator().manual_seed(1)
    for weight in model.parameters():
        if weight.requires_grad:
            weight += 0.05 * torch.randn(weight.shape, generator=generator)
    return model.eval()


def with_adapter(model, config):
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        torch.manual_seed(0)
        return train(peft.get_peft_model(model, config))


def write_lora(folder, base, **options):
    """A LoRA of the thinker, as most trainers leave one, which records the folder `base`."""
    thinker = load_base(base).thinker
    thinker.name_or_path = str(base)
    options = {"r": 4, "lora_alpha": 16, "target_modules": DECODER} | options
    with_adapter(thinker, peft.LoraConfig(**options)).save_pretrained(
        folder, save_embedding_layers=False
    )
    return folder
