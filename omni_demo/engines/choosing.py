"""Which profile to run, and why."""

import re
from dataclasses import dataclass
from pathlib import Path

from omni_demo.engines.omni import sources
from omni_demo.errors import InputError
from omni_demo.hosts.gpu import Gpu, find_gpu
from omni_demo.hosts.machine import host_for, obstacle, vllm_obstacle
from omni_demo.hosts.memory import GB
from omni_demo.profiles import BUILT_IN, OmniProfile, Profile, kind_of, load_profile
from omni_demo.profiles.schema import HostedProfile, HostName

# Best first, each with the GB of weights that its thinker and talker read for one code.
# Granite is never picked, as it cannot see.
PREFERRED = {
    "qwen2.5-omni-7b": 16.8,
    "qwen2.5-omni-7b-fp8": 10.3,
    "qwen2.5-omni-7b-awq": 7.2,
    "qwen2.5-omni-3b": 6.9,
}
FALLBACK = "cpu"
# Named where they fit, but not picked until they have run on their published weights.
UNTRIED = ("qwen3-omni-30b", "qwen3-omni-30b-fp8")
# Each model's best profile first.
LISTED = tuple(dict.fromkeys([FALLBACK, *PREFERRED, *UNTRIED, *BUILT_IN]))

# Memory bandwidth in GB/s, which sets the speed of a decode step. The first match counts.
BANDWIDTHS = {
    "B200": 8000,
    "H200": 4800,
    "GH200": 4000,
    "H100 PCIe": 2000,
    "H100": 3350,
    "A100.*80GB": 1935,
    "A100": 1555,
    "RTX 5090": 1792,
    "RTX PRO 6000": 1597,
    "RTX 4090": 1008,
    "RTX 6000 Ada": 960,
    "RTX 3090": 936,
    "A30": 933,
    "L40S?": 864,
    "RTX A[56]000": 768,
    "A40": 696,
    "A10G?": 600,
    "RTX 4000 Ada": 360,
    "L4": 300,
}
OVERHEAD_MS = 6.5  # of a code's two steps, beyond reading the weights: an estimate
AT_ONCE_MS = 12  # a code this often keeps even code2wav's opening chunks in time
PLAYBACK_MS = 20  # the sound of one code


@dataclass(frozen=True)
class Offer:
    """A built-in profile, as this machine sees it."""

    name: str
    title: str
    licence: str
    gpu_gigabytes: float | None
    obstacle: str | None
    host: HostName | None
    code_ms: float | None  # estimated, while the text is written. None where unknown, or unspoken


def profile_for(
    model: str | None,
    text_only: bool = False,
    host: HostName | None = None,
    base: str | None = None,
) -> tuple[Profile, list[str]]:
    """The named profile, a checkpoint's, or else the one picked; and lines to tell the user."""
    remarks = []
    if base and not model:
        raise InputError("--base is the base of a fine-tune: name that with --model.")
    if not model:
        gpu = find_gpu()
        model, why = pick(listed := offers(gpu, text_only, host), gpu)
        remarks += [f"Using the profile {model}, because {why}.", *worth_trying(listed)]
    if kind_of(model) in ("folder", "hub"):
        profile, remarks = _for_checkpoint(_absolute(model), base, text_only, host)
    else:
        profile = _with_base(_loaded(model, text_only, host), base)
    remarks += _of_the_host(profile, host)
    if profile.licence:
        remarks.append(f"{profile.title}: {profile.licence}")
    return profile, remarks


def offers(gpu: Gpu | None, text_only: bool = False, host: HostName | None = None) -> list[Offer]:
    listed = []
    for name in LISTED:
        profile = _loaded(name, text_only, host)
        hosted = profile if isinstance(profile, HostedProfile) else None
        needs = hosted.least_gigabytes if hosted else None
        reason = obstacle(hosted, gpu) if hosted else None
        if host == "torch" and getattr(load_profile(name), "host", None) == "vllm":
            reason = "it runs only on vLLM"
        code_ms = estimated_code_ms(name, gpu) if gpu and not (reason or text_only) else None
        runs_on = host_for(hosted, gpu) if hosted and not reason else None
        listed.append(Offer(name, profile.title, profile.licence, needs, reason, runs_on, code_ms))
    return listed


def estimated_code_ms(name: str, gpu: Gpu) -> float | None:
    if name in PREFERRED and "Laptop" not in gpu.name:  # those borrow the names of faster cards
        for card, bandwidth in BANDWIDTHS.items():
            if re.search(rf"\b{card}\b", gpu.name):
                return round(OVERHEAD_MS + 1000 * PREFERRED[name] / bandwidth, 1)
    return None


def pick(listed: list[Offer], gpu: Gpu | None) -> tuple[str, str]:
    """The name of the best profile that fits and keeps up with its speech, and why."""
    preferred = [offer for offer in listed if offer.name in PREFERRED]
    if gpu and (fitting := [offer for offer in preferred if not offer.obstacle]):
        offer, merit = _by_speed(fitting)
        return offer.name, (
            f"it is {merit}: it needs {offer.gpu_gigabytes:.1f} GB, "
            f"and the {gpu.name} has {gpu.free_bytes / GB:.1f} GB free"
        )
    smallest = min(preferred, key=lambda offer: offer.gpu_gigabytes or 0)
    return (
        FALLBACK,
        f"even {smallest.name} cannot run here: {smallest.obstacle}"
        if gpu
        else "there is no NVIDIA GPU",
    )


def worth_trying(listed: list[Offer]) -> list[str]:
    """A line to tell the user, if a newer model than any that is picked would fit."""
    if not (names := [one.name for one in listed if one.name in UNTRIED and not one.obstacle]):
        return []
    return [
        "The newer Qwen3-Omni would fit too, but has not yet been run on its published weights. "
        f"To try it, give --model {' or '.join(names)}."
    ]


def _by_speed(fitting: list[Offer]) -> tuple[Offer, str]:
    """Speed is no reason to take a model whose licence limits its use."""
    candidates = [offer for offer in fitting if not offer.licence] or fitting
    for offer in candidates:
        if offer.code_ms is None:
            return offer, "the best that fits, by memory alone"
        if offer.code_ms <= PLAYBACK_MS:
            return offer, "the best that fits and should keep up with its speech"
    return candidates[-1], "the nearest to keeping up with its speech, which may still pause"


def _for_checkpoint(
    model: str, base: str | None, text_only: bool, host: HostName | None
) -> tuple[Profile, list[str]]:
    """Its base's profile, under its own name."""
    if names := _profiles_of(model):  # it is no fine-tune
        profile, remarks = _best_of(names, text_only, host)
        return _with_base(profile, base), remarks
    source = sources.Source(model)
    origin, size = sources.trained_from(source, base and _base_model(base))
    title, sizes = _own_name(model), {}
    if base and kind_of(base) in ("built-in", "file"):
        profile, remarks = _loaded(base, text_only, host), []
        title += f", based on {profile.title}"
    else:
        published = sources.published_like(size, is_packed=bool(source.quantization))
        names = _profiles_of(published or origin)
        alike = next(name for name, one in sources.PUBLISHED.items() if one.family == size.family)
        profile, remarks = _best_of(names or _profiles_of(alike)[:1], text_only, host)
        title += f", based on {profile.title}" if names else ""
        if not published:
            sizes = _of_unknown_size(profile, is_packed=bool(source.quantization))
    own = {"title": title, "model": model, "revision": None, "base": None}
    return _with_base(profile.model_copy(update=own | sizes), base), remarks


def _of_unknown_size(profile: Profile, is_packed: bool) -> dict[str, object]:
    """Only the memory plan can say what such a model needs. A tiny one runs on a CPU."""
    changes: dict[str, object] = {"gpu_gigabytes": None, "text_only_gigabytes": None}
    if isinstance(profile, OmniProfile) and not find_gpu():
        changes["talker"] = profile.talker.model_copy(update={"vllm": {"enforce_eager": True}})
        changes["dtype"] = "bfloat16" if is_packed else "float32"
    return changes


def _best_of(names: list[str], text_only: bool, host: HostName | None) -> tuple[Profile, list[str]]:
    """If none fits, the smallest that the host could run, whose refusal says what it needs."""
    gpu = find_gpu()
    listed = [offer for offer in offers(gpu, text_only, host) if offer.name in names]
    if fitting := [offer for offer in listed if not offer.obstacle]:
        offer, merit = _by_speed(fitting)
        remark = f"Using the profile {offer.name}, because it is {merit}."
        return _loaded(offer.name, text_only, host), [remark]
    largest = _loaded(listed[0].name, text_only, host)
    if gpu and isinstance(largest, HostedProfile) and host_for(largest, gpu) == "vllm":
        return _loaded(listed[-1].name, text_only, host), []
    return largest, []


def _with_base(profile: Profile, base: str | None) -> Profile:
    """`--base` overrides a profile's own. A published base's licence holds for the fine-tune."""
    if not isinstance(profile, OmniProfile):
        if base:
            raise InputError(f"--base is for an Omni model, and not the {profile.engine} engine.")
        return profile
    if not (base := base or profile.base):
        return profile
    base = _base_model(base)
    licences = (load_profile(name).licence for name in _profiles_of(base.partition("@")[0]))
    return profile.model_copy(
        update={"base": base, "licence": profile.licence or next(licences, "")}
    )


def _base_model(base: str) -> str:
    """A base may also be given as a profile."""
    if kind_of(base) in ("folder", "hub"):
        return _absolute(base)
    if not isinstance(profile := load_profile(base), OmniProfile):
        raise InputError(f"{base}: a base must be an Omni model, and this profile is not.")
    return profile.model_at_revision


def _profiles_of(model: str) -> list[str]:
    return [name for name in LISTED if _model_of(name) == model]


def _model_of(name: str) -> str | None:
    return getattr(load_profile(name), "model", None)


def _absolute(model: str) -> str:
    """A replica has a working folder of its own."""
    return str(Path(model).expanduser().resolve()) if kind_of(model) == "folder" else model


def _own_name(model: str) -> str:
    """Visitors see it, so a folder's path is left out."""
    if not (path := Path(model)).is_absolute():
        return model
    return (
        f"{path.parent.name}/{path.name}" if sources.STEP_FOLDER.fullmatch(path.name) else path.name
    )


def _of_the_host(profile: Profile, asked: HostName | None) -> list[str]:
    if not isinstance(profile, HostedProfile):
        return [f"The {profile.engine} engine has no use for --host-engine."] if asked else []
    if isinstance(profile, OmniProfile) and profile.device == "mps":
        return ["Using the torch host on Apple silicon, where it has never been run."]
    gpu = find_gpu()
    if profile.host or obstacle(profile, gpu) or host_for(profile, gpu) == "vllm":
        return []
    why = vllm_obstacle(profile, gpu)
    return [f"Using the torch host, which serves one answer at a time, because {why}."]


def _loaded(model: str, text_only: bool, host: HostName | None) -> Profile:
    profile = load_profile(model)
    if host and isinstance(profile, HostedProfile):
        profile = profile.model_copy(update={"host": host})
    return profile.model_copy(update={"text_only": True}) if text_only else profile
