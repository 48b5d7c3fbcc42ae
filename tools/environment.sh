# shellcheck shell=bash
# Sourced by the scripts that set a Debian or Ubuntu machine up. Each function does nothing where nothing is missing.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Packages that this release does not have are passed over: the build then fetches or names what it lacks.
need_packages() {
  command -v apt-get >/dev/null || return 0
  local name missing=() known=() as_root=()
  for name in "$@"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null)" = installed ] || missing+=("$name")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  for name in "${missing[@]}"; do
    if apt-cache show "$name" 2>/dev/null | grep '^Package:' >/dev/null; then known+=("$name"); fi
  done
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${known[@]}"
}

build_packages=(g++ cmake ninja-build git ca-certificates python3 python3-dev python3-venv
  libcli11-dev libtomlplusplus-dev libfmt-dev nlohmann-json3-dev libxxhash-dev zlib1g-dev)

need_build_packages() {
  need_packages "${build_packages[@]}"
}

has_torch() {
  "$1" -c 'import importlib.util, sys; sys.exit(importlib.util.find_spec("torch") is None)' 2>/dev/null
}

# Sets `python` to the one in .venv, which borrows the system's torch if there is one.
need_local_venv() {
  python=$root/.venv/bin/python
  if [ ! -x "$python" ]; then
    local borrow=()
    if has_torch python3; then borrow=(--system-site-packages); fi
    python3 -m venv "${borrow[@]}" "$root/.venv"
  fi
}

need_local_python() {
  need_local_venv
  has_torch "$python" || "$python" -m pip install torch numpy
}

# Sets `toolkit` to the requirement for NVIDIA's compiler, or to none where that has no wheels for torch's CUDA.
choose_toolkit() {
  local cuda
  toolkit=()
  cuda=$("$python" -W ignore -c 'import torch; print(torch.version.cuda or "0")')
  if [ "${cuda%%.*}" -ge 13 ]; then toolkit=("cuda-toolkit[nvcc,crt,nvvm,cccl,cudart,curand,profiler]==$cuda.*"); fi
}

# Installs the checkout with the given extras, and NVIDIA's compiler.
install_opsbuild() {
  local extras=$1
  shift
  choose_toolkit
  CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)} \
    "$python" -m pip install --quiet "$root$extras" "${toolkit[@]}" "$@"
}

# For the slow suites: tests/scenarios/downloads.py keeps environments in that folder, and gives them this wheel.
use_downloads() {
  mkdir -p "$1"
  OPSBUILD_TEST_DOWNLOADS=$(realpath "$1")
  export OPSBUILD_TEST_DOWNLOADS
  need_local_python
  "$python" -m pip install --quiet uv
  rm -f "$OPSBUILD_TEST_DOWNLOADS"/opsbuild-*.whl
  "$python" -m pip wheel --quiet --no-deps --wheel-dir "$OPSBUILD_TEST_DOWNLOADS" "$root"
}
