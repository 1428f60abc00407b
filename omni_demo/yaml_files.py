"""Reading and checking the files that people write: profiles, galleries, site files and cases."""

import os
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from omni_demo.errors import InputError

_CAUSES = {
    "extra_forbidden": "unknown key",
    "missing": "needs a value",
    "string_too_short": "needs a value",
    "tuple_type": "expected a list",
    "frozen_set_type": "expected a list",
    "dict_type": "expected `key: value` lines",
    "path_type": "expected a file's path",
    "string_type": "expected text; put it in quotes",
}

# The fix for each common slip, by the words in which PyYAML reports it.
_FIXES = {
    r"character '\t'": "Indent with spaces, not tabs",
    "character '`'": "Remove any ``` lines, and quote text that starts with `",
    "mapping values": "Check the indent and the space after each key, and quote text with `: `",
    "escape": "Put text with backslashes in single quotes",
}


class Section(BaseModel):
    """Part of a YAML file. An unknown key is an error, because it is usually a misspelling."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Entry(Section):
    @model_validator(mode="before")
    @classmethod
    def _without_blank_keys(cls, entry: Any) -> Any:
        """`files:` with nothing after it means the same as no `files` line."""
        if not isinstance(entry, dict):
            raise ValueError("expected `key: value` lines")
        return {key: value for key, value in entry.items() if value is not None}


def path_meant(typed: object, info: ValidationInfo) -> Path:
    """From the folder of the file that names it, or from `~`."""
    folder: Path = (info.context or {}).get("folder", Path())
    # Path.expanduser would raise for a file that is called `~draft.jpg`.
    return folder / os.path.expanduser(str(typed).replace("\\", "/"))  # noqa: PTH111


def _in_the_folder(typed: Path, info: ValidationInfo) -> Path:
    path = path_meant(typed, info)
    try:
        if path.is_file():
            return path.resolve()
    except OSError as error:
        raise ValueError(f"{str(path)!r}: {error.strerror}") from error
    raise ValueError(f"there is no file {str(path)!r}")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


one_or_many = BeforeValidator(_listed)
Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
File = Annotated[Path, AfterValidator(_in_the_folder)]  # named from the file that lists it


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, whose first value PyYAML would drop without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_yaml_int(self, node: yaml.ScalarNode) -> int:
        """`010` is ten, where PyYAML would read it as octal."""
        return int(node.value) if node.value.isdigit() else super().construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_yaml_int)


class _TextLoader(_Loader):
    """Keeps `12.40`, `no` and `010` as typed, where YAML would make 12.4, False and 8."""

    def resolve(self, kind: type[yaml.Node], value: str, implicit: tuple[bool, bool]) -> str:
        if kind is yaml.ScalarNode and value not in ("", "null", "~", "<<"):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)


def read_mapping(path: Path, *, as_text: bool = False) -> dict[str, Any]:
    """With `as_text`, every value is the characters typed, and the schema says what they mean."""
    try:
        content = yaml.load(path.read_bytes(), _TextLoader if as_text else _Loader)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        fix = "".join(f" {fix}." for slip, fix in _FIXES.items() if slip in str(error.problem))
        raise InputError(f"{path}: {line}{error.problem}.{fix}") from error
    except yaml.YAMLError as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{path}: {reason}. Save it as UTF-8 text.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected `key: value` lines.")
    return content


def describe(error: ValidationError) -> str:
    """One line that names each wrong key."""
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: {cause(problem)}" for problem in error.errors()
    )


def mistakes_in(content: dict[str, Any], noun: str, error: ValidationError) -> list[str]:
    """A line for each mistake in a file that lists named entries, such as presets."""
    lines = []
    for problem in error.errors():
        # `preset 'receipt': files 2`, from pydantic's `('presets', 0, 'files', 1)`.
        place = [f" {key + 1}" if isinstance(key, int) else f": {key}" for key in problem["loc"]]
        match problem["loc"]:
            case (str(entries), int(index), *_) if entries == f"{noun}s":
                entry = _listed(content[entries])[index]
                name = entry.get("name") if isinstance(entry, dict) else None
                place[:2] = [f"{noun} {name or index + 1!r}"]
        lines.append(f"{''.join(place).removeprefix(': ')}: {cause(problem)}.")
    return lines


def cause(problem: ErrorDetails) -> str:
    """What is wrong with one value, in the terms of the file and not of Python."""
    kind = "missing" if problem["input"] is None and "_type" in problem["type"] else problem["type"]
    return _CAUSES.get(kind, problem["msg"].removeprefix("Value error, "))
