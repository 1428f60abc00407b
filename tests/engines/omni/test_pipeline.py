"""Overlap, cancelling and failure, on real vLLM."""

import asyncio
import threading
from contextlib import aclosing
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch

from omni_demo.conversation import Conversation, Settings, Speech, Text, Turn
from omni_demo.engines.admission import AdmissionQueue
from omni_demo.engines.speech.hearing import Transcript
from omni_demo.engines.speech.transcription import WhisperOnDemand
from omni_demo.errors import EngineError, InputError
from omni_demo.media import Document, Sound
from tests.engines.omni.answers import (
    answer,
    assert_matches,
    changed,
    emptied,
    first,
    held,
    scheduled,
    until,
)
from tests.engines.omni.inputs import asking, clip, picture, sound

LONG = Settings(max_tokens=1500)


async def test_sound_begins_while_the_thinker_still_writes(engine):
    async with aclosing(engine.answer(asking(), LONG)) as events:
        speech = await first(events, Speech)
        assert await first(events, Text)
    assert (speech.sample_rate, speech.seconds) == (24_000, 0.24)
    assert 0 < speech.speed < np.inf


async def test_the_first_sound_needs_only_24_rows_and_codes(engine):
    """With the thinker held after 24 rows, the talker makes 24 codes and they are heard."""
    scheduler = engine.pipeline.thinker.host.scheduler

    def until_24_rows(request_id, tokens):
        return all(request.num_output_tokens <= 24 for request in scheduler.requests.values())

    await emptied(engine)
    with patch.object(scheduler, "may_run", until_24_rows):
        async with aclosing(engine.answer(asking(), LONG)) as events:
            await first(events, Speech)
            (talking,) = engine.pipeline.talker._talking.values()
            assert (talking.reply_rows, len(talking.job.codes)) == (24, 24)


async def test_a_one_token_reply_is_spoken_and_a_runaway_talker_is_stopped(engine, reference):
    got = await answer(engine, asking(), max_tokens=1)
    assert_matches(got, reference, asking(), max_tokens=1)
    assert len(got.samples) == 480 * (24 + 4)
    assert "ran on" in got.told


async def test_a_text_only_answer_skips_the_talker(engine):
    await emptied(engine)
    with scheduled(engine.pipeline.talker) as steps:
        got = await answer(engine, asking(), speak=False)
    assert (len(got.text), got.all(Speech), any(steps)) == (8, [], False)
    assert got.done.timings.first_sound_s is None


async def test_a_silent_recording_is_not_left_for_the_model_to_guess_at(engine):
    got = await answer(engine, asking(Sound("quiet.wav", np.zeros(8000, np.float32)), text=""))
    assert "quiet.wav: the recording is silent" in got.told
    assert got.done.given.turns[0].parts == ("(A recording of silence.)",)


async def test_the_model_is_told_that_nobody_speaks_in_noise(engine):
    hiss = Sound("hiss.wav", np.random.default_rng(0).normal(0, 0.1, 48_000).astype(np.float32))
    got = await answer(engine, asking(hiss, text=""))
    assert "hiss.wav: nobody speaks" in got.told
    assert got.done.given.turns[0].parts == (hiss, "(Nobody speaks in that recording.)")


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        ("Le chat est assis sur la table de la cuisine.", True),
        ("The cat is sitting on the kitchen table.", False),
        ("猫坐在厨房的桌子上。", False),
    ],
)
async def test_a_language_that_the_voice_lacks_gets_a_notice(engine, profile, reply, told):
    tokenizer = engine._prompter.tokenizer
    with (
        patch.object(engine, "_profile", changed(profile, spoken_languages=("en", "zh"))),
        patch.object(type(tokenizer), "decode", return_value=reply),
    ):
        got = await answer(engine, asking())
    assert ("not trained to speak" in got.told) == told


@pytest.mark.parametrize("after", [pytest.param(Text, marks=pytest.mark.slow), Speech])
async def test_cancelling_frees_every_stage_and_disturbs_no_other(engine, reference, after):
    other = asyncio.create_task(answer(engine, asking(picture(80)), 60))
    async with aclosing(engine.answer(asking(clip(81, sound_seed=1)), LONG)) as events:
        await first(events, after)
        assert held(engine)
        jobs = [writing.job for writing in engine.pipeline.thinker._writing.copy().values()]
        (job,) = [job for job in jobs if job.max_tokens == LONG.max_tokens]
    assert_matches(await other, reference, asking(picture(80)), 60)
    await emptied(engine)
    assert job.finish is None


async def test_a_speaker_goes_on_between_the_pieces_of_another_users_video(engine, profile):
    video = asking(clip(82, seconds=120, frames=64, sound_seed=2))
    thinker, talker = engine.pipeline.thinker, engine.pipeline.talker
    codes_at_prefill, encoded = [], []
    note_work, embed = thinker.host.scheduler.on_scheduled, thinker.host.model.embed_multimodal

    def watch(work):
        note_work(work)
        if any(one.end - one.start > 1 for one in work):
            codes_at_prefill.append(len(talker.talking[0].codes))

    def count_encoded(**batch):
        encoded.append(sum(map(len, batch["is_sound"])))
        return embed(**batch)

    async with aclosing(engine.answer(asking(), LONG)) as events:
        await first(events, Speech)
        with (
            patch.object(thinker.host.scheduler, "on_scheduled", watch),
            patch.object(thinker.host.model, "embed_multimodal", count_encoded),
        ):
            await answer(engine, video, 1, speak=False)
    assert sum(encoded) > 3000
    assert max(encoded) <= 2 * profile.thinker.step_tokens
    assert len(codes_at_prefill) == len(set(codes_at_prefill)) > 5


async def test_running_out_of_memory_in_code2wav_fails_that_answer_alone(engine):
    stage = engine.pipeline.code2wav
    step = stage.model.step

    def no_room_for_ethan(streams):
        if any(stream.voice is stage.voices["Ethan"] for stream in streams):
            raise torch.OutOfMemoryError("no room")
        return step(streams)

    with patch.object(stage.model, "step", no_room_for_ethan):
        asked = (answer(engine, asking(), 30, voice=voice) for voice in ("Ethan", "Chelsie"))
        failed, whole = await asyncio.gather(*asked, return_exceptions=True)
    assert isinstance(failed, torch.OutOfMemoryError)
    assert len(whole.samples) == 480 * (24 + 4 * 30)
    await emptied(engine)


async def test_a_request_that_vllm_refuses_fails_alone(engine):
    with (
        patch.object(engine._prompter, "stop_tokens", ["x"]),
        pytest.raises(Exception, match="stop_token_ids"),
    ):
        await answer(engine, asking())
    assert (await answer(engine, asking())).text


async def test_a_slow_transcript_keeps_nobody_out_and_stops_when_cancelled(
    engine, profile, monkeypatch
):
    hearing, go_on, heard = threading.Event(), threading.Event(), []

    def passages(sound):
        for passage in range(1, 100):
            hearing.set()
            go_on.wait(120)
            heard.append(passage)
            yield Transcript(), passage / 100

    whisper = WhisperOnDemand("")
    whisper.loaded = SimpleNamespace(passages=passages)
    monkeypatch.setattr(engine, "_whisper", whisper)
    monkeypatch.setattr(engine, "_profile", changed(profile, context_tokens=600))
    monkeypatch.setattr(engine.admission, "queue", AdmissionQueue(running=1, waiting=1))

    long = asyncio.create_task(answer(engine, asking(sound(seconds=20))))
    await until(hearing.is_set)
    assert (await answer(engine, asking())).text
    long.cancel()
    await asyncio.wait([long])
    go_on.set()
    whisper.worker.close()
    assert (heard, engine.admission.queue.admitted) == ([1], 0)


@pytest.mark.parametrize(
    ("question", "settings", "cause"),
    [
        (asking(text=" "), {}, "empty"),
        (asking().then(Turn.reply("Yes.")), {}, "user's turn"),
        (asking(), {"voice": "Nobody"}, "Chelsie, Ethan"),
        (asking(), {"max_tokens": 0}, "at least 1"),
        (asking(), {"temperature": float("nan")}, "temperature"),
    ],
)
async def test_a_bad_request_is_told_the_cause(engine, question, settings, cause):
    with pytest.raises(InputError, match=cause):
        await answer(engine, question, **settings)


@pytest.mark.slow
async def test_a_failed_step_kills_the_engine_and_tells_everyone(engine):
    with patch.object(engine.pipeline.talker.host.model, "compute_logits", side_effect=OSError):
        asked = (answer(engine, asking(), 500, speak=speak) for speak in (True, False))
        failures = await asyncio.gather(*asked, return_exceptions=True)
    assert [type(failure) for failure in failures] == [EngineError] * 2
    assert isinstance(engine.failure, OSError)
    with pytest.raises(EngineError, match="has stopped"):
        await answer(engine, asking())
    engine.close()
    assert not {"step", "code2wav"} & {thread.name for thread in threading.enumerate()}


@pytest.mark.parametrize("host", ["engine", pytest.param("torch_engine", marks=pytest.mark.slow)])
async def test_a_document_is_read_as_far_as_it_fits_and_a_long_picture_in_tiles(host, request):
    engine = request.getfixturevalue(host)
    tiles = (picture(1), picture(2))
    files = Document("a.pdf", "word " * 20_000), replace(picture(0), tiles=tiles)
    got = await answer(engine, Conversation((Turn.question("Well?", files),)), 2, speak=False)
    document, *pictures = got.done.given.turns[0].media
    assert tuple(pictures) == tiles and "a.pdf: only the first" in got.told
    assert got.done.sizes == {tile.digest: (196, 140) for tile in tiles}  # whole patches of 200x150
    assert 0.6 < got.done.prompt_tokens / engine.abilities.context_tokens < 0.9
    assert len(document.text) / 5 < got.done.prompt_tokens
