"""The routed experts in vLLM's and SGLang's responses."""

import base64
import io
import json

import numpy as np
import pytest
from capture_files import choices, config, imported, json_lines, refusal, with_dense
from harness import assert_equal, assert_says

IDS = choices(30)
PARTS = np.split(with_dense(IDS), [12])


def bare(ids, kind="<i4"):
    return base64.b64encode(ids.astype(kind).tobytes()).decode()


def npy(ids):
    file = io.BytesIO()
    np.save(file, ids.astype("u1"))
    return base64.b64encode(file.getvalue()).decode()


def usage(ids):
    """The last token that is generated does not go through the model."""
    return {"prompt_tokens": len(ids) - 4, "completion_tokens": 5}


def generate(ids):
    return {"text": "…", "meta_info": {"id": "r", "routed_experts": bare(ids)} | usage(ids)}


FORMS = {
    "SGLang's /generate": generate,
    "SGLang's chat": lambda ids: {
        "choices": [{"index": 0}],
        "usage": usage(ids),
        "sglext": {"routed_experts": bare(ids)},
    },
    "the field alone": lambda ids: {"routed_experts": bare(ids)},
    "vLLM's .npy": lambda ids: {"choices": [{"routed_experts": npy(ids)}], "usage": usage(ids)},
    "vLLM's lists": lambda ids: {
        "prompt_routed_experts": ids[:7].tolist(),
        "choices": [{"routed_experts": ids[7:].tolist()}],
    },
    "a batch job": lambda ids: {"response": {"body": {"choices": [{"routed_experts": npy(ids)}]}}},
    "with a shape": lambda ids: {
        "routed_experts": {"data": bare(ids, "<i2"), "dtype": "int16", "shape": ids.shape}
    },
}
FILES = {
    "lines": lambda records: [json_lines(records)],
    "list": lambda records: [json.dumps(records)],
    "indented list": lambda records: [json.dumps(records, indent=1)],
    "a file each": lambda records: [json.dumps(record, indent=2) for record in records],
}


@pytest.mark.parametrize("files", FILES)
@pytest.mark.parametrize("form", FORMS)
def test_each_response_is_a_document(switchyard, form, files):
    texts = FILES[files]([FORMS[form](part) for part in PARTS])
    names = [switchyard.write(f"{i}.json", text) for i, text in enumerate(texts)]
    trace, _ = imported(switchyard, *names, config(switchyard))
    assert_equal(trace["expert_ids"], IDS)
    assert_equal(trace["document"], [0] * 12 + [1] * 18)


@pytest.mark.parametrize(
    ("form", "flags"),
    [
        ("the field alone", ["--layers=5", "--top-k=2"]),
        ("SGLang's /generate", ["--top-k=2"]),
        ("vLLM's .npy", []),
    ],
)
def test_the_shape_need_not_come_from_a_config(switchyard, form, flags):
    switchyard.write("in", json_lines(map(FORMS[form], PARTS)))
    assert_equal(imported(switchyard, "in", *flags)[0]["expert_ids"], IDS)


def test_responses_without_routing_are_counted(switchyard):
    none = {"meta_info": {"routed_experts": None}}
    switchyard.write("in", json_lines([none, *map(generate, PARTS)]))
    assert_says(imported(switchyard, "in", config(switchyard))[1], "1 record without experts")


GOOD = generate(PARTS[0])


@pytest.mark.parametrize(
    ("record", "flags", "words"),
    [
        (GOOD, [], "--config FILE, or --top-k N and --layers N"),
        (GOOD, ["--layers=3", "--top-k=2"], "120 ids for 12 tokens"),  # only the MoE layers
        (GOOD, ["--layers=10", "--top-k=2"], "120 ids for 12 tokens"),
        ({"routed_experts": bare(PARTS[0])}, ["--layers=7", "--top-k=2"], "does not fit 7 layers"),
        ({"routed_experts": bare(PARTS[0])[:-4]}, ["--layers=5", "--top-k=2"], "cut off"),
        ({"routed_experts": npy(PARTS[0])[:-8]}, [], "cut off"),
        ({"routed_experts": "AAAA...A"}, [], "not base64, at its character 5"),
        ({"routed_experts": npy(PARTS[0][0])}, [], "not [token, layer, choice]"),
        ({"routed_experts": {"data": "AAAA"}}, [], '"dtype"'),
        ({"meta_info": {"id": "r"}}, [], "--enable-return-routed-experts"),
    ],
)
def test_a_wrong_response_is_refused(switchyard, record, flags, words):
    switchyard.write("in", json_lines([record]))
    assert_says(refusal(switchyard, "in", *flags), "in:", words)
