#!/usr/bin/env bash
# All tests of Triton and torch.compile, with Liger's kernels, on the newest releases and on 3.6.0 with torch 2.11.
# Usage: tests/with_triton/run.sh DIR [PYTEST_ARGUMENT...], after tests/run.sh. DIR keeps the downloads, about 7 GB.
set -euo pipefail
# shellcheck source=tools/environment.sh
. "$(dirname "$0")/../../tools/environment.sh"
use_downloads "${1:?name a folder for the downloads}"

old=$OPSBUILD_TEST_DOWNLOADS/triton-3.6.0
"$python" -m uv venv --quiet --allow-existing --python "$python" "$old"
"$python" -m uv pip install --quiet --python "$old" --reinstall-package opsbuild torch==2.11.0 triton==3.6.0 numpy pytest \
  transformers "$OPSBUILD_TEST_DOWNLOADS"/opsbuild-*.whl
for each in "$python" "$old/bin/python"; do
  "$python" -m uv pip install --quiet --python "$each" --no-deps liger-kernel==0.8.7
  "$each" -m pytest "$root"/tests/tools/test_{triton,inductor}*.py "${@:2}"
done
