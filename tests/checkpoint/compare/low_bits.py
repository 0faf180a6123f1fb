"""llama-quantize's files of 1 to 4 bits, in both programs, against their decoded weights.

SmolLM2's width of 576 is no multiple of 256, so it is padded with zeros to 768 first.
"""

from pathlib import Path
from typing import Any

import gguf
import torch
import transformers
from common import SMOLLM2, WAYS, Setup, download, relative_error, run, tool
from layers import compare_gguf
from logits import QUESTION, TOLERANCE, divergence, logits_of
from transformers.initialization import no_init_weights

WIDTH = 768

# The codebook quantisers are slow, so those files keep only the first few layers.
DEPTHS = {"Q2_K": 30, "Q3_K_M": 30, "IQ4_XS": 30, "IQ4_NL": 30, "IQ3_M": 3, "IQ2_M": 3, "IQ1_M": 3}


def save_padded(folder: Path, depth: int) -> None:
    """The same function: the new heads are zero, and the norms make up for the longer mean."""
    source = download(SMOLLM2)
    model = transformers.LlamaForCausalLM.from_pretrained(source, dtype=torch.float32)
    config = transformers.AutoConfig.from_pretrained(source)
    share = config.hidden_size / WIDTH
    config.update({"hidden_size": WIDTH, "num_attention_heads": 12, "num_key_value_heads": 4})
    config.update({"num_hidden_layers": depth, "rms_norm_eps": config.rms_norm_eps * share})
    padded = unfilled(config)
    weights = model.state_dict()
    for name, parameter in padded.named_parameters():
        corner = parameter.zero_()[tuple(slice(size) for size in weights[name].shape)]
        corner.copy_(weights[name] * (share**0.5 if "norm" in name else 1))
    padded.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(SMOLLM2).save_pretrained(folder)


def unfilled(config: Any) -> Any:
    with no_init_weights():
        model = transformers.LlamaForCausalLM(config)
    model.tie_weights()
    return model.eval()


def quantised(setup: Setup, kind: str) -> Path:
    name = f"smollm2-768x{DEPTHS[kind]}"
    if not setup.folder(name).exists():
        save_padded(setup.folder(name), DEPTHS[kind])
    if DEPTHS[kind] == max(DEPTHS.values()):
        return setup.gguf(name, kind)
    importance = setup.work / f"{name}-imatrix.gguf"
    if not importance.exists():
        text = Path(__file__).parents[3] / "LICENSE"
        model = setup.gguf(name, "F32")
        run(tool("llama-imatrix"), "-m", model, "-f", text, "-c", 64, "-o", importance, "--no-ppl")
    return setup.gguf(name, kind, "--imatrix", importance)


def with_decoded_weights(path: Path, folder: Path) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder)
    model = unfilled(config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    for name, parameter in model.named_parameters():
        tensor = stored[names.get_name(name, try_suffixes=[".weight"])]
        values = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
        if "q_proj" in name or "k_proj" in name:  # GGUF makes RoPE's pairs neighbours
            values = values.reshape(-1, config.head_dim // 2, 2, WIDTH).transpose(1, 2)
        parameter.copy_(values.reshape(parameter.shape))
    return model


def check_low_bits(setup: Setup) -> None:
    ids = transformers.AutoTokenizer.from_pretrained(SMOLLM2).encode(QUESTION)
    for kind in DEPTHS:
        path = quantised(setup, kind)
        compare_gguf(setup, path, most_layers=3)
        model = with_decoded_weights(path, setup.folder(path.stem.removesuffix(f"-{kind}")))
        expected = model(torch.tensor([ids])).logits[0].numpy()
        errors = [relative_error(logits_of(setup, path, ids, *way), expected) for way in WAYS]
        setup.verdict(f"{path.stem}'s logits against its decoded weights", errors, TOLERANCE)
        drift = divergence(logits_of(setup, path, ids, "--fast"), expected)
        print(f"      with --fast they diverge by {drift:.2g} nats")
