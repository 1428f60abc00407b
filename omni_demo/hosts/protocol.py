"""What a stage asks of whatever steps its language model. It deals in requests and rows.

A row is the vector at one position of a request. How keys and values are stored, batched and
reused is the host's own business.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
import torch

Finish = Literal["stop", "length"]


@dataclass(frozen=True, eq=False)
class Piece:
    """A run of a prompt's tokens that stands for media, and that is encoded in one go."""

    key: str  # names its content, for the caches
    offset: int
    length: int
    # For the model's encoders. Tensors are moved to the device, and arrays stay on the CPU.
    inputs: dict[str, torch.Tensor | np.ndarray]

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.length)


@dataclass(frozen=True, eq=False)
class Prompt:
    tokens: np.ndarray  # (tokens,)
    pieces: tuple[Piece, ...] = ()
    # (3, tokens) for a model with M-RoPE. What it writes counts on from the last one.
    # They may be fractions.
    positions: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.tokens)

    def then(self, tokens: tuple[int, ...]) -> "Prompt":
        """As if the model had written these."""
        positions = self.positions
        if positions is not None:
            positions = np.hstack([positions, positions[:, -1:] + 1 + np.arange(len(tokens))])
        return Prompt(np.append(self.tokens, np.array(tokens, np.int64)), self.pieces, positions)

    def fingerprints(self) -> np.ndarray:
        """(tokens,) Where two prompts begin with the same ones, a model computes the same."""
        fingerprints = self.tokens.astype(np.int64)
        for piece in self.pieces:
            digest = hashlib.shake_128(piece.key.encode()).digest(8)
            fingerprints[piece.span] = np.frombuffer(digest, np.int64)
        return fingerprints


@dataclass(frozen=True, kw_only=True)
class Sampling:
    max_tokens: int
    temperature: float = 0
    top_k: int = 0  # 0 keeps all
    top_p: float = 1
    repetition_penalty: float = 1
    stop_tokens: tuple[int, ...] = ()
    seed: int | None = None  # then its draws depend on no other request, and on no cache


def generator_for(seed: int | None, device: torch.device) -> torch.Generator | None:
    return None if seed is None else torch.Generator(device).manual_seed(seed)


@dataclass(frozen=True, eq=False)
class InputRows:
    """Says that the input at each position is its token's embedding plus a supplied row."""

    most: int  # how many may be supplied
    # Of the first rows' content, since the tokens say nothing of it. Only these can be reused.
    fingerprints: np.ndarray


@dataclass(frozen=True, eq=False)
class HostRequest:
    id: str
    prompt: Prompt
    sampling: Sampling
    input_rows: InputRows | None = None
    wants_hidden: bool = False
    wants_logprobs: bool = False
    adapter: Path | None = None  # the folder of a LoRA adapter


@dataclass(frozen=True)
class Output:
    """What one step did for one request."""

    request_id: str
    computed: int  # positions: more than one in prefill
    # (positions, width) Final hidden states that no earlier output had, cached positions included.
    # The host's next step may write over them.
    hidden: torch.Tensor | None = None
    token: int | None = None  # None until the prompt has been read
    logprob: float | None = None  # from before any penalty or temperature
    finish: Finish | None = None  # with the last token, even a stop token


class Host(Protocol):
    """One language model. Call it only from the thread that loaded it."""

    device: torch.device

    @property
    def busy(self) -> bool:
        """Whether a step has anything to do."""

    def add(self, request: HostRequest) -> None:
        """Check a request and queue it. A refusal leaves the host whole."""

    def supply(self, request_id: str, rows: torch.Tensor, last: bool = False) -> None:
        """Append (rows, width) input rows. A request waits until its next token has its row.

        After the `last` ones it waits no more: the final row then repeats for ever.
        """

    def step(self, prefill: bool = True) -> list[Output]:
        """Compute one batch, in which prompts are read only if `prefill`.

        A step has no rollback: if it raises, the host is dead.
        """

    def abort(self, request_id: str) -> None:
        """Free what a request holds, if anything. What it computed stays cached."""

    def embed(self, tokens: np.ndarray) -> torch.Tensor:
        """(tokens, width) The model's input embeddings."""

    def close(self) -> None:
        """Hosts of one kind may share state: close them together."""
