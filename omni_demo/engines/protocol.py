"""The adapter between front ends and models."""

from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from typing import Protocol

from omni_demo.conversation import Conversation, Event, Settings
from omni_demo.hosts.memory import Plan
from omni_demo.profiles.schema import Skill

# Told what is being loaded, and the share of it that is done (None where that is unknown).
Progress = Callable[[str, float | None], None]


def no_progress(step: str, share: float | None) -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class Abilities:
    title: str  # names the models that answer
    skills: frozenset[Skill]
    voices: tuple[str, ...]  # the first is the default; none where it answers in text alone
    context_tokens: int
    plan: Plan | None = None


class Engine(Protocol):
    abilities: Abilities

    @property
    def failure(self) -> BaseException | None:
        """What killed the engine, or None while it works."""

    async def prepare(self, conversation: Conversation, settings: Settings | None = None) -> None:
        """Get a head start on a conversation whose last turn is still being written."""

    def answer(self, conversation: Conversation, settings: Settings) -> AsyncGenerator[Event, None]:
        """Answer the last turn. Closing the generator cancels the answer and frees all it held."""

    def close(self) -> None:
        """Stop the engine's threads and release its models."""
