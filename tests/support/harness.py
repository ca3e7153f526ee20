"""Runs the program as a user does, and reads what it writes."""

import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

CHECKOUT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("SWITCHYARD", CHECKOUT / "build/switchyard")).resolve()
TIMEOUT = 120  # seconds; only a hang comes near it

# Tests start more ranks than a small machine has cores, so a rank that waits must not spin.
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
MPIRUN += ["--mca", "mpi_yield_when_idle", "1"]
# An mpirun that ends removes the folder that it shares with others, even while one is starting.
MPI_FOLDER = tempfile.TemporaryDirectory(prefix="mpi", ignore_cleanup_errors=True)
ENVIRONMENT = os.environ | {
    "OMPI_MCA_orte_tmpdir_base": MPI_FOLDER.name,
    "SWITCHYARD_PYTHON": sys.executable,
    "OMP_WAIT_POLICY": "passive",
    # Open MPI otherwise probes for network cards, and waits a second after a rank fails.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
}

# What a test does not set.
SMALL = {
    "topology": "dgx-a100",
    "devices": 4,
    "steps": 1,
    "model.d_model": 16,
    "model.d_ff": 24,
    "model.experts": 8,
    "batch.tokens_per_device": 32,
}
ROW = 32  # bytes: 16 elements of bf16, the default precision


def build_flags():
    """For a program that loads this build's library, which may be sanitized."""
    cache = (PROGRAM.parent / "CMakeCache.txt").read_text()
    return {"CXXFLAGS": re.search(r"^CMAKE_CXX_FLAGS:\w+=(.*)", cache, re.M)[1]}


class Switchyard:
    def __init__(self, folder):
        self.folder = folder
        self.environment = dict(ENVIRONMENT)
        self._started = []
        self._numbers = itertools.count()

    def start(self, *arguments, ranks=1, wrapper=(), program=(PROGRAM,), **popen):
        launcher = [*MPIRUN, "-n", ranks] if ranks > 1 else []
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [str(word) for word in (*launcher, *wrapper, *program, *arguments)],
            **{"cwd": self.folder, "env": self.environment, "encoding": "utf-8", **pipes, **popen},
        )
        self._started.append(process)
        return process

    def end_all(self):
        for process in self._started:
            process.terminate()  # first, so that mpirun takes its ranks along
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()

    def __call__(self, *arguments, status=0, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate(timeout=TIMEOUT)
        assert process.returncode == status, f"{process.args}\n{out}\n{err}"
        return subprocess.CompletedProcess(process.args, status, out, err)

    def refused(self, *arguments, **options):
        """The one message with which the program turns a command down."""
        done = self(*arguments, status=2, **options)
        messages = [line for line in done.stderr.splitlines() if line.startswith("error: ")]
        assert len(messages) == 1, done.stderr
        if options.get("ranks", 1) == 1:  # mpirun adds words of its own
            assert done.stderr == messages[0] + "\n"
        assert done.stdout == ""
        return messages[0]

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def experiment(self, settings=None, name="experiment.toml"):
        """Writes the settings, by dotted key, a line each from line 1. None leaves a key out."""
        settings = dict(settings or {})
        settings |= {key: value for key, value in SMALL.items() if key not in settings}
        lines = [f"{key} = {json.dumps(v)}\n" for key, v in settings.items() if v is not None]
        self.write(name, "".join(lines))
        return name

    def run(self, settings=None, *arguments, output=None, **options):
        output = output or f"result-{next(self._numbers)}.h5"
        self("run", self.experiment(settings), "-o", output, *arguments, **options)
        return self.read(output)

    def read(self, name):
        return Result(self.folder / name)

    def figures(self, path):
        """What `show --json` says of one result."""
        (run,) = json.loads(self("show", path, "--json").stdout)
        return run

    def instruction_sets(self):
        name = self.experiment(name="any.toml")
        message = self.refused("run", name, "--instruction-set", "abacus")
        return re.search(r"known: (.+)\)", message)[1].split(", ")

    def trace(self, choices, weights=None, name="trace.h5"):
        """Writes one step and layer, [device, token, choice]; returns the settings that play it."""
        devices, tokens, top_k = np.shape(choices)
        shape = (devices * tokens, 1, top_k)
        weights = None if weights is None else np.reshape(weights, shape)
        write_trace(self.folder / name, np.reshape(choices, shape), weights)
        return {
            "routing.source": "trace",
            "routing.trace": name,
            "routing.top_k": top_k,
            "devices": devices,
            "batch.tokens_per_device": tokens,
        }

    def topology(self, sizes, name="machine.toml"):
        """Writes a topology of switches with these sizes, from the inside out."""
        tiers = [
            f'name = "tier{i}"\nsize = {n}\nbandwidth = "10 GB/s"' for i, n in enumerate(sizes)
        ]
        self.write(name, topology_text(*tiers))
        return name


def topology_text(*tiers):
    """The first tier's own lines begin at line 6."""
    device = '[device]\ncompute = "1 TFLOP/s"\nmemory = "16 GiB"\nmemory_bandwidth = "1 TB/s"\n'
    return device + "".join(f"[[tier]]\n{tier}\n" for tier in tiers)


def write_trace(path, expert_ids, gate_weights=None):
    with h5py.File(path, "w") as file:
        file["expert_ids"] = expert_ids
        if gate_weights is not None:
            file["gate_weights"] = gate_weights


class Result(dict):
    """Every dataset of an HDF5 file by name, the axes' own apart."""

    def __init__(self, path):
        self.path = path

        def keep(name, item):
            if isinstance(item, h5py.Dataset) and not item.is_scale:
                self[name] = item[()]

        with h5py.File(path) as file:
            self.attrs = dict(file.attrs)
            file.visititems(keep)

    def __repr__(self):
        return f"Result({self.path})"

    def first(self, name):
        """Step 0, layer 0, as plain numbers."""
        return self[name][0, 0].tolist()


def assert_equal(got, expected, what=""):
    """Same shape and values. Unlike numpy's own, it fails on NaN and does not broadcast."""
    assert np.array_equal(got, expected), f"{what}\ngot {got}\nexpected {expected}"


def assert_close(got, expected, tolerance=1e-4, what=""):
    """Within the tolerance, relative to the largest expected value. It fails on NaN."""
    assert np.shape(got) == np.shape(expected), what
    error = np.max(np.abs(np.asarray(got, np.float64) - expected))
    assert error <= tolerance * np.max(np.abs(expected)), f"{what}: off by {error}"


def assert_bitwise_equal(
    got, expected, groups=("routing", "traffic", "balance", "execute"), steps=None
):
    """Two results agree on everything in these groups, or on its first so many steps."""
    names = [name for name in expected if name.startswith(groups)]
    assert "routing/kept" in names
    for name in names:
        assert got[name][:steps].tobytes() == expected[name][:steps].tobytes(), name


def assert_says(message, *parts):
    for part in parts:
        assert part in message


def ranks_of(mpirun):
    tasks = Path(f"/proc/{mpirun.pid}/task").glob("*/children")
    return [int(pid) for task in tasks for pid in task.read_text().split()]


def wait_for_steps(process, path, steps):
    """Returns once a running job has finished so many steps."""
    deadline = time.monotonic() + TIMEOUT
    while process.poll() is None and time.monotonic() < deadline:
        if path.exists():
            with h5py.File(path, locking=False) as file:
                if file["steps_done"][()] >= steps:
                    return
        time.sleep(0.01)
    raise AssertionError(f"{path} never had {steps} steps; status {process.returncode}")
