"""What a library does to an exchange or a collective, by hand; and the shipped machines' order."""

import itertools
import json
from math import log, sqrt

import numpy as np
import pytest
import tomli
from harness import assert_close, assert_says
from measurements import calibrate, measure
from timeline import phases

from network import GB, MB, US, predict, tier, write_topology

# Four nodes of four.
TIERS = [tier(4, 100 * GB, latency=2 * US, private=True), tier(4, 10 * GB, links=4, latency=5 * US)]
COSTS = """latencies = 2
node = {floor = "10 us", efficiency = 0.5, message_cost = "1 us"}
network = {floor = "40 us", efficiency = 0.8, message_cost = "3 us"}
"""
RELAYED = 'algorithm = "hierarchical"\n' + COSTS
RINGS = """[collectives]
floor = "4 us"
latencies = 3
node_efficiency = 0.5
all_reduce_efficiency = 0.8
network_efficiency = 0.9
tree_efficiency = 0.25
node_step = 0.1
network_step = "20 us"
"""
GPUS = ["dgx-a100", "h800", "dgx-h100", "dgx-h200", "dgx-b200", "dgx-b300"]
GPUS += ["gb200-nvl72", "gb300-nvl72", "frontier"]
LIBRARIES = ["nccl", "deepep", "deepep-low-latency", "hybrid-ep", "ideal"]


def under(switchyard, library, traffic, *more, tiers=TIERS):
    switchyard.write("ours.toml", library)
    return predict(switchyard, tiers, traffic, "--library=ours.toml", *more)["seconds"] / US


@pytest.mark.parametrize("solver", ["bottleneck", "fluid"])
def test_floor_efficiency_and_message_cost_in_a_node_and_beyond(switchyard, solver):
    # 1 MB to each peer: three at 50 GB/s in a node, or twelve at 8 GB/s beyond it.
    inside = under(switchyard, COSTS, 4 * MB, "--devices=4", "--solver", solver)
    assert_close(inside, 10 + 2 * 2 + 3 * (20 + 1), 1e-6)
    beyond = under(switchyard, COSTS, 16 * MB, "--solver", solver)
    assert_close(beyond, 40 + 2 * 5 + 12 * (125 + 3), 1e-3)


def test_ramp_lone_messages_and_the_cost_of_a_token(switchyard):
    library = 'row_overhead = "14336 B"\nrow_bandwidth = "14.336 GB/s"\n'
    library += 'node = {floor = "6 us", ramp = 2, lone_penalty = 0.5}'
    # The overhead doubles 1 MB, to 20 µs. The ramp is 2·(6 + 2) µs, and one token takes 1 µs.
    got = under(switchyard, library, 2 * MB, "--devices=2")
    assert_close(got, 6 + 2 + 1 + 20 + sqrt(20 * 16) + 0.5 * 20, 1e-9)


@pytest.mark.parametrize("traffic", [16 * MB, np.full((16, 16), MB)])
def test_hops_take_turns_or_run_at_once(switchyard, traffic):
    # Three messages of 4 MB cross the network, and then three go on inside the node.
    network, node = 3 * (500 + 3), 3 * (80 + 1)
    assert_close(under(switchyard, RELAYED, traffic), 50 + network + 14 + node, 1e-9)
    assert_close(under(switchyard, "overlap = true\n" + RELAYED, traffic), 50 + network, 1e-9)


@pytest.mark.parametrize("devices", [3, 6, 9, 15])
def test_an_even_exchange_is_relayed_as_its_matrix_is_where_a_node_is_short(switchyard, devices):
    even = under(switchyard, RELAYED, devices * MB, "--devices", devices)
    assert_close(even, under(switchyard, RELAYED, np.full((devices, devices), MB)), 1e-9)


def test_few_multiprocessors_limit_the_rate(switchyard):
    library = 'sms = 4\nlatencies = 0\nnode = {sm_bandwidth = "5 GB/s"}'
    times = [
        under(switchyard, library, 2 * MB, "--devices=2", *more)
        for more in ([], ["--sms=8"], ["--sms=40"])
    ]
    assert_close(times, [50, 25, 10], 1e-9)


def run_phases(switchyard, library, settings):
    switchyard.write("ours.toml", library)
    settings |= {"topology": write_topology(switchyard, TIERS), "exchange.library": "ours.toml"}
    settings |= {"mode": "plan", "model.d_model": 500, "capacity.factor": "dropless"}
    return switchyard.figures(switchyard.run(settings).path)


@pytest.mark.parametrize("solver", ["bottleneck", "fluid"])
def test_a_hot_expert_shows_in_a_run(switchyard, solver):
    # Each device sends its 1,000 tokens of 1 kB to device 0, whose link takes twelve messages.
    settings = switchyard.trace(np.zeros((16, 1000, 1), int)) | {"model.experts": 16}
    switchyard.write("ours.toml", COSTS)
    settings |= {"topology": write_topology(switchyard, TIERS), "exchange.library": "ours.toml"}
    settings |= {"mode": "plan", "model.d_model": 500, "capacity.factor": "dropless"}
    result = switchyard.run(settings | {"cost.network": solver})
    assert_close(phases(result)["dispatch"][0] / US, 50 + 12 * (125 + 3), 1e-3)


def test_a_fused_library_overlaps_its_hops_and_needs_no_sizes(switchyard):
    choices = np.tile(np.arange(16), (16, 100)).reshape(16, 1600, 1)  # 100 kB to each device
    settings = switchyard.trace(choices) | {"model.experts": 16}
    plain = run_phases(switchyard, RELAYED, dict(settings))["modelled_phase_seconds"]
    fused = run_phases(switchyard, "overlap = true\nfused = true\n" + RELAYED, settings)
    fused = fused["modelled_phase_seconds"]
    network, node = 3 * (50 + 3), 3 * (8 + 1)
    assert_close([plain["dispatch"] / US, plain["combine"] / US], [50 + network + 14 + node] * 2)
    assert_close([fused["dispatch"] / US, fused["combine"] / US], [50 + network] * 2)
    assert plain["sizes"] > 0 == fused["sizes"]
    assert fused["permute"] < plain["permute"]


def test_the_sizes_of_a_large_group_go_directly_where_rounds_would_each_pay_a_floor(switchyard):
    switchyard.write("ours.toml", COSTS.replace('"3 us"', '"0.1 us"') + RINGS)
    tiers = [TIERS[0], TIERS[1] | {"size": 32}]
    settings = {"topology": write_topology(switchyard, tiers), "exchange.library": "ours.toml"}
    result = switchyard.run(settings | {"mode": "plan", "devices": 128, "model.experts": 128})
    assert_close(phases(result)["sizes"][0] / US, 50 + 124 * (0.1 + 4 / 8e3), 1e-9)


def test_a_library_sets_format_route_and_dtypes_unless_the_user_does(switchyard):
    keys = ["dispatch_format", "algorithm", "dispatch_precision", "combine_precision"]

    def decided(settings):
        figures = switchyard.figures(switchyard.run({"model.precision": "fp8"} | settings).path)
        return [figures["settings"][f"exchange.{key}"] for key in keys], figures["notes"]

    assert decided({})[0] == ["exact", "direct", "fp8", "fp8"]
    deep_ep = {"exchange.library": "DeepEP"}
    assert decided(deep_ep)[0] == ["per-device", "two-level", "fp8-block", "bf16"]
    chosen, notes = decided(deep_ep | {"exchange.algorithm": "direct"})
    assert chosen[1] == "direct"
    assert any("is not what deepep does" in note for note in notes)


def test_a_result_repeats_without_its_librarys_file(switchyard):
    first = run_phases(switchyard, COSTS, {"devices": 8})
    (switchyard.folder / "ours.toml").unlink()
    switchyard("run", first["file"], "-o", "again.h5")
    switchyard("compare", first["file"], "again.h5")
    assert switchyard.figures("again.h5")["modelled_library"] == "ours"


@pytest.mark.parametrize(
    ("collective", "more", "expected"),
    [
        # In a node, 3/4 of 40 MB goes round in three steps of 1 µs, after 4 + 3·2 µs.
        ("all-gather", ["--devices=4"], 10 + 30 * MB / (50 * GB) / US + 3),
        ("reduce-scatter", ["--group-size=4"], 10 + 30 * MB / (50 * GB) / US + 3),
        ("all-reduce", ["--devices=4"], 10 + 2 * (30 * MB / (80 * GB) / US + 3)),
        # Four rings share 15/16 of it, each through its own link: 12 steps inside, 3 between.
        ("all-gather", [], 10 + 37.5 * MB / 4 / (9 * GB) / US + 12 + 3 * 20),
        # A member in each node: one ring a group, and one group a link.
        ("all-reduce", ["--stride=4"], 10 + 2 * (30 * MB / (9 * GB) / US + 3 * 20)),
        # Two members in each of two nodes.
        ("all-gather", ["--stride=2", "--group-size=4"], 10 + 15 * MB / (9 * GB) / US + 2 + 20),
        ("send", ["--stride=4"], 40 + 2 * 5 + 40 * MB / (8 * GB) / US + 3),
        ("all-to-all", ["--stride=4"], 40 + 2 * 5 + 3 * (10 * MB / (8 * GB) / US + 3)),
    ],
)
def test_collectives_over_strided_groups(switchyard, collective, more, expected):
    got = under(switchyard, COSTS + RINGS, 40 * MB, "--collective", collective, *more)
    assert_close(got, expected, 1e-6)


def test_groups_that_share_a_link_share_its_time(switchyard):
    tiers = [TIERS[0], TIERS[1] | {"links": 1}]
    more = ["--collective=all-gather", "--stride=4"]
    got = under(switchyard, RINGS, 40 * MB, *more, tiers=tiers)
    assert_close(got, 10 + 4 * 30 * MB / (9 * GB) / US + 3 * 20, 1e-6)


@pytest.mark.parametrize(("library", "start_up", "rate"), [(RINGS, 10 + 3, 50), (None, 2 * 2, 100)])
def test_rings_use_every_link_of_a_full_mesh(switchyard, library, start_up, rate):
    tiers = [tier(4, 100 * GB, latency=2 * US, shape="full-mesh")]
    switchyard.write("ours.toml", library or "")
    more = ["--library=ours.toml"] * bool(library)
    got = predict(switchyard, tiers, 40 * MB, "--collective=all-gather", *more)
    assert_close(got["seconds"], start_up * US + 30 * MB / 3 / (rate * GB), 1e-6)


def test_a_short_last_node_is_named_as_the_limit_of_the_rings(switchyard):
    words = ["predict", "--topology=dgx-h100", "--bytes-per-device=1GB", "--collective=all-reduce"]
    assert "emptiest" not in switchyard(*words, "--devices=16").stdout
    assert_says(switchyard(*words, "--devices=18").stdout, "2  as many as the emptiest node")


def test_a_send_was_not_measured(switchyard):
    exchange, send = (
        predict(switchyard, "dgx-h100", GB, "--devices=2", "--collective", name)
        for name in ("all-to-all", "send")
    )
    assert (exchange["basis"], send["basis"]) == ("calibrated", "extrapolated")
    spreads = [log(got["high_seconds"] / got["seconds"]) for got in (exchange, send)]
    assert spreads[1] >= np.hypot(spreads[0], 0.2)


def test_a_sweep_over_libraries_shows_what_each_one_chose(switchyard):
    experiment = switchyard.experiment({"model.precision": "fp8"})
    sweep = ["sweep", experiment, "-o", "all", "--vary=exchange.library=nccl,deepep"]
    brief = " ".join(switchyard(*sweep).stdout.split())
    assert "per-device, exchange.algorithm=hierarchical, exchange.combine_precision=bf16" in brief
    assert ["deepep", "per-device", "hierarchical", "bf16"] in (
        line.split()[:4] for line in switchyard(*sweep, "--verbose").stdout.splitlines()
    )


def test_a_small_all_reduce_takes_a_tree(switchyard):
    got = under(switchyard, RINGS, 16, "--collective=all-reduce")
    assert_close(got, 10 + 2 * (3 + 2 * 20), 1e-4)


def test_without_a_library_the_tiers_take_turns(switchyard):
    got = predict(switchyard, TIERS, 40 * MB, "--collective=all-gather")
    expected = 30 * MB / (100 * GB) + 2 * 2 * US + 7.5 * MB / (10 * GB) + 2 * 5 * US
    assert_close(got["seconds"], expected, 1e-9)


def test_ideal_is_link_arithmetic_and_its_range_reaches_past_nccl(switchyard):
    ideal, nccl = (
        predict(switchyard, "dgx-h100", 8 * MB, "--devices=8", "--library", name)
        for name in ("ideal", "nccl")
    )
    assert_close(ideal["seconds"], 7 * MB / (450 * GB) + 2 * US, 1e-9)
    assert (ideal["basis"], nccl["basis"]) == ("data sheet", "calibrated")
    assert ideal["seconds"] < nccl["seconds"] < ideal["high_seconds"]


def test_a_calibrated_topology_keeps_its_figures_and_lends_another_library_its_rate(switchyard):
    calibrate(switchyard, measure([8, 16, 32]))
    own, nccl, ideal = (
        predict(switchyard, "fitted.toml", 32 * MB, "--devices=32", *more)
        for more in ([], ["--library=nccl"], ["--library=ideal"])
    )
    assert_close(own["seconds"], 24 * (MB / (15 * GB) + 2 * US) + 8 * US, 0.005)
    assert nccl["seconds"] == own["seconds"]
    assert_close(ideal["seconds"], 24 * MB / (15 * GB) + 5 * US, 0.005)


def test_a_range_widens_beyond_what_was_measured(switchyard):
    def width(topology, devices):
        got = predict(switchyard, topology, 64 * MB, "--devices", devices)
        return log(got["high_seconds"] / got["low_seconds"]), got["basis"]

    measured, larger, elsewhere = width("dgx-h100", 64), width("dgx-h100", 2048), width("h800", 64)
    assert [measured[1], larger[1], elsewhere[1]] == ["calibrated", "extrapolated", "extrapolated"]
    assert larger[0] > measured[0] < elsewhere[0]


def test_skew_widens_the_range_upwards(switchyard):
    hot = np.zeros((8, 8), int)
    hot[:, 0] = MB  # eight times the mean
    got = predict(switchyard, "dgx-h100", hot)
    below, above = (
        log(got["seconds"] / got["low_seconds"]),
        log(got["high_seconds"] / got["seconds"]),
    )
    assert_close(above, np.hypot(below, 0.07 * np.log2(8 / 1.25)), 1e-9)


def test_an_undetermined_constant_widens_the_range_by_what_it_can_do(switchyard):
    fit = '[calibration]\nundetermined = ["node.floor"]\n'
    fit += 'node = {spread = 0.1, machines = ["machine"], ranks = 2, least = "1 B", most = "1 GB"}'
    switchyard.write("ours.toml", 'latencies = 0\nnode = {floor = "30 us"}\n' + fit)
    got = predict(switchyard, TIERS, 4 * MB, "--devices=4", "--library=ours.toml")
    # 30 µs of floor and 30 of transfer, at twice the ranks. The floor may be 10 µs, or 90.
    spreads = [log(60 * US / got["low_seconds"]), log(got["high_seconds"] / (60 * US))]
    assert_close(spreads, [sqrt(0.1**2 + 0.07**2 + log(x) ** 2) for x in (60 / 40, 120 / 60)], 1e-9)


def test_all_shipped_gpu_machines_have_one_library_and_none_of_its_costs(switchyard):
    for name in GPUS:
        machine = tomli.loads(switchyard("list", name).stdout)
        assert machine["library"] == "nccl"
        assert not any({"message_cost", "ramp", "efficiency"} & set(t) for t in machine["tier"])


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_machine_that_is_no_better_in_any_link_is_never_faster(switchyard, library):
    no_better = [("h800", "dgx-h100"), ("dgx-a100", "dgx-h100"), ("dgx-a100", "dgx-b200")]
    no_better += [("dgx-h200", "dgx-h100"), ("dgx-h100", "dgx-h200"), ("dgx-b200", "dgx-b300")]
    no_better += [("gb200-nvl72", "gb300-nvl72"), ("dgx-b200", "gb200-nvl72")]
    jobs = list(itertools.product(("all-to-all", "all-reduce"), (2, 8, 64, 512), (1e3, 2**23, 1e9)))
    lines = ["gpu,collective,gpus,bytes_per_gpu"]
    lines += [f"{gpu},{c},{n},{size}" for gpu in GPUS[:8] for c, n, size in jobs]
    switchyard.write("all.csv", "\n".join(lines))
    rows = json.loads(switchyard("validate", "all.csv", "--json", "--library", library).stdout)
    times = np.reshape([row["predicted_seconds"] for row in rows], (8, -1))
    for worse, better in no_better:
        assert (times[GPUS.index(worse)] >= times[GPUS.index(better)] * (1 - 1e-12)).all(), worse


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[node]\nflor = '1 us'", ["ours.toml:2", "floor"]),
        ("[network]\nfloor = 1", ["ours.toml:2", "unit"]),
        ("[node]\nefficiency = 0", ["ours.toml:2", "node.efficiency"]),
        ("[node]\nsm_bandwidth = '1 GB/s'", ["ours.toml:2", "sms = 20"]),
        ("algorithm = 'ring'", ["ours.toml:1", "hierarchical"]),
        ("[calibration]\nundetermined = ['speed']", ["ours.toml:2", "speed"]),
        ("[[tier]]\nsize = 8", ["is a topology"]),
    ],
)
def test_a_bad_library_is_refused(switchyard, text, words):
    switchyard.write("ours.toml", text)
    options = ["--topology=h800", "--bytes-per-device=1MB", "--library=ours.toml"]
    assert_says(switchyard.refused("predict", *options), *words)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--library=deep-ep"], ['did you mean "deepep"']),
        (["--devices=12", "--group-size=8"], ["do not fill 12 devices"]),
        (["--collective=all-reduce", "--solver=fluid"], ["all-to-all or a send"]),
        (["--collective=all-reduce", "--library=deepep", "--sms=8"], ["--sms"]),
        (["--sms=8"], ["--sms", "such as deepep"]),
        (["--library=deepep", "--sms=200"], ["--sms", "132"]),
    ],
)
def test_bad_options_are_refused(switchyard, options, words):
    message = switchyard.refused("predict", "--topology=h800", "--bytes-per-device=1MB", *options)
    assert_says(message, *words)
