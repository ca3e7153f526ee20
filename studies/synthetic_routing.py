"""How far drops, step times and advice go wrong, as a real trace is degraded to uniform routing."""

from collections.abc import Callable, Iterable
from pathlib import Path

from degrade import REAL, SOURCES, routing_from
from granite import TRACE, granite_config
from matplotlib.figure import Figure
from page import (
    bars,
    differences,
    levels,
    modelled,
    panels,
    percent_more,
    spread,
    table,
    values,
    where,
)
from small_models import routing_of, train
from study import Row, Settings, Study, as_options, conduct, settings_in, step_of

GRANITE, SMALL = "Granite", "the small model"
TRAINING = {"workload": "training", "devices": 256, "batch.global_batch": 1024}
TRAINING |= {"routing.devices": 64, "routing.batches": 2, "parallel.expert": 32}
DEEPEP = TRAINING | {"exchange.library": "deepep"}
DECODING = {"workload": "decode", "devices": 32, "parallel.expert": 32, "routing.batches": 2}
# Granite's depth and routing at widths that need expert parallelism: 39 B parameters.
WIDE = {"model.d_model": 4096, "model.d_ff": 4096}
PLACED = {"placement.policy": "optimized", "placement.objective": "load"}
SHORT = {"batch.sequence_length": 512}  # so that a device has one document
DROPS: dict[str, Settings] = {
    "per source, 4,096 tokens": TRAINING | {"capacity.factor": 1.25},
    "per source, 512 tokens": TRAINING | SHORT | {"capacity.factor": 1.25},
    "per expert": TRAINING | {"capacity.factor": 1.25, "capacity.scope": "expert"},
}
TIMES: dict[str, Settings] = {
    "training, EP 32, NCCL": TRAINING,
    "training, EP 32, DeepEP": DEEPEP,
    "training, EP 8, DeepEP": DEEPEP | {"parallel.expert": 8},
    "training, EP 32, DeepEP, placed": DEEPEP | PLACED | {"placement.slots": 64},
    "the same at EP 8, 512 tokens": DEEPEP | PLACED | SHORT | {"parallel.expert": 8},
    "decoding, EP 32": DECODING | {"exchange.library": "deepep-low-latency"},
}
SMALL_CASES = ("per source, 4,096 tokens", "per source, 512 tokens", "training, EP 32, DeepEP")
LIMIT = 0.01  # of the assignments that the advice may drop
ADVISED = ("parallel.expert", "capacity.factor", "placement.policy")


def costs(
    study: Study, trace_for: Callable[[int], Path], shape: Settings, cases: Iterable[str]
) -> list[Row]:
    model = {"model.config": granite_config(study), **WIDE, **shape}

    def row(seed: int, source: str, case: str) -> Row:
        routing = routing_from(study, trace_for(seed), seed, source)
        return step_of(study.plan(seed, model, routing, (DROPS | TIMES)[case]))

    return study.each(row, source=[REAL, *SOURCES], case=cases)


def advice(study: Study) -> list[Row]:
    """What `advise` says under each source, and how that advice does under the real routing."""

    def row(seed: int, source: str) -> Row:
        routing = routing_from(study, TRACE, seed, source)
        fixed: Row = {"seed": seed, "parallel.pipeline": 1, "parallel.tensor": 1}
        fixed |= {"batch.micro_batch": 1}
        fixed |= {"routing.devices": 32, "routing.batches": 1, **WIDE, **routing}
        job = ["--model", granite_config(study), "--topology=dgx-h100", "--devices=64"]
        job += ["--workload=training", "--global-batch=256", f"--drops={LIMIT}", "--threads=1"]
        best = study.made(".toml", "advise", *job, *as_options(fixed))
        advised = {
            key: value
            for key, value in settings_in(best).items()
            if key not in routing and key != "model.config"
        }
        model = {"model.config": granite_config(study)}
        real = study.plan(seed, advised, model, routing_from(study, TRACE, seed, REAL))
        promised = study.plan(seed, advised, model, routing)["modelled_whole"]["step_seconds"]
        found = {"modelled_promised_seconds": promised, "fits": int(real["modelled_whole"]["fits"])}
        return found | {key: real["settings"][key] for key in ADVISED} | step_of(real)

    return study.each(row, source=[REAL, *SOURCES])


def error_tables(rows: list[Row], router: str) -> list[str]:
    def cell(source: str, case: str) -> str:
        found, real = (where(rows, source=each, case=case) for each in (source, REAL))
        if case in DROPS:
            return spread(values(found, "drop_rate", 100), 1)
        return f"{modelled(real, 0)} ms" if source == REAL else spread(percent_more(found, real), 0)

    return [
        table(
            f"{router}: {caption}",
            ["routing", *cases],
            [[source, *(cell(source, case) for case in cases)] for source in (REAL, *SOURCES)],
        )
        for caption, cases in (
            (
                "assignments dropped at a capacity factor of 1.25, in percent.",
                [case for case in levels(rows, "case") if case in DROPS],
            ),
            (
                "the dropless step under real routing, and each source's error in percent.",
                [case for case in levels(rows, "case") if case in TIMES],
            ),
        )
    ]


def advice_table(rows: list[Row]) -> str:
    def line(source: str) -> list[str]:
        found = where(rows, source=source)
        promised = [
            100 * (r["modelled_promised_seconds"] / r["modelled_seconds"] - 1) for r in found
        ]
        return [
            source,
            *(" or ".join(map(str, levels(found, key))) for key in ADVISED),
            spread(promised, 0),
            spread(percent_more(found, where(rows, source=REAL)), 0),
            spread(values(found, "drop_rate", 100), 1),
            f"{sum(values(found, 'fits')):g} of {len(found)}",
        ]

    heading = ["advised from", "EP size", "capacity factor", "placement"]
    heading += ["error of the promised step, %", "step over the real advice's, %", "dropped, %"]
    return table(
        f"Advice for training on 64 GPUs with at most {LIMIT:.0%} dropped. The last four columns "
        "run it under real routing.",
        [*heading, "fits in memory"],
        map(line, (REAL, *SOURCES)),
    )


def tables(rows: list[Row]) -> list[str]:
    return [
        *error_tables(where(rows, part="granite"), GRANITE),
        advice_table(where(rows, part="advice")),
        *error_tables(where(rows, part="small-model"), SMALL.capitalize()),
    ]


def draw(rows: list[Row]) -> Figure:
    figure, rows = panels(2), where(rows, part="granite")
    figure.set_size_inches(11, 5.5)

    def errors(case: str) -> list[list[float]]:
        real = where(rows, source=REAL, case=case)
        found = [where(rows, source=source, case=case) for source in SOURCES]
        if case in TIMES:
            return [percent_more(each, real) for each in found]
        return [[100 * d for d in differences(each, real, "drop_rate")] for each in found]

    labels = ("error in drops (percentage points)", "error in the modelled step (%)")
    for axes, cases, label in zip(figure.axes, (DROPS, TIMES), labels, strict=True):
        bars(axes, SOURCES, {case: errors(case) for case in cases})
        axes.set_xlabel(label)
        axes.legend(fontsize="small")
        axes.label_outer()
    figure.suptitle("Each source beside Granite's real routing of other documents")
    return figure


def of_small_model(study: Study) -> list[Row]:
    shape = {"routing.top_k": 2, "model.layers": 2}  # each layer stands for twelve
    return costs(study, lambda seed: routing_of(study, train(study, seed, {})), shape, SMALL_CASES)


if __name__ == "__main__":
    parts = {
        "granite": lambda study: costs(study, lambda _: TRACE, {"routing.top_k": 8}, DROPS | TIMES),
        "advice": advice,
        "small-model": of_small_model,
    }
    conduct("synthetic-routing", __doc__, parts, tables, draw)
