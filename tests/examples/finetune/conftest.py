"""Tiny random models, as Hugging Face folders and as GGUF files that gguf-py writes."""

import copy
import itertools
import sys
from argparse import Namespace
from pathlib import Path

import gguf
import pytest
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "finetune"
sys.path.insert(0, str(EXAMPLE))

TOKENS = [*sorted(ByteLevel.alphabet()), "th", "<s>", "</s>"]
# More tokens than the encoder takes rows at once.
TOKENS += [f"<{index}>" for index in range(1100 - len(TOKENS))]
BOS, EOS = TOKENS.index("<s>"), TOKENS.index("</s>")
SIZES = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
LONG_ROPE = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
FAMILIES = {
    "llama": {
        "tie_word_embeddings": True,
        "rope_parameters": {"rope_theta": 500, "original_max_position_embeddings": 16, **LONG_ROPE},
    },
    "qwen2": {"rope_theta": 500},  # It has biases.
    "qwen3": {"rope_theta": 500, "head_dim": 32},  # It has norms for Q and K, and wider heads.
}
FILE_TYPES = ["Q8_0", "Q4_0", "Q5_0", "Q4_1", "F16", "Q5_1", "BF16", "MXFP4", "F32"]


def pytest_addoption(parser):
    parser.addoption("--library", type=Path, default="build/libswiglu.so")


def tiny_model(family, **settings):
    """Its values are bf16's, and large enough to bend an activation and to sharpen attention."""
    settings = SIZES | HEADS | copy.deepcopy(FAMILIES.get(family, {})) | settings
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=len(TOKENS),
        bos_token_id=BOS,
        eos_token_id=EOS,
        pad_token_id=None,
        rms_norm_eps=1e-3,
        **settings,
    )
    torch.manual_seed(1)
    model = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False)
    for name, parameter in model.named_parameters():
        parameter.copy_(parameter.normal_(1 if "norm" in name else 0, 0.1).bfloat16())
    return model.eval()


def save_folder(model, folder, **options):
    copy.deepcopy(model).bfloat16().save_pretrained(folder, **options)
    vocab = {token: index for index, token in enumerate(TOKENS)}
    transformers.GPT2Tokenizer(vocab, [("t", "h")], "</s>", "<s>", "</s>").save_pretrained(folder)
    return folder


def save_gguf(model, path, change=lambda writer: None):
    """Writes the matrices in a mix of types, and rounds the model's own to match."""
    config, family = model.config, model.config.model_type
    head = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    writer = gguf.GGUFWriter(path, family)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if family == "qwen3":
        writer.add_key_length(head)
    if family == "llama":
        plain = config.rope_parameters["rope_theta"] ** -(torch.arange(0, head, 2) / head)
        writer.add_tensor("rope_freqs.weight", (plain / model.model.rotary_emb.inv_freq).numpy())
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(TOKENS)
    writer.add_token_merges(["t h"])
    writer.add_bos_token_id(BOS)
    writer.add_eos_token_id(EOS)

    names = gguf.TensorNameMap(gguf.MODEL_ARCH[family.upper()], config.num_hidden_layers)
    types = itertools.cycle(FILE_TYPES)
    for name, parameter in model.named_parameters():
        kind = gguf.GGMLQuantizationType[next(types) if parameter.ndim == 2 else "F32"]
        data = gguf.quantize(parameter.numpy(), kind)
        parameter.copy_(torch.from_numpy(gguf.dequantize(data, kind)))
        if family == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
            pairs = [i // 2 + i % 2 * head // 2 for i in range(head)]
            data = data[[first + i for first in range(0, len(data), head) for i in pairs]]
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), data, raw_dtype=kind)
    change(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture(scope="session")
def library_path(request):
    return request.config.getoption("--library").resolve()


@pytest.fixture(scope="session")
def library(library_path):
    from library import Library

    return Library(library_path)


@pytest.fixture
def load(library_path):
    from loading import load_model

    return lambda model, engine="exact", type="stored": load_model(
        Namespace(library=library_path, model=str(model), engine=engine, type=type)
    )
