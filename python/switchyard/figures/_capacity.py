"""What capacity drops, and what it buys."""

import math
from typing import Any

from switchyard._runs import Point, Run, Source, points_of
from switchyard._uniform import uniform_drop_rate
from switchyard.figures._drawing import (
    MOST_SERIES,
    NoData,
    against_modelled_step,
    having,
    new_figure,
    note_model_range,
    note_seeds,
    plain,
    ranges,
    style,
    subtitle,
    thinned,
)

FACTOR = "capacity.factor"


def has_factor(run: Run) -> bool:
    s = run.settings
    return not (s[FACTOR] == "dropless" or s["capacity.slots"] or s["capacity.rule"] == "fairseq")


def drops_against_capacity(source: Source) -> Any:
    """Beside each curve, dotted: the closed form for uniform routing with the same slots."""
    runs = having(source, has_factor, "a capacity factor")
    factors = sorted({run.settings[FACTOR] for run in runs})
    if len(factors) < 2:
        raise NoData("the results have only one capacity factor")
    figure = new_figure(
        "Drops against capacity factor", "capacity factor", "assignments dropped (%)"
    )
    for number, series in enumerate(thinned(figure, points_of(runs, [FACTOR]), MOST_SERIES)):
        points, look = points_of(series.runs), style(number)
        x = [point.runs[0].settings[FACTOR] for point in points]
        y, bars = ranges([point.spread("drop_rate") for point in points], 100)
        name, group = plain(series.label or "these runs"), str(number)
        figure.add_scatter(
            x=x, y=y, error_y=bars, name=name, legendgroup=group, mode="lines+markers", **look
        )
        figure.add_scatter(
            x=x,
            y=[100 * uniform_drop_rate(point.runs[0]) for point in points],
            name=f"{name}, if uniform",
            legendgroup=group,
            showlegend=False,
            mode="lines",
            line=look["line"] | {"dash": "dot", "width": 1.5},
        )
    figure.add_scatter(
        x=[None],
        y=[None],
        name="uniform routing, closed form",
        mode="lines",
        line={"color": "grey", "dash": "dot"},
    )
    figure.update_xaxes(type="log", tickvals=factors if len(factors) <= 12 else None)
    figure.update_yaxes(rangemode="tozero")
    figure.update_layout(legend_tracegroupgap=0)
    note_seeds(figure, points_of(runs))
    return figure


def pareto_front(points: list[Point]) -> list[Point]:
    """Fastest first: those for which no other is as fast and drops as little."""
    front, least = [], math.inf
    for point in sorted(
        points, key=lambda p: (p.mean("modelled_step_seconds"), p.mean("drop_rate"))
    ):
        if point.mean("drop_rate") < least:
            front.append(point)
            least = point.mean("drop_rate")
    return front


def drops_against_time(source: Source) -> Any:
    """With the Pareto front. The time is modelled, and of the MoE layers."""
    runs = having(source, lambda run: True, "a finished step")
    everything = points_of(runs)
    if len(everything) < 2 or not any(run.number("drop_rate") > 0 for run in runs):
        raise NoData("there are not several settings, some with drops")
    figure, size = against_modelled_step(runs, "Drops", "assignments dropped (%)")
    groups = points_of(runs, [FACTOR])
    for number, series in enumerate(groups if len(groups) <= MOST_SERIES else [Point("", runs)]):
        points = [point for point in everything if point.runs[0] in series.runs]
        x, across = ranges([point.modelled_step() for point in points], 1 / size)
        y, upward = ranges([point.spread("drop_rate") for point in points], 100)
        figure.add_scatter(
            x=x,
            y=y,
            error_x=across,
            error_y=upward,
            mode="markers",
            marker=style(number)["marker"],
            name=plain(series.label or "these runs"),
            hovertext=[plain(p.label) for p in points],
        )
    front = pareto_front(everything)
    factors = [str(point.runs[0].settings[FACTOR]) for point in front]
    figure.add_scatter(
        x=[point.mean("modelled_step_seconds") / size for point in front],
        y=[100 * point.mean("drop_rate") for point in front],
        name="Pareto front",
        mode="lines+markers+text",
        hovertext=[plain(p.label) for p in front],
        text=factors if len(front) <= 12 else None,
        textposition="top right",
        cliponaxis=False,
        line={"color": "grey", "shape": "hv", "width": 1},
        marker={"symbol": "circle-open", "size": 16, "color": "black"},
    )
    if len(front) <= 12:
        subtitle(figure, "the front is labelled with capacity factors")
    note_seeds(figure, everything)
    note_model_range(figure, runs)
    return figure
