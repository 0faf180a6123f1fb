"""A 4-bit swiglu layer with LoRA adapters, as a function that PyTorch can differentiate.

The structures repeat those of swiglu.h, whose layout holds for one release.
"""

from __future__ import annotations

import ctypes
import weakref
from ctypes import byref, c_bool, c_float, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch

VERSION = b"0.2.0"
Q4_0, Q4_K = 2, 12


def structure(**fields: Any) -> Any:
    return type("structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


THREADS: dict[str, Any] = {"threads": c_int, "parallel_for": c_void_p, "pool": c_void_p}
Activation = structure(function=c_int, numbers=c_float * 5)
Config = structure(
    d_model=c_size_t, d_hidden=c_size_t, form=c_int, activation=Activation, gemm=c_int
)
Encoding = structure(
    type=c_int, rows=c_size_t, columns=c_size_t, values=c_void_p, importance=c_void_p, **THREADS
)
# fmt: off
Matrix = structure(
    data=c_void_p, type=c_int, row_stride_bytes=c_size_t, bias=c_void_p, bias_stride=c_size_t,
    scales=c_void_p, scales_stride=c_size_t, group_size=c_size_t, transposed=c_bool,
    scale=c_float, packed=c_void_p)
LayerDesc = structure(
    matrices=Matrix * 3, pack=c_bool, int8_activations=c_bool, bf16_activations=c_bool,
    normalize=c_bool, norm=structure(weight=c_void_p, epsilon=c_float), memory=c_void_p,
    memory_bytes=c_size_t, **THREADS, fast=c_bool)
Adapter = structure(a=c_void_p, b=c_void_p, rank=c_size_t, scale=c_float)
Batch = structure(
    tokens=c_size_t, x=c_void_p, y=c_void_p, x_stride=c_size_t, y_stride=c_size_t, **THREADS,
    workspace=c_void_p, workspace_bytes=c_size_t, saved=c_void_p, saved_bytes=c_size_t,
    monitor=c_void_p, accumulate=c_bool, scale=c_float, adapters=ctypes.POINTER(Adapter * 3))
LayerGrads = structure(
    dy=c_void_p, dx=c_void_p, adapters=c_void_p * 6, accumulate=c_bool, accumulate_dx=c_bool)
# fmt: on


class Library:
    def __init__(self, path: Path) -> None:
        self.functions = ctypes.CDLL(str(path.resolve()))
        self.functions.swiglu_version.restype = ctypes.c_char_p
        self.functions.swiglu_last_error.restype = ctypes.c_char_p
        if (version := self.functions.swiglu_version()) != VERSION:
            raise OSError(f"{path} is swiglu {version.decode()}, not {VERSION.decode()}")

    def call(self, name: str, *arguments: Any) -> None:
        if getattr(self.functions, f"swiglu_{name}")(*arguments) != 0:
            raise ValueError(self.functions.swiglu_last_error().decode())


def address(tensor: torch.Tensor) -> c_void_p:
    return c_void_p(tensor.data_ptr())


class Quantised:
    """A matrix in Q4_K, or in Q4_0 where its rows are no multiple of Q4_K's blocks."""

    def __init__(self, library: Library, weight: torch.Tensor) -> None:
        self.library = library
        self.rows, self.columns = weight.shape
        kind = Q4_0 if self.columns % 256 else Q4_K
        row_bytes = c_size_t()
        library.call("row_bytes", kind, c_size_t(self.columns), byref(row_bytes))
        self.data = torch.empty(self.rows * row_bytes.value, dtype=torch.uint8)
        values = weight.detach().float().contiguous()
        encoding = Encoding(kind, self.rows, self.columns, address(values))
        library.call("encode", byref(encoding), address(self.data), c_size_t(len(self.data)))
        self.view = Matrix(address(self.data), kind)

    def decoded(self) -> torch.Tensor:
        values = torch.empty(self.rows, self.columns)
        sizes = c_size_t(self.rows), c_size_t(self.columns)
        self.library.call("decode", byref(self.view), *sizes, address(values))
        return values


class FrozenFfn:
    """Packs gate, up and down. A call takes x, and then the A and B of each, all in f32."""

    def __init__(
        self, library: Library, matrices: list[Quantised], scale: float, fast: bool
    ) -> None:
        self.library, self.scale, self.layer = library, scale, c_void_p()
        config = Config(matrices[0].columns, matrices[0].rows)
        desc = LayerDesc(tuple(matrix.view for matrix in matrices), pack=True, fast=fast)
        library.call("layer_create", byref(config), byref(desc), byref(self.layer))
        weakref.finalize(self, library.functions.swiglu_layer_destroy, self.layer)

    def __call__(self, x: torch.Tensor, *adapters: torch.Tensor) -> torch.Tensor:
        return BothWays.apply(self, *(tensor.contiguous() for tensor in (x, *adapters)))

    def batch(self, x: torch.Tensor, *adapters: torch.Tensor) -> Any:
        pairs = zip(adapters[::2], adapters[1::2], strict=True)
        each = [Adapter(address(a), address(b), len(a), self.scale) for a, b in pairs]
        return Batch(
            tokens=x.numel() // x.shape[-1],
            x=address(x),
            threads=torch.get_num_threads(),
            adapters=ctypes.pointer((Adapter * 3)(*each)),
        )


class BothWays(torch.autograd.Function):  # type: ignore[misc]
    """Keeps only x for backward, which recomputes the rest."""

    @staticmethod
    def forward(context: Any, ffn: FrozenFfn, *inputs: torch.Tensor) -> torch.Tensor:
        context.ffn = ffn
        context.save_for_backward(*inputs)
        y = torch.empty_like(inputs[0])
        batch = ffn.batch(*inputs)
        batch.y = address(y)
        ffn.library.call("layer_run", ffn.layer, byref(batch))
        return y

    @staticmethod
    def backward(context: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        ffn, inputs, dy = context.ffn, context.saved_tensors, dy.contiguous()
        dx, *others = (torch.empty_like(tensor) for tensor in inputs)
        grads = LayerGrads(address(dy), address(dx), tuple(map(address, others)))
        ffn.library.call("layer_backward", ffn.layer, byref(ffn.batch(*inputs)), byref(grads))
        return None, dx, *others
