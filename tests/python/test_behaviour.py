"""What people do to a model gives the same result on a swapped one, and on a file's blocks."""

import copy
import io

import peft
import pytest
import safetensors.torch
import torch
import transformers
from comparing import F32, IDS, adapted, error, gradient_error, logit_error
from models import save_folder, save_gguf, tiny_model
from swiglu.torch import load, swap
from swiglu.torch.weight import Store

AutoModel = transformers.AutoModelForCausalLM
FAMILIES = "qwen2", "granitemoe", "mixtral"  # with biases; tied; and saved as separate experts


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    paths = {name: save_gguf(tiny_model(name), folder / f"{name}.gguf") for name in FAMILIES}
    contents = [path.read_bytes() for path in paths.values()]
    yield paths
    assert contents == [path.read_bytes() for path in paths.values()]


@pytest.fixture(params=["swap", "load"])
def pair(request, files):
    """Makes our model of a family, and the plain one."""
    ours = {"swap": lambda name: swap(tiny_model(name)), "load": lambda name: load(files[name])}
    return lambda family: (ours[request.param](family), tiny_model(family))


def train(model):
    optimiser = torch.optim.SGD([each for each in model.parameters() if each.requires_grad], 0.02)
    for _ in range(2):
        optimiser.zero_grad(), model(input_ids=IDS, labels=IDS).loss.backward(), optimiser.step()
    return model


@pytest.mark.parametrize("family", FAMILIES[:2])
def test_every_parameter_trains(family, pair):
    model, reference = (each.requires_grad_() for each in pair(family))
    assert gradient_error(model, reference) < F32
    assert (
        logit_error(train(model), train(reference)) < F32 < logit_error(model, tiny_model(family))
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"bias": "all"},
        {"modules_to_save": ["embed_tokens", "lm_head"]},
        {"trainable_token_indices": IDS[0, :3].tolist()},
        {"target_modules": ["lm_head", "embed_tokens"]},
        {"use_dora": True},
        {"init_lora_weights": "pissa"},
        {"init_lora_weights": "olora"},
    ],
    ids=str,
)
def test_adapters_train_save_load_and_merge(settings, pair, tmp_path):
    def adapt(model):
        torch.manual_seed(0)
        config = peft.LoraConfig(r=2, **{"target_modules": ["up_proj", "q_proj"]} | settings)
        return train(peft.get_peft_model(model, config))

    model, reference = map(adapt, pair("qwen2"))
    assert logit_error(model, reference) < F32 < logit_error(model, tiny_model("qwen2"))
    model.save_pretrained(tmp_path)
    for base in pair("qwen2"):
        assert logit_error(peft.PeftModel.from_pretrained(base, tmp_path), reference) < F32
    assert logit_error(model.merge_and_unload(), reference) < F32


@pytest.mark.parametrize("safe", [False, True])
@pytest.mark.parametrize("family", FAMILIES[1:])
def test_merged_experts_are_saved(family, safe, pair, tmp_path):
    model, reference = map(adapted, pair(family))
    model.merge_and_unload(safe_merge=safe).save_pretrained(tmp_path)
    assert logit_error(AutoModel.from_pretrained(tmp_path), reference) < F32


@pytest.mark.parametrize("family", FAMILIES)
def test_saving_gives_the_whole_model(family, pair, tmp_path):
    model, reference = pair(family)
    model.save_pretrained(tmp_path / "ours"), reference.save_pretrained(tmp_path / "plain")
    ours, plain = (tmp_path / each / "model.safetensors" for each in ("ours", "plain"))
    assert ours.read_bytes() == plain.read_bytes()
    assert logit_error(AutoModel.from_pretrained(ours.parent), reference) < F32

    safetensors.torch.save_model(model, tmp_path / "raw")
    torch.save(model.state_dict(), tmp_path / "state")
    for state in safetensors.torch.load_file(tmp_path / "raw"), torch.load(tmp_path / "state"):
        assert all(torch.equal(state[key], reference.state_dict()[key]) for key in state)


@pytest.mark.parametrize("read", [load, lambda folder: swap(AutoModel.from_pretrained(folder))])
def test_saving_over_the_models_own_folder_keeps_it(read, tmp_path):
    reference = tiny_model("llama")
    model = read(save_folder(reference, tmp_path))
    before = model(IDS).logits
    model.save_pretrained(tmp_path)
    assert logit_error(AutoModel.from_pretrained(tmp_path).float(), reference) < 2**-8
    assert torch.equal(model(IDS).logits, before)


def pickled(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
@pytest.mark.parametrize("family", FAMILIES[:2])
def test_a_copy_is_swapped_and_apart(family, duplicate, pair, calls):
    model, reference = pair(family)
    other, changed = duplicate(model), tiny_model(family)
    for each in other, changed:
        for parameter in each.parameters():
            parameter.data[1:3] *= 2
    calls.clear()
    assert logit_error(other, changed) < F32 and "layer_run" in calls
    assert logit_error(model, reference) < F32


@pytest.mark.parametrize("family", FAMILIES[:2])
def test_resizing_and_loading_and_casting(family, pair):
    model, reference = pair(family)
    for each in model, reference:
        torch.manual_seed(0)
        each.resize_token_embeddings(1130, mean_resizing=False)
    assert logit_error(model, reference) < F32

    model, reference = pair(family)
    doubled = {key: 2 * value for key, value in reference.state_dict().items()}
    model.load_state_dict(doubled), reference.load_state_dict(doubled)
    assert logit_error(model, reference) < F32

    model, reference = pair(family)
    plain = train(tiny_model(family).requires_grad_())
    plain.load_state_dict(model.state_dict())
    assert logit_error(plain, reference) == 0
    assert logit_error(model.half().float(), reference.half().float()) < F32
    assert (model.lm_head.weight is model.model.embed_tokens.weight) == (family == "granitemoe")


def test_views_read_and_write_the_weight(files):
    def fresh():
        models = load(files["mixtral"]), tiny_model("mixtral")
        return [each.model.layers[0].mlp.experts.gate_up_proj for each in models]

    for view in [
        lambda w: w[2],
        lambda w: w[1:4, 90:100, 3::5].transpose(0, 2),
        lambda w: w.view(-1)[6143:6146],
        lambda w: w.chunk(2, dim=1)[1][-1, -1, -1],
        lambda w: w[3:3],
        lambda w: w[1].view(torch.int32),
    ]:
        ours, plain = fresh()
        with torch.inference_mode():
            assert view(ours).tolist() == view(plain).tolist()
        view(ours).add_(1), view(plain).add_(1)
        assert torch.equal(ours, plain)

    ours, plain = fresh()
    ours.numpy()[0] = plain.numpy()[0] = 5
    assert torch.equal(ours, plain)
    ours, plain = fresh()
    torch.neg(plain, out=ours)
    assert error(ours, -plain) == 0
    with pytest.raises(ValueError, match="swiglu weight cannot take aten.unsqueeze_"):
        ours.unsqueeze_(0)


def test_a_plain_parameter_cannot_share_a_weights_storage(files):
    weight, parameter = load(files["qwen2"]).lm_head.weight, torch.nn.Parameter(torch.ones(1))
    with pytest.raises(RuntimeError, match="incompatible tensor type"):
        parameter.data = weight.data
    parameter.data = weight.data.clone()
    assert torch.equal(parameter, tiny_model("qwen2").lm_head.weight)


def test_training_adapters_decodes_no_weight(files, monkeypatch, tmp_path):
    monkeypatch.setattr(Store, "decode", None)
    model = train(adapted(load(files["granitemoe"]).float().cpu()))
    copy.deepcopy(model).save_pretrained(tmp_path)
    assert (tmp_path / "adapter_model.safetensors").exists()


def test_saving_leaves_the_blocks_in_use(files, tmp_path):
    model = load(files["granitemoe"])
    model.save_pretrained(tmp_path)
    stores = [each.store for each in model.parameters() if hasattr(each, "store")]
    assert stores and all(each.runs and each.lent() is None for each in stores)


@pytest.mark.parametrize("family", FAMILIES[:2])
def test_a_replaced_activation_is_used(family, pair):
    model, reference = pair(family)
    for module in *model.modules(), *reference.modules():
        if hasattr(module, "act_fn"):
            module.act_fn = torch.nn.ReLU()
    assert logit_error(model, reference) < F32


def test_a_global_hook_and_a_patched_forward_are_not_passed_over(pair):
    def double(module, _, y):
        return 2 * y if type(module) is torch.nn.Linear else y

    model, reference = pair("qwen2")
    with torch.nn.modules.module.register_module_forward_hook(double):
        assert logit_error(model, reference) < F32
    for down in (each.model.layers[0].mlp.down_proj for each in (model, reference)):
        down.forward = lambda x, forward=down.forward: 2 * forward(x)
    assert logit_error(model, reference) < F32


def test_weights_of_zero_do_not_prove_an_mlps_form():
    model, reference = (tiny_model("qwen2").model.layers[0].mlp for _ in range(2))

    class Doubled(type(model)):
        def forward(self, x):
            return 2 * super().forward(x)

    model.__class__ = reference.__class__ = Doubled
    model.down_proj.weight.zero_()
    swap(model).load_state_dict(reference.state_dict())
    x = torch.randn(3, 64)
    assert error(model(x), reference(x)) < F32


def test_an_adapter_on_a_parameter_trains_and_merges(pair):
    settings = {"target_modules": [], "target_parameters": ["q_proj.weight"]}
    model, reference = (adapted(each, **settings) for each in pair("qwen2"))
    assert gradient_error(model, reference) < F32
    assert logit_error(model.merge_and_unload(), reference) < F32
