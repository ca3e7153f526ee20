"""A sweep writes a result for each point, and never mistakes an old file for one."""

import csv
import signal

import pytest
from harness import TIMEOUT, assert_bitwise_equal, assert_says, wait_for_steps

GRID = '[sweep]\n"capacity.factor" = [1.0, 2.0, "dropless"]\n"routing.top_k" = [1, 2]\n'
SWEEP = ("sweep", "grid.toml", "-o", "out")


@pytest.fixture
def out(switchyard):
    """Writes grid.toml, of six points; returns the folder that the sweep will make."""
    with (switchyard.folder / switchyard.experiment(name="grid.toml")).open("a") as file:
        file.write(GRID)
    return switchyard.folder / "out"


def summary(folder):
    with (folder / "summary.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def stamps(folder):
    """What changes when a result is written again."""
    return {path.name: (path.stat().st_ino, path.read_bytes()) for path in folder.glob("*.h5")}


def test_each_point_is_the_run_of_its_settings(switchyard, out):
    done = switchyard(*SWEEP, ranks=2)
    assert done.stdout.count("6 of 6 points finished") == 1
    rows = summary(out)
    assert sorted(row["file"] for row in rows) == sorted(stamps(out))
    points = [(row["capacity.factor"], int(row["routing.top_k"])) for row in rows]
    assert points == [(factor, k) for factor in ("1.0", "2.0", "dropless") for k in (1, 2)]
    for row, (factor, k) in zip(rows, points, strict=True):
        alone = switchyard.run({"routing.top_k": k}, "--set", f"capacity.factor={factor}")
        assert_bitwise_equal(switchyard.read(out / row["file"]), alone)
        dropped = 1 - alone["routing/kept"].sum() / (4 * 32 * k)
        assert float(row["drop_rate"]) == pytest.approx(dropped)


def test_vary_adds_an_axis_or_replaces_the_files(switchyard, out):
    switchyard(*SWEEP, "--vary", "capacity.factor=1.5", "--vary", "seed=3,4", "--set", "steps=2")
    keys = ("capacity.factor", "routing.top_k", "seed", "steps")
    points = sorted(tuple(row[key] for key in keys) for row in summary(out))
    assert points == [("1.5", k, seed, "2") for k in "12" for seed in "34"]


def test_started_again_it_runs_only_what_is_missing(switchyard, out):
    switchyard(*SWEEP)
    before = stamps(out)
    assert "0 of 6 points to run" in switchyard(*SWEEP).stderr
    assert stamps(out) == before

    lost, _ = before.popitem()
    (out / lost).unlink()
    assert "1 of 6 points to run" in switchyard(*SWEEP).stderr
    after = stamps(out)
    del after[lost]
    assert after == before
    assert len(summary(out)) == 6


def test_an_interrupted_sweep_goes_on_from_its_last_step(switchyard):
    name = switchyard.experiment({"steps": 40, "execute.delay": "50 ms"})
    command = ("sweep", name, "--vary", "seed=1", "-o", "out")
    process = switchyard.start(*command)
    wait_for_steps(process, switchyard.folder / "out/seed=1.h5", 2)
    process.send_signal(signal.SIGINT)
    _, err = process.communicate(timeout=TIMEOUT)
    assert process.returncode == 1
    assert "the same command continues" in err
    switchyard(*command)
    resumed = switchyard.read("out/seed=1.h5")
    assert resumed.attrs["first_step"] >= 2
    assert_bitwise_equal(resumed, switchyard.run({"steps": 40, "seed": 1}))


def test_a_file_with_other_settings_is_not_a_finished_point(switchyard, out):
    switchyard(*SWEEP)
    before = stamps(out)
    assert_says(switchyard.refused(*SWEEP, "--set", "seed=1"), "seed = 0, not 1", "--force")
    assert stamps(out) == before
    switchyard(*SWEEP, "--set", "seed=1", "--force")
    assert [row["seed"] for row in summary(out)] == ["1"] * 6


@pytest.mark.parametrize("changed", ["trace", "topology"])
def test_a_file_from_other_inputs_is_not_a_finished_point(switchyard, changed):
    s = switchyard.trace([[[0]], [[1]]]) | {"topology": switchyard.topology([2, 2])}
    command = ("sweep", switchyard.experiment(s), "--vary", "seed=1,2")
    switchyard(*command)
    if changed == "trace":
        switchyard.trace([[[1]], [[1]]])
    else:
        switchyard.topology([1, 2])
    assert changed in switchyard.refused(*command)


@pytest.mark.parametrize("name", ["capacity.factor=2.0,routing.top_k=2.h5", "summary.csv"])
def test_someone_elses_file_is_left_alone(switchyard, out, name):
    theirs = switchyard.write(f"out/{name}", "precious")
    assert_says(switchyard.refused(*SWEEP), name, "--force")
    assert list(out.iterdir()) == [theirs]
    assert theirs.read_text() == "precious"


@pytest.mark.parametrize("first", [0, 1])
def test_shards_run_each_point_once(switchyard, out, first):
    made = []
    for shard in range(first, first + 4):
        before = stamps(out)
        switchyard(*SWEEP, "--shard", f"{shard}/4")
        assert before.items() <= stamps(out).items()
        made.append(len(stamps(out)) - len(before))
    assert sorted(made) == [1, 1, 2, 2]
    assert len(summary(out)) == 6


def test_shards_may_run_at_the_same_time(switchyard, out):
    for process in [switchyard.start(*SWEEP, "--shard", f"{i}/3") for i in range(3)]:
        _, err = process.communicate(timeout=TIMEOUT)
        assert process.returncode == 0, err
    assert "0 of 6 points to run" in switchyard(*SWEEP).stderr


@pytest.mark.parametrize(
    ("arguments", "parts"),
    [
        (["--vary", "routing.top_k=1,9"], ["routing.top_k = 9", "8 experts"]),
        (["--vary", "capacity.facter=1,2"], ["capacity.facter", "capacity.factor"]),
        (["--vary", "seed=1,1"], ["seed", "twice"]),
        (["--shard", "5/4"], ["--shard", "0 to 4"]),
        (["--shard", "2"], ["--shard", "I/N"]),
    ],
)
def test_one_bad_point_is_refused_before_any_is_run(switchyard, out, arguments, parts):
    assert_says(switchyard.refused(*SWEEP, *arguments), *parts)
    assert not out.exists()


def test_a_dry_run_lists_the_points(switchyard, out):
    assert switchyard(*SWEEP, "--dry-run").stdout.count(".h5") == 6
    assert not out.exists()
