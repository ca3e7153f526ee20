"""A transformers model reads one of switchyard's batches, and a hook drops assignments."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from replay import Batch

# From the scores of one layer, [token, expert], to its expert ids and weights, [token, choice].
Gate = Callable[[Any], tuple[Any, Any]]


def logits_of(model: Any, batch: Batch) -> Any:
    """A token sees the earlier ones of its own document."""
    places = torch.as_tensor(batch.places)
    behind = torch.arange(places.shape[1])[:, None] - torch.arange(places.shape[1])
    seen = (behind >= 0) & (behind <= places[..., None])
    mask = torch.zeros(seen.shape, dtype=model.dtype).masked_fill(~seen, -torch.inf)[:, None]
    ids = torch.as_tensor(batch.ids)
    return model(input_ids=ids, position_ids=places, attention_mask=mask, use_cache=False).logits


def log_chances(model: Any, batch: Batch) -> Any:
    """[token with a target, vocabulary]"""
    return logits_of(model, batch)[torch.as_tensor(batch.targets >= 0)].log_softmax(-1)


def losses_of(logs: Any, batch: Batch) -> Any:
    return -logs.gather(1, torch.as_tensor(batch.targets[batch.targets >= 0])[:, None])[:, 0]


def divergence(reference: Any, other: Any) -> Any:
    """KL(reference ‖ other) at each token."""
    return (reference.exp() * (reference - other)).sum(-1)


@contextmanager
def gated(granite: Any, gate: Gate) -> Iterator[None]:
    """Replaces the choices of each router of a Granite model."""

    def hook(_router: Any, _inputs: Any, output: Any) -> Any:
        ids, weights = gate(output[0].double().softmax(-1).numpy())
        return output[0], torch.as_tensor(weights).to(output[1].dtype), torch.as_tensor(ids)

    routers = [layer.block_sparse_moe.router for layer in granite.model.layers]
    handles = [router.register_forward_hook(hook) for router in routers]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def top_k(scores: Any, k: int) -> tuple[Any, Any]:
    ids = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    chosen = np.take_along_axis(scores, ids, 1)
    return ids, chosen / chosen.sum(1, keepdims=True)
