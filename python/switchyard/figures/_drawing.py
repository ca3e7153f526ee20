"""What the figures share."""

import html
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from switchyard._program import Error
from switchyard._runs import Point, Run, Source, points_of, runs_of

# Okabe and Ito's colours, which most colour-blind readers can tell apart, and three more.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#7F7F7F"]
COLOURS += ["#7A4FBF", "#8C6D31"]
SYMBOLS = ["circle", "square", "diamond", "triangle-up", "cross", "x", "star"]
MOST_SERIES = 20
MOST_BARS = 40
MOST_CELLS = 256

Spread = tuple[float, float, float]


class NoData(Error):
    """The results do not hold what this figure draws."""


def plain(text: object) -> str:
    """plotly reads tags and entities in every label."""
    return html.escape(str(text), quote=False)


def having(source: Source, test: Callable[[Run], object], what: str) -> list[Run]:
    runs = [run for run in runs_of(source) if run.steps > 0 and test(run)]
    if not runs:
        raise NoData(f"no result has {what}")
    return runs


def new_figure(title: str, x: str, y: str, height: int = 440) -> Any:
    """`title` may hold text of the user's."""
    figure = go.Figure()
    figure.update_layout(
        template="plotly_white",
        title={
            "text": plain(title),
            "x": 0,
            "xref": "container",
            "y": 1,
            "yref": "container",
            "yanchor": "top",
            "pad": {"l": 10, "t": 16},
            "font_size": 16,
        },
        xaxis={"title": x, "automargin": True},
        yaxis={"title": y, "automargin": True, "ticklabelstandoff": 4},
        height=height,
        margin={"t": 70, "r": 20},
        hoverlabel_namelength=-1,
    )
    return figure


def subtitle(figure: Any, text: str, new_line: bool = False) -> None:
    parts = [figure.layout.title.subtitle.text, plain(text)]
    figure.update_layout(
        title_subtitle_text=("<br>" if new_line else "; ").join(filter(None, parts))
    )
    if new_line:
        figure.update_layout(margin_t=figure.layout.margin.t + 16, height=figure.layout.height + 16)


def thinned(figure: Any, points: list[Point], most: int) -> list[Point]:
    if len(points) <= most:
        return points
    subtitle(figure, f"{most} of the {len(points)}, evenly spaced")
    return [points[i] for i in np.linspace(0, len(points) - 1, most).round().astype(int)]


def ranges(spreads: Sequence[Spread], scale: float = 1) -> tuple[Any, dict[str, Any]]:
    """The means, and error bars from the lowest to the highest."""
    mean, low, high = scale * np.transpose(spreads)
    bars = {"array": high - mean, "arrayminus": mean - low, "thickness": 1, "width": 3}
    return mean, bars | {"visible": bool((high > low).any())}


def against_modelled_step(runs: list[Run], subject: str, y_title: str) -> tuple[Any, float]:
    """A new figure with the modelled step along x, and the seconds in its unit."""
    unit, size = unit_for(max(run.number("modelled_step_seconds") for run in runs), TIMES)
    x_title = f"modelled step of the MoE layers ({unit})"
    return new_figure(f"{subject} against modelled step time", x_title, y_title), size


def note_seeds(figure: Any, points: list[Point]) -> None:
    if any(len(point.runs) > 1 for point in points):
        subtitle(figure, "the mean of the seeds, with their range")


def note_model_range(figure: Any, runs: list[Run]) -> None:
    if any(run.number("modelled_step_low_seconds") > 0 for run in runs):
        subtitle(figure, "a bar on a time is its 80% range")


def style(number: int) -> dict[str, Any]:
    colour = COLOURS[number % len(COLOURS)]
    return {
        "line": {"color": colour, "dash": ["solid", "dash"][number // len(COLOURS) % 2]},
        "marker": {"color": colour, "symbol": SYMBOLS[number % len(SYMBOLS)], "size": 8},
    }


def unit_for(largest: float, units: Sequence[tuple[str, float]]) -> tuple[str, float]:
    """The first that is at most `largest`, or the last."""
    return next(((name, size) for name, size in units if size <= largest), units[-1])


TIMES = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6))
SIZES = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("bytes", 1.0))


def stacked_bars(
    runs: list[Run],
    parts_of: Callable[[Run], dict[str, float]],
    title: str,
    what: str,
    units: Sequence[tuple[str, float]],
    pattern: str = "",
    timed: bool = False,
    total_of: Callable[[Point], Spread] | None = None,
) -> Any:
    figure = new_figure(title, "", "")
    points = thinned(figure, points_of(runs, timed=timed), MOST_BARS)
    totals = [
        total_of(point) if total_of else point.spread(lambda run: sum(parts_of(run).values()))
        for point in points
    ]
    unit, size = unit_for(max(total[0] for total in totals), units)
    rows = np.arange(len(points))
    for number, name in enumerate(dict.fromkeys(name for run in runs for name in parts_of(run))):
        means = [np.mean([parts_of(run).get(name, 0) for run in point.runs]) for point in points]
        if any(means):
            marker = {"color": COLOURS[number % len(COLOURS)], "pattern_shape": pattern}
            figure.add_bar(
                y=rows, x=np.divide(means, size), name=plain(name), orientation="h", marker=marker
            )
    mean, bars = ranges(totals, 1 / size)
    figure.add_scatter(
        x=mean,
        y=rows,
        error_x=bars,
        mode="markers",
        name="all",
        showlegend=False,
        marker={"color": "black", "size": 1},
    )
    labels = [plain(point.label) for point in points]
    figure.update_yaxes(
        tickvals=rows, ticktext=labels, range=[len(rows) - 0.4, -0.6], showgrid=False
    )
    figure.update_layout(
        barmode="stack",
        xaxis_title=f"{what} ({unit})",
        height=max(150 + 22 * len(figure.data), 170 + 22 * len(rows), 260),
        showlegend=True,
        legend_traceorder="normal",
    )
    note_seeds(figure, points)
    return figure


def binned(values: Any, axis: int, most: int, join: Any = np.add) -> tuple[Any, Any]:
    """Joins neighbours until at most so many are left, by default as means; and their middles."""
    length = values.shape[axis]
    starts = np.arange(0, length, -(-length // most))
    counts = np.diff(starts, append=length)
    joined = join.reduceat(values, starts, axis)
    if join is np.add:
        joined = joined / counts.reshape([-1 if i == axis else 1 for i in range(values.ndim)])
    return joined, starts + (counts - 1) / 2


def heatmap(figure: Any, z: Any, x: Any, y: Any, unit: str, **more: Any) -> None:
    bar = {"title": {"text": unit, "side": "right"}}
    figure.add_heatmap(
        z=np.asarray(z, np.float32),
        x=x,
        y=y,
        **{"colorscale": "YlOrBr", "zmin": 0, "zmax": np.max(z), "colorbar": bar} | more,
    )
    for values, update in ((x, figure.update_xaxes), (y, figure.update_yaxes)):
        update(showgrid=False, zeroline=False, dtick=1 if len(values) <= 12 else None)
