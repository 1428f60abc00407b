"""Right answers on ../shared/samples: ours, and plain transformers' in full precision.

    python -m tests.engines.cascade.compare_with_baseline

Exits with 1 if ours is behind by more than one file.
"""

import asyncio
import sys
from contextlib import closing

from omni_demo.engines.loading import load_engine
from omni_demo.measure.cascade_baseline import Baseline
from tests.engines.cascade.asking import (
    PROFILE,
    ask,
    chat,
    is_right,
    read,
    samples,
    word_error_rate,
)

MAX_TOKENS = 48


async def compare(engine, baseline):
    lead = 0
    for folder in ("photos", "videos", "formats"):
        entries = [entry for entry in samples(folder) if "question" in entry]
        ours = theirs = 0
        for entry in entries:
            question = chat(entry["question"], read(entry["path"]))
            our_text = (await ask(engine, question, max_tokens=MAX_TOKENS)).text
            their_text = baseline.write(question, MAX_TOKENS).text
            print(f"{entry['file']}: {our_text!r} | {their_text!r}", file=sys.stderr)
            ours += is_right(entry, our_text)
            theirs += is_right(entry, their_text)
        print(f"{folder}: ours {ours}, baseline {theirs}, of {len(entries)}", flush=True)
        lead += ours - theirs

    entries = samples("speech/librispeech")
    truths, sounds = [e["transcript"] for e in entries], [read(e["path"]) for e in entries]
    ours = word_error_rate(truths, [engine.pipeline.transcriber.transcribe(s).text for s in sounds])
    theirs = word_error_rate(truths, map(baseline.transcribe, sounds))
    print(f"LibriSpeech word error rate: ours {ours:.1%}, baseline {theirs:.1%}")
    return lead


if __name__ == "__main__":
    if not samples(""):
        sys.exit("../shared/samples is missing.")
    with closing(load_engine(PROFILE)) as engine:
        sys.exit(asyncio.run(compare(engine, Baseline(PROFILE))) < -1)
