"""Distillation, pairs of an input and a target, and Switch's first weights."""

import json
import math
import random

import h5py
import model_oracle
import numpy as np
import pytest
import replay
import t5_oracle
from harness import assert_close, assert_equal, assert_says
from language import (
    PROBE,
    T5,
    WORDS,
    arrays,
    assert_gradients,
    assert_same_training,
    checkpoint_of,
    documents_of,
)


@pytest.mark.parametrize("kind", [{}, T5], ids=["decoder", "t5"])
def test_a_dense_student_learns_from_the_mixed_target(switchyard, tiny, kind):
    tiny |= kind | {"balance.method": "none"}
    teacher = switchyard.run(tiny | {"train.learning_rate": 0.05})
    saved = str(checkpoint_of(teacher))
    student = tiny | {"model.experts": 1, "routing.top_k": None, "model.d_ff": 20}
    student |= {"train.init": saved, "train.teacher": saved, "train.teacher_share": 0.4}
    result = switchyard.run(student | PROBE, ranks=3)
    theirs, ours = arrays(saved), arrays(checkpoint_of(result))
    assert ours["w_out"].shape[1:3] == (1, 20)
    for name in set(ours) - {"w_in", "w_out", "router"}:
        assert_equal(ours[name], theirs[name], name)

    oracle = t5_oracle if kind else model_oracle
    s = switchyard.figures(result.path)["settings"]
    (batch,) = oracle.batches_of(s, 0)
    predicted = batch.targets >= 0
    soft = model_oracle.softmax(
        oracle.Forward(switchyard.figures(teacher.path)["settings"], theirs, batch).logits
    )

    def losses(weights):
        forward = oracle.Forward(s, weights, batch, 0)
        divergence = (soft * np.log(soft / model_oracle.softmax(forward.logits))).sum(-1)
        return np.array([forward.losses.mean(), divergence[predicted].mean()])

    assert_close(
        [result["train/loss"][0], result["train/teacher_divergence"][0]], losses(ours), 1e-5
    )
    gradients = arrays(checkpoint_of(result), "first_moment")
    del gradients["router"]  # of one expert, which has none
    assert_gradients(gradients, ours, lambda weights: losses(weights) @ [0.6, 0.4])
    switchyard.run(student | {"steps": 1}, output="part.h5")
    assert_same_training(
        switchyard.run(student, "--resume", output="part.h5", ranks=2), switchyard.run(student)
    )


def write_pairs(switchyard, corpus, keys=("input", "target")):
    """The target is the input's first word. Some inputs are too long for a sequence."""
    draw, words = random.Random(0), WORDS["farm"].split()
    texts = [draw.choices(words, k=draw.randint(1, 9)) for _ in range(60)]
    lines = [json.dumps(dict(zip(keys, (" ".join(t), f" {t[0]}"), strict=True))) for t in texts]
    switchyard.write("pairs.jsonl", "\n".join(lines))
    switchyard(
        "corpus",
        "pairs.jsonl",
        "--tokenizer",
        corpus,
        "-o",
        "pairs.h5",
        "--held-out=0.2",
        "--force",
    )
    path = switchyard.folder / "pairs.h5"
    with h5py.File(path) as file:
        inputs = file["document_input"][...]
    return path, [
        (list(t[:n]), list(t[n:]), out)
        for (t, _, out), n in zip(documents_of(path), inputs, strict=True)
    ]


def pair_losses(s, weights, pairs):
    """Each pair alone, with no padding."""
    length, found = s["batch.sequence_length"], []
    for text, target, _ in pairs:
        if s["model.architecture"] == "t5":
            end = s["model.end_token"]
            batch = t5_oracle.batch_of(
                [[*text[: length - 1], end]], [[s["model.start_token"], *target, end]]
            )
            found.append(t5_oracle.Forward(s, weights, batch).losses)
        else:
            both = np.array([[*text, *target][-length - 1 :]])
            places = np.arange(both.shape[1] - 1)[None]
            batch = replay.Batch(both[:, :-1], both[:, 1:], places, 0 * places)
            found.append(model_oracle.Forward(s, weights, batch).losses[-len(target) :])
    return np.concatenate(found)


@pytest.mark.parametrize("kind", [{}, T5], ids=["decoder", "t5"])
def test_only_a_pairs_target_counts(switchyard, tiny, corpus, kind):
    start = switchyard.run(tiny | kind)
    path, pairs = write_pairs(switchyard, corpus)
    tuning = (
        tiny
        | kind
        | {
            "batch.corpus": str(path),
            "train.init": str(checkpoint_of(start)),
            "balance.method": "none",
        }
    )
    result = switchyard.run(tuning | PROBE, ranks=3)
    assert "too long for a sequence" in result.attrs["notes"]
    s, weights = switchyard.figures(result.path)["settings"], arrays(checkpoint_of(result))
    training = [pair for pair in pairs if not pair[2]]
    first = [
        training[replay.Stream(0, replay.SEQUENCE_ORDER).shuffled(i, len(training))]
        for i in range(8)
    ]
    assert_close(result["train/loss"][0], pair_losses(s, weights, first).mean(), 1e-6)
    length = s["batch.sequence_length"]
    read = [len(text) + 1 if kind else len(text) + len(target) - 1 for text, target, _ in first]
    assert_close(result["modelled/whole_tokens"][0], np.minimum(read, length).sum())
    assert_gradients(
        arrays(checkpoint_of(result), "first_moment"),
        weights,
        lambda w: pair_losses(s, w, first).mean(),
    )

    held_out = pair_losses(s, weights, [pair for pair in pairs if pair[2]])
    assert_equal(result["validation/targets"], [len(held_out)])
    assert_close(result["validation/loss"], [held_out.mean()], 1e-6)
    scored = json.loads(
        switchyard("evaluate", checkpoint_of(start), "--corpus", path, "--json").stdout
    )
    assert_close(scored["loss"], held_out.mean(), 1e-6)
    assert switchyard.run(tuning | {"steps": 60})["validation/loss"][0] < held_out.mean() - 1


def test_pairs_may_have_other_names_but_not_mix_with_text(switchyard, corpus):
    assert (
        write_pairs(switchyard, corpus, ("prompt", "completion"))[1]
        == write_pairs(switchyard, corpus)[1]
    )
    switchyard.write("text.txt", "hen cow barn")
    assert_says(
        switchyard.refused("corpus", "pairs.jsonl", "text.txt", "-o", "no.h5"), "text.txt", "pairs"
    )
    switchyard.write("empty.jsonl", '{"input": "a", "target": "b"}\n{"input": "a", "target": " "}')
    assert_says(
        switchyard.refused("corpus", "empty.jsonl", "-o", "no.h5"), 'empty.jsonl:2: "target"'
    )


def test_the_truncated_normal_has_its_distribution(switchyard, tiny):
    wide = {"model.d_model": 64, "model.d_ff": 64, "train.init_scale": 0.1}
    result = switchyard.run(tiny | PROBE | wide | {"train.init_distribution": "truncated-normal"})
    z = np.sort(arrays(checkpoint_of(result))["w_in"].ravel()) / math.sqrt(0.1 / 64)
    expected = (1 + np.vectorize(math.erf)(z / math.sqrt(2)) / math.erf(math.sqrt(2))) / 2
    assert 1.99 < np.abs(z).max() <= 2.000001
    # Kolmogorov's bound, which chance passes once in a thousand.
    assert np.abs(expected - (np.arange(len(z)) + 0.5) / len(z)).max() < 1.95 / math.sqrt(len(z))
