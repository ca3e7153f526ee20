"""Measurements of a machine whose parameters are known, in closed form."""

import json

from network import GB, US, link_seconds, tier, write_topology

DATA_SHEET = [
    tier(8, 200 * GB, name="node", private=True),
    tier(64, 25 * GB, name="fabric", links=8),
]
NODE = DATA_SHEET[0] | {"efficiency": 0.8, "latency": 8 * US}
FABRIC = DATA_SHEET[1] | {"efficiency": 0.6, "message_cost": 2 * US}
SIZES = [2**n for n in range(14, 31)]


def true_seconds(ranks, size, per_node=8, node=NODE, fabric=FABRIC):
    """Each device has a link in each tier, which carries a message for each peer there."""
    inside = min(ranks, per_node)
    used = [(keys, n) for keys, n in ((node, inside - 1), (fabric, ranks - inside)) if n]
    busiest = max(link_seconds(keys, peers * size / ranks, peers) for keys, peers in used)
    return busiest + max(keys.get("latency", 0) for keys, _ in used)


def measure(rank_counts, **machine):
    """Rows of series, ranks, bytes and microseconds."""
    return [
        (f"run{ranks}", ranks, size, true_seconds(ranks, size, **machine) / US)
        for ranks in rank_counts
        for size in SIZES
    ]


def as_csv(rows):
    lines = [("series", "ranks", "bytes_per_rank", "time_us"), *rows]
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


def calibrate(switchyard, files, *arguments):
    """Fits DATA_SHEET to files, by name and text, or to rows. It writes fitted.toml."""
    files = files if isinstance(files, dict) else {"measured.csv": as_csv(files)}
    for name, text in files.items():
        switchyard.write(name, text)
    arguments += ("--topology", write_topology(switchyard, DATA_SHEET), "-o", "fitted.toml")
    return json.loads(switchyard("calibrate", *files, *arguments, "--json", "--force").stdout)
