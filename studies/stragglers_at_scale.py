"""What random delays cost a whole training step, as there are more devices to be the slowest."""

from matplotlib.figure import Figure
from page import curve, doubling, levels, modelled, panels, spread, table, values, where
from study import Row, Settings, Study, conduct, step_of

ADDED = "modelled_added_share"
TAILS, SIZES = (2, 3, 10), (64, 256, 2048)
MIXTRAL = {"model.preset": "mixtral-8x7b", "parallel.expert": 8}
TWO_BLOCKS = {"model.layers": 2, "whole.moe_layers": 2}
QWEN = {"model.preset": "qwen3-30b-a3b", "parallel.expert": 32, "routing.source": "fitted"}
WHOLE = "all 32 blocks, 8 micro-batches"
# Each job's settings, and its micro-batches a step.
JOBS: dict[str, tuple[Settings, int]] = {
    "2 blocks, 1 micro-batch": (MIXTRAL | TWO_BLOCKS, 1),
    "all 32 blocks, 1 micro-batch": (MIXTRAL, 1),
    WHOLE: (MIXTRAL, 8),
}
OTHERS: dict[str, Settings] = {
    "Mixtral, even routing, NCCL": MIXTRAL,
    "Mixtral, skewed routing, NCCL": MIXTRAL | {"routing.source": "fitted"},
    "Mixtral, even routing, 4 pipeline stages, NCCL": MIXTRAL | {"parallel.pipeline": 4},
    "Qwen3-30B, even routing, DeepEP": QWEN
    | {"routing.source": "balanced", "exchange.library": "deepep"},
    "Qwen3-30B, skewed routing, DeepEP": QWEN | {"exchange.library": "deepep"},
    "Qwen3-30B, skewed routing, NCCL": QWEN,
}
SLOW = {"stragglers": "[{device=0,slowdown=1.5}]"}


def delays(tail: float) -> Settings:
    return {"cost.random_delay": 0.02, "cost.random_delay_tail": tail}


def added(study: Study, seed: int, devices: int, batches: int, *settings: Settings) -> Row:
    job = {"workload": "training", "devices": devices, "batch.global_batch": batches * devices}
    run = study.plan(seed, job, {"routing.devices": 64, "routing.batches": 1}, *settings)
    lost = run["modelled_whole_part_seconds"]["stragglers"]
    return step_of(run) | {ADDED: lost / (run["modelled_whole"]["step_seconds"] - lost)}


def by_depth(study: Study) -> list[Row]:
    def row(seed: int, job: str, tail: float, devices: int) -> Row:
        settings, batches = JOBS[job]
        return added(study, seed, devices, batches, settings, delays(tail), {"steps": 8})

    return study.each(row, job=JOBS, tail=TAILS, devices=SIZES)


def by_job(study: Study) -> list[Row]:
    def row(seed: int, job: str, tail: float | str) -> Row:
        cause = SLOW if isinstance(tail, str) else delays(tail)
        return added(study, seed, SIZES[-1], 8, OTHERS[job], cause)

    return study.each(row, job=OTHERS, tail=(*TAILS, "one slow device"))


def along(rows: list[Row], job: str, tail: float) -> list[list[float]]:
    return [values(rows, ADDED, 100, part="depth", job=job, tail=tail, devices=d) for d in SIZES]


def tables(rows: list[Row]) -> list[str]:
    jobs = where(rows, part="jobs")
    return [
        table(
            "What the delays add to Mixtral's modelled step, in percent. A seed is the mean of "
            "eight steps.",
            ["assumed tail index", "what a step has", *(f"{d:,} GPUs" for d in SIZES)],
            [
                [tail, job, *(spread(seeds, 1) for seeds in along(rows, job, tail))]
                for tail in TAILS
                for job in JOBS
            ],
        ),
        table(
            "The same for other whole jobs on 2,048 GPUs, with eight sequences a GPU. A seed is "
            "one step.\nIn the last column there are no random delays, and one GPU always "
            "computes 1.5 times as long.",
            [
                "job",
                "modelled step at tail index 3, s",
                *(f"tail index {tail}" for tail in TAILS),
                "one slow GPU",
            ],
            [
                [
                    job,
                    modelled(where(jobs, job=job, tail=3), 1, 1),
                    *(
                        spread(values(jobs, ADDED, 100, job=job, tail=tail), 1)
                        for tail in levels(jobs, "tail")
                    ),
                ]
                for job in OTHERS
            ],
        ),
    ]


def draw(rows: list[Row]) -> Figure:
    figure = panels(len(TAILS))
    for axes, tail in zip(figure.axes, TAILS, strict=True):
        for job in JOBS:
            curve(axes, SIZES, along(rows, job, tail), label=job)
        doubling(axes, SIZES)
        axes.set(title=f"assumed tail index {tail}", xlabel="GPUs", ylim=0)
    figure.axes[0].set_ylabel("added to the modelled step (%)")
    figure.axes[0].legend()
    figure.suptitle("Mixtral's training step, when each GPU computes 2% longer on average")
    return figure


if __name__ == "__main__":
    conduct("stragglers-at-scale", __doc__, {"depth": by_depth, "jobs": by_job}, tables, draw)
