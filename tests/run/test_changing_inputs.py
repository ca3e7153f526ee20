"""An input that changes while a command runs is never used under its old hash."""

import os
import shutil
import signal

import h5py
import numpy as np
import pytest
from harness import TIMEOUT, assert_bitwise_equal, assert_says, ranks_of, wait_for_steps
from language import write_corpus

SLOW = {"steps": 10, "execute.delay": "50 ms"}
EVEN = np.arange(4 * 320).reshape(4, 320, 1) % 8  # at a factor of 1, nothing drops
SKEWED = np.zeros_like(EVEN)


def meanwhile(switchyard, words, first, change, ranks=1):
    """Makes the change after the first step of the result `first`; returns status and errors."""
    process = switchyard.start(*words, ranks=ranks)
    wait_for_steps(process, switchyard.folder / first, 1)
    pids = ranks_of(process) if ranks > 1 else [process.pid]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    change()
    for pid in pids:
        os.kill(pid, signal.SIGCONT)
    _, err = process.communicate(timeout=TIMEOUT)
    return process.returncode, err


@pytest.fixture
def replay(switchyard):
    switchyard.trace(SKEWED, name="other.h5")
    settings = switchyard.trace(EVEN) | SLOW | {"capacity.factor": 1}
    return settings | {"batch.tokens_per_device": 32}  # so each step reads tokens of its own


def sweep_of(switchyard, settings):
    return "sweep", switchyard.experiment(settings), "-o", "out", "--vary=seed=0,1,2"


def overwrite(folder):
    """In place, and with the size and time that it had."""
    before = (folder / "trace.h5").stat()
    with h5py.File(folder / "trace.h5", "r+", locking=False) as file:
        file["expert_ids"][...] = 0
    os.utime(folder / "trace.h5", ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "renamed over": lambda folder: os.replace(folder / "other.h5", folder / "trace.h5"),
    "overwritten": overwrite,
    "removed": lambda folder: os.remove(folder / "trace.h5"),
}


@pytest.mark.parametrize(
    ("how", "ranks"), [*((how, 1) for how in CHANGES), ("renamed over", 2), ("overwritten", 2)]
)
def test_a_sweep_ends_when_its_trace_changes(switchyard, replay, how, ranks):
    words = sweep_of(switchyard, replay)
    status, err = meanwhile(
        switchyard, words, "out/seed=0.h5", lambda: CHANGES[how](switchyard.folder), ranks
    )
    assert status != 0
    assert_says(err, "trace.h5")
    assert [path.name for path in switchyard.folder.glob("out/*.h5")] == ["seed=0.h5"]
    assert switchyard.figures("out/seed=0.h5")["drop_rate"] == 0


@pytest.mark.parametrize("name", ["machine.toml", "placement.json", "corpus.h5", "init.ckpt"])
def test_a_sweep_ends_when_any_other_input_changes(switchyard, tiny, corpus, name):
    shutil.copy(corpus, switchyard.folder)
    settings = tiny | {"batch.corpus": "corpus.h5", "topology": switchyard.topology([2, 2])}
    settings |= {"placement.file": "placement.json", "placement.policy": "file"}
    switchyard.write("placement.json", '{"devices": 2, "phy2log": [[0, 1, 2, 3, 4, 5]]}')
    switchyard.run(settings, output="init.h5")
    other = switchyard.folder / "other.ckpt"
    if name == "machine.toml":
        switchyard.topology([1, 4], other.name)
    elif name == "placement.json":
        other.write_text('{"devices": 2, "phy2log": [[5, 4, 3, 2, 1, 0]]}')
    elif name == "corpus.h5":
        write_corpus(switchyard, other.name, domains=["farm", "sea", "maths"])
    else:
        switchyard.run(settings | {"seed": 9}, output="other.h5")
    words = sweep_of(switchyard, settings | SLOW | {"train.init": "init.ckpt"})
    status, err = meanwhile(
        switchyard, words, "out/seed=0.h5", lambda: other.replace(switchyard.folder / name)
    )
    assert status == 1
    assert_says(err, name, "changed while")
    assert [path.name for path in switchyard.folder.glob("out/*.h5")] == ["seed=0.h5"]


def test_a_run_keeps_the_trace_that_it_opened(switchyard, replay):
    words = ("run", switchyard.experiment(replay), "-o", "out.h5")
    status, err = meanwhile(
        switchyard, words, "out.h5", lambda: CHANGES["renamed over"](switchyard.folder)
    )
    assert status == 0, err
    assert switchyard.figures("out.h5")["drop_rate"] == 0


def test_a_run_ends_when_its_trace_is_overwritten_and_resumes_once_it_is_back(switchyard, replay):
    trace = switchyard.folder / "trace.h5"
    original = trace.read_bytes()
    words = ("run", switchyard.experiment(replay), "-o", "out.h5")
    status, err = meanwhile(switchyard, words, "out.h5", lambda: overwrite(switchyard.folder))
    assert status == 1
    assert_says(err, "trace.h5 changed while")
    trace.write_bytes(original)
    switchyard(*words, "--resume")
    assert_bitwise_equal(switchyard.read("out.h5"), switchyard.run(replay))


@pytest.mark.parametrize("ranks", [1, 2])
def test_touching_an_input_or_restoring_a_copy_does_no_harm(switchyard, replay, ranks):
    trace = switchyard.folder / "trace.h5"

    def restore():
        trace.touch()
        os.replace(shutil.copy(trace, switchyard.folder / "copy"), trace)

    words = sweep_of(switchyard, replay | {"steps": 5})
    status, err = meanwhile(switchyard, words, "out/seed=0.h5", restore, ranks)
    assert status == 0, err
