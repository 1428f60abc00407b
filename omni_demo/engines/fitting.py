"""Fit a conversation into a model's context, and say what was left out."""

import re
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import NamedTuple

from omni_demo.conversation import Conversation, Notice, Part, Turn
from omni_demo.errors import TooLongError
from omni_demo.media import Document

# Every cut changes the start of the prompt, which must then be read again. So a cut may free up
# to this share of the room, and then serves for many turns.
LARGEST_STEP = 0.5
MOST_CHARACTERS_PER_TOKEN = 16  # longer text cannot fit, so no time is spent on counting it
DOCUMENT_SHARE = 0.75  # of the room, at most. The rest is for the talk about them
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

    Of the latest turn only documents are cut: if the rest does not fit alone, it is refused. This
    yields between counts, so that it can be cancelled, and counts only about as much as it keeps.
    """
    conversation = yield from shorten_documents(conversation, count, room)
    turns = conversation.turns
    if not _hopeless(turns, room) and count(conversation) <= room:
        return conversation, _shortenings(conversation)
    cuts = _cuts(turns)
    sizes: dict[int, int] = {}  # in tokens, by the cut's number
    for number, tokens in _newest_first(turns, cuts, count, room):
        if tokens > room:
            break
        sizes[number] = tokens
        yield None
    if not sizes:
        raise _too_long(turns[-1], count, room)
    # A sum over turns can be a few tokens off, so the choice is checked whole.
    for cut in cuts[_steadiest(cuts, sizes, room) :]:
        given = Conversation(cut.kept(turns))
        if count(given) <= room:
            break
        yield None
    return given, cut.notices(turns) + _shortenings(given)


def shorten_documents(
    conversation: Conversation, count: CountTokens, room: int
) -> Generator[None, None, Conversation]:
    """A turn's cut depends on no other turn, so a follow-up finds the same text in the cache."""
    turns = []
    for turn in conversation.turns:
        lengths = [len(media.text) for media in turn.media if isinstance(media, Document)]
        if lengths:
            bare = count(Conversation((_with_documents_of(0, turn),)))
            most = bare + DOCUMENT_SHARE * (room - bare)
            fits, too_long = 0, min(max(lengths), room * MOST_CHARACTERS_PER_TOKEN) + 1
            characters = too_long - 1
            while too_long - fits > 1 + fits // 50:
                if count(Conversation((_with_documents_of(characters, turn),))) <= most:
                    fits = characters
                else:
                    too_long = characters
                characters = (fits + too_long) // 2
                yield None
            turn = _with_documents_of(fits, turn)
        turns.append(turn)
    return Conversation(tuple(turns))


def _with_documents_of(characters: int, turn: Turn) -> Turn:
    """Longer ones are cut between words, or "1340" might become "13"."""

    def shortened(part: Part) -> Part:
        if not isinstance(part, Document) or len(part.text) <= characters:
            return part
        text = re.sub(r"(?<!\S)\S{1,40}\Z", "", part.text[: characters + 1])[:characters].rstrip()
        return replace(part, text=text, omitted=part.omitted + len(part.text) - len(text))

    return replace(turn, parts=tuple(map(shortened, turn.parts)))


def _shortenings(given: Conversation) -> list[Notice]:
    return [
        Notice(
            f"{media.name}: only the first "
            f"{100 * len(media.text) // (len(media.text) + media.omitted)}% of its text fits "
            f'the model\'s context, up to "…{" ".join(media.text[-40:].split())}".'
        )
        for turn in given.turns
        for media in turn.media
        if isinstance(media, Document) and media.omitted
    ]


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


def _too_long(turn: Turn, count: CountTokens, room: int) -> TooLongError:
    """Blames the typed text or the files, whichever takes more."""
    tokens, typed = (count(Conversation((each,))) for each in (turn, Turn.question(turn.text)))
    of_files = tokens - typed
    if typed >= of_files and of_files < room:
        beside = " beside its files" if turn.media else ""
        what, tokens, room = "This message's text", typed, room - of_files
    else:
        names = ", ".join(media.name for media in turn.media)
        what, beside = f"This message ({names})", ""
    return TooLongError(
        f"{what} takes {tokens:,} tokens, and the model has room for {room:,}{beside}: "
        f"send about {max(1, 100 * room // tokens)}% of it at a time."
    )
