"""`predict` against an independent oracle, on seeded random machines and traffic."""

import numpy as np
import pytest
from harness import assert_close

from network import (
    GB,
    MB,
    US,
    bottleneck_seconds,
    devices_of,
    fluid_seconds,
    messages,
    predict,
    tier,
)


def random_tier(rng, inside, shape):
    keys = tier(int(rng.integers(1, 5)), int(rng.integers(1, 20)) * GB, shape=shape)
    if shape == "torus":
        keys["size"] = rng.integers(2, 6, rng.integers(1, 3)).tolist()
    if shape == "graph":  # a tree, and a few more edges
        keys["size"] = size = int(rng.integers(2, 7))
        keys["edges"] = [[v, int(rng.integers(v))] for v in range(1, size)]
        keys["edges"] += [rng.choice(size, 2, replace=False).tolist() for _ in range(3)]
    divisors = [n for n in range(1, inside + 1) if inside % n == 0]
    return keys | {
        "links": int(rng.choice([*divisors, 2 * inside])),
        "private": bool(rng.integers(2)),
        "multipath": str(rng.choice(["fixed", "fixed", "spread"])),
        "efficiency": float(rng.choice([1, 0.7])),
        **{key: int(rng.integers(3)) * 20 * US for key in ("latency", "message_cost", "ramp")},
    }


def random_machine(rng, most):
    """One to three tiers of any shape. A mesh, torus or graph that is shared ends at a switch."""
    while True:
        tiers = []
        shapes = rng.choice(["switch", "switch", "full-mesh", "torus", "graph"], rng.integers(1, 4))
        for shape in shapes:
            tiers.append(random_tier(rng, devices_of(tiers), str(shape)))
        for n, keys in enumerate(tiers[:-1]):
            if keys["shape"] != "switch" and not keys["private"]:
                keys["latency"] = 0
                keys["private"] = shapes[n + 1] != "switch"
                tiers[n + 1]["private"] = False
        if 3 <= devices_of(tiers) <= most:
            return tiers


def random_traffic(rng, devices):
    matrix = rng.integers(1, 4 * MB, (devices, devices))
    matrix *= rng.random(matrix.shape) < rng.choice([0.1, 0.5, 1])
    matrix[0, -1] = MB
    return matrix


@pytest.mark.parametrize("seed", range(30))
def test_bottleneck_matches_the_oracle(switchyard, seed):
    rng = np.random.default_rng(seed)
    tiers = random_machine(rng, 36)
    devices = devices_of(tiers)
    if all(keys["shape"] != "torus" for keys in tiers):  # which would be sliced
        devices = int(rng.integers(max(2, devices // 2), devices + 1))
    matrix = random_traffic(rng, devices)
    got = predict(switchyard, tiers, matrix)["seconds"]
    assert_close(got, bottleneck_seconds(tiers, matrix), 1e-9, tiers)


@pytest.mark.parametrize("seed", range(15))
def test_an_even_exchange_is_the_same_as_its_matrix(switchyard, seed):
    rng = np.random.default_rng([1, seed])
    tiers = random_machine(rng, 200)
    for n, keys in enumerate(tiers):
        keys["private"] = bool(rng.integers(2))
        keys["latency"] = 3 * US
        if keys["shape"] == "switch" and n and devices_of(tiers[:n]) % keys["links"] == 0:
            ends = ["inner", "outer"] if n + 1 < len(tiers) else ["inner"]
            keys |= {"rails": str(rng.choice(ends)), "multipath": "fixed"}
        elif rng.random() < 0.3:
            keys["multipath"] = "hash"
    devices = int(rng.choice([devices_of(tiers), rng.integers(2, devices_of(tiers) + 1)]))
    even = predict(switchyard, tiers, devices * MB, "--devices", devices)
    full = predict(switchyard, tiers, np.full((devices, devices), MB))
    for key in ("seconds", "latency_seconds", "algbw_bytes_per_second"):
        assert_close(even[key], full[key], 1e-9, tiers)
    assert even["tier_bytes"] == full["tier_bytes"]


@pytest.mark.parametrize(
    "name", ["dgx-h100", "gb200-nvl72", "frontier", "tpu-v3-pod", "tpu-v4-pod"]
)
def test_an_even_exchange_is_the_same_as_its_matrix_on_shipped_machines(switchyard, name):
    even = predict(switchyard, name, 150 * MB, "--devices", 150)
    full = predict(switchyard, name, np.full((150, 150), MB))
    assert_close(even["seconds"], full["seconds"], 1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_more_bandwidth_never_slows_and_an_unused_tier_changes_nothing(switchyard, seed):
    rng = np.random.default_rng([2, seed])
    tiers = random_machine(rng, 36)
    matrix = random_traffic(rng, devices_of(tiers))
    seconds = predict(switchyard, tiers, matrix)["seconds"]
    for n, keys in enumerate(tiers):
        faster = [*tiers[:n], keys | {"bandwidth": 2 * keys["bandwidth"]}, *tiers[n + 1 :]]
        assert seconds / 2 <= predict(switchyard, faster, matrix)["seconds"] <= seconds
    assert predict(switchyard, [*tiers, tier(3, 1, latency=1)], matrix)["seconds"] == seconds


def test_fair_sharing_can_be_slower_than_the_busiest_link(switchyard):
    # No link carries over 4 GB. Device 0 has three messages, and its 2 GB for device 3 get a third
    # of 10 GB/s until the other two, of 1 GB, end at 0.3 s. Device 4 does likewise, so both then
    # have 1 GB left for device 3, whose link has idled by a third: 0.2 s more.
    matrix = messages(7, [(0, 1), (0, 2), (4, 5), (4, 6)]) + messages(7, [(0, 3), (4, 3)], 2 * GB)
    assert_close(predict(switchyard, [tier(7)], matrix)["seconds"], 0.4, 1e-9)
    assert_close(predict(switchyard, [tier(7)], matrix, "--model", "fluid")["seconds"], 0.5, 1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_fluid_is_exact_for_few_messages(switchyard, seed):
    rng = np.random.default_rng([3, seed])
    tiers = random_machine(rng, 14)
    matrix = random_traffic(rng, devices_of(tiers))
    got = predict(switchyard, tiers, matrix, "--model", "fluid")["seconds"]
    assert_close(got, fluid_seconds(tiers, matrix), 1e-6, tiers)


MACHINES = {
    "switch": [tier(24)],
    "oversubscribed": [tier(4, 40 * GB, private=True), tier(8, links=2, latency=5 * US)],
    "tree": [tier(4), tier(3, links=2), tier(4, links=3)],
    "torus": [tier([5, 5], shape="torus", latency=US)],
    "dragonfly": [tier(6), tier(5, shape="full-mesh", message_cost=US)],
}


def skewed(rng, kind, n):
    """About 450 messages, which is more than the program follows exactly."""
    sizes = {
        "lognormal": rng.lognormal(0, 1.5, (n, n)),
        "hot columns": rng.uniform(0.8, 1.2, (n, n)) / (1 + rng.permutation(n)),
        "elephants": rng.uniform(0.5, 1, (n, n)) * np.where(rng.random((n, n)) < 0.05, 30, 1),
        "balanced": rng.lognormal(0, 2, (n, n)),
    }[kind] * (rng.random((n, n)) < 450 / (n * n - n))
    np.fill_diagonal(sizes, 0)
    if kind == "balanced":  # all devices send and receive alike, so no link can afford to idle
        for axis in (0, 1) * 20:
            sizes /= sizes.sum(axis=axis, keepdims=True) / n
    return (MB * sizes).astype(np.int64)


@pytest.mark.parametrize(
    ("machine", "kind"),
    [
        ("switch", "balanced"),
        ("oversubscribed", "balanced"),
        ("tree", "lognormal"),
        ("torus", "elephants"),
        ("dragonfly", "hot columns"),
    ],
)
def test_fluid_keeps_its_tolerance(switchyard, machine, kind):
    tiers = MACHINES[machine]
    matrix = skewed(np.random.default_rng(4), kind, devices_of(tiers))
    assert np.count_nonzero(matrix) > 400
    exact = fluid_seconds(tiers, matrix)
    if (machine, kind) == ("switch", "balanced"):  # the busiest link alone would not pass
        assert exact > 1.03 * bottleneck_seconds(tiers, matrix)
    for tolerance in (0.01, 0.001):
        got = predict(switchyard, tiers, matrix, "--model", "fluid", "--tolerance", tolerance)
        assert_close(got["seconds"], exact, tolerance)
