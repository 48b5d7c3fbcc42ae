#!/usr/bin/env bash
# The slow cases with DeepSpeed: its launcher, the Hugging Face Trainer, async_io, all of its CUDA ops, and two old
# releases, each with a torch of its time. Usage: tests/with_deepspeed/run.sh DIR [PYTEST_ARGUMENT...], after
# tests/run.sh. DIR keeps the downloads, about 10 GB, and the CUDA ops' objects.
set -euo pipefail
# shellcheck source=tools/environment.sh
. "$(dirname "$0")/../../tools/environment.sh"
use_downloads "${1:?name a folder for the downloads}"

need_packages libaio-dev
"$python" -m pip install --quiet accelerate
"$python" -m pytest "$root/tests/with_deepspeed" "${@:2}"
