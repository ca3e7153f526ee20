"""Generation from a folder: batches, the KV cache, streaming and the end token."""

import json
import os

import pytest
from harness import assert_close

import released
from released import PROMPT, expected_logits, generated

PROMPTS = [PROMPT, "hen", "42 + pi = 3 " * 9]


@pytest.mark.parametrize("family", ["granitemoe", "deepseek_v3"])
def test_a_batch_gives_each_prompt_what_it_gets_alone(switchyard, family):
    released.save(switchyard.folder / "model", family)
    others = [word for prompt in PROMPTS[1:] for word in ("--prompt", prompt)]
    together = generated(switchyard, "model", *others, "--max-tokens=6", ranks=2)
    assert together == [generated(switchyard, "model", prompt=prompt) for prompt in PROMPTS]


@pytest.mark.parametrize("family", ["qwen3_moe", "deepseek_v3"])
def test_the_cache_grows_and_a_long_prompt_is_read_in_passes(switchyard, family):
    model = released.save(switchyard.folder / "model", family, max_position_embeddings=2048)
    found = generated(switchyard, "model", "--max-tokens=270", prompt=PROMPT * 42)
    assert len(found["prompt_tokens"]) > 1024
    assert_close(found["logits"], expected_logits(model, found), 3e-4)


def test_generation_stops_at_the_folders_end_token(switchyard):
    folder = switchyard.folder / "model"
    released.save(folder, "olmoe")
    tokens = generated(switchyard, "model", "--max-tokens=12")["tokens"]
    early, late = list(dict.fromkeys(tokens))[2:4]

    def ended():
        words = ("generate", "model", "--prompt", PROMPT, "--max-tokens=12", "--json")
        return json.loads(switchyard(*words).stdout)["tokens"]

    switchyard.write("model/generation_config.json", json.dumps({"eos_token_id": [0, early]}))
    released.configure(folder, eos_token_id=late)
    assert ended() == tokens[: tokens.index(early) + 1]
    (folder / "generation_config.json").unlink()
    assert ended() == tokens[: tokens.index(late) + 1]


def test_the_text_is_the_tokenizers_and_comes_while_more_is_made(switchyard):
    released.save(switchyard.folder / "model", "olmoe")
    found = generated(switchyard, "model", "--max-tokens=60")
    assert found["text"] == released.tokenizer().decode(found["tokens"])
    words = ("generate", "model", "--prompt", PROMPT, "--ignore-end")
    process = switchyard.start(*words, "--max-tokens=1000000", encoding=None)
    first = os.read(process.stdout.fileno(), 8)
    assert process.poll() is None
    assert first
    assert found["text"].encode().startswith(first)
