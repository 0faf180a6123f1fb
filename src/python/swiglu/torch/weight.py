"""A tensor of floats whose values are kept in another type, such as a GGUF file's blocks.

Reading it decodes the rows that are read. The first write decodes it for good, and leaves the
blocks as they were.
"""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from .matrix import Matrix

aten = torch.ops.aten
CPU = torch.device("cpu")


class Store:
    """What a weight shares with its views, in place of a storage."""

    def __init__(self, runs: list[Matrix]) -> None:
        self.runs = runs  # of equal shapes, each following the one before
        self.written: Tensor | None = None
        self.lent: Callable[[], Tensor | None] = lambda: None

    def decode(self, start: int, stop: int) -> Tensor:
        """Gives that range of the values, as if they were flat."""
        rows, columns = self.runs[0].rows, self.runs[0].columns
        first, end = start // columns, -(-stop // columns)
        values = torch.empty(end - first, columns, dtype=torch.float32, device="cpu")
        for index in range(first // rows, -(-end // rows)):
            part = self.runs[index][max(first - index * rows, 0) : end - index * rows]
            part.decode(values[max(index * rows - first, 0) :])
        return values.view(-1)[start - first * columns : stop - first * columns]

    def whole(self) -> Tensor:
        """Gives one copy of all values, for as long as anyone holds it."""
        values = self.lent() if self.written is None else self.written
        if values is None:
            with torch.inference_mode(False):
                values = self.decode(0, sum(run.rows * run.columns for run in self.runs))
            self.lent = weakref.ref(values)
        return values

    def thaw(self) -> Tensor:
        self.written, self.runs = self.whole(), []
        return self.written


class Weight(Tensor):  # type: ignore[misc]
    __torch_function__ = torch._C._disabled_torch_function_impl
    store: Store

    def __new__(cls, store: Store, like: Tensor) -> Any:
        """It takes its shape, strides, offset and dtype from `like`."""
        layout = like.shape, like.stride(), like.storage_offset()
        # Inside, it is on "meta". Otherwise `plain.data = weight` would pass, and later crash.
        device = {"device": "meta", "dispatch_device": True}
        self = Tensor._make_wrapper_subclass(cls, *layout, dtype=like.dtype, **device)
        self.store = store
        return self

    @classmethod
    def around(cls, values: Tensor) -> Any:
        if not values.is_cpu:
            raise ValueError(f"a swiglu weight cannot go to {values.device}: call unswap first")
        store, length = Store([]), values.untyped_storage().nbytes() // values.itemsize
        store.written = values.detach().as_strided((length,), (1,), 0)
        return cls(store, values)

    def placed_in(self, flat: Tensor) -> Tensor:
        return flat.view(self.dtype).as_strided(self.shape, self.stride(), self.storage_offset())

    def outline(self) -> Tensor:
        """A tensor with this layout and no values."""
        return self.placed_in(torch.empty(self.end(), dtype=self.dtype, device="meta"))

    def end(self) -> int:
        last = sum((size - 1) * step for size, step in zip(self.shape, self.stride(), strict=True))
        return int(self.storage_offset() + (last + 1 if self.numel() else 0))

    def read(self) -> Tensor:
        if self.store.written is not None:
            return self.placed_in(self.store.written)
        values = self.store.decode(self.storage_offset(), self.end())
        return values.as_strided(self.shape, self.stride())

    def blocks(self) -> list[Matrix]:
        """Empty unless they hold exactly this tensor's rows."""
        runs = self.store.runs
        if not (runs and self.ndim and self.is_contiguous() and self.shape[-1] == runs[0].columns):
            return []
        return runs if self.numel() == len(runs) * runs[0].rows * runs[0].columns else []

    @classmethod
    def __torch_dispatch__(cls, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operation is torch.ops.prim.device.default:
            return CPU
        first: Any = args[0] if args else None
        kwargs = kwargs or {}
        if operation is aten.set_.source_Tensor and args[1] is first:  # as a parametrization does
            return first
        if torch.Tag.inplace_view in operation.tags and isinstance(first, cls):
            raise ValueError(f"a swiglu weight cannot take {operation} in place: clone it first")
        if operation is aten.view.dtype:
            first.store.thaw()
        if operation.is_view:
            with torch.inference_mode(first.is_inference()):
                views = operation(first.outline(), *args[1:], **kwargs)
                return tree_map_only(Tensor, lambda like: cls(first.store, like), views)
        if operation is aten.embedding.default and len(runs := blocks_of(first)) == 1:
            return look_up(runs[0], args[1])

        names = (each.name for each in operation._schema.arguments)
        given = dict(zip(names, args, strict=False)) | kwargs
        for each in operation._schema.arguments:
            if each.alias_info and each.alias_info.is_write:
                tree_map_only(cls, lambda weight: weight.store.thaw(), given.get(each.name))
        args, kwargs = tree_map_only(cls, cls.read, (args, kwargs))
        result = operation(*args, **kwargs)
        # Module.to() keeps parameters tied only if a cast gives the same kind of tensor.
        return cls.around(result) if operation is aten._to_copy.default else result

    # PyTorch does not dispatch what follows.

    @property
    def data(self) -> Tensor:
        return Tensor.data.__get__(self)

    @data.setter
    def data(self, values: Tensor) -> None:
        weight = values if isinstance(values, Weight) else Weight.around(values)
        Tensor.data.__set__(self, weight)
        self.store = weight.store

    def lend(self) -> Tensor:
        """Savers ask for an address. Its values last as long as this view, and not the model."""
        self.borrowed = self.store.whole()
        return self.placed_in(self.borrowed)

    def data_ptr(self) -> int:
        return int(self.lend().data_ptr())

    def untyped_storage(self) -> Any:
        return self.lend().untyped_storage()

    def numpy(self, **options: Any) -> Any:
        return self.placed_in(self.store.thaw()).numpy(**options)  # The array may be written to.

    def __dlpack__(self, **options: Any) -> Any:
        return self.placed_in(self.store.thaw()).__dlpack__(**options)

    def tolist(self) -> Any:
        return self.read().tolist()

    def __repr__(self) -> str:
        return f"swiglu weight of {self.read()!r}"

    def plain(self) -> Tensor:
        is_parameter = isinstance(self, nn.Parameter)
        return nn.Parameter(self.read(), self.requires_grad) if is_parameter else self.read()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.plain().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if self.store.written is not None:
            copy = self.read().clone()
        else:
            copy = Weight(memo.setdefault(id(self.store), Store(self.store.runs)), self)
        return nn.Parameter(copy, self.requires_grad) if isinstance(self, nn.Parameter) else copy


def frozen_weight(runs: list[Matrix], shape: tuple[int, ...]) -> Tensor:
    like = torch.empty(shape, dtype=torch.float32, device="meta")
    return nn.Parameter(Weight(Store(runs), like), requires_grad=False)


def blocks_of(tensor: Tensor) -> list[Matrix]:
    return tensor.blocks() if isinstance(tensor, Weight) else []


def matrices_of(tensor: Tensor, count: int) -> list[Matrix]:
    """Cuts the rows of any dense weight into equal matrices, and copies none."""
    runs = blocks_of(tensor)
    if not runs or count % len(runs):
        runs = [Matrix.of(tensor.read() if isinstance(tensor, Weight) else tensor)]
    return [matrix for run in runs for matrix in run.split(count // len(runs))]


def look_up(table: Matrix, ids: Tensor) -> Tensor:
    if len(strays := ids[(ids < 0) | (ids >= table.rows)]):
        raise IndexError(f"token {int(strays[0])} is not among the model's {table.rows}")
    return table[ids.flatten().numpy()].decode().view(*ids.shape, table.columns)
