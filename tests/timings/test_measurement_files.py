"""nccl-tests logs and CSV files, as people have them."""

import json

import pytest
from harness import CHECKOUT, assert_close, assert_says
from measurements import DATA_SHEET, calibrate

from network import US, write_topology

TIMES = {2**16: 21.5, 2**20: 64.25, 2**24: 712.0, 2**28: 11250.0}  # microseconds, among 16 ranks


def log(old=False, name="alltoall", hosts=2, times=TIMES, time="{:.2f}", more="", width=4):
    """A log of 16 ranks. With no hosts it has no Rank lines, and with no name no heading."""
    lines = [f"# Collective test starting: {name}_perf"] if name and not old else []
    lines += ["# nThread 1 nGpus 1 minBytes 8 maxBytes 268435456 step: 16(factor) iters: 20", "#"]
    lines += ["# Using devices"]
    for rank in range(16 if hosts else 0):
        host, device = divmod(rank, 16 // hosts)
        group = "" if old else "Group  0 "
        lines += [f"#  Rank {rank:2} {group}Pid 7{rank} on gpu-{host} device  {device} [0x07] A100"]
    root, check = ("", "error") if old else ("root", "#wrong")
    lines += ["#     out-of-place     in-place"]
    lines += [f"#  size  count  type  redop  {root}" + f"  time  algbw  busbw  {check}" * 2]
    lines += ["#  (B)  (elements)" + "  (us)  (GB/s)  (GB/s)" * 2]
    reduces = name == "all_reduce"
    operation = ("sum" if reduces else "") if old else ("sum  -1" if reduces else "none  -1")
    for size, microseconds in ({0: 1.5} | times).items():
        count = size // width // (1 if reduces else 16)
        line = f"{size:12} {count:12}  {({1: 'int8', 2: 'half', 4: 'float'})[width]}  {operation}"
        for t, wrong in ((microseconds, "0e+00" if old else "0"), (0.9 * microseconds, "N/A")):
            algbw = size / t / 1000
            busbw = algbw * 15 / 16 * (2 if reduces else 1)
            line += f"  {time.format(t)}  {algbw:.2f}  {busbw:.2f}  {wrong}"
        lines += [line + more]
    return "\n".join([*lines, "# Out of bounds values : 0 OK", "# Avg bus bandwidth : 9.1", ""])


def each_line(text, form):
    return "".join(form.format(line) + "\n" for line in text.splitlines())


OTHER_TIMES = {size: 3 * time for size, time in TIMES.items()}
INFO = "gpu-0:70:70 [0] NCCL INFO Channel 00/02 :    0   1   2   3   4   5   6   7"
CSV = "ranks,bytes_per_rank,time_us\n" + "".join(f"16,{s},{t}\n" for s, t in TIMES.items())
READABLE = {
    "new.log": log(),
    "old.log": log(old=True),
    "unnamed.log": log(name=None),
    "mpirun.log": each_line(log(), "[1,0]<stdout>:{}"),
    "old-mpirun.log": each_line(log(old=True), "[1,0]<stdout>:{}"),
    "srun.log": each_line(log(), " 0: {}"),
    "timestamps.log": each_line(log(), "2025-03-01T10:00:00.123Z {}"),
    "info.log": each_line(log(), "{}\n" + INFO),
    "windows.log": each_line(log(), "{}\r"),
    "exponents.log": log(time="{:.4e}"),
    "more-columns.log": log(more="  2025-10-20 10:00:00  RING  SIMPLE  16"),
    "no-ranks.log": log(hosts=0),
    "old-no-ranks.log": log(old=True, hosts=0, width=2),
    "bytes-no-ranks.log": log(hosts=0, width=1),
    "several.log": log(name="all_reduce", times=OTHER_TIMES)
    + log()
    + log(name="all_gather", times=OTHER_TIMES),
    "old-several.log": log(old=True, name="all_reduce", times=OTHER_TIMES) + log(old=True),
    "labelled.log": "# all_gather_perf\n"
    + log(old=True, times=OTHER_TIMES)
    + "# alltoall_perf\n"
    + log(old=True),
    "plain.csv": CSV,
    "stray.csv": CSV.replace("\n16,1048576", "\nWARNING: a port is down\n16,1048576"),
    "excel.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "semicolons.csv": CSV.replace(",", ";"),
    "decimal-commas.csv": CSV.replace(",", ";").replace(".", ","),
    "tabs.tsv": CSV.replace(",", "\t"),
    "spaced.csv": CSV.replace(",", ", "),
    "capitals.CSV": CSV.upper(),
    "titled.csv": "Our cluster in March,,\n,,\n" + CSV + ",,\n\n",
    "quoted.csv": each_line('"' + CSV.replace(",", '","').replace("\n", '"\n"')[:-1], '"a, b",{}'),
    "reordered.csv": "time_us,note,bytes_per_rank,ranks\n"
    + "".join(f"{t},,{s},16" + "\n" for s, t in TIMES.items()),
}


@pytest.mark.parametrize("name", READABLE)
def test_measurements_are_read(switchyard, name):
    points = calibrate(switchyard, {name: READABLE[name]})["points"]
    got = [(point["ranks"], point["per_node"], point["bytes_per_rank"]) for point in points]
    assert got == [(16, 8, size) for size in TIMES]
    for point, microseconds in zip(points, TIMES.values(), strict=True):
        assert_close(point["measured_seconds"], microseconds * US, 1e-9)


def test_a_logs_hosts_are_its_nodes(switchyard):
    points = calibrate(switchyard, {"a.log": log(hosts=8), "b.log": log(hosts=4)})["points"]
    assert {(point["series"], point["per_node"]) for point in points} == {("a", 2), ("b", 4)}


UNREADABLE = {
    "empty.csv": ("", []),
    "heading.csv": (CSV.splitlines()[0], []),
    "no-time.csv": (CSV.replace("time_us", "time_ms"), ["time_us"]),
    "word.csv": (CSV.replace("712.0", "slow"), [":4", "slow"]),
    "nan.csv": (CSV.replace("712.0", "nan"), [":4"]),
    "negative.csv": (CSV.replace("712.0", "-712"), [":4"]),
    "no-time-at-all.csv": (CSV.replace("712.0", "0"), [":4"]),
    "short-row.csv": (CSV.replace(",712.0", ""), [":4"]),
    "thousands.csv": (CSV.replace("11250.0", "11,250.0"), [":5"]),
    "half-a-rank.csv": (CSV.replace("\n16,", "\n16.5,"), [":2"]),
    "too-many-ranks.csv": (CSV.replace("\n16,", "\n1024,"), [":2", "1,024", "64 nodes"]),
    "all-reduce.log": (log(name="all_reduce"), []),
    "old-all-reduce.log": (log(old=True, name="all_reduce"), []),
    "prose.log": ("Segmentation fault\n", []),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_bad_measurements_are_refused(switchyard, name):
    text, words = UNREADABLE[name]
    switchyard.write(name, text)
    topology = write_topology(switchyard, DATA_SHEET)
    message = switchyard.refused("calibrate", "--topology", topology, name, "-o", "fitted.toml")
    assert_says(message, name.split(".")[0], *words)
    assert not (switchyard.folder / "fitted.toml").exists()


@pytest.mark.parametrize(
    ("name", "topology", "ranks", "size", "microseconds"),
    [
        ("a100_1n8_superbench", "dgx-a100", 8, 32, 89.0),
        ("gb300_1n4_oci", "gb200-nvl72", 4, 524288, 14.5),
        ("h100_10n80_c01", "dgx-h100", 80, 33553920, 970.33),
    ],
)
def test_real_logs_are_read(switchyard, name, topology, ranks, size, microseconds):
    folder = CHECKOUT.parent / "shared/data/nccl-logs"
    if not folder.is_dir():
        pytest.skip(f"the real nccl-tests logs are not at {folder}")
    arguments = ["--topology", topology, folder / f"{name}.log", "-o", "fitted.toml", "--json"]
    fit = json.loads(switchyard("calibrate", *arguments).stdout)
    first = fit["points"][0]  # the log's first row that is not of size 0
    assert (first["ranks"], first["bytes_per_rank"]) == (ranks, size)
    assert_close(first["measured_seconds"], microseconds * US, 1e-9)
    assert fit["fitted_median_error"] < 0.1
