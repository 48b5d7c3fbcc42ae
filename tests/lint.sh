#!/usr/bin/env bash
# clang-format, clang-tidy, ruff, mypy and shellcheck. It installs what is missing, and may run beside tests/run.sh.
set -euo pipefail
# shellcheck source=tests/setup.sh
. "$(dirname "$0")/setup.sh"
cd "$root"

files() { git ls-files --cached --others --exclude-standard "$@"; }
tidy() { xargs -r -P "$(nproc)" -I{} clang-tidy-14 --quiet {} -- -std=c++20 -DNDEBUG "$@" 2> >(grep -v ' generated' >&2); }

need_system_packages
files '*.cpp' '*.hpp' '*.h' '*.cu' '*.cuh' | xargs clang-format-14 --dry-run --Werror
files '*.sh' .ci/run | xargs shellcheck -x

# Most of clang-tidy's time goes on the libraries' headers, so the command and its unit tests are checked as one file.
cmake -S . -B build/lint -G Ninja >/dev/null # for the headers that CMake generates
files 'tools/opsbuild/*.cpp' 'tests/unit/*_test.cpp' tests/fuzz/parsers.cpp |
  sed "s|.*|#include \"$root/&\"  // NOLINT(bugprone-suspicious-include)|" >build/lint/command.cpp
# torch's include folder has a fmt of its own, so the command and the ops cannot share their flags.
printf '%s\n' build/lint/command.cpp tests/fuzz/replay.cpp |
  tidy -Itools/opsbuild -Ibuild/lint/tools/opsbuild/generated -DFMT_HEADER_ONLY '-DOPSBUILD_VERSION="0"' \
    '-DOPSBUILD_REQUIRES_PYTHON=""' '-DTEST_DATA="."' &
command=$!

need_uv
need_python_packages
"$python" -m ruff check
"$python" -m ruff format --check
"$python" -m mypy &
mypy=$!

torch=$("$python" -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')
files '*.cpp' ':!tools/opsbuild' ':!tests/unit' ':!tests/fuzz' ':!examples' ':!ops/direct_calls' |
  tidy -I. -Itests/emulator/include -isystem "$torch/include" -isystem "$torch/include/torch/csrc/api/include" -fopenmp \
    -DUSE_CUDA -DTORCH_TARGET_VERSION=0x020a000000000000
files 'examples/*.cpp' 'ops/direct_calls/*.cpp' |
  tidy -isystem "$torch/include" -isystem "$torch/include/torch/csrc/api/include"
wait $mypy
wait $command
echo "The linters pass."
