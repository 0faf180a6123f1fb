"""llama.cpp computes with a written adapter what PEFT does."""

import subprocess

import pytest
import torch
from comparing import adapted
from models import save_gguf, tiny_model
from swiglu.torch import load_tokenizer, save_gguf_adapter

TEXT = "Then the thin thread, at last, went through the eye. " * 12
CONTEXT = 256


@pytest.mark.parametrize("family", ["llama", "phi3", "mixtral", "qwen3_moe", "granitemoe"])
def test_llama_cpps_logits_are_pefts(family, programs, tmp_path):
    model, adapter, text = tiny_model(family), tmp_path / "adapter.gguf", tmp_path / "text"
    path = save_gguf(model, tmp_path / "model.gguf")
    model = adapted(model, rank_pattern={"down_proj": 7})
    save_gguf_adapter(model, adapter)
    text.write_text(TEXT)
    command = [programs / "llama-perplexity", "-m", path, "--lora", adapter, "-f", text, "-t", "1"]
    command += ["-c", str(CONTEXT), "--chunks", "1", "--kl-divergence-base", tmp_path / "logits"]
    subprocess.run(command, check=True)

    # For each token of the second half, the file has a scale, a minimum and 16-bit steps.
    scored = CONTEXT // 2 - 1
    data = bytearray((tmp_path / "logits").read_bytes()[20 + 4 * CONTEXT :])
    rows = torch.frombuffer(data, dtype=torch.uint16).view(scored, -1)
    scale, least = rows[:, :4].contiguous().view(torch.float32).T[..., None]
    theirs = rows[:, 4:].float() * scale + least

    ids = load_tokenizer(path)(TEXT, return_tensors="pt").input_ids[:, :CONTEXT]

    def distance():
        """The median passes over tokens for which a rounding has changed a router's choice."""
        ours = model(input_ids=ids).logits[0, -scored - 1 : -1].log_softmax(-1)
        return (ours - theirs).std(-1).median()

    # llama.cpp rounds activations to 8 bits, which moves logits far less than these adapters do.
    near = distance()
    with model.disable_adapter():
        assert near < distance() / 10


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"use_dora": True}, "use_dora"),
        ({"layer_replication": [(1, 2), (0, 1)]}, "layer_replication"),
        ({"modules_to_save": ["norm"]}, "modules_to_save"),
        ({"init_lora_weights": "pissa"}, "changes the base model"),
        ({"target_modules": ["lm_head"]}, "tied lm_head"),
        ({"target_modules": ["embed_tokens"]}, "adapter of model.embed_tokens"),
    ],
)
def test_what_llama_cpp_would_lose_is_refused(settings, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        save_gguf_adapter(adapted(tiny_model("llama"), **settings), tmp_path / "adapter.gguf")
    assert not any(tmp_path.iterdir())


def test_a_merged_adapter_does_not_replace_a_good_file(tmp_path):
    model, path = adapted(tiny_model("llama")), tmp_path / "adapter.gguf"
    save_gguf_adapter(model, path)
    contents = path.read_bytes()
    for each in model.merge_and_unload(), model:
        with pytest.raises(ValueError, match="PEFT model|merged"):
            save_gguf_adapter(each, path)
    assert path.read_bytes() == contents
