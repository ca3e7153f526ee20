"""Modelled ratios beside those of GShard and the Switch Transformer, for validate.py."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from driving import json_of, output_of, write_experiment

Row = list[object]
SWITCH = {1.0: (1000, 860), 1.25: (910, 790), 2.0: (860, 840)}  # examples a second: Top-1, Top-2
T5_BASE = 1600


class Papers:
    def __init__(self, program: Path, folder: Path) -> None:
        self.program, self.folder = program, folder

    def run(self, settings: dict[str, object]) -> Any:
        base = {"mode": "plan", "steps": 5, "model.layers": 1, "routing.source": "uniform"}
        experiment = write_experiment(self.folder / "run.toml", base | settings)
        output_of(self.program, "run", experiment, "-o", self.folder / "run.h5", "--force")
        return json_of(self.program, "show", self.folder / "run.h5")[0]


def gshard(study: Papers) -> Iterator[Row]:
    yield ["Lepikhin et al. 2020", 9, 3.75, "16%", "36%"]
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


def switch(study: Papers) -> Iterator[Row]:
    def speed(top_k: int, factor: float, rule: str, preset: str = "switch-base") -> float:
        settings = {"topology": "tpu-v3-pod", "devices": 32, "model.preset": preset}
        settings |= {"batch.tokens_per_device": 2048, "batch.sequence_length": 512}
        settings |= {"routing.top_k": top_k, "capacity.factor": factor, "capacity.rule": rule}
        run = study.run(
            {**settings, "exchange.dispatch_format": "padded", "execute.backward": True}
        )
        return float(run["modelled_whole"]["tokens_per_second"])

    dense = speed(1, 1.0, "switch", "t5-base")
    for factor, (top_1, top_2) in SWITCH.items():
        own = speed(1, factor, "switch")
        ratios = [top_2 / top_1, *(speed(2, factor, rule) / own for rule in ("switch", "standard"))]
        ratios += [top_1 / SWITCH[1.0][0], own / speed(1, 1.0, "switch")]
        ratios += [top_1 / T5_BASE, own / dense]
        yield [factor, *(f"{ratio:.2f}" for ratio in ratios)]
