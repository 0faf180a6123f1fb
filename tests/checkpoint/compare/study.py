#!/usr/bin/env python3
"""Measures, on SmolLM2's real activations, which matrix suffers most from quantisation, what
calibration gains, and how sparse the hidden values are. See docs/numerics.md."""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers
from common import SMOLLM2, Array, Setup, download, relative_error
from logits import divergence

TOKENS = 1024
MATRICES = ("gate", "up", "down")
UNTIMED = ("--tokens", 1, "--seconds", 0, "--rounds", 1, "--rotate-mb", 0, "--only", "packed")


def read_ids(path: Path) -> Any:
    text = " ".join(path.read_text(encoding="utf-8-sig").split())
    ids = transformers.AutoTokenizer.from_pretrained(SMOLLM2)(text)["input_ids"]
    if len(ids) <= TOKENS:
        raise SystemExit(f"{path} has {len(ids)} tokens; it needs more than {TOKENS}")
    return torch.tensor([ids[: TOKENS + 1]])


def record_inputs(model: Any, ids: Any) -> list[Array]:
    """Without the first position, whose huge values would decide every norm alone."""
    rows: list[Array] = []
    hooks = [
        layer.mlp.register_forward_pre_hook(lambda _, x: rows.append(x[0][0, 1:].numpy()))
        for layer in model.model.layers
    ]
    model.model(ids)
    for hook in hooks:
        hook.remove()
    return rows


def spread(values: Any, style: str) -> str:
    return f"{np.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def report_errors(reports: list[Any]) -> None:
    groups = defaultdict(list)
    for report in reports:
        for row in report["quantisation"]:
            groups[row["type"], row["matrices"]].append(row)
    print("| type | quantised | error | calibrated | with int8 activations |\n" + "|---" * 5 + "|")
    for (kind, matrices), rows in groups.items():
        keys = ("error", "calibrated_error", "int8_error")
        medians = " | ".join(f"{np.median([row[key] for row in rows]):.2%}" for key in keys)
        print(f"| {kind} | {matrices} | {medians} |")
    errors = np.array([[row["error"] for row in groups["Q4_0", name]] for name in MATRICES])
    print("\nLayers where Q4_0 hurts this matrix most:")
    for index, name in enumerate(MATRICES):
        print(f"  {name}: {np.sum(errors.argmax(axis=0) == index)}")
    print(f"Gate's error over up's: {spread(errors[0] / errors[1], '.2f')}")
    for key in (("Q4_0", "gate+up+down"), ("Q4_K", "down")):
        gains = [1 - row["calibrated_error"] / row["error"] for row in groups[key]]
        print(f"Calibration lowers the error of {' '.join(key)} by {spread(gains, '.0%')}")


def report_whole_model(model: Any, ids: Any) -> None:
    """One matrix of every layer at once, with gguf-py's quantiser and PyTorch's arithmetic."""
    kind = gguf.GGMLQuantizationType.Q4_0
    expected = model(ids).logits[0].numpy()
    for name in MATRICES:
        weights = [getattr(layer.mlp, f"{name}_proj").weight for layer in model.model.layers]
        originals = [weight.data for weight in weights]
        for weight in weights:
            rounded = gguf.dequantize(gguf.quantize(weight.numpy(), kind), kind)
            weight.data = torch.from_numpy(rounded)
        drift = divergence(model(ids).logits[0].numpy(), expected)
        print(f"KL divergence with every {name} in Q4_0: {drift:.3f}")
        for weight, original in zip(weights, originals, strict=True):
            weight.data = original


def report_sparsity(model: Any, inputs: list[Array], reports: list[Any]) -> None:
    near_zero = [report["model_survey"][0]["hidden_near_zero"] for report in reports]
    figures = {"below 0.001, from the monitor": near_zero}
    for layer, rows in zip(model.model.layers, inputs, strict=True):
        mlp, x = layer.mlp, torch.from_numpy(rows)
        hidden = mlp.act_fn(mlp.gate_proj(x)) * mlp.up_proj(x)
        size, exact = hidden.abs(), mlp.down_proj(hidden).numpy()
        shares = {"exactly zero": size == 0}
        shares["below 1% of the token's largest"] = size < size.amax(1, keepdim=True) / 100
        for what, chosen in shares.items():
            figures.setdefault(what, []).append(float(chosen.float().mean()))
        for share in (0.25, 0.5, 0.75):
            y = mlp.down_proj(hidden * (size > size.quantile(share, 1, keepdim=True))).numpy()
            what = f"output error without each token's smallest {share:.0%}"
            figures.setdefault(what, []).append(relative_error(y, exact))
    print("\n| hidden values | median (range) |\n|---|---|")
    for what, values in figures.items():
        print(f"| {what} | {spread(values, '.1%')} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calibration", type=Path, help="a text to calibrate on")
    parser.add_argument("measurement", type=Path, help="another text, to measure on")
    parser.add_argument("--build", type=Path, default=Path("build"), help="the CMake build folder")
    arguments = parser.parse_args()
    setup, folder = Setup.at(arguments.build), download(SMOLLM2)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ids = read_ids(arguments.measurement)
    calibrating = record_inputs(model, read_ids(arguments.calibration))
    measuring = record_inputs(model, ids)
    reports = []
    for layer, halves in enumerate(zip(calibrating, measuring, strict=True)):
        rows = setup.raw_file("x.f32", np.concatenate(halves))
        reports.append(setup.bench(folder, "--layer", layer, "--input", rows, *UNTIMED))
    report_errors(reports)
    report_whole_model(model, ids)
    report_sparsity(model, measuring, reports)


if __name__ == "__main__":
    main()
