"""`alltoall`: what it measures and writes. How long anything takes is never asserted."""

import csv
from itertools import pairwise, permutations

import pytest
from harness import assert_close, assert_says
from measurements import DATA_SHEET, calibrate

from network import write_topology


def measure(switchyard, *arguments, ranks):
    done = switchyard("alltoall", "--iterations", 5, "-o", "out.csv", *arguments, ranks=ranks)
    with open(switchyard.folder / "out.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        assert (row["ranks"], row["hosts"], row["iterations"]) == (str(ranks), "1", "5")
        times = [float(row[f"{name}_us"]) for name in ("min", "p10", "time", "p90", "p99", "max")]
        assert all(a <= b for a, b in pairwise([0, *times]))
    return rows, done.stdout


def test_even_exchanges_over_a_range_of_sizes(switchyard):
    arguments = ["--min-bytes", "3K", "--max-bytes", "200K", "--factor", 4]
    rows, text = measure(switchyard, *arguments, ranks=3)
    sizes = [3072, 12288, 49152, 196608]
    assert [int(row["bytes_per_rank"]) for row in rows] == sizes
    assert text.count("3 ranks") == 1
    for row, size in zip(rows, sizes, strict=True):
        algbw = size / float(row["time_us"]) / 1000
        assert_close(float(row["algbw_gb_per_s"]), algbw, 0.01)
        assert_close(float(row["busbw_gb_per_s"]), algbw * 2 / 3, 0.01)
    fit = calibrate(switchyard, {"again.csv": (switchyard.folder / "out.csv").read_text()})
    assert [(p["ranks"], p["bytes_per_rank"]) for p in fit["points"]] == [(3, s) for s in sizes]


def test_the_size_is_what_was_really_divided_among_the_ranks(switchyard):
    rows, _ = measure(switchyard, "--min-bytes", 1001, "--max-bytes", 1001, ranks=2)
    assert [row["bytes_per_rank"] for row in rows] == ["1000"]


def assert_not_calibrated_on(switchyard, name):
    topology = write_topology(switchyard, DATA_SHEET)
    message = switchyard.refused("calibrate", "--topology", topology, name, "-o", "fitted.toml")
    assert_says(message, name, "even")


def test_a_matrix(switchyard):
    switchyard.write("matrix.txt", "0 0 5000\n0 0 7000\n10 0 1\n")
    (row,), _ = measure(switchyard, "--matrix", "matrix.txt", ranks=3)
    assert (row["pattern"], row["bytes_per_rank"]) == ("matrix", "12001")  # into rank 2
    assert_not_calibrated_on(switchyard, "out.csv")


def test_each_pair_alone(switchyard):
    rows, text = measure(switchyard, "--pairs", "--max-bytes", "64K", ranks=3)
    pairs = sorted((int(row["source"]), int(row["destination"])) for row in rows)
    assert pairs == list(permutations(range(3), 2))
    assert {row["bytes_per_rank"] for row in rows} == {"65536"}
    assert "of 6 pairs" in text
    assert_not_calibrated_on(switchyard, "out.csv")


def test_an_output_is_replaced_only_with_force(switchyard):
    old = switchyard.write("out.csv", "mine")
    assert_says(switchyard.refused("alltoall", "-o", "out.csv", ranks=2), "out.csv", "--force")
    assert old.read_text() == "mine"
    rows, text = measure(switchyard, "--force", "--max-bytes", "1K", ranks=1)
    assert len(rows) == 1
    assert "mpirun" in text


@pytest.mark.parametrize(
    ("arguments", "word", "ranks"),
    [
        (["--matrix", "three.txt"], "3", 2),
        (["--matrix", "missing.txt"], "missing.txt", 2),
        (["--matrix", "huge.txt"], "GB", 2),
        (["-o", "three.txt/out.csv"], "out.csv", 2),
        (["--matrix", "three.txt", "--pairs"], "--pairs", 1),
        (["--min-bytes", "2M", "--max-bytes", "1M"], "--min-bytes", 1),
        (["--max-bytes", "lots"], "lots", 1),
        (["--factor", 1], "--factor", 1),
        (["--iterations", 0], "--iterations", 1),
    ],
)
def test_bad_input_gives_one_message(switchyard, arguments, word, ranks):
    switchyard.write("three.txt", "1 1 1\n" * 3)
    switchyard.write("huge.txt", "0 1e13\n0 0\n")
    assert word in switchyard.refused("alltoall", *arguments, ranks=ranks)
