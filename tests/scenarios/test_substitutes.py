"""The hook starts with Python, so the adapters' cases need a Python of their own."""

import sys
from pathlib import Path


def test_the_adapters(shop, substitute_prefix, deepspeed_prefix):
    cases = Path(__file__).with_name("deepspeed_adapter_cases.py")
    variables = {"OPSBUILD_PREFIX": substitute_prefix, "PREFIX_WITH_DEEPSPEEDS_OWN": deepspeed_prefix}
    argv = [sys.executable, "-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", cases]
    result = shop.execute(argv, {**variables, "DS_ACCELERATOR": "cpu", "OPSBUILD_NO_JIT": "1"})
    assert result.status == 0, result.stdout
