"""Real and awkward files, against the right values in their manifests."""

import numpy as np
import pytest
import soundfile
from PIL import Image

from omni_demo.errors import InputError
from omni_demo.media.inspection import describe, save
from tests.media.make import corners, loud_spans, read
from tests.shared import manifest, needs_shared

pytestmark = needs_shared


def each(entries):
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry["file"])


@each([entry for entry in manifest("awkward") if not entry.get("refused")])
def test_awkward_file_gives_its_right_values(entry, tmp_path):
    media = read(entry["path"])
    facts = describe(media)
    save(media, tmp_path, entry["path"])

    for key in entry.keys() & facts.keys():
        assert facts[key] == pytest.approx(entry[key], abs=0.05), key
    assert facts["notices"] == []
    if "corners" in entry:
        assert corners(np.asarray(Image.open(tmp_path / "frame-000.png"))) == entry["corners"]
    if "beep" in entry:
        samples, _ = soundfile.read(tmp_path / "sound.wav")
        assert loud_spans(samples) == pytest.approx(entry["beep"], abs=0.05)


@each([entry for entry in manifest("awkward") if entry.get("refused")])
def test_awkward_file_is_refused_by_name(entry):
    with pytest.raises(InputError, match=f"^{entry['file']}: "):
        read(entry["path"])


@each(manifest("samples"))
def test_real_file_gives_its_right_values(entry):
    facts = describe(read(entry["path"]))

    assert [facts["width"], facts["height"]] == entry.get("upright_size", [None, None])
    for key in entry.keys() & facts.keys():
        assert facts[key] == pytest.approx(entry[key], abs=0.05), key
    assert not any("damaged" in notice for notice in facts["notices"])
