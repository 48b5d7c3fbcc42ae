#!/usr/bin/env bash
# All tests of FlashInfer's and tvm-ffi's adapters, on the installed releases and on older ones.
# Usage: tests/with_flashinfer/run.sh DIR [PYTEST_ARGUMENT...], after tests/run.sh. DIR keeps the downloads.
set -euo pipefail
# shellcheck source=tools/environment.sh
. "$(dirname "$0")/../../tools/environment.sh"
downloads=$(realpath -m "${1:?name a folder for the downloads}")
arguments=("${@:2}")
need_local_venv

# Usage: test_with TEST_FILE REQUIREMENT...
test_with() {
  "$python" -m pip install --quiet --upgrade --no-deps --target "$downloads/$1" "${@:2}"
  PYTHONPATH=$downloads/$1 "$python" -m pytest "$root/tests/tools/$1" "${arguments[@]}"
}

"$python" -m pytest "$root"/tests/tools/test_{flashinfer,tvm_ffi}.py "${arguments[@]}"
test_with test_tvm_ffi.py apache-tvm-ffi==0.1.2
test_with test_flashinfer.py flashinfer-python==0.6.0 apache-tvm-ffi==0.1.6
