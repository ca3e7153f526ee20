"""Slow devices, degraded links and jitter, in the cost model."""

import json

import numpy as np
import pytest
from harness import assert_bitwise_equal, assert_close, assert_equal, assert_says
from timeline import (
    EVEN,
    LOADS,
    PS,
    ROUTE,
    ROW,
    ROW_IN_EXPERT,
    ROW_ON_LINK,
    T,
    along,
    parts,
    phases,
    play,
)

from network import GB, US, tier

EVEN_COMPUTE = ROUTE + 8 * ROW_IN_EXPERT + 2 * ROW * 4 * T * PS  # with the permutes
SLOW = "[{device = 2, slowdown = 3.0}]"


def test_all_compute_of_a_slow_device_is_slower(switchyard):
    settings = {"execute.backward": True, "model.shared_experts": 1}
    usual = phases(play(switchyard, settings))
    slow = phases(play(switchyard, settings | {"stragglers": SLOW}))
    for name in ("route", "permute", "experts", "shared"):
        for phase in (name, f"backward_{name}"):
            assert usual[phase].all()
            assert_close(slow[phase], usual[phase] * [1, 1, 3, 1], 1e-9, phase)
    for phase in ("sizes", "dispatch", "combine", "gradient_sum"):
        assert_close(slow[phase], usual[phase], 1e-9, phase)


def test_a_straggler_costs_only_in_its_steps(switchyard):
    settings = {"steps": 4, "stragglers": "[{device = 2, slowdown = 3.0, steps = [1, 3]}]"}
    got = along(play(switchyard, settings, EVEN), "part_seconds", "part")
    assert_close(got["stragglers"], np.array([0, 2, 0, 2]) * EVEN_COMPUTE, 1e-9)
    assert_close(got["ideal"], np.full(4, EVEN_COMPUTE), 1e-9)


def test_an_idle_straggler_hides_behind_the_busiest_device(switchyard):
    result = play(switchyard, {"stragglers": "[{device = 3, slowdown = 2.0}]"})
    # Its 4 rows at half speed take less than device 0's 14. Only what it does before the first
    # exchange and after the last shows: its router, and the permutes of its own 8 tokens.
    assert_close(parts(result)["stragglers"], ROUTE + 2 * ROW * 2 * T * PS, 1e-9)
    assert result.first("modelled/critical_device") == 0


@pytest.mark.parametrize("network", ["bottleneck", "fluid"])
def test_a_degraded_link_slows_exchanges_in_its_tier_and_steps(switchyard, network):
    tiers = [tier(2, 10 * GB, private=True), tier(2, GB, links=2, latency=US)]
    stragglers = '[{device = 3, tier = "tier1", slowdown = 4.0, steps = [1]}]'
    settings = {"steps": 2, "stragglers": stragglers, "cost.network": network}
    result = play(switchyard, settings, EVEN, tiers)
    for step, slowdown in enumerate([1, 4]):  # 4 rows cross the network each way
        got = phases(result, step)
        assert_close(got["dispatch"][3], slowdown * 4 * ROW_ON_LINK + US, 1e-9)
        assert_close(got["experts"], np.full(4, 8 * ROW_IN_EXPERT), 1e-9)
    link = switchyard.figures(result.path)["modelled_critical_link"]
    assert_says(link, "tier1", "device 3")


@pytest.mark.parametrize("shape", ["full-mesh", "torus"])
def test_a_degraded_device_has_slow_links_both_ways(switchyard, shape):
    tiers = [tier([3] if shape == "torus" else 3, GB, shape=shape)]
    settings = {"stragglers": '[{device = 1, tier = "tier0", slowdown = 4.0}]'}
    got = phases(play(switchyard, settings, [[0, T, 0], [0, T, 0], [0, 0, T]], tiers))
    for phase in ("dispatch", "combine"):
        assert_close(got[phase], np.array([4, 4, 0]) * T * ROW_ON_LINK, 1e-9, phase)


@pytest.mark.parametrize("network", ["bottleneck", "fluid"])
def test_a_device_waits_only_for_those_it_receives_from(switchyard, network):
    # Devices 0 and 1 swap their rows, and so do 2 and 3. Device 2 is slow.
    counts = T * np.eye(4, dtype=int)[[1, 0, 3, 2]]
    got = phases(play(switchyard, {"stragglers": SLOW, "cost.network": network}, counts))
    # All meet to exchange sizes, after its router. Only device 3 also waits for its experts.
    assert (got["wait"][:2] <= 2 * (ROUTE + 2 * ROW * T * PS) * (1 + 1e-9)).all()
    assert (got["wait"][:2] >= 2 * ROUTE * (1 - 1e-9)).all()
    assert got["wait"][3] > 2 * (ROUTE + T * ROW_IN_EXPERT)
    assert got["wait"][2] == 0


def test_another_group_does_not_wait(switchyard):
    got = phases(play(switchyard, {"stragglers": SLOW, "placement.group_size": 2}, EVEN))
    assert_equal(got["wait"] > 1e-15, [False, False, False, True])


def jitter_draws(switchyard, settings=None):
    """X of each step and device, from the router's time, which is 1 + 0.5·X times as long."""
    settings = {"steps": 100, "cost.jitter": 0.5} | (settings or {})
    result = play(switchyard, settings, np.full((64, 4), 2), [tier(64)])
    return (along(result, "seconds", "phase")["route"][:, 0] / ROUTE - 1) / 0.5


@pytest.mark.parametrize("tail", [1.5, 3.0, 20.0])
def test_jitter_has_a_pareto_tail(switchyard, tail):
    draws = jitter_draws(switchyard, {"cost.jitter_tail": tail})
    x = np.sort(draws.ravel())
    expected = 1 - (1 + x / (tail - 1)) ** -tail
    # Kolmogorov's bound, which a true sample passes 999 times in 1,000.
    assert np.abs(expected - np.arange(0.5, len(x)) / len(x)).max() < 1.95 / np.sqrt(len(x))
    assert len(set(x)) > 0.99 * len(x)  # each step and device has its own


def test_jitter_is_seeded_and_keeps_to_its_steps(switchyard):
    first = jitter_draws(switchyard, {"steps": 3})
    chosen = jitter_draws(switchyard, {"steps": 3, "cost.jitter_steps": [1]})
    assert_close(chosen, first * [[0], [1], [0]], 1e-9)
    assert (np.abs(jitter_draws(switchyard, {"steps": 3, "seed": 1}) - first) > 1e-9).all()


def test_show_names_the_critical_device_expert_and_link(switchyard):
    counts = [[1, 0, 0, 0, 2, 5, 0, 0]] * 4  # device 2 holds experts 4 and 5
    result = play(switchyard, {}, counts)
    figures = switchyard.figures(result.path)
    assert (figures["modelled_critical_device"], figures["modelled_critical_expert"]) == (2, 5)
    assert_says(figures["modelled_critical_link"], "tier0", "device 2")
    assert_close(result.first("modelled/critical_link_seconds"), 21 * ROW_ON_LINK, 1e-9)
    text = " ".join(switchyard("show", result.path).stdout.split())
    assert_says(text, "critical device 2 ", "critical expert 5 ", figures["modelled_critical_link"])
    total = sum(figures["modelled_part_seconds"].values())
    assert_close(total, figures["modelled_step_seconds"], 1e-9)


def test_a_slow_device_becomes_the_critical_one(switchyard):
    assert 3 * LOADS[2] > LOADS.max()
    figures = switchyard.figures(play(switchyard, {"stragglers": SLOW}).path)
    assert (figures["modelled_critical_device"], figures["modelled_critical_expert"]) == (2, 2)


def test_a_result_repeats_with_its_stragglers(switchyard):
    both = (
        '[{device = 2, slowdown = 3.0}, {device = 1, tier = "tier0", slowdown = 2.5, steps = [1]}]'
    )
    first = play(switchyard, {"steps": 2, "stragglers": both, "cost.jitter": 0.1})
    switchyard("run", first.path, "-o", "again.h5")
    assert_bitwise_equal(switchyard.read("again.h5"), first, ("routing", "modelled"))
    assert switchyard.figures("again.h5")["settings"]["stragglers"][1]["steps"] == [1]


@pytest.mark.parametrize("in_file", [True, False])
def test_a_sweep_over_stragglers(switchyard, in_file):
    play(switchyard, {}, EVEN)
    values = f"[], {SLOW}, [{{device = 0, slowdown = 5.0}}]"
    if in_file:
        with open(switchyard.folder / "experiment.toml", "a") as file:
            file.write(f"[sweep]\nstragglers = [{values}]\n")
    vary = [] if in_file else ["--vary", f"stragglers={values}"]
    switchyard("sweep", "experiment.toml", "-o", "runs", *vary)
    runs = json.loads(switchyard("show", "runs", "--json").stdout)
    got = sorted(run["modelled_part_seconds"]["stragglers"] for run in runs)
    assert_close(got, np.array([0, 2, 4]) * EVEN_COMPUTE, 1e-9)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("stragglers=[{device = 4, slowdown = 2.0}]", ["device", "4"]),
        ("stragglers=[{device = -1, slowdown = 2.0}]", ["device"]),
        ("stragglers=[{slowdown = 2.0}]", ["device"]),
        ("stragglers=[{device = 1}]", ["slowdown"]),
        ("stragglers=[{device = 1, slowdown = 0.5}]", ["slowdown"]),
        ("stragglers=[{device = 1, slowdown = nan}]", ["slowdown"]),
        ("stragglers=[{device = 1, slowdown = inf}]", ["slowdown"]),
        ("stragglers=[{device = 1, slowdwn = 2.0}]", ["slowdwn", "slowdown"]),
        ('stragglers=[{device = 1, slowdown = 2.0, tier = "fabrik"}]', ["fabrik", "fabric"]),
        ("stragglers=[{device = 1, slowdown = 2.0, steps = [-1]}]", ["steps"]),
        ("stragglers=3", ["stragglers"]),
        ("cost.jitter=-0.1", ["cost.jitter"]),
        ("cost.jitter_tail=1", ["cost.jitter_tail"]),
        ("cost.network=fluent", ["fluid"]),
    ],
)
def test_bad_settings_are_refused(switchyard, setting, words):
    assert_says(switchyard.refused("run", switchyard.experiment(), "--set", setting), *words)
