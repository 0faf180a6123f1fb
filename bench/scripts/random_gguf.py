#!/usr/bin/env python3
"""Writes a GGUF file with a real model's shapes and random weights, for timing llama.cpp.

Each tensor has the type that llama-quantize would give it. The vocabulary shrinks with the number
of layers, so that the output matrix keeps its share of the work. It needs llama.cpp's gguf-py.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np


@dataclass(frozen=True)
class Shape:
    architecture: str
    layers: int
    vocabulary: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    head: int
    tied: bool
    experts: int = 0
    experts_used: int = 0


SHAPES = {
    "llama-3.2-1b": Shape("llama", 16, 128256, 2048, 8192, 32, 8, 64, True),
    "qwen3-30b-a3b": Shape("qwen3moe", 48, 151936, 2048, 768, 32, 4, 128, False, 128, 8),
}

# For these shapes and with an importance matrix, but for Q4_0: the usual type, and the others.
# Q4_K_M gives more bits to V and down in half of the layers.
MIXES: dict[str, tuple[str, dict[str, str]]] = {
    "Q4_K_M": ("Q4_K", {"output": "Q6_K", "attn_v": "Q6_K", "ffn_down": "Q6_K"}),
    "Q8_0": ("Q8_0", {}),
    "Q4_0": ("Q4_0", {"output": "Q6_K"}),
    "IQ4_XS": ("IQ4_XS", {"output": "Q6_K", "attn_v": "Q5_K"}),
    "Q2_K": (
        "Q2_K",
        {"output": "Q6_K", "attn_v": "Q4_K", "attn_output": "Q3_K", "ffn_down": "Q3_K"},
    ),
}

# Any bits make a valid block once its f16 fields are finite. These are their offsets, with the
# multiples of the scale that centre the weights on zero.
F16_FIELDS = {
    "Q4_0": {0: 1.0},
    "Q8_0": {0: 1.0},
    "IQ4_XS": {0: 1.0},
    "Q2_K": {80: 1.0, 82: 1.5},
    "Q3_K": {108: 1.0},
    "Q4_K": {0: 1.0, 2: 7.5},
    "Q5_K": {0: 1.0, 2: 15.5},
    "Q6_K": {208: 1.0},
}

# The embeddings outweigh all that the layers add, so that tokens choose different experts.
WEIGHT_SCALE, EMBEDDING_SCALE = 1e-4, 8.0


class Model:
    def __init__(self, path: Path, shape: Shape, mix: str) -> None:
        self.writer = gguf.GGUFWriter(path, shape.architecture)
        self.mix = mix
        self.random = np.random.default_rng(0)

    def type_of(self, role: str, layer: int = 1) -> str:
        usual, others = MIXES[self.mix]
        return usual if self.mix == "Q4_K_M" and layer % 2 == 0 else others.get(role, usual)

    def add_blocks(
        self, name: str, kind: str, size: tuple[int, ...], scale: float = WEIGHT_SCALE
    ) -> None:
        ggml_type = gguf.GGMLQuantizationType[kind]
        length, block_bytes = gguf.GGML_QUANT_SIZES[ggml_type]
        count = int(np.prod(size)) // length
        words = self.random.bit_generator.random_raw(count * block_bytes // 8 + 1)
        blocks = np.asarray(words).view(np.uint8)[: count * block_bytes].reshape(count, -1)
        for offset, multiple in F16_FIELDS[kind].items():
            blocks.view(np.float16)[:, offset // 2] = scale * multiple
        data = blocks.reshape(*size[:-1], -1)
        self.writer.add_tensor(f"{name}.weight", data, raw_dtype=ggml_type)

    def add_floats(self, name: str, values: Any) -> None:
        self.writer.add_tensor(f"{name}.weight", values.astype(np.float32))

    def add_layer(self, s: Shape, layer: int) -> None:
        experts = (s.experts,) if s.experts else ()
        sizes = {
            "attn_q": (s.heads * s.head, s.width),
            "attn_k": (s.kv_heads * s.head, s.width),
            "attn_v": (s.kv_heads * s.head, s.width),
            "attn_output": (s.width, s.heads * s.head),
            "ffn_gate": (*experts, s.hidden, s.width),
            "ffn_up": (*experts, s.hidden, s.width),
            "ffn_down": (*experts, s.width, s.hidden),
        }
        for role, size in sizes.items():
            suffix = "_exps" if len(size) == 3 else ""
            self.add_blocks(f"blk.{layer}.{role}{suffix}", self.type_of(role, layer), size)
        for role in ("attn_norm", "ffn_norm"):
            self.add_floats(f"blk.{layer}.{role}", np.ones(s.width))
        if s.experts:
            for role in ("attn_q_norm", "attn_k_norm"):
                self.add_floats(f"blk.{layer}.{role}", np.ones(s.head))
            router = self.random.normal(0, 0.02, (s.experts, s.width))
            self.add_floats(f"blk.{layer}.ffn_gate_inp", router)


def describe(writer: Any, s: Shape, layers: int, vocabulary: int) -> None:
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(vocabulary)
    writer.add_block_count(layers)
    writer.add_context_length(4096)
    writer.add_embedding_length(s.width)
    writer.add_feed_forward_length(s.hidden)
    writer.add_head_count(s.heads)
    writer.add_head_count_kv(s.kv_heads)
    writer.add_key_length(s.head)
    writer.add_value_length(s.head)
    writer.add_layer_norm_rms_eps(1e-5)
    if s.experts:
        writer.add_expert_count(s.experts)
        writer.add_expert_used_count(s.experts_used)
        writer.add_expert_feed_forward_length(s.hidden)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("mix", choices=MIXES)
    parser.add_argument("file", type=Path)
    parser.add_argument("--layers", type=int, default=2, help="default: 2")
    args = parser.parse_args()
    shape = SHAPES[args.shape]
    if not 1 <= args.layers <= shape.layers:
        parser.error(f"--layers must be from 1 to {shape.layers}")

    model = Model(args.file, shape, args.mix)
    vocabulary = shape.vocabulary * args.layers // shape.layers
    describe(model.writer, shape, args.layers, vocabulary)
    size = (vocabulary, shape.width)
    embedding_type = model.type_of("output" if shape.tied else "token_embd")
    model.add_blocks("token_embd", embedding_type, size, EMBEDDING_SCALE)
    if not shape.tied:
        model.add_blocks("output", model.type_of("output"), size)
    model.add_floats("output_norm", np.ones(shape.width))
    for layer in range(args.layers):
        model.add_layer(shape, layer)
    model.writer.write_header_to_file()
    model.writer.write_kv_data_to_file()
    model.writer.write_tensors_to_file()
    model.writer.close()


if __name__ == "__main__":
    main()
