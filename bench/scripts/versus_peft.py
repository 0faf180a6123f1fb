"""Measures examples/finetune against PyTorch on the original weights. It needs Linux.

Run it with examples/finetune on PYTHONPATH. Its last line is a JSON object.
"""

import argparse
import itertools
import json
import statistics
import time
from pathlib import Path
from typing import Any

import finetune
import torch
import transformers
from loading import add_model_options, load_model, load_tokenizer
from torch.optim.optimizer import register_optimizer_step_post_hook
from transformers import LlamaForCausalLM  # noqa: F401  It is imported lazily, so do it now.

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
ROUNDS = 3


def megabytes(key: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0]) * 1024 / 1e6


def original(options: argparse.Namespace) -> Any:
    dtype = DTYPES[options.pytorch]
    return transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype)


def measure_training(options: argparse.Namespace) -> dict[str, Any]:
    """One contender, since the peak is the process's. The first step is not timed."""
    imports, ends, losses = megabytes("VmRSS"), [], []
    if not options.pytorch:
        finetune.keep_tensors_off_the_heap()
    model = finetune.add_adapters((original if options.pytorch else load_model)(options), options)
    training, held_out = finetune.read_sequences(options.text.read_text("utf-8"), options)
    register_optimizer_step_post_hook(lambda *_: ends.append(time.perf_counter()))
    if options.loss:
        losses.append(finetune.held_out_loss(model, held_out))
    finetune.train(model, training, options)
    if options.loss:
        losses.append(finetune.held_out_loss(model, held_out))
    seconds = statistics.median(end - start for start, end in itertools.pairwise(ends))
    return {"step_seconds": seconds, "peak_mb": megabytes("VmHWM") - imports, "losses": losses}


def measure_generation(options: argparse.Namespace) -> dict[str, Any]:
    """Both contenders, in turns. The first round is not timed."""
    prompt = load_tokenizer(options.model)("The capital of France is", return_tensors="pt")
    models = {"swiglu": load_model(options), "pytorch": original(options)}
    rates: dict[str, list[float]] = {name: [] for name in models}
    for count in [2] + [options.generate] * ROUNDS:
        for name, model in models.items():
            start = time.perf_counter()
            model.generate(**prompt, min_new_tokens=count, max_new_tokens=count, do_sample=False)
            rates[name].append(count / (time.perf_counter() - start))
    return {f"{name}_tokens_per_second": each[1:] for name, each in rates.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--pytorch", choices=DTYPES, help="train with PEFT alone, or generate beside PyTorch")
    add("--generate", type=int, metavar="TOKENS", help="time generate(), and do not train")
    add("--text", type=Path, default="include/swiglu.h", help="to train on")
    add("--steps", type=int, default=20, help="at least 2")
    add("--loss", action="store_true", help="give the held-out loss before and after")
    add_model_options(parser)
    parser.set_defaults(length=256, rank=16, learning_rate=3e-4, attention=False)
    options = parser.parse_args()
    if options.steps < 2 or (options.generate and not options.pytorch):
        parser.error("--steps must be at least 2, and --generate needs --pytorch")
    print(json.dumps((measure_generation if options.generate else measure_training)(options)))


if __name__ == "__main__":
    main()
