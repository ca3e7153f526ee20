"""Prints the manual's table of placements on loads that they were not fitted to.

Real loads are CSV files with a row a layer, named MODEL-TEXT.csv, and traces with documents.
"""

import itertools
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from driving import json_of, parser_for, print_table
from numpy.typing import NDArray

Loads = NDArray[Any]  # [window, layer, expert]
Case = tuple[str, int, int, list[tuple[Loads, Loads]]]  # devices, slots; fitted and held out
V3 = (58, 256)


def synthetic() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    for noise in (0.1, 0.3):
        base = 1000 * rng.lognormal(0, 0.7, V3)
        sets = base * rng.lognormal(0, noise, (4, 1, *V3))
        pairs = list(itertools.permutations(sets, 2))
        yield f"log-normal, each load off by {noise:.0%}; one window", 32, 288, pairs
    domains = 1000 * rng.lognormal(0, 0.7, V3) * rng.lognormal(0, 0.4, (5, *V3))
    mixes = np.tensordot(rng.dirichlet(np.ones(5), (4, 15)), domains, 1)
    pairs = [(own[:12], later[None]) for own in mixes for later in own[12:]]
    yield "changing mixes of 5 domains; 12 windows", 32, 288, pairs


def published(paths: list[Path]) -> Iterator[Case]:
    for model, files in itertools.groupby(sorted(paths), lambda path: path.stem.split("-")[0]):
        texts = [np.loadtxt(path, delimiter=",")[None] for path in files]
        texts = [1e6 * text / text.sum() for text in texts]
        devices = max(4, texts[0].shape[2] // 4)
        slots = texts[0].shape[2] + devices
        yield (
            f"{model}, one text to another",
            devices,
            slots,
            list(itertools.permutations(texts, 2)),
        )
        if len(texts) > 2:
            rest = [np.vstack(texts[:i] + texts[i + 1 :]) for i in range(len(texts))]
            yield (
                f"{model}, the other texts to one",
                devices,
                slots,
                list(zip(rest, texts, strict=True)),
            )


def recorded(path: Path) -> Iterator[Case]:
    with h5py.File(path) as trace:
        ids, document = trace["expert_ids"][()], trace["document"][()]
    chosen = np.eye(ids.max() + 1, dtype=np.uint8)[ids].sum(axis=2, dtype=np.uint8)
    loads = np.array([chosen[document == one].sum(axis=0) for one in np.unique(document)], float)
    quarters = np.array_split(np.arange(len(loads)), 4)
    devices = loads.shape[2] // 4
    sizes = (devices, loads.shape[2] + devices)
    pairs = [(np.delete(loads, held, 0), loads[held]) for held in quarters]
    yield f"{path.stem}, a quarter of the documents; the others as windows", *sizes, pairs
    summed = [(fitted.sum(axis=0, keepdims=True), held) for fitted, held in pairs]
    yield f"{path.stem}, the same from their sum", *sizes, summed


def held_out(program: Path, folder: Path, case: Case, *more: str) -> NDArray[Any]:
    """Greedy's imbalance and switchyard's, for each pair."""
    _, devices, slots, pairs = case
    words = ["place", "--topology=dgx-h100", "--devices", devices, "--slots", slots, *more]
    words += ["--loads", folder / "fitted.json", "--held-out", folder / "held.json"]
    found = []
    for pair in pairs:
        for name, loads in zip(("fitted", "held"), pair, strict=True):
            counts = {"logical_count": np.round(loads).tolist()}
            (folder / f"{name}.json").write_text(json.dumps(counts))
        figures = json_of(program, *words, "-o", folder / "placement.json", "--force")
        found.append([figures["held_out"]["imbalance"][key] for key in ("greedy", "after")])
    return np.array(found).T


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("loads", nargs="*", type=Path, help="tables and traces of real loads")
    options = parser.parse_args()
    cases = [*synthetic(), *published([path for path in options.loads if path.suffix == ".csv"])]
    cases += [case for path in options.loads if path.suffix == ".h5" for case in recorded(path)]
    rows: list[list[object]] = []
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            name, devices, slots, pairs = case
            row: list[object] = [name, f"{pairs[0][0].shape[2]}, {devices}, {slots}"]
            for rule in ("even", "sglang"):
                greedy, ours = held_out(options.program, Path(folder), case, "--replica", rule)
                wins = f"{np.sum(ours < greedy)} of {len(pairs)}"
                row += [f"{greedy.mean():.3f}", f"{ours.mean():.3f} ({wins})"]
            rows.append(row)
    heading = ["held-out loads", "experts, devices, slots", "greedy", "switchyard"]
    print_table([*heading, "greedy in SGLang", "switchyard for SGLang"], rows)


if __name__ == "__main__":
    main()
