"""The shared library, with the declarations that cffi reads from swiglu.h."""

import re
from pathlib import Path
from typing import Any

import cffi
import torch  # It also loads the OpenMP runtime that the library uses.

PACKAGE = Path(__file__).resolve().parents[1]
DIRECTIVES = r"(?ms)^#ifdef __cplusplus.*?^#endif|^#[^\n]*"

ffi = cffi.FFI()
ffi.cdef(re.sub(DIRECTIVES, "", (PACKAGE / "swiglu.h").read_text(encoding="utf-8")))
c = ffi.dlopen(str(PACKAGE / "libswiglu.so"))


def call(function: str, *arguments: Any) -> None:
    if getattr(c, f"swiglu_{function}")(*arguments) != c.SWIGLU_OK:
        raise ValueError(ffi.string(c.swiglu_last_error()).decode())


def size(function: str, *arguments: Any) -> int:
    answer = ffi.new("size_t *")
    call(function, *arguments, answer)
    return int(answer[0])


def new(struct: str, **fields: Any) -> Any:
    return ffi.new(f"swiglu_{struct} *", fields)


def constant(name: str) -> int:
    return int(getattr(c, f"SWIGLU_{name.upper()}"))


def pointer(tensor: torch.Tensor | None) -> Any:
    """The tensor must be dense, of the type that C expects, and outlive the call."""
    return ffi.cast("void *", 0 if tensor is None else tensor.data_ptr())
