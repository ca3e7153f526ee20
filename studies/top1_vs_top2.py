"""What a second choice gains in loss, and costs a whole model, on up to 2,048 devices."""

from matplotlib.figure import Figure
from page import (
    curve,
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
from small_models import LOCAL, MIXED, routing_of, train
from study import STEP, Row, Settings, Study, conduct, replay, step_of

DROPLESS = "dropless"
FACTORS = (1, 1.25, 2, DROPLESS)
GRAPHS = {"software.cuda_graphs": "full"}  # so that no device waits for its host's launches
MACHINES: dict[str, Settings] = {
    "H100, NCCL": {"exchange.library": "nccl", **GRAPHS},
    "H100, DeepEP": {"exchange.library": "deepep", **GRAPHS},
    "TPU v3 torus": {"topology": "tpu-v3-pod", **GRAPHS},
    "H100, DeepEP, no CUDA graphs": {"exchange.library": "deepep"},
}
SIZES = (32, 256, 2048)
LAYERS, MEASURED = "modelled_layers_seconds", "measured_step_seconds"
MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n")


def model(study: Study, seed: int, top_k: int, factor: object, d_ff: int = 64) -> Row:
    settings = {"routing.top_k": top_k, "capacity.factor": factor, "model.d_ff": d_ff}
    return train(study, seed, LOCAL | MIXED | settings)


def quality(study: Study) -> list[Row]:
    def row(seed: int, top_k: int, factor: object, d_ff: int) -> Row:
        run = model(study, seed, top_k, factor, d_ff)
        return {key: run[key] for key in ("validation_loss", "drop_rate")}

    rows = study.each(row, top_k=(1, 2), factor=FACTORS, d_ff=[64])
    return rows + study.each(row, top_k=[1], factor=[DROPLESS], d_ff=[128])


def router(study: Study, seed: int, top_k: int, factor: object) -> Settings:
    trace = routing_of(study, model(study, seed, top_k, factor))
    return replay(trace) | {"routing.top_k": top_k, "capacity.factor": factor}


def switch_base(study: Study) -> list[Row]:
    def row(seed: int, machine: str, top_k: int, factor: object) -> Row:
        job = {"workload": "training", "model.preset": "switch-base", "model.experts": 32}
        job |= {"devices": 2048, "batch.global_batch": 32768, "routing.devices": 128}
        job |= {"batch.sequence_length": 512, "batch.micro_batch": 8}
        return step_of(study.plan(seed, job, MACHINES[machine], router(study, seed, top_k, factor)))

    return study.each(row, machine=MACHINES, top_k=(1, 2), factor=FACTORS)


def gshard(study: Study) -> list[Row]:
    def row(seed: int, machine: str, devices: int, top_k: int) -> Row:
        job = {"workload": "training", "model.preset": "gshard", "model.experts": devices}
        job |= {"devices": devices, "batch.global_batch": 4 * devices, "routing.batches": 1}
        job |= {"batch.sequence_length": 512, "batch.micro_batch": 4}
        fitted = {**router(study, seed, top_k, DROPLESS), "routing.source": "fitted"}
        del fitted["routing.resample"]
        capacity = {"capacity.factor": 2, "routing.second_threshold": 0}
        run = study.plan(seed, job, MACHINES[machine], fitted, capacity)
        return step_of(run) | {LAYERS: run["modelled_step_seconds"]}

    return study.each(row, machine=MACHINES, devices=SIZES, top_k=(1, 2))


def measured(study: Study) -> list[Row]:
    """One run at a time, since these are timings."""
    rows = []
    for seed in study.seeds:
        for ranks in (1, 2):
            for factor in FACTORS:
                for top_k in (1, 2):
                    settings = {"seed": seed, **router(study, seed, top_k, factor)}
                    run = study.run("timed-layers", settings, (*MPIRUN, ranks))
                    phases = run["measured_phase_seconds"].items()
                    moving = sum(s for p, s in phases if p.endswith(("dispatch", "combine")))
                    row = {"seed": seed, "ranks": ranks, "top_k": top_k, "factor": factor}
                    row |= {MEASURED: run[MEASURED], "measured_exchange_seconds": moving}
                    rows.append(row | {"measured_bytes": run["measured_bytes"]})
    return rows


def second_choice(rows: list[Row], key: str = STEP, **wanted: object) -> list[float]:
    return percent_more(where(rows, top_k=2, **wanted), where(rows, top_k=1, **wanted), key)


def tables(rows: list[Row]) -> list[str]:
    trained, base, large, timed = (where(rows, part=part) for part in PARTS)
    small = where(trained, d_ff=64)

    def losses(found: list[Row]) -> list[str]:
        return [
            spread(values(found, "validation_loss"), 3),
            spread(values(found, "drop_rate", 100), 1),
        ]

    def timings(ranks: int, factor: object) -> list[object]:
        found = where(timed, ranks=ranks, factor=factor)
        keys = (MEASURED, "measured_exchange_seconds")
        times = (spread(values(found, key, 1e3, top_k=k), 0) for key in keys for k in (1, 2))
        return [ranks, factor, *times, spread(second_choice(found, MEASURED), 0)]

    return [
        table(
            "The small models: held-out loss in nats a token, and percent dropped in training.",
            ["capacity factor", "Top-1: loss", "dropped", "Top-2: loss", "dropped"],
            [
                *(
                    [f, *(cell for k in (1, 2) for cell in losses(where(small, top_k=k, factor=f)))]
                    for f in FACTORS
                ),
                ["dropless, experts twice as wide", *losses(where(trained, d_ff=128)), "", ""],
            ],
        ),
        table(
            "Switch-Base with 32 experts on 2,048 devices: what the second choice adds to the "
            "modelled step, in percent.",
            ["machine", "Top-1, dropless, ms", *(f"factor {f}" for f in FACTORS[:-1]), DROPLESS],
            [
                [
                    machine,
                    modelled(where(base, machine=machine, top_k=1, factor=DROPLESS), 0),
                    *(spread(second_choice(base, machine=machine, factor=f), 0) for f in FACTORS),
                ]
                for machine in MACHINES
            ],
        ),
        table(
            "GShard with one expert a device, at a capacity factor of 2: the same.",
            [
                "machine",
                "Top-1 on 2,048, ms",
                *(f"{devices:,} devices" for devices in SIZES),
                "2,048, MoE layers alone",
            ],
            [
                [
                    machine,
                    modelled(where(large, machine=machine, top_k=1, devices=2048), 0),
                    *(spread(second_choice(large, machine=machine, devices=d), 0) for d in SIZES),
                    spread(second_choice(large, LAYERS, machine=machine, devices=2048), 0),
                ]
                for machine in MACHINES
            ],
        ),
        table(
            "Measured: two MoE layers, forward and backward, on MPI ranks of one thread. Times are "
            "in ms.",
            [
                "ranks",
                "capacity factor",
                "step, Top-1",
                "Top-2",
                "all-to-alls, Top-1",
                "Top-2",
                "added by the second choice, %",
            ],
            [timings(ranks, factor) for ranks in (1, 2) for factor in FACTORS],
        ),
    ]


def draw(rows: list[Row]) -> Figure:
    figure = panels(2)
    left, right = figure.axes
    machine = "H100, DeepEP"
    for top_k in (1, 2):
        points = [where(rows, top_k=top_k, factor=factor) for factor in FACTORS]
        times = [values(each, STEP, 1e3, part="switch-base", machine=machine) for each in points]
        losses = [values(each, "validation_loss", part="quality", d_ff=64) for each in points]
        trade_off(left, times, losses, label=f"Top-{top_k}")
        for factor, x, y in zip(FACTORS, times, losses, strict=True):
            at = (sum(x) / len(x), sum(y) / len(y))
            offset = (-9, -10) if factor == 2 else (5, 2)  # it lies close to dropless
            left.annotate(str(factor), at, offset, textcoords="offset points", fontsize="small")
    left.set(xlabel="modelled step of Switch-Base (ms)", ylabel="the small model's loss (nats)")
    left.set_title(f"By capacity factor; {machine}", fontsize="medium")
    left.margins(x=0.2)
    left.legend()
    for number, machine in enumerate(MACHINES):
        found = [second_choice(rows, part="gshard", machine=machine, devices=d) for d in SIZES]
        curve(right, SIZES, found, label=machine, color=f"C{number + 2}")
    doubling(right, SIZES)
    right.set(xlabel="devices, and experts", ylabel="added to the modelled step (%)", ylim=0)
    right.set_title("The second choice in a whole GShard", fontsize="medium")
    right.legend()
    return figure


PARTS = {"quality": quality, "switch-base": switch_base, "gshard": gshard, "measured": measured}

if __name__ == "__main__":
    conduct("top1-vs-top2", __doc__, PARTS, tables, draw)
