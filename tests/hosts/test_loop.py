import queue
import threading
from contextlib import closing

import pytest

from omni_demo.errors import EngineError
from omni_demo.hosts.loop import StepLoop


class Waiter:
    def __init__(self):
        self.errors = queue.SimpleQueue()
        self.fail = self.errors.put


def refuse(*arguments):
    raise MemoryError("no room")


def test_one_thread_loads_takes_orders_steps_while_there_is_work_and_closes():
    calls, work, finished = [], [], threading.Event()

    def note(name):
        calls.append((name, threading.current_thread().name))

    def load(loaded):
        note("load")
        loaded.callback(note, "close")

    def step():
        if not work:
            return False
        work.pop()()
        return True

    with closing(StepLoop("step", step, load)) as loop:
        loop.call_soon(work.extend, [finished.set, lambda: note("two"), lambda: note("one")])
        assert finished.wait(60) and loop.idle.wait(60)
    assert calls == [(name, "step") for name in ("load", "one", "two", "close")]


def test_a_failed_load_logs_its_cause_and_closes_what_it_had_loaded(caplog):
    closed = []

    def load(loaded):
        loaded.callback(closed.append, "thinker")
        refuse()

    with pytest.raises(EngineError, match=r"could not start \(MemoryError\)"):
        StepLoop("step", lambda: False, load)
    assert closed == ["thinker"]
    assert "MemoryError: no room" in caplog.text


def test_a_refused_start_fails_alone_and_a_failed_order_fails_everyone():
    refused, running, failures = Waiter(), Waiter(), queue.SimpleQueue()
    with closing(StepLoop("step", lambda: False, on_failure=failures.put)) as loop:
        loop.submit(lambda waiter: None, running)
        loop.submit(refuse, refused)
        assert isinstance(refused.errors.get(timeout=60), MemoryError)
        assert running.errors.empty() and loop.failure is None

        loop.call_soon(refuse)
        assert isinstance(running.errors.get(timeout=60), EngineError)
        assert failures.get(timeout=60) is loop.failure
        with pytest.raises(EngineError, match=r"has stopped \(MemoryError\)"):
            loop.submit(lambda waiter: None, Waiter())
