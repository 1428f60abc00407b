"""The talker's codes to sound, chunk by chunk. This package imports only torch."""

from omni_demo.engines.omni.qwen2_5.code2wav.model import Code2Wav
from omni_demo.engines.omni.qwen2_5.code2wav.solver import SolverName, noise
from omni_demo.engines.omni.qwen2_5.code2wav.stream import Stream, Voice
from omni_demo.engines.omni.qwen2_5.code2wav.units import CODES_PER_SECOND, SAMPLE_RATE

__all__ = ["CODES_PER_SECOND", "SAMPLE_RATE", "Code2Wav", "SolverName", "Stream", "Voice", "noise"]
