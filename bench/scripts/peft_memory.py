"""Prints the most memory that PEFT holds in a step on one f32 layer, with its weights and tokens.

It is the baseline for `total_bytes` in the benchmark's `adapters` suite, at that suite's defaults.
"""

from itertools import accumulate

import torch
from peft import LoraConfig, inject_adapter_in_model
from transformers.models.llama.modeling_llama import LlamaConfig, LlamaMLP

D_MODEL, D_HIDDEN, TOKENS, RANK = 2048, 8192, 512, 16

lora = LoraConfig(target_modules=["gate_proj", "up_proj", "down_proj"], r=RANK, lora_alpha=2 * RANK)
sizes = LlamaConfig(hidden_size=D_MODEL, intermediate_size=D_HIDDEN)
layer = inject_adapter_in_model(lora, LlamaMLP(sizes))
x = torch.randn(TOKENS, D_MODEL, requires_grad=True)
dy = torch.randn(TOKENS, D_MODEL)
with torch.profiler.profile(profile_memory=True) as profile:
    layer(x).backward(dy)

events = [each for each in profile.profiler.kineto_results.events() if each.name() == "[memory]"]
events.sort(key=lambda each: each.start_ns())
before = sum(tensor.nbytes for tensor in [*layer.parameters(), x, dy])
peak = max(accumulate(each.nbytes() for each in events))
print(f"{(before + peak) / 1e6:.0f} MB, of which the step allocates {peak / 1e6:.0f}")
