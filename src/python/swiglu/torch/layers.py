"""The library's layers as steps of autograd.

A layer borrows its weights, and is made anew for each call. So it can never be out of date, and
a model holds nothing that cannot be copied or saved.
"""

import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .library import c, call, constant, ffi, new, pointer, size
from .matrix import FLOATS, Matrix

threads = threading.local()


class Adapter(NamedTuple):
    """For experts, A and B are stacks."""

    a: Tensor
    b: Tensor
    scale: float


Adapters = dict[str, Adapter]


def dense(tensor: Tensor) -> Tensor:
    return tensor.float().contiguous()


def take_apart(adapters: Adapters) -> tuple[dict[str, float], list[Tensor]]:
    """Autograd follows only the tensors that are arguments by themselves."""
    halves = [dense(half) for a, b, _ in adapters.values() for half in (a, b)]
    return {role: adapter.scale for role, adapter in adapters.items()}, halves


def pair_up(scales: dict[str, float], halves: Iterable[Any]) -> Adapters:
    rest = iter(halves)
    return {role: Adapter(next(rest), next(rest), scale) for role, scale in scales.items()}


def new_gradients(context: Any, *inputs: Tensor) -> list[Tensor | None]:
    """For the inputs of a step, which follow its layer, scales and weights."""
    pairs = zip(inputs, context.needs_input_grad[3:], strict=False)
    return [torch.empty_like(tensor) if is_needed else None for tensor, is_needed in pairs]


def new_batch(x: Tensor, y: Tensor | None, fast: bool) -> Any:
    batch = new("batch", tokens=x.shape[:-1].numel(), x=pointer(x), y=pointer(y))
    batch.threads, batch.mixed_precision = torch.get_num_threads(), fast
    return batch


def call_in_workspace(function: str, subject: Any, batch: Any, *rest: Any) -> None:
    """A thread keeps its workspace, since fresh pages can cost as much as the product."""
    needed = size(f"{function.removesuffix('_run')}_workspace_bytes", subject, batch)
    if needed > len(getattr(threads, "workspace", b"")):
        threads.workspace = ffi.new("char[]", needed)
    if needed:
        batch.workspace, batch.workspace_bytes = threads.workspace, len(threads.workspace)
    call(function, subject, batch, *rest)


class Layer:
    """A projection or an FFN. Its matrices, biases and adapters go by "gate", "up" and "down"."""

    def __init__(
        self, matrices: dict[str, Matrix], biases: dict[str, Tensor], function: str, fast: bool
    ) -> None:
        self.matrices, self.fast, up = matrices, fast, matrices["up"]
        self.biases = {role: dense(bias) for role, bias in biases.items()}
        self.is_ffn = "down" in matrices
        self.config = new("config", d_model=up.columns, d_hidden=up.rows)
        self.config.form = c.SWIGLU_GATED if self.is_ffn else c.SWIGLU_PROJECTION
        self.config.activation.function = constant(function) if self.is_ffn else 0
        self.d_in, self.d_out = up.columns, up.columns if self.is_ffn else up.rows

        desc = new("layer_desc", **{role: matrix.view() for role, matrix in matrices.items()})
        for role, bias in self.biases.items():
            getattr(desc, role).bias = pointer(bias)
        types = {matrix.type for matrix in matrices.values()}
        desc.int8_activations = fast and bool(types - set(FLOATS.values()))
        desc.bf16_activations = fast and c.SWIGLU_BF16 in types
        handle = ffi.new("swiglu_layer **")
        call("layer_create", self.config, desc, handle)
        self.handle = ffi.gc(handle[0], c.swiglu_layer_destroy)

    def new_saved(self, x: Tensor) -> Tensor | None:
        if not (self.is_ffn and x.numel()):
            return None
        length = size("saved_bytes", self.config, x.numel() // self.d_in)
        return x.new_empty(length, dtype=torch.uint8)

    def call(self, function: str, x: Tensor, y: Any, saved: Any, adapters: Any, *rest: Any) -> None:
        batch, described = new_batch(x, y, self.fast), new("adapters")
        for role, (a, b, scale) in adapters.items():
            setattr(described, role, (pointer(a), pointer(b), len(a), scale))
            batch.adapters = described
        if saved is not None:
            batch.saved, batch.saved_bytes = pointer(saved), len(saved)
        call_in_workspace(function, self.handle, batch, *rest)

    def run(self, x: Tensor, adapters: Adapters, saved: Tensor | None = None) -> Tensor:
        y = x.new_empty(*x.shape[:-1], self.d_out)
        self.call("layer_run", x, y, saved, adapters)
        return y

    def apply(self, x: Tensor, adapters: Adapters, weights: list[Tensor]) -> Tensor:
        """The result is in f32. `weights` are the tensors that the layer borrows."""
        x, (scales, halves) = dense(x), take_apart(adapters)
        if torch.is_grad_enabled() and any(each.requires_grad for each in (x, *halves)):
            return LayerStep.apply(self, scales, weights, x, *halves)
        return self.run(x, pair_up(scales, halves))


class LayerStep(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, layer: Layer, scales: Any, weights: Any, *inputs: Tensor) -> Tensor:
        x, *halves = inputs
        context.layer, context.scales, saved = layer, scales, layer.new_saved(x)
        y = layer.run(x, pair_up(scales, halves), saved)
        # The weights are there so that autograd notices a change to them before backward.
        context.save_for_backward(saved, x if layer.is_ffn else None, *halves, *weights)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        layer, scales, (saved, x, *halves) = context.layer, context.scales, context.saved_tensors
        if x is None:  # A projection does not read it.
            x = dy.new_empty(*dy.shape[:-1], layer.d_in)
        dy, (dx, *dhalves) = dense(dy), new_gradients(context, x, *halves)
        grads = new("layer_grads", dy=pointer(dy), dx=pointer(dx))
        for role, (da, db, _) in pair_up(scales, dhalves).items():
            setattr(grads, role, (pointer(da), pointer(db)))
        layer.call("layer_backward", x, None, saved, pair_up(scales, halves), grads)
        return None, None, None, dx, *dhalves
