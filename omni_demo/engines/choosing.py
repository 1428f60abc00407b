"""Which profile to run, and why."""

from dataclasses import dataclass

from omni_demo.hosts.gpu import Gpu, find_gpu
from omni_demo.hosts.machine import host_for, obstacle, vllm_obstacle
from omni_demo.hosts.memory import GB
from omni_demo.profiles import BUILT_IN, OmniProfile, Profile, load_profile
from omni_demo.profiles.schema import HostedProfile, HostName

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
    host: HostName | None


def profile_for(
    model: str | None, text_only: bool = False, host: HostName | None = None
) -> tuple[Profile, list[str]]:
    """The named profile, or else the best that fits; and the lines to tell the user of it."""
    remarks = []
    if not model:
        gpu = find_gpu()
        model, why = pick(offers(gpu, text_only, host), gpu)
        remarks.append(f"Using the profile {model}, because {why}.")
    profile = _loaded(model, text_only, host)
    remarks += _of_the_host(profile, host)
    if profile.licence:
        remarks.append(f"{profile.title}: {profile.licence}")
    return profile, remarks


def offers(gpu: Gpu | None, text_only: bool = False, host: HostName | None = None) -> list[Offer]:
    listed = []
    for name in dict.fromkeys([FALLBACK, *PREFERRED, *BUILT_IN]):
        profile = _loaded(name, text_only, host)
        hosted = profile if isinstance(profile, HostedProfile) else None
        needs = hosted.least_gigabytes if hosted else None
        reason = obstacle(hosted, gpu) if hosted else None
        runs_on = host_for(hosted, gpu) if hosted and not reason else None
        listed.append(Offer(name, profile.title, profile.licence, needs, reason, runs_on))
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
