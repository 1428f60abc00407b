"""Sharing the context between the prompt, the reply and the speech.

The talker's context holds the prompt and every code, so speech is what needs the room.
"""

from collections.abc import Generator

from omni_demo.conversation import Conversation, Notice, Settings, Turn
from omni_demo.engines.fitting import fit, shorten_documents
from omni_demo.engines.omni.prompt import Prompter
from omni_demo.media import Document
from omni_demo.profiles.schema import OmniProfile

SHORTEST_REPLY = 64  # tokens that even the largest message leaves room for
MARGIN = 8  # the talker's opening, of up to six tokens, and each stage's last token


class ContextBudget:
    def __init__(self, profile: OmniProfile, prompter: Prompter, settings: Settings) -> None:
        self._prompter = prompter
        self._persona = settings.persona
        self._context = profile.context_tokens
        self._fixed = MARGIN + (profile.talker.spare_codes if settings.speak else 0)
        self._per_token = profile.talker.codes_per_token if settings.speak else 1
        self.max_tokens = profile.max_tokens_for(settings)
        self._for_one_turn = self._left_by(min(self.max_tokens, SHORTEST_REPLY))

    def holds(self, turn: Turn) -> bool:
        """Its documents aside, which are shortened to fit."""
        parts = tuple(part for part in turn.parts if not isinstance(part, Document))
        return self._count(Conversation((Turn(turn.role, parts),))) <= self._for_one_turn

    def share(
        self, conversation: Conversation
    ) -> Generator[None, None, tuple[Conversation, list[Notice], int]]:
        """What the model is given, what that leaves out, and how long the reply may be.

        History gives way to a full reply. The latest turn may shorten the reply instead.
        """
        usual = min(max(self._left_by(self.max_tokens), self._context // 2), self._for_one_turn)
        conversation = yield from shorten_documents(conversation, self._count, usual)
        latest = Conversation(conversation.turns[-1:])
        room = min(max(usual, self._count(latest)), self._for_one_turn)
        given, notices = yield from fit(conversation, self._count, room)
        items = self._prompter.items
        notices += [
            Notice(
                f"{clip.name}: the model sees it as a {items.max_silent_seconds:.0f} s time-lapse."
            )
            for clip in filter(items.is_time_lapse, latest.turns[0].media)
        ]
        return given, notices, min(self.max_tokens, self.reply_room(given))

    def reply_room(self, conversation: Conversation) -> int:
        return (self._context - self._count(conversation) - self._fixed) // self._per_token

    def _count(self, conversation: Conversation) -> int:
        return self._prompter.count(conversation, self._persona)

    def _left_by(self, reply_tokens: int) -> int:
        return self._context - self._fixed - self._per_token * reply_tokens
