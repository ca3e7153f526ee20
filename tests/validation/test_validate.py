"""`validate`: what it prints, what cannot change a prediction, and what it refuses."""

import json

import numpy as np
import pytest
import switchyard as package
import tables
from harness import assert_close, assert_says
from tables import COLLECTIVES, EXCHANGE, EXPERTS, GEMM, GQA, predicted, validated, write_table

from network import predict

ROWS = ["h100,bf16,128,4096,4096,2e-5", "a100,bf16,1,256,512,3.4e-6", "gb200,fp8,64,1024,512,2e-5"]


def test_errors_are_by_group_and_size_and_leave_out_what_is_suspect(switchyard):
    switchyard.write("machine.toml", tables.MACHINE)
    errors = {1: 0.02, 8: -0.04, 32: 0.3, 2048: -0.5}
    rows = [("machine.toml", "bf16", m, 512, 512, tables.gemm(m, 512, 512) / (1 + e), 0)
            for m, e in errors.items()]  # fmt: skip
    rows += [("machine.toml", "bf16", 1, 512, 512, 1, 1), ("mi300", "bf16", 1, 1, 1, 1)]
    rows += [("machine.toml", "bf16", 1280, 1280, 1000)]
    text = switchyard("validate", write_table(switchyard, GEMM + ",suspect", rows)).stdout
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert "machine, gemm.bf16 4 17.0% 44.0% -1.0% 50.0%" in lines
    assert "up to 32 tokens 3 4.0% 24.8% +2.0% 66.7%" in lines
    assert "over 1,024 tokens 1 50.0% 50.0% -50.0% 0.0%" in lines
    assert "8 machine, gemm.bf16 47.5 us 42.9 us to 52.4 us" in lines
    assert_says(text, "marked as suspect", 'table.csv:7: skipped: "mi300" is no known GPU')


@pytest.mark.parametrize(
    ("header", "full", "blank"),
    [
        (
            EXPERTS,
            "h100,fp8,1,512,256,8,2,2,1,64,power_1.2,1e-4,1",
            "h100,fp8,1,512,256,8,2,2,1,64,power_1.2,,",
        ),
        (COLLECTIVES, "x,b200,all_reduce,2,16,4096,1e-4", ",b200,all_reduce,2,16,4096,"),
        (
            EXCHANGE,
            "x_suspect,h100,deepep,normal,2,16,64,512,4,64,2,8,fp8,1e-4,2e-4,1e-5",
            ",h100,deepep,normal,2,16,64,512,4,64,2,8,fp8,,,",
        ),
    ],
)
def test_measurements_and_names_change_no_prediction(switchyard, header, full, blank):
    first, second = validated(switchyard, header, [full, blank])
    for key in ("predicted_seconds", "low_seconds", "high_seconds"):
        assert first[key] == second[key] > 0
    assert second["measured_seconds"] is None


def test_dispatch_and_combine_are_what_a_run_models(switchyard):
    jobs = [("deepep", "normal", 4), ("deepep-low-latency", "low_latency", 2)]
    for library, mode, nodes in jobs:
        row = f"x,h100,deepep,{mode},{nodes},{8 * nodes},512,7168,8,256,,,fp8,1e-4,2e-4,3e-5"
        (found,) = validated(switchyard, EXCHANGE, [row])
        assert_close(found["measured_seconds"], 3.3e-4)
        settings = {"topology": "dgx-h100", "devices": 8 * nodes, "mode": "plan"}
        settings |= {"model.d_model": 7168, "model.experts": 256, "model.precision": "fp8"}
        settings |= {"routing.source": "uniform", "routing.top_k": 8, "capacity.factor": "dropless"}
        settings |= {"batch.tokens_per_device": 512, "exchange.library": library}
        modelled = switchyard.run(settings)["modelled/all_to_all_seconds"].item()
        assert_close(found["predicted_seconds"], modelled, 1e-9)


def test_a_published_rate_counts_a_token_once_for_each_node_its_own_included(switchyard):
    header = (
        "library,gpu,gpus,tokens_per_gpu,hidden,top_k,timing,phase,dtype,link,published_gb_per_s"
    )
    rows = [
        f"hybrid_ep,h100,16,4096,1024,1,{timing},combine,bf16,rdma,40"
        for timing in ("call", "kernel")
    ]
    call, kernel = validated(switchyard, header, rows)
    assert_close(call["measured_seconds"], 4096 * 2048 / 40e9, 1e-9)
    assert "not the whole call" in kernel["skipped"]


def test_collectives_are_what_predict_gives(switchyard):
    names = ["all_to_all", "all_reduce", "AllGather", "reduce_scatter", "sendrecv"]
    got = predicted(switchyard, COLLECTIVES, [f"x,a100,{name},4,8,1e6" for name in names])
    more = ["--devices=8", "--per-node=2", "--collective"]
    names = ["all-to-all", "all-reduce", "all-gather", "reduce-scatter", "send"]
    assert got == [predict(switchyard, "dgx-a100", 10**6, *more, n)["seconds"] for n in names]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("x,h100,pplx,normal,1,8,64,512,4,64,,,fp8", '"pplx" is no shipped library'),
        ("x,h100,deepep,normal,1,16,64,512,4,64,,,fp8", "too few"),
        ("x,h100,deepep,normal,1,1,64,512,4,64,,,fp8", "one GPU"),
    ],
)
def test_a_row_that_cannot_be_predicted_says_why(switchyard, row, words):
    (found,) = validated(switchyard, EXCHANGE, [row])
    assert words in found.pop("skipped")
    assert found == {"line": 2}


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").upper(),
        lambda text: "\ufeffOur GEMMs\n\n" + text.replace("\n", "\r\n,,,,,\r\n"),
        lambda text: text.replace("a100", f"# joined\n{GEMM}\na100"),
        lambda text: "\n".join(
            ",".join(f'"{c}"' for c in line.split(",")[::-1]) for line in text.split()
        ),
    ],
)
def test_a_table_as_people_save_it(switchyard, change):
    clean = validated(switchyard, GEMM, ROWS)
    switchyard.write("saved.csv", change((switchyard.folder / "table.csv").read_text()))
    saved = json.loads(switchyard("validate", "saved.csv", "--json").stdout)
    assert [row | {"line": 0} for row in saved] == [row | {"line": 0} for row in clean]


@pytest.mark.parametrize(
    ("header", "row", "words"),
    [
        (GEMM, "h100,bf16,0,1,1,1e-5", ['m is "0"']),
        (GEMM, "h100,bf16,1.5,1,1,1e-5", ["whole number"]),
        (GEMM, "h100,bf16,1,1", ['k is ""']),
        (GEMM, "h100,bf16,1,1,1,nan", ['seconds is "nan"']),
        (GEMM, "h100,bf16,1,1,1,-1", ["seconds"]),
        (GEMM, "h100,bf16,1,024,1,1,1e-5", ["more cells"]),
        (GEMM, "h100,int8,1,1,1", ['"int8"', "bf16"]),
        (GEMM, ",bf16,1,1,1", ["gpu is empty"]),
        (GEMM, "gone.toml,bf16,1,1,1", ["gone.toml"]),
        (GEMM, "that is all", ["no row"]),
        (EXPERTS, "h100,bf16,1,8,8,4,5,1,1,8,balanced", ["top_k is 5"]),
        (EXPERTS, "h100,bf16,1,8,8,4,2,8,1,8,balanced", ["ep is 8"]),
        (EXPERTS, "h100,bf16,1,8,8,4,2,1,1,8,zipf", ["power_1.2"]),
        (EXPERTS, "h100,bf16,2,8,8,4,2,1,1,8,balanced", ["gated"]),
        (GQA, "h100,decode,bf16,8,3,128,1,16", ["kv_heads must divide"]),
        (GQA, "h100,train,bf16,8,1,128,1,16", ["phase"]),
        (COLLECTIVES, "x,h100,all_reduce,3,8,512", ["split evenly"]),
        (EXCHANGE, "x,h100,deepep,fast,1,8,64,512,4,64,,,fp8", ["mode"]),
        (EXCHANGE, "x,h100,deepep,normal,4,32,64,512,16,32,1,,fp8", ["cannot be kept to 1"]),
    ],
)
def test_a_malformed_row_is_refused_with_its_line(switchyard, header, row, words):
    table = write_table(switchyard, header, ["# a remark", row])
    assert_says(switchyard.refused("validate", table), "table.csv:3", *words)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no header"),
        ("a,b\n1,2", "no header"),
        (GEMM, "no rows"),
        ("gpu,m,n,k\nh100,1,1,1", 'lacks "dtype"'),
        (GEMM + ",n\n", 'two columns are named "n"'),
        (GEMM + "\nh100,bf16,1,1,1" * 50_001, "limit of 50,000 rows"),
    ],
    ids=lambda text: text[:20],
)
def test_a_file_that_is_no_such_table(switchyard, text, words):
    switchyard.write("table.csv", text)
    assert_says(switchyard.refused("validate", "table.csv"), "table.csv", words)


def test_several_tables_are_kept_apart(switchyard):
    names = [write_table(switchyard, GEMM, ROWS[:n], f"{n}.csv") for n in (1, 3)]
    found = json.loads(switchyard("validate", *names, "--json").stdout)
    assert {name: len(rows) for name, rows in found.items()} == {"1.csv": 1, "3.csv": 3}


def test_the_report_draws_each_rows_error(switchyard):
    rows = validated(switchyard, GEMM, ROWS)
    figure = package.figures.validation(switchyard.folder / "table.csv")
    drawn = np.concatenate([trace.y for trace in figure.data])
    assert_close(drawn, [row["predicted_seconds"] / row["measured_seconds"] for row in rows])
    name = write_table(switchyard, GEMM, [*ROWS, "<b>x,bf16,1,1,1"], "<i>.csv")
    switchyard("report", name, "-o", "r.html", "--library=nccl")
    page = (switchyard.folder / "r.html").read_text()
    assert_says(page, "Modelled over measured time", "median error", "&lt;b&gt;x", "&lt;i&gt;.csv")
