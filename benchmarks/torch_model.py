"""switchyard's language model in PyTorch: SwiGLU, dropless, balanced globally."""

from pathlib import Path

import h5py
import torch
from replay import Batch
from torch.nn import functional

FORMS = ("loop", "bmm", "grouped")


class Model:
    """`form` is how the experts run. In a loop each has parameters of its own."""

    def __init__(self, checkpoint: Path, form: str, heads: int, top_k: int) -> None:
        self.form, self.heads, self.top_k = form, heads, top_k
        self.weights: dict[tuple[str, int], list[torch.Tensor]] = {}
        with h5py.File(checkpoint) as file:
            for name in (name for name, item in file.items() if isinstance(item, h5py.Group)):
                for layer, values in enumerate(torch.from_numpy(file[name]["value"][...])):
                    stacked = len(values) > 1 and form != "loop"
                    parts = [values] if stacked else values
                    self.weights[name, layer] = [p.clone().requires_grad_() for p in parts]
        self.layers = 1 + max(layer for _, layer in self.weights)

    def parameters(self, norms: bool) -> list[torch.Tensor]:
        items = self.weights.items()
        return [p for (name, _), parts in items if name.endswith("gain") == norms for p in parts]

    def weight(self, name: str, layer: int = 0) -> torch.Tensor:
        return self.weights[name, layer][0]

    def norm(self, x: torch.Tensor, name: str, layer: int = 0) -> torch.Tensor:
        return functional.rms_norm(x, x.shape[-1:], self.weight(name, layer)[0], 1e-6)

    def attention(
        self, x: torch.Tensor, layer: int, turn: torch.Tensor, mask: torch.Tensor
    ) -> torch.Tensor:
        def heads(y: torch.Tensor) -> torch.Tensor:
            return y.unflatten(-1, (self.heads, -1)).transpose(1, 2)

        def rotated(y: torch.Tensor) -> torch.Tensor:
            a, b = heads(y).chunk(2, -1)
            return torch.cat([a * turn[0] - b * turn[1], a * turn[1] + b * turn[0]], -1)

        keys, values = (x @ self.weight("w_key_value", layer)).chunk(2, -1)
        queries = rotated(x @ self.weight("w_query", layer))
        mixed = functional.scaled_dot_product_attention(queries, rotated(keys), heads(values), mask)
        return mixed.transpose(1, 2).flatten(2) @ self.weight("w_attention_out", layer)

    def experts(
        self, rows: torch.Tensor, layer: int, ids: torch.Tensor, counts: torch.Tensor
    ) -> torch.Tensor:
        """The rows are in the order of their experts' `ids`."""

        def swiglu(pre: torch.Tensor) -> torch.Tensor:
            gate, linear = pre.chunk(2, -1)
            return functional.silu(gate) * linear

        w_in, w_out = self.weights["w_in", layer], self.weights["w_out", layer]
        if self.form == "loop":
            parts = zip(rows.split(counts.tolist()), w_in, w_out, strict=True)
            return torch.cat([swiglu(part @ first) @ second for part, first, second in parts])
        ends = counts.cumsum(0)
        if self.form == "grouped":
            hidden = swiglu(functional.grouped_mm(rows, w_in[0], offs=ends.int()))
            return functional.grouped_mm(hidden, w_out[0], offs=ends.int())
        most = int(counts.max())
        slots = ids * most + torch.arange(len(rows)) - (ends - counts)[ids]
        padded = rows.new_zeros(len(counts) * most, rows.shape[1]).index_copy(0, slots, rows)
        out = swiglu(padded.unflatten(0, (len(counts), most)) @ w_in[0]) @ w_out[0]
        return out.flatten(0, 1).index_select(0, slots)

    def moe(self, x: torch.Tensor, layer: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The output, and the unweighted auxiliary loss."""
        scores = (x @ self.weight("router", layer)).softmax(-1)
        weights, chosen = scores.topk(self.top_k)
        ids, order = chosen.flatten().sort(stable=True)
        counts = ids.bincount(minlength=scores.shape[1])
        tokens = order // self.top_k
        answers = self.experts(x.index_select(0, tokens), layer, ids, counts)
        out = torch.zeros_like(x).index_add(0, tokens, answers * weights.flatten()[order, None])
        return out, len(counts) * (counts / len(ids)) @ scores.mean(0)

    def losses(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """The cross-entropy, and the mean auxiliary loss of the layers."""
        ids, targets, places = map(torch.from_numpy, batch[:3])
        x = functional.embedding(ids, self.weight("embedding"))
        half = x.shape[-1] // self.heads // 2
        angles = places[:, None, :, None] * 1e4 ** (-torch.arange(half) / half)
        turn = torch.stack([angles.cos(), angles.sin()])
        behind = torch.arange(ids.shape[1])[:, None] - torch.arange(ids.shape[1])
        mask = ((behind >= 0) & (behind <= places[..., None]))[:, None]
        balance = torch.zeros(())
        for layer in range(self.layers):
            x = x + self.attention(self.norm(x, "attention_gain", layer), layer, turn, mask)
            out, loss = self.moe(self.norm(x, "gain", layer).flatten(0, 1), layer)
            x, balance = x + out.view_as(x), balance + loss / self.layers
        logits = self.norm(x, "final_gain").flatten(0, 1) @ self.weight("unembedding")
        return functional.cross_entropy(logits, targets.flatten(), ignore_index=-1), balance
