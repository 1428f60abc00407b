"""Files saved with the first release open whole, and programs written against it run.

The saved conversation and the API's clients need a server, and are in tests/web.
"""

import subprocess
import sys
import zipfile

import pytest
import yaml

from omni_demo.conversation import Answer, Conversation, Settings, Turn
from omni_demo.media import Reader
from omni_demo.presets import load_galleries
from omni_demo.profiles import load_profile
from tests.profiles.test_profiles import holds
from tests.shared import SHARED, needs_shared

RELEASED = SHARED / "released"

pytestmark = needs_shared


@pytest.mark.parametrize("name", ["cascade.yaml", "omni.yaml"])
def test_a_users_profile_opens_whole(name):
    written = yaml.safe_load((RELEASED / name).read_bytes())
    assert holds(load_profile(RELEASED / name).model_dump(), written)


async def test_a_saved_preset_opens_whole_and_runs(tmp_path, cpu_engine):
    with zipfile.ZipFile(RELEASED / "preset.zip") as archive:
        archive.extractall(tmp_path)
    (written,) = yaml.safe_load(next(tmp_path.glob("*.yaml")).read_bytes())["presets"]
    (gallery,), problems = load_galleries([tmp_path])
    (preset,) = gallery.presets
    assert not problems
    assert holds(preset.model_dump(), written | {"files": preset.files})
    assert preset.files == tuple(tmp_path.resolve() / file for file in written["files"])

    profile = load_profile("cpu")
    turn = Turn.question(
        preset.prompt, Reader(profile.media, profile.limits).read_all(preset.files)
    )
    settings = preset.settings.applied_to(Settings())
    answer = await Answer.of(cpu_engine.answer(Conversation((turn,)), settings))
    assert answer.text and answer.speech_seconds > 0.3


@pytest.mark.slow
@pytest.mark.parametrize("program", ["library.py", "commands.py"])
def test_a_released_program_runs(program, tmp_path):
    command = [sys.executable, RELEASED / program]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
