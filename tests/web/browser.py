"""The page in real Chromium, as a visitor uses it."""

import shutil
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from playwright.sync_api import expect

from omni_demo.media import SAMPLE_RATE, Reader, write_wav
from tests.web.scripted import PROFILE
from tests.web.servers import ROOT

PHOTO, VIDEO, VOICE = (
    ROOT / "assets" / name for name in ("sign.jpg", "rocket.mp4", "question.mp3")
)
DESKTOP, PHONE = {"width": 1200, "height": 820}, {"width": 390, "height": 800}

expect.set_options(timeout=30_000)


@contextmanager
def chromium(playwright, *flags):
    """Its camera shows a test pattern, and its microphone beeps."""
    path = shutil.which("chromium")  # or else Playwright's own, which `make test` installs
    flags = ["--use-fake-device-for-media-stream", *flags]
    with closing(playwright.chromium.launch(executable_path=path, args=flags)) as browser:
        yield browser


def recording_of(*parts):
    """Samples: each part is a sound file, or so many seconds of silence."""
    reader = Reader(PROFILE.media, PROFILE.limits)
    return np.concatenate(
        [
            reader.read(part).samples
            if isinstance(part, Path)
            else np.zeros(round(part * SAMPLE_RATE), np.float32)
            for part in parts
        ]
    )


def microphone_saying(folder, *parts):
    """The flag that makes Chromium's microphone play these parts once, each time it is opened."""
    write_wav(folder / "microphone.wav", [recording_of(*parts)], SAMPLE_RATE)
    return f"--use-file-for-fake-audio-capture={folder / 'microphone.wav'}%noloop"


@contextmanager
def new_tab(browser, **options):
    options = {"viewport": DESKTOP, "permissions": ["microphone", "camera"], **options}
    with browser.new_context(**options) as context:
        context.add_init_script(path=Path(__file__).with_name("listen_in.js"))
        yield context.new_page()


@contextmanager
def visiting(browser, url, **options):
    with new_tab(browser, **options) as tab, opened(tab, url) as visitor:
        yield visitor


@contextmanager
def opened(tab, url):
    visitor = Visitor(tab)
    tab.goto(url)
    visitor.wait_for_connection()
    yield visitor
    assert not visitor.script_errors, visitor.script_errors


@contextmanager
def hurried(browser, url):
    """A visitor who can `lose_patience`."""
    with new_tab(browser) as tab:
        tab.clock.install()
        with opened(tab, url) as visitor:
            yield visitor


class Visitor:
    def __init__(self, tab, frame=None):
        self.tab = tab
        self.page = page = frame or tab
        self.box = page.locator("#text textarea")
        self.chips = page.locator("#draft .chip")
        self.exchanges = page.locator(".question")
        self.answer = page.locator(".answer").last
        self.errors = page.locator("#errors")
        self.script_errors = []
        self.requests = []
        tab.on("pageerror", lambda error: self.script_errors.append(error.stack))
        tab.on("request", lambda request: self.requests.append(request.url))

    def wait_for_connection(self):
        self.page.wait_for_selector("#status[data-state]", state="attached", timeout=120_000)

    def lose_patience(self):
        """Skip the 10 s for which the page waits on a silent link."""
        self.tab.wait_for_timeout(500)  # for what had already left the link
        self.tab.clock.fast_forward(10_000)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).last

    def press(self, name):
        self.button(name).click()

    def choose(self, button, *paths):
        with self.tab.expect_file_chooser() as chooser:
            self.press(button)
        chooser.value.set_files(paths)

    def attach(self, *paths):
        before = self.chips.count()
        self.choose("Attach files", *paths)
        expect(self.chips).to_have_count(before + len(paths))

    def send(self, text):
        self.box.fill(text)
        self.box.press("Enter")

    def ask(self, text, *paths, seconds=30):
        before = self.exchanges.count()
        if paths:
            self.attach(*paths)
        self.send(text)
        self.wait_for_answers(before + 1, seconds)

    def wait_for_answers(self, count, seconds=30):
        expect(self.page.locator("#messages .actions")).to_have_count(count, timeout=seconds * 1000)

    def download(self, button):
        with self.tab.expect_download() as download:
            self.press(button)
        return download.value.path()

    def sounds(self):
        return self.page.evaluate("sounds")

    def wait_for_speech(self, seconds):
        """Until this much has been scheduled, and no more."""
        total = "sounds.reduce((sum, sound) => sum + sound.seconds, 0)"
        self.page.wait_for_function(f"Math.abs({total} - {seconds}) < 0.01", timeout=90_000)

    def wait_for_sound(self, seconds=30):
        self.page.wait_for_function("loudness() > 0.01", timeout=seconds * 1000, polling=10)

    def assert_cut_off(self):
        """Sound that was scheduled never played, and the speakers are silent."""
        self.page.wait_for_function("sounds.some((s) => s.endedAt < s.when)")
        self.page.wait_for_function("loudness() === 0 && sounds.every((s) => 'endedAt' in s)")
