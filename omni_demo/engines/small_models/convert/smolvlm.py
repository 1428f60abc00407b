"""A SmolVLM checkpoint, as two 8-bit ONNX graphs: the vision tower and the language model."""

import io
import json
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoConfig

from omni_demo.engines.small_models.convert.graph import Graph, weight_reader

EMBEDDINGS = "model.text_model.embed_tokens.weight"


def vision_graph(graph: Graph, config: Any) -> Graph:
    """A square picture in, one row for each of its tokens out."""
    vision, root = config.vision_config, "model.vision_model"
    width, patches = vision.hidden_size, vision.image_size // vision.patch_size

    def norm(rows: str, name: str) -> str:
        return graph.layer_norm(rows, name, vision.layer_norm_eps)

    pixels = graph.input("pixels", np.float32, [1, 3, vision.image_size, vision.image_size])
    kernel = graph.affine(f"{root}.embeddings.patch_embedding")
    rows = graph.op("Conv", pixels, *kernel, strides=[vision.patch_size] * 2)
    rows = graph.op("Reshape", rows, np.array([1, width, -1]))
    rows = graph.op("Transpose", rows, perm=[0, 2, 1])  # (1, patches², width)
    places = graph.weight(f"{root}.embeddings.position_embedding.weight")
    rows = graph.op("Add", rows, places[: patches**2])
    for index in range(vision.num_hidden_layers):
        layer = f"{root}.encoder.layers.{index}"
        normed = norm(rows, f"{layer}.layer_norm1")
        qkv = [graph.linear(normed, f"{layer}.self_attn.{x}_proj", bias=True) for x in "qkv"]
        mixed = graph.fused("MultiHeadAttention", *qkv, num_heads=vision.num_attention_heads)
        rows = graph.op("Add", rows, graph.linear(mixed, f"{layer}.self_attn.out_proj", bias=True))
        wide = graph.linear(norm(rows, f"{layer}.layer_norm2"), f"{layer}.mlp.fc1", bias=True)
        wide = graph.fused("FastGelu", wide)
        rows = graph.op("Add", rows, graph.linear(wide, f"{layer}.mlp.fc2", bias=True))
    rows = norm(rows, f"{root}.post_layernorm")

    # Each square of scale by scale patches becomes one token.
    scale, side = config.scale_factor, patches // config.scale_factor
    rows = graph.op("Reshape", rows, np.array([side, scale, side, scale * width]))
    rows = graph.op("Transpose", rows, perm=[0, 2, 1, 3])
    rows = graph.op("Reshape", rows, np.array([side**2, -1]))
    rows = graph.linear(rows, "model.connector.modality_projection.proj")
    graph.op("Identity", rows, outputs=(graph.output("rows"),))  # (side², text width)
    return graph


def language_graph(graph: Graph, text: Any) -> Graph:
    """New rows in, the next token's logits out. Keys and values are appended in place."""
    root = "model.text_model"

    def norm(rows: str, name: str) -> str:
        gain = graph.weight(f"{name}.weight")
        return graph.op("SimplifiedLayerNormalization", rows, gain, epsilon=text.rms_norm_eps)

    rows = graph.input("rows", np.float32, [1, "new", text.hidden_size])
    length = graph.input("length", np.int32, [1])  # tokens so far, the new ones included
    last = graph.op("Sub", length, np.ones(1, np.int32))
    rates = text.rope_parameters["rope_theta"] ** -(np.arange(0, text.head_dim, 2) / text.head_dim)
    angles = np.outer(np.arange(text.max_position_embeddings), rates)  # (positions, head_dim / 2)
    rotation = [graph.constant(wave(angles).astype(np.float32)) for wave in (np.cos, np.sin)]
    shape = [1, text.num_key_value_heads, "capacity", text.head_dim]
    for index in range(text.num_hidden_layers):
        layer = f"{root}.layers.{index}"
        slots = (2 * index, 2 * index + 1)  # keys, values
        projections = [f"{layer}.self_attn.{x}_proj" for x in "qkv"]
        mixed = graph.fused(
            "GroupQueryAttention",
            graph.linear(norm(rows, f"{layer}.input_layernorm"), *projections),
            *("", ""),  # the keys and values come packed with the queries
            *(graph.input(f"past_{slot}", np.float32, shape) for slot in slots),
            last,
            length,
            *rotation,
            outputs=(f"mixed_{index}", *(graph.output(f"present_{slot}") for slot in slots)),
            num_heads=text.num_attention_heads,
            kv_num_heads=text.num_key_value_heads,
            do_rotary=1,
        )
        rows = graph.op("Add", rows, graph.linear(mixed, f"{layer}.self_attn.o_proj"))
        normed = norm(rows, f"{layer}.post_attention_layernorm")
        gate = graph.fused("QuickGelu", graph.linear(normed, f"{layer}.mlp.gate_proj"), alpha=1.0)
        wide = graph.op("Mul", gate, graph.linear(normed, f"{layer}.mlp.up_proj"))  # SiLU-gated
        rows = graph.op("Add", rows, graph.linear(wide, f"{layer}.mlp.down_proj"))
    newest = graph.op("Gather", rows, np.array(-1), axis=1)  # (1, width)
    logits = graph.linear(norm(newest, f"{root}.norm"), "lm_head")
    graph.op("Identity", logits, outputs=(graph.output("logits"),))
    return graph


def convert(checkpoint: Path, destination: Path) -> None:
    config = AutoConfig.from_pretrained(checkpoint)
    text, vision = config.text_config, config.vision_config
    weight = weight_reader(checkpoint, tied={"lm_head.weight": EMBEDDINGS})
    vision_graph(Graph(weight), config).save(destination / "vision.onnx")
    language_graph(Graph(weight), text).save(destination / "language.onnx")
    table = io.BytesIO()  # given a file, NumPy would hide a full disk behind a count of bytes
    np.save(table, weight(EMBEDDINGS))
    (destination / "embeddings.npy").write_bytes(table.getbuffer())
    shutil.copyfile(checkpoint / "tokenizer.json", destination / "tokenizer.json")
    sizes = {
        "picture_side": vision.image_size,
        "picture_tokens": (vision.image_size // vision.patch_size // config.scale_factor) ** 2,
        "context_tokens": text.max_position_embeddings,
        "layers": text.num_hidden_layers,
        "key_heads": text.num_key_value_heads,
        "head_width": text.head_dim,
    }
    (destination / "sizes.json").write_text(json.dumps(sizes))


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:]))
