"""Writes codebooks.c from what gguf-py decodes: each entry is read back from a block that names it.

Needs gguf and numpy. Run clang-format on the result.
"""

from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

HEAD = """\
/* The codebooks of GGUF's IQ types. Their values are facts of those formats, which are the work of
 * the ggml authors (https://github.com/ggml-org/ggml, MIT licence). codebooks.py wrote this. */
#include "formats/codebooks.h"
"""

# Where an index's bits above the eighth go, for a block's first entry: the byte, by type.
HIGH_BYTE = {"IQ1_S": 34, "IQ2_XS": 3, "IQ2_S": 66, "IQ3_S": 66}

# The books in which two entries share a word, as codebooks.h says.
SECOND_ENTRY_SHIFT = {"iq2_s": 2, "iq3_s": 4}

BOOKS = {  # entries, and weights in each
    "IQ1_S": (2048, 8),
    "IQ2_XXS": (256, 8),
    "IQ2_XS": (512, 8),
    "IQ2_S": (1024, 8),
    "IQ3_XXS": (256, 4),
    "IQ3_S": (512, 4),
}


def levels_of(name: str, count: int, width: int) -> NDArray[np.intp]:
    kind = gguf.GGMLQuantizationType[name]
    blocks = np.zeros((count, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    blocks[:, 1] = 0x3C  # a scale of 1, in f16
    blocks[:, 2] = np.arange(count) & 0xFF
    if count > 256:
        blocks[:, HIGH_BYTE[name]] = np.arange(count) >> 8
    values = gguf.quants.dequantize(blocks, kind)[:, :width]
    levels: NDArray[np.intp] = np.searchsorted(np.unique(values), values)
    return levels


def book_text(name: str, levels: NDArray[np.intp]) -> str:
    count, width = levels.shape
    shifts = np.array([8 * (i % 4) + 4 * (i // 4) for i in range(width)])
    words = (levels << shifts).sum(axis=1)
    if name in SECOND_ENTRY_SHIFT:
        pairs = words.reshape(count // 512, 2, 256)
        words = (pairs[:, 0] | pairs[:, 1] << SECOND_ENTRY_SHIFT[name]).T.flatten()
    entries = ", ".join(f"0x{word:08x}" for word in words)
    return f"\nCODEBOOK const uint32_t swiglu_{name}_book[{len(words)}] = {{{entries}}};\n"


def planes_text(name: str, levels: NDArray[np.intp]) -> str:
    count, width = levels.shape
    planes = (levels.reshape(count, 2, -1) << np.arange(0, 8, 16 // width)).sum(axis=2).T
    entries = ", ".join(str(byte) for byte in planes.flat)
    head = f"CODEBOOK _Alignas(64) const uint8_t swiglu_{name}_planes[{2 * count}]"
    return f"\n{head} = {{{entries}}};\n"


def main() -> None:
    books = {name.lower(): levels_of(name, *shape) for name, shape in BOOKS.items()}
    text = HEAD + "".join(book_text(*book) for book in books.items())
    text += "".join(planes_text(*book) for book in books.items() if book[0] != "iq1_s")
    Path(__file__).with_name("codebooks.c").write_text(text)


if __name__ == "__main__":
    main()
