"""Traces of logits and of counts, resampling, and a run's own trace."""

import hashlib

import h5py
import numpy as np
import pytest
from harness import CHECKOUT, Result, assert_bitwise_equal, assert_close, assert_equal, assert_says

REPLAY = {"mode": "plan", "routing.source": "trace", "routing.trace": "t.h5", "record.trace": True}


def write(switchyard, **datasets):
    with h5py.File(switchyard.folder / "t.h5", "w") as file:
        file.update(datasets)


@pytest.mark.parametrize("k", [1, 3])
def test_logits_are_routed_again(switchyard, k):
    logits = np.random.default_rng(0).normal(size=(128, 2, 8)).astype("f4")
    logits[5], logits[:, :, 7] = np.nan, np.where(np.arange(128) == 5, np.nan, -np.inf)[:, None]
    write(switchyard, router_logits=logits)
    s = REPLAY | {"routing.top_k": k, "model.layers": 2}
    result = switchyard.run(s)
    real = np.arange(128) != 5
    best = np.argsort(-logits, axis=2)[:, :, :k]
    assert_equal(result["trace/expert_ids"][0], np.where(real[:, None], best.swapaxes(0, 1), -1))
    scores = np.exp(logits[real, 0]) / np.exp(logits[real, 0]).sum(axis=1, keepdims=True)
    assert_close(
        result["trace/gate_weights"][0, 0, real], np.take_along_axis(scores, best[real, 0], 1)
    )
    shares = np.bincount(best[real, 0].ravel(), minlength=8) / (127 * k)
    by_device = np.mean([part.mean(axis=0) for part in np.split(scores, [31, 63, 95])], axis=0)
    assert result["balance/global"][0, 0] == pytest.approx(8 * shares @ by_device, 1e-5)
    assert_bitwise_equal(
        switchyard.run(s | {"mode": "execute"}, ranks=3), result, ("routing", "balance")
    )


@pytest.mark.parametrize(("rule", "expected"), [("two-best", [2, 3]), ("best", [0, 1])])
def test_groups_and_a_bias_steer_the_logits(switchyard, rule, expected):
    # With the bias the scores are 0.9, 0.1 | 0.7, 0.6.
    write(switchyard, router_logits=np.zeros((4, 1, 4)), router_bias=[[0.4, -0.4, 0.2, 0.1]])
    s = REPLAY | {"batch.tokens_per_device": 1, "model.experts": None, "routing.top_k": 2}
    s |= {"routing.score": "sigmoid", "routing.expert_groups": 2, "routing.groups_kept": 1}
    result = switchyard.run(s | {"routing.group_score": rule})
    assert result.first("trace/expert_ids") == [expected] * 4
    assert result.first("trace/gate_weights") == [[0.5, 0.5]] * 4


def test_counts_are_sampled_and_the_result_says_so(switchyard):
    counts = np.array([97, 60, 20, 10, 8, 5, 0, 0])  # of 100 tokens
    write(switchyard, counts=[[counts]])
    s = REPLAY | {
        "routing.top_k": 2,
        "batch.tokens_per_device": 5000,
        "exchange.wire": "per-device",
    }
    result = switchyard.run(s)
    p = counts / 100
    assert np.all(
        abs(result["routing/demand"][0, 0] - 20000 * p) <= 4 * np.sqrt(20000 * p * (1 - p))
    )
    assert_says(switchyard("show", result.path).stdout, "only counts", "sampled", "per-device")
    assert_says(
        switchyard.refused("run", switchyard.experiment(s | {"routing.top_k": 7})), "only 6"
    )


def test_a_small_trace_is_stretched_by_whole_documents(switchyard):
    # Each token has an expert of its own. The first two documents are interleaved.
    documents = [[0, 2, 4], [1, 3], [5, 6, 7, 8, 9]]
    ids = np.stack([np.arange(10), 9 - np.arange(10)], axis=1)[:, :, None]
    write(switchyard, expert_ids=ids, document=[7, 3, 7, 3, 7, 5, 5, 5, 5, 5])
    s = REPLAY | {"devices": 2048, "batch.tokens_per_device": 16, "model.experts": 10}
    s |= {"model.layers": 2, "record.matrix_steps": []}
    assert_says(switchyard.refused("run", switchyard.experiment(s)), "routing.resample")
    result = switchyard.run(s | {"routing.resample": True})
    first, second = result["trace/expert_ids"][0].reshape(2, 2048, 16)
    assert_equal(first + second, np.full((2048, 16), 9))
    for tokens in first.tolist():
        while tokens:
            (whole,) = (d for d in documents if d[0] == tokens[0])
            assert tokens[: len(whole)] == whole[: len(tokens)]
            tokens = tokens[len(whole) :]
    assert np.all(abs(np.bincount(first[:, 0])[[0, 1, 5]] - 2048 / 3) < 90)
    assert_bitwise_equal(switchyard.run(s | {"routing.resample": True}, ranks=3), result)


@pytest.mark.parametrize("mode", ["plan", "execute", "train"])
def test_any_run_saves_its_routing_and_it_replays(switchyard, tiny, mode):
    s = tiny | {"mode": mode, "record.trace": True, "capacity.factor": 1, "train.micro_batches": 2}
    s |= {"routing.second_threshold": 0.9, "capacity.priority": "weight"}
    first = switchyard.run(s, ranks=3)
    assert "routing.source" not in first.attrs["given_settings"]
    switchyard("export", first.path, "--as", "trace", "-o", "t.h5")
    batches = 2 if mode == "train" else 1
    assert Result(switchyard.folder / "t.h5")["expert_ids"].shape == (3 * batches * 96, 2, 2)
    replay = REPLAY | {"steps": 3 * batches, "batch.tokens_per_device": 24, "capacity.factor": 1}
    replay |= {"model.experts": None, "model.d_model": None, "capacity.priority": "weight"}
    again = switchyard.run(replay)
    for name in ("routing/demand", "routing/kept", "traffic/sent"):
        assert_equal(again[name].reshape(3, batches, 2, -1).sum(axis=1), first[name], name)


@pytest.mark.parametrize(
    ("datasets", "words"),
    [
        ({"router_logits": np.zeros((128, 1, 6))}, "has 6 experts"),
        (
            {"router_logits": np.full((128, 1, 8), [0] * 7 + [np.nan])},
            "[token 0, layer 0, expert 7]",
        ),
        ({"router_logits": np.full((128, 1, 8), np.inf)}, "is inf"),
        ({"router_logits": np.full((128, 1, 8), -np.inf)}, "so many are -inf"),
        ({"counts": np.full((1, 1, 8), np.nan)}, "expert 0 in layer 0 is nan"),
        ({"expert_ids": np.zeros((128, 1, 1), int), "document": [1, 2]}, "must agree"),
    ],
)
def test_a_bad_trace_is_refused(switchyard, datasets, words):
    write(switchyard, **datasets)
    assert_says(switchyard.refused("run", switchyard.experiment(REPLAY)), "t.h5", words)


GRANITE = {"mode": "plan", "routing.source": "trace", "routing.trace": "granite", "devices": 8}
GRANITE |= {"batch.tokens_per_device": 512, "steps": 6}
GRANITE |= dict.fromkeys(["model.d_model", "model.d_ff", "model.experts"])


def test_the_shipped_trace_is_replayed_by_its_name(switchyard):
    path = CHECKOUT / "traces/granite.h5"
    assert path.stat().st_size < 3e6
    with h5py.File(path) as file:
        ids = file["expert_ids"][...].reshape(6, 8, 512, 24, 8)
        assert len(file["domain"]) == len(set(file["token_domain"])) == 8
        assert_equal(np.bincount(file["document"][...]), [512] * 48)
    result = switchyard.run(GRANITE)
    asked = (ids[..., None] == np.arange(32)).sum((2, 4))
    assert_equal(result["routing/demand"], asked.sum(1))
    assert_equal(result["routing/kept"], asked.clip(max=160).sum(1))  # 1.25 × 8 × 512 / 32
    assert switchyard.figures(result.path)["settings"]["model.d_model"] == 1024
    assert "granite" in switchyard("list", "traces").stdout
    switchyard("place", "--topology=dgx-h100", "--loads=granite", "--devices=4", "-o", "p.json")

    # A result holds only its hash, so no release may change it.
    assert "inputs/trace" not in result
    assert hashlib.sha256(path.read_bytes()).hexdigest().startswith("0f5b357ec27a2f37")
    switchyard("run", result.path, "-o", "again.h5", ranks=2)
    assert_equal(switchyard.read("again.h5")["routing/kept"], result["routing/kept"])


def test_a_sampler_beside_a_trace_says_that_the_model_is_not_the_traces(switchyard):
    def notes(settings):
        result = switchyard.run(GRANITE | {"steps": 1, "routing.source": "uniform"} | settings)
        return " ".join(switchyard.figures(result.path)["notes"])

    assert "so the model does not get its shape" in notes({})
    named = notes({"model.preset": "olmoe", "model.layers": 1})
    assert "routing.trace is not read" in named
    assert "shape" not in named


def test_a_file_wins_over_the_shipped_trace_but_a_models_folder_does_not(switchyard):
    own = switchyard.trace([[[3], [3]]], name="granite")
    assert switchyard.run(own).first("routing/demand") == [0, 0, 0, 2, 0, 0, 0, 0]
    (switchyard.folder / "granite").unlink()
    (switchyard.folder / "granite").mkdir()
    assert switchyard.run(GRANITE | {"steps": 1})["routing/demand"].shape == (1, 24, 32)
