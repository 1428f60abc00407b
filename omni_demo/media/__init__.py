"""Any file becomes a Picture, a Sound or a Clip."""

from omni_demo.media.forms import (
    SAMPLE_RATE,
    Clip,
    Media,
    Picture,
    Pixels,
    Samples,
    Sound,
    decoded_bytes,
)
from omni_demo.media.limits import Budget, Limits, SelectiveBudget
from omni_demo.media.reader import FileError, Reader
from omni_demo.media.sound import write_wav

__all__ = [
    "SAMPLE_RATE",
    "Budget",
    "Clip",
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
