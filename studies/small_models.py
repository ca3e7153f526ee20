"""The small language models that several studies train, and traces of their routers."""

from pathlib import Path

from study import HERE, Row, Settings, Study, settings_in

LOCAL = {"balance.scope": "local"}
POOLS = {"routing.pool": "random"}
# The same 16 sequences a step, eight of any domains on each device.
MIXED = {
    "devices": 2,
    "batch.tokens_per_device": 1024,
    "batch.sequence_length": 128,
    "batch.domains": "mixed",
}


def train(study: Study, seed: int, settings: Settings) -> Row:
    """Settings that change nothing are left out, so that studies share their runs."""
    usual = settings_in(HERE / "small-model.toml")
    changes = {key: value for key, value in settings.items() if usual.get(key) != value}
    return study.run("small-model", {"batch.corpus": study.options.corpus, "seed": seed} | changes)


def corpus_of(study: Study, *domains: str) -> Path:
    """Some of the corpus's domains, with its tokenizer and its held-out documents."""
    texts = (study.options.inputs / f"text/{domain}.jsonl" for domain in domains)
    return study.made(".h5", "corpus", *texts, "--tokenizer", study.options.corpus)


def routing_of(study: Study, model: Row, settings: Settings | None = None) -> Path:
    """A trace of a trained model's router. By default it has 512 sequences of all domains."""
    fixed = {"routing.checkpoint": model["checkpoint"], "batch.corpus": study.options.corpus}
    fixed |= {"devices": 64, "batch.tokens_per_device": 1024, "record.trace": True}
    return study.trace_of(study.plan(model["settings"]["seed"], fixed, settings or {}))
