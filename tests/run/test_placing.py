"""Replicas, the policy `optimized` and placing again, inside runs."""

import json

import numpy as np
import pytest
from harness import ROW, assert_bitwise_equal, assert_close, assert_equal, assert_says
from language import arrays, assert_same_training, checkpoint_of

AGAIN = {"placement.slots": 12, "placement.every": 2}
GROUPS = ("routing", "traffic", "execute", "placement", "modelled")


@pytest.mark.parametrize("mode", ["plan", "execute"])
@pytest.mark.parametrize(
    ("replica", "rows"),
    [
        ("even", [[4, 4, 4, 0]] * 4),
        ("near", [[12, 0, 0, 0], [0, 12, 0, 0], [0, 0, 12, 0], [0, 0, 12, 0]]),
    ],
)
def test_a_device_deals_to_all_replicas_or_the_nearest(switchyard, mode, replica, rows):
    switchyard.write("p.json", json.dumps({"devices": 4, "phy2log": [[0, 0, 0, 1]]}))
    s = switchyard.trace(np.zeros((4, 12, 1), int)) | {"topology": switchyard.topology([2, 2])}
    s |= {"mode": mode, "model.experts": 2, "capacity.factor": "dropless"}
    s |= {"placement.policy": "file", "placement.file": "p.json", "placement.replica": replica}
    assert_equal(switchyard.run(s, ranks=2).first("traffic/matrix"), ROW * np.array(rows))


@pytest.mark.parametrize(
    "change",
    [
        {"mode": "plan", "routing.source": "zipf", "exchange.wire": "per-device", "devices": 8},
        {"execute.backward": True, "placement.replica": "near", "capacity.scope": "expert"},
    ],
    ids=["plan", "execute"],
)
def test_ranks_and_resuming_change_no_placement(switchyard, change):
    s = AGAIN | {"placement.policy": "optimized", "placement.group_size": 4, "steps": 7}
    s |= {"model.layers": 2, "routing.top_k": 2, "topology": switchyard.topology([2, 4])} | change
    whole = switchyard.run(s)
    assert whole["placement/moved_bytes"].sum() > 0
    for steps, ranks in ((3, 3), (4, 1), (7, 2)):
        parts = switchyard.run(s | {"steps": steps}, "--resume", output="parts.h5", ranks=ranks)
    assert_bitwise_equal(parts, whole, GROUPS)


def test_placement_changes_no_output(switchyard):
    s = {"steps": 5, "routing.top_k": 2, "model.layers": 2}
    moving = switchyard.run(s | AGAIN | {"placement.replica": "near"})
    assert_equal(moving["execute/checksum"], switchyard.run(s)["execute/checksum"])
    warm = moving["placement/moved_bytes"][1:].sum(axis=1) == 0
    expected = moving["measured/step_seconds"][1:][warm].mean()
    assert not warm.all()
    assert switchyard.figures(moving.path)["measured_step_seconds"] == pytest.approx(expected)


def test_moving_experts_costs_their_bytes_on_the_links(switchyard):
    # Experts 0 and 1 share device 0 and all tokens, so one of them is swapped with an idle one.
    s = switchyard.trace([[[0], [1]] * 8] * 2) | {"topology": switchyard.topology([2])}
    s |= {"mode": "plan", "model.experts": 4, "steps": 5, "routing.repeat": True}
    result = switchyard.run(s | {"placement.every": 2, "capacity.factor": "dropless"})
    expert = 2 * 16 * 24 * 2  # bytes
    assert_equal(result["routing/busiest_load"][:, 0], [32, 32, 16, 16, 16])
    assert_equal(result["placement/moved_bytes"][:, 0], [0, 0, 2 * expert, 0, 0])
    expected = np.array([0, 0, expert / 10e9, 0, 0])  # each link carries one
    assert_close(result["modelled/part_seconds"][:, -1], expected, 1e-12)
    seconds = result["modelled/step_seconds"]
    assert seconds[2] - seconds[3] == pytest.approx(expected[2])
    assert_close(result["modelled/seconds"].sum(axis=(1, 3)).max(axis=1), seconds, 1e-12)
    assert_equal(result["placement/history"][0], result["placement/expert"])
    assert_equal(result["placement/history"][1], result["placement/history"][2])


@pytest.mark.parametrize("optimizer", ["adamw", "adafactor"])
def test_experts_move_in_training_with_their_optimisers_state(switchyard, tiny, optimizer):
    tiny |= {"steps": 6, "train.optimizer": optimizer, "balance.method": "bias"}
    moving = tiny | AGAIN | {"placement.policy": "optimized", "placement.replica": "near"}
    whole, still = switchyard.run(moving), switchyard.run(tiny)
    assert whole["placement/moved_bytes"][[2, 4]].sum(axis=1).min() > 0
    # Replicas add their gradients in another order, and change nothing else.
    assert_close(whole["train/loss"], still["train/loss"], 1e-5)
    expected = arrays(checkpoint_of(still))
    for name, values in arrays(checkpoint_of(whole)).items():
        assert_close(values, expected[name], 1e-3, name)
    switchyard.run(moving | {"steps": 3}, output="parts.h5", ranks=3)
    parts = switchyard.run(moving, "--resume", output="parts.h5", ranks=4)
    assert_same_training(parts, whole)
    assert_equal(parts["placement/history"], whole["placement/history"])


def test_the_policy_is_fitted_to_other_batches_than_the_runs(switchyard):
    # The run's one step loads experts 0 and 2; the trace's last four load 0 and 1.
    choices = np.array([[0, 2] * 8] + [[0, 1] * 8] * 4).reshape(2, -1, 1)
    s = switchyard.trace(choices) | {"batch.tokens_per_device": 8, "model.experts": 4}
    s |= {"mode": "plan", "placement.policy": "optimized", "placement.objective": "load"}
    result = switchyard.run(s)
    assert all(len({0, 1} & set(device)) == 1 for device in result["placement/expert"][0])
    assert "also replays" not in result.attrs["notes"]
    assert "also replays" in switchyard.run(s | {"steps": 2}).attrs["notes"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"placement.slots": 10}, "12 would do"),
        ({"placement.slots": 12, "capacity.scope": "device"}, "no replicas"),
    ],
)
def test_slots_that_cannot_be_used_are_refused(switchyard, change, words):
    name = switchyard.experiment({"placement.policy": "optimized"} | change)
    assert_says(switchyard.refused("run", name), words)
