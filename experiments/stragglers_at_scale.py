"""What the slowest device costs, as there are more devices to be the slowest."""

from matplotlib.figure import Figure
from study import (
    Row,
    Study,
    columns_of,
    conduct,
    curve,
    doubling,
    levels,
    panels,
    spread,
    table,
    values,
)

TAIL, ADDED = "cost.jitter_tail", "modelled_added_share"


def measure(study: Study) -> list[Row]:
    rows = []
    for run in study.own(study.name, {}):
        lost = run["modelled_part_seconds"]["stragglers"]
        row = columns_of(run, TAIL, "devices", "modelled_step_seconds")
        rows.append(row | {ADDED: lost / (run["modelled_step_seconds"] - lost)})
    return rows


def along(rows: list[Row], tail: float) -> list[list[float]]:
    found = (values(rows, ADDED, devices=d, **{TAIL: tail}) for d in levels(rows, "devices"))
    return [[100 * share for share in seeds] for seeds in found]


def tables(rows: list[Row]) -> list[str]:
    heading = ["tail index", *(f"{devices:,} devices" for devices in levels(rows, "devices"))]
    lines = [
        [f"{t:g}", *(spread(seeds, 1) for seeds in along(rows, t))] for t in levels(rows, TAIL)
    ]
    return [table("What random delays add to the modelled step, in percent.", heading, lines)]


def draw(rows: list[Row]) -> Figure:
    figure, sizes = panels(1), levels(rows, "devices")
    (axes,) = figure.axes
    for tail in levels(rows, TAIL):
        curve(axes, sizes, along(rows, tail), label=f"Pareto index {tail:g}")
    doubling(axes, sizes)
    axes.set(xlabel="devices", ylabel="added to the modelled step (%)", ylim=0)
    axes.set_title("Each device's compute is 2% longer on average")
    axes.legend(title="the delay's tail; lower is heavier")
    return figure


if __name__ == "__main__":
    conduct("stragglers-at-scale", __doc__, measure, tables, draw)
