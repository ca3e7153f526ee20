"""Where time goes. What is modelled is hatched, or says so, and never shares a bar."""

from typing import Any

import numpy as np

from switchyard._runs import Point, Run, Source
from switchyard.figures._drawing import (
    TIMES,
    binned,
    having,
    heatmap,
    new_figure,
    note_model_range,
    stacked_bars,
    subtitle,
    unit_for,
)

KINDS = {
    "dispatch": "exchange",
    "combine": "exchange",
    "shared": "experts",
    "gradient_sum": "gradient all-reduce",
    "admit": "admit and plan",
}
KINDS["plan"] = KINDS["admit"]


def modelled_time(source: Source) -> Any:
    """A step of the MoE layers on the topology, by cause."""
    runs = having(source, lambda run: True, "a finished step")
    figure = stacked_bars(
        runs,
        lambda run: run.figures["modelled_part_seconds"],
        "Modelled: where a step's time goes on the topology",
        "modelled step of the MoE layers",
        TIMES,
        "/",
        total_of=Point.modelled_step,
    )
    note_model_range(figure, runs)
    return figure


def measured_parts(run: Run) -> dict[str, float]:
    parts: dict[str, float] = {}
    for phase, seconds in run.figures["measured_phase_seconds"].items():
        name = phase.removeprefix("backward_")
        name = KINDS.get(name, name.replace("_", " "))
        parts[name] = parts.get(name, 0) + seconds
    if run.settings["mode"] in ("train", "infer"):
        parts["outside MoE layers"] = run.number("measured_step_seconds") - sum(parts.values())
    return parts


def measured_time(source: Source) -> Any:
    """A step on the ranks that ran, forward and backward together."""
    runs = having(source, lambda run: "measured_phase_seconds" in run.figures, "measured times")
    figure = stacked_bars(
        runs,
        measured_parts,
        "Measured: where a step's time went",
        "measured step",
        TIMES,
        timed=True,
    )
    subtitle(figure, "on the ranks that ran, not on the topology")
    return figure


def timeline(seconds: Any, first_step: int, title: str, who: str, what: str) -> Any:
    """`seconds` is [step, rank or device]."""
    by_step, steps = binned(seconds, 0, 200)
    cells, places = binned(by_step, 1, 128, np.maximum)
    unit, size = unit_for(cells.max(), TIMES)
    figure = new_figure(title, "step", who, 300 if len(places) <= 8 else 440)
    heatmap(
        figure,
        cells.T / size,
        steps + first_step,
        places,
        f"{what} ({unit})",
    )
    slowest, at = (
        binned(seconds.argmax(1), 0, 200, np.maximum) if len(seconds) <= 200 else ([], steps[:0])
    )
    figure.add_scatter(
        x=at + first_step,
        y=slowest,
        mode="markers",
        name="the slowest",
        showlegend=False,
        marker={"symbol": "x-thin", "line": {"width": 1.5, "color": "#56B4E9"}},
    )
    if len(at):
        subtitle(figure, "a cross marks each step's slowest")
    if len(places) < seconds.shape[1]:
        subtitle(figure, f"a row is the slowest of {-(-seconds.shape[1] // 128)}")
    figure.update_yaxes(range=[seconds.shape[1] - 0.5, -0.5])
    return figure


def measured_stragglers(source: Source) -> Any:
    """Each rank's time in the MoE layers, waiting apart, since the latest resume."""
    run = having(
        source, lambda run: len(run.figures.get("measured_ranks", [])) > 1, "several ranks"
    )[0]
    first, ranks = int(run.attrs["first_step"]), len(run.figures["measured_ranks"])
    busy = [phase != "wait" for phase in run.labels("measured/phase")]
    seconds = run.read("measured/seconds")[first:, :, :ranks][..., busy].sum((1, 3))
    return timeline(seconds, first, "Measured stragglers", "rank", "measured work")


def modelled_stragglers(source: Source) -> Any:
    """Each device's compute in the MoE layers."""
    run = having(
        source,
        lambda run: run.settings["record.per_device"] and run.settings["devices"] > 1,
        "times by device",
    )[0]
    compute = [
        phase.removeprefix("backward_") in ("route", "permute", "experts", "shared")
        for phase in run.labels("modelled/phase")
    ]
    with run.opened() as file:
        all_steps = file["modelled/seconds"]
        seconds = np.array([all_steps[step][..., compute].sum((0, 2)) for step in range(run.steps)])
    return timeline(seconds, 0, "Modelled stragglers", "device", "modelled compute")
