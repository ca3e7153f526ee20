"""What a router of your own is shown. docs/reference/routers.md describes each field."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from switchyard._library import ARRAYS, RawInput

Array = npt.NDArray[Any]
DTYPES = {name: np.dtype(code) for name, code in ARRAYS.items()}


def array_of(raw: RawInput, name: str) -> Array:
    """A copy, which may be kept and changed."""
    own, dtype = getattr(raw, name), DTYPES[name]
    memory = (ctypes.c_char * (own.size * dtype.itemsize)).from_address(own.data or 0)
    return np.frombuffer(bytearray(memory), dtype)


class Step:
    """What `count` came to in one step, in one layer and one unit of the scope."""

    def __init__(self, raw: RawInput, names: Sequence[str], shape: tuple[int, ...]) -> None:
        self.settings: Mapping[str, float] = dict(
            zip(names, array_of(raw, "settings").tolist(), strict=True)
        )
        self.state = array_of(raw, "state").reshape(shape if raw.state.size else 0)
        self.sums = array_of(raw, "sums").reshape(shape if raw.sums.size else 0)
        self.batches: int = raw.batches


class Batch(Step):
    """One device's tokens at one layer, without padding."""

    def __init__(self, raw: RawInput, names: Sequence[str], shape: tuple[int, ...]) -> None:
        super().__init__(raw, names, shape)
        del self.batches
        self.seed: int = raw.seed
        self.step: int = raw.step
        self.micro_batch: int = raw.micro_batch
        self.layer: int = raw.layer
        self.device: int = raw.device
        self.node: int = raw.node
        self.tokens: int = raw.tokens
        self.experts: int = raw.experts
        self.top_k: int = raw.top_k
        self.training = bool(raw.training)
        self.logits = array_of(raw, "logits").reshape(self.tokens, self.experts)
        self.scores = array_of(raw, "scores").reshape(self.tokens, self.experts)
        self.bias = array_of(raw, "bias") if raw.bias.size else np.zeros(self.experts, np.float32)
        self.ids = array_of(raw, "ids") if raw.ids.size else None
        self.documents = array_of(raw, "documents")
        self.domains = array_of(raw, "domains")
        self.expert_devices = array_of(raw, "expert_devices")
        self.expert_nodes = array_of(raw, "expert_nodes")
        choices = array_of(raw, "choices")
        self.chosen = np.zeros(self.logits.shape, bool)
        self.chosen[choices["f0"], choices["f1"]] = True

    def random(self) -> np.random.Generator:
        """A generator that is the same on any number of ranks."""
        return np.random.default_rng(
            [self.seed, self.step, self.micro_batch, self.layer, self.device]
        )

    def softmax_backward(self, grad_scores: npt.ArrayLike) -> Array:
        """The gradient by the logits, from that by their softmax."""
        shares = np.exp(self.logits - self.logits.max(1, keepdims=True), dtype=np.float64)
        shares /= shares.sum(1, keepdims=True)
        weighted: Array = shares * np.asarray(grad_scores)
        return weighted - shares * weighted.sum(1, keepdims=True)  # type: ignore[no-any-return]
