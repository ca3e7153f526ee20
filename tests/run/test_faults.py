"""Kills at random moments, a disk that is really full, and cut-off files given to every reader."""

import contextlib
import os
import random
import signal
import subprocess
import time

import h5py
import pytest
from harness import TIMEOUT, Result, assert_bitwise_equal, assert_says, ranks_of
from language import RECORDS, assert_same_training, checkpoint_of

KILLS = int(os.environ.get("SWITCHYARD_KILLS", 4))  # of each kind of job
LAYERS = {"execute.backward": True, "routing.top_k": 2, "model.layers": 2}
REPLACING = {"placement.policy": "optimized", "placement.slots": 12, "placement.every": 7}
JOBS = {
    "run": (LAYERS | REPLACING | {"steps": 150}, ["run"]),
    "sweep": (LAYERS | {"steps": 15}, ["sweep", "--vary=seed=0,1,2,3", "--vary=mode=plan,execute"]),
    "training": ({"steps": 20, "train.checkpoint_every": 1}, ["run"]),
}


def results_in(folder):
    return {path.name: Result(path) for path in sorted(folder.glob("*.h5"))}


def work_begins(process, folder):
    """Waits until rank 0 makes the output's folder, which is after MPI has started."""
    deadline = time.monotonic() + TIMEOUT
    while not folder.exists():
        assert process.poll() is None or folder.exists(), process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.001)
    return time.monotonic()


def assert_finished_steps_are(stopped, unbroken):
    with h5py.File(unbroken.path) as file:
        by_step = [n for n in unbroken if n.startswith(RECORDS) and file[n].dims[0].label == "step"]
    steps = int(stopped["steps_done"])
    assert_bitwise_equal(stopped, {name: unbroken[name] for name in by_step}, RECORDS, steps)


@pytest.mark.parametrize("kind", JOBS)
@pytest.mark.slow
def test_a_rank_killed_at_any_moment_costs_nothing(switchyard, tiny, kind):
    settings, (command, *flags) = JOBS[kind]
    name = switchyard.experiment((tiny if kind == "training" else {}) | settings)

    def words(folder):
        output = folder if command == "sweep" else folder / "out.h5"
        return command, name, *flags, "-o", output, "--threads=1"

    process = switchyard.start(*words(whole := switchyard.folder / "whole"), ranks=2)
    begun = work_begins(process, whole)
    start = time.time() - (time.monotonic() - begun)
    process.communicate(timeout=TIMEOUT)
    assert process.returncode == 0
    span = max(path.stat().st_mtime for path in whole.iterdir()) - start
    unbroken, draw, kills = results_in(whole), random.Random(kind), 0

    for attempt in range(10 * KILLS):
        folder = switchyard.folder / str(attempt)
        process = switchyard.start(*words(folder), ranks=2)
        work_begins(process, folder)
        time.sleep(draw.uniform(0, span))
        with contextlib.suppress(IndexError, OSError):  # it has ended
            os.kill(sorted(ranks_of(process))[kills % 2], signal.SIGKILL)
        process.communicate(timeout=TIMEOUT)
        if process.returncode == 0:
            span *= 0.8
            continue
        for file, stopped in results_in(folder).items():
            assert_finished_steps_are(stopped, unbroken[file])
        resume = ["--resume"] * (command == "run")
        switchyard(*words(folder), *resume, ranks=draw.choice([1, 1, 3]))
        resumed = results_in(folder)
        assert resumed.keys() == unbroken.keys()
        assert not list(folder.glob(".*.partial"))
        for file, result in resumed.items():
            assert_bitwise_equal(result, unbroken[file], (*RECORDS, "placement"))
            if kind == "training":
                assert_same_training(result, unbroken[file])
        if (kills := kills + 1) == KILLS:
            return
    pytest.fail(f"only {kills} kills came before the job's end")


@pytest.mark.parametrize("left", [0, 8, 40, 200])
@pytest.mark.slow
def test_a_full_disk_leaves_what_resumes_elsewhere(switchyard, tiny, left):
    """A small file system of its own fills up, but for so many KiB, once a checkpoint is on it."""
    private = ["unshare", "--map-root-user", "--mount"]
    (switchyard.folder / "disk").mkdir()
    mount = "mount -t tmpfs -o size=4m disk disk"
    if subprocess.run([*private, *mount.split()], cwd=switchyard.folder).returncode != 0:
        pytest.skip("this user may not mount a file system")
    settings = tiny | {"steps": 30, "train.checkpoint_every": 1}
    name = switchyard.experiment(settings | {"execute.delay": "20 ms"})
    script = f"""{mount} && head -c {left}K /dev/zero >disk/spare
        "$@" & until [ -e disk/out.ckpt ] || ! kill -0 $!; do sleep 0.01; done
        while kill -STOP $! && [ -e disk/.*.partial ]; do kill -CONT $!; sleep 0.01; done
        cat /dev/zero >disk/filler 2>/dev/null; rm disk/spare; kill -CONT $!
        wait $!; status=$?; cp disk/out.* .; ls -A disk >listing; exit $status"""
    process = switchyard.start(
        "run", name, "-o", "disk/out.h5", wrapper=[*private, "sh", "-c", script, "sh"]
    )
    _, err = process.communicate(timeout=TIMEOUT)
    if left < 200:
        assert process.returncode == 1, err
        (message,) = [line for line in err.splitlines() if line.startswith("error: ")]
        assert_says(message, "disk/out.", "No space left")
    assert (switchyard.folder / "listing").read_text().split() == ["filler", "out.ckpt", "out.h5"]
    switchyard("run", name, "-o", "out.h5", "--resume")
    assert_same_training(switchyard.read("out.h5"), switchyard.run(settings))


def test_every_reader_refuses_a_cut_off_or_foreign_file_by_name(switchyard, tiny, corpus):
    result = switchyard.run(tiny | {"record.trace": True})
    switchyard("export", result.path, "--as=trace", "-o", "trace.h5")
    plan = switchyard.experiment({"mode": "plan", "routing.top_k": 2}, "plan.toml")
    replay = ("run", plan, "-o", "out.h5", "--set=routing.source=trace", "--set=routing.trace=bad")
    train = ("run", "experiment.toml", "-o", "out.h5")
    checkpoint = checkpoint_of(result)
    readers = {
        result.path: [
            ("show", "bad"),
            ("compare", result.path, "bad"),
            ("export", "bad", "--as=matrix", "-o", "out.txt"),
            ("run", "experiment.toml", "-o", "bad", "--resume"),
        ],
        checkpoint: [
            ("generate", "bad", "--prompt=hen"),
            ("evaluate", "bad", "--corpus", corpus),
            (*train, "--set=train.init=bad"),
        ],
        corpus: [(*train, "--set=batch.corpus=bad"), ("evaluate", checkpoint, "--corpus=bad")],
        switchyard.folder / "trace.h5": [
            replay,
            ("place", "--topology=dgx-a100", "--devices=2", "--loads=bad", "-o", "out.json"),
        ],
    }
    with h5py.File(foreign := switchyard.folder / "foreign.h5", "w") as file:
        file["temperature"] = [1.5, 2.5]
    for good, commands in readers.items():
        whole = good.read_bytes()
        others = [path.read_bytes() for path in (foreign, corpus if good != corpus else checkpoint)]
        for contents in (*(whole[:n] for n in (9, 600, len(whole) // 2, -1)), *others):
            (switchyard.folder / "bad").write_bytes(contents)
            for command in commands:
                assert_says(switchyard.refused(*command), "bad")
            assert (switchyard.folder / "bad").read_bytes() == contents
    assert not list(switchyard.folder.glob("out.*"))
