"""What the benchmarks share: running the program, and writing its inputs."""

import argparse
import ctypes
import json
import platform
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

DEVICE = 'device = {compute = "312 TFLOP/s", memory = "80 GiB", memory_bandwidth = "2 TB/s"}\n'
TWO_RANKS = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "--mca", "pml", "ob1", "-n", "2"]


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--program", type=lambda p: Path(p).resolve(), default="build/switchyard")
    return parser


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def json_of(*command: object) -> Any:
    return json.loads(output_of(*command, "--json"))


def write_topology(path: Path, *tiers: str) -> Path:
    """Each tier is the inside of a TOML inline table."""
    path.write_text(DEVICE + "tier = [" + ", ".join(f"{{{tier}}}" for tier in tiers) + "]\n")
    return path


def write_experiment(path: Path, settings: dict[str, object]) -> Path:
    path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
    return path


def processor() -> str:
    """Its name, and which of the instruction sets that matter here it has."""
    facts = dict(re.findall(r"^(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M))
    sets = ("avx2", "avx512f", "avx512_bf16", "amx_bf16")
    own = [name for name in sets if name in facts.get("flags", "").split()]
    return f"{facts.get('model name', platform.machine())} ({', '.join(own)})"


def keep_freed_memory() -> None:
    """Spares PyTorch the page faults of fresh gradients each step, which switchyard never pays."""
    trim_threshold, mmap_max = -1, -4  # glibc's names for mallopt's parameters
    libc = ctypes.CDLL(None)
    libc.mallopt(mmap_max, 0)
    libc.mallopt(trim_threshold, -1)


def markdown(heading: Sequence[object], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    yield f"| {' | '.join(map(str, heading))} |\n{'|---' * len(heading)}|\n"
    for row in rows:
        yield f"| {' | '.join(map(str, row))} |\n"


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A row at a time."""
    for line in markdown(heading, rows):
        print(line, end="", flush=True)
    print()
