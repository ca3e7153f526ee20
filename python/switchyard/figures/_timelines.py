"""One step as it was measured and as it is modelled, in separate rows."""

import json
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from switchyard._program import call
from switchyard._runs import Run, Source
from switchyard.figures._drawing import COLOURS, TIMES, having, new_figure, subtitle, unit_for

MOST_OWNERS = 4
MOST_SPANS = 20_000
KINDS = {
    "experts": COLOURS[0],
    "shared": COLOURS[2],
    "dispatch": COLOURS[1],
    "combine": COLOURS[4],
    "gradient all-reduce": COLOURS[3],
    "route": COLOURS[7],
    "permute": COLOURS[8],
    "admit and plan": COLOURS[9],
    "move experts": COLOURS[6],
    "wait": "#C8C8C8",
}
PLANNING = ("admit", "plan", "balance", "demand", "sizes")


def kind_of(phase: str) -> str:
    if phase == "gradient_sum":
        return "gradient all-reduce"
    return (
        "admit and plan" if phase in PLANNING else phase.removeprefix("backward_").replace("_", " ")
    )


def spans_of(run: Run, of: str, owners: int, step: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each with the name of its track."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "timeline.json")
        options = [f"--of={of}", f"--step={step}", "--steps=1", f"--tracks={owners}"]
        call("export", "--as=timeline", *options, "-o", path, "--", run.path)
        events = json.loads(path.read_text(encoding="utf-8"))["traceEvents"]
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    return ((tracks[e["tid"]], e) for e in events if e["ph"] == "X")


def timelines(source: Source, step: int | None = None) -> Any:
    """The first ranks' measured step above the first devices' modelled one. By default it is the
    first step after warm-up."""
    run = having(source, lambda run: run.has("measured/seconds"), "measured times")[0]
    s = run.settings
    if step is None:
        step = min(s["execute.warmup_steps"], run.steps - 1)
    groups = {"measured": ("ranks", run.figures["ranks"])}
    if s["record.per_device"]:
        groups["modelled"] = ("devices", s["devices"])
    spans = [
        (group, f"{group}: {track}", event)
        for group, (of, count) in groups.items()
        for track, event in spans_of(run, of, min(count, MOST_OWNERS), step)
    ]
    rows = list(dict.fromkeys(row for _, row, _ in spans))
    shown = sorted(spans, key=lambda span: span[2]["ts"])[:MOST_SPANS]
    unit, size = unit_for(max((e["ts"] + e["dur"] for *_, e in shown), default=0) / 1e6, TIMES)
    title = f"{' and '.join(groups).capitalize()}: the MoE layers in step {step}"
    figure = new_figure(title, f"time in the step ({unit})", "", max(380, 190 + 24 * len(rows)))
    # A CPU's step can be a thousand times a GPU's, which one axis would shrink to a line.
    ends = [max((e["ts"] + e["dur"] for of, _, e in shown if of == g), default=0) for g in groups]
    apart = max(ends) > 4 * min(ends)
    named: set[str] = set()
    for group, (kind, colour) in product(groups, KINDS.items()):
        own = [(row, e) for of, row, e in shown if of == group and kind_of(e["name"]) == kind]
        if not own:
            continue
        lengths = [e["dur"] / 1e6 / size for _, e in own]
        hatching = {"shape": "/", "fillmode": "overlay", "fgcolor": "white", "solidity": 0.15}
        figure.add_bar(
            y=[row for row, _ in own],
            base=[e["ts"] / 1e6 / size for _, e in own],
            x=lengths,
            xaxis="x2" if apart and group == "modelled" else "x",
            hovertext=[
                f"{group} {e['name']}, layer {e['args']['layer']}: {length:.3g} {unit}"
                for (_, e), length in zip(own, lengths, strict=True)
            ],
            hoverinfo="text",
            name=kind,
            legendgroup=kind,
            showlegend=kind not in named,
            orientation="h",
            marker={
                "color": colour,
                "line_width": 0,
                "opacity": [0.7 if e["name"].startswith("backward") else 1 for _, e in own],
                "pattern": hatching if group == "modelled" else {},
            },
        )
        named.add(kind)
    figure.update_layout(barmode="overlay", bargap=0.2, showlegend=True, legend_tracegroupgap=0)
    if apart:
        figure.update_layout(
            xaxis={
                "title": f"measured time in the step ({unit})",
                "side": "top",
                "showgrid": False,
            },
            xaxis2={"title": f"modelled time in the step ({unit})", "overlaying": "x"},
            xaxis2_showgrid=False,
            xaxis2_tickmode="auto",
            margin_t=120,
            height=figure.layout.height + 50,
        )
    figure.update_yaxes(categoryorder="array", categoryarray=rows, range=[len(rows) - 0.5, -0.5])
    figure.update_xaxes(rangemode="tozero")
    subtitle(figure, f"measured on {run.machine}")
    if "modelled" in groups:
        figure.add_hline(sum(row.startswith("measured") for row in rows) - 0.5, line_width=1)
        subtitle(figure, f"modelled (hatched) on {Path(s['topology']).name}")
    if any(count > MOST_OWNERS for _, count in groups.values()):
        subtitle(figure, f"the first {MOST_OWNERS} of each")
    if len(shown) < len(spans):
        subtitle(figure, f"the first {MOST_SPANS:,} spans")
    subtitle(figure, "the backward pass is paler; drag to zoom", new_line=True)
    if s["mode"] != "execute":
        subtitle(figure, "measured gaps are also the rest of the model")
    return figure
