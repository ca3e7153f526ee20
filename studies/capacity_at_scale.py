"""What capacity costs Granite in quality, what it saves in time, and what a replay gets wrong."""

from collections.abc import Iterable

from granite import granite_config
from matplotlib.figure import Figure
from page import (
    curve,
    differences,
    doubling,
    modelled,
    panels,
    percent_more,
    spread,
    table,
    trade_off,
    values,
    where,
)
from study import Row, Settings, Study, conduct, replay, step_of

FACTORS, DROPLESS = (1, 1.25, 2), "dropless"
BY_WEIGHT = {"capacity.priority": "weight"}
POLICIES: dict[str, Settings] = {
    "per source, first choices first": {},
    "per source, highest weights first": BY_WEIGHT,
    "per source, highest weights first, rerouted": BY_WEIGHT | {"routing.reroute_rounds": 2},
    "per expert, first choices first": {"capacity.scope": "expert"},
    "per expert, highest weights first": BY_WEIGHT | {"capacity.scope": "expert"},
    "per device, highest weights first": BY_WEIGHT | {"capacity.scope": "device"},
}
BATCH = {"devices": 8, "batch.tokens_per_device": 256}

ROUTING: dict[str, Settings] = {
    "Granite": replay("granite"),
    "uniform": {"routing.source": "uniform"},
}
SCOPES, LIBRARIES = ("source", "expert"), ("nccl", "deepep")
# Devices, EP size, and tokens on each device.
LAYOUTS = {
    "2,048 GPUs, EP 32, 4,096 tokens": (2048, 32, 4096),
    "128 GPUs, EP 32, 4,096 tokens": (128, 32, 4096),
    "2,048 GPUs, EP 8, 4,096 tokens": (2048, 8, 4096),
    "2,048 GPUs, EP 32, 512 tokens": (2048, 32, 512),
}
LARGE = next(iter(LAYOUTS))


def quality(study: Study) -> list[Row]:
    granite = study.options.inputs / "granite"
    texts = sorted(study.options.inputs.glob("text/*.jsonl"))
    model = {"mode": "infer", "routing.checkpoint": granite, "record.divergence": False}
    model |= {"batch.corpus": study.made(".h5", "corpus", *texts, "--tokenizer", granite)}

    def dropless(seed: int) -> Row:
        return study.plan(seed, model, BATCH, {"record.trace": True})

    def figures(run: Row) -> Row:
        return step_of(run) | {"loss": run["infer_loss"]}

    def row(seed: int, policy: str, factor: float) -> Row:
        capacity = {**POLICIES[policy], "capacity.factor": factor}
        found = figures(study.plan(seed, model, BATCH, capacity))
        if "routing.reroute_rounds" in capacity:  # a trace of ids has no next-best expert
            return found
        trace = {"routing.source": "trace", "routing.trace": study.trace_of(dropless(seed))}
        trace |= {"model.config": granite}
        again = step_of(study.plan(seed, trace, BATCH, capacity))
        return found | {f"replayed_{key}": value for key, value in again.items()}

    rows = study.each(lambda seed: {"factor": DROPLESS} | figures(dropless(seed)))
    return rows + study.each(row, policy=POLICIES, factor=FACTORS)


def at_scale(study: Study) -> list[Row]:
    def row(seed: int, routing: str, layout: str, library: str, scope: str, factor: object) -> Row:
        devices, expert, tokens = LAYOUTS[layout]
        job = {"workload": "training", "devices": devices, "parallel.expert": expert}
        job |= {"batch.sequence_length": tokens, "batch.global_batch": 4 * devices}
        job |= {"routing.devices": 64, "routing.batches": 1, "exchange.library": library}
        job |= {"model.config": granite_config(study)}
        capacity = {"capacity.scope": scope, "capacity.factor": factor}
        return step_of(study.plan(seed, job, ROUTING[routing], capacity))

    def sweep(factors: tuple[float, ...], **axes: Iterable[str]) -> list[Row]:
        axes |= {"routing": ROUTING}
        rows = study.each(row, **axes, scope=SCOPES, factor=factors)
        return rows + study.each(row, **axes, scope=SCOPES[:1], factor=[DROPLESS])

    rows = sweep(FACTORS, layout=[LARGE], library=LIBRARIES)
    return rows + sweep((1.25,), layout=list(LAYOUTS)[1:], library=["deepep"])


def quality_tables(rows: list[Row]) -> list[str]:
    dropless = where(rows, factor=DROPLESS)

    def line(policy: str, factor: float) -> list[object]:
        found = where(rows, policy=policy, factor=factor)
        cells = [
            spread(values(found, "drop_rate", 100), 1),
            spread(differences(found, dropless, "loss"), 3),
            spread(percent_more(found, dropless), 1),
        ]
        if "replayed_drop_rate" not in found[0]:
            return [policy, factor, *cells, "", ""]
        drops = [100 * (row["replayed_drop_rate"] - row["drop_rate"]) for row in found]
        times = [100 * (r["replayed_modelled_seconds"] / r["modelled_seconds"] - 1) for r in found]
        return [policy, factor, *cells, spread(drops, 1), spread(times, 1)]

    heading = ["capacity", "factor", "dropped, %", "added loss, nats", "modelled step, % change"]
    heading += ["a replay's error in drops, points", "in the step, %"]
    caption = (
        "Granite reads text on 8 GPUs, with NCCL. Changes are from the dropless model, whose "
        f"loss is\n{spread(values(dropless, 'loss'), 2)} and whose modelled step is "
        f"{modelled(dropless, 1)} ms."
    )
    return [table(caption, heading, [line(p, f) for p in POLICIES for f in FACTORS])]


def scale_tables(rows: list[Row]) -> list[str]:
    def line(layout: str, library: str, routing: str, scope: str, factor: float) -> list[str]:
        job = where(rows, layout=layout, library=library, routing=routing)
        found, dropless = where(job, scope=scope, factor=factor), where(job, factor=DROPLESS)
        return [
            spread(values(found, "drop_rate", 100), 1),
            spread(percent_more(found, dropless), 1),
        ]

    def both(routing: str, scope: str, factor: float) -> list[object]:
        (dropped, first), (_, second) = (line(LARGE, x, routing, scope, factor) for x in LIBRARIES)
        return [routing, scope, factor, dropped, first, second]

    def layouts(layout: str, routing: str) -> list[str]:
        dropless = where(rows, layout=layout, library="deepep", routing=routing, factor=DROPLESS)
        cells = (cell for scope in SCOPES for cell in line(layout, "deepep", routing, scope, 1.25))
        return [layout, routing, modelled(dropless, 0), *cells]

    return [
        table(
            f"A training step of Granite on {LARGE} each. Changes are from dropless.",
            ["routing", "scope", "factor", "dropped, %", "step with NCCL, %", "with DeepEP, %"],
            [both(routing, s, f) for routing in ROUTING for s in SCOPES for f in FACTORS],
        ),
        table(
            "Other layouts at a factor of 1.25, with DeepEP.",
            [
                "layout",
                "routing",
                "modelled step, dropless, ms",
                "per source: dropped, %",
                "step, %",
                "per expert: dropped, %",
                "step, %",
            ],
            [layouts(layout, routing) for layout in LAYOUTS for routing in ROUTING],
        ),
    ]


def tables(rows: list[Row]) -> list[str]:
    return quality_tables(where(rows, part="quality")) + scale_tables(where(rows, part="scale"))


def draw(rows: list[Row]) -> Figure:
    figure = panels(3)
    drops, times, losses = figure.axes
    large = where(rows, layout=LARGE, library="deepep")
    for routing, colour in zip(ROUTING, ("C3", "grey"), strict=True):
        job = where(large, routing=routing)
        for scope, line in zip(SCOPES, ("-", "--"), strict=True):
            look = {"color": colour, "linestyle": line, "label": f"{routing}, per {scope}"}
            found = [where(job, scope=scope, factor=factor) for factor in FACTORS]
            curve(drops, FACTORS, [values(each, "drop_rate", 100) for each in found], **look)
            found.append(where(job, factor=DROPLESS))
            seconds = [values(each, "modelled_seconds") for each in found]
            curve(times, [*FACTORS, 4], seconds, **look)
    doubling(drops, FACTORS)
    doubling(times, FACTORS)
    times.margins(x=0.1)
    times.set_xticks([*FACTORS, 4], [*map(str, FACTORS), DROPLESS])
    drops.set(xlabel="capacity factor", ylabel="assignments dropped (%)")
    times.set(xlabel="capacity factor", ylabel="modelled training step (s)", ylim=0)
    drops.set_title("Drops on 2,048 H100s")
    times.set_title("Their step, with EP 32 and DeepEP")
    drops.legend(title="routing, and capacity's scope")

    dropless = where(rows, part="quality", factor=DROPLESS)
    for policy, colour in zip(POLICIES, ("C0", "C9", "C4", "C2", "C8", "C1"), strict=True):
        found = [where(rows, policy=policy, factor=factor) for factor in FACTORS]
        saved = [[-more for more in percent_more(each, dropless)] for each in found]
        added = [differences(each, dropless, "loss") for each in found]
        trade_off(losses, saved, added, label=policy, color=colour)
    losses.set(xlabel="modelled time saved (%)", ylabel="added loss (nats a token)")
    losses.set_title("Granite's quality, on 8 H100s")
    losses.legend(fontsize="x-small", loc="upper left")
    return figure


if __name__ == "__main__":
    conduct("capacity-at-scale", __doc__, {"quality": quality, "scale": at_scale}, tables, draw)
