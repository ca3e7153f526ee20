"""The layers that the benchmarks time: forward and backward."""

from typing import NamedTuple

FACTOR = 1.25


class Shape(NamedTuple):
    d_model: int
    d_ff: int
    experts: int
    top_k: int
    tokens: int

    def flops(self) -> int:
        """Of the router's and the experts' GEMMs, forward and backward, if nothing drops."""
        return 6 * self.tokens * self.d_model * (self.experts + 2 * self.top_k * self.d_ff)

    def settings(self, devices: int) -> dict[str, object]:
        return {
            "topology": "dgx-a100",
            "devices": devices,
            "model.d_model": self.d_model,
            "model.d_ff": self.d_ff,
            "model.experts": self.experts,
            "execute.backward": True,
            "batch.tokens_per_device": self.tokens // devices,
            "routing.top_k": self.top_k,
            "capacity.factor": FACTOR,
        }


SHAPES = (
    Shape(768, 3072, 32, 1, 2048),
    Shape(256, 256, 128, 8, 2048),
    Shape(64, 256, 2048, 1, 32768),
)
# In bf16, Granite's layer takes the place of the one whose time is the router's.
BF16_SHAPES = (SHAPES[0], Shape(1024, 512, 32, 8, 2048), SHAPES[1])
