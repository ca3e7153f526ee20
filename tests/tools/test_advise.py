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
