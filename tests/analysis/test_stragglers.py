"""`show` tells a rank that is slow from one that has more work."""

import socket

import h5py
import numpy as np
import pytest
from harness import assert_close, assert_says


@pytest.fixture
def hot_expert_on_rank_0(switchyard):
    """Three devices with an expert each; expert 0 gets 6 of every 8 tokens."""
    s = switchyard.trace([[[0]] * 48 + [[1]] * 8 + [[2]] * 8] * 3)
    return s | {"model.experts": 3, "capacity.factor": "dropless", "routing.repeat": True}


def test_a_delayed_rank_is_found_beside_a_hot_expert(switchyard, hot_expert_on_rank_0):
    # The delay is thousands of times the work, and far above a busy scheduler's noise.
    s = hot_expert_on_rank_0 | {"steps": 6, "execute.delay": "300 ms", "execute.delay_rank": 2}
    result = switchyard.run(s, ranks=3)
    figures = switchyard.figures(result.path)
    assert figures["measured_slow_ranks"] == [2]
    assert figures["measured_more_work_ranks"] == [0]
    assert [rank["rows"] for rank in figures["measured_ranks"]] == pytest.approx([144, 24, 24])
    waits = [rank["wait_seconds"] for rank in figures["measured_ranks"]]
    assert waits[2] < min(waits[:2])

    # The others' wait for it is not booked as transfer.
    phases = figures["measured_phase_seconds"]
    assert phases["wait"] > phases["dispatch"] + phases["combine"]
    text = switchyard("show", result.path).stdout
    assert_says(text, f"rank 2 on {socket.gethostname()} is slow", "more work", "lost to waiting")


def with_expert_times(switchyard, settings, seconds):
    """What `show` makes of a run whose times, [step, rank], are replaced by known ones."""
    seconds = np.array(seconds, float)
    result = switchyard.run(settings | {"steps": len(seconds)}, ranks=3)
    slowest = seconds.max(axis=1)
    with h5py.File(result.path, "r+") as file:
        phases = list(file["measured/phase"].asstr())
        times = np.zeros(file["measured/seconds"].shape)
        times[:, 0, :, phases.index("experts")] = seconds
        times[:, 0, :, phases.index("wait")] = slowest[:, None] - seconds
        file["measured/seconds"][...] = times
        file["measured/step_seconds"][...] = slowest
    return switchyard.figures(result.path)


def test_more_work_at_the_same_pace_is_not_slow(switchyard, hot_expert_on_rank_0):
    # Six times the rows take six times as long. Step 0, where rank 1 lags, is warm-up.
    figures = with_expert_times(switchyard, hot_expert_on_rank_0, [[6, 99, 1]] + [[6, 1, 1]] * 4)
    assert figures["measured_slow_ranks"] == []
    assert figures["measured_more_work_ranks"] == [0]
    assert figures["measured_steps"] == 4
    assert_close(figures["measured_step_seconds"], 6, 1e-12)
    assert_close(figures["measured_wait_share"], 10 / 18, 1e-12)  # two ranks wait 5 s of 6
    assert_close([rank["seconds_per_row"] for rank in figures["measured_ranks"]], [1 / 24] * 3)


def test_a_slow_rank_is_found_though_it_is_not_the_last(switchyard, hot_expert_on_rank_0):
    figures = with_expert_times(switchyard, hot_expert_on_rank_0, [[6, 4, 1]] * 5)
    assert figures["measured_slow_ranks"] == [1]


def test_one_bad_step_does_not_make_a_rank_slow(switchyard, hot_expert_on_rank_0):
    seconds = [[6, 1, 1]] * 3 + [[6, 50, 1]] + [[6, 1, 1]] * 3
    assert with_expert_times(switchyard, hot_expert_on_rank_0, seconds)["measured_slow_ranks"] == []
