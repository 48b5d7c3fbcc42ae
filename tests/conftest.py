"""What all suites share: the command under test, and a prefix with the bundled ops."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def command():
    """The installed command, or the one that OPSBUILD_COMMAND names."""
    path = Path(os.environ.get("OPSBUILD_COMMAND") or Path(sys.executable).with_name("opsbuild"))
    assert path.is_file(), f"{path} is missing; run tests/run.sh"
    return path.absolute()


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
