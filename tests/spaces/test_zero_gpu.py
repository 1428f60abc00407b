"""A ZeroGPU Space, with the real `spaces` package forking its workers, and no GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.spaces.zero_gpu import needs_cuda_build

pytestmark = [pytest.mark.slow, needs_cuda_build]


def test_the_engine(tiny_folder):
    tests = Path(__file__).with_name("engine_on_zero_gpu.py")
    variables = {"TINY_PROFILE": str(tiny_folder / "omni.yaml"), "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-m", "pytest", tests], env=os.environ | variables, check=True)
