"""What a model learnt."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from switchyard._program import call
from switchyard._runs import (
    CHECKPOINT,
    TRAINED,
    Point,
    Run,
    Source,
    label_of,
    points_of,
    runs_of,
    swept_keys,
)
from switchyard.figures._capacity import FACTOR
from switchyard.figures._drawing import (
    MOST_SERIES,
    NoData,
    against_modelled_step,
    binned,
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


def is_validated(run: Run) -> bool:
    return bool(run.figures.get("domain_bits")) and run.settings["model.experts"] > 1


def series_of(
    figure: Any, source: Source, test: Callable[[Run], object], what: str
) -> list[tuple[Point, dict[str, Any]]]:
    """The points that have such runs, with a name and a look that are the same in every figure."""
    runs = runs_of(source)
    chosen, series = having(runs, test, what), []
    for number, point in enumerate(thinned(figure, points_of(runs), MOST_SERIES)):
        if own := [run for run in point.runs if run in chosen]:
            look = style(number) | {"name": plain(point.label or "this run")}
            series.append((Point(point.label, own, point.name), look))
    note_seeds(figure, [point for point, _ in series])
    return series


def loss(source: Source) -> Any:
    """In training, as means over up to 150 stretches of steps."""
    figure = new_figure("Training loss", "step", "cross-entropy (nats a token)")
    series = series_of(figure, source, lambda run: run.settings["mode"] == "train", "trained")
    ends = []
    for point, look in series:
        shared = min(run.steps for run in point.runs)
        curves, steps = binned(
            np.array([run.read("train/loss")[:shared] for run in point.runs]), 1, 150
        )
        ends += [curves.min(), curves[:, len(steps) // 15 :].max()]
        if len(point.runs) > 1:
            figure.add_scatter(
                x=[*steps, *steps[::-1]],
                y=[*curves.min(0), *curves.max(0)[::-1]],
                fill="toself",
                fillcolor=look["line"]["color"],
                opacity=0.2,
                mode="none",
                hoverinfo="skip",
                showlegend=False,
                legendgroup=look["name"],
            )
        figure.add_scatter(
            x=steps,
            y=curves.mean(0),
            mode="lines" if len(steps) > 1 else "markers",
            legendgroup=look["name"],
            **look,
        )
    # The first steps' fall would flatten all that follows.
    ends = ends or [0]
    margin = 0.05 * np.ptp(ends) + 1e-3
    figure.update_yaxes(range=[min(ends) - margin, max(ends) + margin])
    figure.update_layout(legend_tracegroupgap=0)
    return figure


def has_own_loss(run: Run) -> bool:
    """A checkpoint's loss in training says nothing of a run that drops, or routes otherwise."""
    rerouted = {key for key in run.given if key.startswith(("routing.", "router."))}
    changed = run.number("drop_rate") > 0 or rerouted - {CHECKPOINT, "routing.source"}
    return run.validation_loss > 0 and not ("trained" in run.figures and changed)


def loss_against_time(source: Source) -> Any:
    """The time is modelled. A line joins the settings of one router, and its capacity factors."""
    runs = having(source, has_own_loss, "a validation loss")
    models = {run.attrs.get("checkpoint_xxh128", run.path) for run in runs}
    if min(len(points_of(runs)), len(models)) < 2 or len({run.task for run in runs}) > 1:
        raise NoData("there are not several settings that predict the same tokens")
    figure, size = against_modelled_step(runs, "Validation loss", "validation loss (nats a token)")
    joined = ("router.", "routing.top_p", FACTOR)
    along = [key for key in swept_keys(runs) if key.removeprefix(TRAINED).startswith(joined)]
    if runs[0].settings["mode"] != "train":
        subtitle(figure, "each checkpoint's loss as trained; only runs that drop nothing")
    for number, series in enumerate(thinned(figure, points_of(runs, along), MOST_SERIES)):
        points = points_of(series.runs)
        name = label_of(runs, [key for key in along if series.runs[0].settings[key] is not None])
        x, across = ranges([point.modelled_step() for point in points], 1 / size)
        y, upward = ranges([point.spread(lambda run: run.validation_loss) for point in points])
        figure.add_scatter(
            x=x,
            y=y,
            error_x=across,
            error_y=upward,
            name=plain(series.label or "these runs"),
            mode="lines+markers+text",
            text=[plain(name(point.runs[0])) for point in points],
            textposition=[("top right", "bottom right")[at % 2] for at in range(len(points))],
            cliponaxis=False,
            **style(number),
        )
    note_seeds(figure, points_of(runs))
    note_model_range(figure, runs)
    return figure


def specialisation(source: Source) -> Any:
    """The mutual information between an assignment's expert and its token's domain."""
    figure = new_figure(
        "Specialisation, on held-out text", "MoE layer", "domain told by the expert (bits)", 380
    )
    series = series_of(
        figure,
        source,
        lambda run: is_validated(run) and len(run.figures["validation_domain_loss"]) > 1,
        "validation on several domains",
    )
    runs = [run for point, _ in series for run in point.runs]
    for point, look in series:
        bits = np.array([run.figures["domain_bits"] for run in point.runs])
        y, bars = ranges(list(zip(bits.mean(0), bits.min(0), bits.max(0), strict=True)))
        figure.add_scatter(y=y, error_y=bars, mode="lines+markers", **look)
    most = np.log2(max(len(run.figures["validation_domain_loss"]) for run in runs))
    subtitle(figure, f"0 ignores the domain, and {most:.3g} is the most")
    figure.update_xaxes(dtick=max(1, max(run.settings["model.layers"] for run in runs) // 12))
    figure.update_yaxes(rangemode="tozero")
    return figure


def subset_losses(run: Run, shares: Sequence[float]) -> dict[int, float]:
    experts, found = run.settings["model.experts"], dict[int, float]()
    words = ["--json", "--tokens=8192", f"--corpus={run.settings['batch.corpus']}"]
    for kept in {
        min(experts, max(run.settings["routing.top_k"], round(s * experts))) for s in shares
    }:
        scored = json.loads(
            call("evaluate", *words, f"--keep={kept / experts}", "--", run.figures["checkpoint"])
        )
        found |= {kept: scored["loss"], experts: scored["whole_loss"]}
    return found


def subsets(source: Source, shares: Sequence[float] = (0.5, 0.25, 0.125)) -> Any:
    """Scores each checkpoint with these shares of its experts, chosen for each domain."""
    figure = new_figure(
        "Loss with a subset of the experts",
        "experts kept in each layer",
        "held-out loss (nats a token)",
    )
    series = series_of(
        figure,
        source,
        lambda run: is_validated(run) and run.figures["checkpoint"],
        "a checkpoint with experts",
    )
    sizes: set[int] = set()
    for point, look in series:
        found = [subset_losses(run, shares) for run in point.runs]
        x = sorted(found[0])
        losses = np.array([[one[kept] for kept in x] for one in found])
        y, bars = ranges(list(zip(losses.mean(0), losses.min(0), losses.max(0), strict=True)))
        figure.add_scatter(x=x, y=y, error_y=bars, mode="lines+markers", **look)
        sizes.update(x)
    figure.update_xaxes(type="log", tickvals=sorted(sizes), autorange="reversed")
    subtitle(figure, "chosen for each domain by mean score")
    return figure
