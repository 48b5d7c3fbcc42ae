"""Whatever changes an op's code makes it stale and builds it again, and little else does."""

import os
import shutil

import pytest
from quick_workshop import CALLER, READER, QuickWorkshop
from workshop import CUDA_OP, KERNEL, plain_source

FROM_HEADER = f"#include <value.h>\n{READER}"


def define(value):
    return f"#define VALUE {value}\n"


@pytest.mark.parametrize(
    ("flags", "ldflags"),
    [
        (["-Wl,--whole-archive,SRC/libg.a,--no-whole-archive"], None),
        (["-L.", "-Wl,--whole-archive,-lg,--no-whole-archive"], None),
        (["-L.", "-l", "g"], None),
        (["-L.", "-Wl,-Bstatic", "-lg", "-Wl,-Bdynamic"], None),
        (["@link.rsp"], None),
        (["script.ld"], None),
        (["-fuse-ld=gold", "script.ld"], None),
        ([], "-Lsrc -lg"),
        ([], "SRC/libg.a"),
    ],
)
def test_an_archive_however_it_is_named(quick, flags, ldflags):
    src = str(quick.manifest.parent)
    files = {"link.rsp": f"{src}/libg.a", "script.ld": f"INPUT({src}/libg.a)"}
    quick.op(CALLER, files, link_flags=[flag.replace("SRC", src) for flag in flags]).archive("libg.a", 1)
    if "-Wl,-Bstatic" in flags:
        quick.shell("c++ -shared libg.a.o -o libg.so")
    quick.expect_rebuilt(1, lambda: quick.archive("libg.a", 2), 2, {"LDFLAGS": ldflags and ldflags.replace("SRC", src)})


def test_the_member_of_a_thin_archive(quick):
    quick.op(CALLER, link_flags=["libg.a"]).archive("libg.a", 1, "rcT")
    quick.expect_rebuilt(1, lambda: quick.shell("sed -i s/1/2/ libg.a.cpp; c++ -c -fPIC libg.a.cpp -o libg.a.o"), 2)


def test_an_archive_that_hides_another(quick):
    quick.op(CALLER, link_flags=["-Lfirst", "-L."], libraries=["g"]).archive("libg.a", 1)
    quick.expect_rebuilt(1, lambda: quick.archive("first/libg.a", 2), 2)


def test_a_linker_with_no_dependency_file(quick):
    refusal = "echo \"ld: unrecognized option '--dependency-file=x'\" >&2; exit 1"
    old = quick.script("old/c++", f'case "$*" in *--dependency-file*) {refusal};; esac\nexec c++ "$@"')
    quick.op(CALLER, link_flags=["-L.", "-lg"]).archive("libg.a", 1)
    quick.expect_rebuilt(1, lambda: quick.archive("libg.a", 2), 2, {"CXX": old})


def test_a_file_that_the_linker_writes_is_no_input(quick):
    quick.op(link_flags=[f"-Wl,-Map={quick.folder}/demo.map"])
    quick.expect_rebuilt(42, lambda: quick.write("demo.cpp", plain_source(7)), 7)


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize(
    ("source", "flags", "name"),
    [
        ('#include "value.h"', ["-Ilate"], "value.h"),
        ("#include <value.h>", ["-Iearly", "-Ilate"], "early/value.h"),
        ("#include <value.h>", ["-Iabsent", "-Ilate"], "absent/value.h"),
        ("#define NAME(x) <x.h>\n#include NAME(value)", ["-Iearly", "-Ilate"], "early/value.h"),
        ("", ["-include", "value.h", "-Iearly", "-Ilate"], "early/value.h"),
        ("#include <iso646.h>\n#ifndef VALUE\n#define VALUE 1\n#endif", ["-Iearly"], "early/iso646.h"),
        ("#include <value.h>", ["-Iwrapper", "-Iearly", "-Ilate"], "early/value.h"),
    ],
)
def test_a_new_header_that_hides_an_old_one(quick, compiler, source, flags, name):
    files = {"late/value.h": define(1), "early/other.h": "", "wrapper/value.h": "#include_next <value.h>\n"}
    quick.op(f"{source}\n{READER}", files, cxx_flags=flags)
    quick.expect_rebuilt(1, lambda: quick.write(name, define(2)), 2, {"CXX": compiler})


@pytest.mark.parametrize(
    "test",
    [
        '#if __has_include("new.h")',
        "#define HAS(x) __has_include(x)\n#if HAS(<new.h>)",
        "#define NAME <new.h>\n#if __has_include(NAME)",
    ],
)
def test_a_header_that_is_only_asked_about(quick, test):
    quick.op(f"{test}\n{define(2)}#else\n{define(1)}#endif\n{READER}", include_dirs=["."])
    quick.expect_rebuilt(1, lambda: quick.write("new.h", ""), 2)
    (quick.manifest.parent / "new.h").unlink()
    assert "new.h is gone" in quick.row()["reason"]


def test_a_header_that_stops_hiding_another(quick):
    quick.op(FROM_HEADER, {"a/value.h": define(1), "b/value.h": define(2)}, include_dirs=["a", "b"])
    quick.expect_rebuilt(1, (quick.manifest.parent / "a/value.h").unlink, 2)


def test_nested_files_of_options(quick):
    files = {"outer.rsp": f"@{quick.manifest.parent}/inner.rsp", "inner.rsp": "-DVALUE=1"}
    quick.op(READER, files, cxx_flags=["@outer.rsp"])
    quick.expect_rebuilt(1, lambda: quick.write("inner.rsp", "-DVALUE=2"), 2)


@pytest.mark.parametrize("flag", ["-MMD", "@flags.rsp"])
def test_a_flag_that_would_cut_the_dependency_file_short(quick, flag):
    quick.op(FROM_HEADER, {"inc/value.h": define(1), "flags.rsp": "-MMD"}, cxx_flags=[flag, "-isystem", "inc"])
    quick.expect_rebuilt(1, lambda: quick.write("inc/value.h", define(2)), 2)


@pytest.mark.parametrize("flag", ["-Icur", "-isystemSRC/cur"])
def test_a_folder_that_is_a_link(quick, flag):
    files = {"v1/value.h": define(1), "v2/value.h": define(2)}
    quick.op(FROM_HEADER, files, cxx_flags=[flag.replace("SRC", str(quick.manifest.parent))]).shell("ln -s v1 cur")
    quick.expect_rebuilt(1, lambda: quick.shell("ln -sfn v2 cur"), 2)


def test_a_precompiled_header(quick):
    def precompile(value):
        """The header itself stays the same, so only the precompiled one can give the value."""
        quick.write("made.h", define(value))
        quick.shell("c++ -std=c++20 -O2 -fPIC -x c++-header made.h -o value.h.gch")

    quick.op(f'#include "value.h"\n{READER}', {"value.h": define(0)}, runtime_dispatch=True)
    precompile(1)
    quick.expect_rebuilt(1, lambda: precompile(2), 2)


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_a_file_that_the_assembler_includes(quick, compiler):
    source = rf"""#define EMBED(name) asm(".pushsection .rodata\nblob: .incbin \"" name "\"\n.popsection")
EMBED("{quick.manifest.parent}" "/blob.bin");
extern "C" __attribute__((visibility("hidden"))) const char blob[];
extern "C" int answer() {{ return blob[0]; }}
"""
    quick.op(source, {"blob.bin": b"\1"})
    quick.expect_rebuilt(1, lambda: quick.write("blob.bin", b"\2"), 2, {"CXX": compiler})


@pytest.mark.parametrize(("variable", "value"), [("CPATH", "inc"), ("CXXFLAGS", "-Iinc")])
def test_a_header_that_a_variable_leads_to(quick, variable, value):
    quick.op(FROM_HEADER, {"../inc/value.h": define(1)})
    quick.expect_rebuilt(1, lambda: quick.write("../inc/value.h", define(2)), 2, {variable: value})


@pytest.mark.parametrize(("before", "after"), [("-DVALUE=1", "-DVALUE=2"), ("-DVALUE=1", None)])
def test_a_variable_that_changes_the_code(quick, before, after):
    quick.op(f"#ifndef VALUE\n{define(2)}#endif\n{READER}")
    quick.expect_rebuilt(1, lambda: None, 2, {"CXXFLAGS": before}, {"CXXFLAGS": after})


def test_what_leaves_an_op_ready(quick):
    quick.op(FROM_HEADER, {"../outside/value.h": define(1), "../module/other.h": ""}, cxx_flags=["-Iinc", "-Ilate"])
    built_with = {"CXXFLAGS": "-O3 -g -DUNUSED", "CPATH": "outside"}
    quick.build(env=built_with).succeeded()
    quick.write("unrelated.h", "")
    assert quick.row(env={"CXXFLAGS": "-DUNUSED", "CPATH": "module:outside"})["status"] == "ready"
    # A node has neither the variables nor, perhaps, other people's headers.
    gate = ["report", "--torch", quick.tools, "--strict", "demo"]
    quick.run(*gate).succeeded()
    shutil.rmtree(quick.folder / "outside")
    quick.run(*gate).succeeded()


def test_a_source_that_moves_to_another_folder(quick):
    quick.op(files={"a/x.cpp": plain_source(1)}, sources=["*/x.cpp"])
    quick.expect_rebuilt(1, lambda: quick.shell("mv a b; sed -i s/1/2/ b/x.cpp"), 2)


def test_a_manifest_in_a_folder_whose_name_is_not_utf8(command, tmp_path, quick_tools):
    shop = QuickWorkshop(command, tmp_path, quick_tools)
    shop.manifest = tmp_path / os.fsdecode(b"caf\xe9") / "ops.toml"
    shop.op().expect_rebuilt(42, lambda: shop.write("demo.cpp", plain_source(7)), 7)
    shop.write("demo.cpp", plain_source(8))
    shop.run("report", "--torch", quick_tools, "--strict", "demo").failed("`demo` is not ready", "reason")
    assert shop.python("ctypes.CDLL(opsbuild.load('demo').library).answer()") == 7


@pytest.mark.parametrize("keeps_objects", [True, False])
def test_a_compiler_cache_that_overlooks_a_new_header(quick, keeps_objects):
    env = {"CCACHE_DIR": quick.folder / "ccache", "CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime"}
    quick.op(FROM_HEADER, {"a/other.h": "", "b/value.h": define(1)}, include_dirs=["a", "b"])
    quick.build("--launcher", "ccache", env=env).succeeded()
    quick.write("a/value.h", define(2))
    quick.build("--launcher", "ccache", *([] if keeps_objects else ["--build-dir", "new"]), env=env).succeeded()
    assert quick.answer() == 2


def test_the_inputs_of_nvcc(shop):
    kernel = f"#include <value.h>\nstatic_assert(VALUE == FLAG);\n{KERNEL}"
    files = {"kernel.cu": kernel, "flags.txt": "-DFLAG=1", "a/other.h": "", "b/value.h": define(1)}
    shop.op(None, files, CUDA_OP["tables"], include_dirs=["a", "b"], nvcc_flags=["--options-file", "flags.txt"])
    shop.build("--arch", "8.0", cuda=True).succeeded()
    for name, content, cause in [
        ("flags.txt", "-DFLAG=2", "flags.txt has changed"),
        ("a/value.h", define(2), "is new"),
    ]:
        shop.write(name, content)
        assert cause in shop.row()["reason"]
        shop.build("--arch", "8.0", cuda=True).failed("static assertion failed", "mend")
        shop.write("flags.txt", "-DFLAG=1")


def test_every_variant_is_judged(quick):
    quick.op().build("--cpu", "x86-64").succeeded()
    quick.write("demo.cpp", plain_source(7))
    quick.build("--cpu", "x86-64-v3").succeeded("`demo` keeps older code for other machines")
    for sources_are_here in (True, False):
        if not sources_are_here:
            shutil.rmtree(quick.manifest.parent)
        assert "for other machines" in quick.row()["reason"]
        quick.run("report", "--torch", quick.tools, "--strict", "demo").failed("not ready", "reason")
        quick.run("pack", "-o", "wheels").failed(["cannot be packed", "demo.cpp has changed"], "opsbuild remove demo")


def test_an_op_that_its_manifest_no_longer_has_is_pointed_out(quick):
    quick.ops(a=plain_source(), b=plain_source()).build().succeeded()
    (quick.manifest.parent / "b.cpp").unlink()
    warning = (f"`b` is no longer in {quick.manifest}", "opsbuild remove b")
    quick.ops(a=plain_source()).build().succeeded(*warning)
    quick.run("pack", "-o", "wheels").succeeded(*warning)
    assert quick.row("b")["orphan"] and "orphan" not in quick.row("a")


def test_new_folders_and_files_that_no_search_would_find(quick):
    source = f'#include <vector>\n#include "config.h"\n// Keep the #include order.\n{READER}'
    source += f'#define LOG "{quick.folder}/run.log"\n'
    quick.op(source, {"config.h": define(1), "../module/config.h": ""}, include_dirs=["."])
    env = {"LIBRARY_PATH": quick.folder / "driver", "LDFLAGS": f"-L{quick.prefix}/lib"}
    quick.build(env=env).succeeded()
    quick.shell("mkdir debug ../driver; touch debug/notes.txt ../run.log")
    assert quick.row(env={**env, "CPATH": "module"})["status"] == "ready"
    quick.write("debug/debug.h", "")
    assert "debug/debug.h is new" in quick.row(env=env)["reason"]


def test_a_folder_that_cxx_names(quick):
    quick.op(FROM_HEADER, {"inc/value.h": define(1)})
    env = {"CXX": f"g++ -I{quick.manifest.parent}/inc"}
    quick.expect_rebuilt(1, lambda: quick.write("inc/value.h", define(2)), 2, env)


def test_a_folder_that_a_variable_gives_in_another_way(quick):
    quick.op(FROM_HEADER, {"../a/value.h": define(1), "../z/value.h": define(2)})
    quick.expect_rebuilt(1, lambda: None, 2, {"CXXFLAGS": "-Ia -Iz"}, {"CXXFLAGS": "-isystem a -Iz"})


def test_a_header_outside_a_project_that_has_moved(quick):
    def move_and_edit():
        quick.manifest = shutil.copytree(quick.manifest.parent, quick.folder / "deeper/src") / "ops.toml"
        quick.write(quick.folder / "outside/value.h", define(2))

    quick.op(FROM_HEADER, {"../outside/value.h": define(1)}, include_dirs=[str(quick.folder / "outside")])
    quick.expect_rebuilt(1, move_and_edit, 2)


def test_the_header_of_assembly_among_the_link_flags(quick):
    files = {"given.S": '#include "value.h"\n.globl given\ngiven: mov $(VALUE), %eax\nret\n', "value.h": define(1)}
    quick.op(CALLER, files, link_flags=["given.S"]).expect_rebuilt(1, lambda: quick.write("value.h", define(2)), 2)


def test_a_pattern_does_not_follow_the_links_of_a_build_folder(quick):
    quick.op(files={"../above.cpp": "no C++"}, sources=["**/*.cpp"])
    (quick.tools / "of_torchs.cpp").write_text("no C++")
    for said in ("1 built", "1 up to date"):
        quick.build("--build-dir", "src/build").succeeded(said)
