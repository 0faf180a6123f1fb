"""A GGUF file's keys, as the config of a transformers model."""

from typing import Any

from transformers import AutoConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from .gguf_file import GgufFile
from .gguf_names import ARCHITECTURES

# fmt: off
NEEDED = {
    "hidden_size": "embedding_length", "num_hidden_layers": "block_count",
    "max_position_embeddings": "context_length", "num_attention_heads": "attention.head_count",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon"}
OPTIONAL = {
    "intermediate_size": "feed_forward_length", "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length", "num_local_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count", "attention_multiplier": "attention.scale",
    "moe_intermediate_size": "expert_feed_forward_length",
    "embedding_multiplier": "embedding_scale", "residual_multiplier": "residual_scale",
    "logits_scaling": "logit_scale"}
# fmt: on
UNSUPPORTED = "rope.scaling.type", "rope.scaling.factor", "rope.scale_linear"


def model_type_of(file: GgufFile) -> str:
    architecture = file.need("general.architecture")
    if architecture == "llama" and file.keys.get("llama.expert_count"):
        return "mixtral"
    for model_type, known in ARCHITECTURES.items():
        if known == architecture:
            return model_type
    known_ones = ", ".join(sorted(set(ARCHITECTURES.values())))
    raise ValueError(f"{file.path} holds a {architecture}, which is none of {known_ones}")


def rope_of(file: GgufFile, own: dict[str, Any], head: int) -> dict[str, Any]:
    for key in UNSUPPORTED:
        if own.get(key, 0) not in (0, 1, "none", "longrope"):
            raise ValueError(f"{file.path} has {key} = {own[key]}, which is not supported")
    rope = {"rope_type": "default", "rope_theta": own.get("rope.freq_base", 10000.0)}
    is_phi = file.keys["general.architecture"] == "phi3"
    if (turned := own.get("rope.dimension_count", head)) != head:
        if not is_phi:
            raise ValueError(f"{file.path} has rope.dimension_count = {turned}, and not {head}")
        rope["partial_rotary_factor"] = turned / head

    # Llama 3.1 divides each frequency by a factor, and Phi-3 has two sets of those.
    names = ("rope_factors_short", "rope_factors_long") if is_phi else ("rope_freqs",) * 2
    if f"{names[0]}.weight" in file.tensors:
        short, long = (file.matrix(f"{name}.weight").decode()[0].tolist() for name in names)
        length = own.get("rope.scaling.original_context_length", own["context_length"])
        rope |= {
            "rope_type": "longrope",
            "short_factor": short,
            "long_factor": long,
            "original_max_position_embeddings": length,
            "factor": own["context_length"] / length,
            "attention_factor": own.get("rope.scaling.attn_factor", 1.0),
        }
    return rope


def config_of(file: GgufFile) -> Any:
    model_type, prefix = model_type_of(file), f"{file.keys['general.architecture']}."
    own = {key.removeprefix(prefix): value for key, value in file.keys.items()}
    settings = {name: file.need(prefix + key) for name, key in NEEDED.items()}
    width, heads = settings["hidden_size"], settings["num_attention_heads"]
    settings |= {"num_key_value_heads": heads, "head_dim": width // heads}
    settings |= {name: own[key] for name, key in OPTIONAL.items() if own.get(key)}
    if model_type == "qwen3_moe":
        settings["norm_topk_prob"] = True
    if model_type == "phi3":
        settings["sliding_window"] = own.get("attention.sliding_window") or None
        length = own.get("rope.scaling.original_context_length", own["context_length"])
        settings["original_max_position_embeddings"] = length
    if model_type.startswith("granite"):
        settings.setdefault("attention_multiplier", settings["head_dim"] ** -0.5)
        if not own.get("rope.scaling.finetuned", True):
            raise ValueError(f"{file.path} has no RoPE, which is not supported")
    return AutoConfig.for_model(
        model_type,
        name_or_path=str(file.path.absolute()),
        architectures=[MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[model_type]],
        vocab_size=file.entry("token_embd.weight").shape[0],
        tie_word_embeddings="output.weight" not in file.tensors,
        rope_parameters=rope_of(file, own, settings["head_dim"]),
        bos_token_id=own.get("tokenizer.ggml.bos_token_id"),
        eos_token_id=own.get("tokenizer.ggml.eos_token_id"),
        pad_token_id=None,
        **settings,
    )
