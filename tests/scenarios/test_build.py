"""The main road: a manifest goes in, versioned libraries and a report come out, and a script loads them."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys

import pytest
from workshop import CUDA_OP, TORCH, plain_source, stable_source

ATEN_OP = """#include <ATen/ops/add.h>
#include <torch/library.h>
static at::Tensor twice(const at::Tensor& x) { return at::add(x, x); }
TORCH_LIBRARY(TORCH_EXTENSION_NAME, m) { m.def("twice", &twice); }
"""

# <torch/extension.h> would take three times as long. The tests of DeepSpeed compile that.
PYBIND_OP = """#include <torch/csrc/utils/pybind.h>
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("thrice", [](const at::Tensor& x) { return x.mul(3); }); }
"""

IMPORT_WATCH = """import sys
heavy = ("torch._C", "deepspeed.ops")
sys.addaudithook(lambda event, args: event == "import" and args[0] in heavy and open("imported", "w").close())
"""


@pytest.mark.real_torch
def test_all_three_abis_build_in_one_graph_and_load(shop):
    shop.write("stable.cpp", stable_source())
    shop.write("aten.cpp", ATEN_OP)
    shop.write("module.cpp", PYBIND_OP)
    shop.write(
        shop.manifest,
        """schema = 1
        defaults = { cxx_flags = ["-O0"] }
        op.first = { version = "1.0.0", abi = "stable", sources = ["stable.cpp"] }
        op.second = { version = "2.1.0", abi = "torch", sources = ["aten.cpp"] }
        op.utils = { version = "0.3.0", abi = "python", sources = ["module.cpp"] }""",
    )
    rows = shop.build("--json").succeeded("[6/6]", "3 built").json["ops"]
    assert [(row["name"], row["abi"], row["status"], row["tested_on"]) for row in rows] == [
        ("first", "stable", "ready", ["cpu"]),
        ("second", "torch", "ready", ["cpu"]),
        ("utils", "python", "ready", ["cpu"]),
    ]
    code = """
x = torch.ones(1)
first, second, utils = map(opsbuild.load, ["first", "second", "utils"])
(first.answer(), second.twice(x).item(), utils.thrice(x).item()), "utils" in sys.modules
"""
    assert shop.python(code, env={"PATH": "", "HOME": None}) == ((42, 2.0, 3.0), False)


def test_the_library_is_versioned_and_has_no_run_path(built):
    library = built.library()
    assert library.name == "libopsbuild_demo.so.1.2.3"
    assert built.row()["library"] == str(library)
    dynamic = built.execute(["readelf", "-d", library]).stdout
    assert "[libopsbuild_demo.so.1]" in dynamic
    assert "RPATH" not in dynamic and "RUNPATH" not in dynamic


@pytest.mark.real_torch
def test_a_build_writes_both_reports_and_compile_commands(shop):
    result = shop.op().build("--build-dir", "objects", "--output", "copy.json").succeeded()
    table = result.stdout.partition("General environment info")[0]
    assert "ready" in table and (shop.prefix / "report.txt").read_text().startswith(table)
    (row,), (stored,) = (
        json.loads(f.read_text())["ops"] for f in (shop.folder / "copy.json", shop.prefix / "report.json")
    )
    assert {**stored, "library": str(shop.prefix / stored["library"])} == row
    (entry,) = json.loads((shop.folder / "objects/compile_commands.json").read_text())
    assert entry["file"] == str(shop.manifest.with_name("demo.cpp"))
    assert "-O2" in entry["arguments"] and "-g" not in entry["arguments"]
    subprocess.run(entry["arguments"], cwd=entry["directory"], check=True)


def test_only_what_changed_is_compiled_again(quick):
    quick.op(files={"other.cpp": "int other = 1;"}, sources=["*.cpp"]).build().succeeded("[3/3]")
    quick.write("demo.cpp", plain_source(7))
    result = quick.build().succeeded("compiled demo.cpp", "[2/2]")
    assert "other.cpp" not in result.stderr
    assert quick.answer() == 7
    quick.build(env={"CXXFLAGS": "-DNEW"}).succeeded("[3/3]")


def test_a_build_with_nothing_to_do_imports_no_torch(shop):
    shop.op().build().succeeded()
    shop.write(shop.folder / "site/sitecustomize.py", IMPORT_WATCH)
    watched = {"PYTHONPATH": f"{shop.folder / 'site'}:{shop.environment.get('PYTHONPATH', '')}"}
    shutil.rmtree(shop.folder / "cache")
    assert "[" not in shop.build(env=watched).succeeded("1 up to date").stderr
    assert shop.row(env=watched)["status"] == "ready"
    assert not (shop.folder / "imported").exists()
    shop.write("demo.cpp", plain_source(1))
    shop.build(env=watched).succeeded()
    assert (shop.folder / "imported").exists()


def test_a_compile_error_shows_the_first_real_error_and_keeps_the_last_good_build(built):
    built.write("demo.cpp", '#warning "error: not this"\nint f() { return undeclared; }\nint g() { return later; }\n')
    result = built.build().failed(["`demo`", "demo.cpp:2:", "undeclared"], "the log is")
    assert "later" not in result.stderr and "not this" not in result.stderr
    assert built.answer() == 42
    (stored,), row = json.loads((built.prefix / "report.json").read_text())["ops"], built.row()
    assert stored["status"] == "stale" and "undeclared" in stored["last_failure"]["reason"]
    assert row["last_failure"]["log"] in result.stderr
    with open(row["last_failure"]["log"]) as log:
        assert "later" in log.read()

    built.write("demo.cpp", plain_source())
    assert built.row()["status"] == "ready" and built.row()["last_failure"]
    built.build().succeeded()
    assert built.row()["last_failure"] is None


def test_one_failure_does_not_hold_the_others_back_and_a_shared_one_is_told_once(quick):
    quick.ops(good=plain_source(), bad='#include "bad.h"', worse='#include "bad.h"').write("bad.h", "#error no")
    rows = quick.build("--json").failed(["`bad` and `worse`", "bad.h:1:"], "log").json["ops"]
    assert [row["status"] for row in rows] == ["ready", "failed", "failed"]


def test_named_ops_alone_are_built(quick):
    rows = quick.ops(one=plain_source(), two="#error").build("one", "--json").succeeded().json["ops"]
    assert [row["status"] for row in rows] == ["ready", "missing"]


@pytest.mark.own_proofs
def test_a_dry_run_prints_commands_and_writes_nothing(shop):
    result = shop.op(defines=["TILE=64"]).build("--dry-run", "--launcher", "env A=1").succeeded()
    assert "-DTILE=64" in result.stdout and "/env A=1 " in result.stdout
    assert sorted(path.name for path in shop.folder.iterdir()) == ["src"]


def test_progress_does_not_call_a_failed_step_done(quick):
    printed = quick.op(files={"demo.cpp": "int broken = ;\n"}).build().stderr
    assert "[1/2] could not compile demo.cpp for demo\n" in printed and "] compiled" not in printed
    quick.write("demo.cpp", plain_source(1))
    printed = quick.op(files={"twin.cpp": plain_source(2)}, sources=["*.cpp"]).build().stderr
    assert "[3/3] could not link demo\n" in printed and "] linked" not in printed


def test_progress_is_one_line_on_a_terminal_and_plain_in_a_log(quick):
    def on_terminal(**env):
        quick.write("demo.cpp", plain_source(len(env)))
        reader, terminal = pty.openpty()
        argv = [quick.command, *quick.arguments("build")]
        subprocess.run(
            argv, env=quick.variables({"TERM": "xterm", **env}), stdout=terminal, stderr=terminal, check=True
        )
        return os.read(reader, 1 << 16).decode()

    in_log = quick.op().build().succeeded("[1/2] compiled demo.cpp for demo\n")
    assert "\x1b" not in in_log.stdout + in_log.stderr and "\r" not in in_log.stderr
    assert re.search(r"\r\[[0-2]/2\] [^\n]*\x1b\[K\r", on_terminal())
    assert "\x1b[1;" not in on_terminal(NO_COLOR="1")


@pytest.mark.real_torch
def test_cuda_code_is_built_with_no_gpu_and_lives_beside_a_cpu_only_variant(built_for_cuda):
    shop = built_for_cuda
    shop.build().succeeded("1 built")
    assert len(list((shop.prefix / "records/demo").iterdir())) == 2
    row = shop.row()
    assert (row["backends"], row["gpu_archs"], row["tested_on"]) == (["cpu", "cuda"], ["9.0+PTX"], ["cpu"])
    assert shop.python("opsbuild.load('demo').backends") == ("cpu", "cuda")
    needed = shop.execute(["readelf", "-d", row["library"]]).stdout
    assert "libcudart.so" in needed and "libcuda.so" not in needed


def test_the_variant_built_last_wins_even_if_it_was_up_to_date(shop):
    shop.op("#ifdef __AVX2__\n" + plain_source(3) + "#else\n" + plain_source(1) + "#endif")
    shop.build("--cpu", "x86-64").succeeded()
    shop.build("--cpu", "X86_64_V3").succeeded()
    assert shop.answer() == 3
    shop.build("--cpu", "x86-64").succeeded("1 up to date")
    assert shop.answer() == 1


def test_an_op_that_requires_cuda_does_not_apply_without_it(shop):
    shop.op(files=CUDA_OP["files"], sources=["kernel.cu"])
    shop.build("--strict").succeeded("it requires CUDA")
    shop.run(*shop.arguments("report", "--strict")).succeeded()
    shop.build("demo").failed("it requires CUDA", "--no-cuda")


def test_a_plain_libtorch_needs_no_python(shop):
    nothing = {**shop.path_with("c++", "as", "ld", "ninja"), "VIRTUAL_ENV": None, "OPSBUILD_PREFIX": None}
    shop.op(stable_source()).build("--torch", TORCH, env=nothing).failed("--torch needs --prefix", "--prefix", 2)
    report = shop.build("--torch", TORCH, "--prefix", shop.prefix, "--json", env=nothing).succeeded().json
    assert report["machine"]["python"]["version"] is None and report["ops"][0]["status"] == "ready"
    assert shop.python("opsbuild.load('demo').answer()") == 42
    shop.op("int missing(); int x = missing();").build("--torch", TORCH).failed("`missing()`", "`sources`")


def test_a_prefix_that_no_script_would_search_is_pointed_out(shop):
    shop.op().build("--prefix", "elsewhere").succeeded(f"export OPSBUILD_PREFIX={shop.folder / 'elsewhere'}")


def test_a_python_without_the_loader_is_pointed_out(shop):
    shop.write(shop.folder / "site/sitecustomize.py", "import sys; sys.modules['opsbuild'] = None")
    shop.op().build("--python", sys.executable, env={"PYTHONPATH": shop.folder / "site"}).succeeded("pip install")


@pytest.mark.real_torch
def test_an_op_that_claims_the_stable_abi_is_held_to_it(shop):
    smuggled = "namespace c10 { struct GradMode { static bool is_enabled(); }; }\n"
    shop.op(smuggled + "bool f() { return c10::GradMode::is_enabled(); }")
    shop.build().failed(['abi = "stable"', "c10::GradMode::is_enabled()"], 'abi = "torch"')
    shop.op("#include <c10/core/GradMode.h>").build().failed("outside the stable ABI", 'abi = "torch"')


def test_a_source_saved_while_it_compiles_is_not_taken_for_built(quick):
    source = quick.op().manifest.with_name("demo.cpp")
    saving = quick.compiler(
        f"""c++ "$@"; [ -e {source}.new ] && cp {source}.new {source}; rm -f {source}.new; exit 0"""
    )
    quick.write("demo.cpp.new", plain_source(7))
    quick.build(env=saving).succeeded("stale")
    quick.build(env=saving).succeeded("1 built")
    assert quick.answer() == 7


def test_a_changed_archive_is_linked_again(quick):
    def archive(value):
        source = quick.write("inner.cpp", f"int inner() {{ return {value}; }}")
        quick.execute(["sh", "-ec", f"c++ -fPIC -c {source} -o inner.o; ar rcs src/libinner.a inner.o"]).succeeded()

    quick.op('int inner(); extern "C" int answer() { return inner(); }', libraries=["inner"], link_flags=["-L."])
    for value in (1, 2):
        archive(value)
        quick.build().succeeded("1 built")
        assert quick.answer() == value
