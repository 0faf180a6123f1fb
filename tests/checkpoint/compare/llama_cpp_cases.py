"""A small GGUF file for each FFN that an architecture in llama.cpp's src/models builds.

The activation, the form and the clamp keys are read from that source, and computed with NumPy.
"""

import json
import math
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np

WIDTH, HIDDEN, EXPERTS, LAYER = 16, 24, 2, 1
SUFFIXES = {"dense": "", "shared": "_shexp", "routed": "_exps"}
LIMITS = {"swiglu_clamp_exp": 3.0, "swiglu_clamp_shexp": 4.0, "swiglu_clamp": 5.0}

# A role, a form, and the end of an LLM_FFN_ name.
Kind = tuple[str, str, str]

# Where the source builds an FFN without build_ffn, or chooses its activation in a variable.
BY_HAND: dict[str, set[Kind]] = {
    "apertus": {("dense", "plain", "XIELU")},
    "bert": {("dense", "plain", "GELU")},
    "dflash": {("dense", "gated", "SILU")},
    "gemma3n": {("dense", "gated", "SPARSE_GELU")},
    "graniteswitch": {("dense", "gated", "SILU")},
    "jina-bert-v2": {("dense", "gated", "GELU"), ("dense", "fused", "GELU")},
    "jina-bert-v3": {("dense", "plain", "GELU")},
    "lfm2": {("dense", "gated", "SILU"), ("routed", "gated", "SILU")},
    "lfm2moe": {("dense", "gated", "SILU"), ("routed", "gated", "SILU")},
    "lfm3": {("dense", "gated", "SILU")},
    "modern-bert": {("dense", "fused", "GELU_ERF")},
    "nomic-bert": {("dense", "gated", "SILU")},
    "nomic-bert-moe": {("dense", "plain", "GELU"), ("routed", "plain", "GELU")},
    "ricursive": {("dense", "gated", "SILU")},
    "t5": {("dense", "gated", "GELU"), ("dense", "plain", "RELU")},
    "t5encoder": {("dense", "gated", "GELU"), ("dense", "plain", "RELU")},
}

# These were trained with the exact GELU, which llama.cpp approximates. Either is right.
EXACT_GELU = {"bert", "falcon", "gptneox", "mpt"}

FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "SILU": lambda g: g * (1 + np.tanh(g / 2)) / 2,
    "GELU": lambda g: g / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (g + 0.044715 * g**3))),
    "GELU_ERF": lambda g: g / 2 * (1 + np.vectorize(math.erf)(g / math.sqrt(2))),
    "RELU": lambda g: np.maximum(g, 0),
    "RELU_SQR": lambda g: np.maximum(g, 0) ** 2,
}
FUSED = {"SWIGLU": "SILU", "GEGLU": "GELU", "GEGLU_ERF": "GELU_ERF", "REGLU": "RELU"}


# ---- Reading the source -------------------------------------------------------------------------


def sources(src: Path) -> dict[str, tuple[str, str]]:
    """Each architecture's enumerator, and the code of its class and of those that it builds on."""
    names = dict(
        re.findall(r'\{ *(LLM_ARCH_\w+), *"([^"]+)"', (src / "llama-arch.cpp").read_text())
    )
    files = [re.sub("//.*", "", path.read_text()) for path in src.glob("models/*.cpp")]
    header = (src / "models/models.h").read_text()

    def code_of(model: str) -> str:
        declaration = header.partition(f"struct {model} :")[2].partition("\n};")[0]
        parents = set(re.findall(r"(?:public|graph =) (llama_model_\w+)", declaration))
        own = [text for text in files if re.search(rf"^\S.*\b{model}::", text, re.MULTILINE)]
        return "".join(own + [code_of(p) for p in parents - {model, "llama_model_base"}])

    pattern = r"((?:case LLM_ARCH_\w+:\s*)+)return new (llama_model_\w+)"
    return {
        names[enumerator]: (enumerator, code_of(model))
        for cases, model in re.findall(pattern, (src / "llama-model.cpp").read_text())
        for enumerator in re.findall(r"LLM_ARCH_\w+", cases)
    }


def kinds_in(code: str) -> set[Kind]:
    kinds = set()
    for call, text in re.findall(r"(build_ffn|build_moe_ffn)\(((?:[^()]|\([^()]*\))*)\)", code):
        operation = re.search(r"LLM_FFN_(?!PAR|SEQ)(\w+)", text)
        if not operation or not re.search(r"ffn_(gate_)?up", text):
            continue
        routed = call == "build_moe_ffn"
        role = "routed" if routed else "shared" if "shexp" in text else "dense"
        gate = text.split(",")[3 if routed else 4].strip()
        if operation[1] in FUSED or "gate_up_exps" in text:
            kinds.add((role, "fused", FUSED.get(operation[1], operation[1])))
        elif gate in ("NULL", "nullptr"):
            kinds.add((role, "plain", operation[1]))
        else:
            kinds.add((role, "plain" if operation[1] == "RELU_SQR" else "gated", operation[1]))
    return kinds


# ---- Writing a case -----------------------------------------------------------------------------


def hidden_values(operation: str, gate: Any, up: Any, limit: float, before: bool) -> Any:
    if operation == "SWIGLU_OAI_MOE":
        return FUNCTIONS["SILU"](1.702 * np.minimum(gate, 7)) / 1.702 * (up.clip(-7, 7) + 1)
    function = FUNCTIONS[operation]
    gate = function(np.minimum(gate, limit)) if before else np.minimum(function(gate), limit)
    return gate * np.clip(up, -limit, limit)


def write_gguf(path: Path, architecture: str, keys: list[str], tensors: dict[str, Any]) -> None:
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_layer_norm_rms_eps(0.01)
    for key in keys:
        writer.add_array(f"{architecture}.{key}", [0.0] * LAYER + [LIMITS[key]])
    for name, values in tensors.items():
        writer.add_tensor(f"blk.{LAYER}.{name}", np.asarray(values, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def make_case(folder: Path, architecture: str, code: str, kind: Kind, before: bool) -> None:
    role, form, operation = kind
    random = np.random.default_rng(1)

    def draw(*shape: int) -> Any:
        return (random.standard_normal(shape) / 4).astype(np.float32).astype(np.float64)

    x = draw(4, WIDTH) * np.array([[1], [4], [16], [32]])
    gate, up, down = draw(HIDDEN, WIDTH), draw(HIDDEN, WIDTH), draw(WIDTH, HIDDEN)
    up_name = "gate_up" if (role, form) == ("routed", "fused") else "up"
    matrices = {up_name: np.vstack([gate, up]) if form == "fused" else up, "down": down}
    matrices |= {"gate": gate} if form == "gated" else {}
    stack = (lambda m: [-m] * (EXPERTS - 1) + [m]) if role == "routed" else (lambda m: m)
    tensors = {f"ffn_{name}{SUFFIXES[role]}.weight": stack(m) for name, m in matrices.items()}

    # Every other ffn_ tensor that the architecture creates lies beside them.
    for name in set(re.findall(r'LLM_TENSOR_(FFN_\w+), *"weight"', code)):
        stored = gguf.TENSOR_NAMES.get(getattr(gguf.MODEL_TENSOR, name, None), "blk.{bid}.ffn_norm")
        if not re.fullmatch("FFN_(GATE|UP|DOWN|GATE_UP)(_EXPS?|_SHEXP)?", name):
            width = HIDDEN if name == "FFN_SUB_NORM" else WIDTH
            tensors[stored.removeprefix("blk.{bid}.") + ".weight"] = draw(width)

    keys = [key for key in LIMITS if re.search(rf"LLM_KV_{key.upper()}\b", code)]
    wanted = ["swiglu_clamp_exp"] if role == "routed" else ["swiglu_clamp_shexp", "swiglu_clamp"]
    limit = next((LIMITS[key] for key in wanted if key in keys), np.inf)
    answers = []
    for name in [operation, "GELU_ERF"] if architecture in EXACT_GELU else [operation]:
        if name not in [*FUNCTIONS, "SWIGLU_OAI_MOE"]:
            continue  # no answer is right, so it must be refused
        sides = (x @ up.T, 1) if form == "plain" else (x @ gate.T, x @ up.T)
        hidden = hidden_values(name, *sides, limit, before)
        if (norm := tensors.get("ffn_sub_norm.weight")) is not None:
            hidden *= norm / np.sqrt(np.mean(hidden**2, axis=1, keepdims=True) + 0.01)
        answers += [] if "ffn_post_exp_norm.weight" in tensors else [(hidden @ down.T).tolist()]

    folder.mkdir(parents=True)
    write_gguf(folder / "model.gguf", architecture, keys, tensors)
    x.astype(np.float32).tofile(folder / "x.f32")
    names = [f"blk.{LAYER}.{name}" for name in tensors]
    case = {"module": role, "tensors": names, "expert": EXPERTS - 1, "answers": answers}
    (folder / "cases.json").write_text(json.dumps([case]))


def make_all(llama_cpp: Path, root: Path) -> None:
    shutil.rmtree(root, ignore_errors=True)
    graph = (llama_cpp / "src/llama-graph.cpp").read_text()
    tests = "".join(re.findall(r"(.*)\n.*= ggml_swiglu_clamp\(", graph))
    for architecture, (enumerator, code) in sources(llama_cpp / "src").items():
        before = bool(re.search(rf"{enumerator}\b", tests)) or "ggml_swiglu_clamp(" in code
        for kind in BY_HAND.get(architecture) or kinds_in(code):
            make_case(root / architecture / "-".join(kind), architecture, code, kind, before)
