"""Builds the bundled ops for this machine's GPU, tests them on it and times them.

    python tests/gpu/run.py

Needs opsbuild and pytest installed in the Python that runs it, a CUDA build of torch, and nvcc. Needs no network.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

TESTS = Path(__file__).resolve().parents[1]
COMMAND = Path(sys.executable).with_name("opsbuild")
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
# The instruction-set tests concern only the CPU, and take minutes.
NUMERICS = [TESTS / "gpu", TESTS / "ops", "--ignore", TESTS / "ops" / "test_instruction_sets.py"]


def stage(title, command, **environment):
    """Returns the titles of the stages that failed: this one, or none."""
    print(f"== {title}", flush=True)
    start = time.monotonic()
    status = subprocess.run(command, env={**os.environ, **environment}).returncode
    print(f"== {title}: {'FAILED' if status else 'passed'} in {time.monotonic() - start:.0f} s", flush=True)
    return [title] if status else []


def sanitize():
    nvcc = shutil.which("nvcc")
    beside_nvcc = nvcc and shutil.which("compute-sanitizer", path=Path(nvcc).resolve().parent)
    sanitizer = shutil.which("compute-sanitizer") or beside_nvcc
    if not sanitizer:
        print("== compute-sanitizer is not installed: skipped", flush=True)
        return []
    failed = []
    for tool in ("memcheck", "racecheck"):
        options = ["--tool", tool, "--error-exitcode", "1", "--kernel-name", "kns=opsbuild"]
        command = [sanitizer, *options, *PYTEST, TESTS / "gpu", "-k", "every_kernel"]
        # torch's allocator would hide an overrun inside one of its large blocks.
        failed += stage(f"compute-sanitizer {tool}", command, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    return failed


def run_stages(folder):
    prefix = str(folder / "prefix")
    os.environ.update(OPSBUILD_PREFIX=prefix, OPSBUILD_TEST_PREFIX=prefix, OPSBUILD_TEST_DEVICE="cuda")
    failed = stage("build", [COMMAND, "build", "--strict", "--prefix", prefix, "--build-dir", folder / "build"])
    if failed:
        return failed
    failed += stage("tests", [*PYTEST, *NUMERICS])
    failed += sanitize()
    return failed + stage("benchmark", [sys.executable, TESTS / "benchmarks" / "steps.py", "--only", "gpu"])


def main():
    if not torch.cuda.is_available():
        print(f"skipped: torch {torch.__version__} sees no GPU")
        return
    if not COMMAND.exists():
        sys.exit(f"error: {COMMAND} does not exist\nhint: install opsbuild's wheel with {sys.executable} -m pip")
    with tempfile.TemporaryDirectory(prefix="opsbuild-gpu-") as folder:
        failed = run_stages(Path(folder))
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")
    print(f"passed on {torch.cuda.get_device_name()}")


if __name__ == "__main__":
    main()
