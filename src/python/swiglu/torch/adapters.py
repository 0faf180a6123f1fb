"""Takes PEFT's LoRA modules apart, where the library can run them inside a layer."""

from functools import partial
from typing import Any

from peft.tuners import lora
from peft.tuners.lora.layer import ParamWrapper
from torch import nn

from .layers import Adapter, Adapters


def is_ours(function: Any) -> bool:
    return isinstance(function, partial) and function.func.__module__ == f"{__package__}.forwards"


def is_patched(module: Any) -> bool:
    return "forward" in vars(module) and not is_ours(module.forward)


def is_watched(module: Any) -> bool:
    """Whether a hook or a patch would miss it if the module were passed over."""
    hooks = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"
    return is_patched(module) or any(
        getattr(module, each) or getattr(nn.modules.module, f"_global{each}") for each in hooks
    )


def plain_adapter(wrapper: Any, name: str) -> Adapter | None:
    a, b, dropout = wrapper.lora_A[name], wrapper.lora_B[name], wrapper.lora_dropout[name]
    drops = dropout.training and not isinstance(dropout, nn.Identity)
    is_variant = name in wrapper.lora_variant or wrapper.lora_bias[name]
    if drops or is_variant or is_watched(a) or is_watched(b) or wrapper.scaling[name] == 0:
        return None
    if type(wrapper) is lora.Linear:
        return Adapter(a.weight, b.weight, wrapper.scaling[name])
    b, a, scale = wrapper.get_delta_factors(name)
    return Adapter(a, b, scale)


def unwrap(module: Any) -> tuple[Any, Adapters]:
    """Gives the base module and each weight's active adapter. None leaves the work to PEFT."""
    adapters: Adapters = {}
    while type(module) in (lora.Linear, ParamWrapper):
        if module.merged and module.disable_adapters:
            return None, {}
        is_on = not (module.merged or module.disable_adapters)
        for name in (each for each in module.active_adapters if is_on and each in module.lora_A):
            weight = module.parameter_name if type(module) is ParamWrapper else "weight"
            if weight in adapters or not (adapter := plain_adapter(module, name)):
                return None, {}
            adapters[weight] = adapter
        if is_watched(module := module.base_layer):
            return None, {}
    return module, adapters


def by_role(adapter: Adapter, roles: tuple[str, ...]) -> Adapters:
    """A fused gate and up share A, and have half of B each."""
    halves = zip(roles, adapter.b.chunk(len(roles), dim=-2), strict=True)
    return {role: adapter._replace(b=b) for role, b in halves}
