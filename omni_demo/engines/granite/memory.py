"""What Granite Speech holds on a GPU, worked out from its configuration.

Weights and the cache are exact. Activations and graphs are estimates that lean high.
"""

import torch
from transformers import GraniteSpeechConfig, GraniteSpeechForConditionalGeneration

from omni_demo.hosts.memory import GB, VALUE_BYTES, Parts, kv_bytes_per_token
from omni_demo.profiles.schema import GraniteProfile

GRAPH_BYTES = GB // 2  # each batch size is captured twice: with the adapter, and without
# In a mixed batch, vLLM's plain-torch path gives a request with no adapter the last slot's.
# So there is a second slot, which stays empty.
ADAPTER_SLOTS = 2
PASSAGE_FRAMES = 1600  # 30 s at 50 a second, in whole blocks of attention
STORED_SOUND_TOKENS = 5001  # the size that vLLM gives this model's store of encoded sound


def granite_parts(config: GraniteSpeechConfig, adapter_rank: int, profile: GraniteProfile) -> Parts:
    decoder, encoder = config.text_config, config.encoder_config
    value_bytes, float_bytes = VALUE_BYTES[profile.dtype], VALUE_BYTES["float32"]
    with torch.device("meta"):
        weights = GraniteSpeechForConditionalGeneration(config).num_parameters()

    # vLLM keeps an A and a B for each of a layer's queries, keys and values.
    kv_bytes = kv_bytes_per_token(decoder, profile.dtype)
    slot_bytes = 4 * decoder.num_hidden_layers * decoder.hidden_size * value_bytes + kv_bytes
    # The encoder takes one passage at a time, and attends in 32 bits.
    scores = 4 * encoder.num_heads * encoder.context_size
    hearing = PASSAGE_FRAMES * ((8 + 2 * encoder.feedforward_mult) * encoder.hidden_dim + scores)
    stored = STORED_SOUND_TOKENS * decoder.hidden_size
    layer = profile.decoder.step_tokens * (8 * decoder.hidden_size + 3 * decoder.intermediate_size)

    def parts(cache_tokens: int, answers: int) -> dict[str, int]:
        logits = 8 * answers * decoder.vocab_size  # the sampler makes copies
        return {
            "weights": weights * value_bytes,
            "adapter": ADAPTER_SLOTS * adapter_rank * slot_bytes,
            "KV cache": cache_tokens * kv_bytes,
            "encoder activations": hearing * float_bytes + stored * value_bytes,
            "decoder activations": layer * value_bytes + logits * float_bytes,
            "CUDA graphs": GRAPH_BYTES,
        }

    return parts
