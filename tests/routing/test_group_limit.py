"""Samplers under group-limited routing."""

import h5py
import numpy as np
import pytest
from harness import assert_says

V3 = dict.fromkeys(["model.d_model", "model.d_ff", "model.experts"])
V3 |= {"mode": "plan", "model.preset": "deepseek-v3", "model.layers": 1, "record.trace": True}
V3 |= {"capacity.factor": "dropless", "batch.tokens_per_device": 1024}


def groups_a_token(ids):
    return np.array([len(set(row)) for row in ids // 32])


def choices(switchyard, settings):
    return switchyard.run(V3 | settings)["trace/expert_ids"][0, 0]


@pytest.mark.parametrize("source", ["uniform", "zipf", "domains", "trace"])
def test_a_token_keeps_to_the_models_groups(switchyard, source):
    with h5py.File(switchyard.folder / "t.h5", "w") as file:
        file["counts"] = np.random.default_rng(0).lognormal(size=(1, 1, 256))
    s = {"routing.source": source, "routing.trace": "t.h5"}
    ids = choices(switchyard, s)
    assert groups_a_token(ids).max() == 4
    assert np.all(np.diff(np.sort(ids)) > 0)
    assert groups_a_token(choices(switchyard, s | {"routing.expert_groups": 1})).max() > 6


def test_uniform_choices_reach_as_many_groups_as_a_gates_on_random_scores(switchyard):
    scores = np.random.default_rng(0).random((20000, 8, 32))
    worst = np.argsort(np.sort(scores)[:, :, -2:].sum(axis=2))[:, :4]
    scores[np.arange(20000)[:, None], worst] = 0
    expected = groups_a_token(np.argsort(scores.reshape(-1, 256))[:, -8:]).mean()
    got = groups_a_token(choices(switchyard, {"routing.source": "uniform"})).mean()
    assert got == pytest.approx(expected, 0.01)


def test_the_steepest_law_still_fills_a_token_from_one_group(switchyard):
    s = {"routing.source": "zipf", "routing.exponent": 16, "routing.groups_kept": 1}
    ids = choices(switchyard, s | {"batch.tokens_per_device": 16})
    assert groups_a_token(ids).max() == 1
    assert np.all(np.diff(np.sort(ids)) > 0)


def test_groups_that_do_not_fit_the_given_sizes_are_left_out_with_a_note(switchyard):
    result = switchyard.run(V3 | {"routing.source": "uniform", "model.experts": 12})
    assert_says(result.attrs["notes"], "8 expert groups do not fit top 8 of 12")
