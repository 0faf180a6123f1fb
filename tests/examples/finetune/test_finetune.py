"""Compares examples/finetune with transformers and PEFT on their own."""

import copy
import re
import subprocess
import sys
from pathlib import Path

import gguf
import numpy
import peft
import pytest
import torch
import transformers
from conftest import BOS, EXAMPLE, FAMILIES, save_folder, save_gguf, tiny_model
from library import HEADER, Library
from loading import load_tokenizer
from swap import swap

IDS = torch.randint(1100, (2, 19), generator=torch.Generator().manual_seed(2))
FFN = ["gate_proj", "up_proj", "down_proj"]
ALL = [*FFN, "q_proj", "k_proj", "v_proj", "o_proj"]
TEXT = "Then the thin thread, at last, went through the eye. " * 2

# A tiny model has 15 matrices, and errors add in squares. An f32 sum of 256 terms is off by
# 16 * 2^-24, bf16 by 2^-9, and 8 bits by about 0.6% of a block of normal values. A gradient has
# gone through them twice, and a further factor of 2 covers a softmax's magnifying.
F32, BF16, INT8 = (each * 30**0.5 * 2 for each in (16 * 2**-24, 2**-9, 0.006))


def error(actual, expected):
    assert actual.isfinite().all()  # Python's max() would pass over a NaN.
    return float((actual.detach().float() - expected.detach()).norm() / expected.detach().norm())


def logit_error(model, reference):
    with torch.no_grad():
        return error(model(IDS).logits, reference(IDS).logits)


def adapted(model, targets=ALL, dtype=torch.float32, **settings):
    """With B not zero, so that every gradient says something."""
    config = peft.LoraConfig(target_modules=targets, r=4, lora_alpha=6, **settings)
    model = peft.get_peft_model(model, config)
    torch.manual_seed(3)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = (0.1 * torch.randn(parameter.shape)).bfloat16().to(dtype)
    return model


def gradients(model):
    torch.manual_seed(4)
    model(input_ids=IDS, labels=IDS).loss.backward()
    return [each.grad for each in model.parameters() if each.requires_grad]


def worst_gradient_error(model, reference):
    return max(error(*pair) for pair in zip(gradients(model), gradients(reference), strict=True))


@pytest.fixture
def calls(monkeypatch):
    """The names of the library's functions that were called."""
    names, call = set(), Library.call
    monkeypatch.setattr(Library, "call", lambda *each: (names.add(each[1]), call(*each)))
    return names


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("save", [save_gguf, save_folder])
def test_logits_and_gradients_are_pytorchs(family, save, load, tmp_path, calls):
    reference = tiny_model(family)
    path = save(reference, tmp_path / "model")
    assert logit_error(load(path, "peft"), reference) < F32
    assert not calls & {"layer_run", "linear_run"}
    assert F32 < logit_error(load(path, "fast"), reference) < (INT8 if path.is_file() else BF16)
    model = load(path)
    assert all(each.ndim == 1 for each in model.parameters())
    assert logit_error(model, reference) < F32
    assert worst_gradient_error(adapted(model), adapted(reference)) < F32
    assert calls >= {"layer_backward", "linear_backward"}


@pytest.mark.parametrize("kind", ["f32", "f16", "bf16", "q8_0", "q4_0", "q4_k"])
def test_type_chooses_the_weights(kind, load, tmp_path):
    reference = tiny_model("qwen2")
    folder = save_folder(reference, tmp_path)
    decoded = load(folder, "peft", kind)
    assert logit_error(load(folder, "exact", kind), decoded) < F32
    for name, parameter in reference.named_parameters():
        used = "q8_0" if "q4" in kind and "lm_head" in name else kind
        # A block's largest value is about 2.4 deviations, and rounding costs a step over sqrt(12).
        step = {"q8_0": 2.4 / 127, "q4_0": 2.4 / 8, "q4_k": 2.4 / 8}.get(used, 0)
        expected = step / 12**0.5 if parameter.ndim == 2 and "embed" not in name else 0
        assert (
            expected / 2 <= error(decoded.get_parameter(name), parameter) <= 2 * expected + 2**-11
        )


def test_shards_and_pickles_load(load, tmp_path):
    reference = tiny_model("llama")
    assert (
        logit_error(load(save_folder(reference, tmp_path, max_shard_size="99KB")), reference) < F32
    )
    for each in tmp_path.glob("model*"):
        each.unlink()
    with pytest.raises(ValueError, match="has none of .*model.safetensors"):
        load(tmp_path)
    torch.save(reference.state_dict(), tmp_path / "pytorch_model.bin")
    assert logit_error(load(tmp_path), reference) < F32


def test_a_files_tokenizer_adds_its_first_token(tmp_path):
    path = save_gguf(tiny_model("llama"), tmp_path / "m.gguf", lambda w: w.add_add_bos_token(True))
    assert load_tokenizer(str(path))("the").input_ids[0] == BOS


@pytest.mark.parametrize(
    "settings, is_fused",
    [
        ({"targets": ["down_proj", "lm_head"]}, True),
        ({"use_rslora": True, "rank_pattern": {"up_proj": 7}}, True),
        ({"lora_dropout": 0.5}, False),
        ({"lora_bias": True}, False),
    ],
)
def test_other_adapters_have_pefts_gradients(settings, is_fused, library, calls):
    model, reference = tiny_model("llama", mlp_bias=True), tiny_model("llama", mlp_bias=True)
    swap(model, library)
    model, reference = adapted(model, **settings).train(), adapted(reference, **settings).train()
    assert worst_gradient_error(model, reference) < F32
    assert ("layer_backward" in calls) == is_fused
    with model.disable_adapter(), reference.disable_adapter():
        assert logit_error(model, reference) < F32


def test_bf16_adapters_are_converted(library):
    model, reference = tiny_model("llama"), adapted(tiny_model("llama"), FFN)
    swap(model, library)
    model = adapted(model, FFN, torch.bfloat16)
    assert logit_error(model, reference) < F32
    assert worst_gradient_error(model, reference) < 2**-8  # They come back in bf16.


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half, torch.float, torch.double])
def test_other_dtypes_and_strides_are_converted(dtype, library):
    model, reference = tiny_model("gemma2").to(dtype), tiny_model("gemma2").to(dtype).float()
    weight = model.model.layers[0].mlp.up_proj.weight
    weight.data = weight.T.contiguous().T
    swap(model, library)
    x = torch.randn(64, 5).to(dtype).T.requires_grad_()
    wide = x.detach().float().requires_grad_()
    y, expected = model.model.layers[0].mlp(x), reference.model.layers[0].mlp(wide)
    y.sum().backward(), expected.sum().backward()  # A sum's gradient has strides of 0.
    assert y.dtype == dtype
    assert max(error(y, expected), error(x.grad, wide.grad)) < F32 + torch.finfo(dtype).eps / 2


@pytest.mark.parametrize(
    "x, cause",
    [
        (torch.ones(2, 64, device="meta"), "on meta"),
        (torch.ones(2, 64).to_sparse(), "sparse_coo"),
        (torch.ones(2, 64, dtype=torch.int32), "int32"),
        (torch.ones(4, 32), r"shape \(4, 32\)"),
    ],
)
def test_other_tensors_are_refused_by_name(x, cause, library):
    model = tiny_model("llama")
    swap(model, library)
    with pytest.raises(ValueError, match=f"the input of model.layers.1.mlp .*{cause}"):
        model.model.layers[1].mlp(x)


class ClampedMlp(transformers.models.llama.modeling_llama.LlamaMLP):
    def forward(self, x):
        return self.down_proj(self.act_fn(self.gate_proj(x).clamp(max=7)) * self.up_proj(x))


@pytest.mark.parametrize("fast", [False, True])
def test_unknown_mlps_are_refused_and_the_model_still_runs(fast, library):
    clamped = tiny_model("llama")
    clamped.model.layers[1].mlp.__class__ = ClampedMlp
    for model, cause in [
        (clamped, "layers.1.mlp, a ClampedMlp, is .*% off"),
        (tiny_model("phi3"), "layers.0.mlp, a Phi3MLP, is not"),
        (tiny_model("llama", hidden_act="mish"), "LlamaForCausalLM has no `mlp` with .*silu"),
        (adapted(tiny_model("llama"), ["q_proj"]), "swap first"),
    ]:
        reference = copy.deepcopy(model)
        with pytest.raises(ValueError, match=cause):
            swap(model, library, fast)
        assert logit_error(model, reference) < F32


def test_saving_a_swapped_model_is_refused_and_its_files_stay(library, tmp_path):
    model = tiny_model("llama")
    model.save_pretrained(tmp_path)
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    swap(model, library)
    for save in model.save_pretrained, model.model.save_pretrained, lambda _: model.state_dict():
        with pytest.raises(ValueError, match="no longer has its weights"):
            save(tmp_path)
    assert files == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_another_version_is_refused(library_path, tmp_path):
    header = tmp_path / "swiglu.h"
    header.write_text(HEADER.read_text().replace('SWIGLU_VERSION "', 'SWIGLU_VERSION "1'))
    with pytest.raises(OSError, match="another version"):
        Library(library_path, header)


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda w: w.add_string("general.architecture", "mamba"), "holds a mamba"),
        (lambda w: w.add_rope_scaling_type(gguf.RopeScalingType.YARN), "scaling.type = yarn"),
        (lambda w: w.add_expert_count(8), "expert_count = 8"),
        (lambda w: w.add_block_count(3), "no tensor blk.2."),
        (lambda w: w.add_feed_forward_length(128), r"gate_proj.weight has the shape \(256, 64\)"),
        (lambda w: w.add_tensor("output.scale", numpy.ones(1, "f4")), "the tensor output.scale"),
    ],
)
def test_files_that_would_give_other_answers_are_refused(change, cause, load, tmp_path):
    with pytest.raises(ValueError, match=cause):
        load(save_gguf(tiny_model("qwen2"), tmp_path / "model.gguf", change))


def test_damaged_files_are_refused(load, tmp_path):
    path = save_gguf(tiny_model("llama"), tmp_path / "model.gguf")
    with pytest.raises(ValueError, match="--type is for Hugging Face"):
        load(path, type="q8_0")
    whole = path.read_bytes()
    for size, cause in (-100, "cut short"), (1000, "cut short"), (0, "nor a GGUF file"):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=cause):
            load(path)


def run_script(name, *arguments):
    command = [sys.executable, EXAMPLE / name, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


@pytest.mark.parametrize("save, targets", [(save_gguf, ALL), (save_folder, FFN)])
def test_the_scripts_train_and_generate_as_pytorch_does(save, targets, library_path, tmp_path):
    base, adapter, text = tiny_model("llama"), tmp_path / "adapter", tmp_path / "text.txt"
    tokenizer = load_tokenizer(str(save_folder(base, tmp_path / "original")))
    path = save(base, tmp_path / "model")
    text.write_text(TEXT)
    shared = "--library", library_path, "--model", path, "--engine", "exact"
    flags = ["--steps", "4", "--length", "40", "--rank", "4", "--learning-rate", "0.003"]
    flags += ["--attention"] if targets == ALL else []
    printed = run_script("finetune.py", text, adapter, *shared, *flags)

    training, held_out = torch.tensor(tokenizer(TEXT).input_ids[:80]).view(2, 1, 40)
    torch.manual_seed(0)
    config = peft.LoraConfig(target_modules=targets, r=4, lora_alpha=8)
    reference = peft.get_peft_model(copy.deepcopy(base), config)
    optimiser = torch.optim.AdamW(reference.parameters(), lr=0.003)
    losses = [reference(held_out, labels=held_out).loss.item()]
    for _ in range(4):
        loss = reference(training, labels=training).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
    losses.append(reference(held_out, labels=held_out).loss.item())
    assert losses[4] < losses[1] - 0.1
    assert list(map(float, re.findall(r"\d+\.\d+", printed))) == pytest.approx(losses, rel=F32)

    # Adam divides a gradient by its own size, which magnifies the errors of those near zero.
    trained = peft.PeftModel.from_pretrained(base, adapter)
    assert logit_error(trained, reference) < 10 * F32
    assert Path(adapter, "base/config.json").exists() == path.is_file()

    answer = run_script("generate.py", "the thread", "--adapter", adapter, "--tokens", 12, *shared)
    prompt = tokenizer("the thread", return_tensors="pt")
    expected = trained.generate(**prompt, max_new_tokens=12, do_sample=False)[0, -12:]
    assert answer == tokenizer.decode(expected, skip_special_tokens=True) + "\n"
