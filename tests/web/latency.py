"""How quickly the page reacts, on the scripted engine: `python -m tests.web.latency [RUNS]`.

The engine's first speech is ready at once, so the time to the first sound is the page's own. Copy
this file into an older checkout to compare with it.
"""

import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
from playwright.sync_api import sync_playwright

from tests.web.browser import VOICE, chromium, microphone_saying, visiting
from tests.web.scripted import endless
from tests.web.servers import eventually, in_thread

# Milliseconds from `cause()` first holding until nothing reaches the speakers.
UNTIL_SILENT = """
  const until = async (holds) => { while (!holds()) await new Promise((r) => setTimeout(r, 1)); };
  await until(cause);
  const start = performance.now();
  await until(() => loudness() === 0);
  return performance.now() - start;
"""
TIME_FIRST_SOUND = """() => {
  window.firstSound = new Promise((resolve) => {
    addEventListener("keydown", async ({ timeStamp }) => {
      while (loudness() < 0.01) await new Promise((r) => setTimeout(r, 1));
      resolve(performance.now() - timeStamp);
    }, { once: true, capture: true });
  });
}"""
PRESS_STOP = "const cause = () => (document.querySelector('#stop').click(), true);"
HEAR_SPEECH = """
  const cause = () => {
    const samples = new Float32Array(256);
    microphone.getFloatTimeDomainData(samples);
    return Math.max(...samples) > 0.02;
  };
"""
TAP_MICROPHONE = """() => {
  const { createMediaStreamSource } = AudioContext.prototype;
  AudioContext.prototype.createMediaStreamSource = function (stream) {
    const source = createMediaStreamSource.call(this, stream);
    window.microphone = source.connect(new AnalyserNode(this, { fftSize: 256 }));
    return source;
  };
}"""


def enter_to_first_sound(visitor, server):
    visitor.box.fill("Go on")
    visitor.page.wait_for_timeout(1000)  # for the page to finish loading, as it would under typing
    visitor.page.evaluate(TIME_FIRST_SOUND)
    visitor.box.press("Enter")
    return visitor.page.evaluate("firstSound")


def follow_up_to_first_sound(visitor, server):
    enter_to_first_sound(visitor, server)
    visitor.page.keyboard.press("Escape")
    return enter_to_first_sound(visitor, server)


def stop_to_silence(visitor, server):
    visitor.send("Go on")
    visitor.wait_for_sound()
    return visitor.page.evaluate(f"async () => {{ {PRESS_STOP} {UNTIL_SILENT} }}")


def speech_to_silence(visitor, server):
    visitor.send("Go on")
    visitor.wait_for_sound()
    visitor.page.evaluate(TAP_MICROPHONE)
    visitor.press("Live talk")
    visitor.page.wait_for_function("window.microphone")
    return visitor.page.evaluate(f"async () => {{ {HEAR_SPEECH} {UNTIL_SILENT} }}")


def stop_to_freed(visitor, server):
    visitor.send("Go on")
    visitor.wait_for_sound()
    start = time.perf_counter()
    visitor.page.keyboard.press("Escape")
    eventually(lambda: not server.engine.running)
    return 1000 * (time.perf_counter() - start)


def start_up():
    """Seconds from starting `omni-demo serve` until its port opens, and until it sends the page."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    command = [Path(sys.executable).with_name("omni-demo"), "serve", "--model", "cpu"]
    start = time.perf_counter()
    with subprocess.Popen([*command, f"--port={address[1]}"], stderr=subprocess.DEVNULL) as server:
        try:
            with socket.socket() as probe:
                eventually(lambda: probe.connect_ex(address) == 0)
            open_s = time.perf_counter() - start
            httpx.get(f"http://127.0.0.1:{address[1]}/", timeout=60).raise_for_status()
            return open_s, time.perf_counter() - start
        finally:
            server.terminate()


def main(runs=9):
    open_s, page_s = map(statistics.median, zip(*(start_up() for _ in range(3)), strict=True))
    print(f"start_up: port open at {open_s:.1f} s, page sent at {page_s:.1f} s", flush=True)
    measures = [enter_to_first_sound, follow_up_to_first_sound]
    measures += [stop_to_silence, speech_to_silence, stop_to_freed]
    with (
        tempfile.TemporaryDirectory() as folder,
        in_thread() as server,
        sync_playwright() as playwright,
        chromium(playwright, microphone_saying(Path(folder), 2, VOICE, 2)) as browser,
    ):
        for measure in measures:
            times_ms = []
            for _ in range(runs):
                server.engine.script = endless
                with visiting(browser, server.url) as visitor:
                    times_ms.append(measure(visitor, server))
                    visitor.page.keyboard.press("Escape")
                    eventually(lambda: not server.engine.running)
            median, worst = statistics.median(times_ms), max(times_ms)
            print(f"{measure.__name__}: median {median:.0f} ms, worst {worst:.0f} ms", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
