"""Text goes into a corpus whole, and from there into the layer."""

import gzip
import io
import json
import random

import h5py
import numpy as np
import pytest
import sentencepiece
from harness import assert_bitwise_equal, assert_equal, assert_says

WORDS = {
    "rail": "the train leaves a yard on track nine while wagons wait for their signal",
    "bahn": "der Zug verlässt den Bahnhof über Gleis neun während größere Wagen warten",
    "code": "int main void return for while if else struct const auto template size",
}


def documents(domain, count):
    rng = random.Random(domain)
    return [" ".join(rng.choices(WORDS[domain].split(), k=40)) for _ in range(count)]


def json_lines(texts):
    return "".join(json.dumps({"text": text, "url": "none"}) + "\n" for text in texts)


def read_corpus(path):
    """The tokenizer, and each document as (domain, held out, token ids)."""
    with h5py.File(path) as file:
        tokenizer = sentencepiece.SentencePieceProcessor(
            model_proto=file["tokenizer"][()].tobytes()
        )
        domains = file["domain"].asstr()[()][file["document_domain"][()]]
        tokens = [ids.tolist() for ids in np.split(file["tokens"][()], file["document_start"][1:])]
        return tokenizer, list(zip(domains, file["document_held_out"][()], tokens, strict=True))


def texts_of(path, domain, held_out=(0, 1)):
    tokenizer, found = read_corpus(path)
    return [
        tokenizer.decode(ids) for name, held, ids in found if name == domain and held in held_out
    ]


@pytest.fixture
def corpus(switchyard):
    """40 documents of one domain, a tenth of them held out."""
    switchyard.write("rail.jsonl", json_lines(documents("rail", 40)))
    switchyard("corpus", "rail.jsonl", "-o", "corpus.h5", "--vocabulary", 400, "--held-out", 0.1)
    return switchyard.folder / "corpus.h5"


def test_every_form_of_text_keeps_its_documents_and_domains(switchyard):
    rail, bahn, code = (documents(domain, 20) for domain in WORDS)
    for i, text in enumerate(rail[:18]):
        switchyard.write(f"rail/part{i // 10}/{i:02}.txt", text + "\n")
    switchyard.write("rail/.hidden", "not text of ours")
    switchyard.write("more.txt", rail[18])
    (switchyard.folder / "last.txt.gz").write_bytes(gzip.compress(rail[19].encode()))
    switchyard.write("bahn.jsonl", json_lines(bahn))
    (switchyard.folder / "c4.json.gz").write_bytes(gzip.compress(json_lines(code).encode()))
    inputs = ["rail", "bahn.jsonl", "code=c4.json.gz", "rail=more.txt", "rail=last.txt.gz"]
    done = switchyard("corpus", *inputs, "-o", "corpus.h5", "--vocabulary", 400)
    assert_says(done.stdout, *WORDS)

    path = switchyard.folder / "corpus.h5"
    assert read_corpus(path)[0].vocab_size() <= 400
    for domain, texts in zip(WORDS, (rail, bahn, code), strict=True):
        assert texts_of(path, domain) == texts
        assert len(texts_of(path, domain, held_out=[1])) == 1  # the default 5% of 20


def test_copies_of_a_document_are_on_one_side_of_the_split(switchyard):
    switchyard.write("rail.jsonl", json_lines(documents("rail", 20) * 2))
    switchyard("corpus", "rail.jsonl", "-o", "corpus.h5", "--held-out", 0.25)
    kept, held = (texts_of(switchyard.folder / "corpus.h5", "rail", [side]) for side in (0, 1))
    assert (len(kept), len(held)) == (30, 10)
    assert not set(kept) & set(held)


def test_a_domain_of_one_document_holds_out_its_end(switchyard):
    text = " ".join(documents("rail", 10))
    switchyard.write("book.txt", text)
    switchyard("corpus", "book.txt", "-o", "corpus.h5")
    (kept,), (held,) = (texts_of(switchyard.folder / "corpus.h5", "book", [i]) for i in (0, 1))
    assert kept.split() + held.split() == text.split()
    assert 0.04 < len(held) / len(text) < 0.1  # 5%, to the nearest word


def test_a_given_tokenizer_is_used_as_it_is(switchyard):
    texts, model = documents("bahn", 20), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        vocab_size=40,
        minloglevel=2,
        hard_vocab_limit=False,
    )
    (switchyard.folder / "spiece.model").write_bytes(model.getvalue())
    switchyard.write("bahn.jsonl", json_lines(texts))
    switchyard("corpus", "bahn.jsonl", "-o", "corpus.h5", "--tokenizer", "spiece.model")
    ours = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    _, found = read_corpus(switchyard.folder / "corpus.h5")
    assert [ids for *_, ids in found] == ours.encode(texts)


def test_a_corpus_is_replaced_only_by_force_and_is_the_same_again(switchyard, corpus):
    before = read_corpus(corpus)[1]
    command = ("corpus", "rail.jsonl", "-o", corpus, "--vocabulary", 400, "--held-out", 0.1)
    assert "--force" in switchyard.refused(*command)
    switchyard(*command, "--force", "--threads", 1)
    assert read_corpus(corpus)[1] == before


def test_the_layer_sees_each_training_token_once_through_an_embedding(switchyard, corpus):
    training = np.concatenate([ids for _, held, ids in read_corpus(corpus)[1] if not held])
    s = {"batch.corpus": "corpus.h5", "record.tensors": True}
    result = switchyard.run(s | {"devices": 1, "batch.tokens_per_device": len(training)})
    # Equal tokens are equal rows, so the rows have the histogram of the text, in whatever order.
    _, of_rows = np.unique(result["tensors/input"], axis=0, return_counts=True)
    _, of_tokens = np.unique(training, return_counts=True)
    assert_equal(np.sort(of_rows), np.sort(of_tokens))
    assert_says(switchyard("show", result.path).stdout, "text of corpus.h5", "untrained")


def test_text_gives_the_same_bits_on_any_ranks_and_in_a_plan(switchyard, corpus):
    s = {"batch.corpus": "corpus.h5", "steps": 20, "routing.top_k": 2}
    alone = switchyard.run(s)
    assert "times over" in alone.attrs["notes"]  # 2,560 tokens, from 36 short documents
    assert_bitwise_equal(switchyard.run(s, ranks=3), alone)
    assert_bitwise_equal(alone, switchyard.run(s | {"mode": "plan"}))
    corpus.unlink()
    switchyard("run", alone.path, "-o", "again.h5")
    assert_bitwise_equal(switchyard.read("again.h5"), alone)


BAD_TEXT = {
    "latin1.txt": ("one\ntwo\ngrößer\n".encode("latin1"), ["latin1.txt:3", "UTF-8"]),
    "field.jsonl": (b'{"text": "a"}\n{"body": "b"}\n', ["field.jsonl:2", '"text"']),
    "broken.jsonl": (b'{"text": "a"}\n{"text": \n', ["broken.jsonl:2", "JSON"]),
    "cut.txt.gz": (gzip.compress(WORDS["rail"].encode())[:-20], ["cut.txt.gz", "cut off"]),
    "empty.txt": (b"", ["empty", "no text"]),
}


@pytest.mark.parametrize("name", BAD_TEXT)
def test_bad_text_is_refused(switchyard, name):
    contents, parts = BAD_TEXT[name]
    (switchyard.folder / name).write_bytes(contents)
    assert_says(switchyard.refused("corpus", name, "-o", "corpus.h5"), *parts)
    assert [path.name for path in switchyard.folder.iterdir()] == [name]


@pytest.mark.parametrize(
    ("arguments", "parts"),
    [
        (["absent.txt"], ["absent.txt"]),
        (["--tokenizer", "rail.jsonl"], ["rail.jsonl", "SentencePiece"]),
        (["--vocabulary", 16], ["vocabulary"]),  # fewer pieces than the text has letters
        (["--vocabulary", 400, "--tokenizer", "x"], ["--vocabulary", "--tokenizer"]),
        (["--held-out", 2], ["--held-out", "0.5"]),
    ],
)
def test_bad_options_are_refused(switchyard, arguments, parts):
    switchyard.write("rail.jsonl", json_lines(documents("rail", 10)))
    assert_says(switchyard.refused("corpus", "rail.jsonl", "-o", "corpus.h5", *arguments), *parts)
