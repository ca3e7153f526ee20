"""What routing and stragglers cost a job, and what that must not depend on."""

from statistics import NormalDist

import h5py
import numpy as np
import pytest
from harness import assert_bitwise_equal, assert_close, write_trace
from jobs import (
    BLOCKS,
    CORE,
    DENSE,
    FF,
    GEMMS,
    MOE,
    NETWORK,
    D,
    S,
    figures_of,
    machine,
    simulate,
    turns_of,
)

ROW = 2 * NETWORK * 1e-12  # an expert's forward seconds for a token
ZIPF = MOE | {"devices": 16, "parallel.pipeline": 2, "routing.source": "zipf"}


def traced(switchyard, choices):
    """Settings that replay [batch, device, token, layer] on one expert a device."""
    batches, devices, _, layers = choices.shape
    write_trace(switchyard.folder / "trace.h5", choices.reshape(-1, layers, 1))
    settings = {"routing.trace": "trace.h5", "routing.resample": False, "model.layers": layers}
    return settings | {"model.experts": devices, "devices": devices, "whole.micro_batches": batches}


def test_each_layer_and_micro_batch_waits_for_its_own_hot_expert(switchyard):
    draw = np.random.default_rng(1)
    chances = draw.dirichlet(np.ones(4), (5, 3))
    choices = np.array([[draw.choice(4, (4, S), p=p) for p in batch] for batch in chances])
    got = simulate(switchyard, traced(switchyard, choices.transpose(0, 2, 3, 1)))
    busiest = sum(np.bincount(layer.ravel()).max() for batch in choices for layer in batch)
    even = 5 * 3 * 3 * (GEMMS + CORE)
    assert_close(got["even_step_seconds"], even, 1e-6)
    assert_close(got["step_seconds"], even + 3 * (busiest - 5 * 3 * S) * ROW, 1e-6)
    assert got["routing_cost"] == pytest.approx(got["step_seconds"] / even)


def test_a_hot_expert_delays_and_fills_its_own_stage(switchyard):
    choices = np.tile(np.arange(S)[:, None] % 4, (8, 4, 1, 2))
    choices[..., 1] = 0
    got = simulate(switchyard, traced(switchyard, choices) | {"devices": 8, "parallel.pipeline": 2})
    keys, times = turns_of(switchyard, got)
    for stage, more in enumerate([0, 3 * S * ROW]):
        own = times[(keys[:, 0] == stage) & (keys[:, 2] == 0)]
        assert_close(own[:, 1] - own[:, 0], np.full(8, GEMMS + CORE + more), 1e-6)
    # Stage 0 has two micro-batches in flight; stage 1 has one, with all four devices' tokens.
    first, second = got["stage"]["activations"]
    assert_close(second - first / 2, 3 * S * 2 * (D + 2 * FF), 1e-9)


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"parallel.schedule": "dualpipe", "exchange.library": "deepep", "topology": "h800"},
        {"workload": "decode", "batch.sequences_per_device": 16},
        {"workload": "prefill", "parallel.tensor": 2, "parallel.expert_tensor": 2},
    ],
)
def test_the_even_step_is_that_of_the_same_job_forced_even(switchyard, more):
    real, even = (
        simulate(switchyard, ZIPF | more | {"routing.source": source}, link=1e10)
        for source in ("zipf", "balanced")
    )
    assert_close(real["even_step_seconds"], even["step_seconds"], 1e-9)
    assert real["routing_cost"] > 1.05
    assert even["routing_cost"] == 1
    assert_close(sum(real["part"].values()), real["step_seconds"], 1e-9)


@pytest.mark.parametrize(("top_k", "ranks"), [(1, 1), (6, 2)])
def test_a_ragged_rule_is_compared_with_as_many_choices_forced_even(switchyard, top_k, ranks):
    """Latency does not grow with the choices, so scaling the step at top_k would be wrong."""
    job = DENSE | MOE | {"topology": "dgx-h100", "devices": 8, "model.layers": 2}
    job |= {"cost.compute_efficiency": None, "cost.memory_efficiency": None}
    three = {"routing.source": "gate", "routing.rule": "top-p", "routing.top_p": 1}
    three |= {"routing.max_k": 3, "routing.top_k": top_k}
    real = figures_of(switchyard, switchyard.run(job | three, ranks=ranks).path)
    even = figures_of(switchyard, switchyard.run(job | {"routing.top_k": 3}).path)
    assert real["choices_per_token"] == 3
    assert_close(real["even_step_seconds"], even["step_seconds"], 1e-9)


def test_even_routing_lies_between_whole_numbers_of_choices(switchyard):
    # Every device sends 1.5 S tokens, and every expert gets as many.
    first = np.arange(4 * S) % 4
    choices = np.stack([first, np.where(np.arange(4 * S) % 8 < 4, (first + 1) % 4, -1)], axis=1)
    with h5py.File(switchyard.folder / "trace.h5", "w") as file:
        file.update(expert_ids=choices[:, None], padding=np.zeros((4 * S, 1), np.int8))
    settings = {"routing.trace": "trace.h5", "routing.resample": False, "model.layers": 1}
    settings |= {"model.experts": 4, "devices": 4, "whole.micro_batches": 1, "routing.top_k": 1}
    got = simulate(switchyard, settings)
    assert_close(got["even_step_seconds"], 3 * (GEMMS + CORE + S / 2 * ROW), 1e-6)
    assert "1.50  routed experts a token" in switchyard("show", got["file"]).stdout


@pytest.mark.parametrize(
    ("experts", "k", "tokens", "groups"),
    [(8, 2, 32, 1), (12, 5, 7, 1), (64, 8, 3, 1), (32, 4, 24, 8)],
)
def test_balanced_routing_is_even_and_keeps_to_its_groups(switchyard, experts, k, tokens, groups):
    settings = {"mode": "plan", "routing.source": "balanced", "record.trace": True, "devices": 4}
    settings |= {"model.experts": experts, "routing.top_k": k, "batch.tokens_per_device": tokens}
    settings |= {"routing.expert_groups": groups, "routing.groups_kept": min(groups, 2)}
    result = switchyard.run(settings)
    assert np.ptp(result["routing/demand"]) == (4 * tokens * k % experts > 0)
    for choices in result["trace/expert_ids"][0, 0]:
        assert len(set(choices)) == k
        assert len(set(choices // (experts // groups))) <= 2


@pytest.mark.parametrize("source", ["zipf", "balanced"])
def test_the_answer_does_not_depend_on_the_layers_that_were_planned(switchyard, source):
    settings = ZIPF | {
        "routing.source": source,
        "whole.moe_layers": BLOCKS,
        "cost.random_delay": 0.1,
    }
    steps = {simulate(switchyard, settings | {"model.layers": n})["step_seconds"] for n in (2, 24)}
    assert len(steps) == 1


def test_nor_do_stragglers_without_a_workload(switchyard):
    settings = MOE | {"workload": None, "mode": "plan", "routing.source": "balanced", "devices": 64}
    settings |= {"batch.tokens_per_device": S, "whole.moe_layers": 48, "cost.random_delay": 0.1}
    settings |= {"parallel.expert": 2}
    few, all_ = (simulate(switchyard, settings | {"model.layers": n}) for n in (2, 48))
    assert_close(few["step_seconds"], all_["step_seconds"], 1e-9)
    # Two layers wait for the slowest of all groups, but over 48 the groups' delays average out.
    in_two = few["modelled_part_seconds"]["stragglers"] / few["modelled_part_seconds"]["ideal"]
    assert 0.1 < few["part"]["stragglers"] / few["part"]["compute"] < 0.75 * in_two


def test_a_slow_device_holds_up_its_stage_alone(switchyard):
    settings = MOE | {"devices": 32, "parallel.pipeline": 4, "whole.micro_batches": 12}
    plain = simulate(switchyard, settings)
    slow = simulate(switchyard, settings, "--set=stragglers=[{device = 17, slowdown = 2}]")
    turn = plain["step_seconds"] / (12 + 3)
    keys, times = turns_of(switchyard, slow)
    busy = [np.diff(times[keys[:, 0] == stage]).sum() / turn for stage in range(4)]
    assert_close(busy, [12, 12, 24, 12], 1e-6)
    # It never waits but for the first pass to come and go, and for the last gradient to return.
    assert 24 + 2 <= slow["step_seconds"] / turn <= 24 + 3 + 1e-6
    assert_close(slow["part"]["stragglers"], slow["step_seconds"] - plain["step_seconds"], 1e-9)


def test_a_slow_link_slows_the_exchanges_and_the_gradients(switchyard):
    settings = MOE | {"devices": 16, "parallel.expert": 8}
    link = '--set=stragglers=[{device = 11, slowdown = 3, tier = "switch"}]'
    plain, slow = (simulate(switchyard, settings, *more, link=1e8) for more in ([], [link]))
    moving = plain["part"]["all_to_all"] + plain["part"]["data_parallel"]
    assert_close(slow["part"]["stragglers"], 2 * moving, 1e-3)


def test_some_groups_stand_for_all(switchyard):
    settings = ZIPF | {"devices": 64, "parallel.pipeline": 1, "whole.micro_batches": 8}
    few, all_ = (simulate(switchyard, settings | {"routing.devices": n}) for n in (8, 64))
    assert_close(few["step_seconds"], all_["step_seconds"], 0.01)


def test_the_chance_of_overflow_follows_the_spread_of_the_rows(switchyard):
    # Device 0 gets 96 or 128 of the four devices' tokens, in turn: a mean of 112.
    choices = np.zeros((2, 4, S, 1), int)
    choices[0, 3] = 3
    settings = traced(switchyard, choices)
    need = simulate(switchyard, settings)["memory_bytes"]
    deviation = np.std([96, 128], ddof=1) * 2 * (D + 2 * FF)
    for spare in (0, 1, 2.5):
        got = simulate(switchyard, settings, size=round(need + spare * deviation))
        assert got["fits"]
        assert_close(got["overflow_chance"], 1 - NormalDist().cdf(spare) ** 2, 3e-3)


def test_any_ranks_and_threads_give_the_same_job(switchyard):
    settings = DENSE | ZIPF | {"topology": machine(switchyard, link=1e9), "cost.random_delay": 0.1}
    settings |= {"parallel.expert": 4, "placement.policy": "optimized", "placement.slots": 12}
    one = switchyard.run(settings, "--threads=1")
    for other in (switchyard.run(settings, ranks=3), switchyard.run(settings, "--threads=2")):
        assert_bitwise_equal(other, one, ("routing", "traffic", "modelled"))
    switchyard("run", one.path, "-o", "again.h5")
    switchyard("compare", one.path, "again.h5")


def test_the_whole_keys_describe_the_same_job_by_its_stage(switchyard):
    job = simulate(
        switchyard, ZIPF | {"batch.global_batch": 8 * 6, "routing.batches": 1}, link=1e10
    )
    staged = ZIPF | {"workload": None, "mode": "plan", "execute.backward": True, "devices": 8}
    staged |= {"parallel.pipeline": None, "whole.pipeline_stages": 2, "whole.micro_batches": 6}
    staged |= {"batch.tokens_per_device": S, "capacity.factor": "dropless"}
    assert simulate(switchyard, staged, link=1e10)["modelled_whole"] == job["modelled_whole"]
