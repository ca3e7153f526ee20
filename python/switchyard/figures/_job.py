"""A whole job: where its step's time goes, its pipeline, and its memory. All are modelled."""

from typing import Any

import numpy as np

from switchyard._runs import Point, Run, Source
from switchyard.figures._drawing import (
    COLOURS,
    SIZES,
    TIMES,
    having,
    new_figure,
    stacked_bars,
    subtitle,
    unit_for,
)

KEYS, TIMES_OF_SPANS = "modelled/whole_span_keys", "modelled/whole_span_seconds"
TURNS = 3  # the stream of whole turns
# By their numbers in a result. A stage gathers its weights again after the optimiser.
ACTIVITIES = {
    0: "forward",
    1: "backward",
    2: "backward: inputs",
    3: "backward: weights",
    4: "two passes, overlapped",
    5: "gradients",
    6: "optimiser",
    19: "gathering weights",
}
MOST_TURNS = 20_000


def is_job(run: Run) -> bool:
    return run.settings["workload"] is not None


def job_step(point: Point) -> tuple[float, float, float]:
    """The mean, and the ends of its 80% range over all seeds."""
    mean, low, high = (
        point.spread(lambda run, key=key: run.figures["modelled_whole"][key])  # type: ignore[misc]
        for key in ("step_seconds", "step_low_seconds", "step_high_seconds")
    )
    return mean[0], low[1], high[2]


def job_parts(run: Run) -> dict[str, float]:
    """Where idle experts make a routing faster than an even one, that comes off the compute."""
    parts = dict(run.figures["modelled_whole_part_seconds"])
    parts["compute"] += min(parts["imbalance"], 0)
    return {name.replace("_", " "): max(seconds, 0) for name, seconds in parts.items()}


def job_time(source: Source) -> Any:
    """A step of the whole job, by cause."""
    runs = having(source, is_job, "a workload")
    title = "Modelled: where the job's time goes"
    figure = stacked_bars(runs, job_parts, title, "modelled step", TIMES, "/", total_of=job_step)
    subtitle(figure, "a transfer counts while no compute hides it; a bar is the 80% range")
    return figure


def has_pipeline(run: Run) -> bool:
    return run.has(KEYS) and run.settings["parallel.pipeline"] > 1


def pipeline(source: Source) -> Any:
    """Each stage's turns in the first step."""
    run = having(source, has_pipeline, "a pipeline")[0]
    with run.opened() as file:
        keys, times = file[KEYS][()], file[TIMES_OF_SPANS][()]
    turns = np.flatnonzero(keys[:, 1] == TURNS)
    turns = turns[np.argsort(times[turns, 0], kind="stable")]
    shown = turns[:MOST_TURNS]
    unit, size = unit_for(times[shown].sum(1).max(), TIMES)
    stages = run.settings["parallel.pipeline"]
    height = min(200 + 24 * stages, 900)
    figure = new_figure("Modelled: the pipeline", f"time in the step ({unit})", "stage", height)
    for number, (activity, name) in enumerate(ACTIVITIES.items()):
        own = shown[keys[shown, 2] == activity]
        if len(own) == 0:
            continue
        # Neighbouring micro-batches differ in shade.
        figure.add_bar(
            y=keys[own, 0],
            base=times[own, 0] / size,
            x=times[own, 1] / size,
            customdata=keys[own, 3:],
            hovertemplate="micro-batch %{customdata[0]}, chunk %{customdata[1]}" * (activity < 5),
            name=name,
            orientation="h",
            marker={
                "color": COLOURS[number],
                "line_width": 0,
                "opacity": np.where(keys[own, 3] % 2 == 0, 1, 0.7) if activity < 5 else 1,
            },
        )
    figure.update_layout(barmode="overlay", bargap=0.15, showlegend=True)
    figure.update_yaxes(range=[stages - 0.5, -0.5], dtick=max(1, stages // 16), showgrid=False)
    subtitle(figure, "white is the bubble")
    if len(shown) < len(turns):
        subtitle(figure, f"the first {MOST_TURNS:,} turns")
    return figure


def stage_memory(source: Source) -> Any:
    """The fullest device of each stage, by part."""
    run = having(source, is_job, "a workload")[0]
    parts = run.figures["modelled_whole_stage_bytes"]
    limit = run.figures["modelled_whole"]["device_bytes"]
    unit, size = unit_for(limit, SIZES)
    figure = new_figure("Modelled: memory on each stage's fullest device", "stage", unit, 360)
    for colour, (name, sizes) in zip(COLOURS, parts.items(), strict=False):
        if any(sizes):
            marker = {"color": colour, "pattern_shape": "/"}
            figure.add_bar(y=np.divide(sizes, size), name=name.replace("_", " "), marker=marker)
    figure.add_hline(limit / size, line_dash="dash", annotation_text="a device's memory")
    top = max(limit, np.sum(list(parts.values()), axis=0).max()) / size
    stages = len(parts["weights"])
    figure.update_layout(barmode="stack", showlegend=True, yaxis_range=[0, 1.1 * top])
    room = 0.6 + max(0, 4 - stages) / 2
    ticks = np.arange(0, stages, max(1, stages // 16))
    figure.update_xaxes(tickvals=ticks, range=[-room, stages - 1 + room])
    return figure
