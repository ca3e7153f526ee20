"""A placement that puts the experts which a document uses together on one node."""

import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np

NODE_DEVICES, STARTS, ROUNDS = 8, 8, 12


def share_out(gain: Any) -> Any:
    """A node for each row of gain[row, node], with equally many on each.

    Rows choose in order of what they would lose by their second choice.
    """
    rows, nodes = gain.shape
    room, chosen = np.full(nodes, -(-rows // nodes)), np.empty(rows, int)
    best_two = np.sort(gain, axis=1)[:, -2:]
    for row in np.argsort(best_two[:, 0] - best_two[:, 1], kind="stable"):
        chosen[row] = np.where(room > 0, gain[row], -np.inf).argmax()
        room[chosen[row]] -= 1
    return chosen


def gather(uses: Any, nodes: int, seed: int) -> Any:
    """The node of each [layer, expert], from uses[document, layer, expert].

    It shares out documents and experts in turn, from several random starts, and keeps the
    placement under which most assignments stay in their document's node.
    """
    draw, found = np.random.default_rng(seed), []
    for _ in range(STARTS):
        homes = draw.permutation(len(uses)) % nodes
        for _ in range(ROUNDS):
            wanted = np.einsum("dle,dn->len", uses, np.eye(nodes, dtype=int)[homes])
            held = np.array([share_out(layer) for layer in wanted])
            affinity = np.einsum("dle,len->dn", uses, np.eye(nodes, dtype=int)[held])
            homes = share_out(affinity)
        found.append((affinity[np.arange(len(uses)), homes].sum(), held))
    return max(found, key=lambda each: each[0])[1]


def write_placement(path: Path, trace: Path, devices: int, seed: int) -> None:
    with h5py.File(trace) as file:
        ids, experts = file["expert_ids"][...], int(file.attrs["experts"])
        _, document = np.unique(file["document"][...], return_inverse=True)
    uses = np.zeros((document.max() + 1, ids.shape[1], experts), int)
    np.add.at(uses, (document[:, None, None], np.arange(ids.shape[1])[:, None], ids), 1)
    slots = np.argsort(gather(uses, devices // NODE_DEVICES, seed), axis=1, kind="stable")
    path.write_text(json.dumps({"devices": devices, "phy2log": slots.tolist()}))
