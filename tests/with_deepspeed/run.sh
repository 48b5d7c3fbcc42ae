#!/usr/bin/env bash
# The slow cases with DeepSpeed: its launcher, the Hugging Face Trainer, async_io, and two old releases, each with a
# torch of its time. Usage: tests/with_deepspeed/run.sh DIR [PYTEST_ARGUMENT...], after tests/run.sh.
# DIR keeps the old releases' environments, about 10 GB. They need Python 3.11 or older.
set -euo pipefail
# shellcheck source=tools/environment.sh
. "$(dirname "$0")/../../tools/environment.sh"
mkdir -p "${1:?name a folder for the downloads}"
OLD_DEEPSPEEDS=$(realpath "$1")
export OLD_DEEPSPEEDS

need_packages libaio-dev
need_local_python
"$python" -m pip install --quiet accelerate
for pair in 0.9.1:2.0.1 0.12.6:2.1.2; do
  environment=$OLD_DEEPSPEEDS/${pair%:*}
  if ! "$environment/bin/python" -m pip show deepspeed &>/dev/null; then
    python3 -m venv "$environment"
    "$environment/bin/pip" install --quiet "torch==${pair#*:}" 'numpy<2' 'setuptools<70' wheel
    env -u CUDA_HOME "$environment/bin/pip" install --quiet --no-build-isolation "deepspeed==${pair%:*}" 'pydantic<2' 'numpy<2'
  fi
  "$environment/bin/pip" install --quiet --force-reinstall --no-deps "$(own_wheel)"
done
"$python" -m pytest "$root/tests/with_deepspeed" "${@:2}"
