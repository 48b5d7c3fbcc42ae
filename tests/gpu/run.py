"""Builds the bundled ops for this machine's GPU, tests them on it and times them.

    python tests/gpu/run.py [STAGE...]

Needs opsbuild, pytest and pytest-xdist installed in the Python that runs it, a CUDA build of torch, and nvcc. Needs no
network. The ops are kept in build/gpu, so a later run compiles only what has changed.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
PREFIX = TESTS.parent / "build/gpu"
TARGET = ["--python", sys.executable, "--prefix", PREFIX]
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
# Each worker takes some of the GPU's memory, and the tests in test_on_gpu.py need most of it.
WORKERS = ["-n", "auto", "--maxprocesses", "4", "--dist", "worksteal"]
KERNEL_TESTS = sorted(TESTS.glob("ops/test_kernel_*.py"))


def step(title, command, **environment):
    """Returns the titles of the steps that failed: this one, or none."""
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


def verify():
    return step("verify", [find_command(), "verify", *TARGET])


def test():
    failed = step("op tests", [*PYTEST, *WORKERS, "-m", "not slow", TESTS / "ops"])
    failed += step("verdicts", [*PYTEST, *WORKERS, TESTS / "gpu/test_verdicts.py"])
    return failed + step("GPU tests", [*PYTEST, TESTS / "gpu/test_on_gpu.py"])


def older():
    """Runs the code that older GPUs get, which this one's driver compiles from their PTX."""
    import torch

    failed = []
    for major, minor in (each for each in [(7, 5), (8, 0)] if each < torch.cuda.get_device_capability()):
        arch = f"{major}.{minor}"
        prefix = f"{PREFIX}-{arch}"
        build = [find_command(), "build", "--strict", "--arch", arch, "--python", sys.executable, "--prefix", prefix]
        tests = [*PYTEST, *WORKERS, *KERNEL_TESTS]
        failed += step(f"build for {arch}", build) or step(f"kernels for {arch}", tests, OPSBUILD_TEST_PREFIX=prefix)
    return failed


def sanitize():
    sanitizer = find_sanitizer()
    if not sanitizer:
        print("== compute-sanitizer is not installed: skipped", flush=True)
        return []
    failed = []
    for tool in ("memcheck", "racecheck", "synccheck"):
        options = ["--tool", tool, "--error-exitcode", "1", "--kernel-name", "kns=opsbuild"]
        if tool == "memcheck":
            # cudart asks an older driver for functions that it lacks, and each refusal would count as an error.
            options += ["--report-api-errors", "no"]
        tests = (
            [*WORKERS, *KERNEL_TESTS] if tool == "memcheck" else [TESTS / "gpu/test_on_gpu.py", "-k", "every_kernel"]
        )
        command = [sanitizer, *options, "--target-processes", "all", *PYTEST, *tests]
        # torch's allocator would hide an overrun inside one of its large blocks.
        failed += step(f"compute-sanitizer {tool}", command, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    return failed


def benchmark():
    failed = []
    for name in ("steps", "inference"):
        failed += step(f"{name} benchmark", [sys.executable, TESTS / "benchmarks" / f"{name}.py", "--only", "gpu"])
    return failed


def deepspeed():
    return step("DeepSpeed's jobs", [*PYTEST, TESTS / "with_deepspeed/test_gpu_jobs.py"])


def recorded():
    return step("recorded jobs", [*PYTEST, "-n", "4", TESTS / "gpu/test_recorded_jobs.py"])


STAGES = {stage.__name__: stage for stage in (verify, test, older, sanitize, benchmark, deepspeed, recorded)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"any of {', '.join(STAGES)} (default: all)")
    chosen = parser.parse_args().stages or list(STAGES)
    for name in chosen:
        if name not in STAGES:
            parser.error(f"`{name}` is not one of {', '.join(STAGES)}")

    import torch

    if not torch.cuda.is_available():
        print(f"skipped: torch {torch.__version__} sees no GPU")
        return
    command = find_command()
    if not command:
        sys.exit(f"error: the opsbuild command was not found\nhint: install its wheel with {sys.executable} -m pip")
    os.environ.update(OPSBUILD_COMMAND=command, OPSBUILD_TEST_DEVICE="cuda")
    os.environ.update(OPSBUILD_PREFIX=str(PREFIX), OPSBUILD_TEST_PREFIX=str(PREFIX))
    failed = step("build", [command, "build", "--strict", *TARGET])
    if not failed:
        failed = [title for name in chosen for title in STAGES[name]()]
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")
    print(f"passed on {torch.cuda.get_device_name()}")


if __name__ == "__main__":
    main()
