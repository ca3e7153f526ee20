"""Times Granite in switchyard and in transformers, in turns: a prompt, and the tokens after it."""

import json
import os
import re
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from driving import keep_freed_memory, output_of, parser_for, print_table, processor
from mixed_text import CHECKOUT
from tokenizers import Tokenizer

PROMPT, ADDED = 1024, 48
Rates = dict[str, float]  # tokens a second for "reading" and "adding", and other figures


def prompt_of(folder: Path) -> tuple[str, list[int]]:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    page = (CHECKOUT / "docs/concepts.md").read_text(encoding="utf-8")
    text = tokenizer.decode(tokenizer.encode(page).ids[:PROMPT])
    return text, tokenizer.encode(text).ids


def ours(program: Path, folder: Path, threads: int, *more: str) -> Rates:
    words = [program, "generate", folder, "--prompt", prompt_of(folder)[0], "--threads", threads]
    words += ["--max-tokens", ADDED + 1, "--ignore-end", "--timing", *more]
    # A fork would inherit this process's peak of memory.
    done = subprocess.run(
        ["time", "--format=peak %M", *map(str, words)], capture_output=True, text=True, check=True
    )
    pattern = r"loaded in (\S+) s, read (\d+) tokens in (\S+) s, added (\d+) more in (\S+) s"
    load, read, reading, added, adding = map(float, re.findall(pattern, done.stderr)[0])
    peak = 1024 * float(re.findall(r"peak (\d+)", done.stderr)[0])
    return {"reading": read / reading, "adding": added / adding, "load": load, "peak": peak}


def theirs(model: Any, ids: list[int]) -> Rates:
    model(torch.tensor([ids[:8]]))  # the weights are paged in
    start = time.perf_counter()
    out = model(torch.tensor([ids]), use_cache=True, logits_to_keep=1)
    middle = time.perf_counter()
    for _ in range(ADDED):
        out = model(out.logits.argmax(-1), cache=out.cache)
    return {
        "reading": len(ids) / (middle - start),
        "adding": ADDED / (time.perf_counter() - middle),
    }


def llama_cpp(threads: int, bench: str, gguf: str) -> Rates:
    def rate(*words: object) -> float:
        common = ("-m", gguf, "-t", threads, "-r", 1, "-o", "json", "--no-warmup")
        return float(json.loads(output_of(bench, *common, *words))[0]["avg_ts"])

    return {
        "reading": rate("-p", PROMPT, "-n", 0),
        "adding": rate("-p", 0, "-n", ADDED, "-d", PROMPT),
    }


def bytes_a_token(c: Any) -> float:
    """The bf16 weights that it passes through, the float32 routers, and the float32 KV cache."""
    d, keys = c.hidden_size, c.hidden_size // c.num_attention_heads * c.num_key_value_heads
    weights = 2 * d * (d + keys) + 3 * d * c.intermediate_size * c.num_experts_per_tok
    floats = d * c.num_local_experts + 2 * keys * (PROMPT + ADDED / 2)
    return float(c.num_hidden_layers * (2 * weights + 4 * floats) + 2 * d * c.vocab_size)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model", type=Path, help="a folder with granite-3.1-1b-a400m-instruct")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--llama-cpp", nargs=2, metavar=("LLAMA_BENCH", "BF16_GGUF"))
    given = parser.parse_args()
    folder, threads = given.model, given.threads
    keep_freed_memory()
    torch.set_grad_enabled(False)
    torch.set_num_threads(threads)
    own = partial(ours, given.program, folder, threads)
    timers: dict[str, Callable[[], Rates]] = {"switchyard": own}
    timers["switchyard, bf16, native"] = partial(own, "--precision=bf16", "--kernels=native")
    for name, dtype in (("float32", torch.float32), ("bf16", torch.bfloat16)):
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        timers[f"transformers, {name}"] = partial(theirs, model, prompt_of(folder)[1])
    if given.llama_cpp:
        timers["llama.cpp, bf16"] = partial(llama_cpp, threads, *given.llama_cpp)

    samples, bandwidths = defaultdict(list), []
    for _ in range(given.rounds):
        probe = given.program.parent / "benchmarks/bandwidth_benchmark"
        bandwidths.append(float(output_of(probe, threads)))
        for name, timer in timers.items():
            for figure, value in timer().items():
                samples[name, figure].append(value)
    found = {key: statistics.median(values) for key, values in samples.items()}

    print(f"{processor()}, {threads} threads, transformers {transformers.__version__}")
    print("Median tokens a second, and in brackets the first row over each.\n")
    phases = ("reading", "adding")
    print_table(
        ["", f"reading {PROMPT:,} tokens", f"adding {ADDED} more"],
        (
            [name]
            + [
                f"{found[name, p]:.1f} ({found['switchyard', p] / found[name, p]:.2f})"
                for p in phases
            ]
            for name in timers
        ),
    )
    size = sum(map(os.path.getsize, folder.glob("*.safetensors")))
    for rate, bandwidth in zip(samples["switchyard", "adding"], bandwidths, strict=True):
        streamed = bytes_a_token(model.config) * rate
        print(f"Adding reads {streamed / 1e9:.1f} GB/s, {streamed / bandwidth:.0%} of the probe's.")
    peak = max(samples["switchyard", "peak"])
    print(f"The peak of memory is {peak / 1e9:.2f} GB, {peak / size:.2f} times the weights' files.")
    print(f"Loading takes {found['switchyard', 'load']:.1f} s.")


if __name__ == "__main__":
    main()
