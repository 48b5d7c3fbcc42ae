#!/usr/bin/env bash
# clang-format, clang-tidy, ruff, mypy and shellcheck. Run tests/run.sh once first: it installs what they read.
set -euo pipefail
# shellcheck source=tools/environment.sh
. "$(dirname "$0")/../tools/environment.sh"
cd "$root"

need_packages clang-format-14 clang-tidy-14 libomp-14-dev shellcheck
need_local_python
"$python" -m pip install --quiet ruff==0.17.8 mypy==2.5.0
files() { git ls-files --cached --others --exclude-standard "$@"; }

files '*.cpp' '*.hpp' '*.h' '*.cu' '*.cuh' | xargs clang-format-14 --dry-run --Werror
"$python" -m ruff check
"$python" -m ruff format --check
files '*.sh' .ci/run | xargs shellcheck -x
"$python" -m mypy &
mypy=$!

# Most of clang-tidy's time goes on the libraries' headers, so the command and its unit tests are checked as one file.
mkdir -p build/lint
files 'tools/opsbuild/*.cpp' 'tests/unit/*_test.cpp' 'tests/fuzz/*.cpp' |
  sed "s|.*|#include \"$root/&\"  // NOLINT(bugprone-suspicious-include)|" >build/lint/command.cpp
tidy() { xargs -r -P "$(nproc)" -I{} clang-tidy-14 --quiet {} -- -std=c++20 -DNDEBUG "$@" 2> >(grep -v ' generated' >&2); }
# torch's include folder has a fmt of its own, so the command and the ops cannot share their flags.
torch=$("$python" -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')
echo build/lint/command.cpp | tidy -Itools/opsbuild -DFMT_HEADER_ONLY '-DOPSBUILD_VERSION="0"' \
  '-DOPSBUILD_REQUIRES_PYTHON=""' '-DTEST_DATA="."' &
command=$!
files '*.cpp' ':!tools/opsbuild' ':!tests/unit' ':!tests/fuzz' ':!examples' ':!ops/direct_calls' |
  tidy -I. -Itests/emulator/include -isystem "$torch/include" -isystem "$torch/include/torch/csrc/api/include" -fopenmp \
    -DUSE_CUDA -DTORCH_TARGET_VERSION=0x020a000000000000
files 'examples/*.cpp' 'ops/direct_calls/*.cpp' |
  tidy -isystem "$torch/include" -isystem "$torch/include/torch/csrc/api/include"
wait $mypy
wait $command
echo "The linters pass."
