"""`opsbuild run --repair` builds old code from a private copy."""

import re
import shutil
import sys

import pytest
from projects import MODULE, Project
from test_run_build_tools import Tree, rule
from workshop import TORCH

# Three faults, of which each hides the next. The header is reached through "..".
OLD = {
    "src/given.cpp": """#include "../include/check.h"
extern "C" int given() {
  AT_CHECK (true, "AT_CHECK( in a string stays");
  return limit() > 1 ? sizeof("AT_CHECK(") : 0;
}
""",
    "include/check.h": "\ufeff#pragma once\r\n#include <c10/util/Exception.h>\r\nextern THCState* state;\r\n"
    "inline float limit() { return FLT_MAX; }\r\n",
}
EXTENSION = '[CppExtension("demo._C", ["module.cpp", "src/given.cpp"], define_macros=[("ANSWER", "given()")])]'


def contents(folder):
    return {name: (folder / name).read_bytes() for name in OLD}


def test_each_error_is_repaired_in_turn_and_the_diff_makes_the_same_build(shop):
    project = Project(
        shop, EXTENSION, {**OLD, "module.cpp": MODULE}, builder="BuildExtension.with_options(use_ninja=False)"
    )
    before = contents(project.folder)
    assert "With --repair" in project.elsewhere("--no-cuda").stderr.rpartition("\nerror: ")[2]
    result = project.elsewhere("--no-cuda", "--repair").succeeded("built `demo._C`", "private copy of src/given.cpp")
    assert project.answer(folder=project.folder / "out") == len("AT_CHECK(") + 1
    assert contents(project.folder) == before
    assert str(shop.folder).encode() not in next(project.folder.glob("out/demo/_C*.so")).read_bytes()

    diff = re.search(r"the diff is (\S+)", result.stderr)[1]
    shop.execute(["patch", "--binary", "-d", project.folder, "-p1", "-i", diff]).succeeded()
    assert "private copy" not in project.elsewhere("--no-cuda", "--repair").succeeded("built `demo._C`").stderr


def test_make_follows_the_real_files_after_a_repair(shop):
    files = {
        "a.cpp": '#include "a.h"\nextern "C" int answer() { return VALUE; }\n',
        "a.h": "const uint32_t VALUE = 1;\n",
    }
    makefile = "CXXFLAGS = -fPIC -MMD\nlibdemo.so: a.o\n\tc++ -shared a.o -o $@\n-include a.d\n"
    tree = Tree(shop, {**files, "Makefile": makefile})
    tree.make("--no-cuda", "--repair").succeeded("private copy of a.h")
    tree.write("a.h", "const int VALUE = 2;\n")
    tree.plain("make").succeeded()
    assert tree.answer() == 2


OLD_STRING = """#include <c10/util/Exception.h>
extern "C" int given() { TORCH_CHECK(getenv("NOT_SET") == nullptr, "it is ", 1); return 3; }
extern "C" int answer() { return given(); }
"""


def test_a_flag_for_the_old_string_gets_torchs_value_in_setup_py(shop):
    flags = 'define_macros=[("ANSWER", "given()"), ("_GLIBCXX_USE_CXX11_ABI", "0")]'
    project = Project(shop, f'[CppExtension("demo._C", ["module.cpp", "old.cpp"], {flags})]', {"old.cpp": OLD_STRING})
    assert "With --repair" in project.elsewhere("--no-cuda", "--no-diagnose").stderr.rpartition("\nerror: ")[2]
    shutil.rmtree(project.folder / "out")
    project.elsewhere("--no-cuda", "--repair").succeeded("_GLIBCXX_USE_CXX11_ABI the value that torch has")
    assert project.answer(folder=project.folder / "out") == 3


def test_a_flag_for_the_old_string_gets_torchs_value_under_make(shop):
    command = f"c++ -std=c++20 -D _GLIBCXX_USE_CXX11_ABI=0 -I{TORCH}/include -fPIC -shared old.cpp -o $@"
    tree = Tree(shop, {"old.cpp": OLD_STRING, **rule(f"{command} -L{TORCH}/lib -Wl,-rpath,{TORCH}/lib -lc10")})
    tree.make("--no-cuda").failed("CXX11_ABI=0", "With --repair")
    tree.run("make -B", "--no-cuda", "--repair").succeeded()
    assert tree.answer() == 3


def test_an_edit_that_may_change_the_meaning_is_not_made(shop):
    source = "__global__ void k(int* x) { *x = __shfl(*x, 0); }\n"
    tree = Tree(shop, {"k.cu": source, **rule("nvcc -c k.cu")})
    result = tree.make("--arch", "9.0", "--repair", "--no-diagnose").failed("__shfl", "_sync", status=2)
    assert "private copy" not in result.stderr


@pytest.mark.slow
def test_the_usual_faults_of_research_code(shop):
    source = """#include <ATen/ATen.h>
#include <THC/THC.h>
extern THCState *state;
extern "C" int answer() {
  const at::Tensor x = at::ones({3}, at::kDouble);
  if (x.is_cuda()) THCudaCheck(cudaGetLastError());
  return AT_DISPATCH_FLOATING_TYPES(x.type(), "size", [&] { return THCCeilDiv(int(sizeof(scalar_t)), 3); });
}
"""
    flags = f"-std=c++17 -fPIC -I{TORCH}/include -I$(CUDA_HOME)/include"
    link = f"-L{TORCH}/lib -Wl,-rpath,{TORCH}/lib -ltorch_cpu -lc10_cuda -lc10 -L$(CUDA_HOME)/lib64 -lcudart"
    tree = Tree(shop, {"a.cpp": source, **rule(f"c++ {flags} -c a.cpp && c++ -shared a.o {link} -o $@")})
    tree.make("--repair").succeeded("private copy of a.cpp")
    assert shop.python(f"ctypes.CDLL('{tree.folder}/libdemo.so').answer()") == 3


def test_an_added_header_sees_the_macros_that_a_file_begins_with(shop):
    source = """// A file that chooses its strings.
#define _GLIBCXX_USE_CXX11_ABI \\
  0
extern "C" int answer() { return sizeof(std::string); }
"""
    tree = Tree(shop, {"a.cpp": source, **rule("c++ -fPIC -c a.cpp && c++ -shared a.o -o $@")})
    tree.make("--no-cuda", "--repair").succeeded("private copy of a.cpp")
    assert tree.answer() == 8


def test_a_header_that_does_not_compile_by_itself_is_not_added(shop):
    """curand_normal.h has the word most often."""
    tree = Tree(shop, {"k.cu": "int f() { return state; }\n", **rule("nvcc -I$(CUDA_HOME)/include -c k.cu")})
    result = tree.make("--arch", "9.0", "--repair", "--no-diagnose")
    assert 'k.cu(1): error: identifier "state"' in result.stderr.rpartition("\nerror: ")[2]
    assert "private copy" not in result.stderr


def test_a_call_is_not_repaired_and_a_note_says_why(shop):
    source = shop.write(shop.folder / "a.cpp", "uint32_t value;\n")
    job = f"from torch.utils.cpp_extension import load\nload('old', [{str(source)!r}], is_python_module=False)"
    result = shop.run("run", "--no-cuda", "--no-diagnose", "--repair", "--", sys.executable, "-c", job)
    assert result.said("--repair has not edited `old`, because it is compiled just in time").status == 1
