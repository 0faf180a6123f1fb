"""Gives a transformers model's MLPs and other linear layers to swiglu, as frozen weights.

    swap(model, Library(Path("build/libswiglu.so")))

Each module keeps its class and its name, so generate() works as before, and PEFT can follow.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from library import Library, Matrix, check_tensor
from peft.tuners import lora
from torch import Tensor, nn

PROJECTIONS = {"gate": "gate_proj", "up": "up_proj", "down": "down_proj"}
ACTIVATIONS = {"silu": "swish", "gelu": "gelu", "gelu_pytorch_tanh": "gelu_tanh", "relu": "relu"}
SWAPPED = nn.Linear, nn.Embedding
Scales = dict[str, float]  # of the adapters, by their fields in swiglu_adapters


def as_f32(name: str, tensor: Tensor, *last_sizes: int) -> Tensor:
    check_tensor(name, tensor)
    if tensor.shape[-len(last_sizes) :] != last_sizes:
        raise ValueError(f"{name} has the shape {tuple(tensor.shape)}, not ending in {last_sizes}")
    return tensor.float().contiguous()


class Frozen:
    """A swiglu_linear or a swiglu_layer. Its tensors are x, and then each adapter's A and B."""

    def __init__(self, library: Library, name: str, kind: str, handle: Any, *widths: int) -> None:
        self.library, self.name, self.kind, self.handle = library, name, kind, handle
        self.d_in, self.d_out = widths

    def __call__(self, x: Tensor, scales: Scales | None = None, *halves: Tensor) -> Tensor:
        apply = BothWays.apply if torch.is_grad_enabled() else Frozen.run
        wide = as_f32(f"the input of {self.name}", x, self.d_in)
        return apply(self, scales or {}, wide, *halves).to(x.dtype)

    def pairs(self, scales: Scales, halves: list[Tensor]) -> dict[str, dict[str, Any]]:
        pointers = map(self.library.pointer, halves)
        return {field: {"a": next(pointers), "b": next(pointers)} for field in scales}

    def call(self, scales: Scales, tensors: Any, y: Tensor | None, *grads: Any) -> None:
        library, (x, *halves) = self.library, tensors
        batch = library.new("batch", x=library.pointer(x), y=library.pointer(y))
        batch.tokens, batch.threads = x.numel() // self.d_in, torch.get_num_threads()
        if scales:
            pairs = self.pairs(scales, halves)
            for field, a in zip(scales, halves[::2], strict=True):
                pairs[field].update(rank=len(a), scale=scales[field])
            adapters = library.new("adapters", **pairs)  # The name keeps it alive.
            batch.adapters = adapters
        library.call(f"{self.kind}_{'backward' if grads else 'run'}", self.handle, batch, *grads)

    def run(self, scales: Scales, *tensors: Tensor) -> Tensor:
        y = tensors[0].new_empty(*tensors[0].shape[:-1], self.d_out)
        self.call(scales, tensors, y)
        return y


class BothWays(torch.autograd.Function):  # type: ignore[misc]
    """Keeps only x for backward, which recomputes the rest."""

    @staticmethod
    def forward(context: Any, layer: Frozen, scales: Scales, *tensors: Tensor) -> Tensor:
        context.layer, context.scales = layer, scales
        context.save_for_backward(*tensors)
        return layer.run(scales, *tensors)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        layer, scales, tensors = context.layer, context.scales, context.saved_tensors
        dy, (dx, *dhalves) = dy.contiguous(), map(torch.empty_like, tensors)
        grads = layer.library.new("layer_grads", **layer.pairs(scales, dhalves))
        grads.dy, grads.dx = layer.library.pointer(dy), layer.library.pointer(dx)
        layer.call(scales, tensors, None, grads)
        return None, None, dx, *dhalves


def is_fusable(module: Any) -> bool:
    """Whether a projection is bare, or has one plain LoRA adapter that is switched on."""
    if module._forward_pre_hooks or module._forward_hooks:
        return False
    if type(module) is not lora.Linear or len(module.lora_A) != 1:
        return type(module) is nn.Linear
    (name,) = module.lora_A
    is_on = module.active_adapters == [name] and not module.disable_adapters
    drops = module.training and not isinstance(module.lora_dropout[name], nn.Identity)
    is_plain = not (drops or module.lora_variant or module.lora_bias[name])
    return is_on and is_plain and module.scaling[name] != 0


def run_mlp(mlp: Any, layer: Frozen, x: Tensor) -> Tensor:
    scales, halves = {}, []
    for field, attribute in PROJECTIONS.items():
        module = getattr(mlp, attribute)
        if not is_fusable(module):
            return type(mlp).forward(mlp, x)  # PEFT then works around our linear layers.
        for key in getattr(module, "lora_A", ()):
            name, rank = f"{layer.name}.{attribute}.lora", module.r[key]
            halves.append(as_f32(f"{name}_A", module.lora_A[key].weight, rank, module.in_features))
            halves.append(as_f32(f"{name}_B", module.lora_B[key].weight, module.out_features, rank))
            scales[field] = module.scaling[key]
    return layer(x, scales, *halves)


def fuse(library: Library, name: str, mlp: Any, activation: str, fast: bool) -> None:
    """Makes one layer of the MLP's three, which lend it their weights."""
    lenders = {field: getattr(mlp, each).forward for field, each in PROJECTIONS.items()}
    d_model, d_hidden = mlp.up_proj.in_features, mlp.up_proj.out_features
    config = library.new("config", d_model=d_model, d_hidden=d_hidden)
    config.activation.function = library.constant(activation)
    matrices = {field: {"packed": each.handle} for field, each in lenders.items()}
    handle = library.create("layer", config, library.new("layer_desc", fast=fast, **matrices))
    layer = Frozen(library, name, "layer", handle, d_model, d_model)

    x = torch.randn(2, d_model, dtype=torch.float32, generator=torch.Generator().manual_seed(0))
    x[1] *= 100  # Only large values reach a clamp.
    expected = mlp(x)
    error = float(((layer(x) - expected).norm(dim=1) / expected.norm(dim=1).clamp(1e-30)).max())
    # A last bit can tip a rounded hidden value by a step, which is 1/127 of its block's largest.
    if not error <= (1 / 127 if fast else 1e-4):
        raise ValueError(f"{name}, a {type(mlp).__name__}, is {error:.2%} off from swiglu's MLP")
    # The default argument keeps the lenders alive for as long as the layer.
    mlp.forward = lambda x, *, _lenders=lenders: run_mlp(mlp, layer, x)


def swap_linear(library: Library, name: str, linear: Any, matrix: Matrix, fast: bool) -> None:
    d_in, d_out = matrix.columns, len(matrix.data)
    bias = None if linear.bias is None else as_f32(f"{name}.bias", linear.bias, d_out)
    view = {"data": library.pointer(matrix.data), "type": matrix.type}
    desc = library.new("linear_desc", d_in=d_in, d_out=d_out, weight=view, pack=True, fast=fast)
    desc.weight.bias = library.pointer(bias)
    linear.forward = Frozen(library, name, "linear", library.create("linear", desc), d_in, d_out)


def swap_embedding(library: Library, table: Any, matrix: Matrix) -> None:
    """Rows are decoded as they are looked up, so most of a mapped file's are never read."""

    def look_up(ids: Tensor) -> Tensor:
        if (ids >= len(matrix.data)).any():
            raise ValueError(f"token {int(ids.max())} is beyond the model's {len(matrix.data)}")
        return library.decode(matrix, ids.flatten()).unflatten(0, ids.shape).to(table.weight.dtype)

    table.forward = look_up


def find_mlps(model: Any) -> tuple[dict[str, Any], str]:
    """Gives them by name, and their activation."""
    mlps = {name: each for name, each in model.named_modules() if name.endswith(".mlp")}
    activation = getattr(model.config, "hidden_activation", getattr(model.config, "hidden_act", ""))
    if hasattr(model, "peft_config"):
        raise ValueError("the model has adapters already: swap first, and add them afterwards")
    for name, mlp in mlps.items():
        owners = {key.rpartition(".")[0] for key, _ in mlp.named_parameters()}
        kinds = {each: type(mlp.get_submodule(each)) for each in owners}
        if kinds != dict.fromkeys(PROJECTIONS.values(), nn.Linear):
            raise ValueError(f"{name}, a {type(mlp).__name__}, is not a plain gate, up and down")
    if not mlps or activation not in ACTIVATIONS:
        raise ValueError(f"{type(model).__name__} has no `mlp` with one of {list(ACTIVATIONS)}")
    return mlps, ACTIVATIONS[activation]


def refuse_saving(*_: Any, **__: Any) -> NoReturn:
    raise ValueError("a swapped model no longer has its weights: save only its adapters, with PEFT")


def guard_against_saving(model: Any) -> None:
    """Saving would write empty tensors, perhaps over the model's only copy."""
    for each in model.modules():
        if hasattr(each, "save_pretrained"):
            each.save_pretrained = refuse_saving
    # PEFT picks its adapters out of the whole state.
    model.register_state_dict_pre_hook(lambda m, *_: hasattr(m, "peft_config") or refuse_saving())


@torch.no_grad()  # type: ignore[untyped-decorator]
def swap(
    model: Any, library: Library, fast: bool = False, read: Callable[[str], Matrix] | None = None
) -> None:
    """`fast` rounds activations. `read` gives a weight by its name, in place of the model's own.

    PyTorch's copies of the weights are dropped, so saving the whole model is refused.
    After a refusal, it still gives the right answers.
    """
    mlps, activation = find_mlps(model)
    read = read or (lambda name: library.matrix(name, model.get_parameter(name)))
    guard_against_saving(model)
    modules = {name: m for name, m in model.named_modules() if type(m) in SWAPPED}
    for name, module in modules.items():
        if type(module) is nn.Linear:
            swap_linear(library, name, module, read(f"{name}.weight"), fast)
        else:
            swap_embedding(library, module, read(f"{name}.weight"))
        module.weight = nn.Parameter(torch.empty(0, dtype=module.weight.dtype), False)
    for name, mlp in mlps.items():
        fuse(library, name, mlp, activation, fast)
