import pytest

from omni_demo.measure.check.report import public


@pytest.fixture(autouse=True)
def somebody(monkeypatch):
    for name, value in {
        "HOME": "/home/alice",
        "LOGNAME": "asmith",
        "HF_TOKEN": "s3cret-token",
        "OMNI_AUTH": "admin:hunter2",
        "FAR_SERVER": "0123abcd",
        "TOKENIZERS_PARALLELISM": "false",
        "USE_KEY": "1",
    }.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/home/alice/models/omni: no file", "~/models/omni: no file"),
        (
            "/scratch/alice/x, /tmp/inductor_asmith/y",
            "/scratch/[hidden]/x, /tmp/inductor_[hidden]/y",
        ),
        ("401 for s3cret-token and admin:hunter2", "401 for [hidden] and [hidden]"),
        ("wrong key 0123abcd", "wrong key [hidden]"),
        ("at https://me:pw@gpu.example/v1?key=k failed", "at https://[hidden] failed"),
        ("Authorization: Bearer abc.def", "Authorization: Bearer [hidden]"),
        (f"hf_{'a' * 34} sk-proj-abc***xyz", "[hidden] [hidden]"),
    ],
)
def test_names_homes_and_secrets_are_hidden(text, shown):
    assert public(text, key_variable="FAR_SERVER") == shown


def test_ordinary_text_is_left_alone():
    text = "1 false chalice, alice-demo 0.1, a task-oriented model, Qwen/Qwen2.5-Omni-7B"
    assert public(text) == text
