"""The shipped constants, where the published measurements lie beside the checkout."""

import statistics

import fit
import pytest
import tomli
import validate
from driving import output_of
from harness import PROGRAM


def numbers(table, prefix=""):
    for key, value in table.items():
        if isinstance(value, dict):
            yield from numbers(value, f"{prefix}{key}.")
        elif isinstance(value, int | float) or (isinstance(value, str) and value[:1].isdigit()):
            yield prefix + key, float(value.split()[0] if isinstance(value, str) else value)


def assert_shipped(name, fitted):
    shipped = dict(numbers(tomli.loads(output_of(PROGRAM, "list", name))))
    # Another libm may move the optimum a little.
    assert shipped == pytest.approx(dict(numbers(tomli.loads(fitted))), rel=0.05)
    assert shipped


def assert_within(points, most):
    errors = [abs(p["left_out_error"]) for p in points]
    assert statistics.median(errors) <= most
    assert 0.7 <= statistics.mean(p["left_out_in_range"] for p in points) <= 0.9


@pytest.mark.slow
def test_kernels_are_what_the_measurements_give_and_predict_shapes_left_out(published):
    points = []
    for name in fit.DEVICES:
        text, own = published.device(name)
        assert_shipped(f"{name}-kernels", text)
        points += own
    for family, most in zip(validate.FAMILIES, (0.07, 0.05, 0.07, 0.10), strict=False):
        assert_within(validate.of_family(points, family), most)


@pytest.mark.parametrize("names", [["nccl"], ["deepep", "deepep-low-latency"]])
def test_libraries_are_what_the_measurements_give_and_predict_jobs_left_out(published, names):
    points = []
    for name in names:
        text, own = published.library(name)
        assert_shipped(name, text)
        points += own
    assert_within(points, 0.10)
