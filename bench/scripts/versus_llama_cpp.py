#!/usr/bin/env python3
"""Runs llama-bench without and with the back end in turn, and prints one JSON line for each model.

Each run starts with a prompt of one token, which loads and packs the weights. The time until that
is done is `start_seconds`. Every figure is the median over the rounds.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

SHORT_PROMPT, SHORT_REPEATS = 64, 3


def command_for(args: argparse.Namespace, model: Path) -> list[str]:
    prompts = [1]
    for tokens in args.prompts:
        prompts += [tokens] * (SHORT_REPEATS if tokens <= SHORT_PROMPT else 1)
    return [
        *(str(args.llama_bench), "-m", str(model), "-t", str(args.threads), "-o", "jsonl"),
        *("-p", ",".join(map(str, prompts)), "-n", str(args.generate), "-r", "1", "--no-warmup"),
        *shlex.split(args.flags),
    ]


def run_once(command: list[str], module: Path | None) -> tuple[str, dict[str, float]]:
    """Returns the CPU's name and the figures."""
    environment = {k: v for k, v in os.environ.items() if k != "GGML_BACKEND_PATH"}
    if module:
        environment["GGML_BACKEND_PATH"] = str(module.resolve())
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        child = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log)
        assert child.stdout
        results = [(time.perf_counter() - start, json.loads(line)) for line in child.stdout]
        _, status, usage = os.wait4(child.pid, 0)
        log.seek(0)
        messages = log.read().decode(errors="replace")
    if status:
        sys.exit(f"{shlex.join(command)} failed:\n{messages}")
    start_seconds, first = results[0]
    if ("SWIGLU" in first["backends"]) != bool(module):
        sys.exit(f"the back end {'did not load' if module else 'is preloaded'}:\n{messages}")

    speeds: dict[str, list[float]] = {}
    for _, row in results[1:]:
        name = f"pp{row['n_prompt']}" if row["n_prompt"] else f"tg{row['n_gen']}"
        speeds.setdefault(name, []).append(row["avg_ts"])
    figures = {name: statistics.median(values) for name, values in speeds.items()}
    figures |= {"start_seconds": start_seconds, "peak_mb": usage.ru_maxrss * 1024 / 1e6}
    return first["cpu_info"].split(", ")[0], figures  # the module's device repeats the name


def compare(args: argparse.Namespace, model: Path) -> dict[str, Any]:
    row: dict[str, Any] = {"model": model.stem, "file_mb": model.stat().st_size / 1e6}
    runs: dict[str, list[dict[str, float]]] = {"without": [], "with": []}
    for _ in range(args.rounds):
        for side, module in (("without", None), ("with", args.module)):
            row["cpu"], figures = run_once(command_for(args, model), module)
            runs[side].append(figures)
    for side, rounds in runs.items():
        row[side] = {name: statistics.median(r[name] for r in rounds) for name in rounds[0]}
    return row | {"threads": args.threads}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench", type=Path)
    parser.add_argument("module", type=Path, help="libggml-swiglu.so")
    parser.add_argument("models", type=Path, nargs="+", help="GGUF files")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--prompts", type=int, nargs="*", default=[16, 512], help="their tokens")
    parser.add_argument("--generate", type=int, default=32, help="tokens; default: 32")
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    parser.add_argument("--flags", default="", help="more for llama-bench: --flags='-lm none'")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    try:
        for model in args.models:
            print(json.dumps(compare(args, model)), flush=True)
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
