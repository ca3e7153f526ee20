"""The cost model against tables of measurements."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from switchyard._program import call
from switchyard.figures._drawing import NoData, new_figure, plain, style, subtitle

Table = str | os.PathLike[str]


def measured_rows(table: Table, *options: str) -> list[dict[str, Any]]:
    """Those of `switchyard validate` that have a prediction, and a measurement to trust."""
    rows = json.loads(call("validate", "--json", *options, "--", table))
    return [row for row in rows if row.get("measured_seconds") and not row["suspect"]]


def errors_figure(rows: list[dict[str, Any]], name: str) -> Any:
    if not rows:
        raise NoData(f"{name} has no row with both a prediction and a measurement")
    figure = new_figure(
        f"Modelled over measured time: {name}", "measured time (µs)", "modelled over measured", 480
    )
    by = "topology" if len({row["group"] for row in rows}) == 1 else "group"
    for number, label in enumerate(sorted({row[by] for row in rows})):
        own = [row for row in rows if row[by] == label]
        measured, modelled, low, high = (
            np.array([row[f"{key}_seconds"] for row in own])
            for key in ("measured", "predicted", "low", "high")
        )
        marker = style(number)["marker"] | {"size": 5, "opacity": 0.7}
        held = (low <= measured) & (measured <= high)
        figure.add_scatter(
            x=1e6 * measured,
            y=modelled / measured,
            name=plain(label),
            mode="markers",
            marker=marker | {"symbol": np.where(held, "circle", "circle-open")},
            hovertext=[plain(f"line {row['line']}: {row['topology']}") for row in own],
        )
    figure.add_hline(y=1, line={"color": "grey", "width": 1})
    figure.update_xaxes(type="log", dtick=1, tickformat=",")
    figure.update_yaxes(type="log", tickvals=[0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.4, 2, 3, 5, 10])
    figure.update_layout(showlegend=True)
    subtitle(figure, "an open marker lies outside its 80% range")
    return figure


def validation(table: Table, *options: str) -> Any:
    """Each row's error. The options are those of `switchyard validate`."""
    return errors_figure(measured_rows(table, *options), Path(table).name)
