"""The studies' scripts, and the summaries that they wrote."""

import csv
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import CHECKOUT, PROGRAM

NAMES = sorted(path.stem for path in CHECKOUT.glob("results/*.csv"))


def conduct(name, folder, *options):
    script = CHECKOUT / f"experiments/{name.replace('-', '_')}.py"
    words = [sys.executable, script, "--program", PROGRAM, "--results", folder, "--runs", folder]
    subprocess.run([*words, *options], check=True, capture_output=True)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_a_summarys_tables_are_those_of_its_rows(tmp_path, name):
    for suffix in (".csv", ".md"):
        shutil.copy(CHECKOUT / f"results/{name}{suffix}", tmp_path)
    conduct(name, tmp_path, "--redraw")
    assert (tmp_path / f"{name}.md").read_text() == (CHECKOUT / f"results/{name}.md").read_text()
    assert (tmp_path / f"{name}.png").stat().st_size > 0


@pytest.mark.parametrize("name", ["direct-vs-two-level", "top1-vs-top2"])
def test_a_plan_study_gives_its_rows_again(tmp_path, name):
    def rows(folder):
        with Path(folder, f"{name}.csv").open() as file:
            return [row for row in csv.DictReader(file) if row["seed"] == "0"]

    conduct(name, tmp_path, "--set=seed=0")
    assert rows(tmp_path) == rows(CHECKOUT / "results") != []
