"""scripts/demo, on smaller batches."""

import re
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
from harness import CHECKOUT, MPIRUN, PROGRAM, assert_close, assert_says

STAND_INS = {
    "scripts/common.sh": "set -euo pipefail; say() { :; }; build() { :; }\n"
    f'python_environment() {{ :; }}; on_ranks() {{ {" ".join(MPIRUN)} -n "$@"; }}',
    ".venv/bin/python": f"exec '{sys.executable}' \"$@\"",
    "build/switchyard": f"""case "$1 $2" in
        "sweep granite-job") less=(routing.devices=16 batch.sequence_length=2048) ;;
        "sweep granite-layers") less=(steps=3 model.layers=2) ;;
        place*) less=(batch.tokens_per_device=256 placement.objective=load) ;;
        esac
        exec '{PROGRAM}' "$@" "${{less[@]/#/--set=}}\"""",
}


@pytest.mark.slow
def test_its_last_screen_has_the_figures_of_its_results(switchyard):
    for name in ("scripts", "studies", "traces"):
        shutil.copytree(CHECKOUT / name, switchyard.folder / name)
    (switchyard.folder / "python").symlink_to(CHECKOUT / "python")
    for name, text in STAND_INS.items():
        switchyard.write(name, f"#!/bin/bash\n{text}\n").chmod(0o755)
    screen = switchyard(program=["bash", "scripts/demo"], stderr=subprocess.STDOUT).stdout
    assert len(screen.splitlines()) <= 40
    assert max(map(len, screen.splitlines())) <= 100
    assert not re.search(r"\bnan\b|Warning", screen)
    assert_says(" ".join(screen.split()), "2,048 GPUs", "library deepep", "24,576 tokens, in 48")

    def read(name):
        return switchyard.read(f"out/demo/{name}.h5")

    def step(result):
        return result["modelled/whole_step_seconds"][0]

    def numbers(start, row=0):
        line = re.findall(rf"^  {start}(.*)", screen, re.M)[row]
        return [float(number) for number in re.findall(r"-?[\d.]+", line)]

    capped, real = (
        read(f"real-routing/parallel.expert=16,capacity.factor={f}") for f in (1.25, "dropless")
    )
    _, dropped, _, shown, *_ = numbers("EP 16, over 2 nodes")
    assert dropped == round(
        100 - 100 * capped["routing/kept"].sum() / capped["routing/demand"].sum(), 1
    )
    assert shown == round(1e3 * step(real))

    first, second = (
        read(f"top-k/routing.source=trace,routing.top_k={k},capacity.factor=dropless")
        for k in (1, 2)
    )
    assert_close(numbers(r"its first choices\*")[-3], step(second) / step(first), 0.01)

    before, after = (
        read(f"placement/ep16-on-b/placement.policy={p}") for p in ("contiguous", "file")
    )
    assert_close(numbers("EP 16, over 2 nodes", 1)[-3], step(before) / step(after), 0.01)
    # It is judged on documents that it was not fitted to.
    assert_says(after.attrs["experiment"], "half-b.h5", "ep16-from-a.json")
    log = (switchyard.folder / "out/demo/log.txt").read_text()
    assert re.search(r"ep16-from-a\.json --loads \S+half-a\.h5", log)
    halves = []
    for name in "ab":
        with h5py.File(switchyard.folder / f"out/demo/placement/half-{name}.h5") as file:
            halves.append(set(file["document"]))
            assert np.bincount(file["token_domain"]).tolist() == [3 * 512] * 8
    assert halves[0].isdisjoint(halves[1])

    timed = read("timed/2-rank-layers/routing.top_k=1")["measured/step_seconds"][1:]
    assert numbers("2 MPI ranks")[0] == round(1e3 * np.median(timed))
    assert (switchyard.folder / "out/demo/report.html").exists()
