"""`evaluate`, `generate` and a checkpoint as the gate, against the float64 model."""

import json
import shutil
from types import SimpleNamespace

import h5py
import model_oracle
import numpy as np
import pytest
import sentencepiece
from harness import Switchyard, assert_bitwise_equal, assert_close, assert_equal, assert_says
from language import TINY, WORDS, arrays, checkpoint_of, documents_of, write_corpus

LEARNT = {"steps": 60, "model.experts": 12, "model.shared_experts": 1, "model.moe_every": 2}
LEARNT |= {"balance.method": "bias", "routing.noisy": True, "train.learning_rate": 0.03}
# These follow from the checkpoint.
UNSET = dict.fromkeys(["model.d_model", "model.d_ff", "model.experts"])


def train(switchyard, corpus, more):
    result = switchyard.run(TINY | LEARNT | {"batch.corpus": str(corpus)} | more)
    path = checkpoint_of(result)
    return SimpleNamespace(
        result=result, path=path, s=switchyard.figures(result.path)["settings"], w=arrays(path)
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory, corpus):
    return train(Switchyard(tmp_path_factory.mktemp("model")), corpus, {})


@pytest.fixture(scope="module")
def by_domain(tmp_path_factory, corpus):
    return train(
        Switchyard(tmp_path_factory.mktemp("model")), corpus, {"routing.domain_steps": "all"}
    )


@pytest.fixture
def evaluate(switchyard, corpus):
    return lambda path, *more: json.loads(
        switchyard("evaluate", path, "--corpus", corpus, "--json", *more).stdout
    )


def test_the_full_model_has_its_runs_validation_loss(evaluate, model, by_domain):
    for trained in (model, by_domain):
        for path in (trained.path, trained.result.path):
            found = evaluate(path)["domains"]
            assert_equal([found[name]["loss"] for name in WORDS], trained.result["validation/loss"])


@pytest.mark.parametrize("method", ["mean", "easy-ep", "random"])
def test_a_subset_is_chosen_on_other_documents_than_it_is_scored_on(
    evaluate, model, corpus, method
):
    found = evaluate(model.path, "--keep", 0.25, "--select", method, "--documents", 3)
    documents = documents_of(corpus)
    for number, (name, domain) in enumerate(found["domains"].items()):
        merit = np.zeros((2, 12))
        assert len(set(domain["chosen_on_documents"])) == (0 if method == "random" else 3)
        for tokens, its_domain, held_out in (documents[i] for i in domain["chosen_on_documents"]):
            assert (its_domain, held_out) == (number, 0)
            for forward in model_oracle.read(model.s, model.w, tokens):
                for layer, g in enumerate(forward.layers):
                    if method == "mean":
                        merit[layer] += g.shares.sum(0)
                        continue
                    cosine = (g.before * g.after).sum(1) / np.prod(
                        np.linalg.norm([g.before, g.after], axis=2), 0
                    )
                    np.add.at(
                        merit[layer],
                        g.ids,
                        np.linalg.norm(g.answers, axis=2) * (1 - cosine)[:, None],
                    )
        if method != "random":
            assert_equal(domain["experts"], np.sort(np.argsort(-merit, kind="stable")[:, :3]), name)

        masks = np.array([[~np.isin(range(12), kept)] for kept in domain["experts"]])
        scored = [tokens for tokens, d, held_out in documents if held_out and d == number]
        losses = [
            p.losses
            for tokens in scored
            for p in model_oracle.read(model.s, model.w, tokens, masks=masks)
        ]
        assert_close(domain["loss"], np.concatenate(losses).mean(), 1e-6, name)


def test_keeping_all_or_a_domains_own_experts_adds_no_loss(evaluate, model, by_domain):
    found = evaluate(model.path, "--keep", 1)
    assert found["loss"] == found["whole_loss"]
    for keep in (0.34, 0.5):
        found = evaluate(by_domain.path, "--keep", keep)
        assert_close(found["loss"], found["whole_loss"], 1e-6)
        assert set(found["domains"]["maths"]["experts"][0]) >= {4, 5, 6, 7}


def test_a_saved_subset_evaluates_alike_and_trains_further(
    switchyard, evaluate, model, by_domain, tiny
):
    for trained in (by_domain, model):
        cut = evaluate(trained.path, "--keep", 0.25, "--domain", "sea", "-o", "sea.ckpt", "--force")
        again = evaluate("sea.ckpt", "--domain", "sea")
        assert (again["loss"], again["experts"]) == (cut["loss"], 3)
    kept = cut["domains"]["sea"]["experts"]
    assert_equal(arrays(switchyard.folder / "sea.ckpt")["w_out"][1], model.w["w_out"][1, kept[1]])

    s = tiny | UNSET | {"train.init": "sea.ckpt"}
    still = switchyard.run(s | {"train.learning_rate": 0}, ranks=2)
    assert still["validation/loss"][2] == cut["loss"]
    assert (
        switchyard.run(s | {"steps": 60})["validation/loss"].mean()
        < still["validation/loss"].mean()
    )
    assert_says(
        switchyard.refused("run", switchyard.experiment(s | {"model.experts": 12})),
        "model.experts",
        "sea.ckpt has 3",
    )


def test_clusters_find_the_domains_that_a_router_keeps_apart(evaluate, by_domain, corpus):
    found = evaluate(by_domain.path, "--clusters", 9)["clustering"]
    held_out = [tokens for tokens, _, held in documents_of(corpus) if held]
    assert (found["documents"], found["tokens"]) == (len(held_out), sum(map(len, held_out)))
    assert sum(cluster["tokens"] for cluster in found["clusters"]) == found["tokens"]
    for cluster in found["clusters"]:
        (name,) = (name for name, count in cluster["domain_tokens"].items() if count > 0)
        assert all(token.strip() in WORDS[name] for token in cluster["typical_tokens"])
    assert found["shuffled_document_share"] < found["document_share"] <= 1
    assert evaluate(by_domain.path, "--clusters", 1)["clustering"]["document_share"] == 1


def test_generate_prints_the_likeliest_continuation(switchyard, model, by_domain):
    with h5py.File(model.path) as file:
        tokenizer = sentencepiece.SentencePieceProcessor(
            model_proto=file["tokenizer"][...].tobytes()
        )
    for trained, more, masks in (
        (model, (), None),
        (by_domain, ("--domain", "sea"), model_oracle.block_masks(model.s, 3)),
    ):
        ids = tokenizer.encode("Ship Fog")
        for _ in range(20):  # past the 12 tokens that it can see
            (forward,) = model_oracle.read(trained.s, trained.w, np.array(ids[-12:]), 2, masks)
            ids.append(int(forward.logits[0, -1].argmax()))
        done = switchyard(
            "generate", trained.path, "--prompt", "Ship Fog", "--max-tokens", 20, *more
        )
        assert "Ship Fog" + done.stdout == tokenizer.decode(ids) + "\n"


@pytest.mark.parametrize("top_k", [1, 3])
def test_a_checkpoint_is_the_gate_of_plan_and_execute(switchyard, model, corpus, top_k):
    s = UNSET | {"routing.checkpoint": str(model.path), "batch.corpus": str(corpus), "steps": 2}
    s |= {
        "devices": 5,
        "batch.tokens_per_device": 480,
        "routing.top_k": top_k,
        "capacity.factor": 1,
    }
    plan = switchyard.run(s | {"mode": "plan"}, "--threads", 1)
    assert_bitwise_equal(
        switchyard.run(s | {"execute.backward": True}, ranks=2),
        plan,
        ("routing", "traffic", "balance"),
    )
    figures = switchyard.figures(plan.path)
    assert not figures["untrained_gate"]
    assert "trained with routing.top_k = 2" in plan.attrs["notes"]

    (batch,) = model_oracle.batches_of(figures["settings"], 1)
    forward = model_oracle.Forward(model.s | {"routing.top_k": top_k}, model.w, batch)
    for layer, gate in enumerate(forward.layers):
        counts = np.eye(12, dtype=int)[gate.ids].reshape(5, -1, 12).sum(1)
        assert_equal(plan["routing/demand"][1, layer], counts.sum(0))
        assert_equal(plan["routing/kept"][1, layer], np.minimum(counts, 40 * top_k).sum(0))
        assert_close(plan["balance/local"][1, layer], model_oracle.balance_loss([gate], 5, 0), 1e-5)


def test_a_checkpoint_is_costed_with_the_balancing_that_it_was_trained_with(switchyard, corpus):
    def plan(settings=None):
        gate = {"routing.checkpoint": str(trained.path), "batch.corpus": str(corpus)}
        figures = switchyard.figures(
            switchyard.run(UNSET | gate | {"mode": "plan"} | (settings or {})).path
        )
        seconds = figures["modelled_phase_seconds"]["balance"]
        return figures["settings"]["balance.scope"], seconds > 0, " ".join(figures["notes"])

    trained = train(
        switchyard, corpus, {"steps": 1, "balance.method": "loss", "balance.scope": "global"}
    )
    assert plan()[:2] == ("global", True)
    assert plan({"balance.scope": "local"})[:2] == ("local", False)
    trained = train(
        switchyard, corpus, {"steps": 1, "balance.method": "loss", "balance.scope": "node"}
    )
    scope, costed, notes = plan({"topology": switchyard.topology([4])})
    assert (scope, costed) == ("local", False)
    assert_says(notes, 'balanced over each "node"')


def test_a_preset_gives_a_trained_gate_its_widths_and_nothing_else(switchyard, model, corpus):
    s = UNSET | {"routing.checkpoint": str(model.path), "batch.corpus": str(corpus), "mode": "plan"}
    found = switchyard.figures(switchyard.run(s | {"model.preset": "olmoe"}).path)["settings"]
    keys = (
        "model.d_model",
        "model.experts",
        "model.layers",
        "routing.top_k",
        "batch.sequence_length",
    )
    assert [found[key] for key in keys] == [2048, 12, 2, 2, 8]
    for change, words in (
        ({"model.experts": 8}, ["model.experts", "has 12"]),
        ({"model.layers": 3}, ["model.layers", "2 MoE layers"]),
        ({"batch.corpus": None}, ["routing.checkpoint", "batch.corpus"]),
    ):
        assert_says(switchyard.refused("run", switchyard.experiment(s | change)), *words)


def test_another_tokenizer_is_refused_and_the_checkpoint_lends_its_own(switchyard, model):
    other = write_corpus(switchyard, vocabulary=66)
    assert_says(
        switchyard.refused("evaluate", model.path, "--corpus", other),
        "another tokenizer",
        "--tokenizer",
    )
    switchyard("corpus", "sea.jsonl", "-o", "sea.h5", "--tokenizer", model.path)
    assert "sea" in switchyard("evaluate", model.path, "--corpus", "sea.h5").stdout


def test_bad_requests_are_refused(switchyard, model, by_domain, corpus):
    switchyard.write("taken.ckpt", "mine")
    for more, words in (
        (["--keep", 0.1], ["leaves 1 of 12", "0.1667"]),
        (["--keep", 25], ["--keep", "1"]),
        (["--keep", 0.5, "--select", "easyep"], ["easy-ep"]),
        (["--select", "random"], ["--keep"]),
        (["--keep", 0.5, "-o", "out.ckpt"], ["--domain", "farm"]),
        (["--keep", 0.5, "--domain", "sea", "-o", "taken.ckpt"], ["--force"]),
        (["--domain", "see"], ["sea"]),
    ):
        assert_says(switchyard.refused("evaluate", model.path, "--corpus", corpus, *more), *words)
    assert_says(
        switchyard.refused("generate", by_domain.path, "--prompt", "hen"), "--domain", "farm"
    )
    assert_says(switchyard.refused("generate", model.path, "--prompt", ""), "--prompt")


def test_damaged_and_foreign_checkpoints_are_refused(switchyard, model, corpus):
    def refused(path):
        return switchyard.refused("generate", path, "--prompt", "hen")

    def spoilt():
        return h5py.File(shutil.copy(model.path, switchyard.folder / "bad.ckpt"), "r+")

    assert_says(refused(corpus), "is not a switchyard checkpoint")
    assert_says(refused(switchyard.run().path), "trained nothing")
    (switchyard.folder / "cut.ckpt").write_bytes(model.path.read_bytes()[:-5000])
    assert_says(refused("cut.ckpt"), "cut off")
    with spoilt() as file:
        file["w_query/value"][1, 0, 2, 3] = np.nan
    assert_says(refused("bad.ckpt"), "w_query", "not finite")
    with spoilt() as file:
        del file["dense_w_in"]
    assert_says(refused("bad.ckpt"), "lacks dense_w_in")
    with spoilt() as file:
        file.attrs["experiment"] = file.attrs["experiment"].replace("experts = 12", "experts = 6")
    assert_says(refused("bad.ckpt"), "damaged")
    with spoilt() as file:
        file.attrs["format_version"] = 99
    assert_says(refused("bad.ckpt"), "version 99")
