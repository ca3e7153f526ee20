"""`calibrate` on tables of a device and a library whose constants are known."""

import itertools
import json

import numpy as np
import pytest
import tables
import tomli
from harness import assert_close, assert_says
from tables import COLLECTIVES, EXCHANGE, GEMM, US, predicted, write_table

from network import GB, predict, tier, write_topology

SHAPES = list(itertools.product((1, 100, 600, 5000), (200, 1000, 3000, 9000), (256, 2048, 16384)))


def gemms(gpu="ours", slower=lambda m, n, k: 1):
    return [(gpu, "bf16", *shape, tables.gemm(*shape) * slower(*shape)) for shape in SHAPES]


def fit_device(switchyard, rows, *more, header=GEMM):
    switchyard.write("ours.toml", tables.SHEET)
    words = ["--topology=ours.toml", write_table(switchyard, header, rows), "-o", "fitted.toml"]
    return json.loads(switchyard("calibrate", *words, "--force", "--json", *more).stdout)


def test_a_devices_constants_are_recovered_and_then_used(switchyard):
    fit = fit_device(switchyard, gemms())
    for key, value in tables.CONSTANTS["gemm.bf16"].items():
        assert_close(fit["parameters"][f"gemm.bf16.{key}"]["value"], value, 0.1)
    got = predicted(switchyard, GEMM, [("fitted.toml", "bf16", 333, 7777, 5555)])
    assert_close(got, [tables.gemm(333, 7777, 5555)], 0.005)
    assert fit["left_out_median_error"] < 0.005
    assert np.median([abs(p["floor_roofline_error"]) for p in fit["points"]]) > 0.02


def test_a_shape_is_left_out_whole(switchyard):
    fit = fit_device(switchyard, gemms(slower=lambda m, n, k: 2 if n == 1000 else 1))
    odd = [p["left_out_error"] for p in fit["points"] if p["shape"] == "1000"]
    assert_close(odd, np.full(12, -0.5), 0.02)


def test_the_range_holds_most_of_new_noisy_measurements(switchyard):
    draw = np.random.default_rng(0)

    def noisy(times):
        return [r for _ in range(times) for r in gemms(slower=lambda *_: draw.lognormal(0, 0.1))]

    fit_device(switchyard, noisy(4))
    rows = tables.validated(switchyard, GEMM, noisy(10), "--topology=fitted.toml")
    held = [row["low_seconds"] <= row["measured_seconds"] <= row["high_seconds"] for row in rows]
    assert 0.7 <= np.mean(held) <= 0.9


def test_held_out_suspect_and_other_gpus_rows_never_reach_the_fit(switchyard):
    header = "source,suspect," + GEMM
    own = [("a", 0, *row) for row in gemms()]
    fit_device(switchyard, own, header=header)
    alone = (switchyard.folder / "fitted.toml").read_text()
    slow = {"slower": lambda *_: 2}
    others = [("b", 0, *row) for row in gemms(**slow)] + [("a", 1, *row) for row in gemms(**slow)]
    others += [("a", 0, *row) for row in gemms("h100", **slow)]
    fit = fit_device(switchyard, own + others, "--hold-out=b", header=header)
    assert (switchyard.folder / "fitted.toml").read_text() == alone
    assert_close([p["left_out_error"] for p in fit["points"] if p["held_out"]], [-0.5] * 48, 0.02)
    assert_says("\n".join(fit["notes"]), "48 rows of h100 were left out", "marked as suspect")


def test_small_kernels_leave_the_rates_undetermined_and_one_shape_is_no_test(switchyard):
    fit = fit_device(switchyard, [("ours", "bf16", m, 8, 8, 4e-6) for m in range(1, 9)])
    determined = [key for key, found in fit["parameters"].items() if found["determined"]]
    assert determined == ["gemm.bf16.floor"]
    assert "nothing tests it" in fit["notes"][-1]
    fitted = tomli.loads((switchyard.folder / "fitted.toml").read_text())
    assert fitted["kernels"]["gemm"]["bf16"]["spread"] >= 0.2


def test_a_second_fit_keeps_the_other_kernels(switchyard):
    switchyard.write("machine.toml", tables.MACHINE)
    table = write_table(switchyard, GEMM, gemms("machine", lambda *_: 2))
    switchyard("calibrate", "--topology=machine.toml", table, "-o", "fitted.toml")
    kernels = tomli.loads((switchyard.folder / "fitted.toml").read_text())["kernels"]
    assert kernels["experts"]["bf16"]["output_passes"] == 5
    assert_close(float(kernels["gemm"]["bf16"]["floor"].split()[0]), 8, 0.03)


TIERS = [tier(4, 100 * GB, private=True), tier(16, 10 * GB, links=4)]
START = """node = {floor = "5 us", efficiency = 0.9}
network = {floor = "5 us", efficiency = 0.9, message_cost = "1 us"}
"""


def all_to_all(ranks, size):
    """A floor of 12 µs in a node, at 60 GB/s; beyond it 30 µs, 7 GB/s and 2 µs a message."""
    if ranks <= 4:
        return 12 * US + (ranks - 1) * size / ranks / (60 * GB)
    return 30 * US + (ranks - 4) * (size / ranks / (7 * GB) + 2 * US)


def fit_library(switchyard, file, *more, start=START):
    switchyard.write("start.toml", start)
    words = ["--library=start.toml", "--topology", write_topology(switchyard, TIERS), file]
    return json.loads(switchyard("calibrate", *words, "-o", "ours.toml", "--json", *more).stdout)


@pytest.mark.parametrize("as_log", [False, True])
def test_a_librarys_constants_are_recovered_and_predict_a_larger_job(switchyard, as_log):
    jobs = list(itertools.product((2, 4, 8, 16, 32), (2**n for n in range(10, 30, 2))))
    rows = [("a", "x", "all_to_all", "", *job, all_to_all(*job)) for job in jobs]
    table = write_table(switchyard, COLLECTIVES, rows)
    if as_log:
        rows = [(*job, all_to_all(*job) / US) for job in jobs]
        write_table(switchyard, "ranks,bytes_per_rank,time_us", rows)
    found = fit_library(switchyard, table)["parameters"]
    true = {"node.floor": 12 * US, "node.efficiency": 0.6, "network.floor": 30 * US}
    true |= {"network.efficiency": 0.7, "network.message_cost": 2 * US}
    for key, value in true.items():
        assert_close(found[key]["value"], value, 0.02)
        assert found[key]["determined"]
    assert found["latencies"] == {"value": 1, "determined": False}  # the links have none
    got = predict(switchyard, TIERS, 2**20, "--library=ours.toml")
    assert_close(got["seconds"], all_to_all(64, 2**20), 0.01)
    assert_says(got["basis_reason"], "ours was fitted across nodes on up to 32 ranks, not 64")


def test_a_few_lucky_rows_give_no_narrow_range_and_measured_sends_count(switchyard):
    rows = [("a", "x", "all_to_all", "", 4, 2**n, all_to_all(4, 2**n)) for n in range(10, 30)]
    rows += [("a", "x", "all_to_all", "", 2, 2**n, all_to_all(2, 2**n)) for n in range(10, 30)]
    rows += [("a", "x", "send", "", 2, 2**20, 12 * US + 2**20 / (60 * GB))]
    # The start's own constants give this time exactly.
    rows += [("a", "x", "all_to_all", "", 8, 8e6, 5 * US + 4 * (1e6 / (9 * GB) + US))]
    fit_library(
        switchyard, write_table(switchyard, COLLECTIVES, rows), start=START + "[collectives]"
    )
    fit = tomli.loads((switchyard.folder / "ours.toml").read_text())["calibration"]
    assert (fit["network"]["spread"], fit["node"]["spread"]) == (0.2, 0.02)
    got = predict(
        switchyard, TIERS, 2**20, "--library=ours.toml", "--devices=2", "--collective=send"
    )
    assert got["basis"] == "calibrated"


def test_times_in_milliseconds_are_pointed_out(switchyard):
    assert not any("seconds" in note for note in fit_device(switchyard, gemms())["notes"])
    notes = fit_device(switchyard, gemms(slower=lambda *shape: 1000))["notes"]
    assert_says(" ".join(notes), "times as long", "in seconds")
    assert_says(switchyard("validate", "table.csv", "--topology=ours.toml").stdout, "in seconds")


def test_one_job_size_cannot_tell_a_floor_from_a_cost_a_message(switchyard):
    rows = [("a", "x", "all_to_all", "", 8, 2**n, all_to_all(8, 2**n)) for n in range(10, 30)]
    found = fit_library(switchyard, write_table(switchyard, COLLECTIVES, rows))["parameters"]
    assert [key for key in found if found[key]["determined"]] == ["network.efficiency"]


@pytest.mark.parametrize(
    ("header", "rows", "options", "words"),
    [
        (GEMM, ["h100,bf16,1,1,1,1e-5"], ["--library=nccl"], ["table.csv:2", "without --library"]),
        (COLLECTIVES, ["a,h100,all_reduce,1,8,8,1e-5"], [], ["table.csv:2", "--library nccl"]),
        (COLLECTIVES, ["a,h100,all_reduce,1,8,8,1e-5"], ["--library=deepep"], ["[collectives]"]),
        (GEMM, ["h100,bf16,1,1,1,"], [], ["no row can be fitted", "the column seconds"]),
        (
            EXCHANGE,
            [f"a,h100,mine,{mode},1,8,8,8,1,8,,,fp8,1,1" for mode in ("push", "pull")],
            ["--library=deepep"],
            ["mine pull, mine push"],
        ),
        (GEMM, ["x,bf16,1,1,1,1", "y,bf16,1,1,1,1"], ["--topology=h800"], ["x, y", "none of h800"]),
        (GEMM, ["h100,bf16,1,1,1,1"], ["--hold-out=table"], ["every series"]),
        (
            EXCHANGE,
            ["a,x,deepep,normal,1,8,8,8,1,8,,,fp8,1,1"],
            ["--library=deepep"],
            ["--topology"],
        ),
    ],
)
def test_what_cannot_be_fitted_is_refused(switchyard, header, rows, options, words):
    table = write_table(switchyard, header, rows)
    assert_says(switchyard.refused("calibrate", table, "-o", "f.toml", *options), *words)
    assert not (switchyard.folder / "f.toml").exists()
