"""Writes LoRA adapters for llama.cpp, whose own converter cannot read those of experts."""

from pathlib import Path
from typing import Any

import gguf
import torch
from peft import PeftModel
from peft.tuners import lora
from peft.tuners.lora.layer import ParamWrapper

from .adapters import by_role
from .gguf_names import ARCHITECTURES, gguf_name, row_order, unfused_names
from .layers import Adapter, Adapters

EXTRAS = "modules_to_save", "trainable_token_indices", "use_dora", "lora_bias", "layer_replication"


def adapters_of(model: Any) -> Adapters:
    """By the names of llama.cpp's tensors."""
    adapters: Adapters = {}
    if not isinstance(model, PeftModel) or len(model.active_adapters) != 1:
        raise ValueError("swiglu writes the adapter of a PEFT model, which must have one active")
    (name,) = model.active_adapters
    config = model.peft_config[name]
    if config.peft_type != "LORA":
        raise ValueError(f"llama.cpp takes LoRA, and not {config.peft_type}")
    for extra in EXTRAS:
        if getattr(config, extra):
            raise ValueError(f"llama.cpp takes no adapter with {extra}")
    if config.bias != "none" or config.init_lora_weights not in (True, False, "gaussian"):
        raise ValueError("llama.cpp takes no adapter whose bias or init changes the base model")
    for path, module in model.get_base_model().named_modules():
        if not isinstance(module, lora.LoraLayer) or name not in module.r:
            continue
        if type(module) is ParamWrapper and module.get_param().ndim == 3:
            b, a, scale = module.get_delta_factors(name)
            tensor = gguf_name(f"{path.replace('.base_layer', '')}.{module.parameter_name}")
            names = unfused_names(tensor) if "gate_up" in tensor else [tensor]
            adapters |= by_role(Adapter(a, b, scale), tuple(names))
        elif type(module) in (lora.Linear, ParamWrapper) and name not in module.lora_variant:
            if path == "lm_head" and model.config.tie_word_embeddings:
                raise ValueError("llama.cpp takes no adapter on a tied lm_head")
            a, b = module.lora_A[name].weight, module.lora_B[name].weight
            adapters[gguf_name(f"{path}.weight")] = Adapter(a, b, module.scaling[name])
        else:
            raise ValueError(f"swiglu cannot write the adapter of {path} for llama.cpp")
    if not adapters:
        raise ValueError("the model has no adapter left: write it before it is merged or unloaded")
    return adapters


@torch.no_grad()  # type: ignore[untyped-decorator]
def save_gguf_adapter(model: Any, path: str | Path) -> None:
    """Writes a PEFT model's active adapter, for llama.cpp's --lora."""
    if (model_type := model.config.model_type) not in ARCHITECTURES:
        raise ValueError(f"swiglu cannot write a {model_type}'s adapter: use llama.cpp's converter")
    unfinished = Path(f"{path}.part")
    writer = gguf.GGUFWriter(unfinished, ARCHITECTURES[model_type])
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 0)  # Each B is scaled already, as ranks may differ.
    for name, (a, b, scale) in adapters_of(model).items():
        if (order := row_order(model.config, name, len(b))) is not None:
            b = b[order]
        writer.add_tensor(f"{name}.lora_a", a.detach().float().contiguous().numpy())
        writer.add_tensor(f"{name}.lora_b", (b.float() * scale).contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.replace(path)
