"""kernels/common/backend_contract.hpp accepts the real backends, and names whatever another backend lacks.

These tests only parse C++, so they need no built op. The CUDA backend is parsed with the emulator's headers here, and
by nvcc in every CUDA build.
"""

import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CONTRACT = "kernels/common/backend_contract.hpp"
CPU_BACKENDS = "kernels/cpu/each_isa.hpp"
GPU_BACKEND = "kernels/cuda/backend.cuh"

# The smallest backend that meets the contract, as declarations. A line that ends in a comment can be left out, and the
# compiler's first error must then contain the text of that comment.
MINIMAL_BACKEND = """
constexpr int kLanes = 4;  // kLanes
struct Vec {};  // Vec
using Index = int64_t;  // Index
using Lanes = LanesOf<int64_t>;
struct Mask {};
struct VecOrFloat { VecOrFloat(Vec); VecOrFloat(float); };
Vec operator+(VecOrFloat, VecOrFloat);  // +
Vec operator-(VecOrFloat, VecOrFloat);  // -
Vec operator*(VecOrFloat, VecOrFloat);  // *
Vec operator/(VecOrFloat, VecOrFloat);  // /
Mask operator<(Vec, float);  // <
Mask operator>(Vec, float);  // >
Vec abs(Vec);  // abs
Vec sqrt(Vec);  // sqrt
Vec exp2(Vec);  // exp2
Vec max(Vec, Vec);  // max
Vec min(Vec, Vec);  // min
Vec divide_roughly(Vec, Vec);  // divide_roughly
float reciprocal(float);  // reciprocal
float reciprocal_root(float);  // reciprocal_root
Vec divide_exactly(Vec, float);  // divide_exactly
Vec round_stochastically(Vec, uint32_t);  // round_stochastically
Vec where(Mask, Vec, Vec);  // where
Vec broadcast(float);  // broadcast
Vec lane_numbers();  // lane_numbers
Vec keep(Vec, int64_t, int64_t, float);  // keep
template <typename F> Vec lanewise(F f) { f(0); return {}; }  // lanewise
float lane_of(const Vec*, int);  // lane_of
template <int, typename F> Vec fold_every(Vec x, F f) { return f(x, x); }  // fold_every
Vec rotate_pairs(Vec);  // rotate_pairs
template <int, typename F> void unrolled(F f) { f(0); }  // unrolled
template <int, typename F> void each_below(int, F f) { f(0); }  // each_below
Vec load(const float*, Lanes);  // load
Vec load(const Float16*, Lanes);  // load
Vec load(const BFloat16*, Lanes);  // load
template <typename T> Vec load_cached(const T*, Lanes);  // load_cached
template <typename T> Vec plus(Vec, const T*, Lanes);  // plus
void store(float*, Lanes, Vec);  // store
void store(Float16*, Lanes, Vec);  // store
void store(BFloat16*, Lanes, Vec);  // store
template <int> Vec load_codes(const uint8_t*, Lanes);  // load_codes
template <int> void store_codes(uint8_t*, Lanes, Vec);  // store_codes
void prefetch(const void*, Lanes);  // prefetch
struct Sum {
  void add(Vec, Lanes);  // add
};
struct Sums {
  void add(int, Vec);  // add
};
template <typename T> struct Magnitude {
  const T* array;
  void add(Lanes);  // add
  Vec values(Lanes) const;  // values
};
struct Team {
  int64_t begin;  // begin
  int64_t end;  // end
  template <typename F> void each(F f) const { f(Lanes{}); }  // each
  template <typename F> void each_briefly(F f) const { f(Lanes{}); }  // each_briefly
  template <typename F, typename G> void each_staged(F f, G g) const { g(Lanes{}, f(Lanes{})); }  // each_staged
  Team within(int64_t, int64_t) const;  // within
  Team over(int64_t) const;  // over
  bool is_leader() const;  // is_leader
  float sum(const Sum&) const;  // Sum
  TwoSums sum(const Sum&, const Sum&) const;  // sum
  Vec sum(const Sums&) const;  // Sums
  float max(Vec) const;  // max
  template <typename T> float max(const Magnitude<T>&) const;  // Magnitude
  int max_across_teams(int) const;  // max_across_teams
};
constexpr int64_t kMemoCapacity = 2048;  // kMemoCapacity
constexpr bool kRowInRegisters = false;  // kRowInRegisters
struct Memo {
  explicit Memo(Team);  // Memo
  Vec put(Lanes, Vec);  // put
  Vec get(Lanes) const;  // get
  template <typename F> Vec get(Lanes at, const F& f) const { return f(at); }  // get
};
using Executor = Threads;  // Executor
template <typename T, typename W> void for_each_row(W w, RowPieces, Threads) { compute(w, Row<T>{}, Team{}); }  // for_each_row
template <typename O, typename V> void for_each_chunk(O o, V v, Threads) { compute(o, v[0], Team{}); }  // for_each_chunk
""".splitlines()  # noqa: E501

PRELUDE = """
#include <type_traits>
#include <vector>
#include "kernels/common/pieces.hpp"
#define OPSBUILD_MATH inline
#define OPSBUILD_RARE
"""


def backend(name, lines, kernel=""):
    body = "\n".join(lines)
    return f'namespace opsbuild::{name} {{\nnamespace backend = {name};\n{body}\n#include "{CONTRACT}"\n{kernel}\n}}\n'


def parse(compiler, source, *options):
    """Returns the compiler's errors, each as one line."""
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    no_limit = "-ferror-limit=0" if "clang" in compiler else "-fmax-errors=0"
    command = [compiler, "-std=c++17", "-fsyntax-only", no_limit, *options, f"-I{ROOT}", "-xc++", "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True, env={**os.environ, "LC_ALL": "C"})
    errors = [line for line in result.stderr.splitlines() if "error: " in line]
    assert bool(errors) == (result.returncode != 0), result.stderr
    return errors


def parse_real_backend(compiler, header, *options):
    """Parses the backend with an empty kernel file, so that only the contract can object."""
    source = f'#define OPSBUILD_KERNEL "{os.devnull}"\n'
    for name in ("baseline", "avx2", "avx512"):
        source += f"namespace opsbuild::{name} {{ void schedule(...); }}\n"
    if header == GPU_BACKEND:
        torch = Path(importlib.util.find_spec("torch").origin).parent
        options += (f"-I{ROOT / 'tests/emulator/include'}", f"-isystem{torch / 'include'}")
    return parse(compiler, f'{source}#include "{header}"\n', *options)


@pytest.mark.parametrize(
    ("header", "compiler", "standard"),
    [(CPU_BACKENDS, "g++", "c++17"), (CPU_BACKENDS, "clang++", "c++20"), (GPU_BACKEND, "g++", "c++20")],
)
def test_the_real_backends_meet_the_contract(header, compiler, standard):
    assert parse_real_backend(compiler, header, f"-std={standard}") == []


@pytest.mark.parametrize(
    ("header", "part"), [(CPU_BACKENDS, "kernels/cpu/lanes.hpp"), (GPU_BACKEND, "kernels/cuda/lanes.cuh")]
)
def test_a_real_backend_that_loses_a_name_is_refused(header, part, tmp_path):
    (tmp_path / part).parent.mkdir(parents=True)
    (tmp_path / part).write_text((ROOT / part).read_text().replace("fold_every", "renamed"))
    first, *_ = parse_real_backend("g++", header, "-std=c++20", f"-I{tmp_path}")
    assert CONTRACT in first
    assert "'fold_every' is not a member of" in first


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_each_missing_name_is_named(compiler):
    # All cases share one run of the compiler, each in its own namespace. A failing assertion separates their errors.
    # Vec is left for the next test, since the backend's other declarations cannot be written without it.
    cases = [line for line in MINIMAL_BACKEND if "  // " in line and not line.endswith("// Vec")]
    source = PRELUDE
    for number, missing in enumerate(cases):
        source += backend(f"case{number}", [line for line in MINIMAL_BACKEND if line != missing])
        source += 'static_assert(false, "end of case");\n'
    *reports, _ = re.split(r".*end of case.*\n?", "\n".join(parse(compiler, source, "-fno-diagnostics-color")))

    assert len(reports) == len(cases)
    for missing, report in zip(cases, reports):
        place, _, message = report.partition("\n")[0].partition("error: ")
        assert CONTRACT in place, f"the contract does not require: {missing}"
        # For an operator or an overload, Clang points at the name in the contract's line without repeating it.
        only_points = (
            message.startswith(("invalid operands", "too many arguments", "no matching member"))
            and compiler == "clang++"
        )
        assert missing.rpartition("// ")[2] in message or only_points, missing


@pytest.mark.parametrize("name", ["Vec", "Lanes", "Sum", "Sums", "Magnitude", "Team", "Memo"])
def test_a_missing_type_is_named(name):
    lines = [re.sub(rf"\b{name}\b", "Renamed", line) for line in MINIMAL_BACKEND]
    first, *_ = parse("g++", PRELUDE + backend("minimal", lines))
    assert CONTRACT in first
    assert f"{name}' has not been declared" in first


def test_a_wrong_result_type_is_named():
    lines = [line.replace("float lane_of", "double lane_of") for line in MINIMAL_BACKEND]
    (error,) = parse("g++", PRELUDE + backend("minimal", lines))
    assert "a kernel backend must define backend::lane_of(vectors, 0), of type float" in error


def test_the_kernels_use_nothing_outside_the_contract():
    """Compiles each family as its *_cpu.cpp does, but on the minimal backend, all of which the contract requires."""
    families = [path.read_text() for path in sorted(ROOT.glob("kernels/*/*_cpu.cpp"))]
    families = [text for text in families if "OPSBUILD_KERNEL" in text]
    assert families
    source = PRELUDE
    for number, text in enumerate(families):
        name = f"family{number}"
        # Each family gets a run() of its own, which its *_cpu.cpp then instantiates.
        run = f"template <typename W> void run(const W& work, Threads threads) {{ {name}::schedule(work, threads); }}"
        minimal = backend(name, MINIMAL_BACKEND, "#include OPSBUILD_KERNEL")
        minimal += f"#define run run{number}\nnamespace opsbuild {{ {run} }}\n"
        source += text.replace(f'#include "{CPU_BACKENDS}"', minimal) + "#undef run\n#undef OPSBUILD_KERNEL\n"
    assert parse("g++", source) == []
