"""Hiding the builder's folders and flags changes nothing that a program computes, and serves no old code."""

import pytest
from quick_workshop import CALLER
from test_serving import NO_JIT, _answers

OPENS = """#include <cassert>
#include <cstdio>
#include <cstring>
void die(const char*, int) {{}}
int checked(int x) {{ assert(x); return x; }}
extern "C" int answer() {{ {body} }}
"""


@pytest.mark.parametrize(
    "body",
    [
        'return fopen("/usr/include/stdio.h", "r") != nullptr;',
        'FILE* file = fopen(__FILE__, "r"); if (!file) die(__FILE__, __LINE__); return file != nullptr;',
        "const char* volatile name = \"src/demo.cpp\"; return name[0] == 's';",
    ],
    ids=["a header of the system", "its own file", "the ending of its own path"],
)
def test_a_path_that_the_code_uses_is_kept(quick, body):
    quick.op(OPENS.format(body=body), jit_name="demo", cxx_flags=["-O2"]).build(env={"CXX": "clang++"}).succeeded()
    assert quick.answer() == 1


def test_a_folder_beside_the_manifests_is_not_named_in_the_library(quick):
    quick.write("../zq7folder/outside.h", "#include <cassert>\nint outside(int x) { assert(x); return x; }")
    quick.op("#include <outside.h>\n", include_dirs=["../zq7folder"]).build().succeeded()
    assert b"outside.h" in quick.library().read_bytes() and b"zq7folder" not in quick.library().read_bytes()


@pytest.mark.parametrize(
    "env", [{"CXXFLAGS": "-DKEY=zq7secret-abc.def"}, {"LDFLAGS": "-Wl,--token,zq7secret"}], ids=["CXXFLAGS", "LDFLAGS"]
)
def test_no_part_of_a_value_is_repeated_when_a_build_fails(quick, env):
    result = quick.op("#ifdef KEY\nint x = KEY;\n#endif\n").build(env=env)
    assert result.status == 1 and "zq7secret" not in result.stdout + result.stderr
    assert not [file for file in quick.prefix.rglob("*") if file.is_file() and b"zq7secret" in file.read_bytes()]


def _answer_with_no_listing(arguments):
    import os

    listdir = os.listdir
    os.listdir = lambda folder: [] if "zq7closed" in os.path.basename(str(folder).rstrip("/")) else listdir(folder)
    return _answers([arguments])[0]


def test_a_calls_archive_is_compared_below_a_folder_that_cannot_be_listed(quick):
    name = "../zq7closed/inner/libg.a"
    quick.archive(name, 1)
    archive = str((quick.manifest.parent / name).resolve())
    quick.op(CALLER, jit_name="demo", link_flags=[archive]).build().succeeded()
    call = {"sources": str(quick.manifest.with_name("demo.cpp")), "extra_ldflags": [archive]}
    assert quick.in_child(_answer_with_no_listing, call, env=NO_JIT) == 1
    quick.archive(name, 2)
    assert "libg.a has changed" in quick.in_child(_answer_with_no_listing, call, env=NO_JIT)
