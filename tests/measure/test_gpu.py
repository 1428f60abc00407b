import subprocess
import sys

import pytest

ABSENT = (
    "av fastapi faster_whisper gradio jiwer onnxruntime pillow_heif py3langid soundfile soxr vllm"
)
RESULTS = [
    "parity, thinker: the same 8 choices",
    "parity, talker: the same 56 choices",
    "parity, control",
    "first sound, new picture",
    "a code, beside the text",
    "gaps:",
    "the plan has",
    "thinker and talker alone",
    "bfloat16 code2wav-streams",
]
QWEN3_RESULTS = [
    "parity, code predictor: the same 45 codes",
    "parity, code2wav",
    "parity, control",
    "code predictor, a frame, 16 at once",
    "float32 code2wav-first-chunk",
    "bfloat16 code2wav-streams",
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "absent", "results"),
    [
        ("qwen2.5", ABSENT, RESULTS),
        ("qwen3", f"{ABSENT} PIL cachetools psutil pydantic torchvision", QWEN3_RESULTS),
    ],
    ids=["qwen2.5", "qwen3"],
)
def test_the_tiny_run_prints_every_result_without_the_apps_other_libraries(model, absent, results):
    script = f"""
import runpy, sys
sys.modules.update(dict.fromkeys({absent!r}.split() + ["tests"]))  # importing one now raises
runpy.run_module("omni_demo.measure.gpu", run_name="__main__")
"""
    run = subprocess.run(
        [sys.executable, "-c", script, "--tiny", "--model", model],
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert [result for result in results if result not in run.stdout] == []
    assert "nan" not in run.stdout
