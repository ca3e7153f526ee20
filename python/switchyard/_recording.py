"""Records a transformers model's routing while it runs."""

import contextlib
import inspect
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from switchyard._trace import TraceWriter

if TYPE_CHECKING:
    from switchyard._routers import Tap


class Recording:
    """The trace so far."""

    def __init__(self, writer: TraceWriter, taps: "list[Tap]", logits: bool) -> None:
        self._writer, self._taps, self._logits = writer, taps, logits
        self.documents = 0

    @property
    def tokens(self) -> int:
        return self._writer.tokens

    def _add(self, taps: "list[Tap]", real: NDArray[np.bool_], document: NDArray[Any]) -> None:
        """One pass of the stack that has these taps; its tokens never reach the other layers."""
        blocks = {"document": np.repeat(document, real.sum(axis=1))}
        for tap in taps:
            if tap.logits is None or len(tap.logits) != real.size:
                raise ValueError("a router did not see each token of the batch exactly once")
            if self._logits:
                found = {"router_logits": (tap.logits, np.float32, np.nan)}
            else:
                ids, scores = tap.choices()
                found = {"expert_ids": (ids, np.int32, -1), "gate_weights": (scores, np.float32, 0)}  # type: ignore[dict-item]
            for name, (tensor, kind, blank) in found.items():
                values = tensor.cpu().numpy()[real.ravel()]
                if name not in blocks:
                    shape = (len(values), len(self._taps), values.shape[1])
                    blocks[name] = np.full(shape, blank, kind)
                blocks[name][:, self._taps.index(tap)] = values
            self._writer.file.attrs["experts"] = tap.logits.shape[1]
            tap.logits = tap.ids = None
        self._writer.append(blocks)


class _Stack:
    """An encoder or a decoder, which is told what is padding."""

    def __init__(self, module: Any, taps: "list[Tap]", recording: Recording, config: Any) -> None:
        self.module, self.taps, self.recording = module, taps, recording
        self.pad = getattr(config, "pad_token_id", None)
        self.has_encoder = bool(getattr(module, "is_decoder", False))
        self.real: NDArray[np.bool_] = np.zeros((0, 0), bool)
        self.document: NDArray[Any] = np.zeros(0, np.int64)

    def attach(self) -> list[Any]:
        return [
            self.module.register_forward_pre_hook(self._before, with_kwargs=True),
            self.module.register_forward_hook(self._after),
        ]

    def _before(self, module: Any, args: Any, kwargs: Any) -> None:
        given = dict(zip(inspect.signature(module.forward).parameters, args, strict=False)) | kwargs
        ids, mask = given.get("input_ids"), given.get("attention_mask")
        batch, length = (given["inputs_embeds"] if ids is None else ids).shape[:2]
        cache = given.get("past_key_values")
        past = int(cache.get_seq_length()) if hasattr(cache, "get_seq_length") else 0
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
        if past == 0 or len(self.document) != batch:
            self.document = self.recording.documents + np.arange(batch, dtype=np.int64)
            self.recording.documents += batch

    def _after(self, _module: Any, _args: Any, _output: Any) -> None:
        self.recording._add(self.taps, self.real, self.document)


@contextlib.contextmanager
def record(
    model: Any, path: str | os.PathLike[str], *, logits: bool = False, overwrite: bool = False
) -> Iterator[Recording]:
    """Writes the routing of every forward pass inside the `with` block to a trace.

        with switchyard.record(model, "trace.h5"):
            model(**tokenizer(texts, padding=True, return_tensors="pt"))

    Padding is left out, and each sequence is a document. The trace holds the chosen experts and
    their scores or, with `logits`, all logits, which can be routed again under another rule. If the
    block raises, the passes that were finished are kept in NAME.unfinished.h5.
    """
    from switchyard._routers import Tap, router_of

    config = (
        model.config.get_text_config() if hasattr(model.config, "text_config") else model.config
    )
    taps = {block: Tap(block, config) for block in model.modules() if router_of(block) is not None}
    if not taps:
        raise ValueError(f"{type(model).__name__} has no block with experts and a gate or a router")
    writer = TraceWriter(Path(path), overwrite)
    recording = Recording(writer, list(taps.values()), logits)
    with contextlib.ExitStack() as undo:
        undo.push(writer.close)
        first = next(iter(taps.values()))
        writer.file.attrs.update(config=model.config.to_json_string(), top_k=first.top_k)
        if logits and first.bias is not None:
            writer.file["router_bias"] = [
                t.bias.detach().float().cpu().numpy() for t in taps.values()
            ]
        handles = [handle for tap in taps.values() for handle in tap.attach()]
        for module in model.modules():
            own = [taps[block] for block in module.modules() if block in taps]
            if own and "embed_tokens" in dict(module.named_children()):
                handles += _Stack(module, own, recording, config).attach()
        for handle in handles:
            undo.callback(handle.remove)
        yield recording
        if recording.tokens == 0:
            raise ValueError(f"no token passed through the model, so {path} was not written")
