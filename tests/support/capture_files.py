"""Routing with known values, and the files in which other tools would save it."""

import json

import numpy as np

# Two dense layers, and then three with 8 experts.
CONFIG = {"model_type": "qwen3_moe", "hidden_size": 16, "num_attention_heads": 2, "vocab_size": 32}
CONFIG |= {"intermediate_size": 32, "moe_intermediate_size": 8, "num_experts": 8}
CONFIG |= {"num_hidden_layers": 5, "mlp_only_layers": [0, 1], "num_experts_per_tok": 2}


def choices(tokens, layers=3, top_k=2, seed=0):
    """[token, layer, choice], uniformly among 8 experts."""
    return np.argsort(np.random.default_rng(seed).random((tokens, layers, 8)))[:, :, :top_k]


def with_dense(ids, at=(0, 0), fill=0):
    return np.insert(ids, at, fill, axis=1)


def config(switchyard, **keys):
    switchyard.write("config.json", json.dumps(CONFIG | keys))
    return "--config=config.json"


def saved(switchyard, array, name="a.npy"):
    np.save(switchyard.folder / name, array)
    return name


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def imported(switchyard, *arguments, **options):
    """The trace, and what was printed."""
    said = switchyard("import", *arguments, "-o", "t.h5", "--force", **options).stdout
    assert not list(switchyard.folder.glob(".*"))
    return switchyard.read("t.h5"), said


def refusal(switchyard, *arguments):
    message = switchyard.refused("import", *arguments, "-o", "refused.h5")
    assert not list(switchyard.folder.glob("*refused*"))
    return message
