"""Opens a model or its tokenizer, from a GGUF file or from Hugging Face."""

from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from . import gguf_model, hub_model
from .gguf_file import GgufFile
from .gguf_tokenizer import read_tokenizer
from .swapping import swap


def is_gguf(path: str | Path) -> bool:
    return Path(path).is_file() or (str(path).lower().endswith(".gguf") and not Path(path).is_dir())


def load(path: str | Path, fast: bool = False, type: str | None = None) -> Any:
    """Gives a swapped and frozen model, from a GGUF file or a Hugging Face name or folder.

    Its activations are in f32, and its matrices keep the file's types. `type`, such as "q4_k",
    quantises those of a Hugging Face model.
    """
    if not is_gguf(path):
        model = hub_model.read_model(str(path), type)
    elif type is None:
        model = gguf_model.read_model(GgufFile(Path(path)))
    else:
        raise ValueError(f"a type is for Hugging Face models: {path} is used as it is")
    return swap(model.requires_grad_(False).eval(), fast)


def load_tokenizer(path: str | Path) -> Any:
    """A GGUF file's tokenizer and chat template come from that file alone."""
    if is_gguf(path):
        return read_tokenizer(GgufFile(Path(path)))
    return AutoTokenizer.from_pretrained(path)
