#!/usr/bin/env python3
"""Runs swiglu-bench --model on the FFNs of every model type in transformers, and of every
architecture in llama.cpp, and fails if one comes out wrong in silence.

Wrong in silence is off by more than 2e-5, with exit status 0 and no warning. The cases take a few
minutes to make, and are kept in BUILD/sweep.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

# From the best to the worst, which is what a model counts as.
VERDICTS = ["not found", "right", "right, warned", "refused", "wrong, warned", "SILENTLY WRONG"]

# f32 gives 1e-6, or some times that where a row nearly cancels. The two GELUs differ by 2e-4.
TOLERANCE = 2e-5


def bench(program: Path, folder: Path, *flags: object) -> Any:
    command = [str(word) for word in (program, "--model", folder, "--threads", 1, *flags)]
    return subprocess.run(command, capture_output=True, check=False)


def error_of(output: bytes, answer: list[list[float]]) -> float:
    """Of the worst row."""
    expected = np.array(answer)
    actual = np.frombuffer(output, np.float32)
    if actual.size != expected.size:
        return np.inf
    differences = np.linalg.norm(actual.reshape(expected.shape) - expected, axis=1)
    return float(np.max(differences / np.maximum(np.linalg.norm(expected, axis=1), 1e-30)))


def judge(program: Path, folder: Path, case: Any, listed: list[Any]) -> tuple[str, str]:
    site = next((row for row in listed if row["up_tensor"] in case["tensors"]), None)
    if not site:
        return "not found", " ".join(case["tensors"][:2])
    flags = ["--layer", site["layer"], "--input", folder / "x.f32", "--output", "/dev/stdout"]
    if site["role"] != "dense":
        flags += ["--expert", "shared" if site["role"] == "shared" else case["expert"]]
    result = bench(program, folder, *flags)
    said = result.stderr.decode().replace(f"{folder}: ", "").strip()
    if result.returncode < 0:
        sys.exit(f"{program} crashed on {folder}")
    if result.returncode:
        return "refused", said
    error = min((error_of(result.stdout, answer) for answer in case["answers"]), default=np.inf)
    if error <= TOLERANCE:
        return ("right, warned" if said else "right"), said
    return ("wrong, warned" if said else "SILENTLY WRONG"), f"error {error:.2g} {said}"


def judge_all(program: Path, root: Path, shown: list[str]) -> bool:
    models: dict[str, list[str]] = {}
    ffns: Counter[str] = Counter()
    unbuilt = set()
    for path in sorted(root.glob("*/*/cases.json")):
        folder, cases = path.parent, json.loads(path.read_text())
        if isinstance(cases, str):
            unbuilt.add(folder.parent.name)
        if isinstance(cases, str) or not cases:
            continue
        listing = bench(program, folder, "--list", "--json").stdout or "{}"
        for case in cases:
            verdict, why = judge(program, folder, case, json.loads(listing).get("model_layers", []))
            models.setdefault(folder.parent.name, []).append(verdict)
            ffns[verdict] += 1
            if verdict in shown:
                print(f"{verdict}: {folder.relative_to(root)} {case['module']}: {why}")
    worst = Counter(max(verdicts, key=VERDICTS.index) for verdicts in models.values())
    print(f"\n{root.name}: {len(models)} with FFNs, {len(unbuilt - set(models))} not built")
    for verdict in VERDICTS:
        print(f"{verdict:>16}: {worst[verdict]:4} models, {ffns[verdict]:5} FFNs")
    return bool(models) and not ffns[VERDICTS[-1]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="the CMake build folder")
    parser.add_argument("--cases", type=Path, help="where they are kept; BUILD/sweep by default")
    parser.add_argument("--llama-cpp", type=Path, help="its source; without it, GGUF is left out")
    parser.add_argument("--show", action="append", choices=VERDICTS, default=VERDICTS[-1:])
    arguments = parser.parse_args()
    cases = arguments.cases or arguments.build / "sweep"
    program = arguments.build / "bin/swiglu-bench"
    if not program.exists():
        parser.error(f"there is no {program}; build first, or give --build")
    roots = [cases / "transformers"]
    if not (roots[0] / "complete").exists():
        import transformers_cases  # only now, since it takes long to import

        transformers_cases.make_all(roots[0])
    if arguments.llama_cpp:
        import llama_cpp_cases

        roots.append(cases / "llama.cpp")
        llama_cpp_cases.make_all(arguments.llama_cpp, roots[1])
    passed = [judge_all(program, root, arguments.show) for root in roots]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
