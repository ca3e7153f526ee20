"""Holds switchyard's T5 and Switch to transformers': logits, greedy text, and models saved here.

It downloads the published models. One that cannot be had is named and left out.
"""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from driving import json_of, output_of, parser_for, print_table, write_experiment
from huggingface_hub import snapshot_download

PUBLISHED = ["google-t5/t5-small", "google/flan-t5-small", "google/switch-base-8"]
PROMPTS = [
    "translate English to German: The house is wonderful.",
    "Answer the question. What is the boiling point of nitrogen?",
    "The <extra_id_0> walks in <extra_id_1> park",
    "translate English to French:  Café  owners, naïve or not,\nsell 1,024 {things}.",
    "summarize: " + "The train left the yard at dawn, and came back with coal by night. " * 14,
]
NEW_TOKENS = 48
LIMIT = 1e-3


def load(folder: Path) -> Any:
    auto: Any = transformers.AutoModelForSeq2SeqLM
    model, found = auto.from_pretrained(folder, output_loading_info=True, dtype=torch.float32)
    if found["missing_keys"] or found["mismatched_keys"]:
        sys.exit(f"transformers did not load all of {folder}: {found}")
    return model.eval()


def compare(program: Path, ours: Path, folder: Path, ranks: int) -> tuple[float, int, int]:
    """The largest gap in a logit, the prompts with the same tokens and text, and new tokens."""
    model, auto = load(folder), transformers.AutoTokenizer
    tokenizer: Any = auto.from_pretrained(folder)  # type: ignore[no-untyped-call,unused-ignore]
    launch = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", ranks] * (ranks > 1)
    gaps, same, count = [], 0, 0
    for prompt in PROMPTS:
        words = ("generate", ours, "--prompt", prompt, "--max-tokens", NEW_TOKENS, "--logits")
        found = json_of(*launch, program, *words)
        inputs = tokenizer(prompt, return_tensors="pt")
        theirs = model.generate(
            **inputs,
            use_cache=False,
            max_new_tokens=NEW_TOKENS,
            output_logits=True,
            return_dict_in_generate=True,
        )
        tokens = theirs.sequences[0, 1:].tolist()
        text = tokenizer.decode([t for t in tokens if t > 1], clean_up_tokenization_spaces=False)
        expected = inputs.input_ids[0].tolist(), tokens, text.split()
        same += (found["prompt_tokens"], found["tokens"], found["text"].split()) == expected
        shared = min(len(tokens), len(found["tokens"]))
        gaps.append(
            (torch.tensor(found["logits"])[:shared] - torch.cat(theirs.logits)[:shared]).abs().max()
        )
        count += shared
    return float(torch.stack(gaps).max()), same, count


def random_model(folder: Path, tokenizer: Path, family: str, **config: object) -> Path:
    torch.manual_seed(0)
    shape = {"d_model": 48, "d_ff": 40, "d_kv": 10, "num_heads": 3, "decoder_start_token_id": 0}
    settings = getattr(transformers, family + "Config")(**shape, **config)
    model = getattr(transformers, family + "ForConditionalGeneration")(settings)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            # As drawn, norm weights are all 1, and a tied model only repeats its start token.
            if "layer_norm" in name:
                weight.uniform_(0.5, 1.5)
            if name.endswith((".o.weight", ".wo.weight", "relative_attention_bias.weight")):
                weight *= 4
    model.save_pretrained(folder, max_shard_size="100KB")
    for file in (*tokenizer.glob("tokenizer*"), tokenizer / "spiece.model"):
        shutil.copy(file, folder)
    return folder


def trained_here(program: Path, folder: Path, tokenizer: Path, change: dict[str, object]) -> Path:
    """Trains a few steps, and exports beside the checkpoint."""
    corpus, result = folder.with_suffix(".corpus"), folder.with_suffix(".h5")
    docs = Path(__file__).resolve().parents[1] / "docs"
    output_of(program, "corpus", docs, "--tokenizer", tokenizer, "-o", corpus)
    settings = {"mode": "train", "topology": "dgx-a100", "devices": 2, "steps": 3}
    settings |= {"batch.corpus": str(corpus), "batch.tokens_per_device": 64}
    settings |= {"train.validation_tokens": 64, "train.learning_rate": 0.01}
    experiment = write_experiment(folder.with_suffix(".toml"), settings | change)
    output_of(program, "run", experiment, "-o", result)
    output_of(program, "export", result, "--as=transformers", "-o", folder, "--shard-size=100MB")
    return result.with_suffix(".ckpt")


def main() -> None:
    program = parser_for(__doc__).parse_args().program
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call,unused-ignore]
    cases: dict[str, tuple[Path, Path, int]] = {}
    for name in PUBLISHED:
        try:
            path = Path(
                snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "*.model"])
            )
        except OSError as error:
            print(f"{name} was left out: {str(error).splitlines()[0][:60]}\n")
        else:
            cases[name] = path, path, 1
    t5 = cases[PUBLISHED[0]][0]
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        switch = {"num_layers": 4, "num_sparse_encoder_layers": 2, "expert_capacity": 4096}
        switch |= {"num_decoder_layers": 6, "num_sparse_decoder_layers": 2}
        for name, family, config in (
            ("random Switch", "SwitchTransformers", switch),
            (
                "random Switch, untied",
                "SwitchTransformers",
                switch | {"tie_word_embeddings": False},
            ),
            (
                "random T5 1.1",
                "T5",
                {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
            ),
        ):
            path = random_model(work / str(len(cases)), t5, family, **config)
            cases[f"{name}, on 3 ranks"] = path, path, 3
        new = {"model.architecture": "t5", "model.d_model": 32, "model.d_ff": 24, "model.layers": 4}
        new |= {"model.position_buckets": 20, "model.position_distance": 40, "train.init_scale": 1}
        upcycled = {"train.init": str(t5), "model.experts": 2, "model.moe_every": 2}
        for name, change in (
            ("Switch", new | {"model.experts": 5, "model.moe_every": 3}),
            ("gated T5", new | {"model.experts": 1, "model.activation": "geglu"}),
            ("upcycled t5-small", upcycled),
        ):
            path = work / str(len(cases))
            cases[f"{name}, trained and saved here"] = (
                trained_here(program, path, t5, change),
                path,
                1,
            )
        found = {name: compare(program, *case) for name, case in cases.items()}
    print_table(
        ["model", "largest gap in a logit", "same greedy text", "new tokens"],
        [
            (name, f"{gap:.1e}", f"{same} of {len(PROMPTS)}", n)
            for name, (gap, same, n) in found.items()
        ],
    )
    if not all(gap <= LIMIT and same == len(PROMPTS) for gap, same, _ in found.values()):
        sys.exit("they differ")


if __name__ == "__main__":
    main()
