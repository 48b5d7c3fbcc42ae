"""After a plain build, a call that needs no gradient runs no Python. Without `direct_calls`, only its speed differs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from workshop import Workshop

PYTHON_FRAMES = """
import sys, torch, opsbuild
rms_norm, x = opsbuild.load("transformer_inference").rms_norm, torch.ones(4)
weight = torch.ones(4, requires_grad=True)
for mode, given in [(torch.no_grad, weight), (torch.enable_grad, x), (torch.enable_grad, weight)]:
    files = set()
    with mode():
        sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
        result = rms_norm(x, given, 0.0)
        sys.setprofile(None)
    print(any(file.endswith("tracing.py") for file in files), result.requires_grad)
"""


def run_python(prefix, *argv):
    variables = {**os.environ, "OPSBUILD_PREFIX": str(prefix), "OPSBUILD_TEST_PREFIX": str(prefix)}
    alone = Workshop(None, prefix).without_default_prefix()
    result = subprocess.run([*alone, sys.executable, *argv], env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.splitlines()


@pytest.fixture
def prefix_of_another_torch(bundled_prefix, tmp_path):
    prefix = shutil.copytree(bundled_prefix, tmp_path / "prefix", symlinks=True)
    for file in prefix.glob("records/direct_calls/*.json"):
        record = json.loads(file.read_text())
        record["needs"]["torch"] = "1.13.0"
        file.write_text(json.dumps(record))
    return prefix


def test_only_a_call_that_needs_a_gradient_runs_python(bundled_prefix):
    assert run_python(bundled_prefix, "-c", PYTHON_FRAMES) == ["False False", "False False", "True True"]


def test_with_another_torch_python_decides(prefix_of_another_torch):
    printed = run_python(prefix_of_another_torch, "-c", PYTHON_FRAMES)
    assert printed == ["True False", "True False", "True True"]
    tests = [Path(__file__).with_name("test_autograd.py"), "-k", "not step and not norm and not gelu", "-m", "not slow"]
    run_python(prefix_of_another_torch, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests)
