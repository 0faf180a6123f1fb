"""What the comparisons share: the programs, the models, and the verdicts."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

Array = NDArray[Any]

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
WAYS: tuple[list[str], ...] = ([], ["--pack"])

# An f32 sum of n terms is off by about sqrt(n) 2^-24 of their size: 2.3e-6 for the longest here.
F32_TOLERANCE = 1e-5


def run(*command: object) -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{result.stderr[-2000:]}")
    return result.stdout


def tool(name: str) -> str:
    return shutil.which(name) or sys.exit(f"this check needs llama.cpp's {name} on the PATH")


def download(name: str) -> Path:
    config = transformers.utils.cached_file(name, "config.json")
    transformers.utils.cached_file(name, "model.safetensors")
    return Path(config).parent


def load(folder: Path, kind: Any = transformers.AutoModelForCausalLM) -> Any:
    """In double, so that an error is ours."""
    return kind.from_pretrained(folder, dtype=torch.float64, attn_implementation="eager").eval()


def randomised(model: Any, deviation: float) -> Any:
    """Fresh models have zero biases and weights too small to bend an activation."""
    torch.manual_seed(1)
    for name, parameter in model.named_parameters():
        parameter.normal_(1 if "norm" in name else 0, deviation)
    return model.eval()


def random_rows(count: int, width: int) -> Array:
    return np.random.default_rng(width).standard_normal((count, width), dtype=np.float32)


def relative_error(actual: Array, expected: Array) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


@dataclass
class Setup:
    build: Path
    work: Path
    failures: int = 0

    @classmethod
    def at(cls, build: Path) -> "Setup":
        if not (build / "bin/swiglu-bench").exists():
            sys.exit(f"{build} holds no bin/swiglu-bench; build first, or give --build")
        torch.set_grad_enabled(False)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        (build / "models").mkdir(exist_ok=True)
        return cls(build, build / "models")

    def verdict(self, what: str, values: list[float], limit: float = F32_TOLERANCE) -> None:
        worst = float(np.max(values))
        passed = worst <= limit
        self.failures += not passed
        mark = "ok  " if passed else "FAIL"
        print(f"{mark}  {what}: worst of {len(values)} is {worst:.3g}, limit {limit:g}", flush=True)

    def raw_file(self, name: str, values: Array) -> Path:
        values.tofile(self.work / name)
        return self.work / name

    def bench(self, model: Path, *flags: object) -> Any:
        return json.loads(run(self.build / "bin/swiglu-bench", "--json", "--model", model, *flags))

    def apply(self, model: Path, layer: int, x: Array, *flags: str) -> Array:
        rows, output = self.raw_file("x.f32", x), self.work / "y.f32"
        self.bench(model, "--layer", layer, "--input", rows, "--output", output, *flags)
        return np.fromfile(output, np.float32).reshape(x.shape)

    def gguf(self, name: str, kind: str, *flags: object) -> Path:
        """A model as llama.cpp converts it. Files are kept for the next run."""
        path = self.work / f"{name}-{kind}.gguf"
        if path.exists():
            return path
        draft = path.with_suffix(".part")
        if kind == "F32":
            folder = self.folder(name)
            transformers.AutoTokenizer.from_pretrained(SMOLLM2)  # fetches what the converter reads
            converter = tool("convert_hf_to_gguf.py")
            run(sys.executable, converter, folder, "--outtype", "f32", "--outfile", draft)
        else:
            run(tool("llama-quantize"), *flags, self.gguf(name, "F32"), draft, kind)
        return draft.rename(path)

    def folder(self, name: str) -> Path:
        if name == "small":
            return self.small_llama()
        return download(SMOLLM2) if name == "smollm2" else self.work / name

    def small_llama(self) -> Path:
        """What SmolLM2 lacks: a width for K-quants, biases, its own head, Llama 3's RoPE."""
        folder = self.work / "small"
        if folder.exists():
            return folder
        tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
        config = transformers.LlamaConfig(
            vocab_size=len(tokenizer),
            hidden_size=256,
            intermediate_size=768,
            num_hidden_layers=8,
            num_attention_heads=4,
            num_key_value_heads=2,
            head_dim=128,
            max_position_embeddings=65536,
            attention_bias=True,
            mlp_bias=True,
            rope_parameters={
                "rope_type": "llama3",
                "rope_theta": 500000.0,
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 8192,  # the converter assumes it
            },
        )
        randomised(transformers.LlamaForCausalLM(config), 0.06).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder
