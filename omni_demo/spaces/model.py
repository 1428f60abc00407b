"""The model that a Space is to run. Its profile is uploaded; its weights come from the hub."""

import re
import shlex
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import get_args, get_type_hints

import yaml

from omni_demo.engines.choosing import FALLBACK, PREFERRED, profile_for
from omni_demo.engines.omni.sources import Source, published_like, trained_from
from omni_demo.errors import EngineError, InputError
from omni_demo.hosts.machine import torch_obstacle
from omni_demo.profiles import BUILT_IN, OmniProfile, Profile, RemoteProfile, kind_of, load_profile
from omni_demo.profiles.schema import CommonProfile, HostedProfile, ModelSource
from omni_demo.yaml_files import Section, read_mapping


class SpaceModel:
    """`--model` and `--base`, as the Space will be given them. Only `look_up` uses the network."""

    def __init__(self, model: str | None = None, base: str | None = None) -> None:
        self.variables: dict[str, str] = {}
        self.files: dict[str, bytes] = {}
        self.hub_names: list[str] = []  # what the Space downloads, besides the published models
        self._is_packed = False
        self._shaped_like: str | None = None  # a published model, whose profile it will get
        self._profile = self._take(model, "model") if model else None
        base_profile = self._take(base, "base") if base else None
        if base and (self._profile or not model):  # this refuses a base with no Omni to go under
            self._profile, _ = profile_for(model, base=base)
        if isinstance(self._profile, OmniProfile):
            model, base = self._profile.model_at_revision, self._profile.base
        elif isinstance(base_profile, OmniProfile):
            base = base_profile.model_at_revision
        self._checkpoint, self._base = model, base
        self._base_profile = base_profile

    def look_up(self) -> Iterator[str]:
        """Find a fine-tune's base, and refuse now what the Space would refuse at its start."""
        if not self._checkpoint or self._checkpoint not in self.hub_names:
            return
        try:
            source = Source(self._checkpoint)
        except EngineError as error:  # a token that may write to the Space may not read the model
            yield f"{self._checkpoint} was not checked. {error}"
            return
        origin, size = trained_from(source, self._base)
        self._shaped_like = published_like(size)
        self._is_packed = bool(source.quantization)
        if origin not in (self._checkpoint, self._base):
            self._add(origin, "--base")
            self._base = origin

    def plan(self, hardware: str | None) -> Iterator[str]:
        """What will run on this hardware, if that is known."""
        is_zero_gpu = bool(hardware and hardware.startswith("zero"))
        is_small = bool(hardware and hardware.startswith(("cpu", "t4")))  # a T4 has no bfloat16
        if not self.variables:
            best = "the best profile that fits its GPU"
            if is_zero_gpu:
                best = next(each.title for each in _hosted() if not torch_obstacle(each))
            elif is_small:
                best = load_profile(FALLBACK).title
            yield f"It will run {best}{'' if hardware else ', or else the CPU default'}."
            return
        profile, settings = self._profile, self._settings
        named = profile.title if profile else self._checkpoint
        weights = f" ({self._checkpoint})" if isinstance(profile, OmniProfile) else ""
        if is_zero_gpu and (obstacle := self._zero_gpu_obstacle()):
            raise InputError(f"{named} cannot run on ZeroGPU: {obstacle}.")
        yield f"It will run {named}{weights}{f', on the base {self._base}' if self._base else ''}."
        if settings and settings.licence:
            yield f"{named}: {settings.licence}"
        needs_gpu = not settings or (isinstance(settings, HostedProfile) and settings.gpu_gigabytes)
        if is_small and needs_gpu:
            yield f"That will not start on {hardware}: name a GPU with --hardware."
        if isinstance(profile, RemoteProfile) and profile.api_key_variable:
            yield "Add the variable that its api_key_variable names to the Space, as a secret."

    @property
    def _settings(self) -> CommonProfile | None:
        """The profile that it will run with, where that is known."""
        names = (self._checkpoint, self._base, self._shaped_like)
        published = (each for each in _hosted() if each.model in names)
        return self._profile or self._base_profile or next(published, None)

    def _zero_gpu_obstacle(self) -> str | None:
        if self._is_packed:
            return "the torch host takes only unquantized weights"
        if not (settings := self._settings):
            return None
        if not isinstance(settings, OmniProfile) or settings.host == "vllm":
            return "only Qwen2.5-Omni on the torch host can"
        return torch_obstacle(settings)

    def _take(self, name: str, flag: str) -> Profile | None:
        """None where it names a checkpoint, and not a profile."""
        variable, kind = f"OMNI_{flag.upper()}", kind_of(name)
        self.variables[variable] = name
        if kind in ("folder", "hub"):
            self._add(name, f"--{flag}")
            return None
        profile, _ = profile_for(name)  # in which a `base` that names a profile names its model
        if isinstance(profile, RemoteProfile) and profile.url.password:
            raise InputError(f"{name}: url: its password would be uploaded. Use api_key_variable.")
        for key, source in _sources(profile):
            self._add(source, f"the `{key}` of {name}")
        if kind == "file":  # without its comments, which were not written to be published
            keys = read_mapping(Path(name).expanduser())
            if isinstance(profile, OmniProfile) and profile.base:
                keys["base"] = profile.base
            self.variables[variable] = place = f"own/{flag}.yaml"
            self.files[place] = yaml.safe_dump(keys, allow_unicode=True, sort_keys=False).encode()
        if isinstance(profile, OmniProfile) and profile.revision:
            self._add(profile.model_at_revision, "")
        return profile

    def _add(self, source: str, where: str) -> None:
        if kind_of(source) == "folder":
            folder = Path(source).expanduser().resolve()
            name = f"USER/{re.sub(r'[^A-Za-z0-9_.]+', '-', folder.name).strip('-.') or 'model'}"
            command = ["hf", "upload", name, str(folder), ".", "--private"]
            command += ["--exclude", "*optimizer*"]
            if (folder / "adapter_config.json").is_file():
                command += ["--exclude", "README.md"]  # the hub refuses PEFT's, if it names a path
            raise InputError(
                f"{source} is a folder of this machine, and a Space gets its weights from the hub. "
                f"Run `{shlex.join(command)}`, and give {name} as {where}."
            )
        if source.partition("@")[0] not in _published():
            self.hub_names.append(source)


def _hosted() -> Iterator[HostedProfile]:
    """The built-in ones, best first."""
    profiles = map(load_profile, [*PREFERRED, *BUILT_IN])
    return (profile for profile in profiles if isinstance(profile, HostedProfile))


@cache
def _published() -> set[str]:
    return {source for name in BUILT_IN for _, source in _sources(load_profile(name))}


def _sources(section: Section) -> Iterator[tuple[str, str]]:
    """Each key of a profile that names a model, with its value."""
    hints = get_type_hints(type(section), include_extras=True)
    for key, value in section:
        if isinstance(value, Section):
            yield from ((f"{key}.{inner}", source) for inner, source in _sources(value))
        elif value and ModelSource in (hints[key], *get_args(hints[key])):
            yield key, value
