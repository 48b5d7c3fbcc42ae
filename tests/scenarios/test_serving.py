"""The hook serves a build only if the call would reach the same files, and OPSBUILD_NO_JIT stops all compiling."""

import ctypes
import os
import random
import shutil
import sys

import pytest
from quick_workshop import CALLER, READER, given
from workshop import TORCH

from opsbuild._jit.call import describe_load

NO_JIT = {"OPSBUILD_NO_JIT": "1"}


def _hooked():
    from torch.utils import cpp_extension

    from opsbuild._jit.hook import patch_cpp_extension

    if not hasattr(cpp_extension.load, "__wrapped__"):
        patch_cpp_extension(cpp_extension)
    return cpp_extension


def _answers(calls):
    answers = []
    for arguments in calls:
        try:
            answers.append(ctypes.CDLL(_hooked().load("demo", is_python_module=False, **arguments)).answer())
        except ImportError as refusal:
            answers.append(str(refusal))
    return answers


def served(shop, *calls, env=None):
    """For each call, which is a source and its include folders: what the op answers, or why it is refused."""
    src = shop.manifest.parent
    arguments = [{"sources": str(src / c[0]), "extra_include_paths": [str(src / f) for f in c[1:]]} for c in calls]
    return shop.in_child(_answers, arguments, env={**NO_JIT, **(env or {})})


def test_a_folder_that_hides_a_header_of_the_system(quick):
    files = {"vendored/zlib.h": "#define ZLIB_VERNUM 7", "deep/bits/wordsize.h": "", "harmless/other.h": ""}
    quick.op(f"#include <zlib.h>\n#define VALUE ZLIB_VERNUM\n{READER}", files, jit_name="demo").build().succeeded()
    same, harmless, vendored, deep = served(
        quick, *(["demo.cpp", *more] for more in ([], ["harmless"], ["vendored"], ["deep"]))
    )
    assert same == harmless == quick.answer() != 7
    assert "vendored/zlib.h would now be used" in vendored and "the system's bits/wordsize.h" in deep
    assert "would now be used" in served(quick, ["demo.cpp"], env={"CPATH": quick.manifest.parent / "vendored"})[0]

    quick.op(f"#include <zlib.h>\n#define VALUE ZLIB_VERNUM\n{READER}", jit_name="demo", include_dirs=["vendored"])
    quick.build().succeeded()
    shutil.rmtree(quick.manifest.parent / "vendored")
    assert "zlib.h would not be found where the build had it" in served(quick, ["demo.cpp"])[0]


def test_a_header_that_is_reached_from_another_one(quick):
    files = {f"{lib}/include/api.h": '#include "../detail/d.h"' for lib in ("lib", "lib2", "lib3")}
    files.update({f"{lib}/detail/d.h": f"#define VALUE {n}" for lib, n in [("lib", 1), ("lib2", 2), ("lib3", 1)]})
    quick.op(f"#include <api.h>\n{READER}", files, jit_name="demo", include_dirs=["lib/include"]).build().succeeded()
    other, copy = served(quick, ["demo.cpp", "lib2/include"], ["demo.cpp", "lib3/include"])
    assert "lib2/include/../detail/d.h has changed" in other and copy == 1


def test_a_header_beside_a_source_that_has_moved(quick):
    source = f'#include "v.h"\n{READER}'
    files = {"r1/s.cpp": source, "r2/s.cpp": source, "inc/v.h": "#define VALUE 1", "r2/v.h": "#define VALUE 2"}
    quick.op(None, files, jit_name="demo", sources=["r1/s.cpp"], include_dirs=["inc"]).build().succeeded()
    assert "r2/v.h has changed" in served(quick, ["r2/s.cpp", "inc"])[0]
    shutil.rmtree(quick.manifest.parent / "inc")  # as in an image that is stripped of headers
    assert served(quick, ["r1/s.cpp", "inc"]) == [1]


def test_an_archive_in_another_folder(quick):
    quick.op(CALLER, jit_name="demo", link_flags=["-Lone"], libraries=["g"])
    for folder, value in (("one", 1), ("two", 2)):
        quick.archive(f"{folder}/libg.a", value)
    quick.shell("mkdir shared; c++ -shared two/libg.a.o -o shared/libg.so")
    quick.build().succeeded()
    src = quick.manifest.parent
    calls = [
        {"sources": str(src / "demo.cpp"), "extra_ldflags": [f"-L{src / first}", f"-L{src}/one", "-lg"]}
        for first in ("one", "two", "shared")
    ]
    same, other, shared = quick.in_child(_answers, calls, env=NO_JIT)
    assert same == 1 and "two/libg.a has changed" in other and "shared/libg.so would now be linked" in shared


@pytest.mark.parametrize("seed", range(3))
def test_what_is_served_is_what_the_compiler_would_make(quick, seed):
    chance, folders = random.Random(seed), [f"f{number}" for number in range(6)]
    optional = "#if __has_include(<c.h>)\n#define C 4\n#else\n#define C 0\n#endif"
    source = f'#include "a.h"\n{optional}\n#define VALUE A + B + C\n{READER}'
    for folder in folders:
        quick.write(f"{folder}/s.cpp", source)
        headers = {
            "a.h": f'#include "b.h"\n#define A {chance.choice("001")}',
            "b.h": f"#define B {chance.choice('002')}",
            "c.h": "",
        }
        for name in chance.sample(list(headers), chance.randint(0, 2)) if folder != "f0" else ["a.h", "b.h"]:
            quick.write(f"{folder}/{name}", headers[name])
    calls = [
        [f"{chance.choice(folders)}/s.cpp", *chance.sample(folders, chance.randint(0, 2)), "f0"] for _ in range(25)
    ]
    quick.op(jit_name="demo", sources=calls[0][:1], include_dirs=calls[0][1:]).build().succeeded()
    answers = served(quick, *calls)
    assert answers[0] == quick.answer() and any(isinstance(answer, str) for answer in answers)
    for (path, *includes), answer in zip(calls, answers):
        if isinstance(answer, int):
            quick.shell(f"c++ -shared -fPIC {path} -I{' -I'.join(includes)} -o plain.so")
            assert quick.call(quick.manifest.with_name("plain.so")) == answer, (path, includes)


def _other_ways_in(source, folder):
    import inspect

    import setuptools

    os.chdir(folder)  # setuptools reads the project that it finds there
    module, said = _hooked(), {}

    def call(function, **named):
        unset = {name: None for name in inspect.signature(function).parameters}
        return function(**{**unset, **named, **({"build_directory": folder} if "build_directory" in unset else {})})

    said["served"] = ctypes.CDLL(call(module._jit_compile, name="demo", sources=[source])).answer()
    extension = module.BuildExtension.with_options(use_ninja=False)
    project = {
        "name": "x",
        "packages": [],
        "ext_modules": [module.CppExtension("x", [source])],
        "cmdclass": {"build_ext": extension},
    }
    ways = {
        "_jit_compile": lambda: call(module._jit_compile, name="other", sources=[source]),
        "ninja file": lambda: call(module._write_ninja_file_and_build_library),
        "ninja": lambda: call(module._run_ninja_build),
        "setuptools": lambda: setuptools.setup(script_args=["build_ext", "-b", folder, "-t", folder], **project),
    }
    for name, way in ways.items():
        try:
            said[name] = way()
        except ImportError as refusal:
            said[name] = str(refusal)
    return said


def test_no_jit_stops_every_way_into_torchs_compiler(quick):
    quick.op(jit_name="demo").build().succeeded()
    said = quick.in_child(_other_ways_in, str(quick.manifest.with_name("demo.cpp")), str(quick.folder), env=NO_JIT)
    assert said.pop("served") == 42 and all("OPSBUILD_NO_JIT forbids" in text for text in said.values()), said


def test_a_users_own_opsbuild_py_is_neither_run_nor_displaced(quick):
    quick.op(jit_name="demo").build().succeeded()
    quick.write("opsbuild.py", "print('mine')")
    job = "from torch.utils.cpp_extension import load\nload('demo', 'src/demo.cpp', is_python_module=False)\n"
    result = quick.execute([sys.executable, quick.write("job.py", job + "print('loaded')\nimport opsbuild")], NO_JIT)
    assert result.succeeded("demo is served from").stdout == "loaded\nmine\n"


def test_flags_pass_through_ninja_and_the_shell_as_in_torch():
    flags = {"extra_ldflags": ["-Wl,-rpath,'$$ORIGIN/lib'"], "extra_cflags": ["$$(echo -DA -DB)", "-isystem/s", "-I/i"]}
    call = describe_load({"name": "x", "sources": ["a.cuh"], **flags}, None)
    assert (call.link_flags, call.cxx_flags) == (["-Wl,-rpath,$ORIGIN/lib"], ["-DA", "-DB", "-isystem/s", "-I/i"])
    assert call.has_gpu_code and call.header_folders("cc") == ["/i", "/s"]


def test_a_folder_that_the_compiler_searches_after_torchs_hides_nothing(quick):
    quick.op(f"#include <torch/library.h>\n#define VALUE 1\n{READER}", {"late/torch/library.h": ""}, jit_name="demo")
    env = {"CPLUS_INCLUDE_PATH": quick.manifest.parent / "late"}
    quick.build(env=env).succeeded()
    assert served(quick, ["demo.cpp"], ["demo.cpp", TORCH / "include"], env=env) == [1, 1]


def test_a_cuda_call_is_served_unless_nvcc_would_look_elsewhere(shop):
    files = {"k.cu": f"#include <cuda_runtime.h>\n#include <v.h>\n{READER}", "c/v.h": "#define VALUE 1", "g/v.h": ""}
    shop.op(None, files, jit_name="demo", sources=["k.cu"], include_dirs=["c", "g"])
    shop.build("--arch", "8.0", cuda=True).succeeded()
    src = shop.manifest.parent
    same = {"sources": str(src / "k.cu"), "extra_include_paths": [str(src / "c"), str(src / "g")]}
    apart = {"sources": str(src / "k.cu"), "extra_cflags": [f"-I{src}/c"], "extra_cuda_cflags": [f"-I{src}/g"]}
    first, second = shop.in_child(_answers, [same, apart], env=NO_JIT)
    assert first == 1 and "g/v.h has changed" in second


def test_what_a_variable_added_to_the_build_and_torch_would_not(quick):
    source = f"#include <zlib.h>\n#ifndef VALUE\n#define VALUE ZLIB_VERNUM\n#endif\n{READER}"
    quick.op(source, {"../v/zlib.h": "#define ZLIB_VERNUM 7"}, jit_name="demo")
    quick.build(env={"CXXFLAGS": "-DVALUE=2"}).succeeded()
    assert served(quick, ["demo.cpp"]) == [quick.answer()] != [2]
    cpath = {"CPATH": quick.folder / "v"}
    quick.build(env={**cpath, "CXXFLAGS": "-O3 -D_FORTIFY_SOURCE=2"}).succeeded()
    assert served(quick, ["demo.cpp"], env=cpath) == [7] and "the system's zlib.h" in served(quick, ["demo.cpp"])[0]
    quick.library().with_name("lookups.json").write_text("{")
    assert "lookups.json is damaged" in served(quick, ["demo.cpp"], env=cpath)[0]


def test_a_shared_library_that_has_another_name_by_now(quick):
    def install(version):
        quick.shared_object(f"src/libg.so.{version}", given(version), f"-Wl,-soname,libg.so.{version}")
        quick.shell(f"ln -sf libg.so.{version} libg.so")

    src = quick.manifest.parent
    install(1)
    quick.op(CALLER, jit_name="demo", link_flags=[f"-Wl,-rpath,{src}", "-L."], libraries=["g"]).build().succeeded()
    calls = [{"sources": str(src / "demo.cpp"), "extra_ldflags": [f"-Wl,-rpath,{src}", f"-L{src}", "-lg"]}]
    assert quick.in_child(_answers, calls, env=NO_JIT) == [1]
    install(2)
    assert "libg.so would now be linked" in quick.in_child(_answers, calls, env=NO_JIT)[0]
