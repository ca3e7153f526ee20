"""The MoE models of transformers: their configs, and what it builds of them."""

import functools
import importlib
import json

import torch
import transformers

transformers.logging.set_verbosity_error()

EXPERT_KEYS = {"n_routed_experts", "num_local_experts", "moe_num_experts", "num_experts"}
# Where a class's defaults are no model at all, or leave out what sets the family apart.
ARGUMENTS = {
    "dbrx": {"attn_config": {"kv_n_heads": 4, "rope_theta": 1e4, "clip_qkv": 8.0}}
    | {"ffn_config": {"moe_top_k": 2}},
    "deepseek_ocr2_text": {
        "num_experts_per_tok": 6,
        "mlp_layer_types": ["dense"] + ["sparse"] * 31,
    },
    "deepseek_v2": {"num_experts_per_tok": 6, "topk_method": "group_limited_greedy"}
    | {"n_group": 8, "topk_group": 3, "routed_scaling_factor": 16.0},
    "dots1": {"n_routed_experts": 64, "n_shared_experts": 2, "num_experts_per_tok": 6},
    "gemma4_text": {"enable_moe_block": True, "num_experts": 128, "top_k_experts": 8}
    | {"moe_intermediate_size": 704, "hidden_size_per_layer_input": 0, "attention_k_eq_v": True},
    "granitemoehybrid": {"layer_types": ["mamba", "mamba", "mamba", "attention"] * 8},
    "granitemoeshared": {"shared_intermediate_size": 1024},
    "hunyuan_v1_moe": {"head_dim": 128, "num_experts": 8, "moe_topk": 2},
    "laguna": {"num_attention_heads_per_layer": [48, 64] * 20},
    "lfm2_moe": {"layer_types": ["conv", "conv", "full_attention", "conv"] * 8},
    "minimax_m3_vl_text": {"layer_types": ["full_attention"] * 3 + ["indexed_attention"] * 57},
    "nemotron_h": {"hybrid_override_pattern": "MEM*EM-E", "moe_latent_size": 1024},
    "step3p5": {"layer_types": ["full_attention", "sliding_attention", "sliding_attention"] * 15}
    | {"sliding_window": 512, "num_sliding_attention_heads": 96},
}


def config_of(model_type, **arguments):
    return transformers.CONFIG_MAPPING[model_type](**ARGUMENTS.get(model_type, {}) | arguments)


def keys_of(config):
    return json.loads(config.to_json_string())


@functools.cache
def moe_types():
    """Every model_type whose config has experts."""
    found = []
    for model_type in transformers.CONFIG_MAPPING:
        fields = getattr(transformers.CONFIG_MAPPING[model_type], "__dataclass_fields__", {})
        if (EXPERT_KEYS | {"ffn_config"}) & set(fields):
            found.append(model_type)
    return found


def build(config):
    """The language model, without its output projection."""
    if type(config) in transformers.MODEL_MAPPING:
        return transformers.AutoModel.from_config(config)
    module = importlib.import_module(type(config).__module__.replace("configuration", "modeling"))
    classes = [
        kind
        for name, kind in vars(module).items()
        if name.endswith("Model")
        and "PreTrained" not in name
        and getattr(kind, "config_class", None) is type(config)
    ]
    return classes[0](config)


def moe_blocks(model):
    return [module for module in model.modules() if hasattr(module, "experts")]


def measure(config):
    """What the model has, counted on the meta device."""
    with torch.device("meta"):
        model = build(config)
    total = sum(p.numel() for p in model.parameters())
    if not getattr(config, "tie_word_embeddings", False):
        total += config.vocab_size * config.hidden_size
    blocks = moe_blocks(model)
    layers = model.layers if hasattr(model, "layers") else model.blocks
    return {
        "parameters": total,
        "in_experts": sum(p.numel() for block in blocks for p in block.experts.parameters()),
        "has_experts": [bool(moe_blocks(layer)) for layer in layers],
    }
