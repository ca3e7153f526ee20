"""Turns a study's rows into tables and figures."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.figure import Figure
from study import HIGH, LOW, STEP, Row


def where(rows: Iterable[Row], **wanted: object) -> list[Row]:
    return [row for row in rows if all(row.get(k) == v for k, v in wanted.items())]


def values(rows: Iterable[Row], key: str, scale: float = 1, **wanted: object) -> list[float]:
    return [scale * row[key] for row in where(rows, **wanted)]


def levels(rows: Iterable[Row], key: str) -> list[Any]:
    return list(dict.fromkeys(row[key] for row in rows if key in row))


def pairs(rows: Sequence[Row], others: Sequence[Row], key: str) -> list[tuple[float, float]]:
    """Seed by seed, so that what the two share cancels."""
    if [row["seed"] for row in rows] != [row["seed"] for row in others]:
        raise ValueError("the rows of a comparison need the same seeds")
    return [(row[key], other[key]) for row, other in zip(rows, others, strict=True)]


def ratios(rows: Sequence[Row], others: Sequence[Row], key: str = STEP) -> list[float]:
    return [one / other for one, other in pairs(rows, others, key)]


def percent_more(rows: Sequence[Row], others: Sequence[Row], key: str = STEP) -> list[float]:
    return [100 * (ratio - 1) for ratio in ratios(rows, others, key)]


def differences(rows: Sequence[Row], others: Sequence[Row], key: str) -> list[float]:
    return [one - other for one, other in pairs(rows, others, key)]


def rounded(value: float, digits: int) -> str:
    return f"{round(value, digits) + 0.0:,.{digits}f}"


def spread(found: Sequence[float], digits: int) -> str:
    """The mean of the seeds, with the lowest and the highest."""
    mean, low, high = (rounded(f(found), digits) for f in (statistics.mean, min, max))
    return f"{mean} ({low} to {high})" if low != high else mean


def modelled(rows: Sequence[Row], digits: int, scale: float = 1e3) -> str:
    """The mean of the seeds, with the cost model's 80% range."""
    mean, low, high = (
        rounded(statistics.mean(values(rows, key, scale)), digits) for key in (STEP, LOW, HIGH)
    )
    return f"{mean} [{low}, {high}]"


def table(caption: str, heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |\n" for row in (heading, *rows)]
    return "".join([f"{caption}\n\n", lines[0], "|---" * len(heading) + "|\n", *lines[1:]])


def panels(count: int) -> Figure:
    figure = Figure(figsize=(max(9, 4 * count), 4.2), layout="constrained")
    for axes in figure.subplots(1, count, squeeze=False)[0]:
        axes.grid(alpha=0.3)
        axes.set_axisbelow(True)
    return figure


def curve(axes: Any, x: Sequence[float], found: Sequence[Sequence[float]], **look: Any) -> None:
    """The mean of the seeds at each x, and their range."""
    (line,) = axes.plot(x, list(map(statistics.mean, found)), **{"marker": "o"} | look)
    low, high = list(map(min, found)), list(map(max, found))
    axes.fill_between(x, low, high, alpha=0.2, color=line.get_color(), linewidth=0)


def whiskers(found: Sequence[Sequence[float]]) -> tuple[list[float], list[list[float]]]:
    """The means of the seeds, and how far their range reaches below and above."""
    means = list(map(statistics.mean, found))
    below = [mean - min(seeds) for mean, seeds in zip(means, found, strict=True)]
    return means, [below, [max(seeds) - mean for mean, seeds in zip(means, found, strict=True)]]


def trade_off(
    axes: Any, x: Sequence[Sequence[float]], y: Sequence[Sequence[float]], **look: Any
) -> None:
    """A line through points whose two coordinates both vary with the seed."""
    (across, x_range), (up, y_range) = whiskers(x), whiskers(y)
    axes.errorbar(across, up, y_range, x_range, **{"marker": "o", "elinewidth": 0.7} | look)


def bars(axes: Any, names: Sequence[str], series: dict[str, list[list[float]]]) -> None:
    """For each name a bar of each series, from the top down."""
    height = 0.8 / len(series)
    for number, (label, found) in enumerate(series.items()):
        means, reach = whiskers(found)
        at = [i - 0.4 + (number + 0.5) * height for i in range(len(names))]
        axes.barh(at, means, height, xerr=reach, label=label, error_kw={"linewidth": 0.8})
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(visible=False, axis="y")
    axes.axvline(0, color="black", linewidth=0.8)


def doubling(axes: Any, ticks: Sequence[float]) -> None:
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks, [f"{tick:,g}" for tick in ticks])
