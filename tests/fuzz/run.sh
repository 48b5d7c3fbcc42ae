#!/usr/bin/env bash
# Fuzzes our parsers under ASan and UBSan. Usage: tests/fuzz/run.sh [SECONDS_EACH [TARGET...]]
# Needs clang and its runtime (libclang-rt-dev). The corpus, and any input that crashes, stay in build/fuzz.
# It needs the packages that tests/run.sh installs, too. FUZZER names a program that is already built.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
seconds=${1:-60}
targets=("${@:2}")
mapfile -t known < <(grep -oP '^void fuzz_\K\w+(?=\(std::string_view)' "$root/tests/fuzz/parsers.cpp")
[ ${#targets[@]} -gt 0 ] || targets=("${known[@]}")
mkdir -p "$root/build/fuzz"
cd "$root/build/fuzz"
mkdir -p project "${known[@]}"

if [ -z "${FUZZER:-}" ]; then
  # A release build has NDEBUG as the product does, so that toml++ makes the same assumptions here.
  cmake -S "$root" -B cmake -G Ninja --log-level=WARNING -DOPSBUILD_TESTS=ON \
    -DCMAKE_CXX_COMPILER=clang++ -DOPSBUILD_FUZZER_MAIN=-fsanitize=fuzzer \
    -DCMAKE_CXX_FLAGS="-gline-tables-only -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all"
  cmake --build cmake --target fuzzer
  FUZZER=$PWD/cmake/tests/fuzzer
fi

echo '#include <stdexcept>
int g(); void f() { if (g()) throw std::runtime_error(""); }' >project/a.cpp
for style in gnu sysv; do
  c++ -shared -fPIC -s project/a.cpp -o elf/$style -Wl,--hash-style=$style,-soname,liba.so,-rpath,/lib,-z,noseparate-code
done
echo '__global__ void k() {}' >project/k.cu
nvcc=("$(command -v nvcc || echo "$root"/.venv/lib/*/site-packages/nvidia/cu*/bin/nvcc)" -Xcompiler=-fPIC -arch=sm_90a)
"${nvcc[@]}" -rdc=true -c project/k.cu -o fatbin/object.o
"${nvcc[@]}" -dlink fatbin/object.o -o linked.o --cudadevrt none
c++ -shared -s fatbin/object.o linked.o -o fatbin/library -Wl,-z,noseparate-code
printf '%s\n' 'schema = 1' '[defaults]' 'defines = ["A=1"]' '[op.a]' 'version = "1.0.0"' "abi = 'stable'" \
  'sources = ["*.cpp"]' 'cxx_flags = ["""-O3"""] # note' 'cuda = { min_arch = "8.0", libraries = "m" }' >manifest/seed
for release in "$root"/tests/data/released_*; do
  for op in captured gpu utils; do cp "$release/prefix/records/$op"/*.json "record/${release##*_}-$op"; done
done
sed -n 's/^"record": \(.*\),$/\1/p' "$root/tests/data/twins/entries.json" >record/entry
echo '8.0;sm_90a+PTX,Ampere compute_100f' >arch/seed
printf '%s\n' 'a.o: b\ c.h d$$.h "e f" '"'g'" >words/seed
printf '%s\n' '#include <a.h>' '# include_next "b.h"' '#define C "c.h"' '#include C' '#if __has_include(<d.h>)' \
  'asm(".incbin \"" "e.bin" "\"");' '.include "f.s"' >directives/seed
printf '%s\n' c++ -c a.cpp -o a.o -O2 -DA=1 -I inc -isystem/b -include c.h -std=c++17 -Wp,-DB -MD -MF a.d >invocation/c++
printf '%s\n' nvcc -c a.cu -gencode arch=compute_90a,code=sm_90a --compiler-options -fPIC,-O2 -arch=sm_80 >invocation/nvcc
printf '%s\n' 'namespace a { struct B { int f(); }; int operator+(B, B); }' '# 1 "a.cpp"' 'int g(a::B b) { return b.f(); }' >lean/seed
c++ -c -fPIC project/a.cpp -o a.o
cp a.o elf/
ar rcT thin.a a.o && cp thin.a tool_output/
c++ -shared a.o -o a.so -Wl,--dependency-file=tool_output/depfile -Wl,--trace >tool_output/trace
c++ -shared a.o -Lx -### 2>tool_output/command
c++ -E -v -Iabsent -iquote . -x c++ /dev/null -o a.ii 2>tool_output/search

for target in "${targets[@]}"; do
  FUZZ_TARGET=$target "$FUZZER" "$target" -max_total_time="$seconds" -timeout=5 -max_len=32768 2>"$target.log" ||
    { tail -n 40 "$target.log"; exit 1; }
  echo "$target: $(tail -n 1 "$target.log")"
done
