# shellcheck shell=bash
# What run.sh and lint.sh install. The two may run at once: one then does each step, and the other waits for it.

# shellcheck source=tools/environment.sh
. "$(dirname "${BASH_SOURCE[0]}")/../tools/environment.sh"
python=$root/.venv/bin/python
mkdir -p "$root/build"

# Usage: one_at_a_time LOCK COMMAND...
one_at_a_time() {
  (
    flock 9
    "${@:2}" 9>&-
  ) 9>"$root/build/$1.lock"
}

# uv installs much faster than pip, but does not read pip's settings.
uv() {
  local index=${UV_DEFAULT_INDEX:-${PIP_INDEX_URL:-$("$python" -m pip config get global.index-url 2>/dev/null || true)}}
  env ${index:+"UV_DEFAULT_INDEX=$index"} "$root/.venv/bin/uv" "$@" --python "$python"
}

install_system_packages() {
  need_packages "${build_packages[@]}" catch2 librapidcheck-dev libboost-context-dev clang qemu-user \
    g++-aarch64-linux-gnu ccache procps mount clangd libomp-dev zsh fish libaio-dev \
    clang-format-14 clang-tidy-14 libomp-14-dev shellcheck
}

install_uv() {
  [ ! -x "$root/.venv/bin/uv" ] || return 0
  python3 -c 'import ensurepip' 2>/dev/null || need_system_packages
  need_local_venv
  "$python" -m pip install --quiet uv
}

install_python_packages() {
  has_torch "$python" || uv pip install --quiet torch numpy
  choose_toolkit
  # uv does not see a torch that is borrowed from the system, and would install a second one.
  echo torch >"$root/build/excludes.txt"
  uv pip install --quiet --excludes "$root/build/excludes.txt" -r "$root/pyproject.toml" --extra test "${toolkit[@]}" \
    ruff==0.17.8 mypy==2.5.0
  # Its dependencies are gigabytes. The extra has the few that its import and its compiles with nvcc need.
  uv pip install --quiet --no-deps flashinfer-python
  # With PYTHONDONTWRITEBYTECODE set, every program of every test would compile what it imports. The folders that are
  # left out are large and little used. Some packages carry files for other Pythons, which do not compile.
  "$python" -W ignore -m compileall -qq -j0 -x '/(tests|flashinfer|transformers/models|mypyc?|onnx|testing/_internal)/' \
    "$root"/.venv/lib/*/site-packages || true
  env -u PYTHONDONTWRITEBYTECODE FLASHINFER_WORKSPACE_BASE="$root/build" "$python" -c 'import flashinfer' || true
}

need_system_packages() { one_at_a_time system install_system_packages; }
need_uv() { one_at_a_time uv install_uv; }
need_python_packages() { one_at_a_time python install_python_packages; }
