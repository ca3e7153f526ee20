"""What a server's buffers hold where no router wrote: zeros, and the last values."""

import numpy as np
import pytest
from capture_files import choices, config, imported, json_lines, refusal, saved, with_dense
from harness import assert_equal, assert_says

TOP_1 = choices(400, top_k=1)
TOP_2 = choices(400)


@pytest.mark.parametrize("fill", [0, -1])
@pytest.mark.parametrize(
    ("keys", "dense"),
    [
        ({}, (0, 0)),
        ({"num_hidden_layers": 6, "mlp_only_layers": [], "decoder_sparse_step": 2}, (0, 1, 2)),
        ({"mlp_only_layers": [1, 4]}, (1, 3)),
        ({}, (3, 3)),  # the MoE layers first
        (None, (0, 0)),
    ],
)
def test_dense_layers_of_top_1_are_left_out(switchyard, keys, dense, fill):
    flags = [] if keys is None else [config(switchyard, num_experts_per_tok=1, **keys)]
    trace, said = imported(switchyard, saved(switchyard, with_dense(TOP_1, dense, fill)), *flags)
    assert_equal(trace["expert_ids"], TOP_1)
    assert_says(said, "left out as dense")


def test_even_top_1_routing_drops_nothing(switchyard):
    even = (np.arange(512)[:, None, None] + np.arange(3)[:, None]) % 8
    flag = config(switchyard, num_experts_per_tok=1)
    imported(switchyard, saved(switchyard, with_dense(even)), flag)
    settings = {"routing.source": "trace", "routing.trace": "t.h5", "routing.top_k": 1}
    run = switchyard.run(settings | {"model.experts": 8, "capacity.factor": 1.0})
    assert_equal(run["routing/kept"], run["routing/demand"])
    assert_equal(run["routing/demand"][0], np.full((3, 8), 16))


@pytest.mark.parametrize("by", ["config", "flag", "weights"])
def test_a_layer_that_really_chose_expert_0_stays(switchyard, by):
    ids = TOP_1.copy()
    ids[:, 1] = 0
    if by == "config":
        arguments = saved(switchyard, with_dense(ids)), config(switchyard, num_experts_per_tok=1)
    elif by == "flag":
        arguments = saved(switchyard, ids), "--dense-layers=none"
    else:
        records = ({"experts": t.tolist(), "weights": [[0.5]] * 3} for t in ids)
        arguments = (switchyard.write("log", json_lines(records)),)
    assert_equal(imported(switchyard, *arguments)[0]["expert_ids"], ids)


def test_a_capture_that_contradicts_the_config_or_is_empty_is_refused(switchyard):
    name = saved(switchyard, choices(50, layers=5))
    assert_says(refusal(switchyard, name, config(switchyard)), "layer 0 has routing", "--config")
    assert_says(refusal(switchyard, name, "--dense-layers=5"), "only 5 layers")
    name = saved(switchyard, np.zeros((50, 5, 1), int))
    assert_says(refusal(switchyard, name, config(switchyard, num_experts_per_tok=1)), "no routing")


def test_a_layer_that_was_not_captured_is_not_called_dense(switchyard):
    name = saved(switchyard, with_dense(TOP_2[:, :2], (0, 0, 2)))
    trace, said = imported(switchyard, name, config(switchyard))
    assert_equal(trace["expert_ids"], TOP_2[:, :2])
    assert_says(said, "not dense: the layers 4", "3 MoE layers, but the trace 2")


@pytest.mark.parametrize("ids", [TOP_2, choices(400, layers=6, top_k=1)], ids=["top 2", "top 1"])
@pytest.mark.parametrize("at", [[0] * 100, [400] * 100, range(0, 400, 4)])
def test_tokens_that_were_never_captured_are_left_out(switchyard, ids, at):
    trace, said = imported(switchyard, saved(switchyard, np.insert(with_dense(ids), at, 0, axis=0)))
    assert_equal(trace["expert_ids"], ids)
    assert_says(said, "100 of 500 tokens hold only zeros")


@pytest.mark.parametrize("alike", [False, True])
def test_a_hot_expert_0_is_not_taken_for_a_gap(switchyard, alike):
    hot = np.where(np.random.default_rng(1).random(TOP_1.shape) < 0.6, 0, TOP_1)
    hot = hot[:, [0, 0, 0]] if alike else hot
    assert_equal(imported(switchyard, saved(switchyard, hot))[0]["expert_ids"], hot)


def test_zeros_in_one_layer_of_a_token_are_padding(switchyard):
    ids = TOP_2.copy()
    ids[5:9, 1] = 0
    trace, said = imported(switchyard, saved(switchyard, ids))
    ids[5:9, 1] = -1
    assert_equal(trace["expert_ids"], ids)
    assert_says(said, "in 4 places")


def test_logits_that_are_zeros_are_left_out(switchyard):
    logits = np.random.default_rng(0).normal(size=(40, 2, 8)).astype("f4")
    name = saved(switchyard, np.insert(with_dense(logits), [7, 7, 40], 0, axis=0))
    assert_equal(imported(switchyard, name)[0]["router_logits"], logits)


@pytest.mark.parametrize("at", [20, 200, 400])
def test_a_stuck_capture_is_noted_and_can_be_cut(switchyard, at):
    name = saved(switchyard, np.insert(TOP_2, [at] * 100, [[1, 2]] * 3, axis=0))
    trace, said = imported(switchyard, name)
    assert len(trace["expert_ids"]) == 500
    assert_says(said, "100 of 500 tokens are identical", f"token {at} of a.npy", "--skip-repeats")
    assert_equal(imported(switchyard, name, "--skip-repeats")[0]["expert_ids"], TOP_2)


def test_other_repeats_are_noted(switchyard):
    ids = TOP_2.copy()
    ids[1::2] = ids[1]
    assert_says(imported(switchyard, saved(switchyard, ids))[1], "200 of 400 tokens are identical")
    ids = TOP_2.copy()
    ids[100:, 2] = [4, 5]
    assert_says(
        imported(switchyard, saved(switchyard, ids))[1], "layers 2, as when a capture sticks"
    )
    twins = [saved(switchyard, TOP_2, name) for name in ("a.npy", "b.npy")]
    assert_says(imported(switchyard, *twins)[1], "comes again in 1 file")


@pytest.mark.parametrize("ids", [TOP_2, TOP_1, TOP_1[:, :1]], ids=["top 2", "top 1", "one layer"])
def test_ordinary_routing_has_no_note(switchyard, ids):
    assert "Note" not in imported(switchyard, saved(switchyard, ids), "--experts=8")[1]


def test_many_logs_share_their_notes_and_need_few_open_files(switchyard):
    names = []
    for i in range(200):
        rows = [[6, 7]] * (32 + i // 6) + [[i % 6, 7]]
        records = [{"type": "meta"}] + [{"layer": 3, "topk_ids": row, "t": i} for row in rows]
        names.append(switchyard.write(f"{i}.jsonl", json_lines(records)).name)
    flags = "--experts=8", "--skip-warmup"
    trace, said = imported(switchyard, *names, *flags, wrapper=["prlimit", "--nofile=64"])
    assert_equal(trace["expert_ids"][:, 0, 0], np.arange(200) % 6)
    # An unread field, a record without experts, the layer's number, and the warm-up.
    assert said.count("Note") == said.count("likewise in 199 more") == 4
