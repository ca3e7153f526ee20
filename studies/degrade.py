"""Sources of routing that each know less of a real trace than the one before."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
from halve_trace import halves, write_like
from study import Settings, Study, replay

REAL = "real routing"
SOURCES = (
    "other real documents",
    "shuffled tokens",
    "counts",
    "fitted sampler",
    "Zipf, fitted exponent",
    "Zipf 0.65",
    "uniform",
    "forced even",
)
SAMPLERS: dict[str, Settings] = {
    "Zipf 0.65": {"routing.source": "zipf", "routing.exponent": 0.65},
    "uniform": {"routing.source": "uniform"},
    "forced even": {"routing.source": "balanced"},
}


def counts_of(ids: Any, experts: int) -> Any:
    """[layer, expert], from [token, layer, choice]."""
    return np.array([np.bincount(layer.ravel(), minlength=experts) for layer in ids.swapaxes(0, 1)])


def zipf_exponent(ids: Any, experts: int) -> float:
    """With which k draws without replacement give the busiest expert its real load.

    That load is a mean over the layers. The top k of log-weights plus Gumbel noise are such draws.
    """
    wanted = counts_of(ids, experts).max(axis=1).mean() / len(ids)
    noise = np.random.default_rng(0).gumbel(size=(20_000, experts))
    low, high = 0.0, 4.0
    for _ in range(12):
        middle = (low + high) / 2
        keys = noise - middle * np.log(np.arange(1, experts + 1))
        hottest = ((keys > keys[:, :1]).sum(axis=1) < ids.shape[2]).mean()
        low, high = (middle, high) if hottest < wanted else (low, middle)
    return round(middle, 2)


def degraded(trace: Path, experts: int, seed: int, source: str) -> dict[str, Any]:
    """The datasets of the trace that a source reads."""
    real, known = halves(trace, seed)
    ids = known["expert_ids"]
    if source == "shuffled tokens":
        order = np.random.default_rng(seed).permutation(len(ids))
        return {"expert_ids": ids[order], "document": known["document"]}
    if source == "counts":
        return {"counts": counts_of(ids, experts)[None]}
    return real if source == REAL else known


def routing_from(study: Study, trace: Path, seed: int, source: str) -> Settings:
    """Real routing is one half of the trace. All else knows at most the other half."""
    if source in SAMPLERS:
        return SAMPLERS[source]
    with h5py.File(trace) as file:
        experts = int(file.attrs["experts"])
    if source == "Zipf, fitted exponent":
        _, known = halves(trace, seed)
        exponent = zipf_exponent(known["expert_ids"], experts)
        return {"routing.source": "zipf", "routing.exponent": exponent}

    def write(path: Path) -> None:
        write_like(trace, degraded(trace, experts, seed, source), path)

    path = study.kept(".h5", write, trace.name, seed, source).resolve()
    if source == "fitted sampler":
        return {"routing.source": "fitted", "routing.trace": path}
    if source == "counts":
        return {"routing.source": "trace", "routing.trace": path, "routing.repeat": True}
    return replay(path)
