"""Builds for DeepSpeed's CPU accelerator, and runs jobs the way a locked-down node would."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from servers import free_port
from workshop import Result, Workshop

DEEPSPEED = Path(find_spec("deepspeed").origin).parent
TRAINING = Path(__file__).with_name("zero_training.py")
OBJECTS = Path(__file__).parents[2] / "build/ops"  # shared with tests/run.sh, so that nothing is compiled twice


def build_once(command, made_once, name, *arguments):
    """One prefix for all of pytest's workers."""

    def build(folder):
        words = ["build", "--from", "deepspeed", "--build-dir", OBJECTS, "--arch", "8.0", *arguments]
        Workshop(command, folder, real_torch=True).run(*words, env={"DS_ACCELERATOR": "cpu"}).succeeded()

    return made_once(name, build) / "prefix"


@contextlib.contextmanager
def bare_node(prefix):
    """Yields the words that start Python as a user who may write nothing but a temporary folder, and an environment
    with no HOME and an empty PATH. DeepSpeed needs that folder for torch's and triton's caches."""
    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o777)
        variables = {
            **dict.fromkeys(["PATH", "TMPDIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"], scratch),
            **{name: os.environ[name] for name in ["PYTHONPATH"] if name in os.environ},
            "OPSBUILD_PREFIX": str(prefix),
            "OPSBUILD_NO_JIT": "1",
            "CUDA_VISIBLE_DEVICES": "",
            "GLOO_SOCKET_IFNAME": "lo",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free_port()),
            "OMP_NUM_THREADS": "1",
        }
        # Python itself may lie in root's home, so the user keeps the right to read.
        reader = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        as_nobody = [shutil.which("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups", *reader]
        yield [*(as_nobody if os.geteuid() == 0 else []), sys.executable], variables


def run(argv, variables):
    done = subprocess.run(argv, env=variables, cwd=variables["TMPDIR"], capture_output=True, text=True, timeout=900)
    return Result(done.returncode, done.stdout, done.stderr)


def run_on_bare_node(prefix, *arguments, **more_variables):
    with bare_node(prefix) as (python, variables):
        return run([*python, *arguments], {**variables, **more_variables})


def train_on_two_ranks(prefix, stages, served):
    with bare_node(prefix) as (python, variables), ThreadPoolExecutor() as pool:
        job = {**variables, "WORLD_SIZE": "2", "LOCAL_SIZE": "2"}
        ranks = [{**job, "RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
        results = list(pool.map(lambda rank: run([*python, TRAINING, *map(str, stages)], rank), ranks))
    for result in results:
        result.succeeded(*(f"opsbuild: deepspeed.{op} is served from {prefix}" for op in served))
        assert all(f"stage {stage} matches AdamW" in result.stdout for stage in stages)
