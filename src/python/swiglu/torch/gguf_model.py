"""A transformers model whose weights are a GGUF file's own blocks."""

from typing import Any

import torch
from accelerate import init_empty_weights
from torch import Tensor, nn
from transformers import AutoModelForCausalLM

from .gguf_config import config_of
from .gguf_file import GgufFile
from .gguf_names import gguf_name, row_order, unfused_names
from .gguf_tokenizer import ends_of_turn
from .matrix import Matrix, Reordered
from .weight import blocks_of, frozen_weight


def read_matrix(file: GgufFile, config: Any, name: str, shape: tuple[int, ...]) -> Matrix:
    if (found := file.entry(name).shape) != shape:
        raise ValueError(f"{file.path}: {name} has the shape {found}, but must have {shape}")
    matrix = file.matrix(name)
    if (order := row_order(config, name, matrix.rows)) is not None:
        matrix.data = Reordered(matrix.data, order.argsort())
    return matrix


def read_parameter(file: GgufFile, config: Any, names: list[str], shape: tuple[int, ...]) -> Tensor:
    if len(names) == 2:
        count, rows, columns = shape
        halves = (read_matrix(file, config, name, (count, rows // 2, columns)) for name in names)
        pairs = zip(*(half.split(count) for half in halves), strict=True)
        return frozen_weight([matrix for pair in pairs for matrix in pair], shape)
    matrix = read_matrix(file, config, names[0], shape)
    if len(shape) == 1 or "ffn_gate_inp" in names[0]:  # PyTorch reads these at every call.
        return nn.Parameter(matrix.decode().view(shape), requires_grad=False)
    return frozen_weight([matrix], shape)


def read_model(file: GgufFile) -> Any:
    with init_empty_weights(include_buffers=False):
        model = AutoModelForCausalLM.from_config(config_of(file), dtype=torch.float32)
    config, parameters = model.config, {}
    unread = set(file.tensors)
    if config.rope_parameters["rope_type"] == "longrope":
        unread -= {"rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight"}
    for key, empty in model.state_dict().items():
        is_tied = key == "lm_head.weight" and config.tie_word_embeddings
        name = "token_embd.weight" if is_tied else gguf_name(key)
        if name not in parameters:
            is_apart = "gate_up_exps" in name and name not in file.tensors
            names = unfused_names(name) if is_apart else [name]
            parameters[name] = read_parameter(file, config, names, tuple(empty.shape))
            unread -= set(names)
        owner, _, attribute = key.rpartition(".")
        setattr(module := model.get_submodule(owner), attribute, parameters[name])
        # Experts stay in the file, as they may outweigh the memory, and gain little in training.
        # A fused gate and up is cut in two, which a packed matrix cannot be.
        if type(module) is nn.Linear and "gate_up" not in key:
            for matrix in blocks_of(parameters[name]):
                matrix.pack()
                file.release(name)
    if unread:
        raise ValueError(f"{file.path} has the tensor {min(unread)}, which is unknown")
    model.generation_config.eos_token_id = ends_of_turn(file) or None
    return model
