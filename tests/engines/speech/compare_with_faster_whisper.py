"""Our Whisper graph against faster-whisper: the same checkpoint, 8 bits, two beams, one thread.

python -m tests.engines.speech.compare_with_faster_whisper
"""

import tempfile
import time
from statistics import median

import numpy as np
from ctranslate2.converters import TransformersConverter
from faster_whisper import WhisperModel

from omni_demo.engines.protocol import no_progress
from omni_demo.engines.small_models.checkpoints import fetch_checkpoint
from omni_demo.engines.speech.transcriber import BEAMS, WhisperTranscriber
from omni_demo.media import Sound
from tests.engines.cascade.asking import ASSETS, PROFILE, read

QUESTIONS = ["question.mp3", "what-is-this.mp3", "what-is-flying.mp3"]
LONG = ["voicemail.mp3", "directions.mp3", "order.mp3", "dictation.mp3"]


def cpu_seconds(transcribe, sound):
    started = time.process_time()
    transcribe(sound)
    return time.process_time() - started


def main():
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = str(fetch_checkpoint(PROFILE.listener, no_progress))
        converter = TransformersConverter(checkpoint, copy_files=["tokenizer.json"])
        converter.convert(folder, quantization="int8", force=True)
        theirs = WhisperModel(folder, "cpu", compute_type="int8", cpu_threads=1)

    def faster_whisper(language):
        options = {"beam_size": BEAMS, "temperature": 0, "without_timestamps": True}
        return lambda sound: list(
            theirs.transcribe(sound.samples, language, vad_filter=True, **options)[0]
        )

    questions = [read(ASSETS / name) for name in QUESTIONS]
    long = Sound("long", np.concatenate([read(ASSETS / name).samples for name in LONG]))
    print(f"CPU seconds for a short question (the median of 3), and for {long.seconds:.0f} s:")
    for name, transcribe in {
        "ours": WhisperTranscriber(PROFILE.listener, no_progress, threads=1).transcribe,
        "faster-whisper": faster_whisper(None),
        "faster-whisper, told the language": faster_whisper("en"),
    }.items():
        short_s = median(cpu_seconds(transcribe, question) for question in questions)
        print(f"{short_s:6.2f} {cpu_seconds(transcribe, long):6.2f}  {name}")


if __name__ == "__main__":
    main()
