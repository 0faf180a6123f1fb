"""Writes peft.bin: a residual block with PEFT's LoRA, and what PyTorch gives for it in float64.

Everything is little-endian float32, in the order that test_adapter_gradients.c reads it.
"""

from pathlib import Path

import torch
from peft import LoraConfig, inject_adapter_in_model
from torch import nn

TOKENS, D_MODEL, D_HIDDEN = 3, 5, 7
RANKS = {"gate": 2, "up": 3, "down": 4}
ALPHA = 6


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(D_MODEL, eps=1e-5)
        self.gate = nn.Linear(D_MODEL, D_HIDDEN)
        self.up = nn.Linear(D_MODEL, D_HIDDEN)
        self.down = nn.Linear(D_HIDDEN, D_MODEL)

    def forward(self, x):
        normalized = self.norm(x)
        return x + self.down(nn.functional.silu(self.gate(normalized)) * self.up(normalized))


def main():
    torch.manual_seed(0)
    config = LoraConfig(target_modules=list(RANKS), rank_pattern=RANKS, lora_alpha=ALPHA)
    block = inject_adapter_in_model(config, Block())
    for parameter in block.parameters():
        nn.init.uniform_(parameter, -0.5, 0.5)
    block.double()
    x = torch.randn(TOKENS, D_MODEL).double().requires_grad_()
    dy = torch.randn(TOKENS, D_MODEL).double()
    y = block(x)
    y.backward(dy)

    tensors = [block.norm.weight, x, dy]
    gradients = []
    for name in RANKS:
        matrix = getattr(block, name)
        a, b = matrix.lora_A["default"].weight, matrix.lora_B["default"].weight
        tensors += [matrix.base_layer.weight, matrix.base_layer.bias, a, b]
        gradients += [a.grad, b.grad]
    tensors += [y, x.grad, *gradients]
    data = b"".join(tensor.detach().numpy().astype("<f4").tobytes() for tensor in tensors)
    Path(__file__).with_name("peft.bin").write_bytes(data)


if __name__ == "__main__":
    main()
