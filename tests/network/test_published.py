"""Calibration on published measurements, where a copy of them lies beside the checkout."""

import statistics
from pathlib import Path

import pytest
import tomli
import validate
from driving import output_of
from harness import PROGRAM

DATA = Path(__file__).resolve().parents[3] / "shared/data/alltoall.csv"
pytestmark = pytest.mark.skipif(not DATA.exists(), reason="the published measurements are missing")


@pytest.mark.parametrize("trial", [validate.TRIALS[0], validate.TRIALS[5], validate.TRIALS[7]])
def test_smaller_runs_predict_the_largest_within_a_tenth(trial, tmp_path):
    points = validate.Study(PROGRAM, tmp_path).calibrate(DATA, trial)
    errors = [abs(p["left_out_error"]) for p in points if p["left_out_error"] is not None]
    assert statistics.median(errors) <= 0.10


@pytest.mark.parametrize("machine", validate.SHIPPED)
def test_a_shipped_calibration_is_what_the_measurements_give(machine, tmp_path):
    trial = validate.Trial(machine, validate.SHIPPED[machine], [])
    validate.Study(PROGRAM, tmp_path).calibrate(DATA, trial)
    fitted = tomli.loads((tmp_path / "fitted.toml").read_text())
    shipped = tomli.loads(output_of(PROGRAM, "list", machine))
    assert shipped["calibration"]["runs"] == fitted["calibration"]["runs"]
    for ours, theirs in zip(shipped["tier"], fitted["tier"], strict=True):
        for key, default in {"latency": 0, "efficiency": 1, "message_cost": 0, "ramp": 0}.items():
            # Times are in µs. Another libm may move the optimum a little.
            kept, found = (float(str(tier.get(key, default)).split()[0]) for tier in (ours, theirs))
            assert kept == pytest.approx(found, rel=0.02), key
