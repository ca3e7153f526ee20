"""Where tokens go."""

from typing import Any

import numpy as np

from switchyard._runs import Run, Source
from switchyard.figures._drawing import (
    MOST_CELLS,
    SIZES,
    having,
    new_figure,
    stacked_bars,
    subtitle,
    unit_for,
)

CLOSE_UP = 64


def has_matrix(run: Run) -> bool:
    return any(step < run.steps for step in run.settings["record.matrix_steps"])


def blocks_of(matrix: Any, layer: int, side: int) -> Any:
    """The mean of each block of devices, read a strip at a time."""
    devices = matrix.shape[-1]
    starts = np.arange(0, devices, side)
    strips = [np.add.reduceat(matrix[0, layer, at : at + side].mean(0), starts) for at in starts]
    return np.array(strips) / np.diff(starts, append=devices)


def add_panel(figure: Any, cells: Any, side: int, node: int, axes: str) -> None:
    middles = np.arange(len(cells)) * side + (side - 1) / 2
    end = len(cells) * side - 0.5
    figure.add_heatmap(
        z=np.where(cells > 0, cells, np.nan).astype(np.float32),
        x=middles,
        y=middles,
        name="",
        coloraxis="coloraxis",
        xaxis="x" + axes,
        yaxis="y" + axes,
        hoverongaps=False,
        hovertemplate="from %{y:.0f} to %{x:.0f}: %{z:.3g}",
    )
    borders = np.arange(node, end if node > 1 and end / node <= 16 else 0, node) - 0.5
    along = [value for _ in borders for value in (-0.5, end, None)]
    across = [value for at in borders for value in (at, at, None)]
    figure.add_scatter(
        x=along + across,
        y=across + along,
        xaxis="x" + axes,
        yaxis="y" + axes,
        mode="lines",
        line={"color": "black", "width": 1.5},
        hoverinfo="skip",
        showlegend=False,
    )
    frame = {"showgrid": False, "zeroline": False, "constrain": "domain", "mirror": True}
    frame |= {"showline": True, "linecolor": "grey", "ticks": "outside"}
    frame["dtick"] = max(1, 2 ** int(np.log2(end + 0.5)) // 4)
    figure.update_layout(
        {
            "xaxis" + axes: frame
            | {"range": [-0.5, end], "title": "destination device", "anchor": "y" + axes},
            "yaxis" + axes: frame
            | {
                "range": [end, -0.5],
                "title": "source device",
                "anchor": "x" + axes,
                "scaleanchor": "x" + axes,
            },
        }
    )


def traffic_matrix(source: Source, layer: int = 0) -> Any:
    """The first kept step's dispatch. Many devices are drawn by whole nodes, beside a close-up."""
    run = having(source, has_matrix, "a traffic matrix")[0]
    devices, node = run.settings["devices"], run.node_size
    side = -(-devices // MOST_CELLS)
    if side > 1 and node <= 16:
        side = -(-side // node) * node
    with run.opened() as file:
        matrix = file["traffic/matrix"]
        panels = [(blocks_of(matrix, layer, side), side)]
        if devices > 2 * CLOSE_UP:
            panels.append((matrix[0, layer, :CLOSE_UP, :CLOSE_UP], 1))
    unit, size = unit_for(max(cells.max() for cells, _ in panels), SIZES)
    step = run.settings["record.matrix_steps"][0]
    figure = new_figure(f"Dispatch traffic in step {step}, layer {layer}", "", "", 560)
    for (cells, each), axes in zip(panels, ("", "2"), strict=False):
        add_panel(figure, cells / size, each, node, axes)
    if len(panels) > 1:
        figure.update_layout(xaxis_domain=[0, 0.45], xaxis2_domain=[0.55, 1])
        subtitle(
            figure,
            f"left: all {devices:,} devices" + f", in means over {side} × {side}" * (side > 1),
        )
        subtitle(figure, f"right: the first {CLOSE_UP}")
    if 1 < node < devices:
        subtitle(figure, f"lines separate nodes of {node} devices")
    subtitle(figure, "white is no traffic")
    # A few hot pairs would otherwise leave all others one colour.
    sent = [cells[cells > 0] / size for cells, _ in panels if cells.any()]
    top = max((np.quantile(values, 0.99) for values in sent), default=1)
    bar = {"title": {"text": f"{unit} a pair of devices, to the 99th percentile", "side": "right"}}
    figure.update_layout(
        coloraxis={
            "colorscale": [[0, "#FFF3C4"], [0.5, "#FE9929"], [1, "#8C2D04"]],
            "cmin": 0,
            "cmax": top,
            "colorbar": bar,
        }
    )
    return figure


def bytes_by_tier(source: Source) -> Any:
    """By the outermost tier that a token crosses."""
    return stacked_bars(
        having(source, lambda run: True, "a finished step"),
        lambda run: run.figures["tier_bytes"],
        "Dispatch bytes by the outermost tier crossed",
        "a step and layer",
        SIZES,
    )
