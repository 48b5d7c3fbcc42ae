"""Runs the kernel tests in a child process, where another instruction set or another build can be chosen."""

import os
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent


def run_kernel_tests(prefix, *options, **environment):
    """Returns pytest's exit status and output."""
    files = sorted(map(str, FOLDER.glob("test_kernel_*.py")))
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *options, *files],
        env={**os.environ, "OPSBUILD_TEST_PREFIX": str(prefix), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return result.returncode, result.stdout
