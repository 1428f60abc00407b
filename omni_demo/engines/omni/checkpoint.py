"""An Omni model, put together from a checkpoint and its base."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from transformers import (
    PreTrainedConfig,
    PreTrainedModel,
    ProcessorMixin,
    Qwen2Tokenizer,
    Qwen2VLImageProcessor,
    Qwen2VLVideoProcessor,
    WhisperFeatureExtractor,
)

from omni_demo.engines.omni import sources as parts
from omni_demo.engines.omni.adapter import Adapter
from omni_demo.engines.omni.prompt import writes_as_we_do
from omni_demo.engines.omni.sources import Sources
from omni_demo.engines.omni.weights import Weights, check_places
from omni_demo.errors import InputError
from omni_demo.profiles.schema import OmniProfile

DECODER_LAYERS = "thinker.model.layers."  # all that is ever quantized
EMBEDDING, HEAD = "thinker.model.embed_tokens.weight", "thinker.lm_head.weight"


class Checkpoint(ABC):
    """Constructing it reads small files, and refuses what is wrong. `download` gets the weights."""

    config: PreTrainedConfig
    model_class: ClassVar[type[PreTrainedModel]]
    processor_class: ClassVar[type[ProcessorMixin]]

    def __init__(self, profile: OmniProfile, sources: Sources) -> None:
        self.sources = sources
        own, of = sources.own, sources.of
        thinker = of[parts.THINKER].config
        owners = {
            prefix: of[part] for part, prefix in sources.family.prefixes.items() if part in of
        }
        self._located = {
            name: (source, stored)
            for prefix, source in owners.items()
            for name, stored in source.tensors.items()
            if name.startswith(prefix)
        }
        self._adapter = Adapter(own, tuple(owners)) if own.adapter_config else None
        with own.reading("its configuration"):
            self.config = self._config(
                thinker.get("thinker_config", thinker), not profile.text_only
            )
            self._untie()
            self._take_replaced()
            self._mend_awq_config(profile)
            with torch.device("meta"):
                self._model = self.model_class(self.config)
        if self._adapter:
            self._adapter.check(self._model)
        check_places(self._located, self._model, owners)
        self.processor = self._processor()
        self.speakers = {} if profile.text_only else self._speakers()
        self._check_widths()

    def download(self) -> Self:
        """Only the files that hold a tensor in use."""
        for source in self.sources.chain:
            files = {stored.file for holder, stored in self._located.values() if holder is source}
            source.fetch(files | {stored.file for stored in source.adapter_tensors.values()})
        return self

    def weights(self, prefix: str = "") -> Mapping[str, torch.Tensor]:
        """Those under `prefix`, named without it. Each is read when it is asked for."""
        return Weights(self._located, self._adapter, self._model, prefix)

    def save_settings(self, folder: Path) -> None:
        """All but the weights, for a library that wants them in one folder."""
        self.config.save_pretrained(folder)
        self.processor.save_pretrained(folder)

    @property
    def quantization_config(self) -> dict[str, Any] | None:
        return getattr(self.config, "quantization_config", None)

    @abstractmethod
    def _config(self, thinker: dict[str, Any], speaks: bool) -> PreTrainedConfig:
        """The whole model's, from the thinker's and those of the speaking parts' own sources."""

    @abstractmethod
    def _speakers(self) -> dict[str, Any]: ...

    @abstractmethod
    def _talker_needs(self) -> tuple[int, list[int]]:
        """The width of the rows that the talker reads, and the special tokens among them."""

    def _untie(self) -> None:
        """An adapter may change the head and not the embedding, so each is a weight of its own."""
        thinker = self.config.thinker_config
        is_tied = any(
            getattr(one, "tie_word_embeddings", False) for one in (thinker, thinker.text_config)
        )
        if is_tied and EMBEDDING in self._located:
            self._located.setdefault(HEAD, self._located[EMBEDDING])
        thinker.tie_word_embeddings = thinker.text_config.tie_word_embeddings = False

    def _take_replaced(self) -> None:
        """The weights that the adapter holds whole. With new tokens, two of them have grown."""
        if not self._adapter:
            return
        replaced, text = self._adapter.replaced, self.config.get_text_config()
        self._located |= {name: (self.sources.own, stored) for name, stored in replaced.items()}
        if EMBEDDING in replaced and HEAD in replaced:
            text.vocab_size, _ = replaced[EMBEDDING].shape or ()

    def _mend_awq_config(self, profile: OmniProfile) -> None:
        """The published one exempts only `visual`. The weights' own names say what is packed."""
        source = self.sources.of[parts.THINKER]
        if not (packed := [name for name in self._located if name.endswith(".qweight")]):
            return
        if stray := [name for name in packed if not name.startswith(DECODER_LAYERS)]:
            raise source.refusal(
                f"only the thinker's language model may be quantized, and {stray[0]} is"
            )
        if profile.host == "torch":
            raise source.refusal("the torch host takes only unquantized weights")
        if profile.quantization:
            raise InputError(f"{source} is already quantized: remove `quantization: fp8`.")
        plain = [
            name.removesuffix(".weight")
            for name in self._located
            if name.startswith(DECODER_LAYERS) and name.endswith("_proj.weight")
        ]
        exempt = {"modules_to_not_convert": ["visual", *plain]}
        self.config.quantization_config = source.config["quantization_config"] | exempt

    def _processor(self) -> ProcessorMixin:
        words, media = self.sources.of[parts.TOKENIZER], self.sources.of[parts.PROCESSOR]
        with media.reading("its processor"):
            kinds = Qwen2VLImageProcessor, Qwen2VLVideoProcessor, WhisperFeatureExtractor
            readers = [kind.from_pretrained(media.folder) for kind in kinds]
        with words.reading("its tokenizer"):
            processor = self.processor_class(*readers, Qwen2Tokenizer.from_pretrained(words.folder))
        for source in self.sources.chain:
            with source.reading("its chat template"):
                template = self.processor_class.get_processor_dict(source.folder)[0].get(
                    "chat_template", processor.tokenizer.chat_template if source is words else None
                )
                if template and not writes_as_we_do(processor.tokenizer, template):
                    raise source.refusal(
                        "its chat template lays a conversation out in another way than Qwen's, "
                        "which is the only one written here. Remove it to be served with Qwen's"
                    )
            processor.chat_template = template or processor.chat_template  # the last is Qwen's own
        return processor

    def _check_widths(self) -> None:
        """Parts of different sources must fit together. An id with no row is fatal on CUDA."""
        own, text = self.sources.own, self.config.get_text_config()
        if (tokens := len(self.processor.tokenizer)) > text.vocab_size:
            raise own.refusal(
                f"its tokenizer has {tokens} tokens, and its embedding only {text.vocab_size} rows"
            )
        if not self.config.enable_audio_output:
            return
        width, special_tokens = self._talker_needs()
        if width != text.hidden_size:
            raise own.refusal(
                f"its thinker is {text.hidden_size} wide, and the talker of "
                f"{self.sources.of[parts.TALKER]} reads {width}. Name its own base"
            )
        if max(special_tokens) >= text.vocab_size:
            raise own.refusal(
                f"its embedding was cut to {text.vocab_size} rows, and the talker needs more. "
                "It can still answer in text, with --text-only or --no-speech"
            )
