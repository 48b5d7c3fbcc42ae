"""What all suites share: the command under test, and a prefix with the bundled ops."""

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
def shared_folder(tmp_path_factory):
    """A temporary folder that all of pytest's workers see."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session")
def bundled_prefix(command, tmp_path_factory):
    """All bundled ops, where `opsbuild.load` finds them. OPSBUILD_TEST_PREFIX names a prefix that is already built."""
    prefix = os.environ.get("OPSBUILD_TEST_PREFIX")
    if not prefix:
        prefix = str(tmp_path_factory.mktemp("bundled"))
        build = [command, "build", "--python", sys.executable, "--prefix", prefix, "--arch", "8.0", "--strict"]
        result = subprocess.run(build, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
    os.environ["OPSBUILD_PREFIX"] = prefix
    return Path(prefix)
