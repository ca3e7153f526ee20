"""Where experts are put, and which tier their traffic is charged to."""

import itertools
import json

import numpy as np
import pytest
import tomli
from harness import ROW, assert_equal, topology_text


def everyone_to_everyone(switchyard, devices):
    """One expert a device, and one token from each device for each of them."""
    choices = [[[expert] for expert in range(devices)]] * devices
    return switchyard.trace(choices) | {"model.experts": devices}


def test_uneven_experts_go_to_the_first_devices(switchyard):
    table = switchyard.run({"devices": 8, "model.experts": 30})["placement/expert"][0]
    assert (table >= 0).sum(axis=1).tolist() == [4, 4, 4, 4, 4, 4, 3, 3]
    assert table[table >= 0].tolist() == list(range(30))


@pytest.mark.parametrize(("devices", "experts", "group"), [(12, 8, 6), (12, 64, 12), (7, 4, 1)])
def test_default_group_is_the_largest_divisor_up_to_the_experts(
    switchyard, devices, experts, group
):
    result = switchyard.run({"devices": devices, "model.experts": experts})
    assert switchyard.figures(result.path)["settings"]["placement.group_size"] == group
    sources, destinations = np.nonzero(result["traffic/matrix"][0, 0])
    assert_equal(sources // group, destinations // group, "tokens stay in their group")


def test_random_placement_follows_the_seed(switchyard):
    s = {"mode": "plan", "model.experts": 64, "placement.policy": "random"}
    one, again, other = (switchyard.run(s | {"seed": n})["placement/expert"] for n in (1, 1, 2))
    assert_equal(one, again)
    assert (one != other).any()


def test_replicas_share_an_experts_tokens_evenly(switchyard):
    switchyard.write("places.json", json.dumps({"devices": 3, "phy2log": [[0, 1, 0, -1, 0, 2]]}))
    s = switchyard.trace([[[0]] * 4] * 3) | {"model.experts": 3, "capacity.factor": "dropless"}
    result = switchyard.run(s | {"placement.policy": "file", "placement.file": "places.json"})
    assert result.first("routing/load") == [4, 4, 4]


def test_bytes_that_stay_on_a_device_are_not_traffic(switchyard):
    s = switchyard.trace([[[device]] * 4 for device in range(4)])
    result = switchyard.run(s | {"model.experts": 4, "capacity.factor": "dropless"}, ranks=2)
    assert result.first("traffic/tier_bytes") == [16 * ROW, 0, 0]
    assert result.first("traffic/sent") == result.first("traffic/received") == [0] * 4
    assert result.first("measured/bytes") == [0, 0]
    figures = switchyard.figures(result.path)
    assert figures["dispatch_bytes"] == figures["measured_bytes"] == 0


def test_bytes_that_stay_in_a_node_are_not_the_networks(switchyard):
    # Each of 16 devices sends 4 tokens to its neighbour in a node of 8; a rank hosts a node.
    s = switchyard.trace([[[device ^ 1]] * 4 for device in range(16)])
    result = switchyard.run(s | {"model.experts": 16, "capacity.factor": "dropless"}, ranks=2)
    assert result.first("traffic/tier_bytes") == [0, 64 * ROW, 0]
    assert result.first("measured/bytes") == [0, 0]
    tiers = switchyard.figures(result.path)["tier_bytes"]
    assert tiers == {"on device": 0, "node": 64 * ROW, "fabric": 0}


@pytest.mark.parametrize(
    ("node", "devices", "algorithm", "rows"),
    [
        # Two nodes of 6: 2 × 6 × 5 pairs in a node, and 12 × 6 across.
        (6, 12, "direct", [12, 60, 72]),
        # Five of the six rows that a device sends across are forwarded: 12 × 5 more in a node.
        (6, 12, "two-level", [12, 120, 72]),
        # Nodes of 8, 8 and 4: 56 + 56 + 12 pairs in a node, and 400 − 20 − 124 across.
        (8, 20, "direct", [20, 124, 256]),
        # Forwarded: 7 of 8 rows into a full node, from 12 sources each, and 3 of 4 rows into the
        # short one, from 16. The 8 devices at positions 4 to 7 first pass their 4 rows for it on.
        (8, 20, "two-level", [20, 124 + 2 * 12 * 7 + 16 * 3 + 8 * 4, 256]),
    ],
)
def test_odd_nodes_and_a_short_last_node(switchyard, node, devices, algorithm, rows):
    s = everyone_to_everyone(switchyard, devices) | {"exchange.algorithm": algorithm}
    result = switchyard.run(s | {"topology": switchyard.topology([node, 4])})
    assert_equal(result.first("traffic/tier_bytes"), np.multiply(rows, ROW))
    assert_equal(result.first("traffic/matrix"), np.full((devices, devices), ROW))


# A DGX-1: two fully joined quads, and a link from each device to its twin in the other.
CUBE_MESH = [
    [a, b] for a, b in itertools.combinations(range(8), 2) if a // 4 == b // 4 or b == a + 4
]


@pytest.mark.parametrize(
    "shape",
    [
        f'shape = "graph"\nsize = 8\nedges = {CUBE_MESH}',
        'shape = "torus"\nsize = [2, 4]',
        'shape = "full-mesh"\nsize = 8',
    ],
    ids=["graph", "torus", "full-mesh"],
)
def test_a_node_of_any_shape_is_one_tier(switchyard, shape):
    node = f'name = "node"\n{shape}\nbandwidth = "25 GB/s"'
    fabric = 'name = "fabric"\nsize = 2\nbandwidth = "100 Gb/s"'
    switchyard.write("machine.toml", topology_text(node, fabric))
    s = everyone_to_everyone(switchyard, 16) | {"topology": "machine.toml", "devices": None}
    # 2 × 8 × 7 pairs in a node, and 16 × 8 across.
    assert switchyard.run(s).first("traffic/tier_bytes") == [16 * ROW, 112 * ROW, 128 * ROW]


def test_a_token_crosses_once_for_each_node(switchyard):
    # Device 0's one token wants the experts of devices 8 to 11, all in the other node.
    choices = np.full((16, 1, 4), -1)
    choices[0, 0] = [8, 9, 10, 11]
    s = switchyard.trace(choices) | {"model.experts": 16, "exchange.wire": "per-device"}
    direct, relayed = (
        switchyard.run(s | {"exchange.algorithm": a}) for a in ("direct", "two-level")
    )
    assert direct.first("traffic/tier_bytes") == [0, 0, 4 * ROW]
    assert relayed.first("traffic/tier_bytes") == [0, 3 * ROW, ROW]


@pytest.mark.parametrize(
    ("typed", "bytes_a_second"),
    [("400 Gb/s", 50e9), ("50 GB/s", 50e9), ("1 GiB/s", 2**30), ("1.5 TB/s", 1.5e12)],
)
def test_bandwidth_units(switchyard, typed, bytes_a_second):
    switchyard.write("machine.toml", topology_text(f'name = "a"\nsize = 4\nbandwidth = "{typed}"'))
    resolved = switchyard.run({"topology": "machine.toml"}).attrs["topology"]
    number, unit = tomli.loads(resolved)["tier"][0]["bandwidth"].split()
    assert float(number) * {"B/s": 1, "GB/s": 1e9}[unit] == bytes_a_second


def test_the_largest_stated_job_is_planned(switchyard):
    devices, experts = 131_072, 16_384
    s = {"mode": "plan", "routing.source": "uniform", "batch.tokens_per_device": 2}
    s |= {"topology": switchyard.topology([8, 128, 128]), "devices": None, "model.experts": experts}
    result = switchyard.run(s | {"capacity.factor": "dropless"})
    assert result["routing/kept"].shape == (1, 1, experts)
    assert result["traffic/sent"].shape == (1, 1, devices)
    assert result["routing/kept"].sum() == 2 * devices
    assert result["traffic/tier_bytes"].sum() == 2 * devices * ROW
    assert "traffic/matrix" not in result  # it would be 128 GiB
