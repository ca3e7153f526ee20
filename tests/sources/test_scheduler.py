"""The scheduler that sends each sequence to the node of its experts."""

import numpy as np
import pytest
from harness import assert_bitwise_equal, assert_close, assert_equal, assert_says
from language import assert_same_training, checkpoint_of

import released

SCHEDULED = {"batch.scheduler": "affinity", "capacity.factor": "dropless"}


def sequences(switchyard, experts):
    """Each sequence is two tokens that choose one expert. Node 0 has experts 0 to 3."""
    s = switchyard.trace(np.repeat(experts, 2, axis=1)[..., None])
    return s | SCHEDULED | {"batch.sequence_length": 2, "topology": switchyard.topology([2, 2])}


def rows_between_nodes(result):
    return result.first("traffic/tier_bytes")[2] // 32


def test_an_even_mix_needs_no_network(switchyard):
    s = sequences(switchyard, [[7, 6], [5, 0], [1, 2], [3, 4]])
    assert rows_between_nodes(switchyard.run(s | {"batch.scheduler": "none"})) == 12
    result = switchyard.run(s)
    assert rows_between_nodes(result) == 0
    assert_equal(result.first("routing/kept"), [2] * 8)
    assert_bitwise_equal(switchyard.run(s, ranks=3), result)


@pytest.mark.parametrize(
    ("imbalance", "kept", "left_behind"), [(0, 6, 12), (0.2, 5, 8), (0.5, 4, 4), (1, 3, 0)]
)
def test_a_node_takes_no_more_than_the_limit(switchyard, imbalance, kept, left_behind):
    # All want node 0, which may have ⌊(1 + imbalance) × 2 × kept⌋ = 12 of the 4 × kept.
    result = switchyard.run(
        sequences(switchyard, np.zeros((4, 6), int)) | {"batch.imbalance": imbalance}
    )
    assert result.first("routing/tokens") == 4 * kept * 2
    assert rows_between_nodes(result) == 2 * left_behind


def test_the_room_for_imbalance_skips_no_text(switchyard, tiny):
    # The trace has 4 × 4 sequences, and no more.
    s = sequences(switchyard, np.arange(16).reshape(4, 4) // 2)
    s |= {"batch.tokens_per_device": 10, "batch.imbalance": 0.25, "capacity.factor": 9}
    result = switchyard.run(s)
    assert_equal(result.first("routing/demand"), [4] * 8)
    assert "slots of the fullest, up to 1.25 times" in result.attrs["notes"]

    tiny |= {"topology": switchyard.topology([2, 2]), "capacity.factor": "dropless"}
    roomy = {"batch.imbalance": 1, "batch.tokens_per_device": 2 * tiny["batch.tokens_per_device"]}
    plain, moved = switchyard.run(tiny), switchyard.run(tiny | SCHEDULED | roomy)
    assert_close(moved["train/loss"][0], plain["train/loss"][0], 1e-6)


def test_a_model_keeps_its_loss_and_sends_less(switchyard, tiny):
    tiny |= {
        "topology": switchyard.topology([2, 2]),
        "routing.pool": 2,
        "model.experts": 8,
        "model.layers": 1,
    }
    plain, moved = (
        switchyard.run(tiny),
        switchyard.run(tiny | SCHEDULED | {"balance.weight": 0.01}, ranks=2),
    )
    assert_close(moved["train/loss"][0], plain["train/loss"][0], 1e-6)
    assert_equal(moved["routing/demand"][0], plain["routing/demand"][0])
    uneven = tiny | SCHEDULED | {"batch.imbalance": 1, "train.micro_batches": 2}
    assert_same_training(switchyard.run(uneven, ranks=3), switchyard.run(uneven))

    s = {
        key: tiny[key]
        for key in tiny
        if key.startswith(("batch.", "topology", "routing.", "steps"))
    }
    s |= released.CLEARED | {
        "routing.checkpoint": str(checkpoint_of(plain)),
        "mode": "infer",
        "capacity.factor": "dropless",
    }
    before, after = switchyard.run(s), switchyard.run(s | SCHEDULED)
    assert_close(after["infer/loss"], before["infer/loss"], 1e-6)
    assert (
        after["traffic/tier_bytes"][..., 2].sum() < 0.8 * before["traffic/tier_bytes"][..., 2].sum()
    )
    assert_bitwise_equal(
        switchyard.run(s | SCHEDULED | {"mode": "plan"}, ranks=3), after, ("routing", "traffic")
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({}, "documents that favour"),
        ({"routing.source": "domains", "batch.imbalance": 0.1}, "no whole sequence"),
    ],
)
def test_what_it_cannot_move_is_refused(switchyard, change, words):
    assert_says(switchyard.refused("run", switchyard.experiment(SCHEDULED | change)), words)
