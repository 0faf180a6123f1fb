"""Rows of weights in any of the library's types, wherever they lie."""

from dataclasses import dataclass
from typing import Any

import numpy
import torch

from .library import c, call, constant, ffi, new, pointer, size

FLOATS = {
    torch.float32: constant("f32"),
    torch.float16: constant("f16"),
    torch.bfloat16: constant("bf16"),
}
ROWS_AT_ONCE = 1024  # in f32 while encoding, since a whole output head would set the peak memory


@dataclass(eq=False)
class Reordered:
    """Rows that are gathered only when they are read. Their matrix must be packed."""

    data: Any
    order: Any

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, rows: Any) -> Any:
        return self.data[self.order[rows]]


@dataclass(eq=False)
class Matrix:
    type: int  # a swiglu_type, and so GGUF's id
    data: Any  # dense numpy bytes, a row of them for each row of weights; or Reordered
    columns: int
    packed: Any = None  # a copy in the library's layout, which is faster but cannot be read back

    @staticmethod
    def of(tensor: torch.Tensor) -> "Matrix":
        """Shares the tensor's memory if that is dense. Stacked matrices become one."""
        rows = tensor.detach().reshape(-1, tensor.shape[-1]).contiguous()
        return Matrix(FLOATS[rows.dtype], rows.view(torch.uint8).numpy(), rows.shape[1])

    @property
    def rows(self) -> int:
        return len(self.data)

    def __getitem__(self, rows: Any) -> "Matrix":
        return Matrix(self.type, self.data[rows], self.columns)

    def split(self, count: int) -> list["Matrix"]:
        if count == 1:
            return [self]
        rows = self.rows // count
        return [self[index * rows : (index + 1) * rows] for index in range(count)]

    def view(self) -> dict[str, Any]:
        """The fields of a swiglu_matrix."""
        if self.packed:
            return {"packed": self.packed}
        return {"data": ffi.from_buffer(self.data), "type": self.type}

    def pack(self) -> None:
        rows, handle = self[:], ffi.new("swiglu_linear **")
        desc = new("linear_desc", d_in=self.columns, d_out=self.rows, weight=rows.view(), pack=True)
        desc.threads = torch.get_num_threads()
        call("linear_create", desc, handle)
        self.packed = ffi.gc(handle[0], c.swiglu_linear_destroy)

    def decode(self, values: torch.Tensor | None = None) -> torch.Tensor:
        if values is None:
            values = torch.empty(self.rows, self.columns, dtype=torch.float32, device="cpu")
        if (rows := self[:]).rows:
            call("decode", new("matrix", **rows.view()), self.rows, self.columns, pointer(values))
        return values

    def encode(self, type_id: int) -> "Matrix":
        data = numpy.empty((self.rows, size("row_bytes", type_id, self.columns)), numpy.uint8)
        encoding = new("encoding", type=type_id, columns=self.columns)
        encoding.threads = torch.get_num_threads()
        for first in range(0, self.rows, ROWS_AT_ONCE):
            rows = slice(first, first + ROWS_AT_ONCE)
            values = self[rows].decode()
            encoding.rows, encoding.values = len(values), pointer(values)
            call("encode", encoding, ffi.from_buffer(data[rows]), data[rows].size)
        return Matrix(type_id, data, self.columns)
