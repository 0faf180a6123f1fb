"""Finds the modules that the library can run, and gives them its forward."""

import inspect
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers.integrations.moe import _default_apply_gate

from . import forwards
from .adapters import is_ours, is_patched
from .forwards import Recipe
from .matrix import FLOATS
from .weight import Weight

FUNCTIONS = {
    "swish": nn.functional.silu,
    "gelu": nn.functional.gelu,
    "gelu_tanh": partial(nn.functional.gelu, approximate="tanh"),
    "relu": nn.functional.relu,
}
# What transformers says of the experts that are a plain gate, up and down.
PLAIN_EXPERTS = {
    "has_gate": True,
    "is_concatenated": True,
    "is_transposed": False,
    "has_bias": False,
    "has_post_expert_norm": False,
}


def is_experts(module: Any) -> bool:
    return hasattr(type(module), "_apply_gate")


def function_of(activation: Any) -> str:
    """Judges an activation by its values. Gives "" if the library lacks it."""
    if not isinstance(activation, nn.Module) or list(activation.parameters()):
        return ""
    x = torch.linspace(-4, 4, 81, dtype=torch.float64) ** 3
    y = activation(x.clone())
    return next((name for name, f in FUNCTIONS.items() if torch.allclose(y, f(x), atol=1e-7)), "")


def experts_function(name: str, experts: Any) -> str:
    oddities = [key for key, value in PLAIN_EXPERTS.items() if getattr(experts, key) != value]
    if type(experts)._apply_gate is not _default_apply_gate:
        oddities.append("_apply_gate")
    if not (function := function_of(getattr(experts, "act_fn", None))):
        oddities.append("act_fn")
    if oddities:
        kind = type(experts).__name__
        raise ValueError(f"swiglu cannot run {name}, a {kind}, for its {', '.join(oddities)}")
    return function


def mlp_recipe(mlp: Any) -> Recipe | None:
    """None unless the module equals one layer. Its linear layers must be swapped and exact."""
    children, projections = dict(mlp.named_children()), forwards.projections_of(mlp)
    others = [child for name, child in children.items() if name not in projections]
    if not (len(others) == 1 and len(children) == len(projections) + 1) or mlp._parameters:
        return None
    recipe = Recipe(False, function_of(others[0]), others[0])
    width = getattr(children[next(iter(projections))], "in_features", 0)
    if not (recipe.function and width and len(inspect.signature(mlp.forward).parameters) == 1):
        return None
    was_training, mlp.training = mlp.training, True  # to meet a dropout in its code
    with torch.random.fork_rng([]):
        x = torch.randn(2, width, dtype=torch.float32, generator=torch.Generator().manual_seed(0))
        x[1] *= 100  # Only large values reach a clamp.
        expected, actual = mlp.forward(x), forwards.run_fused(mlp, recipe, x)
    mlp.training = was_training
    if actual is None or getattr(expected, "shape", None) != actual.shape:
        return None
    # An output of zero proves nothing, and fails this.
    return recipe if ((actual - expected).norm(dim=1) < 1e-4 * expected.norm(dim=1)).all() else None


def check_module(name: str, module: Any) -> None:
    if is_patched(module):
        raise ValueError(f"swiglu cannot swap {name}, whose forward has been replaced already")
    for key, weight in module.named_parameters(name, recurse=False):
        if not (weight.is_cpu and weight.dtype in FLOATS):
            kind = f"{weight.dtype} on {weight.device}"
            raise ValueError(f"{key} is {kind}, but swiglu takes f32, f16 or bf16 on the CPU")


def restore_forwards(model: Any) -> None:
    for module in model.modules():
        if is_ours(vars(module).get("forward")):
            del module.forward
        for key in [key for key, hook in module._forward_pre_hooks.items() if is_ours(hook)]:
            del module._forward_pre_hooks[key]


@torch.no_grad()  # type: ignore[untyped-decorator]
def swap(model: Any, fast: bool = False) -> Any:
    """Runs the model's linear layers, MLPs and experts on swiglu, and returns the same model.

    Weights are read where they are. One that needs a gradient is left to PyTorch for that call.
    `fast` rounds activations and their gradients. A refused model is left as it was.
    """
    modules = {name: each for name, each in model.named_modules() if ".lora_" not in f".{name}"}
    linears = {name: each for name, each in modules.items() if type(each) is nn.Linear}
    mixtures = {name: each for name, each in modules.items() if is_experts(each)}
    if not linears and not mixtures:
        raise ValueError(f"{type(model).__name__} has no nn.Linear and no experts to swap")
    for name, module in (linears | mixtures).items():
        check_module(name, module)
    functions = {name: experts_function(name, each) for name, each in mixtures.items()}

    restore_forwards(model)
    for linear in linears.values():
        linear.forward = partial(forwards.run_linear, linear, Recipe(False))
    for module in modules.values():
        if "forward" not in vars(module) and (recipe := mlp_recipe(module)):
            module.forward = partial(forwards.run_mlp, module, recipe._replace(fast=fast))
    for linear in linears.values():
        linear.forward = partial(forwards.run_linear, linear, Recipe(fast))
    for name, experts in mixtures.items():
        recipe = Recipe(fast, functions[name], experts.act_fn)
        experts.forward = partial(forwards.run_experts, experts, recipe)
        block, _, attribute = name.replace(".base_layer", "").rpartition(".")
        if attribute:
            hook = partial(forwards.claim_experts, attribute, recipe)
            modules[block].register_forward_pre_hook(hook)
    return model


def unswap(model: Any) -> Any:
    """Gives the model back to PyTorch, with any blocks decoded to f32, and returns it."""
    restore_forwards(model)
    plain = {each: each.plain() for each in model.parameters() if isinstance(each, Weight)}
    for module in model.modules():
        for name, parameter in module._parameters.items():
            module._parameters[name] = plain.get(parameter, parameter)
    return model
