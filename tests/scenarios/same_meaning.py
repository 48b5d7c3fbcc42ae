"""Builds the same code with plain torch and with opsbuild, and reads from each library how it was compiled."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import make_calls
from gpu_code import gpu_code_of_library

# A macro that is not defined shows as its own name. FIRST to SHADOW are the tests' own.
MACROS = (
    *("FIRST", "SECOND", "FORCED", "ANGLED", "QUOTED", "SHADOW"),
    *("TORCH_EXTENSION_NAME", "TORCH_API_INCLUDE_EXTENSION_H", "NDEBUG", "_GLIBCXX_USE_CXX11_ABI"),
    *("__cplusplus", "__STRICT_ANSI__", "__EXCEPTIONS", "_OPENMP", "_REENTRANT"),
    *("__OPTIMIZE__", "__OPTIMIZE_SIZE__", "__FAST_MATH__", "__FINITE_MATH_ONLY__"),
    *("__SSE4_2__", "__AVX2__", "__FMA__", "__CUDA_NO_HALF_OPERATORS__", "__CUDACC_RELAXED_CONSTEXPR__"),
)

_PROBE = r"""#include <stdio.h>
#include <sysexits.h>
#if __has_include(<angled.h>)
#include <angled.h>
#endif
#if __has_include("quoted.h")
#include "quoted.h"
#endif
#define TEXT_OF(...) #__VA_ARGS__
#define TEXT(...) TEXT_OF(__VA_ARGS__)
#define SHOW(name) #name "=" TEXT(name) "\n"
#ifdef __cplusplus
#define C_NAME extern "C"
#else
#define C_NAME
#endif
#define EXPORTED C_NAME __attribute__((visibility("default")))
C_NAME int given(void);
C_NAME int unmarked_@FUNCTION@(void) { return 0; }
EXPORTED const char* @FUNCTION@(void) {
  static char text[8192];
  volatile double tenth = 0.1, zero = 0;
  volatile double not_a_number = zero / zero;
  snprintf(text, sizeof text, "%sfile=%s\nrest=%g\nis_nan=%d\nchar=%d\ngiven=%d\n", @MACROS@, __FILE__,
           tenth * 10 - 1, __builtin_isnan(not_a_number) != 0, (char)-1, @GIVEN@);
  return text;
}
"""

# Python.h takes ten times as long to compile as all the rest, so this declares the little that a module needs.
_MODULE = r"""
#define INIT_OF(name) PyInit_##name
#define INIT(name) INIT_OF(name)
C_NAME void* PyModule_Create2(void* definition, int api_version);
static struct { long object[5]; const char* name; const char* doc; long size; void* functions[5]; } definition = {
    {1}, TEXT(TORCH_EXTENSION_NAME), 0, -1, {0}};
EXPORTED void* INIT(TORCH_EXTENSION_NAME)(void) { return PyModule_Create2(&definition, 1013); }
"""

# Without it plain torch compiles no CUDA code: NVIDIA's wheels are not laid out as it expects.
HAS_TOOLKIT = bool(os.environ.get("CUDA_HOME") or shutil.which("nvcc") or os.path.isdir("/usr/local/cuda"))
HAS_AVX2 = {"avx2", "fma"} <= set(Path("/proc/cpuinfo").read_text().split())


def _probe(function, macros, given):
    shown = " ".join(f"SHOW({name})" for name in macros)
    return _PROBE.replace("@FUNCTION@", function).replace("@MACROS@", shown).replace("@GIVEN@", given)


def probe(given="0", is_module=False):
    """A source, in C and C++ alike, that reports its macros, the headers that it found, and some computed values."""
    return _probe("facts", [*MACROS, "__clang__"], given) + (_MODULE if is_module else "")


CUDA_PROBE = _probe("cuda_facts", MACROS, "0") + "__global__ void fill(int* x) { *x = 1; }\n"


def write_headers(shop, folder, names=("angled.h", "quoted.h", "sysexits.h")):
    """Headers that a probe includes, each of which tells it the folder's name. The system has a sysexits.h too."""
    macros = {"angled.h": "ANGLED", "quoted.h": "QUOTED", "sysexits.h": "SHADOW"}
    for name in names:
        shop.write(folder / name, f"#define {macros[name]} {folder.name}\n")


def write_archive(shop, archive, value):
    """A static library whose `given()` returns the value."""
    source = shop.write(archive.with_suffix(".c"), f"int given(void) {{ return {value}; }}\n")
    subprocess.run(["cc", "-c", "-fPIC", source, "-o", source.with_suffix(".o")], check=True)
    subprocess.run(["ar", "rc", archive, source.with_suffix(".o")], check=True)


def gencode(*names):
    return [f"-gencode=arch=compute_{name},code=sm_{name}" for name in names]


def describe_library(library):
    listed = subprocess.run(["nm", "-D", "--defined-only", "-j", library], capture_output=True, text=True, check=True)
    return {"exported": sorted(listed.stdout.split()), "gpu_code": gpu_code_of_library(library)}


def warnings_in(result):
    return re.findall(r"^warning: .*", result.stderr, re.MULTILINE)


def complaints_in(result):
    """The lines in which `run` warns, or says that it left a build to torch or to the project."""
    return re.findall(r"^(?:warning: |error: |.*ran as it would have|.*project's own).*", result.stderr, re.MULTILINE)


def differences(expected, found):
    """For each build, the facts that differ, as pairs of the expected value and the one that was found."""
    differing = {}
    for label, facts in expected.items():
        other = found.get(label, {"error": "there is no result"})
        names = ["error"] if "error" in {**facts, **other} else {**facts, **other}
        if pairs := {name: (facts.get(name), other.get(name)) for name in names if facts.get(name) != other.get(name)}:
            differing[label] = pairs
    return differing


def column(results, name):
    """One fact of each build, or else its error."""
    return {label: facts.get(name, facts.get("error")) for label, facts in results.items()}


def plain_variables(shop):
    """No hook, and no ccache, which torch would put in front of the compiler."""
    return {**shop.with_ninja(), "OPSBUILD_DISABLE": "1", "TORCH_NO_COMPILER_WRAPPER": "1"}


def call(name, sources=("probe.cpp",), variables=None, own_process=False, function="load", **arguments):
    """One call for `Calls`. The program sets `variables` around it. For `load_inline`, the sources are its texts."""
    if function == "load":
        arguments["sources"] = list(sources)
    else:
        arguments.update(cpp_sources=list(sources[:1]), cuda_sources=list(sources[1:]), no_implicit_headers=True)
    arguments = {"name": name, "is_python_module": False, **arguments}
    return {"function": function, "arguments": arguments, "variables": variables or {}, "own_process": own_process}


class Calls:
    """A program that makes these calls, by label. Each way of running it returns the facts by label."""

    def __init__(self, shop, calls):
        self.shop, self.calls = shop, calls
        self.result = None  # of the latest command

    def plain(self, env=None):
        results = self._execute([], {**plain_variables(self.shop), **(env or {})})
        errors = {label: facts["error"] for label, facts in results.items() if "error" in facts}
        assert not errors, f"plain torch cannot build these calls: {errors}"
        return results

    def under_run(self, *options, env=None, before=()):
        return self._execute([*before, self.shop.command, "run", *options, "--"], env)

    def captured(self, env=None):
        return self._execute([self.shop.command, "capture", "-o", "ops.toml", "--"], env)

    def later(self, env=None):
        """A job without `run`, which may not compile."""
        return self._execute([], {"OPSBUILD_NO_JIT": "1", **(env or {})})

    def _execute(self, launcher, env):
        folder = self.shop.folder
        shutil.rmtree(folder / "jit", ignore_errors=True)
        for each in self.calls.values():
            if build_directory := each["arguments"].get("build_directory"):
                shutil.rmtree(folder / build_directory, ignore_errors=True)
                (folder / build_directory).mkdir(parents=True)
        (folder / "calls.json").write_text(json.dumps(self.calls, default=os.fspath))
        argv = [*launcher, sys.executable, make_calls.__file__, "calls.json", "results.json"]
        self.result = self.shop.execute(argv, {**self.shop.with_ninja(), **(env or {})}).succeeded()
        results = json.loads((folder / "results.json").read_text())
        for facts in results.values():
            if "library" in facts:
                facts.update(describe_library(folder / facts.pop("library")))
        return results


_SETUP = """import os, setuptools
os.environ.update({variables!r})
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension
extensions = [
    (CUDAExtension if any(file.endswith(".cu") for file in keys["sources"]) else CppExtension)(name, **keys)
    for name, keys in {extensions!r}.items()
]
builder = BuildExtension.with_options(use_ninja={use_ninja}, no_python_abi_suffix=True)
setuptools.setup(name="demo", version="1.0", packages=[], ext_modules=extensions, cmdclass=dict(build_ext=builder))
"""
BUILD = (sys.executable, "setup.py", "-q", "build_ext", "--build-temp", "build/temp", "--build-lib", "build/lib")
BUILD_IN_PLACE = (*BUILD, "--inplace")


def _read_all_facts(libraries):
    return {name: make_calls.read_facts(library) for name, library in libraries.items()}


class Extensions:
    """A setup.py with these extensions, by name, which sets `variables` itself. Each build starts afresh."""

    def __init__(self, shop, folder, extensions, use_ninja=True, variables=None):
        self.shop, self.folder, self.names = shop, folder, list(extensions)
        self.result = None  # of the latest command
        text = _SETUP.format(extensions=extensions, use_ninja=use_ninja, variables=variables or {})
        shop.write(folder / "setup.py", text)

    def plain(self, command=BUILD_IN_PLACE, env=None):
        result = self.execute(command, {**plain_variables(self.shop), **(env or {})})
        assert result.status == 0, f"plain torch cannot build this project:\n{result.stdout}{result.stderr}"
        return self.facts()

    def under_run(self, *options, **more):
        self.run(*options, **more).succeeded()
        return self.facts()

    def run(self, *options, command=BUILD_IN_PLACE, env=None, before=()):
        return self.execute([*before, self.shop.command, "run", *options, "--", *command], env)

    def execute(self, argv, env):
        shutil.rmtree(self.folder / "build", ignore_errors=True)
        for library in self.folder.glob("*.so"):
            library.unlink()
        self.result = self.shop.execute(["env", "-C", self.folder, *argv], {**self.shop.with_ninja(), **(env or {})})
        return self.result

    def library(self, name):
        in_place = self.folder / f"{name}.so"
        return in_place if in_place.exists() else self.folder / "build/lib" / in_place.name

    def facts(self):
        libraries = {name: str(self.library(name)) for name in self.names}
        facts = self.shop.in_child(_read_all_facts, libraries)
        return {name: {**facts[name], **describe_library(library)} for name, library in libraries.items()}
