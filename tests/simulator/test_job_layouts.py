"""Layouts that are refused, and random ones that must hold together."""

import itertools
import json

import numpy as np
import pytest
from harness import assert_close, assert_says
from jobs import DENSE, MOE, figures_of, simulate

QWEN = {
    "workload": "training",
    "topology": "dgx-h100",
    "devices": 256,
    "model.preset": "qwen3-235b",
}
QWEN |= dict.fromkeys(["model.d_model", "model.d_ff", "model.experts", "batch.tokens_per_device"])
PP = {"parallel.pipeline": 8}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"parallel.pipeline": 6}, ["parallel.pipeline = 6", "devices = 256", "4 or 8 would"]),
        (PP | {"parallel.tensor": 3}, ["32 devices of a pipeline stage", "2 or 4 would"]),
        ({"parallel.tensor": 128}, ["model.heads = 64", "64 would"]),
        (PP | {"parallel.tensor": 8, "parallel.context": 8}, ["the 4 devices", "4 would"]),
        (PP | {"parallel.expert": 24}, ["parallel.expert = 24", "16 or 32 would"]),
        (PP | {"parallel.expert": 32, "parallel.expert_tensor": 2}, ["16 would"]),
        ({"batch.global_batch": 1000}, ["256 data-parallel ranks", "768 or 1024 would"]),
        (
            PP | {"parallel.virtual_stages": 2, "batch.global_batch": 320},
            ["10 micro-batches", "256 or 512 would"],
        ),
        (PP | {"parallel.schedule": "dualpipe", "batch.global_batch": 256}, ["512 would"]),
        ({"parallel.schedule": "dualpipe"}, ["even parallel.pipeline"]),
        (PP | {"parallel.virtual_stages": 13}, ["104 chunks", "12 would"]),
        ({"parallel.virtual_stages": 2}, ["parallel.pipeline is 1"]),
        (PP | {"parallel.chunk_blocks": [47, 47]}, ["8 numbers", "94 blocks"]),
        ({"parallel.tensor": 8, "batch.sequence_length": 1001}, ["1000 or 1008 would"]),
        ({"batch.global_batch": 512, "whole.micro_batches": 3}, ["makes 2"]),
        ({"batch.sequence_length": 4096, "batch.tokens_per_device": 7}, ["make it 4096"]),
        ({"parallel.recompute": ["moe_acts"]}, ['did you mean "moe_act"']),
        ({"parallel.recompute": "moe_act,layernorm"}, ["as a list"]),
        ({"parallel.schedule": "interleaved"}, ["parallel.virtual_stages"]),
        ({"parallel.data": 4}, ["devices that are left"]),
        ({"parallel.expert": 256}, ["only 128 experts", "128 would"]),
        ({"parallel.expert": 8, "model.preset": "llama3-8b"}, ["is dense", "1 would"]),
        ({"routing.trace": "granite"}, ["no expert above 31", "has 128"]),
        (
            {"routing.trace": "granite", "model.experts": 32, "model.layers": 3},
            ["model.layers = 3", "set it to 24"],
        ),
        ({"mode": "train"}, ['use "plan"']),
        ({"workload": "decode", "execute.backward": True}, ["contradicts"]),
        ({"workload": None, "parallel.tensor": 2}, ["add workload"]),
        ({"workload": "serving"}, ["training, prefill, decode"]),
        ({"devices": 4096}, ["has only 2,048"]),
        ({"parallel.node_devices": 9}, ["8 devices"]),
        ({"routing.devices": 100}, ["whole EP groups", "128 would"]),
        ({"workload": "decode", "model.preset": "switch-base"}, ["without an encoder"]),
        ({"batch.micro_batch": 4096}, ["limit"]),
    ],
)
def test_a_layout_that_does_not_divide_is_refused_with_the_nearest(switchyard, settings, words):
    assert_says(switchyard.refused("run", switchyard.experiment(QWEN | settings)), *words)


def test_a_job_in_racks_leaves_devices_idle_to_keep_its_groups_whole(switchyard):
    settings = QWEN | {"topology": "gb200-nvl72", "parallel.expert": 64, "routing.devices": 256}
    settings |= {"batch.sequence_length": 256}
    whole, split = (
        figures_of(switchyard, switchyard.run(settings | {"parallel.node_devices": n}).path)
        for n in (None, 72)
    )
    assert whole["settings"]["parallel.node_devices"] == 64
    assert whole["tier_bytes"]["fabric"] == 0 < split["tier_bytes"]["fabric"]
    assert whole["part"]["all_to_all"] < split["part"]["all_to_all"]


@pytest.mark.parametrize(("topology", "devices"), [("gb200-nvl72", 128), ("dgx-h100", 12)])
def test_stages_line_up_with_racks_or_a_note_warns(switchyard, topology, devices):
    settings = DENSE | {"topology": topology, "devices": devices, "parallel.pipeline": 2}
    result = switchyard.run(settings)
    used = switchyard.figures(result.path)["settings"]["parallel.node_devices"]
    assert (used == 64) == (devices == 128) != ("do not line up" in str(result.attrs["notes"]))


def test_deepseek_v3_fits_in_the_layout_that_trained_it(switchyard):
    settings = QWEN | {"topology": "h800", "devices": 2048, "model.preset": "deepseek-v3"}
    settings |= {
        "model.precision": "fp8",
        "exchange.library": "deepep",
        "batch.global_batch": 15360,
    }
    settings |= {"parallel.pipeline": 16, "parallel.expert": 64, "parallel.schedule": "dualpipe"}
    light, none = (
        figures_of(switchyard, switchyard.run(settings | {"parallel.recompute": again}).path)
        for again in (["layernorm", "mla_up_proj"], "none")
    )
    assert light["training_fits"]
    assert light["devices"] == light["settings"]["devices"] == 2048
    # Table 4 of arXiv 2505.09343: 19.926 s, at 385 TFLOP/s with attention counted as causal.
    assert light["step_low_seconds"] < 19.926 < light["step_high_seconds"]
    assert_close(
        light["flops_per_second_per_device"] * light["step_seconds"], 385e12 * 19.926, 0.005
    )
    assert not none["fits"]
    assert none["overflow_chance"] == 1
    assert none["step_seconds"] < light["step_seconds"]
    assert "does not fit" in switchyard("show", none["file"]).stdout


def random_job(draw):
    def one(*values):
        return values[draw.integers(len(values))]

    t, c, p, etp = one(1, 2), one(1, 2), one(1, 2, 4), one(1, 2)
    workload = one("training", "training", "prefill", "decode")
    settings = MOE | {"workload": workload, "devices": 8 * p, "parallel.expert": one(1, 2, 4)}
    settings |= {"parallel.tensor": t, "parallel.context": c, "parallel.pipeline": p}
    settings |= {"parallel.expert_tensor": etp, "model.layers": one(8, 11), "whole.vocabulary": 96}
    settings |= {"model.shared_experts": one(0, 1), "model.kv_rank": one(None, 16)}
    settings |= {"routing.source": one("zipf", "domains", "balanced"), "cost.chunks": one(1, 2)}
    settings |= {"topology": one("dgx-h100", "tpu-v4-pod", "frontier", "gb200-nvl72")}
    settings |= {"cost.compute_efficiency": None, "cost.memory_efficiency": None}
    settings |= {"cost.random_delay": one(0, 0, 0.1), "capacity.factor": one("dropless", 1.5)}
    settings |= {"exchange.library": one(None, "deepep"), "model.precision": one("bf16", "fp8")}
    for key in ("gradients", "tensor", "shared_experts", "micro_batches"):
        settings[f"overlap.{key}"] = one(False, True)
    if workload == "decode":
        return settings | {
            "batch.sequences_per_device": one(0.5, 3, 16),
            "batch.draft_tokens": one(0, 2),
        }
    if workload == "prefill":
        return settings | {"batch.sequence_length": one(32, 37)}
    schedule = one("gpipe", "1f1b", "zero-bubble", *["dualpipe"] * (p > 1))
    settings["parallel.virtual_stages"] = one(1, 2) if p > 1 and schedule != "dualpipe" else 1
    settings["parallel.recompute"] = one("none", "full", ["moe", "mla_up_proj"], ["moe_act"])
    settings["whole.sharding"] = one("none", "zero-1", "zero-2", "fsdp")
    return settings | {"parallel.schedule": schedule, "whole.mtp_layers": one(None, 1)}


@pytest.mark.parametrize("seed", range(40))
def test_a_random_job_adds_up(switchyard, seed):
    got = simulate(switchyard, random_job(np.random.default_rng(seed)))
    assert_close(sum(got["part"].values()), got["step_seconds"], 1e-9)
    assert all(seconds >= 0 for name, seconds in got["part"].items() if name != "imbalance")
    assert got["step_low_seconds"] < got["step_seconds"] < got["step_high_seconds"]
    assert 0 < got["mfu"] < 1
    assert 0 <= got["all_to_all_share"] < 1
    assert_close(np.sum(list(got["stage"].values()), axis=0).max(), got["memory_bytes"], 1e-12)

    switchyard("export", got["file"], "--as=timeline", "-o", "spans.json")
    events = json.loads((switchyard.folder / "spans.json").read_text())["traceEvents"]
    names = {event["args"]["name"] for event in events if event["name"] == "thread_name"}
    stages = got["settings"]["parallel.pipeline"]
    assert {f"stage {s} {row}" for s in range(stages) for row in ("turns", "compute")} <= names
    for track in {event.get("tid") for event in events}:
        own = sorted((e["ts"], e["dur"]) for e in events if e["ph"] == "X" and e["tid"] == track)
        assert all(a + d <= b + 2e-3 for (a, d), (b, _) in itertools.pairwise(own))


def test_a_sweep_of_jobs_is_ranked_by_tokens_a_second(switchyard):
    settings = DENSE | MOE | {"topology": "dgx-h100", "devices": 16, "parallel.pipeline": 2}
    name = switchyard.experiment(settings)
    text = switchyard("sweep", name, "--vary=batch.global_batch=16,256", "-o", "jobs", "-v").stdout
    assert_says(text, "The jobs, as modelled", "MFU")
    small, large = json.loads(switchyard("show", "jobs", "--ranking").stdout)
    assert large["modelled_step_over_fastest"] == 1 < small["modelled_step_over_fastest"]


def test_a_job_resumes(switchyard):
    settings = DENSE | MOE | {"devices": 16, "parallel.pipeline": 2, "routing.source": "zipf"}
    switchyard.run(settings, output="job.h5")
    switchyard.run(settings | {"steps": 3}, "--resume", output="job.h5")
    switchyard("compare", "job.h5", switchyard.run(settings | {"steps": 3}).path)
