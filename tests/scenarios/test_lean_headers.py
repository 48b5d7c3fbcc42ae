"""Lean headers. Except in the last test, small headers in the quick libtorch stand in for torch's."""

import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from lean_proof import compare, lean_variables
from quick_workshop import QuickWorkshop
from test_lean_bodies import CONVERTS

tomllib = pytest.importorskip("tomllib", reason="reading the traps takes Python 3.11")
TRAPS = tomllib.loads((Path(__file__).parents[1] / "data/lean/traps.toml").read_text())
# A compile fails unless this is left out.
UNREACHABLE = "\n#ifdef IS_LEAN\ninline int never_named() { return no_such_name; }\n#endif\n"
ONE = "namespace at { inline int one() { return 1; } }\n"
USES_ONE = '#include <ATen/one.h>\nextern "C" int answer() { return at::one(); }\n'


@pytest.mark.parametrize("name", TRAPS)
def test_the_meaning_stays(command, tmp_path, name):
    trap = TRAPS[name]
    (tmp_path / "include/ATen").mkdir(parents=True)
    (tmp_path / "include/ATen/trap.h").write_text(trap["library"] + UNREACHABLE)
    main = "int main() { return answer() == 1 ? 0 : 1; }"
    (tmp_path / "a.cpp").write_text(f"{trap.get('before', '')}\n#include <ATen/trap.h>\n{trap['code']}\n{main}\n")
    lean = " ".join(f"{key}={value}" for key, value in lean_variables(command, tmp_path / "include", "a.cpp").items())
    for start in ("c++", f"{lean} c++ {'' if trap.get('is_whole') else '-DIS_LEAN'}"):
        subprocess.run(
            f"{start} -std=c++20 -Iinclude -c a.cpp -o a.o && c++ a.o && ./a.out", shell=True, cwd=tmp_path, check=True
        )


@pytest.fixture
def lean(command, tmp_path, quick_tools):
    shop = QuickWorkshop(command, tmp_path, shutil.copytree(quick_tools, tmp_path / "libtorch"))
    shop.write(shop.tools / "include/ATen/one.h", ONE + UNREACHABLE)
    return shop


@pytest.mark.parametrize("setting", [{}, {"CXX": "clang++"}, {"CXX": "ccache c++"}], ids=["gcc", "clang", "ccache"])
def test_one_option_turns_it_off(lean, setting):
    env = {**setting, "CCACHE_DIR": lean.folder / "ccache"}
    lean.op(USES_ONE, abi="torch", defines=["IS_LEAN"]).build(env=env).succeeded()
    assert lean.answer() == 1
    shutil.rmtree(lean.prefix)
    lean.build("--full-headers", "--no-diagnose", env=env).said("no_such_name")


def test_a_header_that_was_left_out_is_still_an_input(lean):
    lean.write(lean.tools / "include/ATen/better.h", "namespace at { inline int unused(int) { return 2; } }")
    lean.op("#include <ATen/better.h>\n" + USES_ONE.replace("one()", "one(1)"), abi="torch")
    lean.write(lean.tools / "include/ATen/one.h", "namespace at { inline int one(long) { return 1; } }")
    lean.build().succeeded()
    lean.write(lean.tools / "include/ATen/better.h", "namespace at { inline int one(int) { return 2; } }")
    lean.build().succeeded()
    assert lean.answer() == 2


def test_a_file_that_fails_lean_is_compiled_in_full_from_then_on(lean):
    refuses_lean = lean.compiler(
        f'case "$OPSBUILD_LEAN $*" in /*demo.cpp*) echo >> {lean.folder}/tries; echo "error: lean"; exit 1;; esac'
    )
    first = lean.op(USES_ONE, abi="torch").build(env=refuses_lean).succeeded("did not compile with lean headers")
    assert "error: lean" not in first.stderr and lean.answer() == 1
    lean.write("demo.cpp", USES_ONE + "int more;\n")
    lean.build(env=refuses_lean).succeeded("1 built")
    assert (lean.folder / "tries").read_text() == "\n"


def test_a_wrong_guess_of_bodies_is_made_once(lean):
    lean.write(lean.tools / "include/ATen/one.h", CONVERTS)
    lean.script("tools/as", f'echo >> {lean.folder}/tries; exec as "$@"')
    for tries, more in ((2, ""), (3, "int more;\n")):
        lean.op(USES_ONE + more, abi="torch", cxx_flags=[f"-B{lean.folder}/tools/"]).build().succeeded("1 built")
        assert lean.answer() == 1 and (lean.folder / "tries").read_text() == "\n" * tries


def test_the_preprocessors_warning_is_shown_once(lean):
    for column in ("", 'const char* source_location = ".column";\n'):
        built = lean.op(f"#warning mind the gap\n{USES_ONE}{column}", abi="torch").build().succeeded()
        assert built.stderr.count("warning: #warning mind the gap") == 1


def test_an_error_is_the_full_compiles(lean):
    lean.op(USES_ONE + "int broken = ;\n", abi="torch", defines=["IS_LEAN"])
    lean.build("--no-diagnose").said("no_such_name")


REAL = """#include <ATen/ATen.h>
template <class T> __global__ void fill(T* data) { data[threadIdx.x] = 1; }
at::Tensor ones_beside(const at::Tensor& input) {
  at::Tensor output = at::empty_like(input) + 1;
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(input.scalar_type(), "fill", [&] {
    fill<<<1, 1>>>(output.data_ptr<scalar_t>());
  });
  return output;
}
"""


def test_real_headers_give_the_same_code(command, tmp_path):
    (tmp_path / "real.cu").write_text(REAL)
    headers = Path(torch.__file__).parent / "include"
    argv = ["nvcc", "-std=c++20", "-arch=sm_80", f"-I{headers}", "-c", str(tmp_path / "real.cu"), "-o", "real.o"]
    count, has_gpu_code, different = compare(argv, lean_variables(command, headers, "real.cu"))
    assert count > 100 and has_gpu_code and different == []
