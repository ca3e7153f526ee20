"""The sweeps of one folder agree in all that none of them varies."""

import csv
import os
import signal

import pytest
from harness import TIMEOUT, assert_says, wait_for_steps


def summary(switchyard, *keys):
    with (switchyard.folder / "out/summary.csv").open(newline="") as file:
        return [tuple(row[key] for key in keys) for row in csv.DictReader(file)]


def results(switchyard):
    return sorted(path.name for path in switchyard.folder.glob("out/*.h5"))


@pytest.fixture
def sweep(switchyard):
    return "sweep", switchyard.experiment(), "-o", "out"


@pytest.mark.parametrize(
    "second",
    [
        ["--vary=seed=0,1", "--shard=1/2"],
        ["--vary=seed=2,3"],
        ["--vary=seed=2,3", "--force"],
        ["--vary=routing.top_k=1,2"],
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("hidden_files", ["kept", "lost"])
def test_other_settings_are_refused_though_no_name_is_shared(
    switchyard, sweep, second, hidden_files
):
    switchyard(*sweep, "--vary=seed=0,1", "--shard=0/2", "--set=capacity.factor=1")
    if hidden_files == "lost":  # as by `cp out/* elsewhere`
        for path in switchyard.folder.glob("out/.*"):
            path.unlink()
    message = switchyard.refused(*sweep, *second, "--set=capacity.factor=2")
    assert_says(message, "another sweep", "capacity.factor = 1.0, not 2.0")
    assert results(switchyard) == ["seed=0.h5"]
    switchyard(*sweep, *second, "--set=capacity.factor=1")


@pytest.mark.parametrize("changed", ["trace", "topology"])
def test_a_later_job_of_an_array_refuses_a_changed_input(switchyard, changed):
    s = switchyard.trace([[[0]], [[1]]]) | {"topology": switchyard.topology([2, 2])}
    words = ("sweep", switchyard.experiment(s), "-o", "out", "--vary=seed=0,1")
    switchyard(*words, "--shard=0/2")
    if changed == "trace":
        switchyard.trace([[[1]], [[1]]])
    else:
        switchyard.topology([1, 2])
    assert_says(switchyard.refused(*words, "--shard=1/2", ranks=2), changed, "other contents")
    assert results(switchyard) == ["seed=0.h5"]


@pytest.mark.parametrize(
    "axis",
    [
        "devices=2,4",
        "mode=plan,execute,train",
        "model.preset=olmoe,switch-c",
        "parallel.expert=2,4",
        "placement.policy=contiguous,optimized",
        "routing.source=trace,uniform",
        "routing.trace=trace.h5,other.h5",
        "steps=1,2",
        "topology=dgx-a100,tpu-v3-pod",
    ],
)
def test_what_follows_from_a_varied_key_is_no_contradiction(switchyard, corpus, axis):
    settings = {"execute.d_model": 16, "execute.d_ff": 24, "record.matrix_steps": [0]}
    settings |= {"model.layers": 1, "routing.top_k": 1, "batch.sequence_length": 8}
    if axis.startswith("routing"):
        switchyard.trace([[[1]] * 8] * 4, name="other.h5")
        settings |= switchyard.trace([[[0]] * 8] * 4)
    if axis.startswith("mode="):
        settings["batch.corpus"] = str(corpus)
    key, values = axis.split("=")
    words = ("sweep", switchyard.experiment(settings), "-o", "out")
    for value in values.split(","):  # each finds the results of those before
        switchyard(*words, f"--vary={key}={value}")
    for shard in range(2):
        switchyard(*words, f"--vary={axis}", "--vary=seed=1,2,3", f"--shard={shard}/2")
    assert len(summary(switchyard, "seed")) == 3 * len(values.split(","))


def test_a_living_sweep_holds_its_folder_even_against_force(switchyard):
    name = switchyard.experiment({"steps": 200, "execute.delay": "50 ms"})
    words = ("sweep", name, "-o", "out", "--vary=seed=0,1")
    first = switchyard.start(*words)
    wait_for_steps(first, switchyard.folder / "out/seed=0.h5", 1)
    first.send_signal(signal.SIGSTOP)
    assert_says(switchyard.refused(*words, "--set=steps=1", "--force"), "being filled by another")
    first.kill()
    first.wait()
    switchyard(*words, "--set=steps=1", "--force")
    assert summary(switchyard, "steps") == [("1",), ("1",)]


def test_of_two_sweeps_that_start_together_one_is_refused(switchyard, sweep):
    jobs = [
        switchyard.start(*sweep, "--vary=seed=0,1", f"--shard={i}/2", f"--set=steps={i + 1}")
        for i in range(2)
    ]
    for job in jobs:
        job.communicate(timeout=TIMEOUT)
    assert sorted(job.returncode for job in jobs) == [0, 2]
    assert len(results(switchyard)) == 1


def test_an_emptied_folder_takes_any_sweep(switchyard, sweep):
    switchyard(*sweep, "--vary=seed=0,1", "--shard=0/2")
    (switchyard.folder / "out/seed=0.h5").unlink()
    switchyard(*sweep, "--vary=seed=0,1", "--set=steps=2")
    assert sorted(os.listdir(switchyard.folder / "out")) == [*results(switchyard), "summary.csv"]


def test_shards_that_replace_a_sweep_never_list_its_rows(switchyard, sweep):
    words = (*sweep, "--vary=seed=0,1,2")
    switchyard(*words)
    for shard in range(3):
        switchyard(*words, "--set=steps=2", "--force", f"--shard={shard}/3")
        assert summary(switchyard, "seed", "steps") == [(str(s), "2") for s in range(shard + 1)]


@pytest.mark.parametrize("flags", [[], ["--force"]])
def test_a_job_reads_no_more_as_other_shards_finish(switchyard, flags):
    """Linux adds the bytes that a process read to those of the shell that waited for it."""
    counting = ["sh", "-c", '"$@" >/dev/null && grep rchar /proc/$$/io', "sh"]
    seeds = ",".join(map(str, range(24)))
    words = ("sweep", switchyard.experiment(), "-o", "out", f"--vary=seed={seeds}", *flags)
    read = [
        int(switchyard(*words, f"--shard={shard}/8", wrapper=counting).stdout.split()[1])
        for shard in range(8)
    ]
    # The last job found 18 more results than the second.
    assert read[7] - read[1] < (switchyard.folder / "out/seed=0.h5").stat().st_size
    by_shards = (switchyard.folder / "out/summary.csv").read_text()
    (switchyard.folder / "out/summary.csv").unlink()
    switchyard(*words)
    assert (switchyard.folder / "out/summary.csv").read_text() == by_shards


def test_rows_that_a_killed_job_never_wrote_are_added_by_the_last(switchyard, sweep):
    words = (*sweep, "--vary=seed=0,1,2", "--vary=mode=plan,execute")
    switchyard(*words, "--shard=0/2")
    (switchyard.folder / "out/summary.csv").unlink()
    assert_says(switchyard(*words, "--shard=1/2").stdout, "6 of 6 points finished")
    assert summary(switchyard, "seed", "mode") == [
        (seed, mode) for seed in "012" for mode in ("plan", "execute")
    ]
