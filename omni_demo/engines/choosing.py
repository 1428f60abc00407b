"""Which profile to run, and why."""

from dataclasses import dataclass

from omni_demo.hosts.gpu import Gpu, find_gpu
from omni_demo.hosts.memory import GB, obstacle
from omni_demo.profiles import BUILT_IN, Profile, load_profile
from omni_demo.profiles.schema import HostedProfile

# Best first. Granite is never picked, as it cannot see.
PREFERRED = ("qwen2.5-omni-7b", "qwen2.5-omni-7b-fp8", "qwen2.5-omni-7b-awq", "qwen2.5-omni-3b")
FALLBACK = "cpu"


@dataclass(frozen=True)
class Offer:
    """A built-in profile, as this machine sees it."""

    name: str
    title: str
    licence: str
    gpu_gigabytes: float | None
    obstacle: str | None


def profile_for(model: str | None, text_only: bool = False) -> tuple[Profile, list[str]]:
    """The named profile, or else the best that fits; and the lines to tell the user of it."""
    remarks = []
    if not model:
        gpu = find_gpu()
        model, why = pick(offers(gpu, text_only), gpu)
        remarks.append(f"Using the profile {model}, because {why}.")
    profile = _loaded(model, text_only)
    if profile.licence:
        remarks.append(f"{profile.title}: {profile.licence}")
    return profile, remarks


def offers(gpu: Gpu | None, text_only: bool = False) -> list[Offer]:
    listed = []
    for name in dict.fromkeys([FALLBACK, *PREFERRED, *BUILT_IN]):
        profile = _loaded(name, text_only)
        hosted = profile if isinstance(profile, HostedProfile) else None
        needs = hosted.least_gigabytes if hosted else None
        reason = obstacle(hosted, gpu) if hosted else None
        listed.append(Offer(name, profile.title, profile.licence, needs, reason))
    return listed


def pick(listed: list[Offer], gpu: Gpu | None) -> tuple[str, str]:
    """The name of the best profile that fits, and why."""
    preferred = [offer for offer in listed if offer.name in PREFERRED]
    for offer in preferred:
        if gpu and not offer.obstacle:
            return offer.name, (
                f"it is the best that fits: it needs {offer.gpu_gigabytes:.1f} GB, "
                f"and the {gpu.name} has {gpu.free_bytes / GB:.1f} GB free"
            )
    smallest = min(preferred, key=lambda offer: offer.gpu_gigabytes or 0)
    return (
        FALLBACK,
        f"even {smallest.name} cannot run here: {smallest.obstacle}"
        if gpu
        else "there is no NVIDIA GPU",
    )


def _loaded(model: str, text_only: bool) -> Profile:
    profile = load_profile(model)
    return profile.model_copy(update={"text_only": True}) if text_only else profile
