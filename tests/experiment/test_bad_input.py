"""Bad input gets status 2 and one message, which says where, what, and what would work."""

import re

import h5py
import numpy as np
import pytest
from harness import assert_says, topology_text, write_trace

DROPLESS = {"capacity.factor": "dropless"}
UNIFORM = {"routing.source": "uniform"}
TRACE = {"routing.source": "trace", "routing.trace": "trace.h5"}


def refusal(switchyard, settings, **options):
    message = switchyard.refused("run", switchyard.experiment(settings), "-o", "out.h5", **options)
    assert not (switchyard.folder / "out.h5").exists()
    return message


# The key at fault, its value, the other settings that make it wrong, and the way out.
BAD_SETTINGS = [
    ("capacity.facter", 1.25, {}, '"capacity.factor"'),
    ("routing.topk", 2, {}, '"routing.top_k"'),
    ("capacity.factor", 0, {}, '"dropless"'),
    ("capacity.factor", -1.5, {}, "above 0"),
    ("capacity.factor", "lots", {}, '"dropless"'),
    ("capacity.rule", "standart", {}, '"standard"'),
    ("mode", "exec", {}, '"execute"'),
    ("steps", 0, {}, "from 1"),
    ("steps", 2.5, {}, "whole number"),
    ("steps", "ten", {}, "whole number"),
    ("execute.backward", "yes", {}, "true"),
    ("execute.precision", "fp8", {}, "bf16"),
    ("execute.delay", 20, {}, "ms"),
    ("execute.delay", "20 GB", {}, "ms"),
    ("execute.delay_rank", 1, {"execute.delay": "1 ms"}, "mpirun"),
    ("topology", "dgx-a10", {}, '"dgx-a100"'),
    ("topology", "absent.toml", {}, "no such file"),
    ("devices", 2049, {}, "2,048"),
    ("model.preset", "switch-bass", {}, '"switch-base"'),
    ("model.experts", 10**9, {}, "from 1 to"),
    ("batch.corpus", "absent.h5", {}, "no such file"),
    ("batch.sequence_length", 9, {}, "8 would"),
    ("routing.top_k", 9, {}, "8 experts"),
    ("routing.source", "trace", {}, "routing.trace"),
    ("routing.expert_groups", 3, {}, "2 would"),
    ("routing.groups_kept", 1, {"routing.expert_groups": 4, "routing.top_k": 3}, "more groups"),
    ("routing.second_threshold", 0.5, {"routing.top_k": 3}, "two choices"),
    ("routing.reroute_rounds", 2, UNIFORM, "gate"),
    ("routing.reroute_rounds", 2, {"capacity.scope": "expert"}, '"source"'),
    ("capacity.priority", "weight", UNIFORM, "gate"),
    ("capacity.slots", 4, DROPLESS, "remove one"),
    ("capacity.group_tokens", 20, {}, "16 would"),
    ("capacity.group_tokens", 16, {"capacity.scope": "device"}, '"source"'),
    ("placement.group_size", 3, {}, "2 would"),
    ("placement.policy", "file", {}, "placement.file"),
    ("exchange.wire", "padded", DROPLESS, '"exact"'),
    ("exchange.wire", "padded", {"capacity.scope": "expert"}, '"source"'),
    ("balance.scope", "nod", {}, '"node"'),
    ("record.tensors", True, {"mode": "plan"}, '"execute"'),
    ("record.matrix_steps", [1], {}, "last step is 0"),
]


@pytest.mark.parametrize(("key", "value", "others", "way_out"), BAD_SETTINGS, ids=str)
def test_a_bad_setting(switchyard, key, value, others, way_out):
    message = refusal(switchyard, {"seed": 0, key: value} | others)
    assert_says(message, "experiment.toml:2:", key.removeprefix("model."), way_out)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ('topology = "dgx-a100"\n\n[capacity]\nfacter = 1\n', ["bad.toml:4:", '"capacity.factor"']),
        ("steps = 1\ntopology = dgx-a100\n", ["bad.toml:2:", "quotes"]),
        ("[capacity]\nfactor = 1,25\n", ["bad.toml:2:", "point"]),
        ("[capacity]\nfactor = nan\n", ["bad.toml:2:", "capacity.factor"]),
        ("steps = 1\nsteps = 2\n", ["bad.toml:2:", "steps"]),
        ("", ["bad.toml", "topology", "dgx-a100"]),
    ],
)
def test_a_bad_experiment_file(switchyard, text, parts):
    switchyard.write("bad.toml", text)
    assert_says(switchyard.refused("run", "bad.toml"), *parts)


@pytest.mark.parametrize(
    ("command", "parts"),
    [
        ("rnu", ['"run"']),
        ("run", ["usage"]),
        ("run absent.toml", ["absent.toml"]),
        ("run experiment.toml --froce", ['"--force"']),
        ("run experiment.toml --set steps", ["KEY=VALUE"]),
        ("run experiment.toml --set step=2", ["--set", '"steps"']),
        ("run experiment.toml --threads 0", ["--threads", "from 1"]),
        ("run experiment.toml --force --resume", ["--force", "--resume"]),
        ("run experiment.toml -o .", ["-o"]),
        ("run experiment.toml -o experiment.toml/out.h5", ["not a folder"]),
        ("show experiment.toml", ["experiment.toml", "HDF5"]),
        ("show .", ["no results"]),
        ("list dgx-a10", ['"dgx-a100"']),
    ],
)
def test_a_bad_command_line(switchyard, command, parts):
    switchyard.experiment()
    assert_says(switchyard.refused(*command.split()), *parts)


@pytest.mark.parametrize(
    ("lines", "parts"),
    [
        ("bandwidth = 50", ["bandwidth", "no unit", "GB/s"]),
        ('bandwidth = "50"', ["bandwidth", "no unit", "GB/s"]),
        ('bandwidth = "50 GB"', ["bandwidth", "GB/s"]),
        ('bandwidth = "0 GB/s"', ["bandwidth", "positive"]),
        ('bandwith = "50 GB/s"', ["bandwith", "bandwidth"]),
        ('shape = "torrus"\nbandwidth = "1 GB/s"', ["shape", '"torus"']),
        ('edges = [[0, 1], [2, 3]]\nshape = "graph"\nbandwidth = "1 GB/s"', ["edges", "connected"]),
        ('edges = [[0, 4]]\nshape = "graph"\nbandwidth = "1 GB/s"', ["edges", "0 to 3"]),
    ],
)
def test_a_bad_topology(switchyard, lines, parts):
    switchyard.write("machine.toml", topology_text(f'name = "node"\nsize = 4\n{lines}'))
    assert_says(refusal(switchyard, {"topology": "machine.toml"}), "machine.toml:8:", *parts)


@pytest.mark.parametrize(
    ("text", "others", "parts"),
    [
        ("[0, 1", {}, ["not JSON"]),
        ('{"phy2log": [[0, 1]]}', {}, ['"devices"']),
        ('{"devices": 2, "phy2log": [[0, 1, 0]]}', {}, ["phy2log[0]", "3 slots", "-1"]),
        ('{"devices": 2, "phy2log": [[0, 2]]}', {}, ["phy2log[0][1]", "0 to 1"]),
        ('{"devices": 2, "phy2log": [[0, -1]]}', {}, ["no expert 1"]),
        ('{"devices": 3, "phy2log": [[0, 1, 0]]}', {}, ["3 devices", "has 4"]),
        ('{"devices": 2, "phy2log": [[0, 1], [1, 0]]}', {"model.layers": 3}, ["model.layers"]),
        ('{"devices": 2, "phy2log": [[0, 1, 0, -1]]}', {"capacity.scope": "device"}, ['"expert"']),
    ],
)
def test_a_bad_placement(switchyard, text, others, parts):
    switchyard.write("places.json", text)
    s = {"model.experts": 2, "placement.policy": "file", "placement.file": "places.json"}
    assert_says(refusal(switchyard, s | others), "places.json", *parts)


def ending_in(value, dtype=int):
    """The 128 tokens of a step: all zeros but the last."""
    return np.array([0] * 127 + [value], dtype).reshape(128, 1, 1)


# expert_ids, gate_weights, other settings, and what the message holds.
BAD_TRACES = {
    "short": (ending_in(0)[1:], None, {}, ["127", "128", "routing.repeat"]),
    "expert too high": (ending_in(8), None, {}, ["token 127", "0 to 7"]),
    "expert too low": (ending_in(-2), None, {}, ["token 127", "-1"]),
    "expert beyond 32 bits": (ending_in(2**32), None, {}, ["token 127", "4294967296"]),
    "unsigned -1": (ending_in(255, np.uint8), None, {}, ["token 127", "255"]),
    "only padding": (np.full((128, 1, 1), -1), None, {}, ["-1"]),
    "floats": (ending_in(0, float), None, {}, ["integers"]),
    "two axes": (ending_in(0)[:, 0], None, {}, ["[token, layer, choice]"]),
    "too few layers": (ending_in(0), None, {"model.layers": 2}, ["model.layers", "1 layer"]),
    "too few choices": (ending_in(0), None, {"routing.top_k": 2}, ["top_k", "1 choice"]),
    "NaN weight": (ending_in(0), ending_in(np.nan, float), {}, ["token 127", "finite"]),
    "short weights": (ending_in(0), np.ones((127, 1, 1)), {}, ["gate_weights", "127"]),
}


@pytest.mark.parametrize("name", BAD_TRACES)
def test_a_bad_trace(switchyard, name):
    ids, weights, others, parts = BAD_TRACES[name]
    write_trace(switchyard.folder / "trace.h5", ids, weights)
    assert_says(refusal(switchyard, TRACE | others), "trace.h5", *parts)


def test_a_file_of_another_kind(switchyard):
    with h5py.File(switchyard.folder / "trace.h5", "w") as file:
        file["experts"] = ending_in(0)
    assert_says(refusal(switchyard, TRACE), "trace.h5", "expert_ids")
    assert_says(refusal(switchyard, {"batch.corpus": "trace.h5"}), "trace.h5", "switchyard corpus")


def test_a_job_too_big_for_memory(switchyard):
    # 2,048 experts × 2 matrices × 2,080 × 6,144 × 4 bytes are 209 GB a layer: 62.8 TB in 300.
    s = {"model.experts": 2048, "model.d_model": 2080, "model.d_ff": 6144, "model.layers": 300}
    message = refusal(switchyard, s)
    assert 62.8 <= float(re.search(r"needs about ([\d.]+) TB", message)[1]) < 2 * 62.8
    assert_says(message, "execute.d_model", "execute.d_ff", "plan")


@pytest.mark.parametrize(
    ("settings", "part"),
    [
        ({"capacity.facter": 1}, '"capacity.factor"'),
        ({"devices": 2}, "at most 2"),
        (TRACE, "token 127"),  # the last rank's
        (TRACE | {"steps": 2}, "too short"),
        ({"model.d_model": 2**18, "model.d_ff": 2**18, "model.layers": 100}, "memory"),
    ],
)
def test_several_ranks_end_with_one_message(switchyard, settings, part):
    write_trace(switchyard.folder / "trace.h5", ending_in(8))
    assert part in refusal(switchyard, settings, ranks=3)
