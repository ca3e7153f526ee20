"""Matrices of bytes, as people have them."""

import json

import pytest
from harness import assert_close, assert_says

from network import tier, write_topology

MATRIX = "0 1000 2000\n300 0 4000\n50 60 7\n"


def predict_matrix(switchyard, text, *arguments):
    topology = write_topology(switchyard, [tier(4, 1000)])
    switchyard.write("matrix.txt", text)
    return "predict", "--topology", topology, "--matrix", "matrix.txt", "--json", *arguments


@pytest.mark.parametrize(
    "text",
    [
        MATRIX.strip(),
        MATRIX.replace(" ", "\t"),
        MATRIX.replace(" ", ", "),
        "\ufeff" + MATRIX.replace(" ", ";").replace("\n", "\r\n"),
        "# bytes from each rank\n\n" + MATRIX + "\n \n",
        MATRIX.replace(" ", ",") + ",,\n",
        MATRIX.replace(" ", ",").replace("\n", ",\n"),
        MATRIX.replace("4000", "4.000000000000000000e+03"),
    ],
)
def test_a_matrix_is_read(switchyard, text):
    got = json.loads(switchyard(*predict_matrix(switchyard, text)).stdout)
    assert_close(got["seconds"], 6, 1e-12)  # 2,000 + 4,000 bytes into device 2
    assert got["tier_bytes"] == {"on device": 7, "tier0": 7410}
    assert got["bottleneck"]["to"] == 2


def test_fewer_devices_take_the_corner_of_a_matrix(switchyard):
    got = json.loads(switchyard(*predict_matrix(switchyard, MATRIX, "--devices", 2)).stdout)
    assert got["tier_bytes"] == {"on device": 0, "tier0": 1300}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ["matrix.txt"]),
        ("1 2 3\n4 5 6\n", ["matrix.txt"]),
        ("1 2\n3\n", ["matrix.txt:2"]),
        ("1 2\n3 -4\n", ["matrix.txt:2", "-4"]),
        ("1 2\nnan 4\n", ["matrix.txt:2", "nan"]),
        ("1 inf\n3 4\n", ["matrix.txt:1", "inf"]),
        ("1 2\n3 4x\n", ["matrix.txt:2", "4x"]),
        ("1,,2\n3,4,\n", ["matrix.txt"]),  # an empty cell must not shift its row
        ("1 1 1 1 1\n" * 5, ["5", "4"]),
    ],
)
def test_a_bad_matrix_is_refused(switchyard, text, words):
    assert_says(switchyard.refused(*predict_matrix(switchyard, text)), *words)


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (["--bytes-per-device", "1MB"], "--matrix"),
        (["--devices", 4], "3"),
        (["--devices", 0], "--devices"),
        (["--model", "fluent"], "fluid"),
        (["--model", "fluid", "--tolerance", "nan"], "--tolerance"),
    ],
)
def test_bad_options_of_predict_are_refused(switchyard, arguments, word):
    assert word in switchyard.refused(*predict_matrix(switchyard, MATRIX, *arguments))
