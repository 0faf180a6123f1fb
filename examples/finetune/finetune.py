"""Fine-tunes LoRA adapters on a text file, with the model's matrices frozen in swiglu.

The last tenth of the text is held out. The result is an ordinary PEFT adapter.
"""

import argparse
import ctypes
import math
import platform
import sys
from pathlib import Path
from typing import Any

import torch
from loading import add_model_options, is_gguf, load_model, load_tokenizer
from peft import LoraConfig, get_peft_model
from tqdm import tqdm

FFN = ["gate_proj", "up_proj", "down_proj"]
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
SCALE = 2  # lora_alpha over the rank
MOST_HELD_OUT = 32  # sequences
M_MMAP_THRESHOLD = -3  # as in malloc.h


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("text", type=Path, help="a UTF-8 file")
    add("output", type=Path, help="a new or empty folder for the adapter")
    add("--steps", type=int, default=200, help="each takes one sequence")
    add("--length", type=int, default=256, help="tokens in a sequence")
    add("--rank", type=int, default=16, help="of each adapter")
    add("--learning-rate", type=float, default=3e-4, help="AdamW's")
    add("--attention", action="store_true", help="adapt attention too, and not only the FFNs")
    add_model_options(parser)
    options = parser.parse_args()
    for name, least in ("steps", 1), ("length", 2), ("rank", 1):
        if getattr(options, name) < least:
            parser.error(f"--{name} is {getattr(options, name)}, but must be at least {least}")
    if not 0 < options.learning_rate < math.inf:
        parser.error(f"--learning-rate is {options.learning_rate}, but must be positive and finite")
    if options.output.exists() and (options.output.is_file() or any(options.output.iterdir())):
        parser.error(f"{options.output} exists, and is not an empty folder")
    return options


def keep_tensors_off_the_heap() -> None:
    """In glibc's heap, freed activations leave holes that can outweigh the model."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**20)


def read_sequences(text: str, options: argparse.Namespace) -> tuple[torch.Tensor, torch.Tensor]:
    """Gives those to train on, and those that are held out."""
    tokens = load_tokenizer(options.model)(text, verbose=False).input_ids
    count = len(tokens) // options.length
    if count < 2:
        raise ValueError(
            f"{options.text} has {len(tokens)} tokens, but two sequences take {2 * options.length}"
        )
    sequences = torch.tensor(tokens[: count * options.length]).view(count, options.length)
    held_out = min(max(count // 10, 1), MOST_HELD_OUT)
    return sequences[:-held_out], sequences[-held_out:]


def add_adapters(model: Any, options: argparse.Namespace) -> Any:
    lora = LoraConfig(
        task_type="CAUSAL_LM",
        target_modules=FFN + ATTENTION if options.attention else FFN,
        r=options.rank,
        lora_alpha=SCALE * options.rank,
    )
    torch.manual_seed(0)
    return get_peft_model(model, lora)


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
    keep_tensors_off_the_heap()
    try:
        text = options.text.read_text(encoding="utf-8-sig")
        model = add_adapters(load_model(options), options)
        training, held_out = read_sequences(text, options)
        options.output.mkdir(parents=True, exist_ok=True)
        print(f"held-out loss before: {held_out_loss(model, held_out):.5f}", flush=True)
        train(model, training, options)
        if not math.isfinite(loss := held_out_loss(model, held_out)):
            raise ValueError(f"the held-out loss is {loss} after training: lower --learning-rate")
        model.save_pretrained(options.output, save_embedding_layers=False)
        if is_gguf(options.model):  # llama.cpp's converter needs a config, and the file has none.
            model.config.save_pretrained(options.output / "base")
        print(f"held-out loss after: {loss:.5f}")
    except UnicodeDecodeError as error:
        sys.exit(f"finetune.py: {options.text} is not UTF-8: {error}")
    except (OSError, ValueError) as error:
        sys.exit(f"finetune.py: {error}")


if __name__ == "__main__":
    main()
