"""Replays a recording's first tokens in the program, and holds that to what the model did."""

import json
import tempfile
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
from numpy.typing import NDArray

from switchyard._program import call

if TYPE_CHECKING:
    from switchyard._routers import Decision

MOST_TOKENS = 2048
# Of a layer's tokens. A few differ by chance, where two groups of experts nearly tie.
MOST_DIFFERING = 0.05

_PLAN = """
mode = "plan"
topology = "dgx-h100"
devices = 1
steps = 1
routing = { source = "trace", trace = "trace.h5" }
capacity.factor = "dropless"
record.trace = true
"""
_SCORES: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "softmax": lambda x: np.exp(x - np.logaddexp.reduce(x, axis=-1, keepdims=True)),
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "sqrt-softplus": lambda x: np.sqrt(np.logaddexp(0, x)),
}


def ranking(logits: NDArray[Any], score: str, bias: NDArray[Any] | None) -> NDArray[Any]:
    """What a router ranks its experts by."""
    return logits if bias is None else _SCORES[score](logits.astype(np.float64)) + bias


@dataclass(frozen=True)
class Replay:
    """The arrays are [layer, token, choice]."""

    ids: NDArray[Any]
    weights: NDArray[Any]
    score: str


def replay(datasets: Mapping[str, NDArray[Any]], attributes: Mapping[str, Any]) -> Replay:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with h5py.File(folder / "trace.h5", "w") as trace:
            trace.attrs.update(attributes)
            trace.update(datasets)
        tokens = len(datasets["document"])
        (folder / "plan.toml").write_text(f"{_PLAN}batch.tokens_per_device = {tokens}\n")
        call("run", folder / "plan.toml", "-o", folder / "result.h5", "--threads=1")
        settings = json.loads(call("show", folder / "result.h5", "--json"))[0]["settings"]
        with h5py.File(folder / "result.h5") as result:
            ids, weights = result["trace/expert_ids"][0], result["trace/gate_weights"][0]
    if settings["routing.normalize"] != "none":
        weights = weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1e-30)
    return Replay(ids, weights * settings["routing.scale"], settings["routing.score"])


def check_layer(layer: int, model: "Decision", bias: NDArray[Any] | None, again: Replay) -> bool:
    """Refuses other choices, apart from ties. Returns whether the weights agree too."""
    ids = again.ids[layer]
    keys = ranking(model.logits, again.score, bias)
    theirs, ours = (np.sort(np.take_along_axis(keys, own, 1)) for own in (model.ids, ids))
    spacing = model.precision * np.abs(theirs).max(axis=1, keepdims=True, initial=1)
    differing = int(np.sum(~np.all(np.abs(theirs - ours) <= spacing, axis=1)))
    found = f"in layer {layer}, a replay chooses other experts than the model "
    found += f"for {differing} of {len(ids)} tokens"
    if differing > max(1, MOST_DIFFERING * len(ids)):
        raise ValueError(
            f"{found}; switchyard has no rule like this router's, so record without logits=True"
        )
    if differing > 0:
        warnings.warn(found, stacklevel=2)
    same = np.all(np.sort(ids) == np.sort(model.ids), axis=1)
    theirs, ours = np.sort(model.weights[same]), np.sort(again.weights[layer][same])
    # A model in bf16 rounds its weights to about a part in a hundred.
    return bool(np.all(np.abs(theirs - ours) <= 0.02 * theirs[:, -1:]))
