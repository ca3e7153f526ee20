"""`switchyard place` for where it will be used: under SGLang's rule, and on loads that drift."""

import json
import shlex

import h5py
import numpy as np
import pytest
from harness import CHECKOUT, assert_says
from placing import greedy_table, imbalance, place

SHARED = CHECKOUT.parent / "shared/data"


def in_sglang(devices, loads, node=8, earlier=False):
    """The busiest device over the mean, when each rank sends as SGLang's static rule does."""
    slots = [(d, e) for d, own in enumerate(devices) for e in own]
    served = np.zeros(len(devices))
    for expert, load in enumerate(loads):
        holders = [d for d, e in slots if e == expert]
        for rank in range(len(devices)):
            near = [d for d in holders if d // node == rank // node]
            chosen = (
                [rank]
                if rank in holders
                else near[:1]
                if 0 < len(near) < len(holders) + earlier
                else holders
            )
            np.add.at(served, chosen, load / len(chosen))
    return served.max() / served.mean()


def exported(switchyard, devices, *options):
    said = switchyard("export", "p.json", "--as=sglang", "-o", "my map.json", "--force", *options)
    lists = json.loads((switchyard.folder / "my map.json").read_text())["physical_to_logical_map"]
    (flags,) = [shlex.split(line) for line in said.stdout.splitlines() if "--ep-size" in line]
    return np.reshape(lists, (len(lists), devices, -1)), dict(
        zip(flags[::2], flags[1::2], strict=True)
    )


def test_it_places_and_reports_for_sglangs_rule(switchyard):
    loads = np.round(1000 * np.random.default_rng(0).lognormal(size=(3, 256)))
    even, figures = place(switchyard, loads, 32, 288)
    theirs = np.mean([in_sglang(*pair) for pair in zip(even, loads, strict=True)])
    assert figures["seen"]["imbalance_in_sglang"] == pytest.approx(theirs)
    assert theirs > 1.05
    assert exported(switchyard, 32)[1]["--ep-dispatch-algorithm"] == "dynamic"

    _, figures = place(switchyard, loads, 32, 288, "--replica=sglang")
    table, flags = exported(switchyard, 32)
    ours = np.mean([in_sglang(*pair) for pair in zip(table, loads, strict=True)])
    assert figures["seen"]["imbalance"]["after"] == pytest.approx(ours)
    assert ours < 1.005
    assert max(in_sglang(*pair, earlier=True) for pair in zip(table, loads, strict=True)) < 1.01
    assert flags == {
        "--init-expert-location": "my map.json",
        "--ep-size": "32",
        "--ep-num-redundant-experts": "32",
        "--ep-dispatch-algorithm": "static",
    }


def test_in_one_node_each_of_sglangs_rules_needs_its_own_table(switchyard):
    loads = np.round(1000 * np.random.default_rng(0).lognormal(size=(1, 64)))
    for rule in ("sglang", "sglang-first"):
        (table,), figures = place(switchyard, loads, 8, 72, "--replica", rule)
        got = in_sglang(table, loads[0], earlier=rule == "sglang-first")
        assert figures["seen"]["imbalance"]["after"] == pytest.approx(got)
        assert got < 1.01


def test_the_export_has_lists_for_the_dense_layers_of_a_named_model(switchyard):
    config = {"model_type": "qwen3_moe", "hidden_size": 8, "intermediate_size": 8, "num_experts": 4}
    config |= {"num_hidden_layers": 4, "num_experts_per_tok": 2, "mlp_only_layers": [0, 2]}
    switchyard.write("config.json", json.dumps(config))
    table, _ = place(
        switchyard, [[9, 9, 1, 1], [9, 1, 9, 1]], 2, 4, "--set=model.config=config.json"
    )
    lists = exported(switchyard, 2)[0]
    assert len(lists) == 4
    assert np.array_equal(lists[[1, 3]], table)


def test_a_run_follows_the_rule_that_its_placement_was_made_for(switchyard):
    slots = [[0, 1], [0, 2], [1, 2], [0, 3], [3, 1], [2, 3]]  # three nodes of two
    file = {
        "devices": 6,
        "group_size": 6,
        "replica": "sglang",
        "phy2log": [np.ravel(slots).tolist()],
    }
    switchyard.write("p.json", json.dumps(file))
    loads = [36, 18, 6, 12]
    s = switchyard.trace([np.repeat(np.arange(4), loads)[:, None]] * 6)
    s |= {"topology": switchyard.topology([2, 3]), "model.experts": 4, "mode": "plan"}
    s |= {"placement.policy": "file", "placement.file": "p.json", "capacity.factor": "dropless"}
    figures = switchyard.figures(switchyard.run(s).path)
    assert figures["device_imbalance"] == pytest.approx(in_sglang(slots, loads, 2))
    assert figures["device_imbalance"] != pytest.approx(imbalance(slots, loads))


def test_empty_slots_are_exported_without_moving_any_load(switchyard):
    slots = [[0, 1, -1], [2, 0, -1], [3, -1, -1]]
    switchyard.write("p.json", json.dumps({"devices": 3, "phy2log": [np.ravel(slots).tolist()]}))
    table, flags = exported(switchyard, 3)
    assert table.tolist() == [[[0, 1, 1], [2, 0, 2], [3, 3, 3]]]
    assert flags["--ep-num-redundant-experts"] == "5"
    switchyard.write("p.json", json.dumps({"devices": 2, "phy2log": [[0, 1, 0, -1]]}))
    assert_says(switchyard.refused("export", "p.json", "--as=sglang", "-o", "m.json"), "--fill")


def test_experts_that_rise_together_are_kept_apart(switchyard):
    # In sum all are alike. Each domain has its own half of them.
    halves = np.random.default_rng(1).permutation(16) < 8
    for name, hot in (("a.csv", halves), ("b.csv", ~halves)):
        switchyard.write(name, ",".join(map(str, np.where(hot, 90, 10) * (1 + (name == "b.csv")))))
    table, figures = place(switchyard, "a.csv", 4, 16, "--loads=b.csv")
    assert halves[table[0]].sum(axis=1).tolist() == [2] * 4
    assert (figures["windows"], figures["seen"]["imbalance"]["before"]) == (2, 1)
    switchyard.write("b.csv", "1,2,3")
    words = ("place", "--topology=dgx-h100", "--loads=a.csv", "--loads=b.csv", "-o", "q.json")
    assert_says(switchyard.refused(*words), "b.csv: has 1 layer of 3 experts")


def test_a_traces_domains_are_windows_however_they_are_shuffled(switchyard):
    rng = np.random.default_rng(2)
    halves = rng.permutation(16).reshape(2, 8)
    domain = np.arange(4096 * 4) // 4 % 2  # so any span of time has both alike
    with h5py.File(switchyard.folder / "t.h5", "w") as file:
        file["expert_ids"] = halves[domain, rng.integers(0, 8, len(domain))][:, None, None]
        file.update(token_domain=domain, document=np.arange(len(domain)) // 4)
    table, _ = place(switchyard, "t.h5", 4, 16, "--set=batch.tokens_per_device=256")
    assert np.isin(table[0], halves[0]).sum(axis=1).tolist() == [2] * 4


def later_imbalance(tables, later):
    return np.mean([imbalance(*pair) for one in later for pair in zip(tables, one, strict=True)])


def test_it_beats_greedy_on_later_mixes_of_domains(switchyard):
    rng = np.random.default_rng(3)
    domains = rng.lognormal(0, 0.7, (4, 256)) * rng.lognormal(0, 0.4, (5, 4, 256))
    loads = np.round(1000 * np.tensordot(rng.dirichlet(np.ones(5), 40), domains, 1))
    switchyard.write("c.json", json.dumps({"logical_count": loads[:12].tolist()}))
    table, _ = place(switchyard, "c.json", 32, 288, "--held-out-share=0")
    greedy = [greedy_table(row, 32, 288) for row in loads[:12].sum(axis=0)]
    ours, theirs = (later_imbalance(one, loads[12:]) - 1 for one in (table, greedy))
    assert ours < 0.7 * theirs


def test_from_one_window_it_lasts_better_than_an_exact_balance(switchyard):
    rng = np.random.default_rng(4)
    loads = np.round(1000 * rng.lognormal(size=(6, 256)))
    later = loads * rng.lognormal(0, 0.12, (60, 6, 256))
    hedged, exact = (place(switchyard, loads, 32, 288, *more)[0] for more in ([], ["--drift=0"]))
    greedy = [greedy_table(row, 32, 288) for row in loads]
    ours, unhedged, theirs = (later_imbalance(one, later) - 1 for one in (hedged, exact, greedy))
    assert ours < 0.95 * unhedged
    assert ours < 1.03 * theirs


def test_granites_held_out_documents(switchyard):
    if not (SHARED / "granite-trace.h5").exists():
        pytest.skip(f"{SHARED} is not there")
    _, figures = place(
        switchyard, SHARED / "granite-trace.h5", 8, 40, "--set=placement.objective=load"
    )
    held = figures["held_out"]["imbalance"]
    assert held["after"] < held["greedy"]
