"""Clusters build with -march for their own processor, which need not be the one that tests."""

import os
import platform
import subprocess

import pytest
from harness import CHECKOUT


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Sapphire Rapids is an x86 processor")
@pytest.mark.parametrize("source", ["kernels/cpu/vector_code.cpp", "benchmarks/peak.cpp"])
def test_vector_code_compiles_for_sapphire_rapids(source):
    flags = ["-std=c++20", "-march=sapphirerapids", "-fsyntax-only", "-I."]
    command = [os.environ.get("CXX", "c++"), *flags, source]
    compiled = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=False)
    assert compiled.returncode == 0, compiled.stderr
