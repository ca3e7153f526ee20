"""The recorded tensors of a layer, against the same layer in float64 numpy."""

import numpy as np
import pytest
from harness import assert_close, assert_equal

RECORD = {"record.tensors": True, "execute.backward": True}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    powers = np.exp(x - x.real.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


ACTIVATIONS = {
    "geglu": lambda x: 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "swiglu": lambda x: x * sigmoid(x),
}


def tensors_of(result):
    names = [name for name in result if name.startswith("tensors/")]
    return {name.removeprefix("tensors/"): result[name].astype(np.float64) for name in names}


def scores_of(s, t):
    score = sigmoid if s.get("routing.score") == "sigmoid" else softmax
    return score(t["input"] @ t["router"])


def choose(s, scores):
    """Each token's experts, best first."""
    if "routing.expert_groups" in s:
        groups = scores.reshape(len(scores), s["routing.expert_groups"], -1)
        merit = np.sort(groups)[..., -2:].sum(axis=-1)
        kept = np.argsort(np.argsort(-merit)) < s["routing.groups_kept"]
        scores = np.where(kept[..., None], groups, -np.inf).reshape(scores.shape)
    return np.argsort(-scores, kind="stable")[:, : s["routing.top_k"]]


def fit(ids, devices, slots):
    """Which choices find one of their source's slots, first choices first."""
    by_choice = ids.reshape(devices, -1, ids.shape[1]).transpose(0, 2, 1)
    queue = by_choice.reshape(devices, -1)
    ahead = np.tril(queue[:, :, None] == queue[:, None, :], -1).sum(axis=2)
    kept = (ahead < slots) & (queue >= 0)
    return kept.reshape(by_choice.shape).transpose(0, 2, 1).reshape(ids.shape)


def weigh(s, scores, kept):
    among = {"before": True, "after": kept}.get(s.get("routing.normalize"))
    if among is not None:
        total = (scores * among).sum(axis=1, keepdims=True)
        scores = scores / np.where(total.real > 0, total, 1)
    return s.get("routing.scale", 1) * scores * kept


def expert(s, x, w_in, w_gate, w_out):
    hidden = x @ w_in
    if w_gate is None:
        return (hidden * (hidden.real > 0)) @ w_out
    return (ACTIVATIONS[s["model.activation"]](x @ w_gate) * hidden) @ w_out


def forward(s, t, ids, kept, traced):
    x = t["input"]
    scores = np.take_along_axis(scores_of(s, t), ids, axis=1) if traced is None else traced
    weights = weigh(s, scores, kept)
    output = 0
    for e in range(len(t["w_in"])):
        own = t["w_in"][e], t["w_gate"][e] if "w_gate" in t else None, t["w_out"][e]
        weight = (weights * (ids == e)).sum(axis=1, keepdims=True)
        on_input = s.get("routing.weight_on") == "input"
        output = output + (expert(s, weight * x, *own) if on_input else weight * expert(s, x, *own))
    if "shared_w_in" in t:
        output = output + expert(s, x, t["shared_w_in"], t.get("shared_w_gate"), t["shared_w_out"])
    return output


def check_layer(s, result, ids, kept, traced=None):
    t = tensors_of(result)
    assert_equal(result["tensors/expert_ids"], np.where(kept, ids, -1))
    assert_close(t["output"], forward(s, t, ids, kept, traced), what="output")

    # The complex step, Im f(x + ih)/h, is a derivative that is exact to rounding, so no backward
    # pass is written here to share a mistake with the program's.
    names = ["input", "w_in", "w_out"] + ["router"] * (traced is None)
    names += ["w_gate"] * ("model.activation" in s)
    if "model.shared_experts" in s:
        names += [f"shared_{name}" for name in names if name.startswith("w_")]
    for name in names:
        gradient = np.zeros(t[name].shape)
        for at in np.ndindex(gradient.shape):
            nudged = t[name].astype(complex)
            nudged[at] += 1e-30j
            output = forward(s, t | {name: nudged}, ids, kept, traced)
            gradient[at] = (output.imag * t["grad_output"]).sum() * 1e30
        assert np.abs(gradient).max() > 1e-3
        assert_close(t[f"grad_{name}"], gradient, what=f"grad_{name}")


TINY = {"devices": 3, "batch.tokens_per_device": 8, "model.experts": 6} | RECORD
TINY |= {"model.d_model": 5, "model.d_ff": 3, "routing.top_k": 2, "capacity.slots": 2}
LAYERS = {
    "relu top-1": {"routing.top_k": 1},
    "geglu, padded": {"model.activation": "geglu", "exchange.wire": "padded"},
    "swiglu, per-device": {"model.activation": "swiglu", "exchange.wire": "per-device"},
    "shared relu": {"model.shared_experts": 1},
    "shared swiglu": {"model.shared_experts": 2, "model.activation": "swiglu"},
    "normalised before": {"routing.normalize": "before", "placement.policy": "round-robin"},
    "normalised after": {"routing.normalize": "after", "placement.policy": "random"},
    "an expert on every device": {"placement.group_size": 1},
    "group-limited": {"routing.score": "sigmoid", "routing.normalize": "before"}
    | {"routing.expert_groups": 3, "routing.groups_kept": 2, "routing.top_k": 3}
    | {"routing.scale": 2.5},
    "weight on the input": {"routing.score": "sigmoid", "routing.weight_on": "input"}
    | {"routing.top_k": 1, "model.activation": "swiglu", "model.shared_experts": 1},
    "two-level, per-device": {"exchange.algorithm": "two-level", "exchange.wire": "per-device"},
    "two-level, padded": {"exchange.algorithm": "two-level", "exchange.wire": "padded"},
}


@pytest.mark.parametrize("name", LAYERS)
def test_output_and_gradients_match_float64(switchyard, name):
    s = TINY | LAYERS[name] | {"topology": switchyard.topology([2, 2])}
    result = switchyard.run(s, ranks=2)
    ids = choose(s, scores_of(s, tensors_of(result)))
    kept = fit(ids, s["devices"], s["capacity.slots"])
    assert not kept.all()
    check_layer(s, result, ids, kept)


def test_a_wide_layer_matches_float64(switchyard):
    # Widths that are no multiple of a vector, and span several tiles of the matrix product.
    s = {"model.d_model": 301, "model.d_ff": 533, "batch.tokens_per_device": 150} | RECORD
    s |= {"model.experts": 4, "routing.source": "zipf", "routing.top_k": 2}
    t = tensors_of(switchyard.run(s | {"capacity.factor": "dropless"}))
    output, grad_input = np.zeros(t["input"].shape), np.zeros(t["input"].shape)
    for e in range(4):
        rows = (t["expert_ids"] == e).any(axis=1)
        x, back = t["input"][rows], t["grad_output"][rows] / 2  # a sampler weights by 1/k
        hidden = np.maximum(x @ t["w_in"][e], 0)
        grad_hidden = back @ t["w_out"][e].T * (hidden > 0)
        output[rows] += hidden @ t["w_out"][e] / 2
        grad_input[rows] += grad_hidden @ t["w_in"][e].T
        assert_close(t["grad_w_out"][e], hidden.T @ back)
        assert_close(t["grad_w_in"][e], x.T @ grad_hidden)
    assert_close(t["output"], output)
    assert_close(t["grad_input"], grad_input)
    assert_close(np.sqrt((t["input"] ** 2).mean(axis=1)), np.ones(600), what="the norm")


def test_idle_experts_get_zero_gradients_on_four_ranks(switchyard):
    s = TINY | switchyard.trace(np.zeros((4, 8, 1), int)) | {"capacity.slots": 8}
    result = switchyard.run(s, ranks=4)
    assert result.first("routing/kept") == [32, 0, 0, 0, 0, 0]
    assert result.first("measured/rows") == [32, 0, 0, 0]
    assert (result["tensors/grad_w_in"][1:] == 0).all()
    assert (result["tensors/grad_w_out"][1:] == 0).all()
    check_layer(s, result, np.zeros((32, 1), int), np.ones((32, 1), bool), np.ones((32, 1)))


def test_devices_with_unequal_real_tokens_agree_on_capacity(switchyard):
    rng = np.random.default_rng(0)
    ids = np.argsort(rng.random((4, 64, 6)))[..., :2]
    ids[0] = [0, 1]  # all 7 fit only if this device counts its slots as the fullest one does
    for device, real in enumerate([7, 0, 1, 64]):
        ids[device, real:] = -1
    weights = rng.random(ids.shape, np.float32)
    s = TINY | switchyard.trace(ids, weights) | {"capacity.slots": None, "capacity.factor": 0.75}
    result = switchyard.run(s, ranks=4)
    assert result.first("routing/tokens") == 72
    assert result.first("routing/slots") == 16  # 2 × 0.75 × 64 / 6
    ids = ids.reshape(-1, 2)
    check_layer(s, result, ids, fit(ids, 4, 16), weights.reshape(-1, 2))


@pytest.mark.parametrize(("score", "k"), [("softmax", 1), ("softmax", 3), ("sigmoid", 2)])
def test_balance_losses_match_numpy(switchyard, score, k):
    s = {"routing.score": score, "routing.top_k": k, "capacity.factor": 0.5, "record.tensors": True}
    result = switchyard.run(s, ranks=2)
    scores = scores_of(s, tensors_of(result))
    # E Σ f·P on each of 4 devices, with f counted before drops.
    f = np.array([np.bincount(ids, minlength=8) for ids in choose(s, scores).reshape(4, -1)])
    f = f / (32 * k)
    p = (scores / scores.sum(axis=1, keepdims=True)).reshape(4, 32, 8).mean(axis=1)
    assert_close(result.first("balance/local"), 8 * (f * p).sum(axis=1).mean(), 1e-5)
    assert_close(result.first("balance/global"), 8 * (p @ f.mean(axis=0)).mean(), 1e-5)


@pytest.mark.parametrize("k", [1, 2, 8])
def test_balance_loss_is_one_when_every_token_takes_every_expert(switchyard, k):
    result = switchyard.run({"model.experts": k, "routing.top_k": k})
    assert_close([result.first("balance/local"), result.first("balance/global")], [1, 1], 1e-6)


def test_balance_loss_is_nan_without_scores(switchyard):
    result = switchyard.run({"routing.source": "uniform"})
    assert np.isnan([result.first("balance/local"), result.first("balance/global")]).all()
    assert switchyard.figures(result.path)["balance_local"] is None


def test_second_expert_is_asked_for_in_proportion_to_its_share(switchyard):
    s = {"routing.top_k": 2, "routing.second_threshold": 0.5, "capacity.factor": "dropless"}
    result = switchyard.run(s | {"batch.tokens_per_device": 2048, "record.tensors": True})
    second, best = np.sort(scores_of(s, tensors_of(result)))[:, -2:].T
    chance = np.minimum(1, second / (best + second) / 0.5)
    asked = result["tensors/expert_ids"][:, 1] >= 0
    for half in (chance < np.median(chance), chance >= np.median(chance)):
        p = chance[half]  # a sum of independent draws: five standard deviations
        assert abs(asked[half].sum() - p.sum()) < 5 * np.sqrt((p * (1 - p)).sum())
