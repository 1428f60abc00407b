"""A model's tensors, from whichever sources hold them, with the adapter merged as each is read."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import partial

import torch
from safetensors import safe_open
from torch import Tensor, nn

from omni_demo.engines.omni.adapter import Adapter
from omni_demo.engines.omni.sources import Source, Stored

Located = Mapping[str, tuple[Source, Stored]]  # by name in the whole model

PACKED = (".qweight", ".qzeros", ".scales")  # what AWQ keeps in the place of a `.weight`
COMPUTED = ".inv_freq"  # which some versions of transformers store


class Weights(Mapping[str, Tensor]):
    """Those under `prefix`, named without it. `model` gives the layers' kinds, and is on `meta`."""

    def __init__(
        self, located: Located, adapter: Adapter | None, model: nn.Module, prefix: str = ""
    ) -> None:
        self._located, self._adapter, self._model, self._prefix = located, adapter, model, prefix
        self._names = sorted(n.removeprefix(prefix) for n in located if n.startswith(prefix))
        self._files: dict[tuple[Source, str], Callable[[str], Tensor]] = {}
        # Of the last layer, whose bias comes before its weight.
        self._merged: dict[str, Tensor] = {}

    def __iter__(self) -> Iterator[str]:
        """Layer by layer, so that one can be rounded to fp8 before the next is read."""
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return f"{self._prefix}{name}" in self._located

    def __getitem__(self, name: str) -> Tensor:
        name = self._prefix + name
        layer_name = name.rpartition(".")[0]
        if not self._adapter or layer_name not in self._adapter.layers:
            return self._read(*self._located[name])
        if name not in self._merged:
            layer = deepcopy(self._model.get_submodule(layer_name))
            stored = {
                key: self._read(*self._located[f"{layer_name}.{key}"]).to(torch.float32, copy=True)
                for key in layer.state_dict()
            }
            layer.load_state_dict(stored, assign=True)
            self._adapter.merge(layer_name, layer, partial(self._read, self._adapter.source))
            self._merged = layer.state_dict(prefix=f"{layer_name}.")
        return self._merged[name]

    def _read(self, source: Source, stored: Stored) -> Tensor:
        if (file := (source, stored.file)) not in self._files:
            with source.reading(stored.file):
                self._files[file] = (
                    source.read_torch(stored.file).__getitem__
                    if stored.file.endswith(".bin")
                    else safe_open(source.folder / stored.file, "pt").get_tensor
                )
        return self._files[file](stored.key)


def stored_places(model: nn.Module) -> dict[str, Tensor]:
    """A model's tensors as its files have them: transformers stacks the experts, and they don't."""
    places = {}
    for name, tensor in model.state_dict().items():
        layer, _, stacked = name.rpartition(".experts.")
        if not layer:
            places[name] = tensor
            continue
        parts = ("gate_proj", "up_proj") if stacked == "gate_up_proj" else (stacked,)
        for part, like in zip(parts, tensor[0].chunk(len(parts)), strict=True):
            places |= {f"{layer}.experts.{n}.{part}.weight": like for n in range(len(tensor))}
    return places


def check_places(located: Located, model: nn.Module, owners: Mapping[str, Source]) -> None:
    """Every tensor must have a place, and every place one. `owners` gives each prefix's source."""
    places = stored_places(model)
    for name, (source, stored) in located.items():
        if stored.file not in source.files:
            raise source.refusal(f"its {stored.file} is missing")
        if name.endswith((*PACKED, COMPUTED)):
            continue
        if name not in places:
            raise source.refusal(f"the model has no place for its {stored.key}")
        if stored.shape not in (None, places[name].shape):
            raise source.refusal(
                f"its {stored.key} has shape {stored.shape}, and its configuration calls for "
                f"{tuple(places[name].shape)}"
            )
    filled = {name.replace(PACKED[0], ".weight") for name in located}
    buffers = dict(model.named_buffers())
    for prefix, source in owners.items():
        wanted = (name for name in places if name.startswith(prefix) and name not in buffers)
        if missing := [name for name in wanted if name not in filled]:
            raise source.refusal(f"it lacks {len(missing)} weights, such as {missing[0]}")
