import asyncio
import threading
from contextlib import aclosing

import numpy as np
import pytest

from omni_demo.conversation import Answer, Conversation, Settings, Text, Turn
from omni_demo.engines.admission import Admission, Reply
from omni_demo.engines.relay import in_thread, relay
from omni_demo.errors import BusyError, InputError
from omni_demo.media import Limits, Picture
from omni_demo.profiles import load_profile

PROFILE = load_profile("cpu").model_copy(update={"limits": Limits(waiting_answers=1)})
HELLO = Conversation((Turn.question("Hello"),))


def start(admission, before=None, during=None, conversation=HELLO):
    """An answer that waits for one event before it takes its place, and for one in it."""

    async def respond(request):
        if before:
            await before.wait()
        async with admission.queue.place:
            request.emit(Text("Hi"))
            if during:
                await during.wait()
        return Reply(request.conversation, 3, 1, "stop")

    return asyncio.create_task(Answer.of(admission.answer(conversation, Settings(), respond)))


async def test_a_full_queue_says_so_at_once_and_a_cancelled_wait_frees_its_place():
    admission, release = Admission(PROFILE, 1), asyncio.Event()
    first, cancelled = start(admission, during=release), start(admission)
    with pytest.raises(BusyError, match="Too many"):
        await start(admission)
    cancelled.cancel()
    await asyncio.wait([cancelled])
    served = start(admission)
    release.set()
    answer = await served
    assert (answer.text, answer.done.prompt_tokens) == ((await first).text, 3)
    assert 0 < answer.done.timings.first_text_s <= answer.done.timings.total_s
    assert admission.queue.admitted == 0


async def test_work_before_the_place_is_counted_but_keeps_nobody_out():
    admission, heard = Admission(PROFILE, 1), asyncio.Event()
    listening = start(admission, before=heard)
    assert (await start(admission)).text == "Hi"
    assert admission.queue.admitted == 1
    heard.set()
    await listening


async def test_a_busy_engine_skips_a_head_start():
    admission, prepared = Admission(PROFILE, 1), []

    async def work(request):
        prepared.append(request.conversation)

    with admission.queue.admit():
        await admission.prepare(HELLO, None, work)
    assert not prepared
    await admission.prepare(HELLO, None, work)
    assert prepared == [HELLO]


async def test_a_blind_model_refuses_a_picture():
    picture = Picture("a.png", np.zeros((2, 2, 3), np.uint8), width=2, height=2)
    admission = Admission(load_profile("granite-speech-3.3-2b"), 1)
    with pytest.raises(InputError, match=r"a\.png: this is a picture"):
        await start(admission, conversation=Conversation((Turn.question("", [picture]),)))


async def test_a_failure_that_its_reader_never_sees_is_logged(caplog):
    async def work(emit):
        emit(Text("Hi"))
        raise ZeroDivisionError

    async with aclosing(relay(work)) as events:
        await anext(events)
    assert "ZeroDivisionError" in caplog.text


async def test_work_on_a_thread_ends_at_its_next_step_once_cancelled():
    started, ended = asyncio.Event(), threading.Event()

    def steps():
        try:
            yield Text("Begun")
            while True:
                yield None
        finally:
            ended.set()

    work = asyncio.create_task(in_thread(steps(), lambda event: started.set()))
    await started.wait()
    work.cancel()
    assert await asyncio.to_thread(ended.wait, 30)
