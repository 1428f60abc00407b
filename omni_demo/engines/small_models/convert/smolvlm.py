"""A SmolVLM checkpoint, as two 8-bit ONNX graphs: the vision tower and the language model."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoConfig

from omni_demo.engines.small_models.convert.decoder import convert_decoder
from omni_demo.engines.small_models.convert.graph import Graph, weight_reader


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


def convert(checkpoint: Path, destination: Path) -> None:
    config = AutoConfig.from_pretrained(checkpoint)
    convert_decoder(checkpoint, config.text_config, "model.text_model", destination)
    vision_graph(Graph(weight_reader(checkpoint)), config).save(destination / "vision.onnx")


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:]))
