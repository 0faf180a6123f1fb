#!/usr/bin/env python3
"""Runs swiglu-train, trains the same models in PyTorch, and compares the losses step for step.

A high learning rate makes training amplify rounding errors, so that PyTorch in f32 parts from
PyTorch in f64 too. Only calm runs can agree.
"""

import argparse
import csv
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

VOCABULARY, CONTEXT, EMBEDDING, BLOCKS, TOKENS = 256, 8, 12, 4, 256
D_MODEL = CONTEXT * EMBEDDING
MAX_TENSORS, HELD_OUT_WINDOWS = 259, 32768
Functions = dict[str, Callable[[torch.Tensor], torch.Tensor]]
GATED: Functions = {"swiglu": F.silu, "geglu": F.gelu, "reglu": F.relu, "glu": torch.sigmoid}
PLAIN: Functions = {"silu": F.silu, "gelu": F.gelu, "relu": F.relu}
WORD = 2**64


def split_mix(state: int, index: int) -> int:
    bits = (state + (index + 1) * 0x9E3779B97F4A7C15) % WORD
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % WORD
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % WORD
    return bits ^ bits >> 31


def truncated_normal(bits: int) -> float:
    uniform = float(np.float32((bits % 2**32 + 0.5) / 2**32))
    angle = (((bits >> 32) + 0.5) / 2**32 - 0.5) * math.pi
    z = math.sqrt(-2 * math.log(uniform)) * math.sin(angle)
    return z if abs(z) <= 3 else truncated_normal(split_mix(bits, 0))


class Model:
    def __init__(self, activations: list[str], seed: int) -> None:
        self.seed = seed
        self.tensors: list[torch.Tensor] = []
        self.embeddings = self.matrix(VOCABULARY, EMBEDDING)
        self.final_norm = self.add(torch.ones(D_MODEL))
        self.head = self.matrix(VOCABULARY, D_MODEL)
        self.blocks = []
        for name in activations:
            hidden = 8 * D_MODEL // 3 if name in GATED else 4 * D_MODEL
            norm = self.add(torch.ones(D_MODEL))
            gate = self.matrix(hidden if name in GATED else 0, D_MODEL)
            up, down = self.matrix(hidden, D_MODEL), self.matrix(D_MODEL, hidden)
            self.blocks.append((name, norm, gate, up, down))

    def add(self, tensor: torch.Tensor) -> torch.Tensor:
        self.tensors.append(tensor.requires_grad_())
        return tensor

    def matrix(self, rows: int, columns: int) -> torch.Tensor:
        """What swiglu_init_normal gives, to rounding."""
        stream = split_mix(self.seed * MAX_TENSORS + len(self.tensors), 0)
        values = [0.02 * truncated_normal(split_mix(stream, i)) for i in range(rows * columns)]
        return self.add(torch.tensor(values).reshape(rows, columns))

    def loss(self, text: torch.Tensor, starts: list[int]) -> torch.Tensor:
        windows = text[torch.tensor(starts)[:, None] + torch.arange(CONTEXT + 1)].long()
        x = F.embedding(windows[:, :CONTEXT], self.embeddings).flatten(1)
        for name, norm, gate, up, down in self.blocks:
            normed = F.rms_norm(x, (D_MODEL,), norm, 1e-5)
            u = F.linear(normed, up)
            hidden = GATED[name](F.linear(normed, gate)) * u if name in GATED else PLAIN[name](u)
            x = x + F.linear(hidden, down)
        logits = F.linear(F.rms_norm(x, (D_MODEL,), self.final_norm, 1e-5), self.head)
        return F.cross_entropy(logits, windows[:, CONTEXT])


def batches(length: int, state: int) -> Iterator[list[int]]:
    while True:
        starts = []
        for _ in range(TOKENS):
            state = (state * 6364136223846793005 + 1442695040888963407) % WORD
            starts.append((state >> 32) * (length - CONTEXT) >> 32)
        yield starts


def learning_rate(step: int, steps: int, peak: float) -> float:
    warmup = steps // 20
    if step <= warmup:
        return peak * step / warmup
    return peak * (1 + math.cos(math.pi * (step - warmup - 1) / (steps - warmup))) / 2


def train(name: str, args: argparse.Namespace) -> tuple[list[float], float]:
    """Gives each step's loss, and the held-out loss at the end."""
    text = torch.frombuffer(bytearray(args.text.read_bytes()), dtype=torch.uint8)
    split = len(text) - len(text) // 10
    model = Model(name.split(",") if "," in name else [name] * BLOCKS, args.seed)
    groups = [
        {"params": [t for t in model.tensors if t.dim() == 2], "weight_decay": 0.1},
        {"params": [t for t in model.tensors if t.dim() == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99))
    losses = []
    for step, starts in zip(range(1, args.steps + 1), batches(split, args.seed), strict=False):
        optimizer.zero_grad()
        loss = model.loss(text, starts)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.tensors, 1)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(step, args.steps, args.learning_rate)
        optimizer.step()
        losses.append(loss.item())

    available = len(text) - split - CONTEXT
    total = math.ceil(min(available, HELD_OUT_WINDOWS) / TOKENS) * TOKENS
    with torch.no_grad():
        held_out = model.loss(text, [split + i * available // total for i in range(total)])
    return losses, held_out.item()


def run_program(name: str, args: argparse.Namespace) -> tuple[list[float], float]:
    with tempfile.TemporaryDirectory() as folder:
        curves = Path(folder, "curves.csv")
        command = [args.program.absolute(), args.text, f"--activation={name}", f"--csv={curves}"]
        command += [f"--steps={args.steps}", f"--seed={args.seed}"]
        command += [f"--learning-rate={args.learning_rate}"]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            sys.exit(result.stderr)
        rows = list(csv.DictReader(curves.read_text().splitlines()))
    return [float(row["loss"]) for row in rows], float(rows[-1]["held_out_loss"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the path of swiglu-train")
    parser.add_argument("text", type=Path)
    parser.add_argument("--activation", action="append", help="as for swiglu-train")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--learning-rate", type=float, default=0.002)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tolerance", type=float, default=1e-4, help="in nats per byte")
    args = parser.parse_args()

    agree = True
    for name in args.activation or ["swiglu", "geglu", "gelu"]:
        ours, our_held_out = run_program(name, args)
        theirs, their_held_out = train(name, args)
        gaps = np.abs(np.array([*ours, our_held_out]) - np.array([*theirs, their_held_out]))
        agree &= bool(gaps.max() <= args.tolerance)
        print(
            f"{name}: over {args.steps} steps the losses differ by at most {gaps.max():.1e}; "
            f"held out {our_held_out:.6f}, and in PyTorch {their_held_out:.6f}"
        )
    print("They agree." if agree else f"They differ by more than {args.tolerance}.")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
