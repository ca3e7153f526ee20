"""Each kernel's time, on a machine with known constants, against the manual's formulas."""

from math import exp, log

import numpy as np
import pytest
import tables
from harness import assert_close, assert_says
from tables import EXPERTS, FLOPS, GEMM, GQA, MLA, US, predicted, validated

M = "machine.toml"


def assert_each_close(got, expected):
    assert_close(np.divide(got, expected), np.ones(len(expected)), 1e-9)


def test_a_gemm_by_hand(switchyard):
    # 1,280 × 1,280 is 100 tiles, one wave. Its 2·1280²·1000 FLOP take 40.96 µs at 80 TFLOP/s, and
    # its 5.12 MB of operands 5.69 µs at 0.9 TB/s. The output is 3.2768 MB, passed 0.7 times.
    (got,) = predicted(switchyard, GEMM, [(M, "bf16", 1280, 1280, 1000)])
    assert_close(got / US, 4 + 40.96 + 0.25 * (5.12 / 0.9) ** 2 / 40.96 + 0.7 * 3.2768, 1e-9)


def test_gemms_of_any_shape(switchyard):
    shapes = np.exp(np.random.default_rng(0).uniform(0, 10, (50, 3))).astype(int).tolist()
    got = predicted(switchyard, GEMM, [(M, "bf16", *shape) for shape in shapes])
    assert_each_close(got, [tables.gemm(*shape) for shape in shapes])


def test_fp8_by_block_has_its_rate_its_scales_and_a_pass_to_quantise(switchyard):
    (got,) = predicted(switchyard, GEMM, [(M, "fp8_block", 1280, 1280, 1024)])
    each = 1 + 4 / 128**2
    expected = tables.seconds(
        "gemm.fp8-block",
        2 * 1280**2 * 1024,
        2560 * 1024 * each,
        peak=2 * FLOPS,
        input_passes=1280 * 1024 * (2 + each),
        output_passes=2 * 1280**2,
    )
    assert_close(got, expected, 1e-9)


def test_experts_under_the_benchmarks_balanced_load(switchyard):
    draw, rows, expected = np.random.default_rng(1), [], []
    for _ in range(60):
        ep, tp, gated = draw.choice([1, 2, 4]), draw.choice([1, 2]), draw.integers(2)
        experts, tokens = 4 * draw.integers(2, 20), int(np.exp(draw.uniform(0, 8)))
        top_k = draw.integers(1, 7)
        stride, t = -(-experts // top_k), np.arange(tokens)
        places = t * stride // tokens if tokens < stride else t
        chosen = (places[:, None] + stride * np.arange(top_k)) % experts
        own = np.bincount(chosen.ravel(), minlength=experts)[: experts // ep]
        rows.append((M, "bf16", gated, 512, 256, experts, top_k, ep, tp, tokens, "balanced"))
        even = tokens * top_k / experts
        expected.append(tables.experts(own, tokens, even, 512, 256 / tp, 2 + gated))
    assert_each_close(predicted(switchyard, EXPERTS, rows), expected)


@pytest.mark.parametrize(("tokens", "ep"), [(4, 1), (64, 4), (1024, 8)])
def test_experts_under_the_benchmarks_power_law(switchyard, tokens, ep):
    experts, top_k, draw, times = 32, 4, np.random.default_rng(2), []
    low, high = np.array((1, 0.8 * tokens) if tokens * top_k > experts else (0.01, 2)) ** -0.2
    for _ in range(400):
        weights = draw.uniform(high, low, experts) ** -5
        rows = np.round(weights / weights.sum() * tokens * top_k).clip(0, tokens).reshape(ep, -1)
        missing = int(tokens * top_k - rows.sum())
        for turn in range(abs(missing)):
            own = rows[turn % ep]
            own[own.argmin() if missing > 0 else own.argmax()] += np.sign(missing)
        busiest = rows[rows.sum(1).argmax()].clip(0)
        times.append(tables.experts(busiest, tokens, tokens * top_k / experts, 4096, 2048))
    row = (M, "bf16", 1, 4096, 2048, experts, top_k, ep, 1, tokens, "power_1.2")
    assert_close(predicted(switchyard, EXPERTS, [row])[0], np.mean(times), 0.04)


@pytest.mark.parametrize("window", [None, 256, 4096])
def test_prefill_counts_the_tiles_under_its_mask(switchyard, window):
    shapes = [(1, 16, 8, 1), (2, 129, 4, 4), (3, 1000, 32, 8), (1, 2048, 16, 2)]
    rows = [(M, "prefill", "bf16", q, kv, 128, b, n, window or "") for b, n, q, kv in shapes]
    expected = [tables.prefill(*shape, window=window) for shape in shapes]
    assert_each_close(predicted(switchyard, GQA, rows), expected)


def test_decoding_streams_the_cache_that_its_window_and_dtype_leave(switchyard):
    rows = [
        (M, "decode", "bf16", 32, 8, 128, 64, 5000, ""),
        (M, "decode", "bf16", 32, 8, 128, 64, 5000, 128),
        (M, "decode", "fp8", 8, 1, 128, 1, 5000, ""),
    ]
    expected = [tables.decode(64, 5000, 32, 8), tables.decode(64, 128, 32, 8)]
    expected.append(tables.decode(1, 5000, 8, 1, entry_bytes=256))
    assert_each_close(predicted(switchyard, GQA, rows), expected)


def test_latent_attention_is_expanded_in_prefill_and_absorbed_in_decoding(switchyard):
    rows = [(M, "prefill", "bf16", 16, 2, 700), (M, "decode", "bf16", 128, 30, 4000)]
    expected = [tables.prefill(2, 700, 16, 16, 192 + 128)]
    expected.append(tables.decode(30, 4000, 128, 1, 576 + 512, 2 * 576))
    assert_each_close(predicted(switchyard, MLA, rows), expected)


def spread_of(row):
    return log(row["high_seconds"] / row["predicted_seconds"])


def test_a_range_is_the_spread_and_wider_for_a_form_that_was_not_measured(switchyard):
    rows = [(M, "decode", "bf16", 8, 1, 128, 1, 5000, window) for window in ("", 128)]
    usual, windowed = validated(switchyard, GQA, rows)
    assert_close(usual["low_seconds"], usual["predicted_seconds"] * exp(-0.1), 1e-9)
    assert_close([spread_of(usual), spread_of(windowed)], [0.1, np.hypot(0.1, 0.2)], 1e-9)


def test_a_range_widens_with_the_distance_from_measurements(switchyard):
    switchyard.write("other.toml", tables.SHEET)
    gpus = ["b200", "b300", "other.toml"]
    rows = [(gpu, "bf16", 1, 4096, 1024, 64, 8, 8, 1, 512, "balanced") for gpu in gpus]
    rows.append(("b200", "bf16", 1, 65536, 65536, 64, 8, 8, 1, 2**20, "balanced"))
    fitted, borrowed, general, huge = map(spread_of, validated(switchyard, EXPERTS, rows))
    assert_close(borrowed, np.hypot(fitted, 0.15), 1e-9)
    assert general > fitted < huge


@pytest.mark.parametrize("gpu", ["b200", "b300", "gb200", "gb300"])
def test_fp4_experts_are_never_slower_than_fp8_by_block(switchyard, gpu):
    fp8, fp4 = (
        predicted(
            switchyard,
            EXPERTS,
            [(gpu, dtype, 1, 7168, 2048, 256, 8, 32, 1, 8**n, "balanced") for n in range(7)],
        )
        for dtype in ("fp8-block", "fp4")
    )
    assert (np.array(fp4) < np.array(fp8)).all()


def test_fp4_needs_a_machine_that_has_it_and_is_then_faster_and_less_sure(switchyard):
    rows = [(gpu, dtype, 4096, 8192, 8192) for gpu in ("h100", "gb200") for dtype in ("fp8", "fp4")]
    _, none, fp8, fp4 = validated(switchyard, GEMM, rows)
    assert none["skipped"] == "dgx-h100 has no fp4"
    assert fp4["predicted_seconds"] < fp8["predicted_seconds"]
    assert spread_of(fp4) > spread_of(fp8)
    message = switchyard.refused("run", switchyard.experiment({"model.precision": "fp4"}))
    assert_says(message, "experiment.toml:1", "compute_fp4")


def test_fp8_saves_no_arithmetic_on_a_gpu_without_it(switchyard):
    rows = [
        ("a100", dtype, 1, 4096, 4096, 8, 2, 1, 1, 2**16, "balanced") for dtype in ("bf16", "fp8")
    ]
    bf16, fp8 = predicted(switchyard, EXPERTS, rows)
    assert 0.98 * bf16 < fp8 <= bf16


@pytest.mark.parametrize("gpu", ["a100", "h100", "h200", "h800", "b200", "b300", "gb200", "gb300"])
def test_no_shipped_gpu_is_faster_than_its_data_sheet(switchyard, gpu):
    peak = {"a": 312, "h": 989, "b": 2250, "g": 2500}[gpu[0]] * 1e12
    (gemm,) = predicted(switchyard, GEMM, [(gpu, "bf16", 2**15, 2**15, 2**15)])
    row = (gpu, "bf16", 1, 2**15, 2**15, 8, 1, 1, 1, 2**18, "balanced")
    (experts,) = predicted(switchyard, EXPERTS, [row])
    assert 0.4 < 2 * 2**45 / gemm / peak < 1
    assert 0.3 < 2 * 3 * 2**48 / experts / peak < 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[kernels.gem.bf16]\nspread = 0.1", ['"gem"', "gemm"]),
        ("[kernels.gemm.int8]\nspread = 0.1", ['"int8"']),
        ("[kernels.gemm.bf16]\nfloor = 3\nspread = 0.1", ["kernels.gemm.bf16.floor", "unit"]),
        ("[kernels.gemm.bf16]\ncompute_efficiency = 2\nspread = 0.1", ["compute_efficiency"]),
        ("[kernels.gemm.bf16]\nexposed = 0.1", ["spread"]),
        ("[kernels.gemm.bf16]\nkey_time = '1 us'\nspread = 0.1", ["key_time"]),
    ],
)
def test_bad_constants_are_refused_with_their_line(switchyard, text, words):
    switchyard.write("bad.toml", tables.SHEET + text)
    message = switchyard.refused("predict", "--topology=bad.toml", "--bytes-per-device=1MB")
    assert_says(message, "bad.toml:1", *words)
