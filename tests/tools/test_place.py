"""`switchyard place`, against brute force and the usual heuristic."""

import itertools
import json

import numpy as np
import pytest
from harness import CHECKOUT, assert_says, write_trace
from placing import greedy_table, imbalance, place

EPLB = [  # the example in the README of deepseek-ai/EPLB
    [90, 132, 40, 61, 104, 165, 39, 4, 73, 56, 183, 86],
    [20, 107, 104, 64, 19, 197, 187, 157, 172, 86, 16, 27],
]


def greedy(loads, devices, slots):
    return imbalance(greedy_table(loads, devices, slots), loads)


def brute_force(loads, devices, contents):
    tables = itertools.combinations_with_replacement(contents, devices)
    return min(imbalance(table, loads) for table in tables)


@pytest.mark.parametrize(
    ("experts", "devices", "each"), [(4, 3, 2), (5, 2, 4), (5, 4, 2), (6, 3, 3)]
)
@pytest.mark.parametrize("fill", [False, True])
def test_tiny_cases_equal_brute_force(switchyard, experts, devices, each, fill):
    loads = np.random.default_rng(experts).integers(1, 12, (6, experts)) ** 2
    table, figures = place(switchyard, loads, devices, devices * each, *["--fill"] * fill)
    sizes = [each] if fill else range(each + 1)
    contents = [c for n in sizes for c in itertools.combinations(range(experts), n)]
    for row, found, said in zip(loads.tolist(), table, figures["seen"]["layers"], strict=True):
        best = pytest.approx(brute_force(row, devices, contents))
        assert imbalance(found, row) == best
        assert said["after"] == best
        assert said["lower_bound"] == best


def test_eplbs_example_is_beaten_or_shown_optimal(switchyard):
    machine = switchyard.topology([4, 2])
    table, _ = place(switchyard, EPLB, 8, 16, "--expert-groups=4", "--fill", topology=machine)
    # EPLB may also put two replicas on one device, so the brute force does.
    pairs = list(itertools.combinations_with_replacement(range(6), 2))
    for loads, found, published in zip(EPLB, table, (1.208, 1.242), strict=True):
        nodes = [set(node.ravel() // 3) for node in found.reshape(2, -1)]
        assert [len(node) for node in nodes] == [2, 2]
        busiest = {}
        for groups in itertools.combinations(range(4), 2):
            own = [loads[3 * g + i] for g in groups for i in range(3)]
            busiest[groups] = brute_force(own, 4, pairs) * sum(own) / 4
        best = min(max(busiest[a], busiest[b]) for a in busiest for b in busiest if not {*a} & {*b})
        assert imbalance(found, loads) == pytest.approx(best * 8 / sum(loads))
        assert imbalance(found, loads) < published + 0.0005
    assert imbalance(table[0], EPLB[0]) < 1.17


@pytest.mark.parametrize(
    ("experts", "devices", "slots"), [(256, 32, 288), (64, 16, 80), (32, 8, 40)]
)
def test_it_removes_most_of_what_greedy_leaves(switchyard, experts, devices, slots):
    loads = np.round(1000 * np.random.default_rng(1).lognormal(size=(12, experts)))
    table, figures = place(switchyard, loads, devices, slots)
    ours = np.array([imbalance(*pair) for pair in zip(table, loads, strict=True)])
    theirs = np.array([greedy(row, devices, slots) for row in loads])
    assert np.all(ours <= theirs)
    assert np.mean((theirs - ours) / (theirs - 1)) > 0.5
    assert figures["seen"]["imbalance"]["after"] == pytest.approx(ours.mean())
    assert np.array_equal(place(switchyard, loads, devices, slots, "--threads=1")[0], table)


def test_an_expert_that_takes_everything_has_one_replica_a_device(switchyard):
    table, _ = place(switchyard, [[1000, 1, 1, 1]], 2, 8)
    assert np.sum(table == 0) == 2


def test_held_out_loads_are_not_fitted(switchyard):
    seen, later = [8, 8, 1, 1], [8, 1, 8, 1]
    switchyard.write("steps.json", json.dumps({"logical_count": [[seen]] * 3 + [[later]]}))
    table, figures = place(switchyard, "steps.json", 2, 4)
    assert figures["seen"]["imbalance"] == pytest.approx(
        {"before": 16 / 9, "greedy": 1, "after": 1, "lower_bound": 1}
    )
    assert figures["held_out"]["imbalance"]["before"] == 1
    assert figures["held_out"]["imbalance"]["after"] == pytest.approx(imbalance(table[0], later))
    switchyard.write("later.csv", ",".join(map(str, later)))
    other = place(switchyard, [seen], 2, 4, "--held-out", "later.csv")[1]
    assert other["held_out"]["imbalance"] == figures["held_out"]["imbalance"]
    assert place(switchyard, [seen], 2, 4)[1]["held_out"] is None


def test_memory_limits_the_replicas(switchyard):
    # An expert is 2·16384·65536 weights of 2 bytes, 4 GiB. Attention takes 2 of the device's 16.
    model = ["--set=model.d_model=16384", "--set=model.d_ff=65536"]
    loads, machine = [[90, 70, 5, 4, 3, 2, 1, 1]], switchyard.topology([4])
    table, figures = place(switchyard, loads, 4, 20, *model, topology=machine)
    assert np.max(np.sum(table >= 0, axis=2)) == 3
    assert "hold 3 of each layer's experts" in figures["notes"][0]


def test_a_presets_groups_stay_inside_nodes(switchyard):
    loads = np.random.default_rng(2).integers(1, 999, (2, 256))
    table, _ = place(switchyard, loads, 32, 288, "--set=model.preset=deepseek-v3")
    assert [len(set(node // 32)) for node in table.reshape(8, -1)] == [2] * 8


def planted(rng, clusters, k):
    """Each token chooses k of its cluster's 8 experts, which are scattered among 32."""
    members = rng.permutation(32).reshape(4, 8)
    picks = np.argsort(rng.random((len(clusters), 8)), axis=1)[:, :k]
    return members[clusters[:, None], picks][:, None, :], members


@pytest.mark.parametrize("cause", ["documents", "firing together"])
def test_token_level_routing_finds_what_belongs_together(switchyard, cause):
    rng, tokens = np.random.default_rng(3), np.arange(8 * 16 * 128)
    by_node = cause == "documents"
    ids, members = planted(
        rng, tokens // 512 % 4 if by_node else rng.integers(0, 4, len(tokens)), 4
    )
    write_trace(switchyard.folder / "trace.h5", ids)
    tiers = 'name = "node"\nsize = 4\nbandwidth = "400 GB/s"\nprivate = true\n'
    tiers += '[[tier]]\nname = "net"\nsize = 4\nlinks = 4\nbandwidth = "1 GB/s"\n'
    device = 'compute = "900 TFLOP/s"\nmemory = "80 GiB"\nmemory_bandwidth = "3 TB/s"\n'
    switchyard.write("slow.toml", f"[device]\n{device}[[tier]]\n{tiers}")
    s = {"batch.tokens_per_device": 128, "model.d_model": 1024, "model.d_ff": 64}
    s |= {} if by_node else {"exchange.wire": "per-device", "exchange.algorithm": "two-level"}
    options = [f"--set={key}={value}" for key, value in s.items()]
    table, figures = place(switchyard, "trace.h5", 16, 32, *options, topology="slow.toml")
    found, expected = np.sort(table.reshape(4, 8)).tolist(), np.sort(members).tolist()
    assert found == expected if by_node else sorted(found) == sorted(expected)

    # The times that it prints are those of a run, and the policy finds the same.
    s |= {"mode": "plan", "topology": "slow.toml", "devices": 16, "steps": 8, "model.experts": 32}
    s |= {"routing.source": "trace", "routing.trace": "trace.h5", "routing.top_k": 4}
    s |= {"capacity.factor": "dropless", "placement.file": "p.json"}
    for policy, when in (("contiguous", "before"), ("file", "after")):
        seconds = switchyard.run(s | {"placement.policy": policy})["modelled/step_seconds"]
        assert figures["seen"]["modelled_step_seconds"][when] == pytest.approx(seconds[:6].mean())
        assert figures["held_out"]["modelled_step_seconds"][when] == pytest.approx(
            seconds[6:].mean()
        )
    own = switchyard.run(s | {"placement.policy": "optimized"})["placement/expert"]
    assert sorted(np.sort(own.reshape(4, 8)).tolist()) == sorted(expected)


def test_a_results_placement_evens_out_its_run(switchyard):
    s = {"mode": "plan", "routing.source": "zipf", "capacity.factor": "dropless", "steps": 4}
    s |= {"batch.tokens_per_device": 2000, "model.layers": 2}
    before = switchyard.run(s)
    place(switchyard, before.path, 4, 12)
    after = switchyard.run(s | {"placement.policy": "file", "placement.file": "p.json"})
    # Under Zipf the hottest of 8 experts alone has 37% of the tokens, or 1.47 devices' worth.
    assert switchyard.figures(before.path)["device_imbalance"] > 1.47
    assert switchyard.figures(after.path)["device_imbalance"] < 1.06


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("1,2,3,4\n1,2,3", [], "loads.csv:2: has 3 numbers, but the first row has 4"),
        ("1,2,3,4\n1,x,3,4", [], 'loads.csv:2: column 2 is "x"'),
        ("n/a,2,3,4\n1,2,3,4", [], 'loads.csv:1: column 1 is "n/a"'),
        ("1,2,3,4\n#REF!,2,3,4", [], 'loads.csv:2: column 1 is "#REF!"'),
        ("1,-2,3,4", [], "expert 1 in layer 0 is -2"),
        ("1.234;950;3;4", [], "thousands"),
        ("0,0,0,0", [], "every count is 0"),
        ("1,2,3,4", ["--slots=7"], "8 would do"),
        ("1,2,3,4", ["--slots=2"], "4 would do"),
        ("1,2,3,4", ["--expert-groups=3"], "does not divide"),
        ("1,2,3,4", ["--set=model.preset=olmoe"], "loads.csv has 4 experts"),
    ],
)
def test_bad_loads_are_refused(switchyard, text, options, words):
    switchyard.write("loads.csv", text)
    command = ["place", "--topology=dgx-h100", "--loads=loads.csv", "--devices=2", "-o", "p.json"]
    assert_says(switchyard.refused(*command, *options), words)
    assert not (switchyard.folder / "p.json").exists()


def test_olmoes_real_loads(switchyard):
    path = CHECKOUT.parent / "shared/data/expert-loads/olmoe-github.csv"
    if not path.exists():
        pytest.skip(f"{path} is not there")
    loads = np.loadtxt(path, delimiter=",")
    for row, found in zip(loads, place(switchyard, path, 16, 80)[0], strict=True):
        assert imbalance(found, row) - 1 < (greedy(row, 16, 80) - 1) / 2


def test_sglangs_dense_layers_do_not_shift_the_others(switchyard):
    counts = [[0, 0, 0, 0], [9, 9, 1, 1], [9, 1, 9, 1]]
    switchyard.write("c.json", json.dumps({"logical_count": counts}))
    table, _ = place(switchyard, "c.json", 2, 4)
    s = {"devices": 2, "model.experts": 4, "model.layers": 2, "whole.dense_layers": 1}
    s |= {"placement.policy": "file", "placement.file": "p.json"}
    result = switchyard.run(s)
    assert np.array_equal(result["placement/expert"], table[1:])
    switchyard("export", result.path, "--as=sglang", "--dense-layers=0", "-o", "sglang.json")
    switchyard("import", "sglang.json", "--devices=2", "-o", "p.json", "--force")
    assert_says(switchyard.refused("run", switchyard.experiment(s)), "--dense-layers")
    switchyard(
        "import", "sglang.json", "--devices=2", "--dense-layers=0", "-o", "p.json", "--force"
    )
    assert np.array_equal(switchyard.run(s)["placement/expert"], table[1:])


def test_a_trace_of_counts_brings_its_models_groups(switchyard):
    config = {"model_type": "deepseek_v3", "hidden_size": 8, "intermediate_size": 8, "n_group": 2}
    config |= {"num_hidden_layers": 1, "n_routed_experts": 32, "num_experts_per_tok": 2}
    switchyard.write("config.json", json.dumps(config | {"topk_group": 1}))
    switchyard.write("c.csv", ",".join(str(n * n) for n in range(1, 33)))
    switchyard("import", "c.csv", "--config=config.json", "-o", "t.h5")
    table, _ = place(switchyard, "t.h5", 16, 48)
    assert [len(set(node // 16)) for node in table.reshape(2, -1)] == [1, 1]
