"""Whether experts reach a dense T5's loss sooner, at three sizes, and whether that pays in time."""

import math
import statistics
from typing import Any

import h5py
import numpy as np
from matplotlib.figure import Figure
from page import curve, levels, modelled, panels, ratios, spread, table, values, where
from study import STEP, Row, Study, conduct, step_of

WIDTHS, EXPERTS = (64, 128, 256), (1, 32)
POINTS, WINDOW = 20, 0.05  # of a curve; the share of the steps that a loss is the mean of
# Table 1 of Fedus et al. 2022, in examples a second on 32 TPU v3 cores.
PAPER_DENSE, PAPER_SWITCH = 1600, {1: 1000, 1.25: 910, 2: 860}
EXAMPLES, USUAL, LENGTH = (1, 4, 16), 4, 512  # on each core; the paper does not say how many
TRAINED_AT = 2  # the capacity factor of t5.toml


def smoothed(run: Row) -> Any:
    """The mean loss of the steps up to each; NaN until there are enough, and after a divergence."""
    with h5py.File(run["file"]) as result:
        loss = result["train/loss"][...]
    window = max(1, round(WINDOW * len(loss)))
    return np.r_[
        np.full(window - 1, np.nan), np.convolve(loss, np.full(window, 1 / window), "valid")
    ]


def sizes(study: Study) -> list[Row]:
    def train(seed: int, width: int, experts: int) -> Row:
        shape = {"model.d_model": width, "model.d_ff": 4 * width, "model.experts": experts}
        shape |= {"model.heads": width // 64}
        corpus = study.options.inputs / "corpus-large.h5"
        return study.run("t5", {"seed": seed, "batch.corpus": corpus, **shape})

    def row(seed: int, width: int, experts: int) -> Row:
        run = train(seed, width, experts)
        loss = smoothed(run)
        reached = np.flatnonzero(loss <= smoothed(train(seed, width, 1))[-1])
        found = {key: run[key] for key in ("parameters", "validation_loss", "drop_rate")}
        found["steps_to_dense_loss"] = int(reached[0]) + 1 if len(reached) else math.inf
        ends = np.linspace(0, len(loss), POINTS + 1)[1:].astype(int)
        return found | {f"loss_at_{end}": float(loss[end - 1]) for end in ends}

    return study.each(row, width=WIDTHS, experts=EXPERTS)


def speed(study: Study) -> list[Row]:
    """Switch-Base and T5-Base as in the paper's table 1. Padded buffers make routing irrelevant."""

    def row(seed: int, experts: int, factor: float, examples: int) -> Row:
        text = {"batch.corpus": study.options.corpus, "batch.sequence_length": LENGTH}
        # A model that runs gives the decoder its true, shorter length, which a sampler does not.
        tiny: Row = {"model.d_model": 32, "model.d_ff": 32, "model.experts": experts, "steps": 1}
        tiny |= {"execute.backend": "cpu", "batch.tokens_per_device": LENGTH}
        gate = study.run("t5", tiny | text | {"train.validation_tokens": LENGTH})["checkpoint"]
        job = {"topology": "tpu-v3-pod", "devices": 32, "model.preset": "switch-base"}
        job |= {"batch.tokens_per_device": examples * LENGTH, "execute.backward": True}
        job |= {"capacity.rule": "switch", "exchange.dispatch_format": "padded"}
        job |= {"capacity.factor": factor, "cost.kernels": "roofline"}
        return step_of(study.plan(seed, job, text, {"routing.checkpoint": gate}))

    once = {"seed": study.seeds[:1], "examples": EXAMPLES}
    dense = study.each(row, **once, experts=[1], factor=[1])
    return dense + study.each(row, **once, experts=[128], factor=PAPER_SWITCH)


def relative_speed(rows: list[Row], examples: int, factor: float) -> float:
    found = where(rows, part="speed", examples=examples)
    (ratio,) = ratios(where(found, experts=1), where(found, experts=128, factor=factor))
    return ratio


def gains(rows: list[Row], width: int, experts: int) -> list[float]:
    """0 where a model never reaches the dense loss."""
    dense, sparse = (where(rows, width=width, experts=count) for count in (1, experts))
    return ratios(dense, sparse, "steps_to_dense_loss")


def tables(rows: list[Row]) -> list[str]:
    slowdowns = (1, relative_speed(rows, USUAL, TRAINED_AT), PAPER_SWITCH[TRAINED_AT] / PAPER_DENSE)

    def size(width: int, experts: int) -> list[object]:
        found, steps = where(rows, width=width, experts=experts), gains(rows, width, experts)
        cells = [", ".join(f"{by * g:.2f}" if g else "never" for g in steps) for by in slowdowns]
        losses = spread(values(found, "validation_loss"), 3)
        dropped = spread(values(found, "drop_rate", 100), 1)
        return [
            width,
            experts,
            f"{found[0]['parameters'] / 1e6:.1f}",
            losses,
            dropped,
            *(cells if experts > 1 else [""] * 3),
        ]

    def batch(examples: int) -> list[object]:
        dense = where(rows, part="speed", examples=examples, experts=1)
        rate = 32 * examples / statistics.mean(values(dense, STEP))
        shares = (f"{relative_speed(rows, examples, factor):.2f}" for factor in PAPER_SWITCH)
        return [f"modelled, {examples} a core", modelled(dense, 0), f"{rate:,.0f}", *shares]

    paper = (f"{rate / PAPER_DENSE:.2f}" for rate in PAPER_SWITCH.values())
    heading = ["width", "experts", "parameters, M", "validation loss", "dropped, %"]
    heading += ["speed-up in steps", "in time, at the modelled speed", "at the paper's speed"]
    return [
        table(
            'Losses are in nats a target. Speed-ups are given for each seed; "never" did not reach '
            "the dense loss.",
            heading,
            [size(width, experts) for width in WIDTHS for experts in EXPERTS],
        ),
        table(
            "Switch-Base's speed as a share of T5-Base's, on 32 TPU v3 cores.",
            [
                "examples",
                "dense step, ms",
                "dense examples a second",
                *(f"factor {f}" for f in PAPER_SWITCH),
            ],
            [["the paper's table 1", "", f"{PAPER_DENSE:,}", *paper], *map(batch, EXAMPLES)],
        ),
    ]


def draw(rows: list[Row]) -> Figure:
    figure, rows = panels(len(WIDTHS)), where(rows, part="sizes")
    keys = [key for key in rows[0] if key.startswith("loss_at_")][3:]
    steps = [int(key.removeprefix("loss_at_")) for key in keys]
    for axes, width in zip(figure.axes, levels(rows, "width"), strict=True):
        for experts in EXPERTS:
            found = [values(rows, key, width=width, experts=experts) for key in keys]
            look = (
                {"label": "dense", "color": "black"}
                if experts == 1
                else {"label": f"Top-1 of {experts}"}
            )
            curve(axes, steps, found, marker=None, **look)
        goal = statistics.mean(values(rows, keys[-1], width=width, experts=1))
        axes.axhline(goal, color="grey", linestyle=":")
        axes.set(title=f"width {width}", xlabel="step", xlim=0)
    figure.axes[0].set_ylabel("training loss (nats a target)")
    figure.axes[0].legend()
    return figure


if __name__ == "__main__":
    conduct("switch-vs-dense", __doc__, {"sizes": sizes, "speed": speed}, tables, draw)
