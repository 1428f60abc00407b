"""The spoken answers: do they say what was written, and how soon?"""

from collections.abc import Iterator, Sequence
from statistics import median

import jiwer
import numpy as np
import soxr

from omni_demo.conversation import Answer
from omni_demo.engines.protocol import Progress
from omni_demo.engines.speech.language import ENGLISH
from omni_demo.engines.speech.speakable import speakable
from omni_demo.engines.speech.transcriber import WhisperTranscriber
from omni_demo.engines.speech.voices import PiperVoice, fetch_voices
from omni_demo.measure.check.report import Finding
from omni_demo.measure.check.words import words
from omni_demo.media import SAMPLE_RATE, Samples, Sound
from omni_demo.profiles import OmniProfile, Profile
from omni_demo.profiles.schema import Voices

ROUND_TRIP, FIRST_SOUND, REAL_TIME, GAPS = "round trip", "first sound", "real-time factor", "gaps"
MOST_WORD_ERRORS = 0.2
WHISPER = "openai/whisper-base"  # one judge for every profile, so that their figures compare


def round_trip(
    replies: Sequence[Answer], profile: Profile, progress: Progress
) -> Iterator[Finding]:
    """Over all the answers together: in an answer of three words, one slip would be 33%."""
    if not _speaks_english(profile, progress):  # in others, this Whisper errs too often to judge
        yield Finding(
            ROUND_TRIP, "skip", "It judges English alone, which the voice does not speak."
        )
        return
    judged = [reply for reply in replies if _is_judged(reply.text)]
    if mute := [reply for reply in judged if not reply.speech or not reply.text.strip()]:
        yield Finding(
            ROUND_TRIP, "fail", f"{len(mute)} of {len(judged)} answers were empty or not spoken."
        )
        return
    if not judged:
        yield Finding(ROUND_TRIP, "fail", "No answer held English words to compare.")
        return

    listener, written, heard = WhisperTranscriber(WHISPER, progress), [], []
    for number, reply in enumerate(judged):
        progress("Transcribing the spoken answers", number / len(judged))
        written.append(as_spoken(reply.text))
        heard.append(as_spoken(listener.transcribe(_sound(reply)).text))
    rate = jiwer.wer(written, heard)
    detail = (
        f"Word error rate {rate:.1%} (at most {MOST_WORD_ERRORS:.0%}), "
        f"over {sum(len(text.split()) for text in written)} words in {len(judged)} answers."
    )
    if left_out := len(replies) - len(judged):
        detail += f" Left out, as not in English words: {left_out}."
    if rate <= MOST_WORD_ERRORS:
        yield Finding(ROUND_TRIP, "pass", detail, rate)
        return
    worst = max(zip(written, heard, strict=True), key=lambda pair: jiwer.wer(*pair))
    quote = 'At worst, "{}" was heard as "{}".'.format(*worst)  # it may be a private preset's
    yield Finding(ROUND_TRIP, "fail", f"{detail} {quote}", rate, in_report=(ROUND_TRIP, detail))


def speed(replies: Sequence[Answer]) -> Iterator[Finding]:
    """Reported, never judged: a slow or busy machine is not a wrong one."""
    timings = [reply.done.timings for reply in replies if reply.speech and reply.done]
    waits_s = [timing.first_sound_s for timing in timings if timing.first_sound_s is not None]
    if not waits_s:
        return
    wait_s = median(waits_s)
    detail = f"{wait_s:.2f} s from the question at the median, and {max(waits_s):.2f} s at worst."
    yield Finding(FIRST_SOUND, "info", detail, wait_s)

    work_s = sum(timing.total_s for timing in timings)
    speech_s = sum(reply.speech_seconds for reply in replies)
    detail = f"{work_s / speech_s:.2f}: {work_s:.1f} s of work for {speech_s:.1f} s of speech."
    yield Finding(REAL_TIME, "info", detail, work_s / speech_s)

    count = sum(timing.gaps.count for timing in timings)
    gaps_s = sum(timing.gaps.seconds for timing in timings)
    detail = f"{count} in playback, of {gaps_s:.1f} s in all."
    if held_s := max(timing.playback_wait_s for timing in timings):
        detail += f" The page would wait up to {held_s:.2f} s before it starts to play."
    yield Finding(GAPS, "info", detail, count)


def _speaks_english(profile: Profile, progress: Progress) -> bool:
    if isinstance(voices := getattr(profile, "voices", None), Voices):
        default, *_ = fetch_voices(voices, progress).items()
        return PiperVoice(*default, threads=1).language.code == ENGLISH.code
    languages = profile.spoken_languages if isinstance(profile, OmniProfile) else ()
    return not languages or ENGLISH.code in languages


def _is_judged(text: str) -> bool:
    """Code alone, or another language, is rightly left unspoken. An empty answer is not."""
    read_aloud = speakable(text, ENGLISH.code)
    return not text.strip() or bool(words(read_aloud) and not ENGLISH.is_foreign(read_aloud))


def as_spoken(text: str) -> str:
    text = speakable(text, ENGLISH.code).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return " ".join(words(jiwer.ExpandCommonEnglishContractions()(text.lower())))


def samples(reply: Answer) -> Samples:
    return np.concatenate([piece.samples for piece in reply.speech])


def _sound(reply: Answer) -> Sound:
    return Sound("", soxr.resample(samples(reply), reply.speech[0].sample_rate, SAMPLE_RATE))
