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


def find_command():
    """`pip install --user` and `--target` put the command on PATH at best, not beside Python."""
    beside_python = shutil.which("opsbuild", path=Path(sys.executable).parent)
    return os.environ.get("OPSBUILD_COMMAND") or beside_python or shutil.which("opsbuild")


def find_sanitizer():
    folders = [Path(nvcc).resolve().parent for nvcc in [shutil.which("nvcc")] if nvcc]
    folders.append(Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda") / "bin")
    return shutil.which("compute-sanitizer", path=os.pathsep.join([*os.get_exec_path(), *map(str, folders)]))


def sanitize():
    sanitizer = find_sanitizer()
    if not sanitizer:
        print("== compute-sanitizer is not installed: skipped", flush=True)
        return []
    failed = []
    for tool in ("memcheck", "racecheck"):
        options = ["--tool", tool, "--error-exitcode", "1", "--kernel-name", "kns=opsbuild"]
        if tool == "memcheck":
            # cudart asks an older driver for functions that it lacks, and each refusal would count as an error.
            options += ["--report-api-errors", "no"]
        command = [sanitizer, *options, *PYTEST, TESTS / "gpu", "-k", "every_kernel"]
        # torch's allocator would hide an overrun inside one of its large blocks.
        failed += stage(f"compute-sanitizer {tool}", command, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    return failed


def run_stages(command, folder):
    prefix = str(folder / "prefix")
    os.environ.update(OPSBUILD_PREFIX=prefix, OPSBUILD_TEST_PREFIX=prefix, OPSBUILD_TEST_DEVICE="cuda")
    target = ["--python", sys.executable, "--prefix", prefix]
    failed = stage("build", [command, "build", "--strict", *target, "--build-dir", folder / "build"])
    if failed:
        return failed
    failed += stage("verify", [command, "verify", *target])
    failed += stage("tests", [*PYTEST, *NUMERICS])
    failed += sanitize()
    for name in ("steps", "inference"):
        failed += stage(f"{name} benchmark", [sys.executable, TESTS / "benchmarks" / f"{name}.py", "--only", "gpu"])
    return failed


def main():
    if not torch.cuda.is_available():
        print(f"skipped: torch {torch.__version__} sees no GPU")
        return
    command = find_command()
    if not command:
        sys.exit(f"error: the opsbuild command was not found\nhint: install its wheel with {sys.executable} -m pip")
    os.environ["OPSBUILD_COMMAND"] = command
    with tempfile.TemporaryDirectory(prefix="opsbuild-gpu-") as folder:
        failed = run_stages(command, Path(folder))
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")
    print(f"passed on {torch.cuda.get_device_name()}")


if __name__ == "__main__":
    main()
