"""A Hugging Face model in f32, whose matrices stay as they are stored or are quantised."""

from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM

from .library import constant
from .matrix import Matrix
from .swapping import is_experts
from .weight import frozen_weight

TYPES = "f32", "f16", "bf16", "q8_0", "q4_0", "q4_k"


def encode(matrix: Matrix, type_name: str, is_head: bool) -> Matrix:
    if type_name == "q4_k" and matrix.columns % 256:
        type_name = "q4_0"
    return matrix.encode(constant("q8_0" if is_head and "q4" in type_name else type_name))


def read_model(name: str, type_name: str | None) -> Any:
    if type_name not in (None, *TYPES):
        raise ValueError(f"the type is {type_name!r}, but must be one of {', '.join(TYPES)}")
    if hasattr(AutoConfig.from_pretrained(name), "quantization_config"):
        raise ValueError(f"{name} is quantised already: give its original, or a GGUF file")
    model, report = AutoModelForCausalLM.from_pretrained(name, output_loading_info=True)
    if report["missing_keys"]:
        raise ValueError(f"{name} has no tensor {min(report['missing_keys'])}")

    head, converted = model.get_output_embeddings().weight, {}
    for path, module in model.named_modules():
        for key, old in module._parameters.items():
            if old is None:
                continue
            is_table = isinstance(module, nn.Embedding)
            if old.ndim == 1 or not (is_table or type(module) is nn.Linear or is_experts(module)):
                module._parameters[key] = nn.Parameter(old.to(torch.float32, copy=True))
                continue
            if id(old) not in converted:
                matrix = Matrix.of(old)
                try:
                    if type_name and (old is head or not is_table):
                        matrix = encode(matrix, type_name, old is head)
                except ValueError as error:
                    raise ValueError(f"{path}.{key} cannot be {type_name}: {error}") from None
                converted[id(old)] = frozen_weight([matrix], old.shape)
            module._parameters[key] = converted[id(old)]
    model.config.dtype = torch.float32
    return model.float()
