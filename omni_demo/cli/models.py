"""`omni-demo models`."""

import json
from dataclasses import asdict

from omni_demo.cli.options import HostEngine, Json, TextOnly
from omni_demo.engines.choosing import AT_ONCE_MS, PLAYBACK_MS, Offer, offers, pick, worth_trying
from omni_demo.hosts.gpu import find_gpu
from omni_demo.terminal import show_table


def models(
    text_only: TextOnly = False, host_engine: HostEngine = None, as_json: Json = False
) -> None:
    """List the built-in profiles, what they need, and how they would do on this machine."""
    gpu = find_gpu()
    listed = offers(gpu, text_only, host_engine)
    default, why = pick(listed, gpu)
    if as_json:
        rows = [
            asdict(offer) | {"fits": not offer.obstacle, "default": offer.name == default}
            for offer in listed
        ]
        print(json.dumps(rows))
        return
    show_table(
        ["name", "models", "free GPU memory", "here"],
        [
            [
                offer.name,
                f"{offer.title}. {offer.licence}" if offer.licence else offer.title,
                f"{offer.gpu_gigabytes:.1f} GB" if offer.gpu_gigabytes else "none",
                f"no: {offer.obstacle}" if offer.obstacle else _fits(offer),
            ]
            for offer in listed
        ],
    )
    print(f"\nWith no --model: {default}, because {why}.", *worth_trying(listed), sep="\n")


def _fits(offer: Offer) -> str:
    fits = "fits, on the torch host" if offer.host == "torch" else "fits"
    if offer.code_ms is None:
        return fits
    if offer.code_ms <= AT_ONCE_MS:
        speech = "plays at once"
    else:
        speech = "plays after a short wait" if offer.code_ms <= PLAYBACK_MS else "may pause"
    return f"{fits}; speech {speech} (an estimated {offer.code_ms:.0f} ms a code)"
