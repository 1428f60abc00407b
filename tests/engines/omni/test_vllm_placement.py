"""vLLM's thinker and talker at real size, on fake `cuda` tensors. Its own kernels do not run."""

import json
import shutil

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException

from omni_demo.engines.omni import vllm_model
from omni_demo.engines.omni.qwen2_5.vllm_model import load_talker, load_thinker
from omni_demo.hosts.memory import Plan
from omni_demo.profiles import load_profile
from tests.engines.omni.published import real_size_config
from tests.engines.omni.unstarted import TOKENS, Folder, built, zeros

pytestmark = pytest.mark.slow

NAME = "qwen2.5-omni-7b"


@pytest.fixture
def on_fake_cuda(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder / "omni", tmp_path / NAME)
    tiny = json.loads((folder / "config.json").read_bytes())
    config = real_size_config(NAME) | {key: tiny[key] for key in ("architectures", "model_type")}
    (folder / "config.json").write_text(json.dumps(config))
    return lambda load: built(load, folder, NAME)


def test_the_thinker_reads_a_video_with_sound_and_never_waits_for_the_device(on_fake_cuda):
    with on_fake_cuda(load_thinker) as (model, cuda):
        (embeddings,) = model.embed_multimodal(
            is_sound=[torch.from_numpy(np.repeat([False, True, False, True], [4, 50, 4, 10]))],
            patches=[zeros(32, 1176)],
            grid=[torch.tensor([2, 4, 4])],
            mels=[zeros(128, 240)],
        )
        step = {"positions": zeros(3, TOKENS, dtype=torch.int64), "input_ids": None}
        hidden = model(**step, inputs_embeds=embeddings[:TOKENS])
        assert (embeddings.shape, hidden.shape) == ((68, 3584), (TOKENS, 3584))
        assert (hidden.device.type, hidden.dtype, cuda.waits) == ("cuda", torch.bfloat16, [])

        model.hidden_by_slot = torch.zeros(1, 3584, dtype=torch.bfloat16)  # the controls
        with pytest.raises(RuntimeError, match="device"):
            model(**step, inputs_embeds=embeddings[:TOKENS])
        with pytest.raises(DataDependentOutputException):  # the stock call reads its lengths back
            model.audio_tower(zeros(128, 240), feature_lens=torch.tensor([240], device="cuda"))


def test_the_thinker_has_cuda_graphs_but_is_not_compiled(tiny_folder, monkeypatch):
    monkeypatch.setattr(vllm_model, "VllmHost", lambda *given, **_: given[1].compilation_config)
    given = Folder(tiny_folder / "omni"), load_profile(NAME), Plan({}, 32_768, 1)
    thinker, talker = load_thinker(*given), load_talker(*given)
    assert (thinker.mode.name, thinker.cudagraph_mode.name) == ("NONE", "FULL_DECODE_ONLY")
    assert talker.mode is None  # vLLM's default, which compiles


def test_the_talker_takes_a_step_and_never_waits_for_the_device(on_fake_cuda):
    with on_fake_cuda(load_talker) as (model, cuda):
        hidden = model(zeros(TOKENS, dtype=torch.int64), zeros(3, TOKENS, dtype=torch.int64))
        logits = model.compute_logits(hidden)
        assert (logits.shape, logits.device.type, cuda.waits) == ((TOKENS, 8448), "cuda", [])

        model.suppressed = torch.zeros(8448, dtype=torch.bool)  # the control
        with pytest.raises(RuntimeError, match="device"):
            model.compute_logits(hidden)
