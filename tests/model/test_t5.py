"""T5 in every mode: its spans, its bits, upcycling, and what `generate` and `evaluate` give."""

import json
import re
import signal

import h5py
import model_oracle
import numpy as np
import pytest
import sentencepiece
import t5_oracle
import tomli
from harness import (
    Switchyard,
    assert_bitwise_equal,
    assert_close,
    assert_equal,
    assert_says,
    wait_for_steps,
)
from language import T5, TINY, arrays, assert_same_training, checkpoint_of, documents_of
from replay import Stream

CLEARED = dict.fromkeys(
    key for key in TINY | T5 if key.startswith(("model.", "train.", "routing."))
)


@pytest.fixture(scope="module")
def model(tmp_path_factory, corpus):
    program = Switchyard(tmp_path_factory.mktemp("t5"))
    result = program.run(TINY | T5 | {"batch.corpus": str(corpus), "steps": 30})
    result.s, result.w = program.figures(result.path)["settings"], arrays(checkpoint_of(result))
    return result


def generated(switchyard, model, *more, **options):
    words = ("generate", model.path, "--prompt", "hen <extra_id_0> cow", "--json", *more)
    return json.loads(switchyard(*words, **options).stdout)


def test_t5s_own_lengths(switchyard, tiny):
    # T5's 512 inputs come from 568 tokens: 85 of them in 28 spans, so 85 + 28 + 1 targets.
    settings = {"model.architecture": "t5", "batch.sequence_length": None, "devices": 1, "steps": 1}
    result = switchyard.run(tiny | settings | {"batch.tokens_per_device": 1024})
    assert_equal(result["routing/tokens"], [[2 * 512, 2 * 114]])
    assert_says(switchyard("show", result.path).stdout, "568 tokens lose 28 spans", "adafactor")


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_ranks_change_no_bit(switchyard, tiny, precision):
    settings = tiny | T5 | {"devices": 10, "whole.tied_embeddings": True, "capacity.factor": 1}
    settings |= {"execute.precision": precision, "execute.router_precision": precision}
    settings |= {"train.optimizer": "adafactor", "placement.every": 2, "placement.slots": 10}
    alone = switchyard.run(settings, "--threads=1")
    for ranks in (2, 5):
        assert_same_training(switchyard.run(settings, ranks=ranks), alone)


def test_a_stopped_run_resumes_bitwise(switchyard, tiny):
    settings = tiny | T5 | {"steps": 150, "whole.tied_embeddings": True}
    process = switchyard.start("run", switchyard.experiment(settings), "-o", "cut.h5")
    wait_for_steps(process, switchyard.folder / "cut.h5", 2)
    process.send_signal(signal.SIGTERM)
    process.wait()
    resumed = switchyard.run(settings, "--resume", output="cut.h5", ranks=2)
    assert_same_training(resumed, switchyard.run(settings))


def test_a_bf16_router_rounds_its_scores(switchyard, tiny):
    def low_bits(precision):
        change = {"execute.router_precision": precision, "record.trace": True, "steps": 1}
        return switchyard.run(tiny | change)["trace/gate_weights"].view(np.uint32) & 0xFFFF

    assert low_bits("fp32").any()
    assert not low_bits("bf16").any()


def test_validation_scores_each_held_out_excerpt_alone(switchyard, model):
    s, sums, start = model.s, np.zeros((2, 3)), 0
    length, sentinel = t5_oracle.text_length(s), t5_oracle.first_sentinel_of(s)
    for tokens, domain, held_out in documents_of(s["batch.corpus"]):
        for at in range(0, len(tokens) - 1 if held_out else 0, length):
            stream = Stream(0, t5_oracle.SPANS, layer=1, owner=start + at)
            source, output = t5_oracle.corrupt(s, tokens[at : at + length], sentinel, stream)
            losses = t5_oracle.Forward(s, model.w, t5_oracle.batch_of([source], [output])).losses
            sums[:, domain] += losses.sum(), len(losses)
        start += len(tokens)
    assert_equal(model["validation/targets"], sums[1])
    assert_close(model["validation/loss"], sums[0] / sums[1], 1e-5)
    words = ("evaluate", model.path, "--corpus", s["batch.corpus"], "--json")
    found = json.loads(switchyard(*words).stdout)
    assert_close([d["loss"] for d in found["domains"].values()], sums[0] / sums[1], 1e-5)
    for method in ("mean", "easy-ep"):
        found = json.loads(switchyard(*words, "--keep=1", "--select", method).stdout)
        assert found["loss"] == found["whole_loss"]


def test_the_cache_gives_the_logits_of_a_whole_pass_on_any_ranks(switchyard, model):
    more = ("--logits", "--temperature=1000", "--seed=2", "--max-tokens=40")
    found = generated(switchyard, model, *more)
    with h5py.File(checkpoint_of(model)) as file:
        pieces = sentencepiece.SentencePieceProcessor(model_proto=file["tokenizer"][...].tobytes())
    prompt = [*pieces.encode("hen "), len(pieces) + 99, *pieces.encode(" cow"), pieces.eos_id()]
    assert found["prompt_tokens"] == prompt
    assert len(found["tokens"]) > 33  # past the first block of keys
    assert_close(found["logits"], t5_oracle.logits(model.s, model.w, prompt, found["tokens"]), 1e-5)
    for ranks in (2, 7):
        assert generated(switchyard, model, *more, ranks=ranks) == found


def test_text_stops_at_the_end_and_spells_sentinels(switchyard, model):
    tokens = generated(switchyard, model, "--temperature=1", "--max-tokens=5000")["tokens"]
    assert tokens.index(model.s["model.end_token"]) == len(tokens) - 1
    found = generated(switchyard, model, "--logits")
    assert found["tokens"] == np.argmax(found["logits"], 1).tolist()
    spelt = [int(n) for n in re.findall(r"<extra_id_(\d+)>", found["text"])]
    assert spelt == [169 - token for token in found["tokens"] if token >= 70] != []
    assert generated(switchyard, model, "--top-k=1")["tokens"] == found["tokens"]


def test_a_draw_follows_its_temperature_and_limits(switchyard, model):
    rule = ("--temperature=3", "--top-k=40", "--top-p=0.7", "--seed=5", "--logits")
    found = generated(switchyard, model, *rule)
    assert found["tokens"] != np.argmax(found["logits"], 1).tolist()
    for step, (token, logits) in enumerate(
        zip(found["tokens"], np.array(found["logits"]), strict=True)
    ):
        order = np.argsort(-logits, kind="stable")[:40]
        so_far = model_oracle.softmax(logits[order] / 3).cumsum()
        drawn = Stream(5, t5_oracle.SPANS + 1, step).block(0)[0] / 2**32
        assert token == order[np.argmax(so_far > drawn * so_far[so_far >= 0.7][0])]


@pytest.mark.parametrize("shape", [{}, T5], ids=["decoder", "t5"])
@pytest.mark.parametrize(("before", "after", "top_k"), [(1, 2, 1), (2, 1, 2), (2, 2, 3)])
def test_an_upcycled_model_starts_at_its_dense_loss(switchyard, tiny, shape, before, after, top_k):
    dense = {"model.experts": 1, "routing.top_k": 1, "model.moe_every": before, "steps": 10}
    start = switchyard.run(tiny | shape | dense | {"model.activation": "geglu"})
    again = tiny | CLEARED | {"train.init": str(start.path), "steps": 2}
    sparse = {"model.experts": 6, "routing.top_k": top_k, "model.moe_every": after}
    upcycled = switchyard.run(again | sparse | {"routing.normalize": "before"}, ranks=2)
    expected = switchyard.run(again)["train/loss"][0]
    assert expected < start["train/loss"][0] - 0.1
    assert_close(upcycled["train/loss"][0], expected, 1e-6)
    assert np.count_nonzero(upcycled["routing/demand"][0, 0]) > top_k
    assert np.ptp(arrays(checkpoint_of(upcycled))["w_in"], axis=1).any()  # the copies part ways
    assert "starts above its dense loss" in switchyard.run(again | sparse).attrs["notes"]


def test_infer_records_real_drops_and_a_trace_that_replays_them(switchyard, tiny, model):
    settings = tiny | CLEARED | {"mode": "infer", "routing.checkpoint": str(model.path), "steps": 2}
    settings |= {"capacity.factor": 0.7, "capacity.group_tokens": 12, "record.trace": True}
    result = switchyard.run(settings)
    s = switchyard.figures(result.path)["settings"]
    expected = t5_oracle.Forward(s, model.w, t5_oracle.batches_of(s, 1)[0], step=1)
    assert_close(result["infer/loss"][1], expected.losses.mean(), 1e-6)
    kept = [np.bincount(gate.ids[gate.kept], minlength=6) for gate in expected.layers]
    assert_equal(result["routing/kept"][1], kept)
    assert result["routing/kept"].sum() < result["routing/demand"].sum()
    assert not checkpoint_of(result).exists()
    groups = ("routing", "traffic", "execute", "infer", "modelled")
    assert_bitwise_equal(switchyard.run(settings, ranks=3), result, groups)

    switchyard("export", result.path, "--as=trace", "-o", "trace.h5")
    replay = {"mode": "plan", "routing.checkpoint": None, "routing.source": "trace"}
    replayed = switchyard.run(settings | replay | {"routing.trace": "trace.h5"})
    assert_bitwise_equal(replayed, result, ("routing", "traffic"))


def test_without_drops_a_gate_routes_and_costs_as_the_model_does(switchyard, tiny, model):
    settings = tiny | CLEARED | {"routing.checkpoint": str(model.path), "devices": 6}
    inferred = switchyard.run(settings | {"mode": "infer"})
    for mode in ("plan", "execute"):
        gated = switchyard.run(settings | {"mode": mode}, ranks=2)
        assert_bitwise_equal(gated, inferred, ("routing", "traffic", "balance", "modelled"))
        wholes = [switchyard.figures(result.path)["modelled_whole"] for result in (gated, inferred)]
        assert wholes[0] == wholes[1]


def test_the_full_model_counts_the_decoders_fewer_tokens(switchyard, tiny):
    topology = switchyard.topology([1])
    path = switchyard.folder / topology
    path.write_text(path.read_text().replace("1 TB/s", "1e9 TB/s"))
    settings = {"topology": topology, "devices": 1, "cost.compute_efficiency": 1, "steps": 1}
    figures = switchyard.figures(switchyard.run(tiny | T5 | settings).path)
    # Two sequences of 12 inputs, from 13 tokens with 4 in 2 spans, and so of 7 targets.
    d, ff, width, vocabulary = 12, 10, 10, figures["settings"]["whole.vocabulary"]

    def attention(queries, keys):
        return 2 * (queries + keys) * d * width + 2 * queries * keys * width

    products = 2 * attention(12, 12) + 3 * (attention(7, 7) + attention(7, 12))
    products += (12 + 2 * 7) * 2 * d * ff + 7 * d * vocabulary
    outside = figures["modelled_whole"]["step_seconds"] - figures["modelled_step_seconds"]
    assert_close(outside, 2 * products * 2 * 3 / 1e12, 1e-6)


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        ("t5-base", 0.22),
        ("switch-base", 7.4),
        ("switch-large", 26.3),
        ("switch-xxl", 395),
        ("switch-c", 1571),
    ],
)
def test_a_preset_builds_a_model_of_its_published_size(switchyard, tiny, name, billions):
    settings = tiny | CLEARED | {"model.preset": name}
    lines = switchyard("run", switchyard.experiment(settings), "--dry-run").stdout.splitlines()
    number, unit = next(line for line in lines if "parameters" in line).split()[-3:-1]
    # T5's 32,128 ids in place of this corpus's 170.
    d = int(next(line for line in lines if line.startswith("d_model")).split()[-1])
    tables = (1 if "tied_embeddings = true" in lines else 2) * d * (32128 - 170)
    assert_close(
        float(number) * {"M": 1e6, "B": 1e9, "T": 1e12}[unit] + tables, billions * 1e9, 0.02
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model.layers": 3}, "2 + 3 blocks with model.moe_every = 2 have 2 MoE layers"),
        ({"model.encoder_blocks": 1, "model.decoder_blocks": 1}, "neither side has one"),
        ({"batch.sequence_length": 2}, "use 3 or more"),
        ({"batch.sequence_length": 900, "batch.tokens_per_device": 900}, "only 100 sentinels"),
        ({"capacity.group_tokens": 8}, "whole sequences"),
        ({"model.position_distance": 4}, "above half"),
        ({"model.end_token": 500}, "the last id is 169"),
        ({"mode": "infer"}, "add routing.checkpoint"),
    ],
)
def test_what_t5_cannot_do_is_refused(switchyard, tiny, change, words):
    assert_says(switchyard.refused("run", switchyard.experiment(tiny | T5 | change)), words)


@pytest.mark.parametrize(
    ("change", "runs", "whole"),
    [
        (
            {"model.preset": "t5-base", "model.experts": 8, "model.moe_every": 2},
            (12, 12),
            (12, 12, 36),
        ),
        ({"model.preset": "switch-base", "model.moe_every": 1}, (12, 24), (24, 0, 36)),
        ({"model.preset": "switch-base", "model.layers": 2}, (2, 2), (12, 12, 36)),
    ],
)
def test_a_presets_blocks_and_costs_follow_what_is_changed(switchyard, tiny, change, runs, whole):
    text = switchyard("run", switchyard.experiment(tiny | CLEARED | change), "--dry-run").stdout
    s = tomli.loads(text)
    assert (s["model"]["encoder_blocks"], s["model"]["layers"]) == runs
    assert tuple(s["whole"][f"{kind}_layers"] for kind in ("moe", "dense", "attention")) == whole
