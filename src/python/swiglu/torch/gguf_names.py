"""How llama.cpp's converter renames and reorders the tensors of a transformers model."""

from typing import Any

import numpy

# Each replaces its part of a name, in this order.
# fmt: off
NAMES = {
    "model.layers": "blk", "model.embed_tokens": "token_embd", "model.norm": "output_norm",
    "lm_head": "output", "input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm",
    "self_attn.o_": "attn_output_", "self_attn.": "attn_", "block_sparse_moe.": "mlp.",
    "mlp.router.": "mlp.gate.", "mlp.gate.": "ffn_gate_inp.",
    "mlp.experts.gate_up_proj": "ffn_gate_up_exps.weight",
    "mlp.experts.down_proj": "ffn_down_exps.weight",
    "mlp.gate_up_": "ffn_up_", "mlp.": "ffn_", "_proj": ""}
# fmt: on
INTERLEAVED = "llama", "mistral", "mixtral", "granite", "granitemoe"
# llama.cpp's architecture, for each of transformers' model types
ARCHITECTURES = {
    each: each for each in ("llama", "qwen2", "qwen3", "phi3", "granite", "granitemoe")
}
ARCHITECTURES |= {"mistral": "llama", "mixtral": "llama", "qwen3_moe": "qwen3moe"}


def gguf_name(name: str) -> str:
    for theirs, ours in NAMES.items():
        name = name.replace(theirs, ours)
    return name


def unfused_names(name: str) -> list[str]:
    """The experts' gate and up, which most files hold apart."""
    return [name.replace("gate_up", half) for half in ("gate", "up")]


def row_order(config: Any, name: str, rows: int) -> Any:
    """For each row in the file, its place in the model. None if they are the same."""
    if config.model_type not in INTERLEAVED or name.split(".")[-2] not in ("attn_q", "attn_k"):
        return None
    heads = config.num_attention_heads if "attn_q" in name else config.num_key_value_heads
    return numpy.arange(rows).reshape(heads, 2, -1).swapaxes(1, 2).flatten()
