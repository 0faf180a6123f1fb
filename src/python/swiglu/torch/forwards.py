"""What swapped modules run in place of their own forward.

Each looks at its module as it is now. Whatever the library cannot do, such as the gradient of a
weight, goes to the module's own code.
"""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .adapters import by_role, is_watched, unwrap
from .layers import Adapter, Adapters, Layer
from .matrix import FLOATS, Matrix
from .mixture import Mixture
from .weight import Weight, matrices_of

ROLES = "gate", "up", "down"
Projections = dict[str, tuple[str, ...]]  # the roles of each
APART: Projections = {"gate_proj": ("gate",), "up_proj": ("up",), "down_proj": ("down",)}
FUSED: Projections = {"gate_up_proj": ("gate", "up"), "down_proj": ("down",)}


class Recipe(NamedTuple):
    fast: bool
    function: str = ""
    activation: Any = None  # the module that was found to be `function`


def is_floats(tensor: Any, kinds: tuple[type, ...] = (Tensor, nn.Parameter)) -> bool:
    is_dense = type(tensor) in kinds and tensor.layout == torch.strided and not tensor.is_nested
    return is_dense and tensor.is_cpu and tensor.dtype in FLOATS


def is_frozen(weight: Tensor) -> bool:
    is_trained = weight.requires_grad and torch.is_grad_enabled()
    return not is_trained and is_floats(weight, (Tensor, nn.Parameter, Weight))


def fits(x: Any, weight: Tensor) -> bool:
    return is_floats(x) and x.shape[-1:] == weight.shape[-1:]


def run_linear(linear: Any, recipe: Recipe, input: Tensor) -> Tensor:
    weight, bias = linear.weight, linear.bias
    if not (is_frozen(weight) and fits(input, weight)):
        return nn.functional.linear(input, weight, bias)
    y = Layer({"up": matrices_of(weight, 1)[0]}, {}, "", recipe.fast).apply(input, {}, [weight])
    return (y if bias is None else y + bias).to(input.dtype)


def projections_of(mlp: Any) -> Projections:
    return FUSED if "gate_up_proj" in mlp._modules else APART


def run_fused(mlp: Any, recipe: Recipe, x: Tensor) -> Tensor | None:
    matrices: dict[str, Matrix] = {}
    biases: dict[str, Tensor] = {}
    adapters: Adapters = {}
    weights: list[Tensor] = []
    if recipe.activation not in mlp.children() or any(map(is_watched, mlp.children())):
        return None
    for name, roles in projections_of(mlp).items():
        linear, own = unwrap(getattr(mlp, name))
        if type(linear) is not nn.Linear or not all(map(is_frozen, linear.parameters())):
            return None
        weights += linear.parameters()
        matrices |= dict(zip(roles, matrices_of(linear.weight, len(roles)), strict=True))
        if linear.bias is not None:
            biases |= dict(zip(roles, linear.bias.chunk(len(roles)), strict=True))
        if own:
            if set(own) != {"weight"} or not adapts(own["weight"], linear.weight):
                return None
            adapters |= by_role(own["weight"], roles)
    gate, up, down = ((matrices[role].rows, matrices[role].columns) for role in ROLES)
    if not (fits(x, weights[0]) and gate == up == down[::-1]):
        return None
    layer = Layer(matrices, biases, recipe.function, recipe.fast)
    return layer.apply(x, adapters, weights).to(x.dtype)


def adapts(adapter: Adapter, weight: Tensor) -> bool:
    (*stack, rows, columns), (a, b, _) = weight.shape, adapter
    shapes = (*stack, a.shape[-2], columns), (*stack, rows, a.shape[-2])
    return is_floats(a) and is_floats(b) and (a.shape, b.shape) == shapes


def run_mlp(mlp: Any, recipe: Recipe, *args: Any, **kwargs: Any) -> Tensor:
    y = run_fused(mlp, recipe, *args) if len(args) == 1 and not kwargs else None
    return type(mlp).forward(mlp, *args, **kwargs) if y is None else y


def run_mixture(module: Any, recipe: Recipe, x: Tensor, chosen: Tensor, shares: Tensor) -> Any:
    experts, own = unwrap(module)
    if experts is None or hasattr(experts, "base_layer"):
        return None
    weights = {name: getattr(experts, name) for name in FUSED}
    if not (
        experts.act_fn is recipe.activation
        and not is_watched(experts.act_fn)
        and all(map(is_frozen, weights.values()))
        and all(name in weights and adapts(own[name], weights[name]) for name in own)
        and fits(x, experts.gate_up_proj)
        and is_floats(shares)
        and x.ndim == chosen.ndim == 2
        and len(x) == len(chosen)
        and chosen.shape == shares.shape
        and chosen.numel()
    ):
        return None
    count = len(experts.down_proj)
    halves = matrices_of(experts.gate_up_proj, 2 * count)
    stacks = {
        "gate": halves[::2],
        "up": halves[1::2],
        "down": matrices_of(experts.down_proj, count),
    }
    adapters = {
        role: each for name in own for role, each in by_role(own[name], FUSED[name]).items()
    }
    mixture = Mixture(stacks, chosen, recipe.function, recipe.fast)
    return mixture.apply(x, shares, adapters, list(weights.values())).to(x.dtype)


def run_experts(experts: Any, recipe: Recipe, *args: Any, **kwargs: Any) -> Tensor:
    y = run_mixture(experts, recipe, *args) if len(args) == 3 and not kwargs else None
    return type(experts).forward(experts, *args, **kwargs) if y is None else y


def claim_experts(name: str, recipe: Recipe, block: Any, _: Any) -> None:
    """Runs before the block, as PEFT may have wrapped its experts since the swap.

    That wrapper's own forward would add the adapters to a copy of every expert's weights.
    """
    experts = getattr(block, name)
    if "forward" not in vars(experts):
        experts.forward = partial(run_experts, experts, recipe)
