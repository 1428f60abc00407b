"""One request on the torch host: its tokens so far, and the model's input at each of them."""

import numpy as np
import torch
from torch import Tensor

from omni_demo.hosts.protocol import Finish, HostRequest, Piece, generator_for
from omni_demo.hosts.torch.device import on_device
from omni_demo.hosts.torch.modeling import Model


class Sequence:
    def __init__(self, request: HostRequest, model: Model, context_tokens: int) -> None:
        prompt, input_rows = request.prompt, request.input_rows
        self.request, self._model = request, model
        self.length = len(prompt)  # of the prompt and what has been sampled
        self.computed = 0
        self.generator = generator_for(request.sampling.seed, model.device)
        self._longest = min(len(prompt) + request.sampling.max_tokens, context_tokens)

        reply = np.arange(self._longest - len(prompt))
        counted = np.tile(np.arange(len(prompt)), (3, 1))
        positions = counted if prompt.positions is None else prompt.positions
        self.positions = np.hstack([positions, positions[:, -1:] + 1 + reply])  # (3, longest)
        self._tokens = on_device(np.append(prompt.tokens, 0 * reply), model.device)  # (longest,)
        self.seen = torch.zeros(model.head.out_features, dtype=torch.bool, device=model.device)
        self.seen.index_fill_(0, self._tokens[: len(prompt)], True)
        # Of the first positions, which a later request may reuse.
        known = input_rows.fingerprints if input_rows else prompt.fingerprints()
        self.fingerprints: list[int] = known.tolist()

        embeddings = model.decoder.embed_tokens.weight
        self._rows = embeddings.new_empty(input_rows.most if input_rows else 0, embeddings.shape[1])
        self._supplied, self._has_all_rows = 0, not input_rows
        self._encoded: dict[Piece, Tensor] = {}  # the piece that the last step ended in

    @property
    def has_input(self) -> bool:
        return self._has_all_rows or self._supplied >= self.length

    def supply(self, rows: Tensor, last: bool) -> None:
        self._rows[self._supplied : self._supplied + len(rows)] = rows
        self._supplied += len(rows)
        self._has_all_rows = last

    def inputs(self, start: int, end: int) -> Tensor:
        """(tokens, width) Embeddings, with supplied rows added, and media in their place."""
        inputs = self._model.embed(self._tokens[start:end])
        if self._supplied:
            rows = self._rows[: self._supplied]
            own = rows[start:end]
            inputs[: len(own)].add_(own)
            inputs[len(own) :].add_(rows[-1])  # the final row repeats for ever
        for piece in self.request.prompt.pieces:
            first, stop = max(start, piece.span.start), min(end, piece.span.stop)
            if first < stop:
                inputs[first - start : stop - start] = self._media(piece, first, stop)
        return inputs

    def append(self, chosen: Tensor) -> tuple[int, Finish | None]:
        """(1,) on the device. Reading it is a step's one wait."""
        self.seen.index_fill_(0, chosen, True)
        self._tokens[self.length : self.length + 1] = chosen
        self.length += 1
        token = int(chosen.cpu())
        if not self.request.input_rows:
            self.fingerprints.append(token)
        if token in self.request.sampling.stop_tokens:
            return token, "stop"
        return token, "length" if self.length == self._longest else None

    def _media(self, piece: Piece, first: int, stop: int) -> Tensor:
        if (encoded := self._encoded.pop(piece, None)) is None:
            inputs = {name: self._placed(data) for name, data in piece.inputs.items()}
            encoded = self._model.encode(inputs)
        if stop < piece.span.stop:
            self._encoded[piece] = encoded
        return encoded[first - piece.offset : stop - piece.offset]

    def _placed(self, data: Tensor | np.ndarray) -> Tensor:
        stays = isinstance(data, np.ndarray)
        return torch.as_tensor(data) if stays else on_device(data, self._model.device)
