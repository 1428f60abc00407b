"""The talker makes a frame's first code. This makes the other 15, in one CUDA graph."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from omni_demo.engines.omni.layer_weights import LayerWeights
from omni_demo.engines.omni.qwen3.transformer import Transformer
from omni_demo.hosts.graphs import Graphed, batch_sizes, side_stream

TOP_K, TOP_P = 50, 0.8  # as in transformers, at a temperature of 1 whatever the talker's is
FIRST_EMBEDDING = "model.codec_embedding.weight"


class CodePredictor:
    """`config` is the checkpoint's `talker_config`, and `weights` lack the `talker.` prefix.

    It is greedy if the talker's `temperature` is 0.
    """

    @torch.inference_mode()
    def __init__(
        self,
        config: Any,
        weights: Mapping[str, Tensor],
        *,
        device: torch.device | str,
        dtype: torch.dtype,
        max_batch: int,
        temperature: float,
    ) -> None:
        own = config.code_predictor_config
        self._device, self._max_batch = torch.device(device), max_batch
        self._is_greedy = temperature == 0
        tensors = LayerWeights(weights, self._device, "talker")

        def tables(name: str) -> list[Tensor]:
            shape = own.vocab_size, own.hidden_size
            return [
                tensors.take(f"code_predictor.{name}.{number}.weight", *shape, dtype=dtype)
                for number in range(config.num_code_groups - 1)
            ]

        self._first_embedding = tensors.take(
            FIRST_EMBEDDING, config.text_config.vocab_size, own.hidden_size, dtype=dtype
        )
        self._embeddings, self._heads = tables("model.codec_embedding"), tables("lm_head")
        self._transformer = Transformer(own, tensors, "code_predictor.model", dtype)
        self._positions = torch.arange(config.num_code_groups)[None].to(self._device)
        self._predict = Graphed(self._all_passes)

    def warm_up(self) -> None:
        """Make the first frame as quick as any. No other thread may use the GPU."""
        if self._device.type == "cuda":
            with side_stream(torch.cuda.Stream(self._device)):
                self._capture_graphs()

    @torch.inference_mode()
    def __call__(
        self, hidden: Tensor, first: Tensor, generators: Sequence[torch.Generator | None] = ()
    ) -> tuple[Tensor, Tensor]:
        """From the talker's last hidden states, (rows, width), and the codes it chose, (rows,).

        Returns the frames, (rows, 16), and the sum of the 15 new codes' embeddings, (rows, width).
        Both last until the next call. A row that has a generator draws from that alone.
        """
        hidden = hidden.to(self._first_embedding.dtype)
        noise = self._noise(len(first))
        for row, generator in enumerate(generators):
            if generator:
                noise[row].exponential_(generator=generator)
        codes, embedded = self._predict(hidden, first, noise)
        return codes, embedded

    def _all_passes(self, hidden: Tensor, first: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        cache: dict[int, Tensor] = {}

        def recall(layer: int, new: Tensor) -> Tensor:
            cache[layer] = torch.cat([cache[layer], new], dim=2) if layer in cache else new
            return cache[layer]

        x = torch.stack([hidden, F.embedding(first, self._first_embedding)], dim=1)
        codes, embedded, start = [first], [], 0
        for number, (head, table) in enumerate(zip(self._heads, self._embeddings, strict=True)):
            end = start + x.shape[1]
            last = self._transformer(x, self._positions[:, start:end], recall)[:, -1]
            logits = F.linear(last, head)
            codes.append(logits.argmax(-1) if self._is_greedy else sample(logits, noise[:, number]))
            embedded.append(F.embedding(codes[-1], table))
            x, start = embedded[-1][:, None], end
        return torch.stack(codes, dim=1), torch.stack(embedded).sum(0)

    def _noise(self, rows: int) -> Tensor:
        """Drawn outside the graph, which then has nothing to do with the generator's state."""
        return torch.empty(rows, len(self._heads), TOP_K, device=self._device).exponential_()

    @torch.inference_mode()
    def _capture_graphs(self) -> None:
        for rows in batch_sizes(self._max_batch):
            first = torch.zeros(rows, dtype=torch.int64, device=self._device)
            hidden = F.embedding(first, self._first_embedding)
            self._predict.capture(hidden, first, self._noise(rows))


def sample(logits: Tensor, noise: Tensor) -> Tensor:
    """Top-k, then top-p. The greatest of chance over exponential `noise` is a fair draw."""
    best, codes = logits.topk(TOP_K)
    chances = best.softmax(-1, dtype=torch.float32)
    scores = torch.where(chances.cumsum(-1) - chances < TOP_P, chances / noise, 0)
    return codes.gather(-1, scores.argmax(-1, keepdim=True))[:, 0]
