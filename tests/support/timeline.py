"""A layer small enough to cost by hand, and its modelled phases by name."""

import h5py
import numpy as np

from network import GB, tier, write_topology

# The harness's device has 1 TFLOP/s, half that in fp32, and 1 TB/s. So at full efficiency a FLOP
# and a byte of memory each take a picosecond, and a byte on these links 1,000.
PS = 1e-12
SWITCH = [tier(4, GB)]
D, FF, E, T = 100, 200, 4, 8
W = 2 * D * FF
ROW = 2 * D  # bytes
ROW_ON_LINK = 1000 * ROW * PS
ROW_IN_EXPERT = 2 * W * PS
ROUTE = 2 * (2 * T * D * E) * PS

# Device d holds expert d. Rows by source and destination: the experts get 14, 8, 6 and 4.
COUNTS = np.array([[2, 2, 2, 2], [5, 1, 1, 1], [4, 3, 1, 0], [3, 2, 2, 1]])
LOADS = COUNTS.sum(axis=0)
EVEN = np.full((4, 4), 2)


def play(switchyard, settings=None, counts=COUNTS, tiers=SWITCH, device="", **options):
    """Plans a dropless top-1 layer. `device` is further lines for the topology's [device]."""
    choices = [np.repeat(np.arange(len(row)), row)[:, None] for row in counts]
    path = switchyard.folder / write_topology(switchyard, tiers)
    path.write_text(path.read_text().replace("[device]\n", f"[device]\n{device}\n"))
    defaults = switchyard.trace(choices) | {
        "mode": "plan",
        "topology": path.name,
        "model.d_model": D,
        "model.d_ff": FF,
        "model.experts": len(counts[0]),
        "routing.repeat": True,
        "capacity.factor": "dropless",
        "cost.compute_efficiency": 1,
        "cost.memory_efficiency": 1,
    }
    settings = dict(settings or {})
    stragglers = ["--set", f"stragglers={settings.pop('stragglers', [])}"]
    return switchyard.run(defaults | settings, *stragglers, **options)


def along(result, dataset, axis):
    """A modelled dataset, split by the names of its last axis."""
    with h5py.File(result.path) as file:
        names = file[f"modelled/{axis}"].asstr()[()]
    return dict(zip(names, np.moveaxis(result[f"modelled/{dataset}"], -1, 0), strict=True))


def phases(result, step=0, layer=0):
    """Each phase's seconds on each device."""
    return {name: s[step, layer] for name, s in along(result, "seconds", "phase").items()}


def parts(result, step=0):
    return {name: s[step] for name, s in along(result, "part_seconds", "part").items()}
