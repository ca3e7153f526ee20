"""Training gives the same bits however it is spread or interrupted, and loses no checkpoint."""

import csv
import os
import re
import shutil
import signal

import h5py
import numpy as np
import pytest
from harness import TIMEOUT, assert_equal, assert_says, ranks_of, wait_for_steps
from language import arrays, assert_same_training, checkpoint_of, step_of

# Odd widths leave a tail in every vector loop; devices of 260 tokens have two leaves.
TEN = {"devices": 10, "model.d_model": 21, "model.d_ff": 19, "model.heads": 3, "model.experts": 7}
MIXES = {
    "global, accumulated, pools": {"balance.scope": "global", "train.micro_batches": 2}
    | {"routing.pool": "random", "model.shared_experts": 1, "model.activation": "swiglu"}
    | {"batch.tokens_per_device": 260, "batch.sequence_length": 52, "batch.domains": "one"},
    "bf16, Adafactor, noise": {"execute.precision": "bf16", "train.optimizer": "adafactor"}
    | {"routing.jitter": 0.01, "routing.noisy": True, "train.expert_dropout": 0.2}
    | {"balance.scope": "tier0", "balance.z_weight": 0.001, "model.moe_every": 2}
    | {"capacity.factor": 1, "capacity.scope": "device", "capacity.eval_factor": 1}
    | {"exchange.wire": "per-device", "exchange.algorithm": "two-level"},
    "bias, replicas, domains": {"balance.method": "bias", "routing.domain_steps": 3}
    | {"placement.policy": "file", "placement.file": "places.json", "capacity.factor": 1.5},
}


@pytest.fixture(params=MIXES)
def mix(request, switchyard, tiny):
    switchyard.write("places.json", '{"devices": 5, "phy2log": [[0,1, 0,2, 3,-1, 4,5, 6,0]]}')
    return tiny | TEN | MIXES[request.param] | {"topology": switchyard.topology([4, 3]), "steps": 5}


@pytest.fixture
def endless(tiny):
    """The delay makes it last 100 s unless it is stopped, however fast the machine."""
    return tiny | {"steps": 5000, "execute.delay": "10 ms", "balance.method": "bias"}


@pytest.mark.slow
def test_ranks_threads_and_instruction_sets_change_no_bit(switchyard, mix):
    alone = switchyard.run(mix, "--threads", 1)
    for ranks, threads in [(1, 3), (2, 1), (5, 2)]:
        assert_same_training(switchyard.run(mix, "--threads", threads, ranks=ranks), alone)
    for name in switchyard.instruction_sets():
        assert_same_training(switchyard.run(mix, "--instruction-set", name), alone)


@pytest.mark.slow
def test_a_finished_run_can_be_made_longer_on_other_ranks(switchyard, mix):
    switchyard.run(mix | {"steps": 2}, output="out.h5", ranks=2)
    assert_same_training(
        switchyard.run(mix, "--resume", output="out.h5", ranks=5), switchyard.run(mix)
    )


def finish(switchyard, endless, ranks):
    """Lowers the `steps` that out.h5 was started with, and resumes it to that end."""
    steps = int(switchyard.read("out.h5")["steps_done"]) + 3
    for name in ("out.h5", "out.ckpt"):
        if (switchyard.folder / name).exists():
            with h5py.File(switchyard.folder / name, "r+") as file:
                file.attrs["experiment"] = file.attrs["experiment"].replace(
                    "\nsteps = 5000\n", f"\nsteps = {steps}\n"
                )
    resumed = switchyard.run(endless | {"steps": steps}, "--resume", output="out.h5", ranks=ranks)
    assert_same_training(resumed, switchyard.run(endless | {"steps": steps, "execute.delay": None}))
    return resumed


@pytest.mark.parametrize("every", [1, 4, 1000])
def test_a_killed_run_resumes_bitwise(switchyard, endless, every):
    endless |= {"train.checkpoint_every": every}
    process = switchyard.start("run", switchyard.experiment(endless), "-o", "out.h5")
    wait_for_steps(process, switchyard.folder / "out.h5", 10)
    process.kill()
    process.wait(TIMEOUT)
    done = int(switchyard.read("out.h5")["steps_done"])
    first = finish(switchyard, endless, ranks=2).attrs["first_step"]
    assert first % every == 0
    assert done - every <= first <= done


@pytest.mark.parametrize("ranks", [1, 3])
def test_sigterm_writes_a_checkpoint(switchyard, endless, ranks):
    process = switchyard.start("run", switchyard.experiment(endless), "-o", "out.h5", ranks=ranks)
    wait_for_steps(process, switchyard.folder / "out.h5", 3)
    os.kill(process.pid if ranks == 1 else ranks_of(process)[-1], signal.SIGTERM)
    _, err = process.communicate(timeout=TIMEOUT)
    done = int(switchyard.read("out.h5")["steps_done"])
    assert process.returncode == 1
    assert_says(err, "SIGTERM", f"out.ckpt has the weights after {done} steps", "--resume")
    assert finish(switchyard, endless, ranks=2).attrs["first_step"] == done


def test_a_run_that_was_killed_in_validation_is_not_finished(switchyard, tiny):
    switchyard("sweep", switchyard.experiment(tiny), "-o", "folder")
    with h5py.File(switchyard.folder / "folder/run.h5", "r+") as file:
        file["validation/targets"][...], file["validation/loss"][...] = -1, np.nan
    assert "not yet validated" in switchyard("show", "folder").stdout
    switchyard("sweep", switchyard.experiment(tiny), "-o", "folder")
    assert_same_training(switchyard.read("folder/run.h5"), switchyard.run(tiny))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({}, "above train.max_loss"),
        (
            {"train.learning_rate": 1e30, "train.warmup_steps": 0, "train.max_loss": 1e30},
            "gradient's norm",
        ),
    ],
    ids=["loss", "gradient"],
)
def test_a_diverging_run_stops_with_its_step_and_cause(switchyard, tiny, change, cause):
    s = tiny | {"steps": 500, "train.learning_rate": 500, "train.warmup_steps": 2000} | change
    name = switchyard.experiment(s | {"train.checkpoint_every": 1})
    err = switchyard("run", name, "-o", "out.h5", status=1, ranks=2).stderr
    step = int(re.search(r"training diverged: at step (\d+)", err)[1])
    assert_says(err, cause, "train.learning_rate")
    assert switchyard.read("out.h5")["steps_done"] == step
    if not change:
        kept = switchyard.folder / "out.ckpt"
        assert step_of(kept) == step - 1 > 0
        assert_equal(
            arrays(kept)["w_in"],
            arrays(checkpoint_of(switchyard.run(s | {"steps": step - 1})))["w_in"],
        )


def test_a_sweep_goes_on_after_a_point_diverges(switchyard, tiny):
    sweep = ("sweep", switchyard.experiment(tiny), "-o", "rates")
    for to_run in (2, 0):
        done = switchyard(*sweep, "--vary=train.learning_rate=1000,0.01", status=1, ranks=2)
        assert_says(done.stderr, f"{to_run} of 2 points to run", "1 point did not finish")
        assert_says(done.stderr, "train.learning_rate=1000", "diverged: at step")
        assert_says(done.stdout, "1 of 2 points finished", "(diverged)", "above train.max_loss")
    with (switchyard.folder / "rates/summary.csv").open() as file:
        rows = [(row["diverged"], row["validation_loss"] == "") for row in csv.DictReader(file)]
    assert rows == [("true", True), ("false", False)]


def test_a_run_that_gave_up_resumes_under_a_higher_limit(switchyard, tiny):
    name = switchyard.experiment(tiny | {"train.max_loss": 1})
    switchyard("run", name, "-o", "out.h5", status=1)
    resumed = switchyard.run(tiny | {"train.checkpoint_every": 2}, "--resume", output="out.h5")
    assert_same_training(resumed, switchyard.run(tiny))


def test_a_longer_run_is_told_to_keep_its_schedule(switchyard, tiny):
    switchyard.run(tiny | {"train.decay": "cosine"}, output="out.h5")
    longer = ("run", "out.h5", "--resume", "--set", "steps=5")
    assert_says(switchyard.refused(*longer), "--set train.decay_steps=3")
    switchyard(*longer, "--set", "train.decay_steps=3")


def test_a_result_stands_for_its_own_checkpoint_only(switchyard, tiny):
    first, other = switchyard.run(tiny), switchyard.run(tiny | {"seed": 1})
    by_result, by_checkpoint = (
        switchyard.run(tiny | {"train.init": str(path)})
        for path in (first.path, checkpoint_of(first))
    )
    assert_same_training(by_result, by_checkpoint)
    corpus = tiny["batch.corpus"]
    subset = ("evaluate", first.path, "--corpus", corpus, "--keep", ".5", "--domain=sea")
    for read in (first.path, checkpoint_of(first), corpus):
        assert_says(switchyard.refused(*subset, "--force", "-o", read), "would replace")
    assert "3 of 6 experts" in switchyard(*subset).stdout
    shutil.copy(checkpoint_of(other), checkpoint_of(first))
    assert_says(switchyard.refused(*subset), "from another run")


def test_no_checkpoint_is_replaced_or_mistaken(switchyard, tiny):
    run = ("run", "experiment.toml", "-o", "out.h5")
    other = checkpoint_of(switchyard.run(tiny | {"seed": 1}))
    result = switchyard.run(tiny, output="out.h5")
    checkpoint = checkpoint_of(result)
    longer = (*run, "--set", "steps=5", "--resume")
    assert_says(
        switchyard.refused(*run, "--force", "--set", "train.init=out.ckpt"),
        "train.init",
        "replaced",
    )

    checkpoint.unlink()
    assert_says(switchyard.refused(*longer), "out.ckpt", "--force")
    shutil.copy(other, checkpoint)
    assert_says(switchyard.refused(*longer), "out.ckpt", "seed = 1")
    result.path.unlink()
    for more in ((), ("--resume",)):
        assert_says(switchyard.refused(*run, *more), "out.ckpt already exists")
    assert checkpoint.read_bytes() == other.read_bytes()


def test_a_result_repeats_its_training(switchyard, tiny):
    start = checkpoint_of(switchyard.run(tiny))
    first = switchyard.run(tiny | {"train.init": str(start), "train.optimizer": "adafactor"})
    start.unlink()
    switchyard("run", first.path, "-o", "again.h5")
    assert_same_training(switchyard.read("again.h5"), first)
