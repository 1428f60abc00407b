import json
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile

from omni_demo.cli import main
from omni_demo.profiles import BUILT_IN
from omni_demo.terminal import as_text
from tests.nvidia import pretend_gpu
from tests.shared import SHARED, needs_shared

RECEIPT = Path(__file__).parents[1] / "assets/receipt.jpg"
ASK_KEYS = ["first_text_s", "first_sound_s", "text_done_s", "total_s", "gaps"]


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        main([str(argument) for argument in arguments])
    printed = capsys.readouterr()
    return ended.value.code, printed.out, printed.err


def ask(*arguments):
    command = [sys.executable, "-c", "from omni_demo.cli import main; main()", "ask", "--json"]
    printed = subprocess.run([*command, *arguments], capture_output=True, text=True, check=False)
    assert printed.returncode == 0, printed.stderr
    answer = json.loads(printed.stdout)
    assert list(answer) == ["text", "heard", "audio_seconds", *ASK_KEYS, "notices"]
    return answer


@pytest.fixture
def loaded(cpu_engine, monkeypatch):
    """The command gets the session's engine, and leaves it open."""
    monkeypatch.setattr("omni_demo.cli.ask.load", lambda *_: cpu_engine)
    monkeypatch.setattr(cpu_engine, "close", lambda: None)


def test_ask_says_that_an_answer_was_cut(capsys, loaded):
    status, out, err = run(capsys, "ask", "--model", "cpu", "--max-tokens", 3, "Count to 100")
    assert status == 0 and out.strip()
    assert "length limit, 3 tokens" in err and "--max-tokens" in err


@needs_shared
def test_ask_hears_sees_and_speaks_on_the_cpu_default(capsys, loaded, tmp_path):
    samples, out = SHARED / "samples", tmp_path / "answer.wav"
    files = samples / "photos/cat.png", samples / "speech/librispeech-1089-134691-0000.flac"
    question = "What animal is in the picture?"
    answer = json.loads(run(capsys, "ask", "--json", "--out", out, question, *files)[1])
    assert answer["notices"] == []
    assert "cat" in answer["text"].lower()
    assert "wait no longer" in answer["heard"].lower()
    assert soundfile.info(out).duration == pytest.approx(answer["audio_seconds"])


@pytest.mark.slow
def test_ask_on_omni_prints_only_its_object(tiny_folder, tmp_path):
    out = tmp_path / "answer.wav"
    answer = ask("--model", tiny_folder / "omni.yaml", "--max-tokens", "9", "--out", out, "Hello")
    assert (len(answer["text"]), answer["heard"]) == (9, None)
    assert "length limit, 9 tokens" in answer["notices"][-1]
    assert (
        soundfile.info(out).duration == pytest.approx(answer["audio_seconds"]) == (24 + 4 * 9) / 50
    )


@needs_shared
def test_inspect_reports_and_saves_what_the_model_would_get(capsys, tmp_path):
    video = SHARED / "awkward/phone.mp4"
    status, out, _ = run(capsys, "inspect", "--model", "cpu", "--json", "--save", tmp_path, video)
    facts = json.loads(out)
    assert (status, facts["kind"], facts["width"], facts["has_sound"]) == (0, "video", 320, True)
    assert len(list(tmp_path.glob("frame-*.png"))) == facts["frames"]
    assert soundfile.info(tmp_path / "sound.wav").samplerate == 16_000


def test_models_lists_what_fits_and_which_is_picked(capsys, tmp_path, monkeypatch):
    pretend_gpu("NVIDIA L4, 22500, 8.9, 580.65.06", tmp_path, monkeypatch)
    status, out, _ = run(capsys, "models", "--json")
    rows = {row["name"]: row for row in json.loads(out)}
    assert (status, rows.keys()) == (0, BUILT_IN.keys())
    assert [name for name, row in rows.items() if row["default"]] == ["qwen2.5-omni-7b-awq"]
    assert rows["qwen2.5-omni-7b-awq"]["code_ms"] < rows["qwen2.5-omni-7b-fp8"]["code_ms"]
    assert [rows[name]["fits"] for name in ("cpu", "qwen2.5-omni-7b")] == [True, False]

    table = run(capsys, "models")[1]
    assert "no: it needs 29.5 GB, and the NVIDIA L4 has 23.5 GB free" in table
    assert "non-commercial" in table
    assert "fits; speech may pause (an estimated 41 ms a code)" in table


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["inspect", "notes.mp3"], "notes.mp3"),
        (["ask", "What?", "notes.mp3"], "notes.mp3"),
        (["ask", "What?", "absent\n.png"], "absent"),
        (["ask", "What?", *["notes.mp3"] * 33], "limit is 32"),
        (["ask", " "], "empty"),
        (["ask", "x" * 100_001], "100,000"),
        (["ask", "--max-tokens", "0", "Hi"], "at least 1"),
        (["ask", "--out", "absent/a.wav", "Hi"], "absent/a.wav"),
        (["ask", "--out", "a.wav", "--no-speech", "Hi"], "--no-speech"),
        (["ask", "--model", "cpuu", "Hi"], "cpuu"),
        (["ask", "--model", "granite-speech-3.3-2b", "Hi", RECEIPT], "only sound and text"),
        (["serve", "--auth", "name"], "USER:PASSWORD"),
        (["serve", "--api-key", " "], "--api-key"),
        (["serve", "--ray-address", "auto"], "--replicas"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(capsys, tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.mp3").write_text("Buy milk.")
    status, out, err = run(capsys, *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert words in err


@pytest.mark.parametrize("link", [None, Path.symlink_to, Path.hardlink_to])
def test_ask_never_writes_over_its_input(capsys, tmp_path, link):
    memo, out = tmp_path / "memo.wav", tmp_path / "out.wav"
    soundfile.write(memo, [0.1] * 1600, 16_000)
    before = memo.read_bytes()
    if link:
        link(out, memo)
    status, _, err = run(capsys, "ask", "--out", out if link else memo, "What?", RECEIPT, memo)
    assert (status, memo.read_bytes()) == (2, before) and "overwrite" in err


def test_a_models_text_cannot_command_the_terminal():
    assert as_text("\x1b[2Jé\n\x07") == "\\x1b[2Jé\n\\x07"
