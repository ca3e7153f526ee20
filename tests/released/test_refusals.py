"""A folder that would run wrongly, or not at all, is refused by name."""

import json
import shutil
import struct

import pytest
import torch
from harness import assert_says
from safetensors.torch import load_file, save_file

import released
from released import CLEARED, corpus_for

STACKED = "model.layers.1.block_sparse_moe.input_linear.weight"


def refusal(switchyard, **options):
    return switchyard.refused("generate", "model", "--prompt=hen", **options)


def change_tensors(folder, change):
    path = folder / "model.safetensors"
    save_file({k: v for k, v in (load_file(path) | change).items() if v is not None}, path)


@pytest.fixture
def folder(switchyard):
    released.save(switchyard.folder / "model", "granitemoe")
    return switchyard.folder / "model"


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("granitemoe", "quantization_config", {"quant_method": "fp8"}),
        ("granitemoe", "hidden_act", "relu2"),
        ("granitemoe", "logits_scaling", 0),
        ("granitemoe", "model_type", "gpt_oss"),
        ("olmoe", "clip_qkv", 8.0),
        ("llama", "mlp_bias", True),
        ("llama", "partial_rotary_factor", 0.5),
        ("llama", "rope_parameters", {"rope_type": "longrope", "factor": 2}),
        ("llama", "rope_scaling", {"rope_type": "linear"}),
        ("mixtral", "routed_scaling_factor", 2.5),
        ("mixtral", "num_experts_per_tok", 6),
        ("qwen2_moe", "shared_expert_intermediate_size", 25),
        ("qwen3_moe", "scoring_func", "sigmoid"),
        ("deepseek_v3", "attention_bias", True),
        ("deepseek_v3", "topk_method", "greedy"),
        ("deepseek_v3", "n_group", 5),
        ("emo", "num_shared_experts", 2),
        ("emo", "always_active_experts", [1]),
        ("emo", "num_experts_per_layer", [7, 0, 5]),
    ],
)
def test_a_config_that_would_be_computed_otherwise_is_refused_by_key(
    switchyard, family, key, value
):
    released.save(switchyard.folder / "model", family)
    released.configure(switchyard.folder / "model", **{key: value})
    assert_says(refusal(switchyard), "config.json", key)


def test_a_sequence_that_outgrows_a_sliding_window_is_refused(switchyard):
    released.save(switchyard.folder / "model", "mixtral", sliding_window=8)
    switchyard("generate", "model", "--prompt=hen", "--max-tokens=4")
    assert_says(refusal(switchyard), "--max-tokens 64", "max_length is 8", "sliding_window")


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        (STACKED, None, "lacks the tensor"),
        (STACKED, torch.zeros(6, 24, 40), "[6, 24, 40], but config.json calls for"),
        (STACKED, torch.zeros(6, 40, 24, dtype=torch.float8_e4m3fn), "quantised"),
        (STACKED, torch.zeros(6, 40, 24, dtype=torch.uint8), "quantised"),
        (STACKED, torch.full((6, 40, 24), torch.nan), "not finite"),
        (STACKED + "_scale_inv", torch.ones(1), "has no place"),
    ],
)
def test_a_wrong_tensor_is_refused_by_name(switchyard, folder, name, value, words):
    change_tensors(folder, {name: value})
    assert_says(refusal(switchyard, ranks=2), name, words)


def test_a_cut_file_or_a_missing_one_is_refused_by_name(switchyard, folder):
    message = switchyard.refused("generate", "model/model.safetensors", "--prompt=hen")
    assert_says(message, "name the folder")
    (folder / "tokenizer.json").rename(folder / "elsewhere")
    assert_says(refusal(switchyard), "tokenizer.json")
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-5])
    assert_says(refusal(switchyard), "model.safetensors", "is cut off")


def test_a_tokenizer_with_more_tokens_than_the_model_is_refused(switchyard):
    released.save(switchyard.folder / "model", "llama", vocab_size=280)
    assert_says(refusal(switchyard), "280")


def test_a_model_too_large_for_memory_is_refused_before_it_is_read(switchyard, corpus, folder):
    text = corpus_for(switchyard, corpus)
    # An embedding of 2²⁴ × 2¹⁵, in a file that is all hole.
    sizes = {released.VOCABULARY: 2**24, 24: 2**15, 12: 2**14}
    released.configure(folder, vocab_size=2**24, hidden_size=2**15)
    header, end = {}, 0
    for name, tensor in load_file(folder / "model.safetensors").items():
        shape = torch.Size(sizes.get(n, n) for n in tensor.shape)
        offsets = [end, end := end + 2 * shape.numel()]
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
    with open(folder / "model.safetensors", "wb") as file:
        listing = json.dumps(header).encode()
        file.write(struct.pack("<Q", len(listing)) + listing)
        file.truncate(file.tell() + end)
    settings = CLEARED | {"mode": "infer", "routing.checkpoint": "model", "batch.corpus": text}
    try:
        assert_says(refusal(switchyard), "model", "memory")
        assert_says(switchyard.refused("evaluate", "model", "--corpus", text), "memory")
        assert_says(switchyard.refused("run", switchyard.experiment(settings)), "memory")
    finally:
        shutil.rmtree(folder)


def test_a_models_name_gets_the_download_command(switchyard, corpus):
    name = "ibm-granite/granite-3.1-1b-a400m-instruct"
    settings = CLEARED | {"mode": "infer", "routing.checkpoint": name, "batch.corpus": str(corpus)}
    for words in (
        ("generate", name, "--prompt=hen"),
        ("evaluate", name, "--corpus", corpus),
        ("corpus", corpus.parent / "sea.jsonl", "--tokenizer", name, "-o", "c.h5"),
        ("export", name, "--as=transformers", "-o", "out"),
        ("run", switchyard.experiment(settings)),
    ):
        assert_says(switchyard.refused(*words), f"hf download {name}")


def test_a_rank_reads_only_its_own_experts(switchyard, corpus, folder):
    text = corpus_for(switchyard, corpus)
    tensors = load_file(folder / "model.safetensors")
    earlier = STACKED.replace("layers.1", "layers.0")
    tensors[earlier][5], tensors[STACKED][0] = torch.nan, torch.nan
    change_tensors(folder, tensors)
    # Of two errors, the lower rank's is reported: so rank 0 never met the earlier one.
    assert_says(refusal(switchyard), earlier)
    assert_says(refusal(switchyard, ranks=2), STACKED)
    # Also where a rank has more devices than there are experts.
    words = ("evaluate", "model", "--corpus", text, "--sequence-length=16")
    assert_says(switchyard.refused(*words, ranks=2), STACKED)
