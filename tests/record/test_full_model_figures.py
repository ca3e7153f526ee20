"""The full model's figures are stored in a result, and read from there."""

import h5py
from harness import assert_close

STORED = ("step_seconds", "weight_bytes", "parameters")


def test_show_reads_them_from_the_result(switchyard):
    result = switchyard.run({"mode": "plan", "steps": 3, "whole.moe_layers": 5})
    before = switchyard.figures(result.path)["modelled_whole"]
    assert_close(before["step_seconds"], result["modelled/whole_step_seconds"].mean(), 1e-12)
    with h5py.File(result.path, "r+") as file:
        for name in STORED:
            file[f"modelled/whole_{name}"][...] *= 2
    after = switchyard.figures(result.path)["modelled_whole"]
    assert [after[name] for name in STORED] == [2 * before[name] for name in STORED]


def test_an_unfinished_run_has_those_of_its_finished_steps(switchyard):
    settings = {"mode": "plan", "routing.source": "zipf", "whole.moe_layers": 5}
    short, long = (switchyard.run(settings | {"steps": steps}) for steps in (2, 4))
    with h5py.File(long.path, "r+") as file:
        file["steps_done"][()] = 2
    figures = [switchyard.figures(result.path)["modelled_whole"] for result in (short, long)]
    assert figures[0] == figures[1]
