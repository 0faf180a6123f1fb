import os
import sys
from pathlib import Path

import pytest

TOOLS = Path(os.environ["SWIGLU_TOOLS"])
LLAMA_CPP = TOOLS / "llama.cpp-scripts"
EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "finetune"
sys.path[:0] = map(str, [EXAMPLE, LLAMA_CPP, LLAMA_CPP / "gguf-py"])
os.environ |= {"HF_HUB_OFFLINE": "1", "OMP_WAIT_POLICY": "passive"}


@pytest.fixture
def programs():
    """The folder of llama.cpp's."""
    if not (TOOLS / "ggml/bin/llama-bench").exists():
        pytest.skip("it needs conda-forge's llama.cpp")
    return TOOLS / "ggml/bin"


@pytest.fixture
def calls(monkeypatch):
    """The names of the library's functions that were called."""
    from swiglu.torch import library

    names, real = set(), library.c

    class Spy:
        def __getattr__(self, name):
            names.add(name.removeprefix("swiglu_"))
            return getattr(real, name)

    monkeypatch.setattr(library, "c", Spy())
    return names
