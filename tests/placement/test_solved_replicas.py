"""Replicas that share each batch by a solver."""

import json
from itertools import combinations

import numpy as np
import pytest
from harness import assert_bitwise_equal, assert_close, assert_equal, assert_says


def least_busiest(table, kept):
    """By Hall's theorem: some devices must serve all the experts that only they hold."""
    holders = [{d for d, held in enumerate(table) if e in held} for e in range(len(kept))]
    sets = [
        set(some) for n in range(1, len(table) + 1) for some in combinations(range(len(table)), n)
    ]
    return max(
        -(-sum(n for n, own in zip(kept, holders, strict=True) if own <= some) // len(some))
        for some in sets
    )


def replicated(switchyard, seed):
    draw = np.random.default_rng(seed)
    table = np.r_[draw.permutation(12), draw.integers(12, size=6)].reshape(3, 6).T.tolist()
    switchyard.write(
        "p.json", json.dumps({"devices": len(table), "phy2log": [np.ravel(table).tolist()]})
    )
    s = {"placement.policy": "file", "placement.file": "p.json", "placement.replica": "solver"}
    s |= {
        "devices": 6,
        "model.experts": 12,
        "routing.top_k": 2,
        "routing.source": "zipf",
        "seed": seed,
    }
    return table, s | {"capacity.factor": "dropless", "steps": 6, "routing.exponent": seed / 4}


@pytest.mark.parametrize("seed", range(8))
def test_the_busiest_device_has_the_least_that_it_can(switchyard, seed):
    table, s = replicated(switchyard, seed)
    result = switchyard.run(s | {"mode": "plan"})
    expected = [least_busiest(table, kept) for kept in result["routing/kept"][:, 0]]
    assert_equal(result["routing/busiest_load"][:, 0], expected)
    assert_equal(result["routing/load"].sum(-1), result["routing/kept"].sum(-1))


def test_it_changes_no_output_and_no_bit_with_the_ranks(switchyard):
    _, s = replicated(switchyard, 3)
    s |= {"execute.backward": True, "record.tensors": True, "capacity.factor": 1.5}
    solved, even = switchyard.run(s), switchyard.run(s | {"placement.replica": "even"})
    assert_equal(solved["tensors/output"], even["tensors/output"])
    assert_close(solved["tensors/grad_w_in"], even["tensors/grad_w_in"], 1e-5)
    assert solved["routing/busiest_load"].sum() < even["routing/busiest_load"].sum()
    assert_bitwise_equal(switchyard.run(s, ranks=4), solved)
    assert_says(
        switchyard.refused("run", switchyard.experiment(s | {"exchange.wire": "padded"})),
        "every slot",
    )


def test_groups_that_straddle_ranks_are_solved_as_one(switchyard):
    s = {"mode": "plan", "routing.source": "zipf", "devices": 20, "parallel.expert": 4}
    s |= {"placement.policy": "optimized", "placement.slots": 12, "placement.replica": "solver"}
    assert_bitwise_equal(switchyard.run(s, ranks=3), switchyard.run(s))
