"""Admission, placement and traffic, an assignment at a time.

It follows the written rules and shares nothing with the program. `s` is a dict of settings.
"""

from collections import Counter, defaultdict
from fractions import Fraction
from math import ceil, floor, prod

import numpy as np

ELEMENT_BYTES = {"fp32": 4, "bf16": 2, "fp8": 1}


def slots_for(s, tokens):
    if s.get("capacity.slots"):
        return s["capacity.slots"]
    factor = Fraction(str(s["capacity.factor"]))
    k, share = s["routing.top_k"], Fraction(tokens, s["model.experts"])
    by_rule = {
        "standard": ceil(k * factor * share),
        "switch": max(4, min(tokens, floor(factor * share))),
        "deepspeed": max(4, ceil(k * factor * share)),
        "tutel": k * floor(factor * ceil(share)),
        "fairseq": 2 * ceil(share),
    }
    return max(1, by_rule[s["capacity.rule"]])


def place(policy, experts, group_size):
    """The experts of each device of one group."""
    if policy == "round-robin":
        return [list(range(device, experts, group_size)) for device in range(group_size)]
    assert policy == "contiguous"
    return [block.tolist() for block in np.array_split(range(experts), group_size)]


def in_priority(priority, ids, weights, tokens):
    """The (token, choice) pairs that ask for an expert, those served first in front."""
    keys = {
        "choice": lambda t, c: (c, t),
        "token": lambda t, c: (t, c),
        "weight": lambda t, c: -weights[t, c],
        "batch": lambda t, c: (c, -weights[t, ids[t] >= 0].max()),
    }
    pairs = [(t, c) for t in tokens for c in range(ids.shape[1]) if ids[t, c] >= 0]
    return sorted(pairs, key=lambda pair: keys[priority](*pair))


def share_pool(slots, demand):
    """In proportion, by largest remainder, ties to the lowest source."""
    if sum(demand) <= slots:
        return list(demand)
    exact = [Fraction(slots * asked, sum(demand)) for asked in demand]
    granted = [floor(x) for x in exact]
    for source in sorted(range(len(demand)), key=lambda i: -(exact[i] % 1))[: slots - sum(granted)]:
        granted[source] += 1
    return granted


def admit(s, ids, weights, held):
    """Which of one group's ids[source, token, choice] fit, and a source's slots at an expert."""
    if s["capacity.factor"] == "dropless":
        return ids >= 0, None
    sources, tokens, _ = ids.shape
    real = (ids >= 0).any(axis=2)
    block = s.get("capacity.group_tokens") or tokens
    pool_of = {e: e for e in range(s["model.experts"])}
    if s["capacity.scope"] == "device":
        pool_of = {e: device for device, experts in enumerate(held) for e in experts}

    if s["capacity.scope"] == "source":
        slots = slots_for(s, int(real.reshape(-1, block).sum(axis=1).max()))
        quota = {pool: [slots] * sources for pool in pool_of}
    else:
        slots = slots_for(s, int(real.sum()))
        asked = [Counter(pool_of[e] for e in own[own >= 0]) for own in ids]
        quota = {
            pool: share_pool(slots * experts, [own[pool] for own in asked])
            for pool, experts in Counter(pool_of.values()).items()
        }

    kept = np.zeros(ids.shape, bool)
    for source in range(sources):
        for first in range(0, tokens, block):
            used = Counter()
            span = range(first, first + block)
            for t, c in in_priority(s["capacity.priority"], ids[source], weights[source], span):
                pool = pool_of[ids[source, t, c]]
                used[pool] += 1
                kept[source, t, c] = used[pool] <= quota[pool][source]
    return kept, slots * (tokens // block)


def hops(s, source, destination, node):
    """The (phase, from, to) that take a row to another device."""
    there = destination - destination % node
    here = source - source % node
    if s["exchange.algorithm"] == "direct" or here == there:
        path = [("deliver", source, destination)]
    else:
        position = source % node % min(node, s["devices"] - there)  # the last node may be short
        path = [
            ("align", source, here + position),
            ("cross", here + position, there + position),
            ("deliver", there + position, destination),
        ]
    return [hop for hop in path if hop[1] != hop[2]]


def outermost_tier(sizes, a, b):
    return next(n for n in range(len(sizes) + 1) if a // prod(sizes[:n]) == b // prod(sizes[:n]))


def layer_counts(s, sizes, ids, weights, held):
    """One step and layer's datasets. `sizes` are the tiers', `held` each device's experts."""
    devices, experts, group = s["devices"], s["model.experts"], s["placement.group_size"]
    kept = np.zeros(ids.shape, bool)
    load = np.zeros(devices, int)
    rows = set()  # (source, what the row holds, destination)
    for first in range(0, devices, group):
        own = slice(first, first + group)
        kept[own], slots = admit(s, ids[own], weights[own], held[own])
        replicas = defaultdict(list)
        for device in range(first, first + group):
            for expert in held[device]:
                replicas[expert].append(device)
        for source in range(first, first + group):
            for expert, hosts in replicas.items():
                tokens = np.nonzero(kept[source] & (ids[source] == expert))[0]
                for j in range(slots if s["exchange.wire"] == "padded" else len(tokens)):
                    host = hosts[(j + source) % len(hosts)]
                    load[host] += j < len(tokens)
                    content = tokens[j] if s["exchange.wire"] == "per-device" else (expert, j)
                    rows.add((source, content, host))

    matrix = np.zeros((devices, devices), int)
    moves = set()  # so that a token bound for two devices of a node crosses once
    for source, content, destination in rows:
        matrix[source, destination] += 1
        moves |= {(source, content, *hop) for hop in hops(s, source, destination, sizes[0])}
    sent, received = np.zeros(devices, int), np.zeros(devices, int)
    tiers = np.array([matrix.trace()] + [0] * len(sizes))
    for *_, a, b in moves:
        sent[a] += 1
        received[b] += 1
        tiers[outermost_tier(sizes, a, b)] += 1

    real = (ids >= 0).any(axis=2)
    row = s["model.d_model"] * ELEMENT_BYTES[s["exchange.dispatch_precision"]]
    row_back = s["model.d_model"] * ELEMENT_BYTES[s["exchange.combine_precision"]]
    return {
        "routing/demand": np.bincount(ids[ids >= 0], minlength=experts),
        "routing/kept": np.bincount(ids[kept], minlength=experts),
        "routing/tokens": real.sum(),
        "routing/unserved": (real & ~kept.any(axis=2)).sum(),
        "routing/dropped": ((ids >= 0) & ~kept).sum(axis=(1, 2)),
        "routing/load": load,
        "routing/busiest_load": load.max(),
        "traffic/matrix": matrix * row,
        "traffic/sent": sent * row,
        "traffic/received": received * row,
        "traffic/tier_bytes": tiers * row,
        "traffic/combine_bytes": len(moves) * row_back,
    }
