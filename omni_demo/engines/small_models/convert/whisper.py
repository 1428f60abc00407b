"""A Whisper checkpoint, as two 8-bit ONNX graphs: the encoder, and one step of the decoder."""

import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoConfig, AutoTokenizer

from omni_demo.engines.small_models.convert.graph import Graph, weight_reader

EPSILON = 1e-5  # torch's default, which Whisper's norms keep
EMBEDDINGS = "model.decoder.embed_tokens"


def encoder_graph(graph: Graph, config: Any) -> Graph:
    """Features in; out, the keys and values that each layer of the decoder attends to."""
    root = "model.encoder"
    rows = graph.input("features", np.float32, [1, config.num_mel_bins, "hops"])
    for name, stride in (("conv1", 1), ("conv2", 2)):
        kernel = graph.affine(f"{root}.{name}")
        rows = graph.op("Gelu", graph.op("Conv", rows, *kernel, pads=[1, 1], strides=[stride]))
    frames = graph.op("Shape", rows, start=2)
    places = graph.op(
        "Slice", graph.weight(f"{root}.embed_positions.weight"), np.array([0]), frames
    )
    rows = graph.op(
        "Add", graph.op("Transpose", rows, perm=[0, 2, 1]), places
    )  # (1, frames, width)
    for index in range(config.encoder_layers):
        layer = f"{root}.layers.{index}"
        normed = graph.layer_norm(rows, f"{layer}.self_attn_layer_norm", EPSILON)
        qkv = _project(graph, normed, f"{layer}.self_attn", "qkv")
        mixed = graph.fused("MultiHeadAttention", *qkv, num_heads=config.encoder_attention_heads)
        rows = graph.op("Add", rows, graph.linear(mixed, f"{layer}.self_attn.out_proj", bias=True))
        rows = _feed_forward(graph, rows, layer)
    rows = graph.layer_norm(rows, f"{root}.layer_norm", EPSILON)

    heads = config.decoder_attention_heads
    for index in range(config.decoder_layers):
        pair = _project(graph, rows, f"model.decoder.layers.{index}.encoder_attn", "kv")
        for slot, projected in enumerate(pair, start=2 * index):
            split = graph.op("Reshape", projected, np.array([1, 0, heads, -1]))
            heard = graph.output(f"heard_{slot}")  # (1, heads, frames, head width)
            graph.op("Transpose", split, perm=[0, 2, 1, 3], outputs=(heard,))
    return graph


def decoder_graph(graph: Graph, config: Any) -> Graph:
    """New tokens for each beam in, with the beam that they continue; the next logits out."""
    root, width, heads = "model.decoder", config.d_model, config.decoder_attention_heads
    tokens = graph.input("tokens", np.int64, ["beams", "new"])
    parents = graph.input("parents", np.int64, ["beams"])
    logits = graph.output("logits")  # (beams, vocabulary)
    slots = range(2 * config.decoder_layers)  # keys and values, alternating
    heard = [
        graph.input(f"heard_{s}", np.float32, [1, heads, "frames", width // heads]) for s in slots
    ]
    past = [
        graph.input(f"past_{s}", np.float32, ["old", heads, "read", width // heads]) for s in slots
    ]
    present = [graph.output(f"present_{slot}") for slot in slots]

    table = graph.weight(f"{EMBEDDINGS}.weight").astype(np.float16)  # as Whisper was trained
    read = graph.op("Shape", past[0], start=2, end=3)
    length = graph.op("Add", read, graph.op("Shape", tokens, start=1))
    places = graph.op("Slice", graph.weight(f"{root}.embed_positions.weight"), read, length)
    rows = graph.op("CastLike", graph.op("Gather", table, tokens), places)
    rows = graph.op("Add", rows, places)  # (beams, new, width)
    shape = graph.op("Shape", rows)
    for index in range(config.decoder_layers):
        layer, pair = f"{root}.layers.{index}", slice(2 * index, 2 * index + 2)
        normed = graph.layer_norm(rows, f"{layer}.self_attn_layer_norm", EPSILON)
        mixed = graph.fused(
            "MultiHeadAttention",
            *_project(graph, normed, f"{layer}.self_attn", "qkv"),
            *("", "", ""),  # no biases and no mask
            *(graph.op("Gather", memory, parents) for memory in past[pair]),
            outputs=(f"mixed_{index}", *present[pair]),
            unidirectional=1,
            num_heads=heads,
        )
        rows = graph.op("Add", rows, graph.linear(mixed, f"{layer}.self_attn.out_proj", bias=True))

        # As the positions of one sequence, all beams share one pass over the sound's keys.
        normed = graph.layer_norm(rows, f"{layer}.encoder_attn_layer_norm", EPSILON)
        normed = graph.op("Reshape", normed, np.array([1, -1, width]))
        queries = _project(graph, normed, f"{layer}.encoder_attn", "q")
        mixed = graph.fused("MultiHeadAttention", *queries, *heard[pair], num_heads=heads)
        mixed = graph.op("Reshape", mixed, shape)
        mixed = graph.linear(mixed, f"{layer}.encoder_attn.out_proj", bias=True)
        rows = _feed_forward(graph, graph.op("Add", rows, mixed), layer)
    newest = graph.op("Gather", rows, np.array(-1), axis=1)  # (beams, width)
    newest = graph.layer_norm(newest, f"{root}.layer_norm", EPSILON)
    graph.op("Identity", graph.linear(newest, EMBEDDINGS), outputs=(logits,))
    return graph


def _project(graph: Graph, rows: str, attention: str, letters: str) -> list[str]:
    return [graph.linear(rows, f"{attention}.{x}_proj", bias=x != "k") for x in letters]


def _feed_forward(graph: Graph, rows: str, layer: str) -> str:
    normed = graph.layer_norm(rows, f"{layer}.final_layer_norm", EPSILON)
    wide = graph.op("Gelu", graph.linear(normed, f"{layer}.fc1", bias=True))
    return graph.op("Add", rows, graph.linear(wide, f"{layer}.fc2", bias=True))


def convert(checkpoint: Path, destination: Path) -> None:
    config, weight = AutoConfig.from_pretrained(checkpoint), weight_reader(checkpoint)
    encoder_graph(Graph(weight), config).save(destination / "encoder.onnx")
    decoder_graph(Graph(weight), config).save(destination / "decoder.onnx")
    shutil.copyfile(checkpoint / "config.json", destination / "config.json")
    # Not copied: many fine-tuned checkpoints come with a vocabulary and merges alone.
    tokenizer = AutoTokenizer.from_pretrained(checkpoint).backend_tokenizer
    tokenizer.save(str(destination / "tokenizer.json"))


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:]))
