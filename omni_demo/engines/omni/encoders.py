"""From a piece of media to the thinker's input embeddings, on either host.

Nothing here waits for the device, so the kernels of a whole prefill step can be queued in one go.
"""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from transformers.models.qwen2_5_omni import modeling_qwen2_5_omni as qwen


def embed_piece(
    inputs: Mapping[str, Tensor],
    see: Callable[[Tensor, Tensor], Tensor],
    audio_tower: qwen.Qwen2_5OmniAudioEncoder,
) -> Tensor:
    """(tokens, hidden) `see` takes patches and their grid. `grid` and `is_sound` are on the CPU."""
    if "mels" not in inputs:
        return see(inputs["patches"], inputs["grid"])
    heard = hear(audio_tower, inputs["mels"])
    if "patches" not in inputs:
        return heard
    both = torch.cat([see(inputs["patches"], inputs["grid"]), heard])
    interleaved = inputs["is_sound"].argsort(stable=True).argsort()  # each token's row in `both`
    return both[interleaved.to(both.device, non_blocking=True)]


def hear(audio_tower: qwen.Qwen2_5OmniAudioEncoder, mels: Tensor) -> Tensor:
    """(mel bins, frames) to (tokens, hidden).

    Left to itself, the encoder keeps its windows' lengths on the device, and reads them back three
    times in each of its 32 layers. So they are worked out here, and stay on the CPU.
    """
    frames = torch.tensor([mels.shape[1]])
    windows, lengths = qwen.chunk_and_pad_features(mels, frames, audio_tower.n_window)
    indices = {
        "chunk_lengths": lengths,
        "valid_indices": qwen.get_valid_indices(lengths),
        "pool_indices": qwen.get_pool_indices(frames),
    }
    return audio_tower(
        padded_feature=windows,
        cu_seqlens=qwen.get_audio_cu_seqlens(lengths),
        **{name: index.to(mels.device, non_blocking=True) for name, index in indices.items()},
    ).last_hidden_state
