import json
import os
import re
import shutil
from pathlib import Path

import pytest

from omni_demo.cases import load_cases
from omni_demo.conversation import Text
from omni_demo.errors import EngineError
from omni_demo.profiles import BUILT_IN
from tests.shared import SHARED, needs_shared
from tests.test_cli import RECEIPT, run
from tests.web.scripted import ScriptedEngine

DOCS = Path(__file__).parents[2] / "docs/eval.md"


def case(name, text="Hi", **keys):
    return {"name": name, "turns": [{"text": text}], **keys}


class Parrot(ScriptedEngine):
    """Answers with the question."""

    def reset(self):
        super().reset()
        self.script = self.repeat

    def repeat(self):
        text = self.asked[-1][0].turns[-1].text
        self.failure = RuntimeError() if text == "die" else None
        return [{"fail": KeyError("x"), "die": EngineError("Stopped.")}.get(text, Text(text))]

    def questions(self):
        asked, self.asked = self.asked, []
        return [conversation.turns[-1].text for conversation, _ in asked]


@pytest.fixture
def engine(monkeypatch):
    parrot = Parrot()
    monkeypatch.setattr("omni_demo.cli.evaluate.load", lambda *_: parrot)
    return parrot


@pytest.fixture
def evaluate(engine, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cases").mkdir()
    shutil.copy(RECEIPT, tmp_path / "cases")

    def evaluate(cases, *flags):
        content = cases if isinstance(cases, bytes) else json.dumps(cases).encode()
        (tmp_path / "cases/cases.json").write_bytes(content)
        return run(capsys, "eval", tmp_path / "cases", "--model", "cpu", *flags)

    return evaluate


def lines(name="eval-cases-cpu.jsonl"):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def test_each_category_is_scored_by_the_last_answers(evaluate, engine):
    two_turns = [{"text": "a cat", "files": ["receipt.jpg"]}, {"text": "a dog"}]
    cases = [
        case("right", "twenty-three", category="numbers", expect=[23]),
        case("rejected", "23 or 5", category="numbers", expect="23", reject=["5"]),
        {"name": "follow-up", "category": "pets", "turns": two_turns, "expect": ["cat"]},
        case("only-reject", "a fish", category="pets", reject=["cat"]),
        case("unscored"),
    ]
    status, out, _ = evaluate(cases, "--json")
    scores = json.loads(out)
    assert (status, scores["right"], scores["total"], scores["unscored"]) == (0, 2, 4, 1)
    by_category = {name: (c["right"], c["total"]) for name, c in scores["categories"].items()}
    assert by_category == {"numbers": (1, 2), "pets": (1, 2), "other": (0, 0)}
    assert [line["right"] for line in lines()] == [True, False, False, True, None]
    assert (lines()[2]["answers_before"], lines()[2]["answer"]) == (["a cat"], "a dog")
    assert [len(conversation.turns) for conversation, _ in engine.asked] == [1, 1, 1, 3, 1, 1]
    assert {settings.temperature for _, settings in engine.asked} == {0}
    assert sorted(path.name for path in Path("cases").iterdir()) == ["cases.json", "receipt.jpg"]
    assert re.search(r"all +2 of 4 +1 +\d\.\d\d s", evaluate(cases)[1])


@pytest.mark.parametrize("names", ["a,b2", "a, b2", " a , b2,"])
def test_only_the_named_categories_and_cases_are_asked(evaluate, engine, names):
    cases = [case(name, name, category=name[0]) for name in ("a1", "a2", "b1", "b2", "c1")]
    evaluate(cases, "--only", names)
    assert engine.questions() == ["a1", "a2", "b2"]
    status, _, err = evaluate(cases, "--only", "d")
    assert status == 2 and "'d'" in err and "a, b, c" in err


def test_a_failing_case_is_wrong_and_the_run_goes_on(evaluate):
    not_media = {"name": "file", "turns": [{"files": ["x.png"]}], "expect": "Hi"}
    Path("cases/x.png").write_bytes(bytes(100))
    status, out, err = evaluate([not_media, case("bug", "fail"), case("ok", expect="hi")], "--json")
    assert (status, json.loads(out)["right"], json.loads(out)["failed"]) == (0, 1, 2)
    assert "'file' failed: x.png" in err and "KeyError" in lines()[1]["error"]


def test_a_run_resumes_with_the_cases_that_are_missing_failed_or_changed(evaluate, engine):
    photo = {"name": "photo", "turns": [{"text": "photo", "files": "receipt.jpg"}]}
    cases = [case("kept", "kept", expect="no"), case("edited"), photo, case("dies", "die")]
    status, _, err = evaluate([*cases, case("later", "later")])
    assert status == 1 and "--resume" in err and len(engine.questions()) == 4
    with Path("eval-cases-cpu.jsonl").open("a") as file:
        file.write('{"name": "lat')
    shutil.copy(RECEIPT.with_name("sign.jpg"), "cases/receipt.jpg")
    cases = [case("kept", "kept", expect="kept"), case("edited", "new"), photo, case("dies", "ok")]
    status, out, _ = evaluate([*cases, case("later", "later")], "--resume", "--json")
    assert engine.questions() == ["new", "photo", "ok", "later"]
    assert (status, json.loads(out)["right"], len(lines())) == (0, 1, 5)


def test_a_run_never_resumes_from_another_models_answers(evaluate, engine, tmp_path):
    (tmp_path / "tuned").mkdir()
    (weights := tmp_path / "tuned/model.safetensors").touch()
    profile = re.sub(r"(?m)^listener: .*", "listener: tuned", BUILT_IN["cpu"].read_text())
    Path("mine.yaml").write_text(profile)
    flags = "--out", "a.jsonl", "--resume"
    assert evaluate([case("a")], *flags, "--model", "mine.yaml")[0] == 0
    assert evaluate([case("a")], *flags, "--model", "mine.yaml")[0] == 0
    assert evaluate([case("a")], *flags, "--model", "mine.yaml", "--max-tokens", 5)[0] == 2
    assert evaluate([case("a")], *flags)[0] == 2
    os.utime(weights, (1, 1))
    status, _, err = evaluate([case("a")], *flags, "--model", "mine.yaml")
    assert status == 2 and "other weights" in err and len(engine.questions()) == 1


def test_starting_over_keeps_the_former_answers(evaluate):
    evaluate([case("a", "first")])
    evaluate([case("a", "second")])
    assert [line["answer"] for line in lines()] == ["second"]
    assert [line["answer"] for line in lines("eval-cases-cpu.jsonl.old")] == ["first"]


@pytest.mark.parametrize(("name", "status"), [("a.jsonl.new", 0), ("a.jsonl.old", 2)])
def test_a_users_file_beside_the_answers_is_kept(evaluate, name, status):
    evaluate([case("a")], "--out", "a.jsonl")
    Path(name).write_text("Mine")
    assert evaluate([case("a")], "--out", "a.jsonl")[0] == status
    assert Path(name).read_text() == "Mine"


def test_nothing_is_written_over_other_files_or_among_the_cases(evaluate, monkeypatch):
    Path("mine.html").write_text("<p>Mine")
    for out in ("cases/cases.json", "cases/receipt.jpg", "mine.jsonl", "cases", "absent/a.jsonl"):
        assert evaluate([case("a")], "--out", out)[0] == 2
    assert Path("cases/receipt.jpg").read_bytes() == RECEIPT.read_bytes()
    monkeypatch.chdir("cases")
    status, _, err = evaluate([case("a")])
    assert status == 2 and "--out" in err and len(list(Path().iterdir())) == 2


@pytest.mark.parametrize(
    ("cases", "words"),
    [
        ([case("a", expected=["x"])], "case 'a': expected: unknown key"),
        ([case("a"), {"turns": [{"text": "Hi"}]}], "case 2: name: needs a value"),
        ([case("a"), case("a")], "case 'a': name: used 2 times"),
        ([case("a", " ")], "case 'a': turns 1: needs text or files"),
        ([case("a", expect=[""])], "case 'a': expect 1: needs a value"),
        ([{"name": "a", "turns": []}], "case 'a': needs at least one turn"),
        ([{"name": "a", "turns": [{"files": ["b.jpg"]}]}], "turns 1: files 1: there is no file"),
        (b'[{"name": "a", "expect": "x", "expect": "y"}]', "case 'a': the key 'expect' is rep"),
        (b'[\n{"name": "a",}]', "line 2"),
        (b'["caf\xe9"]', "UTF-8"),
        ({"cases": []}, "expected a list"),
        ([], "no case"),
    ],
)
def test_a_mistake_is_named_before_any_model_loads(evaluate, monkeypatch, cases, words):
    monkeypatch.delattr("omni_demo.cli.evaluate.load")
    status, _, err = evaluate(cases)
    assert (status, err.count("\n")) == (2, 1) and words in err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_documented_case_runs_however_it_was_saved(evaluate, encoding):
    example = DOCS.read_text().split("```")[1].removeprefix("json")
    assert json.loads(evaluate(example.encode(encoding), "--json")[1])["total"] == 1


def test_the_page_shows_old_and_new_answers_as_text(evaluate):
    Path("cases/receipt.jpg").rename(name := 'cases/"><b>#.jpg')
    turn = {"text": "<script>new</script>", "files": [Path(name).name], "answer": "<i>old</i>"}
    evaluate([{"name": "<u>", "turns": [turn], "rating": "down"}])
    page = Path("eval-cases-cpu.html").read_text()
    assert not re.search("<(script|i|u|b)>", page)
    assert re.search(r"(?s)thumb down.*&lt;i&gt;old.*New answer.*&lt;script&gt;new", page)
    assert 'src="cases/%22%3E%3Cb%3E%23.jpg"' in page


@needs_shared
def test_the_shared_question_set_is_in_this_format():
    cases = load_cases(SHARED / "quality/cases.json")
    assert len(cases) == 40 and all(case.expect for case in cases)
