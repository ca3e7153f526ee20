"""`model.config`, on files that transformers writes."""

import json

import pytest
import transformers
from harness import assert_bitwise_equal, assert_says

UNSET = {"model.d_model": None, "model.d_ff": None, "model.experts": None}
PLAN = UNSET | {"mode": "plan", "batch.tokens_per_device": 2, "model.config": "model"}
QWEN3 = {"hidden_size": 4096, "num_hidden_layers": 94, "moe_intermediate_size": 1536}
QWEN3 |= {"num_attention_heads": 64, "head_dim": 128, "norm_topk_prob": True}
V2 = {"hidden_size": 5120, "num_hidden_layers": 60, "num_attention_heads": 128, "n_group": 8}
V2 |= {"n_routed_experts": 160, "moe_intermediate_size": 1536, "intermediate_size": 12288}
V2 |= {"num_experts_per_tok": 6, "first_k_dense_replace": 1, "routed_scaling_factor": 16.0}
V2 |= {"topk_method": "group_limited_greedy", "topk_group": 3}
MAVERICK = {"text_config": {"num_local_experts": 128, "interleave_moe_layer_step": 2}}
SWITCH = {"num_experts": 128, "d_ff": 3072}
SWITCH |= {"num_sparse_encoder_layers": 6, "num_sparse_decoder_layers": 6}
RULE = {"score": "softmax", "normalize": "none", "scale": 1, "weight_on": "output"}
RULE |= {"expert_groups": 1, "groups_kept": 1, "group_score": "two-best"}
V2_RULE = {"scale": 16, "expert_groups": 8, "groups_kept": 3, "group_score": "best"}
V3_RULE = {"score": "sigmoid", "normalize": "before", "scale": 2.5}
V3_RULE |= {"expert_groups": 8, "groups_kept": 4}
# The class and its arguments; layers, experts, shared ones, k and d_ff; the rule; and the
# parameters that the model's authors give.
MODELS = {
    "Mixtral": ({}, (32, 8, 0, 2, 14336), {"normalize": "before"}, 46.7e9),
    "Olmoe": ({"intermediate_size": 1024}, (16, 64, 0, 8, 1024), {}, 6.9e9),
    "Qwen2Moe": ({}, (24, 60, 4, 4, 1408), {}, 14.3e9),
    "Qwen3Moe": (QWEN3, (94, 128, 0, 8, 1536), {"normalize": "before"}, 235e9),
    "DeepseekV2": (V2, (59, 160, 2, 6, 1536), V2_RULE, 236e9),
    "DeepseekV3": ({}, (58, 256, 1, 8, 2048), V3_RULE, 671e9),
    "Llama4": (MAVERICK, (24, 128, 1, 1, 8192), {"score": "sigmoid", "weight_on": "input"}, 400e9),
    "SwitchTransformers": (SWITCH, (12, 128, 0, 1, 3072), {}, 7.4e9),
}
SHAPE = ("model.layers", "model.experts", "model.shared_experts", "routing.top_k", "model.d_ff")
EMO = {"model_type": "emo", "hidden_size": 2048, "intermediate_size": 1024, "vocab_size": 100352}
EMO |= {"num_hidden_layers": 16, "num_attention_heads": 16, "num_experts": 128}
EMO |= {"num_experts_per_tok": 8, "num_shared_experts": 1}


def figures_of(switchyard, change=None):
    return switchyard.figures(switchyard.run(PLAN | {"execute.d_model": 4} | (change or {})).path)


@pytest.mark.parametrize("family", MODELS)
def test_each_family(switchyard, family):
    arguments, shape, rule, parameters = MODELS[family]
    getattr(transformers, family + "Config")(**arguments).save_pretrained(
        switchyard.folder / "model"
    )
    figures = figures_of(switchyard)
    assert tuple(figures["settings"][key] for key in SHAPE) == shape
    assert {key: figures["settings"][f"routing.{key}"] for key in RULE} == RULE | rule
    assert figures["modelled_whole"]["parameters"] == pytest.approx(parameters, 0.005)
    assert not any("known" in note for note in figures["notes"])


def test_emo_counts_its_shared_expert_among_the_others(switchyard):
    switchyard.write("model/config.json", json.dumps(EMO))
    figures = figures_of(switchyard)
    assert tuple(figures["settings"][key] for key in SHAPE) == (16, 127, 1, 7, 1024)
    assert figures["modelled_whole"]["parameters"] == pytest.approx(13.6e9, 0.005)


def test_keys_override_it_and_a_result_keeps_it(switchyard):
    path = switchyard.write("model/config.json", json.dumps(EMO | {"model_type": "new"}))
    first = switchyard.run(PLAN | {"routing.source": "zipf", "model.layers": 2, "routing.top_k": 3})
    assert first["routing/demand"].sum(axis=2).tolist() == [[24, 24]]
    assert '"new" is not a known one' in first.attrs["notes"]
    path.unlink()
    switchyard("run", first.path, "-o", "again.h5", "--set=seed=0")
    assert_bitwise_equal(switchyard.read("again.h5"), first)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (json.dumps(EMO)[:-9], "is not JSON"),
        (json.dumps(EMO | {"num_experts": None}), '"num_experts" or "n_routed_experts"'),
        (json.dumps(EMO | {"hidden_size": "wide"}), '"hidden_size" must be a whole number'),
        (json.dumps(EMO | {"hidden_size": 1 << 22}), "model.d_model"),
        ("[]", "has no"),
    ],
)
def test_a_wrong_config_is_refused(switchyard, text, words):
    switchyard.write("model/config.json", text)
    assert_says(switchyard.refused("run", switchyard.experiment(PLAN)), "config.json", words)
