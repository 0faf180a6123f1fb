"""Loads a GGUF file or a Hugging Face model into swiglu, a matrix at a time."""

import argparse
import contextlib
import functools
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate import init_empty_weights
from gguf_file import GgufFile
from library import HEADER, Library, Matrix
from safetensors import SafetensorError, safe_open
from swap import SWAPPED, find_mlps, swap
from transformers.utils import cached_file

LIBRARY = HEADER.parents[1] / "build" / "libswiglu.so"
WEIGHT_FILES = ["model.safetensors", "pytorch_model.bin"]
WEIGHT_FILES += [f"{file}.index.json" for file in WEIGHT_FILES]
TYPES = ["stored", "f32", "f16", "bf16", "q8_0", "q4_0", "q4_k"]


class HubModel:
    def __init__(self, library: Library, name: str) -> None:
        self.library, self.name = library, name
        self.config = transformers.AutoConfig.from_pretrained(name)
        if hasattr(self.config, "quantization_config"):
            raise ValueError(f"{name} is quantised already: give its original, or a GGUF file")
        find = functools.partial(cached_file, name, _raise_exceptions_for_missing_entries=False)
        self.path = next(filter(None, map(find, WEIGHT_FILES)), "")
        if not self.path:
            raise ValueError(f"{name} has none of {WEIGHT_FILES}")

    def read(self, name: str) -> Matrix:
        """The file is mapped anew each time, so that a tensor's pages leave once it is packed."""
        path = self.path
        try:
            if path.endswith(".json"):
                shards = json.loads(Path(path).read_bytes())["weight_map"]
                path = cached_file(self.name, shards[name])
            if path.endswith(".bin"):
                return self.library.matrix(name, torch.load(path, "cpu", mmap=True)[name])
            with safe_open(path, "pt") as file:
                return self.library.matrix(name, file.get_tensor(name))
        except (KeyError, RuntimeError, SafetensorError) as error:
            raise ValueError(f"cannot read {name} from {path}: {error}") from None

    def finish(self, model: Any) -> None:
        with contextlib.suppress(OSError):  # It is optional.
            model.generation_config = transformers.GenerationConfig.from_pretrained(self.name)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--library", type=Path, default=LIBRARY, help="built with SWIGLU_SHARED")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="GGUF file, name or folder")
    add("--type", type=str.lower, choices=TYPES, default="stored", help="of a Hugging Face model")
    add(
        "--engine",
        choices=["fast", "exact", "peft"],
        default="fast",
        help="swiglu with rounded or f32 activations, or PyTorch on the same weights in f32",
    )


def is_gguf(model: str) -> bool:
    return Path(model).is_file() or model.lower().endswith(".gguf")


def load_tokenizer(model: str) -> Any:
    if not is_gguf(model):
        return transformers.AutoTokenizer.from_pretrained(model)
    path = Path(model).absolute()  # AutoTokenizer would read all of the vocabulary with gguf-py.
    return transformers.PreTrainedTokenizerFast.from_pretrained(path.parent, gguf_file=path.name)


def load_model(options: argparse.Namespace) -> Any:
    """Takes the options of add_model_options. Norms, attention and activations are in f32."""
    library, name = Library(options.library), options.model
    if is_gguf(name) and options.type != "stored":
        raise ValueError(f"--type is for Hugging Face models: {name} is used as it is")
    source = GgufFile(library, Path(name)) if is_gguf(name) else HubModel(library, name)
    with init_empty_weights(include_buffers=False):
        model = transformers.AutoModelForCausalLM.from_config(source.config, dtype=torch.float32)
    find_mlps(model)  # so that a model which we do not know is refused before it is read
    parameters = model.state_dict()

    def read(key: str) -> Matrix:
        is_head, shape = key == "lm_head.weight", parameters[key].shape
        is_tied = is_head and source.config.tie_word_embeddings
        matrix = source.read("model.embed_tokens.weight" if is_tied else key)
        if (found := (len(matrix.data), matrix.columns)) != (1, *shape)[-2:]:
            raise ValueError(f"{name}: {key} has the shape {found}, but must have {tuple(shape)}")
        if options.type == "stored" or len(shape) == 1 or "embed_tokens" in key:
            return matrix
        return library.encode(matrix, "q8_0" if is_head and "q4" in options.type else options.type)

    for key, parameter in parameters.items():
        owner, _, attribute = key.rpartition(".")
        module = model.get_submodule(owner)
        if options.engine == "peft" or not (attribute == "weight" and type(module) in SWAPPED):
            values = library.decode(read(key)).view(parameter.shape)
            setattr(module, attribute, torch.nn.Parameter(values))
    if options.engine != "peft":
        swap(model, library, options.engine == "fast", read)
    source.finish(model)
    return model.requires_grad_(False).eval()
