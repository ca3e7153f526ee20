"""`switchyard.record`, on small random models of each family."""

import h5py
import numpy as np
import pytest
import torch
import transformers
import zoo
from harness import assert_close, assert_equal, assert_says
from switchyard import record

pytestmark = pytest.mark.filterwarnings("error:.*replay")

TEXTS = [list(range(3, 23)), list(range(30, 37)), list(range(20, 33))]
REPLAY = {"mode": "plan", "routing.source": "trace", "record.trace": True}
REPLAY |= {"batch.tokens_per_device": 10, "model.experts": None}
# Their logits do not say all: a table of token ids chooses, or a bias comes before the sigmoid.
OTHER_CHOICES = {"deepseek_v4", "kolibri1"}
# A scale for each expert, SparseMixer, and a family that switchyard does not know.
OTHER_WEIGHTS = {"gemma4_text", "phimoe", "openai_privacy_filter"}


def language_model():
    return transformers.AutoModelForCausalLM.from_config(zoo.tiny("olmoe").config).eval()


def replayed(switchyard, trace):
    """The experts that a run chooses and the weights that it gives them: [token, layer, choice]."""
    result = switchyard.run(REPLAY | {"routing.trace": trace})
    settings = switchyard.figures(result.path)["settings"]
    ids, scores = (
        result[f"trace/{name}"][0].swapaxes(0, 1) for name in ("expert_ids", "gate_weights")
    )
    total = scores.sum(axis=2, keepdims=True) if settings["routing.normalize"] == "before" else 1
    return ids, scores / total * settings["routing.scale"]


def batch(texts, left=False):
    width = max(map(len, texts))
    pads = [[0] * (width - len(text)) for text in texts]
    ids = torch.tensor([p + t if left else t + p for p, t in zip(pads, texts, strict=True)])
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


@pytest.mark.slow
@pytest.mark.parametrize("family", sorted(set(zoo.read_types()) - OTHER_CHOICES - OTHER_WEIGHTS))
def test_logits_route_to_the_models_choices_and_weights(switchyard, family):
    model, tokens = zoo.tiny(family), torch.tensor(TEXTS[0] * 2)[None]
    for name in ("ids", "logits"):
        with record(model, switchyard.folder / f"{name}.h5", logits=name == "logits"):
            model(input_ids=tokens, use_cache=False)
    own = switchyard.read("ids.h5")
    ids, weights = replayed(switchyard, "logits.h5")
    assert_equal(ids, own["expert_ids"])
    assert_close(weights, own["gate_weights"])


@pytest.mark.parametrize(
    "family",
    [
        "gpt_oss",
        "glm4_moe",
        "minimax_m2",
        "granitemoe",
        "deepseek_v2",
        *sorted(OTHER_CHOICES | OTHER_WEIGHTS),
    ],
)
def test_a_replay_has_what_the_experts_were_given(switchyard, family):
    model, given = zoo.tiny(family), []
    for block in zoo.moe_blocks(model):
        block.experts.register_forward_pre_hook(lambda _, inputs: given.append(inputs[1:3]))
    with record(model, switchyard.folder / "t.h5"), torch.no_grad():
        model(input_ids=torch.tensor(TEXTS[0] * 2)[None], use_cache=False)
    ids, weights = replayed(switchyard, "t.h5")
    got, expected = np.zeros((2, 40, len(given), 8))
    np.put_along_axis(got, ids, weights, 2)
    np.put_along_axis(expected, *(np.stack(part, 1) for part in zip(*given, strict=True)), 2)
    assert_close(got, expected)


@pytest.mark.parametrize("family", sorted(OTHER_CHOICES))
def test_logits_that_replay_to_other_experts_are_refused_at_once(switchyard, family):
    model = zoo.tiny(family)
    with (
        pytest.raises(ValueError, match=r"other experts .* without logits=True"),
        record(model, switchyard.folder / "t.h5", logits=True),
    ):
        model(input_ids=torch.tensor([TEXTS[0]]), use_cache=False)
    assert not list(switchyard.folder.iterdir())


def test_logits_that_replay_to_other_weights_are_warned_of(switchyard):
    model = zoo.tiny("phimoe")
    with pytest.warns(match="weighs"), record(model, switchyard.folder / "t.h5", logits=True):
        model(**batch(TEXTS))


def test_ties_in_bf16_are_no_disagreement(switchyard):
    model = zoo.tiny("gpt_oss", num_local_experts=128, num_experts_per_tok=8).bfloat16()
    with record(model, switchyard.folder / "t.h5", logits=True):
        model(**batch(TEXTS))
    logits = np.sort(switchyard.read("t.h5")["router_logits"])
    assert np.mean(logits[:, :, -8] == logits[:, :, -9]) > 0.02


def test_experts_that_compute_nothing_are_refused(switchyard):
    model = zoo.tiny("longcat_flash")
    with pytest.raises(ValueError, match="changes its"), record(model, switchyard.folder / "t.h5"):
        model(**batch(TEXTS))


def test_only_the_first_pass_is_replayed(switchyard, monkeypatch):
    model = zoo.tiny("olmoe")
    with record(model, switchyard.folder / "t.h5") as recording:
        model(**batch(TEXTS))
        monkeypatch.setenv("SWITCHYARD", "missing")  # a further replay would warn, and so fail
        model(**batch(TEXTS))
    assert recording.tokens == 80


def test_padding_is_left_out(switchyard):
    model = zoo.tiny("deepseek_v3")
    with record(model, switchyard.folder / "alone.h5"), torch.no_grad():
        for text in TEXTS:
            model(torch.tensor([text]))
    with record(model, switchyard.folder / "padded.h5") as recording:
        model(**batch(TEXTS))
    assert (recording.tokens, recording.documents) == (40, 3)
    alone, padded = switchyard.read("alone.h5"), switchyard.read("padded.h5")
    assert_equal(padded["expert_ids"], alone["expert_ids"])
    for trace in (alone, padded):
        assert_equal(trace["document"], np.repeat([0, 1, 2], [20, 7, 13]))
    assert "token_domain" not in alone
    assert not any(module._forward_hooks for module in model.modules())


def test_documents_are_labelled_and_a_device_can_take_one_domain(switchyard):
    model = zoo.tiny("olmoe")
    with record(model, switchyard.folder / "t.h5", domain="código") as recording:
        model(**batch(TEXTS[:1]))
        recording.domain = list(np.array(["prose", "código"]))
        model(**batch(TEXTS[1:]))
        with pytest.raises(ValueError, match="2 domains for a batch of 3"):
            model(**batch(TEXTS))
    with h5py.File(switchyard.folder / "t.h5") as trace:
        assert trace["domain"].asstr()[()].tolist() == ["código", "prose"]
        assert_equal(trace["token_domain"][()], np.repeat([0, 1, 0], [20, 7, 13]))
        prose = trace["expert_ids"][20:27, 0]
    s = REPLAY | {"routing.trace": "t.h5", "batch.domains": "one", "batch.tokens_per_device": 7}
    assert_says(switchyard.refused("run", switchyard.experiment(s)), "routing.resample")
    ids = switchyard.run(s | {"routing.resample": True})["trace/expert_ids"][0, 0].reshape(4, 7, 2)
    assert [np.array_equal(own, prose) for own in ids] == [False, True, False, True]


def test_generation_continues_each_document(switchyard):
    model = language_model()
    with record(model, switchyard.folder / "live.h5"):
        out = model.generate(
            **batch(TEXTS, left=True), min_new_tokens=4, max_new_tokens=4, suppress_tokens=[0]
        )
    with record(model, switchyard.folder / "whole.h5"):
        model(**batch([text + row[-4:-1] for text, row in zip(TEXTS, out.tolist(), strict=True)]))
    live, whole = switchyard.read("live.h5"), switchyard.read("whole.h5")
    assert_equal(
        live["expert_ids"][np.argsort(live["document"], kind="stable")], whole["expert_ids"]
    )


def test_a_sequence_that_has_ended_is_not_recorded_further(switchyard):
    model, prompts = language_model(), torch.tensor([TEXTS[0][:5], TEXTS[1][:5], TEXTS[2][:5]])
    ends = list(range(3, 12))
    options = {"eos_token_id": ends, "pad_token_id": 49, "suppress_tokens": [0, 49]}
    with record(model, switchyard.folder / "t.h5"):
        out = model.generate(prompts, max_new_tokens=60, do_sample=True, **options)
        with pytest.raises(ValueError, match="again and again"):
            model.generate(prompts, max_new_tokens=2, use_cache=False)
    lengths = 5 + np.isin(out[:, 5:], ends).argmax(axis=1)
    assert len(set(lengths)) > 1
    assert_equal(np.bincount(switchyard.read("t.h5")["document"]), lengths)
    assert "generate" not in vars(model)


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
    model, path = language_model(), switchyard.folder / "t.h5"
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
