"""`switchyard.record`, on small random models of each family."""

import numpy as np
import pytest
import transformers
from harness import assert_equal
from switchyard import record

torch = pytest.importorskip("torch", reason="PyTorch is not installed; see CONTRIBUTING.md")

SMALL = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 3, "vocab_size": 50}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_experts_per_tok": 2}
SMALL |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.3}
LATENT = {"n_routed_experts": 8, "moe_intermediate_size": 8, "first_k_dense_replace": 1}
LATENT |= {"kv_lora_rank": 4, "q_lora_rank": 4, "n_group": 4, "topk_group": 2}
FAMILIES = {
    "Mixtral": {"num_local_experts": 8},
    "Olmoe": {"num_experts": 8},
    "Qwen2Moe": {
        "num_experts": 8,
        "moe_intermediate_size": 8,
        "shared_expert_intermediate_size": 8,
    },
    "Qwen3Moe": {"num_experts": 8, "moe_intermediate_size": 8, "decoder_sparse_step": 2},
    "DeepseekV2": LATENT | {"topk_method": "group_limited_greedy"},
    "DeepseekV3": LATENT,
    "Llama4Text": {"num_local_experts": 8, "num_experts_per_tok": 1, "intermediate_size_mlp": 8},
}
TEXTS = [list(range(3, 23)), list(range(30, 37)), list(range(20, 33))]


def model_of(family):
    torch.manual_seed(0)
    config = getattr(transformers, family + "Config")(**SMALL | FAMILIES[family])
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, buffer in model.named_buffers():
        if name.endswith("correction_bias"):
            buffer.uniform_(-0.3, 0.3)
    return model


def batch(texts, left=False):
    width = max(map(len, texts))
    pads = [[0] * (width - len(text)) for text in texts]
    ids = torch.tensor([p + t if left else t + p for p, t in zip(pads, texts, strict=True)])
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


@pytest.mark.parametrize("family", FAMILIES)
def test_padding_is_left_out_and_logits_route_to_the_models_choices(switchyard, family):
    model = model_of(family)
    with record(model, switchyard.folder / "ids.h5"), torch.no_grad():
        for text in TEXTS:
            model(torch.tensor([text]))
    with record(model, switchyard.folder / "logits.h5", logits=True) as recording:
        model(**batch(TEXTS))
    assert (recording.tokens, recording.documents) == (40, 3)
    alone = switchyard.read("ids.h5")
    for trace in (alone, switchyard.read("logits.h5")):
        assert_equal(trace["document"], np.repeat([0, 1, 2], [20, 7, 13]))
    s = {"mode": "plan", "routing.source": "trace", "routing.trace": "logits.h5"}
    s |= {"batch.tokens_per_device": 10, "model.experts": None, "record.trace": True}
    again = switchyard.run(s)
    assert_equal(again["trace/expert_ids"][0].swapaxes(0, 1), alone["expert_ids"])
    assert np.max(abs(again["trace/gate_weights"][0].swapaxes(0, 1) - alone["gate_weights"])) < 1e-4
    assert not any(module._forward_hooks for module in model.modules())


def test_generation_continues_each_document(switchyard):
    model = model_of("Olmoe")
    with record(model, switchyard.folder / "live.h5"):
        out = model.generate(**batch(TEXTS, left=True), min_new_tokens=4, max_new_tokens=4)
    with record(model, switchyard.folder / "whole.h5"):
        model(**batch([text + row[-4:-1] for text, row in zip(TEXTS, out.tolist(), strict=True)]))
    live, whole = switchyard.read("live.h5"), switchyard.read("whole.h5")
    assert_equal(
        live["expert_ids"][np.argsort(live["document"], kind="stable")], whole["expert_ids"]
    )


def test_an_encoders_tokens_never_meet_the_decoders_layers(switchyard):
    config = transformers.SwitchTransformersConfig(
        d_model=16, d_ff=8, d_kv=4, num_heads=2, vocab_size=50, decoder_start_token_id=0
    )
    model = transformers.SwitchTransformersForConditionalGeneration(config).eval()
    with record(model, switchyard.folder / "t.h5"):
        model(**batch(TEXTS), labels=torch.tensor([[5, 6, 7], [5, -100, -100], [5, 6, 7]]))
    met = switchyard.read("t.h5")["expert_ids"][:, :, 0] >= 0
    assert_equal(met, [[True] * 3 + [False] * 3] * 40 + [[False] * 3 + [True] * 3] * 8)


def test_nothing_is_overwritten_or_lost(switchyard):
    model, path = model_of("Olmoe"), switchyard.folder / "t.h5"
    with pytest.raises(ValueError, match="no token"), record(model, path):
        pass
    with record(model, path):
        model(**batch(TEXTS))
    with pytest.raises(IndexError), record(model, path, overwrite=True):
        [model(**batch(texts)) for texts in (TEXTS[1:], [[99]])]
    with pytest.raises(FileExistsError), record(model, path):
        pass
    assert len(switchyard.read("t.h5")["document"]) == 40
    assert len(switchyard.read("t.unfinished.h5")["document"]) == 20
    assert len(list(switchyard.folder.iterdir())) == 2
