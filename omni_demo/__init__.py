"""Omni Demo: photos, video and voice in; streamed speech and text out.

The names here are the public Python interface; see docs/python.md. The modules are internal.
"""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from omni_demo.conversation import Done, Heard, Notice, Speech, Text
    from omni_demo.errors import EngineError, InputError
    from omni_demo.gradio_app import create_demo, mount
    from omni_demo.library import load

__all__ = [
    "Done",
    "EngineError",
    "Heard",
    "InputError",
    "Notice",
    "Speech",
    "Text",
    "create_demo",
    "load",
    "mount",
]

# These libraries report to their makers unless told not to, and some read it only on import.
os.environ.setdefault("GRADIO_ANALYTICS_ENABLED", "False")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
if "HF_HUB_DISABLE_TELEMETRY" not in os.environ:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    if _imported_first := sys.modules.get("huggingface_hub.constants"):
        vars(_imported_first)["HF_HUB_DISABLE_TELEMETRY"] = True


def __getattr__(name: str) -> Any:
    """On first use, so that importing one module of the package does not import the rest."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    homes = {"load": "library", "EngineError": "errors", "InputError": "errors"}
    homes |= {"create_demo": "gradio_app", "mount": "gradio_app"}
    return getattr(importlib.import_module(f"{__name__}.{homes.get(name, 'conversation')}"), name)
