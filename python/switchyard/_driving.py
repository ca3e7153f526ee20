"""Runs experiments from Python."""

import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import xarray as xr

from switchyard import _library, _own_routers
from switchyard._datasets import open, open_sweep
from switchyard._program import Error, call, program

Settings = Mapping[str, Any]
Experiment = str | os.PathLike[str] | Settings


def as_toml(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{as_toml(k)} = {as_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple | range):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=os.fspath)


def dotted(settings: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


@contextmanager
def arguments(experiment: Experiment, settings: Settings | None) -> Iterator[list[str]]:
    """Settings go by --set, so that their paths count from the working folder."""
    given = dict(dotted(experiment if isinstance(experiment, Mapping) else {}))
    words = [f"--set={k}={as_toml(v)}" for k, v in (given | dict(dotted(settings or {}))).items()]
    if not isinstance(experiment, Mapping):
        yield [*words, "--", os.fspath(experiment)]
        return
    with tempfile.TemporaryDirectory() as folder:
        empty = Path(folder, "experiment.toml")
        empty.touch()
        yield [*words, str(empty)]


def run_here(words: Sequence[str], prints_errors: bool) -> Any:
    script = [sys.executable, os.path.abspath(sys.argv[0])]
    return _library.call("run_program", words=words, program=script, prints_errors=prints_errors)


def command(words: Sequence[str], ranks: int, mpirun: Sequence[str], talk: bool) -> None:
    """Routers of your own live in this process, so with any it runs here."""
    if not _own_routers.added:
        call(*words, launcher=[*mpirun, "-n", str(ranks)] if ranks != 1 else [], talk=talk)
    elif ranks != 1:
        raise Error(
            f"with a router of your own, leave out ranks: use mpirun -n {ranks} python SCRIPT"
        )
    elif (done := run_here(words, prints_errors=False))["status"] != 0:
        raise Error(done["message"] or f"the status was {done['status']}")


def main(words: Sequence[str] | None = None) -> NoReturn:
    """Makes this script the `switchyard` program, with the routers that it adds."""
    words = list(sys.argv[1:] if words is None else words)
    if words[:1] == ["report"]:  # it needs no router, and replaces its process
        os.execve(
            program(), [program(), *words], {"SWITCHYARD_PYTHON": sys.executable, **os.environ}
        )
    sys.exit(run_here(words, prints_errors=True)["status"])


def run(
    experiment: Experiment,
    output: str | os.PathLike[str],
    settings: Settings | None = None,
    *,
    ranks: int = 1,
    mpirun: Sequence[str] = ("mpirun",),
    resume: bool = False,
    force: bool = False,
) -> xr.Dataset:
    """Runs an experiment, and opens its result.

    `experiment` is a file, a shipped name, or settings by their keys; `settings` override it.
    """
    flags = [f"--output={os.fspath(output)}", *["--resume"] * resume, *["--force"] * force]
    with arguments(experiment, settings) as words:
        command(["run", *flags, *words], ranks, mpirun, talk=True)
    return open(output)


def sweep(
    experiment: Experiment,
    output: str | os.PathLike[str],
    settings: Settings | None = None,
    *,
    vary: Mapping[str, Iterable[Any]] | None = None,
    ranks: int = 1,
    mpirun: Sequence[str] = ("mpirun",),
    force: bool = False,
) -> xr.Dataset:
    """Runs what is missing of a sweep, and opens the folder. `vary` has values by key."""
    flags = [f"--output={os.fspath(output)}", *["--force"] * force]
    for key, values in dotted(vary or {}):
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise Error(f"vary: {key} needs a list of values, as in [{values!r}]")
        flags.append(f"--vary={key}={','.join(map(as_toml, values))}")
    with arguments(experiment, settings) as words:
        command(["sweep", *flags, *words], ranks, mpirun, talk=False)
    return open_sweep(output)
