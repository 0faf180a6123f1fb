"""Models the Arm kernels' inner loops in llvm-mca, and gives each one's share of the peak.

The model has no caches and no memory, so a share is an upper bound and not a measurement.
"""

import argparse
import heapq
import re
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CPUS = ("neoverse-n1", "neoverse-v2")
PEAK_FORMS = {
    "sdot": "sdot v{}.4s, v30.16b, v31.4b[0]",
    "smmla": "smmla v{}.4s, v30.16b, v31.16b",
    "fmla": "fmla v{}.4s, v30.4s, v31.s[0]",
}
# A kernel for many tokens is named after its type's form.
FORMS = {"Q8_0": "1080", "Q4_K": "1180", "Q6_K": "2040"}
# Each is a weight type, its unit, the kernel for many tokens, and the instruction that counts.
KERNELS = [
    *((name, "neon_dot", f"many_tokens_{form}", "sdot") for name, form in FORMS.items()),
    *((name, "neon_i8mm", f"many_tokens_{form}", "smmla") for name, form in FORMS.items()),
    *((name, "neon", f"float_tiles_{name}", "fmla") for name in ("F32", "BF16", "F16")),
]
ITERATIONS = 200

Block = list[str]


def output_of(command: list[str], text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def assembly_of(compiler: str, unit: str, weight_type: str, function: str) -> str:
    flags = "-S -o - -O2 -ffp-contract=off -fno-math-errno -march=armv8.2-a+dotprod+i8mm"
    paths = [f"-I{ROOT}/include", f"-I{ROOT}/src", f"{ROOT}/src/targets/{unit}.c"]
    text = output_of(
        [*shlex.split(compiler), *flags.split(), f"-DSWIGLU_TYPES={weight_type}", *paths]
    )
    return text.split(f"\n{function}:")[1].split(".cfi_endproc")[0]


def basic_blocks(assembly: str) -> tuple[list[Block], list[list[int]]]:
    """Gives the blocks, and the ones that can follow each."""
    blocks: list[Block] = [[]]
    labels = {}
    for line in (line.split("//")[0].strip() for line in assembly.splitlines()):
        if line.endswith(":"):
            labels[line[:-1]] = len(blocks)
            blocks.append([])
        elif line and line[0] not in ".#":
            blocks[-1].append(line)
            if line.split()[-1].startswith(".LBB") or re.search(r"\s\.L\d+$|^ret", line):
                blocks.append([])
    successors = []
    for index, block in enumerate(blocks):
        words = block[-1].split() if block else [""]
        falls_through = words[0] not in ("b", "ret") and index + 1 < len(blocks)
        jumps = [labels[words[-1]]] if words[-1] in labels else []
        successors.append(jumps + [index + 1] * falls_through)
    return blocks, successors


def shortest_loop(blocks: list[Block], successors: list[list[int]], start: int) -> Block:
    """The shortest way back to a block leaves out the prefetches, which are rare."""
    queue = [(0, index, blocks[start]) for index in successors[start]]
    seen = set()
    while queue:
        _, index, path = heapq.heappop(queue)
        if index == start:
            return path
        if index not in seen:
            seen.add(index)
            longer = path + blocks[index]
            for following in successors[index]:
                heapq.heappush(queue, (len(longer), following, longer))
    return []


def count(mnemonic: str, block: Block) -> int:
    return sum(line.split()[0] == mnemonic for line in block)


def widest_loop(assembly: str, mnemonic: str) -> Block:
    blocks, successors = basic_blocks(assembly)
    widest = max(range(len(blocks)), key=lambda index: count(mnemonic, blocks[index]))
    return shortest_loop(blocks, successors, widest)


def rate(mca: str, cpu: str, mnemonic: str, loop: Block) -> float:
    """Gives how many of the instruction finish in a cycle."""
    command = [mca, "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={ITERATIONS}"]
    report = output_of(command, "\n".join(loop))
    cycles = int(report.split("Total Cycles:")[1].split()[0])
    return count(mnemonic, loop) * ITERATIONS / cycles


def share_of_peak(mca: str, cpu: str, mnemonic: str, loop: Block) -> str:
    if (cpu, mnemonic) == ("neoverse-n1", "smmla"):
        return "lacks it"
    ideal = [PEAK_FORMS[mnemonic].format(register) for register in range(24)]
    reached = rate(mca, cpu, mnemonic, loop)
    return f"{reached / rate(mca, cpu, mnemonic, ideal):.0%}, {reached:.2f} a cycle"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiler", default="aarch64-linux-gnu-gcc", help="with any flags")
    parser.add_argument("--mca", default="llvm-mca-19", help="version 19 or later")
    parser.add_argument("--listing", action="store_true", help="print each loop too")
    options = parser.parse_args()
    print("| Weights | Instruction | In a loop of | " + " | ".join(CPUS) + " |")
    for weight_type, unit, function, mnemonic in KERNELS:
        loop = widest_loop(assembly_of(options.compiler, unit, weight_type, function), mnemonic)
        cells = [weight_type, f"{count(mnemonic, loop)} {mnemonic}", str(len(loop))]
        cells += [share_of_peak(options.mca, cpu, mnemonic, loop) for cpu in CPUS]
        print("| " + " | ".join(cells) + " |")
        if options.listing:
            print("\n".join(loop))


if __name__ == "__main__":
    main()
