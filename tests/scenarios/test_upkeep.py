"""`verify`, `inspect`, `remove` and `prune`."""

import json
import os
import shutil
import time

import pytest
from workshop import CUDA_OP, module_source, plain_source

CHECK = "import ctypes, opsbuild\nassert ctypes.CDLL(opsbuild.load('demo').library).answer() == 42, 'wrong answer'\n"


def test_verify_runs_the_bundled_checks(shop, bundled_prefix):
    rows = shop.run("verify", "--json", "--prefix", bundled_prefix).succeeded().json["ops"]
    assert len(rows) >= 5 and all(row["ok"] and row["checked"] and "cpu" in row["tested_on"] for row in rows)


def test_verify_fails_on_a_wrong_result_even_with_the_sources_gone(shop):
    shop.op(plain_source(41), {"check.py": CHECK}, check="check.py").build("--no-check").succeeded()
    shop.run("verify").failed(["check.py", "wrong answer"], "mend")
    shutil.rmtree(shop.manifest.parent)
    shop.run("verify", "demo").failed("wrong answer", "mend")


def test_verify_fails_on_damage_and_on_nothing(built):
    assert "no check was run" in built.run("verify").succeeded().stdout
    built.run("verify", "cpu_adam").failed("not been built", "opsbuild build cpu_adam")
    built.library().write_bytes(b"")
    built.run("verify").failed("0 bytes", "opsbuild build demo")
    built.run("verify", "--prefix", "empty").failed("holds no ops", "opsbuild build")


@pytest.mark.real_torch
def test_with_a_gpu_visible_the_check_runs_before_publishing(shop, fake_driver):
    shop.op(plain_source(41), {"check.py": CHECK, **CUDA_OP["files"]}, CUDA_OP["tables"], check="check.py")
    shop.build(cuda=True, env=fake_driver("9.0")).failed("wrong answer", "mend")
    assert shop.row()["status"] == "failed"
    shop.write("demo.cpp", plain_source())
    (row,) = shop.build("--json", cuda=True, env=fake_driver("9.0")).succeeded("running the checks").json["ops"]
    assert row["tested_on"] == ["cpu"]  # the check never touched the GPU

    # No GPU here can run it, so the check plays torch's part too.
    pretend = "import torch\nc = torch.cuda\nc.is_initialized = c.device_count = lambda: 1\n"
    shop.write("check.py", CHECK + pretend + "c.get_device_capability = lambda index: (9, 0)\n")
    (row,) = shop.build("--json", cuda=True, env=fake_driver("9.0")).succeeded().json["ops"]
    assert row["tested_on"] == ["cpu", "sm_90"]


@pytest.mark.real_torch
def test_inspect_describes_a_library_that_loads(shop, bundled_prefix):
    library = bundled_prefix / "lib/libopsbuild_utils.so.1"
    found = shop.run("inspect", library, "--json").succeeded().json
    assert found["loads"] and "opsbuild::flatten" in found["operators"] and not found["missing_symbols"]
    assert all(need["path"] for need in found["needs"]) and "libtorch_cpu.so" in [n["name"] for n in found["needs"]]


def test_inspect_lists_every_missing_symbol(shop):
    library = shop.shared_object("a.so", "namespace n { int f(int); int g(); } int h() { return n::f(1) + n::g(); }")
    result = shop.run("inspect", library).failed("2 missing symbols", "build it again")
    assert "n::f(int)" in result.stdout and "n::g()" in result.stdout


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("raise(SIGSEGV)", "crashed with SIGSEGV"),
        ('(throw std::runtime_error("no licence"), 0)', "no licence"),
        ("(_exit(0), 0)", "exited with status 0"),
        ("sleep(600)", "did not finish within"),
        ("(signal(SIGALRM, SIG_IGN), sleep(600))", "did not finish within"),
    ],
)
def test_inspect_survives_a_library_that_dies_on_loading(shop, code, cause):
    library = shop.shared_object(
        "a.so", f"#include <unistd.h>\n#include <csignal>\n#include <stdexcept>\nint x = {code};"
    )
    impatient = {"OPSBUILD_PROBE_TIMEOUT": "4"} if "sleep" in code else {}  # it limits the import of torch too
    shop.run("inspect", library, env=impatient).failed(cause, "static initialisers")


def test_inspect_explains_files_that_are_no_library(built):
    whole = built.library().read_bytes()
    for content, cause in [
        (b"", "is empty"),
        (b"<html>", "not an ELF"),
        (whole[:20], "cut short"),
        (whole[:4200], "cut short"),
    ]:
        built.run("inspect", built.write("a.so", content)).failed(cause, "again")
    built.run("inspect", built.command).failed("a program", ".so")
    built.run("inspect", built.write("empty/file", "").parent).failed("no .so file in it", "a wheel")
    built.run("inspect", "utils.so").failed("not a file", "opsbuild report")


def test_inspect_goes_by_the_name_that_python_would_import(shop):
    shop.op(module_source("demo"), abi="python").build().succeeded()
    shop.run("inspect", shop.library()).succeeded()
    shop.run("inspect", shutil.copy(shop.library(), shop.folder / "other.so")).failed("`other`", "demo.so")
    old = shutil.copy(shop.library(), shop.folder / "demo.cpython-37m-x86_64-linux-gnu.so")
    shop.run("inspect", old).failed("Python 3.7", "this Python")


def test_remove_withdraws_at_once_and_prune_deletes_later(built):
    folder = built.library().parent
    built.run("remove", "demo", "dmeo").failed("`dmeo`", "`demo`", 2)
    built.run("remove", "demo", "--dry-run").succeeded()
    assert built.answer() == 42
    built.run("remove", "demo").succeeded()
    assert built.row()["status"] == built.refusal().status == "missing"
    assert not list((built.prefix / "lib").iterdir())
    assert "demo" not in [row["name"] for row in json.loads((built.prefix / "report.json").read_text())["ops"]]
    built.run("prune").succeeded("0 builds")
    built.run("prune", "--older-than", "0", "--dry-run").succeeded("would delete 1 build")
    assert folder.exists()
    built.run("prune", "--older-than", "0").succeeded("deleted 1 build")
    assert not folder.exists()


def test_prune_counts_from_the_replacement_and_keeps_what_is_current_or_not_ours(built):
    def age(folder):
        os.utime(folder, (0, time.time() - 30 * 86400))

    old = built.library().parent
    age(old)
    built.op(plain_source(7), version="2.0.0").build().succeeded()
    assert [link.name for link in (built.prefix / "lib").iterdir()] == ["libopsbuild_demo.so.2"]
    built.run("prune").succeeded("0 builds")
    notes = built.write(built.prefix / "builds/notes/todo.txt", "mine")
    for folder in (built.prefix / "builds").iterdir():
        age(folder)
    built.run("prune").succeeded("deleted 1 build")
    assert not old.exists() and notes.exists() and built.answer() == 7


def test_prune_keeps_the_builds_of_a_record_that_it_cannot_read(built):
    built.edit_record(schema=2).run("prune", "--older-than", "0").succeeded("0 builds")


def test_a_running_job_outlives_remove_and_prune(built):
    both = f"{built.shell_words('remove', 'demo')} && {built.shell_words('prune', '--older-than', '0')}"
    code = f"""
op = opsbuild.load("demo")
function = ctypes.CDLL(op.library).answer
os.system({both!r}), os.path.exists(op.library), function(), opsbuild.load("demo") is op
"""
    assert built.python(code) == (0, False, 42, True)
