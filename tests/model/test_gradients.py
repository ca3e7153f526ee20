"""A training step's losses against float64, and its gradients against finite differences."""

import model_oracle
import numpy as np
import pytest
import rules
import t5_oracle
from harness import assert_close, assert_equal
from language import PROBE, T5, WORDS, arrays, assert_gradients, checkpoint_of

# Heavy penalties, so that an error in their gradients cannot hide behind the text's.
HEAVY = {"balance.weight": 0.7, "balance.z_weight": 0.1}
LATENT = {"model.kv_rank": 5, "model.head_width": 7, "model.rope_width": 4, "model.value_width": 3}
MIXES = {
    "local": {},
    "sequence, dense blocks, odd heads": {"balance.scope": "sequence", "model.moe_every": 2}
    | {"model.dense_d_ff": 7, "model.heads": 4, "model.activation": "geglu"},
    "global, accumulated": {
        "balance.scope": "global",
        "train.micro_batches": 3,
        "balance.local_weight": 0.3,
    },
    "local, accumulated": {"train.micro_batches": 2, "routing.top_k": 1},
    "a tier, drops": {"balance.scope": "tier0", "devices": 5, "train.micro_batches": 2}
    | {"capacity.factor": 0.7, "capacity.scope": "expert", "routing.normalize": "after"},
    "bias, groups, sigmoid": {"balance.method": "bias", "balance.bias_rate": 0.2, "steps": 3}
    | {"balance.local_weight": 0.5, "routing.score": "sigmoid", "routing.normalize": "before"}
    | {"routing.expert_groups": 3, "routing.groups_kept": 2, "routing.scale": 2.5},
    "noise": {"routing.jitter": 0.2, "routing.noisy": True, "train.expert_dropout": 0.3}
    | {"train.micro_batches": 2, "model.activation": "swiglu", "capacity.factor": 1}
    | {"exchange.wire": "padded"},
    "random pools, shared": {"routing.pool": "random", "model.shared_experts": 2}
    | {"balance.scope": "global", "model.activation": "swiglu", "steps": 2},
    "fixed pools, sigmoid": {
        "routing.pool": 3,
        "routing.score": "sigmoid",
        "routing.weight_on": "input",
    },
    "sqrt-softplus": {"routing.score": "sqrt-softplus", "balance.scope": "global"},
    "by domain": {"routing.domain_steps": "all", "model.experts": 10, "balance.method": "none"},
    "pools after domains": {"routing.domain_steps": 1, "routing.pool": 4, "steps": 2},
    "dense": {"model.experts": 1, "routing.top_k": 1},
    "long sequences": {"batch.tokens_per_device": 300, "batch.sequence_length": 100, "devices": 3}
    | {"routing.pool": "random", "model.layers": 1},
    "tied, wide heads": {"whole.tied_embeddings": True, "model.head_width": 8},
    "grouped queries, dense first": {"model.heads": 6, "model.kv_heads": 2, "model.head_width": 4}
    | {"model.dense_blocks": [0, 1], "model.dense_d_ff": 7},
    "latent attention": LATENT | {"model.query_rank": 6, "model.dense_blocks": [1]},
    "latent keys, plain queries": LATENT | {"model.value_width": 7, "model.moe_every": 2},
    "expert choice": {"routing.rule": "expert-choice", "routing.top_k": 1},
    "expert choice, drops, normalised": {"routing.rule": "expert-choice", "capacity.factor": 0.7}
    | {"routing.normalize": "after", "balance.scope": "global", "exchange.wire": "per-device"},
    "top-p, entropy, pools": {"routing.rule": "top-p", "routing.top_p": 0.7, "routing.pool": 4}
    | {"balance.entropy_weight": 0.5, "train.micro_batches": 2},
    "top-p, sigmoid, capped": {"routing.rule": "top-p", "routing.score": "sigmoid"}
    | {"routing.max_k": 2, "routing.normalize": "before", "capacity.factor": 1},
    "hash": {"routing.rule": "hash", "routing.pool": 3},
    "sinkhorn": {"routing.rule": "sinkhorn", "routing.score": "sqrt-softplus"},
    "locality, bias, groups": {"routing.locality": 0.8, "balance.method": "bias", "steps": 2}
    | {"balance.bias_rate": 0.1, "routing.expert_groups": 3, "routing.groups_kept": 2},
    "locality, expert choice": {"routing.locality": 0.5, "routing.rule": "expert-choice"},
    "sampled, input dropout": {"routing.exploration": "sample", "routing.input_dropout": 0.3}
    | {"routing.jitter": 0.1, "train.micro_batches": 2},
    "quantile": {"balance.method": "quantile", "steps": 3, "train.micro_batches": 2},
    "zero experts, drops": {"model.zero_experts": 3, "capacity.factor": 1, "routing.top_k": 3}
    | {"routing.normalize": "after", "balance.scope": "global"},
    "latent experts": {"model.expert_latent": 5, "model.shared_experts": 1, "model.zero_experts": 1}
    | {"routing.weight_on": "input"},
    "dropout": {"train.dropout": 0.2, "model.moe_every": 2, "train.micro_batches": 2}
    | {"train.init_distribution": "truncated-normal"},
    "t5, expert choice, latent": T5 | {"routing.rule": "expert-choice", "model.expert_latent": 7},
    "t5": T5,
    "t5, tied, gated, sequence": T5
    | {"whole.tied_embeddings": True, "model.activation": "geglu", "balance.scope": "sequence"}
    | {"model.moe_every": 3, "model.decoder_moe_every": 1, "train.micro_batches": 2},
    "t5, Switch's drops": T5
    | {"routing.top_k": 1, "capacity.factor": 1, "capacity.group_tokens": 12, "routing.jitter": 0.1}
    | {"exchange.wire": "padded", "train.expert_dropout": 0.2},
    "t5, pooled, global, pools": T5
    | {"capacity.factor": 0.8, "capacity.scope": "expert", "balance.scope": "global"}
    | {"routing.pool": "random", "model.shared_experts": 1},
    "t5, by domain, bias": T5
    | {"routing.domain_steps": "all", "balance.method": "bias", "steps": 2},
    "t5, long": T5
    | {"batch.tokens_per_device": 300, "batch.sequence_length": 100, "devices": 3}
    | {"whole.tied_embeddings": True, "batch.noise_density": 0.5, "model.encoder_embedding": True},
}


def probe(switchyard, settings, **options):
    """The result, its settings, and the weights that its last step saw."""
    result = switchyard.run(settings, **options)
    s = switchyard.figures(result.path)["settings"]
    weights = arrays(checkpoint_of(result))
    if s["balance.method"] in ("bias", "quantile"):
        earlier = switchyard.run(settings | {"steps": s["steps"] - 1})
        weights["router_bias"] = arrays(checkpoint_of(earlier))["router_bias"]
    return result, s, weights


@pytest.mark.parametrize("mix", MIXES)
def test_the_full_model_passes_finite_differences(switchyard, tiny, mix):
    settings = tiny | HEAVY | {"topology": switchyard.topology([2, 3])} | MIXES[mix]
    # A few updates first, so that the norm weights and the noise's scale are no longer uniform.
    start = switchyard.run(settings | {"train.learning_rate": 0.02, "steps": 3})
    settings = settings | PROBE | MIXES[mix] | {"train.init": str(checkpoint_of(start))}
    result, s, weights = probe(switchyard, settings, ranks=2)
    step = s["steps"] - 1
    oracle = t5_oracle if s["model.architecture"] == "t5" else model_oracle
    batches = oracle.batches_of(s, step)
    masks = model_oracle.block_masks(s, len(WORDS)) if s["routing.domain_steps"] == "all" else None

    def step_with(w):
        return model_oracle.training_step(s, w, batches, step, 2, masks, oracle.Forward)

    expected = step_with(weights)
    assert_close(result["train/loss"][step], expected.loss, 1e-6)
    assert_close(result["train/balance_loss"][step], expected.balance, 1e-5)
    assert_close(result["train/z_loss"][step], expected.z, 1e-5)
    for layer in range(s["model.layers"]):
        gates = [forward.layers[layer] for forward in expected.forwards]
        for name, ids in (
            ("demand", [g.ids.ravel() for g in gates]),
            ("kept", [g.ids[g.kept] for g in gates]),
        ):
            counts = rules.counts_of(np.concatenate(ids), s["model.experts"])[: s["model.experts"]]
            assert_equal(result[f"routing/{name}"][step, layer], counts, name)
        unserved = sum((~gate.kept.any(1)).sum() for gate in gates)
        assert result["routing/unserved"][step, layer] == unserved
        if s["balance.method"] == "quantile":
            scores = np.reshape(
                [g.all_scores for g in gates],
                (-1, s["batch.tokens_per_device"], s["model.experts"]),
            )
            bias = rules.quantile_bias(
                scores, weights["router_bias"][layer, 0, 0], s["routing.top_k"]
            )
            assert_close(arrays(checkpoint_of(result))["router_bias"][layer, 0, 0], bias)

    gradients = arrays(checkpoint_of(result), "first_moment")
    assert_close(
        result["train/gradient_norm"][step],
        np.sqrt(sum((g * g).sum() for g in gradients.values())),
        1e-6,
    )
    assert_gradients(gradients, weights, lambda w: step_with(w).total)


def test_bf16_keeps_float32_masters_and_stays_near_float32(switchyard, tiny):
    settings = tiny | PROBE | {"routing.top_k": 6, "model.activation": "swiglu"}
    exact = switchyard.run(settings)
    half = switchyard.run(
        settings | {"execute.precision": "bf16", "train.init": str(checkpoint_of(exact))}
    )
    assert half["train/loss"][0] != exact["train/loss"][0]
    assert_close(half["train/loss"], exact["train/loss"], 2e-3)
    for name, gradient in arrays(checkpoint_of(exact), "first_moment").items():
        assert_equal(arrays(checkpoint_of(half))[name], arrays(checkpoint_of(exact))[name], name)
        assert_close(arrays(checkpoint_of(half), "first_moment")[name], gradient, 0.05, name)


def test_micro_batches_add_up_to_the_large_batch(switchyard, tiny):
    settings = tiny | PROBE | {"balance.method": "none"}
    whole = switchyard.run(settings | {"devices": 6})
    parts = switchyard.run(settings | {"devices": 2, "train.micro_batches": 3})
    assert_close(parts["train/loss"], whole["train/loss"], 1e-12)
    assert_equal(parts["routing/demand"], whole["routing/demand"])
    assert_close(parts["balance/global"], whole["balance/global"], 1e-9)
    for name, gradient in arrays(checkpoint_of(whole), "first_moment").items():
        assert_close(arrays(checkpoint_of(parts), "first_moment")[name], gradient, 1e-5, name)


@pytest.mark.parametrize("optimizer", ["adamw", "adafactor"])
def test_updates_follow_the_optimisers_formulas(switchyard, tiny, optimizer):
    rate, decay, clip = 0.1, 0.5, 0.25
    settings = tiny | {
        "train.optimizer": optimizer,
        "train.learning_rate": rate,
        "train.decay": "none",
    }
    settings |= {"train.weight_decay": decay, "train.clip": clip}
    before = checkpoint_of(switchyard.run(tiny | PROBE))
    state = {}
    for t in (1, 2, 3):
        found = switchyard.run(tiny | PROBE | {"steps": t, "train.init": str(before)})
        assert found["train/gradient_norm"][-1] > clip
        after = checkpoint_of(switchyard.run(settings | {"steps": t}))
        for name, g in arrays(checkpoint_of(found), "first_moment").items():
            g, w = g * clip / found["train/gradient_norm"][-1], arrays(before)[name]
            a, b = state.get(name, (0, 0))
            if optimizer == "adamw":
                a, b = 0.9 * a + 0.1 * g, 0.95 * b + 0.05 * g * g
                change = a / (1 - 0.9**t) / (np.sqrt(b / (1 - 0.95**t)) + 1e-8)
            else:
                a = a + t**-0.8 * ((g * g).mean(3, keepdims=True) - a)
                b = b + t**-0.8 * ((g * g).mean(2, keepdims=True) - b)
                change = g / np.sqrt(np.maximum(a * b / a.mean(2, keepdims=True), 1e-30))
                sizes = [np.sqrt((x * x).mean((2, 3), keepdims=True)) for x in (w, change)]
                change *= np.maximum(1e-3, sizes[0]) / np.maximum(1, sizes[1])
            state[name] = a, b
            keep = 1 if name.endswith("gain") else 1 - rate * decay
            assert_close(arrays(after)[name], keep * w - rate * change, 1e-5, name)
        before = after
