"""Each MoE family of transformers, against the model that it builds on its meta device."""

import json

import pytest
import transformers
import zoo
from harness import assert_says

PLAN = dict.fromkeys(["model.d_model", "model.d_ff", "model.experts"])
PLAN |= {"mode": "plan", "model.config": "config.json", "routing.source": "uniform"}
PLAN |= {"devices": 1, "batch.tokens_per_device": 2}


def figures_of(switchyard, keys):
    switchyard.write("config.json", json.dumps(keys))
    return switchyard.figures(switchyard.run(PLAN).path)


@pytest.mark.slow
@pytest.mark.parametrize("family", zoo.read_types())
def test_parameters_and_layers(switchyard, family):
    config = zoo.config_of(family)
    built, figures = zoo.measure(config), figures_of(switchyard, zoo.keys_of(config))
    assert figures["settings"]["whole.moe_layers"] == sum(built["has_experts"])
    # Biases and the lesser norms are left out. What is not in the experts is held to its own size.
    error = abs(figures["modelled_whole"]["parameters"] - built["parameters"])
    assert error <= 0.002 * built["parameters"]
    assert error <= 0.02 * (built["parameters"] - built["in_experts"])
    assert not any("understood" in note for note in figures["notes"])


@pytest.mark.parametrize("family", zoo.REFUSED)
def test_any_other_is_refused_by_a_key(switchyard, family):
    switchyard.write("config.json", json.dumps(zoo.keys_of(zoo.config_of(family))))
    message = switchyard.refused("run", switchyard.experiment(PLAN))
    assert_says(message, f'"{zoo.REFUSED[family]}"', "to go on, set")


@pytest.mark.parametrize("wrapper", ["qwen3_5_moe", "kimi_k25", "glm4v_moe"])
def test_a_multimodal_model_is_its_language_model(switchyard, wrapper):
    config = transformers.CONFIG_MAPPING[wrapper]()
    got = figures_of(switchyard, zoo.keys_of(config))["modelled_whole"]["parameters"]
    assert got == pytest.approx(zoo.measure(config.text_config)["parameters"], 0.002)
