"""The Python package: labelled data, driving the program, and the numbers behind the figures."""

import math

import h5py
import numpy as np
import pytest
import switchyard as package
from harness import MPIRUN, SMALL, assert_bitwise_equal, assert_close, assert_equal
from switchyard import figures

PLAN = {"mode": "plan", "routing.source": "zipf", "steps": 2}


def test_open_labels_every_dataset(switchyard):
    result = switchyard.run({"steps": 3, "record.trace": True, "record.tensors": True}, ranks=2)
    data = package.open(result.path)
    for name in result.keys() - {"steps_done"}:
        assert data[name].to_numpy().tobytes() == result[name].tobytes(), name
    assert data["modelled/seconds"].dims == ("step", "layer", "device", "modelled_phase")
    assert data["traffic/sent"].units == "bytes"
    assert_equal(data["measured/seconds"].sel(phase="wait"), result["measured/seconds"][..., -1])
    assert_close(data.drop_rate, 1 - result["routing/kept"].sum() / result["routing/demand"].sum())
    assert data.settings["model.experts"] == 8


def test_open_leaves_out_what_is_not_finished(switchyard, tiny):
    result = switchyard.run(tiny | {"record.matrix_steps": [0, 2]})
    with h5py.File(result.path, "r+") as file:
        file["steps_done"][()], file["validation/targets"][...] = 2, -1
    data = package.open(result.path)
    assert (data.sizes["step"], data.matrix_step.values.tolist()) == (2, [0])
    assert "validation/loss" not in data


def test_a_sweep_has_its_settings_as_axes(switchyard):
    vary = {"capacity.factor": [1.25, 1, "dropless"], "model.experts": np.array([8, 4])}
    data = package.sweep(SMALL | PLAN, switchyard.folder / "a sweep", vary=vary)
    assert dict(data.drop_rate.sizes) == {"model.experts": 2, "capacity.factor": 3}
    assert data["capacity.factor"].values.tolist() == [1, 1.25, "dropless"]
    one = switchyard.run(PLAN | {"capacity.factor": 1.25, "model.experts": 4})
    point = data.sel({"capacity.factor": 1.25, "model.experts": 4})
    assert_equal(point["routing/kept"].dropna("expert"), one["routing/kept"])
    assert point.drop_rate == switchyard.figures(one.path)["drop_rate"] > 0
    assert "traffic/sent" not in data

    (switchyard.folder / point.file.item()).unlink()
    holed = package.open_sweep(switchyard.folder / "a sweep", ["traffic/sent"])
    assert_equal(holed.drop_rate.isnull(), [[False, True, False], [False] * 3])
    assert holed["traffic/sent"].sizes["device"] == 4
    assert len(figures.drops_against_capacity(holed.sel({"model.experts": 8})).data[0].x) == 2


def test_a_folder_with_one_run_or_with_twins(switchyard):
    switchyard.run(PLAN, output="runs/a.h5")
    assert package.open_sweep(switchyard.folder / "runs").drop_rate.dims == ()
    switchyard.run(PLAN, output="runs/b.h5")
    with pytest.raises(package.Error, match="same settings"):
        package.open_sweep(switchyard.folder / "runs")


def test_run_takes_files_and_settings_and_reports_errors(switchyard, monkeypatch):
    monkeypatch.chdir(switchyard.folder)
    slow = [{"device": 1, "slowdown": 2.0}]
    package.run(switchyard.experiment(PLAN), "-a.h5", {"routing": {"top_k": 2}, "stragglers": slow})
    data = package.run(SMALL | PLAN | {"routing.top_k": 2}, "b.h5", ranks=2, mpirun=MPIRUN)
    assert data.ranks == 2
    assert_bitwise_equal(switchyard.read("-a.h5"), switchyard.read("b.h5"))
    assert package.open("-a.h5").settings["stragglers"] == slow
    with pytest.raises(package.Error, match="already exists"):
        package.run(SMALL, "b.h5")
    with pytest.raises(package.Error, match=r"did you mean .capacity\.factor"):
        package.run(SMALL, "c.h5", {"capacity.facter": 1})


def uniform_curve(switchyard, settings, factors):
    settings = SMALL | {"mode": "plan", "routing.source": "uniform"} | settings
    data = package.sweep(settings, switchyard.folder / "u", vary={"capacity.factor": factors})
    return [np.array(trace.y) for trace in figures.drops_against_capacity(data).data[:2]]


@pytest.mark.parametrize(
    ("experts", "top_k", "percent"),
    [(64, 1, [4.941, 0.127, 0]), (2048, 2, [19.527, 10.248, 0.838])],
)
def test_the_uniform_curve_is_the_binomials(switchyard, experts, top_k, percent):
    settings = {"model.experts": experts, "routing.top_k": top_k, "batch.tokens_per_device": 4096}
    assert_close(uniform_curve(switchyard, settings, [1, 1.25, 2])[1], percent, 1e-4)


@pytest.mark.parametrize("scope", ["source", "expert", "device"])
def test_the_uniform_curve_meets_the_sampler_in_every_scope(switchyard, scope):
    settings = {"capacity.scope": scope, "routing.top_k": 3, "model.experts": 16, "steps": 400}
    assert_close(*uniform_curve(switchyard, settings, [0.9, 1]), 0.03)


def test_there_is_no_uniform_curve_for_other_numbers_of_choices(switchyard):
    settings = {"routing.source": "gate", "routing.rule": "top-p", "routing.top_p": 1}
    assert np.isnan(uniform_curve(switchyard, settings, [1, 2])[1]).all()


def test_seeds_are_ranges_and_the_front_is_not_beaten(switchyard):
    vary = {"seed": [0, 1, 2], "capacity.factor": [1, 2, 4], "exchange.wire": ["exact", "padded"]}
    data = package.sweep(SMALL | PLAN, switchyard.folder / "s", vary=vary)
    drops = 100 * data.drop_rate.sel({"exchange.wire": "exact"})
    line = figures.drops_against_capacity(data).data[0]
    assert_close(line.y, drops.mean("seed").values)
    assert_close(line.y + line.error_y.array, drops.max("seed").values)
    assert_close(line.y - line.error_y.arrayminus, drops.min("seed").values)

    means = data[["modelled_step_seconds", "drop_rate"]].mean("seed")
    points = list(zip(*(np.ravel(means[name]) for name in means), strict=True))
    front = sorted(
        p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)
    )
    drawn = figures.drops_against_time(data).data[-1]
    assert len(front) < len(points)
    assert_close(np.transpose([drawn.x, drawn.y]), np.array(front) * [1e6, 100])


def test_a_large_matrix_is_drawn_by_nodes_and_keeps_its_bytes(switchyard):
    result = switchyard.run(PLAN | {"devices": 300, "model.experts": 300, "model.d_model": 1})
    whole, _, close_up, borders = figures.traffic_matrix(result.path).data
    matrix, sides = result["traffic/matrix"][0, 0], np.minimum(8, 300 - np.arange(0, 300, 8))
    assert_close(np.nan_to_num(whole.z)[2, 5], matrix[16:24, 40:48].mean())
    assert_close(sides @ np.nan_to_num(whole.z) @ sides, matrix.sum())
    assert_equal(np.nan_to_num(close_up.z), matrix[:64, :64])
    assert {7.5, 55.5} <= set(borders.x)


def test_the_timeline_marks_a_slow_device(switchyard):
    result = switchyard.run(
        {"mode": "plan", "routing.source": "uniform", "steps": 3},
        "--set=stragglers={device=2, slowdown=9}",
    )
    cells, marks = figures.modelled_stragglers(result.path).data
    assert_equal(marks.y, [2, 2, 2])
    assert math.isclose(cells.z[2, 0] / cells.z[1, 0], 9, rel_tol=0.3)
    with pytest.raises(figures.NoData, match="several ranks"):
        figures.measured_stragglers(result.path)


def test_one_path_with_other_contents_is_another_setting(switchyard):
    for seed, sizes in enumerate(([2, 2], [4])):
        path = switchyard.folder / switchyard.topology(sizes)
        path.replace(switchyard.folder / "mine.toml")
        switchyard.run(PLAN | {"topology": "mine.toml", "seed": seed}, output=f"runs/{seed}.h5")
    data = package.open_sweep(switchyard.folder / "runs", "routing/kept")
    assert [name[-11:] for name in data["topology"].values] == ["(version 1)", "(version 2)"]
    assert len(figures.modelled_time(data).layout.yaxis.ticktext) == 2


def test_a_run_that_stopped_is_not_averaged_with_one_that_finished(switchyard, tiny):
    results = [switchyard.run(tiny | {"seed": n}, output=f"runs/{n}.h5") for n in range(2)]
    with h5py.File(results[0].path, "r+") as file:
        file["steps_done"][()], file["validation/targets"][...] = 2, -1
    data = package.open_sweep(switchyard.folder / "runs")
    assert_equal(data["validation/loss"].sel(seed=1), results[1]["validation/loss"])
    assert data["validation/loss"].sel(seed=0).isnull().all()
    whole, cut = figures.loss(data).data
    assert (cut.name, len(cut.y)) == ("unfinished", 2)
    assert_close(whole.y, results[1]["train/loss"])


def test_times_measured_on_other_ranks_are_not_averaged(switchyard):
    paths = [switchyard.run({"seed": n}, output=f"{n}.h5", ranks=n).path for n in (1, 2)]
    assert [t[:6] for t in figures.measured_time(paths).layout.yaxis.ticktext] == [
        "1 rank",
        "2 rank",
    ]
    assert len(figures.modelled_time(paths).layout.yaxis.ticktext) == 1
