"""What it buys on a network if a document's tokens keep to the experts of one node."""

from pathlib import Path

import h5py
from degrade import REAL, routing_from
from gathering import NODE_DEVICES, write_placement
from granite import TRACE, granite_config
from matplotlib.figure import Figure
from page import (
    differences,
    modelled,
    panels,
    percent_more,
    spread,
    table,
    trade_off,
    values,
    where,
)
from small_models import POOLS, routing_of, train
from study import Row, Settings, Study, conduct, step_of

STANDARD, POOLED = "standard", "document pools"
# How each model is trained, and how it then reads.
MODELS: dict[str, tuple[Settings, Settings]] = {
    STANDARD: ({}, {}),
    POOLED: (POOLS, {}),
    "pools of 8, also when reading": (POOLS, {"routing.pool": 8}),
}
TRAINED_WITH = (0.5, 2)  # locality biases, in training on two nodes and afterwards
BIASES = (0, 0.5, 1, 100)  # given only after training; 100 keeps every token in its node
SIZES, LIBRARIES = (16, 32), ("nccl", "deepep")
LEAVING = "share_between_nodes"
# The same routing in a prefill at the widths of a real model.
WIDE = {"model.preset": "olmoe", "model.experts": 32, "model.d_ff": 4096, "model.layers": 2}


def held_out_text(study: Study) -> Path:
    """A corpus of only those documents that the models were not trained on."""
    with h5py.File(study.options.corpus) as corpus:
        names = list(corpus["domain"].asstr())
        domain, held_out = corpus["document_domain"][...], corpus["document_held_out"][...]

    def of_domain(number: int) -> str:
        lines = (study.options.inputs / f"text/{names[number]}.jsonl").read_bytes().splitlines()
        chosen = zip(lines, held_out[domain == number], strict=True)
        text = b"\n".join(line for line, is_held_out in chosen if is_held_out)
        path = study.kept(".jsonl", lambda path: path.write_bytes(text), "held out", names[number])
        return f"{names[number]}={path}"

    texts = map(of_domain, range(len(names)))
    return study.made(".h5", "corpus", *texts, "--tokenizer", study.options.corpus)


def gathered(study: Study, trace: Path, devices: int, seed: int) -> Settings:
    work = ("gathered", trace.name, devices, seed)
    path = study.kept(".json", lambda path: write_placement(path, trace, devices, seed), *work)
    return {"placement.policy": "file", "placement.file": path, "parallel.expert": devices}


def costed(study: Study, seed: int, library: str, *settings: Settings) -> Row:
    """Bytes are counted with NCCL alone, which sends each assignment once and directly."""
    run = study.plan(seed, *settings, {"exchange.library": library})
    sent = list(run["tier_bytes"].values())  # on the device, in the node, and beyond
    return step_of(run) | ({LEAVING: sum(sent[2:]) / sum(sent)} if library == "nccl" else {})


def served(study: Study, model: Row, cluster: Settings, routing: Settings, library: str) -> Row:
    """The model reads held-out text on a cluster. Its routing there is then costed."""
    seed, cluster = model["settings"]["seed"], {**cluster, "batch.tokens_per_device": 2048}
    reading = {"mode": "infer", "routing.checkpoint": model["checkpoint"], **routing}
    reading |= {"batch.corpus": held_out_text(study)}
    run = study.plan(seed, cluster, reading, {"record.trace": True, "record.divergence": False})
    trace = {"routing.source": "trace", "routing.trace": study.trace_of(run), "routing.top_k": 2}
    return {"loss": run["infer_loss"]} | costed(study, seed, library, cluster, WIDE, trace)


def after_training(study: Study) -> list[Row]:
    def row(seed: int, model: str, devices: int, scheduled: int, bias: float, library: str) -> Row:
        training, reading = MODELS[model]
        trained, cluster = train(study, seed, training), {"devices": devices}
        placed = (
            gathered(study, routing_of(study, trained, reading), devices, seed) if scheduled else {}
        )
        routing = {"routing.locality": bias, "batch.scheduler": ("none", "affinity")[scheduled]}
        return served(study, trained, {**cluster, **placed}, {**reading, **routing}, library)

    return study.each(
        row, model=MODELS, devices=SIZES, scheduled=(0, 1), bias=BIASES, library=LIBRARIES
    )


def in_training(study: Study) -> list[Row]:
    def row(seed: int, devices: int, bias: float, library: str) -> Row:
        locality = {"routing.locality": bias}
        return served(study, train(study, seed, locality), {"devices": devices}, locality, library)

    return study.each(row, devices=SIZES[:1], bias=TRAINED_WITH, library=LIBRARIES)


def of_granite(study: Study) -> list[Row]:
    """The placement comes from one half of the trace's documents, and is judged on the other."""

    def row(seed: int, devices: int, scheduled: int, library: str) -> Row:
        job = {"model.config": granite_config(study), "devices": devices}
        job |= {"batch.tokens_per_device": 2048, "batch.sequence_length": 512}
        if scheduled:
            known = routing_from(study, TRACE, seed, "other real documents")["routing.trace"]
            job |= {
                **gathered(study, Path(str(known)), devices, seed),
                "batch.scheduler": "affinity",
            }
        return costed(study, seed, library, job, routing_from(study, TRACE, seed, REAL))

    return study.each(row, devices=SIZES, scheduled=(0, 1), library=LIBRARIES)


def baseline(rows: list[Row], **wanted: object) -> list[Row]:
    return where(rows, part="after-training", model=STANDARD, scheduled=0, bias=0, **wanted)


def network_cells(found: list[Row], base: list[Row]) -> list[str]:
    times = (percent_more(where(found, library=x), where(base, library=x)) for x in LIBRARIES)
    leaving = spread(values(found, LEAVING, 100, library="nccl"), 0)
    busiest = spread(values(found, "device_imbalance", library="nccl"), 1)
    return [leaving, busiest, *(spread(each, 0) for each in times)]


NETWORK = [
    "bytes between nodes, %",
    "busiest GPU over the mean",
    "modelled step with NCCL, %",
    "with DeepEP, %",
]


def tables(rows: list[Row]) -> list[str]:
    def line(found: list[Row], devices: int) -> list[str]:
        base = baseline(rows, devices=devices)
        added = differences(where(found, library="nccl"), where(base, library="nccl"), "loss")
        return [spread(added, 3), *network_cells(found, base)]

    def of_size(devices: int) -> str:
        these = where(rows, devices=devices)
        lines: list[list[object]] = [
            [
                model,
                ("no", "yes")[scheduled],
                bias,
                *line(where(these, model=model, scheduled=scheduled, bias=bias), devices),
            ]
            for model in MODELS
            for scheduled in (0, 1)
            for bias in (0, 1, 100)
            if scheduled or model == STANDARD or bias == 0
        ]
        lines += [
            ["trained with the bias", "no", bias, *line(found, devices)]
            for bias in TRAINED_WITH
            if (found := where(these, part="in-training", bias=bias))
        ]
        steps = (modelled(baseline(these, library=library), 1) for library in LIBRARIES)
        caption = (
            f"On {devices // NODE_DEVICES} nodes. Changes are from the first row, whose modelled "
            "step is {} ms with NCCL\nand {} with DeepEP.".format(*steps)
        )
        return table(
            caption, ["model", "scheduled", "locality bias", "added loss", *NETWORK], lines
        )

    granite = where(rows, part="granite")
    return [
        *map(of_size, SIZES),
        table(
            "Granite's trace, with no bias and so no change in loss.",
            ["nodes", "scheduled", *NETWORK],
            [
                [
                    d // NODE_DEVICES,
                    ("no", "yes")[s],
                    *network_cells(
                        where(granite, devices=d, scheduled=s),
                        where(granite, devices=d, scheduled=0),
                    ),
                ]
                for d in SIZES
                for s in (0, 1)
            ],
        ),
    ]


def draw(rows: list[Row]) -> Figure:
    figure = panels(len(SIZES))
    figure.set_size_inches(10, 4.8)
    for axes, devices in zip(figure.axes, SIZES, strict=True):
        these = where(rows, devices=devices, library="nccl")
        lines = {
            model + (", scheduled" if scheduled else ""): (
                [where(these, model=model, scheduled=scheduled, bias=bias) for bias in BIASES],
                {"color": f"C{number}", "linestyle": "-" if scheduled else ":"},
            )
            for number, model in enumerate(MODELS)
            for scheduled in (0, 1)
        }
        if trained := where(these, part="in-training"):
            points = [baseline(these), *(where(trained, bias=bias) for bias in TRAINED_WITH)]
            lines["trained with the bias"] = (points, {"color": "C3", "linestyle": "-"})
        for label, (points, look) in lines.items():
            added = [differences(each, baseline(these), "loss") for each in points]
            trade_off(
                axes, [values(each, LEAVING, 100) for each in points], added, label=label, **look
            )
        axes.set(title=f"{devices // NODE_DEVICES} nodes", xlabel="bytes between nodes (%)")
        axes.set_yscale("symlog", linthresh=0.2)
        axes.set_yticks([0, 0.1, 0.2, 0.5, 1], ["0", "0.1", "0.2", "0.5", "1"])
    figure.axes[0].set_ylabel("added held-out loss (nats); log scale above 0.2")
    figure.suptitle("The locality bias grows from right to left")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


if __name__ == "__main__":
    parts = {"after-training": after_training, "in-training": in_training, "granite": of_granite}
    conduct("modularity", __doc__, parts, tables, draw)
