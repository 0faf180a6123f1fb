"""The shared library, with the declarations that cffi reads from swiglu.h."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import cffi
import torch

HEADER = Path(__file__).resolve().parents[2] / "include" / "swiglu.h"
FLOAT_TYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
ROWS_AT_ONCE = 1024  # in f32 while encoding, since a whole output head would set the peak memory


class Matrix(NamedTuple):
    type: int  # a swiglu_type, and so GGUF's id
    data: torch.Tensor  # dense bytes, a row of them for each row of weights
    columns: int


def check_tensor(name: str, tensor: torch.Tensor) -> None:
    if not (tensor.is_cpu and tensor.layout == torch.strided and tensor.is_floating_point()):
        kind = f"{tensor.dtype}, {tensor.layout}, on {tensor.device}"
        raise ValueError(f"{name} is {kind}, but swiglu takes dense floats on the CPU")


class Library:
    def __init__(self, path: Path, header: Path = HEADER) -> None:
        source = header.read_text(encoding="utf-8")
        self.ffi = cffi.FFI()
        self.ffi.cdef(re.sub(r"(?ms)^#ifdef __cplusplus.*?^#endif|^#[^\n]*", "", source))
        self.c = self.ffi.dlopen(str(path.resolve()))
        version = self.ffi.string(self.c.swiglu_version()).decode()
        if f'#define SWIGLU_VERSION "{version}"' not in source:
            raise OSError(f"{path} is swiglu {version}, but {header} is of another version")

    def call(self, function: str, *arguments: Any) -> None:
        if getattr(self.c, f"swiglu_{function}")(*arguments) != self.c.SWIGLU_OK:
            raise ValueError(self.ffi.string(self.c.swiglu_last_error()).decode())

    def new(self, struct: str, **fields: Any) -> Any:
        return self.ffi.new(f"swiglu_{struct} *", fields)

    def constant(self, name: str) -> int:
        return int(getattr(self.c, f"SWIGLU_{name.upper()}"))

    def pointer(self, tensor: torch.Tensor | None) -> Any:
        """The tensor must be dense, of the type that C expects, and outlive the call."""
        return self.ffi.cast("void *", 0 if tensor is None else tensor.data_ptr())

    def create(self, kind: str, *descriptions: Any) -> Any:
        handle = self.ffi.new(f"swiglu_{kind} **")
        self.call(f"{kind}_create", *descriptions, handle)
        return self.ffi.gc(handle[0], getattr(self.c, f"swiglu_{kind}_destroy"))

    def row_bytes(self, type_id: int, columns: int) -> int:
        size = self.ffi.new("size_t *")
        self.call("row_bytes", type_id, columns, size)
        return int(size[0])

    def matrix(self, name: str, tensor: torch.Tensor) -> Matrix:
        """A vector becomes one row. Floats of a type that the library lacks become f32."""
        check_tensor(name, tensor)
        rows = tensor.detach().reshape(-1, tensor.shape[-1]).contiguous()
        rows = rows if rows.dtype in FLOAT_TYPES else rows.float()
        return Matrix(self.constant(FLOAT_TYPES[rows.dtype]), rows.view(torch.uint8), rows.shape[1])

    def decode(self, matrix: Matrix, rows: Any = slice(None)) -> torch.Tensor:
        data = matrix.data[rows]
        values = data.new_empty(len(data), matrix.columns, dtype=torch.float32)
        view = self.new("matrix", data=self.pointer(data), type=matrix.type)
        self.call("decode", view, *values.shape, self.pointer(values))
        return values

    def encode(self, matrix: Matrix, type_name: str) -> Matrix:
        """Q4_K becomes Q4_0 where a row is no multiple of its blocks of 256."""
        columns = matrix.columns
        type_id = self.constant("q4_0" if type_name == "q4_k" and columns % 256 else type_name)
        data = matrix.data.new_empty(len(matrix.data), self.row_bytes(type_id, columns))
        encoding = self.new("encoding", type=type_id, columns=columns)
        for index, part in enumerate(data.split(ROWS_AT_ONCE)):
            values = self.decode(matrix, slice(index * ROWS_AT_ONCE, (index + 1) * ROWS_AT_ONCE))
            encoding.rows, encoding.values = len(part), self.pointer(values)
            self.call("encode", encoding, self.pointer(part), part.numel())
        return Matrix(type_id, data, columns)
