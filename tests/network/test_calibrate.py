"""`calibrate` on synthetic measurements, whose true parameters are known."""

import numpy as np
import pytest
from harness import assert_close, assert_says
from measurements import DATA_SHEET, FABRIC, NODE, SIZES, as_csv, calibrate, measure, true_seconds

from network import US, predict, write_topology


def assert_recovers(fit, tolerance, node=NODE, fabric=FABRIC):
    for keys in (node, fabric):
        for key in {"efficiency", "latency", "message_cost", "ramp"} & set(keys):
            got = fit["parameters"][f"{keys['name']}.{key}"]
            assert_close(got["value"], keys[key], tolerance, f"{keys['name']}.{key}")
            assert got["fitted"]


def assert_predicts(switchyard, tolerance, **machine):
    for size in (SIZES[0], SIZES[10], SIZES[-1]):
        got = predict(switchyard, "fitted.toml", size, "--devices", 512)
        assert_close(got["seconds"], true_seconds(512, size, **machine), tolerance, size)
        assert got["basis"] == "extrapolated"


def with_noise(rows, seed, outliers=0):
    """3% of noise, and so many points that took three times as long."""
    rng = np.random.default_rng(seed)
    factors = rng.lognormal(0, 0.03, len(rows))
    factors[rng.choice(len(rows), outliers, replace=False)] *= 3
    return [(*row[:3], row[3] * float(f)) for row, f in zip(rows, factors, strict=True)]


@pytest.mark.parametrize(
    "machine",
    [
        {},
        {"fabric": FABRIC | {"latency": 30 * US}},
        {"fabric": DATA_SHEET[1] | {"efficiency": 0.9, "latency": 20 * US}},
        {"node": NODE | {"ramp": 20 * US}, "fabric": FABRIC | {"ramp": 50 * US}},
    ],
)
def test_exact_measurements_give_back_their_parameters(switchyard, machine):
    fit = calibrate(switchyard, measure([8, 16, 32], **machine))
    assert_recovers(fit, 0.02, **machine)
    assert fit["fitted_worst_error"] < 0.01
    assert_predicts(switchyard, 0.02, **machine)
    assert predict(switchyard, "fitted.toml", "1MB", "--devices", 24)["basis"] == "calibrated"


@pytest.mark.parametrize(("seed", "outliers"), [(0, 0), (1, 4), (2, 4)])
def test_noise_and_outliers_hardly_move_the_fit(switchyard, seed, outliers):
    fit = calibrate(switchyard, with_noise(measure([8, 16, 32]), seed, outliers))
    assert_recovers(fit, 0.08)
    assert_predicts(switchyard, 0.08)
    assert 0.01 < fit["fitted_median_error"] < 0.035  # the noise's own is 0.674 · 3%


def test_the_errors_are_those_of_the_written_topology(switchyard):
    rows = with_noise(measure([8, 16, 32]), 3, 2)
    fit = calibrate(switchyard, rows)
    for point, (_, ranks, size, microseconds) in list(zip(fit["points"], rows, strict=True))[::5]:
        seconds = predict(switchyard, "fitted.toml", size, "--devices", ranks)["seconds"]
        assert_close(1 + point["fitted_error"], seconds / (microseconds * US), 1e-6)
    errors = np.abs([point["fitted_error"] for point in fit["points"]])
    assert_close(fit["fitted_median_error"], np.median(errors), 1e-9)
    assert_close(fit["fitted_worst_error"], errors.max(), 1e-9)


def twice_as_slow(rows):
    return [(*row[:3], 2 * row[3]) for row in rows]


def test_a_held_out_series_never_reaches_the_fit(switchyard):
    calibrate(switchyard, measure([8, 16, 32]))
    without = (switchyard.folder / "fitted.toml").read_text()
    rows = measure([8, 16, 32]) + twice_as_slow(measure([64]))
    fit = calibrate(switchyard, rows, "--hold-out", "*64")
    assert (switchyard.folder / "fitted.toml").read_text() == without
    held = [point for point in fit["points"] if point["ranks"] == 64]
    assert_close([point["left_out_error"] for point in held], np.full(len(SIZES), -0.5), 0.01)
    assert_close(fit["left_out_median_error"], 0.5, 0.01)


def test_the_largest_run_is_predicted_by_a_fit_without_it(switchyard):
    fit = calibrate(switchyard, measure([8, 16, 32]) + twice_as_slow(measure([64])))
    left_out = [point for point in fit["points"] if point["left_out_error"] is not None]
    assert [point["ranks"] for point in left_out] == [64] * len(SIZES)
    assert_close([point["left_out_error"] for point in left_out], np.full(len(SIZES), -0.5), 0.01)


def test_other_series_are_not_read(switchyard):
    rows = measure([8, 16, 32]) + [("other", *row[1:]) for row in twice_as_slow(measure([8, 16]))]
    fit = calibrate(switchyard, rows, "--series", "run*")
    assert len(fit["points"]) == 3 * len(SIZES)
    assert_recovers(fit, 0.01)


@pytest.mark.parametrize(
    ("rows", "determined", "undetermined"),
    [
        (measure([8]), ["node.efficiency"], ["fabric.efficiency", "fabric.message_cost"]),
        # Among one number of ranks, a latency and a cost for each message look the same.
        (
            measure([32]),
            ["fabric.efficiency"],
            ["fabric.latency", "fabric.message_cost", "node.efficiency"],
        ),
        (measure([8, 16, 64]), ["node.efficiency", "fabric.efficiency", "fabric.message_cost"], []),
        (
            [r for r in measure([16, 32]) if r[2] >= 2**29],
            ["fabric.efficiency"],
            ["fabric.latency"],
        ),
        (
            [r for r in measure([16, 32, 64]) if r[2] <= 2**15],
            ["fabric.message_cost"],
            ["fabric.efficiency"],
        ),
    ],
)
def test_it_says_what_the_data_leave_open(switchyard, rows, determined, undetermined):
    fit = calibrate(switchyard, with_noise(rows, 5))
    written = (switchyard.folder / "fitted.toml").read_text()
    for name in determined + undetermined:
        assert fit["parameters"][name]["determined"] == (name in determined), name
        assert (f'"{name}"' in written) == (name in undetermined), name


def test_a_fit_to_one_node_does_not_vouch_for_the_network(switchyard):
    calibrate(switchyard, measure([8]))
    assert predict(switchyard, "fitted.toml", "1MB", "--devices", 8)["basis"] == "calibrated"
    got = predict(switchyard, "fitted.toml", "1MB", "--devices", 8, "--per-node", 2)
    assert got["basis"] == "extrapolated"


def test_data_faster_than_the_data_sheet_raise_the_bandwidth(switchyard):
    fabric = FABRIC | {"efficiency": 1.7}
    calibrate(switchyard, measure([8, 16, 32], fabric=fabric))
    assert_predicts(switchyard, 0.02, fabric=fabric)


@pytest.mark.parametrize("column", ["gpus_per_node", "nodes", "hosts", None])
def test_runs_may_use_part_of_each_node(switchyard, column):
    text = f"ranks,bytes_per_rank,time_us,{column}\n"
    for _, ranks, size, time in measure([2, 8, 16], per_node=2):
        text += f"{ranks},{size},{time},{2 if column == 'gpus_per_node' else ranks // 2}\n"
    fit = calibrate(switchyard, {"pairs.csv": text}, *([] if column else ["--per-node", 2]))
    assert {point["per_node"] for point in fit["points"]} == {2}
    assert_recovers(fit, 0.02)


def test_it_prints_its_errors_and_never_overwrites(switchyard):
    switchyard.write("measured.csv", as_csv(measure([8])))
    command = ["calibrate", "measured.csv", "--topology", write_topology(switchyard, DATA_SHEET)]
    text = switchyard(*command, "-o", "new.toml").stdout
    assert_says(text, "run8", "left out", "node.efficiency", "0.800", "not determined")
    old = switchyard.write("old.toml", "mine")
    assert_says(switchyard.refused(*command, "-o", "old.toml"), "old.toml", "--force")
    assert old.read_text() == "mine"
    assert_says(switchyard.refused(*command, "-o", "x.toml", "--hold-out", "rum*"), "rum*")
    assert_says(switchyard.refused(*command, "-o", "x.toml", "--hold-out", "*"), "hold")
    assert not (switchyard.folder / "x.toml").exists()
