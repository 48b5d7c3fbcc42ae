"""Building on one machine for others: packed wheels, prefixes copied into one, the same bytes, and launchers."""

import shutil
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.version import Version
from workshop import CUDA_OP, KERNEL, Workshop, module_source, plain_source, stable_source

from opsbuild._scripts.pack import NoCommonGround, python_tags, torch_requirement

CHECKOUT = Path(__file__).parents[2]


def files_in(folder):
    return {path for path in folder.rglob("*") if "__pycache__" not in path.parts}


def test_a_packed_wheel_is_all_that_a_machine_with_torch_needs(shop, bundled_prefix):
    shutil.copytree(bundled_prefix, shop.prefix, symlinks=True)
    shop.op(module_source("demo"), abi="python", jit_name="demo").build().succeeded()
    packed = shop.run("pack", "-o", "wheels")
    wheel = Path(packed.succeeded(f"`pip install --no-index {packed.stdout.strip()}`").stdout.strip())
    python = "cp{}{}".format(*sys.version_info)
    assert f"-{python}-{python}-manylinux_2_" in wheel.name and list(wheel.parent.iterdir()) == [wheel]
    assert Path(shop.run("pack", "-o", "again").stdout.strip()).read_bytes() == wheel.read_bytes()
    with zipfile.ZipFile(wheel) as archive:
        (metadata,) = (archive.read(name).decode() for name in archive.namelist() if name.endswith("/METADATA"))
    assert metadata.endswith(f"Requires-Dist: torch=={torch.__version__.partition('+')[0]}\n")

    node = shop.torch_only_environment()
    bare = {
        "PATH": node / "bin",
        **dict.fromkeys(["HOME", "VIRTUAL_ENV", "OPSBUILD_PREFIX", "PYTHONPATH", "CUDA_HOME"]),
    }
    pip, before = [node / "bin/python", "-m", "pip", "--no-cache-dir"], files_in(node)
    shop.execute([*pip, "install", "--no-index", "--find-links", "wheels", "opsbuild"], bare).succeeded()
    shutil.rmtree(shop.prefix)
    use = (
        "import opsbuild, torch, torch.utils.cpp_extension as e\n"
        f"e.load('demo', {str(shop.manifest.with_name('demo.cpp'))!r})\n"
        "assert opsbuild.load('utils').flatten([torch.ones(2)]).sum() == 2"
    )
    shop.execute([node / "bin/python", "-c", use], bare).succeeded(f"demo is served from {node}")
    shop.execute([node / "bin/opsbuild", "report", "--strict"], bare).succeeded()
    shop.execute([*pip, "uninstall", "--yes", "opsbuild"], bare).succeeded()
    assert {path for path in files_in(node) if not path.is_dir() or "site-packages" in path.parts} <= before


def test_a_pack_after_any_change_has_a_higher_version(shop):
    def packed_version():
        return Version(Path(shop.run("pack", "-o", "wheels").succeeded().stdout).name.split("-")[1])

    shop.ops(demo=plain_source(), other=plain_source()).build().succeeded()
    shop.execute(["cp", "-a", shop.prefix, "older"]).succeeded()
    first = packed_version()
    shop.run("remove", "other").succeeded()
    second = packed_version()
    shop.execute(["cp", "-a", "older/.", shop.prefix]).succeeded()
    assert Version("0.1.0") < first < second < packed_version()


def test_a_dispensable_op_ties_nothing_to_its_torch(shop):
    extra = '[op.extra]\nversion = "1.0.0"\nabi = "torch"\nsources = "demo.cpp"\ndispensable = true'
    shop.op(tables=extra).build().succeeded()
    with zipfile.ZipFile(shop.run("pack", "-o", "wheels").succeeded("torch>=2.10").stdout.strip()) as wheel:
        assert any(name.startswith("opsbuild_prefix/records/extra/") for name in wheel.namelist())

    later = shop.fake_torch("2.99.0")
    row = shop.row("extra", env=later)
    assert (row["status"], row["dispensable"]) == ("mismatch", True)
    assert "mismatch, and jobs run without it" in shop.run("report", "--strict", env=later).succeeded().stdout
    shop.run("report", "--strict", "extra", env=later).failed("`extra` is not ready", "the report gives")
    assert "extra" not in shop.run("doctor", "--json", env=later).stdout

    (record,) = shop.prefix.glob("records/extra/*.json")
    record.write_text(record.read_text().replace(torch.__version__, "1.13.0"))
    assert [row["name"] for row in shop.run("verify", "--json").succeeded().json["ops"]] == ["demo"]
    shop.run("verify", "extra").failed("1.13.0", "opsbuild build extra")


def test_only_whole_and_current_builds_are_packed(built):
    assert "-py3-none-" in built.run("pack", "-o", "wheels").succeeded("torch>=2.10").stdout
    built.write("demo.cpp", plain_source(1))
    built.run("pack", "-o", "none").failed("demo.cpp has changed", "opsbuild build demo")
    shutil.rmtree(built.manifest.parent)
    built.library().write_bytes(b"")
    built.run("pack", "-o", "none").failed("has 0 bytes", "build it again")
    built.run("pack", "-o", "none", "--prefix", "empty").failed("holds no ops", "opsbuild build")
    assert not (built.folder / "none").exists()


def test_a_failed_op_stops_a_pack_and_a_skipped_one_does_not(built):
    built.run("build", "--no-cuda", "cpu_adam", env={"CXX": "/nonexistent"}).failed("skipped `cpu_adam`", "CXX")
    built.run("pack", "-o", "wheels").succeeded("`cpu_adam` is left out")
    built.run("merge", built.prefix, "--prefix", "merged").succeeded("published 1 build")
    built.ops(other="#error no").build("--no-diagnose").failed("other", "log")
    built.run("pack", "-o", "none").failed("`other` cannot be packed", "opsbuild remove other")


RELEASES = ["2.9.1", "2.10.0", "2.13.0", "2.16.0"]
NEEDS = st.builds(
    lambda stable, release, python: {
        "torch": "" if stable else f"{release}+cu130",
        "min_torch": release if stable else "",
        "python": python,
    },
    st.booleans(),
    st.sampled_from(RELEASES),
    st.sampled_from(["", "3.9", "3.12"]),
)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.fixed_dictionaries({"name": st.sampled_from("ab"), "needs": NEEDS}), min_size=1, max_size=4))
def test_a_wheel_admits_every_torch_and_only_the_pythons_that_all_its_ops_fit(records):

    def all_fit(fits):
        return all(any(fits(r["needs"]) for r in records if r["name"] == op["name"]) for op in records)

    def fits_torch(needs, release):
        return (
            needs["torch"] == f"{release}+cu130" if needs["torch"] else Version(needs["min_torch"]) <= Version(release)
        )

    good = [release for release in RELEASES if all_fit(lambda needs, r=release: fits_torch(needs, r))]
    try:
        admitted = list(Requirement(torch_requirement(records)).specifier.filter(RELEASES))
        assert set(good) <= set(admitted) and (admitted[0], admitted[-1]) == (good[0], good[-1])
    except NoCommonGround:
        assert not good
    pythons = [p for p in ("3.9", "3.12", "3.13") if all_fit(lambda needs, p=p: needs["python"] in ("", p))]
    try:
        tags = [tag.partition("-")[0] for tag in python_tags(records)]
        assert tags == (["py3"] if len(pythons) == 3 else [f"cp{python.replace('.', '')}" for python in pythons])
    except NoCommonGround:
        assert not pythons


def test_prefixes_for_different_gpus_are_copied_into_one(built_for_cuda, fake_driver):
    shop, other = built_for_cuda, built_for_cuda.folder / "for_a100"
    shop.build("--arch", "8.0", "--prefix", other, cuda=True).succeeded()
    shop.execute(["cp", "-a", f"{other}/.", shop.prefix]).succeeded()
    shutil.rmtree(other)
    shutil.rmtree(shop.manifest.parent)
    for gpu in ("8.0", "9.0"):
        row = shop.row(env=fake_driver(gpu))
        assert (row["status"], row["gpu_archs"]) == ("ready", [f"{gpu}+PTX"])
        assert shop.python("opsbuild.load('demo').library", fake_driver(gpu)) == row["library"]


def two_machines(command, tmp_path):
    """The same op in other source, build and environment folders."""
    for name in ("one", "the/other"):
        shop = Workshop(command, tmp_path / name)
        here = 'const char* where() { return __FILE__; }\n#include "near.h"\n'
        files = {
            "kernel.cu": f"namespace {{\n{KERNEL}}}\nauto use = launch;\n" + here.replace("where", "there"),
            "include/near.h": "inline auto near = __FILE__;",
        }
        shop.op(stable_source() + here, files, CUDA_OP["tables"], include_dirs=["include"])
        shop.environment.update(VIRTUAL_ENV=str(shop.torch_only_environment()), CCACHE_DIR=str(tmp_path / "ccache"))
        yield shop, ["--arch", "9.0", "--python", shop.environment["VIRTUAL_ENV"], "--launcher", "ccache"]


def test_other_folders_give_the_same_bytes_and_hit_the_same_cache(command, tmp_path):
    (first, options), (second, other_options) = two_machines(command, tmp_path)
    first.build(*options, cuda=True).succeeded()
    second.build(*other_options[:-2], "--build-dir", "apart", cuda=True).succeeded()
    assert first.library().read_bytes() == second.library().read_bytes()

    shutil.rmtree(second.prefix)
    second.build(*other_options, cuda=True).succeeded("1 built")
    counts = dict(line.split() for line in second.execute(["ccache", "--print-stats"]).stdout.splitlines())
    assert (counts["cache_miss"], counts["direct_cache_hit"]) == ("2", "2")
    second.write("include/near.h", "")
    assert second.row()["status"] == "stale"  # so a hit still tells which headers went in, and whose


@pytest.mark.parametrize(
    "fault",
    [
        "echo 'error: connection refused'; exit 2",
        "kill -9 $$",
        *(f'"$@" && truncate -s {n} demo-*.o' for n in (0, 100)),
    ],
)
def test_a_launcher_that_fails_only_costs_time(quick, fault):
    result = quick.op().build("--launcher", quick.script("launcher", fault), "--jobs", "64")
    result.succeeded("warning: the launcher failed")
    assert quick.answer() == 42 and "64 jobs" not in result.stderr.partition("compiled")[2]


def test_a_real_error_is_not_blamed_on_the_launcher(shop):
    result = shop.op("int x = y;").build("--launcher", "env").failed("demo.cpp:1", "mend that")
    assert "launcher" not in result.stderr.replace(str(shop.folder), "") and "opsbuild.src" not in result.stderr


def test_the_slurm_prolog_is_silent_until_an_op_would_not_load(built):
    prolog = [CHECKOUT / "configs/slurm-prolog.sh", "demo", "--no-cuda"]
    node = {"OPSBUILD": built.command, "SLURMD_NODENAME": "gpu17", "PATH": None}
    assert built.execute(prolog, node).succeeded().stderr == ""
    built.edit_record(needs={"min_torch": "9.0"})
    assert built.execute(prolog, node).said("gpu17", "needs torch 9.0", "hint:").status == 1
