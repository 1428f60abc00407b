import numpy as np
import pytest

from omni_demo.conversation import Conversation, Turn
from omni_demo.engines.granite.transcriber import without_loops
from omni_demo.engines.granite.wording import messages, translating
from omni_demo.media import Sound

ENGLISH, GERMAN, SILENT = (Sound("", np.full(1, value, np.float32)) for value in range(3))
WORDS = {
    ENGLISH.digest: "where is the nearest station",
    GERMAN.digest: "entschuldigung wie komme ich von hier zum nächsten bahnhof",
    SILENT.digest: "",
}


@pytest.mark.parametrize(
    ("typed", "sound", "language"),
    [
        ("Translate this into French.", ENGLISH, "French"),
        ("could you please translate the recording to JAPANESE?", ENGLISH, "Japanese"),
        ("translate to english, please", GERMAN, "English"),
        ("Translate this into French.", GERMAN, None),
        ("Translate this into Dutch.", ENGLISH, None),
        ("Translate this into French and sum it up.", ENGLISH, None),
        ("Don't translate this into French.", ENGLISH, None),
        ("Translate the title into French.", ENGLISH, None),
        ("Translate this into French.", SILENT, None),
    ],
)
def test_only_a_plain_request_for_a_learnt_pair_goes_to_the_adapter(typed, sound, language):
    turn = Turn.question(typed, [sound])
    assert translating(turn, "", WORDS) == (language and f"translate the speech to {language}")
    assert translating(turn, "Be a pirate.", WORDS) is None


@pytest.mark.parametrize(
    ("turn", "text"),
    [
        (Turn.question("", [ENGLISH]), "where is the nearest station"),
        (Turn.question("Who?", [SILENT]), "The recording holds no speech.\n\nWho?"),
        (
            Turn.question("Who?", [SILENT, ENGLISH]),
            'Recording 1 holds no speech.\n\nRecording 2 says: "where is the nearest station"'
            "\n\nWho?",
        ),
    ],
)
def test_a_recording_is_the_question_unless_something_is_typed(turn, text):
    assert messages(Conversation((turn,)), "", WORDS)[1] == ("user", text)


def test_a_loop_stands_once_and_ordinary_repetition_stays():
    assert without_loops("we went home" + " and then" * 50) == "we went home and then"
    ordinary = "no no no no no it was 1000000 dollars"
    assert without_loops(ordinary) == ordinary
