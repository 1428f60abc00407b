"""python -m tests.soak: 500 answers from 16 clients of the real server, a third of them cancelled.

Exits with 1 on a hang, a crossed stream, a KV block not returned, or memory that grows.
"""

import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from omni_demo.presets import BUILT_IN_GALLERIES, load_galleries
from omni_demo.profiles import load_profile
from tests.engines.omni.answers import held, running
from tests.tiny.omni import write_omni
from tests.web.line import connected
from tests.web.servers import eventually, in_thread

ANSWERS, CLIENTS, SETTLING = 500, 16, 50
MOST_GROWTH = 1.05
SETTINGS = {"speak": True, "persona": "", "hear_videos": True, "temperature": 0, "max_tokens": 10}


def questions():
    """The first preset of each gallery, in each voice."""
    galleries, _ = load_galleries([BUILT_IN_GALLERIES])
    return [(gallery.presets[0], voice) for gallery in galleries for voice in ("Chelsie", "Ethan")]


def visit(server, question, patience_s=None, hang_up=False):
    """The text and samples that one visitor gets, and whether the answer was cut off."""
    preset, voice = question
    with connected(server) as line:
        line.settings = {"voice": voice, **SETTINGS}
        for file in preset.files:
            line.upload(file.read_bytes(), file.name).raise_for_status()
        line.send("ask", text=preset.prompt)
        exchange = eventually(lambda: line.exchanges)[0]
        if patience_s is not None:
            time.sleep(patience_s)
        if not hang_up:
            if patience_s is not None:
                line.send("stop")
            eventually(lambda: not line.visit.chat.busy, 300)
        if patience_s is None:
            spoken = exchange.spoken_samples
            eventually(lambda: line.speech and line.speech[-1]["piece"]["end"] == spoken)
    eventually(lambda: not exchange.running)
    assert not exchange.error, exchange.error
    assert {news["number"] for news in line.speech} <= {exchange.number}
    return exchange.answer.text, line.samples().astype(int), exchange.interrupted


def soak(server, engine):
    asked = questions()
    alone = [visit(server, question) for question in asked]
    assert len({samples.tobytes() for _, samples, _ in alone}) == len(asked)

    def one(number):
        chance = random.Random(number)
        which, cancel = chance.randrange(len(asked)), number % 3 == 0
        patience_s = chance.uniform(0, 1.5) if cancel else None
        hang_up = cancel and chance.random() < 0.5
        text, samples, cut_off = visit(server, asked[which], patience_s, hang_up)
        right_text, right_samples, _ = alone[which]
        assert right_text.startswith(text), f"answer {number} has another's text"
        error = np.abs(samples - right_samples[: len(samples)]).max(initial=0)
        assert error < 30, f"answer {number} has another's sound"  # of 32,767
        assert cancel or (text, len(samples)) == (right_text, len(right_samples))
        return cut_off

    megabytes, cut_off = [], 0
    with ThreadPoolExecutor(CLIENTS) as clients:
        for numbers in (range(SETTLING), range(SETTLING, ANSWERS)):
            cut_off += sum(clients.map(one, numbers))
            eventually(lambda: not held(engine))
            megabytes.append(psutil.Process().memory_info().rss / 1e6)
    print(f"{ANSWERS} answers, {cut_off} cut off: no hang, no crossed stream, no block held.")
    print(f"Memory: {megabytes[0]:.0f} MB after {SETTLING}, {megabytes[1]:.0f} MB at the end.")
    return megabytes[1] <= MOST_GROWTH * megabytes[0]


def main():
    with tempfile.TemporaryDirectory() as name:
        write_omni(folder := Path(name))
        profile = load_profile(folder / "omni.yaml")
        with (
            running(profile) as engine,
            in_thread(profile=profile, load=lambda _: engine) as server,
        ):
            return soak(server, engine)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
