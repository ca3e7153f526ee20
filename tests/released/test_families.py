"""Each family's logits, gradients and export, against transformers."""

import json
import re

import h5py
import model_oracle
import numpy as np
import pytest
import torch
import torch_drops
from harness import assert_close, assert_equal, assert_says
from language import arrays, checkpoint_of
from safetensors.torch import load_file

import released
from released import CLEARED, FAMILIES, corpus_for, expected_logits, generated

SPARSE = [family for family in FAMILIES if family != "llama"]
TRAIN = CLEARED | {"mode": "train", "train.init": "model", "devices": 3, "steps": 1}
TRAIN |= {"batch.tokens_per_device": 24, "batch.sequence_length": 12, "train.warmup_steps": 0}
TRAIN |= {"balance.weight": 0, "balance.z_weight": 0, "balance.bias_rate": 0, "train.decay": "none"}
TRAIN |= {"capacity.factor": "dropless"}


def rope(kind, **keys):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 300.0} | keys}


SHORT = {"factor": 8.0, "original_max_position_embeddings": 32}
VARIANTS = {
    "linear": ("llama", rope("linear", factor=3.0)),
    "dynamic": ("mixtral", rope("dynamic", factor=3.0)),
    "llama3": ("llama", rope("llama3", low_freq_factor=1.5, high_freq_factor=4.0, **SHORT)),
    "yarn": ("qwen3_moe", rope("yarn", **SHORT) | {"head_dim": 16}),
    "yarn, own turns": (
        "qwen2_moe",
        rope("yarn", beta_fast=4.0, beta_slow=0.5, attention_factor=1.4, **SHORT),
    ),
    "yarn, partial": ("glm4_moe", rope("yarn", partial_rotary_factor=0.5, **SHORT)),
    "yarn, DeepSeek's": ("deepseek_v3", rope("yarn", mscale=0.8, mscale_all_dim=1.1, **SHORT)),
    "plain queries": ("deepseek_v3", {"q_lora_rank": None, "rope_interleave": False}),
    "raw weights": ("deepseek_v3", {"norm_topk_prob": False, "n_group": 1, "topk_group": 1}),
    "no norms or biases": ("glm4_moe", {"use_qk_norm": False, "attention_bias": False}),
    "normalised, biased": ("olmoe", {"norm_topk_prob": True, "attention_bias": True}),
    "tied, one key head": ("llama", {"tie_word_embeddings": True, "num_key_value_heads": 1}),
    "biased, gelu": ("llama", {"attention_bias": True, "hidden_act": "gelu_pytorch_tanh"}),
    "untied": ("granitemoe", {"tie_word_embeddings": False, "attention_bias": False}),
    "no shared expert": ("emo", {"num_shared_experts": 0}),
    "a wide window": ("mixtral", {"sliding_window": 64}),
    "sharded": ("qwen2_moe", {"saving": {"max_shard_size": "10KB"}}),
    "float16": ("mixtral", {"dtype": torch.float16}),
}
VARIANTS |= {f"{f}, bf16": (f, {"dtype": torch.bfloat16}) for f in FAMILIES}
VARIANTS |= {
    f"{f}, stacked": (f, {"saving": {"save_original_format": False}})
    for f in ("granitemoe", "mixtral", "deepseek_v3")
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gives_its_logits_on_1_and_3_ranks(switchyard, family):
    model = released.save(switchyard.folder / "model", family)
    found = generated(switchyard, "model")
    assert found["prompt_tokens"] == released.tokenizer().encode(released.PROMPT).ids
    expected = expected_logits(model, found)
    assert_close(found["logits"], expected, 2e-5)
    assert_equal(found["tokens"], expected.argmax(1))
    assert generated(switchyard, "model", ranks=3) == found


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_its_logits(switchyard, variant):
    family, change = VARIANTS[variant]
    model = released.save(switchyard.folder / "model", family, **change)
    found = generated(switchyard, "model")
    assert_close(found["logits"], expected_logits(model, found), 2e-5)


def test_the_rope_keys_of_older_configs_are_read(switchyard):
    folder = switchyard.folder / "model"
    released.save(folder, "qwen3_moe", **VARIANTS["yarn"][1])
    expected = generated(switchyard, "model")
    older = {"rope_theta": 300, "rope_scaling": {"type": "yarn"} | SHORT}
    released.configure(folder, without=["rope_parameters"], **older)
    assert generated(switchyard, "model") == expected


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "emo"])
def test_a_key_that_is_left_out_has_transformers_default(switchyard, family):
    folder = switchyard.folder / "model"
    released.save(folder, family)
    absent = ["rms_norm_eps", "rope_parameters", "norm_topk_prob", "routed_scaling_factor"]
    absent += ["hidden_act", "partial_rotary_factor", "rope_interleave", "logits_scaling"]
    released.configure(folder, without=[*absent, "attention_multiplier", "residual_multiplier"])
    found = generated(switchyard, "model")
    assert_close(found["logits"], expected_logits(released.load(folder), found), 2e-5)


@pytest.mark.parametrize("kernels", ["portable", "native"])
@pytest.mark.parametrize("family", ["granitemoe", "deepseek_v3"])
def test_bf16_activations_stay_near(switchyard, family, kernels):
    # With every expert chosen, rounding cannot change a choice.
    every = {"num_experts_per_tok": 6, "n_routed_experts": 6, "n_group": 1, "topk_group": 1}
    change = every if family == "deepseek_v3" else {"num_experts_per_tok": 6}
    model = released.save(switchyard.folder / "model", family, torch.bfloat16, **change)
    more = ("--precision=bf16", "--kernels", kernels, "--max-tokens=4")
    found = generated(switchyard, "model", *more)
    expected = expected_logits(model, found)
    assert 1e-4 < np.abs(found["logits"] - expected).max() / np.abs(expected).max() < 0.1


def tensors_in(folder):
    return {k: v for path in folder.glob("*.safetensors") for k, v in load_file(path).items()}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_step_has_pytorchs_gradient(switchyard, corpus, family):
    model = released.save(switchyard.folder / "model", family)
    probe = {"train.learning_rate": 0, "train.beta1": 0, "train.clip": 0}
    result = switchyard.run(TRAIN | probe | {"batch.corpus": corpus_for(switchyard, corpus)})
    (batch,) = model_oracle.batches_of(switchyard.figures(result.path)["settings"], 0)
    loss = torch_drops.losses_of(torch_drops.log_chances(model, batch), batch).mean()
    loss.backward()
    assert_close(result["train/loss"][0], loss.item(), 1e-6)

    # AdamW's first moment is the gradient. In the weights' place, it gets transformers' names.
    with h5py.File(checkpoint_of(result), "r+") as file:
        for name, gradient in arrays(checkpoint_of(result), "first_moment").items():
            file[name]["value"][...] = gradient
    switchyard("export", checkpoint_of(result), "--as=transformers", "-o", "gradient")
    found = dict(released.load(switchyard.folder / "gradient").named_parameters())
    for name, weight in model.named_parameters():
        error = (found[name] - weight.grad).abs().max()
        assert error <= 1e-4 * weight.grad.abs().max() + 1e-7, name


@pytest.mark.parametrize("family", FAMILIES)
def test_a_tuned_model_goes_back_to_transformers(switchyard, corpus, family):
    start = released.save(switchyard.folder / "model", family, torch.bfloat16)
    settings = TRAIN | {"batch.corpus": corpus_for(switchyard, corpus), "steps": 2}
    result = switchyard.run(settings | {"train.learning_rate": 0.01}, ranks=3)
    switchyard("export", result.path, "--as=transformers", "-o", "tuned")
    found = generated(switchyard, result.path)
    tuned = released.load(switchyard.folder / "tuned")
    assert_close(found["logits"], expected_logits(tuned, found), 2e-5)
    assert np.abs(found["logits"] - expected_logits(start, found)).max() > 0.1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "emo"])
def test_an_export_of_a_folder_has_the_same_tensors(switchyard, family, dtype):
    released.save(switchyard.folder / "model", family, dtype)
    switchyard("export", "model", "--as=transformers", "-o", "copy", "--shard-size=20kB")
    ours, theirs = (tensors_in(switchyard.folder / name) for name in ("copy", "model"))
    assert ours.keys() == theirs.keys()
    for name, tensor in theirs.items():
        assert ours[name].dtype == (
            torch.float32 if re.search(r"\.(gate|router)\.", name) else dtype
        )
        assert torch.equal(ours[name].float(), tensor.float()), name


@pytest.mark.parametrize("family", SPARSE)
def test_a_pruned_model_goes_back_to_transformers(switchyard, corpus, family):
    whole = released.save(switchyard.folder / "model", family, torch.bfloat16)
    words = ("--corpus", corpus_for(switchyard, corpus), "--domain=sea", "--json")
    cut = switchyard("evaluate", "model", *words, "--keep=0.67", "-o", "sea.ckpt", ranks=2)
    switchyard("export", "sea.ckpt", "--as=transformers", "-o", "pruned")
    pruned = released.load(switchyard.folder / "pruned")
    assert sum(p.numel() for p in pruned.parameters()) < sum(p.numel() for p in whole.parameters())
    found = generated(switchyard, "sea.ckpt")
    assert_close(found["logits"], expected_logits(pruned, found), 2e-5)
    again = switchyard("evaluate", "pruned", *words)
    assert json.loads(again.stdout)["loss"] == json.loads(cut.stdout)["loss"]


def test_an_upcycled_llama_begins_as_it_was_and_becomes_a_mixtral(switchyard, corpus):
    dense = released.save(switchyard.folder / "model", "llama", **VARIANTS["llama3"][1])
    settings = TRAIN | {"batch.corpus": corpus_for(switchyard, corpus), "model.experts": 4}
    settings |= {"routing.top_k": 2, "routing.normalize": "before"}
    still = generated(switchyard, switchyard.run(settings | {"train.learning_rate": 0}).path)
    assert_close(still["logits"], expected_logits(dense, still), 2e-5)

    result = switchyard.run(settings | {"steps": 3, "train.learning_rate": 0.01})
    switchyard("export", result.path, "--as=transformers", "-o", "sparse")
    sparse = released.load(switchyard.folder / "sparse")
    assert (sparse.config.model_type, sparse.config.num_local_experts) == ("mixtral", 4)
    found = generated(switchyard, result.path)
    assert_close(found["logits"], expected_logits(sparse, found), 2e-5)

    raw = switchyard.run(settings | {"routing.normalize": "none"})
    message = switchyard.refused("export", raw.path, "--as=transformers", "-o", "raw")
    assert_says(message, "routing.normalize", "mixtral")
