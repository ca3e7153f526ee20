"""One page that works offline. `switchyard report` calls this."""

import base64
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from html import escape
from pathlib import Path
from typing import Any

from plotly.offline import get_plotlyjs

from switchyard._contents import drawn
from switchyard._findings import duration, findings, percent
from switchyard._program import Error, call
from switchyard._runs import Point, Run, families_of, order, points_of, runs_of, swept_keys
from switchyard.figures._drawing import SIZES, unit_for
from switchyard.figures._job import is_job, job_step
from switchyard.figures._validation import errors_figure, measured_rows

MOST_NOTES = 8
UNTRAINED = "the gate is untrained, so these drops are not a trained model's"
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222 }
body { max-width: 1060px; margin: 2em auto; padding: 0 1em }
h1, h2, li, p { overflow-wrap: anywhere }
h2 { border-top: 2px solid #0072B2; padding-top: .6em; margin-top: 2em }
h3 { margin-bottom: .2em } ul { margin-top: .2em }
figure { margin: 1.5em 0; border: 1px solid #ddd }
.aside { color: #555; font-size: 14px } .wide { overflow-x: auto } pre { font-size: 13px }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .15em .7em; border-bottom: 1px solid #ddd; text-align: right }
td { white-space: pre; vertical-align: top }
th:first-child, td:first-child { text-align: left } summary { cursor: pointer; margin: .5em 0 }
"""


def tag(name: str, text: object, attributes: str = "") -> str:
    return f"<{name}{attributes}>{escape(str(text))}</{name}>"


def bullets(sentences: Iterable[str], attributes: str = "") -> str:
    return f"<ul{attributes}>{''.join(tag('li', sentence) for sentence in sentences)}</ul>"


def table(heading: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = ["".join(tag("th", cell) for cell in heading)]
    lines += ["".join(tag("td", cell) for cell in row) for row in rows]
    return f"<div class=wide><table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table></div>"


def folded(summary: str, inner: str, is_open: bool) -> str:
    return f"<details{' open' * is_open}>{tag('summary', summary)}{inner}</details>"


def size(value: float) -> str:
    unit, each = unit_for(value, SIZES)
    return f"{value / each:.3g} {unit}"


def job_table(points: list[Point]) -> str:
    trained = any(point.mean("trained_validation_loss") > 0 for point in points)

    def row(point: Point) -> list[str]:
        def mean(key: str) -> float:
            return point.mean(lambda run: run.figures["modelled_whole"][key])

        return [
            point.label or name_of(point.runs),
            "{}\n({} to {})".format(*map(duration, job_step(point))),
            duration(mean("even_step_seconds")),
            f"{mean('tokens_per_second_per_device'):,.0f}",
            f"{mean('mfu'):.1%}",
            size(mean("memory_bytes")),
            percent(point.mean("drop_rate")),
            *[f"{point.mean('trained_validation_loss'):.3f}".replace("nan", "")] * trained,
        ]

    heading = ["settings", "modelled step, with its 80% range", "forced even"]
    heading += ["tokens/s a device", "MFU", "memory", "dropped"]
    return table(heading + ["validation loss as trained, nats"] * trained, map(row, points))


def figure_table(points: list[Point]) -> str:
    if all(is_job(point.runs[0]) for point in points):
        return job_table(points)
    columns: dict[str, tuple[str, Callable[[float], str]]] = {
        "validation_loss": ("validation loss, nats", "{:.3f}".format),
        "trained_validation_loss": ("validation loss as trained, nats", "{:.3f}".format),
        "infer_loss": ("loss, nats", "{:.3f}".format),
        "divergence": ("divergence from dropless, nats", "{:.3f}".format),
        "drop_rate": ("dropped", percent),
        "expert_imbalance": ("busiest expert over the mean", "{:.2f}".format),
        "dispatch_bytes": ("dispatched to other devices, a step and layer", size),
        "modelled_step_seconds": ("modelled step, with its 80% range", duration),
        "measured_step_seconds": ("measured step", duration),
    }
    keys = [key for key in columns if not all(math.isnan(point.mean(key)) for point in points)]

    def cell(point: Point, key: str) -> str:
        if key.startswith("measured") and len({run.machine for run in point.runs}) > 1:
            return "differs by machine"
        spread = point.modelled_step() if key == "modelled_step_seconds" else point.spread(key)
        mean, low, high = map(columns[key][1], spread)
        return "" if math.isnan(point.mean(key)) else mean + f"\n({low} to {high})" * (low != high)

    rows = [
        [p.label or name_of(p.runs), str(len(p.runs)), *(cell(p, k) for k in keys)] for p in points
    ]
    return table(["settings", "runs", *(columns[key][0] for key in keys)], rows)


def name_of(runs: list[Run]) -> str:
    paths = [run.path.resolve() for run in runs]
    return paths[0].name if len(runs) == 1 else Path(os.path.commonpath(paths)).name


def outline(runs: list[Run]) -> str:
    keys, s = swept_keys(runs), runs[0].settings
    facts = {"mode": "mode {}", "devices": "{:,} devices", "model.experts": "{:,} experts"}
    facts |= {"routing.top_k": "top {}", "batch.tokens_per_device": "{:,} tokens a device"}
    if all(map(is_job, runs)):  # whose tokens a device are only those of one micro-batch
        del facts["mode"], facts["batch.tokens_per_device"]
        facts = {"workload": "{}"} | facts
    facts = {"model.preset": "{}"} | facts
    parts = [
        form.format(s[key])
        for key, form in facts.items()
        if s[key] and len({run.settings[key] for run in runs}) == 1
    ]
    parts = [re.sub(r"^(1 \w+)s\b", r"\1", part) for part in parts]
    parts += [Path(s["topology"]).name] * ("topology" not in keys)
    sources = {run.figures["routing_source"] for run in runs}
    parts += list(sources) * (len(sources) == 1)
    varied = f" Varied: {', '.join(keys)}." if keys else ""
    return f"{len(runs)} run{'s' * (len(runs) > 1)}: {', '.join(parts)}.{varied}"


def framed(figure: Any) -> str:
    config = {"displaylogo": False, "responsive": True, "toImageButtonOptions": {"format": "svg"}}
    inner = figure.to_html(full_html=False, include_plotlyjs=False, config=config)
    return f"<figure>{inner}</figure>"


def validation_section(source: str, options: list[str]) -> Iterator[str]:
    name = Path(source).name
    yield tag("h2", f"The cost model against {name}")
    if rows := measured_rows(source, *options):
        yield framed(errors_figure(rows, name))
    yield tag("pre", call("validate", *options, "--", source), " class=wide")


def section(runs: list[Run], with_subsets: bool) -> Iterator[str]:
    yield from map(framed, drawn(runs, with_subsets))
    if not with_subsets and any(run.figures.get("checkpoint") for run in runs):
        yield tag(
            "p",
            "With --subsets, the report also draws the loss of subsets of experts.",
            " class=aside",
        )
    if points := points_of([run for run in runs if run.steps > 0]):
        yield folded("The numbers", figure_table(points), len(points) <= 12)
    given = sorted(set().union(*(run.given for run in runs)))
    shared = [key for key in given if len({order(run.value(key)) for run in runs}) == 1]
    rows = [[key, str(runs[0].value(key))] for key in shared]
    rows += [
        [key, ", ".join(sorted({str(run.attrs[key]) for run in runs}))]
        for key in ("version", "commit", "ranks")
    ]
    yield folded("Settings and provenance", table(["key", "value"], rows), False)


def notes_of(runs: list[Run]) -> list[str]:
    counts: dict[str, int] = {}
    for run in runs:
        for note in [UNTRAINED] * run.figures["untrained_gate"] + run.figures["notes"]:
            counts[note] = counts.get(note, 0) + 1
    return [
        f"Note{f', on {n} of the {len(runs)} runs' * (n < len(runs))}: {note}."
        for note, n in counts.items()
    ]


def results_part(sources: list[str], with_subsets: bool) -> list[str]:
    runs = runs_of(sources, deep=True)
    families = families_of(runs)
    body = []
    for number, family in enumerate(families):
        if len(families) > 1:
            body.append(f"<h3>{tag('a', name_of(family), f' href=#part{number}')}</h3>")
        body += [tag("p", outline(family), " class=aside"), bullets(findings(family))]
        notes = notes_of(family)
        body.append(bullets(notes[:MOST_NOTES], " class=aside"))
        if notes[MOST_NOTES:]:
            body.append(folded("More notes", bullets(notes[MOST_NOTES:], " class=aside"), False))
    for number, family in enumerate(families):
        heading = name_of(family) if len(families) > 1 else "Figures"
        body += [tag("h2", heading, f" id=part{number}"), *section(family, with_subsets)]
    rows = base64.b64encode(
        call("show", "--csv", "--", *(run.path for run in runs)).encode()
    ).decode()
    body.append(
        f'<p><a download=summary.csv href="data:text/csv;base64,{rows}">Every figure as CSV</a></p>'
    )
    return body


def page(sources: list[str], title: str, with_subsets: bool, validating: list[str]) -> str:
    title = title or ", ".join(Path(source).resolve().name for source in sources[:4]) + ", …" * (
        len(sources) > 4
    )
    tables = [one for one in sources if Path(one).suffix.lower() in (".csv", ".tsv")]
    results = [one for one in sources if one not in tables]
    body = [tag("h1", title), *(results_part(results, with_subsets) if results else [])]
    for source in tables:
        body += validation_section(source, validating)
    head = '<meta charset=utf-8><meta name=viewport content="width=device-width">'
    head += f"{tag('title', title)}<link rel=icon href=data:,><style>{STYLE}</style>"
    head += f"<script>{get_plotlyjs()}</script>"
    return f"<!DOCTYPE html><html lang=en><head>{head}</head><body>{''.join(body)}</body></html>\n"


def main(
    output: str, staged: str, title: str, subsets: str, topology: str, library: str, *sources: str
) -> None:
    validating = [word for word in (topology, library) if word]
    try:
        text = page(list(sources), title, bool(subsets), validating)
        Path(output).parent.mkdir(parents=True, exist_ok=True)
        try:
            Path(staged).write_text(text, encoding="utf-8", errors="replace")
            Path(staged).replace(output)
        finally:
            Path(staged).unlink(missing_ok=True)
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, Error) else 1)
    line = f"{output}: {size(os.path.getsize(output))}; open it in a browser\n"
    try:
        os.write(1, os.fsencode(line))  # unbuffered, so that a failure shows here
    except OSError as error:
        sys.exit(f"error: standard output: could not be written: {error.strerror}")
