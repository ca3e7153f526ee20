"""Calibration on published measurements, where a copy of them lies beside the checkout."""

import statistics

import pytest
import validate


def left_out(points, least=0, most=float("inf")):
    errors = [p["left_out_error"] for p in points if least <= p["bytes_per_rank"] <= most]
    return statistics.median(abs(error) for error in errors if error is not None)


@pytest.mark.parametrize("trial", [validate.TRIALS[0], validate.TRIALS[5], validate.TRIALS[7]])
def test_smaller_runs_predict_the_largest_within_a_tenth(trial, published):
    assert left_out(validate.fit_links(published, trial)) <= 0.10


def test_the_protocol_that_8_gpus_show_explains_the_middle_sizes_of_64(published):
    assert left_out(validate.fit_links(published, validate.TRIALS[7]), 2**20, 2**26) <= 0.15
    assert 'small_message = "524288 B"' in (published.folder / "links.toml").read_text()
