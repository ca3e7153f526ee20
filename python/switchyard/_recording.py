"""Records a transformers model's routing while it runs."""

import contextlib
import functools
import inspect
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from switchyard._program import Error
from switchyard._replay import MOST_TOKENS, check_layer, ranking, replay
from switchyard._trace import TraceWriter

if TYPE_CHECKING:
    from switchyard._routers import Decision, Tap


Labels = str | Sequence[str] | None


class Recording:
    """The trace so far.

    Set `domain` to label the documents that follow: with one name, or with a name for each sequence
    of the batch.
    """

    def __init__(
        self, writer: TraceWriter, taps: "list[Tap]", logits: bool, domain: Labels
    ) -> None:
        self._writer, self._taps, self._logits = writer, taps, logits
        self._biases = [tap.bias for tap in taps]
        self._unchecked = set(range(len(taps)))
        self._score = "sigmoid"  # of a router with a bias
        self.documents = 0
        self.domain = domain

    @property
    def tokens(self) -> int:
        return self._writer.tokens

    def _begin_documents(self, count: int) -> dict[str, NDArray[Any]]:
        names = (
            [self.domain] if self.domain is None or isinstance(self.domain, str) else self.domain
        )
        # `generate` repeats each sequence for its beams.
        if len(names) == 0 or count % len(names) != 0:
            raise ValueError(f"there are {len(names)} domains for a batch of {count} sequences")
        domains = np.array([self._writer.number_domain(name) for name in names], np.int32)
        self.documents += count
        return {
            "document": np.arange(self.documents - count, self.documents, dtype=np.int64),
            "token_domain": np.repeat(domains, count // len(names)),
        }

    def _add(
        self, taps: "list[Tap]", real: NDArray[np.bool_], labels: dict[str, NDArray[Any]]
    ) -> None:
        """One pass of the stack that has these taps; its tokens never reach the other layers."""
        layers = {self._taps.index(tap): tap.take(real.size).of(real.ravel()) for tap in taps}
        if not real.any():
            return
        if self._unchecked & set(layers):
            self._check({layer: own.of(slice(MOST_TOKENS)) for layer, own in layers.items()})
        blocks = {name: np.repeat(own, real.sum(axis=1)) for name, own in labels.items()}
        self._writer.append(blocks | self._blocks(layers, self._logits))

    def _blocks(self, layers: "dict[int, Decision]", logits: bool) -> dict[str, NDArray[Any]]:
        blocks: dict[str, NDArray[Any]] = {}
        for layer, own in layers.items():
            found: dict[str, tuple[NDArray[Any], float]] = {"router_logits": (own.logits, np.nan)}
            if not logits:
                keys = ranking(own.logits, self._score, self._biases[layer])
                order = np.argsort(-np.take_along_axis(keys, own.ids, 1), axis=1, kind="stable")
                found = {
                    "expert_ids": (np.take_along_axis(own.ids, order, 1), -1),
                    "gate_weights": (np.take_along_axis(own.weights, order, 1), 0),
                }
            for name, (values, blank) in found.items():
                if name not in blocks:
                    shape = (len(values), len(self._taps), values.shape[1])
                    blocks[name] = np.full(shape, blank, values.dtype)
                blocks[name][:, layer] = values
        return blocks

    def _check(self, layers: "dict[int, Decision]") -> None:
        """Completes the file's description, and replays these tokens under it."""
        file, first = self._writer.file, next(iter(layers.values()))
        experts, top_k = first.logits.shape[1], first.ids.shape[1]
        if any(
            (own.logits.shape[1], own.ids.shape[1]) != (experts, top_k) for own in layers.values()
        ):
            raise ValueError("the layers of a trace must have equally many experts and choices")
        file.attrs.update(experts=experts, top_k=top_k)
        more: dict[str, NDArray[Any]] = {"document": np.zeros(len(first.ids), np.int64)}
        if any(bias is not None for bias in self._biases):
            none = np.zeros(experts, np.float32)
            more["router_bias"] = np.array([none if b is None else b for b in self._biases])
            if self._logits:
                file.require_dataset("router_bias", (len(self._taps), experts), np.float32)[:] = (
                    more["router_bias"]
                )
        self._unchecked -= set(layers)
        try:
            if "router_bias" in more and not self._logits:  # the score decides the choices' order
                self._score = replay(more | self._blocks(layers, True), file.attrs).score
            again = replay(more | self._blocks(layers, self._logits), file.attrs)
        except Error as error:
            warnings.warn(f"the trace is unchecked, since its replay failed: {error}", stacklevel=2)
            return
        if not all([check_layer(i, own, self._biases[i], again) for i, own in layers.items()]):
            warnings.warn(
                "a replay weighs the chosen experts otherwise than the model; "
                "without logits=True, a trace has the model's own weights",
                stacklevel=2,
            )


class _Stack:
    """An encoder or a decoder, which is told what is padding."""

    def __init__(self, module: Any, taps: "list[Tap]", recording: Recording, config: Any) -> None:
        self.module, self.taps, self.recording = module, taps, recording
        self.pad = getattr(config, "pad_token_id", None)
        self.ends: list[int] = []  # while `generate` runs: what it feeds to a finished sequence
        self.has_encoder = bool(getattr(module, "is_decoder", False))
        self.real: NDArray[np.bool_] = np.zeros((0, 0), bool)
        self.labels: dict[str, NDArray[Any]] = {}  # of each sequence

    def attach(self) -> list[Any]:
        return [
            self.module.register_forward_pre_hook(self._before, with_kwargs=True),
            self.module.register_forward_hook(self._after),
        ]

    def _before(self, module: Any, args: Any, kwargs: Any) -> None:
        given = dict(zip(inspect.signature(module.forward).parameters, args, strict=False)) | kwargs
        ids, mask = given.get("input_ids"), given.get("attention_mask")
        batch, length = (given["inputs_embeds"] if ids is None else ids).shape[:2]
        caches = [value for value in given.values() if hasattr(value, "get_seq_length")]
        past = int(caches[0].get_seq_length()) if caches else 0
        if mask is None:
            self.real = np.ones((batch, length), bool)
        elif getattr(mask, "ndim", 0) == 2:
            self.real = mask[:, -length:].cpu().numpy() != 0
        else:
            raise ValueError(
                "padding is read from an attention_mask of [batch, token], "
                "which a static cache replaces; use the default cache"
            )
        # `generate` feeds padding to a sequence that has ended, and shifted labels bring theirs.
        if ids is not None and self.pad is not None and (past > 0 or self.has_encoder):
            first = int(past == 0)
            self.real[:, first:] &= ids[:, first:].cpu().numpy() != self.pad
        if ids is not None and past > 0 and length == 1:
            self.real &= ~np.isin(ids.cpu().numpy(), self.ends)
        if past == 0 or len(self.labels.get("document", ())) != batch:
            self.labels = self.recording._begin_documents(batch)

    def _after(self, _module: Any, _args: Any, _output: Any) -> None:
        self.recording._add(self.taps, self.real, self.labels)


def _watch_generation(model: Any, stacks: list[_Stack], undo: contextlib.ExitStack) -> None:
    """Only the arguments of `generate` say with which tokens it ends and pads a sequence."""
    own, generate = vars(model).get("generate"), model.generate

    @functools.wraps(generate)
    def watched(*args: Any, **kwargs: Any) -> Any:
        configs = (kwargs.get("generation_config"), *args[1:2], model.generation_config)

        def option(name: str) -> Any:
            values = [kwargs.get(name), *(getattr(config, name, None) for config in configs)]
            return next((value for value in values if value is not None), [])

        if option("use_cache") is False:
            raise ValueError("without its cache, generate would route each token again and again")
        ends = [np.ravel(option(name)) for name in ("eos_token_id", "pad_token_id")]
        try:
            for stack in stacks:
                stack.ends = np.concatenate(ends).tolist()
            return generate(*args, **kwargs)
        finally:
            for stack in stacks:
                stack.ends = []

    model.generate = watched
    undo.callback(lambda: setattr(model, "generate", own) if own else delattr(model, "generate"))


def _stacks(model: Any, taps: "dict[Any, Tap]") -> "Iterator[tuple[Any, list[Tap]]]":
    """The innermost modules around the MoE blocks that take token ids."""
    left = dict(taps)
    for module in reversed(list(model.modules())):
        takes = inspect.signature(module.forward).parameters
        if "input_ids" in takes and "inputs_embeds" in takes:
            own = [left.pop(block) for block in module.modules() if block in left]
            if own:
                yield module, own
    if left:
        raise ValueError(f"{type(model).__name__} has experts outside its language model")


@contextlib.contextmanager
def record(
    model: Any,
    path: str | os.PathLike[str],
    *,
    logits: bool = False,
    overwrite: bool = False,
    domain: Labels = None,
) -> Iterator[Recording]:
    """Writes the routing of every forward pass inside the `with` block to a trace.

        with switchyard.record(model, "trace.h5"):
            model(**tokenizer(texts, padding=True, return_tensors="pt"))

    Padding is left out, and each sequence is a document. `domain` names their kind of text; see
    `Recording`. The trace holds the chosen experts and their weights or, with `logits`, all logits,
    which can be routed again under another rule. The first pass is replayed at once, and raises a
    ValueError if that chooses other experts. If the block raises, the passes that were finished
    are kept in NAME.unfinished.h5.
    """
    from switchyard._routers import Tap, router_of

    config = (
        model.config.get_text_config() if hasattr(model.config, "text_config") else model.config
    )
    taps = {block: Tap(block, config) for block in model.modules() if router_of(block) is not None}
    if not taps:
        raise ValueError(f"{type(model).__name__} has no block with experts and a gate or a router")
    writer = TraceWriter(Path(path), overwrite)
    recording = Recording(writer, list(taps.values()), logits, domain)
    with contextlib.ExitStack() as undo:
        undo.push(writer.close)
        writer.file.attrs["config"] = model.config.to_json_string()
        if not logits:
            writer.file.attrs["final_weights"] = 1
        stacks = [_Stack(module, own, recording, config) for module, own in _stacks(model, taps)]
        listeners: list[Tap | _Stack] = [*taps.values(), *stacks]
        for listener in listeners:
            for handle in listener.attach():
                undo.callback(handle.remove)
        if hasattr(model, "generate"):
            _watch_generation(model, stacks, undo)
        yield recording
        if recording.tokens == 0:
            raise ValueError(f"no token passed through the model, so {path} was not written")
