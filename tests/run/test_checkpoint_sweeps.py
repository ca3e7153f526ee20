"""Train, then cost at scale: a sweep over the checkpoints of another."""

import csv
import json
import re
import shutil

import h5py
import numpy as np
import pytest
import switchyard as package
import xarray as xr
from harness import Switchyard, assert_close, assert_equal, assert_says
from language import TINY
from switchyard._findings import findings
from switchyard._runs import runs_of

POINTS = [(k, seed) for k in (1, 2) for seed in (0, 1)]
NAMES = [f"trained/routing.top_k={k},seed={seed}.ckpt" for k, seed in POINTS]


@pytest.fixture(scope="module")
def training(tmp_path_factory, corpus):
    program = Switchyard(tmp_path_factory.mktemp("training"))
    name = program.experiment(TINY | {"batch.corpus": str(corpus)})
    program("sweep", name, "--vary=routing.top_k=1,2", "--vary=seed=0,1", "-o", "trained")
    return program.folder / "trained"


@pytest.fixture
def cost(switchyard, training, corpus):
    """The start of a command that costs some of the checkpoints in `trained`."""
    shutil.copytree(training, switchyard.folder / "trained")
    settings = {"mode": "plan", "devices": 6, "model.experts": None, "batch.corpus": str(corpus)}
    settings |= {"batch.tokens_per_device": 24, "capacity.factor": "dropless"}
    return "sweep", switchyard.experiment(settings), "-o", "costs"


@pytest.fixture
def losses(training):
    """The mean over all held-out tokens."""

    def loss(name):
        with h5py.File(training.parent / name.replace(".ckpt", ".h5")) as file:
            return np.average(file["validation/loss"], weights=file["validation/targets"])

    return np.array([loss(name) for name in NAMES])


def summary(switchyard):
    with (switchyard.folder / "costs/summary.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("values", ["trained", ",".join(NAMES), ",".join(map(json.dumps, NAMES))])
def test_settings_and_loss_reach_the_table_and_the_csv(switchyard, cost, losses, values):
    text = switchyard(*cost, f"--vary=routing.checkpoint={values}").stdout
    rows = summary(switchyard)
    assert [(int(r["trained.routing.top_k"]), int(r["trained.seed"])) for r in rows] == POINTS
    assert_close([float(row["trained_validation_loss"]) for row in rows], losses, 1e-12)
    for (k, seed), loss in zip(POINTS, losses, strict=True):
        assert re.search(rf"^  {seed} +{k} +{loss:.3f} ", text, re.M)
    rows = re.findall(r"^  .*", text + switchyard("show", "costs").stdout, re.M)
    assert max(map(len, rows)) <= 100


def test_they_reach_python_and_the_report_without_the_training_folder(switchyard, cost, losses):
    switchyard(*cost, "--vary=routing.checkpoint=trained", "--vary=capacity.factor=0.5,dropless")
    shutil.rmtree(switchyard.folder / "trained")
    data = package.open_sweep(switchyard.folder / "costs")
    assert data.drop_rate.dims == ("routing.checkpoint", "capacity.factor")
    assert_equal(data["trained.seed"], [0, 1, 0, 1])
    by_k = data.trained_validation_loss.groupby("trained.routing.top_k").mean(...)
    means = losses.reshape(2, 2).mean(1)
    assert_close(by_k, means, 1e-12)
    data[["drop_rate"]].to_netcdf(switchyard.folder / "costs.nc")
    assert_equal(xr.load_dataset(switchyard.folder / "costs.nc")["trained.seed"], [0, 1, 0, 1])

    # The loss knows nothing of the drops at a factor of 0.5, so those runs are not drawn with it.
    lines = package.figures.loss_against_time(data).data
    assert [line.name for line in lines] == ["top_k 1", "top_k 2"]
    assert_close([line.y for line in lines], means[:, None], 1e-12)
    assert findings(runs_of(data))[0] == (
        f"The lowest validation loss as trained is {means.min():.3f} nats a token with "
        f"trained.routing.top_k = {1 + means.argmin()}."
    )


def test_a_loss_is_never_taken_from_another_runs_result(switchyard, cost, losses):
    results = [(switchyard.folder / name).with_suffix(".h5") for name in NAMES]
    shutil.copy(results[3], results[0])
    results[1].write_text("damaged")
    results[2].unlink()
    switchyard(*cost, "--vary=routing.checkpoint=trained")
    *unknown, known = (row["trained_validation_loss"] for row in summary(switchyard))
    assert unknown == [""] * 3
    assert_close(float(known), losses[3], 1e-12)


def test_bad_values_get_one_error(switchyard, cost):
    (switchyard.folder / "empty").mkdir()
    for words, message in (
        ("--vary=routing.checkpoint=empty", "has neither checkpoints"),
        ("--vary=routing.checkpoint=trained/routing.top_k=3,seed=0.ckpt", "top_k=3,seed=0.ckpt"),
        (f"--vary=routing.checkpoint=trained,{NAMES[0]}", "twice"),
        ("--set=routing.checkpoint=trained", "--vary routing.checkpoint="),
    ):
        assert_says(switchyard.refused(*cost, words), message)
