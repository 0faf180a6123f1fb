"""swiglu_experts_run against the expert blocks of transformers, with small random weights."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers
from common import Setup, random_rows, randomised, relative_error, run

D_MODEL, D_HIDDEN, EXPERTS, ACTIVE = 64, 96, 12, 3
TOKEN_COUNTS = (1, 3, 150)  # with few tokens, most experts get none
MXFP4 = gguf.GGMLQuantizationType.MXFP4


def new_model(kind: Any, **sizes: int) -> Any:
    config = kind(
        hidden_size=D_MODEL,
        num_experts_per_tok=ACTIVE,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        vocab_size=64,
        **sizes,
    )
    # Projections then have a deviation of 4, so that gpt-oss's clamps at 7 bite.
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager")
    return randomised(model, 0.5)


def compare_block(setup: Setup, what: str, path: Path, block: Any) -> None:
    router = block.router if hasattr(block, "router") else block.gate
    errors = []
    for tokens in TOKEN_COUNTS:
        x = random_rows(tokens, D_MODEL)
        rows = torch.from_numpy(x).double()
        result = block.double()(rows[None])
        expected = (result[0] if isinstance(result, tuple) else result)[0].numpy()
        _, weights, chosen = router(rows)
        if hasattr(block, "shared_expert"):
            chosen = torch.cat([torch.full((tokens, 1), EXPERTS), chosen], dim=1)
            weights = torch.cat([torch.sigmoid(block.shared_expert_gate(rows)), weights], dim=1)
        arrays = [
            setup.raw_file("x.f32", x),
            setup.raw_file("chosen.i32", chosen.int().numpy()),
            setup.raw_file("weights.f32", weights.float().numpy()),
        ]
        for way in ("borrow", "pack"):
            run(setup.build / "tests/run_experts", path, way, *arrays, setup.work / "y.f32")
            y = np.fromfile(setup.work / "y.f32", np.float32).reshape(x.shape)
            errors.append(relative_error(y, expected))
    setup.verdict(f"{what} against transformers", errors)


def save_as_mxfp4(experts: Any, path: Path) -> None:
    """As gpt-oss's GGUF files are: gate and up apart. The block keeps the rounded weights."""
    writer = gguf.GGUFWriter(path, "gpt-oss")
    for name, weight, bias in [
        ("gate", experts.gate_up_proj[..., 0::2], experts.gate_up_proj_bias[..., 0::2]),
        ("up", experts.gate_up_proj[..., 1::2], experts.gate_up_proj_bias[..., 1::2]),
        ("down", experts.down_proj, experts.down_proj_bias),
    ]:
        blocks = gguf.quantize(weight.mT.float().contiguous().numpy(), MXFP4)
        weight.mT.copy_(torch.from_numpy(gguf.dequantize(blocks, MXFP4)))
        writer.add_tensor(f"blk.0.ffn_{name}_exps.weight", blocks, raw_dtype=MXFP4)
        writer.add_tensor(f"blk.0.ffn_{name}_exps.bias", bias.float().contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def check_experts(setup: Setup) -> None:
    qwen = {"moe_intermediate_size": D_HIDDEN, "num_experts": EXPERTS}
    gpt_oss = new_model(
        transformers.GptOssConfig, intermediate_size=D_HIDDEN, num_local_experts=EXPERTS
    )
    for what, model in [
        ("Qwen3-MoE", new_model(transformers.Qwen3MoeConfig, **qwen, norm_topk_prob=True)),
        (
            "Qwen2-MoE with its shared expert",
            new_model(transformers.Qwen2MoeConfig, **qwen, shared_expert_intermediate_size=160),
        ),
        ("gpt-oss, interleaved", gpt_oss),
    ]:
        folder = setup.work / model.config.model_type
        model.save_pretrained(folder)
        compare_block(setup, what, folder, model.model.layers[0].mlp)

    block, path = gpt_oss.model.layers[0].mlp, setup.work / "gpt-oss.gguf"
    save_as_mxfp4(block.experts, path)
    compare_block(setup, "gpt-oss, MXFP4", path, block)
