import weakref
from itertools import accumulate

import pytest
import torch

from omni_demo.engines.omni.qwen2_5.code2wav import CODES_PER_SECOND, SAMPLE_RATE, noise
from omni_demo.engines.omni.qwen2_5.code2wav import model as model_module
from tests.engines.omni.code2wav.speech import (
    EXACT,
    chunks_of,
    converse,
    error,
    opened,
    some_codes,
    speak,
    speak_alone,
)

SAMPLES_PER_CODE = SAMPLE_RATE // CODES_PER_SECOND


@pytest.fixture
def stream(quick, speaker):
    return quick.open(quick.voice(**speaker), seed=0)


def test_the_first_sound_comes_after_24_codes(quick, stream):
    stream.feed(some_codes(23))
    assert not stream.ready
    stream.feed([5])
    assert [len(chunk) for chunk in chunks_of(quick, stream)] == [12 * SAMPLES_PER_CODE]
    assert not stream.done


def test_no_codes_make_no_sound(quick, stream):
    assert not stream.done
    stream.end()
    assert stream.done
    assert not stream.ready
    assert quick.step([]) == []


@pytest.mark.parametrize("count", [1, 23, 24, 25, 36, 59, 60, 61, 155, 156, 227, 228, 229, 400])
def test_each_code_makes_480_samples_however_the_codes_arrive(quick, stream, count):
    codes, chunks = some_codes(count), []
    for code in codes:
        stream.feed([code])
        chunks += chunks_of(quick, stream)
    stream.end()
    chunks += chunks_of(quick, stream)
    assert stream.done
    assert sum(map(len, chunks)) == 480 * count
    assert torch.equal(torch.cat(chunks), speak(quick, codes))


def test_a_talker_at_five_thirds_of_real_time_keeps_playback_fed(quick, stream):
    fed, sounds = [], []
    for count, code in enumerate(some_codes(400), 1):
        stream.feed([code])
        for chunk in chunks_of(quick, stream):
            fed.append(count)
            sounds.append(len(chunk) // SAMPLES_PER_CODE)
    assert sounds[-1] == 72
    for count, buffered in zip(fed[1:], accumulate(sounds), strict=False):
        assert 3 * (count - fed[0]) <= 5 * buffered


def test_sharing_a_batch_does_not_change_the_sound(quick):
    lengths = [400, 7, 230, 61, 24, 130, 7, 300]
    for shared, alone in zip(converse(quick, lengths), speak_alone(quick, lengths), strict=True):
        assert error(shared, alone) < EXACT


def test_streams_at_different_points_of_their_speech_share_a_step(quick):
    codes = some_codes(500)
    ahead, behind, new = (opened(quick, codes) for _ in range(3))
    for stream in [ahead] * 9 + [behind] * 7:
        quick.step([stream])
    late, nothing, early = quick.step([ahead, new, behind])
    whole = speak(quick, codes).view(-1, SAMPLES_PER_CODE)
    assert error(early, whole[132:204].flatten()) < EXACT
    assert error(late, whole[276:348].flatten()) < EXACT
    assert len(nothing) == 0


def test_a_full_batch_serves_the_most_urgent(quick):
    sounds = quick.step([opened(quick, some_codes(30)) for _ in range(5)])
    assert [len(sound) > 0 for sound in sounds] == [True, True, True, False, False]


@pytest.mark.parametrize("failing_row", [0, 1])
def test_a_failed_step_changes_no_stream(quick, monkeypatch, failing_row):
    codes = some_codes(100)
    streams = [opened(quick, codes), opened(quick, codes)]
    firsts = quick.step(streams)

    def cut(wave, chunk, before, works=model_module._cut):
        if before is streams[failing_row].progress:
            raise torch.OutOfMemoryError
        return works(wave, chunk, before)

    with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
        patch.setattr(model_module, "_cut", cut)
        quick.step(streams)
    for stream, first in zip(streams, firsts, strict=True):
        assert error(torch.cat([first, *chunks_of(quick, stream)]), speak(quick, codes)) < EXACT


def test_a_stream_holds_only_its_own_row_and_frees_it_when_dropped(quick):
    dropped, other = opened(quick, some_codes(50)), opened(quick, some_codes(50))
    quick.step([dropped, other])
    assert other.progress.past.untyped_storage().nbytes() == other.progress.past.nbytes
    past = weakref.ref(dropped.progress.past.untyped_storage())
    assert past() is not None
    del dropped
    assert past() is None


@pytest.mark.parametrize("code", [-1, 8194, 8292])
def test_a_code_outside_the_codebook_is_refused_with_those_beside_it(stream, code):
    with pytest.raises(ValueError, match=f"Code {code} is outside"):
        stream.feed([8193, code])
    stream.end()
    assert stream.done


def test_a_stream_takes_no_codes_after_its_end(stream):
    stream.end()
    with pytest.raises(ValueError, match="has ended"):
        stream.feed([1])


def test_a_stream_that_waits_for_codes_cannot_be_stepped(quick, stream):
    stream.feed([1])
    with pytest.raises(ValueError, match="not ready"):
        quick.step([stream])


def test_a_frame_has_the_same_noise_in_any_window():
    whole = noise(7, 1000)
    assert torch.equal(noise(7, 30, first_block=2), whole[48:78])
    assert whole.std() == pytest.approx(1, abs=0.02)
    assert error(whole[:24], whole[24:48]) > 1
    assert error(noise(7 + 2**32, 1000), whole) > 1
