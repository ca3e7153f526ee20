"""Trains a small model beside PyTorch, from the same weights: the same losses, and the time."""

import math
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import torch
from driving import keep_freed_memory, output_of, parser_for, print_table, write_experiment
from replay import Text
from torch_model import FORMS, Model

DEVICES, LENGTH, HEADS, TOP_K, BALANCE, WARM_UP = 16, 128, 4, 2, 0.05, 5
RATES = {"adamw": 0.006, "adafactor": 0.05}
COMPARED_STEPS, TOLERANCE = 20, 1e-3  # nats
SETTINGS = {
    "mode": "train",
    "topology": "dgx-a100",
    "devices": DEVICES,
    "model.d_model": 64,
    "model.d_ff": 64,
    "model.layers": 2,
    "model.experts": 32,
    "model.heads": HEADS,
    "model.activation": "swiglu",
    "batch.tokens_per_device": LENGTH,
    "routing.top_k": TOP_K,
    "capacity.factor": "dropless",
    "balance.scope": "global",
    "balance.weight": BALANCE,
    "train.warmup_steps": WARM_UP,
    "train.validation_tokens": LENGTH,
}


class Contest:
    def __init__(self, program: Path, corpus: Path, threads: int, folder: Path) -> None:
        self.program, self.corpus, self.threads, self.folder = program, corpus, threads, folder
        self.text = Text(corpus, 0, LENGTH)
        self.start = (
            self.ours("adamw", 1, rate=0).with_suffix(".ckpt").rename(folder / "start.ckpt")
        )

    def ours(self, optimizer: str, steps: int, rate: float | None = None) -> Path:
        settings = SETTINGS | {"steps": steps, "batch.corpus": str(self.corpus)}
        settings["train.optimizer"] = optimizer
        settings["train.learning_rate"] = RATES[optimizer] if rate is None else rate
        experiment, result = (
            write_experiment(self.folder / "train.toml", settings),
            self.folder / "train.h5",
        )
        output_of(
            self.program, "run", experiment, "-o", result, "--force", "--threads", self.threads
        )
        return result

    def peer(self, optimizer: str, steps: int, form: str) -> Iterator[tuple[float, float]]:
        """Each step's loss and seconds. Making its batch is not timed."""
        model = Model(self.start, form, HEADS, TOP_K)
        norms, others = model.parameters(norms=True), model.parameters(norms=False)
        groups: Any = [
            {"params": norms, "weight_decay": 0},
            {"params": others, "weight_decay": 0.01},
        ]
        if optimizer == "adamw":
            updater = torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)
        else:
            updater = torch.optim.Adafactor(groups, eps=(1e-15, 1e-3))  # it squares the first
        for t in range(1, steps + 1):
            batch = self.text.batch(t - 1, DEVICES)
            start = time.perf_counter()
            for group in updater.param_groups:
                group["lr"] = RATES[optimizer] * min(t / WARM_UP, math.sqrt(WARM_UP / t))
            updater.zero_grad()
            loss, balance = model.losses(batch)
            (loss + BALANCE * balance).backward()
            torch.nn.utils.clip_grad_norm_(norms + others, 1, foreach=True)
            updater.step()
            yield loss.item(), time.perf_counter() - start

    def compare_losses(self) -> None:
        rows = []
        for optimizer, form in [*(("adamw", form) for form in FORMS), ("adafactor", "loop")]:
            with h5py.File(self.ours(optimizer, COMPARED_STEPS)) as result:
                ours = torch.from_numpy(result["train/loss"][...])
            theirs = torch.tensor([loss for loss, _ in self.peer(optimizer, COMPARED_STEPS, form)])
            gap = float((ours - theirs).abs().max())
            if not gap <= TOLERANCE:
                raise SystemExit(f"{optimizer}, {form}: the losses differ\n{ours}\n{theirs}")
            rows.append(
                [
                    optimizer,
                    form,
                    *(f"{x:.5f}" for x in (ours[0], ours[-1], theirs[-1])),
                    f"{gap:.1e}",
                ]
            )
        print_table(
            ["optimiser", "form", "first loss", "20th", "PyTorch's 20th", "largest gap"], rows
        )

    def compare_speeds(self, rounds: int, steps: int) -> None:
        names = ("switchyard, a step", "switchyard, the whole command", *FORMS)
        seconds: dict[str, list[float]] = {name: [] for name in names}
        for _ in range(rounds):
            start = time.perf_counter()
            path = self.ours("adamw", steps)
            seconds[names[1]].append((time.perf_counter() - start) / steps)
            with h5py.File(path) as result:
                seconds[names[0]].append(result["measured/step_seconds"][WARM_UP:].mean())
            for form in FORMS:
                times = [each for _, each in self.peer("adamw", steps, form)]
                seconds[form].append(statistics.mean(times[WARM_UP:]))
        medians = {name: statistics.median(times) for name, times in seconds.items()}
        best = min(medians[form] for form in FORMS)
        rows = [
            [name, f"{1e3 * each:.1f}", f"{DEVICES * LENGTH / each:,.0f}", f"{best / each:.2f}"]
            for name, each in medians.items()
        ]
        print_table(["", "ms a step", "tokens a second", "over PyTorch's best form"], rows)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--corpus", type=lambda p: Path(p).resolve(), default="out/corpus-1024.h5")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="turns that the four take")
    parser.add_argument("--steps", type=int, default=200, help="steps a turn")
    options = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(options.threads)
    print(f"PyTorch {torch.__version__}, {options.threads} threads\n")
    with tempfile.TemporaryDirectory() as folder:
        contest = Contest(options.program, options.corpus, options.threads, Path(folder))
        contest.compare_losses()
        contest.compare_speeds(options.rounds, options.steps)


if __name__ == "__main__":
    main()
