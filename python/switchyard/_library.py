"""Calls the installed library in this process. src/api/python_bridge.cpp is the other side."""

import atexit
import ctypes
import functools
import json
import sys
from pathlib import Path
from typing import Any

from switchyard._program import Error, program

NAME = "libswitchyard.so.0"
NUMBERS = "seed step micro_batch layer device node tokens experts top_k training batches"
ARRAYS = {"logits": "f4", "scores": "f4", "bias": "f4", "ids": "i4", "documents": "i4"}
ARRAYS |= {"domains": "i4", "expert_devices": "i4", "expert_nodes": "i4", "choices": "i4,i4,f4"}
ARRAYS |= {"settings": "f8", "state": "f4", "sums": "f8"}


class RawArray(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_int64))


class RawInput(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in NUMBERS.split()),
        *((name, RawArray) for name in ARRAYS),
    )


Callback = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(RawInput), ctypes.c_void_p
)


@functools.cache
def library() -> ctypes.CDLL:
    """That of the program: beside it in a build, and in ../lib where it is installed."""
    folder = Path(program()).resolve().parent
    found = [path for path in (folder / NAME, folder.parent / "lib" / NAME) if path.exists()]
    if not found:
        raise Error(f"{NAME} was not found beside the program in {folder}; build or install it")
    loaded = ctypes.CDLL(str(found[0]))
    loaded.switchyard_call.argtypes = (ctypes.c_char_p, ctypes.c_char_p)
    loaded.switchyard_call.restype = ctypes.c_char_p
    loaded.switchyard_reply.argtypes = (ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64)
    loaded.switchyard_reply.restype = None
    atexit.register(leave_ranks)
    return loaded


def leave_ranks() -> None:
    # A rank that dies alone must not wait for the others. Its launcher then ends them.
    if not hasattr(sys, "last_value"):
        call("leave_ranks")


def call(function: str, **request: object) -> Any:
    try:
        text = json.dumps(request, allow_nan=False)
    except ValueError:
        raise Error(f"{function}: a number is not finite") from None
    sys.stdout.flush()
    answer = json.loads(library().switchyard_call(function.encode(), text.encode()))
    if answer["interrupted"] and not request.get("prints_errors"):
        raise KeyboardInterrupt
    if "error" in answer:
        raise Error(answer["error"])
    return answer["value"]
