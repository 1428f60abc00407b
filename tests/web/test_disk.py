"""The bound on all visitors' files together."""

import pytest

from omni_demo.media import Limits
from omni_demo.web.site import LARGEST_FILES_IN_ALL
from tests.web.browser import PHOTO
from tests.web.line import connected
from tests.web.scripted import PROFILE, tone
from tests.web.servers import eventually, in_thread

FULL = "All visitors' files together are at the limit of 2,500,000 bytes."
# Readers ignore what follows a JPEG, so with its thumbnail this is a little over a megabyte.
MEGABYTE = PHOTO.read_bytes().ljust(1_000_000, b"\0")


@pytest.fixture(scope="module")
def shared_server():
    with in_thread(
        profile=PROFILE.model_copy(update={"limits": Limits(file_bytes=10**6)})
    ) as server:
        assert server.site.disk.limit_bytes == LARGEST_FILES_IN_ALL * 10**6
        server.site.disk.limit_bytes = 2_500_000
        yield server


def leave_behind(server, content=None):
    with connected(server) as line:
        if content:
            line.upload(content).raise_for_status()
    return line.key


def test_the_chat_closed_longest_makes_way_and_no_more_than_needed(server):
    empty, older, newer = (leave_behind(server, content) for content in (None, MEGABYTE, MEGABYTE))
    with connected(server) as line:
        assert line.upload(MEGABYTE).status_code == 204
        assert [key in server.site.visits for key in (empty, older, newer)] == [True, False, True]
        assert server.site.files.size_bytes() <= server.site.disk.limit_bytes


def test_open_chats_keep_their_files_and_the_newcomer_is_told_until_room_is_freed(server):
    with connected(server) as first, connected(server) as second:
        for _ in range(2):
            first.upload(MEGABYTE).raise_for_status()
        assert FULL in second.upload(MEGABYTE).json()["detail"]
        assert FULL in second.upload(MEGABYTE, route="conversation").json()["detail"]
        assert second.visit.folder.size_bytes() == 0
        first.ask("Both are still here")
        assert len(server.engine.asked[-1][0].turns[-1].media) == 2
        assert FULL in first.get("conversation.zip").json()["detail"]
        first.send("clear")
        eventually(lambda: not first.visit.folder.size_bytes())
        assert second.upload(MEGABYTE).status_code == 204


def test_spoken_answers_count_too_and_a_refused_question_is_handed_back(server, engine):
    engine.script = lambda: [tone(55)]
    with connected(server) as line:
        line.ask("Fill it")
        line.send("ask", text="One more")
        assert line.wait_for("hand_back")["text"] == "One more"
        assert FULL in line.wait_for("error")["text"]
