"""Routers written in Python: adding one, calling it, and checking what it returns."""

import hashlib
import inspect
import linecache
import marshal
import numbers
import threading
import traceback
from collections.abc import Callable, Mapping
from ctypes import c_void_p, cast
from typing import Any, TypeVar

import numpy as np

from switchyard._batch import DTYPES, Array, Batch, Step, array_of
from switchyard._library import Callback, RawInput, call, library
from switchyard._program import Error

FUNCTIONS = ("adjust", "select", "loss", "start", "count", "update")
SCOPES = ("device", "node", "global")
TOLERANCE = 0.01

Class = TypeVar("Class", bound=type)
added: list["Bridge"] = []  # their callbacks must live as long as the library


class BadOutput(Exception):
    pass


def shaped(value: Any, shape: tuple[int, ...], what: str, dtype: str) -> Array:
    array = np.asarray(value)
    if array.shape != shape or array.dtype.kind not in "fiub":
        raise BadOutput(f"{what} must be numbers of the shape {shape}, but {described(value)}")
    return array.astype(dtype)


def described(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"it is {value.dtype} of the shape {value.shape}"
    if isinstance(value, list | tuple):
        return f"it is a {type(value).__name__} of length {len(value)}"
    return "it is None" if value is None else f"it is a {type(value).__name__}"


def choices_of(value: Any, batch: Batch, scores: Array) -> Array:
    """From a mask, from expert ids with −1 for none, or from either with weights."""
    picks, weights = value if isinstance(value, tuple) and len(value) == 2 else (value, None)
    array = np.asarray(picks)
    if array.dtype == bool and array.shape == scores.shape:
        tokens, columns = np.nonzero(array)
        best_first = np.argsort(-scores[tokens, columns], kind="stable")
        tokens, columns = tokens[best_first], columns[best_first]
        experts = columns
    elif array.dtype.kind in "iu" and array.ndim in (1, 2) and len(array) == batch.tokens:
        tokens, columns = np.nonzero(array.reshape(batch.tokens, -1) != -1)
        experts = array.reshape(batch.tokens, -1)[tokens, columns]
    else:
        raise BadOutput(
            f"its answer must be integer expert ids of the shape ({batch.tokens}, any), or a bool "
            f"mask of the shape {scores.shape}, but {described(picks)}"
        )
    choices = np.empty(len(tokens), DTYPES["choices"])
    choices["f0"], choices["f1"], choices["f2"] = tokens, experts, np.nan
    if not np.array_equal(choices["f1"], experts):
        raise BadOutput(f"an expert id is far outside 0 to {batch.experts - 1}")
    if weights is not None:
        if np.asarray(weights).dtype.kind in "iu":
            raise BadOutput(
                "a pair means ids and weights, but its weights are integers; make them floats, or "
                "give each token two experts with np.stack(pair, axis=1)"
            )
        given = shaped(weights, array.shape, "its weights", "f4").reshape(batch.tokens, -1)
        choices["f2"] = given[tokens, columns]
        if np.isnan(choices["f2"]).any():
            raise BadOutput("a weight is NaN")
    return choices


def source_of(kind: type) -> str:
    """The file or the notebook's cell that defines its methods; failing that, their bytecode."""
    texts: dict[str, None] = {}
    for name in FUNCTIONS:
        if code := hasattr(kind, name) and getattr(
            inspect.unwrap(getattr(kind, name)), "__code__", None
        ):
            lines = "".join(linecache.getlines(code.co_filename))
            texts[lines or hashlib.sha256(marshal.dumps(code)).hexdigest()] = None
    return "".join(texts) or kind.__qualname__


class Bridge:
    """One router, as the library calls it."""

    def __init__(self, name: str, kind: type) -> None:
        self.router = kind()
        settings = dict(getattr(self.router, "settings", {}))
        scope = getattr(self.router, "scope", "global")
        if scope not in SCOPES:
            raise Error(f'the router "{name}" has the scope {scope!r}; use {", ".join(SCOPES)}')
        for key, value in settings.items():
            if not isinstance(value, numbers.Real):
                raise Error(f'the setting "{key}" of the router "{name}" must be a number')
        self.names = sorted(settings)
        self.shape: tuple[int, ...] | None = None  # of the state, if `start` gives it one
        self.lock = threading.Lock()
        self.callback = Callback(self.answer)
        self.request = {
            "name": name,
            "source": source_of(kind),
            "settings": {key: float(value) for key, value in settings.items()},
            "scope": SCOPES.index(scope),
            "state_is_bias": bool(getattr(self.router, "state_is_bias", False)),
            "functions": [name for name in FUNCTIONS if hasattr(self.router, name)],
            "callback": cast(self.callback, c_void_p).value,
        }

    def answer(self, name: bytes, raw: Any, reply: int) -> int:
        try:
            with self.lock:
                status, data = 0, self.output(name.decode(), raw.contents).tobytes()
        except BadOutput as error:
            status, data = 1, str(error).encode()
        except BaseException as error:  # whatever passed this frame would be lost in ctypes
            frames = error.__traceback__
            while frames and frames.tb_next and frames.tb_frame.f_code.co_filename == __file__:
                frames = frames.tb_next
            lines = traceback.format_exception(type(error), error, frames, limit=-20)
            status, data = 2, "".join(lines).encode(errors="replace")
        library().switchyard_reply(reply, data, len(data))
        return status

    def output(self, name: str, raw: RawInput) -> Array:
        function = getattr(self.router, name)
        if name == "start":
            settings = dict(zip(self.names, array_of(raw, "settings").tolist(), strict=True))
            state = function(raw.experts, settings)
            self.shape = np.shape(state)
            return shaped(state, self.shape, "the state", "f4")
        shape = self.shape if self.shape is not None else (raw.state.size,)
        if name == "update":
            return shaped(function(Step(raw, self.names, shape)), shape, "the new state", "f4")
        batch = Batch(raw, self.names, shape)
        size = (raw.tokens, raw.experts)
        found = function(batch)
        if name == "select":
            return choices_of(found, batch, array_of(raw, "scores").reshape(size))
        if name == "adjust":
            return shaped(found, size, "its logits", "f4")
        if name == "count":
            return shaped(found, shape, "its counts", "f8")
        if not isinstance(found, tuple) or len(found) != 2:
            raise BadOutput(f"its answer must be a pair (value, gradient), but {described(found)}")
        value = shaped(found[0], (), "its value", "f8")
        return np.append(value, shaped(found[1], size, "its gradient", "f8"))


def router(name: str) -> Callable[[Class], Class]:
    """Adds a class as a router, for `routing.rule` or `balance.custom` to name."""
    if not isinstance(name, str):
        raise Error('a router needs a name: write @switchyard.router("my-rule")')

    def add(kind: Class) -> Class:
        bridge = Bridge(name, kind)
        call("add_router", **bridge.request)
        added.append(bridge)
        return kind

    return add


def check_gradient(kind: type, settings: Mapping[str, float] | None = None) -> float:
    """Holds a router's gradient against finite differences of its loss, with softmax scores.

    Returns the relative error, and raises `Error` if that is above 1%.
    """
    bridge = Bridge(kind.__name__, kind)
    error: float | None = call("check_gradient", **bridge.request, changes=dict(settings or {}))
    if error is None or error > TOLERANCE:
        off = "is not finite" if error is None else f"is off by {error:.0%}"
        raise Error(
            f"the gradient of {kind.__name__}.loss {off}, against finite differences; "
            "if the loss is nearly constant, compute it in float64"
        )
    return error
