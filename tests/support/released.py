"""Tiny random models of each released family, saved by transformers."""

import json
import random

import torch
import transformers
from emo_reference import Emo
from language import WORDS
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_num_threads(1)

VOCABULARY = 310
SHAPE = {"vocab_size": VOCABULARY, "hidden_size": 24, "intermediate_size": 20, "eos_token_id": 0}
SHAPE |= {"num_hidden_layers": 3, "num_attention_heads": 4, "num_key_value_heads": 2}
SHAPE |= {"max_position_embeddings": 256, "rms_norm_eps": 3e-3, "pad_token_id": None}
SHAPE |= {"bos_token_id": None, "num_experts_per_tok": 2, "tie_word_embeddings": False}
GROUPED = {"n_routed_experts": 12, "num_experts_per_tok": 3, "n_group": 3, "topk_group": 2}
GROUPED |= {"moe_intermediate_size": 10, "first_k_dense_replace": 1, "routed_scaling_factor": 2.5}
FAMILIES = {
    "granitemoe": {"num_local_experts": 6, "num_experts_per_tok": 3, "tie_word_embeddings": True}
    | {"attention_multiplier": 0.3, "embedding_multiplier": 3.0, "residual_multiplier": 0.6}
    | {"logits_scaling": 0.7, "attention_bias": True},
    "olmoe": {"num_experts": 7},
    "emo": {"num_experts": 7, "num_experts_per_tok": 3, "num_shared_experts": 1},
    "mixtral": {"num_local_experts": 5, "head_dim": 8},
    "qwen2_moe": {"num_experts": 6, "moe_intermediate_size": 10, "mlp_only_layers": [1]}
    | {"shared_expert_intermediate_size": 30},
    "qwen3_moe": {"num_experts": 6, "moe_intermediate_size": 10, "head_dim": 10}
    | {"norm_topk_prob": True, "attention_bias": True, "decoder_sparse_step": 2},
    "glm4_moe": GROUPED | {"head_dim": 12, "use_qk_norm": True, "attention_bias": True},
    "deepseek_v3": GROUPED
    | {"num_key_value_heads": 4, "q_lora_rank": 14, "kv_lora_rank": 9, "n_shared_experts": 2}
    | {"qk_rope_head_dim": 8, "qk_nope_head_dim": 6, "v_head_dim": 5},
    "llama": {"num_experts_per_tok": None},
}
PROMPT = " hen cow 1 + 2 =\r\nWave Ship, naïve ☃ barn hay egg 42 pi Tide Gull Fog oat mud"
# What a folder decides.
CLEARED = dict.fromkeys(["model.d_model", "model.d_ff", "model.experts"])


def tokenizer():
    draw, words = random.Random(0), " ".join(WORDS.values()).split()
    made = Tokenizer(models.BPE())
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY - 3,  # a model's table is often larger than its tokenizer's
        special_tokens=["<end>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    made.train_from_iterator([" ".join(draw.choices(words, k=2000))], trainer)
    return made


def randomize(model):
    """As transformers draws them, norm weights are 1 and biases 0, which would hide mistakes."""
    torch.manual_seed(0)
    with torch.no_grad():
        for name, weight in model.state_dict().items():
            if "norm" in name:
                weight.uniform_(0.5, 1.5)
            else:
                weight.normal_(0, 0.1 if "correction_bias" in name else 0.3)
    return model.eval()


def save(folder, family, dtype=torch.float32, saving=None, **change):
    """Returns the model in float32, with the weights that the folder has."""
    keys = SHAPE | FAMILIES[family] | change
    if family == "emo":
        model = Emo(keys | {"rope_theta": 300.0})
    else:
        keys = {"rope_parameters": {"rope_type": "default", "rope_theta": 300.0}} | keys
        keys = {k: v for k, v in keys.items() if v is not None or k != "num_experts_per_tok"}
        config = transformers.AutoConfig.for_model(family, **keys)
        model = transformers.AutoModelForCausalLM.from_config(config)
    randomize(model).to(dtype).save_pretrained(folder, **saving or {})
    tokenizer().save(str(folder / "tokenizer.json"))
    return load(folder)


def load(folder):
    if json.loads((folder / "config.json").read_text())["model_type"] == "emo":
        return Emo.from_pretrained(folder)
    model, found = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, experts_implementation="eager"
    )
    assert not any(found.values()), found
    return model.eval()


def configure(folder, without=(), **change):
    path = folder / "config.json"
    keys = json.loads(path.read_text()) | change
    path.write_text(json.dumps({k: v for k, v in keys.items() if k not in without}))


def generated(switchyard, path, *more, prompt=PROMPT, **options):
    words = ("generate", path, "--prompt", prompt, "--json", "--logits", "--ignore-end")
    return json.loads(switchyard(*words, *more or ["--max-tokens=6"], **options).stdout)


@torch.no_grad()
def expected_logits(model, found):
    """Of each new token, from one pass with no cache."""
    ids = torch.tensor([found["prompt_tokens"] + found["tokens"][:-1]])
    return model(input_ids=ids).logits[0, -len(found["tokens"]) :].numpy()


def corpus_for(switchyard, corpus, model="model"):
    """The tiny corpus's text, with the model's tokenizer."""
    files = [corpus.parent / f"{domain}.jsonl" for domain in WORDS]
    switchyard("corpus", *files, "--tokenizer", model, "-o", "own.h5", "--held-out", 0.1)
    return str(switchyard.folder / "own.h5")
