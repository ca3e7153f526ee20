"""Routing and placements in other tools' files."""

import gzip
import json
import struct

import numpy as np
import pytest
from capture_files import imported, json_lines
from harness import assert_close, assert_equal, assert_says
from safetensors.numpy import save_file

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(size=(300, 3, 12)).astype("f2").astype("f4")
IDS = np.argsort(-LOGITS, axis=2, kind="stable")[:, :, :2]
WEIGHTS = np.broadcast_to([0.75, 0.125], IDS.shape)
ROWS = [(t, layer, *IDS[t, layer].tolist()) for t in range(300) for layer in range(3)]


@pytest.mark.parametrize("kind", ["<i2", "u1", ">i4", "<i8", "fortran"])
def test_vllms_ids(switchyard, kind):
    np.save(
        switchyard.folder / "a.npy",
        np.asfortranarray(IDS) if kind == "fortran" else IDS.astype(kind),
    )
    trace, said = imported(switchyard, "a.npy")
    assert_equal(trace["expert_ids"], IDS)
    assert_says(said, "[300, 3, 2] as [token, layer, choice]", "12, top 2", "--experts")


def test_each_requests_file_is_a_document_and_dense_layers_go(switchyard):
    padded = np.concatenate([np.zeros((300, 1, 2), int), IDS], axis=1)
    for name, part in zip("ab", np.split(padded, [100]), strict=True):
        np.save(switchyard.folder / f"{name}.npy", part)
    trace, said = imported(switchyard, "a.npy", "b.npy", "--experts", 16)
    assert_equal(trace["expert_ids"], IDS)
    assert_equal(trace["document"], [0] * 100 + [1] * 200)
    assert_says(said, "dense", "layers 0")
    s = {"routing.source": "trace", "routing.trace": "t.h5", "model.experts": None}
    demand = switchyard.run(s)["routing/demand"][0]
    assert_equal(demand, [np.bincount(IDS[:128, i].ravel(), minlength=16) for i in range(3)])


@pytest.mark.parametrize("kind", ["f2", "f4", ">f8"])
def test_logits_with_the_layer_first_need_their_axes_named(switchyard, kind):
    np.save(switchyard.folder / "a.npy", LOGITS.swapaxes(0, 1).astype(kind))
    assert_says(switchyard.refused("import", "a.npy", "-o", "t.h5"), "--axes layer,token,expert")
    assert_equal(
        imported(switchyard, "a.npy", "--axes=layer,token,expert")[0]["router_logits"], LOGITS
    )


def test_scores_become_logits(switchyard):
    scores = np.exp(LOGITS) / np.exp(LOGITS).sum(axis=2, keepdims=True)
    scores[-1] = 0
    np.save(switchyard.folder / "a.npy", scores)
    logits = imported(switchyard, "a.npy")[0]["router_logits"]
    assert_close(np.exp(logits[:-1]), scores[:-1], 1e-6)
    assert np.all(np.isnan(logits[-1]))


def test_safetensors_with_a_tensor_a_layer(switchyard):
    tensors = {
        f"layers.{n}.logits": LOGITS[:, i].reshape(3, 100, 12).copy()
        for i, n in enumerate((2, 10, 11))
    }
    save_file(tensors | {"mask": np.ones((3, 100), bool)}, switchyard.folder / "a.safetensors")
    assert_says(switchyard.refused("import", "a.safetensors", "-o", "t.h5"), "--tensor", "mask")
    trace, _ = imported(switchyard, "a.safetensors", "--tensor", "logits")
    assert_equal(trace["router_logits"], LOGITS)
    assert_equal(trace["document"], np.arange(300) // 100)


def test_safetensors_with_a_tensor_a_request(switchyard):
    parts = {f"r{i}": part.copy() for i, part in enumerate(np.split(IDS, [0, 100]))}
    save_file(parts, switchyard.folder / "a.safetensors")
    trace, _ = imported(switchyard, "a.safetensors", "--each=document")
    assert_equal(trace["expert_ids"], IDS)


def test_what_contradicts_the_flags_or_looks_wrong_is_named(switchyard):
    switchyard.write("log.csv", "token_id,layer,expert,weight\n7,0,1,0.5\n7,0,2,0.4\n")
    assert_says(imported(switchyard, "log.csv")[1], "not read: token_id")
    assert_says(switchyard.refused("import", "log.csv", "--top-k=2", "-o", "u.h5"), "1 choice")
    switchyard.write("cut.csv", "0,100,100\n1,100,99\n2,100,9")
    assert_says(imported(switchyard, "cut.csv")[1], "from 111 to 200", 'head it "layer"')
    np.save(switchyard.folder / "a.npy", np.concatenate([IDS, np.full((2, 3, 2), 255)]))
    assert_says(imported(switchyard, "a.npy")[1], "in 6 places", "padding must be -1")


def test_bf16(switchyard):
    header = json.dumps(
        {"x": {"dtype": "BF16", "shape": [1, 1, 2], "data_offsets": [0, 4]}}
    ).encode()
    data = struct.pack("<Q", len(header)) + header + struct.pack("<2H", 0x3FC0, 0xC120)
    (switchyard.folder / "a").write_bytes(data)
    assert_equal(imported(switchyard, "a")[0]["router_logits"], [[[1.5, -10]]])


LOGS = {
    "a line a token and layer, unsorted": '{"type": "meta", "top_k": 2}\n'
    + json_lines(
        {"token_idx": t, "layer": 2 * n, "topk_ids": [b, a], "topk_weights": [0.125, 0.75]}
        for t, n, a, b in sorted(ROWS, key=lambda row: (row[0] // 7, row[1]))
    ),
    "a line a layer": json_lines(
        {"layer": i, "topk_experts": IDS[:, i].tolist()} for i in range(3)
    ),
    "a line a token": json_lines({"expert_ids": token} for token in IDS.tolist()),
    "a line a request": json_lines({"routed_experts": p.tolist()} for p in np.split(IDS, 3)),
    "columns": "Routes of May\r\n\r\nToken;Layer;Expert_0;Expert_1;Weight_0;Weight_1\r\n"
    + "".join(f"{t};{n};{a};{b};0,75;0,125\r\n" for t, n, a, b in ROWS),
    "lists": "layer,topk_ids\n" + "".join(f'{n},"[{a}, {b}]"\n' for _, n, a, b in ROWS),
    "a row a choice": "token\tlayer\texpert\n"
    + "".join(f"{t}\t{n}\t{a}\n{t}\t{n}\t{b}\n" for t, n, a, b in ROWS),
}


@pytest.mark.parametrize("form", LOGS)
def test_route_logs(switchyard, form):
    (switchyard.folder / "log.gz").write_bytes(gzip.compress(LOGS[form].encode()))
    trace, _ = imported(switchyard, "log.gz")
    assert_equal(trace["expert_ids"], IDS)
    if "eight" in LOGS[form]:
        assert_equal(trace["gate_weights"], WEIGHTS)


def test_a_warm_up_is_named_and_can_be_skipped(switchyard):
    warm = [{"req_id": "w", "layer": n, "topk_ids": [n, 9]} for _ in range(400) for n in range(3)]
    real = [{"req_id": t // 100, "layer": n, "topk_ids": ids} for t, n, *ids in ROWS]
    switchyard.write("log.jsonl", json_lines(warm + real))
    trace, said = imported(switchyard, "log.jsonl")
    assert len(trace["expert_ids"]) == 700
    assert_says(said, "first 400 tokens", "warm-up", "--skip-warmup")
    trace, said = imported(switchyard, "log.jsonl", "--skip-warmup")
    assert_equal(trace["expert_ids"], IDS)
    assert_equal(trace["document"], np.arange(300) // 100)
    assert_says(said, "300 in 3 documents")


@pytest.mark.parametrize(
    "text",
    [
        "5,0,7,1\n2,2,9,4\n",
        "\ufeffLoads, by layer\r\n\r\nLayer;E0;E1;E2;E3;Total\r\n"
        "0;5;0;7;1;13\r\n7;2;2;9;4;17\r\nTotal;7;2;16;5;30",
        ",0,1,2,3\n0,5,0,7,1\n1,2,2,9,4\n",
        "0,1,2,3\n5,0,7,1\n2,2,9,4\n",
        "layer,expert_0,expert_1,expert_2,expert_3\n0,5,0,7,1\n1,2,2,9,4\n",
        "e3,e1,layer,e2,e0\n(n),(n),,(n),(n)\n1,0,0,7,5\n4,2,1,9,2\n",
        "# layer,a,b,c,d\n0,5,0,7,1\n1,2,2,9,4\n",
        "# by numpy\n5.0e+00 0 7 1\n2 2 9 4\n",
        "layer 0,5,0,7,1\nlayer 1,2,2,9,4\n",
        "layer,expert,count\n9,0,2\n9,1,2\n9,2,9\n9,3,4\n3,0,5\n3,2,7\n3,3,1\n",
        '{"rank": 0, "logical_count": [[0, 0, 0, 0], [5, 0, 7, 1], [2, 2, 9, 4]]}',
        '{"logical_count": [[[5, 0, 0, 0], [1, 1, 9, 4]], [[0, 0, 7, 1], [1, 1, 0, 0]]]}',
    ],
)
def test_counts(switchyard, text):
    switchyard.write("counts", text)
    trace, _ = imported(switchyard, "counts", "--top-k=1")
    assert_equal(trace["counts"].sum(axis=0), [[5, 0, 7, 1], [2, 2, 9, 4]])


@pytest.mark.parametrize("form", ["list", "physical_to_logical_map", "npy"])
def test_phy2log(switchyard, form):
    slots = [[0, 1, 2, 0], [2, 1, 0, 1]]
    switchyard.write("in", json.dumps(slots if form == "list" else {form: slots}))
    np.save(switchyard.folder / "in.npy", slots)
    command = ["import", "in.npy" if form == "npy" else "in", "-o", "p.json"]
    assert_says(switchyard.refused(*command), "--devices")
    switchyard(*command, "--devices", 2)
    assert json.loads((switchyard.folder / "p.json").read_text()) == {
        "devices": 2,
        "phy2log": slots,
    }


@pytest.mark.parametrize("name", ["a.npy", "a.safetensors"])
def test_a_cut_off_array_is_refused_wherever_it_ends(switchyard, name):
    np.save(switchyard.folder / "a.npy", IDS)
    save_file({"ids": IDS.copy()}, switchyard.folder / "a.safetensors")
    whole = (switchyard.folder / name).read_bytes()
    for size in (0, 3, 8, 11, 40, 200, len(whole) - 1):
        (switchyard.folder / name).write_bytes(whole[:size])
        assert_says(switchyard.refused("import", name, "-o", "t.h5"), name, "cut off")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (np.zeros((4, 3), int), "--as ids or --as counts"),
        (np.full((4, 1, 2), -2), "token 0, layer 0: -2 is not an expert's number"),
        (np.full((4, 1, 2), [1, np.nan]), "the logit of expert 1 is nan"),
        (np.array(["a"]), "not plain integers or floats"),
        ('{"layer": 0, "topk_ids": [1, 2]}\n{"layer": 0, "topk_i', "in:2: is not one JSON"),
        ('{"layer": 0, "topk_ids": [1, 2]}\n{"layer": 0, "topk_ids": [1]}', "in:2: has 1 expert"),
        ("token,layer,expert\n0,0,1\n0,1,1\n1,0,1\n", "layer 1 has 1 token, but layer 0 has 2"),
        ("token,layer,expert\n0,0,1\n1,0,2\n1,1,1\n0,1,1\n", "another order"),
        ("token,layer,expert\n0,0,one\n", "in:2: column 3"),
        ('{"logical_count": [[1, 2], [3]]}', "logical_count[1] is not a list of 2"),
        ('{"model_type": "olmoe"}', "model.config"),
        ("layer,expert,hits\n0,0,5\n", 'none named "count"'),
        ('"1,500","2,500",3\n1,2,3\n', 'in:1: column 1 is "1,500"'),
        ("step,layer,e0,e1\n0,0,5,6\n", 'the column "step"'),
        ("token,choice,expert\n0,0,5\n1,0,6\n0,1,2\n1,1,3\n", "in:4: a token's choices"),
        (np.ones((2, 3, 64), int), "--as ids or --as counts"),
        ("3,1\n" * 200, "--as counts"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "array",
)
def test_a_wrong_file_is_refused_with_its_place(switchyard, content, words):
    with open(switchyard.folder / "in", "wb") as file:
        file.write(content.encode()) if isinstance(content, str) else np.save(file, content)
    assert_says(switchyard.refused("import", "in", "-o", "t.h5"), words)
    assert [path.name for path in switchyard.folder.iterdir()] == ["in"]
