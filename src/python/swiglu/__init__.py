"""The llama.cpp back end, which the `swiglu` command runs. PyTorch's side is `swiglu.torch`."""

from pathlib import Path

MODULE = Path(__file__).resolve().with_name("libggml-swiglu.so")
