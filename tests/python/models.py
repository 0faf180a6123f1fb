"""Tiny random models, as Hugging Face folders and as llama.cpp converts them to GGUF."""

import copy
import itertools
import tempfile
from pathlib import Path

import conversion
import gguf
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

TOKENS = [*sorted(ByteLevel.alphabet()), "th", "<s>", "</s>", "<|im_end|>"]
# More tokens than the encoder takes rows at once.
TOKENS += [f"<{index}>" for index in range(1100 - len(TOKENS))]
BOS, EOS, END_OF_TURN = map(TOKENS.index, ["<s>", "</s>", "<|im_end|>"])
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}"

SIZES = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512}
EXPERTS = {"num_local_experts": 6, "num_experts_per_tok": 2, "intermediate_size": 96}
GRANITE = {"embedding_multiplier": 3.0, "residual_multiplier": 0.5, "logits_scaling": 2.0}
GRANITE |= {"attention_multiplier": 0.125}
LLAMA_ROPE = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA_ROPE |= {"rope_theta": 500, "original_max_position_embeddings": 16}
PHI_ROPE = {"rope_type": "longrope", "short_factor": [1.0, 1.5] * 3, "long_factor": [2.0, 3.0] * 3}
PHI_ROPE |= {"rope_theta": 500, "partial_rotary_factor": 0.75}
DENSE = {
    "llama": {"tie_word_embeddings": True, "rope_parameters": LLAMA_ROPE},
    "qwen2": {"rope_theta": 500},  # It has biases.
    "qwen3": {"rope_theta": 500, "head_dim": 32},  # It has norms for Q and K, and wider heads.
    "phi3": {"rope_parameters": PHI_ROPE, "original_max_position_embeddings": 16},
    "granite": GRANITE,
}
MIXTURES = {
    "mixtral": EXPERTS,
    "qwen3_moe": EXPERTS | {"moe_intermediate_size": 32, "norm_topk_prob": True},
    "granitemoe": EXPERTS | GRANITE | {"tie_word_embeddings": True},
}
FAMILIES = DENSE | MIXTURES


def tiny_model(family, **settings):
    """Its matrices are exact in Q4_0 and in bf16, and large enough to bend an activation."""
    settings = SIZES | copy.deepcopy(FAMILIES.get(family, {})) | settings
    ids = {"bos_token_id": BOS, "eos_token_id": EOS, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(
        family, **{"vocab_size": len(TOKENS), "rms_norm_eps": 1e-3} | ids | settings
    )
    model = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False)
    torch.manual_seed(1)
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1:
            parameter.copy_(parameter.normal_(1 if "norm" in name else 0, 0.1).bfloat16())
        else:
            blocks = parameter.random_(-7, 8).view(-1, 32)
            blocks.scatter_(1, torch.randint(32, (len(blocks), 1)), -8).div_(32)
    return model.eval()


def save_folder(model, folder, **options):
    copy.deepcopy(model).bfloat16().save_pretrained(folder, **options)
    vocab = {token: index for index, token in enumerate(TOKENS)}
    transformers.GPT2Tokenizer(vocab, [("t", "h")], "</s>", "<s>", "</s>").save_pretrained(folder)
    return folder


def save_gguf(model, path, change=lambda writer: None, **options):
    """The matrices take a mix of types."""
    types = itertools.cycle(["Q4_0", "F16", "Q4_0", "BF16", "F32"])
    base = conversion.get_model_class(type(model).__name__)

    class Converter(base):
        model_arch = base.model_arch

        def tensor_force_quant(self, name, new_name, block, dimensions):
            return gguf.GGMLQuantizationType[next(types)]

        def set_vocab(self):
            writer = self.gguf_writer
            writer.add_tokenizer_model("gpt2")
            writer.add_tokenizer_pre("gpt-2")
            writer.add_token_list(TOKENS)
            writer.add_token_merges(["t h"])
            writer.add_bos_token_id(BOS)
            writer.add_eos_token_id(EOS)
            change(writer)

    with tempfile.TemporaryDirectory() as folder:
        source = save_folder(model, Path(folder))
        Converter(source, gguf.LlamaFileType.ALL_F32, path, eager=True, **options).write()
    return path
