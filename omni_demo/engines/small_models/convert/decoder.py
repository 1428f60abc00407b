"""A language model of the Llama kind, as an 8-bit ONNX graph and a table of embeddings."""

import io
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from transformers import AutoConfig

from omni_demo.engines.small_models.convert.graph import Graph, weight_reader

WIDE = 2048  # in a narrower model, rounding errors do not average out so well


def decoder_graph(graph: Graph, config: Any, root: str, head_width: int) -> Graph:
    """New rows in, the next token's logits out. Keys and values are appended in place."""
    # OLMo 2 normalizes what each block gives, and its queries and keys; Llama, what each takes.
    is_olmo = config.model_type == "olmo2"
    # SmolLM3 leaves the positions out of some layers.
    rotary = getattr(config, "no_rope_layers", [1] * config.num_hidden_layers)

    def norm(rows: str, name: str) -> str:
        gain = graph.weight(f"{name}.weight")
        return graph.op("SimplifiedLayerNormalization", rows, gain, epsilon=config.rms_norm_eps)

    def attention(rows: str, name: str, index: int) -> str:
        qkv = [graph.linear(rows, f"{name}.{x}_proj") for x in "qkv"]
        if is_olmo:
            qkv[:2] = norm(qkv[0], f"{name}.q_norm"), norm(qkv[1], f"{name}.k_norm")
        slots = (2 * index, 2 * index + 1)  # keys, values: in 16 bits, as they fill most memory
        mixed = graph.fused(
            "GroupQueryAttention",
            *(graph.op("Cast", each, to=onnx.TensorProto.FLOAT16) for each in qkv),
            *(graph.input(f"past_{slot}", np.float16, shape) for slot in slots),
            *(last, length, *(rotation if rotary[index] else ())),
            outputs=(f"mixed_{index}", *(graph.output(f"present_{s}", np.float16) for s in slots)),
            num_heads=config.num_attention_heads,
            kv_num_heads=config.num_key_value_heads,
            do_rotary=rotary[index],
        )
        return graph.linear(graph.op("Cast", mixed, to=onnx.TensorProto.FLOAT), f"{name}.o_proj")

    def feed_forward(rows: str, name: str) -> str:
        gate = graph.fused("QuickGelu", graph.linear(rows, f"{name}.gate_proj"), alpha=1.0)  # SiLU
        wide = graph.op("Mul", gate, graph.linear(rows, f"{name}.up_proj"))
        return graph.linear(wide, f"{name}.down_proj")

    rows = graph.input("rows", np.float32, [1, "new", config.hidden_size])
    length = graph.input("length", np.int32, [1])  # tokens so far, the new ones included
    last = graph.op("Sub", length, np.ones(1, np.int32))
    rates = config.rope_parameters["rope_theta"] ** -(np.arange(0, head_width, 2) / head_width)
    angles = np.outer(np.arange(config.max_position_embeddings), rates)  # (positions, width / 2)
    rotation = [graph.constant(wave(angles).astype(np.float16)) for wave in (np.cos, np.sin)]
    shape = [1, config.num_key_value_heads, "capacity", head_width]
    for index in range(config.num_hidden_layers):
        layer = f"{root}.layers.{index}"
        attn, mlp = f"{layer}.self_attn", f"{layer}.mlp"
        between = f"{layer}.post_attention_layernorm"
        if is_olmo:
            rows = graph.op("Add", rows, norm(attention(rows, attn, index), between))
            fed = norm(feed_forward(rows, mlp), f"{layer}.post_feedforward_layernorm")
        else:
            mixed = attention(norm(rows, f"{layer}.input_layernorm"), attn, index)
            rows = graph.op("Add", rows, mixed)
            fed = feed_forward(norm(rows, between), mlp)
        rows = graph.op("Add", rows, fed)
    newest = graph.op("Gather", rows, np.array(-1), axis=1)  # (1, width)
    logits = graph.linear(norm(newest, f"{root}.norm"), "lm_head")
    graph.op("Identity", logits, outputs=(graph.output("logits"),))
    return graph


def convert_decoder(checkpoint: Path, config: Any, root: str, destination: Path) -> None:
    embeddings = f"{root}.embed_tokens.weight"
    weight = weight_reader(checkpoint, tied={"lm_head.weight": embeddings})
    table = io.BytesIO()  # given a file, NumPy would hide a full disk behind a count of bytes
    np.save(table, torch.from_numpy(weight(embeddings)).half().numpy())
    (destination / "embeddings.npy").write_bytes(table.getbuffer())
    table.close()
    head_width = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    graph = Graph(weight, finer=config.hidden_size < WIDE)
    decoder_graph(graph, config, root, head_width).save(destination / "decoder.onnx")
    sizes = {
        "context_tokens": config.max_position_embeddings,
        "layers": config.num_hidden_layers,
        "key_heads": config.num_key_value_heads,
        "head_width": head_width,
    }
    (destination / "sizes.json").write_text(json.dumps(sizes))


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    convert_decoder(source, AutoConfig.from_pretrained(source), "model", target)
