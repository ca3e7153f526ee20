"""Prints the manual's tables on placement: the optimiser beside greedy packing, and on real loads.

The real loads are CSV files of one model, a row a layer, one for each kind of text.
"""

import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from driving import json_of, output_of, parser_for, print_table, write_experiment

LAYERS = 58
SHAPES = [(256, 32, 288), (256, 96, 288), (256, 144, 288), (64, 8, 72), (64, 16, 80), (64, 32, 96)]
DEVICES, SLOTS = 16, 80


class Bench:
    def __init__(self, program: Path, folder: Path) -> None:
        self.program, self.folder = program, folder

    def place(self, loads: Path, devices: int, slots: int, *more: object) -> Any:
        sizes = ["--topology=dgx-h100", "--devices", devices, "--slots", slots]
        output = ["-o", self.folder / "placement.json", "--force"]
        return json_of(self.program, "place", "--loads", loads, *sizes, *output, *more)

    def synthetic(self, experts: int, devices: int, slots: int, *more: str) -> list[object]:
        loads = self.folder / "loads.csv"
        draws = np.random.default_rng(0).lognormal(size=(LAYERS, experts))
        np.savetxt(loads, 1000 * draws, "%.0f", ",")
        start = time.perf_counter()
        seen = self.place(loads, devices, slots, "--drift=0", *more)["seen"]
        seconds = time.perf_counter() - start
        removed = statistics.mean(
            (own["greedy"] - own["after"]) / (own["greedy"] - 1) for own in seen["layers"]
        )
        figures = [f"{seen['imbalance'][key]:.4f}" for key in ("greedy", "after", "lower_bound")]
        shape = f"{experts}, {devices}, {slots}" + (", 8 groups in nodes" if more else "")
        return [shape, *figures, f"{removed:.0%}", f"{seconds:.2f} s"]

    def step_seconds(self, loads: Path, policy: str) -> float:
        trace = self.folder / "trace.h5"
        output_of(self.program, "import", loads, "--top-k=8", "-o", trace, "--force")
        settings: dict[str, object] = {"mode": "plan", "topology": "dgx-h100", "devices": DEVICES}
        settings |= {"steps": 2, "model.preset": "olmoe", "batch.tokens_per_device": 4096}
        settings |= {"routing.source": "trace", "routing.trace": str(trace)}
        settings |= {"capacity.factor": "dropless", "placement.policy": policy}
        settings |= {"placement.file": "placement.json"}
        experiment = write_experiment(self.folder / "experiment.toml", settings)
        output_of(self.program, "run", experiment, "-o", self.folder / "run.h5", "--force")
        (run,) = json.loads(output_of(self.program, "show", self.folder / "run.h5", "--json"))
        return float(run["modelled_step_seconds"])

    def transfer(self, name: str, fitted: Path, used: list[Path]) -> list[str]:
        cells = [name]
        for loads in used:
            found = self.place(fitted, DEVICES, SLOTS, "--held-out", loads)["held_out"]["imbalance"]
            gain = self.step_seconds(loads, "contiguous") / self.step_seconds(loads, "file")
            cells.append(f"{found['before']:.2f} → {found['after']:.2f}; {gain:.2f}×")
        return cells


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("loads", nargs="*", type=Path, help="OLMoE's, a file for each kind of text")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options.program, Path(folder))
        rows = [bench.synthetic(*shape) for shape in SHAPES]
        rows.append(bench.synthetic(*SHAPES[0], "--expert-groups=8"))
        heading = ["experts, devices, slots", "greedy", "switchyard", "lower bound"]
        print_table([*heading, "of greedy's excess removed", "whole command"], rows)
        if not options.loads:
            return
        tables = [np.loadtxt(path, delimiter=",") for path in options.loads]
        mixed = Path(folder, "mixed.csv")
        np.savetxt(mixed, sum(t / t.sum(axis=1, keepdims=True) for t in tables), delimiter=",")
        fitted = {path.stem: path for path in options.loads} | {"all, in equal parts": mixed}
        print_table(
            ["fitted on", *(f"used on {path.stem}" for path in options.loads)],
            (bench.transfer(name, path, options.loads) for name, path in fitted.items()),
        )


if __name__ == "__main__":
    main()
