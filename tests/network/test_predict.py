"""`predict` against times derived by hand. Unless a test says otherwise, 1 GB takes 0.1 s."""

import numpy as np
import pytest
from harness import assert_close, assert_says

from network import GB, MB, US, messages, predict, tier, write_topology

NODE = tier(4, 100 * GB, private=True)
# Two cliques of four, and a link from each device to its twin in the other.
DGX_1 = [[a, b] for a in range(8) for b in range(a) if a // 4 == b // 4 or a - b == 4]
MESH, RAILS = {"shape": "full-mesh"}, {"links": 4, "latency": 5 * US}


def torus(*sides, **keys):
    return tier(list(sides), shape="torus", **keys)


def graph(size, edges, **keys):
    return tier(size, shape="graph", edges=edges, **keys)


# fmt: off
BY_HAND = {
    # Seven senders share device 0's down link.
    "hot column": ([tier(8)], messages(8, [(s, 0) for s in range(8)]), 0.7),
    "directions do not share": ([tier(2)], messages(2, [(0, 1), (1, 0)]), 0.1),
    "a device spreads over its links": ([tier(2, links=4)], messages(2, [(0, 1)]), 0.025),
    "nothing leaves a device": ([tier(4, latency=US)], messages(4, [(1, 1)]), 0),
    # A link for each pair: 1 GB each.
    "mesh": ([tier(8, latency=US, **MESH)], 8 * GB, 0.1 + US),
    # A ring's link carries the messages of 1, 2, 3 hops and half of 4: 1 + 2 + 3 + 2 GB.
    "even ring": ([torus(8, latency=US)], 8 * GB, 0.8 + 4 * US),
    "odd ring": ([torus(5, latency=US)], 5 * GB, 0.3 + 2 * US),
    "a tie is split": ([torus(4)], messages(4, [(0, 2)]), 0.05),
    "ring of two": ([torus(2)], messages(2, [(0, 1)]), 0.05),
    # 0 goes 0, 1, 6 and 1 goes 1, 6, 11. Taking the second dimension first, they would not meet.
    "dimension order": ([torus(5, 5)], messages(25, [(0, 6), (1, 11)]), 0.2),
    # Along the side of 8, the even ring's 8 GB for each of 4 destination rows.
    "even torus": ([torus(8, 4, latency=US)], 32 * GB, 3.2 + 6 * US),
    # 0 reaches 5 through 1 or through 4.
    "graph, two ways": ([graph(8, DGX_1, latency=US)], messages(8, [(0, 5)]), 0.05 + 2 * US),
    # The 16 messages from one clique to the other share 4 links.
    "even graph": ([graph(8, DGX_1)], 8 * GB, 0.4),
    "graph, a repeated edge": ([graph(2, [[0, 1], [1, 0]])], messages(2, [(0, 1)]), 0.05),
    # Of three ways from 0 to 5, two begin with 0-1.
    "graph, ways count alike": (
        [graph(7, [[0, 1], [0, 2], [1, 3], [1, 4], [2, 6], [3, 5], [4, 5], [6, 5]])],
        messages(7, [(0, 5)]), 0.2 / 3),
    # Device 0 sends inside its node and out of it. Only a shared tier carries both.
    "private tier": (
        [tier(2, latency=US, private=True), tier(2, latency=5 * US)],
        messages(4, [(0, 1), (0, 2)]), 0.1 + 5 * US),
    "shared tier": (
        [tier(2, latency=US), tier(2, latency=5 * US)],
        messages(4, [(0, 1), (0, 2)]), 0.2 + 6 * US),
    "outer tier of one": ([tier(4), tier(1, 1, latency=1)], 4 * GB, 0.3),
    "private inner tier of one": ([tier(1, 1, private=True), tier(4)], 4 * GB, 0.3),
    "shared inner tier of one": ([tier(1, GB), tier(4)], 4 * GB, 3),
    # A device sends 4 GB to the other node, on a link of its own or on one for all four.
    "a link a device": ([NODE, tier(2, links=4)], 8 * GB, 0.4),
    "oversubscribed": ([NODE, tier(2)], 8 * GB, 1.6),
    "nodes of six": ([tier(6, 100 * GB, private=True), tier(3, links=2)], 18 * GB, 3 * 1.2),
    "blocks share a link": ([NODE, tier(2, links=2)], messages(8, [(0, 4), (1, 6)]), 0.2),
    "spread": ([NODE, tier(2, links=4, multipath="spread")], messages(8, [(0, 4)]), 0.025),
    # The next tier, of 1 GB/s a link, carries only what changes rail.
    "outer rails, same rail": (
        [NODE, tier(2, rails="outer", **RAILS), tier(2, GB, links=8, latency=US)],
        messages(16, [(1, 5)]), 0.1 + 5 * US),
    "outer rails, other rail": (
        [NODE, tier(2, rails="outer", **RAILS), tier(2, GB, links=8, latency=US)],
        messages(16, [(1, 6)]), 1 + 6 * US),
    # Both leave by device 2's link, which the down link of 6 or of 10 alone would not show.
    "inner rails gather on a rail": (
        [NODE, tier(3, rails="inner", **RAILS)], messages(12, [(0, 6), (1, 10)]), 0.2 + 5 * US),
    "inner rails use the node": (
        [tier(4, GB, private=True, latency=US), tier(2, rails="inner", **RAILS)],
        messages(8, [(0, 6)]), 1 + 6 * US),
    "inner rails, same rail": (
        [tier(4, GB, private=True, latency=US), tier(2, rails="inner", **RAILS)],
        messages(8, [(2, 6)]), 0.1 + 5 * US),
    # 4 × 4 GB between two groups, against 11 GB on a device's own link.
    "dragonfly of switches": ([tier(4), tier(3, **MESH)], 12 * GB, 1.6),
    "dragonfly, fat global links": ([tier(4), tier(3, links=2, **MESH)], 12 * GB, 1.1),
    # Each of a group's two devices holds one global link. The local link carries its own message,
    # 2 on their way out and 2 on their way in.
    "dragonfly of meshes": ([tier(2, **MESH), tier(3, 100 * GB, **MESH)], 6 * GB, 0.5),
    # Device 0 holds the link to the next group, where device 3 holds its other end.
    "dragonfly, gateway to gateway": (
        [tier(2, GB, **MESH), tier(3, **MESH)], messages(6, [(0, 3)]), 0.1),
    "dragonfly, by way of a gateway": (
        [tier(2, GB, **MESH), tier(3, **MESH)], messages(6, [(1, 3)]), 1),
    "efficiency": ([tier(4, efficiency=0.75)], 4 * GB, 0.4),
    "message cost": ([tier(4, message_cost=0.01)], 4 * GB, 0.33),
    "a split message costs its share": ([torus(4, message_cost=0.02)], messages(4, [(0, 2)]), 0.06),
    "ramp halves a transfer of its length": ([tier(2, ramp=0.1)], 2 * GB, 0.2),
    # t = 0.4, √(0.4 · 0.025) = 0.1, three messages, and the latency.
    "all four": (
        [tier(4, efficiency=0.75, ramp=0.025, message_cost=0.01, latency=1)], 4 * GB, 1.53),
}
# fmt: on


@pytest.mark.parametrize("name", BY_HAND)
def test_time_by_hand(switchyard, name):
    tiers, traffic, seconds = BY_HAND[name]
    assert_close(predict(switchyard, tiers, traffic)["seconds"], seconds, 1e-9)


@pytest.mark.parametrize(
    ("sides", "devices", "name", "load", "hops"),
    [
        # A line of 4 does not wrap: its middle link carries 2 × 2 messages for each of 4 rows.
        ((8, 8), 16, "4 × 4", 16, 3 + 3),
        # The side of 4 spans the torus and wraps; the other does not, and is the busier.
        ((4, 16), 16, "4 × 4", 16, 2 + 3),
        ((16,), 6, "6", 3 * 3, 5),
    ],
)
def test_a_slice_is_compact_and_wraps_only_where_whole(
    switchyard, sides, devices, name, load, hops
):
    got = predict(switchyard, [torus(*sides, latency=US)], devices * GB, "--devices", devices)
    assert_close(got["seconds"], load * 0.1 + hops * US, 1e-9)
    assert got["slice"].startswith(f"a {name} slice")


def test_a_job_may_end_inside_a_node(switchyard):
    tiers = [tier(8, 100 * GB, private=True), tier(4, links=8)]
    got = predict(switchyard, tiers, 20 * GB, "--devices", 20)
    # The last node's 4 devices each have 16 peers outside. Inside nodes: 2 · 8 · 7 + 4 · 3 pairs.
    assert_close(got["seconds"], 1.6, 1e-9)
    assert got["tier_bytes"] == {"on device": 20 * GB, "tier0": 124 * GB, "tier1": 256 * GB}
    assert 16 <= (got["bottleneck"]["from"] or got["bottleneck"]["to"]) < 20


def test_some_devices_of_each_node(switchyard):
    got = predict(switchyard, [NODE, tier(4)], 6 * GB, "--devices", 6, "--per-node", 2)
    assert_close(got["seconds"], 2 * 0.4, 1e-9)  # two devices with four peers outside, on one link


def test_bytes_inside_a_node_are_not_the_networks(switchyard):
    matrix = messages(8, [(5, 5)], 50 * GB) + messages(8, [(0, 1)], 8 * GB)
    got = predict(switchyard, [NODE, tier(2, links=4)], matrix + messages(8, [(2, 6), (3, 6)]))
    assert got["tier_bytes"] == {"on device": 50 * GB, "tier0": 8 * GB, "tier1": 2 * GB}
    assert_close(got["seconds"], 0.2, 1e-9)
    assert got["bottleneck"]["link"] == "the tier1 link into device 6"
    assert got["bottleneck"]["bytes"] == 2 * GB


def test_bandwidths_are_those_of_nccl_tests(switchyard):
    got = predict(switchyard, [tier(8)], 8 * GB)
    assert_close(got["algbw_bytes_per_second"], 8 * GB / 0.7, 1e-9)
    assert_close(got["busbw_bytes_per_second"], 10 * GB, 1e-9)  # the link's own rate
    text = switchyard("predict", "--topology", "machine.toml", "--bytes-per-device", "8GB").stdout
    assert_says(text, "700 ms", "11.4 GB/s", "10.0 GB/s", "56.0 GB", "data sheet")


def test_the_bottleneck_of_a_torus_has_two_ends(switchyard):
    got = predict(switchyard, [torus(5, 5)], messages(25, [(0, 6), (1, 11)]))
    assert got["bottleneck"]["link"] == "the tier0 link from device 1 to device 6"


@pytest.mark.parametrize(
    ("size", "count"), [("3000", 3000), ("3MB", 3 * MB), ("1 GiB", 2**30), ("3M", 3 * 2**20)]
)
def test_sizes_have_units(switchyard, size, count):
    assert_close(predict(switchyard, [tier(2, 1)], size)["seconds"], count / 2, 1e-12)


def test_hashed_messages_collide_as_balls_in_bins(switchyard):
    tiers = [NODE, tier(2, links=4, multipath="hash")]
    matrix = messages(8, [(0, 4), (1, 5), (2, 6), (3, 7)])
    seconds = [predict(switchyard, tiers, matrix, "--seed", s)["seconds"] for s in range(20)]
    assert set(np.round(seconds, 9)) <= {0.1, 0.2, 0.3, 0.4}  # messages are never split
    # The fullest of 4 bins holds 2.125 of 4 balls on average, and the fuller of two such throws,
    # up and down, 2.43; the standard error of 20 is 0.13.
    assert 0.2125 - 0.04 < np.mean(seconds) < 0.243 + 0.04
    assert len(set(seconds)) > 1
    assert predict(switchyard, tiers, matrix, "--seed", 7)["seconds"] == seconds[7]


def test_a_hash_picks_one_way_at_a_tie(switchyard):
    got = predict(switchyard, [torus(4, multipath="hash")], messages(4, [(0, 2)]))
    assert_close(got["seconds"], 0.1, 1e-9)


@pytest.mark.parametrize(
    ("devices", "size", "tiers", "basis"),
    [
        (8, "4MB", '"tier1"', "calibrated"),
        (12, "4MB", '"tier1"', "calibrated"),
        (12, "50MB", '"tier1"', "extrapolated"),  # within the sizes of one neighbour only
        (8, "1kB", '"tier1"', "extrapolated"),
        (16, "1GB", '"tier1"', "extrapolated"),
        (32, "4MB", '"tier1"', "extrapolated"),
        (4, "4MB", '"tier1"', "extrapolated"),
        (8, "4MB", '"tier0"', "extrapolated"),  # no measurement was limited by the network
    ],
)
def test_a_prediction_states_its_basis(switchyard, devices, size, tiers, basis):
    name = write_topology(switchyard, [NODE, tier(8)])
    with open(switchyard.folder / name, "a") as file:
        file.write(f'[calibration]\nsource = "ours"\nmedian_error = 0.01\ntiers = [{tiers}]\n')
        file.write("undetermined = []\n")
        file.write('runs = [{ranks = 8, least = "1 MB", most = "100 MB"},\n')
        file.write('{ranks = 16, least = "1 MB", most = "10 MB"}]\n')
    got = predict(switchyard, name, size, "--devices", devices)
    assert got["basis"] == basis
    assert got["basis_reason"]
