"""A swapped model computes what the plain one does."""

import pytest
import torch
import transformers
from comparing import BF16, F32, IDS, INT8, adapted, error, gradient_error, logit_error, worst_error
from models import FAMILIES, MIXTURES, save_gguf, tiny_model
from swiglu.torch import load, swap, unswap
from swiglu.torch.hub_model import encode
from swiglu.torch.layers import Layer
from swiglu.torch.matrix import Matrix
from swiglu.torch.weight import frozen_weight

LLAMA_MLP = transformers.models.llama.modeling_llama.LlamaMLP


@pytest.fixture
def fused(monkeypatch):
    """The adapted roles of each whole FFN that was run."""
    runs, apply = [], Layer.apply

    def spy(layer, x, adapters, weights):
        runs.extend([set(adapters)] if layer.is_ffn else [])
        return apply(layer, x, adapters, weights)

    monkeypatch.setattr(Layer, "apply", spy)
    return runs


@pytest.mark.parametrize("family", [*FAMILIES, "gemma2"])
def test_logits_and_gradients_are_pytorchs(family, calls, fused):
    model, reference = swap(tiny_model(family)), tiny_model(family)
    assert logit_error(model, reference) < F32
    assert gradient_error(adapted(model), adapted(reference)) < F32
    if family in MIXTURES:
        assert calls >= {"experts_run", "experts_backward"}
    else:
        assert fused[-1] == {"gate", "up", "down"} and "saved_bytes" in calls


@pytest.mark.parametrize(
    "settings, is_fused",
    [
        ({"target_modules": ["down_proj", "lm_head"]}, True),
        ({"use_rslora": True, "rank_pattern": {"up_proj": 7}}, True),
        ({"lora_dropout": 0.5}, False),
        ({"lora_bias": True}, False),
        ({"use_dora": True}, False),
        ({"bias": "all"}, False),
    ],
)
def test_other_adapters_have_pefts_gradients(settings, is_fused, fused):
    model, reference = swap(tiny_model("llama", mlp_bias=True)), tiny_model("llama", mlp_bias=True)
    model, reference = adapted(model, **settings).train(), adapted(reference, **settings).train()
    fused.clear()
    assert gradient_error(model, reference) < F32
    assert bool(fused) == is_fused
    with model.disable_adapter(), reference.disable_adapter():
        assert logit_error(model, reference) < F32


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_adapters_may_come_first_be_several_and_be_merged(family):
    model, reference = swap(adapted(tiny_model(family))), adapted(tiny_model(family))
    assert gradient_error(model, reference) < F32
    for each in model, reference:
        torch.manual_seed(5)
        each.peft_config["default"].init_lora_weights = False
        each.add_adapter("second", each.peft_config["default"])
        each.base_model.set_adapter(["default", "second"])
    assert gradient_error(model, reference) < F32
    model.merge_adapter()
    assert logit_error(model, reference) < F32
    with model.disable_adapter():
        assert logit_error(model, tiny_model(family)) < F32


def test_experts_that_nobody_chose_get_zeros():
    models = [adapted(each) for each in (swap(tiny_model("mixtral")), tiny_model("mixtral"))]
    grads = []
    for model in models:
        torch.full((2**16,), torch.nan)  # for a new tensor to find
        model(input_ids=IDS[:1, :1]).logits.square().sum().backward()
        grads.append(
            [p.grad for n, p in model.named_parameters() if "experts" in n and "lora" in n]
        )
    assert worst_error(*grads) < F32


def test_fast_rounds_both_ways_and_stays_close(tmp_path):
    reference = tiny_model("qwen2")
    model = load(save_gguf(reference, tmp_path / "model.gguf"), fast=True)
    assert F32 < logit_error(model, reference) < INT8
    assert F32 < gradient_error(adapted(model), adapted(reference)) < INT8

    # Forward's rounding cannot reach a linear layer's dx, so any error there is backward's own.
    linear = swap(torch.nn.Linear(256, 256, bias=False), fast=True)
    blocks = encode(Matrix.of(torch.randn(256, 256)), "q4_k", is_head=False)
    linear.weight = frozen_weight([blocks], (256, 256))
    x, dy = torch.randn(64, 256, requires_grad=True), torch.randn(64, 256)
    assert F32 < error(torch.autograd.grad(linear(x), x, dy)[0], dy @ linear.weight) < 2 * 0.006


def test_fast_experts_stay_close(tmp_path):
    """The routing is given, since a rounding can change a router's choice."""
    reference = tiny_model("mixtral")
    model = load(save_gguf(reference, tmp_path / "model.gguf"), fast=True)
    x, shares = torch.randn(96, 64, requires_grad=True), torch.rand(96, 2, requires_grad=True)
    chosen, results = torch.rand(96, 6).topk(2).indices, []
    for each in model, reference:
        y = each.model.layers[0].mlp.experts(x, chosen, shares)
        results.append([y, *torch.autograd.grad(y.square().sum(), [x, shares])])
    assert (
        F32 < worst_error(*results) < 0.006 * 6**0.5 * 2
    )  # three matrices each way, and two sides


def test_bf16_adapters_are_converted():
    model, reference = adapted(swap(tiny_model("llama")), torch.bfloat16), tiny_model("llama")
    assert gradient_error(model, adapted(reference)) < BF16


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half, torch.float])
def test_other_dtypes_and_strides_are_converted(dtype):
    model, reference = tiny_model("gemma2").to(dtype), tiny_model("gemma2")
    weight = model.model.layers[0].mlp.up_proj.weight
    weight.data = weight.T.contiguous().T
    x = torch.randn(64, 5).to(dtype).T.requires_grad_()
    wide = x.detach().float().requires_grad_()
    y, expected = swap(model).model.layers[0].mlp(x), reference.model.layers[0].mlp(wide)
    y.sum().backward(), expected.sum().backward()  # A sum's gradient has strides of 0.
    assert y.dtype == dtype
    assert max(error(y, expected), error(x.grad, wide.grad)) < F32 + torch.finfo(dtype).eps / 2


def test_odd_inputs_meet_pytorchs_own_answers():
    mlp = swap(tiny_model("llama")).model.layers[1].mlp
    assert mlp(torch.ones(0, 64, requires_grad=True)).shape == (0, 64)
    assert torch.equal(mlp(x=torch.zeros(64)), torch.zeros(64))
    for x, cause in (
        (torch.ones(4, 32), "cannot be multiplied"),
        (torch.ones(64).int(), "dtype|type"),
    ):
        with pytest.raises(RuntimeError, match=cause):
            mlp(x)


def test_hooks_inside_an_mlp_are_called():
    model, reference = swap(tiny_model("llama")), tiny_model("llama")
    for each in model, reference:
        each.model.layers[0].mlp.act_fn.register_forward_hook(lambda _, __, y: 2 * y)
        each.model.layers[1].mlp.down_proj.register_forward_pre_hook(lambda _, x: -x[0])
    assert logit_error(model, reference) < F32


def test_a_weight_that_changes_before_backward_is_noticed():
    mlp = swap(tiny_model("llama")).model.layers[0].mlp
    y = mlp(torch.ones(64, requires_grad=True))
    mlp.up_proj.weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_checkpointed_activations_give_the_same_gradients():
    model, reference = swap(tiny_model("llama")), tiny_model("llama")
    model.gradient_checkpointing_enable()
    assert gradient_error(adapted(model).train(), adapted(reference).train()) < F32


class ClampedMlp(LLAMA_MLP):
    def forward(self, x):
        return self.down_proj(self.act_fn(self.gate_proj(x).clamp(max=7)) * self.up_proj(x))


class DroppingMlp(LLAMA_MLP):
    def forward(self, x):
        return torch.nn.functional.dropout(super().forward(x), 0.1, self.training)


@pytest.mark.parametrize(
    "kind, activation", [(ClampedMlp, "silu"), (DroppingMlp, "silu"), (LLAMA_MLP, "mish")]
)
def test_other_mlps_run_their_own_code(kind, activation, fused):
    model = tiny_model("llama", hidden_act=activation)
    for layer in model.model.layers:
        layer.mlp.__class__ = kind
    swap(model)
    fused.clear()
    model(IDS)
    assert not fused


def test_what_cannot_be_swapped_is_refused_by_name_and_left_alone(calls):
    wrapped = tiny_model("llama")
    wrapped.lm_head.forward = lambda x: x
    for model, cause in [
        (
            tiny_model("gpt_oss", num_local_experts=4),
            "layers.0.mlp.experts, a GptOssExperts, .*bias",
        ),
        (tiny_model("mixtral", hidden_act="mish"), "a MixtralExperts, for its act_fn"),
        (tiny_model("llama").double(), "q_proj.weight is torch.float64"),
        (tiny_model("llama").to("meta"), "on meta"),
        (wrapped, "lm_head, whose forward has been replaced"),
        (torch.nn.ReLU(), "ReLU has no nn.Linear"),
    ]:
        before = [set(vars(each)) for each in model.modules()]
        with pytest.raises(ValueError, match=cause):
            swap(model)
        assert [set(vars(each)) for each in model.modules()] == before


def test_unswap_gives_everything_back(tmp_path, calls):
    reference = tiny_model("granitemoe")
    model = adapted(load(save_gguf(reference, tmp_path / "model.gguf")))
    model(IDS)
    unswap(model)
    calls.clear()
    assert gradient_error(model, adapted(reference)) < F32
    assert not calls and model.lm_head.weight is model.get_input_embeddings().weight
