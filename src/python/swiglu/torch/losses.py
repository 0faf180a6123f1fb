"""A language model's loss, without ever holding all of its logits."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

IGNORED = -100
LOGITS_AT_ONCE = 2**24  # Backward holds about four copies of them, which is 270 MB.


def finish(config: Any, logits: Tensor) -> Tensor:
    """What Granite, Cohere and Gemma do after the head."""
    if divisor := getattr(config, "logits_scaling", None):
        logits = logits / divisor
    if factor := getattr(config, "logit_scale", None):
        logits = logits * factor
    if cap := getattr(config, "final_logit_softcapping", None):
        logits = torch.tanh(logits / cap) * cap
    return logits


def run_body(model: Any, inputs: dict[str, Any]) -> tuple[Tensor, Any]:
    """Gives the head's input and the model's outputs. The last token shows that we can go on."""
    seen: dict[str, Tensor] = {}
    body, head = model.get_decoder(), model.get_output_embeddings()
    with (
        body.register_forward_hook(lambda _, __, y: seen.update(hidden=y[0])),
        head.register_forward_hook(lambda _, x, y: seen.update(x=x[0], y=y)),
    ):
        outputs = model(**inputs | {"logits_to_keep": 1, "use_cache": False})
    steps = (seen["x"], seen["hidden"]), (outputs.logits, finish(model.config, seen["y"]))
    for theirs, ours in steps:
        if not torch.allclose(theirs[:, -1].float(), ours[:, -1].float(), equal_nan=True):
            kind = model.config.model_type
            raise ValueError(f"swiglu does not know how a {kind} makes logits: use its own loss")
    return seen["hidden"], outputs


def loss(model: Any, labels: Tensor, num_items_in_batch: Any = None, **inputs: Any) -> Tensor:
    """Equals `model(labels=labels, **inputs).loss`, but takes a few tokens at a time."""
    for key in "shift_labels", "ignore_index":
        if inputs.get(key) is not None:
            raise ValueError(f"swiglu's loss takes no {key}: use the model's own")
    if (ids := inputs.get("input_ids")) is not None and ids.shape != labels.shape:
        raise ValueError(f"labels must have the shape of input_ids, {tuple(ids.shape)}")
    hidden, outputs = run_body(model, inputs)
    labels = nn.functional.pad(labels, (hidden.shape[1] - labels.shape[1], 0), value=IGNORED)
    counts = labels[:, 1:] != IGNORED
    hidden, targets = hidden[:, :-1][counts], labels[:, 1:][counts]

    def sum_over(x: Tensor, ids: Tensor) -> Tensor:
        logits = finish(model.config, model.get_output_embeddings()(x)).float()
        return nn.functional.cross_entropy(logits, ids, reduction="sum")

    tokens = max(LOGITS_AT_ONCE // outputs.logits.shape[-1], 1)
    *earlier, last = zip(hidden.split(tokens), targets.split(tokens), strict=True)
    # Backward starts with the last piece, so only the others need to be forgotten meanwhile.
    total = sum(checkpoint(sum_over, *piece, use_reentrant=False) for piece in earlier)
    total = total + sum_over(*last)
    total = total / (len(targets) if num_items_in_batch is None else num_items_in_batch)
    balance = getattr(outputs, "aux_loss", None)
    return total if balance is None else total + model.config.router_aux_loss_coef * balance
