"""What `cmake --install` gives: the program, the library, the Python package and completion."""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import replay
from harness import (
    CHECKOUT,
    ENVIRONMENT,
    MPIRUN,
    PROGRAM,
    assert_bitwise_equal,
    assert_equal,
    assert_says,
    build_flags,
)


def call(*words, status=0, **options):
    done = subprocess.run(
        list(map(str, words)), capture_output=True, text=True, **{"env": ENVIRONMENT} | options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It is moved after it was installed."""
    folder = tmp_path_factory.mktemp("installed")
    call("cmake", "--install", PROGRAM.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "second place")


def test_the_program_runs_shipped_experiments_and_reports(prefix, tmp_path):
    program = prefix / "bin/switchyard"
    call(
        *MPIRUN,
        "-n",
        2,
        program,
        "sweep",
        "first-run",
        "--set=steps=1",
        "--vary=seed=0,1",
        cwd=tmp_path,
    )
    (tmp_path / "plotly.py").write_text("raise SystemExit('imported from the working folder')")
    assert_says(call(program, "report", "first-run", "-o", "r.html", cwd=tmp_path), "r.html")
    assert (prefix / "share/switchyard/experiments/first-run.toml").read_text() == call(
        program, "list", "first-run"
    )
    path = {"PYTHONPATH": str(prefix / "share/switchyard/python"), "PATH": "/usr/bin"}
    found = call(
        sys.executable, "-c", "import switchyard._program as p; print(p.program())", env=path
    )
    assert Path(found.strip()) == program


def build_example(name, prefix, folder):
    words = ["-S", CHECKOUT / "examples" / name, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}"]
    call("cmake", *words, env=ENVIRONMENT | build_flags())
    call("cmake", "--build", folder)
    return folder


def test_another_project_adds_a_gate(prefix, switchyard, corpus):
    build = build_example("own-gate", prefix, switchyard.folder / "own")
    settings = {"routing.source": "custom", "routing.custom": "by-id", "routing.top_k": 2}
    name = switchyard.experiment(settings | {"batch.corpus": str(corpus), "model.layers": 2})
    own = {"cwd": switchyard.folder}
    call(*MPIRUN, "-n", 2, build / "own_gate", "run", name, "-o", "run.h5", **own)
    call(build / "own_gate", "run", name, "-o", "plan.h5", "--set=mode=plan", **own)
    ids = replay.Text(corpus, 0, 32).batch(0, 4).ids.ravel()
    expected = [np.bincount(np.r_[ids + n, ids + n + 1] % 8, minlength=8) for n in (0, 1)]
    assert_equal(switchyard.read("run.h5")["routing/demand"][0], expected)
    assert_bitwise_equal(
        switchyard.read("run.h5"), switchyard.read("plan.h5"), ("routing", "traffic")
    )

    assert switchyard.figures("run.h5")["routing_source"] == "custom gate by-id"
    assert_says(switchyard.refused("run", name), "add_gate")
    failed = call(
        *MPIRUN,
        "-n",
        2,
        build / "own_gate",
        "run",
        switchyard.experiment(settings),
        status=1,
        **own,
    )
    assert failed.count("needs batch.corpus") == 1


@pytest.fixture(scope="module")
def own_router(prefix, tmp_path_factory):
    """For the harness's `program`."""
    return [build_example("own-router", prefix, tmp_path_factory.mktemp("own")) / "own_router"]


def xxh3_128(data):
    class Hash(ctypes.Structure):
        _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))

    function = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
    function.argtypes, function.restype = (ctypes.c_char_p, ctypes.c_size_t), Hash
    found = function(data, len(data))
    return f"{found.high:016x}{found.low:016x}"


def test_another_project_trains_its_router_and_records_its_source(own_router, switchyard, tiny):
    own = tiny | {"routing.rule": "close-second"}
    trained = switchyard.run(own | {"steps": 30}, program=own_router, ranks=2)
    assert trained["train/loss"][-5:].mean() < trained["train/loss"][0] - 0.5
    figures = switchyard.figures(trained.path)
    assert 1 < figures["choices_per_token"] < 2
    source = (CHECKOUT / "examples/own-router/own_router.cpp").read_bytes()
    assert figures["settings"]["routing.rule"] == "close-second"
    assert figures["settings"]["routing.code_hash"] == f"close-second:{xxh3_128(source)}"
    assert_says(switchyard.refused("run", trained.path), 'no router "close-second"')

    # Every second score is at least 0 times the first, so without the loss this is top-2.
    plain = switchyard.run(own | {"router.ratio": 0, "router.indecision": 0}, program=own_router)
    assert_bitwise_equal(plain, switchyard.run(tiny), ("routing", "train", "validation"))

    # A heavy loss makes close calls rarer. 1 − Σp² is at most 1 − 1/6, for 6 equal scores.
    heavy = switchyard.run(own | {"steps": 30, "router.indecision": 5}, program=own_router)
    assert 0 < heavy["balance/router_loss"][-1].mean() < heavy["balance/router_loss"][0].mean()
    assert heavy["balance/router_loss"].max() <= 5 * (1 - 1 / 6)
    assert heavy["routing/demand"][-1].sum() < trained["routing/demand"][-1].sum()


def test_another_project_gets_the_command_lines_figures_as_values(own_router, switchyard):
    plan = {"mode": "plan", "steps": 3, "routing.top_k": 2, "capacity.factor": 0.75}
    result = switchyard.run(plan, "--set=routing.rule=close-second", program=own_router)
    lines = switchyard("values", "experiment.toml", result.path, program=own_router).stdout
    values = {name: float(value) for name, value in map(str.split, lines.splitlines())}

    figures = switchyard.figures(result.path)
    assert figures["drop_rate"] > 0
    switchyard.write("bytes.txt", "0 3000000\n1000000 0\n")
    predicted = switchyard("predict", "--topology=dgx-a100", "--matrix=bytes.txt", "--json").stdout
    expected = {key: figures[key] for key in ("drop_rate", "modelled_step_seconds")}
    expected |= {"ratio": 0.5, "kept": result["routing/kept"].sum()}
    expected["choices_per_token"] = result["routing/demand"].sum() / (3 * 4 * 32)
    expected["exchange_seconds"] = json.loads(predicted)["seconds"]
    assert values == pytest.approx(expected, rel=1e-12, abs=0)
    assert_says(
        switchyard.refused("values", "experiment.toml", "no.h5", program=own_router), "no.h5"
    )


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("co", "compare corpus"),
        ("sweep x --s", "--set --shard --slurm"),
        ("run x --o", "--output"),
        ("run x --set capacity.f", "capacity.factor="),
        ("predict --topology dgx", "dgx-a100 dgx-b200 dgx-b300 dgx-h100-16k dgx-h100 dgx-h200"),
        ("run first-", "first-run first-training"),
    ],
)
def test_completion(prefix, tmp_path, typed, expected):
    script = 'source "$1"; COMP_WORDS=(switchyard $2); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))'
    script += '; _switchyard; echo "${COMPREPLY[@]}"'
    file = prefix / "share/bash-completion/completions/switchyard"
    path = {"PATH": f"{prefix / 'bin'}:{os.environ['PATH']}"}
    assert (
        call("bash", "-c", script, "-", file, typed, env=path, cwd=tmp_path).split()
        == expected.split()
    )
