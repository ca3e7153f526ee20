"""`advise`, against a sweep of every combination."""

import json
import resource

import pytest
from harness import assert_says

BASE = {"mode": "plan", "devices": 16, "routing.source": "zipf", "routing.exponent": 0.6}
BASE |= {"model.d_model": 4096, "model.d_ff": 1024, "model.experts": 16, "routing.top_k": 4}
BASE |= {"batch.tokens_per_device": 256, "execute.backward": True}


def advised(switchyard, *more, settings=BASE):
    words = ("advise", switchyard.experiment(settings), "--json", "-o", "best.toml", "--force")
    return json.loads(switchyard(*words, *more).stdout)


@pytest.mark.parametrize("drops", [0, 0.1])
def test_no_point_of_a_grid_is_faster_and_the_experiment_repeats_it(switchyard, drops):
    found = advised(switchyard, f"--drops={100 * drops}%")
    switchyard("run", "best.toml")
    best = switchyard.figures("best.h5")
    seconds = best["modelled_whole"]["step_seconds"]
    assert seconds == found["trials"][0]["modelled_whole_step_seconds"]
    assert best["drop_rate"] <= drops
    defaults = switchyard.figures(switchyard.run(BASE).path)["modelled_whole"]["step_seconds"]
    assert found["gain"] == defaults / seconds

    vary = ["capacity.factor=1.5,3,dropless", "exchange.wire=exact,per-device"]
    vary += ["exchange.algorithm=direct,two-level", "placement.group_size=2,8,16"]
    vary += ["placement.policy=contiguous,optimized"]
    switchyard("sweep", switchyard.experiment(BASE), "-o", "grid", *(f"--vary={v}" for v in vary))
    grid = json.loads(switchyard("show", "grid", "--json").stdout)
    allowed = [run["modelled_whole"]["step_seconds"] for run in grid if run["drop_rate"] <= drops]
    assert seconds <= min(allowed) * 1.001


def test_memory_and_fixed_keys_bind(switchyard):
    # Forward only, a group of one sends nothing and is fastest, if all the experts fit.
    settings = BASE | {
        "execute.backward": False,
        "routing.source": "uniform",
        "routing.exponent": None,
    }
    assert (
        advised(switchyard, settings=settings)["trials"][0]["settings"]["placement.group_size"]
        == "1"
    )
    # 1,000 layers take 134 GB of attention alone; with less, 16.8 GB for each expert of a device.
    big = settings | {"whole.moe_layers": 1000}
    assert_says(switchyard.refused("advise", switchyard.experiment(big)), "no setting fits")
    found = advised(
        switchyard, "--set=exchange.wire=exact", settings=big | {"whole.attention_layers": 1}
    )
    assert int(found["trials"][0]["settings"]["placement.group_size"]) >= 4
    assert {trial["settings"]["exchange.wire"] for trial in found["trials"]} == {"exact"}


def test_it_writes_no_file_but_the_advice(switchyard):
    def forbid_large_files():  # an HDF5 result has tens of kilobytes
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    name = switchyard.experiment(BASE | {"parallel.expert": 4, "batch.tokens_per_device": 16})
    switchyard("advise", name, "-o", "best.toml", preexec_fn=forbid_large_files)
    assert sorted(path.name for path in switchyard.folder.iterdir()) == ["best.toml", name]


def test_what_cannot_be_met_is_refused(switchyard):
    name = switchyard.experiment(BASE)
    assert_says(switchyard.refused("advise", name, "--drops=5"), "5%")
    assert_says(
        switchyard.refused("advise", name, "--set=capacity.factor=0.9"),
        "no setting keeps the drops",
    )
    assert_says(switchyard.refused("advise", "--topology=h800", "--model=olmo"), "olmoe")


def test_a_pipelines_tokens_stand_beside_all_of_its_devices(switchyard):
    settings = BASE | {"whole.moe_layers": 8, "whole.pipeline_stages": 4, "parallel.expert": 4}
    found = advised(switchyard, "--set=parallel.expert=4", settings=settings)
    assert found["devices"] == 4 * 16
    switchyard("run", "best.toml")
    whole = switchyard.figures("best.h5")["modelled_whole"]
    assert found["tokens_per_second"] == whole["tokens_per_second"]
    words = ("advise", "experiment.toml", "--set=parallel.expert=4")
    text = switchyard(*words).stdout
    assert_says(text, "in 4 pipeline stages of 16", "for the full model on 64 devices")
    assert "the topology has only" not in text
    small = f"--topology={switchyard.topology([8, 4])}"
    assert_says(switchyard(*words, small).stdout, "the topology has only 32 devices")


def test_plans_that_were_refused_are_named_as_such(switchyard):
    assert advised(switchyard)["refused"] == []
    # Groups of tokens rule out the pooled scopes.
    found = advised(switchyard, "--set=capacity.group_tokens=128", "--drops=10%")
    assert_says(found["refused"][0], "capacity.group_tokens")
    # With one slot, dropless is refused, and that is not why the rest drop too many.
    message = switchyard.refused("advise", "experiment.toml", "--set=capacity.slots=1")
    assert_says(message, "no setting keeps the drops", "could not be simulated", "contradicts")
