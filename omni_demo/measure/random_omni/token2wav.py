"""A random token2wav with the real codebook, block size and rates. By default it is tiny."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from transformers import Qwen2_5OmniToken2WavModel
from transformers.models.qwen2_5_omni.configuration_qwen2_5_omni import Qwen2_5OmniToken2WavConfig

DIT = {
    "hidden_size": 16,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "head_dim": 8,
    "emb_dim": 16,
    "look_backward_layers": [0, 2],  # on either side of the look-ahead, as in the real model
    "look_ahead_layers": [1],
    "enc_dim": 8,
    "enc_channels": [8, 8, 8, 16],
    "enc_kernel_sizes": [5, 3, 3, 1],
    "enc_dilations": [1, 2, 3, 1],
    "enc_attention_channels": 4,
    "enc_se_channels": 4,
}
BIGVGAN = {
    "upsample_initial_channel": 4,
    "upsample_rates": [15, 16],
    "upsample_kernel_sizes": [31, 32],
    "resblock_kernel_sizes": [3],
    "resblock_dilation_sizes": [[1, 3, 5]],
}


def random_token2wav(
    dit: Mapping[str, Any] = DIT, bigvgan: Mapping[str, Any] = BIGVGAN
) -> Qwen2_5OmniToken2WavModel:
    config = Qwen2_5OmniToken2WavConfig(dit_config=dict(dit), bigvgan_config=dict(bigvgan))
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = Qwen2_5OmniToken2WavModel(config).eval()
        _rescale(model)
    return model.requires_grad_(False)


def random_voice(seed: int) -> dict[str, torch.Tensor]:
    generator = torch.Generator().manual_seed(seed)
    return {
        "cond": torch.randn(1, 192, generator=generator),
        "ref_mel": torch.randn(1, 400, 80, generator=generator),
    }


def _rescale(model: Any) -> None:
    """Default weights give flat attention and a waveform near 1e-7, on which any test passes."""
    for module in model.modules():
        if isinstance(module, nn.Embedding):
            module.weight.normal_(std=3.0)
        elif isinstance(module, nn.ConvTranspose1d):
            taps = module.in_channels * module.kernel_size[0] / module.stride[0]
            module.weight.normal_(std=taps**-0.5)
        elif isinstance(module, nn.Linear | nn.Conv1d):
            module.weight.normal_(std=module.weight[0].numel() ** -0.5)
    for name, parameter in model.named_parameters():
        if name.endswith(("bias", "alpha", "beta")):
            parameter.normal_(std=0.02 if "bigvgan" in name and "bias" in name else 0.2)

    dit = model.code2wav_dit_model
    dit.time_embed.time_mlp[0].weight.mul_(0.1)  # a trained flow changes slowly with time
    for layer in dit.transformer_blocks:
        layer.attn.to_out[0].weight.mul_(4)  # so that a block's neighbours matter

    vocoder = model.code2wav_bigvgan_model
    first = vocoder.conv_pre.weight
    first.sub_(first.mean(dim=1, keepdim=True)).mul_(3)  # deaf to the mel's constant offset
    for block in vocoder.resblocks:
        for conv in block.convs2:
            conv.weight.mul_(0.3)
    loudness = vocoder(torch.randn(1, 80, 24)).square().mean().sqrt()
    vocoder.conv_post.weight.mul_(0.1 / loudness)
