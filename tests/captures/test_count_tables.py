"""Counts with empty steps, idle experts, and layers in another order."""

import json

import numpy as np
import pytest
from capture_files import config, imported, json_lines, refusal, saved
from harness import assert_close, assert_equal, assert_says

COUNTS = np.array([[10, 11, 0, 13, 14, 15, 16, 0], [20, 0, 0, 14, 14, 15, 16, 0]])
USED = [(n, e, int(COUNTS[n, e])) for n in range(2) for e in range(8) if COUNTS[n, e]]


def rows(header, entries, form="{},{},{}"):
    return header + "\n" + "".join(form.format(*entry) + "\n" for entry in entries)


ONLY_USED = {
    "rows": rows("layer_id,expert_id,count", USED),
    "other names": rows("MoE Layer;Expert No;Token Count", USED, "model.layers.{}.mlp;{};{}"),
    "joined": rows("layer,expert,count", USED[:6]) + rows("layer,expert,count", USED[6:]),
    "numbers": "layer,0,1,3,4,5,6\n0,10,11,13,14,15,16\n1,20,0,14,14,15,16\n",
    "names": "e0,e1,e3,e4,e5,e6\n10,11,13,14,15,16\n20,0,14,14,15,16\n",
    "pivot": "layer,e0,e3,e4,e5,e6,e1\n0,10,13,14,15,16,11\n1,20,14,14,15,16,\n",
    "records": json_lines({"layer": n, "expert": e, "count": c} for n, e, c in USED),
    "a list": json.dumps([{"layer": n, "expert_id": e, "tokens": c} for n, e, c in USED], indent=1),
    "lists": json_lines(
        {"layer": n, "expert_ids": np.flatnonzero(c).tolist(), "counts": c[c > 0].tolist()}
        for n, c in enumerate(COUNTS)
    ),
}


def place(loads, *options):
    arguments = "--topology=dgx-h100", "--devices=2", "--loads", loads, "-o", "p.json", "--force"
    return ("place", *arguments, *options)


@pytest.mark.parametrize("form", ONLY_USED)
def test_idle_experts_keep_their_places(switchyard, form):
    switchyard.write("in", ONLY_USED[form])
    trace, said = imported(switchyard, "in", "--experts=8")
    assert_equal(trace["counts"], [COUNTS])
    assert_says(said, "without load: 2, 7")
    trace, said = imported(switchyard, "in")
    assert_equal(trace["counts"], [COUNTS[:, :7]])
    assert_says(said, "--experts N")


@pytest.mark.parametrize("by", ["model.experts=8", "model.config=config.json"])
def test_a_placement_has_the_idle_experts_too(switchyard, by):
    config(switchyard)
    switchyard.write("in", ONLY_USED["rows"])
    assert_says(switchyard.refused(*place("in")), "idle", "model.experts=N")
    switchyard(*place("in", "--set", by, "--held-out=in"))
    for layer in json.loads((switchyard.folder / "p.json").read_text())["phy2log"]:
        assert sorted(layer) == list(range(8))


@pytest.mark.parametrize("flags", [[], ["--experts=4"]])
@pytest.mark.parametrize(
    "text", ["layer,expert,count\n0,1,5\n0,2,6\n0,3,7\n0,4,8\n", "layer,1,2,3,4\n0,5,6,7,8\n"]
)
def test_experts_may_be_numbered_from_1(switchyard, text, flags):
    trace, said = imported(switchyard, switchyard.write("in", text), *flags)
    assert_equal(trace["counts"], [[[5, 6, 7, 8]]])
    assert_says(said, "1 to 4")


def test_an_idle_expert_0_shifts_nothing(switchyard):
    switchyard.write("in", "layer,expert,count\n0,1,5\n0,2,6\n0,3,7\n")
    for flags in ([], ["--experts=4"]):
        assert_equal(imported(switchyard, "in", *flags)[0]["counts"], [[[0, 5, 6, 7]]])


def test_layers_that_were_sorted_as_text_are_put_in_order(switchyard):
    switchyard.write("in", "layer,a,b\nlayer_1,1,9\nlayer_10,3,7\nlayer_2,2,8\n")
    assert_equal(imported(switchyard, "in")[0]["counts"], [[[1, 9], [2, 8], [3, 7]]])


# Six steps of one kind, and then two of another.
STEPS = np.array([[[8, 0, 0, 0], [0, 6, 1, 1]]] * 6 + [[[6, 2, 0, 0], [2, 4, 1, 1]]] * 2)
RING = np.zeros((1000, 2, 4), "i4")
RING[[0, 1, 2, 4, 5, 6, 7, 8]] = STEPS


@pytest.mark.parametrize("form", ["json", "npy", "table"])
def test_the_empty_steps_of_sglangs_ring_are_left_out(switchyard, form):
    entries = [(*at, count) for at, count in np.ndenumerate(RING)]
    switchyard.write("json", json.dumps({"rank": 0, "logical_count": RING.tolist()}))
    switchyard.write("table", rows("step,layer,expert,count", entries, "{},{},{},{}"))
    name = saved(switchyard, RING) if form == "npy" else form
    trace, said = imported(switchyard, name, "--top-k=1")
    assert_equal(trace["counts"], STEPS)
    assert_says(said, "992 of 1,000 steps")
    for loads in (name, "t.h5"):
        figures = json.loads(switchyard(*place(loads, "--json")).stdout)
        # In the last two steps, the first device has 8 of 8 in one layer and 6 of 8 in the other.
        assert_close(figures["held_out"]["imbalance"]["before"], (8 / 4 + 6 / 4) / 2)


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ("layer,expert,count\n0,0,5\n0,9,5\n", ["--experts=8"], "10 experts, not the 8"),
        ("layer,expert,count\n0,0,5\n0,1,0\n", ["--experts=8"], "2 experts, not the 8"),
        ("layer,e0,e1\n0,5,6\n", ["--experts=8"], "2 experts, not the 8"),
        ("layer,e0,e1,e2\n0,5,6,7\n1,5,,7\n", [], "in:3: column 3 is empty"),
        ("layer,expert_0,expert_1\n0,5,6\n1,2,3\n0,1,4\n", [], 'in:4: the layer "0" comes again'),
        ("layer,expert,count\n0,0,1,500\n", [], "in:2: has more cells"),
        ('{"layer": 0, "expert": 1, "count": 5}\n{"expert": 0, "count": 5}', [], "in:2: has the"),
        ("layer,unit,count\n0,0,5\n", [], "--column experts=NAME"),
        ("depth_of_layer,expert,count\n0,0,5\n", [], "--column layer=NAME"),
    ],
)
def test_a_table_that_is_in_doubt_is_refused(switchyard, text, flags, words):
    switchyard.write("in", text)
    assert_says(refusal(switchyard, "in", *flags), words)
