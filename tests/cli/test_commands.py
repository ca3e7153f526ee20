"""`show`, `list` and the help."""

import csv
import io
import json
import re

import pytest
import tomli
from harness import CHECKOUT, ROW, assert_says

COMMANDS = ["run", "sweep", "show", "corpus", "list"]
TOPOLOGIES = sorted(path.stem for path in (CHECKOUT / "topologies").glob("*.toml"))
PRESETS = sorted(path.stem for path in (CHECKOUT / "presets").glob("*.toml"))
EXPERIMENTS = sorted(path.name for path in (CHECKOUT / "experiments").glob("*.toml"))


@pytest.fixture
def lopsided(switchyard):
    """Two devices with an expert each and two slots a source; 3 of 8 assignments drop."""
    s = switchyard.trace([[[0], [0], [0], [0]], [[0], [0], [0], [1]]])
    s |= {"model.experts": 2, "capacity.factor": 1, "exchange.wire": "padded"}
    return switchyard.run(s | {"steps": 2, "routing.repeat": True}).path


def test_figures_worked_by_hand(switchyard, lopsided):
    figures = switchyard.figures(lopsided)
    expected = {
        "drop_rate": 3 / 8,
        "unserved_rate": 3 / 8,
        "effective_factor": 1,
        "expert_imbalance": 7 / 4,  # asked: 7 and 1
        "device_imbalance": 4 / 2.5,  # served: 4 and 1
        "dispatch_bytes": 4 * ROW,  # two slots each way
        "padding_share": 1 / 2,  # device 0's are empty
    }
    assert {key: figures[key] for key in expected} == pytest.approx(expected)
    typed = {"capacity.factor": 1.0, "steps": 2, "routing.repeat": True, "mode": "execute"}
    for key, value in typed.items():
        assert (figures["settings"][key], type(figures["settings"][key])) == (value, type(value))

    text = switchyard("show", lopsided).stdout
    assert re.search(r"dropped +37\.50%", text)
    assert_says(text, "1.75×", "1.60×", "50.00% of it padding", "node", "fabric", "wait")


def test_csv_has_the_figures_of_json(switchyard, lopsided):
    other = switchyard.run({"mode": "plan"}, output='a "plan", too.h5').path
    runs = json.loads(switchyard("show", lopsided, other, "--json").stdout)
    rows = list(csv.DictReader(io.StringIO(switchyard("show", lopsided, other, "--csv").stdout)))
    assert [row["file"] for row in rows] == [str(lopsided), str(other)]
    for run, row in zip(runs, rows, strict=True):
        assert float(row["drop_rate"]) == run["drop_rate"]
        assert float(row["tier_bytes.node"]) == run["tier_bytes"]["node"]
        assert row["exchange.wire"] == run["settings"]["exchange.wire"]
    assert rows[1]["measured_step_seconds"] == ""  # a plan measures nothing


def test_a_folder_shows_its_results_and_not_its_inputs(switchyard, lopsided):
    assert switchyard.figures(".")["file"].endswith(lopsided.name)


def test_list_names_everything_that_is_shipped(switchyard):
    assert len(TOPOLOGIES) >= 7
    assert "switch-c" in PRESETS
    first_words = re.findall(r"^ +(\S+)", switchyard("list").stdout, re.MULTILINE)
    assert set(TOPOLOGIES + PRESETS) <= set(first_words)
    assert "capacity.factor" in switchyard("list", "settings").stdout


@pytest.mark.parametrize("name", TOPOLOGIES)
def test_a_shipped_topology_runs_at_2048_devices(switchyard, name):
    s = {"mode": "plan", "routing.source": "uniform", "devices": 2048, "model.experts": 2048}
    s |= {"capacity.factor": "dropless", "record.matrix_steps": []}
    by_name = switchyard.run(s | {"topology": name})
    assert by_name["traffic/tier_bytes"].sum() == 2048 * 32 * ROW
    # What `list` prints is a file to start from.
    switchyard.write("copy.toml", switchyard("list", name).stdout)
    assert switchyard.run({"topology": "copy.toml"}).attrs["topology"] == by_name.attrs["topology"]


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_fills_what_the_experiment_leaves_out(switchyard, name):
    s = {"model.preset": name, "model.d_model": None, "model.d_ff": None, "model.experts": None}
    s |= {"model.layers": 1, "execute.d_model": 8, "execute.d_ff": 8}
    resolved = tomli.loads(switchyard.run(s).attrs["experiment"])
    preset = tomli.loads((CHECKOUT / f"presets/{name}.toml").read_text())
    preset["model"]["layers"] = 1
    for table, values in preset.items():
        assert values.items() <= resolved[table].items()


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_example_experiment_is_valid(switchyard, name):
    # With a sampler in a plan, no corpus is needed.
    settings = ("--set", "mode=plan", "--set", "routing.source=uniform")
    done = switchyard("sweep", CHECKOUT / "experiments" / name, *settings, "--dry-run")
    assert ".h5" in done.stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(switchyard, command):
    done = switchyard(command, "--help")
    assert f"switchyard {command}" in done.stdout.partition("Examples:")[2]
    assert done.stderr == ""


def test_the_bare_program_names_its_commands(switchyard):
    usage = switchyard("--help").stdout
    assert_says(usage, "Examples:", *COMMANDS)
    assert switchyard(status=2).stderr == usage
    assert re.match(r"switchyard \d+\.\d+", switchyard("--version").stdout)


def test_a_failed_write_to_standard_output_is_an_error(switchyard):
    with open("/dev/full", "w") as full:
        assert "standard output" in switchyard("list", status=1, stdout=full).stderr


def test_a_random_second_expert_takes_nothing_from_top_1(switchyard):
    result = switchyard.run({"routing.second_threshold": 1000, "capacity.factor": "dropless"})
    assert result["routing/kept"].sum() == 4 * 32  # devices × tokens
    assert "no second choice" in result.attrs["notes"]


def test_a_preset_set_on_a_result_overrides_what_was_only_a_default(switchyard):
    settings = {"mode": "plan", "routing.source": "uniform", "model.experts": None}
    switchyard.run(settings, output="plain.h5")
    switchyard("run", "plain.h5", "--set", "model.preset=mixtral-8x7b", "-o", "mixtral.h5")
    found = switchyard.figures("mixtral.h5")["settings"]
    assert (found["model.experts"], found["routing.top_k"]) == (8, 2)
    assert found["model.d_model"] == 16  # the user's own
