"""`opsbuild run` around Makefiles and CMake projects that do more than compile and link."""

import shutil

import pytest
from projects import gpu_code_in
from test_run_build_tools import ANSWER, CMAKE, FILES, START, Tree, rule
from workshop import KERNEL

LEVEL = 'extern "C" int answer() {\n#ifdef __SSE4_2__\nreturn 2;\n#endif\nreturn 1; }\n'


def test_two_build_folders_of_one_project_keep_their_own_neighbours(shop):
    files = {"CMakeCache.txt": f"\nCMAKE_PROJECT_NAME:STATIC=demo\nCMAKE_HOME_DIRECTORY:INTERNAL={shop.folder}/demo\n"}
    files.update(rule("c++ -fPIC -c ../answer.cpp && c++ -shared answer.o -o $@"))
    tree = Tree(shop, {f"{part}/b/{name}": text for part in "xy" for name, text in files.items()})
    for part, value in (("x", 1), ("y", 2)):
        tree.write(f"{part}/answer.cpp", f'extern "C" int answer() {{ return {value}; }}\n')
    tree.run("make -C x/b; make -C y/b", "--no-cuda").succeeded()
    assert (tree.answer("x/b/libdemo.so"), tree.answer("y/b/libdemo.so")) == (1, 2)


def test_headers_that_ccache_has_listed_are_found_from_another_folder(shop):
    first, second = (Tree(shop, {**FILES, "CMakeLists.txt": CMAKE}, name) for name in ("a/demo", "b/demo"))
    env = {"CCACHE_DIR": shop.folder / "ccache"}
    script = "cmake -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -B ../../OUT; make -C ../../OUT"
    first.run(script.replace("OUT", "one"), "--no-cuda", env=env).succeeded()
    second.run(script.replace("OUT", "two"), "--no-cuda", env=env).succeeded("from the cache")
    second.write("include/value.h", "#define VALUE 7\n")
    second.plain("make -C ../../two", env).succeeded()
    assert second.answer("../../two/libdemo.so") == 7
