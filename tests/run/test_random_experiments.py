"""Random valid experiments: `plan` and `execute` both record what the oracle counts."""

import json
import random
from math import prod

import numpy as np
import oracle
import pytest
from harness import assert_bitwise_equal, assert_equal, write_trace


def divisors(n):
    return [d for d in range(1, n + 1) if n % d == 0]


def random_settings(rng, sizes):
    devices = rng.randint(max(1, prod(sizes) // 2), prod(sizes))  # the last node is often short
    experts = rng.randint(1, 20)
    tokens = rng.choice([1, 6, 12, 24, 37])
    scope = rng.choice(["source", "source", "expert", "device"])
    factor = rng.choice([0.01, 0.3, 0.5, 0.7, 1, 1.1, 1.25, 3, "dropless"])
    own_slots = scope == "source" and factor != "dropless"
    s = {
        "seed": rng.randrange(1000),
        "steps": 2,
        "devices": devices,
        "model.d_model": rng.choice([5, 16]),
        "model.experts": experts,
        "model.layers": rng.randint(1, 2),
        "execute.d_model": 8,  # traffic is counted at the model's width, not at this one
        "execute.backward": rng.random() < 0.5,
        "batch.tokens_per_device": tokens,
        "routing.source": "trace",
        "routing.trace": "trace.h5",
        "routing.top_k": rng.randint(1, min(4, experts)),
        "capacity.factor": factor,
        "capacity.rule": rng.choice(["standard", "switch", "deepspeed", "tutel", "fairseq"]),
        "capacity.scope": scope,
        "capacity.priority": rng.choice(["choice", "token", "weight", "batch"]),
        "placement.policy": rng.choice(["contiguous", "round-robin", "random", "file", "file"]),
        "placement.group_size": rng.choice([devices, rng.choice(divisors(devices))]),
        "exchange.wire": rng.choice(["exact", "per-device"] + ["padded"] * own_slots),
        "exchange.algorithm": rng.choice(["direct", "two-level"]),
        "exchange.dispatch_precision": rng.choice(list(oracle.ELEMENT_BYTES)),
        "exchange.combine_precision": rng.choice(list(oracle.ELEMENT_BYTES)),
        "record.matrix_steps": [0, 1],
    }
    if factor != "dropless" and rng.random() < 0.15:
        s["capacity.slots"] = rng.randint(1, 6)
    if own_slots and rng.random() < 0.3:
        s["capacity.group_tokens"] = rng.choice(divisors(tokens))
    return s


def random_trace(rng, s):
    """Skewed choices and their weights, [step, device, token, layer, choice], with padding."""
    shape = (s["steps"], s["devices"], s["batch.tokens_per_device"], s["model.layers"])
    experts, k = s["model.experts"], s["routing.top_k"]
    liking = rng.normal(size=(*shape, experts)) + rng.normal(size=experts)
    ids = np.argsort(-liking)[..., :k]
    # All different, so that no priority depends on a tie.
    weights = (rng.permutation(ids.size).reshape(ids.shape) + 1) / ids.size
    weights = -np.sort(-weights).astype(np.float32)
    if rng.random() < 0.6:
        padding_of_device = rng.choice([0, 0.3, 0.8, 1], size=(*shape[:2], 1, 1))
        absent = np.repeat((rng.random(shape) < padding_of_device)[..., None], k, axis=-1)
        absent[..., 1:] |= rng.random((*shape, k - 1)) < 0.1
        absent[0, 0, 0, 0] = False  # a trace of nothing but padding is refused
        ids[absent] = -1
    return ids, weights


def random_placement(rng, s):
    """The experts of each device, with replicas where the scope allows them."""
    group, experts = s["placement.group_size"], s["model.experts"]
    most = 1 if s["capacity.scope"] == "device" else min(3, group)
    held = [[] for _ in range(s["devices"])]
    for first in range(0, s["devices"], group):
        for expert in rng.sample(range(experts), experts):
            for device in rng.sample(range(group), rng.randint(1, most)):
                held[first + device].append(expert)
    return held


def placement_text(rng, layers):
    slots = max(len(own) for held in layers for own in held)
    phy2log = [
        [e for own in held for e in rng.sample(own + [-1] * (slots - len(own)), slots)]
        for held in layers
    ]
    return json.dumps({"devices": len(layers[0]), "phy2log": phy2log})


def recorded_placement(result, layer):
    return [sorted(own[own >= 0].tolist()) for own in result["placement/expert"][layer]]


@pytest.mark.parametrize("seed", range(120))
@pytest.mark.slow
def test_plan_and_execute_match_the_oracle(switchyard, seed):
    rng = random.Random(seed)
    sizes = rng.choice([[1], [5], [1, 4], [2, 3], [4, 3], [3, 4], [6, 2], [2, 2, 3], [3, 1, 3]])
    s = random_settings(rng, sizes) | {"topology": switchyard.topology(sizes)}
    layers, group, experts = s["model.layers"], s["placement.group_size"], s["model.experts"]
    ids, weights = random_trace(np.random.default_rng(seed), s)
    weighted = s["capacity.priority"] in ("weight", "batch") or rng.random() < 0.5
    flat = (-1, layers, s["routing.top_k"])
    write_trace(
        switchyard.folder / "trace.h5",
        ids.reshape(flat).astype(rng.choice(["i1", "i2", "i4", "i8", ">i4"])),
        weights.reshape(flat) if weighted else None,
    )
    if s["placement.policy"] == "file":
        in_file = [random_placement(rng, s) for _ in range(layers)]
        s["placement.file"] = switchyard.write("places.json", placement_text(rng, in_file)).name

    ranks = min(3, s["devices"]) if seed % 10 == 0 else 1  # mpirun is slow to start
    plan = switchyard.run(s | {"mode": "plan"}, ranks=ranks)
    executed = switchyard.run(s | {"mode": "execute"}, ranks=ranks)

    for layer in range(layers):
        held = recorded_placement(plan, layer)
        if s["placement.policy"] == "file":
            assert held == [sorted(own) for own in in_file[layer]]
        elif s["placement.policy"] == "random":
            for first in range(0, s["devices"], group):
                block = held[first : first + group]
                assert sorted(e for own in block for e in own) == list(range(experts))
                assert max(map(len, block)) - min(map(len, block)) <= 1
        else:
            one_group = oracle.place(s["placement.policy"], experts, group)
            assert held == one_group * (s["devices"] // group)
        for step in range(s["steps"]):
            at = np.s_[step, :, :, layer]
            for name, expected in oracle.layer_counts(s, sizes, ids[at], weights[at], held).items():
                assert_equal(plan[name][step, layer], expected, f"{name}[{step}, {layer}] of {s}")
    assert_bitwise_equal(executed, plan, ("routing", "traffic", "placement"))


@pytest.mark.parametrize("source", ["gate", "uniform", "zipf", "domains"])
def test_plan_and_execute_draw_the_same_assignments(switchyard, source):
    s = {"steps": 3, "routing.source": source, "routing.top_k": 2, "capacity.priority": "random"}
    s |= {"devices": 10, "exchange.wire": "per-device", "exchange.algorithm": "two-level"}
    plan = switchyard.run(s | {"mode": "plan"})
    assert plan["routing/kept"].sum() < plan["routing/demand"].sum()
    assert_bitwise_equal(switchyard.run(s), plan, ("routing", "traffic", "balance"))
