"""What `run` and `sweep` print: the answer first, and the warnings, on one screen."""

import re

import pytest
from harness import assert_says
from jobs import DENSE, MOE, machine

CROWDED = {"model.zero_experts": 2, "routing.top_k": 2, "capacity.factor": 0.5}
CROWDED |= {"execute.backward": True, "steps": 4}
CROWDED |= {"execute.delay": "20 ms", "execute.delay_rank": 1, "topology": "tpu-v4-pod"}


def screen(done):
    """Its words, without the breaks between lines."""
    lines = done.stdout.splitlines()
    assert len(lines) <= 40, done.stdout
    assert max(len(line) for line in lines if len(max(line.split(" "), key=len)) < 80) <= 100
    return " ".join(done.stdout.split())


def test_a_run_leads_with_its_drops_and_its_time(switchyard):
    # All 8 tokens choose one expert of 8, which has 2 × 8 / 8 slots: 6 of the 8 are dropped.
    settings = switchyard.trace([[[0]] * 8]) | {"mode": "plan", "capacity.factor": 2}
    text = screen(switchyard("run", switchyard.experiment(settings), "-o", "a.h5"))
    step, likely = re.search(
        r"the step +(\S+ \S+) +(.+)", switchyard("show", "a.h5").stdout
    ).groups()
    assert text.startswith(
        "Capacity drops 75.00% of assignments. As modelled, a step of the MoE layers takes "
        f"{step} ({likely})."
    )
    assert_says(text, "asked for 8.00× the mean", "with nccl", "The result is a.h5")


@pytest.mark.parametrize("mode", ["plan", "execute", "train", "infer", "job"])
def test_every_mode_fits_and_keeps_its_labels_and_notes(switchyard, tiny, mode):
    settings = (tiny if mode in ("train", "infer") else {}) | CROWDED | {"mode": mode}
    if mode == "infer":
        switchyard.run(tiny | {"model.zero_experts": 2}, output="model.h5")
        settings |= {"routing.checkpoint": "model.ckpt", "record.divergence": True}
        settings["execute.backward"] = False
    if mode == "job":
        settings = DENSE | MOE | {"devices": 16, "parallel.pipeline": 4, "routing.source": "zipf"}
    text = screen(switchyard("run", switchyard.experiment(settings), "-o", "a.h5", ranks=2))
    run = switchyard.figures("a.h5")
    assert_says(text, *run["notes"], run["modelled_basis_reason"], "with 80% ranges")
    assert_says(
        text, f"network {run['modelled_basis']}", f"compute {run['modelled_compute_basis']}"
    )
    assert ("Measured on the ranks that ran" in text) == (mode not in ("plan", "job"))
    assert text.startswith({"train": "The validation loss", "infer": "The loss"}.get(mode, ""))
    for rank in run.get("measured_slow_ranks", [])[:1]:
        assert re.search(rf"rank {rank} on \S+ is slow", text)


def test_a_job_that_does_not_fit_says_so(switchyard):
    name = switchyard.experiment(DENSE | {"topology": machine(switchyard, size=1000)})
    assert_says(screen(switchyard("run", name)), "Warning: the full model does not fit")
    small = (switchyard.folder / "machine.toml").rename(switchyard.folder / "small.toml").name
    text = screen(switchyard("sweep", name, f"--vary=topology={small},{machine(switchyard, 1e9)}"))
    assert_says(text, "The fastest has topology=small.toml, but does not fit", "(1 of 2 runs)")
    assert re.search(r"small.toml [^/]* no ", text)


def test_a_job_says_that_its_skew_is_assumed_and_flatters_a_placement(switchyard):
    def summary(settings):
        experiment = switchyard.experiment(DENSE | MOE | {"devices": 8} | settings)
        return screen(switchyard("run", experiment, "-o", "a.h5", "--force"))

    placed = summary({"routing.source": "zipf", "placement.policy": "optimized"})
    assert_says(placed, "this skew is assumed", "hot experts never change")
    assert "never change" not in summary({"routing.source": "zipf"})
    assert "assumed" not in summary({"routing.source": "balanced"})


def test_verbose_prints_what_show_does(switchyard):
    name = switchyard.experiment()
    assert switchyard("run", name, "-o", "a.h5", "-v").stdout == switchyard("show", "a.h5").stdout
    tables = switchyard("sweep", name, "--vary=seed=0,1", "-o", "two", "--verbose").stdout
    assert tables.startswith(switchyard("show", "two").stdout)


def test_a_long_sweep_says_what_it_leaves_out(switchyard):
    name = switchyard.experiment(switchyard.trace([[[0]] * 8]) | {"mode": "plan"})
    seeds = ",".join(map(str, range(25)))
    done = switchyard("sweep", name, "--vary=capacity.factor=2,4", f"--vary=seed={seeds}")
    # The one expert that is asked for takes 2 or 4 of the 8 tokens.
    assert screen(done).startswith("Capacity drops 50.00% to 75.00% of assignments.")
    shown = len(re.findall(r"^  \d+ +[24]\.0 ", done.stdout, re.M))
    assert_says(done.stdout, f"and {50 - shown} more runs", "50 of 50 points finished")


def test_settings_too_wide_for_the_table_go_below_it(switchyard):
    names = [switchyard.topology([4], f"{letter * 70}.toml") for letter in "ab"]
    done = switchyard("sweep", switchyard.experiment(), f"--vary=topology={','.join(names)}")
    assert_says(
        screen(done), f"run 1 topology={names[0]}", f"run 2 topology={names[1]}", "data sheet"
    )
