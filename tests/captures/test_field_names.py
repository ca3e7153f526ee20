"""Columns and keys with other names."""

import csv

import pytest
from capture_files import imported, json_lines, refusal
from harness import assert_equal, assert_says

IDS = [[[6, 7], [7, 3]], [[6, 0], [4, 3]], [[4, 7], [5, 4]]]
ROWS = [(n, word, IDS[t][n]) for n in range(2) for t, word in enumerate(["one", "two", "three"])]


def table(header, form='{},{},"{}"'):
    return header + "\n" + "".join(form.format(*row) + "\n" for row in ROWS)


def records(*keys):
    return json_lines(dict(zip(keys, row, strict=True)) for row in ROWS)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (table("Layer,Token,Chosen Expert IDs"), []),
        (table("Layer No;Token;Top-K Experts", "{};{};{}"), []),
        (table("layerIdx,token,topkIndices"), []),
        (table("layer_name,token,experts", 'model.layers.{}.mlp,{},"tensor({})"'), []),
        (table("Layer,Token,Picks"), ["experts=picks"]),
        (table("Layer,Token,Picks"), ["Picks"]),
        (table("Block,Word,Picks"), ["experts=Picks", "layer=Block", "token=Word"]),
        (records("moe_layer", "token", "Selected Experts"), []),
        (records("L", "word", "picks"), ["experts=picks", "layer=L"]),
        (
            json_lines(
                {"layer": n, "position": t, "expert": expert}
                for t, token in enumerate(IDS)
                for n, experts in enumerate(token)
                for expert in experts
            ),
            [],
        ),
    ],
)
def test_names_are_understood_or_given(switchyard, text, columns):
    flags = [f"--column={column}" for column in columns]
    assert_equal(imported(switchyard, switchyard.write("in", text), *flags)[0]["expert_ids"], IDS)


def test_a_column_of_counts_can_be_named(switchyard):
    switchyard.write("in", "layer,expert,hits\n0,0,5\n0,1,7\n")
    assert_says(refusal(switchyard, "in"), "--column count=NAME")
    assert_equal(imported(switchyard, "in", "--column=count=hits")[0]["counts"], [[[5, 7]]])


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        (table("Layer,Token,Picks"), [], ["in:1", "Layer, Token, Picks", "--column experts=NAME"]),
        (table("Layer,Word,Picks"), [], ["--column experts=NAME"]),
        (records("layer", "token", "picks"), [], ["in:1", "--column experts=NAME"]),
        (table("Layer,Token,Picks"), ["--column=experts=pcks"], ['did you mean "Picks"']),
        (table("Layer,Token,Picks"), ["--column=exprts=picks"], ['did you mean "experts"']),
        (table("which_layer,token,experts"), [], ["--column layer=NAME"]),
        (json_lines([{"layer": 0, "num_experts": 8}]), [], ["--column experts=NAME"]),
    ],
)
def test_a_name_that_is_not_known_is_asked_for(switchyard, text, flags, words):
    switchyard.write("in", text)
    assert_says(refusal(switchyard, "in", *flags), *words)


def test_logs_of_one_layer_each_are_not_taken_for_documents(switchyard):
    for n in range(2):
        switchyard.write(f"{n}.jsonl", json_lines({"layer": n, "topk_ids": t[n]} for t in IDS))
    assert_says(refusal(switchyard, "0.jsonl", "1.jsonl"), "1.jsonl: has other layers")


def test_a_tokens_text_may_be_anything(switchyard):
    with open(switchyard.folder / "in", "w", newline="") as file:
        rows = [
            (word, n, IDS[t][n]) for t, word in enumerate(["#", '",\n', "\n\n"]) for n in (0, 1)
        ]
        csv.writer(file).writerows([("token", "layer", "experts"), *rows])
    assert_equal(imported(switchyard, "in")[0]["expert_ids"], IDS)
    switchyard.write("in", 'token,layer,expert\n",0,1\na,0,2\n",0,3\n')
    assert_says(refusal(switchyard, "in"), "in:2: has a quote that is not closed")


def test_a_record_that_lost_its_layer_is_refused(switchyard):
    switchyard.write("in", json_lines({"layer": n, "topk_ids": [1, 2]} for n in (0, None)))
    assert_says(refusal(switchyard, "in"), "in:2: some records name their layer")
