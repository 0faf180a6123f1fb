#!/usr/bin/env python3
"""Draws the packed layer against the peers, from the output of `swiglu-bench --json`."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

Row = dict[str, Any]

# Okabe and Ito's colours, which colour-blind readers can tell apart.
FAMILIES = {
    "swiglu": ("swiglu, packed", "#0072B2"),
    "ik": ("ik_llama.cpp", "#E69F00"),
    "ggml": ("ggml", "#CC79A7"),
    "mkl": ("MKL", "#009E73"),
    "openblas": ("OpenBLAS", "#999999"),
}


def best_speeds(rows: list[Row], weight_type: str, tokens: int) -> dict[str, float]:
    """Tokens a second of each family's fastest contender."""
    speeds: dict[str, float] = {}
    for row in rows:
        if row.get("earlier"):
            continue
        if (row["type"], row["tokens"]) == (weight_type, tokens) and (row["peer"] or row["packed"]):
            family = row["contender"].split("-")[0] if row["peer"] else "swiglu"
            speeds[family] = max(speeds.get(family, 0), row["tokens_per_second"])
    return {family: speeds[family] for family in FAMILIES if family in speeds}


def draw_panel(axes: Axes, rows: list[Row], types: list[str], tokens: int) -> set[str]:
    """One batch size. Returns the families that it drew."""
    groups = [best_speeds(rows, weight_type, tokens) for weight_type in types]
    middles, top = [], 0
    for speeds in groups:
        middles.append(top + (len(speeds) - 1) / 2)
        best_peer = max((v for family, v in speeds.items() if family != "swiglu"), default=None)
        for family, speed in speeds.items():
            bars = axes.barh(top, speed, height=0.88, color=FAMILIES[family][1])
            if family == "swiglu" and best_peer:
                axes.bar_label(bars, [f"{speed / best_peer:.2f}×"], padding=3, weight="bold")
            top += 1
        top += 1
    axes.set_yticks(middles, types)
    axes.set_ylim(top - 1.2, -0.8)
    axes.margins(x=0.2)
    axes.set_title("1 token" if tokens == 1 else f"{tokens} tokens", loc="left", weight="bold")
    axes.set_xlabel("tokens a second")
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=4)
    axes.spines[["top", "right"]].set_visible(False)
    return {family for speeds in groups for family in speeds}


def draw(machine: Row, rows: list[Row], types: list[str], tokens: list[int]) -> Figure:
    bars = sum(len(best_speeds(rows, weight_type, tokens[0])) + 1 for weight_type in types)
    figure = Figure(figsize=(max(9, 3 * len(tokens)), 1.7 + 0.17 * bars), layout="constrained")
    drawn: set[str] = set()
    for place, batch in enumerate(tokens):
        axes = figure.add_subplot(1, len(tokens), place + 1)
        drawn |= draw_panel(axes, rows, types, batch)
        axes.tick_params(labelleft=place == 0)
    figure.suptitle(
        f"One {rows[0]['d_model']} × {rows[0]['d_hidden']} SwiGLU layer on {machine['cpu']}"
        f" ({machine['isa']}, {machine['threads']} threads). Labels: speed over the fastest peer",
        fontsize=10,
        parse_math=False,
    )
    keys = [Patch(label=label, color=color) for f, (label, color) in FAMILIES.items() if f in drawn]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    return figure


def choose(flag: str, asked: str | None, present: list[str]) -> list[str]:
    """The values that the flag names, in its order; without it, all that the report has."""
    known = {value.lower(): value for value in present}
    wanted = [value.strip().lower() for value in asked.split(",")] if asked else list(known)
    for value in wanted:
        if value not in known:
            sys.exit(f"{flag}: the report has no {value}, only {', '.join(known.values())}")
    return [known[value] for value in wanted]


def shape_of(row: Row) -> str:
    return f"{row['d_model']}x{row['d_hidden']}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("picture", type=Path, help="an .svg or .png file to write")
    parser.add_argument("--shape", help="such as 2048x8192; default: the report's first")
    parser.add_argument("--type", help="a comma list; default: all")
    parser.add_argument("--tokens", help="a comma list; default: all")
    args = parser.parse_args()
    try:
        report = json.loads(args.report.read_bytes())
    except (OSError, ValueError) as error:
        sys.exit(f"cannot read {args.report}: {error}")
    if not isinstance(report, dict) or not report.get("inference"):
        sys.exit(f"{args.report} has no rows of swiglu-bench's inference suite")

    shape = choose("--shape", args.shape, [shape_of(row) for row in report["inference"]])[0]
    rows = [row for row in report["inference"] if shape_of(row) == shape]
    types = choose("--type", args.type, [row["type"] for row in rows])
    tokens = choose("--tokens", args.tokens, [str(row["tokens"]) for row in rows])
    rcParams["font.size"] = 9
    rcParams["svg.hashsalt"] = "swiglu"  # the same report gives the same file
    figure = draw(report["machine"], rows, types, [int(value) for value in tokens])
    try:
        figure.savefig(args.picture, dpi=130, metadata={"Date": None})
    except (OSError, ValueError) as error:
        sys.exit(f"cannot write {args.picture}: {error}")


if __name__ == "__main__":
    main()
