"""Small checkpoints of every model type in transformers, with what its own FFN modules compute.

A model is built on the meta device from its default configuration. Only its FFNs get values, at
tiny sizes, and the rest of their blocks is saved beside them as zeros.
"""

import contextlib
import inspect
import itertools
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from torch import nn
from transformers.core_model_loading import revert_weight_conversion
from transformers.models.auto import modeling_auto

WIDTH, HIDDEN, EXPERTS, MOST_LAYERS = 16, 24, 2, 4
ROW_SCALES = [0.3, 1, 3, 10]  # small rows tell the two GELUs apart, and large ones reach clamps
ACTIVATIONS = ["relu", "quick_gelu", "gelu_new", "sigmoid", "silu", "gelu"]
MIXER = re.compile("attn|attention|mixer|mamba", re.IGNORECASE)
DEPTH = re.compile("(num_hidden|num|encoder|decoder)_layers|n_layers?|depth")
NEEDED_SIZE = re.compile("head_dim|.*_heads|n.*_experts.*|vocab_size|moe_.*_size|.*_length|top_k.*")


@dataclass
class Ffn:
    name: str
    module: Any
    ups: list[Any]  # empty for stacked experts
    down: Any
    width: int
    hidden: int


# ---- Configurations -----------------------------------------------------------------------------


def sections(config: Any) -> list[Any]:
    inner = [v for v in vars(config).values() if isinstance(v, transformers.PreTrainedConfig)]
    return [config, *itertools.chain.from_iterable(map(sections, inner))]


def change_activations(config: Any) -> bool:
    """Each key gets a value of its own, so that reading the wrong key or tower shows."""
    names, changed = itertools.cycle(ACTIVATIONS), False
    for section in sections(config):
        for key, value in list(vars(section).items()):
            if isinstance(value, str) and value in transformers.activations.ACT2CLS:
                setattr(section, key, next(name for name in names if name != value))
                changed = True
            elif re.search("mlp_multipliers|swiglu_limit(s|_list)", key):
                count = 2 if "multipliers" in key else section.num_hidden_layers
                setattr(section, key, [len(key) / 8 + i for i in range(count)])
    return changed


def flip_gating(config: Any) -> bool:
    changed = False
    for section in sections(config):
        for key, value in list(vars(section).items()):
            if isinstance(value, bool) and re.search("glu|gated_(mlp|act|ffn)", key):
                setattr(section, key, not value)
                changed = True
    return changed


VARIANTS = {"default": lambda _: True, "activations": change_activations, "gating": flip_gating}


def model_class(kind: str) -> Any:
    for title, names in vars(modeling_auto).items():
        if title.startswith("MODEL_") and title.endswith("_NAMES") and kind in names:
            name = names[kind]
            return getattr(transformers, name if isinstance(name, str) else name[0])
    raise LookupError("it is only a part of another model")


def build(kind: str, variant: str, shallow: bool) -> Any:
    config = transformers.AutoConfig.for_model(kind)
    if not VARIANTS[variant](config):
        return None
    for section in sections(config):
        for key, value in list(vars(section).items()):
            if shallow and isinstance(value, int) and DEPTH.fullmatch(key):
                setattr(section, key, min(value, MOST_LAYERS))
            elif not shallow and value is None and NEEDED_SIZE.fullmatch(key):
                setattr(section, key, 8)
    with torch.device("meta"):
        model = model_class(kind)(config)
    for section in sections(config):
        section._experts_implementation_internal = "eager"
    return model.eval()


# ---- Finding FFNs by their shapes, whatever their names -----------------------------------------


def sizes_of(linear: Any) -> tuple[int, int]:
    """(in, out)"""
    rows, columns = linear.weight.shape
    return (columns, rows) if isinstance(linear, nn.Linear) else (rows, columns)


def as_experts(name: str, module: Any) -> Ffn | None:
    stacks = [p for p in module.parameters() if p.dim() == 3]
    if len(stacks) not in (2, 3) or "Expert" not in type(module).__name__:
        return None
    sizes = set(stacks[-1].shape[1:])
    width = min(sizes & set(stacks[0].shape[1:]))
    width = getattr(module, "hidden_dim", getattr(module, "hidden_size", width))
    return Ffn(name, module, [], stacks[-1], width, max(sizes - {width}, default=width))


def as_dense(name: str, module: Any, linears: list[Any]) -> Ffn | None:
    for down in reversed(linears if len(linears) in (2, 3) else []):
        hidden, width = sizes_of(down)
        ups = [linear for linear in linears if linear is not down]
        fits = all(sizes_of(up) in ((width, hidden), (width, 2 * hidden)) for up in ups)
        if fits and down is not linears[0]:
            return Ffn(name, module, ups, down, width, hidden)
    return None


def find_ffns(name: str, module: Any, found: list[Ffn]) -> list[Any]:
    """Returns the linear layers below the module that belong to no FFN."""
    if isinstance(module, nn.Linear | transformers.pytorch_utils.Conv1D):
        return [module]
    linears = []
    for part, child in module.named_children():
        free = find_ffns(f"{name}{part}.", child, found)
        linears += [] if MIXER.search(part) or isinstance(child, nn.ModuleList) else free
    if isinstance(module, nn.ModuleList) or type(module).__name__.endswith("Attention"):
        return []
    ffn = as_experts(name, module) or as_dense(name, module, linears)
    found += [ffn] if ffn else []
    return [] if ffn else linears


def first_and_last_of_each_kind(ffns: list[Ffn]) -> list[Ffn]:
    kinds: dict[str, list[Ffn]] = {}
    for ffn in ffns:
        kinds.setdefault(re.sub(r"\d+\.", "", ffn.name), []).append(ffn)
    return [ffn for kind in kinds.values() for ffn in kind[:1] + kind[1:][-1:]]


# ---- Shrinking one, and running it --------------------------------------------------------------


def small_sizes(ffn: Ffn) -> dict[int, int]:
    """Sizes that were equal, or twice another, stay so."""
    ratio = ffn.hidden / ffn.width
    hidden = int(WIDTH * ratio) if ratio in (0.5, 1, 2) else HIDDEN
    return {2 * ffn.hidden: 2 * hidden, ffn.hidden: hidden, ffn.width: WIDTH}


def small_shape(shape: Any, sizes: dict[int, int]) -> list[int]:
    return [sizes.get(size, min(size, 3)) for size in shape]


def shrink(ffn: Ffn) -> None:
    sizes = small_sizes(ffn)
    for module in ffn.module.modules():
        for name, old in [*module._parameters.items(), *module._buffers.items()]:
            if old is None or not old.is_meta:
                continue
            shape = small_shape(old.shape, sizes)
            if not ffn.ups and old.dim() > 1:
                shape[0] = EXPERTS
            values = torch.randn(shape) / 4 + (len(shape) < 2 and "bias" not in name)
            wrap = nn.Parameter if name in module._parameters else torch.clone
            setattr(module, name, wrap(values.double()))
        for name, value in list(vars(module).items()):
            if name == "normalized_shape" and isinstance(value, tuple):
                module.normalized_shape = tuple(small_shape(value, sizes))
            elif name in ("num_experts", "num_local_experts"):
                setattr(module, name, EXPERTS)
            elif type(value) is int and value in sizes and value > 3:
                setattr(module, name, sizes[value])


def run_last_expert(ffn: Ffn, x: Any) -> Any:
    if len(inspect.signature(ffn.module.forward).parameters) == 1:
        return ffn.module(x.repeat(EXPERTS, 1))[-len(x) :]
    return ffn.module(x, torch.full((len(x), 1), EXPERTS - 1), torch.ones(len(x), 1).double())


def run_dense(ffn: Ffn, x: Any) -> list[Any]:
    """The right answers. An FFN is what lies after its norm and before its residual, so where the
    module holds more than that, its inside counts too."""
    inside, mixers = [], [m for n, m in ffn.module.named_children() if MIXER.search(n)]
    forward = inspect.signature(ffn.module.forward).parameters.values()
    needed = [p for p in forward if p.default is p.empty and p.kind == p.POSITIONAL_OR_KEYWORD]
    holds_more = mixers or any("Norm" in type(m).__name__ for m in ffn.module.modules())
    zeros = torch.zeros_like(x[None])
    if isinstance(ffn.module, nn.ModuleDict):
        return [nn.Sequential(*ffn.module.values())(x)]
    if not holds_more:
        y = ffn.module(x[None].clone(), *[zeros] * (len(needed) - 1))
        y = (y[0] if isinstance(y, tuple) else y).reshape(x.shape)
        return [y, y - x]

    def keep(_: Any, __: Any, y: Any) -> None:
        inside.append(y.reshape(x.shape).clone())

    for up in ffn.ups:
        up.register_forward_pre_hook(lambda *_: (x[None].clone(),))
    ffn.down.register_forward_hook(keep)
    for result, other in itertools.product([(zeros, None), zeros, (zeros,) * 3], [None, zeros]):
        for mixer in mixers:
            mixer.forward = lambda *_, result=result, **__: result
        with contextlib.suppress(Exception):  # another way of calling it may do
            ffn.module(x[None].clone(), *[other] * (len(needed) - 1))
        if inside:
            return inside[:1]
    # The block needs inputs that cannot be guessed, so its parts are called in turn.
    if hasattr(ffn.module, "intermediate"):
        return [ffn.down(ffn.module.intermediate(x))]
    activation = getattr(ffn.module, "activation_fn", None) or ffn.module.activation
    (up,) = ffn.ups
    return [ffn.down(activation(up(x))).reshape(x.shape)]


def answers(ffn: Ffn, x: Any) -> list[Any]:
    try:
        return run_dense(ffn, x) if ffn.ups else [run_last_expert(ffn, x)]
    except Exception:  # reported as having no reference
        return []


# ---- Saving -------------------------------------------------------------------------------------


def with_neighbours(model: Any, ffns: list[Ffn]) -> dict[str, Any]:
    tensors = {}
    for ffn in ffns:
        parent = re.sub(r"[^.]+\.$", "", ffn.name)
        block = ffn.name if re.search(r"\d\.$", ffn.name) or not parent else parent
        for name, value in model.get_submodule(block[:-1]).state_dict(prefix=block).items():
            if not value.is_meta:
                tensors[name] = value.float()
            elif value.dim() < 2 or name[len(block) :].count(".") < 2:
                tensors.setdefault(name, torch.zeros(small_shape(value.shape, small_sizes(ffn))))
    try:
        return dict(revert_weight_conversion(model, tensors))
    except Exception:  # a neighbour at these sizes cannot be rearranged
        return dict(revert_weight_conversion(model, {n: t for n, t in tensors.items() if t.any()}))


def save_cases(model: Any, folder: Path) -> list[dict[str, Any]]:
    found: list[Ffn] = []
    find_ffns("", model, found)
    ffns = first_and_last_of_each_kind(found)
    torch.manual_seed(1)
    x = (torch.randn(len(ROW_SCALES), WIDTH) * torch.tensor(ROW_SCALES)[:, None]).double()
    for ffn in ffns:
        shrink(ffn)
    tensors = {name: t.contiguous().clone() for name, t in with_neighbours(model, ffns).items()}
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(model.config.to_json_string())
    x.float().numpy().tofile(folder / "x.f32")

    # Saving renames and splits tensors, so an FFN's are known by their values.
    ends = {n: set(t.flatten()[[0, -1]].tolist()) for n, t in tensors.items() if t.dim() > 1}
    cases = []
    for ffn in ffns:
        weights = [up.weight for up in ffn.ups] or list(ffn.module.parameters())
        values = set(torch.cat([weight.flatten() for weight in weights]).tolist())
        cases.append(
            {
                "module": f"{ffn.name} {type(ffn.module).__name__}",
                "tensors": [name for name, pair in ends.items() if pair <= values],
                "expert": None if ffn.ups else EXPERTS - 1,
                "answers": [y.tolist() for y in answers(ffn, x)],
            }
        )
    return cases


def make_cases(kind: str, variant: str, folder: Path) -> None:
    """cases.json holds a list of FFNs, or why the model could not be built."""
    folder.mkdir(parents=True, exist_ok=True)
    cases: Any = None
    for shallow in (True, False):
        try:
            model = build(kind, variant, shallow)
            cases = save_cases(model, folder) if model else []
            break
        except Exception as error:  # many types have no usable default configuration
            cases = f"{type(error).__name__}: {error}"[:200]
    (folder / "cases.json").write_text(json.dumps(cases))


def make_all(root: Path) -> None:
    """An interrupted run goes on where it stopped."""
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    for kind, variant in itertools.product(transformers.CONFIG_MAPPING.keys(), VARIANTS):
        if not (root / kind / variant / "cases.json").exists():
            make_cases(kind, variant, root / kind / variant)
    (root / "complete").touch()
