"""Prints the tables of docs/reference/validation.md: predictions beside published measurements.

The CSV file has the published nccl-tests series that the page names, with the columns series,
gpus_per_node, ranks, bytes_per_rank and time_us. Without it, only the papers' figures are compared.
"""

import math
import re
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from driving import json_of, output_of, parser_for, print_table, write_experiment, write_topology

Row = list[object]


class Trial(NamedTuple):
    machine: str
    fitted: list[str]
    held_out: list[str]


# Each machine's runs in order of size; each trial fits those before some run and predicts the rest.
H100 = ["h100_1n8_*", "h100_10n10_*", "h100_2n16_*", "h100_10n20_*", "h100_10n40_*", "h100_10n80_*"]
POLARIS = ["a100_2n8_polaris", "a100_8n32_polaris", "a100_256n1024_polaris"]
TRIALS = [
    *(Trial("dgx-h100", H100[:n], H100[n:]) for n in (5, 4, 3, 2)),
    Trial("dgx-h100", [H100[0], H100[2]], [H100[1], *H100[3:]]),
    *(Trial("polaris", POLARIS[:n], POLARIS[n:]) for n in (2, 1)),
    Trial("gb200-nvl72", ["gb300_2n8_oci"], ["gb300_16n64_oci"]),
    Trial("gb200-nvl72", ["gb200_16n64_oci"], ["gb200_32n128_oci"]),
    Trial("dgx-a100", ["a100_1n8_aic"], ["a100_2n16_sophia"]),
]
SHIPPED = {
    "dgx-a100": ["a100_1n8_aic", "a100_2n16_sophia"],
    "dgx-h100": ["h100_*"],
    "gb200-nvl72": ["gb*"],
}
DEEP_EP = {  # µs for dispatch and combine, by devices
    8: (77, 114),
    16: (118, 195),
    32: (155, 273),
    64: (173, 314),
    128: (192, 369),
    256: (194, 360),
}
SWITCH = {1.0: (1000, 860), 1.25: (910, 790), 2.0: (860, 840)}  # examples a second: Top-1, Top-2


class Study:
    def __init__(self, program: Path, folder: Path) -> None:
        self.program, self.folder = program, folder

    def data_sheet(self, machine: str) -> Path:
        """The machine without anything that was fitted, so that no held-out point leaks in."""
        path = self.folder / "sheet.toml"
        if machine == "polaris":
            return write_topology(
                path,
                'name = "node", size = 4, bandwidth = "300 GB/s", latency = "2 us", private = true',
                'name = "fabric", size = 560, links = 2, bandwidth = "200 Gb/s", latency = "5 us"',
            )
        text = output_of(self.program, "list", machine).split("[calibration]")[0]
        assumed = iter(["2 us", "5 us"])  # inside a node, and between nodes
        text = re.sub(r"(?m)^latency.*# fitted$", lambda _: f"latency = {next(assumed)!r}", text)
        path.write_text(re.sub(r"(?m)^.*# fitted$", "", text))
        return path

    def calibrate(self, data: Path, trial: Trial) -> Any:
        options = [f"--series={name}" for name in trial.fitted + trial.held_out]
        options += [f"--hold-out={name}" for name in trial.held_out]
        options += ["--per-node=64"] if trial.machine == "gb200-nvl72" else []
        output = ["-o", self.folder / "fitted.toml", "--force"]
        topology = ["--topology", self.data_sheet(trial.machine)]
        return json_of(self.program, "calibrate", *topology, data, *options, *output)["points"]

    def run(self, settings: dict[str, object]) -> Any:
        base = {"mode": "plan", "steps": 5, "model.layers": 1, "routing.source": "uniform"}
        experiment = write_experiment(self.folder / "run.toml", base | settings)
        output_of(self.program, "run", experiment, "-o", self.folder / "run.h5", "--force")
        return json_of(self.program, "show", self.folder / "run.h5")[0]


def errors(points: list[Any], key: str) -> Row:
    worst = max(points, key=lambda point: abs(point[key]))
    power = min(3, int(math.log(1.01 * worst["bytes_per_rank"], 1024)))
    size = f"{worst['bytes_per_rank'] / 1024**power:.0f} {('B', 'KiB', 'MiB', 'GiB')[power]}"
    where = f"{worst['ranks']:,} ranks, {size}"
    median = statistics.median(abs(point[key]) for point in points)
    return [len(points), f"{median:.1%}", f"{worst[key]:+.0%} at {where}"]


def ranks_of(points: list[Any]) -> str:
    return ", ".join(map(str, sorted({point["ranks"] for point in points})))


def held_out(study: Study, data: Path) -> Iterator[Row]:
    for trial in TRIALS:
        points = study.calibrate(data, trial)
        seen = [point for point in points if point["left_out_error"] is None]
        unseen = [point for point in points if point["left_out_error"] is not None]
        name = trial.fitted[0].split("_")[0].upper() if trial.machine != "polaris" else "Polaris"
        yield [name, ranks_of(seen), ranks_of(unseen), *errors(unseen, "left_out_error")]


def shipped(study: Study, data: Path) -> Iterator[Row]:
    for machine, series in SHIPPED.items():
        points = study.calibrate(data, Trial(machine, series, []))
        yield [f"`{machine}`", ranks_of(points), *errors(points, "fitted_error")]


def deep_ep(study: Study) -> Iterator[Row]:
    for devices, published in DEEP_EP.items():
        settings = {"topology": "h800", "devices": devices, "model.preset": "deepseek-v3"}
        settings |= {"batch.tokens_per_device": 128, "capacity.factor": "dropless"}
        settings |= {"routing.expert_groups": 1}
        phases = study.run({**settings, "exchange.dispatch_precision": "fp8"})
        row: Row = [devices]
        for phase, theirs in zip(("dispatch", "combine"), published, strict=True):
            ours = 1e6 * phases["modelled_phase_seconds"][phase]
            row += [theirs, f"{ours:.0f} ({ours / theirs - 1:+.0%})"]
        yield row


def gshard(study: Study) -> Iterator[Row]:
    sides = {16: "[4, 2]", 128: "[8, 8]", 2048: "[32, 32]"}
    pod = output_of(study.program, "list", "tpu-v3-pod")
    for name in ("slices of the pod", "a whole torus at each size"):
        seconds, share = {}, {}
        for devices, size in sides.items():
            topology = study.folder / "pod.toml"
            topology.write_text(pod if "slices" in name else pod.replace("[32, 32]", size))
            settings = {"topology": str(topology), "devices": devices, "model.preset": "gshard"}
            settings |= {"model.experts": devices, "batch.tokens_per_device": 2048, "steps": 1}
            settings |= {
                "capacity.factor": 1,
                "exchange.dispatch_format": "padded",
                "whole.vocabulary": 0,
            }
            run = study.run({**settings, "batch.sequence_length": 128})
            seconds[devices] = run["modelled_phase_seconds"]["dispatch"]
            share[devices] = run["modelled_whole"]["all_to_all_share"]
        growth = (f"{seconds[2048] / seconds[small]:.2f}" for small in (16, 128))
        yield [name, *growth, f"{share[128]:.0%}", f"{share[2048]:.0%}"]


def switch(study: Study) -> Iterator[Row]:
    def speed(top_k: int, factor: float, rule: str) -> float:
        settings = {"topology": "tpu-v3-pod", "devices": 32, "model.preset": "switch-base"}
        settings |= {"batch.tokens_per_device": 2048, "batch.sequence_length": 512}
        settings |= {"routing.top_k": top_k, "capacity.factor": factor, "capacity.rule": rule}
        run = study.run(
            {**settings, "exchange.dispatch_format": "padded", "execute.backward": True}
        )
        return float(run["modelled_whole"]["tokens_per_second"])

    for factor, (top_1, top_2) in SWITCH.items():
        own = speed(1, factor, "switch")
        ratios = [top_2 / top_1, *(speed(2, factor, rule) / own for rule in ("switch", "standard"))]
        ratios += [top_1 / SWITCH[1.0][0], own / speed(1, 1.0, "switch")]
        yield [factor, *(f"{ratio:.2f}" for ratio in ratios)]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("data", type=Path, nargs="?", metavar="MEASUREMENTS.csv")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        study = Study(options.program, Path(name))
        figures = ["points", "median error", "worst"]
        if options.data:
            heading = ["machine", "fitted on ranks", "predicted ranks", *figures]
            print_table(heading, held_out(study, options.data))
            print_table(["topology", "ranks", *figures], shipped(study, options.data))
        print_table(["devices", "dispatch", "modelled", "combine", "modelled"], deep_ep(study))
        heading = ["", "2,048 over 16", "2,048 over 128", "share at 128", "share at 2,048"]
        print_table(heading, gshard(study))
        heading = ["factor", "Top-2 / Top-1", "modelled", "with rule `standard`"]
        print_table([*heading, "Top-1 / Top-1 at 1", "modelled"], switch(study))


if __name__ == "__main__":
    main()
