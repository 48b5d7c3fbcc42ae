"""The bodies that lean headers leave out because they are not expected to run. Small headers stand in for torch's."""

import os
import shutil
import subprocess

import pytest
from lean_proof import compare, lean_variables

# Both overloads must stay, since a 1 converts to a Wrapper. The compile fails unless the second loses its body.
OVERLOADS = """namespace at {
struct Wrapper { Wrapper(int) {} };
inline int pick(int value) { return value; }
inline int pick(Wrapper wrapper, unsigned int count = 0, const int sizes[2] = nullptr) { return no_such_name; }
inline int one() { return pick(1); }
}"""
CONVERTS = """namespace at {
struct Wrapper { Wrapper(int value) : value(value) {} int value; };
inline int unwrap(Wrapper wrapper) { return wrapper.value; }
inline int one() { return unwrap(1); }
}"""
MAIN = "int main() { return at::one() - 1; }"


def write(folder, library, name, code):
    (folder / "include/ATen").mkdir(parents=True)
    (folder / "include/ATen/library.h").write_text(library + "\n")
    (folder / name).write_text(f"#include <ATen/library.h>\n{code}\n")


def build_and_run(command, folder, compiler, *flags):
    """Returns what the compile has printed."""
    env = {**os.environ, **lean_variables(command, folder / "include", "a.cpp"), "LC_ALL": "C"}
    argv = [compiler, "-std=c++20", "-Iinclude", *flags, "-c", "a.cpp", "-o", "a.o"]
    done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    subprocess.run([compiler, *flags, "a.o"], cwd=folder, check=True)
    subprocess.run([folder / "a.out"], check=True)
    return done.stderr


@pytest.mark.parametrize("compiler", ["c++", "clang++"])
def test_an_overload_that_will_not_run_loses_its_body_without_a_warning(command, tmp_path, compiler):
    write(tmp_path, OVERLOADS, "a.cpp", MAIN)
    assert build_and_run(command, tmp_path, compiler, "-Wall", "-Wextra") == ""


@pytest.mark.parametrize("flags", [("c++", "-O0"), ("c++", "-O3"), ("clang++", "-O3"), ("c++", "-O2", "-flto=auto")])
def test_a_wrong_guess_shows_in_neither_the_program_nor_the_messages(command, tmp_path, flags):
    write(tmp_path, CONVERTS, "a.cpp", "static void spare() {}\n" + MAIN)
    printed = build_and_run(command, tmp_path, *flags, "-Wall")
    assert printed.count("[-Wunused-function]") == 1 and "idle_body" not in printed


FOR_GPU = {
    "a kernel behind a template that is defined later": (
        """template <class T> void launch(T*);
        inline void fill(float* data) { launch(data); }
        template <class T> __global__ void store(T* data) { *data = 1; }
        template <class T> void start(T* data) { store<<<1, 1>>>(data); }
        template <class T> void launch(T* data) { start(data); }""",
        "void go(float* data) { fill(data); }",
    ),
    "a kernel that a later body launches": (
        """template <class T> __global__ void store(T* data) { *data = 1; }
        inline void fill(float* data) { store<<<1, 1>>>(data); }""",
        "void go(float* data) { fill(data); }",
    ),
    "a kernel behind an inline member that is defined later": (
        """struct Filler { void start_filling(float*); void fill(float* data) { start_filling(data); } };
        template <class T> __global__ void store(T* data) { *data = 1; }
        inline void Filler::start_filling(float* data) { store<<<1, 1>>>(data); }""",
        "void go(float* data) { Filler().fill(data); }",
    ),
    "the project's kernel behind an inline function that is defined later": (
        """inline void start_filling(float*);
        inline void fill(float* data) { start_filling(data); }
        #line 1 "own.h"
        template <class T> __global__ void store_one(T* data) { *data = 1; }
        template <class T> void launch_one(T* data) { store_one<<<1, 1>>>(data); }
        #line 9 LIBRARY
        inline void start_filling(float* data) { launch_one(data); }""",
        "void go(float* data) { fill(data); }",
    ),
    "a kernel and a variable that only the host's text uses": (
        """template <class T> __global__ void store(T* data) { *data = 1; }
        template <class T> struct Starter { Starter(T* data) { store<<<1, 1>>>(data); } };
        inline void fill(float* data) { Starter<float>{data}; }
        static __constant__ float table[4];""",
        """void go(float* data) {
        #ifndef __CUDA_ARCH__
          fill(data);
          cudaMemcpyToSymbol(table, data, 16);
        #endif
        }""",
    ),
    "a variable whose constructor must be empty": (
        "struct Cell { Cell() {} int value; };",
        "__device__ Cell cell; __global__ void load(int* data) { *data = cell.value; }",
    ),
    "a definition that does not repeat its attribute": (
        """#include <new>
        struct A { __host__ __device__ int next(int); };
        inline int A::next(int value) { return value + 1; }""",
        "__global__ void store(int* data) { new (data) int(A().next(2)); }",
    ),
}


@pytest.mark.parametrize("name", FOR_GPU)
def test_the_gpus_code_stays_the_same(command, tmp_path, name):
    library, code = FOR_GPU[name]
    write(tmp_path, library.replace("LIBRARY", f'"{tmp_path}/include/ATen/library.h"'), "a.cu", code)
    argv = ["nvcc", "-std=c++17", "-arch=sm_80", f"-I{tmp_path}/include", "-c", f"{tmp_path}/a.cu", "-o", "a.o"]
    _, has_gpu_code, different = compare(argv, lean_variables(command, tmp_path / "include", "a.cu"))
    assert has_gpu_code and different == []


def test_a_body_that_the_gpu_needs_is_missed_even_where_no_assembler_runs(command, tmp_path):
    library = "namespace at { __host__ __device__ inline int next(int); }\ninline int at::next(int a) { return a + 1; }"
    write(tmp_path, library, "a.cu", "__global__ void step(int* data) { *data = at::next(*data); }")
    argv = ["nvcc", "-gencode=arch=compute_80,code=compute_80", "-Iinclude", "-c", "a.cu"]
    subprocess.run(argv, cwd=tmp_path, check=True)
    env = {**os.environ, **lean_variables(command, tmp_path / "include", "a.cu")}
    done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode != 0 and "asm operand" in done.stderr


def nvcc(command, folder, *flags, launcher=()):
    env = {**os.environ, **lean_variables(command, folder / "include", "a.cu"), "CCACHE_DIR": str(folder / "ccache")}
    argv = [*launcher, "nvcc", "-arch=sm_80", "-Iinclude", *flags, "-c", "a.cu", "-o", "a.o"]
    return subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True)


def link_and_run(folder):
    subprocess.run(["nvcc", "-arch=sm_80", "a.o"], cwd=folder, check=True)
    subprocess.run([folder / "a.out"], check=True)


KERNEL = "static __global__ void store(int* data) { *data = 1; }\nvoid go(int* data) { store<<<1, 1>>>(data); }\n"


def test_a_cuda_file_loses_the_hosts_idle_bodies_too(command, tmp_path):
    write(tmp_path, OVERLOADS, "a.cu", KERNEL + MAIN)
    done = nvcc(command, tmp_path, "-Xcompiler=-Wall,-Wextra")
    assert (done.returncode, done.stderr) == (0, "")
    link_and_run(tmp_path)


@pytest.mark.parametrize(
    ("launcher", "flags"),
    [([], []), (["ccache"], []), ([], ["-rdc=true"]), ([], ["-ccbin=clang++"]), ([], ["-Xcompiler=-flto=auto"])],
    ids=["plain", "ccache", "relocatable", "clang", "lto"],
)
def test_a_wrong_guess_in_a_cuda_file_does_not_make_its_gpu_code_twice(command, tmp_path, launcher, flags):
    write(tmp_path, CONVERTS, "a.cu", KERNEL + "#warning mind the gap\nvoid spare() { int unused; }\n" + MAIN)
    done = nvcc(command, tmp_path, *flags, "--resource-usage", launcher=launcher)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "wrong_guess").exists() == ("-Xcompiler=-flto=auto" not in flags)
    plain = subprocess.run([*done.args[len(launcher) : -1], "b.o"], cwd=tmp_path, capture_output=True, text=True)
    for message in ("mind the gap", "never referenced", "ptxas info", "idle_body"):
        assert done.stderr.count(message) == plain.stderr.count(message), done.stderr
    link_and_run(tmp_path)


def test_a_cache_below_nvcc_notices_a_change_in_a_body_that_the_guess_left_out(command, tmp_path):
    write(tmp_path, CONVERTS, "a.cu", KERNEL + MAIN)
    (tmp_path / "g++").symlink_to(shutil.which("ccache"))
    for added in (0, 1):
        (tmp_path / "include/ATen/library.h").write_text(CONVERTS.replace("wrapper.value", f"wrapper.value + {added}"))
        done = nvcc(command, tmp_path, f"-ccbin={tmp_path}/g++", "--keep")  # or each run's files have other names
        assert done.returncode == 0 and (tmp_path / "wrong_guess").exists(), done.stderr
        subprocess.run(["nvcc", "-arch=sm_80", "a.o"], cwd=tmp_path, check=True)
        assert subprocess.run([tmp_path / "a.out"]).returncode == added


# The GPU's text has no use for `fill`, and nothing before `fill` shows that it leads to a kernel.
HIDDEN_KERNEL = """template <class T> void launch(T*);
inline void fill(float* data) { launch(data); }
template <class T> __global__ void store(T* data) { *data = 1; }
template <class T> void launch(T* data) { store<<<1, 1>>>(data); }"""
ONLY_FOR_HOST = "void go(float* data) {\n#ifndef __CUDA_ARCH__\n  fill(data);\n#endif\n}"


def test_a_kernel_that_the_gpus_text_has_lost_fails_the_lean_compile(command, tmp_path):
    write(tmp_path, HIDDEN_KERNEL, "a.cu", ONLY_FOR_HOST)
    done = nvcc(command, tmp_path)
    assert done.returncode != 0 and "opsbuild_missing_kernel" in done.stderr


def test_no_kernel_is_lost_where_only_the_link_would_tell(command, tmp_path):
    write(tmp_path, HIDDEN_KERNEL, "a.cu", ONLY_FOR_HOST)
    done = nvcc(command, tmp_path, "-Xcompiler=-flto=auto", "--resource-usage")
    assert done.returncode == 0 and "Compiling entry function '_Z5storeIfEvPT_'" in done.stderr
