"""The portable CPU path, cross-compiled, under qemu with a real aarch64 Python and torch."""

import shutil
import sys
from pathlib import Path

from downloads import conda_environment, install, own_wheel

CHECKOUT = Path(__file__).parents[2]


def test_the_kernel_tests_pass(shop):
    root = conda_environment("python=3.12", platform="linux-aarch64")
    packages = root / "lib/python3.12/site-packages"
    for_it = ["--target", packages, "--python-version", "3.12", "--python-platform", "aarch64-manylinux_2_28"]
    install(sys.executable, *for_it, "torch==2.10.0", "numpy", "pytest")
    shutil.unpack_archive(own_wheel(), packages, "zip")
    python = shop.script(
        root / "bin/emulated", f'exec qemu-aarch64 -L /usr/aarch64-linux-gnu -0 "$0" {root}/bin/python3 "$@"'
    )

    shop.environment["G_SLICE"] = "always-malloc"  # or qemu 7 may deadlock in a forked child
    shop.build("--python", python, "--strict", env={"CXX": "aarch64-linux-gnu-g++"}).succeeded()
    assert "AArch64" in shop.execute(["readelf", "-h", shop.prefix / "lib/libopsbuild_utils.so.1"]).stdout
    tests = sorted((CHECKOUT / "tests/ops").glob("test_kernel_*.py"))
    variables = {"OPSBUILD_TEST_PREFIX": shop.prefix, "OPSBUILD_COMMAND": shop.command}
    result = shop.execute([python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests], variables, timeout_s=3600)
    assert result.status == 0, result.stdout
    print(result.stdout.splitlines()[-1])
