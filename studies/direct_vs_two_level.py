"""When it pays to cross the network once a node and forward inside it, under each library."""

import h5py
from matplotlib.figure import Figure
from page import curve, doubling, modelled, panels, ratios, spread, table, where
from study import HIGH, LOW, STEP, Row, Study, conduct

LIBRARIES = ("nccl", "deepep", "hybrid-ep", "deepep-low-latency", "ideal")
TOKENS, SIZES = (16, 4096), (16, 64, 256)
FORMS = ("per-device", "exact")
ALGORITHMS = ("direct", "hierarchical")
# The route that each library really takes, and that its constants were fitted to.
OWN = {
    "nccl": ("exact", "direct"),
    "deepep": ("per-device", "hierarchical"),
    "hybrid-ep": ("per-device", "hierarchical"),
    "deepep-low-latency": ("exact", "direct"),
}


def exchanges(study: Study, routing: str, sizes: tuple[int, ...]) -> list[Row]:
    def row(seed: int, library: str, tokens: int, devices: int, form: str, algorithm: str) -> Row:
        layers = {"model.preset": "deepseek-v3", "model.layers": 2, "routing.source": routing}
        layers |= {"devices": devices, "batch.tokens_per_device": tokens}
        route = {"exchange.dispatch_format": form, "exchange.algorithm": algorithm}
        run = study.plan(seed, layers, route, {"exchange.library": library})
        with h5py.File(run["file"]) as result:
            seconds = float(result["modelled/all_to_all_seconds"][...].mean())

        def reach(end: str) -> float:
            """The range of a phase, as a multiple of it."""
            phases = (run[f"modelled_phase{name}_seconds"] for name in (end, ""))
            at_end, middle = (each["dispatch"] + each["combine"] for each in phases)
            return float(at_end / middle)

        return {STEP: seconds, LOW: seconds * reach("_low"), HIGH: seconds * reach("_high")}

    return study.each(
        row, library=LIBRARIES, tokens=TOKENS, devices=sizes, form=FORMS, algorithm=ALGORITHMS
    )


def gains(rows: list[Row], part: str = "skewed", /, **wanted: object) -> list[float]:
    direct, other = (where(rows, part=part, algorithm=name, **wanted) for name in ALGORITHMS)
    return ratios(direct, other)


def tables(rows: list[Row]) -> list[str]:
    def line(tokens: int, library: str) -> list[str]:
        same = {"tokens": tokens, "library": library}
        found = [gains(rows, form="per-device", devices=d, **same) for d in SIZES]
        for part, form in (("uniform", "per-device"), ("skewed", "exact"), ("uniform", "exact")):
            found.append(gains(rows, part, form=form, devices=64, **same))
        return [f"{tokens:,}", f"`{library}`", *(spread(seeds, 2) for seeds in found)]

    def own(tokens: int, library: str) -> list[str]:
        form, algorithm = OWN[library]
        found = where(rows, part="skewed", library=library, form=form, algorithm=algorithm)
        digits = 1 if tokens > 1000 else 2
        times = (modelled(where(found, tokens=tokens, devices=d), digits) for d in SIZES)
        return [f"{tokens:,}", f"`{library}`", f"{algorithm}, `{form}`", *times]

    sizes = [f"{devices} GPUs" for devices in SIZES]
    return [
        table(
            "How many times as fast the hierarchical all-to-all is as the direct one. The format "
            "is `per-device`\nand routing is skewed, unless the column says otherwise.",
            [
                "tokens a GPU",
                "library",
                *sizes,
                "64, uniform",
                "64, `exact`",
                "64, uniform, `exact`",
            ],
            [line(tokens, library) for tokens in TOKENS for library in LIBRARIES],
        ),
        table(
            "Each library on its own route: modelled dispatch and combine of one layer, forward, "
            "in ms.",
            ["tokens a GPU", "library", "route", *sizes],
            [own(tokens, library) for tokens in TOKENS for library in OWN],
        ),
    ]


def draw(rows: list[Row]) -> Figure:
    figure = panels(len(TOKENS))
    for axes, tokens in zip(figure.axes, TOKENS, strict=True):
        for library, marker in zip(LIBRARIES, "osD^x", strict=True):
            same = {"tokens": tokens, "library": library, "form": "per-device"}
            found = [gains(rows, devices=devices, **same) for devices in SIZES]
            curve(axes, SIZES, found, label=library, marker=marker)
        doubling(axes, SIZES)
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set(title=f"{tokens:,} tokens a GPU", xlabel="GPUs in the EP group", ylim=0)
    figure.axes[0].set_ylabel("modelled speed-up of the hierarchical all-to-all")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure


if __name__ == "__main__":
    parts = {
        "skewed": lambda study: exchanges(study, "fitted", SIZES),
        "uniform": lambda study: exchanges(study, "uniform", (64,)),
    }
    conduct("direct-vs-two-level", __doc__, parts, tables, draw)
