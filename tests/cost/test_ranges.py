"""The range of a step, and rankings."""

import json
from math import exp, hypot, log, sqrt

import numpy as np
import pytest
import tables
from harness import assert_close, assert_says

PLAN = {"mode": "plan", "routing.source": "zipf", "model.d_model": 2048, "model.d_ff": 2048}
PLAN |= {"batch.tokens_per_device": 1024, "topology": "dgx-h100", "devices": 16}
PLAN |= {"model.experts": 32}


def budget(result, whole=""):
    """Each source's seconds, and its spread below and above."""
    spread = result[f"modelled/{whole}range_spread"][0]
    return result[f"modelled/{whole}range_seconds"][0], spread[:, 0], spread[:, 1]


def effects(result, whole=""):
    seconds, below, above = budget(result, whole)
    share = seconds / seconds.sum()
    return -np.log1p(share * np.expm1(-below)), np.log1p(share * np.expm1(above))


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"execute.backward": True, "parallel.expert": 8, "whole.micro_batches": 3},
        {"cost.kernels": "roofline", "topology": "tpu-v4-pod", "cost.random_delay": 0.1},
        {"exchange.library": "deepep", "cost.chunks": 2},
    ],
)
def test_a_steps_range_joins_those_of_its_independent_sources(switchyard, more):
    result = switchyard.run(PLAN | more)
    figures = switchyard.figures(result.path)
    for whole, own, name in (("", figures, "modelled_"), ("whole_", figures["modelled_whole"], "")):
        step = own[f"{name}step_seconds"]
        assert_close(budget(result, whole)[0].sum(), step, 1e-9)
        software = result["modelled/whole_software_spread"][0] if whole else 0
        down, up = (hypot(*side, software) for side in effects(result, whole))
        assert_close(own[f"{name}step_low_seconds"], step * exp(-down), 1e-9)
        assert_close(own[f"{name}step_high_seconds"], step * exp(up), 1e-9)
        assert down > 0 < up
    for kind in ("part", "phase"):
        low, value, high = (
            figures[f"modelled_{kind}_{end}seconds"] for end in ("low_", "", "high_")
        )
        assert all(low[name] <= value[name] <= high[name] for name in value)
    whole = figures["modelled_whole"]
    assert_close(
        whole["low_tokens_per_second"] * whole["step_high_seconds"],
        whole["tokens_per_second"] * whole["step_seconds"],
        1e-9,
    )


@pytest.mark.parametrize(("backward", "spread"), [(False, 0.1), (True, hypot(0.1, 0.1))])
def test_the_experts_have_their_kernels_spread_and_more_backward(switchyard, backward, spread):
    switchyard.write("machine.toml", tables.MACHINE)
    settings = PLAN | {"topology": "machine.toml", "devices": 1, "execute.backward": backward}
    seconds, below, above = budget(switchyard.run(settings))
    assert_close([below[0], above[0]], [spread, spread], 1e-9)
    assert seconds[2:].tolist() == [0, 0, 0]


def test_the_rooflines_range_takes_in_that_of_the_fitted_kernels(switchyard):
    settings = PLAN | {"devices": 1, "batch.tokens_per_device": 4}
    fitted, roofline = (
        switchyard.figures(switchyard.run(settings | {"cost.kernels": name}).path)
        for name in ("fitted", "roofline")
    )
    assert roofline["modelled_step_seconds"] < fitted["modelled_step_low_seconds"]
    assert roofline["modelled_step_high_seconds"] > fitted["modelled_step_seconds"]


def ranking(switchyard, *changes):
    results = [switchyard.run(PLAN | change) for change in changes]
    return results, json.loads(switchyard("show", "--ranking", *(r.path for r in results)).stdout)


def test_shared_errors_cancel_in_a_ranking(switchyard):
    # The first two differ only by a shared expert, and their own ranges overlap.
    changes = [{}, {"model.shared_experts": 1}, {"topology": "dgx-a100"}]
    (first, second, _), ranks = ranking(switchyard, *changes)
    a, b = (switchyard.figures(result.path) for result in (first, second))
    assert a["modelled_step_high_seconds"] > b["modelled_step_low_seconds"]
    assert [rank["told_apart"] for rank in ranks] == [False, True, True]

    x, y = (np.mean(effects(result), 0) for result in (first, second))
    times = [budget(result)[0] for result in (first, second)]
    variance = sum(
        u * u + v * v - 2 * u * v / (1 + abs(log(s / t)) / length)
        for u, v, s, t, length in zip(x, y, *times, [0.2, 0.2, 0.2, 0.7, 0.7], strict=True)
        if s > 0
    )
    assert_close(
        log(ranks[1]["high"] / ranks[1]["modelled_step_over_fastest"]), sqrt(variance), 1e-6
    )


def test_two_libraries_share_no_error_and_a_tie_is_said_everywhere(switchyard):
    changes = [{"exchange.library": name} for name in ("deepep", "hybrid-ep")]
    results, ranks = ranking(switchyard, *changes)
    assert [rank["told_apart"] for rank in ranks] == [False, False]
    files = [result.path for result in results]
    assert_says(switchyard("show", *files).stdout, "80% range", "fastest", "= 1.", "cannot be told")
    switchyard("report", *files, "-o", "r.html")
    page = (switchyard.folder / "r.html").read_text()
    tie = "too large to tell it from the one with exchange.library = hybrid-ep"
    assert_says(page, tie, "a bar on a time is its 80% range")


def test_advice_has_ranges_and_keeps_to_its_librarys_route(switchyard):
    words = ["advise", "--model=olmoe", "--topology=dgx-h100", "--devices=16", "--inference"]
    words += ["--set=batch.tokens_per_device=64", "--set=exchange.library=deepep"]
    advice = json.loads(switchyard(*words, "--json").stdout)
    assert advice["low_gain"] <= advice["gain"] <= advice["high_gain"]
    assert advice["trials"][0]["told_apart_from_best"] is False
    for trial in advice["trials"]:
        low, step, high = (trial[f"modelled_whole_step_{e}seconds"] for e in ("low_", "", "high_"))
        assert low < step < high
        assert trial["settings"]["exchange.dispatch_format"] == "per-device"
