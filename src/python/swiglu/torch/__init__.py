"""Runs the frozen matrices of a transformers model on swiglu, forward and backward."""

from .gguf_adapter import save_gguf_adapter
from .loading import load, load_tokenizer
from .losses import loss
from .swapping import swap, unswap

__all__ = ["load", "load_tokenizer", "loss", "save_gguf_adapter", "swap", "unswap"]
