"""A job never gets a build that a later one has shown to be outdated, nor one whose inputs cannot be checked."""

import re
import shlex
import shutil
import sys
import zipfile

import pytest
from quick_workshop import CALLER, READER
from test_serving import served
from workshop import KERNEL, module_source, plain_source

PASTED = f"""#define STRING(x) #x
#define HEADER(name) STRING(name.h)
#if __has_include(HEADER(extra))
#define VALUE 2
#else
#define VALUE 1
#endif
{READER}"""


def follow(shop, fix):
    """Runs the first command in the fix."""
    shop.run(*shlex.split(re.search("`opsbuild (.*?)`", fix)[1]), "--torch", shop.tools).succeeded()


def test_a_build_without_cuda_wins_over_older_code_with_it(built_for_cuda, fake_driver):
    shop = built_for_cuda
    shop.write("demo.cpp", plain_source(7))
    shop.build().succeeded("keeps older code", "which no job will load")
    assert shop.answer() == 7
    row = shop.row(env=fake_driver("9.0"))
    assert row["status"] == "mismatch" and "holds old code" in row["reason"] and '--arch "9.0+PTX"' in row["fix"]

    shop.write("demo.cpp", plain_source())
    shop.build().succeeded()
    assert shop.python("opsbuild.load('demo').backends") == ("cpu", "cuda")  # the edit is undone

    shop.write("kernel.cu", KERNEL.replace("= 1", "= 2"))  # only the other variant reads it
    shop.build().succeeded("1 up to date", "kernel.cu has changed")
    shutil.rmtree(shop.manifest.parent)
    assert shop.python("opsbuild.load('demo').backends") == ("cpu",)


def two_variants(quick, *second):
    """The first build answers 42 and fits here. The second answers 7, and is made to fit no machine."""
    quick.op().build("--cpu", "x86-64").succeeded()
    quick.op(plain_source(7)).build("--cpu", "x86-64-v2", *second).succeeded()
    for file in quick.folder.glob("*/records/demo/*.json"):
        file.write_text(file.read_text().replace('"sse4_2"', '"of_the_future"'))


def test_old_code_is_refused_with_the_command_that_builds_its_variant(quick):
    two_variants(quick)
    row, refusal = quick.row(), quick.refusal()
    assert row["status"] == refusal.status == "stale" and row["library"] is None
    assert row["reason"] == refusal.cause and "holds old code" in refusal.cause
    assert row["fix"].endswith("--cpu x86-64`") and refusal.fix.endswith("--cpu x86-64`")
    quick.upkeep("verify", "demo").failed("holds old code", "--cpu x86-64")
    follow(quick, quick.refusal().fix)
    assert quick.python("ctypes.CDLL(opsbuild.load('demo').library).answer()") == 7


@pytest.mark.parametrize("into_the_newer", [False, True])
def test_a_merge_does_not_make_old_code_the_newest(quick, into_the_newer):
    two_variants(quick, "--prefix", "new")
    source, goal = (quick.prefix, "new") if into_the_newer else ("new", quick.prefix)
    quick.upkeep("merge", source, "--prefix", goal).succeeded()
    assert quick.refusal(env={"OPSBUILD_PREFIX": quick.folder / goal}).status == "stale"


def test_a_later_prefix_is_no_way_back_to_old_code_unless_it_is_named_first(quick):
    two_variants(quick, "--prefix", "new")
    new = quick.folder / "new"
    assert quick.refusal(env={"OPSBUILD_PREFIX": f"{new}:{quick.prefix}"}).status == "mismatch"
    assert quick.python("bool(opsbuild.load('demo'))", {"OPSBUILD_PREFIX": f"{quick.prefix}:{new}"})


def test_another_compiler_still_shows_that_an_archive_has_changed(quick):
    quick.archive("libg.a", 1)
    quick.op(CALLER, link_flags=["libg.a"]).build("--cpu", "x86-64").succeeded()
    quick.archive("libg.a", 2)
    quick.build("--cpu", "x86-64-v2", env={"CXX": "clang++"}).succeeded("which no job will load")


def test_a_pack_wins_over_the_older_code_that_it_is_installed_over(built_for_cuda):
    shop = built_for_cuda
    shop.write("demo.cpp", plain_source(7))
    shop.build("--prefix", "new").succeeded()
    with zipfile.ZipFile(shop.run("pack", "--prefix", "new", "-o", "wheels").succeeded().stdout.strip()) as wheel:
        wheel.extractall(shop.folder / "site", [name for name in wheel.namelist() if "opsbuild_prefix/" in name])
    shutil.copytree(shop.folder / "site/opsbuild_prefix", shop.prefix, dirs_exist_ok=True)
    assert shop.answer() == 7


def test_a_call_gets_an_older_build_only_if_it_has_all_that_builds_files(quick):
    def build(value, level):
        quick.op(f'#include "v.h"\n{READER}', {"v.h": f"#define VALUE {value}"}, jit_name="demo")
        quick.build("--cpu", level).succeeded()

    build(1, "x86-64")
    build(2, "x86-64-v2")
    for file in quick.prefix.glob("records/demo/*.json"):
        file.write_text(file.read_text().replace('"sse4_2"', '"of_the_future"'))
    quick.write("v.h", "#define VALUE 1")
    assert served(quick, ["demo.cpp"]) == [1]
    quick.manifest.with_name("v.h").unlink()
    assert "another build has found other sources" in served(quick, ["demo.cpp"])[0]


@pytest.mark.parametrize("launcher", [[], ["--launcher", "ccache"]])
def test_a_file_that_tests_for_a_pasted_name_is_compiled_each_time(quick, launcher):
    quick.environment.update(CCACHE_DIR=quick.folder / "ccache", CCACHE_SLOPPINESS="include_file_mtime")
    quick.op(PASTED).build(*launcher).succeeded()
    assert quick.answer() == 1
    quick.write("extra.h", "")
    quick.build(*launcher).succeeded("the header in __has_include(HEADER(extra)) is not known")
    assert quick.answer() == 2


def test_a_call_that_cannot_be_checked_is_not_served(quick):
    quick.op(PASTED, jit_name="demo").build().succeeded()
    assert "it cannot be checked" in served(quick, ["demo.cpp"])[0]
    assert quick.row()["status"] == "stale"


def test_ccache_does_not_hide_a_header_that_is_only_tested_for(quick):
    quick.environment.update(CCACHE_DIR=quick.folder / "ccache", CCACHE_SLOPPINESS="include_file_mtime")
    quick.op(PASTED.replace("HEADER(extra)", '"extra.h"')).build("--launcher", "ccache").succeeded()
    quick.write("extra.h", "")
    quick.build("--launcher", "ccache", "--build-dir", "empty").succeeded()
    assert quick.answer() == 2


@pytest.mark.parametrize(
    "script",
    [
        'exec c++ -DVALUE=$(cat "$HIDDEN/val"ue) "$@"',
        'case "$*" in *demo.cpp*) set -- -DVALUE=$(cat "$(dirname "$0")/value") "$@";; esac\nexec c++ "$@"',
        'case "$*" in *.cpp*) set -- -DVALUE=$(cat "$HIDDEN/val"ue) "$@";; esac\nexec c++ "$@"',
    ],
    ids=["for every file", "for one file", "for C++ files"],
)
def test_a_file_that_a_wrapper_of_the_compiler_reads(quick, script):
    env = {"CXX": quick.script("wrapper/cxx", script), "HIDDEN": quick.folder / "wrapper"}
    for value in (1, 2):
        quick.write(quick.folder / "wrapper/value", str(value))
        quick.op(READER).build(env=env).succeeded("1 built")
        assert quick.answer() == value
        quick.build(env=env).succeeded("1 up to date")


def test_overwriting_the_library_in_a_calls_folder_leaves_the_prefix_whole(shop):
    shop.op(module_source("demo"), abi="python", jit_name="demo").build().succeeded()
    call = f"load('demo', [{str(shop.manifest.with_name('demo.cpp'))!r}], build_directory='b')"
    program = f"from torch.utils.cpp_extension import load; {call}"
    shop.execute([sys.executable, "-c", program], {"OPSBUILD_NO_JIT": "1"}).succeeded("is served")
    assert (shop.folder / "b/demo.so").read_bytes() == shop.library().read_bytes()
    (shop.folder / "b/demo.so").write_bytes(b"mine")
    assert shop.row()["status"] == "ready" and shop.library().stat().st_mode & 0o222 == 0
