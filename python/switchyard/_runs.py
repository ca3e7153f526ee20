"""Results with their figures, and which of them differ only in their seed."""

import json
import math
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tomli
import xarray as xr

from switchyard._program import Error, call

# Begins the keys that a run's checkpoint was trained with.
TRAINED = "trained."
CHECKPOINT = "routing.checkpoint"
SEEDS = ("seed", TRAINED + "seed")
CODE_HASH = "routing.code_hash"
# The attribute that tells what the file of each key held.
PATHS = {
    "topology": "topology",
    "model.config": "config_xxh128",
    "batch.corpus": "corpus_xxh128",
    "routing.trace": "trace_xxh128",
    "routing.checkpoint": "checkpoint_xxh128",
    "placement.file": "placement_xxh128",
    "train.init": "init_xxh128",
    "exchange.library": "library_xxh128",
}
# In labels, for the keys whose last word alone would mislead.
SHORT_NAMES = {"parallel.expert": "EP", "parallel.tensor": "TP", "parallel.pipeline": "PP"}
SHORT_NAMES |= {"parallel.context": "CP", "placement.policy": "placement"}
SHORT_NAMES |= {"placement.file": "placement file", "routing.source": "routing"}


class Run:
    """One result: `figures` is what `show --json` says of it."""

    def __init__(self, figures: dict[str, Any]) -> None:
        self.figures, self.settings = figures, figures["settings"]
        self.path, self.steps = Path(figures["file"]), int(figures["steps_done"])
        with self.opened() as file:
            self.attrs = dict(file.attrs)
        self.given = set(self.attrs["given_settings"].split())
        trained = {TRAINED + key: value for key, value in figures.get("trained", {}).items()}
        self.settings, self.given = self.settings | trained, self.given | set(trained)
        self.editions: dict[str, int] = {}

    def opened(self) -> Any:
        return h5py.File(self.path)

    def has(self, dataset: str) -> bool:
        with self.opened() as file:
            return self.steps > 0 and dataset in file

    def read(self, dataset: str, *at: Any) -> Any:
        """The finished steps of a dataset whose first axis is the step."""
        with self.opened() as file:
            return file[dataset][(slice(self.steps), *at)]

    def labels(self, axis: str) -> list[str]:
        with self.opened() as file:
            return list(file[axis].asstr())

    def number(self, key: str) -> float:
        value = self.figures.get(key)
        return math.nan if value is None else float(value)

    def value(self, key: str) -> Any:
        """A setting, in a form that can label an axis."""
        value = self.settings.get(key)
        if value is None and key.startswith(TRAINED) and "trained" in self.figures:
            return "default"
        if key in self.editions:
            return f"{value} (version {self.editions[key]})"
        return json.dumps(value) if isinstance(value, list) else "none" if value is None else value

    @property
    def finished(self) -> bool:
        validated = "validation_domain_loss" not in self.figures or self.figures["domain_bits"]
        return bool(self.steps == self.settings["steps"] and validated)

    @property
    def state(self) -> str:
        if self.figures.get("diverged"):
            return "diverged"
        return "finished" if self.finished else "unfinished"

    @property
    def machine(self) -> str:
        """What its measured times depend on."""
        ranks, threads = self.figures["ranks"], self.figures["threads"]
        kind = self.attrs.get("gpu") or self.attrs["instruction_set"]
        return f"{ranks} rank{'s' * (ranks > 1)} × {threads} thread{'s' * (threads > 1)}, {kind}"

    @property
    def task(self) -> tuple[object, ...]:
        """Validation losses can be compared only where this is the same."""
        keys = "model.architecture batch.noise_density batch.mean_span train.validation_tokens"
        if "trained" in self.figures:
            return self.attrs["trained_corpus"], *map(self.figures["trained"].get, keys.split())
        return self.attrs["corpus_xxh128"], *(self.settings[key] for key in keys.split())

    @property
    def validation_loss(self) -> float:
        """Its own, or the one that its checkpoint's training found; or else NaN."""
        return self.number("trained_" * ("trained" in self.figures) + "validation_loss")

    @property
    def model_seed(self) -> object:
        """The seed that its weights come from."""
        return self.value(TRAINED * ("trained" in self.figures) + "seed")

    @property
    def node_size(self) -> int:
        return int(np.prod(tomli.loads(self.attrs["topology"])["tier"][0]["size"]))


Source = str | os.PathLike[str] | xr.Dataset | xr.DataArray | Run | Iterable[Any]


def is_result(path: Path) -> bool:
    """A file that cannot be opened counts as one, so that the program says what is wrong."""
    try:
        with h5py.File(path) as file:
            return bool(file.attrs.get("format") == "switchyard-result")
    except OSError:
        return True


def files_of(path: Path, deep: bool) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [file for file in sorted(path.glob("**/*.h5" if deep else "*.h5")) if is_result(file)]
    if not found:
        raise Error(f"{path}: holds no results (.h5 files from `run` or `sweep`)")
    return found


def items_of(source: Source, deep: bool) -> Iterator[Path | Run]:
    if isinstance(source, Run):
        yield source
    elif isinstance(source, xr.Dataset | xr.DataArray):
        yield from (Path(file) for file in np.ravel(source["file"]) if isinstance(file, str))
    elif isinstance(source, str | os.PathLike):
        yield from files_of(Path(source), deep)
    else:
        others: Iterable[Any] = source
        for item in others:
            yield from items_of(item, deep)


def number_editions(runs: list[Run]) -> None:
    """Tells apart runs whose inputs had one path but other contents."""
    for key, attribute in PATHS.items():
        seen: dict[str, list[object]] = {}
        readers = [run for run in runs if attribute in run.attrs]
        for run in readers:
            contents = seen.setdefault(run.settings[key], [])
            contents += [run.attrs[attribute]] * (run.attrs[attribute] not in contents)
        for run in readers:
            if len(contents := seen[run.settings[key]]) > 1:
                run.editions[key] = contents.index(run.attrs[attribute]) + 1
                run.given.add(key)


def align_settings(runs: list[Run]) -> None:
    """Gives all runs the keys of each one's routers and checkpoint, and tells apart an edited
    router's."""
    optional = ("router.", TRAINED)
    keys = sorted({key for run in runs for key in run.settings if key.startswith(optional)})
    sources: dict[tuple[Any, ...], set[str]] = {}
    for run in runs:
        run.settings = run.settings | {key: run.settings.get(key) for key in keys}
        names = run.value("routing.rule"), run.value("balance.custom")
        sources.setdefault(names, set()).add(run.value(CODE_HASH))
    if any(len(hashes) > 1 for hashes in sources.values()):
        for run in runs:
            run.given.add(CODE_HASH)


def runs_of(source: Source, deep: bool = False) -> list[Run]:
    """From files, folders, or what `open` and `open_sweep` give, or a selection of that."""
    items = list(items_of(source, deep))
    runs = [item for item in items if isinstance(item, Run)]
    files = list({item.resolve(): item for item in items if isinstance(item, Path)}.values())
    for first in range(0, len(files), 500):
        runs += map(Run, json.loads(call("show", "--json", "--", *files[first : first + 500])))
    if files:
        number_editions(runs)
        align_settings(runs)
    return runs


def order(value: Any) -> tuple[bool, Any]:
    """Numbers as numbers, and then words."""
    return isinstance(value, str), value


def differing_keys(runs: list[Run]) -> list[str]:
    """Those that a user set, here or in a checkpoint's training, and that differ between runs."""
    given = set().union(*(run.given for run in runs))
    keys = [key for key in runs[0].settings if key in given]
    return [key for key in keys if len({order(run.value(key)) for run in runs}) > 1]


def swept_keys(runs: list[Run]) -> list[str]:
    """The same, with checkpoints known by their training if that tells them apart, and else by
    their names."""
    keys = differing_keys(runs)
    trained = [key for key in keys if key.startswith(TRAINED)]
    trainings = {tuple(run.value(key) for key in trained) for run in runs}
    known = all("trained" in run.figures for run in runs)
    if known and len(trainings) == len({run.value(CHECKPOINT) for run in runs}):
        return trained + [key for key in keys if key != CHECKPOINT and key not in trained]
    return [key for key in keys if key not in trained]


def label_of(runs: list[Run], keys: list[str], whole: bool = False) -> Callable[[Run], str]:
    """Names a run by those keys: `whole`, or as briefly as tells them and their values apart."""

    def tail(key: str) -> str:
        return SHORT_NAMES.get(key.removeprefix(TRAINED), key.rpartition(".")[2])

    tails = list(map(tail, keys))
    names = [
        f"{key} =" if whole else t if tails.count(t) == 1 else key
        for key, t in zip(keys, tails, strict=True)
    ]

    def short(key: str, value: Any) -> str:
        if key.removeprefix(TRAINED) not in PATHS:
            return f"{value:g}" if isinstance(value, float) else str(value)
        alike = {run.value(key) for run in runs if Path(run.value(key)).name == Path(value).name}
        return Path(value).name if len(alike) == 1 else str(value)

    def words(run: Run, key: str, name: str) -> str:
        reads_file = PATHS["placement.file"] in run.attrs
        if key == "placement.file" and not reads_file:
            return ""
        if key == "placement.policy" and reads_file and "placement.file" in keys:
            return ""
        value = short(key, run.value(key))
        return value if value == "dropless" and name == "factor" else f"{name} {value}"

    return lambda run: ", ".join(filter(None, map(words, [run] * len(keys), keys, names)))


@dataclass
class Point:
    """Runs that differ at most in their seed, and ended alike."""

    label: str
    runs: list[Run]
    name: str = ""  # the label with whole keys, for sentences

    def spread(self, of: str | Callable[[Run], float]) -> tuple[float, float, float]:
        """The mean, the lowest and the highest."""
        values = [run.number(of) if isinstance(of, str) else of(run) for run in self.runs]
        return float(np.mean(values)), float(np.min(values)), float(np.max(values))

    def mean(self, of: str | Callable[[Run], float]) -> float:
        return self.spread(of)[0]

    def modelled_step(self) -> tuple[float, float, float]:
        """The mean, and the ends of its 80% range over all seeds. Old results have only those."""
        mean, low, high = self.spread("modelled_step_seconds")
        lowest = self.spread("modelled_step_low_seconds")[1]
        highest = self.spread("modelled_step_high_seconds")[2]
        return mean, float(np.fmin(low, lowest)), float(np.fmax(high, highest))


def points_of(runs: list[Run], apart_from: Iterable[str] = (), timed: bool = False) -> list[Point]:
    """In the order of their settings. Runs that differ only in `apart_from` are one point too.

    One that stopped early is never joined with one that finished; nor, if `timed`, with one that
    ran on other ranks.
    """
    keys = [key for key in swept_keys(runs) if key not in (*SEEDS, *apart_from)] if runs else []
    states = len({run.state for run in runs}) > 1
    machines = timed and len({run.machine for run in runs}) > 1
    namers = label_of(runs, keys), label_of(runs, keys, whole=True)
    points: dict[tuple[Any, ...], Point] = {}
    for run in runs:
        marks = [run.state] * (states and run.state != "finished") + [run.machine] * machines
        place = (*(order(run.value(key)) for key in keys), *marks)
        label, name = (", ".join(filter(None, [namer(run), *marks])) for namer in namers)
        points.setdefault(place, Point(label, [], name)).runs.append(run)
    return [points[place] for place in sorted(points)]


def families_of(runs: list[Run], most: int = 5) -> list[list[Run]]:
    """Runs belong together if a chain joins them whose links differ in at most so many keys.
    Sweeps over different keys answer different questions, and stay apart."""
    folders: dict[Path, list[Run]] = {}
    for run in runs:
        folders.setdefault(run.path.parent, []).append(run)
    axes = {
        folder: set(swept_keys(own)) - set(SEEDS) if (folder / "summary.csv").exists() else set()
        for folder, own in folders.items()
    }

    def near(a: Run, b: Run) -> bool:
        ours, theirs = axes[a.path.parent], axes[b.path.parent]
        if ours and theirs and ours != theirs:
            return False
        keys = [key for key in a.given | b.given if not key.startswith(TRAINED)]
        apart = sum(a.settings[key] != b.settings[key] for key in keys)
        return bool(a.settings["mode"] == b.settings["mode"] and apart <= most)

    families: list[list[Run]] = []
    for run in runs:
        linked = [f for f in families if any(near(run, other) for other in reversed(f))]
        families = [f for f in families if not any(f is one for one in linked)]
        families.append([*(other for family in linked for other in family), run])
    return families
