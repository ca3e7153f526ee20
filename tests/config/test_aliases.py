"""A released name and its better one are the same setting, value or flag."""

import json

import pytest
from harness import assert_bitwise_equal, assert_says

BASE = {"mode": "plan", "routing.source": "zipf", "routing.top_k": 2, "steps": 2, "devices": 16}
BASE |= {"cost.jitter": 0.1, "execute.backward": True}
KEYS = [
    ("placement.group_size", "parallel.expert", 2),
    ("exchange.wire", "exchange.dispatch_format", "padded"),
    ("cost.jitter", "cost.random_delay", 0.5),
    ("cost.jitter_tail", "cost.random_delay_tail", 1.5),
    ("cost.jitter_steps", "cost.random_delay_steps", [1]),
]
VALUES = [
    ("exchange.algorithm", "two-level", "hierarchical"),
    ("whole.sharding", "gradients", "zero-2"),
]
GROUPS = ("routing", "traffic", "modelled")


@pytest.mark.parametrize(("released", "preferred", "value"), KEYS)
def test_a_key_works_under_both_names(switchyard, released, preferred, value):
    old = switchyard.run(BASE | {released: value})
    new = switchyard.run(BASE | {released: None, preferred: value})
    assert_bitwise_equal(new, old, GROUPS)
    assert new.attrs["experiment"] == old.attrs["experiment"]
    settings = switchyard.figures(new.path)["settings"]
    assert settings[released] == settings[preferred] == value
    overridden = switchyard.run(BASE | {released: value}, f"--set={preferred}={json.dumps(value)}")
    assert_bitwise_equal(overridden, old, GROUPS)


@pytest.mark.parametrize(("key", "released", "preferred"), VALUES)
def test_a_value_is_stored_under_its_released_name(switchyard, key, released, preferred):
    settings = BASE | {"model.experts": 16}
    old, new = (switchyard.run(settings | {key: value}) for value in (released, preferred))
    assert_bitwise_equal(new, old, GROUPS)
    assert switchyard.figures(new.path)["settings"][key] == released


def test_both_names_in_one_file_are_refused(switchyard):
    name = switchyard.experiment(BASE | {"placement.group_size": 2, "parallel.expert": 4})
    assert_says(switchyard.refused("run", name), "twice", "placement.group_size", "parallel.expert")


def test_an_error_uses_the_name_that_was_typed(switchyard):
    for key in ("placement.group_size", "parallel.expert"):
        assert_says(switchyard.refused("run", switchyard.experiment(BASE | {key: 3})), f"{key} = 3")
    message = switchyard.refused("run", switchyard.experiment(BASE | {"parallel.exprt": 2}))
    assert_says(message, 'did you mean "parallel.expert"')


def test_a_sweep_is_named_as_it_was_typed(switchyard):
    name = switchyard.experiment(BASE)
    for key in ("exchange.wire", "exchange.dispatch_format"):
        switchyard("sweep", name, f"--vary={key}=exact,padded", "-o", key)
        assert (switchyard.folder / key / f"{key}=padded.h5").is_file()
        assert key in (switchyard.folder / key / "summary.csv").read_text().split("\n")[0]


def test_a_flag_works_under_both_names(switchyard):
    predict = ("predict", "--topology=dgx-h100", "--devices=16", "--bytes-per-device=1MB", "--json")
    old, new = (switchyard(*predict, f"--{flag}=fluid").stdout for flag in ("model", "solver"))
    assert old == new != switchyard(*predict).stdout
    path = switchyard.run(BASE).path
    for flag in ("lanes", "tracks"):
        switchyard("export", path, "--as=timeline", f"--{flag}=3", "-o", flag)
        events = json.loads((switchyard.folder / flag).read_text())["traceEvents"]
        assert sum(event["name"] == "thread_name" for event in events) == 3
