"""The hidden files of a killed command are cleared, and never those of a living one."""

import os
import random
import signal
import time

import pytest
from harness import TIMEOUT


def hidden(folder):
    return sorted(path.name for path in folder.glob(".*"))


@pytest.fixture
def stopped(switchyard, corpus):
    """A `corpus` that is stopped while it writes out/corpus.h5."""
    words = random.Random(0).choices(["hen", "cow", "barn", "hay"], k=1000)
    switchyard.write("long.jsonl", f'{{"text": "{" ".join(words)}"}}\n' * 1500)
    process = switchyard.start("corpus", "long.jsonl", "--tokenizer", corpus, "-o", "out/corpus.h5")
    deadline = time.monotonic() + TIMEOUT
    while not list(switchyard.folder.glob("out/.*.partial")):
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
    process.send_signal(signal.SIGSTOP)
    yield process
    process.kill()


def test_any_later_command_clears_what_a_killed_one_left(switchyard, stopped):
    stopped.kill()
    stopped.wait()
    assert hidden(switchyard.folder / "out")
    switchyard.run(output="out/other.h5")
    assert os.listdir(switchyard.folder / "out") == ["other.h5"]


def test_a_living_command_keeps_its_files_however_old(switchyard, stopped):
    for path in switchyard.folder.glob("out/.*"):
        os.utime(path, (0, 0))
    switchyard.run(output="out/other.h5")
    stopped.send_signal(signal.SIGCONT)
    stopped.communicate(timeout=TIMEOUT)
    assert stopped.returncode == 0
    assert sorted(os.listdir(switchyard.folder / "out")) == ["corpus.h5", "other.h5"]


@pytest.mark.parametrize(
    "names",
    [
        [f".switchyard-{'a' * 32}-{'b' * 16}-1-00000000.{end}" for end in ("held", "partial")],
        [f".switchyard-{'a' * 32}-4242-00000000.partial"],
        [f".switchyard-{'a' * 32}.partial"],
    ],
    ids=["another host", "an earlier release", "a recording"],
)
def test_a_file_whose_writer_cannot_be_seen_stays_for_a_day(switchyard, names):
    users = [".notes.partial", ".switchyard-mine.partial"]
    for hours, left in ((23, names), (25, [])):
        for name in names + users:
            os.utime(switchyard.write(f"out/{name}", "x"), (time.time() - 3600 * hours,) * 2)
        switchyard.run(output=f"out/{hours}.h5")
        assert hidden(switchyard.folder / "out") == sorted(left + users)
