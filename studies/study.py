"""Runs the program for a study, and keeps its rows and its page."""

import argparse
import csv
import fcntl
import hashlib
import json
import math
import os
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import tomli
from matplotlib.figure import Figure

HERE = Path(__file__).resolve().parent
TABLES = "## Figures\n"  # a page's own text stands above this line
LEGEND = (
    "Each figure is the mean of the seeds. Round brackets hold the lowest and the highest seed,\n"
    "and square brackets the cost model's [80% range](../docs/reference/cost-model.md#ranges).\n"
)

Settings = Mapping[str, object]
Row = dict[str, Any]

STEP, LOW, HIGH = "modelled_seconds", "modelled_low_seconds", "modelled_high_seconds"


def step_of(run: Row) -> Row:
    """The full model's step with its 80% range, and the drops that come with it."""
    whole = run["modelled_whole"]
    times = {STEP: "step_seconds", LOW: "step_low_seconds", HIGH: "step_high_seconds"}
    return {key: whole[name] for key, name in times.items()} | {
        key: run[key] for key in ("drop_rate", "device_imbalance")
    }


def settings_in(experiment: Path) -> Row:
    """Those that the file gives, by dotted key."""
    found: Row = {}
    for name, value in tomli.loads(experiment.read_text()).items():
        is_table = isinstance(value, dict)
        found |= {f"{name}.{k}": v for k, v in value.items()} if is_table else {name: value}
    return found


def as_options(settings: Settings) -> list[str]:
    spelt = {k: str(v).lower() if isinstance(v, bool) else v for k, v in settings.items()}
    return [f"--set={key}={value}" for key, value in spelt.items()]


def replay(trace: object) -> dict[str, object]:
    """Settings that fill each device with documents drawn from a trace."""
    return {"routing.source": "trace", "routing.trace": trace, "routing.resample": True}


@contextmanager
def locked(place: Path) -> Iterator[None]:
    """Whoever wants the same work, in any study, waits until it is done."""
    with place.with_suffix(".lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


class Study:
    """Work that is finished is not done again, so a study can be stopped and continued."""

    def __init__(self, name: str, description: str | None) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--program", type=Path, default="build/switchyard")
        parser.add_argument("--corpus", type=Path, default="out/corpus-1024.h5")
        parser.add_argument("--inputs", type=Path, default="out", help="has text/ and granite/")
        parser.add_argument("--runs", type=Path, default="out/studies", help="for its runs")
        parser.add_argument("--results", type=Path, default="results", help="for its page")
        parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
        parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
        parser.add_argument("--only", nargs="+", metavar="PART", help="keep the other parts' rows")
        parser.add_argument("--set", action="append", default=[], help="KEY=VALUE, for its runs")
        parser.add_argument("--redraw", action="store_true", help="from its CSV; run nothing")
        self.name, self.options = name, parser.parse_args()
        self.changes = dict(change.split("=", 1) for change in self.options.set)
        self.seeds: list[int] = self.options.seeds
        if "seed" in self.changes:
            self.seeds = [int(self.changes.pop("seed"))]
        self.shown: dict[Path, Row] = {}
        for folder in (self.options.results, self.options.runs):
            folder.mkdir(parents=True, exist_ok=True)

    def call(self, *arguments: object, launcher: Sequence[object] = ()) -> str:
        words = [str(word) for word in (*launcher, self.options.program, *arguments)]
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise SystemExit(f"{' '.join(words)}\n{done.stderr}")
        return done.stdout

    def place_for(self, *work: object) -> Path:
        """The same work has the same place, in whichever study."""
        digest = hashlib.sha256(json.dumps(work, default=str, sort_keys=True).encode()).hexdigest()
        return Path(self.options.runs, digest[:16])

    def kept(self, suffix: str, write: Callable[[Path], object], *work: object) -> Path:
        """The file that `write` makes, once."""
        path = self.place_for(*work).with_suffix(suffix)
        with locked(path):
            if not path.exists():
                unfinished = path.with_suffix(".unfinished" + suffix)
                unfinished.unlink(missing_ok=True)
                write(unfinished)
                unfinished.rename(path)
        return path

    def made(self, suffix: str, *arguments: object) -> Path:
        """The file that a command writes."""
        return self.kept(suffix, lambda path: self.call(*arguments, "-o", path), *arguments)

    def answer(self, *arguments: object) -> Any:
        """What a command prints with --json."""
        words = (*arguments, "--json", "--threads=1")
        path = self.kept(".json", lambda path: path.write_text(self.call(*words)), *words)
        return json.loads(path.read_text())

    def run(self, experiment: str, settings: Settings, launcher: Sequence[object] = ()) -> Row:
        """What `show --json` says of one run of an experiment in this folder."""
        settings = {**settings, **self.changes}
        folder = self.place_for(experiment, settings, launcher)
        file, sets = HERE / f"{experiment}.toml", as_options(settings)
        with locked(folder):
            if folder not in self.shown:
                self.call("sweep", file, "-o", folder, "--threads=1", *sets, launcher=launcher)
                (self.shown[folder],) = json.loads(self.call("show", folder, "--json"))
        return self.shown[folder]

    def plan(self, seed: int, *settings: Settings) -> Row:
        """One step of plan.toml. Later settings override earlier ones."""
        merged = {key: value for some in settings for key, value in some.items()}
        return self.run("plan", {"seed": seed} | merged)

    def trace_of(self, run: Row) -> Path:
        return self.made(".h5", "export", run["file"], "--as", "trace")

    def each(self, work: Callable[..., Row], **axes: Iterable[Any]) -> list[Row]:
        """A row for each combination of the axes and each seed. `work` takes them by name."""
        axes = {"seed": self.seeds, **axes}
        points = [dict(zip(axes, one, strict=True)) for one in product(*axes.values())]
        pool = ThreadPoolExecutor(self.options.jobs)
        try:
            return list(pool.map(lambda point: point | work(**point), points))
        finally:
            pool.shutdown(cancel_futures=True)

    def path(self, suffix: str) -> Path:
        return Path(self.options.results, self.name + suffix)

    def read(self) -> list[Row]:
        def typed(cell: str) -> Any:
            try:
                return math.inf if cell == "inf" else json.loads(cell)
            except ValueError:
                return cell

        with self.path(".csv").open(newline="") as file:
            return [{k: typed(v) for k, v in row.items() if v} for row in csv.DictReader(file)]

    def write(self, rows: Sequence[Row]) -> None:
        with self.path(".csv").open("w", newline="") as file:
            writer = csv.DictWriter(
                file, list({key: 0 for row in rows for key in row}), lineterminator="\n"
            )
            writer.writeheader()
            for row in rows:
                writer.writerow(
                    {k: f"{v:.6g}" if isinstance(v, float) else v for k, v in row.items()}
                )


def conduct(
    name: str,
    description: str | None,
    parts: Mapping[str, Callable[[Study], list[Row]]],
    tables: Callable[[list[Row]], Iterable[str]],
    draw: Callable[[list[Row]], Figure],
) -> None:
    """Measures each part, and writes the CSV, the figure and the page's tables."""
    study = Study(name, description)
    wanted = study.options.only or parts
    if unknown := set(wanted) - set(parts):
        raise SystemExit(f"{name} has no part {min(unknown)}; it has {', '.join(parts)}")
    if not study.options.redraw:
        earlier = study.read() if study.options.only and study.path(".csv").exists() else []
        rows = []
        for part, measure in parts.items():
            if part in wanted:
                print(f"{name}: {part}", flush=True)
                rows += [{"part": part} | row for row in measure(study)]
            else:
                rows += [row for row in earlier if row["part"] == part]
        study.write(rows)
    rows, page = study.read(), study.path(".md")
    if missing := [part for part in parts if all(row["part"] != part for row in rows)]:
        print(f"The rows are in {study.path('.csv')}. The page needs {', '.join(missing)} too.")
        return
    draw(rows).savefig(study.path(".png"), dpi=110, metadata={"Software": None})
    above = page.read_text().partition(TABLES)[0] if page.exists() else ""
    text = "\n".join([LEGEND, *tables(rows)])
    page.write_text(f"{above}{TABLES}\n{text}")
    print(f"{text}\nThe page is {page}.")
