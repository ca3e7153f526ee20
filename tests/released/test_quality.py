"""`infer` on a released model: loss and divergence under drops, against a PyTorch hook."""

import json
import re

import model_oracle
import numpy as np
import oracle
import pytest
import torch
import torch_drops
from harness import Switchyard, assert_bitwise_equal, assert_close, assert_equal, assert_says
from language import WORDS, documents_of

import released
from released import CLEARED, corpus_for

DEVICES, EXPERTS = 3, 6
CASES = {f"rule {r}": {"capacity.rule": r} for r in ("switch", "deepspeed", "tutel", "fairseq")}
CASES |= {f"priority {p}": {"capacity.priority": p} for p in ("choice", "token", "weight", "batch")}
CASES |= {
    "by expert": {"capacity.scope": "expert"},
    "by device": {"capacity.scope": "device", "capacity.priority": "weight"},
    "blocks, padded": {"capacity.group_tokens": 12, "exchange.dispatch_format": "padded"},
    "renormalised": {"routing.normalize": "after"},
    "a lower k": {"routing.top_k": 2, "capacity.factor": "dropless"},
    "a lower k, and drops": {"routing.top_k": 1},
    "rerouted": {"routing.reroute_rounds": 2},
}


@pytest.fixture(scope="module")
def granite(tmp_path_factory, corpus):
    """The model, and the settings that run it."""
    program = Switchyard(tmp_path_factory.mktemp("granite"))
    model = released.save(program.folder / "model", "granitemoe")
    settings = {"mode": "infer", "routing.checkpoint": str(program.folder / "model"), "steps": 2}
    settings |= {"batch.corpus": corpus_for(program, corpus), "devices": DEVICES}
    settings |= {"batch.tokens_per_device": 48, "batch.sequence_length": 24, "capacity.factor": 0.9}
    return model, CLEARED | settings


def reroute(s, scores, ids, kept, slots):
    """One device's dropped choices try each token's next-best experts, first choices first."""
    used = np.bincount(ids[kept], minlength=EXPERTS)
    spares = [list(np.argsort(-own, kind="stable")[ids.shape[1] :]) for own in scores]
    for _ in range(s["routing.reroute_rounds"]):
        for choice, token in np.argwhere(~kept.T):
            if spares[token] and used[expert := spares[token].pop(0)] < slots:
                used[expert] += 1
                ids[token, choice], kept[token, choice] = expert, True


def gate_of(s, counts):
    def gate(scores):
        ids, weights = (
            x.reshape(DEVICES, -1, s["routing.top_k"])
            for x in torch_drops.top_k(scores, s["routing.top_k"])
        )
        kept, slots = oracle.admit(s, ids, weights, oracle.place("contiguous", EXPERTS, DEVICES))
        scores = scores.reshape(DEVICES, -1, EXPERTS)
        for own in zip(scores, ids, kept, strict=True):
            reroute(s, *own, slots)
        counts.append(np.bincount(ids[kept], minlength=EXPERTS))
        chosen = np.take_along_axis(scores, ids, 2)
        total = (chosen * kept if s["routing.normalize"] == "after" else chosen).sum(2)[..., None]
        weights = chosen * kept / np.where(total > 0, total, 1)
        return ids.reshape(-1, ids.shape[2]), weights.reshape(-1, ids.shape[2])

    return gate


@pytest.mark.parametrize("case", CASES)
@torch.no_grad()
def test_drops_carry_through_the_layers(switchyard, granite, case):
    model, settings = granite
    result = switchyard.run(settings | CASES[case])
    figures = switchyard.figures(result.path)
    s, all_steps = figures["settings"], []
    for step in range(2):
        (batch,), counts = model_oracle.batches_of(s, step), []
        dropless = torch_drops.log_chances(model, batch)
        with torch_drops.gated(model, gate_of(s, counts)):
            dropping = torch_drops.log_chances(model, batch)
        assert_equal(result["routing/kept"][step], counts)
        by_token = {
            "domain_loss": torch_drops.losses_of(dropping, batch),
            "dropless_loss": torch_drops.losses_of(dropless, batch),
            "divergence": torch_drops.divergence(dropless, dropping),
        }
        domains = batch.domains[batch.targets >= 0]
        assert_equal(result["infer/targets"][step], np.bincount(domains, minlength=len(WORDS)))
        for name, values in by_token.items():
            for domain in np.unique(domains):
                expected = values[domains == domain].mean().item()
                assert_close(result[f"infer/{name}"][step, domain], expected, 1e-4, name)
        all_steps.append([values.mean().item() for values in by_token.values()])
    means = np.mean(all_steps, 0)
    assert means[2] > 1e-3
    for name, mean in zip(("infer_loss", "dropless_loss", "divergence"), means, strict=True):
        assert_close(figures[name], mean, 1e-4, name)


def test_without_drops_there_is_no_divergence_and_it_can_be_left_out(switchyard, granite):
    settings = granite[1]
    for factor in ("dropless", 2):  # with k = 3 of 6, a factor of 2 has a slot for every token
        figures = switchyard.figures(switchyard.run(settings | {"capacity.factor": factor}).path)
        assert figures["divergence"] == 0
        assert_close(figures["infer_loss"], figures["dropless_loss"], 1e-7)
    brief = switchyard.run(settings | {"record.divergence": False})
    assert "infer/divergence" not in brief
    assert_bitwise_equal(switchyard.run(settings), brief, ("routing", "infer"))


def test_drops_that_nobody_asked_for_get_a_note(switchyard, granite):
    for factor in (None, 1.25):
        result = switchyard.run(granite[1] | {"capacity.factor": factor, "steps": 1})
        notes = " ".join(switchyard.figures(result.path)["notes"])
        assert ("without drops" in notes) == (factor is None)


def test_quality_is_bitwise_reproducible_on_any_ranks(switchyard, granite):
    settings = granite[1] | {"capacity.priority": "random"}
    expected = switchyard.run(settings)
    for ranks in (2, 3):
        assert_bitwise_equal(switchyard.run(settings, ranks=ranks), expected, ("routing", "infer"))


def test_a_released_model_is_the_gate_of_a_plan(switchyard, granite):
    settings = granite[1] | {"capacity.factor": "dropless"}
    planned = switchyard.run(settings | {"mode": "plan"})
    assert_bitwise_equal(planned, switchyard.run(settings), ("routing", "traffic"))


def test_evaluate_has_transformers_loss_on_any_ranks(switchyard, granite):
    model, settings = granite
    words = ("evaluate", settings["routing.checkpoint"], "--corpus", settings["batch.corpus"])
    found = json.loads(switchyard(*words, "--json").stdout)
    for number, name in enumerate(WORDS):
        held_out = [
            t for t, d, held in documents_of(settings["batch.corpus"]) if held and d == number
        ]
        rows = [torch.tensor(tokens[None].astype(int)) for tokens in held_out]
        sums = [model(ids, labels=ids).loss.item() * (ids.numel() - 1) for ids in rows]
        expected = sum(sums) / sum(ids.numel() - 1 for ids in rows)
        assert_close(found["domains"][name]["loss"], expected, 1e-5)
    for more in (("--clusters=3",), ("--keep=0.5",), ("--keep=0.5", "--select=easy-ep")):
        alone = switchyard(*words, *more, "--json").stdout
        assert switchyard(*words, *more, "--json", ranks=3).stdout == alone


def test_ranks_with_unequal_threads_share_the_text_and_the_experts(switchyard, granite):
    folder, text = granite[1]["routing.checkpoint"], granite[1]["batch.corpus"]
    words = ("evaluate", folder, "--corpus", text, "--json", "--sequence-length=64", "--clusters=0")
    threads = ["sh", "-c", 'exec "$@" --threads=$((1 + 2 * OMPI_COMM_WORLD_RANK))', "sh"]
    assert switchyard(*words, ranks=2, wrapper=threads).stdout == switchyard(*words).stdout


def test_a_tuned_model_is_read_as_its_parent_was_and_tuned_gently(switchyard, granite):
    folder, text = granite[1]["routing.checkpoint"], granite[1]["batch.corpus"]
    settings = granite[1] | {"mode": "train", "routing.checkpoint": None, "train.init": folder}
    tuned = switchyard.run(settings | {"train.validation_tokens": 30}).path
    assert switchyard.figures(tuned)["settings"]["train.learning_rate"] == 1e-5
    parent, child = (
        json.loads(switchyard("evaluate", path, "--corpus", text, "--json").stdout)
        for path in (folder, tuned)
    )
    assert parent["sequence_length"] == child["sequence_length"] == 256
    assert parent["domains"]["sea"]["tokens"] == child["domains"]["sea"]["tokens"]


def test_a_loss_that_would_mislead_gets_a_note(switchyard, granite):
    long = {"batch.tokens_per_device": 300, "batch.sequence_length": 300, "steps": 1}
    long |= {"exchange.dispatch_precision": "fp8", "record.trace": True}
    result = switchyard.run(granite[1] | long)
    assert "dropless" in switchyard("export", result.path, "--as=trace", "-o", "t.h5").stderr
    words = ("generate", granite[1]["routing.checkpoint"], "--max-tokens=1", "--prompt")
    assert "only 256 tokens" in switchyard(*words, "~" * 257).stderr
    assert switchyard(*words, "~" * 256).stderr == ""
    notes = " ".join(switchyard.figures(result.path)["notes"])
    assert_says(notes, "made for sequences of only 256 tokens", "nothing is rounded")


def test_the_memory_estimate_counts_the_dropless_model(switchyard, granite):
    def need(more):
        large = {"batch.tokens_per_device": 24 << 12, "capacity.factor": "dropless"}
        said = switchyard("run", switchyard.experiment(granite[1] | large | more), "--dry-run")
        number, unit = re.search(r"memory.*?([\d.]+) ([MG])B", said.stdout).groups()
        return float(number) * (1000 if unit == "G" else 1)

    lower = {"routing.top_k": 1}
    assert need(lower) > need({}) > need(lower | {"record.divergence": False})


def test_a_corpus_of_another_tokenizer_is_refused(switchyard, granite, corpus):
    name = switchyard.experiment(granite[1] | {"batch.corpus": str(corpus)})
    assert_says(switchyard.refused("run", name), "tokenizer")
