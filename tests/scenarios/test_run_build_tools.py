"""`opsbuild run` around CMake, meson, make and scikit-build-core."""

import ctypes
import json
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from projects import PIP, gpu_code_in
from workshop import KERNEL, TORCH

MESON = str(Path(sys.executable).with_name("meson"))
ANSWER = '#include "value.h"\nextern "C" int answer() { return VALUE; }\n'
FILES = {"answer.cpp": ANSWER, "other.c": "int other(void) { int class = 1; return class; }\n"}
FILES["include/value.h"] = "#define VALUE 1\n"
START = "cmake_minimum_required(VERSION 3.18)\n"
CMAKE = f"""{START}project(demo C CXX)
add_library(demo SHARED answer.cpp other.c)
target_include_directories(demo PRIVATE include)
"""
MAKEFILE = """CPPFLAGS = -MMD -MP -Iinclude -fPIC
libdemo.so: answer.o other.o
\t$(CXX) -shared $^ -o $@
other.o: other.c
\t/usr/bin/gcc $(CPPFLAGS) -c other.c
-include *.d
"""
MESON_BUILD = "project('demo', 'c', 'cpp')\nlibrary('demo', 'answer.cpp', 'other.c', include_directories: 'include')"
# For each tool: its file, what configures the folder OUT, and what builds there.
TOOLS = {
    "cmake-ninja": ({"CMakeLists.txt": CMAKE}, "cmake -G Ninja -B OUT", "cmake --build OUT"),
    "cmake-make": ({"CMakeLists.txt": CMAKE}, "cmake -B OUT", "make -C OUT -j4"),
    "meson": (
        {"meson.build": MESON_BUILD},
        f"CC=cc CXX=c++ {MESON} setup --buildtype release OUT",
        "ninja -C OUT",
    ),
    "make": ({"Makefile": MAKEFILE}, "ln -s . OUT", "make"),
}


class Tree:
    def __init__(self, shop, files, name="demo"):
        self.shop, self.folder = shop, shop.folder / name
        for file, text in files.items():
            self.write(file, text)

    def write(self, file, text):
        return self.shop.write(self.folder / file, text)

    def run(self, script, *options, env=None, before=()):
        words = ["sh", "-ec", script] if isinstance(script, str) else script
        return self.shop.run("run", *options, "--", *words, env=env, before=[*before, "env", "-C", self.folder])

    def plain(self, script, env=None):
        return self.shop.execute(["env", "-C", self.folder, "sh", "-ec", script], env)

    def make(self, *options, **more):
        return self.run(["make", "-j8"], *options, **more)

    def answer(self, library="libdemo.so"):
        copy = self.shop.folder / f"loaded{len(list(self.shop.folder.glob('loaded*')))}.so"  # dlopen remembers a path
        return ctypes.CDLL(shutil.copy(self.folder / library, copy)).answer()


def rule(command, target="libdemo.so"):
    return {"Makefile": f"{target}:\n\t{command}\n"}


@pytest.mark.parametrize("tool", TOOLS)
def test_a_project_is_compiled_once_and_its_tree_works_without_run(shop, tool):
    own, configure, build = TOOLS[tool]
    first, second = (Tree(shop, {**FILES, **own}, name) for name in ("a/demo", "second folder/demo"))
    result = first.run(f"{configure}; {build}".replace("OUT", "b"), "--no-cuda", "--strict")
    result.succeeded("opsbuild: built `demo`: 2 of 2 files compiled\n", "opsbuild: used torch 2.")
    assert "also compiled" not in result.stderr and first.answer("b/libdemo.so") == 1

    second.run(f"{configure}; {build}".replace("OUT", "out"), "--no-cuda").succeeded("took `demo` from the cache")
    shutil.rmtree(first.folder)
    shutil.rmtree(shop.folder / "cache")
    # The list of headers that came from the cache names this folder's.
    second.write("include/value.h", "#define VALUE 7\n")
    rebuilt = second.plain(build.replace("OUT", "out")).succeeded()
    assert second.answer("out/libdemo.so") == 7 and "other.c" not in rebuilt.stdout.replace("other.c.o", "")


def test_a_program_that_looks_for_its_sources_finds_them(shop):
    source = '#include <stdio.h>\nint main() { return !fopen(__FILE__, "r"); }\n'
    tree = Tree(shop, {"main.c": source, **rule("cc -c $(CURDIR)/main.c && cc main.o && cd / && $(CURDIR)/a.out")})
    tree.make("--no-cuda").succeeded("1 of 1 file compiled")


CUDA_CMAKE = f"""{START}project(demo CXX CUDA)
find_package(CUDAToolkit REQUIRED)
find_library(CUDNN cudnn HINTS ${{CUDAToolkit_LIBRARY_DIR}} NO_DEFAULT_PATH REQUIRED)
find_path(NCCL nccl.h REQUIRED)
include(CheckCXXSourceRuns)
set(CMAKE_REQUIRED_INCLUDES {TORCH}/include)
set(CMAKE_CXX_FLAGS -std=c++17)
check_cxx_source_runs("#include <c10/macros/Export.h>\\nint main() {{ static_assert(__cplusplus > 201703L); }}"
                      OLD_STANDARD_WILL_DO)
file(WRITE ${{CMAKE_BINARY_DIR}}/answers "[${{OLD_STANDARD_WILL_DO}}]")
add_library(demo SHARED kernel.cu helper.cu answer.cpp)
set_target_properties(demo PROPERTIES CUDA_ARCHITECTURES "35;80;120" CUDA_SEPARABLE_COMPILATION ON)
target_include_directories(demo PRIVATE {TORCH}/include)
target_link_libraries(demo CUDA::cudart CUDA::cuda_driver {TORCH}/lib/libc10.so)
"""
CUDA_FILES = {
    "CMakeLists.txt": CUDA_CMAKE,
    "kernel.cu": "__device__ int helper();\n__global__ void fill(int* x) { *x = helper(); }\n",
    "helper.cu": "__device__ int helper() { return 1; }\n",
    "answer.cpp": "#include <c10/macros/Export.h>\nstatic_assert(__cplusplus >= 202002L);\n",
}


@pytest.mark.parametrize("toolkit", ["wheels", "system"])
def test_cmake_gets_the_repairs_and_a_filled_toolkit_and_its_tests_get_none(shop, toolkit):
    homes = list(Path("/usr/local").glob("cuda-13*/bin/nvcc")) or list(Path("/usr/local").glob("cuda/bin/nvcc"))
    if toolkit == "system" and not homes:
        pytest.skip("there is no system toolkit")
    env = {"CUDA_HOME": homes[0].parents[1] if toolkit == "system" else None, "LIBRARY_PATH": None}
    before = shop.without_system_toolkits() if toolkit == "wheels" else ()
    generator = "-G Ninja" if toolkit == "wheels" else ""
    tree = Tree(shop, CUDA_FILES)
    result = tree.run(f"cmake {generator} -B b; cmake --build b", "--strict", "--arch", "9.0", env=env, before=before)
    result.succeeded("3 of 3 files compiled, for GPUs", "-std=c++17 is left out", "architecture 3.5 is left out")
    assert "own flags" not in result.stderr and (tree.folder / "b/answers").read_text() == "[]"
    assert "sm_120" not in gpu_code_in(tree.folder / "b/libdemo.so")
    assert b".note.opsbuild" in (tree.folder / "b/libdemo.so").read_bytes()


def test_one_step_that_compiles_and_links_gets_the_gpus_and_the_cpu(shop):
    level = '#ifdef __AVX2__\n#error too high\n#endif\nextern "C" int answer() { return 3; }\n'
    command = "nvcc -arch=sm_53 -shared -Xcompiler -fPIC,-march=native kernel.cu level.cpp -o $@"
    tree = Tree(shop, {"kernel.cu": KERNEL, "level.cpp": level, **rule(command)})
    tree.make("--strict", "--arch", "8.6", "--cpu", "x86-64-v2").succeeded("for GPUs 8.6")
    assert gpu_code_in(tree.folder / "libdemo.so") == ["sm_86"] and tree.answer() == 3


def test_a_build_that_works_only_with_its_own_flags_works_and_fails_strict(shop):
    only_old = "#if __CUDA_ARCH__ > 800\n#error too new\n#endif\n" + KERNEL
    command = "nvcc -gencode arch=compute_80,code=sm_80 -Xcompiler -fPIC -c old.cu && c++ -shared old.o -o $@"
    tree = Tree(shop, {"old.cu": only_old, **rule(command + " -L$(CUDA_HOME)/lib64 -lcudart")})
    result = tree.make("--strict", "--arch", "9.0").said("with the project's own flags")
    result.failed(["`demo` is built, but cannot work", "9.0"], "chooses its GPU architectures")
    assert gpu_code_in(tree.folder / "libdemo.so") == ["sm_80"]


def many_files(shop, count, on_each):
    """A project whose compiler proper first runs that shell code."""
    wrapper = shop.script("wrapper", f'case "$*" in *cc1\\ *file?.c*) {on_each};; esac\nexec "$@"')
    objects = " ".join(f"file{number}.o" for number in range(count))
    files = {f"file{number}.c": f"int f{number};" for number in range(count)}
    return Tree(shop, {**files, "Makefile": f"CFLAGS = -wrapper {wrapper}\nall: {objects}\n"})


def test_jobs_holds_whatever_the_project_asks_for(shop):
    alone = f"mkdir {shop.folder}/busy || touch {shop.folder}/crowded; sleep 0.1; rmdir {shop.folder}/busy"
    many_files(shop, 4, alone).make("--no-cuda", "-j", "1").succeeded("4 of 4 files compiled")
    assert not (shop.folder / "crowded").exists()
    printed = shop.run("run", "--no-cuda", "-j", "3", "--", "sh", "-c", "echo $MAX_JOBS $CMAKE_BUILD_PARALLEL_LEVEL")
    assert printed.stdout == "3 3\n"


def test_a_killed_compiler_is_tried_alone_and_then_explained(shop):
    once = f"mkdir {shop.folder}/killed 2>/dev/null && kill -9 $$"
    many_files(shop, 2, once).make("--no-cuda").succeeded("compiled again with no other beside it")
    shutil.rmtree(shop.folder / "demo")
    result = many_files(shop, 1, "kill -9 $$").make("--no-cuda")
    result.failed("memory ran out", "fewer jobs", status=2).said("kind: out-of-memory")


@pytest.mark.parametrize("launcher", ["script", "ccache", "option"])
def test_a_launcher_still_works_and_keeps_no_repaired_object(shop, launcher):
    script = shop.script("launch", f'echo "$@" >> {shop.folder}/launched\n"$@"')
    source = 'extern "C" int answer() {\n#ifdef __SSE4_2__\nreturn 2;\n#endif\nreturn 1; }\n'
    before = {"script": script, "ccache": "ccache", "option": ""}[launcher]
    tree = Tree(shop, {"a.cpp": source, **rule(f"{before} c++ -fPIC -c a.cpp -o a.o && c++ -shared a.o -o $@")})
    env = {"CCACHE_DIR": shop.folder / "ccache"}
    options = ["--launcher", script] if launcher == "option" else []
    tree.make("--no-cuda", "--cpu", "x86-64-v2", *options, env=env).succeeded("1 of 1 file compiled")
    assert tree.answer() == 2
    assert list(shop.folder.glob("ccache/?/?/*")) if launcher == "ccache" else (shop.folder / "launched").exists()
    tree.plain("make -B", env).succeeded()
    assert tree.answer() == 1


def test_a_failed_compile_and_a_failed_link_get_their_hints(shop):
    tree = Tree(shop, {**FILES, **rule("c++ -c $(CURDIR)/answer.cpp")})
    result = tree.make("--no-cuda").failed(["`answer.cpp` failed to build", "is at"], "the file compiles", status=2)
    result.said("opsbuild: used torch")
    tree.write("Makefile", rule("cc -c other.c && cc -shared other.o -labsent -o $@")["Makefile"])
    tree.make("--no-cuda").failed("cannot find libabsent.so", "development package", status=2)


def test_a_warning_that_the_project_makes_an_error_gets_a_variable_that_works(shop):
    tree = Tree(shop, {"a.cpp": "void f() { int unused; }", **rule("c++ -Wall -Werror $(CXXFLAGS) -c a.cpp")})
    fix = "add -Wno-error to the variable CXXFLAGS; with that, the file compiles"
    tree.make("--no-cuda").failed("unused variable", fix, status=2)
    tree.make("--no-cuda", env={"CXXFLAGS": "-Wno-error"}).succeeded("warning: unused variable")


def test_a_library_for_another_torch_fails(shop):
    source = "namespace c10 { void gone(); }\nvoid f() { c10::gone(); }\n"
    tree = Tree(
        shop, {"a.cpp": source, **rule(f"c++ -fPIC -shared a.cpp -Wl,--no-as-needed -L{TORCH}/lib -lc10 -o $@")}
    )
    tree.make("--no-cuda").failed(["cannot work", "c10::gone"], "--no-check")


def test_a_stale_cmake_cache_and_an_empty_submodule_are_named(shop):
    first = Tree(
        shop, {"CMakeLists.txt": f"{START}project(demo NONE)\nadd_subdirectory(glm)\n", "glm/CMakeLists.txt": ""}
    )
    first.plain("cmake -B build").succeeded()
    first.folder = first.folder.rename(shop.folder / "moved")
    first.run("cmake -B build", "--no-cuda").failed(["CMake cache", "it was made in"], "rm -r")
    shutil.rmtree(first.folder / "build")
    (first.folder / "glm/CMakeLists.txt").unlink()
    first.write(".gitmodules", '[submodule "glm"]\r\n\tpath = glm\r\n'), first.write(".git/HEAD", "")
    first.run("cmake -B build", "--no-cuda").failed("submodule `glm` is empty", "submodule update --init")


def test_a_command_that_only_configures_is_no_failure(shop):
    tree = Tree(shop, {"CMakeLists.txt": f"{START}project(demo NONE)\n"})
    result = tree.run(["cmake", "-B", "build"], "--no-cuda", "--strict").succeeded("has only configured the build")
    assert "no extension build was seen" not in result.stderr
    tree.write("script.cmake", "")
    for words in (["--version"], ["-Pscript.cmake"]):
        tree.run(["cmake", *words], "--no-cuda", "--strict").failed("no extension build was seen", "ready wheel")


def test_a_dry_run_says_that_it_shows_a_part(shop):
    tree = Tree(shop, {**FILES, "Makefile": MAKEFILE})
    result = tree.run(["make"], "--no-cuda", "--dry-run", "--json").succeeded()
    assert "answer.cpp" in " ".join(result.json["ops"][0]["commands"][0]) and not list(tree.folder.glob("*.o"))
    assert result.stderr.endswith("That is only a part: it does not show the later steps of make\n")


SCIKIT = """[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"
[project]
name = "NAME"
version = "1"
"""


def test_a_wheel_that_has_left_its_gpu_code_out_names_the_switch(shop):
    files = {**FILES, "kernel.cu": KERNEL, "CMakeLists.txt": CMAKE + "install(TARGETS demo DESTINATION .)\n"}
    wheel = [*PIP, "wheel", "--no-build-isolation", "--no-deps", "."]
    known = Tree(shop, {**files, "pyproject.toml": SCIKIT.replace("NAME", "bitsandbytes")}, "known")
    result = known.run(wheel, "--arch", "9.0", "--strict", "--output", shop.folder / "record.json")
    result.failed("`bitsandbytes` was built with no GPU code", "CMAKE_ARGS=-DCOMPUTE_BACKEND=cuda")
    record = json.loads((shop.folder / "record.json").read_text())
    (package,) = record["packages"]
    assert (package["name"], package["compiled"], package["cache_hits"]) == ("bitsandbytes", 2, 0)
    assert (
        package["libraries"] == [{"name": "libdemo.so", "gpu_archs": []}]
        and 0 < package["seconds"] <= record["seconds"]
    )
    assert (record["exit_status"], record["nvcc"][:3], record["problems"][0]["kind"]) == (1, "13.", "arch-not-built")

    other = Tree(shop, {**files, "pyproject.toml": SCIKIT.replace("NAME", "other")}, "other")
    other.run(wheel, "--arch", "9.0").succeeded("warning: `other` was built with no GPU code", "its own instructions")


def test_the_person_who_waits_hears_of_the_build_past_pip(shop):
    slow = shop.script("slow", 'case "$*" in *answer.cpp*) sleep 1;; esac\nexec "$@"')
    tree = Tree(shop, {**FILES, "CMakeLists.txt": CMAKE, "pyproject.toml": SCIKIT.replace("NAME", "demo")})
    wheel = [*PIP, "wheel", "--no-build-isolation", "--no-deps", "."]
    result = tree.run(wheel, "--no-cuda", "--launcher", slow).succeeded("opsbuild: building `demo` from source: ")
    assert " of 2 files done" in result.stderr


def test_a_program_with_a_sanitizer_runs_and_a_job_that_runs_make_still_needs_a_compiler(shop):
    tree = Tree(shop, {"main.c": "int main() {}", **rule("cc -fsanitize=address main.c && ./a.out")})
    job = [sys.executable, "-c", "import subprocess; subprocess.check_call('make')"]
    tree.run(job, "--no-cuda", env={"ASAN_OPTIONS": "detect_leaks=0"}).succeeded("this job also compiled with cc")


def test_a_run_inside_make_is_not_taken_for_a_step(shop):
    tree = Tree(shop, {**FILES, **rule(shop.shell_words("run", "--no-cuda", "--", "cc", "-c", "other.c"))})
    assert "opsbuild: built" not in tree.plain("make").succeeded("also compiled with cc").stderr


def test_a_run_inside_a_run_builds_with_its_own_options(shop):
    level = 'extern "C" int answer() {\n#ifdef __SSE4_2__\nreturn 2;\n#endif\nreturn 1; }\n'
    tree = Tree(shop, {**FILES, "answer.cpp": level, "CMakeLists.txt": CMAKE})
    inner = shop.shell_words("run", "--no-cuda", "--cpu", "x86-64-v2", "--", "sh", "-c", "cmake -B b; make -C b")
    result = tree.run(inner, "--no-cuda", "--strict").succeeded("built `demo`: 2 of 2 files compiled")
    assert result.stderr.count("opsbuild: built") == 1 and "warning" not in result.stderr
    assert "also compiled" not in result.stderr and tree.answer("b/libdemo.so") == 2


def test_two_runs_at_once_share_the_cache(shop):
    """Each compiler waits until the other run has one too."""
    meet = shop.script(
        "meet", f'touch {shop.folder}/$ME.here\nuntil [ -e {shop.folder}/$OTHER.here ]; do sleep 0.02; done\n"$@"'
    )
    trees = {name: Tree(shop, {**FILES, "CMakeLists.txt": CMAKE}, f"{name}/demo") for name in "abc"}
    trees["b"].write("include/value.h", "#define VALUE 2\n")

    def build(name, other):
        script = "cmake -G Ninja -B b; timeout 60 ninja -C b"
        return trees[name].run(script, "--no-cuda", "--launcher", meet, env={"ME": name, "OTHER": other})

    with ThreadPoolExecutor() as pool:
        for result in pool.map(build, "ab", "ba"):
            result.succeeded("built `demo`")
    # For the file that reads the edited header, the cache has the object of the run that ended last.
    assert re.search("took `demo` from the cache|1 of 2 files compiled", build("c", "a").succeeded().stderr)
    assert [tree.answer("b/libdemo.so") for tree in trees.values()] == [1, 2, 1]


RESPONSE_FILES = {
    "ninja": "-G Ninja -DCMAKE_NINJA_FORCE_RESPONSE_FILE=ON",
    "make": " ".join(f"-DCMAKE_CXX_USE_RESPONSE_FILE_FOR_{what}=ON" for what in ("INCLUDES", "OBJECTS", "LIBRARIES")),
}


@pytest.mark.parametrize("tool", RESPONSE_FILES)
def test_flags_in_response_files_are_cached_and_repaired(shop, tool):
    links_torch = f"""target_include_directories(demo PRIVATE {TORCH}/include)
target_link_libraries(demo -Wl,--no-as-needed {TORCH}/lib/libc10.so)
set_target_properties(demo PROPERTIES CXX_STANDARD 17 CXX_EXTENSIONS OFF)
"""
    files = {**FILES, "answer.cpp": CUDA_FILES["answer.cpp"] + ANSWER, "CMakeLists.txt": CMAKE + links_torch}
    first, second = (Tree(shop, files, name) for name in ("a/demo", "second folder/demo"))
    script = f"cmake {RESPONSE_FILES[tool]} -B b; cmake --build b -v"
    result = first.run(script, "--no-cuda", "--strict").succeeded("2 of 2 files compiled", "-std=c++17 is left out")
    assert " @" in result.stdout and b".note.opsbuild" in (first.folder / "b/libdemo.so").read_bytes()
    second.run(script, "--no-cuda").succeeded("took `demo` from the cache")
    second.write("include/value.h", "#define VALUE 7\n")
    second.run("cmake --build b", "--no-cuda").succeeded("1 of 1 file compiled")
    assert (first.answer("b/libdemo.so"), second.answer("b/libdemo.so")) == (1, 7)


@pytest.mark.parametrize(("compiler", "file"), [("g++", "a.cpp"), ("clang++", "a.cpp"), ("nvcc", "a.cu")])
def test_a_projects_own_lerp_means_what_it_did_before_cxx20(shop, compiler, file):
    source = """#include <math.h>
inline float lerp(float, float, float) { return 7; }
extern "C" int answer() { return lerp(0., 4., .5) * 10 + std::lerp(0., 4., .5); }
"""
    flag, env = ("-Xcompiler -fPIC", {}) if compiler == "nvcc" else ("-fPIC", {"CXX": compiler})
    makefile = f"libdemo.so:\n\t{compiler} {flag} -std=c++20 -I{TORCH}/include -c {file}\n\tnvcc -shared a.o -o $@\n"
    tree = Tree(shop, {file: source, "Makefile": makefile})
    for told in ("1 file compiled", "from the cache"):
        tree.run("make -B", "--arch", "8.0", env=env).succeeded("<math.h> is read without the `lerp`", told)
        assert tree.answer() == 72


def test_a_name_that_only_the_raised_standard_has_taken_gets_its_cause(shop):
    source = "#include <math.h>\nusing namespace std;\ninline float lerp(float a, float, float) { return a; }\n"
    source += "float half_way() { return lerp(0.f, 1.f, .5f); }\n"
    files = {"helper_math.h": source, "a.cpp": CUDA_FILES["answer.cpp"] + '#include "helper_math.h"\n'}
    tree = Tree(shop, {**files, **rule(f"c++ -std=c++17 -I{TORCH}/include -c a.cpp")})
    tree.make("--no-cuda").failed(["lerp", "since C++20"], ["rename `lerp`", "with that, the file compiles"], status=2)
