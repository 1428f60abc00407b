"""Sound on its way out."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import soundfile

from omni_demo.media.forms import Samples


def write_wav(
    path_or_file: Path | str | BinaryIO,
    chunks: Sequence[Samples],
    sample_rate: int,
    comment: str = "",
) -> None:
    """Writes the chunks, one after another, as a 16-bit mono WAV."""
    if isinstance(path_or_file, Path | str):
        # Python says why a write fails (a missing folder, a full disk); libsndfile does not.
        encoded = io.BytesIO()
        write_wav(encoded, chunks, sample_rate, comment)
        Path(path_or_file).write_bytes(encoded.getbuffer())
        return
    with soundfile.SoundFile(path_or_file, "w", sample_rate, 1, "PCM_16", format="WAV") as wav:
        if comment:
            wav.comment = comment
        for chunk in chunks:
            wav.write(chunk)
