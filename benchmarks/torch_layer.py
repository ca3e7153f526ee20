"""The benchmark's peer: one MoE layer in PyTorch, in its usual forms."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass
class Kept:
    """The assignments that fit, ordered by expert."""

    token: Tensor
    expert: Tensor
    slot: Tensor
    weight: Tensor
    counts: Tensor


def route(x: Tensor, router: Tensor, top_k: int, factor: float | None) -> Kept:
    """Softmax in float32, top-k, and the standard capacity rule with first choices first."""
    tokens, experts = x.shape[0], router.shape[1]
    scores = torch.softmax(x.float() @ router, dim=1)
    weight, chosen = scores.max(dim=1, keepdim=True) if top_k == 1 else scores.topk(top_k, dim=1)
    # Sorting finds the slots in far less time than the usual cumulative sum of one-hot rows.
    expert, order = chosen.t().reshape(-1).sort(stable=True)
    ends = torch.searchsorted(expert, torch.arange(experts + 1, device=x.device))
    counts = ends.diff()
    slot = torch.arange(len(expert), device=x.device) - ends[expert]
    if factor is not None:
        slots = math.ceil(top_k * factor * tokens / experts)
        fits = (slot < slots).nonzero().squeeze(1)
        order, expert, slot, counts = order[fits], expert[fits], slot[fits], counts.clamp(max=slots)
    return Kept(order % tokens, expert, slot, weight.t().reshape(-1)[order].to(x.dtype), counts)


class Layer:
    """ReLU experts, or SwiGLU if `w_in` is twice as wide. `form` is "loop", a GEMM for each expert,
    "bmm", one padded batched GEMM, or "grouped", one ragged one."""

    def __init__(self, form: str, router: Tensor, w_in: Tensor, w_out: Tensor, top_k: int) -> None:
        def leaves(stacked: Tensor) -> list[Tensor]:
            # Slicing one big parameter would give every expert a gradient of the whole size.
            parts = stacked.unbind() if form == "loop" else [stacked]
            return [part.clone().requires_grad_() for part in parts]

        self.top_k = top_k
        self.norm_weight = w_in.new_ones(router.shape[0]).requires_grad_()
        self.router = router.clone().requires_grad_()
        self.w_in = leaves(w_in)
        self.w_out = leaves(w_out)
        self.gated = w_in.shape[2] > w_out.shape[1]
        self.experts: Callable[[Tensor, Kept], Tensor] = getattr(self, form)

    def activate(self, pre: Tensor) -> Tensor:
        if not self.gated:
            return torch.relu_(pre)
        gate, linear = pre.chunk(2, dim=-1)
        return torch.nn.functional.silu(gate) * linear

    def loop(self, rows: Tensor, kept: Kept) -> Tensor:
        parts = zip(rows.split(kept.counts.tolist()), self.w_in, self.w_out, strict=True)
        return torch.cat([self.activate(x @ w_in) @ w_out for x, w_in, w_out in parts])

    def bmm(self, rows: Tensor, kept: Kept) -> Tensor:
        experts, width = self.w_in[0].shape[:2]
        slots = int(kept.counts.max())
        place = kept.expert * slots + kept.slot
        padded = rows.new_zeros(experts * slots, width).index_copy_(0, place, rows)
        hidden = self.activate(torch.bmm(padded.view(experts, slots, width), self.w_in[0]))
        return torch.bmm(hidden, self.w_out[0]).view(-1, width).index_select(0, place)

    def grouped(self, rows: Tensor, kept: Kept) -> Tensor:
        ends = kept.counts.cumsum(0, dtype=torch.int32)
        hidden = self.activate(torch._grouped_mm(rows, self.w_in[0], offs=ends))
        return torch._grouped_mm(hidden, self.w_out[0], offs=ends)

    def moe(self, x: Tensor, factor: float | None) -> Tensor:
        kept = route(x, self.router, self.top_k, factor)
        rows = self.experts(x.index_select(0, kept.token), kept)
        return torch.zeros_like(x).index_add_(0, kept.token, rows * kept.weight[:, None])

    def step(self, x: Tensor, grad: Tensor, factor: float | None) -> None:
        """Forward and backward of x + MoE(RMSNorm(x))."""
        for parameter in (x, self.norm_weight, self.router, *self.w_in, *self.w_out):
            parameter.grad = None
        normed = torch.nn.functional.rms_norm(x, self.norm_weight.shape, self.norm_weight, eps=1e-6)
        (x + self.moe(normed, factor)).backward(grad)


def uniform_weights(*size: int, device: str = "cpu") -> Tensor:
    """With variance 1 / fan-in, as switchyard's."""
    return torch.empty(size, device=device).uniform_(-1, 1).mul_(math.sqrt(3 / size[-2]))
