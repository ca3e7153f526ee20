"""Rewrites the tables of docs/reference/validation.md, from `calibrate` and `validate`.

The folder has the published measurements, as for fit.py.
"""

import itertools
import math
import re
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import papers
import runs
from driving import json_of, markdown, output_of, parser_for, write_topology
from fit import CHECKOUT, DEVICES, STARTS, Fits

Row = list[object]
PAGE = CHECKOUT / "docs/reference/validation.md"
FAMILIES = {
    "experts": ("experts",),
    "dense GEMM": ("gemm",),
    "latent attention": ("latent-prefill", "latent-decode"),
    "grouped-query attention": ("prefill", "decode"),
    "… in prefill": ("prefill",),
    "… in decoding": ("decode",),
}
SIZES = ["under 1 MiB", "1 to 64 MiB", "over 64 MiB"]
FIGURES = ["rows", "median", "90th percentile", "in range"]


class Trial(NamedTuple):
    machine: str
    fitted: list[str]
    held_out: list[str]


# Each machine's runs in order of size; each trial fits those before some run and predicts the rest.
H100 = ["h100_1n8_*", "h100_10n10_*", "h100_2n16_*", "h100_10n20_*", "h100_10n40_*", "h100_10n80_*"]
POLARIS = ["a100_2n8_polaris", "a100_8n32_polaris", "a100_256n1024_polaris"]
TRIALS = [
    *(Trial("dgx-h100", H100[:n], H100[n:]) for n in (5, 4, 3, 2)),
    Trial("dgx-h100", [H100[0], H100[2]], [H100[1], *H100[3:]]),
    *(Trial("polaris", POLARIS[:n], POLARIS[n:]) for n in (2, 1)),
    Trial("gb300-nvl72", ["gb300_2n8_oci"], ["gb300_16n64_oci"]),
    Trial("gb200-nvl72", ["gb200_16n64_oci"], ["gb200_32n128_oci"]),
    Trial("dgx-a100", ["a100_1n8_aic"], ["a100_2n16_sophia"]),
]


def size_at(points: Iterable[Any], share: float, key: str = "left_out_error") -> str:
    errors = [abs(point[key]) for point in points if point[key] is not None]
    return f"{np.quantile(errors, share):.1%}" if errors else ""


def figures(points: list[Any]) -> Row:
    """Under FIGURES, of the points that some fit left out."""
    points = [point for point in points if point["left_out_error"] is not None]
    held = statistics.mean(point["left_out_in_range"] for point in points)
    return [f"{len(points):,}", size_at(points, 0.5), size_at(points, 0.9), f"{held:.0%}"]


def of_family(points: list[Any], family: str) -> list[Any]:
    kernels = FAMILIES[family]
    return [p for p in points if p["group"].split(".")[0] in kernels and not p["held_out"]]


def kernels(points: list[Any]) -> Iterator[Row]:
    yield ["kernel", *FIGURES, "roofline with a floor", "its 90th percentile", "plain roofline"]
    for family in FAMILIES:
        own = of_family(points, family)
        baseline = [size_at(own, share, "floor_roofline_error") for share in (0.5, 0.9)]
        yield [family, *figures(own), *baseline, size_at(own, 0.5, "roofline_error")]


def devices(points: dict[str, list[Any]]) -> Iterator[Row]:
    families = list(FAMILIES)[:4]
    yield ["constants", *families]
    for name, own in points.items():
        label = "general, each GPU from the others" if name == "general" else name.upper()
        yield [label, *(size_at(of_family(own, family), 0.5) for family in families)]


def other_programs(fits: Fits, points: list[Any]) -> Iterator[Row]:
    yield ["GEMMs of", *FIGURES]
    yield ["Vidur, on A100 and H100", *figures([point for point in points if point["held_out"]])]
    rows = json_of(fits.program, "validate", fits.table("grouped_gemm_deepgemm"))
    for row in rows:
        row["left_out_error"] = row["predicted_seconds"] / row["measured_seconds"] - 1
        row["left_out_in_range"] = (
            row["low_seconds"] <= row["measured_seconds"] <= row["high_seconds"]
        )
    yield ["DeepGEMM, on H800", *figures(rows)]


def libraries(points: dict[str, list[Any]]) -> Iterator[Row]:
    yield ["library", "rows of", *FIGURES]
    deep_ep = points["deepep"] + points["deepep-low-latency"]
    yield ["DeepEP, both kinds", "all", *figures(deep_ep)]
    for name in ("deepep", "deepep-low-latency", "hybrid-ep"):
        for reach in ("in a node", "across nodes"):
            own = [point for point in points[name] if point["group"].endswith(reach)]
            yield [f"`{name}`", reach, *figures(own)]
    for name in ("all-reduce", "all-gather", "reduce-scatter", "all-to-all"):
        yield ["`nccl`", name, *figures([p for p in points["nccl"] if p["group"].startswith(name)])]


def sizes(points: list[Any]) -> Iterator[Row]:
    yield ["bytes a rank", *FIGURES]
    for size in SIZES:
        own = [p for p in points if p["group"].startswith("all-to-all") and p["size_class"] == size]
        yield [size, *figures(own)]


def data_sheet(fits: Fits, machine: str) -> Path:
    """The machine without anything that was fitted, so that no held-out point leaks in."""
    path = fits.folder / "sheet.toml"
    if machine == "polaris":
        return write_topology(
            path,
            'name = "node", size = 4, bandwidth = "300 GB/s", latency = "2 us", private = true',
            'name = "fabric", size = 560, links = 2, bandwidth = "200 Gb/s", latency = "5 us"',
        )
    text = output_of(fits.program, "list", machine).replace('"6 us"', '"2 us"')
    path.write_text(re.sub(r"(?m)^library.*", "", text))
    return path


def fit_links(fits: Fits, trial: Trial) -> list[Any]:
    options = [f"--series={name}" for name in trial.fitted + trial.held_out]
    options += [f"--hold-out={name}" for name in trial.held_out]
    options += ["--per-node=64"] if trial.machine.endswith("nvl72") else []
    topology = ["--topology", data_sheet(fits, trial.machine)]
    return fits.calibrate("links", *topology, fits.data / "alltoall.csv", *options)[1]


def clusters(fits: Fits) -> Iterator[Row]:
    yield ["machine", "fitted on ranks", "predicted", "all sizes", SIZES[1], "the same by `nccl`"]
    for trial in TRIALS:
        points = fit_links(fits, trial)
        ranks = [
            ", ".join(map(str, sorted({p["ranks"] for p in points if (p[key] is not None)})))
            for key in ("fitted_error", "left_out_error")
        ]
        middle = [point for point in points if 0.99 * 2**20 <= point["bytes_per_rank"] <= 2**26]
        by_library = []
        if trial.machine != "polaris":
            held = fits.library("nccl", *(f"--hold-out={name}" for name in trial.held_out))[1]
            by_library = [p for p in held if p["held_out"] and p["size_class"] == SIZES[1]]
        name = "Polaris" if trial.machine == "polaris" else trial.fitted[0].split("_")[0].upper()
        yield [name, *ranks, *(size_at(own, 0.5) for own in (points, middle, by_library))]


def correlations(points: dict[str, list[Any]]) -> Iterator[Row]:
    """Of the left-out errors of two rows of one shape, by the ratio of their modelled times."""
    edges = [1, 1.1, 1.5, 3, 10]
    bands = list(itertools.pairwise(edges))
    yield ["ratio of the two times", *(f"{low} to {high}" for low, high in bands)]
    for name, length in {"kernels": 0.2, "libraries": 0.7}.items():
        assumed = (1 / (1 + math.log(low * high) / 2 / length) for low, high in bands)
        yield [f"assumed for {name}", *map("{:.2f}".format, assumed)]
    for name, own in points.items():
        shapes: dict[object, list[Any]] = {}
        for p in own:
            error = math.log1p(p["left_out_error"])
            row = (math.log(p["measured_seconds"]) + error, np.clip(error, -0.3, 0.3))
            shapes.setdefault((p["topology"], p["group"], p["shape"]), []).append(row)
        pairs = np.array(
            [(*a, *b) for rows in shapes.values() for a, b in itertools.permutations(rows, 2)]
        )
        ratios = np.exp(abs(pairs[:, 0] - pairs[:, 2]))
        within = [pairs[(low <= ratios) & (ratios < high)] for low, high in bands]
        yield [name, *(f"{np.corrcoef(some[:, 1], some[:, 3])[0, 1]:.2f}" for some in within)]


def tables(fits: Fits) -> dict[str, Callable[[], Iterable[Row]]]:
    by_device = {name: fits.device(name)[1] for name in [*DEVICES, "general"]}
    by_library = {name: fits.library(name)[1] for name in STARTS}
    of_kernels = [point for name in DEVICES for point in by_device[name]]
    related = {name: of_family(of_kernels, name) for name in ("experts", "dense GEMM")}
    related |= {f"`{name}`": by_library[name] for name in ("nccl", "deepep")}
    study = papers.Papers(fits.program, fits.folder)
    growth = ["", "2,048 over 16", "2,048 over 128", "share at 128", "share at 2,048"]
    speeds = ["factor", "Top-2 / Top-1", "modelled", "with rule `standard`"]
    speeds += ["Top-1 / Top-1 at 1", "modelled", "Top-1 / dense", "modelled"]
    published = runs.Runs(fits.program, fits.data, fits.folder)
    return {
        "runs": lambda: runs.errors(published),
        "deepseek": lambda: runs.deepseek(published),
        "balance": lambda: runs.balance(published),
        "memory": lambda: runs.memory(published),
        "orders": lambda: runs.orders(published),
        "layouts": lambda: runs.layouts(published),
        "kernels": lambda: kernels(of_kernels),
        "devices": lambda: devices(by_device),
        "other programs": lambda: other_programs(fits, of_kernels),
        "libraries": lambda: libraries(by_library),
        "sizes": lambda: sizes(by_library["nccl"]),
        "clusters": lambda: clusters(fits),
        "correlations": lambda: correlations(related),
        "gshard": lambda: [[*growth], *papers.gshard(study)],
        "switch": lambda: [[*speeds], *papers.switch(study)],
    }


def table_text(rows: Iterable[Row]) -> str:
    heading, *rest = rows
    return "".join(markdown(heading, rest))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("data", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        made = tables(Fits(options.program, options.data, Path(folder)))
        text = re.sub(
            r"(<!-- table: (.+) -->\n)(\|.*\n)*",
            lambda found: found[1] + table_text(made[found[2]]()),
            PAGE.read_text(),
        )
    PAGE.write_text(text)
    print(f"{PAGE} has the tables; check the text around them.")


if __name__ == "__main__":
    main()
