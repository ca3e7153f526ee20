"""`advise`, `corpus` and `compare` show how far they are, on a terminal and in a log."""

import os
import re
import signal
import time
from pathlib import Path

import pytest
from harness import TIMEOUT

PLAN = {"mode": "plan", "routing.source": "zipf", "devices": 64, "model.experts": 64}
LARGE = PLAN | {"devices": 2048, "model.experts": 2048, "model.layers": 12}
LARGE |= {"record.matrix_steps": [0]}


@pytest.fixture(params=["advise", "corpus", "compare"])
def command(request, switchyard, corpus):
    """One that works for a moment, and what it says meanwhile."""
    if request.param == "advise":
        name = switchyard.experiment(PLAN | {"batch.tokens_per_device": 512})
        return ("advise", name), r"\d+ plans? tried, \d+%"
    if request.param == "corpus":
        switchyard.write("long.jsonl", f'{{"text": "{"hen cow barn " * 300}"}}\n' * 2000)
        return ("corpus", "long.jsonl", "--tokenizer", corpus, "-o", "out.h5"), r"ing the text, \d"
    a, b = (switchyard.run(LARGE | {"seed": seed}) for seed in (0, 1))
    return ("compare", a.path, b.path), r"comparing \S+, \d+%"


def slowly(process):
    """Once it has worked for five ticks of the clock, holds it up until a log's line is due."""
    deadline = time.monotonic() + TIMEOUT
    while int(Path(f"/proc/{process.pid}/stat").read_text().split()[13]) < 5:
        assert process.poll() is None, "it ended too soon"
        assert time.monotonic() < deadline
    process.send_signal(signal.SIGSTOP)
    time.sleep(2.1)
    process.send_signal(signal.SIGCONT)
    return process.communicate(timeout=TIMEOUT)


@pytest.mark.slow
@pytest.mark.parametrize("terminal", [False, True])
def test_a_long_command_says_how_far_it_is(switchyard, command, terminal):
    words, progress = command
    screen, line = os.openpty()
    with open(screen, "rb", 0) as reader, open(line, "wb", 0) as writer:
        out, err = slowly(switchyard.start(*words, **({"stderr": writer} if terminal else {})))
        writer.write(b"<end>")
        drawn = b""
        while not drawn.endswith(b"<end>"):
            drawn += reader.read(4096)
    assert re.search(progress, drawn.decode() if terminal else err)
    assert terminal or "\r" not in err
    assert not re.search(progress, out)
