"""Hugging Face folders, read and written, with tensors named and laid out by hand."""

import json

import h5py
import numpy as np
import pytest
import t5_oracle
from harness import assert_bitwise_equal, assert_close, assert_equal, assert_says
from language import T5, arrays, checkpoint_of
from safetensors.numpy import load_file, save_file

SWITCH = T5 | {"routing.top_k": 1}
DENSE = SWITCH | {"model.experts": 1, "model.activation": "geglu", "whole.tied_embeddings": True}
EXPERT = "decoder.block.1.layer.2.mlp.experts.expert_5.wo.weight"


def tensors_of(s, w):
    """A checkpoint's arrays as transformers has them."""
    out, sparse, dense = {"shared": w["embedding"][0, 0]}, 0, 0
    if "unembedding" in w:
        out["lm_head"] = w["unembedding"][0, 0].T
        out["encoder.embed_tokens"] = w.get("encoder_embedding", w["embedding"])[0, 0]
        out["decoder.embed_tokens"] = w["embedding"][0, 0]

    def attention(at, module, kind, n):
        out[at + "layer_norm"] = w[kind + "attention_gain"][n, 0, 0]
        keys, values = np.split(w[kind + "w_key_value"][n, 0], 2, 1)
        parts = w[kind + "w_query"][n, 0], keys, values, w[kind + "w_attention_out"][n, 0]
        out.update({f"{at}{module}.{c}": m.T for c, m in zip("qkvo", parts, strict=True)})

    def network(at, kind, n, expert):
        names = ["wi"] if s["model.activation"] == "relu" else ["wi_0", "wi_1"]
        halves = np.split(w[kind + "w_in"][n, expert], len(names), 1)
        out.update({at + name: half.T for name, half in zip(names, halves, strict=True)})
        out[at + "wo"] = w[kind + "w_out"][n, expert].T

    module = "DenseReluDense." if s["model.experts"] == 1 else "mlp."
    for number, side in enumerate(["encoder", "decoder"]):
        bias = w["position_bias"][number].reshape(-1, s["model.heads"])
        out[f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias"] = bias
        out[f"{side}.final_layer_norm"] = w[["encoder_gain", "final_gain"][number]][0, 0, 0]
        for block in range(s[f"model.{side}_blocks"]):
            at = [f"{side}.block.{block}.layer.{i}." for i in range(2 + number)]
            attention(at[0], "SelfAttention", "", sparse + dense)
            if side == "decoder":
                attention(at[1], "EncDecAttention", "cross_", block)
            if not t5_oracle.has_experts(s, side, block):
                out[at[-1] + "layer_norm"] = w["dense_gain"][dense, 0, 0]
                network(at[-1] + module, "dense_", dense, 0)
                dense += 1
                continue
            out[at[-1] + "layer_norm"] = w["gain"][sparse, 0, 0]
            for e in range(s["model.experts"]):
                own = f"experts.expert_{e}." if module == "mlp." else ""
                network(at[-1] + module + own, "", sparse, e)
            if module == "mlp.":
                out[at[-1] + "mlp.router.classifier"] = w["router"][sparse, 0].T
            sparse += 1
    return {f"{name}.weight": value for name, value in out.items()}


class Folder:
    """A trained model, and its export."""

    def __init__(self, switchyard, settings, *more):
        self.switchyard, self.result = switchyard, switchyard.run(settings)
        self.path = switchyard.folder / "model"
        self.weights = self.path / "model.safetensors"
        switchyard("export", self.result.path, "--as=transformers", "-o", "model/", *more)

    def logits(self, path="model", **options):
        words = ("generate", path, "--prompt=hen cow", "--json", "--logits", "--max-tokens=3")
        return json.loads(self.switchyard(*words, **options).stdout)["logits"]

    def refused(self, **options):
        return self.switchyard.refused("generate", "model", "--prompt=hen", **options)

    def configure(self, **change):
        path = self.path / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | change))

    def change(self, change):
        tensors = load_file(self.weights) | change
        save_file({k: v for k, v in tensors.items() if v is not None}, self.weights)


@pytest.fixture
def folder(switchyard, tiny):
    return Folder(switchyard, tiny | SWITCH)


@pytest.mark.parametrize("shape", [SWITCH, DENSE, SWITCH | {"model.encoder_embedding": True}])
@pytest.mark.parametrize("shard", ["5GB", "2kB"])
def test_an_export_has_every_tensor_and_reads_back(switchyard, tiny, shape, shard):
    folder = Folder(switchyard, tiny | shape, "--shard-size", shard)
    files = list(folder.path.glob("*.safetensors"))
    assert (len(files) > 1) == (shard == "2kB")
    found = {name: value for file in files for name, value in load_file(file).items()}
    s = switchyard.figures(folder.result.path)["settings"]
    expected = tensors_of(s, arrays(checkpoint_of(folder.result)))
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert_equal(found[name], value, name)
    assert folder.logits(ranks=2) == folder.logits(folder.result.path)


def test_a_folder_trains_further_and_is_part_of_the_result(switchyard, tiny, folder):
    settings = tiny | SWITCH | {"batch.corpus": "own.h5"}
    switchyard.write("text.txt", "hen cow 1 + 2 Wave " * 50)
    switchyard("corpus", "text.txt", "--tokenizer=model", "-o", "own.h5")
    result = switchyard.run(settings | {"train.init": "model"}, ranks=2)
    assert_bitwise_equal(result, switchyard.run(settings | {"train.init": str(folder.result.path)}))
    switchyard("run", result.path, "-o", "again.h5")
    folder.change({EXPERT: np.ones((12, 10), np.float32)})
    assert_says(switchyard.refused("run", result.path, "-o", "third.h5"), "has changed")


def test_a_rank_reads_no_other_ranks_expert(switchyard, tiny, folder):
    settings = tiny | SWITCH | {"mode": "infer", "routing.checkpoint": "model", "devices": 2}
    folder.change({EXPERT: np.full((12, 10), np.nan, np.float32)})
    # Of two errors, the lower rank's is reported: so rank 0 never met the earlier one.
    others = "encoder.block.1.layer.1.mlp.experts.expert_3.wi.weight"
    own = EXPERT.replace("expert_5", "expert_2")
    folder.change(
        {others: np.full((10, 12), np.nan, np.float32), own: np.full((12, 10), np.inf, np.float32)}
    )
    name = switchyard.experiment(settings)
    assert_says(switchyard.refused("run", name), others, "not finite")
    assert_says(switchyard.refused("run", name, ranks=2), own, "not finite")


def test_the_output_projection_is_tied_and_scaled_as_the_config_says(switchyard, tiny):
    folder = Folder(switchyard, tiny | DENSE)
    tied, shared = np.array(folder.logits()), load_file(folder.weights)["shared.weight"]
    folder.change({"lm_head.weight": shared})
    assert_equal(folder.logits(), tied)
    folder.change({"lm_head.weight": 2 * shared})
    assert_close(folder.logits(), 2 * tied, 1e-5)
    folder.change(
        {"lm_head.weight": None, "shared.weight": None, "encoder.embed_tokens.weight": shared}
    )
    folder.configure(scale_decoder_outputs=False)
    assert_close(folder.logits(), 12**0.5 * tied, 1e-5)
    folder.configure(tie_word_embeddings=False)
    assert_says(folder.refused(), "lacks", "lm_head.weight")


def test_half_precision_weights_are_widened(folder):
    halves = {name: value.astype(np.float16) for name, value in load_file(folder.weights).items()}
    folder.change({name: value.astype(np.float32) for name, value in halves.items()})
    expected = folder.logits()
    folder.change(halves)
    assert folder.logits() == expected


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        (EXPERT, None, "lacks the tensor"),
        (EXPERT, np.zeros((10, 12), np.float32), "is float32 [10, 12], but config.json calls for"),
        (EXPERT, np.zeros((12, 10), np.int8), "is int8"),
        (EXPERT.replace("_5", "_6"), np.zeros((12, 10), np.float32), "has no place"),
    ],
)
def test_a_wrong_tensor_is_refused_by_name(folder, name, value, words):
    folder.change({name: value})
    assert_says(folder.refused(ranks=2), name, words)


def test_a_cut_off_file_or_a_lost_shard_is_refused_by_name(switchyard, folder):
    folder.weights.write_bytes(folder.weights.read_bytes()[:-5])
    assert_says(folder.refused(), "encoder.embed_tokens.weight", "is cut off")
    folder.weights.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert_says(folder.refused(), "git lfs pull")
    words = ("--as=transformers", "-o", "model", "--shard-size=2kB", "--force")
    switchyard("export", folder.result.path, *words)
    files = json.loads((folder.path / "model.safetensors.index.json").read_text())["weight_map"]
    save_file({"other": np.zeros(1)}, folder.path / files["shared.weight"])
    assert_says(folder.refused(), "lacks the tensor", "shared.weight")
    (folder.path / files["shared.weight"]).unlink()
    assert_says(folder.refused(), "shared.weight", files["shared.weight"])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"layer_norm_epsilon": 1e-5}, "layer_norm_epsilon"),
        ({"router_bias": True}, "router_bias"),
        ({"dense_act_fn": "gelu"}, "gelu"),
        ({"num_layers": 1}, "has no place"),
        ({"eos_token_id": 999}, '"eos_token_id" is 999'),
        ({"model_type": "mt5"}, '"mt5" is not read'),
    ],
)
def test_a_config_that_would_run_wrongly_is_refused(folder, change, words):
    folder.configure(**change)
    assert_says(folder.refused(), words)


@pytest.mark.parametrize(
    "change",
    [
        {"routing.top_k": 2},
        {"routing.normalize": "before"},
        {"model.activation": "geglu"},
        {"model.dense_d_ff": 3},
    ],
)
def test_what_transformers_would_compute_otherwise_is_not_exported(switchyard, tiny, change):
    result = switchyard.run(tiny | SWITCH | change)
    assert_says(
        switchyard.refused("export", result.path, "--as=transformers", "-o", "model"), *change
    )
    assert not (switchyard.folder / "model").exists()


def test_an_export_replaces_nothing_else(switchyard, folder):
    words = ("export", folder.result.path, "--as=transformers", "-o", "model")
    assert_says(switchyard.refused(*words), "--force")
    notes = switchyard.write("model/model_ema.safetensors", "mine")
    assert_says(switchyard.refused(*words, "--force"), "model_ema")
    assert notes.exists()
    with h5py.File(checkpoint_of(folder.result)) as file:
        assert (folder.path / "spiece.model").read_bytes() == file["tokenizer"][...].tobytes()


def test_a_dense_model_is_upcycled_to_a_config_and_no_input_is_replaced(switchyard, tiny, folder):
    dense = switchyard.run(tiny | SWITCH | {"model.experts": 1, "model.moe_every": 1})
    settings = tiny | dict.fromkeys(key for key in tiny if key.startswith(("model.", "routing.")))
    settings |= {"train.init": str(checkpoint_of(dense)), "model.config": "model"}
    assert switchyard.run(settings)["routing/demand"].shape[1:] == (2, 6)
    words = ("run", "experiment.toml", "--force", "-o")
    for path in (checkpoint_of(dense), "model/config.json"):
        assert_says(switchyard.refused(*words, path), "also the input")
