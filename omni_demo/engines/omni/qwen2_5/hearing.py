"""Qwen2.5-Omni's sound encoder, run so that it never waits for the device. Both hosts use it."""

import torch
from torch import Tensor
from transformers.models.qwen2_5_omni import modeling_qwen2_5_omni as qwen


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
