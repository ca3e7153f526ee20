"""Slots and drops, against values worked by hand or from the binomial distribution."""

from fractions import Fraction
from math import ceil, exp, lgamma, log, sqrt

import numpy as np
import pytest
from harness import ROW, assert_bitwise_equal, assert_close, assert_equal

PADDING = -1

# Two devices, experts 0 and 1 on the first. k = 2 and a factor of 1 give a source two slots.
TWO_DEVICES = [[(0, 1), (0, 2), (0, 1), (1, 0)], [(2, 3), (0, 3), (3, 2), (0, 1)]]
BY_HAND = [
    # scope, priority, wire, kept, unserved, rows from each source to each destination
    ("source", "choice", "exact", [4, 3, 3, 2], 1, [[4, 1], [3, 4]]),
    ("source", "choice", "per-device", [4, 3, 3, 2], 1, [[3, 1], [2, 2]]),
    ("source", "choice", "padded", [4, 3, 3, 2], 1, [[4, 4], [4, 4]]),
    ("source", "token", "exact", [4, 3, 3, 2], 1, [[4, 1], [3, 4]]),
    ("source", "token", "per-device", [4, 3, 3, 2], 1, [[3, 1], [2, 3]]),
    ("source", "token", "padded", [4, 3, 3, 2], 1, [[4, 4], [4, 4]]),
    ("expert", "choice", "exact", [4, 4, 3, 3], 0, [[6, 1], [2, 5]]),
    ("expert", "choice", "per-device", [4, 4, 3, 3], 0, [[4, 1], [2, 3]]),
]


@pytest.mark.parametrize("mode", ["plan", "execute"])
@pytest.mark.parametrize(("scope", "priority", "wire", "kept", "unserved", "rows"), BY_HAND)
def test_two_devices_worked_by_hand(switchyard, mode, scope, priority, wire, kept, unserved, rows):
    s = switchyard.trace(TWO_DEVICES) | {"mode": mode, "model.experts": 4, "capacity.factor": 1}
    s |= {"capacity.scope": scope, "capacity.priority": priority, "exchange.wire": wire}
    result = switchyard.run(s)
    assert result.first("routing/demand") == [6, 4, 3, 3]
    assert result.first("routing/kept") == kept
    assert result.first("routing/unserved") == unserved
    assert_equal(result.first("traffic/matrix"), np.multiply(rows, ROW))
    # A padded wire moves 8 rows, of which the exact wire's 1 + 3 are full.
    assert result.first("traffic/padding_bytes") == (4 * ROW if wire == "padded" else 0)


@pytest.mark.parametrize(
    ("rule", "factor", "tokens", "experts", "k", "slots"),
    [
        ("standard", 1.25, 1100, 64, 2, 43),  # ⌈42.97⌉
        ("switch", 1.25, 1100, 64, 2, 21),  # ⌊21.48⌋
        ("deepspeed", 1.25, 1100, 64, 2, 43),
        ("tutel", 1.25, 1100, 64, 2, 44),  # 2 ⌊1.25 × 18⌋
        ("fairseq", 1.25, 1100, 64, 2, 36),  # 2 × 18
        ("standard", 1.1, 800, 8, 1, 110),  # in binary floating point, 1.1 × 100 is above 110
        ("standard", 1.25, 4096, 2048, 1, 3),  # an effective factor of 1.5
        ("standard", 1e-9, 32, 8, 1, 1),  # a tiny factor still leaves a slot
        ("tutel", 1e-9, 32, 8, 1, 1),
    ],
)
def test_an_overrun_expert_keeps_its_slots(switchyard, rule, factor, tokens, experts, k, slots):
    s = switchyard.trace([[range(k)] * tokens]) | {"mode": "plan", "model.experts": experts}
    result = switchyard.run(s | {"capacity.rule": rule, "capacity.factor": factor})
    assert result.first("routing/slots") == slots
    assert result.first("routing/kept")[:k] == [slots] * k
    assert_close(result.first("routing/effective_factor"), slots * experts / (k * tokens), 1e-12)


def overflow(tokens, p, slots):
    """The mean and the variance of (X − slots)⁺, with X ~ Binomial(tokens, p)."""
    mean = square = 0
    for x in range(slots + 1, tokens + 1):
        ways = lgamma(tokens + 1) - lgamma(x + 1) - lgamma(tokens - x + 1)
        chance = exp(ways + x * log(p) + (tokens - x) * log(1 - p))
        mean += chance * (x - slots)
        square += chance * (x - slots) ** 2
    return mean, square - mean**2


# Percent dropped by tokens in a group, experts and k, then by factor.
BINOMIAL = {
    (4096, 64, 1): {"1": "4.941", "1.25": "0.127", "2": "0.000"},
    (4096, 64, 2): {"1": "3.468", "1.25": "0.008", "2": "0.000"},
    (4096, 2048, 1): {"1": "27.060", "1.25": "10.894", "2": "3.753"},
    (4096, 2048, 2): {"1": "19.527", "1.25": "10.248", "2": "0.838"},
    (1024, 128, 1): {"1.25": "5.3"},
    (8192, 128, 1): {"1.25": "0.13"},
}


@pytest.mark.parametrize(
    ("group", "experts", "k", "factor"), [(*key, f) for key, row in BINOMIAL.items() for f in row]
)
def test_uniform_routing_drops_the_binomial_tail(switchyard, group, experts, k, factor):
    slots = ceil(k * Fraction(factor) * group / experts)
    mean, variance = overflow(group, k / experts, slots)
    asked = group * k / experts
    percent = BINOMIAL[group, experts, k][factor]
    assert f"{100 * mean / asked:.{len(percent.partition('.')[2])}f}" == percent

    devices, steps, tokens = 64, 4, 8192
    s = {"mode": "plan", "routing.source": "uniform", "devices": devices, "steps": steps}
    s |= {"batch.tokens_per_device": tokens, "capacity.group_tokens": group}
    s |= {"model.experts": experts, "routing.top_k": k, "capacity.factor": float(factor)}
    got = switchyard.figures(switchyard.run(s).path)["drop_rate"]
    # Five standard errors. The loads of one group are negatively correlated, which only helps.
    pools = devices * steps * (tokens // group) * experts
    assert abs(got - mean / asked) <= 5 * sqrt(variance / pools) / asked


@pytest.mark.parametrize(
    ("priority", "last"), [("choice", 4), ("token", 4), ("weight", 2), ("batch", 2)]
)
def test_five_tokens_for_four_slots_drop_the_last_in_priority(switchyard, priority, last):
    s = switchyard.trace([[[0]] * 5], [0.9, 0.8, 0.1, 0.7, 0.6])
    s |= {"capacity.slots": 4, "capacity.priority": priority, "record.tensors": True}
    result = switchyard.run(s)
    assert result.first("routing/kept")[0] == 4
    assert result.first("routing/unserved") == 1
    size = np.abs(result["tensors/output"]).max(axis=1)
    assert size[last] == 0
    assert (np.delete(size, last) > 0).all()


def test_random_priority_follows_the_seed(switchyard):
    s = switchyard.trace([[[0]] * 64])
    s |= {"capacity.slots": 32, "capacity.priority": "random", "record.tensors": True}
    one, again, other = (switchyard.run(s | {"seed": n})["tensors/expert_ids"] for n in (1, 1, 2))
    assert (one == 0).sum() == (other == 0).sum() == 32
    assert_equal(one, again)
    assert (one != other).any()  # two of 1.8e18 subsets


def test_more_slots_than_tokens_drop_nothing(switchyard):
    s = {"devices": 2, "batch.tokens_per_device": 8, "model.experts": 2, "routing.top_k": 2}
    s |= {"capacity.factor": 4, "execute.backward": True, "record.tensors": True}
    exact, padded = (switchyard.run(s | {"exchange.wire": wire}) for wire in ("exact", "padded"))
    for result in (exact, padded):
        assert result.first("routing/slots") == 32  # 2 × 4 × 8 / 2
        assert result.first("routing/kept") == [16, 16]
    assert_close(padded["tensors/output"], exact["tensors/output"])
    assert_close(padded["tensors/grad_w_in"], exact["tensors/grad_w_in"])


@pytest.mark.parametrize(("scope", "kept"), [("expert", [4, 2]), ("device", [6, 2])])
def test_a_device_pool_lends_an_idle_experts_slots(switchyard, scope, kept):
    s = switchyard.trace([[[0]] * 6 + [[1]] * 2])  # 8 tokens over 2 experts: 4 slots each
    s |= {"model.experts": 2, "capacity.factor": 1, "capacity.scope": scope}
    assert switchyard.run(s).first("routing/kept") == kept


def test_a_pool_breaks_ties_for_the_lowest_device(switchyard):
    # Three sources ask for 2 each of 4 slots: 1⅓ each, and the slot left goes to device 0.
    s = switchyard.trace([[[0], [0]]] * 3) | {"capacity.slots": 4, "capacity.scope": "expert"}
    assert switchyard.run(s).first("routing/dropped") == [0, 1, 1]


@pytest.mark.parametrize("scope", ["source", "expert", "device"])
@pytest.mark.parametrize("wire", ["exact", "per-device"])
def test_padding_changes_no_count(switchyard, scope, wire):
    choices = np.argsort(np.random.default_rng(0).random((4, 20, 8)))[..., :2]
    padded = np.insert(choices, [0, 0, 7, 13, 20, 20, 20], PADDING, axis=1)
    s = {"capacity.factor": 0.8, "capacity.scope": scope, "exchange.wire": wire}
    plain = switchyard.run(s | switchyard.trace(choices))
    assert plain["routing/dropped"].sum() > 0
    assert_bitwise_equal(
        switchyard.run(s | switchyard.trace(padded)), plain, ("routing", "traffic")
    )


def test_rerouting_fills_free_slots(switchyard):
    # 32 tokens for 4 × 8 slots: once a token may try all four experts, each finds a place.
    s = {"model.experts": 4, "capacity.factor": 1}
    dropping, rerouting = (switchyard.run(s | {"routing.reroute_rounds": n}) for n in (0, 4))
    dropped = dropping["routing/dropped"].sum()
    assert dropped > 0
    assert rerouting.first("routing/kept") == [32] * 4
    assert rerouting.first("routing/rerouted") == dropped
    assert_equal(rerouting["routing/demand"], dropping["routing/demand"])
