"""The kernels on each instruction set, on older CPUs, and through the check scripts."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from kernel_suite import run_kernel_tests

LEVELS = ["baseline", "avx2", "avx512"]
CHECK_SCRIPTS = sorted(map(str, (Path(__file__).parents[2] / "ops").glob("*/check_*.py")))
PRINT_ISA = "import opsbuild; print(opsbuild.load('utils').cpu_isa())"
RUN_CHECKS = f"import runpy\nfor script in {CHECK_SCRIPTS}: runpy.run_path(script, run_name='__main__')"


def python(code, isa, launcher=()):
    environment = {**os.environ, "OPSBUILD_CPU_ISA": isa}
    return subprocess.run([*launcher, sys.executable, "-c", code], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("isa", LEVELS[:-1])
def test_kernels_on_a_lower_instruction_set(ops, bundled_prefix, isa):
    if LEVELS.index(isa) >= LEVELS.index(ops.cpu_isa()):
        pytest.skip(f"the other tests already run on {ops.cpu_isa()}")
    assert python(PRINT_ISA, f" {isa.upper()}\t").stdout == f"{isa}\n"
    status, output = run_kernel_tests(bundled_prefix, OPSBUILD_CPU_ISA=isa)
    assert status == 0, output


def test_an_unknown_instruction_set_fails_a_check_and_is_named(bundled_prefix):
    result = python(RUN_CHECKS, "sse9")
    assert result.returncode == 1
    assert "OPSBUILD_CPU_ISA is 'sse9'; set it to avx512, avx2 or baseline" in result.stderr.splitlines()[-1]


def test_a_check_fails_on_a_difference(bundled_prefix):
    result = python(f"from opsbuild import reference\nreference.rotary = lambda x, *_: x\n{RUN_CHECKS}", "")
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(
        "transformer_inference fails on cpu in torch.float32: rotary[0, 0, 0] is"
    )


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64")
@pytest.mark.parametrize(("cpu", "isa"), [("Nehalem", "baseline"), ("Haswell", "avx2")])
@pytest.mark.slow
def test_checks_pass_on_an_emulated_older_cpu(bundled_prefix, monkeypatch, cpu, isa):
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)  # it would make numpy use the real CPU's instructions
    result = python(f"{RUN_CHECKS}\n{PRINT_ISA}", "avx512", launcher=["qemu-x86_64", "-cpu", cpu])
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("matches its formulas on cpu") == len(CHECK_SCRIPTS)
    assert result.stdout.splitlines()[-1] == isa
