"""Measures a model against a plain one."""

from pathlib import Path

import peft
import torch

IDS = torch.randint(1100, (2, 19), generator=torch.Generator().manual_seed(2))
EXPERTS = ["experts.gate_up_proj", "experts.down_proj"]

# A tiny model has 15 matrices, and errors add in squares. An f32 sum of 256 terms is off by
# 16 * 2^-24, bf16 by 2^-9, and 8 bits by about 0.6% of a block of normal values. A gradient has
# gone through them twice, and a further factor of 4 covers a sharp softmax's magnifying.
F32, BF16, INT8 = (each * 30**0.5 * 4 for each in (16 * 2**-24, 2**-9, 0.006))


def error(actual, expected):
    assert actual.isfinite().all()  # Python's max() would pass over a NaN.
    return float((actual.detach().float() - expected.detach()).norm() / expected.detach().norm())


@torch.no_grad()
def logit_error(model, reference):
    return error(model(IDS).logits, reference(IDS).logits)


def adapted(model, dtype=torch.float32, **settings):
    """Adapts every projection, with B not zero, so that every gradient says something."""
    names = [name for name, _ in model.named_modules()]
    targets = {"target_modules": sorted({n.split(".")[-1] for n in names if n.endswith("_proj")})}
    if any(name.endswith("experts") for name in names):
        targets["target_parameters"] = EXPERTS
    torch.manual_seed(3)
    model = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=6, **targets | settings))
    for name, parameter in model.named_parameters():
        if "lora_A" in name or "lora_B" in name:
            parameter.data = (0.1 * torch.randn(parameter.shape)).bfloat16().to(dtype)
    return model


def gradients(model, loss=lambda model: model(input_ids=IDS, labels=IDS).loss):
    torch.manual_seed(4)
    trained = [each for each in model.parameters() if each.requires_grad]
    return torch.autograd.grad(loss(model), trained)


def worst_error(actual, expected):
    return max(error(*pair) for pair in zip(actual, expected, strict=True))


def gradient_error(model, reference):
    return worst_error(gradients(model), gradients(reference))


def peak_growth_mb(work):
    def peak():
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6

    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again.
    before = peak()
    work()
    return peak() - before
