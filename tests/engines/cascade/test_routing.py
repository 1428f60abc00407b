"""Who answers what. None of these questions is among the classifier's examples."""

import numpy as np
import pytest

from omni_demo.conversation import Conversation, Turn
from omni_demo.engines.cascade.intent import UNKNOWN
from omni_demo.engines.cascade.prompt import Lettering, Wording
from omni_demo.engines.cascade.routing import (
    NO_SOUND,
    NO_WRITING,
    Question,
    needs_sight,
    ready_reply,
)
from omni_demo.engines.speech.hearing import Transcript
from omni_demo.media import Clip, Document, Picture, Sound

PIXELS = np.zeros((9, 9, 3), np.uint8)
PHOTO = Picture("photo.jpg", PIXELS, 9, 9)
PAGE = (PHOTO, Lettering("page", "some printed words " * 30))
CHART = (PHOTO, Lettering("chart", "Rainfall by day Mon Tue Wed Thu Fri 10 20 30"))
NOTE, SPANISH, BARK = (Sound("x", np.full(1, n, np.float32)) for n in range(3))
WORDING = Wording(
    "",
    "",
    {
        NOTE.digest: Transcript("Come at six. Come at six.", frozenset(["en"])),
        SPANISH.digest: Transcript("Ven a las dos.", frozenset(["es"]), english="Come at two."),
        BARK.digest: Transcript(),
    },
)
CLIP = Clip("clip.mp4", (PIXELS,), (0,), 1, 9, 9, NOTE)
SILENT_CLIP = Clip("clip.mp4", (PIXELS,), (0,), 1, 9, 9, None)
SEES, READS = "the model that sees", "the language model"
SAID = WORDING.words_in(NOTE)


@pytest.mark.parametrize(
    ("earlier", "files", "text", "expected"),
    [
        ((), (), "What colour are emeralds?", READS),
        ((), (PHOTO,), "What is in the foreground?", SEES),
        ((), (PHOTO,), "What is the phone number?", NO_WRITING),
        ((), (CLIP,), "What is the phone number?", READS),  # it may be said
        ((), PAGE, "Which terminal do I fly from?", READS),
        ((), PAGE, "Give me the gist of this.", READS),
        ((), PAGE, "What colour is the header?", SEES),
        ((), CHART, "Which day had the most rain?", SEES),
        ((), (CLIP,), "What is the woman carrying?", SEES),
        ((), (Document("lease.pdf", "Rent is due."),), "What is this?", READS),
        ((PHOTO,), (), "What is behind the house?", SEES),
        ((PHOTO,), (), "Name four countries in Asia.", READS),
        ((PHOTO,), (NOTE,), "When am I expected?", READS),
        ((PHOTO,), (NOTE,), "What is the speaker saying?", SAID),
        ((NOTE,), (), "Write down exactly what he says.", SAID),
        ((), (CLIP,), "Transcribe the clip.", SAID),
        ((), (NOTE,), "Summarize the audio", READS),
        ((), (NOTE,), "What does she say about the time?", READS),
        ((NOTE,), PAGE, "What does it say?", PAGE[1].text),
        ((), PAGE, "Transcribe this page.", PAGE[1].text),
        ((NOTE,), (), "Can you say that again?", READS),
        ((NOTE,), (), "What did you say?", READS),
        ((), (SILENT_CLIP,), "What is the narrator saying?", NO_SOUND),
        ((SILENT_CLIP,), (), "Which music can you hear?", NO_SOUND),
        ((), (NOTE,), "Who is speaking?", READS),
        ((PHOTO,), (), "What noise does it make?", SEES),
        ((), (PHOTO, BARK), "What can you hear?", Transcript().wordless),
        ((), (PHOTO, BARK), "Describe the photo.", SEES),
        ((BARK,), (), "So what was that noise?", Transcript().wordless),
        ((), (BARK,), "Name the animal.", Transcript().wordless),
        ((), (SPANISH,), "What is she saying? Give it in English.", "Come at two."),
        ((), (SPANISH,), "Translate this into German.", READS),
        ((), (BARK,), "Which animal is that?", Transcript().wordless),
    ],
)
def test_a_question_goes_to_whoever_can_answer_it(pipeline, earlier, files, text, expected):
    before = (Turn.question("Look.", earlier), Turn.reply("Yes.")) if earlier else ()
    conversation = Conversation((*before, Turn.question(text, files)))
    question = Question(conversation, WORDING, pipeline._judge(text))
    assert (ready_reply(question) or (SEES if needs_sight(question) else READS)) == expected


@pytest.mark.parametrize(
    ("said", "is_about_the_first"), [("Please sum up this message.", True), ("Japan?", False)]
)
def test_a_second_recording_may_ask_about_the_first(pipeline, said, is_about_the_first):
    wording = Wording("", "", {**WORDING.transcripts, BARK.digest: Transcript(said)})
    turn = Turn.question("", [NOTE, BARK])
    expected = Turn.question(said, [NOTE]) if is_about_the_first else turn
    assert pipeline._as_if_typed(turn, wording) == expected


@pytest.mark.parametrize(("files", "sees"), [(PAGE, True), ((NOTE,), False)])
def test_with_no_router_the_files_alone_decide(files, sees):
    question = Question(Conversation((Turn.question("Transcribe it.", files),)), WORDING, UNKNOWN)
    assert (ready_reply(question), needs_sight(question)) == (None, sees)
