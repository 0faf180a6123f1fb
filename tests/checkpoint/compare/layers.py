"""Every FFN of whole checkpoints: safetensors against PyTorch, GGUF against gguf-py and NumPy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers
from common import (
    SMOLLM2,
    WAYS,
    Array,
    Setup,
    download,
    load,
    random_rows,
    randomised,
    relative_error,
)

ROWS = 19  # a whole tile of tokens and a part of one


def compare_modules(setup: Setup, what: str, path: Path, modules: list[Any]) -> None:
    listed = setup.bench(path, "--list")["model_layers"]
    assert [row["layer"] for row in listed] == list(range(len(modules))), listed
    errors = []
    for row, module in zip(listed, modules, strict=True):
        x = random_rows(ROWS, row["d_model"])
        expected = module(torch.from_numpy(x).double()).numpy()
        errors += [relative_error(setup.apply(path, row["layer"], x, *w), expected) for w in WAYS]
    setup.verdict(f"{what}, {len(modules)} FFNs against PyTorch", errors)


def check_saved(setup: Setup) -> None:
    """Small models as transformers saves them, in shards."""
    sizes = {"hidden_size": 64, "intermediate_size": 176, "num_hidden_layers": 3}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 64}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    gpt2 = transformers.GPT2Config(n_embd=64, n_layer=2, n_head=4, vocab_size=64, **tokens)
    dinov2 = transformers.Dinov2Config(
        hidden_size=48, num_hidden_layers=2, num_attention_heads=4, use_swiglu_ffn=True
    )
    for config, dtype in [
        (transformers.Phi3Config(**sizes, **tokens), torch.float32),
        (transformers.Phi3Config(**sizes, **tokens), torch.float16),
        (transformers.Gemma3TextConfig(**sizes, head_dim=16), torch.bfloat16),
        (gpt2, torch.float32),
        (dinov2, torch.float32),
    ]:
        model = randomised(transformers.AutoModel.from_config(config), 0.2).to(dtype)
        what = f"{config.model_type}-{str(dtype).removeprefix('torch.')}"
        model.save_pretrained(setup.work / what, max_shard_size="100KB")
        modules = [m for name, m in model.double().named_modules() if name.endswith(".mlp")]
        compare_modules(setup, what, setup.work / what, modules)


def check_t5(setup: Setup) -> None:
    folder = download("google/flan-t5-small")
    model = load(folder, transformers.AutoModelForSeq2SeqLM)
    blocks = [*model.encoder.block, *model.decoder.block]
    modules = [block.layer[-1].DenseReluDense.double() for block in blocks]
    compare_modules(setup, "flan-t5-small", folder / "model.safetensors", modules)


def check_smollm2(setup: Setup) -> None:
    folder = download(SMOLLM2)
    compare_modules(setup, "SmolLM2", folder, [layer.mlp for layer in load(folder).model.layers])


def rounded_to_int8(x: Array) -> Array:
    blocks = x.reshape(-1, 32)
    step = np.abs(blocks).max(axis=1, keepdims=True) / 127
    return np.reshape(np.rint(blocks / step) * step, x.shape)


def swiglu(weights: dict[str, Array], x: Array, prepare: Callable[[Array], Array]) -> Array:
    def project(name: str, rows: Array) -> Array:
        product = prepare(rows) @ weights[f"{name}.weight"].T
        return np.asarray(product + weights.get(f"{name}.bias", 0))

    gate = project("gate", x)
    return project("down", gate / (1 + np.exp(-gate)) * project("up", x))


def compare_gguf(setup: Setup, path: Path, most_layers: int = 1000) -> set[str]:
    layers: dict[int, dict[str, Array]] = {}
    types = set()
    for tensor in gguf.GGUFReader(path).tensors:
        block, _, name = tensor.name.partition(".ffn_")
        if name and not name.startswith("norm") and int(block.removeprefix("blk.")) < most_layers:
            values = gguf.dequantize(tensor.data, tensor.tensor_type)
            layers.setdefault(int(block.removeprefix("blk.")), {})[name] = values
            types.add(tensor.tensor_type.name)
    errors, int8_ratios = [], []
    for layer, weights in layers.items():
        x = random_rows(ROWS, weights["up.weight"].shape[1])
        expected = swiglu(weights, x.astype(np.float64), np.asarray)
        inherent = relative_error(swiglu(weights, x.astype(np.float64), rounded_to_int8), expected)
        for way in WAYS:
            errors.append(relative_error(setup.apply(path, layer, x, *way), expected))
            y = setup.apply(path, layer, x, *way, "--int8-activations")
            int8_ratios.append(relative_error(y, expected) / inherent)
    setup.verdict(f"{path.stem} ({' '.join(sorted(types))}), f32 activations", errors)
    setup.verdict(f"{path.stem}, int8 activations, error over NumPy's rounding", int8_ratios, 1.1)
    return types


def check_gguf(setup: Setup) -> None:
    types = set()
    for name in ("smollm2", "small"):
        for kind in ("Q8_0", "Q4_0", "Q4_K_M", "Q5_K_M"):
            types |= compare_gguf(setup, setup.gguf(name, kind))
    types |= compare_gguf(setup, setup.gguf("small", "Q4_1"))
    assert types >= {"Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"}, types
