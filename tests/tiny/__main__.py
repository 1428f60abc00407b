"""python -m tests.tiny DIR: write the tiny random checkpoints, and their profiles."""

from pathlib import Path

import transformers
import typer

from tests.tiny.granite import write_granite
from tests.tiny.omni import write_omni, write_qwen3
from tests.tiny.tuned import write_lora


def main(folder: Path):
    transformers.logging.set_verbosity_error()  # it warns of the published configurations too
    transformers.logging.disable_progress_bar()
    write_omni(folder)
    write_qwen3(folder)
    write_granite(folder)
    write_lora(folder / "lora", folder.resolve() / "omni")
    for name in ("omni.yaml", "qwen3.yaml", "granite.yaml", "lora"):
        print(folder / name)


typer.run(main)
