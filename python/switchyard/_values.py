"""Experiments, results and predictions as values, computed in this process."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import tomli

from switchyard._driving import Settings, as_toml, dotted
from switchyard._library import call
from switchyard._program import Error


@dataclass(frozen=True)
class Experiment:
    name: str
    changes: Mapping[str, str]
    settings: Mapping[str, Any]
    """By dotted key: all that have a value, defaults included."""
    notes: list[str]


@dataclass(frozen=True)
class ModelledTime:
    """With the range that should hold 80% of measurements."""

    seconds: float
    low_seconds: float
    high_seconds: float


@dataclass(frozen=True)
class Simulation:
    """Means a step. The first two times are of the MoE layers, the rest of the full model."""

    drop_rate: float
    modelled_step_seconds: float
    modelled_part_seconds: Mapping[str, float]
    modelled_whole_step: ModelledTime
    modelled_tokens_per_second: float
    modelled_memory_bytes: float
    notes: list[str]


@dataclass(frozen=True)
class Result:
    """`switchyard.open` gives its datasets."""

    settings: Mapping[str, Any]
    figures: Mapping[str, float]
    """The numbers of `show --json`, with dots between the names."""
    notes: list[str]


def typed(settings: Mapping[str, str]) -> dict[str, Any]:
    def value(text: str) -> Any:
        try:
            return tomli.loads(f"value = {text}")["value"]
        except tomli.TOMLDecodeError:
            return text

    return {key: value(text) for key, text in settings.items()}


def with_nan(numbers: Mapping[str, Any]) -> dict[str, Any]:
    return {name: math.nan if value is None else value for name, value in numbers.items()}


def load_experiment(name: str | os.PathLike[str], settings: Settings | None = None) -> Experiment:
    """A file, a result to repeat, or a shipped name. `settings` override it."""
    changes = {key: as_toml(value) for key, value in dotted(settings or {})}
    found = call("load_experiment", name=os.fspath(name), changes=changes)
    return Experiment(os.fspath(name), changes, typed(found["settings"]), found["notes"])


def simulate(experiment: Experiment) -> Simulation:
    """Routes, admits, plans and costs every step, as `mode = "plan"` does, and writes nothing."""
    if not isinstance(experiment, Experiment):
        raise Error("simulate needs an experiment from load_experiment")
    found = with_nan(call("simulate", name=experiment.name, changes=experiment.changes))
    whole = ModelledTime(**with_nan(found.pop("modelled_whole_step")))
    return Simulation(modelled_whole_step=whole, **found)


def read_result(path: str | os.PathLike[str]) -> Result:
    found = call("read_result", path=os.fspath(path))
    return Result(typed(found["settings"]), found["figures"], found["notes"])


def predict_exchange(
    topology: str | os.PathLike[str], matrix: npt.ArrayLike, library: str | os.PathLike[str] = ""
) -> ModelledTime:
    """Of an all-to-all among the first devices. `matrix` is bytes, [source, destination]."""
    sent = np.asarray(matrix, np.float64)
    if sent.ndim != 2 or not np.all((sent >= 0) & (sent <= 1e18)):
        raise Error("predict_exchange: the matrix needs two axes, and bytes from 0 to 1e18")
    rows = np.rint(sent).astype(np.int64).tolist()
    found = call(
        "predict_exchange", topology=os.fspath(topology), bytes=rows, library=os.fspath(library)
    )
    return ModelledTime(**with_nan(found))
