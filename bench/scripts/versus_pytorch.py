#!/usr/bin/env python3
"""Times swiglu's training step and SiLU against PyTorch's, alternating in one process."""

import argparse
import ctypes
import json
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from ctypes import c_char_p, c_double, c_int, c_size_t, c_void_p
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

Row = dict[str, Any]
Call = Callable[[], object]

STEPS = ["blas", "blas-recompute", "blas-products", "builtin", "builtin-recompute"]
STEPS += ["builtin-mixed"]
ROTATE_BYTES = 320_000_000
SAMPLE_SECONDS = 0.02
TOLERANCE = 1e-4
BF16_TOLERANCE = 2e-2


class Problem(ctypes.Structure):
    """The start of `struct problem` in training/step.h."""

    _fields_ = [
        *[(name, c_void_p) for name in ("weights", "grads", "x", "y", "dy", "dx")],
        *[(name, c_size_t) for name in ("d_model", "d_hidden", "parameters", "copies", "turn")],
    ]


def load_library(build: Path) -> ctypes.CDLL:
    path = build / "bench" / "swiglu-steps.so"
    if not path.exists():
        sys.exit(f"{path} is missing: build the project there, or name its directory with --build")
    # PyTorch brings a BLAS of its own, which must not answer the calls meant for OpenBLAS.
    library = ctypes.CDLL(str(path.resolve()), mode=os.RTLD_LOCAL | os.RTLD_DEEPBIND)
    signatures: dict[str, tuple[Any, list[Any]]] = {
        "new_problem": (c_void_p, [c_size_t] * 4),
        "free_problem": (None, [c_void_p]),
        "new_named_step": (c_void_p, [c_void_p, c_char_p, c_size_t, c_int]),
        "run_step": (None, [c_void_p]),
        "free_step": (None, [c_void_p]),
        "step_activation_bytes": (c_size_t, [c_void_p]),
        "sample_f32_peak": (c_double, [c_int]),
        "swiglu_silu": (None, [c_size_t, c_void_p, c_void_p]),
        "swiglu_isa": (c_char_p, []),
    }
    for name, (result, arguments) in signatures.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def view(address: int, *shape: int) -> torch.Tensor:
    floats = (ctypes.c_float * torch.Size(shape).numel()).from_address(address)
    return torch.frombuffer(floats, dtype=torch.float32).view(shape)


def split(problem: Problem, address: int) -> list[torch.Tensor]:
    """Gate, up and down of the copy that starts there."""
    gate, up, down = view(address, 3, problem.d_hidden, problem.d_model)
    return [gate, up, down.view(problem.d_model, problem.d_hidden)]


class TorchStep:
    """The usual eager layer, on the very arrays that swiglu's steps use."""

    def __init__(self, problem: Problem, tokens: int) -> None:
        self.problem = problem
        self.x = view(problem.x, tokens, problem.d_model).requires_grad_()
        self.dy = view(problem.dy, tokens, problem.d_model)
        starts = [problem.weights + 4 * i * problem.parameters for i in range(problem.copies)]
        self.copies = [[w.detach().requires_grad_() for w in split(problem, at)] for at in starts]

    def __call__(self, autocast: bool = False) -> list[torch.Tensor]:
        """Returns y, dx and the three weight gradients."""
        gate, up, down = self.copies[self.problem.turn % len(self.copies)]
        self.problem.turn += 1
        linear = functional.linear
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            y = linear(functional.silu(linear(self.x, gate)) * linear(self.x, up), down).float()
        return [y.detach(), *torch.autograd.grad(y, [self.x, gate, up, down], self.dy)]

    def activation_bytes(self) -> int:
        """The most that its allocator holds at once in a step, apart from the step's results."""
        with torch.profiler.profile(profile_memory=True) as profile:
            results = self()
        events = sorted(allocations(profile.profiler.kineto_results.experimental_event_tree()))
        last_at = {address: i for i, (_, address, _) in enumerate(events)}
        kept = {last_at[result.data_ptr()] for result in results}
        return max(accumulate(size for i, (_, _, size) in enumerate(events) if i not in kept))


def allocations(events: list[Any]) -> Iterator[tuple[int, int, int]]:
    """The time, address and size of each; a release has a negative size."""
    for event in events:
        if event.name == "[memory]":
            yield event.start_time_ns, event.extra_fields.ptr, event.extra_fields.alloc_size
        yield from allocations(event.children)


def check(name: str, actual: list[torch.Tensor], expected: list[torch.Tensor]) -> float:
    errors = [(a - e).norm() / e.norm() for a, e in zip(actual, expected, strict=True)]
    error = float(torch.stack(errors).max())
    if not error <= (BF16_TOLERANCE if name == "builtin-mixed" else TOLERANCE):
        sys.exit(f"{name} differs from PyTorch by {error:.2g}")
    return error


def step_error(name: str, problem: Problem, run: Call, expected: list[torch.Tensor]) -> float:
    shape = expected[0].shape
    outputs = [view(problem.y, *shape), view(problem.dx, *shape), *split(problem, problem.grads)]
    for output in outputs:
        output.fill_(float("nan"))
    problem.turn = 0
    run()
    return check(name, outputs, expected)


def time_calls(call: Call, count: int) -> float:
    if count > 1:
        call()  # wakes its threads, and outlasts the spinning of the last contender's
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def race(calls: dict[str, Call], rounds: int, each_round: Call = lambda: None) -> dict[str, Row]:
    counts = {name: 1 + int(SAMPLE_SECONDS / time_calls(call, 1)) for name, call in calls.items()}
    samples: dict[str, list[float]] = {name: [] for name in calls}
    shuffler = random.Random(1)
    for _ in range(rounds):
        each_round()
        for name in shuffler.sample(list(calls), len(calls)):
            samples[name].append(time_calls(calls[name], counts[name]))
    rows: dict[str, Row] = {}
    for name, times in samples.items():
        low, median, high = statistics.quantiles(times, n=4, method="inclusive")
        rows[name] = {"contender": name, "median_ms": 1e3 * median, "spread": (high - low) / median}
    for row in rows.values():
        row["speedup_over_pytorch"] = rows["pytorch"]["median_ms"] / row["median_ms"]
    return rows


def compare_steps(library: Any, problem: Problem, tokens: int, args: Any) -> list[Row]:
    address = ctypes.addressof(problem)
    made = {n: library.new_named_step(address, n.encode(), tokens, args.threads) for n in args.only}
    steps = {name: step for name, step in made.items() if step}
    theirs = TorchStep(problem, tokens)
    expected = theirs()
    calls: dict[str, Call] = {"pytorch": theirs}
    if args.autocast:
        calls["pytorch-autocast"] = partial(theirs, autocast=True)
    facts: dict[str, Row] = {"pytorch": {"activation_bytes": theirs.activation_bytes()}}
    for name, step in steps.items():
        calls[name] = partial(library.run_step, step)
        if name != "blas-products":
            facts[name] = {
                "error": step_error(name, problem, calls[name], expected),
                "activation_bytes": library.step_activation_bytes(step),
            }

    peaks: list[float] = []
    rows = race(calls, args.rounds, lambda: peaks.append(library.sample_f32_peak(args.threads)))
    for name, row in rows.items():
        row.update(facts.get(name, {}), d_model=problem.d_model, d_hidden=problem.d_hidden)
        flops = 6 * tokens * problem.parameters / (row["median_ms"] / 1e3)
        row.update(tokens=tokens, gflops=flops / 1e9)
        row["share_of_peak"] = flops / statistics.median(peaks)
        if name in facts:
            row["memory_over_pytorch"] = (
                row["activation_bytes"] / facts["pytorch"]["activation_bytes"]
            )
    for step in steps.values():
        library.free_step(step)
    return list(rows.values())


def compare_silu(library: Any, rounds: int) -> list[Row]:
    """One thread, on enough elements to hide the cost of a call from Python, yet in L2."""
    elements = 1 << 16
    x = 2 * torch.randn(elements, generator=torch.Generator().manual_seed(1))
    y = torch.empty_like(x)
    ours = partial(library.swiglu_silu, elements, x.data_ptr(), y.data_ptr())
    ours()
    check("silu", [y], [functional.silu(x)])
    torch.set_num_threads(1)
    theirs = partial(torch.ops.aten.silu.out, x, out=y)
    rows = race({"pytorch": theirs, "swiglu": ours}, 3 * rounds).values()
    return [{**row, "ns_per_element": 1e6 * row["median_ms"] / elements} for row in rows]


def format_step(row: Row) -> str:
    text = (
        f"{row['tokens']:6}  {row['contender']:17} {row['median_ms']:9.2f} {row['spread']:7.1%}"
        f" {row['gflops']:8.0f} {row['share_of_peak']:8.0%} {row['speedup_over_pytorch']:8.2f}x"
    )
    if "activation_bytes" in row:
        text += f" {row['activation_bytes'] / 1e6:8.1f} {row['memory_over_pytorch']:11.1%}"
    return text


def count(text: str, least: int = 1) -> int:
    if not text.strip().isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of at least {least}")
    return int(text)


def counts(text: str) -> list[int]:
    return [count(item) for item in text.split(",")]


def shapes(text: str) -> list[tuple[int, int]]:
    pairs = [item.split("x") for item in text.split(",")]
    return [(count(d_model), count(d_hidden)) for d_model, d_hidden in pairs]


def step_names(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(STEPS):
        raise argparse.ArgumentTypeError(f"'{min(unknown)}' is not one of {', '.join(STEPS)}")
    return text.split(",")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--build", type=Path, default="build", help="the CMake build directory")
    add("--shapes", type=shapes, default="576x1536,2048x8192", help="d_model x d_hidden")
    add("--tokens", type=counts, default="64,512,4096", help="batch sizes")
    add("--only", type=step_names, default=",".join(STEPS), help="PyTorch's rivals")
    add("--autocast", action="store_true", help="PyTorch in bf16 too; slow on most CPUs")
    add("--threads", type=count, default=torch.get_num_threads(), help="for both sides")
    add("--rounds", type=partial(count, least=2), default=5, help="samples of each contender")
    add("--json", action="store_true", help="JSON on stdout; the tables move to stderr")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # silences PyTorch's profiler
    library = load_library(args.build)
    say = partial(print, file=sys.stderr if args.json else sys.stdout, flush=True)
    isa, capability = library.swiglu_isa().decode(), torch.backends.cpu.get_cpu_capability()
    say(f"swiglu on {isa}; PyTorch {torch.__version__} on {capability}; {args.threads} threads")

    silu = compare_silu(library, args.rounds)
    for row in silu:
        speed = f"{row['ns_per_element']:.3f} ns an element, {row['speedup_over_pytorch']:.2f}x"
        say(f"SiLU, one thread: {row['contender']:8} {speed}")

    torch.set_num_threads(args.threads)
    training: list[Row] = []
    for d_model, d_hidden in args.shapes:
        say(f"\nForward + backward: {d_model} x {d_hidden}")
        say(f"tokens  {'contender':25}ms  spread  GFLOP/s  of peak  speed-up  act. MB  of PyTorch")
        address = library.new_problem(d_model, d_hidden, max(args.tokens), ROTATE_BYTES)
        for tokens in args.tokens:
            rows = compare_steps(library, Problem.from_address(address), tokens, args)
            say("\n".join(map(format_step, rows)))
            training += rows
        library.free_problem(address)
    if args.json:
        machine = {"isa": isa, "threads": args.threads, "pytorch": torch.__version__}
        print(json.dumps({"machine": machine, "silu": silu, "training": training}, indent=2))


if __name__ == "__main__":
    main()
