"""opsbuild replaces and deletes only what it wrote, and refuses a value that an unset variable has left empty."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest
from workshop import plain_source

NIGHTLY = f"builds/nightly-{'a' * 32}/model.bin"
THEIRS = ["report.txt", "report.json", "failures/demo.log", "records/run1/metrics.json", NIGHTLY]
CONTENT = '{"loss": 1}'


def write_users_files(shop, names):
    return [shop.write(shop.prefix / name, CONTENT) for name in names]


@pytest.mark.parametrize("name", THEIRS)
def test_a_folder_of_the_users_is_not_taken_for_a_prefix(quick, name):
    (file,) = write_users_files(quick.op(), [name])
    before = sorted(quick.prefix.rglob("*"))
    for result in (quick.build(), quick.upkeep("prune", "--older-than", "0"), quick.upkeep("remove", "run1")):
        result.failed(["is not a prefix", name.partition("/")[0]], "a folder of their own", 2)
    assert sorted(quick.prefix.rglob("*")) == before and file.read_text() == CONTENT


def test_the_users_files_inside_a_prefix_are_left_alone(quick):
    quick.op().build().succeeded()
    files = write_users_files(
        quick, [*THEIRS, "failures/demo.json", "records/demo/notes.json", "substitutes/demo.json"]
    )
    (quick.prefix / "lib/libopsbuild_demo.so").symlink_to("libopsbuild_demo.so.1")
    files += write_users_files(quick, ["lib/libopsbuild_demo.so.2"])
    quick.op("no C++").build().failed("demo.cpp", "mend")
    quick.op(plain_source(7), version="2").build().succeeded("report.txt is left as it is")
    assert [row["name"] for row in quick.report()["ops"]] == ["demo"] and quick.refusal("run1").status == "missing"
    quick.run("pack", "-o", "wheels").succeeded()
    quick.upkeep("remove", "run1").failed("no op `run1`", "demo", 2)
    quick.upkeep("remove", "demo").succeeded()
    quick.upkeep("prune", "--older-than", "0").succeeded("deleted 2 builds")
    assert (
        all(file.read_text() == CONTENT for file in files) and (quick.prefix / "lib/libopsbuild_demo.so").is_symlink()
    )


def test_another_tools_compile_commands_are_kept(quick):
    theirs = json.dumps([{"directory": "/", "file": "a.cpp", "command": "c++ -c a.cpp", "output": "a.o"}])
    file = quick.write(quick.folder / "build/compile_commands.json", theirs)
    quick.op().build("--build-dir", "build").succeeded("compile_commands.json is left as it is")
    assert file.read_text() == theirs


@pytest.mark.parametrize("verb", ["report", "build"])
def test_a_report_replaces_only_a_report(quick, verb):
    before = quick.op().manifest.read_text()
    quick.run(*quick.arguments(verb, "-o", quick.manifest)).failed("not a report", "another file", 2)
    assert quick.manifest.read_text() == before
    for arguments in (["out"], ["out", "--json"], ["out"], ["/dev/null"]):
        quick.run(*quick.arguments(verb, "-o", *arguments)).succeeded()


@pytest.mark.parametrize(
    "arguments",
    [
        ["prune", "--older-than", ""],
        ["prune", "--older-than=", "--dry-run"],
        ["remove", "demo", "--prefix", ""],
        ["remove", "--prefix=", "demo"],
        ["merge", ""],
        ["inspect", ""],
        ["pack", "-o", " "],
        ["capture", "-o", "", "--", "true"],
        *(
            ["build", f"--{name}", ""]
            for name in ("manifest", "build-dir", "python", "torch", "cuda-home", "jobs", "output")
        ),
    ],
)
def test_an_empty_path_or_number_is_refused(built, arguments):
    built.run(*arguments).failed("is empty", "shell variable", 2)
    assert built.record_file().exists()


def test_prune_counts_from_when_it_first_sees_a_build_unused(quick):
    def age(folder):
        os.utime(folder, (0, time.time() - 30 * 86400))

    quick.op().build().succeeded()
    old = quick.library().parent
    age(old)
    quick.op(plain_source(7)).build("--prefix", "other").succeeded()
    quick.execute(["cp", "-a", "other/.", quick.prefix]).succeeded()
    quick.upkeep("prune", "--dry-run").succeeded("0 builds")
    quick.upkeep("prune").succeeded("0 builds")
    age(old)
    shutil.copytree(quick.prefix, quick.folder / "copy", symlinks=True)
    quick.upkeep("prune", "--prefix", "copy").succeeded("0 builds")
    quick.upkeep("prune").succeeded("deleted 1 build")
    assert not old.exists() and quick.answer() == 7 and not list((quick.prefix / "retired").iterdir())


@pytest.mark.parametrize("kind", ["pipe", "huge", "endless"])
def test_a_record_that_is_no_small_file_is_damaged_and_is_not_read(built, kind):
    record = built.record_file()
    record.unlink()
    if kind == "pipe":
        os.mkfifo(record)
    elif kind == "huge":
        subprocess.run(["truncate", "-s", "500G", record], check=True)
    else:
        record.symlink_to("/dev/zero")
    assert built.row()["status"] == built.refusal().status == "damaged"
    built.run("prune", "--older-than", "0").succeeded("0 builds")
    record.unlink()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_a_prefix_that_this_user_may_not_read(built):
    os.chown(built.prefix, 65534, 65534)
    os.chmod(built.prefix, 0o700)
    ordinary = [shutil.which("setpriv"), "--bounding-set=-dac_override,-dac_read_search"]
    for command in (["verify"], ["verify", "demo"], ["pack", "-o", "wheels"], ["remove", "demo"], ["prune"]):
        built.run(*command, before=ordinary).failed("may not read", "chmod -R a+rX")
    assert "chmod -R a+rX" in built.run("report", "--no-cuda", "demo", before=ordinary).succeeded().stdout
    job = "from torch.utils.cpp_extension import load_inline; load_inline('demo', '')"
    built.execute([*ordinary, sys.executable, "-c", job], {"OPSBUILD_NO_JIT": "1"}).said("may not read", "chmod")


def test_a_prefix_whose_path_the_dynamic_loader_would_expand(built):
    built.build("--prefix", "$ORIGIN/ops").failed("`$ORIGIN`", "another folder", 2)
    moved = built.prefix.rename(built.folder / "$LIB")
    built.expect_refused("mismatch", "its path has `$LIB`", "rename", env={"OPSBUILD_PREFIX": moved})
