"""`omni-demo check`: its output, and the real command. measure/check/test_parity.py has Omni."""

import json

import pytest
import yaml
from markdown_it import MarkdownIt

from omni_demo.measure.check import steps
from omni_demo.measure.check.report import Finding
from tests.test_cli import run

GOOD = [Finding("device", "info", "a CPU"), Finding("preset cat", "pass", "Holds it.")]
MARKUP = r"@all #1 ![x](y) <b>a</b> `b` ``` | \| [red]c[/] :smile: \x1b[2J"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def finding(monkeypatch, capsys):
    """Runs the command as if the steps had found these rows."""

    def check(rows, *arguments):
        monkeypatch.setattr(steps, "run_check", lambda *given: rows)
        return run(capsys, "check", "--model", "cpu", *arguments)

    return check


def test_a_pass_exits_with_0_and_says_where_the_report_is(finding, tmp_path):
    status, out, err = finding(GOOD)
    assert (status, err) == (0, "The report is in omni-demo-check.md.\n")
    assert out.splitlines()[2].split() == ["pass", "preset", "cat", "Holds", "it."]
    verdict = "PASSED: 1 passed, 0 failed, 0 skipped."
    assert out.splitlines()[-1] == verdict
    assert verdict in (tmp_path / "omni-demo-check.md").read_text()


def test_one_failure_exits_with_1_and_only_json_has_a_long_detail_whole(finding, tmp_path):
    row = {"name": "round trip", "status": "fail", "detail": "word " * 500, "value": 0.5}
    status, out, _ = finding([*GOOD, Finding(**row)], "--json", "--report", "mine.md")
    assert (status, json.loads(out)["passed"], json.loads(out)["rows"][-1]) == (1, False, row)
    assert "(cut here" in (tmp_path / "mine.md").read_text()


def test_a_models_text_stays_text_in_the_terminal_and_the_report(finding, tmp_path):
    written = MARKUP.replace(r"\x1b", "\x1b").replace(" ", "\n")
    _, out, _ = finding([Finding(written, "fail", written)])
    assert out.splitlines()[1].count(MARKUP) == 2
    parsed = (
        MarkdownIt("commonmark")
        .enable("table")
        .parse((tmp_path / "omni-demo-check.md").read_text())
    )
    cells = [token.children for token in parsed if token.type == "inline"][-3:]
    assert [[(part.type, part.content) for part in cell] for cell in cells] == [
        [("text", "FAIL")],
        *[[("code_inline", MARKUP)]] * 2,
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "nothing"], "nothing: neither a profile"),
        (["--presets", "nowhere"], "nowhere: No such file"),
        (["--presets", "."], "mine.yaml: format:"),
        (["--report", "nowhere/report.md"], "nowhere/report.md: No such file"),
        (["--report", "."], ".: Is a directory"),
    ],
)
def test_bad_input_exits_with_2_before_any_step(finding, tmp_path, arguments, message):
    (tmp_path / "mine.yaml").write_text("title: Mine")
    status, out, err = finding(GOOD, *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not list(tmp_path.glob("*.md"))


def really(capsys, model, *arguments):
    status, out, _ = run(capsys, "check", "--json", "--model", model, *arguments)
    rows = json.loads(out)["rows"]
    print(*(" ".join(map(str, row.values())) for row in rows), sep="\n")

    def named(status):
        return [row["name"] for row in rows if row["status"] == status]

    return status, named


@pytest.mark.slow
def test_the_cpu_default_passes_and_skips_what_is_beyond_it(capsys):
    status, named = really(capsys, "cpu")
    assert (status, named("fail")) == (0, [])
    assert len(named("pass")) == 19 and named("pass")[-1] == "round trip"
    beyond = ["translate", "name-the-sound", "order-lunch", "bedtime-story"]
    assert named("skip") == [f"preset {name}" for name in beyond]
    assert named("info")[-3:] == ["first sound", "real-time factor", "gaps"]


@pytest.mark.slow
def test_on_the_tiny_granite_in_bfloat16_and_text_only_parity_alone_passes(tmp_path, capsys):
    pytest.importorskip("vllm")
    from tests.tiny.granite import write_granite

    write_granite(tmp_path)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/mine.yaml").write_text(
        "{format: 1, title: Mine, presets: {name: own, title: Own, prompt: Hi, expect: Hello}}"
    )
    profile = tmp_path / "granite.yaml"
    changes = {"dtype": "bfloat16", "max_tokens": 32}  # a tiny model never stops by itself
    profile.write_text(yaml.safe_dump(yaml.safe_load(profile.read_bytes()) | changes))
    status, named = really(capsys, profile, "--text-only", "--presets", "mine")
    assert "Hello" not in (tmp_path / "omni-demo-check.md").read_text()
    assert (status, named("pass")) == (1, ["parity listen", "parity write"])
    assert {"preset transcribe", "preset own"} < set(named("fail"))
    assert {"preset sign", "round trip"} < set(named("skip"))
