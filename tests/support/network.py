"""Routes, link loads and max-min fair sharing, a message at a time.

It follows the manual's pages on topologies and the cost model, and shares nothing with the program.
A tier is a dict of its keys, with `bandwidth` in bytes a second and times in seconds.
"""

import json
from collections import Counter
from itertools import pairwise
from math import prod, sqrt

import numpy as np
from harness import topology_text

GB, MB, US = 10**9, 10**6, 1e-6
UNITS = {"bandwidth": "B/s", "latency": "s", "message_cost": "s", "ramp": "s"}


def tier(size, bandwidth=10 * GB, **keys):
    return {"size": size, "bandwidth": bandwidth, **keys}


def write_topology(switchyard, tiers, name="machine.toml"):
    """Tiers without a name are called tier0, tier1 and so on."""

    def line(key, value):
        return f"{key} = {json.dumps(f'{value} {UNITS[key]}' if key in UNITS else value)}"

    named = [{"name": f"tier{i}"} | keys for i, keys in enumerate(tiers)]
    texts = ["\n".join(line(*item) for item in keys.items()) for keys in named]
    switchyard.write(name, topology_text(*texts))
    return name


def predict(switchyard, topology, traffic, *arguments):
    """`predict --json` on tiers or a named topology, of a matrix or a size for each device."""
    if isinstance(topology, list):
        topology = write_topology(switchyard, topology)
    if np.ndim(traffic) == 2:
        np.savetxt(switchyard.folder / "matrix.txt", traffic, fmt="%d")
        arguments += ("--matrix", "matrix.txt")
    else:
        arguments += ("--bytes-per-device", traffic)
    return json.loads(switchyard("predict", "--topology", topology, "--json", *arguments).stdout)


def messages(devices, pairs, size=GB):
    """The matrix with one message for each (source, destination)."""
    matrix = np.zeros((devices, devices), np.int64)
    for pair in pairs:
        matrix[pair] = size
    return matrix


def members(keys):
    return int(np.prod(keys["size"]))


def devices_of(tiers):
    return prod(map(members, tiers))


def ways(keys, a, b):
    """The equally used ways from member a to member b, each a list of members."""
    if keys["shape"] == "full-mesh":
        return [[a, b] if a != b else [a]]
    found = [[a]]
    if keys["shape"] == "graph":
        edges = keys["edges"] + [edge[::-1] for edge in keys["edges"]]
        while not any(way[-1] == b for way in found):
            found = [[*way, v] for way in found for u, v in edges if u == way[-1] and v not in way]
        return [way for way in found if way[-1] == b]
    stride = 1
    for side in keys["size"]:
        start = a // stride % side
        ahead = (b // stride - start) % side
        hops = min(ahead, side - ahead)
        signs = [sign for sign, far in ((1, ahead), (-1, side - ahead)) if far == hops]
        found = [
            way
            + [way[-1] + ((start + sign * i) % side - start) * stride for i in range(1, hops + 1)]
            for way in found
            for sign in signs
        ]
        stride *= side
    return found


def route(tiers, source, destination):
    """The share of a message on each link, and its latency. A link begins with its tier's index."""
    inside = [devices_of(tiers[:n]) for n in range(len(tiers) + 1)]
    top = max(n for n in range(len(tiers)) if source // inside[n] != destination // inside[n])
    shares, latency = Counter(), 0.0

    def own_links(n, device):
        links, position = tiers[n].get("links", 1), device % inside[n]
        if tiers[n].get("multipath") == "spread":
            return range(links)
        first = position * links // inside[n]
        return range(first, first + max(1, links // inside[n]))

    def add(n, device, link, share):
        for j in own_links(n, device):
            shares[(n, *link, j)] += share / len(own_links(n, device))

    def travel(n, device, a, b, share=1):
        keys, unit = tiers[n], device // inside[n + 1]
        found = ways(keys, a, b)
        for way in found:
            for u, v in pairwise(way):
                parallel = 2 if keys["shape"] == "torus" and is_ring_of_two(keys, u, v) else 1
                parallel *= max(1, sum(sorted(e) == sorted([u, v]) for e in keys.get("edges", [])))
                for i in range(parallel):
                    add(n, device, (unit, u, v, i), share / len(found) / parallel)
        return len(found[0]) - 1

    for n, keys in enumerate(tiers[: top + 1]):
        if n < top and keys.get("private"):
            continue
        a, b = (device // inside[n] % members(keys) for device in (source, destination))
        if keys.get("shape", "switch") == "switch":
            add(n, source, ("up", source // inside[n]), 1)
            add(n, destination, ("down", destination // inside[n]), 1)
            latency += keys.get("latency", 0)
        elif n == top:
            latency += keys.get("latency", 0) * travel(n, source, a, b)
        else:  # to, and from, the members that hold its links of the next tier, a switch
            assert not keys.get("latency")
            holders = np.arange(tiers[n + 1].get("links", 1)) * members(keys)
            holders //= len(holders)
            out, into = own_links(n + 1, source), own_links(n + 1, destination)
            for j in out:
                travel(n, source, a, int(holders[j]), 1 / len(out))
            for j in into:
                travel(n, destination, int(holders[j]), b, 1 / len(into))
    return shares, latency


def is_ring_of_two(keys, u, v):
    """Both ways round such a ring join the same two members, by links of their own."""
    sides = keys["size"]
    return any(s == 2 and abs(u - v) == prod(sides[:i]) for i, s in enumerate(sides))


def lay_out(tiers, matrix):
    """shares[message, link], each message's bytes and latency, and each link's busy time."""
    pairs = [(int(a), int(b)) for a, b in np.argwhere(matrix) if a != b]
    routes = [route(tiers, *pair) for pair in pairs]
    links = {link: i for i, link in enumerate({link for used, _ in routes for link in used})}
    shares = np.zeros((len(pairs), len(links)))
    for row, (used, _) in zip(shares, routes, strict=True):
        row[[links[link] for link in used]] = list(used.values())
    sizes = np.array([matrix[pair] for pair in pairs], float)
    loads = zip(links, sizes @ shares, shares.sum(axis=0), strict=True)
    busy = np.array([link_seconds(tiers[link[0]], load, count) for link, load, count in loads])
    return shares, sizes, np.array([latency for _, latency in routes]), busy


def link_seconds(keys, load, count):
    ideal = load / (keys["bandwidth"] * keys.get("efficiency", 1))
    return ideal + sqrt(ideal * keys.get("ramp", 0)) + count * keys.get("message_cost", 0)


def bottleneck_seconds(tiers, matrix):
    *_, latencies, busy = lay_out(tiers, matrix)
    return busy.max() + latencies.max()


def fluid_seconds(tiers, matrix):
    """Exact: rates are shared out afresh, by progressive filling, whenever a message ends."""
    shares, left, latencies, busy = lay_out(tiers, matrix)
    capacity = left @ shares / busy
    now = last = 0.0
    while len(left):
        rates, spare, weight = np.zeros(len(left)), capacity.copy(), shares.sum(axis=0)
        while not rates.all():
            level = np.where(weight > 1e-9, spare / np.maximum(weight, 1e-9), np.inf)
            full = level <= level.min() * (1 + 1e-12)
            held = (rates == 0) & shares[:, full].any(axis=1)
            rates[held] = level.min()
            used = shares[held].sum(axis=0)
            spare, weight = spare - level.min() * used, weight - used
        remaining = left / rates
        now += remaining.min()
        going = remaining > remaining.min() * (1 + 1e-12)
        last = max(last, now + latencies[~going].max())
        left = (left - rates * remaining.min())[going]
        shares, latencies = shares[going], latencies[going]
    return last
