"""The keys and tensors of a GGUF file, which may be split into several."""

import math
import mmap
import re
import struct
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy

from .library import size
from .matrix import Matrix

UINT32, STRING, ARRAY, UINT64 = 4, 8, 9, 10
FORMATS = "BbHhIif?--Qqd"  # struct's letter for each of GGUF's types of value
PART = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")


def take(file: BinaryIO, kind: int) -> Any:
    """gguf-py takes seconds and hundreds of MB for a vocabulary, and knows fewer weight types."""
    if kind == STRING:
        return file.read(take(file, UINT64)).decode(errors="replace")
    if kind == ARRAY:
        kind = take(file, UINT32)
        return [take(file, kind) for _ in range(take(file, UINT64))]
    return struct.unpack(f"<{FORMATS[kind]}", file.read(struct.calcsize(FORMATS[kind])))[0]


class Entry(NamedTuple):
    shape: tuple[int, ...]  # in PyTorch's order
    type: int
    offset: int
    mapping: mmap.mmap


class GgufFile:
    def __init__(self, path: Path) -> None:
        self.keys: dict[str, Any] = {}
        self.tensors: dict[str, Entry] = {}
        self.path = path
        self.read_part(path)
        if (count := self.keys.get("split.count", 1)) > 1:
            if not PART.search(path.name):
                raise ValueError(f"{path} is one of {count} parts, but is not named like one")
            for number in range(1, count + 1):
                part = path.with_name(PART.sub(f"-{number:05}-of-{count:05}.gguf", path.name))
                if part != path:
                    self.read_part(part)

    def read_part(self, path: Path) -> None:
        with path.open("rb") as file:
            if file.read(8) not in (b"GGUF\2\0\0\0", b"GGUF\3\0\0\0"):
                raise ValueError(f"{path} is neither a model's folder nor a GGUF file")
            keys, entries = {}, {}
            try:
                tensor_count, key_count = take(file, UINT64), take(file, UINT64)
                for _ in range(key_count):
                    key = take(file, STRING)
                    keys[key] = take(file, take(file, UINT32))
                for _ in range(tensor_count):
                    name = take(file, STRING)
                    sizes = [take(file, UINT64) for _ in range(take(file, UINT32))]
                    entries[name] = tuple(sizes[::-1]), take(file, UINT32), take(file, UINT64)
                start = file.tell() + -file.tell() % keys.get("general.alignment", 32)
            except (struct.error, LookupError, MemoryError, ArithmeticError, TypeError):
                raise ValueError(f"{path} is cut short or damaged") from None
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.keys |= keys
        for name, (shape, type_id, offset) in entries.items():
            self.tensors[name] = Entry(shape, type_id, start + offset, mapping)

    def need(self, key: str) -> Any:
        if key not in self.keys:
            raise ValueError(f"{self.path} has no key {key}")
        return self.keys[key]

    def entry(self, name: str) -> Entry:
        if name not in self.tensors:
            raise ValueError(f"{self.path} has no tensor {name}")
        return self.tensors[name]

    def matrix(self, name: str) -> Matrix:
        """A view of the mapped file. A vector is one row, and stacked matrices are one."""
        (*stack, columns), type_id, offset, mapping = self.entry(name)
        try:
            shape = math.prod(stack), size("row_bytes", type_id, columns)
        except ValueError as error:
            raise ValueError(f"{self.path}: {name}: {error}") from None
        if offset + math.prod(shape) > len(mapping):
            raise ValueError(f"{self.path} is cut short: it ends before {name} does")
        return Matrix(type_id, numpy.ndarray(shape, numpy.uint8, mapping, offset), columns)

    def release(self, name: str) -> None:
        """Gives back the pages of a tensor that has been copied. Reading brings them in again."""
        _, _, offset, mapping = self.entry(name)
        lead = offset % mmap.PAGESIZE
        mapping.madvise(mmap.MADV_DONTNEED, offset - lead, lead + self.matrix(name).data.size)
