"""The library's values, from Python, against what the program prints."""

import json
import subprocess

import numpy as np
import pytest
import switchyard as sy
from harness import assert_close


@pytest.fixture
def alone(switchyard, monkeypatch):
    """From here on, starting a process fails."""
    return lambda: monkeypatch.setattr(subprocess, "Popen", None)


def test_a_simulation_is_the_plan_that_the_program_runs(switchyard, alone):
    s = {"routing.source": "zipf", "routing.top_k": 2, "steps": 3}
    result = switchyard.run(s | {"mode": "plan"})
    shown, path = (
        switchyard.figures(result.path),
        switchyard.folder / switchyard.experiment(s | {"steps": 1}),
    )
    alone()
    experiment = sy.load_experiment(path, {"steps": 3})
    assert experiment.settings["routing.top_k"] == 2
    assert experiment.settings["parallel.expert"] == 4
    found = sy.simulate(experiment)
    assert found.drop_rate == shown["drop_rate"] > 0
    assert_close(found.modelled_step_seconds, shown["modelled_step_seconds"], 1e-12)
    assert_close(found.modelled_whole_step.seconds, shown["modelled_whole"]["step_seconds"], 1e-12)
    read = sy.read_result(result.path)
    assert read.figures["modelled_whole.step_seconds"] == shown["modelled_whole"]["step_seconds"]
    assert read.settings["routing.source"] == "zipf"
    assert read.notes == shown["notes"]


def test_an_exchange_is_predicted_by_link_arithmetic(switchyard, alone):
    matrix = np.zeros((8, 8))
    matrix[1:, 0] = 1e9
    topology = switchyard.folder / switchyard.topology([8])
    np.savetxt(switchyard.folder / "matrix.txt", matrix, "%d")
    printed = json.loads(
        switchyard("predict", "--topology=dgx-h100", "--matrix=matrix.txt", "--json").stdout
    )
    alone()
    # Seven senders share device 0's link: 7 GB / 10 GB/s.
    assert_close(sy.predict_exchange(topology, matrix).seconds, 0.7, 1e-12)
    assert vars(sy.predict_exchange("dgx-h100", matrix)).items() <= printed.items()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: sy.load_experiment("first-run", {"capacity.facter": 1}), "did you mean"),
        (lambda: sy.read_result("missing.h5"), "missing.h5"),
        (lambda: sy.predict_exchange("dgx-h100", np.ones((2, 3))), "one for each row"),
        (lambda: sy.predict_exchange("dgx-h100", [[np.nan]]), "bytes from 0"),
        (lambda: sy.router("top-p")(type("R", (), {"select": print})), "no built-in one has"),
        (lambda: sy.router("idle")(type("R", (), {"selekt": print})), "one of adjust, select"),
    ],
)
def test_a_refusal_is_an_error_with_the_programs_words(switchyard, call, words):
    with pytest.raises(sy.Error, match=words):
        call()
