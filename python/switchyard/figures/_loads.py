"""Which experts are asked for: by step, by layer and by domain. All are before drops."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from switchyard._program import Error, call
from switchyard._runs import Run, Source
from switchyard.figures._drawing import (
    MOST_CELLS,
    NoData,
    binned,
    having,
    heatmap,
    new_figure,
    plain,
    subtitle,
)


def has_experts(run: Run) -> bool:
    return bool(run.settings["model.experts"] > 1)


def over_the_mean(demand: Any) -> Any:
    """Along the last axis."""
    return demand / np.maximum(demand.mean(-1, keepdims=True), 1e-9)


def load_map(figure: Any, load: Any, x: Any, y: Any, hover: str) -> None:
    """White is an even load, and each doubling is as far from it as each halving."""
    marks = [0.125, 0.25, 0.5, 1, 2, 4, 8]
    bar = {"title": {"text": "demand over the mean", "side": "right"}, "tickvals": np.log2(marks)}
    bar["ticktext"] = ["≤ ⅛", "¼", "½", "1", "2", "4", "≥ 8"]
    heatmap(
        figure,
        np.log2(np.clip(load, 0.125, 8)),
        x,
        y,
        "",
        colorscale="RdBu_r",
        zmin=-3,
        zmax=3,
        colorbar=bar,
        customdata=np.asarray(load, np.float32),
        hovertemplate=hover + ": %{customdata:.2f} times the mean<extra></extra>",
    )
    figure.update_yaxes(autorange="reversed")


def expert_load(source: Source, layer: int | None = None) -> Any:
    """Over time, by default in the layer that is least even in the last step."""
    run = having(source, has_experts, "several experts")[0]
    if layer is None:
        with run.opened() as file:
            last = file["routing/demand"][run.steps - 1]
        layer = int((last.max(1) / np.maximum(last.sum(1), 1)).argmax())
    demand, steps = binned(run.read("routing/demand", layer), 0, 200)
    load = over_the_mean(demand)
    cells, places = binned(
        load[:, np.argsort(-load.mean(0), kind="stable")], 1, MOST_CELLS, np.maximum
    )
    figure = new_figure(
        f"Expert load over time, in layer {layer}", "step", "experts, the busiest first"
    )
    load_map(figure, cells.T, steps, places, "step %{x}")
    if len(steps) < run.steps:
        subtitle(figure, f"a column is the mean of {-(-run.steps // 200)} steps")
    subtitle(figure, f"the highest is {load.max():.3g} times the mean")
    return figure


def layer_load(source: Source) -> Any:
    """Of every layer and expert, summed over the steps; in training, over their last tenth."""
    run = having(source, has_experts, "several experts")[0]
    steps = -(-run.steps // 10) if run.settings["mode"] == "train" else run.steps
    with run.opened() as file:
        demand = file["routing/demand"]
        load = over_the_mean(sum(demand[step] for step in range(run.steps - steps, run.steps)))
    cells, places = binned(load, 1, MOST_CELLS, np.maximum)
    height = min(330 + 9 * len(load), 700)
    figure = new_figure("Expert load by layer", "expert", "MoE layer", height)
    load_map(figure, cells, places, np.arange(len(load)), "layer %{y}, expert %{x}")
    if steps < run.steps:
        subtitle(figure, f"in the last {steps:,} of {run.steps:,} steps")
    if len(places) < load.shape[1]:
        subtitle(figure, f"a column is the busiest of {-(-load.shape[1] // MOST_CELLS)} experts")
    layer, expert = np.unravel_index(load.argmax(), load.shape)
    subtitle(
        figure, f"expert {expert} of layer {layer} has the most, {load.max():.3g} times the mean"
    )
    return figure


def may_have_domains(run: Run) -> bool:
    s = run.settings
    traced = s["routing.source"] == "trace" and s["mode"] in ("plan", "execute")
    return has_experts(run) and bool(
        run.figures.get("domain_bits") or run.has("infer/load") or traced
    )


def domain_counts(run: Run) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "domains.json")
        try:
            call("export", "--as=domains", "-o", path, "--", run.path)
        except Error as error:  # its trace has no domains, or is gone
            raise NoData(str(error)) from error
        return json.loads(path.read_text(encoding="utf-8"))


def domain_load(source: Source, layer: int = -1) -> Any:
    """Which experts each domain asks for: in held-out text, in what `infer` read, or in a trace."""
    run = having(source, may_have_domains, "loads by domain")[0]
    layer %= run.settings["model.layers"]
    found = domain_counts(run)
    load = np.array(found["counts"])[:, layer]
    names = [plain(name) for name, own in zip(found["domains"], load, strict=True) if own.any()]
    if not names:
        raise NoData("no domain has a token")
    load = load[load.any(1)]
    share = 100 * load / load.sum(1, keepdims=True)
    order = np.lexsort((-share.max(0), share.argmax(0)))
    cells, places = binned(share[:, order], 1, MOST_CELLS, np.maximum)
    figure = new_figure(
        f"Expert load by domain, in layer {layer}",
        "experts, grouped by the domain that favours them",
        "",
        min(290 + 14 * len(load), 900),
    )
    rows = np.arange(len(load))
    heatmap(figure, cells, places, rows, "% of a domain's choices")
    figure.update_yaxes(tickvals=rows, ticktext=names, autorange="reversed")
    numbered = len(order) <= 48
    figure.update_xaxes(tickvals=places, ticktext=order, showticklabels=numbered, tickangle=0)
    subtitle(figure, f"in {found['of']}; an even load is {100 / len(order):.3g}%")
    return figure
