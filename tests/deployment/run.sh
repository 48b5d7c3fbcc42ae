#!/usr/bin/env bash
# The slow cases of installing and deploying: every way to install, real torch versions and CUDA toolkits, aarch64,
# the Dockerfile's steps, shared caches and distcc. Usage: tests/deployment/run.sh DIR [PYTEST_ARGUMENT...], after
# tests/run.sh. DIR keeps the downloads, about 25 GB. Needs micromamba.
set -euo pipefail
# shellcheck source=tools/environment.sh
. "$(dirname "$0")/../../tools/environment.sh"
use_downloads "${1:?name a folder for the downloads}"

need_packages ccache distcc redis-server qemu-user g++-aarch64-linux-gnu
"$python" -m pip install --quiet build pipx
"$python" -m pytest "$root/tests/deployment" "${@:2}"
