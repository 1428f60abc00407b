"""Asking a case, and the file of JSON lines that keeps the answers so that a run can resume."""

import hashlib
import json
import logging
import uuid
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from omni_demo.cases import Case
from omni_demo.conversation import Answer
from omni_demo.errors import InputError, OmniError, log_without_words
from omni_demo.library import ChatHandle
from omni_demo.measure.check.words import judge
from omni_demo.profiles import Profile

TIMES = ("first_text_s", "first_sound_s", "total_s")

logger = logging.getLogger(__name__)


class Result(BaseModel):
    """One line of the file. The times are those of the last answer."""

    name: str
    category: str = ""
    right: bool | None = None  # None if the case is unscored
    why: str = ""
    answer: str = ""
    answers_before: list[str] = []
    heard: list[str] = []
    notices: list[str] = []
    error: str | None = None
    first_text_s: float | None = None
    first_sound_s: float | None = None
    total_s: float | None = None
    model: str = ""
    model_hash: str = ""
    case_hash: str

    def judged(self, case: Case) -> "Result":
        right, why = judge(self.answer, case.expect, case.reject)
        update = {"category": case.category, "right": right, "why": self.error or f"{why}."}
        return self.model_copy(update=update)


def ask(case: Case, chat: ChatHandle) -> Result:
    """A failure is this case's result, so that the run goes on."""
    result = Result(name=case.name, case_hash=_case_hash(case))
    try:
        for number, turn in enumerate(case.turns, start=1):
            answer = Answer()
            for event in chat.ask(turn.text, *turn.files):
                answer.add(event)
            result.heard += [heard.text for heard in answer.heard]
            result.notices += answer.notices
            if number < len(case.turns):
                result.answers_before.append(answer.text)
    except OmniError as error:
        result.error = str(error)
    except Exception as error:  # noqa: BLE001 - logged, and reported with its case
        log_without_words(logger, error)
        result.error = f"{type(error).__name__}: {error}"
    else:
        result.answer = answer.text
        if answer.done:
            for name in TIMES:
                setattr(result, name, getattr(answer.done.timings, name))
    return result.judged(case)


class AnswersFile:
    """The answers of one model, a case on each line, written as they come."""

    def __init__(self, path: Path, profile: Profile, options: dict[str, object]) -> None:
        self.path = path
        self.results: dict[str, Result] = {}
        self._model = {"model": profile.title, "model_hash": _model_hash(profile, options)}
        self._former = path.with_name(f"{path.name}.old")
        self._earlier = _read(path)
        _read(self._former)  # which may be replaced too
        path.open("a").close()  # a wrong path is refused before the models load

    def resume(self, cases: Sequence[Case]) -> None:
        """Keep each answer whose questions and files are unchanged, and judge it afresh."""
        by_name = {case.name: case for case in cases}
        for result in self._earlier:
            if result.model_hash != self._model["model_hash"]:
                raise InputError(
                    f"{self.path}: its answers came from other weights or settings "
                    f"({result.model}). Leave out --resume, or name another file with --out."
                )
            case = by_name.get(result.name)
            if case and not result.error and result.case_hash == _case_hash(case):
                self.results[case.name] = result.judged(case)

    def begin(self) -> Path | None:
        """Start the file anew with what was kept. Returns where its former lines went, if any."""
        draft = self.path.with_name(f"{uuid.uuid4()}.new")
        draft.write_text("".join(map(_line, self.results.values())))
        if is_losing := len(self.results) < len(self.path.read_bytes().splitlines()):
            self.path.replace(self._former)
        draft.replace(self.path)
        return self._former if is_losing else None

    def add(self, result: Result) -> None:
        self.results[result.name] = result = result.model_copy(update=self._model)
        with self.path.open("a") as file:
            file.write(_line(result))


def _read(path: Path) -> list[Result]:
    """Refuses a file that `eval` did not write."""
    results = []
    for line in path.read_bytes().splitlines(keepends=True) if path.exists() else []:
        try:
            results.append(Result.model_validate_json(line))
        except ValidationError as error:
            is_torn = not line.endswith(b"\n") and b'{"name":'.startswith(line[:8])
            if line.strip() and not is_torn:  # a run that was killed leaves a torn last line
                raise InputError(
                    f"{path}: `eval` did not write this file. Name another with --out."
                ) from error
    return results


def _line(result: Result) -> str:
    return json.dumps(result.model_dump()) + "\n"


def _case_hash(case: Case) -> str:
    def content(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return _hash([[turn.text, [(f.name, content(f)) for f in turn.files]] for turn in case.turns])


def _model_hash(profile: Profile, options: dict[str, object]) -> str:
    """Training writes new weights to the same folder, so a folder counts with its files' times."""
    keys = profile.model_dump(mode="json") | {"skills": sorted(profile.skills)}
    folders = [Path(str(value)) for value in keys.values() if str(value).startswith("/")]
    files = (path for folder in folders for path in folder.glob("*"))
    weights = sorted(path for path in files if path.suffix in (".safetensors", ".bin"))
    return _hash([keys, options, [(path.name, path.stat().st_mtime_ns) for path in weights]])


def _hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]
