"""No command replaces what it reads, and none ends well if what it printed was lost."""

import json
import os
import shutil

import numpy as np
import pytest
from harness import CHECKOUT, Switchyard, assert_says
from language import T5, TINY

CONFIG = {"model_type": "olmoe", "hidden_size": 16, "intermediate_size": 8, "num_experts": 8}
CONFIG |= {"num_experts_per_tok": 2, "num_hidden_layers": 1}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    made = Switchyard(tmp_path_factory.mktemp("inputs"))
    shutil.copytree(CHECKOUT / "tests/stored/2", made.folder, dirs_exist_ok=True)
    made.write("config.json", json.dumps(CONFIG))
    made.write("texts/a.txt", "hen cow barn\n" * 99)
    made.write("counts.csv", "1,2,3,4,5,6,7,8\n")
    made.write("later.csv", "8,7,6,5,4,3,2,1\n")
    made.write("matrix.txt", "8\n")
    made.write("slurm.conf", "SwitchName=s0 Nodes=gpu[0-3]\n")
    np.save(made.folder / "ids.npy", np.arange(64).reshape(32, 1, 2) % 8)
    made.experiment({"mode": "plan", "routing.source": "uniform"}, "plan.toml")
    dense = {"model.experts": 1, "routing.top_k": 1, "batch.corpus": "corpus.h5"}
    made.run(TINY | T5 | dense, output="dense.h5")
    made("export", "dense.h5", "--as=transformers", "-o", "model")
    made.run(output="results/one.h5")
    shutil.copy(made.folder / "model/spiece.model", made.folder)
    return made.folder


@pytest.fixture
def files(switchyard, originals):
    shutil.copytree(originals, switchyard.folder, dirs_exist_ok=True)
    return switchyard.folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


# A command without its output, and the files that it reads.
READS = {
    "run replay.toml": "replay.toml machine.toml trace.h5 placement.json",
    "run replay.h5": "replay.h5",
    "run plan.toml --set=model.config=config.json": "config.json",
    "run training.toml --set=train.init=training.ckpt": "corpus.h5 training.ckpt",
    "run experiment.toml --set=routing.trace=trace.h5": "trace.h5",
    "advise plan.toml --topology=machine.toml --model=config.json --trace=trace.h5": (
        "plan.toml machine.toml config.json trace.h5"
    ),
    "calibrate alltoall.csv --topology=machine.toml": "alltoall.csv machine.toml",
    "corpus words=texts counts.csv --tokenizer=spiece.model": "texts/a.txt counts.csv spiece.model",
    "corpus texts --tokenizer=training.ckpt": "training.ckpt",
    "corpus texts --tokenizer=corpus.h5": "corpus.h5",
    "evaluate training.h5 --corpus=corpus.h5 --keep=0.5": "training.h5 training.ckpt corpus.h5",
    "export replay.h5 --as=matrix": "replay.h5",
    "export placement.json --as=sglang": "placement.json",
    "import ids.npy --as=ids --config=config.json": "ids.npy config.json",
    "import slurm.conf --like=machine.toml": "slurm.conf machine.toml",
    "place --topology=machine.toml --loads=counts.csv --held-out=later.csv": (
        "machine.toml counts.csv later.csv"
    ),
    "alltoall --matrix=matrix.txt": "matrix.txt",
    "report results training.h5": "results/one.h5 training.h5",
}


@pytest.mark.parametrize("command", READS)
def test_force_replaces_no_input(switchyard, files, command):
    before = contents(files)
    for name in READS[command].split():
        message = switchyard.refused(*command.split(), "-o", name, "--force")
        assert_says(message, name, "is also the input")
    assert contents(files) == before


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_input_is_known_by_any_of_its_names(switchyard, files, ranks):
    (files / "soft.h5").symlink_to("trace.h5")
    (files / "here").symlink_to(".")
    os.link(files / "trace.h5", files / "hard.h5")
    before = (files / "trace.h5").read_bytes()
    for name in ("soft.h5", "hard.h5", "here/trace.h5", "new/../trace.h5")[:: ranks**2]:
        message = switchyard.refused("run", "replay.toml", "-o", name, "--force", ranks=ranks)
        assert_says(message, "is also the input")
    assert (files / "trace.h5").read_bytes() == before


def test_an_output_that_is_not_named_replaces_no_input_either(switchyard, files):
    for name in ("out/seed=1.h5", "out/summary.csv"):
        shutil.copy(files / "trace.h5", switchyard.write(name, ""))
    before = contents(files)
    sweep = ("sweep", "replay.toml", "--vary=seed=0,1")
    for command in (
        ("run", "training.toml", "-o", "training.h5", "--set=train.init=training.ckpt"),
        (*sweep, "-o", "out", "--set=routing.trace=out/seed=1.h5"),
        (*sweep, "-o", "out", "--set=routing.trace=out/summary.csv"),
        (*sweep, "--slurm=machine.toml"),
        ("export", "model", "--as=transformers", "-o", "model"),
    ):
        assert_says(switchyard.refused(*command, "--force"), "is also the input")
    assert contents(files) == before


PRINTS = [
    "--help",
    "--version",
    "list settings",  # longer than a buffer
    "run plan.toml -o new.h5",
    "run plan.toml --dry-run",
    "run --help",
    "sweep plan.toml --vary=seed=0,1",
    "show replay.h5 --json",
    "compare replay.h5 replay.h5",
    "evaluate training.ckpt --corpus=corpus.h5",
    "generate training.ckpt --prompt=hen",
    "alltoall --matrix=matrix.txt",
    "calibrate alltoall.csv --topology=machine.toml -o new.toml",
    "import ids.npy --experts=8 -o new.h5",
    "report results -o new.html",
]


@pytest.mark.parametrize("command", PRINTS)
def test_a_full_standard_output_is_an_error(switchyard, files, command):
    with open("/dev/full", "w") as full:
        err = switchyard(*command.split(), status=1, stdout=full).stderr
    (message,) = [line for line in err.splitlines() if line.startswith("error: ")]
    assert_says(message, "standard output")


def test_a_closed_standard_output_is_an_error_and_spoils_no_file(switchyard, files):
    closed = ["sh", "-c", '"$@" >&-', "sh"]
    done = switchyard("run", "replay.toml", "-o", "new.h5", status=1, wrapper=closed)
    assert_says(done.stderr, "standard output")
    switchyard("run", "replay.toml", "-o", "again.h5")
    switchyard("compare", "new.h5", "again.h5")
