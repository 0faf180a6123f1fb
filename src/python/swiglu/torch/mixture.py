"""A batch's chosen experts as one step of autograd."""

from typing import Any

import torch
from torch import Tensor

from .layers import (
    Adapters,
    Layer,
    call_in_workspace,
    dense,
    new_batch,
    new_gradients,
    pair_up,
    take_apart,
)
from .library import ffi, new, pointer
from .matrix import Matrix


def slice_pointer(stack: Tensor | None, index: int) -> Any:
    offset = 0 if stack is None else index * stack.stride(0)
    return ffi.cast("float *", pointer(stack)) + offset


class Mixture:
    def __init__(
        self, stacks: dict[str, list[Matrix]], chosen: Tensor, function: str, fast: bool
    ) -> None:
        self.count, self.fast = len(stacks["up"]), fast
        indices = chosen.unique().tolist()
        if indices[0] < 0 or indices[-1] >= self.count:
            raise IndexError(f"the router chose {indices}, but there are {self.count} experts")
        self.chosen = chosen.to(torch.int32).contiguous()
        self.layers = {
            index: Layer({role: stack[index] for role, stack in stacks.items()}, {}, function, fast)
            for index in indices
        }

    def call(
        self, function: str, x: Tensor, y: Any, shares: Tensor, adapters: Adapters, *rest: Any
    ) -> None:
        handles = ffi.new("swiglu_layer *[]", self.count)
        described = ffi.new("swiglu_adapters[]", self.count) if adapters else ffi.NULL
        for index, layer in self.layers.items():
            handles[index] = layer.handle
            for role, (a, b, scale) in adapters.items():
                halves = slice_pointer(a, index), slice_pointer(b, index)
                setattr(described[index], role, (*halves, a.shape[1], scale))
        experts = new("experts", layers=handles, count=self.count, adapters=described)
        experts.per_token, experts.chosen = self.chosen.shape[1], pointer(self.chosen)
        experts.weights = pointer(shares)
        call_in_workspace(function, experts, new_batch(x, y, self.fast), *rest)

    def apply(self, x: Tensor, shares: Tensor, adapters: Adapters, weights: list[Tensor]) -> Tensor:
        """The result is in f32. `weights` are the tensors that the experts borrow."""
        scales, halves = take_apart(adapters)
        return MixtureStep.apply(self, scales, weights, dense(x), dense(shares), *halves)


class MixtureStep(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, mixture: Mixture, scales: Any, weights: Any, *inputs: Tensor) -> Any:
        x, shares, *halves = inputs
        context.mixture, context.scales, y = mixture, scales, torch.empty_like(x)
        mixture.call("experts_run", x, y, shares, pair_up(scales, halves))
        context.save_for_backward(*inputs, *weights)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        mixture, scales, (x, shares, *halves) = (
            context.mixture,
            context.scales,
            context.saved_tensors,
        )
        dy, (dx, dshares, *dhalves) = dense(dy), new_gradients(context, x, shares, *halves)
        unchosen = [index for index in range(mixture.count) if index not in mixture.layers]
        for stack in (each for each in dhalves if each is not None):
            stack[unchosen] = 0
        pairs = {role: ffi.new("swiglu_adapter_grads[]", mixture.count) for role in scales}
        for role, (da, db, _) in pair_up(scales, dhalves).items():
            for index in mixture.layers:
                pairs[role][index] = slice_pointer(da, index), slice_pointer(db, index)
        grads = new("experts_grads", dy=pointer(dy), dx=pointer(dx), **pairs)
        grads.weights = pointer(dshares)
        mixture.call("experts_backward", x, None, shares, pair_up(scales, halves), grads)
        return None, None, None, dx, dshares, *dhalves
