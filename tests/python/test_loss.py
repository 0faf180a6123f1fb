"""The loss in pieces is the model's own."""

import pytest
import torch
from comparing import F32, IDS, adapted, gradients, peak_growth_mb, worst_error
from models import tiny_model
from swiglu.torch import loss, losses, swap


@pytest.mark.parametrize(
    "family, settings, inputs",
    [
        ("llama", {}, {"num_items_in_batch": 100}),
        ("granite", {}, {}),
        ("gemma2", {"final_logit_softcapping": 2.0}, {}),
        ("cohere", {}, {}),
        ("mixtral", {"router_aux_loss_coef": 0.5}, {"output_router_logits": True}),
    ],
)
def test_the_loss_and_its_gradients_are_transformers(family, settings, inputs, monkeypatch):
    monkeypatch.setattr(losses, "LOGITS_AT_ONCE", 7 * 1100)
    model = swap(tiny_model(family, **settings)).requires_grad_()
    reference = tiny_model(family, **settings).requires_grad_()
    inputs = inputs | {"input_ids": IDS, "labels": IDS.masked_fill(IDS % 3 == 0, -100)}
    assert loss(model, **inputs).item() == pytest.approx(reference(**inputs).loss.item(), rel=F32)
    ours = gradients(model, lambda model: loss(model, **inputs))
    assert worst_error(ours, gradients(reference, lambda model: model(**inputs).loss)) < F32


def test_logits_that_are_made_another_way_are_refused():
    model = tiny_model("llama")
    model.register_forward_hook(
        lambda _, __, outputs: setattr(outputs, "logits", 2 * outputs.logits)
    )
    with pytest.raises(ValueError, match="how a llama makes logits"):
        loss(model, input_ids=IDS, labels=IDS)


def test_a_large_vocabulary_takes_under_600_mb():
    model = adapted(swap(tiny_model("qwen2", vocab_size=152000, num_hidden_layers=1)))
    ids = torch.arange(1024)[None]
    assert peak_growth_mb(lambda: loss(model, input_ids=ids, labels=ids).backward()) < 600


@pytest.mark.parametrize(
    "inputs", [{"shift_labels": IDS}, {"ignore_index": 0}, {"labels": IDS[:, 1:]}]
)
def test_labels_that_would_be_misread_are_refused(inputs):
    with pytest.raises(ValueError, match=next(iter(inputs))):
        loss(tiny_model("llama"), **{"input_ids": IDS, "labels": IDS} | inputs)
