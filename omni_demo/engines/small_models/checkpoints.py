"""A checkpoint as transformers saves it, and what to say when a model's file is damaged."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import safe_open

from omni_demo.engines.download import fetch
from omni_demo.engines.protocol import Progress
from omni_demo.errors import EngineError

# Not every safetensors file: some repositories hold a second copy, such as model.fp32-*.
WEIGHT_FILES = ["model.safetensors", "model-*.safetensors", "model.safetensors-*.safetensors"]
CHECKPOINT_FILES = ["*.json", "*.txt", "*.jinja", *WEIGHT_FILES]


def weight_files(checkpoint: Path) -> list[Path]:
    return [path for pattern in WEIGHT_FILES for path in checkpoint.glob(pattern)]


def family(checkpoint: Path) -> str | None:
    return json.loads((checkpoint / "config.json").read_bytes()).get("model_type")


def fetch_checkpoint(source: str, progress: Progress) -> Path:
    """Its files are checked here, because the libraries that read them do not say which failed."""
    checkpoint = fetch(source, CHECKPOINT_FILES, progress)
    for path in checkpoint.glob("*.json"):
        with reading(path):
            json.loads(path.read_bytes())
    for path in weight_files(checkpoint):
        with reading(path), safe_open(path, "numpy"):  # compares its length with its header's
            pass
    return checkpoint


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """A failure to parse the file within the block names it, and the remedy."""
    try:
        yield
    except OSError as error:
        raise EngineError(f"Could not read {path}: {error.strerror or error}.") from error
    except Exception as error:  # ONNX Runtime's and safetensors' errors have no base but this
        # The hub's cache holds a link to the file, and would only make the link again.
        raise EngineError(
            f"{path.name} is damaged or cut short. Delete {path.resolve()} and start again to "
            "download it anew, or, if the folder is your own, put a whole copy there."
        ) from error


@contextmanager
def loading(source: str, progress: Progress) -> Iterator[Path]:
    """The checkpoint's folder. A failure to load it within the block names `source`."""
    checkpoint = fetch_checkpoint(source, progress)
    progress(f"Loading {source}", None)
    try:
        yield checkpoint
    # How transformers refuses another kind of model, a missing file or a missing library.
    except (ValueError, OSError, ImportError) as error:
        cause = str(error).strip().splitlines()[0].rstrip(".")
        raise EngineError(f"Could not load {source}: {cause}.") from error
