"""The last screen of scripts/demo. Every figure is read from the results in its folder."""

import json
import statistics
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from switchyard._program import call
from switchyard._runs import Run, runs_of
from switchyard._uniform import uniform_drop_rate

WIDTH = 100
TRACE = Path(__file__).parents[1] / "traces/granite.h5"
BASES = ["data sheet", "extrapolated", "calibrated"]  # the weakest first
EP, FACTOR, TOP_K = "parallel.expert", "capacity.factor", "routing.top_k"


def paragraph(text: str, indent: str = "") -> str:
    return textwrap.fill(
        text, WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """The first column is aligned left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *others in rows:
        cells = (cell.rjust(width) for cell, width in zip(others, widths[1:], strict=True))
        yield "  ".join([first.ljust(widths[0]), *cells]).rstrip()


def one(runs: Iterable[Run], settings: dict[str, Any]) -> Run:
    (found,) = (run for run in runs if settings.items() <= run.settings.items())
    return found


def job(run: Run, key: str) -> float:
    return float(run.figures["modelled_whole"][key])


def ms(middle: float, low: float, high: float) -> str:
    return f"{1e3 * middle:.0f} ms ({1e3 * low:.0f} to {1e3 * high:.0f})"


def step(run: Run) -> str:
    return ms(*(job(run, f"step{end}_seconds") for end in ("", "_low", "_high")))


def even_step(run: Run) -> str:
    return f"{1e3 * job(run, 'even_step_seconds'):.0f} ms"


def cost(run: Run) -> float:
    return job(run, "routing_cost") - 1


def span(values: Iterable[float], form: str) -> str:
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(format(value, form) for value in (ordered[0], ordered[-1])))


def on_halves(values: Iterable[float], form: str) -> str:
    return ", ".join(format(value, form) for value in values)


def ratio(run: Run, base: Run) -> tuple[float, float, float]:
    """One step over another, with an 80% range that allows for the errors that they share."""
    ours, theirs = json.loads(call("show", "--ranking", "--", run.path, base.path))
    keys = ("modelled_step_over_fastest", "low", "high")
    if ours[keys[0]] >= theirs[keys[0]]:
        return ours[keys[0]], ours["low"], ours["high"]
    return 1 / theirs[keys[0]], 1 / theirs["high"], 1 / theirs["low"]


def times(middle: float, low: float, high: float) -> str:
    return f"{middle:.2f}× ({low:.2f} to {high:.2f})"


def layout(run: Run) -> str:
    nodes = -(-run.settings[EP] // run.node_size)
    return f"EP {run.settings[EP]}, " + ("in a node" if nodes == 1 else f"over {nodes} nodes")


class Demo:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.real, self.top_k, self.placed, self.layers = (
            runs_of(folder / name, deep=True)
            for name in ("real-routing", "top-k", "placement", "timed")
        )
        self.dropless = [run for run in self.real if run.settings[FACTOR] == "dropless"]
        self.dropless.sort(key=lambda run: run.settings[EP])
        (self.factor,) = {run.settings[FACTOR] for run in self.real} - {"dropless"}

    def capped(self, run: Run) -> Run:
        return one(self.real, {EP: run.settings[EP], FACTOR: self.factor})

    def halves(self, run: Run, policy: str) -> list[Run]:
        wanted = {EP: run.settings[EP], "placement.policy": policy}
        found = [half for half in self.placed if wanted.items() <= half.settings.items()]
        return sorted(found, key=lambda half: half.settings["routing.trace"])

    def by_ranks(self, count: int) -> list[Run]:
        return [run for run in self.layers if run.figures["ranks"] == count]

    def answer(self) -> str:
        costs = " and ".join(f"{cost(r):.0%} with EP {r.settings[EP]}" for r in self.dropless)
        drops = span((self.capped(run).number("drop_rate") for run in self.dropless), ".0%")
        return paragraph(
            f"Real routing lengthens a modelled training step by {costs}, beside even routing. "
            f"At a capacity factor of {self.factor:g}, it drops {drops} of the tokens' choices."
        )

    def what_is_modelled(self) -> Iterator[str]:
        run, everything = self.dropless[0], [*self.real, *self.top_k, *self.placed]
        s = run.settings
        batch = s["batch.micro_batch"] * s["batch.sequence_length"]
        network, compute = (
            min((run.figures[key] for run in everything), key=BASES.index)
            for key in ("modelled_basis", "modelled_compute_basis")
        )
        yield paragraph(
            f"MODELLED on {job(run, 'devices'):,.0f} GPUs ({s['topology']}) with the library "
            f"{run.figures['modelled_library']}: Granite 3.1 1B-A400M, top {s[TOP_K]} of "
            f"{s['model.experts']} experts, {batch:,} tokens a GPU. Steps are dropless, with 80% "
            f"ranges; drops are at a factor of {self.factor:g}. Network times are {network}, and "
            f"kernel times {compute}."
        )
        if not all(job(run, "fits") for run in everything):
            yield "Warning: some of these jobs do not fit a GPU's memory."
        with h5py.File(TRACE) as file:
            tokens, count = len(file["document"]), len(np.unique(file["document"]))
        yield paragraph(
            f"The trace has only {tokens:,} tokens, in {count} documents of {tokens // count}. "
            f"Each GPU draws {batch * count / tokens:.0f} at random, so they recur. "
            f"{s['routing.devices']} GPUs are routed, and stand for the rest. Halves A and B of "
            "the trace share no document."
        )

    def real_beside_even(self) -> Iterator[str]:
        rows = [
            ["Real beside even", "even", "real", "even", "real", "real routing", "on half"],
            ["", "drops", "drops", "step", "step", "costs", "A, B"],
        ]
        for run in self.dropless:
            capped = self.capped(run)
            drops = [f"{x:.1%}" for x in (uniform_drop_rate(capped), capped.number("drop_rate"))]
            alone = on_halves(map(cost, self.halves(run, "contiguous")), "+.0%")
            steps = [even_step(run), step(run), f"{cost(run):+.0%}", alone]
            rows.append([f"  {layout(run)}", *drops, *steps])
        return table(rows)

    def top_1_beside_top_2(self) -> Iterator[str]:
        def pair(source: str, factor: object) -> list[Run]:
            wanted = {"routing.source": source, FACTOR: factor}
            return [one(self.top_k, wanted | {TOP_K: k}) for k in (1, 2)]

        first, second = pair("trace", "dropless")
        even = job(second, "even_step_seconds") / job(first, "even_step_seconds")
        uniform = [f"{uniform_drop_rate(run):.1%}" for run in pair("trace", self.factor)]
        rows = [
            ["Top-1 beside Top-2,", "Top-1", "Top-2", "Top-1", "Top-2", "Top-2 over"],
            [f"with EP {first.settings[EP]}", "drops", "drops", "step", "step", "Top-1"],
            ["  even", *uniform, even_step(first), even_step(second), f"{even:.2f}×"],
        ]
        for source, name in (("fitted", "as skewed as top 8"), ("trace", "its first choices*")):
            drops = [f"{run.number('drop_rate'):.1%}" for run in pair(source, self.factor)]
            first, second = pair(source, "dropless")
            steps = [step(first), step(second), times(*ratio(second, first))]
            rows.append([f"  {name}", *drops, *steps])
        yield from table(rows)
        yield "  * Pessimistic, as Granite was trained for top 8. The row above it is sampled."

    def placement(self) -> Iterator[str]:
        rows = [
            ["A placement fitted to", "routing then", "share won", "speed-up", "speed-up"],
            ["the other half", "costs: A, B", "back: A, B", "on half A", "on half B"],
        ]
        for run in self.dropless:
            before, after = self.halves(run, "contiguous"), self.halves(run, "file")
            pairs = list(zip(before, after, strict=True))
            won = on_halves((1 - cost(new) / cost(old) for old, new in pairs), ".0%")
            gains = [times(*ratio(old, new)) for old, new in pairs]
            rows.append([f"  {layout(run)}", on_halves(map(cost, after), "+.0%"), won, *gains])
        return table(rows)

    def measured(self) -> Iterator[str]:
        def timed(run: Run) -> str:
            seconds = run.read("measured/step_seconds")[run.settings["execute.warmup_steps"] :]
            return ms(statistics.median(seconds), min(seconds), max(seconds))

        s = self.layers[0].settings
        counts = sorted({run.figures["ranks"] for run in self.layers})
        ks = sorted({run.settings[TOP_K] for run in self.layers})
        yield paragraph(
            f"MEASURED on this CPU: {s['model.layers']} of its MoE layers, cut to "
            f"{s['execute.d_model']} × {s['execute.d_ff']}, forward and backward, "
            f"{s['devices'] * s['batch.tokens_per_device']:,} tokens."
        )
        steps = self.layers[0].figures["measured_steps"]
        rows = [[f"  median (range) of {steps} steps", *(f"Top-{k}" for k in ks)]]
        for count in counts:
            name = f"  {count} MPI rank{'s' * (count > 1)}"
            rows.append([name, *(timed(one(self.by_ranks(count), {TOP_K: k})) for k in ks)])
        yield from table(rows)
        alone, shared = (one(self.by_ranks(count), {TOP_K: ks[-1]}) for count in counts)
        if shared.attrs["oversubscribed"]:
            yield "  There were more ranks than cores, so these times include waiting for a core."
        elif shared.number("measured_step_seconds") > alone.number("measured_step_seconds"):
            yield "  More ranks were slower here, as they are when other work shares the cores."
        if len({(run.settings[TOP_K], run.figures["checksum"]) for run in self.layers}) > len(ks):
            yield "  Warning: the outputs on 1 and on 2 ranks differ, which they never should."

    def screen(self) -> str:
        parts: list[Iterable[str]] = [
            [self.answer()],
            self.what_is_modelled(),
            self.real_beside_even(),
            self.top_1_beside_top_2(),
            self.placement(),
            self.measured(),
            [f"Open {self.folder}/report.html for the figures; log.txt there has each command."],
        ]
        return "\n\n".join("\n".join(part) for part in parts)


if __name__ == "__main__":
    print(Demo(Path(sys.argv[1])).screen())
