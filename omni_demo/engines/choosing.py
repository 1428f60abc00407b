"""Which profile to run, and why."""

import re
from dataclasses import dataclass

from omni_demo.hosts.gpu import Gpu, find_gpu
from omni_demo.hosts.machine import host_for, obstacle, vllm_obstacle
from omni_demo.hosts.memory import GB
from omni_demo.profiles import BUILT_IN, OmniProfile, Profile, load_profile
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
    model: str | None, text_only: bool = False, host: HostName | None = None
) -> tuple[Profile, list[str]]:
    """The named profile, or else the one picked; and the lines to tell the user of it."""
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


def _by_speed(fitting: list[Offer]) -> tuple[Offer, str]:
    """Speed is no reason to take a model whose licence limits its use."""
    candidates = [offer for offer in fitting if not offer.licence] or fitting
    for offer in candidates:
        if offer.code_ms is None:
            return offer, "the best that fits, by memory alone"
        if offer.code_ms <= PLAYBACK_MS:
            return offer, "the best that fits and should keep up with its speech"
    return candidates[-1], "the nearest to keeping up with its speech, which may still pause"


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
