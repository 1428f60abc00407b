"""The engine under the real `spaces`. That patches torch for good, so these tests have a process of
their own, which test_zero_gpu.py starts.
"""

import asyncio
import os
import runpy
from contextlib import aclosing, closing
from pathlib import Path

import numpy as np
import pytest

from omni_demo.conversation import Done, Settings, Text, Working
from omni_demo.engines.choosing import profile_for
from omni_demo.engines.loading import load_engine
from omni_demo.errors import BusyError, EngineError, InputError
from tests.engines.omni.answers import Recorded, answer, changed, first
from tests.engines.omni.inputs import asking, clip, picture
from tests.spaces.zero_gpu import running_scheduler

ENDLESS = Settings(max_tokens=7000, speak=False)


@pytest.fixture(scope="module")
def zero_gpu(tmp_path_factory):
    with running_scheduler() as scheduler:
        os.environ |= scheduler.variables(tmp_path_factory.mktemp("zero"))
        runpy.run_path(str(Path(os.environ["PYTHONPATH"], "sitecustomize.py")))
        yield scheduler


@pytest.fixture
def scheduler(zero_gpu):
    zero_gpu.calls, zero_gpu.seconds_left, zero_gpu.refusal = [], 120, None
    return zero_gpu


@pytest.fixture(scope="module")
def profile(zero_gpu):
    tiny, _ = profile_for(os.environ["TINY_PROFILE"])
    return changed(tiny, device="cpu", talker={"codes_per_token": 30})


@pytest.fixture(scope="module")
def engine(profile):
    with closing(load_engine(profile)) as engine:
        yield engine


def as_visitor(token):
    """What Gradio does around a handler."""
    import gradio as gr
    from gradio.context import LocalContext
    from starlette.requests import Request

    scope = {"type": "http", "headers": [(b"x-ip-token", token.encode())]}
    LocalContext.request.set(gr.Request(Request(scope)))


async def released(scheduler):
    async with asyncio.timeout(60):
        while not all(call.released for call in scheduler.calls):  # noqa: ASYNC110 (another thread)
            await asyncio.sleep(0.02)


def test_the_7b_is_picked_on_the_torch_host_and_the_small_models_are_refused(zero_gpu):
    from omni_demo.hosts.machine import check_machine

    picked, _ = check_machine(profile_for(None)[0])
    assert (picked.model, picked.host) == ("Qwen/Qwen2.5-Omni-7B", "torch")
    with pytest.raises(EngineError, match="ZeroGPU runs only Qwen"):
        load_engine(profile_for("cpu")[0])


def test_loading_gives_every_weight_to_the_emulated_gpu(profile):
    """`spaces` raises if anything reaches for the real one."""
    with closing(load_engine(changed(profile, device="auto"))) as engine:
        for start in (engine._loaded._start_thinker, engine._loaded._start_talker):
            whole = start.args[0].whole
            assert {each.device.type for each in (*whole.parameters(), *whole.buffers())} == {
                "cuda"
            }


async def test_a_worker_gives_the_answer_that_the_server_would(engine, profile, scheduler):
    from omni_demo.engines.omni.engine import OmniEngine

    question = asking(clip(sound_seed=5), picture())
    lent = await answer(engine, question, 1)
    assert [call.released for call in scheduler.calls] == [True]
    assert scheduler.workers[0].pid != os.getpid() and not scheduler.workers[0].children()
    assert lent.done.given.turns[-1].media == question.turns[-1].media  # and not copies of them
    stages = {span.stage for span in lent.done.timings.spans}
    assert stages == {"lay out", "get a GPU", "read", "write", "talk", "speak"}
    with closing(OmniEngine(profile, print)) as plain:
        own = await answer(plain, question, 1)
        control = await answer(plain, asking(clip(sound_seed=6), picture()), 1, speak=False)
    assert lent.trace("talker").tokens == own.trace("talker").tokens
    np.testing.assert_allclose(lent.samples, own.samples, atol=1e-5)
    assert lent.trace("thinker").logprobs == pytest.approx(own.trace("thinker").logprobs, abs=1e-5)
    assert lent.trace("thinker").logprobs != pytest.approx(
        control.trace("thinker").logprobs, abs=1e-5
    )


async def test_a_kept_worker_does_not_start_again(engine, scheduler):
    scheduler.take_back()
    answers = [await answer(engine, asking(), speak=False) for _ in range(2)]
    assert [Working("Starting the model", 0) in each.events for each in answers] == [True, False]
    assert answers[0].text == answers[1].text != ""


async def test_no_gpu_is_asked_for_a_head_start_or_a_bad_question(engine, scheduler):
    await engine.prepare(asking(picture()))
    for question, settings in [(asking(), {"voice": "Nobody"}), (asking(text="a b " * 4000), {})]:
        with pytest.raises(InputError):
            await answer(engine, question, **settings)
    assert not scheduler.calls


async def test_the_duration_grows_with_the_prompt_the_length_and_speech(engine, scheduler):
    short, long = asking(), asking(text="a b " * 1500)
    for question, tokens, speak in [
        (short, 1, False),
        (long, 1, False),
        (short, 32, True),
        (short, 1000, False),
        (short, 7000, False),
    ]:
        settings = Settings(max_tokens=tokens, speak=speak)
        async with aclosing(engine.answer(question, settings)) as events:
            await first(events, Text | Done)
        await released(scheduler)
    seconds = [call.seconds for call in scheduler.calls]
    assert seconds == sorted(set(seconds)) and seconds[-1] == 60


async def test_visitors_are_answered_at_once_on_their_own_quotas_and_stop_frees_them(
    engine, scheduler
):
    both_are_reading = asyncio.Barrier(2)

    async def visit(token):
        as_visitor(token)
        async with aclosing(engine.answer(asking(), ENDLESS)) as events:
            await first(events, Text)
            await both_are_reading.wait()
            assert not any(call.released for call in scheduler.calls)
            await both_are_reading.wait()

    await asyncio.gather(visit("ada"), visit("bob"))
    await released(scheduler)
    assert {(call.token, call.failed) for call in scheduler.calls} == {
        ("ada", False),
        ("bob", False),
    }


async def test_stop_does_not_wait_for_a_worker_to_start(engine, scheduler, monkeypatch):
    scheduler.take_back()
    monkeypatch.setattr(engine, "_started", lambda progress: os.read(os.pipe()[0], 1))  # never ends
    async with aclosing(engine.answer(asking(), ENDLESS)) as events:
        while await anext(events) != Working("Starting the model", 0):
            pass
    await released(scheduler)


async def cut_short(engine, scheduler, settings, is_time):
    got = Recorded()
    async for event in engine.answer(asking(), settings):
        got.add(event)
        if is_time(got):
            scheduler.take_back()
    return got


async def test_when_the_time_runs_out_the_visitor_is_told_after_what_was_written(engine, scheduler):
    with pytest.raises(EngineError, match=r"60 s of GPU time ran out.* the answer ends here"):
        await cut_short(engine, scheduler, ENDLESS, lambda got: got.text)
    long = Settings(max_tokens=20)  # written within 60 of its 624 codes
    got = await cut_short(engine, scheduler, long, lambda got: got.speech_seconds > 1)
    assert got.done.reply_tokens == 20
    assert "the rest of the answer is not spoken" in got.told


async def test_the_last_of_a_quota_can_be_used(engine, scheduler):
    as_visitor("ada")
    scheduler.seconds_left = 25
    async with aclosing(engine.answer(asking(), ENDLESS)) as events:
        await first(events, Text)
    await released(scheduler)
    assert [call.seconds for call in scheduler.calls] == [25]


QUEUE_FAILS = 200, {"Content-Type": "text/event-stream"}, "event: failed\n\n"
PENDING = {"X-Approve-Result": "pending-overquota-exceeded"}


@pytest.mark.parametrize(
    ("token", "refusal", "words"),
    [
        ("ada", None, "used up your GPU time on Hugging Face for today. Try again in 3 h 12 min."),
        (None, None, "This Space has used up its GPU time"),
        ("ada", (429, {}, {"left": 99, "wait": 0}), "as many questions"),
        ("ada", (429, {}, {"left": 99, "wait": -1}), "Lower the answer's length"),
        ("ada", (429, PENDING, {"left": 0, "wait": 9}), "Your other ZeroGPU tasks"),
        ("ada", QUEUE_FAILS, "Every GPU of ZeroGPU is busy"),
        (None, QUEUE_FAILS, "Every GPU of ZeroGPU is busy"),
        ("ada", (503, {}, {}), "Every GPU of ZeroGPU is busy"),
        ("ada", (401, {}, {}), "has expired"),
        ("ada", (500, {}, {}), "could not lend a GPU"),
    ],
)
async def test_a_refusal_is_told_in_plain_words(engine, scheduler, token, refusal, words):
    scheduler.seconds_left, scheduler.refusal = 5, refusal
    if token:
        as_visitor(token)
    with pytest.raises(EngineError) as raised:
        await answer(engine, asking())
    assert words in str(raised.value) and not set("<[") & set(str(raised.value))
    assert isinstance(raised.value, BusyError) == (not refusal or refusal[0] != 500)


async def test_a_failed_worker_is_replaced_and_logs_no_words(engine, scheduler, monkeypatch, capfd):
    def fail(progress):
        raise RuntimeError("a visitor's " + "secret")

    scheduler.take_back()
    with monkeypatch.context() as patch, pytest.raises(EngineError, match="failed on the GPU"):
        patch.setattr(engine, "_started", fail)
        await answer(engine, asking())
    assert "a visitor's secret" not in "".join(capfd.readouterr())
    assert engine.failure is None and (await answer(engine, asking(), speak=False)).done
