import asyncio
import re

import pytest
from playwright.sync_api import expect

from omni_demo.media import Clip, Picture, Sound
from tests.media.make import pdf
from tests.shared import SHARED, needs_shared
from tests.web.browser import PHOTO, VIDEO, VOICE, visiting
from tests.web.scripted import endless
from tests.web.servers import eventually

pytestmark = pytest.mark.slow
HAND_OVER = """([how, bytes]) => {
  const files = new DataTransfer();
  files.items.add(new File([new Uint8Array(bytes)], `${how}.jpg`));
  const options = { bubbles: true, cancelable: true, dataTransfer: files, clipboardData: files };
  const event = how === "drop" ? new DragEvent(how, options) : new ClipboardEvent(how, options);
  document.querySelector("#text textarea").dispatchEvent(event);
}"""


def sent_media(visitor, engine):
    visitor.ask("What is this?")
    return engine.asked[-1][0].turns[-1].media


def test_notices_do_not_push_other_attachments_out_of_sight(visitor):
    visitor.attach(VIDEO, VIDEO, VOICE)
    expect(visitor.page.locator("#draft-notices")).to_contain_text("rocket.mp4: ")
    expect(visitor.chips.last).to_be_in_viewport(ratio=1)


def test_files_can_be_dropped_pasted_and_removed(visitor, engine):
    for how in ("drop", "paste"):
        visitor.page.evaluate(HAND_OVER, [how, list(PHOTO.read_bytes())])
    expect(visitor.chips).to_have_text(["drop.jpg", "paste.jpg"])
    visitor.press("Remove drop.jpg")
    expect(visitor.chips).to_have_count(1)
    assert [media.name for media in sent_media(visitor, engine)] == ["paste.jpg"]


def test_attaching_gives_the_engine_a_head_start_on_the_history_and_the_draft(visitor, engine):
    visitor.ask("First")
    visitor.attach(PHOTO)
    first, reply, draft = eventually(lambda: engine.prepared)[-1].turns
    assert (first.text, reply.text) == ("First", "A short answer.")
    assert [part.name for part in draft.parts] == [PHOTO.name]


def test_stop_also_ends_the_questions_head_start(visitor, engine, monkeypatch):
    under_way = []

    async def prepare(conversation, settings):
        under_way.append(conversation)
        try:
            await asyncio.Event().wait()
        finally:
            under_way.clear()

    monkeypatch.setattr(engine, "prepare", prepare)
    engine.script = endless
    visitor.attach(PHOTO)
    visitor.send("Go on")
    eventually(lambda: under_way and engine.running)
    visitor.press("Stop")
    eventually(lambda: not under_way)


def test_sending_waits_for_files_that_are_still_uploading(visitor, engine):
    held = []
    visitor.page.route("**/attachments?*", lambda route: held.append(route))
    visitor.choose("Attach files", PHOTO)
    visitor.send("What is this?")
    eventually(lambda: visitor.page.wait_for_timeout(20) or held)[0].continue_()
    visitor.wait_for_answers(1)
    assert len(engine.asked[-1][0].turns[-1].media) == 1


def test_an_unreadable_file_is_named_and_the_others_stay(visitor, tmp_path):
    (tmp_path / "notes.mp4").write_text("not a video")
    visitor.box.fill("My question")
    visitor.choose("Attach files", tmp_path / "notes.mp4", VOICE)
    expect(visitor.errors).to_contain_text("notes.mp4: ")
    expect(visitor.chips).to_have_count(1)
    expect(visitor.box).to_have_value("My question")


@needs_shared
def test_files_that_the_browser_cannot_show_still_get_a_thumbnail(visitor):
    names = ("iphone-arrow.heic", "iphone-hevc-rotated.mov", "animated.gif")
    visitor.attach(*(SHARED / "samples" / "formats" / name for name in names))
    visitor.page.wait_for_function(
        """[...document.querySelectorAll("#draft img, #draft video")]
             .filter((shown) => shown.naturalWidth || shown.videoWidth).length === 3"""
    )


def test_a_large_video_is_fetched_only_when_it_is_played(visitor, tmp_path):
    free_box = (4_000_008).to_bytes(4) + b"free" + bytes(4_000_000)
    (tmp_path / "large.mp4").write_bytes(VIDEO.read_bytes() + free_box)
    visitor.attach(tmp_path / "large.mp4")
    video = visitor.page.locator("#draft video")
    expect(video).to_have_attribute("src", re.compile("video.mp4"))
    assert not [url for url in visitor.requests if url.endswith("video.mp4")]
    video.click(position={"x": 24, "y": 32})  # the play button
    visitor.page.wait_for_function("document.querySelector('#draft video').currentTime > 0")


def test_the_microphone_records_a_voice_note(visitor, engine):
    visitor.press("Record a voice note")
    expect(visitor.button("Record a voice note")).to_contain_text(re.compile("[2-9] s"))
    (note,) = sent_media(visitor, engine)  # sending finishes the recording
    assert isinstance(note, Sound)
    assert note.seconds > 0.5


def test_the_camera_takes_a_photo_and_records_a_clip_with_sound(visitor, engine):
    visitor.press("Use the camera")
    visitor.press("Take a photo")
    expect(visitor.chips).to_have_count(1)
    visitor.press("Use the camera")
    visitor.press("Record a clip")
    expect(visitor.button("Record a clip")).to_contain_text(re.compile("[3-9] s"))
    visitor.press("Record a clip")
    expect(visitor.chips).to_have_count(2)
    photo, clip = sent_media(visitor, engine)
    assert (type(photo), type(clip)) == (Picture, Clip)
    assert clip.soundtrack is not None
    assert not visitor.page.evaluate("document.querySelector('#camera video').srcObject.active")


def test_a_refused_or_unavailable_microphone_says_what_to_do(browser, server):
    with visiting(browser, server.url, permissions=[]) as visitor:
        for advice in ("Allow it in the site settings", "over HTTPS"):
            for button in ("Live talk", "Record a voice note"):
                visitor.errors.evaluate("(errors) => errors.replaceChildren()")
                visitor.press(button)
                expect(visitor.errors).to_contain_text(advice)
            visitor.page.evaluate("delete Navigator.prototype.mediaDevices")  # as over plain HTTP


def test_a_document_is_shown_by_its_name_and_reaches_the_model(visitor, engine, tmp_path):
    (tmp_path / "lease.pdf").write_bytes(pdf("Deposit: 1340"))
    visitor.attach(tmp_path / "lease.pdf")
    assert [document.text for document in sent_media(visitor, engine)] == ["Deposit: 1340"]
    expect(visitor.exchanges.last.get_by_text("lease.pdf").first).to_be_visible()
    visitor.page.locator(".inside summary").click()
    expect(visitor.page.locator(".inside")).to_contain_text("13 characters of text")
