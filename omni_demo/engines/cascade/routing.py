"""Who answers: the model that sees, the language model, or a reply that needs no model."""

import re
from dataclasses import dataclass

from omni_demo.conversation import Conversation
from omni_demo.engines.cascade.intent import LIKELY, SURE, Intent
from omni_demo.engines.cascade.prompt import Lettering, Wording, is_visual, material
from omni_demo.engines.speech.hearing import NOTHING_ASKED, Transcript
from omni_demo.media import Clip, Document, Media, Picture, Sound

PAGE_WORDS = 40  # more than label a chart or a street, whose meaning is in how they look
NO_WRITING = "I can't tell: I don't see any writing that I can read in the picture."
NO_SOUND = "I can't tell: I hear no sound in what you sent, and see no writing that I can read."


@dataclass(frozen=True)
class Question:
    """A conversation, heard and read."""

    conversation: Conversation  # each picture is followed by its lettering
    wording: Wording
    intent: Intent

    @property
    def files(self) -> list[Media]:
        """What it is most likely about: the files of the latest turn that has any."""
        return next(filter(None, map(material, reversed(self.conversation.turns))), [])

    @property
    def every_file(self) -> list[Media]:
        return [media for turn in self.conversation.turns for media in material(turn)]


def needs_sight(question: Question) -> bool:
    """The model that sees is given the words too, so in doubt it is the safer choice."""
    intent, new_files = question.intent, material(question.conversation.turns[-1])
    if not any(map(is_visual, question.every_file)):
        return False
    if not any(map(is_visual, question.files)):
        return intent.looks > SURE and not new_files
    if intent.chat > SURE and not new_files:
        return False
    # The more words there are to read, the surer it must be that the question is about looks.
    text = " ".join(map(question.wording.words_in, new_files or question.every_file))
    words = len(re.findall(r"[^\W\d]{2,}", text))
    return intent.looks + intent.anything >= (1 - intent.chat) * SURE * min(1, words / PAGE_WORDS)


def ready_reply(question: Question) -> str | None:
    """A model invents words where there are none, and paraphrases what it is asked to copy."""
    wording, intent, turn = question.wording, question.intent, question.conversation.turns[-1]
    recorded = wording.heard_in(turn.media)
    only_sounds = turn.media and all(isinstance(media, Sound) for media in turn.media)
    if only_sounds and not any(each.text for each in recorded):
        is_asked = turn.text.strip() or any(each.audible for each in recorded)
        return _in_place_of_words(recorded) if is_asked else NOTHING_ASKED

    files = material(turn)  # any lettering would be among them
    if files and all(isinstance(media, Picture) for media in files) and intent.words > SURE:
        return NO_WRITING

    heard = _recordings_in_question(question.conversation, wording)
    printed = [media.text for media in files if isinstance(media, Lettering)]
    if intent.transcript > LIKELY and (heard or printed):
        return "\n\n".join([each.text for each in heard] or printed)
    is_wordless = question.files and not heard and not any(map(wording.words_in, question.files))
    # "What noise does it make?" of a photo asks about the thing in it.
    listens = intent.sounds * any(isinstance(media, Sound | Clip) for media in question.files)
    if is_wordless and listens + intent.transcript > LIKELY:
        return _in_place_of_words(wording.heard_in(question.files)) or NO_SOUND
    is_translated = any(each.is_translated for each in heard) and all(e.english for e in heard)
    if intent.english > LIKELY and is_translated:
        return "\n\n".join(each.english for each in heard)
    return None


def _in_place_of_words(recorded: list[Transcript]) -> str:
    return " ".join(dict.fromkeys(each.wordless for each in recorded))


def _recordings_in_question(conversation: Conversation, wording: Wording) -> list[Transcript]:
    """Those of the latest turn with any words in its files, unless those are written ones."""
    for turn in reversed(conversation.turns):
        files = material(turn)
        if turn is not conversation.turns[-1] and not any(isinstance(m, Document) for m in files):
            files = list(turn.media)  # what was sent as a question can be asked about later
        if any(map(wording.words_in, files)) or (files and turn is conversation.turns[-1]):
            return [each for each in wording.heard_in(files) if each.text]
    return []
