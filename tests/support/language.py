"""A tiny corpus, and the settings and files of models that train on it."""

import json
import random

import h5py
import numpy as np
from harness import assert_bitwise_equal

WORDS = {
    "farm": "hen cow barn hay egg mud plough oat",
    "maths": "1 2 3 + = sum pi 42",
    "sea": "Wave Ship KELP Tide Gull Fog",
}
# Documents are about as long as a sequence, so that most sequences hold parts of several.
TINY = {"mode": "train", "devices": 4, "steps": 3, "batch.tokens_per_device": 24}
TINY |= {"batch.sequence_length": 12, "model.d_model": 12, "model.d_ff": 10, "model.heads": 2}
TINY |= {"model.experts": 6, "model.layers": 2, "routing.top_k": 2, "capacity.factor": "dropless"}
TINY |= {"train.init_scale": 1, "train.warmup_steps": 0}
T5 = {"model.architecture": "t5", "model.layers": None, "model.moe_every": 2, "model.head_width": 5}
T5 |= {"model.encoder_blocks": 2, "model.decoder_blocks": 3, "train.optimizer": "adamw"}
T5 |= {"model.position_buckets": 8, "model.position_distance": 9, "batch.noise_density": 0.3}
T5 |= {"batch.mean_span": 2}
# Nothing moves, and AdamW's first moment is the last gradient.
PROBE = {"train.learning_rate": 0, "train.beta1": 0, "train.clip": 0, "steps": 1}
RECORDS = ("routing", "traffic", "balance", "execute", "train", "validation", "modelled")


def write_corpus(switchyard, name="corpus.h5", vocabulary=70, domains=WORDS):
    draw = random.Random(1)
    for domain in domains:
        words = WORDS[domain].split()
        texts = [" ".join(draw.choices(words, k=draw.randint(2, 14))) for _ in range(80)]
        switchyard.write(f"{domain}.jsonl", "".join(json.dumps({"text": t}) + "\n" for t in texts))
    files = [f"{domain}.jsonl" for domain in domains]
    switchyard("corpus", *files, "-o", name, "--vocabulary", vocabulary, "--held-out", 0.1)
    return switchyard.folder / name


def documents_of(corpus):
    """Each document's (tokens, domain, whether it is held out)."""
    with h5py.File(corpus) as file:
        tokens = np.split(file["tokens"][...], file["document_start"][1:])
        return list(zip(tokens, file["document_domain"], file["document_held_out"], strict=True))


def checkpoint_of(result):
    return result.path.with_suffix(".ckpt")


def arrays(checkpoint, dataset="value"):
    """In float64, by group."""
    with h5py.File(checkpoint) as file:
        groups = {name: item for name, item in file.items() if isinstance(item, h5py.Group)}
        return {n: g[dataset][...].astype(np.float64) for n, g in groups.items() if dataset in g}


def step_of(checkpoint):
    with h5py.File(checkpoint) as file:
        return file.attrs["step"]


def assert_gradients(gradients, weights, total_with):
    """Against central differences of total_with(weights)."""
    draw = np.random.default_rng(0)
    for name, gradient in gradients.items():
        # Along the gradient, a wrong size shows; along a random direction, a wrong entry does.
        for direction in (gradient, *draw.normal(size=(2, *gradient.shape))):
            nudge = 1e-6 * direction / np.linalg.norm(direction)
            up, down = (total_with(weights | {name: weights[name] + n}) for n in (nudge, -nudge))
            error = abs((up - down) / 2 - (gradient * nudge).sum()) / 1e-6
            assert error < 2e-5 * np.linalg.norm(gradient), name


def assert_same_training(got, expected):
    assert_bitwise_equal(got, expected, RECORDS)
    for dataset in ("value", "first_moment", "second_moment", "row_squares", "column_squares"):
        ours, theirs = arrays(checkpoint_of(got), dataset), arrays(checkpoint_of(expected), dataset)
        assert ours.keys() == theirs.keys()
        assert all(ours[name].tobytes() == theirs[name].tobytes() for name in ours), dataset
