"""Each built-in Omni profile's checkpoint at its real size, without its weights."""

import json
import shutil
from copy import deepcopy

from omni_demo.measure.random_omni.checkpoint import SEVEN_B
from tests.shared import SHARED
from tests.tiny.awq import CONFIG as AWQ

PUBLISHED = SHARED / "qwen2.5-omni-7b"  # its config.json is the AWQ release's


def real_size_config(name):
    config = {
        "thinker_config": deepcopy(SEVEN_B.thinker),
        "talker_config": deepcopy(SEVEN_B.talker),
        "quantization_config": AWQ | {"group_size": 128},
    }
    return _sized_for(name, config)


def published_config(name):
    return _sized_for(name, json.loads((PUBLISHED / "config.json").read_bytes()))


def write_published(name, parent):
    """Every file but the weights."""
    folder = shutil.copytree(PUBLISHED, parent / name, copy_function=shutil.copyfile)
    (folder / "config.json").write_text(json.dumps(published_config(name)))
    return folder


def _sized_for(name, config):
    """The 3B's sizes are second-hand."""
    if not name.endswith("awq"):
        del config["quantization_config"]
    if name.endswith("3b"):
        thinker = config["thinker_config"]
        thinker["audio_config"]["output_dim"] = thinker["vision_config"]["out_hidden_size"] = 2048
        thinker["text_config"] |= {
            "hidden_size": 2048,
            "intermediate_size": 11008,
            "num_hidden_layers": 36,
            "num_attention_heads": 16,
            "num_key_value_heads": 2,
            "vocab_size": 151936,
        }
        config["talker_config"] |= {
            "embedding_size": 2048,
            "intermediate_size": 4864,
            "num_attention_heads": 14,
            "num_key_value_heads": 2,
            "head_dim": 64,
            "rope_scaling": {"mrope_section": [16, 16, 0], "rope_type": "default"},
        }
    return config
