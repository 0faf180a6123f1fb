"""A GGUF file of a Llama, Qwen2 or Qwen3 model, in transformers' terms."""

import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy
import torch
from library import Library, Matrix
from transformers import AutoConfig

ARCHITECTURES = {"llama": "Llama", "qwen2": "Qwen2", "qwen3": "Qwen3"}
# fmt: off
NAMES = {
    "model.layers": "blk", "model.embed_tokens": "token_embd", "model.norm": "output_norm",
    "lm_head": "output", "input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm",
    "self_attn.o_": "attn_output_", "self_attn.": "attn_", "mlp.": "ffn_", "_proj": ""}
KEYS = {
    "hidden_size": "embedding_length", "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count", "max_position_embeddings": "context_length",
    "num_attention_heads": "attention.head_count", "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length", "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "rope_theta": "rope.freq_base"}
# fmt: on
UNSUPPORTED = "rope.scaling.type rope.scaling.factor rope.scale_linear expert_count split.count"
UINT32, STRING, ARRAY, UINT64 = 4, 8, 9, 10
FORMATS = "BbHhIif?--Qqd"  # struct's letter for each of GGUF's types of value


def take(file: BinaryIO, kind: int) -> Any:
    """gguf-py takes seconds and hundreds of MB for a vocabulary, and knows fewer weight types."""
    if kind == STRING:
        return file.read(take(file, UINT64)).decode(errors="replace")
    if kind == ARRAY:
        kind = take(file, UINT32)
        return [take(file, kind) for _ in range(take(file, UINT64))]
    return struct.unpack(f"<{FORMATS[kind]}", file.read(struct.calcsize(FORMATS[kind])))[0]


class GgufFile:
    def __init__(self, library: Library, path: Path) -> None:
        self.library, self.path, self.keys, self.tensors = library, path, {}, {}
        with path.open("rb") as file:
            if file.read(8) not in (b"GGUF\2\0\0\0", b"GGUF\3\0\0\0"):
                raise ValueError(f"{path} is neither a model's folder nor a GGUF file")
            try:
                tensors, keys = take(file, UINT64), take(file, UINT64)
                for _ in range(keys):
                    key = take(file, STRING)
                    self.keys[key] = take(file, take(file, UINT32))
                for _ in range(tensors):
                    name = take(file, STRING)
                    sizes = [take(file, UINT64) for _ in range(take(file, UINT32))]
                    self.tensors[name] = (*sizes, 1)[:2], take(file, UINT32), take(file, UINT64)
            except (struct.error, IndexError, MemoryError, OverflowError):
                raise ValueError(f"{path} is cut short or damaged") from None
            self.start = file.tell() + -file.tell() % self.keys.get("general.alignment", 32)
        self.unread = set(self.tensors)
        self.config = self.make_config()

    def make_config(self) -> Any:
        family = self.keys.get("general.architecture")
        own = {key.removeprefix(f"{family}."): value for key, value in self.keys.items()}
        if family not in ARCHITECTURES:
            raise ValueError(f"{self.path} holds a {family}, not one of {list(ARCHITECTURES)}")
        for key in UNSUPPORTED.split():
            if own.get(key, 0) not in (0, 1, "none"):
                raise ValueError(f"{self.path} has {key} = {own[key]}, which is not supported")
        return AutoConfig.for_model(
            family,
            architectures=[f"{ARCHITECTURES[family]}ForCausalLM"],
            vocab_size=len(self.read("model.embed_tokens.weight").data),
            tie_word_embeddings="output.weight" not in self.tensors,
            bos_token_id=own.get("tokenizer.ggml.bos_token_id"),
            eos_token_id=own.get("tokenizer.ggml.eos_token_id"),
            **{ours: own[key] for ours, key in KEYS.items() if key in own},
        )

    def read(self, name: str) -> Matrix:
        """Each tensor is mapped by itself, so that its pages leave as soon as it is packed."""
        for theirs, ours in NAMES.items():
            name = name.replace(theirs, ours)
        if name not in self.tensors:
            raise ValueError(f"{self.path} has no tensor {name}")
        self.unread.discard(name)
        (columns, rows), type_id, offset = self.tensors[name]
        shape = rows, self.library.row_bytes(type_id, columns)
        if self.start + offset + shape[0] * shape[1] > self.path.stat().st_size:
            raise ValueError(f"{self.path} is cut short: it ends before {name} does")
        data = torch.from_numpy(numpy.memmap(self.path, "u1", "c", self.start + offset, shape))
        if name.endswith(("attn_q.weight", "attn_k.weight")) and self.config.model_type == "llama":
            # llama.cpp's converter interleaves the two halves of each head's rows.
            data = data.view(-1, self.config.head_dim // 2, 2, shape[1]).transpose(1, 2)
        return Matrix(type_id, data.reshape(shape), columns)

    def finish(self, model: Any) -> None:
        if "rope_freqs.weight" in self.tensors:  # Llama 3.1's long context
            factors = self.library.decode(self.read("rope_freqs.weight"))
            model.model.rotary_emb.inv_freq /= factors[0]
        if self.unread:
            raise ValueError(f"{self.path} has the tensor {min(self.unread)}, which is unknown")
