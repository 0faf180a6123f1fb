"""Fine-tunes LoRA adapters on a text file, with the model's FFNs frozen in 4 bits in swiglu.

The last tenth of the text is held out. The result is an ordinary PEFT adapter.
"""

from __future__ import annotations

import argparse
import math
import sys
from pathlib import Path
from typing import Any

import torch
from frozen_ffn import FrozenFfn, Library, Quantised
from peft import LoraConfig, get_peft_model
from tqdm import tqdm
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

MATRICES = ["gate_proj", "up_proj", "down_proj"]
SCALE = 2  # lora_alpha over the rank
MOST_HELD_OUT = 32  # sequences


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("text", type=Path, help="a UTF-8 file")
    add("output", type=Path, help="a new or empty folder for the adapter")
    add("--library", type=Path, default="build/libswiglu.so", help="built with SWIGLU_SHARED")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="its name or its folder")
    add("--steps", type=int, default=200, help="each takes one sequence")
    add("--length", type=int, default=256, help="tokens in a sequence")
    add("--rank", type=int, default=16, help="of each adapter")
    add("--learning-rate", type=float, default=3e-4, help="AdamW's")
    add(
        "--engine",
        choices=["fast", "exact", "peft"],
        default="fast",
        help="swiglu with 8-bit or f32 activations, or PEFT on the same weights, decoded",
    )
    options = parser.parse_args()
    for name, least in ("steps", 1), ("length", 2), ("rank", 1):
        if getattr(options, name) < least:
            parser.error(f"--{name} is {getattr(options, name)}, but must be at least {least}")
    if not 0 < options.learning_rate < math.inf:
        parser.error(f"--learning-rate is {options.learning_rate}, but must be positive and finite")
    if options.output.exists() and (options.output.is_file() or any(options.output.iterdir())):
        parser.error(f"{options.output} exists, and is not an empty folder")
    return options


def read_sequences(options: argparse.Namespace) -> tuple[torch.Tensor, torch.Tensor]:
    """Gives those to train on, and those that are held out."""
    text = options.text.read_text(encoding="utf-8-sig")
    tokens = AutoTokenizer.from_pretrained(options.model)(text, verbose=False).input_ids
    count = len(tokens) // options.length
    if count < 2:
        raise ValueError(
            f"{options.text} has {len(tokens)} tokens, but two sequences take {2 * options.length}"
        )
    sequences = torch.tensor(tokens[: count * options.length]).view(count, options.length)
    held_out = min(max(count // 10, 1), MOST_HELD_OUT)
    return sequences[:-held_out], sequences[-held_out:]


def freeze_ffn(mlp: Any, library: Library, engine: str) -> None:
    """PEFT keeps the adapters, so that it can save them, and swiglu takes over the arithmetic."""
    wrapped = [getattr(mlp, name) for name in MATRICES]
    matrices = [Quantised(library, each.base_layer.weight) for each in wrapped]
    for each, matrix in zip(wrapped, matrices, strict=True):
        each.base_layer.weight.data = matrix.decoded() if engine == "peft" else torch.empty(0)
    if engine != "peft":
        ffn = FrozenFfn(library, matrices, SCALE, fast=engine == "fast")
        halves = [half["default"] for each in wrapped for half in (each.lora_A, each.lora_B)]
        mlp.forward = lambda x: ffn(x, *(half.weight for half in halves))


def load_model(options: argparse.Namespace, library: Library) -> Any:
    config = AutoConfig.from_pretrained(options.model)
    if config.model_type != "llama" or config.hidden_act != "silu" or config.mlp_bias:
        raise ValueError(f"{options.model} is not a Llama model with SwiGLU and no FFN biases")
    base = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    lora = LoraConfig(
        task_type="CAUSAL_LM",
        target_modules=MATRICES,
        r=options.rank,
        lora_alpha=SCALE * options.rank,
    )
    torch.manual_seed(0)
    model = get_peft_model(base, lora)
    for block in tqdm(base.model.layers, "Quantising"):
        freeze_ffn(block.mlp, library, options.engine)
    return model


def loss_on(model: Any, sequence: torch.Tensor) -> torch.Tensor:
    return model(input_ids=sequence[None], labels=sequence[None], use_cache=False).loss


def held_out_loss(model: Any, sequences: torch.Tensor) -> float:
    with torch.no_grad():
        losses = [float(loss_on(model, each)) for each in tqdm(sequences, "Held out", leave=False)]
    return sum(losses) / len(losses)


def train(model: Any, sequences: torch.Tensor, options: argparse.Namespace) -> None:
    parameters = [each for each in model.parameters() if each.requires_grad]
    optimiser = torch.optim.AdamW(parameters, lr=options.learning_rate)
    for step in tqdm(range(options.steps), "Training"):
        if step % len(sequences) == 0:
            sequences = sequences[torch.randperm(len(sequences))]
        loss = loss_on(model, sequences[step % len(sequences)])
        if not loss.isfinite():
            raise ValueError(f"the loss is {loss.item()} at step {step + 1}: lower --learning-rate")
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        tqdm.write(f"step {step + 1}: loss {loss.item():.5f}")


def main() -> None:
    options = parse_arguments()
    try:
        library = Library(options.library)
        training, held_out = read_sequences(options)
        options.output.mkdir(parents=True, exist_ok=True)
        model = load_model(options, library)
        print(f"held-out loss before: {held_out_loss(model, held_out):.5f}", flush=True)
        train(model, training, options)
        model.save_pretrained(options.output, save_embedding_layers=False)
        print(f"held-out loss after: {held_out_loss(model, held_out):.5f}")
    except UnicodeDecodeError as error:
        sys.exit(f"finetune.py: {options.text} is not UTF-8: {error}")
    except (OSError, ValueError) as error:
        sys.exit(f"finetune.py: {error}")


if __name__ == "__main__":
    main()
