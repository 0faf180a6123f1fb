"""Times the steps of examples/finetune on random tokens, on swiglu or on PyTorch's own weights.

Run it with examples/finetune on PYTHONPATH. It takes finetune.py's options too. Its last line is a
JSON object. One run measures one side, since the peak memory is the process's.
"""

import argparse
import itertools
import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import finetune
import swiglu.torch
import torch
from datasets import Dataset
from tokenizers import Tokenizer, models
from torch.optim.optimizer import register_optimizer_step_post_hook
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def megabytes(key: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0]) * 1024 / 1e6


def load(options: argparse.Namespace, pytorch: str | None) -> Any:
    if pytorch:
        return AutoModelForCausalLM.from_pretrained(options.model, dtype=DTYPES[pytorch])
    return swiglu.torch.load(options.model, options.engine == "fast", options.type)


def measure(options: argparse.Namespace, pytorch: str | None) -> dict[str, Any]:
    """The first step is not timed."""
    imports, ends = megabytes("VmRSS"), []
    model = load(options, pytorch)
    torch.manual_seed(0)
    ids = torch.randint(model.config.vocab_size, (options.steps * options.batch, options.length))
    padding = Tokenizer(models.WordLevel({"pad": 0}, "pad"))  # A random model has no tokenizer.
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=padding, eos_token="pad")
    data = Dataset.from_dict({"input_ids": ids.tolist()})
    trainer = finetune.make_trainer(model, tokenizer, data, options)
    trainer.args.save_strategy = "no"
    register_optimizer_step_post_hook(lambda *_: ends.append(time.perf_counter()))
    trainer.train()
    seconds = statistics.median(end - start for start, end in itertools.pairwise(ends))
    return {"step_seconds": seconds, "peak_mb": megabytes("VmHWM") - imports}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--pytorch", choices=DTYPES, help="train with PEFT alone, in this type")
    own, rest = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        options = finetune.parse_arguments(["random tokens", folder, "--steps", "4", *rest])
        if options.steps < 2 or options.engine == "peft":
            parser.error("--steps must be at least 2, and PEFT is measured with --pytorch")
        print(json.dumps(measure(options, own.pytorch)))


if __name__ == "__main__":
    main()
