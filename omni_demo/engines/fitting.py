"""Fit a conversation into a model's context, and say what was left out."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import NamedTuple

from omni_demo.conversation import Conversation, Notice, Turn
from omni_demo.errors import TooLongError

# Every cut changes the start of the prompt, which must then be read again. So a cut may free up
# to this share of the room, and then serves for many turns.
LARGEST_STEP = 0.5
MOST_CHARACTERS_PER_TOKEN = 16  # longer text cannot fit, so no time is spent on counting it
GONE = "(An attachment was here.)"

CountTokens = Callable[[Conversation], int]


class _Cut(NamedTuple):
    """Keeps the turns from `start`, without the first `files` files of that turn."""

    start: int
    files: int

    def kept(self, turns: tuple[Turn, ...], end: int | None = None) -> tuple[Turn, ...]:
        first, *rest = turns[self.start : end]
        places = [place for place, part in enumerate(first.parts) if not isinstance(part, str)]
        gone = places[: self.files]
        parts = (GONE if place in gone else part for place, part in enumerate(first.parts))
        return replace(first, parts=tuple(parts)), *rest

    def notices(self, turns: tuple[Turn, ...]) -> list[Notice]:
        lost = [media.name for turn in turns[: self.start] for media in turn.media]
        lost += [media.name for media in turns[self.start].media[: self.files]]
        if self.start:
            lost.append(
                f"the first {self.start} messages" if self.start > 1 else "the first message"
            )
        text = f"The conversation outgrew the model's context. Left out: {', '.join(lost)}."
        return [Notice(text)] if lost else []


def fit(
    conversation: Conversation, count: CountTokens, room: int
) -> Generator[None, None, tuple[Conversation, list[Notice]]]:
    """Leave out what is oldest, a turn's files before its words, until `room` tokens hold the rest.

    The latest turn is never cut: if it does not fit alone, it is refused. This yields between
    counts, so that it can be cancelled, and counts only about as much as it keeps.
    """
    turns = conversation.turns
    if not _hopeless(turns, room) and count(conversation) <= room:
        return conversation, []
    cuts = _cuts(turns)
    sizes: dict[int, int] = {}  # in tokens, by the cut's number
    for number, tokens in _newest_first(turns, cuts, count, room):
        if tokens > room:
            break
        sizes[number] = tokens
        yield None
    if not sizes:
        raise _too_long(turns[-1], tokens, room)
    # A sum over turns can be a few tokens off, so the choice is checked whole.
    for cut in cuts[_steadiest(cuts, sizes, room) :]:
        given = Conversation(cut.kept(turns))
        if count(given) <= room:
            break
        yield None
    return given, cut.notices(turns)


def _cuts(turns: tuple[Turn, ...]) -> list[_Cut]:
    """From keeping all to keeping the latest turn. A cut keeps its number as a chat grows."""
    earlier = [
        _Cut(start, files)
        for start, turn in enumerate(turns[:-1])
        if turn.role == "user" or start == 0
        for files in range(len(turn.media) + 1)
    ]
    return [*earlier, _Cut(len(turns) - 1, 0)]


def _newest_first(
    turns: tuple[Turn, ...], cuts: list[_Cut], count: CountTokens, room: int
) -> Iterator[tuple[int, int]]:
    """Each cut's number and the tokens that it keeps, adding one exchange at a time."""
    closing = Turn.question("?")  # a prompt must end with a question
    framing = count(Conversation((closing,)))
    end, later = cuts[-1].start, count(Conversation(turns[-1:]))
    yield len(cuts) - 1, later
    for number in reversed(range(len(cuts) - 1)):
        exchange = cuts[number].kept(turns, end)
        if _hopeless(exchange, room):
            return
        tokens = later + count(Conversation((*exchange, closing))) - framing
        yield number, tokens
        if not cuts[number].files:
            end, later = cuts[number].start, tokens


def _steadiest(cuts: list[_Cut], sizes: dict[int, int], room: int) -> int:
    """Of the cuts that keep enough, the one whose number is roundest in binary.

    An engine remembers no earlier cut, yet the next turns come to the same choice.
    """
    previous_exchange = _Cut(cuts[-2:][0].start, 0)  # what a follow-up is about
    enough = [
        number
        for number, tokens in sizes.items()
        if tokens >= room * (1 - LARGEST_STEP) and cuts[number] <= previous_exchange
    ]
    return max([min(sizes), *enough], key=lambda number: number & -number)


def _hopeless(turns: tuple[Turn, ...], room: int) -> bool:
    return sum(len(turn.text) for turn in turns) > room * MOST_CHARACTERS_PER_TOKEN


def _too_long(turn: Turn, tokens: int, room: int) -> TooLongError:
    names = ", ".join(media.name for media in turn.media)
    return TooLongError(
        f"This message{f' ({names})' if names else ''} takes {tokens:,} tokens, and the model "
        f"has room for {room:,}: send about {max(1, 100 * room // tokens)}% of it at a time."
    )
