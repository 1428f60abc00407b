"""Where each part of a model comes from: the checkpoint that was named, or else its base.

Trainers save only what they changed. This works out the rest from small files, so that whatever
cannot be served is refused before a large download.
"""

import glob
import json
import re
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple

import yaml
from huggingface_hub import metadata_load
from safetensors import safe_open

from omni_demo.engines import download
from omni_demo.engines.protocol import Progress, no_progress
from omni_demo.errors import EngineError, OmniError
from omni_demo.profiles import is_hub_name

THINKER, TALKER, CODE2WAV = "the thinker", "the talker", "code2wav"
VOICES, TOKENIZER, PROCESSOR = "the voices", "the tokenizer", "the processor"
TEXT_PARTS = (THINKER, TOKENIZER, PROCESSOR)
SPEECH_PARTS = (TALKER, CODE2WAV, VOICES)


class Family(NamedTuple):
    """What can be told of a model from its files. `families.py` has the code of each."""

    name: str
    model_type: str
    code2wav_prefix: str
    voices_file: str | None  # without one, the talker's configuration names the voices
    reads_awq: bool

    @property
    def prefixes(self) -> dict[str, str]:
        return {THINKER: "thinker.", TALKER: "talker.", CODE2WAV: self.code2wav_prefix}


class Size(NamedTuple):
    family: Family
    width: int | None  # the thinker's


QWEN2_5 = Family("Qwen2.5-Omni", "qwen2_5_omni", "token2wav.", "spk_dict.pt", reads_awq=True)
QWEN3 = Family("Qwen3-Omni", "qwen3_omni_moe", "code2wav.", None, reads_awq=False)
FAMILIES = {family.model_type: family for family in (QWEN2_5, QWEN3)}
PREFIXES = tuple({prefix for family in FAMILIES.values() for prefix in family.prefixes.values()})
PUBLISHED = {
    "Qwen/Qwen2.5-Omni-7B": Size(QWEN2_5, 3584),
    "Qwen/Qwen2.5-Omni-3B": Size(QWEN2_5, 2048),
    "Qwen/Qwen3-Omni-30B-A3B-Instruct": Size(QWEN3, 2048),
}
PUBLISHED_AWQ = "Qwen/Qwen2.5-Omni-7B-AWQ"

# In the order in which transformers and PEFT look for them.
WEIGHTS = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
)
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
TOWER_WEIGHTS = "vit.safetensors"  # ms-swift's `lora_llm` trains the encoders whole
SMALL_FILES = (
    *("config.json", "adapter_config.json", "args.json", "README.md", ".gitattributes"),
    *("model.safetensors.index.json", "pytorch_model.bin.index.json", "spk_dict.pt"),
    *("tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt", "added_tokens.json"),
    *("special_tokens_map.json", "chat_template.jinja", "chat_template.json"),
    *("preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json"),
)
STEP_FOLDER = re.compile(r"(.*/)?checkpoint-(\d+)")


class Stored(NamedTuple):
    file: str
    key: str  # its name in that file
    shape: tuple[int, ...] | None  # unknown while its shard is not here


class Source:
    """A folder or a hub repository, as training left it. Opening one fetches its small files."""

    def __init__(self, name: str, progress: Progress = no_progress) -> None:
        self.name, self._progress = name, progress
        self._repo: str | None = None
        if (root := Path(name)).is_dir():
            depths = ("*", "checkpoint-*/*", "*/checkpoint-*/*")  # ms-swift has a folder a run
            paths = (path for depth in depths for path in root.glob(depth) if path.is_file())
            listed = [path.relative_to(root).as_posix() for path in paths]
        elif is_hub_name(name):
            self._repo, _, revision = name.partition("@")
            if not is_published(name):  # its owner may have pushed a new version
                revision = download.current_commit(self._repo, revision or None)
            root = download.fetch(self._repo, list(SMALL_FILES), progress, revision or None)
            self._commit = root.name
            listed = download.listing(self._repo, root)
        else:
            raise EngineError(f"{name}: there is no such folder.")
        self._within = self._last_step(listed)
        self.folder = root / self._within
        self.files = {
            path.name for path in map(PurePosixPath, listed) if path.parent == self._within
        }
        self.fetch(SMALL_FILES)
        self.config = self.read_json("config.json")
        self.adapter_config = self.read_json("adapter_config.json")

    def __str__(self) -> str:
        return f"{self.name}/{self._within}" if self._within.parts else self.name

    def refusal(self, cause: str) -> EngineError:
        return EngineError(f"{self} cannot be served: {cause}.")

    def check(self) -> None:
        """That it is a model of ours, or an adapter, with nothing of either missing."""
        if not self.family.reads_awq and self.quantization:
            raise self.refusal(
                f"it is quantized with {self.quantization}, and {self.family.name} is read only "
                "unquantized. Use those weights: the fp8 profile rounds them as they load"
            )
        if self.quantization not in (None, "awq"):
            raise self.refusal(
                f"it is quantized with {self.quantization}, and only AWQ is read. "
                "Use unquantized weights"
            )
        if self.adapter_config and not self._adapter_files:
            raise self.refusal(f"it has an adapter_config.json, but no {ADAPTER_WEIGHTS[0]}")
        if self._adapter_files and not self.adapter_config:
            raise self.refusal("it has an adapter's weights, but no adapter_config.json")
        if self.adapter_config and not self.has_weights:
            return
        if not self.config:
            raise self.refusal("it has no config.json")
        if not self.has_weights:
            raise self.refusal(f"it has no {WEIGHTS[0]}, and no adapter")

    def holds(self, part: str) -> bool:
        if prefix := self.family.prefixes.get(part):
            return any(name.startswith(prefix) for name in self.tensors)
        if part == TOKENIZER:
            has_vocabulary = "tokenizer.json" in self.files or "vocab.json" in self.files
            return has_vocabulary and "tokenizer_config.json" in self.files
        if part == PROCESSOR:  # some trainers save only its half for pictures
            return "feature_size" in self.read_json(
                "preprocessor_config.json"
            ) or "feature_extractor" in self.read_json("processor_config.json")
        file = self.family.voices_file
        return file in self.files if file else self.holds(TALKER)

    @property
    def family(self) -> Family:
        """An adapter has no configuration, and is taken for Qwen2.5-Omni's until its base says."""
        model_type = self.config.get("model_type", QWEN2_5.model_type)
        if not (family := FAMILIES.get(str(model_type).removesuffix("_thinker"))):
            names = " or ".join(known.name for known in FAMILIES.values())
            raise self.refusal(f"it is a model of type {model_type}, and not {names}")
        return family

    @property
    def has_weights(self) -> bool:
        return bool(self._weight_files)

    @property
    def quantization(self) -> str | None:
        stated = self.config.get("quantization_config")
        return stated.get("quant_method", "an unknown method") if stated else None

    @property
    def size(self) -> Size:
        """An adapter shows its thinker's width only if that is a published one."""
        thinker = self.config.get("thinker_config", self.config)
        if stated := thinker.get("text_config", {}).get("hidden_size"):
            return Size(self.family, stated)
        sides = {side for stored in self.adapter_tensors.values() for side in stored.shape or ()}
        widths = (size.width for size in PUBLISHED.values() if size.width in sides)
        return Size(self.family, next(widths, None))

    @cached_property
    def tensors(self) -> dict[str, Stored]:
        """By their names in the whole model."""
        found = []
        for file in self._weight_files:
            if self._index and not (self.folder / file).is_file():
                found += [
                    Stored(file, key, None) for key in self._index if self._index[key] == file
                ]
            else:
                found += self._header(file)
        return {whole_name(stored.key): stored for stored in found}

    @cached_property
    def adapter_tensors(self) -> dict[str, Stored]:
        """By their names in the model that was trained."""
        found = (stored for file in self._adapter_files for stored in self._header(file))
        return {stored.key.removeprefix("base_model.model."): stored for stored in found}

    @property
    def unread(self) -> list[str]:
        """Files of weights that are part of neither the model nor the adapter."""
        others = self.files - {*self._weight_files, *self._adapter_files}
        return sorted(file for file in others if file.endswith(".safetensors"))

    def records(self) -> Iterator[str]:
        """What PEFT, ms-swift and a model card say that it was trained from."""
        revision = self.adapter_config.get("revision")
        recorded = self.adapter_config.get("base_model_name_or_path")
        names = [f"{recorded}@{revision}" if recorded and revision else recorded]
        names.append(self.read_json("args.json").get("model"))
        if "README.md" in self.files:
            with suppress(ValueError, yaml.YAMLError):  # then it is no model card
                card = (metadata_load(self.folder / "README.md") or {}).get("base_model")
                names += card if isinstance(card, list) else [card]
        return iter(dict.fromkeys(name for name in names if name and isinstance(name, str)))

    def fetch(self, files: Collection[str]) -> None:
        wanted = sorted(self.files.intersection(files))
        if self._repo and not all((self.folder / file).is_file() for file in wanted):
            patterns = [glob.escape(str(self._within / file)) for file in wanted]
            download.fetch(self._repo, patterns, self._progress, self._commit)

    def read_json(self, file: str) -> dict[str, Any]:
        if file not in self.files:
            return {}
        with self.reading(file):
            return {**json.loads((self.folder / file).read_bytes())}

    def read_torch(self, file: str) -> dict[str, Any]:
        """Tensors and plain values only: a file that would run code is refused."""
        import torch

        self.fetch([file])
        path = self.folder / file
        with self.reading(file):
            return {**torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))}

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except OmniError:
            raise
        except Exception as error:  # the readers of these formats share no base
            cause = re.split(r"\n|\. ", str(error).strip() or type(error).__name__)[0].rstrip(".")
            raise self.refusal(f"{what} cannot be read ({cause})") from error

    @cached_property
    def _index(self) -> dict[str, str]:
        """The file of each tensor, if they are in shards."""
        first = next((file for file in WEIGHTS if file in self.files), "")
        return self.read_json(first).get("weight_map", {}) if first.endswith(".json") else {}

    @cached_property
    def _weight_files(self) -> list[str]:
        single = [file for file in WEIGHTS if file in self.files and not file.endswith(".json")]
        shards = [file for file in self.files if re.fullmatch(r"model-.*\.safetensors", file)]
        return sorted(set(self._index.values()) or single[:1] or shards)

    @property
    def _adapter_files(self) -> list[str]:
        own = [file for file in ADAPTER_WEIGHTS if file in self.files][:1]
        return [*own, TOWER_WEIGHTS] if own and TOWER_WEIGHTS in self.files else own

    def _header(self, file: str) -> list[Stored]:
        """Of a safetensors file on the hub, only the start is fetched."""
        with self.reading(file):
            if file.endswith(".bin"):
                shapes = {key: tensor.shape for key, tensor in self.read_torch(file).items()}
            elif self._repo and not (self.folder / file).is_file():
                shapes = download.tensor_shapes(self._repo, str(self._within / file), self._commit)
            else:
                with safe_open(self.folder / file, "np") as opened:
                    keys = opened.keys()
                    shapes = {key: opened.get_slice(key).get_shape() for key in keys}
        return [Stored(file, key, tuple(shape)) for key, shape in shapes.items()]

    def _last_step(self, listed: list[str]) -> PurePosixPath:
        """A run that has not ended, and any of ms-swift's, has its weights in `checkpoint-N`."""
        paths = map(PurePosixPath, listed)
        folders = {str(path.parent) for path in paths if path.name in (*WEIGHTS, *ADAPTER_WEIGHTS)}
        steps = [found for folder in folders if (found := STEP_FOLDER.fullmatch(folder))]
        if "." in folders or not steps:
            return PurePosixPath()
        if len(runs := sorted({step[1] or "./" for step in steps})) > 1:
            raise EngineError(f"{self.name} holds several runs ({', '.join(runs)}): name one.")
        return PurePosixPath(max(steps, key=lambda step: int(step[2]))[0])


class Sources:
    """A checkpoint, and as many bases as it takes to find every part that is wanted."""

    def __init__(
        self, name: str, base: str | None, wanted: Collection[str], progress: Progress
    ) -> None:
        self.own = source = Source(name, progress)
        self.of: dict[str, Source] = {}
        self.chain = {source: ""}  # with why each base was taken
        while True:
            source.check()
            if source is not self.own and source.adapter_config:
                raise self.own.refusal(f"its base {source} holds an adapter too. Merge that first")
            if self.own.adapter_config and THINKER not in self.of and source.quantization:
                raise _adapter_on_awq(self.own, source.name)
            self.of |= {
                part: source for part in wanted if part not in self.of and source.holds(part)
            }
            if not (lacking := [part for part in wanted if part not in self.of]):
                break
            found = (base, "it was named") if base else find_base(source, self.chain)
            if not found:
                raise _no_base(source, lacking)
            source, base = Source(found[0], progress), None
            self.chain[source] = found[1]
        self._unused_base = base
        self.family = self.of[THINKER].family
        for part, source in self.of.items():
            if source.config and source.family != self.family:
                raise self.own.refusal(
                    f"it is a {self.family.name}, and {part} of its base {source} is not"
                )

    def account(self) -> Iterator[str]:
        """What came from where. A model that is whole needs no word."""
        for source, why in self.chain.items():
            parts = [part for part in self.of if self.of[part] is source]
            if source.adapter_config:
                parts.insert(0, "an adapter, merged as the weights load")
            if len(self.chain) > 1 or source.adapter_config or str(source) != source.name:
                base = f", a base because {why}" if why else ""
                yield f"From {source}{base}: {'; '.join(parts) or 'nothing'}."
            if source.unread:
                yield f"Not read, in {source}: {', '.join(source.unread)}."
        if self._unused_base:
            yield f"Nothing comes from the base {self._unused_base}: {self.own} has every part."
        if self.own.read_json("args.json").get("system"):
            yield (
                f"{self.own} was trained with the system prompt in its args.json. It is not used "
                "unasked: give that text as the persona."
            )


def find_base(source: Source, seen: Collection[Source] = ()) -> tuple[str, str] | None:
    """A base that nobody named, and why it is the one."""
    taken = {_canonical(one.name) for one in (source, *seen)}
    missed = []
    for record in source.records():
        if (name := _reached(record)) and _canonical(name) not in taken:
            return name, f"{source} records {'it' if name == record else record}"
        if not name:
            missed.append(record)
    if (name := published_like(source.size)) and name not in taken:
        lost = f", and the recorded {missed[0]} cannot be reached" if missed else ""
        return name, f"it has the same shapes{lost}"
    return None


def trained_from(source: Source, base: str | None) -> tuple[str, Size]:
    """Whose thinker a checkpoint runs, and its size. A published one is seldom asked."""
    source.check()
    if source.has_weights:
        return base or source.name, source.size
    if not (found := (base, "") if base else find_base(source)):
        raise _no_base(source, [THINKER])
    if (name := found[0]) == PUBLISHED_AWQ:
        raise _adapter_on_awq(source, name)
    if name in PUBLISHED and source.size.width:
        return name, Size(PUBLISHED[name].family, source.size.width)
    return name, Source(name).size


def _no_base(source: Source, lacking: list[str]) -> EngineError:
    recorded = next(source.records(), None)
    record = f"Its record, {recorded}, leads to none" if recorded else "It records none"
    return source.refusal(
        f"it needs a base for {', '.join(lacking)}. {record}, and its shapes point to no other "
        "published model. Name one with --base"
    )


def _adapter_on_awq(adapter: Source, base: str) -> EngineError:
    return adapter.refusal(
        f"an adapter cannot be merged into the AWQ weights of {base}. Use unquantized ones, "
        "as with --base Qwen/Qwen2.5-Omni-7B"
    )


def published_like(size: Size, is_packed: bool = False) -> str | None:
    name = next((name for name in PUBLISHED if PUBLISHED[name] == size), None)
    return PUBLISHED_AWQ if is_packed and f"{name}-AWQ" == PUBLISHED_AWQ else name


def is_published(name: str) -> bool:
    return name in (*PUBLISHED, PUBLISHED_AWQ)


def whole_name(key: str) -> str:
    """Most trainers take the thinker out of the model, and save its names with no prefix."""
    return key if key.startswith(PREFIXES) else f"thinker.{key}"


def _canonical(name: str) -> str:
    return str(Path(name).resolve()) if Path(name).is_dir() else name


def _reached(record: str) -> str | None:
    """The name by which a recorded base opens here. Often it is a path of another machine."""
    with suppress(OSError):  # as under /root
        if Path(record, "config.json").is_file():
            return _canonical(record)
    if cached := re.search(r"models--(.+?)--([^/\\]+)[/\\]snapshots[/\\](\w+)", record):
        name = f"{cached[1]}/{cached[2]}"
        record = name if is_published(name) else f"{name}@{cached[3]}"
    if is_published(record):
        return record
    if is_hub_name(record):
        with suppress(EngineError):  # the caller says that it cannot be reached
            return Source(record).name
    # A copy of a published model keeps its name. ModelScope's cache writes a dot as ___.
    folder = PureWindowsPath(record).name.partition("@")[0].replace("___", ".").lower()
    names = (*PUBLISHED, PUBLISHED_AWQ)
    return next((name for name in names if name.lower().endswith(f"/{folder}")), None)
