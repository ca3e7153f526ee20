"""Runs the commands of the README and of each page of the manual, in order, as they are written.

Three things stand in for the real ones: the files that a reader brings, a `switchyard` and a
`python` that shorten each run, and the other programs of `STAND_INS`.
"""

import gzip
import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
from capture_files import json_lines
from harness import CHECKOUT, MPIRUN, PROGRAM, assert_says, build_flags, topology_text
from language import T5, TINY

import released

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
SHORTER = "--set=steps=2 --set=batch.tokens_per_device=32"
LIBRARY = "libswitchyard.so.0"
LAUNCH = " ".join([shutil.which("mpirun"), *MPIRUN[1:]])
# A script with a router of its own runs experiments in its process, past the program's stand-in.
SHORTER_SCRIPT = f"""
import runpy, sys
from switchyard import _driving

def run_here(words, prints_errors, real=_driving.run_here):
    shorter = {SHORTER.split()} if words[0] in ("run", "sweep") else []
    return real([words[0], *shorter, *words[1:]], prints_errors)

_driving.run_here = run_here
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
STAND_INS = {
    "build/switchyard": f"""if [[ "$* $(grep -hs '^workload' -- "$2")" =~ workload|-job ]]; then
        exec '{PROGRAM}' "$@"  # a whole job has a batch of its own, and is quick
        fi
        case $1 in
        run | sweep) exec '{PROGRAM}' "$1" {SHORTER} "${{@:2}}" ;;
        advise) exec '{PROGRAM}' "$@" {SHORTER} ;;
        *) exec '{PROGRAM}' "$@" ;;
        esac""",
    "build/python": f"""[[ $1 == *.py ]] && set -- -c {shlex.quote(SHORTER_SCRIPT)} "$@"
        exec '{sys.executable}' "$@\"""",
    "build/mpirun": f'exec {LAUNCH} -n $(($2 > 16 ? 4 : 2)) "${{@:3}}"',
    "build/sbatch": 'for i in 0 1; do SLURM_ARRAY_TASK_ID=$i bash "$2" || exit; done',
    "build/srun": 'exec "${@:2}"',
    "build/hf": "[[ -f ${!#}/config.json ]]",  # a tiny model is in place already
    "build/module": "",
    "scripts/corpus": "",
}
# What this does not run, and what does.
ELSEWHERE = {
    "scripts/test": "it runs this",
    "scripts/demo": "test_demo.py",
    "pip install '.[paper]'": "scripts/test installs the same",
    "pip install .": "scripts/check-wheel",
    "cmake -S . ": "scripts/test",
    "cmake --build build ": "scripts/test",
    "=cuda": "test_gpu.py",
    "--backend cuda": "test_gpu.py",
}
CONFIG = {"model_type": "olmoe", "hidden_size": 64, "intermediate_size": 32, "num_experts": 64}
CONFIG |= {"num_experts_per_tok": 2, "num_hidden_layers": 2}


def blocks_of(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def file_name(block):
    """A block is a file if its first line is a comment with its name."""
    name = re.match(r"# (\S+\.(toml|csv|py))\n", block)
    return name and name[1]


def save_files(switchyard, page):
    for text in filter(file_name, blocks_of(page, "(?:toml|csv|python)")):
        switchyard.write(file_name(text), text)


def bring_files(switchyard, text):
    """Those that the page names, and does not make."""
    folder, draw = switchyard.folder, np.random.default_rng(0)
    for name in ("docs", "src", "examples"):
        (folder / name).symlink_to(CHECKOUT / name)
    shutil.copytree(CHECKOUT / "experiments", folder / "experiments")
    corpus = folder / "out/corpus.h5"
    switchyard(
        "corpus",
        f"python={CHECKOUT / 'benchmarks/replay.py'}",
        "examples",
        "--vocabulary=150",
        "-o",
        corpus,
    )
    switchyard.write("config.json", json.dumps(CONFIG))
    np.save(folder / "request-0.npy", draw.random((400, 2, 64)).argsort()[..., :2])
    for name in ("counts.csv", "code.csv", "chat.csv"):
        np.savetxt(folder / name, draw.integers(1, 99, (2, 256)), "%d", ",")
    ids = np.load(folder / "request-0.npy").tolist()
    switchyard.write("responses.jsonl", json.dumps({"choices": [{"routed_experts": ids}]}))
    switchyard.write("phy2log.json", json.dumps([list(range(64))]))
    switchyard.write("topology.conf", "SwitchName=s0 Nodes=gpu[0-3]\n")
    (folder / "c4-train.00000-of-01024.json.gz").write_bytes(
        gzip.compress(b'{"text": "hen cow"}\n')
    )
    with h5py.File(corpus) as file:
        (folder / "spiece.model").write_bytes(file["tokenizer"][...].tobytes())
    if "--topology ours.toml" in text:
        tiers = [f'name = "t{n}"\nsize = {n}\nbandwidth = "1 GB/s"' for n in (2, 256)]
        switchyard.write("ours.toml", topology_text(*tiers))
    if "gemm.csv" in text:
        save_files(switchyard, CHECKOUT / "docs/reference/benchmark-tables.md")
    if "out/trace.h5" in text:
        switchyard("import", "request-0.npy", "--config=config.json", "-o", "out/trace.h5")
    if "granite" in text:
        shape = {"num_local_experts": 32, "num_experts_per_tok": 8, "num_hidden_layers": 1}
        released.save(folder / "granite", "granitemoe", **shape)
    item = {"question": "?", "choices": {"text": ["a", "b"], "label": ["A", "B"]}, "answerKey": "A"}
    for split in ("test", "train"):
        switchyard.write(f"arc-{split}.jsonl", json_lines([item] * 4))
    if "first.h5" in text and "-o first.h5" not in text:
        switchyard.run(output="first.h5")
    if "train.ckpt" in text and "-o train.h5" not in text:
        switchyard.run(
            TINY | {"batch.corpus": "out/corpus.h5", "model.experts": 8}, output="train.h5"
        )
    if "t5-small" in text:
        dense = {"model.experts": 1, "routing.top_k": 1, "batch.corpus": "out/corpus.h5"}
        switchyard(
            "export", switchyard.run(TINY | T5 | dense).path, "--as=transformers", "-o", "t5-small"
        )


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks_of(p, "(?:sh|python)")], ids=lambda page: page.name
)
@pytest.mark.slow
def test_its_commands_work(switchyard, page):
    bring_files(switchyard, "".join(blocks_of(page, "(?:sh|python)")))
    save_files(switchyard, page)
    for name, text in STAND_INS.items():
        switchyard.write(name, f"#!/bin/bash\n{text}\n").chmod(0o755)
    (switchyard.folder / "build" / LIBRARY).symlink_to(PROGRAM.parent / LIBRARY)
    lines = "".join(blocks_of(page, "sh")).replace("\\\n", "").splitlines()
    lines = [line for line in lines if not any(words in line for words in ELSEWHERE)]
    commands = [
        ["bash", "-c", line.replace("--install build", f"--install '{PROGRAM.parent}'")]
        for line in lines
    ]
    # Those that load a model from the hub have their like in test_record.py.
    snippets = [code for code in blocks_of(page, "python") if not file_name(code)]
    commands += [[sys.executable, "-c", code] for code in snippets if "record(" not in code]
    environment = switchyard.environment | {
        "PATH": f"{switchyard.folder / 'build'}:{os.environ['PATH']}",
        "HOME": str(switchyard.folder),
        "PYTHONPATH": str(CHECKOUT / "python"),
        "SWITCHYARD": str(switchyard.folder / "build/switchyard"),  # for the Python package
        **build_flags(),
    }
    for command in commands:
        done = subprocess.run(
            command,
            cwd=switchyard.folder,
            env=environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, f"{command[-1]}\n{done.stderr}"


@pytest.mark.parametrize(
    "page",
    [*PAGES, CHECKOUT / "CONTRIBUTING.md", *sorted(CHECKOUT.glob("results/*.md"))],
    ids=lambda page: page.name,
)
def test_its_links_lead_somewhere(page):
    for path, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)([^ )]+)\)", page.read_text())
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_tutorials_figures_are_those_that_its_commands_print(switchyard):
    page = CHECKOUT / "docs/tutorial.md"
    save_files(switchyard, page)
    run, sweep, tuned = (
        switchyard(*block.replace("\\\n", "").splitlines()[0].split()[1:]).stdout
        for block in blocks_of(page, "sh")[:3]
    )
    assert_says(run, *blocks_of(page, "text")[0].splitlines())
    rows = re.findall(r"^\| (\S+) \| (\S+%) \| (.+) \| (.+) \|$", page.read_text(), re.M)
    assert len(rows) == 4
    for factor, dropped, step, likely in rows:
        assert re.search(rf"^  {factor}(\.0)? +{dropped} +\S+ +{step} +{likely} ", sweep, re.M)
    assert re.search(r"  MoE layers +(\S+ \S+)", tuned)[1] + ", with no drops" in page.read_text()


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [p.name for p in PAGES[1:] if f"({p.relative_to(CHECKOUT)})" not in readme] == []


def test_the_files_that_a_contributor_is_sent_to_exist():
    paths = re.findall(r"`(\w+/[\w/.-]*)`", (CHECKOUT / "CONTRIBUTING.md").read_text())
    assert "config/declarations.cpp" in paths
    assert [
        p for p in paths if not any((CHECKOUT / root / p).exists() for root in (".", "src"))
    ] == []
