#!/usr/bin/env python3
"""Draws llama.cpp's speed without and with the back end, from `swiglu check --json`."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Row = dict[str, Any]

SIDES = {"without": ("llama.cpp", "#B0B0B0"), "with": ("with swiglu", "#0072B2")}


def title_of(test: str) -> str:
    return f"Prompt of {test[2:]} tokens" if test.startswith("pp") else "Generation"


def draw_panel(axes: Axes, rows: list[Row], test: str) -> None:
    for offset, (side, (label, color)) in zip((-0.2, 0.2), SIDES.items(), strict=True):
        places = [place + offset for place in range(len(rows))]
        speeds = [row[side][test] for row in rows]
        bars = axes.barh(places, speeds, height=0.4, color=color, label=label)
    gains = [f"{row['with'][test] / row['without'][test]:.2f}×" for row in rows]
    axes.bar_label(bars, gains, padding=3, weight="bold")
    axes.set_title(title_of(test), loc="left", weight="bold")
    axes.set_xlabel("tokens a second")
    axes.margins(x=0.25)
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=4)
    axes.spines[["top", "right"]].set_visible(False)


def draw(rows: list[Row]) -> Figure:
    tests = [name for name in rows[0]["with"] if name.startswith(("pp", "tg"))]
    figure = Figure(figsize=(9, 1.2 + 0.25 * len(rows)), layout="constrained")
    panels = figure.subplots(1, len(tests), sharey=True, squeeze=False)[0]
    for axes, test in zip(panels, tests, strict=True):
        draw_panel(axes, rows, test)
    panels[0].set_yticks(range(len(rows)), [row["model"] for row in rows], parse_math=False)
    panels[0].invert_yaxis()
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    machine = f"{rows[0]['cpu'].strip()}, {rows[0]['threads']} threads"
    figure.suptitle(f"llama-bench on {machine}", fontsize=10, parse_math=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, help="one JSON line for each model to draw")
    parser.add_argument("picture", type=Path, help="an .svg or .png file to write")
    args = parser.parse_args()
    rcParams["font.size"] = 9
    rcParams["svg.fonttype"] = "none"  # text stays text, which keeps the file small
    rcParams["svg.hashsalt"] = "swiglu"  # the same report gives the same file
    try:
        rows = [json.loads(line) for line in args.report.read_bytes().splitlines() if line.strip()]
        figure = draw(rows)
    except (OSError, ValueError, LookupError, TypeError) as error:
        sys.exit(f"cannot read {args.report} as the output of swiglu check --json: {error!r}")
    try:
        figure.savefig(args.picture, dpi=110, metadata={"Date": None})
    except (OSError, ValueError) as error:
        sys.exit(f"cannot write {args.picture}: {error}")


if __name__ == "__main__":
    main()
