#!/usr/bin/env bash
# Builds and verifies the bundled ops with each real toolkit and host compiler, then loads one stable build in each
# torch. Usage: tests/toolkits.sh DIR, after tests/run.sh. DIR keeps the downloads. Needs micromamba.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${1:?name a folder for the downloads}"
cd "$1"
unset CUDA_HOME CXX
opsbuild=${OPSBUILD_COMMAND:-$root/.venv/bin/opsbuild}
newest=$root/.venv/bin/python
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

for major in 12 13; do
  [ -d cuda$major ] || micromamba create -q -y -p "$PWD/cuda$major" -c conda-forge "cuda-nvcc=$major"
done
if [ ! -d torch210 ]; then # for CUDA 12.8, and the first with the stable ABI
  python3 -m venv torch210
  torch210/bin/pip install --quiet torch==2.10.0 numpy
fi

failed=0
# try NAME PYTHON CXX [OPTION...]
try() {
  local site=(--python "$2" --prefix "$scratch/$1")
  if CXX=$3 "$opsbuild" build "${site[@]}" --build-dir "$scratch/objects" --arch 9.0 --strict "${@:4}" &>"$1.log" &&
    "$opsbuild" verify "${site[@]}" &>>"$1.log"; then
    echo "ok      $1: $(grep -E '^(torch version|c\+\+ compiler|nvcc version)' "$1.log" | sed 's/.*\.\. //' | xargs)"
  else
    echo "FAILED  $1: see $PWD/$1.log"
    failed=1
  fi
}

for cxx in g++ clang++; do
  try "wheels-$cxx" "$newest" $cxx
  [ ! -d /usr/local/cuda ] || try "system-$cxx" "$newest" $cxx --cuda-home /usr/local/cuda
  try "conda13-$cxx" "$newest" $cxx --cuda-home cuda13
  try "conda12-$cxx" torch210/bin/python $cxx --cuda-home cuda12
done

"$opsbuild" build --no-cuda --python "$newest" --prefix "$scratch/stable" --build-dir "$scratch/objects" &>stable.log
"$opsbuild" verify --python torch210/bin/python --prefix "$scratch/stable"
exit $failed
