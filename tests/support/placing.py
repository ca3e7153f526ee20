"""Runs `switchyard place`, and judges placements without it."""

import json
from collections import Counter
from pathlib import Path

import numpy as np


def place(switchyard, loads, devices, slots, *options, topology="dgx-h100"):
    """The slots as [layer, device, slot], and the figures."""
    if not isinstance(loads, str | Path):
        loads = switchyard.write("loads.csv", "\n".join(",".join(map(str, r)) for r in loads))
    sizes = ["--devices", devices, "--slots", slots, "--topology", topology, "--loads", loads]
    done = switchyard("place", *sizes, "-o", "p.json", "--force", "--json", *options)
    file = json.loads((switchyard.folder / "p.json").read_text())
    assert file["devices"] == devices
    table = np.reshape(file["phy2log"], (-1, devices, slots // devices))
    for device in table.reshape(-1, slots // devices):
        assert len(set(device[device >= 0])) == np.sum(device >= 0), "two replicas share a device"
    return table, json.loads(done.stdout)


def imbalance(devices, loads):
    copies = Counter(e for device in devices for e in device if e >= 0)
    if len(copies) < len(loads):
        return np.inf
    most = max(sum(loads[e] / copies[e] for e in device if e >= 0) for device in devices)
    return most * len(devices) / sum(loads)


def greedy_table(loads, devices, slots):
    copies = np.ones(len(loads), int)
    for _ in range(slots - len(loads)):
        copies[np.argmax(np.where(copies < devices, loads / copies, -1))] += 1
    held, totals = [[] for _ in range(devices)], np.zeros(devices)
    for e in np.argsort(-loads / copies, kind="stable"):
        for _ in range(copies[e]):
            room = [d for d in range(devices) if len(held[d]) < slots // devices]
            if fitting := [d for d in room if e not in held[d]]:
                d = min(fitting, key=lambda d: totals[d])
                held[d].append(e)
                totals[d] += loads[e] / copies[e]
    return held
