"""Which figures a report draws: those that its runs have data for, and that show something."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from switchyard import figures
from switchyard._runs import Run, points_of
from switchyard.figures._drawing import subtitle
from switchyard.figures._job import is_job

Drawings = tuple[Callable[[Any], Any], ...]
OF_ALL: Drawings = (
    figures.loss,
    figures.loss_against_time,
    figures.specialisation,
    figures.subsets,
    figures.quality_against_drops,
    figures.quality_against_time,
    figures.quality_by_domain,
    figures.drops_against_capacity,
    figures.drops_against_time,
    figures.bytes_by_tier,
    figures.modelled_time,
    figures.measured_time,
)
OF_ONE: Drawings = (
    figures.pipeline,
    figures.layer_load,
    figures.domain_load,
    figures.traffic_matrix,
    figures.expert_load,
    figures.timelines,
    figures.modelled_stragglers,
    figures.measured_stragglers,
)
# Only a part of a job is routed, so figures of its devices and their traffic would mislead.
OF_ALL_JOBS: Drawings = (figures.job_time, figures.drops_against_capacity)
OF_ONE_JOB: Drawings = (
    figures.pipeline,
    figures.layer_load,
    figures.domain_load,
    figures.stage_memory,
)
# What a run needs, beyond the data, for a figure of it to be worth drawing.
NEEDS: dict[Callable[[Any], Any], Callable[[Run], bool]] = {
    figures.loss: lambda run: run.steps > 1,
    figures.bytes_by_tier: lambda run: run.number("dispatch_bytes") > 0,
    figures.traffic_matrix: lambda run: run.number("dispatch_bytes") > 0,
    figures.expert_load: lambda run: run.steps > 1,
    # The map over time has all of a lone layer.
    figures.layer_load: lambda run: run.settings["model.layers"] > 1 or run.steps == 1,
    figures.modelled_stragglers: lambda run: run.steps > 1,
    figures.measured_stragglers: lambda run: run.steps - run.attrs.get("first_step", 0) > 1,
}


def is_blank(figure: Any) -> bool:
    """A lone dot, or maps of one colour."""
    if len(figure.data) == 1 and figure.data[0].type == "scatter":
        return len(figure.data[0].y) == 1
    maps = [trace for trace in figure.data if trace.type == "heatmap"]
    # 3% of a scale of colours is about the least that the eye can tell.
    return bool(maps) and all(np.ptp(m.z) <= 0.03 * ((m.zmax or 0) - (m.zmin or 0)) for m in maps)


def drawing_of(draw: Callable[[Any], Any], runs: list[Run]) -> Any:
    if draw in NEEDS and not any(map(NEEDS[draw], runs)):
        return None
    try:
        figure = draw(runs)
    except figures.NoData:
        return None
    return None if is_blank(figure) else figure


def drawn(runs: list[Run], with_subsets: bool) -> Iterator[Any]:
    jobs = all(map(is_job, runs))
    for draw in OF_ALL_JOBS if jobs else OF_ALL:
        if (with_subsets or draw is not figures.subsets) and (figure := drawing_of(draw, runs)):
            yield figure
    # The largest run stands for all, and of those the one that capacity changes least.
    keys = ("devices", "model.experts", "routing.top_k")
    sizes = {run: (*(run.settings[key] for key in keys), run.steps) for run in runs}
    by_size = sorted(runs, key=lambda run: (*sizes[run], -run.number("drop_rate")), reverse=True)
    for draw in OF_ONE_JOB if jobs else OF_ONE:
        for run in by_size:
            if (figure := drawing_of(draw, [run])) is None:
                continue
            if len(runs) > 1:
                label = next(point.label for point in points_of(runs) if run in point.runs)
                subtitle(figure, f"one run: {label or run.path.name}", new_line=True)
            yield figure
            break
