"""Times what a study spends on its files: `compare`, and the jobs of an array."""

import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from driving import parser_for, print_table, write_experiment

ROUNDS, POINTS, JOBS = 3, 400, 100
PLAN = {"mode": "plan", "topology": "dgx-a100", "routing.source": "zipf", "routing.top_k": 2}
MATRICES: dict[str, object] = {
    "devices": 2048,
    "model.experts": 2048,
    "model.layers": 4,
    "steps": 4,
}
MATRICES |= {"batch.tokens_per_device": 256, "record.matrix_steps": [0, 1, 2, 3]}
STEPS: dict[str, object] = {"devices": 8, "model.experts": 8, "steps": 20_000}
STEPS |= {"batch.tokens_per_device": 8}


def seconds(*command: object, statuses: tuple[int, ...] = (0,)) -> float:
    start = time.perf_counter()
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode not in statuses:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - start


def comparisons(program: Path, folder: Path) -> Iterator[list[str]]:
    for name, settings in (
        ("16 matrices of 2,048 devices", MATRICES),
        ("20,000 steps of 8 devices", STEPS),
    ):
        experiment = write_experiment(folder / "plan.toml", PLAN | settings)
        files = [folder / f"{i}.h5" for i in range(3)]
        run = [
            seconds(program, "run", experiment, "-o", file, "--force", f"--set=seed={seed}")
            for file, seed in zip(files, (0, 0, 1), strict=True)
        ]
        same, other = (
            [seconds(program, "compare", files[0], file, statuses=(0, 1)) for _ in range(ROUNDS)]
            for file in files[1:]
        )
        yield [name, *(f"{statistics.median(times):.2f} s" for times in (run, same, other))]


def array_jobs(program: Path, folder: Path) -> Iterator[list[str]]:
    experiment = write_experiment(folder / "small.toml", PLAN | STEPS | {"steps": 1})
    sweep = [program, "sweep", experiment, "-o", folder / "array"]
    sweep += ["--vary=seed=" + ",".join(map(str, range(POINTS)))]
    times = [seconds(*sweep, f"--shard={job}/{JOBS}") for job in range(JOBS)]
    shutil.rmtree(folder / "array")
    first, last = statistics.median(times[:10]), statistics.median(times[-10:])
    yield [f"{POINTS} in {JOBS}", *(f"{t:.2f} s" for t in (first, last, sum(times)))]


def main() -> None:
    program = parser_for(__doc__).parse_args().program
    with tempfile.TemporaryDirectory() as folder:
        print_table(
            ["result", "its run", "compare with a repeat", "with another seed"],
            comparisons(program, Path(folder)),
        )
        print_table(
            ["points in jobs", "one of the first ten jobs", "of the last ten", "all"],
            array_jobs(program, Path(folder)),
        )


if __name__ == "__main__":
    main()
