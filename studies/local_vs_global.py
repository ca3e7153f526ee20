"""What the scope of load balancing does to a model, with and without EMO's document pools."""

from matplotlib.figure import Figure
from page import bars, curve, doubling, modelled, panels, percent_more, spread, table, values, where
from small_models import LOCAL, MIXED, POOLS, corpus_of, routing_of, train
from study import Row, Settings, Study, conduct, step_of

EXPERTS, KEPT = 32, (16, 8, 4)
# Without drops only the local loss sees where one device ends and the next begins, so only it is
# trained on both kinds of device.
ONE, EIGHT, GLOBAL = "local, 1 sequence a device", "local, 8 sequences a device", "global"
BALANCING: dict[str, Settings] = {
    GLOBAL: {},
    EIGHT: LOCAL | MIXED,
    ONE: LOCAL,
    "router bias": {"balance.method": "bias"},
    "none": {"balance.method": "none"},
}
NONE, RANDOM, FIXED, BY_DOMAIN = "none", "random size", "8 experts", "each domain's own 4"
POOLING: dict[str, Settings] = {
    NONE: {},
    RANDOM: POOLS,
    FIXED: {"routing.pool": 8},
    BY_DOMAIN: {"routing.domain_steps": "all"},
}
PLAIN, NORMALISED, LONGER, SMALLER = (
    "",
    "normalised weights",
    "3,000 steps, one seed",
    "only 8 experts",
)
VARIANTS: dict[str, Settings] = {
    PLAIN: {},
    NORMALISED: {"routing.normalize": "before"},
    LONGER: {"steps": 3000},
    SMALLER: {"model.experts": 8},
}
MODELS = [
    *((balancing, NONE, PLAIN) for balancing in BALANCING),
    *((balancing, RANDOM, PLAIN) for balancing in (GLOBAL, EIGHT, ONE)),
    *((balancing, FIXED, PLAIN) for balancing in (GLOBAL, ONE)),
    (GLOBAL, BY_DOMAIN, PLAIN),
    (GLOBAL, NONE, SMALLER),
    *(
        (*model, variant)
        for variant in (NORMALISED, LONGER)
        for model in ((GLOBAL, NONE), (GLOBAL, RANDOM), (ONE, RANDOM))
    ),
]
NAMES = {", ".join(filter(None, (b, f"pools: {p}", v))): (b, p, v) for b, p, v in MODELS}
COSTED = ((ONE, NONE), (GLOBAL, NONE), (GLOBAL, RANDOM))

TUNED_ON, TUNING = ("german", "python"), {"steps": 100, "train.learning_rate": 0.002}
CORPORA = {
    "three manuals and glossaries in English": ("python", "perl", "computing"),
    "German, C++ and the Bible": ("german", "cpp", "bible"),
}
ALL_EIGHT, WEAKER = "all eight domains", "all eight, a fifth of the auxiliary loss"
LIBRARIES, DEVICES = ("nccl", "deepep"), {"one": "one domain", "mixed": "all domains"}


def model(study: Study, seed: int, balancing: str, pools: str, variant: str = PLAIN) -> Row:
    return train(study, seed, {**BALANCING[balancing], **POOLING[pools], **VARIANTS[variant]})


def evaluate(study: Study, run: Row, *more: object) -> Row:
    options = ("--corpus", study.options.corpus, "--seed", run["settings"]["seed"], "--clusters=0")
    found: Row = study.answer("evaluate", run["checkpoint"], *options, *more)
    return found


def models(study: Study) -> list[Row]:
    def row(seed: int, name: str) -> Row:
        run = model(study, seed, *NAMES[name])
        found = {"loss": run["validation_loss"], "domain_bits": run["domain_bits"][-1]}
        for kept in KEPT if run["settings"]["model.experts"] == EXPERTS else ():
            found[f"loss_of_{kept}"] = evaluate(study, run, "--keep", kept / EXPERTS)["loss"]
        return found

    longer = [name for name, (_, _, variant) in NAMES.items() if variant == LONGER]
    rows = study.each(row, name=[name for name in NAMES if name not in longer])
    return rows + study.each(row, seed=study.seeds[:1], name=longer)


def tuned(study: Study) -> list[Row]:
    """A subset is chosen for one domain, and then trained on it."""

    def row(seed: int, pools: str, kept: int, domain: str) -> Row:
        start = model(study, seed, GLOBAL, pools)["checkpoint"]
        text = corpus_of(study, domain)
        if kept < EXPERTS:
            start = study.made(
                ".ckpt", "evaluate", start, "--corpus", text, "--keep", kept / EXPERTS
            )
        before = study.answer("evaluate", start, "--corpus", text, "--clusters=0")["loss"]
        settings = {"train.init": start, "batch.corpus": text, "model.experts": kept}
        after = train(study, seed, settings | TUNING | {"train.warmup_steps": 10})
        return {"loss": before, "tuned_loss": after["validation_loss"]}

    return study.each(row, pools=(NONE, RANDOM), kept=(EXPERTS, 8, 4), domain=TUNED_ON)


def corpora(study: Study) -> list[Row]:
    def row(seed: int, text: str, balancing: str) -> Row:
        settings = dict(BALANCING[balancing])
        if text in CORPORA:
            settings["batch.corpus"] = corpus_of(study, *CORPORA[text])
        if text == WEAKER:
            settings["balance.weight"] = 0.01
        run = train(study, seed, settings)
        return {"loss": run["validation_loss"], "domain_bits": run["domain_bits"][-1]}

    return study.each(row, text=(ALL_EIGHT, WEAKER, *CORPORA), balancing=(GLOBAL, ONE))


def costs(study: Study) -> list[Row]:
    def row(seed: int, balancing: str, pools: str, devices: str, case: str) -> Row:
        batches = {"batch.domains": devices, "batch.tokens_per_device": 4096, **POOLING[pools]}
        trace = routing_of(study, model(study, seed, balancing, pools), batches)
        job = {"workload": "training", "model.preset": "olmoe", "model.experts": EXPERTS}
        job |= {"model.d_ff": 4096, "routing.top_k": 2, "parallel.expert": 16}
        job |= {"devices": 2048, "batch.global_batch": 8192}
        job |= {"routing.source": "trace", "routing.trace": trace, "routing.devices": 64}
        job |= {"routing.batches": 1, "balance.scope": "local"}
        library, _, scope = case.partition(", ")
        if library in LIBRARIES:
            job |= {"exchange.library": library, "balance.scope": scope}
        else:
            job |= {"capacity.factor": 1.25, "capacity.scope": scope}
        return step_of(study.plan(seed, job))

    cases = [f"{library}, {scope}" for library in LIBRARIES for scope in ("local", "global")]
    cases += ["drops, source", "drops, expert"]
    return [
        found
        for balancing, pools in COSTED
        for found in study.each(
            row, balancing=[balancing], pools=[pools], devices=DEVICES, case=cases
        )
    ]


def of_model(rows: list[Row], balancing: str, pools: str, variant: str = PLAIN) -> list[Row]:
    (name,) = (name for name, model in NAMES.items() if model == (balancing, pools, variant))
    return where(rows, part="models", name=name)


def added_loss(found: list[Row], kept: int) -> list[float]:
    return [row[f"loss_of_{kept}"] - row["loss"] for row in found if f"loss_of_{kept}" in row]


def model_table(rows: list[Row]) -> str:
    def line(balancing: str, pools: str, variant: str) -> list[str]:
        found = of_model(rows, balancing, pools, variant)
        subsets = (added_loss(found, kept) for kept in KEPT[1:])
        whole = (spread(values(found, "loss"), 3), spread(values(found, "domain_bits"), 2))
        return [balancing, pools, variant, *whole, *(spread(s, 2) if s else "" for s in subsets)]

    heading = ["balancing", "pools", "control", "held-out loss", "bits of domain, of 3"]
    heading += [f"loss added by keeping {kept}" for kept in KEPT[1:]]
    caption = "The models. Losses are in nats a token, and bits are the last layer's."
    return table(caption, heading, [line(*each) for each in MODELS])


def tuning_table(rows: list[Row]) -> str:
    def line(pools: str, kept: int) -> list[object]:
        found = [where(rows, pools=pools, kept=kept, domain=domain) for domain in TUNED_ON]
        keys = ("loss", "tuned_loss")
        return [pools, kept, *(spread(values(each, key), 2) for each in found for key in keys)]

    return table(
        "A domain's held-out loss before and after 100 steps on it, with global balancing.",
        [
            "pools",
            "experts kept",
            *(f"{d}, {when}" for d in TUNED_ON for when in ("before", "after")),
        ],
        [line(pools, kept) for pools in (NONE, RANDOM) for kept in (EXPERTS, 8, 4)],
    )


def corpus_table(rows: list[Row]) -> str:
    def line(text: str) -> list[str]:
        bits = (values(rows, "domain_bits", text=text, balancing=each) for each in (GLOBAL, ONE))
        return [text, "1.58" if text in CORPORA else "3", *(spread(each, 2) for each in bits)]

    return table(
        "Bits of domain in the last layer, without pools.",
        ["trained on", "bits at most", GLOBAL, ONE],
        map(line, (ALL_EIGHT, WEAKER, *CORPORA)),
    )


def cost_tables(rows: list[Row]) -> list[str]:
    def of(balancing: str, pools: str, devices: str, case: str) -> list[Row]:
        return where(rows, balancing=balancing, pools=pools, devices=devices, case=case)

    def time(devices: str, library: str, pools: str) -> list[str]:
        base = of(ONE, NONE, devices, f"{library}, local")
        traffic, both = (of(GLOBAL, pools, devices, f"{library}, {s}") for s in ("local", "global"))
        added = (percent_more(traffic, base), percent_more(both, base))
        return [
            DEVICES[devices],
            f"`{library}`",
            modelled(base, 0),
            pools,
            *(spread(a, 1) for a in added),
        ]

    def drops(devices: str, balancing: str, pools: str) -> list[str]:
        found = (of(balancing, pools, devices, f"drops, {scope}") for scope in ("source", "expert"))
        cells = (spread(values(each, "drop_rate", 100), 1) for each in found)
        return [DEVICES[devices], balancing, pools, *cells]

    return [
        table(
            "What a globally balanced router adds to the modelled step on 2,048 GPUs, dropless, in "
            "percent.",
            [
                "a device reads",
                "library",
                "step of the local router, ms",
                "pools",
                "its traffic alone",
                "with the all-reduce of counts",
            ],
            [time(d, x, pools) for d in DEVICES for x in LIBRARIES for pools in (NONE, RANDOM)],
        ),
        table(
            "Assignments dropped there at a capacity factor of 1.25, in percent.",
            ["a device reads", "balancing", "pools", "capacity per source", "per expert"],
            [drops(devices, *router) for devices in DEVICES for router in COSTED],
        ),
    ]


def tables(rows: list[Row]) -> list[str]:
    return [
        model_table(rows),
        tuning_table(where(rows, part="tuned")),
        corpus_table(where(rows, part="corpora")),
        *cost_tables(where(rows, part="costs")),
    ]


def draw(rows: list[Row]) -> Figure:
    figure = panels(2)
    figure.set_size_inches(11, 4.5)
    subsets, bits = figure.axes
    scopes, sizes = (GLOBAL, EIGHT, ONE), (EXPERTS, *KEPT)
    for number, balancing in enumerate(scopes):
        for pools, line in ((NONE, ":"), (RANDOM, "-")):
            found = of_model(rows, balancing, pools)
            losses = [values(found, f"loss_of_{n}" if n in KEPT else "loss") for n in sizes]
            label = balancing + ("; pools" if pools == RANDOM else "")
            curve(subsets, sizes, losses, color=f"C{number}", linestyle=line, label=label)
    doubling(subsets, sizes)
    subsets.invert_xaxis()
    subsets.set(xlabel="experts kept for a domain", ylabel="held-out loss (nats a token)")
    subsets.legend(fontsize="small")
    series = {
        label: [values(of_model(rows, balancing, pools), "domain_bits") for balancing in scopes]
        for label, pools in (("no pools", NONE), ("pools of random size", RANDOM))
    }
    bars(bits, [scope.replace(", ", ",\n") for scope in scopes], series)
    bits.set_xlabel("specialisation (bits of domain, of 3)")
    bits.legend()
    return figure


if __name__ == "__main__":
    parts = {"models": models, "tuned": tuned, "corpora": corpora, "costs": costs}
    conduct("local-vs-global", __doc__, parts, tables, draw)
