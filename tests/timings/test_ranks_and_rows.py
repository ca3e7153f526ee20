"""Where a log's ranks were, and rows that are damaged or stray. Times are 20 us and 40 GB/s."""

import json

import pytest
from harness import assert_close, assert_says

SIZES = [2**n for n in range(20, 31)]
TWO_NODES = [(0, "alpha" if rank < 8 else "beta", rank % 8) for rank in range(16)]


def microseconds(size):
    """Half of a buffer leaves the node, among 2 ranks of two nodes as among 16."""
    return 20 + size / 2 / 40e3


def row(size, ranks=16, slower=1, operation="none -1", wrong=0):
    time = slower * microseconds(size)
    rate = size / time / 1e3
    figures = f"{time:.1f} {rate:.2f} {rate * (ranks - 1) / ranks:.2f}"
    return f"{size} {size // 4 // ranks} float {operation} {figures} {wrong} {figures} N/A"


def nccl(listed=TWO_NODES, rows=None, ranks=16, bus=None, footer="0 OK"):
    """`listed` has each rank's group, host and device, or None for a line that was lost."""
    lines = ["# Collective test starting: alltoall_perf", "# nThread 1 nGpus 1", "# Using devices"]
    for rank, entry in enumerate(listed):
        if entry:
            group, host, device = entry
            address = f"0x{16 + (device if bus is None else bus(rank)):x}"
            lines += [f"#  Rank {rank} Group {group} Pid 1 on {host} device {device} [{address}] H"]
    lines += ["# size count type redop root" + " time algbw busbw #wrong" * 2]
    lines += rows or [row(size, ranks) for size in SIZES]
    return "\n".join([*lines, f"# Out of bounds values : {footer}", ""])


def osu(title="MPI-CUDA All-to-All Personalized Exchange", command="", more="", prefix=""):
    lines = [f"# OSU {title} Latency Test v7.4", "# Datatype: MPI_CHAR.", "# Size  Avg Latency(us)"]
    lines += [f"{size // 16}  {microseconds(size):.2f}{more}" for size in SIZES]
    return command + "\n" + "".join(prefix + line + "\n" for line in lines)


def command(switchyard, text, *options):
    switchyard.write("run.log", text)
    return ["calibrate", "--topology=dgx-h100", "run.log", "-o", "t.toml", "--force", *options]


def fit(switchyard, text, *options, layout=(16, 8)):
    """Checks that the network, and not NVLink, was found to have 40 of its 50 GB/s."""
    found = json.loads(switchyard(*command(switchyard, text, *options), "--json").stdout)
    assert {(point["ranks"], point["per_node"]) for point in found["points"]} == {layout}
    assert_close(found["parameters"]["group.efficiency"]["value"], 0.8, 0.003)
    assert not found["parameters"]["node.efficiency"]["fitted"]
    return found | {"notes": " ".join(found["notes"])}


def test_groups_with_a_rank_on_each_node_measure_the_network(switchyard):
    listed = [(device, host, device) for _, host, device in TWO_NODES]
    for options in ([], ["--per-node=8"]):
        fit(switchyard, nccl(listed, ranks=2), *options, layout=(2, 1))


def test_groups_inside_the_nodes_do_not(switchyard):
    listed = [(rank // 8, host, device) for rank, (_, host, device) in enumerate(TWO_NODES)]
    found = json.loads(switchyard(*command(switchyard, nccl(listed, ranks=8)), "--json").stdout)
    assert {(point["ranks"], point["per_node"]) for point in found["points"]} == {(8, 8)}
    assert not found["parameters"]["group.efficiency"]["fitted"]


@pytest.mark.parametrize(
    "text",
    [
        nccl([(0, f"node{rank % 2}", rank // 2) for rank in range(16)]),
        nccl([(0, host, 0) for _, host, _ in TWO_NODES], bus=lambda rank: rank % 8),
        nccl([None if rank in (3, 12) else entry for rank, entry in enumerate(TWO_NODES)]),
    ],
    ids=["round robin", "one visible device each", "lost lines"],
)
def test_hosts_are_found_from_what_the_header_has(switchyard, text):
    assert fit(switchyard, text)["notes"] == ""


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (nccl([(0, "localhost", rank % 8) for rank in range(16)]), "several nodes may have"),
        (nccl([(0, "big", rank) for rank in range(16)]), "a host has 16 ranks"),
        (nccl([(0, f"pod{r}", 0) for r in range(16)], bus=lambda r: r % 8), "containers"),
        (nccl([(0, "abcc"[min(r // 5, 3)] + str(r < 2), r) for r in range(16)]), "from 2 to 6"),
        (nccl(TWO_NODES[:4]), "its header lists 4"),
        ("ranks,bytes_per_rank,time_us,nodes,gpus_per_node\n16,1e6,9,4,8\n", "4 nodes"),
        (osu(command="mpirun -np 16 osu_alltoall"), "does not say where"),
    ],
    ids=lambda value: "log" if "\n" in value else value,
)
def test_evidence_that_disagrees_is_asked_about(switchyard, text, words):
    assert_says(switchyard.refused(*command(switchyard, text)), "run.log:", words, "--per-node")
    if "ranks," not in text:
        fit(switchyard, text, "--per-node=8")


@pytest.mark.parametrize("slower", [0.25, 4])
@pytest.mark.parametrize(
    ("sizes", "bad"),
    [(SIZES, 0), (SIZES, 5), (SIZES, 10), (SIZES[2::2], 0), (SIZES[2::2], 4), (SIZES[4::2], 2)],
)
def test_one_slow_or_fast_row_does_not_move_the_fit(switchyard, sizes, bad, slower):
    rows = [row(size, slower=slower if i == bad else 1) for i, size in enumerate(sizes)]
    assert_says(fit(switchyard, nccl(rows=rows))["notes"], "not fitted", f"run.log:{21 + bad}")


@pytest.mark.parametrize(("bad", "slower"), [(2, 1.09), (4, 0.92), (5, 0.92)])
def test_nor_does_one_of_six_that_is_a_little_off(switchyard, bad, slower):
    rows = [row(size, slower=slower if i == bad else 1) for i, size in enumerate(SIZES[::2])]
    fit(switchyard, nccl(rows=rows))


LAST = row(SIZES[-1])


@pytest.mark.parametrize(
    ("last", "points"),
    [
        (LAST.replace("16777216", "26843531"), 11),
        (LAST.replace("13441.8", "1344.8"), 10),
        (LAST.replace("1073741824", "107374182"), 10),
        (LAST[:36], 10),
    ],
    ids=["count", "time", "size", "cut off"],
)
def test_a_damaged_row_is_named(switchyard, last, points):
    found = fit(switchyard, nccl(rows=[*map(row, SIZES[:-1]), last]))
    assert len(found["points"]) == points
    assert_says(found["notes"], "run.log:31")


STRAY = [
    "srun: launching all_gather_perf next",
    "ranks,time_us",
    "alpha:7:7 [0] NCCL INFO 8 coll channels, float 2 2",
    "4096 1024 float sum -1 30.0 0.14 0.26 0",
    "\0\0\0\0",
    "\x1b[0;33mwarning: 100% of 2 ports\x1b[0m",
]


@pytest.mark.parametrize("at", [1, 10, 20, 25, 32])
@pytest.mark.parametrize("stray", STRAY, ids=range(len(STRAY)))
def test_a_stray_line_hides_nothing(switchyard, stray, at):
    lines = nccl().splitlines()
    assert len(fit(switchyard, "\n".join([*lines[:at], stray, *lines[at:]]))["points"]) == 11


def test_a_message_in_the_middle_of_a_row_and_a_blank_reduction(switchyard):
    broken = [row(size).replace(" -1 ", " -1alpha:7 NCCL INFO Connected\n") for size in SIZES]
    blank = [row(size, operation="   -1") for size in SIZES]
    for rows in (broken, blank):
        assert len(fit(switchyard, nccl(rows=rows))["points"]) == 11


@pytest.mark.parametrize(
    "text",
    [
        nccl(footer="3 FAILED"),
        nccl(rows=[row(size, wrong=512 if size == 2**24 else 0) for size in SIZES]),
        nccl(rows=[row(size).replace("N/A", "64") for size in SIZES]),
        osu(command="srun -N 2 -n 16 osu_alltoall -c", more="  Fail"),
    ],
    ids=["footer", "row", "in place", "osu"],
)
def test_a_failed_check_is_noted_once(switchyard, text):
    assert fit(switchyard, text)["notes"].count("check of its data failed") == 1


GIVEN = ["--ranks=16", "--per-node=8"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (osu(), GIVEN),
        (osu(), ["--ranks=run=16", "--per-node=*.log=8"]),
        (osu(more="  10.00  99999.00  100  Pass"), GIVEN),
        (osu(prefix="[1,0]<stdout>:"), GIVEN),
        (osu(prefix="0: "), GIVEN),
        (osu("MPI-CUDA Allreduce").replace(".", "1.") + osu() + osu("MPI Allgather"), GIVEN),
        (osu(command="+ srun --nodes=2 --ntasks-per-node=8 ./osu_alltoall -d cuda"), []),
        (osu(command="mpirun -np 16 --map-by ppr:8:node osu_alltoall"), []),
        (osu(command="mpiexec -n 16 -ppn 8 osu_alltoall"), []),
    ],
    ids=lambda value: "log" if isinstance(value, str) else "",
)
def test_osus_sizes_are_for_each_peer(switchyard, text, options):
    assert [p["bytes_per_rank"] for p in fit(switchyard, text, *options)["points"]] == SIZES


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (osu(), [], "--ranks N"),
        (osu("MPI Allreduce"), GIVEN, "osu_alltoall"),
        (osu("MPI Non-blocking All-to-All"), GIVEN, "osu_alltoall"),
        (osu(command="mpirun -np 32 osu_alltoall"), GIVEN, "starts 32 ranks"),
        (nccl(), ["--ranks=8"], "--ranks says 8"),
        (nccl(), ["--per-node=other=8"], "names no series"),
    ],
    ids=lambda value: "log" if "\n" in value else "",
)
def test_what_does_not_fit_the_flags_is_refused(switchyard, text, options, words):
    assert_says(switchyard.refused(*command(switchyard, text, *options)), words)


def test_osu_on_host_memory_is_noted(switchyard):
    assert_says(fit(switchyard, osu("MPI All-to-All"), *GIVEN)["notes"], "host memory")
