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
# Families that switchyard does not know, each with a key that its refusal must name.
REFUSED = {
    "axk2": "gated_norm_rank",
    "diffusion_gemma_text": "per_layer_config",
    "doge": "is_moe",
    "dots3_note_text": "shared_experts_intermediate_size",
    "dots3_note_vision_encoder": "adapter_in_dim",
    "ernie4_5_vl_moe_text": "moe_norm_min",
    "inkling2_loop_text": "loop_layer_index_end",
    "inkling2_text": "conv_kernel_size",
    "inkling_text": "shared_expert_sink",
    "jetmoe": "kv_channels",
    "kolibri1_1": "index_compression",
    "longcat_flash": "zero_expert_num",
    "nllb-moe": "encoder_sparse_step",
    "qwen4_exp_text": "heads_per_ngram",
    "qwen4_moe_text": "heads_per_ngram",
    "vitpose_backbone": "mlp_ratio",
    "zaya": "router_hidden_size",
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


def read_types():
    """Those that switchyard reads as a decoder, and that transformers can build."""
    others = {*REFUSED, "switch_transformers", "qwen3_omni_moe_talker_text"}
    return [model_type for model_type in moe_types() if model_type not in others]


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


# Sizes at which any of them runs in a moment. A config takes those of the keys that it has.
TINY = {"hidden_size": 32, "d_model": 32, "vocab_size": 50, "max_position_embeddings": 64}
TINY |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.3}
TINY |= dict.fromkeys(EXPERT_KEYS, 8) | {"n_group": 4, "topk_group": 2, "num_expert_group": 4}
TINY |= dict.fromkeys(("num_experts_per_tok", "num_experts_per_token", "moe_k"), 2)
TINY |= {"top_k_experts": 2, "moe_topk": 2, "num_hidden_layers": 6, "n_layers": 6}
TINY |= dict.fromkeys(("num_attention_heads", "num_key_value_heads", "n_heads"), 2)
TINY |= dict.fromkeys(("head_dim", "v_head_dim", "index_head_dim", "linear_head_dim"), 16)
TINY |= {"qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "kv_lora_rank": 8, "q_lora_rank": 8}
TINY |= dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads", "linear_num_heads"), 2)
TINY |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "index_n_heads": 2}
TINY |= {"mamba_n_heads": 4, "mamba_num_heads": 4, "mamba_head_dim": 8, "n_groups": 1}
TINY |= {"mamba_d_state": 4, "ssm_state_size": 4, "mamba_chunk_size": 8, "chunk_size": 8}
TINY |= {"o_groups": 2, "o_lora_rank": 8, "moe_hidden_size": 16, "share_expert_dim": 8}
ROPE = {"rope_type": "default", "rope_theta": 1e4}
TINY_ARGUMENTS = {
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}}
    | {"ffn_config": {"moe_top_k": 2, "moe_num_experts": 8, "ffn_hidden_size": 32}},
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense"] + ["sparse"] * 5},
    "glm4v_moe_text": {"rope_parameters": ROPE | {"mrope_section": [2, 1, 1]}},
    "glm5_next_text": {"qk_rope_head_dim": 0, "qk_nope_head_dim": 16},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 3},
    "hy_v4_vl_text": {"rope_parameters": ROPE | {"mrope_section": [2, 1, 1]}},
    "mimo_v2_flash": {"num_key_value_heads": 1, "head_dim": 24},
    "longcat_flash": {"head_dim": 8, "num_layers": 1, "zero_expert_num": 4}
    | {"ffn_hidden_size": 8, "expert_ffn_hidden_size": 8},
    "laguna": {"num_attention_heads_per_layer": [2, 4] * 3, "moe_routed_scaling_factor": 2.5},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 3},
    "llama4_text": {"num_experts_per_tok": 1},
    "minimax_m3_vl_text": {"layer_types": ["full_attention"] * 6, "rotary_dim": 8},
    "nemotron_h": {"hybrid_override_pattern": "ME*E-E", "moe_latent_size": 16},
    "step3p5": {"layer_types": ["full_attention"] * 6, "moe_router_scaling_factor": 3.0},
}


def tiny(model_type, **arguments):
    """A random model whose routers and their biases are far from zero."""
    fields = transformers.CONFIG_MAPPING[model_type].__dataclass_fields__
    sizes = {key: 8 for key in fields if "intermediate_size" in key}
    sizes |= {key: value for key, value in TINY.items() if key in fields}
    torch.manual_seed(0)
    config = config_of(model_type, **sizes | TINY_ARGUMENTS.get(model_type, {}) | arguments)
    model = build(config).eval()
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            routes = {"gate", "router"} & set(name.split(".")) or "expert_bias" in name
            if tensor.is_floating_point() and (routes or "correction_bias" in name):
                tensor.uniform_(-0.3, 0.3) if "scale" not in name else tensor.uniform_(0.5, 1.5)
            elif routes:  # a table of the experts of each token id
                tensor.copy_(torch.rand(len(tensor), 8).argsort()[:, : tensor.shape[1]])
    return model
