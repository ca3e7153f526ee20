"""Results as labelled arrays."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from switchyard._netcdf import Results
from switchyard._program import Error
from switchyard._runs import CHECKPOINT, TRAINED, Run, Source, differing_keys, order, runs_of

LONG_AXES = {"device", "source", "token", "trace_token", "d", "ff", "position", "rank", "character"}
MODELLED_AXES = {name: f"modelled_{name}" for name in ("phase", "span_step", "phase_span")}
STEP_AXES = {"step", "matrix_step", "placement_step", "span_step", "modelled_span_step"}
RENAMED = {"modelled": MODELLED_AXES, "trace": {"token": "trace_token"}}
MOST_VALUES = 2**28


def figures_of(run: Run) -> dict[str, Any]:
    """The numbers of `show --json`; one inside an object is named as in `show --csv`."""
    flat: dict[str, Any] = {}
    for key, value in run.figures.items():
        if key not in ("settings", "trained"):
            inner = value.items() if isinstance(value, dict) else [(None, value)]
            flat |= {f"{key}.{name}" if name else key: item for name, item in inner}
    numbers = {k: v for k, v in flat.items() if isinstance(v, int | float | None)}
    numbers.pop("checkpoint", None)
    return {key: math.nan if value is None else value for key, value in numbers.items()}


def groups_of(run: Run) -> list[str]:
    with run.opened() as file:
        names = [name for name in file if name != "inputs" and isinstance(file[name], h5py.Group)]
    left_out = {"validation": not run.finished, "tensors": run.steps == 0}
    return [name for name in names if not left_out.get(name)]


def dataset_of(run: Run) -> xr.Dataset:
    variables: dict[Any, Any] = {}
    for group in groups_of(run):
        part = xr.open_dataset(run.path, group=group, engine="h5netcdf", decode_cf=False)
        part = part.rename({k: v for k, v in RENAMED.get(group, {}).items() if k in part.dims})
        for axis in STEP_AXES & set(part.dims):
            part = part.isel({axis: slice(int((part[axis] < run.steps).sum()))})
        variables |= {f"{group}/{name}": array for name, array in part.data_vars.items()}
    for name, array in variables.items():
        if array.dims[-1:] == ("rank",) and array.dtype.kind == "i" and (array < 0).any():
            variables[name] = array.where(array >= 0)  # a resumed run had fewer ranks
    data = xr.Dataset(variables | figures_of(run), attrs=run.attrs | {"settings": run.settings})
    return data.assign_coords(file=str(run.path.resolve()))


def open(result: str | os.PathLike[str]) -> xr.Dataset:
    """A result's finished steps, read when they are used.

    Datasets have their names in the file, such as "routing/demand"; the figures of `show`, such as
    "drop_rate", are beside them, and `attrs["settings"]` has the settings by key.
    """
    if Path(result).is_dir():
        raise Error(f"{result} is a folder; open it with open_sweep")
    data = dataset_of(runs_of(result)[0])
    return Results(data.data_vars, data.coords, data.attrs)


def part_of(run: Run, datasets: list[str] | None) -> xr.Dataset:
    if datasets == []:
        return xr.Dataset(figures_of(run))
    whole = dataset_of(run)
    if datasets is None:
        datasets = [str(n) for n, array in whole.items() if not LONG_AXES & set(array.dims)]
    return whole[[name for name in whole if name in datasets or "/" not in str(name)]].drop_vars(
        "file"
    )


def axis_of(values: list[Any]) -> Any:
    mixed = len({isinstance(value, str) for value in values}) > 1
    return np.array(values, object if mixed else None)


def open_sweep(folder: Source, datasets: Iterable[str] | None = None) -> xr.Dataset:
    """The results in a folder, with an axis for each setting that was varied, named by its key.

    It has the figures of `show` and the named `datasets`: by default all but those by device, rank
    or token. What a run lacks, or a combination that did not run, is NaN. The settings in which
    checkpoints were trained differently label their axis, as "trained.KEY".
    """
    datasets = [datasets] if isinstance(datasets, str) else datasets
    runs, wanted = runs_of(folder), None if datasets is None else list(datasets)
    trained = [key for key in differing_keys(runs) if key.startswith(TRAINED)]
    keys = [key for key in differing_keys(runs) if key not in trained]
    axes = {key: sorted({run.value(key) for run in runs}, key=order) for key in keys}
    places: dict[tuple[int, ...], Run] = {}
    for run in runs:
        other = places.setdefault(tuple(axes[key].index(run.value(key)) for key in keys), run)
        if other is not run:
            raise Error(f"{other.path} and {run.path} have the same settings; open one of them")
    parts = [part_of(run, wanted) for run in runs]
    if missing := [name for name in wanted or [] if not any(name in part for part in parts)]:
        raise Error(f"no result has {', '.join(missing)}")
    shape = [len(values) for values in axes.values()]
    if math.prod(shape) * max(part.nbytes // 8 for part in parts) > MOST_VALUES:
        raise Error(f"{' × '.join(map(str, shape))} runs would not fit; name fewer `datasets`")

    # A run that lacks a dataset, as an unfinished one lacks validation, also lacks its axes.
    labels = {axis: part[axis] for part in parts for axis in part.coords}
    parts = [
        part.assign_coords({axis: labels[axis] for axis in labels.keys() - part.coords.keys()})
        for part in parts
    ]
    joined = xr.concat(parts, "run", data_vars="all", join="outer", combine_attrs="drop_conflicts")
    joined = joined.assign_coords(
        file=("run", np.array([str(r.path.resolve()) for r in runs], object))
    )
    # Each place of the grid takes its run, or the NaN of one that is not there.
    numbers = np.full(shape, -1)
    for number, place in enumerate(places):
        numbers[place] = number
    joined = joined.assign_coords(run=range(len(runs))).reindex(run=np.unique(numbers))
    grid = joined.sel(run=xr.DataArray(numbers, dims=keys)).drop_vars("run")
    grid = grid.assign_coords({key: axis_of(values) for key, values in axes.items()})
    by_checkpoint = {run.value(CHECKPOINT): run for run in runs}
    for key in trained if CHECKPOINT in axes else []:
        values = [by_checkpoint[checkpoint].value(key) for checkpoint in axes[CHECKPOINT]]
        grid = grid.assign_coords({key: (CHECKPOINT, axis_of(values))})
    first = runs[0].settings
    shared = {k: v for k, v in first.items() if all(r.settings[k] == v for r in runs)}
    return Results(grid.data_vars, grid.coords, {"settings": shared})
