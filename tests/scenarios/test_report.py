"""`opsbuild report`: true of this machine, and never a crash on a broken one."""

import shutil
import sys

import pytest
import torch
from workshop import plain_source

from opsbuild._runtime import host as _host

DS_REPORT_LINES = [
    "torch install path",
    "torch version",
    "deepspeed install path",
    "deepspeed info",
    "torch cuda version",
    "torch hip version",
    "nvcc version",
    "deepspeed wheel compiled w.",
    "shared memory (/dev/shm) size",
    "ninja",
]


def test_what_is_read_from_torchs_files_is_what_torch_says(machine):
    assert machine["torch"]["version"] == torch.__version__
    assert machine["torch"]["cuda"] == torch.version.cuda
    assert machine["torch"]["cxx11_abi"] == torch._C._GLIBCXX_USE_CXX11_ABI
    cubins = [flag[3:] for flag in torch._C._cuda_getArchFlags().split() if flag.startswith("sm_")]
    assert [arch.replace(".", "").replace("+PTX", "") for arch in machine["torch"]["gpu_archs"]] == cubins


def test_the_command_and_the_loader_see_the_same_runtimes(machine):
    host = _host.probe_host(gpus_matter=False)
    assert (machine["system"]["glibc"], machine["system"]["glibcxx"]) == (host.glibc, host.glibcxx)


def test_the_text_keeps_ds_reports_table_and_lines(built):
    text = built.run(*built.arguments("report")).succeeded().stdout
    assert "op name ................ installed .. compatible" in text
    assert "demo ................... [YES] ...... [OKAY] ...... ready" in text
    for label in DS_REPORT_LINES:
        assert f"\n{label} .." in text


def test_the_json_has_the_documented_keys(built):
    report = built.report()
    assert report["schema"] == 1
    assert {"torch", "compiler", "cuda", "gpus", "cpu"} <= report["machine"].keys()
    assert report["ops"] == [
        {
            "name": "demo",
            "version": "1.2.3",
            "abi": "stable",
            "status": "ready",
            "compatible": True,
            "backends": ["cpu"],
            "gpu_archs": [],
            "tested_on": ["cpu"],
            "substitute": None,
            "accelerator": None,
            "library": str(built.library()),
            "reason": None,
            "fix": None,
            "kind": None,
            "fix_tried": None,
            "last_failure": None,
        }
    ]


@pytest.mark.own_proofs
def test_it_writes_nothing_but_its_output(shop):
    (shop.folder / "tmp").mkdir()
    result = shop.run("report", "--output", "out.txt", env={"TMPDIR": shop.folder / "tmp"}).succeeded()
    assert sorted(path.name for path in shop.folder.rglob("*")) == ["out.txt", "tmp"]
    assert (shop.folder / "out.txt").read_text() == result.stdout


def test_strict_passes_only_when_every_op_is_ready(built):
    built.run(*built.arguments("report", "--strict")).succeeded()
    built.ops(demo=plain_source(), other=plain_source())
    built.run(*built.arguments("report", "--strict")).failed(["`other`", "not ready"], "the report")


def test_rows_are_the_manifests_ops_and_then_the_prefixs(built):
    rows = built.run("report", "--no-cuda", "--json").json["ops"]
    assert {"cpu_adam", "fused_adam", "fused_lamb", "transformer_inference", "utils"} <= {row["name"] for row in rows}
    assert (rows[-1]["name"], rows[-1]["status"], rows[-1]["compatible"]) == ("demo", "ready", True)
    built.write("demo.cpp", plain_source(1))
    assert built.run("report", "--no-cuda", "--json").json["ops"][-1]["status"] == "stale"
    shutil.rmtree(built.manifest.parent)
    assert (built.row()["status"], built.row()["compatible"]) == ("ready", False)


def test_stale_follows_the_entry_but_not_its_spelling_or_the_compiler(built):
    built.manifest.write_text("# a comment\n" + built.manifest.read_text().replace(" = ", "="))
    assert built.row(env={"CXX": "clang++"})["status"] == "ready"
    assert built.row(env={"CXX": "/nonexistent"})["status"] == "ready"
    row = built.op(defines=["NEW"]).row()
    assert row["status"] == "stale" and "ops.toml" in row["reason"] and "opsbuild build demo" in row["fix"]
    assert built.answer() == 42


def test_gpus_are_listed(shop, fake_driver):
    found = shop.report(env=fake_driver("8.0", "12.0", version=12080))["machine"]
    assert found["gpus"] == [
        {"index": 0, "name": "Fake GPU 0", "arch": "8.0"},
        {"index": 1, "name": "Fake GPU 1", "arch": "12.0"},
    ]
    assert found["driver"]["cuda"] == "12.8"


@pytest.mark.parametrize(
    ("python", "cause"),
    [
        ("exit 3", "exited with status 3"),
        ("kill -SEGV $$", "SIGSEGV"),
        ("sleep 600", "did not finish within 3 s"),
        ("echo opsbuild-result:[1]", "does not work as a Python"),
        (f'exec {sys.executable} -S "$@"', "torch is not installed"),
    ],
)
def test_a_broken_python_is_a_line_in_the_report_and_an_error_in_a_build(shop, python, cause):
    arguments = ["--python", shop.script("python", python), "--prefix", shop.prefix]
    impatient = {"OPSBUILD_PROBE_TIMEOUT": "3"}
    report = shop.report(*arguments, env=impatient)
    assert cause in report["machine"]["torch"]["reason"]
    assert not any(row["compatible"] for row in report["ops"])
    shop.build(*arguments, env=impatient).failed(cause, "--python")
    assert cause in (shop.prefix / "report.txt").read_text()


@pytest.mark.parametrize("variable", ["CXXFLAGS", "CXX", "TORCH_CUDA_ARCH_LIST", "CUDA_HOME"])
def test_a_bad_variable_is_a_line(shop, variable):
    assert variable in shop.run("report", env={variable: "a'b"}).succeeded().stdout.partition("[FAIL]")[2]


def test_a_torch_that_does_not_import_is_named_before_any_op_is_blamed(shop):
    shop.op().build(env=shop.fake_torch()).failed(["itself does not load", "libfake.so is missing"], "import torch")
