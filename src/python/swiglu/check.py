"""Races your llama-bench without the module, with it, and with --pack."""

from __future__ import annotations

import argparse
import json
import shlex
import shutil
import sys
from pathlib import Path
from statistics import geometric_mean, median

from . import llama_bench
from .llama_bench import SIDES, Run, title_of

LABELS = {"without": "llama.cpp", "with": "swiglu", "pack": "--pack"}
LEAST_GAIN = 1.05  # Less than this comes and goes between runs.


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", type=Path, nargs="+", metavar="MODEL.gguf")
    add("--llama-bench", default="llama-bench", metavar="PROGRAM", help="if it is not on PATH")
    add("--prompts", type=int, nargs="+", default=[256], metavar="TOKENS", help="default: 256")
    add("--generate", type=int, default=32, metavar="TOKENS", help="default: 32")
    add("--depth", type=int, default=4096, help="tokens before the second tests; default: 4096")
    add("--threads", type=int, help="default: llama-bench's")
    add("--rounds", type=int, default=2, help="default: 2")
    add("--flags", default="", help="more for llama-bench, as in --flags='-fa 1'")
    add("--json", action="store_true", help="print one line of figures for each model")


def command_for(options: argparse.Namespace, model: Path) -> list[str]:
    command = [options.llama_bench, "-m", str(model), "-o", "jsonl", "-r", "1"]
    command += [
        "-p",
        ",".join(map(str, dict.fromkeys([1, *options.prompts]))),
        "-n",
        str(options.generate),
    ]
    command += ["-d", f"0,{options.depth}"] if options.depth else []
    command += ["-t", str(options.threads)] if options.threads is not None else []
    return command + shlex.split(options.flags)


def race(options: argparse.Namespace, model: Path) -> dict[str, list[Run]]:
    """The sides take turns, so that a change in the machine's load falls on all."""
    runs: dict[str, list[Run]] = {side: [] for side in SIDES}
    for index in range(1, options.rounds + 1):
        for side in "with", "without", "pack":  # An inactive module shows at the first run.
            progress = f"{model.name}, round {index} of {options.rounds}: {LABELS[side]}"
            print(progress, file=sys.stderr)
            runs[side].append(llama_bench.run(command_for(options, model), side))
    return runs


def medians(runs: list[Run]) -> dict[str, float]:
    figures = [{**run.speeds, **run.costs} for run in runs]
    return {name: median(each[name] for each in figures) for name in figures[0]}


def tests_won(winner: list[Run], loser: list[Run]) -> list[str]:
    """A win is large enough to matter, and holds between any two rounds."""
    return [
        title_of(test)
        for test in winner[0].speeds
        if medians(winner)[test] >= LEAST_GAIN * medians(loser)[test]
        and min(run.speeds[test] for run in winner) > max(run.speeds[test] for run in loser)
    ]


def verdict(ours: list[Run], theirs: list[Run]) -> str:
    won, lost = tests_won(ours, theirs), tests_won(theirs, ours)
    gain = geometric_mean(medians(ours)[test] / medians(theirs)[test] for test in ours[0].speeds)
    if won and lost:
        return f"is faster in {', '.join(won)}, but slower in {', '.join(lost)}"
    if won or lost:
        outcome = "pays" if won else "does not pay"
        return f"{outcome}: {gain:.2f} times the speed, on average"
    return "makes no clear difference"


def report(model: Path, runs: dict[str, list[Run]]) -> None:
    figures = {side: medians(each) for side, each in runs.items()}
    machine = runs["with"][0].machine
    print(f"\n{model.name} on {machine['cpu']}, {machine['threads']} threads")
    print(*runs["with"][0].said, sep="\n")
    print(f"\n{'tokens a second':28}" + "".join(f"{LABELS[side]:>12}" for side in SIDES))
    titles = {"start_seconds": "seconds to the first token", "peak_mb": "peak memory, MB"}
    for name in figures["with"]:
        cells = "".join(f"{figures[side][name]:12.1f}" for side in SIDES)
        print(f"{titles.get(name, title_of(name)):28}{cells}")
    print(f"\nAgainst llama.cpp alone, swiglu {verdict(runs['with'], runs['without'])}.")
    print(f"On top of that, --pack {verdict(runs['pack'], runs['with'])}.", flush=True)


def main(options: argparse.Namespace) -> None:
    for name, least in ("rounds", 1), ("generate", 0), ("depth", 0):
        if getattr(options, name) < least:
            raise ValueError(f"--{name} is {getattr(options, name)}, but must be at least {least}")
    if min(options.prompts) < 2:
        raise ValueError("each of --prompts must be at least 2")
    if not shutil.which(options.llama_bench):
        raise ValueError(f"cannot find the program {options.llama_bench}: give --llama-bench")
    for model in (each for each in options.models if "," in str(each)):
        raise ValueError(f"llama-bench would cut {model} at its comma: give a link to it")
    sizes = {model: model.stat().st_size for model in options.models}
    for model, size in sizes.items():
        runs = race(options, model)
        if options.json:
            row = {"model": model.stem, "file_mb": size / 1e6, **runs["with"][0].machine}
            print(json.dumps({**row, **{side: medians(runs[side]) for side in SIDES}}), flush=True)
        else:
            report(model, runs)
