"""Times one layer in plan mode beside numpy, which only samples and counts the same routing."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from driving import TWO_RANKS, parser_for, print_table, write_experiment, write_topology

DEVICES, TOKENS, EXPERTS, TOP_K = 2048, 4096, 2048, 2
ROUNDS = 7


def numpy_seconds() -> float:
    """With replacement, which is less work than distinct experts."""
    weights = 1 / np.arange(1, EXPERTS + 1)
    edges = np.cumsum(weights / weights.sum())
    rng = np.random.default_rng(0)
    start = time.perf_counter()
    for _ in range(DEVICES):
        np.bincount(np.searchsorted(edges, rng.random(TOKENS * TOP_K)), minlength=EXPERTS)
    return time.perf_counter() - start


def timed(*command: object) -> tuple[float, float]:
    """Wall seconds, and the peak bytes of the largest process."""
    start = time.perf_counter()
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - start, 1024.0 * usage.ru_maxrss


def rows(program: Path, folder: Path) -> Iterator[list[str]]:
    large = write_topology(
        folder / "large.toml",
        'name = "node", size = 8, bandwidth = "300 GB/s", private = true',
        'name = "fabric", size = 16384, links = 8, bandwidth = "25 GB/s"',
    )
    experiment = write_experiment(
        folder / "plan.toml",
        {
            "mode": "plan",
            "topology": "dgx-a100",
            "devices": DEVICES,
            "steps": 1,
            "model.experts": EXPERTS,
            "batch.tokens_per_device": TOKENS,
            "routing.source": "zipf",
            "routing.top_k": TOP_K,
        },
    )
    run = [program, "run", experiment, "-o", folder / "plan.h5"]
    bare = [*run, "--set", f"topology={large}", "--set", "record.matrix_steps=[]"]
    tenfold = [*bare, "--set", f"devices={10 * DEVICES}"]
    commands = {
        "dgx-a100": run,
        "dgx-h100": [*run, "--set", "topology=dgx-h100"],
        "tpu-v3-pod": [*run, "--set", "topology=tpu-v3-pod"],
        "dgx-a100, 1 thread": [*run, "--threads", 1],
        "a fat tree, without the matrix": bare,
        "the same with 20,480 devices": tenfold,
        "those on 1 thread": [*tenfold, "--threads", 1],
        "those on 2 ranks of 1 thread": [*TWO_RANKS, *tenfold],
    }
    peer = []
    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    for _ in range(ROUNDS):
        peer.append(numpy_seconds())
        for name, command in commands.items():
            samples[name].append(timed(*command))
            (folder / "plan.h5").unlink()
    yield ["numpy", f"{statistics.median(peer):.2f} s", "", ""]
    for name, found in samples.items():
        seconds = statistics.median(seconds for seconds, _ in found)
        ratio = "" if tenfold[-1] in commands[name] else f"{statistics.median(peer) / seconds:.2f}"
        yield [name, f"{seconds:.2f} s", ratio, f"{max(peak for _, peak in found) / 1e6:.0f} MB"]
    huge = [*bare, "--force", "--set", "devices=131072"]
    for name, command in {
        "131,072 devices in groups of 2,048, once": huge,
        "those as one group with 65,536 experts, once": [
            *huge,
            "--set=model.experts=65536",
            "--set=parallel.expert=131072",
        ],
    }.items():
        seconds, peak = timed(*command)
        yield [name, f"{seconds:.0f} s", "", f"{peak / 1e6:,.0f} MB"]


def main() -> None:
    options = parser_for(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as name:
        heading = ["run", "median time", "numpy / switchyard", "peak memory"]
        print_table(heading, rows(options.program, Path(name)))


if __name__ == "__main__":
    main()
