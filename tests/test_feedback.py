import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from omni_demo import feedback
from omni_demo.cases import load_cases
from omni_demo.errors import InputError
from omni_demo.feedback import FeedbackStore, SharedTurn
from tests.test_cli import RECEIPT

PHOTO = SharedTurn("The total?", [("../my <receipt>.jpg", RECEIPT)], "$12.40")
TYPED = SharedTurn("Sure?", [], "Yes.")


def stored(folder):
    return sorted(path.name for path in folder.rglob("[!.]*") if path.is_file())


def ratings(folder):
    return [case["rating"] for case in json.loads((folder / "cases.json").read_bytes())]


def test_a_press_keeps_its_turns_as_an_unscored_case_and_nothing_else(tmp_path):
    FeedbackStore(tmp_path).record("secret key", [PHOTO, TYPED], "down")
    [case] = load_cases(tmp_path / "cases.json")
    assert [(t.text, t.answer) for t in case.turns] == [("The total?", "$12.40"), ("Sure?", "Yes.")]
    assert (case.rating, case.expect, case.reject) == ("down", (), ())
    assert case.turns[0].files[0].read_bytes() == RECEIPT.read_bytes()
    assert stored(tmp_path) == ["cases.json", "my-receipt-.jpg"]
    [entry] = json.loads(text := (tmp_path / "cases.json").read_text())
    assert entry.keys() == {"name", "category", "rating", "turns"} and "secret" not in text


def test_a_changed_mind_replaces_the_press_and_a_withdrawal_removes_its_files(tmp_path):
    store = FeedbackStore(tmp_path)
    for key, rating in [("a", "up"), ("b", "up"), ("a", "down")]:
        store.record(key, [PHOTO], rating)
    assert ratings(tmp_path) == ["up", "down"]
    store.record("a", [PHOTO], None)
    assert (ratings(tmp_path), len(stored(tmp_path))) == (["up"], 2)
    store.record("b", [PHOTO], None)
    assert (ratings(tmp_path), stored(tmp_path)) == ([], ["cases.json"])


def test_a_full_folder_refuses_new_presses_and_loses_none(tmp_path):
    store = FeedbackStore(tmp_path, most_bytes=RECEIPT.stat().st_size + 1000)
    store.record("a", [PHOTO], "up")
    another_photo = SharedTurn("", [("b.jpg", RECEIPT.with_name("sign.jpg"))], "A sign.")
    for turn in (another_photo, SharedTurn("x" * 1000, [], "")):
        with pytest.raises(InputError, match="is full"):
            store.record("b", [turn], "up")
    store.record("a", [PHOTO], "down")
    assert (ratings(tmp_path), len(stored(tmp_path))) == (["down"], 2)


def test_presses_at_one_moment_are_all_kept(tmp_path):
    stores = [FeedbackStore(tmp_path), FeedbackStore(tmp_path)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: stores[n % 2].record(str(n), [PHOTO], "up"), range(16)))
    assert len(load_cases(tmp_path / "cases.json")) == 16


def test_a_crash_in_mid_press_spoils_nothing_and_is_cleared_up(tmp_path, monkeypatch):
    def publish_files_only(draft, destination):
        if destination.name == "cases.json":
            raise SystemExit
        draft.replace(destination)

    store = FeedbackStore(tmp_path)
    store.record("a", [TYPED], "up")
    with monkeypatch.context() as crashing, pytest.raises(SystemExit):
        crashing.setattr(feedback, "_publish", publish_files_only)
        crashing.setattr(store, "_remove_unlisted", lambda cases: None)
        store.record("b", [PHOTO], "up")
    assert (ratings(tmp_path), len(stored(tmp_path))) == (["up"], 2)
    FeedbackStore(tmp_path)
    assert stored(tmp_path) == ["cases.json"] and not (tmp_path / ".draft").exists()


def test_the_owners_own_cases_and_files_are_kept(tmp_path):
    mine = {"name": "mine", "turns": [{"files": ["files/mine/a.txt"]}], "expect": ["x"]}
    Path(tmp_path, "files/mine").mkdir(parents=True)
    Path(tmp_path, "files/mine/a.txt").write_text("Hello")
    Path(tmp_path, "cases.json").write_text(json.dumps([mine]))
    FeedbackStore(tmp_path).record("a", [TYPED], "up")
    assert [case.expect for case in load_cases(tmp_path / "cases.json")] == [("x",), ()]


def test_cases_that_were_set_aside_keep_their_files(tmp_path):
    FeedbackStore(tmp_path).record("a", [PHOTO], "up")
    aside = (tmp_path / "cases.json").rename(tmp_path / "january.json")
    FeedbackStore(tmp_path).record("b", [TYPED], "up")
    assert load_cases(aside)[0].turns[0].files[0].read_bytes() == RECEIPT.read_bytes()


def test_no_press_makes_the_folder_unfit_for_eval(tmp_path):
    store = FeedbackStore(tmp_path)
    store.record("a", [TYPED], "up")
    with pytest.raises(InputError, match="has lost its file"):
        store.record("b", [SharedTurn(" ", [], "To a voice note that is gone."), TYPED], "up")
    assert len(load_cases(tmp_path / "cases.json")) == 1


def test_the_owners_slip_in_the_listing_is_logged_and_not_shown_to_a_visitor(tmp_path, caplog):
    store = FeedbackStore(tmp_path)
    store.record("a", [PHOTO], "up")
    (tmp_path / "cases.json").write_text("[{,}]")
    with pytest.raises(InputError, match=r"^Your feedback was not kept\. The server's log says"):
        store.record("b", [TYPED], "up")
    assert "cases.json: line 1" in caplog.text and len(stored(tmp_path)) == 2
