"""A profile is a YAML file that names an engine, its models and its budgets."""

import re
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from omni_demo.errors import InputError
from omni_demo.profiles.schema import CascadeProfile, GraniteProfile, OmniProfile, RemoteProfile
from omni_demo.yaml_files import describe, read_mapping

Profile = CascadeProfile | OmniProfile | GraniteProfile | RemoteProfile

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}
_SCHEMAS: dict[str, type[Profile]] = {
    "cascade": CascadeProfile,
    "omni": OmniProfile,
    "granite": GraniteProfile,
    "remote": RemoteProfile,
}
_OF_A_CHECKPOINT = (".safetensors", ".bin", ".gguf", ".pt", "config.json")


def kind_of(name: str) -> Literal["built-in", "file", "folder", "hub"]:
    """What `--model` names: a profile of ours, a profile's file, or a checkpoint."""
    path = Path(name).expanduser()
    if name in BUILT_IN:
        return "built-in"
    if path.is_dir():
        return "folder"
    if path.is_file() and path.name.endswith(_OF_A_CHECKPOINT):
        raise InputError(f"{name}: give the folder that holds this file, as transformers saved it.")
    if path.is_file():
        return "file"
    if is_hub_name(name):
        return "hub"
    raise InputError(
        f"{name}: neither a profile file, a checkpoint's folder, a hub name such as user/model, "
        f"nor a built-in profile ({', '.join(BUILT_IN)})."
    )


def is_hub_name(name: str) -> bool:
    """`user/model`, perhaps with `@revision`. A mistyped profile's path is not sent to the hub."""
    is_shaped = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@.+)?", name, re.ASCII)
    return bool(is_shaped) and not name.lower().endswith((".yaml", ".yml"))


def load_profile(name: str | Path) -> Profile:
    """A built-in profile by its name, or the profile at a path."""
    path = BUILT_IN.get(str(name), Path(name).expanduser())
    if not path.is_file():
        raise InputError(
            f"{name}: neither a profile file nor a built-in profile ({', '.join(BUILT_IN)})."
        )
    content = read_mapping(path)
    # Checked first: in a later format, every other key may look wrong.
    if str(content.get("format", 1)) != "1":
        raise InputError(f"{path}: format: this version reads profiles with `format: 1`.")
    schema = _SCHEMAS.get(str(content.get("engine")))
    if schema is None:
        raise InputError(f"{path}: engine: must be one of {', '.join(_SCHEMAS)}.")
    try:
        return schema.model_validate(content, context={"folder": path.parent})
    except ValidationError as error:
        raise InputError(f"{path}: {describe(error)}.") from error
