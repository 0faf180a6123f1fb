"""swiglu-generate against transformers, and how far quantised files move its logits."""

from pathlib import Path

import numpy as np
import torch
import transformers
from common import SMOLLM2, WAYS, Array, Setup, load, relative_error, run

QUESTION = "Explain how bread rises, and what a café's baker can do when the dough stays flat."
STEPS = 200

# One f32 layer is within 1e-6, and 30 blocks pass their errors on. transformers itself keeps RoPE's
# angles and the norms in f32.
TOLERANCE = 1e-4


def generate(setup: Setup, model: Path, ids: list[int], *flags: object) -> str:
    return run(setup.build / "bin/swiglu-generate", model, "--ids", ids, *flags)


def logits_of(setup: Setup, model: Path, ids: list[int], *flags: str) -> Array:
    path = setup.work / "logits.f32"
    generate(setup, model, ids, "--steps", 1, "--logits", path, *flags)
    return np.fromfile(path, np.float32).reshape(len(ids), -1)


def divergence(actual: Array, expected: Array) -> float:
    """The mean Kullback-Leibler divergence of the next token's distribution, in nats."""
    q, p = (torch.from_numpy(logits).double().log_softmax(-1) for logits in (actual, expected))
    return float((p.exp() * (p - q)).sum(-1).mean())


def report_drift(setup: Setup, ids: list[int], expected: Array) -> None:
    print(f"\nOver {len(ids)} positions, packed:\n")
    print(
        "| file | activations | relative error | KL, nats | same top token |\n" + "|---" * 5 + "|"
    )
    narrow = {"F32": [], "BF16": ["bf16"], "Q8_0": ["int8"], "Q4_K_M": ["int8"]}
    for kind, others in narrow.items():
        for arithmetic in ["f32", *others]:
            flags = [] if arithmetic == "f32" else [f"--{arithmetic}-activations"]
            actual = logits_of(setup, setup.gguf("smollm2", kind), ids, "--pack", *flags)
            same = np.mean(actual.argmax(-1) == expected.argmax(-1))
            print(
                f"| {kind} | {arithmetic} | {relative_error(actual, expected):.2g} "
                f"| {divergence(actual, expected):.2g} | {same:.1%} |"
            )
    print()


def check_logits(setup: Setup) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    chat = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    smollm2 = setup.gguf("smollm2", "F32")
    answer = generate(setup, smollm2, prompt, "--steps", STEPS, "--print-ids", "--ignore-eos")
    ids = prompt + [int(word) for word in answer.split()]
    text = generate(setup, smollm2, prompt, "--steps", STEPS, "--ignore-eos")
    assert text == tokenizer.decode(ids, skip_special_tokens=True) + "\n", text

    expected = {}
    for name in ("small", "smollm2"):
        expected[name] = load(setup.folder(name))(torch.tensor([ids])).logits[0].numpy()
        path = setup.gguf(name, "F32")
        errors = [relative_error(logits_of(setup, path, ids, *w), expected[name]) for w in WAYS]
        setup.verdict(f"{name}'s logits against transformers", errors, TOLERANCE)

    greedy = expected["smollm2"].argmax(-1)[len(prompt) - 1 : -1]
    differing = float(np.sum(greedy != ids[len(prompt) :]))
    setup.verdict(
        f"of {STEPS} greedy tokens, those that transformers would not pick", [differing], 0
    )
    report_drift(setup, ids, expected["smollm2"])
