"""`tokenizer.json`, against the tokenizers library."""

import json
from functools import cache

import mixed_text
import pytest
from capture_files import json_lines
from harness import assert_says
from language import documents_of
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

documents = cache(mixed_text.documents)
WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
WORDS += r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
DEEPSEEK = [r"\p{N}{1,3}", "[一-龥぀-ゟ゠-ヿ]+"]
DEEPSEEK += [
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
]


def split_by(*patterns, behavior="isolated", invert=False):
    steps = [pre.Split(Regex(pattern), behavior, invert) for pattern in patterns]
    return pre.Sequence([*steps, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


MARKED = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
FALLBACK = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}
# The normaliser, the pre-tokeniser and the model's options.
FAMILIES = {
    "granite": (None, pre.Sequence([pre.Digits(True), pre.ByteLevel(False)]), {}),
    "olmoe": (normalizers.NFC(), pre.ByteLevel(add_prefix_space=False), {}),
    "qwen": (normalizers.NFC(), split_by(WORDS.replace("DIGITS", r"\p{N}")), {}),
    "llama 3, glm, emo": (
        None,
        split_by(WORDS.replace("DIGITS", r"\p{N}{1,3}")),
        {"ignore_merges": True},
    ),
    "deepseek": (normalizers.Sequence([]), split_by(*DEEPSEEK), {}),
    "mixtral": (None, pre.Metaspace(prepend_scheme="first", split=False), FALLBACK),
    "llama 2": (MARKED, None, FALLBACK),
}
OTHERS = {
    "NFKC, a space in front": (normalizers.NFKC(), pre.ByteLevel(add_prefix_space=True), {}),
    "NFD, runs of digits": (normalizers.NFD(), pre.Sequence([pre.Digits(), pre.ByteLevel()]), {}),
    "NFKD, unknown": (normalizers.NFKD(), pre.Metaspace(), {"unk_token": "<unk>"}),
    "inverted": (None, split_by(r"\p{L}+|\p{N}", behavior="removed", invert=True), {}),
}
OTHERS |= {
    behavior: (None, split_by(r"[\s,.]", behavior=behavior), {})
    for behavior in ("removed", "merged_with_previous", "merged_with_next", "contiguous")
}


def trained(normalizer, pre_tokenizer, options):
    made = Tokenizer(models.BPE(**options))
    made.normalizer, made.pre_tokenizer = normalizer, pre_tokenizer
    by_bytes = "unk_token" not in options
    trainer = trainers.BpeTrainer(
        vocab_size=2000,
        special_tokens=["<unk>", "<end>"] + [f"<0x{n:02X}>" for n in range(256) if not by_bytes],
        initial_alphabet=pre.ByteLevel.alphabet() if by_bytes else [],
        limit_alphabet=400,
        show_progress=False,
    )
    made.train_from_iterator([line for d in documents()[:40] for line in d.split("\n")], trainer)
    made.add_tokens([AddedToken("<mask>", lstrip=True, rstrip=True), "<tool>", " " * 8, " " * 4])
    if options:
        made.post_processor = processors.TemplateProcessing(
            single="<end> $A", special_tokens=[("<end>", 1)]
        )
    return made


def check(switchyard, tokenizer, texts):
    switchyard.write("mixed.jsonl", json_lines({"text": text} for text in texts))
    switchyard("corpus", "mixed.jsonl", "--tokenizer=tokenizer.json", "-o", "c.h5", "--force")
    found = documents_of(switchyard.folder / "c.h5")
    for text, (ours, *_), theirs in zip(texts, found, tokenizer.encode_batch(texts), strict=True):
        pairs = zip([*ours, None], [*theirs.ids, None], strict=False)
        at = next((i for i, (a, b) in enumerate(pairs) if a != b), None)
        assert at is None, repr(text[theirs.offsets[max(0, at - 2)][0] :][:30])


@pytest.mark.parametrize("style", FAMILIES | OTHERS)
def test_the_ids_are_the_librarys(switchyard, style):
    tokenizer = trained(*(FAMILIES | OTHERS)[style])
    tokenizer.save(str(switchyard.folder / "tokenizer.json"))
    check(switchyard, tokenizer, documents() if style in FAMILIES else documents()[:40])


def test_older_merges_and_a_very_long_word_are_read(switchyard):
    tokenizer = trained(*FAMILIES["qwen"])
    file = json.loads(tokenizer.to_str())
    file["model"]["merges"] = [" ".join(pair) for pair in file["model"]["merges"]]
    switchyard.write("tokenizer.json", json.dumps(file))
    check(switchyard, tokenizer, ["ther" * 100_000, "a" + "\n " * 50_000 + "b", *documents()[:4]])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model": {"type": "Unigram"}}, ['"model": "type"', "Unigram"]),
        ({"model": {"dropout": 0.1}}, ["dropout"]),
        ({"model": {"merges": [["no", "such piece"]]}}, ['"merges"[0]']),
        ({"normalizer": {"type": "Lowercase"}}, ["normalizer", "Lowercase"]),
        ({"pre_tokenizer": {"type": "Whitespace"}}, ["pre_tokenizer", "Whitespace"]),
        ({"post_processor": {"type": "BertProcessing"}}, ["post_processor"]),
        (
            {
                "pre_tokenizer": {
                    "type": "Split",
                    "pattern": {"Regex": "(a"},
                    "behavior": "Isolated",
                }
            },
            ["pre_tokenizer", "pattern", "parenthesis"],
        ),
    ],
)
def test_what_would_be_cut_otherwise_is_refused_by_key(switchyard, change, words):
    file = {"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}}
    file = change | {"model": file["model"] | change.get("model", {})}
    switchyard.write("tokenizer.json", json.dumps(file))
    switchyard.write("text.txt", "a a a")
    message = switchyard.refused("corpus", "text.txt", "--tokenizer=tokenizer.json", "-o", "c.h5")
    assert_says(message, "tokenizer.json", *words)
