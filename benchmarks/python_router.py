"""Training speed with a router in Python, over that with the built-in one that it copies."""

import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import switchyard
from driving import parser_for, print_table, processor

RULES = ("top-k", "python-top-k")
# Over the shipped experiment first-training.
SHAPES: dict[str, dict[str, int]] = {
    "16 devices × 128 tokens, 128 experts": {},
    "16 devices × 128 tokens, 16 experts": {"model.experts": 16},
    "64 devices × 32 tokens, 128 experts": {"devices": 64, "batch.tokens_per_device": 32},
}


class TopK:
    def select(self, x: switchyard.Batch) -> Any:
        return np.argsort(-x.logits, axis=1, kind="stable")[:, : x.top_k]


def train(settings: dict[str, Any], path: Path) -> tuple[float, float, bytes]:
    """A step's median wall time, the run's CPU time for each step, and the losses."""
    start = time.process_time()
    switchyard.run("first-training", path, settings, force=True).close()
    used = (time.process_time() - start) / settings["steps"]
    with h5py.File(path) as result:
        wall = float(np.median(result["measured/step_seconds"][1:]))
        return wall, used, result["train/loss"][...].tobytes()


def contest(settings: dict[str, Any], rounds: int, folder: Path) -> list[str]:
    runs: dict[str, list[tuple[float, float, bytes]]] = {rule: [] for rule in RULES}
    for _ in range(rounds):
        for rule in RULES:
            runs[rule].append(train(settings | {"routing.rule": rule}, folder / "train.h5"))
    if len({losses for own in runs.values() for _, _, losses in own}) != 1:
        raise SystemExit("the two routers' losses differ")
    cells = []
    for clock in (0, 1):
        built_in, ours = (statistics.median(float(r[clock]) for r in runs[rule]) for rule in RULES)
        cells += [f"{1e3 * built_in:.1f} ms", f"{1e3 * ours:.1f} ms", f"{built_in / ours:.2f}"]
    return cells


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--corpus", type=lambda p: Path(p).resolve(), default="out/corpus.h5")
    parser.add_argument("--rounds", type=int, default=3, help="turns that the two take")
    parser.add_argument("--steps", type=int, default=50, help="steps a turn")
    options = parser.parse_args()
    os.environ["SWITCHYARD"] = str(options.program)
    switchyard.router("python-top-k")(TopK)
    common = {"steps": options.steps, "batch.corpus": options.corpus}
    common["train.validation_tokens"] = 128
    heading = ["shape", "built-in", "Python", "speed", "built-in, CPU", "Python, CPU", "speed, CPU"]
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            [name, *contest(common | shape, options.rounds, Path(folder))]
            for name, shape in SHAPES.items()
        ]
    print(f"{processor()}\n")
    print_table(heading, rows)


if __name__ == "__main__":
    main()
