"""What drops, or a changed gate, cost a trained model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from switchyard._runs import Point, Run, Source, points_of
from switchyard.figures._capacity import FACTOR
from switchyard.figures._drawing import (
    MOST_BARS,
    MOST_SERIES,
    NoData,
    Spread,
    against_modelled_step,
    having,
    heatmap,
    new_figure,
    note_model_range,
    note_seeds,
    plain,
    ranges,
    style,
    subtitle,
    thinned,
)

ADDED = "added loss (nats a token)"


def added_loss(run: Run) -> float:
    """Over the model as it was trained, without drops, on the same tokens."""
    return run.number("infer_loss") - run.number("dropless_loss")


def has_quality(run: Run) -> bool:
    return bool(np.isfinite(added_loss(run)))


def _compared(source: Source) -> list[Run]:
    runs = having(source, has_quality, "the loss of a dropless model")
    if not any(run.number("divergence") > 0 for run in runs):
        raise NoData("no result differs from its dropless model")
    return runs


def _curves(figure: Any, runs: list[Run], x_of: Callable[[Point], Spread], scale: float) -> Any:
    """A line joins the points that differ only in their capacity factor."""
    if len(points_of(runs)) < 2:
        raise NoData("the results have only one setting")
    groups = thinned(figure, points_of(runs, [FACTOR]), MOST_SERIES)
    for number, series in enumerate(groups):
        points = points_of(series.runs)
        x, across = ranges([x_of(point) for point in points], scale)
        y, upward = ranges([point.spread(added_loss) for point in points])
        figure.add_scatter(
            x=x,
            y=y,
            error_x=across,
            error_y=upward,
            name=plain(series.label or "these runs"),
            mode="lines+markers+text" if number == 0 else "lines+markers",
            text=[str(point.runs[0].settings[FACTOR]) for point in points],
            textposition="top center",
            cliponaxis=False,
            hovertext=[f"divergence {point.mean('divergence'):.3g} nats" for point in points],
            **style(number),
        )
    subtitle(figure, "over the dropless model; labelled with capacity factors")
    note_seeds(figure, points_of(runs))
    figure.update_yaxes(rangemode="tozero")
    return figure


def quality_against_drops(source: Source) -> Any:
    figure = new_figure("Quality against drops", "assignments dropped (%)", ADDED)
    return _curves(figure, _compared(source), lambda point: point.spread("drop_rate"), 100)


def quality_against_time(source: Source) -> Any:
    """The time is modelled, and of the MoE layers."""
    runs = _compared(source)
    figure, size = against_modelled_step(runs, "Quality", ADDED)
    _curves(figure, runs, Point.modelled_step, 1 / size)
    note_model_range(figure, runs)
    return figure


def quality_by_domain(source: Source) -> Any:
    """Over the tokens of all seeds. A domain with none is left blank."""
    runs = _compared(source)
    domains = list(dict.fromkeys(name for run in runs for name in run.figures["domain_targets"]))

    def tokens(run: Run, domain: str) -> int:
        return int(run.figures["domain_targets"].get(domain, 0))

    def added(point: Point, domain: str) -> float:
        read = [run for run in point.runs if tokens(run, domain) > 0]
        gaps = [
            run.figures["domain_infer_loss"][domain] - run.figures["domain_dropless_loss"][domain]
            for run in read
        ]
        weights = [tokens(run, domain) for run in read]
        return float(np.average(gaps, weights=weights)) if read else np.nan

    figure = new_figure("Added loss by domain", "", "")
    points = thinned(figure, points_of(runs), MOST_BARS)
    z = np.array([[added(point, domain) for domain in domains] for point in points])
    rows, columns = np.arange(len(points)), np.arange(len(domains))
    limits = {"zmin": min(0, np.nanmin(z)), "zmax": np.nanmax(z)}
    heatmap(figure, z, columns, rows, "nats a token", texttemplate="%{z:.2f}", **limits)
    fewest = [min(sum(tokens(run, d) for run in point.runs) for point in points) for d in domains]
    names = [f"{plain(d)}<br>{n:,} tokens" for d, n in zip(domains, fewest, strict=True)]
    figure.update_xaxes(tickvals=columns, ticktext=names)
    labels = [plain(point.label) for point in points]
    figure.update_yaxes(tickvals=rows, ticktext=labels, autorange="reversed")
    figure.update_layout(height=max(260, 150 + 24 * len(points)))
    return figure
