"""Files and folders give the model that was saved in them."""

from pathlib import Path

import gguf
import numpy
import pytest
import safetensors.torch
import torch
import transformers
from comparing import F32, IDS, adapted, error, gradient_error, logit_error
from models import FAMILIES, save_folder, save_gguf, tiny_model
from swiglu.torch import load, unswap


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("save", [save_gguf, save_folder])
def test_logits_and_gradients_are_pytorchs(family, save, tmp_path):
    reference = tiny_model(family)
    model = load(save(reference, tmp_path / "model"))
    assert logit_error(model, reference) < F32
    assert error(model(IDS[:, :9]).logits, reference(IDS[:, :9]).logits) < F32  # RoPE's short form
    assert gradient_error(adapted(model), adapted(reference)) < F32


def test_a_packed_matrix_gives_back_its_pages(tmp_path):
    path = save_gguf(tiny_model("qwen2", intermediate_size=2**15), tmp_path / "model.gguf")
    model = load(path)
    model(IDS)
    mapping = Path("/proc/self/smaps").read_text().split(str(path))[1]
    # The embeddings stay, and Linux may map 2 MB around each place that is read.
    assert int(mapping.split("Rss:")[1].split()[0]) * 1024 < path.stat().st_size / 2


@pytest.mark.parametrize("family", ["llama", "phi3"])
def test_ropes_factors_are_saved_with_the_model(family, tmp_path):
    reference = tiny_model(family)
    load(save_gguf(reference, tmp_path / "model.gguf")).save_pretrained(tmp_path)
    assert logit_error(transformers.AutoModelForCausalLM.from_pretrained(tmp_path), reference) < F32


@pytest.mark.parametrize("kind", ["f32", "f16", "bf16", "q8_0", "q4_0", "q4_k"])
def test_type_chooses_the_weights(kind, tmp_path):
    reference = tiny_model("qwen2")
    for parameter in reference.parameters():
        parameter.copy_(parameter.normal_(0, 0.1).bfloat16())
    folder = save_folder(reference, tmp_path)
    decoded = unswap(load(folder, type=kind))
    assert logit_error(load(folder, type=kind), decoded) < F32
    for name, parameter in reference.named_parameters():
        used = "q8_0" if "q4" in kind and "lm_head" in name else kind
        # A block's largest value is about 2.4 deviations, and rounding costs a step over sqrt(12).
        step = {"q8_0": 2.4 / 127, "q4_0": 2.4 / 8, "q4_k": 2.4 / 8}.get(used, 0)
        expected = step / 12**0.5 if parameter.ndim == 2 and "embed" not in name else 0
        assert (
            expected / 2 <= error(decoded.get_parameter(name), parameter) <= 2 * expected + 2**-11
        )


def test_a_tied_config_keeps_a_head_that_differs(tmp_path):
    reference = tiny_model("qwen2")
    save_folder(reference, tmp_path)
    reference.config.tie_word_embeddings = True
    reference.config.save_pretrained(tmp_path)
    assert logit_error(load(tmp_path), reference) < F32


def test_folders_that_would_give_other_answers_are_refused(tmp_path):
    path = save_folder(tiny_model("llama", intermediate_size=48), tmp_path) / "model.safetensors"
    for kind, cause in ("q9", "must be one of f32"), ("q8_0", "down_proj.weight cannot be q8_0"):
        with pytest.raises(ValueError, match=cause):
            load(tmp_path, type=kind)
    state = safetensors.torch.load(path.read_bytes())
    del state["model.norm.weight"]
    safetensors.torch.save_file(state, path)
    with pytest.raises(ValueError, match="has no tensor model.norm.weight"):
        load(tmp_path)


def test_a_split_file_opens_from_any_part(tmp_path):
    reference = tiny_model("qwen3_moe")
    save_gguf(reference, tmp_path / "model.gguf", split_max_tensors=10)
    first, second, third = sorted(tmp_path.iterdir())
    assert max(logit_error(load(part), reference) for part in (first, third)) < F32
    with pytest.raises(ValueError, match="is one of 3 parts, but is not named like one"):
        load(second.rename(tmp_path / "renamed.gguf"))
    with pytest.raises(FileNotFoundError, match=second.name):
        load(first)


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda w: w.add_string("general.architecture", "mamba"), "holds a mamba"),
        (lambda w: w.add_rope_scaling_type(gguf.RopeScalingType.YARN), "scaling.type = yarn"),
        (lambda w: w.add_rope_dimension_count(8), "dimension_count = 8"),
        (lambda w: w.kv_data[0].pop("qwen2.block_count"), "no key qwen2.block_count"),
        (lambda w: w.add_block_count(3), "no tensor blk.2."),
        (lambda w: w.add_feed_forward_length(128), r"ffn_gate.weight has the shape \(256, 64\)"),
        (lambda w: w.add_tensor("output.scale", numpy.ones(1, "f4")), "the tensor output.scale"),
    ],
)
def test_files_that_would_give_other_answers_are_refused(change, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        load(save_gguf(tiny_model("qwen2"), tmp_path / "model.gguf", change))


def test_damaged_files_and_stray_tokens_are_refused(tmp_path):
    path = save_gguf(tiny_model("llama"), tmp_path / "model.gguf")
    with pytest.raises(ValueError, match="a type is for Hugging Face"):
        load(path, type="q8_0")
    for token in -1, 1100:
        with pytest.raises(IndexError, match=f"token {token} is not among the model's 1100"):
            load(path)(torch.tensor([[token]]))
    whole = path.read_bytes()
    for size, cause in (-100, "cut short"), (1000, "cut short"), (0, "nor a GGUF file"):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=cause):
            load(path)
