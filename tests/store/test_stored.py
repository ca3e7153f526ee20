"""Files of each format version, which every later release must open whole.

A folder of tests/stored is never changed. A new format version adds one.
"""

import json
import shutil

import h5py
import numpy as np
import pytest
import switchyard as package
from harness import CHECKOUT, assert_close, assert_equal, assert_same_bits
from language import assert_same_training


@pytest.fixture(params=sorted(path.name for path in (CHECKOUT / "tests/stored").iterdir()))
def stored(request, switchyard):
    shutil.copytree(
        CHECKOUT / "tests/stored" / request.param, switchyard.folder, dirs_exist_ok=True
    )
    return switchyard


@pytest.mark.parametrize("name", ["replay", "training", "t5"])
def test_a_result_opens_and_repeats_from_itself(stored, name):
    result = stored.read(f"{name}.h5")
    data = package.open(result.path)
    for dataset in result.keys() - {"steps_done"}:
        if not dataset.startswith("inputs/"):
            assert data[dataset].to_numpy().tobytes() == result[dataset].tobytes(), dataset
    assert_close(data.drop_rate, 1 - result["routing/kept"].sum() / result["routing/demand"].sum())
    stored("run", result.path, "-o", "again.h5")
    assert_same_bits(stored.read("again.h5"), result)


def test_an_experiment_runs_on_its_topology_trace_and_placement(stored):
    stored("run", "replay.toml", "-o", "again.h5")
    result = stored.read("again.h5")
    assert_same_bits(result, stored.read("replay.h5"))
    (slots,) = json.loads((stored.folder / "placement.json").read_text())["phy2log"]
    assert_equal(np.sort(result["placement/expert"][0]), np.sort(np.reshape(slots, (4, -1))))
    with h5py.File(stored.folder / "trace.h5") as trace:
        assert_equal(
            result["routing/demand"].sum((0, 1)), np.bincount(np.ravel(trace["expert_ids"]))
        )


def test_a_checkpoint_trains_on_with_its_optimiser_and_corpus(stored):
    stored("run", "training.toml", "-o", "training.h5", "--set=steps=4", "--resume")
    stored("run", "training.toml", "-o", "unbroken.h5", "--set=steps=4")
    resumed = stored.read("training.h5")
    assert resumed.attrs["first_step"] == 2
    assert_same_training(resumed, stored.read("unbroken.h5"))


@pytest.mark.parametrize("name", ["training", "t5"])
def test_a_checkpoint_has_the_loss_that_its_run_recorded(stored, name):
    words = ("evaluate", f"{name}.ckpt", "--corpus=corpus.h5", "--tokens=256", "--json")
    result = stored.read(f"{name}.h5")
    recorded = np.average(result["validation/loss"], weights=result["validation/targets"])
    assert_close(json.loads(stored(*words).stdout)["loss"], recorded, 1e-5)


def test_measurements_calibrate(stored):
    stored("calibrate", "alltoall.csv", "--topology=machine.toml", "-o", "fitted.toml")
    assert "calibration" in (stored.folder / "fitted.toml").read_text()
