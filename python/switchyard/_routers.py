"""Reads the decisions of one MoE block of a transformers model, as the block made them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

# These scale the sum of their experts' outputs, and not the weights.
_SCALED_AFTERWARDS = ("beam", "laguna", "minimax_m3", "step3p")
_BIAS_NAMES = ("e_score_correction_bias", "expert_bias")


@dataclass(frozen=True)
class Decision:
    """Each array has the token as its first axis."""

    logits: NDArray[np.float32]
    ids: NDArray[np.int32]
    weights: NDArray[np.float32]
    precision: float  # the relative spacing of the numbers that the router compared

    def of(self, tokens: Any) -> "Decision":
        return Decision(self.logits[tokens], self.ids[tokens], self.weights[tokens], self.precision)


def _tensors(values: Any, floating: bool) -> list[Any]:
    values = values if isinstance(values, Iterable) and not torch.is_tensor(values) else [values]
    found = [v for v in values if torch.is_tensor(v) and v.is_floating_point() == floating]
    return [v.detach().reshape(-1, v.shape[-1]) for v in found]


def router_of(block: Any) -> Any:
    """None if this is no MoE block."""
    parts = dict(block.named_children())
    return parts.get("gate", parts.get("router")) if "experts" in parts else None


class Tap:
    """Listens to a block's router, and to what its experts are then given."""

    def __init__(self, block: Any, config: Any) -> None:
        self.block, self.router, self.family = block, router_of(block), str(config.model_type)
        self._returned: Any = None
        self._given: Any = None
        # EMO's router has columns for its shared experts too.
        emo = self.family == "emo"
        self._shared = int(getattr(block, "num_shared_experts", 0)) if emo else 0
        if emo and getattr(block, "always_active_experts", None):
            raise ValueError("a model with always_active_experts cannot be recorded")
        self._top_k = int(getattr(config, "num_experts_per_tok", None) or 1) - self._shared

    def attach(self) -> list[Any]:
        return [
            self.router.register_forward_hook(self._after_router),
            self.block.experts.register_forward_pre_hook(self._before_experts, with_kwargs=True),
        ]

    @property
    def bias(self) -> NDArray[np.float32] | None:
        """What is added to the scores to choose, but not to weigh."""
        for holder in (*self.router.modules(), self.block):
            for name in _BIAS_NAMES:
                if (bias := getattr(holder, name, None)) is not None and torch.is_tensor(bias):
                    return np.asarray(bias.detach().float().flatten().cpu().numpy())
        return None

    def _after_router(self, _router: Any, _inputs: Any, output: Any) -> None:
        self._returned, self._given = output, None

    def _before_experts(self, _experts: Any, args: Any, kwargs: Any) -> None:
        self._given = [*args, *kwargs.values()][1:]

    def take(self, tokens: int) -> Decision:
        """Of the pass that has just ended."""
        returned, given = self._returned, self._given
        self._returned = self._given = None
        floats = _tensors(returned, floating=True)
        if not floats or len(floats[0]) != tokens:
            raise ValueError("a router did not see each token of the batch exactly once")
        logits = max(floats, key=lambda tensor: tensor.shape[1])
        if self.family.startswith("switch"):  # its experts are given one-hot rows, after drops
            weights, ids = logits.softmax(-1).max(-1, keepdim=True)
        elif self.family.startswith("llama4"):  # every expert is given every token
            scores, logits = floats
            weights, ids = scores.topk(self._top_k)
        elif self._shared > 0:
            logits = logits[:, : -self._shared]
            weights, ids = logits.float().softmax(-1).topk(self._top_k)
        else:
            ids, weights = self._choices(returned, given)
        precision = float(torch.finfo(logits.dtype).eps)
        logits, weights = logits.float(), weights.float()
        if self.family.startswith("gemma4"):  # it returns probabilities
            logits = logits.log()
        if self.family.startswith(_SCALED_AFTERWARDS):
            weights = weights * self.block.routed_scaling_factor
        return Decision(
            logits.cpu().numpy(), ids.int().cpu().numpy(), weights.cpu().numpy(), precision
        )

    def _choices(self, returned: Any, given: Any) -> tuple[Any, Any]:
        ids, weights = _tensors(given, floating=False), _tensors(given, floating=True)
        if len(ids) != 1 or len(weights) != 1 or ids[0].shape != weights[0].shape:
            raise ValueError(
                f"the experts of {type(self.block).__name__} are not given ids and weights, "
                "so its choices cannot be recorded"
            )
        if any(not torch.equal(own, ids[0]) for own in _tensors(returned, floating=False)):
            raise ValueError(
                f"{type(self.block).__name__} changes its router's choices, "
                "as for experts that compute nothing, so they cannot be recorded"
            )
        return ids[0], weights[0]
