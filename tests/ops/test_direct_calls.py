"""With the op `direct_calls`, a call that needs no gradient runs no Python, and gradients stay as they are."""

import os
import subprocess
import sys
from pathlib import Path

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


def test_only_a_call_that_needs_a_gradient_runs_python(command, bundled_prefix, tmp_path):
    def run(prefix, *argv):
        variables = {**os.environ, "OPSBUILD_PREFIX": prefix, "OPSBUILD_TEST_PREFIX": prefix}
        result = subprocess.run(argv, env=variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.splitlines()

    run(str(tmp_path), command, "build", "direct_calls", "--python", sys.executable, "--build-dir", tmp_path / "build")
    both = f"{tmp_path}:{bundled_prefix}"
    assert run(both, sys.executable, "-c", PYTHON_FRAMES) == ["False False", "False False", "True True"]
    tests = [Path(__file__).with_name("test_autograd.py"), "-k", "not step and not norm and not gelu", "-m", "not slow"]
    run(both, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests)
