"""What all suites share: the command under test, and a prefix with the bundled ops."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest

# torch imports numpy, whose idle threads would spin for a tenth of a second in each program that tests start.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def command():
    """The installed command, or the one that OPSBUILD_COMMAND names."""
    path = Path(os.environ.get("OPSBUILD_COMMAND") or Path(sys.executable).with_name("opsbuild"))
    assert path.is_file(), f"{path} is missing; run tests/run.sh"
    return path.absolute()


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """`made_once(name, make)` returns a folder for all of pytest's workers. One of them has called `make` with it."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def folder_for(name, make=None):
        folder, done = shared / name, shared / f"{name}.done"
        with open(shared / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            folder.mkdir(exist_ok=True)
            if make and not done.exists():
                make(folder)
                done.touch()
        return folder

    return folder_for


@pytest.fixture(scope="session")
def bundled_prefix(command, made_once):
    """All bundled ops, where `opsbuild.load` finds them. OPSBUILD_TEST_PREFIX names a prefix that is already built."""

    def build(prefix):
        argv = [command, "build", "--python", sys.executable, "--prefix", prefix, "--arch", "8.0", "--strict"]
        result = subprocess.run(argv, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr

    os.environ["OPSBUILD_PREFIX"] = os.environ.get("OPSBUILD_TEST_PREFIX") or str(made_once("bundled", build))
    return Path(os.environ["OPSBUILD_PREFIX"])
