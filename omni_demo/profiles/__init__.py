"""A profile is a YAML file that names an engine, its models and its budgets."""

from pathlib import Path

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


def load_profile(name: str | Path) -> Profile:
    """A built-in profile by its name, or the profile at a path."""
    path = BUILT_IN.get(str(name), Path(name))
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
