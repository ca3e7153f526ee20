"""When it pays to cross the network once a node, and to forward inside it."""

import h5py
from matplotlib.figure import Figure
from study import (
    Row,
    Study,
    columns_of,
    conduct,
    curve,
    doubling,
    levels,
    panels,
    spread,
    table,
    values,
)

TOKENS, FORMAT, ALGORITHM = "batch.tokens_per_device", "exchange.wire", "exchange.algorithm"
TIME, BYTES = "modelled_all_to_all_seconds", "bytes_between_nodes"
WAYS = {
    (form, stored): f"{form}, {algorithm}"
    for form in ("exact", "per-device")
    for stored, algorithm in (("direct", "direct"), ("two-level", "hierarchical"))
}


def measure(study: Study) -> list[Row]:
    rows = []
    for run in study.own(study.name, {}):
        with h5py.File(run["file"]) as result:
            seconds = float(result["modelled/all_to_all_seconds"][...].mean())
        row = columns_of(run, TOKENS, "devices", FORMAT, ALGORITHM, "modelled_step_seconds")
        rows.append(row | {TIME: seconds, BYTES: sum(list(run["tier_bytes"].values())[2:])})
    return rows


def times(rows: list[Row], tokens: int, devices: int, way: tuple[str, str]) -> list[float]:
    found = values(
        rows, TIME, devices=devices, **{TOKENS: tokens, FORMAT: way[0], ALGORITHM: way[1]}
    )
    return [1e3 * seconds for seconds in found]


def tables(rows: list[Row]) -> list[str]:
    heading = ["tokens a device", "devices", *WAYS.values()]
    lines = [
        [f"{t:,}", str(d), *(spread(times(rows, t, d, way), 1 if t > 1000 else 2) for way in WAYS)]
        for t in levels(rows, TOKENS)
        for d in levels(rows, "devices")
    ]
    return [table("Modelled dispatch and combine of one layer, forward, in ms.", heading, lines)]


def draw(rows: list[Row]) -> Figure:
    figure, sizes = panels(len(levels(rows, TOKENS))), levels(rows, "devices")
    for axes, tokens in zip(figure.axes, levels(rows, TOKENS), strict=True):
        for number, way in enumerate(WAYS):
            found = [times(rows, tokens, devices, way) for devices in sizes]
            look = {"color": f"C{number // 2}", "linestyle": ("-", "--")[number % 2]}
            curve(axes, sizes, found, label=WAYS[way], **look)
        doubling(axes, sizes)
        axes.set(title=f"{tokens:,} tokens a device", xlabel="devices", ylim=0)
        axes.set_ylabel("modelled dispatch and combine (ms)")
    figure.axes[0].legend()
    return figure


if __name__ == "__main__":
    conduct("direct-vs-two-level", __doc__, measure, tables, draw)
