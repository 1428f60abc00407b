"""A given text is said as it stands."""

import pytest

from omni_demo.conversation import Conversation, Notice, Settings, Turn
from omni_demo.engines.admission import Request
from omni_demo.engines.speech.saying import say
from omni_demo.profiles import load_profile
from tests.engines.speech.test_narrator import Parrot


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Press <Enter> to continue.", "Press Enter to continue."),
        ("Stop if a <b and c> d.", "Stop if a less than b and c greater than d."),
        (
            "Go to https://example.com/reset now.",
            "Go to https: slash slash example.com slash reset now.",
        ),
        ("It costs $$ a lot. Bring cash.", "It costs dollar dollar a lot. Bring cash."),
        ("Type ```make all``` here. Then wait.", "Type make all here. Then wait."),
        ("See [the map](page two) <!-- soon", "See the map (page two) less than !-- soon"),
        ("The word is red*fox_den.", "The word is red asterisk fox underscore den."),
        ("It is in docs\\old.", "It is in docs backslash old."),
        ("It is **only** £4.20 ❤️", "It is only four pounds twenty"),
    ],
)
def test_nothing_is_taken_for_markup(text, said):
    conversation = Conversation((Turn("user", (text,)),))
    request = Request(load_profile("cpu"), conversation, Settings(task="say"))
    events = list(say(request, voice := Parrot(1e-6)))
    assert " ".join(voice.said) == said
    assert not any(isinstance(event, Notice) for event in events)
