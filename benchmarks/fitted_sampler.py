"""Fits the sampler to half of a trace's documents, and holds it against the other half."""

import tempfile
from pathlib import Path

import h5py
from driving import json_of, output_of, parser_for, print_table

SETTINGS = "mode=plan topology=dgx-a100 batch.tokens_per_device=512 record.per_device=false"
DEVICE_BATCHES = 512
DROPLESS = "capacity.factor=dropless"
DEDUPLICATED = f"{DROPLESS} exchange.dispatch_format=per-device"
# A figure of `show --json`, the devices, and what else is set.
CASES = {f"drops at {cf}": ("drop_rate", 8, f"capacity.factor={cf}") for cf in (1, 1.25, 1.5, 2)}
CASES |= {f"busiest of {n} devices": ("device_imbalance", n, DROPLESS) for n in (8, 32)}
CASES |= {f"deduplicated bytes on {n}": ("dispatch_bytes", n, DEDUPLICATED) for n in (4, 16)}


def halves(trace: Path, folder: Path, alternate: bool = False) -> tuple[Path, Path]:
    """The earlier documents and the later ones, or else the even and the odd."""
    paths = folder / "earlier.h5", folder / "later.h5"
    with h5py.File(trace) as whole:
        document = whole["document"][...]
        later = document % 2 == 1 if alternate else document > document.max() // 2
        for path, rows in zip(paths, (~later, later), strict=True):
            with h5py.File(path, "w") as half:
                half.attrs.update(whole.attrs)
                half.update(
                    {
                        name: data[...][rows]
                        for name, data in whole.items()
                        if len(data) == len(rows)
                    }
                )
    return paths


def errors(program: Path, seen: Path, unseen: Path) -> dict[str, tuple[float, float, float]]:
    """By case: the unseen half's figure, and the errors of the seen half and of its fit."""
    empty, result = seen.with_name("empty.toml"), seen.with_name("result.h5")
    empty.touch()

    def figure(case: str, trace: Path, source: str) -> float:
        name, devices, more = CASES[case]
        settings = f"{SETTINGS} {more} {source} devices={devices} steps={DEVICE_BATCHES // devices}"
        words = [f"--set={word}" for word in (*settings.split(), f"routing.trace={trace}")]
        output_of(program, "run", empty, "-o", result, "--force", *words)
        return float(json_of(program, "show", result)[0][name])

    replayed, found = "routing.source=trace routing.resample=true", {}
    for case in CASES:
        true = figure(case, unseen, replayed)
        found[case] = (
            true,
            figure(case, seen, replayed) / true - 1,
            figure(case, seen, "routing.source=fitted") / true - 1,
        )
    return found


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("trace", type=Path, nargs="?", default="traces/granite.h5")
    parser.add_argument("--alternate", action="store_true", help="hold out every other document")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        found = errors(options.program, *halves(options.trace, Path(folder), options.alternate))
    print_table(
        ["figure", "held-out half", "other half, replayed", "other half, fitted"],
        (
            [case, f"{true:.4g}", f"{own:+.1%}", f"{fit:+.1%}"]
            for case, (true, own, fit) in found.items()
        ),
    )


if __name__ == "__main__":
    main()
