"""What a run asks of a GPU, counted on the simulated one: waits, memory, and kinds of GEMM."""

import re
from typing import NamedTuple

import pytest
import torch
from harness import PROGRAM, assert_equal
from language import PROBE, T5, checkpoint_of

import released

BF16 = {"execute.precision": "bf16"}
STAGING = 64 << 20
UNITS = {"B": 1, "kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9}


class Gemm(NamedTuple):
    stream: str
    factor_bits: int
    result_bits: int
    m: int
    n: int
    k: int


@pytest.fixture
def gpu(switchyard):
    """The program on a simulated GPU with an H100's cache."""
    if not (PROGRAM.parent / "simulated/libswitchyard_cuda.so").exists():
        pytest.skip("this build found no CUDA toolkit")
    switchyard.environment |= {
        "LD_LIBRARY_PATH": str(PROGRAM.parent / "simulated"),
        "TMPDIR": str(switchyard.folder),
        "SIMULATED_L2": str(50 << 20),
        "SIMULATED_REPORT": "report.txt",
        "SIMULATED_GEMMS": "gemms.txt",
    }
    return switchyard


def run(gpu, settings, **options):
    return gpu.run(settings | {"execute.backend": "cuda"}, **options)


def reported(gpu, name, rank=""):
    return int(re.search(rf"{name} (\d+)", (gpu.folder / f"report{rank}.txt").read_text())[1])


def gemms(gpu):
    lines = (line.split() for line in (gpu.folder / "gemms.txt").read_text().splitlines())
    return [Gemm(stream, *map(int, numbers)) for stream, *numbers in lines]


def estimated(gpu, settings, ranks=1):
    """The bytes that a dry run names, to three digits each."""
    name = gpu.experiment(settings | {"execute.backend": "cuda"})
    text = gpu("run", name, "--dry-run", ranks=ranks).stdout
    found = re.findall(r"(weights|activations|scratch|buffers) ([\d.]+) (\w+)", text)
    return {part: float(number) * UNITS[unit] for part, number, unit in found}


def test_a_steps_waits_do_not_grow_with_the_weights(gpu, tiny):
    def waits_a_step(settings):
        counts = []
        for steps in (1, 3):
            run(gpu, tiny | settings | {"steps": steps})
            counts.append(reported(gpu, "waits"))
        return (counts[1] - counts[0]) / 2

    # In pieces of 64 KB, the larger model's experts alone would take 2 × 24 × 2 × 2 waits a step.
    small = waits_a_step({})
    large = waits_a_step({"model.experts": 24, "model.d_model": 64, "model.d_ff": 512})
    assert 0 < large < small + 20  # a tensor that grows costs a wait


def test_the_checksum_follows_the_weights_and_not_the_ranks(gpu, tiny):
    del gpu.environment["SIMULATED_REPORT"], gpu.environment["SIMULATED_GEMMS"]
    still = tiny | PROBE | {"steps": 2}
    first, second = run(gpu, still)["execute/checksum"]
    assert first == second
    assert_equal(run(gpu, still, ranks=2)["execute/checksum"], [first, first])
    assert len({first, *run(gpu, tiny)["execute/checksum"]}) == 4


@pytest.mark.parametrize("model", [{}, T5], ids=["decoder", "t5"])
def test_in_bf16_only_the_router_and_the_norms_have_float32_gemms(gpu, tiny, model):
    tiny |= model | {"model.experts": 5, "model.d_model": 16, "model.head_width": 8}
    run(gpu, tiny | BF16)
    wide = [g for g in gemms(gpu) if g.factor_bits == 32]
    # A router's GEMM has the 5 experts as a size, and a norm's or a bias's gradient is one row.
    assert wide
    assert all((5 in g[3:] and 16 in g[3:]) or g.n == 1 for g in wide)
    # Attention has heads 8 wide, and the output layer's gradient is 16 by at least 70.
    narrow = [g for g in gemms(gpu) if g[1:3] == (16, 32)]
    assert any(g.k == 8 and g.m == g.n <= 12 for g in narrow)
    assert any(16 in (g.m, g.n) and max(g.m, g.n) >= 70 for g in narrow if g.k > 16)


def test_in_fp32_nothing_is_rounded(gpu, tiny):
    run(gpu, tiny)
    assert {g[1:3] for g in gemms(gpu)} == {(32, 32)}


def test_the_experts_weight_gradients_run_side_by_side(gpu):
    run(gpu, BF16 | {"execute.backward": True, "capacity.factor": "dropless", "devices": 1})
    gradients = [g for g in gemms(gpu) if g[1:3] == (16, 32) and {g.m, g.n} == {16, 24}]
    assert sum(g.k for g in gradients) == 2 * 32  # each token, for each of an expert's matrices
    assert len({g.stream for g in gradients}) == 4


def assert_holds(need, peak):
    tensors = need["weights"] + need["activations"] + need["scratch"]
    assert 0.99 <= tensors / (peak - STAGING) <= 1.3
    assert need["buffers"] > STAGING


def assert_estimate_holds(gpu, settings):
    run(gpu, settings)
    assert_holds(estimated(gpu, settings), reported(gpu, "peak_bytes"))


WIDE = {"devices": 1, "model.d_model": 64, "model.d_ff": 128, "model.experts": 32}
WIDE |= {"model.layers": 2, "batch.tokens_per_device": 16, "capacity.factor": "dropless"}
LONG = {"devices": 2, "model.d_model": 32, "model.d_ff": 16, "model.experts": 4}
LONG |= {"model.layers": 2, "batch.tokens_per_device": 1024, "capacity.factor": "dropless"}
SHAPES = pytest.mark.parametrize("shape", [WIDE, LONG], ids=["weights", "activations"])
PRECISIONS = pytest.mark.parametrize("precision", ["fp32", "bf16"])


@SHAPES
@PRECISIONS
@pytest.mark.parametrize("backward", [False, True])
def test_the_estimate_holds_for_layers(gpu, shape, precision, backward):
    s = {"execute.precision": precision, "execute.backward": backward, "routing.top_k": 2}
    assert_estimate_holds(gpu, shape | s)


@pytest.mark.parametrize("backward", [False, True])
def test_a_narrow_router_has_only_bf16_gemms(gpu, backward):
    s = {"model.d_model": 64, "model.experts": 8, "execute.backward": backward}
    assert_estimate_holds(gpu, LONG | BF16 | s)
    # 8 experts' weights are 24 columns of bf16 terms. Only sums of rows are left in float32.
    assert any((g.m, g.k) == (24, 64) for g in gemms(gpu))
    assert all(g.n == 1 for g in gemms(gpu) if g.factor_bits == 32)


@SHAPES
@PRECISIONS
def test_the_estimate_holds_for_training(gpu, tiny, shape, precision):
    s = {"execute.precision": precision, "steps": 1, "batch.sequence_length": 16}
    assert_estimate_holds(gpu, tiny | shape | s | {"train.micro_batches": 2})


@PRECISIONS
@pytest.mark.parametrize("tokens", [16, 1024])
@pytest.mark.parametrize("family", ["granitemoe", "deepseek_v3"])
def test_the_estimate_holds_for_inference(gpu, corpus, family, tokens, precision):
    released.save(gpu.folder / "model", family, torch.bfloat16, hidden_size=64)
    s = released.CLEARED | {"mode": "infer", "routing.checkpoint": "model", "devices": 1}
    s |= {"batch.corpus": released.corpus_for(gpu, corpus), "execute.precision": precision}
    s |= {"batch.tokens_per_device": tokens, "batch.sequence_length": 16, "capacity.factor": 1}
    assert_estimate_holds(gpu, s)


@pytest.mark.parametrize(
    "change",
    [
        T5 | {"batch.tokens_per_device": 512},
        {"train.dropout": 0.1, "train.expert_dropout": 0.1, "model.moe_every": 2},
        {"model.shared_experts": 2, "model.activation": "swiglu", "train.optimizer": "adafactor"},
        T5 | {"batch.sequence_length": 256, "batch.tokens_per_device": 256, "devices": 1},
        {"exchange.wire": "per-device"},
    ],
    ids=["t5", "dropout", "shared", "long", "per-device"],
)
def test_the_estimate_holds_for_other_training(gpu, tiny, change):
    assert_estimate_holds(
        gpu, tiny | LONG | BF16 | {"steps": 1, "batch.sequence_length": 16} | change
    )


@pytest.mark.parametrize("training", [False, True])
def test_the_estimate_holds_for_two_ranks(gpu, tiny, training):
    s = tiny | {"batch.sequence_length": 16} if training else {"execute.backward": True}
    s |= LONG | BF16 | {"steps": 1, "routing.top_k": 4}  # all experts, so the load is even
    need = estimated(gpu, s, ranks=2)
    own_report = ("sh", "-c", 'SIMULATED_REPORT=report$OMPI_COMM_WORLD_RANK.txt exec "$@"', "sh")
    run(gpu, s, ranks=2, wrapper=own_report)
    assert_holds(need, max(reported(gpu, "peak_bytes", rank) for rank in (0, 1)))


def test_the_estimate_holds_for_a_teacher(gpu, tiny):
    s = tiny | LONG | {"steps": 1, "batch.sequence_length": 16}
    assert_estimate_holds(gpu, s | {"train.teacher": str(checkpoint_of(gpu.run(s)))})


def test_the_estimate_holds_for_an_output_layer_of_several_chunks(gpu, corpus):
    released.save(gpu.folder / "model", "olmoe", vocab_size=30000, hidden_size=8)
    s = released.CLEARED | {"mode": "infer", "routing.checkpoint": "model", "devices": 1}
    s |= {"batch.corpus": released.corpus_for(gpu, corpus), "capacity.factor": "dropless"}
    assert_estimate_holds(gpu, s | {"batch.tokens_per_device": 2304, "batch.sequence_length": 16})


def test_nccls_buffers_grow_with_the_peers_and_with_all_reduces(gpu):
    # On a node, NCCL gives each peer 32 channels of 12 MiB. Three ranks have two peers in one EP
    # group, or none in three. Their all-reduce has a ring's connection, and two in its tree.
    peer = 32 * (12 << 20)
    alone = estimated(gpu, {"devices": 6})["buffers"]
    for ep, backward, peers in ((6, False, 2), (6, True, 5), (2, True, 3)):
        s = {"devices": 6, "parallel.expert": ep, "execute.backward": backward}
        assert estimated(gpu, s, ranks=3)["buffers"] - alone == pytest.approx(
            peers * peer, rel=0.01
        )
