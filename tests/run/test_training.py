"""What training learns and records, and the settings that it refuses."""

import re

import h5py
import model_oracle
import numpy as np
import pytest
from harness import assert_close, assert_equal, assert_says
from language import WORDS, arrays, checkpoint_of, documents_of, write_corpus


@pytest.mark.parametrize(
    "more", [{}, {"train.optimizer": "adafactor"}, {"execute.precision": "bf16"}], ids=str
)
def test_the_defaults_beat_the_best_model_without_context(switchyard, corpus, more):
    result = switchyard.run({"mode": "train", "batch.corpus": str(corpus), "steps": 200} | more)
    shares = np.bincount(np.concatenate([tokens for tokens, *_ in documents_of(corpus)]))
    shares = shares[shares > 0] / shares.sum()
    assert (result["validation/loss"] < -(shares * np.log(shares)).sum() - 1).all()


@pytest.mark.parametrize(
    ("decay", "expected"),
    [
        ("none", [1, 1, 1, 1, 1]),
        ("inverse-sqrt", np.sqrt([2 / 3, 2 / 4, 2 / 5, 2 / 6, 2 / 7])),
        ("linear", [0.8, 0.6, 0.4, 0.2, 0.2]),
        ("cosine", [0.6 + 0.4 * 0.5**0.5, 0.6, 0.6 - 0.4 * 0.5**0.5, 0.2, 0.2]),
    ],
)
def test_the_rate_warms_up_and_decays(switchyard, tiny, decay, expected):
    s = tiny | {"steps": 7, "train.warmup_steps": 2, "train.decay": decay, "train.decay_steps": 6}
    result = switchyard.run(s | {"train.learning_rate": 0.01, "train.final_share": 0.2})
    assert_close(result["train/learning_rate"], 0.01 * np.array([0.5, 1, *expected]), 1e-12)


def test_weights_start_at_switchs_reduced_scale(switchyard, tiny):
    s = tiny | {
        "train.init_scale": None,
        "train.learning_rate": 0,
        "model.d_model": 64,
        "model.d_ff": 128,
    }
    weights = arrays(checkpoint_of(switchyard.run(s)))
    for name, fan_in in (("w_in", 64), ("w_out", 128), ("w_query", 64), ("unembedding", 64)):
        assert_close(weights[name].var(), 0.1 / fan_in, 0.05, name)


def test_the_bias_moves_against_the_counts_of_the_whole_step(switchyard, tiny):
    result = switchyard.run(tiny | {"balance.method": "bias", "steps": 9, "train.micro_batches": 2})
    demand = result["routing/demand"]
    expected = 0.001 * np.sign(demand.mean(2, keepdims=True) - demand).sum(0)
    assert_close(arrays(checkpoint_of(result))["router_bias"][:, 0, 0], expected, 1e-6)


def test_two_devices_certain_of_different_experts_have_local_2_and_global_1(switchyard, tiny):
    two = write_corpus(switchyard, domains=["farm", "sea"], vocabulary=60)
    s = tiny | {"batch.corpus": str(two), "batch.domains": "one", "routing.domain_steps": "all"}
    s |= {"devices": 2, "model.experts": 2, "routing.top_k": 1, "steps": 20}
    local, wide = (switchyard.run(s | {"balance.scope": scope}) for scope in ("local", "global"))
    apart = (local["routing/demand"] == 24).all(2)
    assert 0 < apart.sum() < apart.size
    assert_close(local["train/balance_loss"], np.full(apart.shape, 2), 1e-6)
    assert_close(wide["train/balance_loss"], np.where(apart, 1, 2), 1e-6)
    # Where both devices drew the same domain, the router has collapsed.
    assert_equal(local["routing/dead_experts"], np.where(apart, 0, 1))
    assert_close(local["routing/entropy"], np.where(apart, 1, 0), 1e-12)
    assert_close(switchyard.figures(local.path)["domain_bits"], [1, 1], 1e-12)


@pytest.mark.parametrize("mixture", ["mixed", "one"])
def test_a_device_has_one_domain_or_a_mix(switchyard, tiny, mixture):
    s = tiny | {"batch.domains": mixture, "routing.domain_steps": "all", "routing.top_k": 1}
    result = switchyard.run(
        s | {"devices": 3, "model.experts": 3, "steps": 30, "record.matrix_steps": list(range(30))}
    )
    domains = (result["traffic/matrix"][:, 0] > 0).sum(2)  # a domain's expert has its own device
    assert domains.max() == (1 if mixture == "one" else 3)
    assert (result["routing/demand"].sum(0) > 0).all()


def test_validation_reads_every_held_out_token_once(switchyard, tiny, corpus):
    result = switchyard.run(
        tiny
        | {
            "routing.pool": 2,
            "routing.jitter": 0.5,
            "capacity.factor": 0.5,
            "train.expert_dropout": 0.5,
        }
    )
    figures = switchyard.figures(result.path)
    weights = arrays(checkpoint_of(result))
    assert figures["parameters"] == sum(w.size for w in weights.values())
    assert list(figures["validation_domain_loss"]) == list(WORDS)
    for domain in range(len(WORDS)):
        held_out = [tokens for tokens, d, held in documents_of(corpus) if held and d == domain]
        read = [
            p
            for tokens in held_out
            for p in model_oracle.read(figures["settings"], weights, tokens)
        ]
        losses = np.concatenate([p.losses for p in read])
        assert result["validation/targets"][domain] == len(losses)
        assert_close(result["validation/loss"][domain], losses.mean(), 1e-6)
        for layer in range(2):
            ids = np.concatenate([p.layers[layer].ids.ravel() for p in read])
            assert_equal(result["validation/load"][domain, layer], np.bincount(ids, minlength=6))

    joint = (
        result["validation/load"][:, 1] / result["validation/load"][:, 1].sum(1, keepdims=True) / 3
    )
    lift = joint / joint.sum(0) * 3
    assert_close(
        figures["domain_bits"][1], (joint[joint > 0] * np.log2(lift[joint > 0])).sum(), 1e-9
    )


def test_validation_may_have_a_capacity_of_its_own(switchyard, tiny):
    dropless, roomy, tight = (
        switchyard.run(tiny | {"capacity.eval_factor": f}) for f in (None, 6, 0.2)
    )
    assert_equal(roomy["validation/loss"], dropless["validation/loss"])
    assert (tight["validation/loss"] != dropless["validation/loss"]).all()
    assert_equal(tight["train/loss"], dropless["train/loss"])


def test_a_step_is_costed_as_its_micro_batches_and_one_sum_of_gradients(switchyard, tiny):
    # Every token goes to every expert, so all batches cost the same.
    s = tiny | {"routing.top_k": 6, "devices": 12}
    one, three = switchyard.run(s), switchyard.run(s | {"train.micro_batches": 3}, ranks=2)
    for name in ("traffic/matrix", "traffic/sent", "traffic/tier_bytes", "routing/tokens"):
        assert_equal(three[name], 3 * one[name], name)
    summing = switchyard.figures(one.path)["modelled_phase_seconds"]["gradient_sum"]
    assert summing > 0
    assert_close(
        three["modelled/step_seconds"], 3 * one["modelled/step_seconds"] - 2 * summing, 1e-9
    )
    projected = switchyard.figures(switchyard.run(s | {"whole.micro_batches": 3}).path)
    assert_close(
        switchyard.figures(three.path)["modelled_whole"]["step_seconds"],
        projected["modelled_whole"]["step_seconds"],
        1e-9,
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"batch.corpus": None}, ["mode", "batch.corpus"]),
        ({"model.heads": 5}, ["model.heads", "4 would"]),
        ({"routing.source": "zipf"}, ["routing.source", "gate"]),
        ({"routing.pool": 1}, ["routing.pool", "routing.top_k = 2"]),
        ({"routing.pool": "radom"}, ["routing.pool", "random"]),
        ({"routing.pool": 4, "routing.reroute_rounds": 1}, ["reroute_rounds", "routing.pool"]),
        ({"routing.domain_steps": 5, "model.experts": 5}, ["3 domains", "from 5 to 6"]),
        ({"train.decay": "cosine", "train.warmup_steps": 3}, ["train.decay", "warmup_steps"]),
        ({"record.tensors": True}, ["record.tensors", "checkpoint"]),
        ({"routing.checkpoint": "experiment.toml"}, ["routing.checkpoint", "train.init"]),
        ({"train.init": "experiment.toml"}, ["experiment.toml", "checkpoint"]),
        (
            {"model.d_model": 65536, "model.d_ff": 65536, "model.experts": 64},
            ["memory", "model.d_model"],
        ),
    ],
    ids=str,
)
def test_bad_settings_are_refused_before_any_file(switchyard, tiny, change, words):
    assert_says(switchyard.refused("run", switchyard.experiment(tiny | change)), *words)
    assert [path.name for path in switchyard.folder.iterdir()] == ["experiment.toml"]


def test_varying_a_balance_setting_where_nothing_learns_gets_a_warning(switchyard, tiny):
    vary = ("--vary", "balance.scope=local,global")
    idle = switchyard("sweep", switchyard.experiment(), "-o", "idle", *vary)
    assert_says(idle.stderr, "warning: balance.scope", "nothing learns")
    learning = switchyard("sweep", switchyard.experiment(tiny), "-o", "learning", "-v", *vary)
    assert "nothing learns" not in learning.stderr + learning.stdout
    assert "untrained" not in learning.stdout
    assert re.search(r"validation +bits of domain", learning.stdout)
    sampled = {"routing.pool": 2, "routing.source": "uniform"}
    assert "routing.pool does nothing" in switchyard.run(sampled).attrs["notes"]


def test_a_token_outside_the_vocabulary_is_refused(switchyard, tiny):
    with h5py.File(write_corpus(switchyard), "r+") as file:
        file["tokens"][...] = 70
    assert_says(
        switchyard.refused("run", switchyard.experiment(tiny | {"batch.corpus": "corpus.h5"})),
        "corpus.h5",
        "vocabulary",
    )


@pytest.mark.parametrize(
    "gate", [{"model.experts": 1}, {"routing.normalize": "before", "balance.method": "none"}]
)
def test_a_router_whose_weight_is_always_one_stays_as_it_is(switchyard, tiny, gate):
    settings = (
        tiny | gate | {"routing.top_k": 1, "train.optimizer": "adafactor", "train.weight_decay": 0}
    )
    early, late = (arrays(checkpoint_of(switchyard.run(settings | {"steps": n}))) for n in (1, 5))
    assert_equal(late["router"], early["router"])
    assert (late["w_in"] != early["w_in"]).any()
