"""Failure kinds of the build driver, ninja and the host compiler. Each test is named after its kind."""

import shutil
import sys

import pytest
from workshop import CUDA_OP, KERNEL, TORCH, Workshop, module_source, plain_source


@pytest.fixture
def alone(shop):
    """The command, installed where no ninja and no Python lie beside it."""
    home = shop.folder / "alone"
    (home / "bin").mkdir(parents=True)
    (home / "share").symlink_to(shop.command.resolve().parents[1] / "share")
    shop.command = shutil.copy(shop.command, home / "bin")
    return shop.op()


def test_ninja_missing(alone):
    no_ninja = alone.path_with("c++", "as", "ld")
    alone.build("--torch", TORCH, env=no_ninja).failed("ninja was not found", "pip install ninja")
    alone.build("--python", sys.executable, env=no_ninja).succeeded()  # the one beside that Python
    assert alone.answer(env=no_ninja) == 42


def test_ninja_broken(alone):
    crashes = alone.script("a/ninja", "kill -SEGV $$")
    idles = alone.script("b/ninja", "exit 0")
    path = f"{crashes.parent}:{idles.parent}:{alone.path_with('c++', 'as', 'ld')['PATH']}"
    faults = [f"{crashes} crashed with SIGSEGV", f"{idles} exited with status 0 but built nothing"]
    alone.build("--torch", TORCH, env={"PATH": path}).failed(faults, "--force-reinstall ninja")

    real = f"{sys.prefix}/bin/ninja"
    passes_the_probe = alone.script("c/ninja", f"[ $# = 0 ] && exec {real}; exit 0")
    result = alone.build("--torch", TORCH, env={"PATH": f"{path}:{passes_the_probe.parent}"})
    result.failed("did not build it", "--force-reinstall ninja")
    alone.build("--torch", TORCH, env={"PATH": f"{path}:{sys.prefix}/bin"}).succeeded()


def test_sigchld_ignored(shop):
    ignoring = ["env", "--ignore-signal=CHLD"]
    shop.op().build(before=ignoring).succeeded()
    shop.op("#error still seen").build(before=ignoring).failed("still seen", "log")


@pytest.mark.parametrize("name", ["a b$c", "é,'\"#|:;*[x]&\\ $(touch ran)`touch ran`"])
def test_path_quoting_keeps_any_character(command, tmp_path, name):
    (tmp_path / name).mkdir()
    shop = Workshop(command, tmp_path / name)
    shop.prefix = shop.folder / "prefix"
    files = {
        f"{name}.cpp": '#include "value.h"\nextern "C" int answer() { return VALUE; }',
        f"{name}.cu": '#include "value.h"\n#include "beside.h"\n' + KERNEL,
        "plain.cu": '#include "beside.h"\n',
        "beside.h": "",
        f"{name}/value.h": "#define VALUE 1",
    }
    shop.op("// nothing", files, sources=["*.cpp", "*.cu"], include_dirs=[name])
    arguments = ["--arch", "8.0", "--prefix", shop.prefix, "--build-dir", shop.folder / "build"]
    searched = {"OPSBUILD_PREFIX": tmp_path / "link"}  # a colon cannot be in the variable
    (tmp_path / "link").symlink_to(shop.prefix)
    shop.build(*arguments, cuda=True, env={"TMPDIR": shop.folder}).succeeded("1 built")
    assert shop.answer(env=searched) == 1
    shop.build(*arguments, cuda=True).succeeded("1 up to date")
    shop.write("beside.h", "#error reached")
    shop.build(*arguments, cuda=True).failed([str(shop.manifest.with_name("beside.h")), "reached"], "log")
    assert not list(tmp_path.rglob("ran"))


def test_path_quoting(shop):
    shop.op(files={"a\nb.cpp": ""}, sources=["*.cpp"]).build().failed("line break", "rename", 2)


def test_false_okay(shop):
    writes_nothing = shop.script("c++", "echo 'c++ (GCC) 12.2.0'")
    for cxx, cause in [("/nonexistent", "not a program"), (writes_nothing, "writes no library")]:
        report = shop.report(env={"CXX": cxx})
        assert not any(row["compatible"] for row in report["ops"])
        assert cause in report["machine"]["compiler"]["reason"] and "CXX" in report["machine"]["compiler"]["fix"]


def test_cxx_missing(shop):
    no_compiler = shop.op().path_with("as", "ld")
    shop.build(env=no_compiler).failed("skipped `demo`: no C++ compiler", "apt install g++").said("1 skipped")
    shop.build("demo", env=no_compiler).failed("no C++ compiler", "apt install g++")
    shop.build("--strict", env=no_compiler).failed("no C++ compiler", "another machine")
    shop.build("demo", env=shop.path_with(**{"g++-12": "g++"})).succeeded()


def test_cxx_missing_takes_a_command_for_cxx(shop):
    launcher = shop.script("launch", f'echo "$@" >> {shop.folder}/launched; exec "$@"')
    shop.op(plain_source("VALUE")).build(env={"CXX": f"{launcher} clang++ -DVALUE=5"}).succeeded()
    assert shop.answer() == 5 and "demo.cpp" in (shop.folder / "launched").read_text()


def test_cxx_incomplete(shop):
    (shop.folder / "bin").mkdir()
    driver = shutil.copy(shutil.which("g++"), shop.folder / "bin")
    shop.op(**CUDA_OP).build("demo", env={"CXX": driver}).failed([driver, "cc1plus"], "apt install g++")
    shop.build("demo", env={"CXX": "gcc"}).failed("cannot link C++", "CXX=g++")
    nvcc = next(c for c in shop.plan(env={"CXX": "clang++"})["commands"] if c[0].endswith("nvcc"))
    assert nvcc[nvcc.index("-ccbin") + 1] == shutil.which("clang++")


def test_cxx_too_old(shop):
    rejects = "echo \"c++: error: unrecognized command line option '-std=c++20'\" >&2; exit 1"
    old = shop.script("old/c++", f'[ "$1" = --version ] && echo "c++ (GCC) 4.8.5 20150623" && exit; {rejects}')
    shop.op().build("demo", env={"CXX": old}).failed(["GCC 4.8.5", "or later"], "CXX=")
    first_on_path = {"PATH": f"{old.parent}:{shop.environment['PATH']}"}
    assert shop.build("demo", "--json", env=first_on_path).succeeded().json["machine"]["compiler"]["path"] != str(old)


def test_cxx_std_pinned(shop):
    source = "#include <c10/util/ArrayRef.h>"
    shop.op(source, abi="torch", cxx_flags=["-std=c++14"]).build().failed(
        ["-std=c++14", "ops.toml"], "remove -std=c++14"
    )
    shop.op(source, abi="torch").build(env={"CXXFLAGS": "-std=c++14"}).failed("-std=c++14 in CXXFLAGS", "remove")


def test_dev_package_missing(shop):
    tables = """
    [op.module]
    version = "1.0.0"
    abi = "python"
    sources = ["module.cpp"]"""
    shop.op(files={"module.cpp": module_source("module")}, tables=tables)
    without_headers = f'{sys.executable} "$@" | sed \'s|"include_dir": "[^"]*|"include_dir": "/empty|\''
    arguments = ["--python", shop.script("python", without_headers), "--json"]
    result = shop.build(*arguments).succeeded("skipped `module`", "no Python.h in /empty", "python3-dev")
    assert [row["status"] for row in result.json["ops"]] == ["ready", "missing"]
    shop.op(libraries=["absent"]).build("demo").failed("libabsent.so", "libabsent-dev")
    shop.op("#include <absent/api.h>").build().failed("`absent/api.h`", "include_dirs")
