#!/usr/bin/env bash
# Installs what the tests need, installs this checkout into .venv, and runs the unit tests and pytest under CTest.
set -euo pipefail
# shellcheck source=tests/setup.sh
. "$(dirname "$0")/setup.sh"

need_uv
need_python_packages & # downloads while apt and the compiler work
downloads=$!
need_system_packages

# One build makes the wheel, the unit tests and the fuzzer.
wheels=$root/build/wheels
rm -rf "$wheels"
CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)} \
  uv build --wheel --out-dir "$wheels" -C "build-dir=$root/build-wheel" -C cmake.define.OPSBUILD_TESTS=ON "$root"
wait $downloads
uv pip install --quiet --reinstall-package opsbuild "$wheels"/opsbuild-*.whl
"$python" -m compileall -q -f "$root"/.venv/lib/*/site-packages/{opsbuild,_opsbuild_hook.py} "$root/.venv/share/opsbuild/python"

# Built here, so that a failure is told once and not by every test of an op.
OPSBUILD_TEST_PREFIX=$(mktemp -d)
export OPSBUILD_TEST_PREFIX
trap 'rm -rf "$OPSBUILD_TEST_PREFIX"' EXIT
OPSBUILD_PREFIX=$OPSBUILD_TEST_PREFIX "$root/.venv/bin/opsbuild" build --strict --arch 8.0 --build-dir "$root/build/ops"
ctest --test-dir "$root/build-wheel" --verbose
