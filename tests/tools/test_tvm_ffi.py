"""tvm-ffi's calls are recorded, and served only where a compile would give the same library."""

import json
import os
import shutil
import sys
from importlib.metadata import distribution
from pathlib import Path

import pytest

INSTALLED = distribution("apache-tvm-ffi")
PACKAGE = Path(INSTALLED.locate_file("tvm_ffi"))
IS_EARLY = INSTALLED.version == "0.1.2"
PRIVATE = "private-7f3a"
AGAIN = "hint: record it again with `opsbuild run -- COMMAND`"


def exported(value):
    """The function `answer` in tvm-ffi's C convention, whose header compiles in a moment."""
    return f"""#include <tvm/ffi/c_api.h>
extern "C" int __tvm_ffi_answer(void*, const TVMFFIAny*, int32_t, TVMFFIAny* result) {{
  *result = {{}};
  result->type_index = kTVMFFIInt;
  result->v_int64 = {value};
  return 0;
}}
"""


FILES = {
    "src/answer.cpp": '#include <iso646.h>\n#include <deep.h>\n#include "own.h"\nint part();\nint extra();\n'
    + exported("DEEP + OWN + FORCED + OPTIONAL + part() + extra()"),
    "src/own.h": "#define OWN 1\n#if __has_include(<wish.h>)\n#define OPTIONAL 9\n#else\n#define OPTIONAL 0\n#endif\n",
    "src/forced.h": "#define FORCED 10\n",
    "src/kernel.cu": "__global__ void fill(float* x) { *x = 1; }\n" + exported(7),
    "more/part.cpp": "#include <assert.h>\nvolatile int one = 1;\nint part() { assert(one); return 100; }\n",
    "first/unused.h": "",
    "second/deep.h": '#include "inner/deeper.h"\n',
    "second/inner/deeper.h": "#define DEEP 1000\n",
}
ANSWER = 11111


def archive(shop, folder, value):
    shop.write("extra.cpp", f"int extra() {{ return {value}; }}")
    root = shop.manifest.parent
    shop.execute(["c++", "-fPIC", "-c", root / "extra.cpp", "-o", root / "extra.o"]).succeeded()
    shop.execute(["ar", "rcs", root / folder / "libextra.a", root / "extra.o"]).succeeded()


def job(shop, *calls):
    return shop.manifest.parent / "job.py", *calls


def with_project(shop):
    for name, text in {**FILES, "job.py": Path(__file__).with_name("tvm_ffi_job.py").read_text()}.items():
        shop.write(name, text)
    archive(shop, "second", 10000)
    return shop


def from_another_folder(shop):
    """The variables under which tvm-ffi is installed in the workshop."""
    site = shop.folder / "site"
    shutil.copytree(PACKAGE, site / "tvm_ffi", ignore=shutil.ignore_patterns("src", "3rdparty"))
    for info in PACKAGE.parent.glob("apache_tvm_ffi-*.dist-info"):
        shutil.copytree(info, site / info.name)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(site), shop.environment.get("PYTHONPATH")]))}


@pytest.fixture(scope="module")
def builder(new_shop, tmp_path_factory):
    shop = with_project(new_shop(tmp_path_factory.mktemp(PRIVATE)))
    env = {**from_another_folder(shop), "SECRET": PRIVATE}
    shop.recorded = shop.record(*job(shop, "load", "inline"), env=env).succeeded("recorded 1 entry of `tvm_ffi.twice`")
    return shop


@pytest.fixture
def node(shop, builder):
    """It has the prefix and the project in other folders, and another installation of tvm-ffi."""
    shutil.copytree(builder.manifest.parent, shop.manifest.parent, copy_function=shutil.copy)
    return shop.moved_from(builder)


def refused(result, *told):
    assert result.status == 1 and result.stderr.count("Traceback") == 1, result.stderr
    return result.said(*told)


def test_all_four_calls_are_served_with_no_compiler(builder, node):
    assert builder.recorded.stdout == f"{ANSWER};42\n" and node.unaided(*job(node, "load")).stdout == f"{ANSWER}\n"
    served = node.on_node(*job(node, "load", "build", "inline", "build_inline")).succeeded()
    assert (served.stdout, served.stderr) == (f"{ANSWER};('answer.so', {ANSWER});42;8\n", "")


@pytest.mark.parametrize("variable", ["HOME", "JOB_FOLDER"])
def test_the_tools_folder_need_not_be_writable(node, variable):
    env = node.fresh({variable: node.prefix / "read-only"})
    assert node.on_node(*job(node, "load", "inline"), env=env).succeeded().stdout == f"{ANSWER};42\n"
    assert list(env["TMPDIR"].iterdir()) == []


def test_no_entry_names_a_folder_of_the_builder(builder):
    files = [path for path in builder.prefix.rglob("*") if path.is_file()]
    assert any(b"part.cpp" in path.read_bytes() for path in files if path.suffix == ".so")
    assert [path for path in files if PRIVATE.encode() in path.read_bytes()] == []


@pytest.mark.parametrize(
    "file, text, cause, change",
    [
        ("more/part.cpp", "int part() { return 200; }", "not been recorded with these sources and flags", 100),
        ("src/forced.h", "#define FORCED 20", "not been recorded with these sources and flags", 10),
        ("src/own.h", "#define OWN 2\n#define OPTIONAL 0", "own.h has changed", 1),
        ("second/inner/deeper.h", "#define DEEP 2000", "deeper.h has changed", 1000),
        ("first/deep.h", "#define DEEP 3000", "first/deep.h has changed", 2000),
        ("first/iso646.h", "", "first/iso646.h would now be used", None),
        ("second/wish.h", "", "wish.h would now be used", 9),
    ],
)
def test_another_file_is_a_miss(node, file, text, cause, change):
    node.write(file, text)
    refused(node.on_node(*job(node, "load")), cause, "no compiler for it", "`opsbuild run -- COMMAND`")
    if change:
        assert node.job(*job(node, "load")).succeeded("just in time").stdout == f"{ANSWER + change}\n"


@pytest.mark.parametrize("folder", ["first", "second"])
def test_another_archive_is_a_miss(node, folder):
    archive(node, folder, 20000)
    refused(node.on_node(*job(node, "load")), f"{folder}/libextra.a has changed", AGAIN)


@pytest.mark.parametrize(
    "env, cause",
    [
        ({"JOB_FLAGS": "-DOTHER"}, "not been recorded with these sources and flags"),
        ({"CXX": "c++ -funsigned-char"}, "not been recorded with these sources and flags"),
        ({"CXX": "clang++"}, "it was built with GCC, and Clang would be used here"),
        ({"CPATH": "../wishes"}, "wish.h would now be used"),
    ],
)
def test_other_flags_and_compilers_are_a_miss(node, env, cause):
    node.write(node.folder / "wishes/wish.h", "")
    env = {**env, "OPSBUILD_NO_JIT": "1", "JOB_FOLDER": node.folder / "out"}
    refused(node.job(*job(node, "load"), env=env), cause, "OPSBUILD_NO_JIT forbids")


def test_the_error_names_what_the_machine_lacks(node):
    tools = node.folder / "only_a_compiler"
    tools.mkdir()
    (tools / "c++").symlink_to(shutil.which("c++"))
    refused(node.job(*job(node, "load"), env={"PATH": tools, "JOB_FLAGS": "-DOTHER"}), "has no ninja on PATH")
    (node.manifest.parent / "more/part.cpp").unlink()
    refused(node.on_node(*job(node, "load")), "part.cpp", "its sources must be there")


def test_another_release_is_a_miss(node):
    env = from_another_folder(node)
    with (node.folder / "site/tvm_ffi/_version.py").open("a") as file:
        file.write("# rebuilt\n")
    refused(node.on_node(*job(node, "load"), env=env), "this Python has another release", AGAIN)


def test_a_release_without_the_seam_is_left_alone(node):
    env = from_another_folder(node)
    source = node.folder / "site/tvm_ffi/cpp/extension.py"
    source.write_text(source.read_text().replace("build_ninja", "run_it"))
    assert (
        node.job(*job(node, "load"), env=env).succeeded("has no tvm_ffi.cpp.extension.build_ninja").stdout
        == f"{ANSWER}\n"
    )


def test_a_damaged_entry_is_compiled_with_a_warning(node):
    (library,) = node.entries("tvm_ffi.answer")[0].glob("files/*.so")
    library.chmod(0o644)
    library.write_bytes(library.read_bytes()[:-100])
    assert node.job(*job(node, "load")).succeeded("is passed over").stdout == f"{ANSWER}\n"


@pytest.mark.slow
def test_the_tools_own_cache_never_keeps_a_served_library(node):
    env = {"JOB_FOLDER": node.folder / "out"}
    first = node.unaided(*job(node, "load"), env={**env, "JOB_FLAGS": "-DNDEBUG"}).succeeded()
    built = (node.folder / "out/answer.so").read_bytes()
    assert node.job(*job(node, "load"), env=env).succeeded().stdout == first.stdout
    assert (node.folder / "out/answer.so").read_bytes() != built
    node.unaided(*job(node, "load"), env={**env, "JOB_FLAGS": "-DNDEBUG"}).succeeded()
    assert (node.folder / "out/answer.so").read_bytes() == built


def test_eight_ranks_compile_once_even_with_a_warm_cache(shop):
    with_project(shop)
    env = shop.fresh()
    shop.unaided(*job(shop, "load"), env=env).succeeded()
    rank = [sys.executable, *map(str, job(shop, "load"))]
    ranks = "-c", f"import subprocess as s; exit(max(p.wait() for p in [s.Popen({rank!r}) for _ in range(8)]))"
    recorded = shop.record(*ranks, env=env).succeeded("built `answer`: 2 of 2 files compiled")
    assert "from the cache" not in recorded.stderr and len(shop.entries("tvm_ffi.answer")) == 1
    assert shop.on_node(*ranks).succeeded().stdout.count(str(ANSWER)) == 8

    shop.write("src/own.h", FILES["src/own.h"].replace("OWN 1", "OWN 2"))
    shop.record(*job(shop, "load"), env=env).succeeded("built `answer`: 1 of 2 files compiled")
    assert shop.on_node(*job(shop, "load")).stdout == f"{ANSWER + 1}\n"


def test_calls_that_differ_only_in_their_headers_are_kept_apart(shop, new_shop, tmp_path):
    with_project(shop).write("b/deep.h", "#define DEEP 5000")
    both = job(shop, "load", "with_other_headers")
    shop.record(*both).succeeded()
    shop.run("prune", "--older-than", "0").succeeded()
    moved = new_shop(tmp_path / "moved").moved_from(shop)
    shutil.copytree(shop.manifest.parent, moved.manifest.parent)
    moved_both = job(moved, "load", "with_other_headers")
    assert moved.on_node(*moved_both).succeeded().stdout == f"{ANSWER};{ANSWER + 4000}\n"

    for header in [*tmp_path.rglob("deep.h"), *tmp_path.rglob("deeper.h")]:
        header.unlink()
    assert shop.on_node(*both).succeeded().stdout == f"{ANSWER};{ANSWER + 4000}\n"
    refused(moved.on_node(*moved_both), "deep.h is not here to be compared")


@pytest.mark.slow
@pytest.mark.skipif(IS_EARLY, reason="that release embeds no cubins")
def test_an_embedded_cubin_is_part_of_the_call(new_shop, tmp_path):
    shop = with_project(new_shop(tmp_path / PRIVATE))
    shop.record(*job(shop, "with_a_cubin"), env={"JOB_CUBIN": "first"}).succeeded()
    assert PRIVATE.encode() not in (shop.entries("tvm_ffi.same")[0] / "files/library.so").read_bytes()
    assert shop.on_node(*job(shop, "with_a_cubin"), env={"JOB_CUBIN": "first"}).succeeded().stdout == "5\n"
    refused(shop.on_node(*job(shop, "with_a_cubin"), env={"JOB_CUBIN": "other"}), "has not been recorded")


@pytest.mark.parametrize(
    "file, text, hint",
    [
        ("more/part.cpp", "int part() { return uint8_t(1); }", "add `#include <cstdint>` to"),
        ("second/libextra.a", None, "extra_ldflags"),
    ],
)
def test_a_failed_build_gets_a_hint_for_the_call(shop, file, text, hint):
    with_project(shop)
    shop.write(file, text) if text else (shop.manifest.parent / file).unlink()
    result = shop.record(*job(shop, "load")).said("RuntimeError: ninja exited", "`tvm_ffi.answer` failed to build")
    assert result.status != 0 and hint in result.stderr.rpartition("hint: ")[2], result.stderr
    assert "setup.py" not in result.stderr and shop.entries("tvm_ffi.answer") == []


@pytest.mark.slow
def test_a_build_that_cannot_be_recorded_fails_the_run_and_not_the_job(shop):
    result = with_project(shop).record(*job(shop, "load"), env={"JOB_FLAGS": "-save-temps"})
    assert (result.said("it could not be recorded", "-save-temps").stdout, result.status) == (f"{ANSWER}\n", 1)


@pytest.mark.slow
def test_the_cpus_features_are_part_of_the_entry(shop):
    with_project(shop)
    for level in ("x86-64-v3", "x86-64"):
        options = ["--no-cuda", "--cpu", level]
        shop.record(*job(shop, "load"), options=options, env={"JOB_FLAGS": "-march=native"}).succeeded()
    needs = [json.loads((entry / "entry.json").read_text())["needs"] for entry in shop.entries("tvm_ffi.answer")]
    assert ["avx2" in each["cpu_features"] for each in needs] == [True, False]


@pytest.mark.skipif(IS_EARLY, reason="that release builds only libraries")
@pytest.mark.slow
def test_an_object_is_served_without_its_folder(new_shop, tmp_path):
    shop = with_project(new_shop(tmp_path / PRIVATE))
    shop.record(*job(shop, "an_object")).succeeded()
    content = (shop.entries("tvm_ffi.part")[0] / "files/library.o").read_bytes()
    assert b"part.cpp" in content and PRIVATE.encode() not in content
    assert shop.on_node(*job(shop, "an_object")).succeeded().stdout == "b'\\x7fELF'\n"


def test_cuda_code_is_built_with_no_gpu_and_serves_each_of_its_gpus(shop):
    with_project(shop).record(*job(shop, "kernel"), options=["--arch", "8.0;9.0"]).succeeded()
    for archs in ("9.0", "8.6", "8.0 9.0"):
        assert shop.on_node(*job(shop, "kernel"), env={"TVM_FFI_CUDA_ARCH_LIST": archs}).succeeded().stdout == "7\n"
    for arch in ("9.0a", "7.5"):
        missed = shop.on_node(*job(shop, "kernel"), env={"TVM_FFI_CUDA_ARCH_LIST": arch})
        refused(missed, f"GPU architecture {arch}, and it was built for 8.0, 9.0", "--arch")
    flagged = {"TVM_FFI_CUDA_ARCH_LIST": "9.0", "NVCC_APPEND_FLAGS": "--use_fast_math"}
    refused(shop.on_node(*job(shop, "kernel"), env=flagged), "not been recorded with these sources and flags")
