"""The sampler that is fitted to a trace."""

import h5py
import numpy as np
import pytest
from fitted_sampler import errors, halves
from harness import CHECKOUT, PROGRAM, assert_bitwise_equal, assert_close, assert_says

FITTED = {"mode": "plan", "routing.source": "fitted", "capacity.factor": "dropless"}


def granite_loads():
    with h5py.File(CHECKOUT / "traces/granite.h5") as file:
        ids = file["expert_ids"][...]
    return np.array([np.bincount(layer.ravel()) for layer in ids.swapaxes(0, 1)]) / len(ids) * 4


@pytest.mark.slow
def test_half_of_the_shipped_trace_predicts_the_other(switchyard):
    found = errors(PROGRAM, *halves(CHECKOUT / "traces/granite.h5", switchyard.folder))
    for name, (_, replayed, error) in found.items():
        assert abs(error - replayed) < 0.02, name
        assert abs(error) < (0.1 if name.startswith("drops") else 0.05), name


@pytest.mark.parametrize(("experts", "k"), [(32, 8), (32, 1), (256, 8)])
def test_each_layer_keeps_its_skew_at_any_size(switchyard, experts, k):
    s = FITTED | {"model.experts": experts, "routing.top_k": k, "model.layers": 24, "devices": 256}
    s |= {"batch.tokens_per_device": 512, "batch.sequence_length": 8}
    result = switchyard.run(s)
    assert ("under top-8 are kept for top-1" in result.attrs["notes"]) == (k == 1)
    demand = result["routing/demand"][0]
    loads, expected = demand / demand.mean(), granite_loads()
    if experts != 32:
        loads, expected = np.sort(loads), np.sort(expected).repeat(experts // 32, 1)
    assert_close(loads, expected, 0.05)


def test_it_learns_documents_and_experts_that_come_together(switchyard):
    # Tokens choose (0, 1) or (2, 3). A document's share of the first is uniform, so two of its
    # tokens are alike with a correlation of 1/3, and that share has a variance of 1/12.
    draw = np.random.default_rng(0)
    second = (draw.random((400, 100)) < draw.random((400, 1))).ravel()
    with h5py.File(switchyard.folder / "own.h5", "w") as file:
        file["expert_ids"] = 2 * second[:, None, None] + np.arange(2)
        file["document"] = np.arange(len(second)) // 100
    s = FITTED | {
        "routing.trace": "own.h5",
        "model.experts": 4,
        "routing.top_k": 2,
        "devices": 1024,
    }
    ids = switchyard.run(s | {"batch.tokens_per_device": 100, "record.trace": True})[
        "trace/expert_ids"
    ]
    assert {tuple(pair) for pair in np.sort(ids[0, 0]).tolist()} == {(0, 1), (2, 3)}
    assert_close((ids[0, 0, :, 0] // 2).reshape(-1, 100).mean(1).var(), 1 / 12 + 1 / 600, 0.15)


def test_documents_of_three_kinds_stand_in_for_domains_and_alike_ones_do_not(switchyard):
    def settings(experts):
        with h5py.File(switchyard.folder / "own.h5", "w") as file:
            file["expert_ids"] = experts.reshape(-1, 1, 1)
            file["document"] = np.arange(experts.size) // 64
        s = FITTED | {"routing.trace": "own.h5", "model.experts": 6, "routing.top_k": 1}
        return s | {"devices": 48, "batch.tokens_per_device": 64, "routing.drift_steps": 5}

    draw = np.random.default_rng(0)
    kinds = 2 * (np.arange(24) % 3)[:, None] + draw.integers(2, size=(24, 64))
    result = switchyard.run(settings(kinds) | {"record.trace": True})
    assert "similar documents stand in" in result.attrs["notes"]
    drawn = result["trace/expert_ids"][0, 0].reshape(48, 64)
    assert {frozenset(row) for row in drawn.tolist()} == set(
        map(frozenset, [(0, 1), (2, 3), (4, 5)])
    )
    alike = switchyard.experiment(settings(draw.integers(6, size=(24, 64))))
    assert_says(switchyard.refused("run", alike), "token_domain")


def test_counts_give_the_loads_under_a_group_limit(switchyard):
    counts = np.random.default_rng(1).uniform(1, 3, (2, 64))
    np.savetxt(switchyard.folder / "counts.csv", np.round(1000 * counts), "%d", ",")
    switchyard("import", "counts.csv", "-o", "counts.h5")
    s = FITTED | {
        "routing.trace": "counts.h5",
        "model.experts": None,
        "routing.top_k": 6,
        "devices": 512,
    }
    s |= {"routing.expert_groups": 8, "routing.groups_kept": 3, "record.trace": True}
    result = switchyard.run(s | {"batch.tokens_per_device": 256, "batch.sequence_length": 4})
    ids = np.sort(result["trace/expert_ids"][0])
    assert np.diff(ids).min() > 0
    assert (np.diff(ids // 8) > 0).sum(-1).max() == 2
    demand = result["routing/demand"][0]
    assert_close(demand / demand.mean(), counts / counts.mean(1, keepdims=True), 0.08)


def test_a_drifting_mix_moves_the_loads_slowly_and_repays_moving_experts(switchyard):
    s = FITTED | {
        "model.experts": 32,
        "routing.top_k": 8,
        "model.layers": 6,
        "devices": 8,
        "steps": 81,
    }
    s |= {"batch.tokens_per_device": 2048, "batch.sequence_length": 16}
    drifting = s | {"routing.drift_steps": 20}
    still, moving = switchyard.run(s), switchyard.run(drifting)

    def change(result, steps):
        return np.abs(result["routing/demand"][steps:] - result["routing/demand"][:-steps]).mean()

    assert change(still, 40) < 1.2 * change(still, 1)
    assert change(moving, 40) > 2 * change(moving, 1)
    placed = drifting | {"placement.policy": "optimized", "placement.objective": "load"}
    once, often = (
        switchyard.run(placed | {"placement.every": n})["routing/busiest_load"] for n in (0, 2)
    )
    assert often.mean() < once.mean()
    assert_bitwise_equal(switchyard.run(drifting | {"steps": 3}, ranks=3), moving, steps=3)
