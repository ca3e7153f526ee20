"""Holds switchyard's Granite to transformers': token ids, logits, text, experts, and loss."""

import json
import math
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import mixed_text
import numpy as np
import replay
import torch
import torch_drops
import transformers
from driving import json_of, output_of, parser_for, print_table, write_experiment
from tokenizers import Tokenizer

PROMPTS = [
    "The capital of Norway is",
    "def fibonacci(n):\n    ",
    "Übersetze ins Englische:  Der Zug verließ um 7:45 den Bahnhof. 列车",
    "<|start_of_role|>user<|end_of_role|>What is a switchyard?<|end_of_text|>\n"
    "<|start_of_role|>assistant<|end_of_role|>",
]
NEW_TOKENS = 48
DEVICES, TOKENS, FACTOR, TOP_K = 4, 512, 1.25, 8

Row = tuple[str, str, bool]  # what is compared, the finding, and whether that passes


def token_ids(program: Path, folder: Path, work: Path) -> Row:
    texts = mixed_text.documents()
    (work / "mixed.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
    output_of(program, "corpus", work / "mixed.jsonl", "--tokenizer", folder, "-o", work / "m.h5")
    with h5py.File(work / "m.h5") as file:
        ours = file["tokens"][...].tolist()
    encoded = Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch(texts)
    same = ours == [token for one in encoded for token in one.ids]
    return f"{len(ours):,} token ids of 1 MB of text", "equal" if same else "they differ", same


def generation(program: Path, folder: Path, model: Any) -> Iterator[Row]:
    tokenizer, gaps, same = Tokenizer.from_file(str(folder / "tokenizer.json")), [], 0
    for prompt in PROMPTS:
        words = ("--prompt", prompt, "--max-tokens", NEW_TOKENS, "--logits")
        found, ids = json_of(program, "generate", folder, *words), tokenizer.encode(prompt).ids
        more = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "output_logits": True}
        theirs = model.generate(torch.tensor([ids]), return_dict_in_generate=True, **more)
        tokens = theirs.sequences[0, len(ids) :].tolist()
        same += (found["tokens"], found["text"]) == (tokens, tokenizer.decode(tokens))
        both = zip(found["logits"], theirs.logits, strict=False)
        gaps += [(torch.tensor(a) - b[0]).abs().max() for a, b in both]
    gap = float(torch.stack(gaps).max())
    yield f"logits of {len(gaps)} new tokens", f"within {gap:.1e}", gap <= 5e-3
    yield "greedy text", f"equal for {same} of {len(PROMPTS)} prompts", same == len(PROMPTS)


def within_capacity(ids: Any, experts: int) -> Any:
    """Each device has its own slots at each expert, and first choices are served first."""
    asked = np.eye(experts, dtype=int)[ids.reshape(DEVICES, TOKENS, TOP_K).swapaxes(1, 2)]
    places = (asked.reshape(DEVICES, -1, experts).cumsum(1).reshape(asked.shape) * asked).sum(-1)
    return places.swapaxes(1, 2).reshape(ids.shape) <= math.ceil(TOP_K * FACTOR * TOKENS / experts)


def drops(program: Path, folder: Path, model: Any, corpus: Path, work: Path) -> Iterator[Row]:
    settings: dict[str, object] = {"mode": "infer", "topology": "dgx-h100", "devices": DEVICES}
    settings |= {"routing.checkpoint": str(folder), "batch.corpus": str(corpus), "steps": 1}
    settings |= {"batch.tokens_per_device": TOKENS, "record.trace": True}
    for name, factor in (("dropless", "dropless"), ("dropping", FACTOR)):
        experiment = write_experiment(work / "x.toml", settings | {"capacity.factor": factor})
        output_of(program, "run", experiment, "-o", work / f"{name}.h5")
    output_of(program, "export", work / "dropless.h5", "--as=trace", "-o", work / "trace.h5")
    (ours,) = json_of(program, "show", work / "dropping.h5")

    batch, chosen, kept = replay.Text(corpus, 0, TOKENS).batch(0, DEVICES), [], []

    def noting(scores: Any) -> tuple[Any, Any]:
        chosen.append(torch_drops.top_k(scores, TOP_K))
        return chosen[-1]

    def dropping(scores: Any) -> tuple[Any, Any]:
        ids, weights = torch_drops.top_k(scores, TOP_K)
        kept.append(within_capacity(ids, scores.shape[1]))
        return ids, weights * kept[-1]

    with torch_drops.gated(model, noting):
        whole = torch_drops.log_chances(model, batch)
    with torch_drops.gated(model, dropping):
        cut = torch_drops.log_chances(model, batch)
    with h5py.File(work / "trace.h5") as file:
        alike = np.sort(file["expert_ids"][...]) == np.sort(np.stack([c[0] for c in chosen], 1))
    share, count = alike.all(-1).mean(), alike[..., 0].size
    yield f"experts of {count:,} tokens × layers", f"the same for {share:.3%}", share > 0.999
    # A choice that rounding flips also moves the drops behind it, so these cannot be as close.
    for name, theirs, limit in (
        ("dropless_loss", torch_drops.losses_of(whole, batch).mean(), 1e-3),
        ("drop_rate", 1 - np.mean(kept), 2e-3),
        ("infer_loss", torch_drops.losses_of(cut, batch).mean(), 2e-2),
        ("divergence", torch_drops.divergence(whole, cut).mean(), 2e-2),
    ):
        close = abs(ours[name] - float(theirs)) <= limit
        yield f"`{name}`", f"{ours[name]:.5f}, and {theirs:.5f} in PyTorch", close


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model", type=Path, help="a folder with granite-3.1-1b-a400m-instruct")
    parser.add_argument("corpus", type=Path, help="a corpus with its tokenizer")
    given = parser.parse_args()
    torch.set_grad_enabled(False)
    program, folder = given.program, given.model.resolve()
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with tempfile.TemporaryDirectory() as work:
        rows = [token_ids(program, folder, Path(work)), *generation(program, folder, model)]
        rows += drops(program, folder, model, given.corpus.resolve(), Path(work))
    print_table(["compared", "found"], [row[:2] for row in rows])
    if not all(row[2] for row in rows):
        sys.exit("they differ")


if __name__ == "__main__":
    main()
