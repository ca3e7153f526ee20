"""Times switchyard's layer beside PyTorch's: forward and backward, in one run."""

import re
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import h5py
import torch
from driving import (
    keep_freed_memory,
    output_of,
    parser_for,
    print_table,
    processor,
    write_experiment,
)
from shapes import BF16_SHAPES, FACTOR, SHAPES, Shape
from torch_layer import Layer, uniform_weights

FORMS = ("loop", "bmm")
WARM_UP = 2
HOPELESS = 20  # seconds a step, as PyTorch's bf16 can take without the instructions for it
NATIVE: dict[str, object] = {"execute.precision": "bf16", "execute.kernels": "native"}


class Switchyard:
    """The program itself, with all tokens and experts on one device."""

    def __init__(self, program: Path, threads: int, folder: Path) -> None:
        self.program, self.threads, self.folder = program, threads, folder
        self.instruction_set = ""

    def run(self, shape: Shape, steps: int, more: dict[str, object]) -> Path:
        settings = shape.settings(1) | {"steps": steps} | more
        experiment = write_experiment(self.folder / "layer.toml", settings)
        result = self.folder / "layer.h5"
        options = ["-o", result, "--force", "--threads", self.threads]
        output_of(self.program, "run", experiment, *options)
        return result

    def seconds(self, more: dict[str, object], shape: Shape, steps: int) -> list[float]:
        with h5py.File(self.run(shape, WARM_UP + steps, more)) as result:
            self.instruction_set = result.attrs["instruction_set"]
            return [float(value) for value in result["measured/step_seconds"][WARM_UP:]]


def check_same_layer(ours: Switchyard) -> None:
    """Both of the peer's forms must compute what switchyard computes, drops included."""
    shape = Shape(24, 40, 16, 2, 96)
    with h5py.File(ours.run(shape, 1, {"record.tensors": True})) as result:
        saved = {name: torch.from_numpy(data[...]) for name, data in result["tensors"].items()}
    for form in FORMS:
        layer = Layer(form, saved["router"], saved["w_in"], saved["w_out"], shape.top_k)
        x = saved["input"].clone().requires_grad_()
        output = layer.moe(x, FACTOR)
        output.backward(saved["grad_output"])
        grad_w_in = torch.stack([w.grad for w in layer.w_in]).view_as(saved["w_in"])
        found = {"output": output, "grad_input": x.grad, "grad_router": layer.router.grad}
        for name, value in {**found, "grad_w_in": grad_w_in}.items():
            torch.testing.assert_close(value, saved[name], rtol=1e-4, atol=1e-4)


def peer_seconds(form: str, dtype: torch.dtype, shape: Shape, steps: int) -> list[float]:
    d, ff, experts = shape[:3]
    weights = [
        uniform_weights(*size) for size in ((d, experts), (experts, d, ff), (experts, ff, d))
    ]
    layer = Layer(form, weights[0], weights[1].to(dtype), weights[2].to(dtype), shape.top_k)
    seconds = []
    for _ in range(WARM_UP + steps):
        x, grad = (torch.randn(shape.tokens, d, dtype=dtype) for _ in range(2))
        x.requires_grad_()
        start = time.perf_counter()
        layer.step(x, grad, FACTOR)
        seconds.append(time.perf_counter() - start)
        if seconds[-1] > HOPELESS:
            return seconds[-1:]
    return seconds[WARM_UP:]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each takes")
    parser.add_argument("--steps", type=int, default=5, help="timed steps a turn")
    parser.add_argument(
        "--native", action="store_true", help="bf16 with native kernels, beside both precisions"
    )
    options = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    blas = " ".join(re.findall(r"BLAS_INFO=(\w+)", torch.__config__.show()))
    print(f"{processor()}, {options.threads} threads, PyTorch {torch.__version__} (BLAS: {blas})")
    print("Median ms a step; the ratio is PyTorch's best over switchyard.")
    print("The last column is the GEMMs' operations over these threads' float32 peak.\n")
    peak = options.program.parent / "benchmarks/peak_benchmark"
    with tempfile.TemporaryDirectory() as folder:
        ours = Switchyard(options.program, options.threads, Path(folder))
        check_same_layer(ours)
        timers: dict[str, Callable[[Shape, int], list[float]]] = {
            "switchyard": partial(ours.seconds, NATIVE if options.native else {})
        }
        timers |= {form: partial(peer_seconds, form, torch.float32) for form in FORMS}
        if options.native:
            timers |= {f"{f}, bf16": partial(peer_seconds, f, torch.bfloat16) for f in FORMS}

        def row(shape: Shape) -> list[str]:
            samples: dict[str, list[float]] = {name: [] for name in timers}
            rates = []
            for _ in range(options.rounds):
                rates.append(float(output_of(peak, options.threads)))
                for name, timer in timers.items():
                    if min(samples[name], default=0) <= HOPELESS:
                        samples[name] += timer(shape, options.steps)
            own, *peers = (1e3 * statistics.median(times) for times in samples.values())
            at_peak = 1e3 * shape.flops() / statistics.median(rates)
            cells = [", ".join(map(str, shape)), *(f"{ms:.0f}" for ms in (own, *peers))]
            return [*cells, f"{min(peers) / own:.2f}", f"{at_peak:.0f}"]

        heading = ["d_model, d_ff, experts, k, tokens", *timers, "ratio", "at peak"]
        print_table(heading, map(row, BF16_SHAPES if options.native else SHAPES))
        print(f"switchyard ran on {ours.instruction_set}.")


if __name__ == "__main__":
    main()
