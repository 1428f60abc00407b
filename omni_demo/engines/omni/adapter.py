"""A PEFT adapter, merged into one layer at a time, so that the model is never in memory twice.

PEFT does the arithmetic. It is shown a model that holds that one layer, under the name that the
layer had in training, so the adapter's patterns of targets, ranks and alphas match as they did.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from omni_demo.engines.omni.sources import Source, Stored, whole_name

METHODS = {"LORA": "lora", "OFT": "oft", "LOHA": "hada", "LOKR": "lokr", "IA3": "ia3"}
OWN_TENSOR = re.compile(rf"(.+?)\.((?:{'|'.join(METHODS.values())})_.+)")  # its layer, and its name
# Options whose effect is no change to the weights of a layer.
UNMERGED = (
    *("alora_invocation_tokens", "arrow_config", "layer_replication", "megatron_config"),
    *("target_parameters", "trainable_token_indices", "use_qalora"),
)
# Some ways to start an adapter also change the base. PEFT can do these two again, exactly.
REPEATABLE_STARTS = ("pissa", "olora")
PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")


class Adapter:
    """Names are the whole model's. Only tensors under `prefixes` are taken."""

    def __init__(self, source: Source, prefixes: tuple[str, ...]) -> None:
        self.source = source
        self._config = self._peft_config()
        self.replaced: dict[str, Stored] = {}  # weights that were trained whole
        self.layers: dict[str, dict[str, Stored]] = defaultdict(dict)
        self._trained_as: dict[str, str] = {}
        for key, stored in source.adapter_tensors.items():
            if not whole_name(key).startswith(prefixes) or ".original_module." in key:
                continue  # the second is a copy of the base's
            if own := OWN_TENSOR.fullmatch(key):
                self.layers[whole_name(own[1])][own[2]] = stored
                self._trained_as[whole_name(own[1])] = own[1]
            else:
                name = re.sub(r"\.(base_layer|modules_to_save)\.", ".", key)
                self.replaced[whole_name(name)] = stored
        if not source.adapter_tensors:
            raise source.refusal("its adapter has no tensors")

    def check(self, model: nn.Module) -> None:
        """That each tensor has a place of its shape in `model`, which is on `meta`."""
        from peft import get_peft_model_state_dict

        places, modules = model.state_dict(), dict(model.named_modules())
        for name, stored in self.replaced.items():
            self._check_shape(stored, places.get(name))
        for name, tensors in self.layers.items():
            if f"{name}.weight" not in places:
                self._check_shape(next(iter(tensors.values())), None)
            with self.source.reading(f"its adapter for {name}"), torch.device("meta"):
                holder = self._adapted(name, deepcopy(modules[name]))
            expected = get_peft_model_state_dict(holder, save_embedding_layers=False)
            own = {
                key.removeprefix(f"{self._trained_as[name]}."): expected[key] for key in expected
            }
            for key, stored in tensors.items():
                self._check_shape(stored, own.pop(key, None))
            if own:
                raise self.source.refusal(f"its adapter lacks {name}.{min(own)}")

    @torch.no_grad()
    def merge(self, name: str, layer: nn.Module, read: Callable[[Stored], Tensor]) -> None:
        """Into `layer`, in place."""
        from peft import set_peft_model_state_dict

        path = self._trained_as[name]
        tensors = {f"{path}.{key}": read(stored) for key, stored in self.layers[name].items()}
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise self.source.refusal(f"its adapter for {name} holds NaN or infinity")
        holder = self._adapted(name, layer)
        set_peft_model_state_dict(holder, tensors)
        holder.get_submodule(path).merge()  # type: ignore[operator]

    def _adapted(self, name: str, layer: nn.Module) -> nn.Module:
        from peft import inject_adapter_in_model

        holder = layer
        for step in reversed(self._trained_as[name].split(".")):
            holder = nn.ModuleDict({step: holder})
        with warnings.catch_warnings(action="ignore"):  # of patterns that are for other layers
            return inject_adapter_in_model(deepcopy(self._config), holder).eval()

    def _check_shape(self, stored: Stored, place: Tensor | None) -> None:
        if place is None:
            raise self.source.refusal(f"its adapter's {stored.key} matches no weight of the base")
        if stored.shape != place.shape:
            raise self.source.refusal(
                f"its adapter's {stored.key} has shape {stored.shape}, and the base calls for "
                f"{tuple(place.shape)}. Name the base that it was trained on with --base"
            )

    def _peft_config(self) -> Any:
        from peft import PeftConfig

        stated, refusal = dict(self.source.adapter_config), self.source.refusal
        if (method := stated.get("peft_type")) not in METHODS:
            raise refusal(f"its adapter is of type {method}, and not one of {', '.join(METHODS)}")
        if option := next(filter(stated.get, UNMERGED), None):
            raise refusal(f"its adapter uses {option}, which cannot be merged here")
        if (start := stated.pop("init_lora_weights", True)) in REPEATABLE_STARTS:
            stated["init_lora_weights"] = start
        elif start not in PLAIN_STARTS:
            raise refusal(
                f"its adapter was started with {start}, which changed the base. Use a copy that is "
                "converted to plain LoRA, as in pissa_converted/ or converted/default/"
            )
        for option in ("modules_to_save", "bias"):  # their tensors are among the replaced
            stated.pop(option, None)
        with self.source.reading("adapter_config.json"):
            return PeftConfig.from_peft_type(**stated)
