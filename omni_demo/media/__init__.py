"""Any file becomes a Picture, a Sound, a Clip or a Document."""

import importlib
from typing import TYPE_CHECKING, Any

from omni_demo.media.forms import (
    SAMPLE_RATE,
    Audiovisual,
    Clip,
    Document,
    Media,
    Picture,
    Pixels,
    Samples,
    Sound,
    decoded_bytes,
)
from omni_demo.media.limits import Budget, Limits, SelectiveBudget

if TYPE_CHECKING:
    from omni_demo.media.reader import FileError, Reader
    from omni_demo.media.sound import write_wav

_HOMES = {"FileError": "reader", "Reader": "reader", "write_wav": "sound"}

__all__ = [
    "SAMPLE_RATE",
    "Audiovisual",
    "Budget",
    "Clip",
    "Document",
    "FileError",
    "Limits",
    "Media",
    "Picture",
    "Pixels",
    "Reader",
    "Samples",
    "SelectiveBudget",
    "Sound",
    "decoded_bytes",
    "write_wav",
]


def __getattr__(name: str) -> Any:
    """On first use, so that an engine runs where the libraries that read files are missing."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
