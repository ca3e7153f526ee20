"""`compare`."""

import json

import h5py
import numpy as np
import pytest
from harness import assert_says


def compared(switchyard, a, b, status=1):
    return json.loads(switchyard("compare", a.path, b.path, "--json", status=status).stdout)


def test_ranks_threads_and_paths_do_not_count(switchyard, tiny):
    copy = switchyard.folder / "moved.h5"
    copy.write_bytes((switchyard.folder / tiny["batch.corpus"]).read_bytes())
    a, b = switchyard.run(tiny), switchyard.run(tiny | {"batch.corpus": "moved.h5"}, ranks=3)
    assert_says(
        switchyard("compare", a.path, b.path).stdout, "same experiment", "Bitwise identical"
    )


def test_it_finds_the_earliest_difference_and_its_size(switchyard):
    a, b = (switchyard.run({"steps": 3, "record.matrix_steps": [2]}) for _ in "ab")
    with h5py.File(b.path, "r+") as file:
        file["traffic/matrix"][0, 0, 1, 2] += 64
        file["balance/local"][2, 0] = np.nan
        file["modelled/step_seconds"][1] = np.nextafter(file["modelled/step_seconds"][1], 1)
    found = compared(switchyard, a, b)
    assert (found["same_experiment"], found["same_bits"]) == (True, False)
    seconds, matrix, balance = found["differences"]
    assert seconds["first_at"] == {"step": 1}
    assert seconds["largest_gap"] == np.spacing(a["modelled/step_seconds"][1])
    assert matrix["first_at"] == {"step": 2, "layer": 0, "source": 1, "destination": 2}
    assert (matrix["largest_gap"], matrix["differing"], matrix["values"]) == (64, 1, 16)
    assert (balance["dataset"], balance["largest_gap"]) == ("balance/local", None)
    text = switchyard("compare", a.path, b.path, status=1).stdout
    assert_says(text, "first differ in modelled/step_seconds at step 1")


def test_other_settings_inputs_and_shapes(switchyard):
    a = switchyard.run(switchyard.trace([[[0], [1]]]))
    b = switchyard.run(switchyard.trace([[[0], [2]]]) | {"model.experts": 4})
    found = compared(switchyard, a, b)
    assert found["settings"]["model.experts"] == ["8", "4"]
    assert "routing.trace" in found["settings"]
    assert {"dataset": "routing/demand", "other_shape": True} in found["differences"]


def test_an_unfinished_run_is_compared_as_far_as_it_got(switchyard, tiny):
    a, b = switchyard.run(tiny), switchyard.run(tiny)
    with h5py.File(b.path, "r+") as file:
        file["steps_done"][()], file["train/loss"][2], file["validation/targets"][...] = (
            2,
            np.nan,
            -1,
        )
    found = compared(switchyard, a, b)
    assert (found["same"], found["same_bits"], found["steps_done"]) == (False, True, [3, 2])


@pytest.mark.parametrize("devices", [512, 600])  # whole chunks, and some cut short
def test_its_counts_and_gaps_are_numpys(switchyard, devices):
    s = {"mode": "plan", "routing.source": "zipf", "devices": devices, "model.experts": devices}
    a, b = (switchyard.run(s | {"seed": seed}) for seed in (0, 1))
    found = {one["dataset"]: one for one in compared(switchyard, a, b)["differences"]}
    assert "traffic/matrix" in found
    for name, one in found.items():
        differs = (a[name] != b[name]) & ~(np.isnan(a[name]) & np.isnan(b[name]))
        assert (one["differing"], one["values"]) == (differs.sum(), differs.size), name
        assert list(one["first_at"].values()) == np.argwhere(differs)[0].tolist(), name
        assert one["largest_gap"] == np.abs(1.0 * a[name] - b[name])[differs].max(), name


def test_one_value_is_found_in_a_dataset_of_many_chunks_and_shifted_steps(switchyard):
    s = {"mode": "plan", "routing.source": "uniform", "devices": 1024, "model.experts": 1024}
    a, b = (switchyard.run(s | {"steps": 3, "record.matrix_steps": m}) for m in ([0, 2], [1, 2]))
    assert compared(switchyard, a, b)["differences"] == []
    b = switchyard.run(s | {"steps": 3, "record.matrix_steps": [0, 2]})
    compared(switchyard, a, b, status=0)
    with h5py.File(b.path, "r+") as file:
        file["traffic/matrix"][1, 0, 1023, 1000] += 7
    (matrix,) = compared(switchyard, a, b)["differences"]
    assert matrix["first_at"] == {"step": 2, "layer": 0, "source": 1023, "destination": 1000}
    assert (matrix["largest_gap"], matrix["differing"], matrix["values"]) == (7, 1, 2 * 1024**2)
