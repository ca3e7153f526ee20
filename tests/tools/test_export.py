import json
from collections import Counter

import h5py
import numpy as np
import pytest
from harness import assert_bitwise_equal, assert_equal, assert_says

SKEWED = {"routing.source": "zipf", "model.layers": 2, "steps": 3, "capacity.factor": "dropless"}


def exported(switchyard, result, *options):
    said = switchyard("export", result, "-o", "out", "--force", "--as", *options).stdout
    return (switchyard.folder / "out").read_text(), said


def test_a_matrix_for_nccl_tests(switchyard):
    result = switchyard.run(SKEWED | {"record.matrix_steps": [0, 2]})
    text, said = exported(switchyard, result.path, "matrix", "--step=2", "--layer=1")
    matrix = result["traffic/matrix"][1, 1]
    assert_equal([[int(word) for word in line.split()] for line in text.splitlines()], matrix)
    size = max(matrix.sum(axis=0).max(), matrix.sum(axis=1).max())
    assert_says(said, f"MATRIX_FILE=out alltoallv_perf -b {size} -e {size}")
    message = switchyard.refused("export", result.path, "--as=matrix", "--step=1", "-o", "other")
    assert_says(message, "record.matrix_steps=1")


def test_a_placement_comes_back_as_it_was(switchyard):
    s = SKEWED | {"devices": 8, "placement.group_size": 4}
    placed = s | {
        "placement.policy": "optimized",
        "placement.objective": "load",
        "placement.slots": 12,
    }
    result = switchyard.run(placed)
    text, _ = exported(switchyard, result.path, "phy2log")
    assert_equal(json.loads(text)["phy2log"], result["placement/expert"].reshape(2, -1))
    again = SKEWED | {"devices": 8, "placement.policy": "file", "placement.file": "out"}
    assert_bitwise_equal(switchyard.run(again), result)
    moving = switchyard.run(s | {"placement.every": 2})
    last = json.loads(exported(switchyard, moving.path, "sglang")[0])
    assert last == {
        "physical_to_logical_map": moving["placement/history"][1].reshape(2, -1).tolist()
    }


@pytest.mark.parametrize(("of", "group"), [("ranks", "measured"), ("devices", "modelled")])
@pytest.mark.parametrize("backward", [False, True])
def test_a_timeline_has_every_phases_time_and_no_overlap(switchyard, of, group, backward):
    s = SKEWED | {"execute.backward": backward, "placement.every": 2, "model.shared_experts": 1}
    s |= {"model.d_model": 2048, "execute.d_model": 8, "model.d_ff": 8192, "execute.d_ff": 8}
    result = switchyard.run(s | {"batch.tokens_per_device": 2000}, ranks=2)
    events = json.loads(exported(switchyard, result.path, "timeline", "--of", of)[0])["traceEvents"]
    assert events[0]["args"]["name"] == f"{group} {of}"
    tracks = {
        e["tid"]: int(e["args"]["name"].split()[1]) for e in events if e["name"] == "thread_name"
    }
    with h5py.File(result.path) as file:
        phases = list(file[f"{group}/phase"].asstr())
    totals, ends, starts = np.zeros_like(result[f"{group}/seconds"]), Counter(), set()
    for e in (e for e in events if e["ph"] == "X"):
        assert round(e["ts"] * 1e3) >= ends[e["tid"]]
        ends[e["tid"]] = round(e["ts"] * 1e3) + round(e["dur"] * 1e3)
        at = e["args"]["step"], e["args"]["layer"], tracks[e["tid"]], phases.index(e["name"])
        totals[at] += e["dur"] / 1e6
        if e["name"] == "combine" and at[:2] == (0, 0):
            starts.add(round(e["ts"], 1))
    assert np.max(abs(totals - result[f"{group}/seconds"])) < 5e-9
    if of == "devices":  # all wait for the busiest expert, and then combine together
        assert len(starts) == 1
        assert max(ends.values()) / 1e9 == pytest.approx(
            result["modelled/step_seconds"].sum(), 1e-4
        )


@pytest.mark.parametrize("of", ["ranks", "devices"])
def test_a_timeline_draws_the_phases_in_the_order_in_which_they_run(switchyard, of):
    s = SKEWED | {"execute.backward": True, "model.shared_experts": 1, "steps": 1}
    result = switchyard.run(s | {"model.layers": 1}, ranks=2)
    text = exported(switchyard, result.path, "timeline", "--of", of, "--tracks=1")[0]
    forward = ["route", "dispatch", "experts", "combine", "shared"]
    # The shared experts' gradient is added to the one that has come back from the routed experts.
    backward = ["combine", "experts", "dispatch", "shared", "route"]
    order = [*forward, *(f"backward_{name}" for name in backward), "gradient_sum"]
    events = sorted((e["ts"], e["name"]) for e in json.loads(text)["traceEvents"] if e["ph"] == "X")
    assert [name for _, name in events if name in order] == order


def test_what_a_result_lacks_is_named(switchyard):
    path = switchyard.run({"mode": "plan", "model.experts": 6}).path
    for options, words in (
        (["trace"], "record.trace=true"),
        (["timeline", "--of=ranks"], "--of devices"),
        (["matrx"], '"matrix"'),
    ):
        assert_says(switchyard.refused("export", path, "-o", "out", "--as", *options), words)
    assert_says(switchyard.refused("export", path, "-o", path, "--force", "--as=matrix"), "input")
