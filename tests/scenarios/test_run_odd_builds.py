"""`opsbuild run` around Makefiles and CMake projects that do more than compile and link."""

import shutil

import pytest
from projects import Project, gpu_code_in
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


@pytest.mark.parametrize("jobs", ["-j1", "-j4"])
def test_a_question_of_a_makefile_gets_the_answer_that_it_would_have_got(shop, jobs):
    asks = "HAS := $(shell cc -c probe.c >/dev/null 2>&1 && echo 1 || echo 0)\n"
    builds = "libdemo.so:\n\t+c++ -DVALUE=$(HAS) -fPIC -c a.cpp && c++ -shared a.o -o $@\n"
    files = {"probe.c": "#ifndef __SSE4_2__\n#error\n#endif\n", "a.cpp": ANSWER, "value.h": ""}
    tree = Tree(shop, {**files, "Makefile": asks + builds})
    tree.run(["make", jobs], "--no-cuda", "--strict", "--cpu", "x86-64-v2").succeeded("1 of 1 file compiled")
    assert tree.answer() == 0


def test_a_compiler_keeps_its_streams_and_its_side_files(shop):
    commands = [
        "echo '#define VALUE 5' | c++ -include /dev/stdin -fPIC -c a.cpp",
        "cc -Wa,-al -c other.c > listing",
        "cc -O2 -fopt-info-all=remarks -c other.c",
        "c++ -shared a.o -o $@",
    ]
    tree = Tree(
        shop,
        {
            **FILES,
            "a.cpp": ANSWER,
            "value.h": "#ifndef VALUE\n#define VALUE 0\n#endif\n",
            **rule(" && ".join(commands)),
        },
    )
    for _ in range(2):
        tree.run("rm -f listing remarks; make -B", "--no-cuda").succeeded()
        assert tree.answer() == 5 and (tree.folder / "listing").read_text() and (tree.folder / "remarks").exists()


def test_objects_with_no_link_are_said_to_come_from_the_cache(shop):
    tree = Tree(shop, {**FILES, **rule("cc -c other.c")})
    tree.make("--no-cuda").succeeded("1 of 1 file compiled")
    tree.make("--no-cuda").succeeded("took `demo` from the cache")


def test_a_program_whose_name_only_ends_like_a_compilers_runs_once(shop):
    tree = Tree(shop, {"a.c": "", **rule("! ./test_acc -c 'echo ran >> log; exit 1' a.c")})
    shutil.copy("/bin/sh", tree.folder / "test_acc")
    assert "failed to build" not in tree.make("--no-cuda").succeeded().stderr
    assert (tree.folder / "log").read_text() == "ran\n"


def test_a_makefile_may_give_its_shell_options(shop):
    makefile = "SHELL = bash\n.SHELLFLAGS = -eu -o pipefail -c\nlibdemo.so:\n\tc++ -shared a.cpp -o $@; true\n"
    tree = Tree(shop, {"a.cpp": LEVEL, "Makefile": makefile})
    tree.make("--no-cuda", "--cpu", "x86-64-v2").succeeded()
    assert tree.answer() == 2


def test_findcuda_lists_its_headers_with_the_repairs(shop):
    cmake = f"""{START}project(demo CXX)
find_package(CUDA REQUIRED)
cuda_add_library(demo SHARED kernel.cu OPTIONS -gencode arch=compute_35,code=sm_35)
"""
    tree = Tree(shop, {"CMakeLists.txt": cmake, "kernel.cu": KERNEL})
    tree.run("cmake -B b; make -C b", "--arch", "9.0", "--strict").succeeded("1 of 1 file compiled, for GPUs 9.0")
    assert gpu_code_in(tree.folder / "b/libdemo.so") == ["sm_90"]


def test_gpu_code_outside_the_libraries_that_were_linked_counts(shop):
    makefile = "all: kernel.o libdemo.so\nkernel.o:\n\tnvcc -c kernel.cu\nlibdemo.so:\n\tcc -shared other.c -o $@\n"
    tree = Tree(shop, {**FILES, "kernel.cu": KERNEL, "Makefile": makefile})
    tree.run("make libdemo.so", "--arch", "9.0", "--strict").failed("no GPU code", "turn its CUDA code on")
    tree.run("make -B", "--arch", "9.0", "--strict").succeeded()


@pytest.mark.parametrize("header", ["../ops.h", "./ops.h", "deform_conv.h"])
def test_a_header_that_a_source_distribution_lacks_is_not_blamed_on_torch(shop, header):
    files = {"PKG-INFO": "Name: demo\n", "src/a.cpp": f'#include "{header}"\n'}
    result = Project(shop, '[CppExtension("demo._C", ["src/a.cpp"])]', files).elsewhere("--no-cuda")
    assert result.said("this source distribution lacks it").status != 0 and "another release" not in result.stderr


def test_a_folder_of_another_toolkit_is_searched_after_the_one_in_use(shop):
    other = shop.folder / "cuda"
    shop.write(other / "include/cuda_runtime_api.h", "#error this is another release\n")
    shop.write(other / "include/copied_in.h", "#define COPIED_IN 5\n")
    shop.write(other / "lib64/libcudart.so", "this is no library")
    source = "#include <cuda_runtime_api.h>\n#include <copied_in.h>\n" + 'extern "C" int given() { return COPIED_IN; }'
    folders = f'include_dirs=[None, "{other}/include/"], library_dirs=["{other}/lib64"]'
    extension = f'[CUDAExtension("demo._C", ["module.cpp", "a.cpp"], define_macros=[("ANSWER", "given()")], {folders})]'
    project = Project(shop, extension, {"a.cpp": source})
    project.elsewhere("--arch", "8.0").succeeded(f"{other}/include/ is another CUDA", f"{other}/lib64 is another CUDA")
    assert project.answer(folder=project.folder / "out") == 5


def test_another_environment_folder_compiles_nothing(shop):
    project = Project(shop, '[CUDAExtension("demo._C", ["module.cpp", "plain.cu"], define_macros=[("ANSWER", "1")])]')
    shop.write(project.folder / "plain.cu", KERNEL)
    for name, told in (("first", "2 of 2 files compiled"), ("second", "took `demo._C` from the cache")):
        python = shop.torch_only_environment(name) / "bin/python"
        if name == "first":
            shutil.rmtree(python.parents[1] / "include")  # as in an environment of uv's
        build = ["setup.py", "-q", "build", "-f", "--build-lib", "out", "--build-temp", f"build/{name}"]
        project.run("--arch", "8.0", "--", python, *build).succeeded(told)


def test_the_flags_of_another_python_compile_nothing_unless_the_project_has_a_rule_for_overflow(shop):
    """These are the flags of Python 3.10 and 3.12."""
    older = "-Wno-unused-result -Wsign-compare -DNDEBUG -g -fwrapv -O3 -Wall"
    newer = "-fno-strict-overflow -Wsign-compare -DNDEBUG -g -O3 -Wall"
    before = "import sysconfig\nsysconfig.get_config_vars()['CFLAGS'] = os.environ['PYTHONS']"
    own = "extra_compile_args=os.environ['OWN'].split()"
    wraps = 'extern "C" int given() { volatile int most = 2147483647; int x = most; return x + 1 < x; }'
    extension = f'[CppExtension("demo._C", ["module.cpp", "wraps.cpp"], define_macros=[("ANSWER", "given()")], {own})]'
    project = Project(shop, extension, {"wraps.cpp": wraps}, before)

    def build(pythons, own=""):
        shutil.rmtree(project.folder / "out", ignore_errors=True)
        return project.elsewhere("--no-cuda", env={"PYTHONS": pythons, "OWN": own})

    build(older).succeeded("2 of 2 files compiled", "Python's -fwrapv becomes")
    assert project.answer(folder=project.folder / "out") == 1
    build(newer).succeeded("took `demo._C` from the cache")
    assert "-fwrapv becomes" not in build(older, "-fno-wrapv").succeeded("2 of 2 files compiled").stderr
    assert project.answer(folder=project.folder / "out") == 0
