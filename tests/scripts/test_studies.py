"""The studies' scripts, and the pages that they wrote."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from degrade import counts_of, zipf_exponent
from gathering import share_out, write_placement
from halve_trace import halves
from harness import CHECKOUT, PROGRAM
from page import modelled, percent_more, spread

NAMES = sorted(path.stem for path in CHECKOUT.glob("results/*.csv"))


def conduct(name, folder, *options):
    script = CHECKOUT / f"studies/{name.replace('-', '_')}.py"
    words = [sys.executable, script, "--program", PROGRAM, "--results", folder, "--runs", folder]
    return subprocess.run([*words, *options], capture_output=True, text=True)


def rows_of(folder, name, **wanted):
    with Path(folder, f"{name}.csv").open() as file:
        filled = [{key: cell for key, cell in row.items() if cell} for row in csv.DictReader(file)]
    return [row for row in filled if wanted.items() <= row.items()]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_a_pages_tables_are_those_of_its_rows(tmp_path, name):
    for suffix in (".csv", ".md"):
        shutil.copy(CHECKOUT / f"results/{name}{suffix}", tmp_path)
    done = conduct(name, tmp_path, "--redraw")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / f"{name}.md").read_text() == (CHECKOUT / f"results/{name}.md").read_text()
    assert (tmp_path / f"{name}.png").stat().st_size > 0


@pytest.mark.parametrize(
    ("name", "part"), [("direct-vs-two-level", "uniform"), ("modularity", "granite")]
)
@pytest.mark.slow
def test_a_part_gives_its_rows_again(tmp_path, name, part):
    done = conduct(name, tmp_path, "--set=seed=0", "--only", part)
    assert "The page needs" in done.stdout, done.stderr
    assert rows_of(tmp_path, name) == rows_of(CHECKOUT / "results", name, part=part, seed="0") != []


def test_an_unknown_part_is_refused_with_those_that_there_are(tmp_path):
    done = conduct("stragglers-at-scale", tmp_path, "--only", "deep")
    assert done.returncode == 1
    assert "no part deep; it has depth, jobs" in done.stderr


def test_comparisons_pair_the_seeds():
    def runs(*seconds):
        return [{"seed": seed, "modelled_seconds": each} for seed, each in enumerate(seconds)]

    assert spread(percent_more(runs(3, 12), runs(2, 10)), 0) == "35 (20 to 50)"
    with pytest.raises(ValueError, match="same seeds"):
        percent_more(runs(3, 12), runs(2))


def test_a_modelled_time_has_the_mean_of_the_seeds_ranges():
    keys = ("modelled_seconds", "modelled_low_seconds", "modelled_high_seconds")
    rows = [dict(zip(keys, times, strict=True)) for times in ((1, 0.5, 2), (3, 2.5, 5))]
    assert modelled(rows, 0) == "2,000 [1,500, 3,500]"


def test_the_halves_of_a_trace_share_no_document_and_split_each_domain():
    first, second = halves(CHECKOUT / "traces/granite.h5", seed=3)
    assert not set(first["document"]) & set(second["document"])
    for half in (first, second):  # three documents of 512 tokens from each of eight domains
        assert np.bincount(half["token_domain"]).tolist() == [3 * 512] * 8


def test_counts_are_by_layer_and_expert():
    ids = np.array([[[0, 1], [2, 1]], [[0, 2], [2, 0]]])
    assert counts_of(ids, 4).tolist() == [[2, 1, 1, 0], [1, 1, 2, 0]]


def test_the_zipf_exponent_gives_the_busiest_expert_its_load():
    # With one choice and exponent 1, four experts have the shares 12, 6, 4 and 3 of 25.
    ids = np.repeat([2, 0, 1, 3], [12, 6, 4, 3]).reshape(25, 1, 1)
    assert zipf_exponent(ids, 4) == pytest.approx(1, abs=0.03)


def test_the_row_with_most_to_lose_chooses_first():
    # All four want node 0, which has room for two. Rows 1 and 3 would lose 8 and 5, the others 1.
    assert share_out(np.array([[9, 8], [9, 1], [3, 2], [6, 1]])).tolist() == [1, 0, 1, 0]


def test_gathering_finds_the_experts_that_documents_share(tmp_path):
    draw = np.random.default_rng(0)
    planted = np.array([draw.permutation(32).reshape(4, 8) for _ in range(2)])  # layer, topic
    document = np.arange(40).repeat(64)
    ids = planted[np.arange(2), (document % 4)[:, None], draw.integers(8, size=(len(document), 2))]
    with h5py.File(tmp_path / "trace.h5", "w") as trace:
        trace.update(expert_ids=ids[..., None], document=document)
        trace.attrs["experts"] = 32
    write_placement(tmp_path / "placed.json", tmp_path / "trace.h5", devices=32, seed=0)
    placed = np.reshape(json.loads((tmp_path / "placed.json").read_text())["phy2log"], (2, 4, 8))
    # A topic's experts share a node, and it is the same node in both layers.
    by_node, by_topic = (np.sort(each).swapaxes(0, 1).tolist() for each in (placed, planted))
    assert sorted(by_node) == sorted(by_topic)
