"""Deals a trace's documents into two traces that share none, with half of each domain's."""

import argparse
from pathlib import Path
from typing import Any

import h5py
import numpy as np

BY_TOKEN = ("expert_ids", "router_logits", "gate_weights", "padding", "document", "token_domain")


def halves(trace: Path, seed: int) -> list[dict[str, Any]]:
    """The datasets of each."""
    with h5py.File(trace) as file:
        data = {name: file[name][...] for name in (*BY_TOKEN, "domain") if name in file}
    domain = data.get("token_domain", np.zeros_like(data["document"]))
    draw, first = np.random.default_rng(seed), np.zeros(len(domain), bool)
    for each in np.unique(domain):
        documents = draw.permutation(np.unique(data["document"][domain == each]))
        first |= np.isin(data["document"], documents[: len(documents) // 2])
    return [
        {name: whole[kept] if name in BY_TOKEN else whole for name, whole in data.items()}
        for kept in (first, ~first)
    ]


def write_like(trace: Path, datasets: dict[str, Any], path: Path) -> None:
    """A trace of the same model."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(trace) as whole, h5py.File(path, "x") as file:
        file.attrs.update({name: value for name, value in whole.attrs.items() if name != "seal"})
        file.update(datasets)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("halves", type=Path, nargs=2)
    given = parser.parse_args()
    for half, output in zip(halves(given.trace, seed=0), given.halves, strict=True):
        write_like(given.trace, half, output)
