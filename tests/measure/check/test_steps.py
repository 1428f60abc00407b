"""The steps around an engine that obeys its prompt, in a real child process."""

import os
import time

import pytest

from omni_demo.conversation import Notice, Text
from omni_demo.engines.protocol import Abilities
from omni_demo.errors import EngineError
from omni_demo.measure.check import engine_process
from omni_demo.measure.check.report import markdown
from omni_demo.measure.check.steps import run_check
from omni_demo.presets import ASSETS, SHIPPED_GALLERIES, Preset, load_galleries
from omni_demo.profiles import load_profile
from tests.engines.remote.servers import profile_for
from tests.web.scripted import ScriptedEngine

CPU = load_profile("cpu").model_copy(update={"skills": frozenset(["speech"])})


class Obedient(ScriptedEngine):
    abilities = Abilities(title="", skills=frozenset(["speech"]), voices=(), context_tokens=99)

    def __init__(self, profile, progress):
        super().__init__()
        self.script = self._obey

    def _obey(self):
        conversation, settings = self.asked[-1]
        match conversation.turns[-1].text:
            case "raise":
                raise ZeroDivisionError("no zero, please")
            case "crash":
                os._exit(7)
            case "hang":
                time.sleep(600)
            case "nothing":
                return [Notice("It was lost.")]
            case "history":
                return [Text(" ".join(turn.text for turn in conversation.turns))]
            case "settings":
                assert settings.voice is None
                return [Text(f"{settings.persona} at {settings.temperature}")]
        print("a library's chatter", flush=True)
        return [Text(conversation.turns[-1].text)]


def unloadable(profile, progress):
    raise EngineError("The weights are missing.")


def preset(name, prompt, expect=(), **keys):
    return Preset(name=name, title=name, prompt=prompt, expect=expect, **keys)


def checked(*presets, profile=CPU, loader=Obedient, progress=lambda step, share: None):
    return {row.name: row for row in run_check(profile, presets, progress, loader)}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    (broken := tmp_path_factory.mktemp("media") / "broken.png").write_bytes(
        b"P5 8 8 255 "
    )  # a header
    own = {"persona": "Bo", "temperature": 0.5, "voice": "Unknown"}
    return checked(
        load_galleries(SHIPPED_GALLERIES)[0][0].presets[0],
        preset("raises", "raise", "x"),
        preset("right", "a cat", ["dog", "cat"], needs="speech"),
        preset("wrong", "a catalogue", ["dog", "cat"]),
        preset("empty", "nothing"),
        preset("open", "anything"),
        preset("beyond", "a cat", "cat", needs=["speech", "video", "reasoning"]),
        preset("broken", "a cat", "cat", files=[broken]),
        preset("talk", "hi", "hi", follow_ups={"prompt": "history", "expect": "hi hi history"}),
        preset("greedy", "settings", "at 0"),
        preset("set", "settings", "Bo at 0", settings=own),
        preset("crashes", "crash", "x"),
        preset("later", "a cat", "cat"),
    )


@pytest.mark.parametrize(
    ("name", "status", "detail"),
    [
        ("preset right", "pass", 'Holds "cat".'),
        ("preset wrong", "fail", 'Expected "dog" or "cat", but got "a catalogue".'),
        ("preset empty", "fail", "The answer is empty. It was lost."),
        ("preset open", "info", "no `expect`"),
        ("preset beyond", "skip", "Needs reasoning and video."),
        ("preset talk, turn 2", "pass", "hi hi history"),
        ("preset greedy", "pass", "at 0"),
        ("preset set", "pass", "Bo at 0"),
        ("round trip", "skip", "aloud"),
        ("memory", "info", "GB of RAM"),
        ("versions", "info", "torch 2."),
        ("device", "info", "CPU threads"),
    ],
)
def test_each_row_gives_a_result_and_its_reason(rows, name, status, detail):
    assert rows[name].status == status
    assert detail in rows[name].detail


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("preset raises", "ZeroDivisionError: no zero, please"),
        ("preset broken", "broken.png: "),
        ("preset crashes", "ended, with status 7"),
        ("preset later", "ended, with status 7"),
    ],
)
def test_a_step_that_raises_or_crashes_is_a_failed_row(rows, name, cause):
    assert rows[name].status == "fail"
    assert cause in rows[name].detail


def test_the_report_gives_of_a_private_preset_its_result_alone(rows):
    own = [row for name, row in rows.items() if name.startswith("preset")]
    shipped = own.pop(0)
    assert shipped.name in markdown([shipped]) and shipped.detail in markdown([shipped])
    assert {tuple(line.split(" | ")[1:]) for line in markdown(own).splitlines()[6:]} == {
        (f"` a preset of your own, turn {turn} `", "` Kept private. ` |") for turn in (1, 2)
    }
    assert markdown(own).count("| FAIL |") == [row.status for row in own].count("fail")


@pytest.mark.slow
def test_a_picture_is_skipped_where_the_model_cannot_see_though_no_need_is_declared():
    seeing = preset("seeing", "a cat", "cat", files=[ASSETS / "sign.jpg"])
    row = checked(seeing, profile=load_profile("granite-speech-3.3-2b"))["preset seeing"]
    assert (row.status, row.detail) == ("skip", "Needs pictures.")


@pytest.mark.slow
def test_an_engine_that_hangs_is_stopped(monkeypatch):
    monkeypatch.setattr(engine_process, "SILENCE_S", 1)
    row = checked(preset("hangs", "hang", "x"))["preset hangs"]
    assert (row.status, row.detail) == ("fail", "The engine sent nothing for 1 s, and was stopped.")


@pytest.mark.slow
def test_an_engine_that_cannot_load_leaves_the_set_up_and_the_cause():
    rows = checked(preset("right", "a cat", "cat"), loader=unloadable)
    assert list(rows) == ["profile", "versions", "device", "engine"]
    assert (rows["engine"].status, rows["engine"].detail) == ("fail", "The weights are missing.")


@pytest.mark.slow
def test_a_run_that_judged_nothing_fails_and_prints_no_chatter(capfd):
    rows = checked(preset("open", "anything"), preset("beyond", "a cat", "cat", needs="video"))
    assert [row.name for row in rows.values() if row.status == "fail"] == ["check"]
    printed = capfd.readouterr()
    assert (printed.out, "chatter" in printed.err) == ("", True)


@pytest.mark.slow
def test_an_interrupted_run_keeps_its_rows_and_fails():
    def progress(step, share):
        if share:
            raise KeyboardInterrupt

    rows = checked(preset("first", "a cat", "cat"), preset("second", "a cat"), progress=progress)
    assert (rows["preset first"].status, rows["check"].status) == ("pass", "fail")
    assert "preset second" not in rows


@pytest.mark.slow
def test_a_remote_profile_has_no_rows_of_this_machine_and_keeps_its_key(monkeypatch):
    monkeypatch.setenv("FAR", "0123abcd")
    remote = profile_for("http://127.0.0.1:1", api_key_variable="FAR")  # nothing connects to it
    rows = checked(preset("leak", "key 0123abcd", "cat"), profile=remote)
    assert list(rows) == ["profile", "versions", "models", "preset leak", "round trip"]
    assert 'got "key [hidden]"' in rows["preset leak"].detail
