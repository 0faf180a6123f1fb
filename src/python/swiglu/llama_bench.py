"""One run of llama-bench, with or without the module."""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from . import MODULE
from .preload import Preload

SIDES = {"without": None, "with": {}, "pack": {"SWIGLU_GGML_PACK": "1"}}


class Run(NamedTuple):
    speeds: dict[str, float]  # tokens a second, by llama-bench's name for the test
    costs: dict[str, float]
    machine: dict[str, Any]
    said: list[str]  # by the module


def name_of(row: dict[str, Any]) -> str:
    name = f"pp{row['n_prompt']}" if row["n_prompt"] else f"tg{row['n_gen']}"
    return f"{name} @ d{row['n_depth']}" if row.get("n_depth") else name


def title_of(test: str) -> str:
    title = re.sub(r"^pp", "prompt of ", re.sub(r"^tg\d+", "generation", test))
    return title.replace(" @ d", " after ")


def plain_environment() -> dict[str, str]:
    """Without the module, which a user may have set up for every program."""
    environment = {key: value for key, value in os.environ.items() if key != "SWIGLU_GGML_PACK"}
    if environment.get("GGML_BACKEND_PATH", "").endswith(MODULE.name):
        del environment["GGML_BACKEND_PATH"]
    preloads = re.split("[ :]", environment.get("LD_PRELOAD", ""))
    environment["LD_PRELOAD"] = " ".join(each for each in preloads if MODULE.name not in each)
    return environment


def run(command: list[str], side: str) -> Run:
    """The command's prompts start with one of a single token, which only loads the weights."""
    with tempfile.TemporaryDirectory(prefix="swiglu-") as folder, tempfile.TemporaryFile() as log:
        environment, variables = plain_environment(), SIDES[side]
        preload = Preload(Path(folder), environment)
        environment["SWIGLU_GGML_STATUS"] = str(preload.status)
        if variables is not None:
            environment.update(preload.variables, **variables)
        start, start_seconds, speeds, machine = time.perf_counter(), 0.0, {}, {}
        child = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log)
        assert child.stdout
        for row in (json.loads(line) for line in child.stdout if line.startswith(b"{")):
            start_seconds = start_seconds or time.perf_counter() - start
            machine = {"cpu": row["cpu_info"].strip(), "threads": row["n_threads"]}
            if row["n_prompt"] != 1:
                test = name_of(row)
                if test in speeds:
                    child.kill()
                    raise ValueError(f"{test} ran twice: give each of --flags one value")
                speeds[test] = row["avg_ts"]
                print(f"  {title_of(test)}: {speeds[test]:.1f} tokens/s", file=sys.stderr)
        _, status, usage = os.wait4(child.pid, 0)
        if status or not speeds:
            log.seek(0)
            raise OSError(f"{shlex.join(command)} failed:\n{log.read().decode(errors='replace')}")
        reason = preload.why_inactive()
        if variables is not None and reason:
            raise OSError(f"never active in {command[0]}: {reason}")
        if variables is None and not reason:
            raise OSError(f"{command[0]} loads the module by itself, so it cannot run without")
        costs = {"start_seconds": start_seconds, "peak_mb": usage.ru_maxrss * 1024 / 1e6}
        return Run(speeds, costs, machine, preload.lines())
