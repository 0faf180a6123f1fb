#!/usr/bin/env python3
"""Checks the programs against PyTorch, transformers and gguf-py.

The checks gguf, logits and low-bits need llama.cpp's llama-quantize and convert_hf_to_gguf.py on
the PATH, and low-bits needs llama-imatrix too. Together the checks download two models, and keep
about 3 GB in BUILD/models. References are in double, and each layer runs borrowed and packed.
"""

import argparse
import sys
from pathlib import Path

from common import Setup
from experts import check_experts
from layers import check_gguf, check_saved, check_smollm2, check_t5
from logits import check_logits
from low_bits import check_low_bits

CHECKS = {
    "saved": check_saved,
    "experts": check_experts,
    "t5": check_t5,
    "smollm2": check_smollm2,
    "gguf": check_gguf,
    "logits": check_logits,
    "low-bits": check_low_bits,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"any of {', '.join(CHECKS)}; by default all")
    parser.add_argument("--build", type=Path, default=Path("build"), help="the CMake build folder")
    arguments = parser.parse_args()
    if unknown := set(arguments.checks) - set(CHECKS):
        parser.error(f"there is no check named {', '.join(sorted(unknown))}")
    setup = Setup.at(arguments.build)
    for name in arguments.checks or CHECKS:
        CHECKS[name](setup)
    return 1 if setup.failures else 0


if __name__ == "__main__":
    sys.exit(main())
