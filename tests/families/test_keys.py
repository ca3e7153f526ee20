"""Configs with few keys: what the family decides, what is refused, and what overrides that."""

import json

import pytest
from harness import assert_says

PLAN = dict.fromkeys(["model.d_model", "model.d_ff", "model.experts"])
PLAN |= {"mode": "plan", "model.config": "config.json", "batch.tokens_per_device": 2}
SMALL = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 8, "vocab_size": 100}
SMALL |= {"num_experts_per_tok": 2, "n_routed_experts": 8}
HYBRID = {"model_type": "nemotron_h", "n_shared_experts": 1, "moe_intermediate_size": 32}
HYBRID |= {"moe_shared_expert_intermediate_size": 64, "moe_latent_size": 16}
HYBRID |= {"mlp_hidden_act": "relu2", "hybrid_override_pattern": "MEM*EMEM"}
NORMALIZED = {"routing.normalize": "before"}
READ = [
    (
        HYBRID,
        {"whole.moe_layers": 3, "whole.attention_layers": 1, "whole.linear_layers": 4}
        | {"model.activation": "relu", "model.expert_latent": 16, "model.shared_experts": 2}
        | {"routing.score": "sigmoid"},
    ),
    ({"model_type": "glm4_moe"}, NORMALIZED | {"routing.score": "sigmoid"}),
    ({"model_type": "minimax_m2"}, NORMALIZED | {"routing.score": "sigmoid"}),
    ({"model_type": "granitemoe"}, NORMALIZED | {"routing.score": "softmax"}),
    ({"model_type": "gpt_oss"}, NORMALIZED | {"whole.window": 128, "whole.window_layers": 4}),
    (
        {"model_type": "mimo_v2_flash", "moe_layer_freq": [0] + [1] * 7},
        {"whole.moe_layers": 7, "whole.dense_layers": 1},
    ),
    ({"model_type": "mixtral", "time_step_limit": [0, float("inf")]}, {"whole.moe_layers": 8}),
    ({"model_type": "deepseek_v4"}, {"routing.score": "sqrt-softplus"}),
    ({"model_type": "mixtral", "routed_expert_hidden_size": 16}, {"model.expert_latent": 16}),
    (
        {"model_type": "new", "use_flash_attn": True, "use_moe": True, "moe_layer_frequency": 1},
        {"whole.moe_layers": 8},
    ),
    (
        {"model_type": "new", "first_k_dense_replace": 2, "n_shared_experts": 1, "rope_theta": 9},
        {"whole.moe_layers": 6, "model.shared_experts": 1},
    ),
]
# A key, and the setting that takes its place.
NOT_UNDERSTOOD = [
    ({"model_type": "deepseek_v3", "scoring_func": "cosine"}, "routing.score", "sigmoid"),
    ({"model_type": "deepseek_v3", "expert_latent_dim": 16}, "model.expert_latent", 16),
    ({"model_type": "new", "expert_layer_pattern": "DEDEDEDE"}, "whole.moe_layers", 4),
    ({"model_type": "new", "shared_width": 64}, "model.shared_experts", 2),
    ({"model_type": "new", "hidden_act": "relu2"}, "model.activation", "relu"),
    ({"model_type": "new", "activation": "relu"}, "model.activation", "relu"),
    ({"model_type": "new", "residual_moe": True}, "model.shared_experts", 2),
    ({"model_type": "new", "multi_query": True}, "whole.attention_weights", 9000),
    ({"model_type": "new", "attn_output_gate": True}, "whole.attention_weights", 9000),
    ({"model_type": "new", "weight_tying": True}, "whole.tied_embeddings", True),
    ({"model_type": "new", "renormalize": True}, "routing.normalize", "before"),
    ({"model_type": "new", "arch": {"n_dense_layers": 3}}, "whole.moe_layers", 5),
]


def figures_of(switchyard, keys, settings=None):
    switchyard.write("config.json", json.dumps(SMALL | keys))
    return switchyard.figures(switchyard.run(PLAN | (settings or {})).path)


@pytest.mark.parametrize(("keys", "expected"), READ)
def test_what_is_read(switchyard, keys, expected):
    settings = figures_of(switchyard, keys)["settings"]
    assert {key: settings[key] for key in expected} == expected


@pytest.mark.parametrize(("keys", "setting", "value"), NOT_UNDERSTOOD)
def test_a_key_that_is_not_understood_is_refused_until_its_setting_is_given(
    switchyard, keys, setting, value
):
    switchyard.write("config.json", json.dumps(SMALL | keys))
    key = list(keys)[-1]
    assert_says(switchyard.refused("run", switchyard.experiment(PLAN)), key, setting)
    figures = figures_of(switchyard, keys, {setting: value})
    assert figures["settings"][setting] == value
    assert any(key in note for note in figures["notes"])


def test_a_key_whose_name_says_nothing_is_noted(switchyard):
    notes = figures_of(switchyard, {"model_type": "new", "hc_mult": 4})["notes"]
    assert any('"hc_mult" may shape the model' in note for note in notes)


def test_a_new_key_of_a_known_family_is_noted(switchyard):
    notes = figures_of(switchyard, {"model_type": "mixtral", "attention_gate_rank": 4})["notes"]
    assert any('"attention_gate_rank" may shape the model' in note for note in notes)
