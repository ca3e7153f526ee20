"""The built-in rules outside training. tests/model/test_gradients.py has them inside it."""

import h5py
import model_oracle
import numpy as np
import pytest
import rules
from harness import assert_bitwise_equal, assert_close, assert_equal, assert_says
from language import arrays, assert_same_training, checkpoint_of

import released

RULES = ["expert-choice", "top-p", "hash", "sinkhorn"]
LAYER = {"routing.top_k": 2, "capacity.factor": "dropless", "record.tensors": True}


def logit_trace(switchyard, logits, **more):
    with h5py.File(switchyard.folder / "logits.h5", "w") as file:
        file["router_logits"] = np.float32(logits)[:, None]
        file.update(more)
    return {
        "routing.source": "trace",
        "routing.trace": "logits.h5",
        "routing.top_k": 2,
        "mode": "plan",
    }


@pytest.mark.parametrize("rule", ["expert-choice", "top-p", "sinkhorn"])
def test_a_layer_chooses_and_computes_as_the_reference(switchyard, rule):
    result = switchyard.run(LAYER | {"routing.rule": rule}, ranks=2)
    s, x = switchyard.figures(result.path)["settings"], result["tensors/input"]
    logits = np.float64(x) @ result["tensors/router"]
    scores = model_oracle.softmax(logits)
    parts = zip(np.split(logits, 4), np.split(scores, 4), strict=True)
    ids = np.concatenate([rules.select(s, z, p, p > 0) for z, p in parts])
    assert_equal(result["tensors/expert_ids"], ids)
    hidden = np.maximum(np.einsum("td,tkdf->tkf", x, result["tensors/w_in"][ids]), 0)
    weights = np.take_along_axis(scores, ids, 1) * (ids >= 0)
    expected = np.einsum("tk,tkf,tkfd->td", weights, hidden, result["tensors/w_out"][ids])
    assert_close(result["tensors/output"], expected, 1e-5)
    assert result.first("routing/tokens") == 128
    assert result.first("routing/unserved") == (ids[:, 0] < 0).sum()


@pytest.mark.parametrize("rule", RULES)
def test_any_ranks_threads_and_mode_give_the_same_bits(switchyard, corpus, rule):
    s = {
        "routing.rule": rule,
        "routing.top_k": 2,
        "devices": 6,
        "steps": 2,
        "execute.backward": True,
    }
    s |= {
        "batch.corpus": str(corpus),
        "topology": switchyard.topology([2, 3]),
        "routing.locality": 1,
    }
    s |= {
        "exchange.wire": "per-device",
        "exchange.algorithm": "hierarchical",
        "capacity.scope": "expert",
    }
    alone = switchyard.run(s, "--threads=3")
    assert_bitwise_equal(switchyard.run(s, ranks=4), alone)
    assert_bitwise_equal(
        switchyard.run(s | {"mode": "plan"}, ranks=3), alone, ("routing", "traffic", "balance")
    )


def test_expert_choice_fills_every_expert_and_its_trace_keeps_the_unserved(switchyard):
    s = {"routing.rule": "expert-choice", "batch.tokens_per_device": 30, "record.trace": True}
    run = switchyard.run(s | {"steps": 2})
    assert_equal(run["routing/kept"], np.full((2, 1, 8), 4 * 4))  # ⌈30 / 8⌉ from each device
    assert run["routing/unserved"].min() > 0
    assert "looks ahead" in run.attrs["notes"]
    switchyard("export", run.path, "--as=trace", "-o", "ragged.h5")
    s |= {"routing.rule": None, "routing.source": "trace", "routing.trace": "ragged.h5", "steps": 2}
    assert_bitwise_equal(switchyard.run(s), run, ("routing", "traffic", "execute"))


def test_a_traces_mask_tells_padding_from_a_token_without_an_expert(switchyard):
    ids = np.array([[[0, 1], [2, 3]], [[-1, -1], [4, -1]], [[-1, -1], [-1, -1]], [[5, -1], [5, 6]]])
    s = {"routing.source": "trace", "routing.trace": "own.h5", "devices": 1, "model.layers": 2}
    s |= {"batch.tokens_per_device": 4, "routing.top_k": 2, "capacity.factor": "dropless"}
    with h5py.File(switchyard.folder / "own.h5", "w") as file:
        file["expert_ids"] = ids
    without = switchyard.run(s)
    assert_equal(without["routing/tokens"], [[2, 3]])
    assert 'a dataset "padding"' in without.attrs["notes"]
    with h5py.File(switchyard.folder / "own.h5", "a") as file:
        file["padding"] = np.array([False, False, True, False])
    masked = switchyard.run(s)
    assert_equal(masked["routing/tokens"], [[3, 3]])
    assert_equal(masked["routing/unserved"], [[1, 0]])


def test_locality_counts_any_copy_in_the_node(switchyard):
    switchyard.write("p.json", '{"devices": 4, "phy2log": [[0, 1, 2, 3, 4, 5, 3, 6, 7, 0, 6, 7]]}')
    logits = np.random.default_rng(0).normal(size=(128, 8))
    s = logit_trace(switchyard, logits) | {"topology": switchyard.topology([2, 2])}
    s |= {"placement.policy": "file", "placement.file": "p.json", "routing.locality": 1.5}
    result = switchyard.run(s | {"record.trace": True, "parallel.expert": 4})
    away = np.array([[0, 0, 0, 0, 0, 0, 1, 1], [0, 1, 1, 0, 1, 1, 0, 0]]).repeat(64, 0)
    ids = rules.top_k(logits - 1.5 * away, 2)
    assert_equal(result["trace/expert_ids"][0, 0], ids)
    assert_close(
        result["trace/gate_weights"][0, 0], np.take_along_axis(model_oracle.softmax(logits), ids, 1)
    )


@pytest.mark.parametrize("rule", ["top-k", "top-p"])
def test_pools_apply_to_each_document_of_a_trace_of_logits(switchyard, rule):
    logits = np.random.default_rng(1).normal(size=(128, 8))
    logits[120:] = np.nan
    s = logit_trace(switchyard, logits, document=np.arange(128) // 12) | {"routing.rule": rule}
    result = switchyard.run(s | {"routing.pool": 3, "record.trace": True})
    for rows in np.split(np.arange(120), sorted({*range(12, 120, 12), 32, 64, 96})):
        pool = np.argsort(-model_oracle.softmax(logits[rows]).sum(0))[:3]
        scores = model_oracle.softmax(np.where(np.isin(range(8), pool), logits[rows], -np.inf))
        ids = rules.top_k(scores, 2) if rule == "top-k" else rules.top_p(scores, 0.4, scores > 0)
        assert_equal(result["trace/expert_ids"][0, 0, rows], ids)
    assert result.first("routing/tokens") == 120


def test_sinkhorn_balances_within_a_small_pool(switchyard):
    # Each device has one document, which leans to expert 0 of the 3 in its pool.
    logits = np.random.default_rng(2).normal(size=(128, 32))
    logits[:, :3] += [9, 6, 6]
    s = logit_trace(switchyard, logits) | {"model.experts": 32, "routing.top_k": 1}
    result = switchyard.run(
        s | {"routing.rule": "sinkhorn", "routing.pool": 3, "record.trace": True}
    )
    expected = [rules.sinkhorn(own[:, :3], 1) for own in np.split(logits, 4)]
    assert_equal(result["trace/expert_ids"][0, 0], np.concatenate(expected))


def test_pools_apply_to_a_saved_model(switchyard, tiny):
    trained = switchyard.run(tiny)
    s = {
        key: tiny[key] for key in tiny if key.startswith(("batch.", "capacity."))
    } | released.CLEARED
    s |= {"mode": "infer", "routing.checkpoint": str(checkpoint_of(trained)), "routing.pool": 3}
    result = switchyard.run(s, ranks=2)
    found, weights = switchyard.figures(result.path), arrays(checkpoint_of(trained))
    (batch,) = model_oracle.batches_of(found["settings"], 0)
    for name, pool in (("infer_loss", 3), ("dropless_loss", "none")):
        expected = model_oracle.Forward(found["settings"] | {"routing.pool": pool}, weights, batch)
        assert_close(found[name], expected.losses.mean(), 1e-6, name)
    assert_bitwise_equal(switchyard.run(s | {"mode": "plan"}), result, ("routing",))


@pytest.mark.parametrize(
    "change", [*({"routing.rule": rule} for rule in RULES), {"routing.locality": 2}]
)
def test_a_released_model_takes_any_rule_and_routes_a_plan_alike(switchyard, corpus, change):
    released.save(switchyard.folder / "model", "deepseek_v3")
    s = released.CLEARED | {
        "mode": "infer",
        "routing.checkpoint": "model",
        "capacity.factor": "dropless",
    }
    s |= {
        "batch.corpus": released.corpus_for(switchyard, corpus),
        "topology": switchyard.topology([2, 2]),
    }
    own, other = switchyard.run(s), switchyard.run(s | change, ranks=2)
    assert_close(other["infer/dropless_loss"], own["infer/domain_loss"], 1e-6)
    assert np.all(other["infer/divergence"] > 1e-4)
    assert_bitwise_equal(
        switchyard.run(s | change | {"mode": "plan"}, ranks=3), other, ("routing", "traffic")
    )


def test_quantile_balancing_evens_out_a_skewed_trace_if_it_may_adapt(switchyard):
    logits = np.random.default_rng(2).normal(size=(8 * 2048, 8)) + np.linspace(0, 2, 8)
    s = logit_trace(switchyard, logits) | {"balance.method": "quantile", "steps": 8}
    s |= {"batch.tokens_per_device": 512}
    fixed, adapting = switchyard.run(s), switchyard.run(s | {"routing.adapt": True}, ranks=3)
    scores, bias = model_oracle.softmax(np.float32(logits)).reshape(8, 4, 512, 8), np.zeros(8)
    for step in range(8):
        counts = rules.counts_of(rules.top_k((scores[step] + bias).reshape(-1, 8), 2), 8)
        assert np.abs(adapting["routing/demand"][step, 0] - counts).max() <= 1  # a tie in float32
        bias = rules.quantile_bias(scores[step], bias, 2)
    assert (
        adapting["routing/demand"][-1].max()
        < 1.15 * 512
        < 2 * 512
        < fixed["routing/demand"][-1].max()
    )
    switchyard.run(s | {"routing.adapt": True, "steps": 3}, output="part.h5")
    assert_bitwise_equal(
        switchyard.run(s | {"routing.adapt": True}, "--resume", output="part.h5"), adapting
    )


def test_zero_experts_take_their_share_of_choices_and_of_the_flops(switchyard):
    s = {"mode": "plan", "routing.source": "balanced", "routing.top_k": 3, "model.zero_experts": 4}
    result = switchyard.run(s | {"capacity.factor": 1})
    assert_equal(result["routing/kept"].sum(), 128 * 3 * 8 // 12)
    assert result.first("routing/zero_choices") == 128
    assert result.first("routing/slots") == 8
    plain = switchyard.run(s | {"routing.top_k": 2, "model.zero_experts": 0})
    flops = [
        whole["flops_per_second_per_device"] * whole["step_seconds"]
        for whole in (switchyard.figures(run.path)["modelled_whole"] for run in (result, plain))
    ]
    assert_close(*flops, 1e-12)


def test_latent_tokens_really_travel_narrower(switchyard):
    s = {"routing.source": "uniform", "execute.backward": True}
    wide, narrow = (switchyard.run(s | {"model.expert_latent": n}, ranks=2) for n in (None, 4))
    for name in ("measured/bytes", "traffic/tier_bytes"):
        assert_equal(4 * narrow[name], wide[name], name)


@pytest.mark.parametrize("rule", ["expert-choice", "hash"])
def test_a_checkpoint_keeps_its_rule_and_shape(switchyard, tiny, rule):
    tiny |= {
        "routing.rule": rule,
        "model.zero_experts": 2,
        "model.expert_latent": 5,
        "train.dropout": 0.1,
    }
    whole = switchyard.run(tiny, ranks=3)
    switchyard.run(tiny | {"steps": 1}, output="part.h5")
    assert_same_training(switchyard.run(tiny, "--resume", output="part.h5", ranks=2), whole)
    scored = switchyard(
        "evaluate", checkpoint_of(whole), "--corpus", tiny["batch.corpus"], "--clusters=2"
    )
    assert "loss" in scored.stdout
    written = switchyard("generate", checkpoint_of(whole), "--prompt=hen", "--max-tokens=3")
    assert ("top-k routed" in written.stderr) == (rule == "expert-choice")
    keep = ("--corpus", tiny["batch.corpus"], "--keep=0.5")
    assert "zero-computation" in switchyard.refused("evaluate", checkpoint_of(whole), *keep)
    s = released.CLEARED | {"mode": "infer", "routing.checkpoint": str(checkpoint_of(whole))}
    found = switchyard.figures(switchyard.run(s | {"batch.corpus": tiny["batch.corpus"]}).path)[
        "settings"
    ]
    assert (found["routing.rule"], found["model.zero_experts"], found["model.expert_latent"]) == (
        rule,
        2,
        5,
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"routing.rule": "top-q"}, 'did you mean "top-'),
        ({"routing.rule": "rules/mine.py"}, "never a file"),
        ({"routing.rule": "top-p", "routing.source": "zipf"}, "needs scores"),
        ({"routing.rule": "sinkhorn", "routing.reroute_rounds": 1}, "refines top-k"),
        ({"router.temperature": 2}, "no router of this program has that setting"),
        ({"balance.custom": "mine"}, "script or program that adds it"),
        ({"model.zero_experts": 2, "routing.expert_groups": 2}, "only routed experts"),
        ({"routing.pool": 1, "routing.top_k": 2}, "a pool has from"),
    ],
)
def test_what_cannot_work_is_refused(switchyard, change, words):
    assert_says(switchyard.refused("run", switchyard.experiment(change)), "experiment.toml:", words)
