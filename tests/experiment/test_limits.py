"""Files and values beyond a stated limit get one short message."""

import json
import re

import pytest
from harness import assert_says

DOTTED = ".".join(["a"] * 30_000)
TOML = {
    "key": (f"{DOTTED} = 1", "16 dotted parts"),
    "quoted key": (".".join(['"a"'] * 30_000) + " = 1", "16 dotted parts"),
    "table": (f"[{DOTTED}]", "16 dotted parts"),
    "list of tables": (f"[[{DOTTED}]]", "16 dotted parts"),
    "inline key": (f"x = {{{DOTTED} = 1}}", "16 dotted parts"),
    "long key": ("a" * 1_000_000 + " = 1", "256 bytes"),
    "long text": (f'x = "{"a/" * 500_001}"', "1,000,000 bytes"),
    "lists": ("x = " + "[" * 30_000 + "]" * 30_000, "16 deep"),
    "inline tables": ("x = " + "{a = " * 30_000 + "1" + "}" * 30_000, "16 deep"),
    "values": ("x = [" + "1," * 1_000_001 + "]", "1,000,000 values"),
}


@pytest.mark.parametrize("kind", TOML)
def test_toml_beyond_a_limit(switchyard, kind):
    text, limit = TOML[kind]
    switchyard.write("bad.toml", f"# a.b [ {{\n{text}\n")
    for words in (("bad.toml",), (switchyard.experiment(), "--set=topology=bad.toml")):
        assert_says(switchyard.refused("run", *words), "bad.toml:2:", limit)


def test_too_many_tables(switchyard):
    switchyard.write("bad.toml", "".join(f"[t{i}]\n" for i in range(30_000)))
    assert_says(switchyard.refused("run", "bad.toml"), "bad.toml:20001:", "20,000 keys and tables")


@pytest.mark.parametrize("flag", ["--set", "--vary"])
def test_the_command_line_has_the_same_limits(switchyard, flag):
    sweep = ("sweep", switchyard.experiment(), flag)
    for text in (f"{DOTTED}=1", f"stragglers={{{DOTTED} = 1}}", "seed=" + "[" * 30_000):
        assert len(switchyard.refused(*sweep, text)) < 5000


def test_dots_and_brackets_in_text_and_comments_do_not_count(switchyard):
    name = "a.[" * 40 + ".toml"
    switchyard.topology([4], name)
    switchyard.run(None, f"--set=topology={name}")
    for quote in ('"', "'", '"""', "'''"):
        switchyard.write("ok.toml", f"topology = {quote}{name}{quote}  # {'.[' * 40}\n")
        switchyard("run", "ok.toml", "--dry-run")


@pytest.mark.parametrize("key", ["topology", "model.config", "placement.file"])
def test_a_huge_file_is_refused_by_its_size(switchyard, key):
    with (switchyard.folder / "huge.json").open("w") as file:
        file.write("[" + " " * 5000)
        file.truncate(1 << 40)  # sparse, and far too much to read
    more = ["--set=placement.policy=file"] * (key == "placement.file")
    message = switchyard.refused("run", switchyard.experiment(), f"--set={key}=./huge.json", *more)
    assert_says(message, "huge.json", "limit")


@pytest.mark.parametrize("nested", ["[" * 10**6 + "]" * 10**6, '{"a":' * 10**5], ids=["[", "{"])
def test_json_that_nests_too_deep(switchyard, nested):
    switchyard.write("deep.json", f'{{"phy2log": {nested}}}')
    switchyard.write("deep.jsonl", f'{{"text": "hen", "more": {nested}}}\n')
    run = ("run", switchyard.experiment())
    for words in (
        (*run, "--set=model.config=deep.json"),
        (*run, "--set=placement.policy=file", "--set=placement.file=deep.json"),
        ("corpus", "deep.jsonl", "-o", "out.h5"),
        ("import", "deep.json", "-o", "out.h5"),
    ):
        assert_says(switchyard.refused(*words), "deep.json", "100 levels")


@pytest.mark.parametrize(
    ("item", "count", "limit"),
    [("[],", 10**7, "10,000,000 lists"), ("0,", 6 * 10**7, "60,000,000")],
)
@pytest.mark.slow
def test_json_that_would_take_gigabytes(switchyard, item, count, limit):
    large = switchyard.write("large.json", f"[{item * count}0]")
    words = ("run", switchyard.experiment(), "--set=placement.policy=file")
    assert_says(switchyard.refused(*words, "--set=placement.file=large.json"), "large.json", limit)
    large.unlink()


def test_brackets_in_json_text_do_not_count(switchyard, corpus):
    switchyard.write("ok.jsonl", json.dumps({"text": '\\" [{' * 200}) + "\n")
    switchyard("corpus", "ok.jsonl", "--tokenizer", corpus, "-o", "out.h5")


@pytest.mark.parametrize("value", ["nan", "inf", "-inf"])
def test_no_setting_takes_a_number_that_is_not_finite(switchyard, value):
    page = switchyard("list", "settings", "--markdown").stdout
    keys = re.findall(r"^\| `([\w.]+)` \|.*(?:a number,|above 0|a time,)", page, re.M)
    assert {"capacity.factor", "execute.delay", "train.learning_rate"} <= set(keys)
    name = switchyard.experiment()
    for key in keys:
        message = switchyard.refused("run", name, f"--set={key}={value}")
        assert_says(message, key, value)
        assert "to inf" not in message
    assert_says(
        switchyard.refused("run", name, f"--set=capacity.factor={value}"), "above 0", "dropless"
    )
