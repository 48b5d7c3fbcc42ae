"""`doctor --fix`, with real pip and uv. For kills at every point: OPSBUILD_STRESS=full python -m pytest -s ..."""

import itertools
import json
import os
import shutil
import signal
import subprocess
from collections import Counter

import pytest
from installs import BACKEND
from projects import MODULE, Project
from test_run_success import install_torch, other_torch
from workshop import KERNEL, wait_for

slow = pytest.mark.slow

# Built with OLD set, it needs a symbol that this torch lacks.
FOR_ANOTHER_TORCH = (
    """[CppExtension("demo._C", ["module.cpp"], define_macros=[("ANSWER", os.environ.get("OLD", "42"))])]"""
)
OLD = {"OLD": "c10::long_gone(1)"}
FILES = {"module.cpp": "namespace c10 { int long_gone(long); }\n" + MODULE}


def answer(installs):
    return installs.shop.execute([installs.python, "-c", "import torch, demo._C as c; print(c.answer()[0])"]).stdout


def test_a_package_is_built_again_under_run(installs):
    project = Project(installs.shop, FOR_ANOTHER_TORCH, FILES)
    installs.install("--no-build-isolation", project.folder, env=OLD)
    before = installs.files()
    assert f"would rebuild `demo` 1.0 from {project.folder}" in installs.fix("--dry-run").succeeded().stdout
    assert installs.files() == before

    result = installs.fix("--json").succeeded("long_gone", "built `demo._C`", "repaired `demo` 1.0")
    assert result.json["packages"][0]["status"] == "ready" and answer(installs) == "42\n"
    assert "rebuilding" not in installs.fix().succeeded().stderr


@slow
def test_an_editable_package_gets_new_libraries_and_stays_editable(installs):
    project = Project(installs.shop, FOR_ANOTHER_TORCH, FILES)
    installs.install("--no-build-isolation", "-e", project.folder, env=OLD)
    before = installs.files()
    installs.fix(env={"UV_NO_BUILD_ISOLATION": "1"}).succeeded("repaired `demo` 1.0")
    assert answer(installs) == "42\n" and installs.files() == before


@slow
def test_the_gpus_that_a_package_had_are_kept_beside_this_machines(installs, fake_driver):
    project = Project(installs.shop, '[CUDAExtension("demo._C", ["kernel.cu"])]', {"kernel.cu": KERNEL})
    project.run("--arch", "9.0", "--", *installs.installer("uv"), "install", "--no-build-isolation", ".").succeeded()
    env = {**fake_driver("8.6"), "UV_NO_BUILD_ISOLATION": "1"}
    result = installs.doctor("--fix", "demo", "--json", env=env).succeeded("no code for GPU 0", "for GPUs 8.6 9.0")
    assert result.json["packages"][0]["libraries"][0]["gpu_archs"] == ["8.6", "9.0+PTX"]


def committed(installs):
    """The branch moves on to another version after the install."""
    git = "git -c user.name=a -c user.email=a@example.com"
    repository = installs.shop.folder / "repository"
    shutil.copytree(installs.project, repository / "inner")
    script = f"cd {repository}; git init -q; git add .; {git} commit -qm one"
    installs.shop.execute(["sh", "-ec", script]).succeeded()
    later = f"cd {repository}; printf 2.0 > inner/VERSION; {git} commit -qam two"
    return [f"git+{repository.as_uri()}#subdirectory=inner"], later


def in_the_index(installs):
    installs.source_archive()
    return ["demo"], f"cp {installs.wheel('old')} {installs.shop.folder}"


ORIGINS = {
    "folder": lambda installs: ([installs.project], ""),
    "archive": lambda installs: ([installs.source_archive()], ""),
    "index": in_the_index,
    "commit": committed,
}
IN_CI = [("commit", "uv"), ("commit", "pip"), ("index", "pip")]


@pytest.mark.parametrize(
    ("origin", "by"),
    [pytest.param(*case, marks=() if case in IN_CI else slow) for case in itertools.product(ORIGINS, ("pip", "uv"))],
)
def test_it_is_built_from_its_origin_and_its_installer_can_still_remove_it(installs, origin, by):
    what, afterwards = ORIGINS[origin](installs)
    installs.install(*what, by=by, label="" if origin in ("index", "archive") else "+torch1.0")
    installs.shop.execute(["sh", "-ec", afterwards]).succeeded()
    notes = [
        {f.name: f.read_text() for f in installs.site.glob("demo-*/*") if f.name in ("INSTALLER", "direct_url.json")}
    ]

    installs.fix().succeeded("repaired `demo`")
    info = installs.site / "demo-1.0.dist-info"
    assert installs.has_library("new") and list(installs.site.glob("demo-*")) == [info] and not installs.litter()
    assert notes == [{f.name: f.read_text() for f in info.iterdir() if f.name in ("INSTALLER", "direct_url.json")}]
    assert (installs.site / "demo/new/only_here.py").exists() and not (installs.site / "demo/old").exists()
    installs.shop.execute([*installs.installer(by), "uninstall", *["-y"] * (by == "pip"), "demo"]).succeeded()
    assert installs.files() == installs.untouched


@slow
def test_an_environment_with_neither_pip_nor_uv_is_mended(installs):
    installs.install()
    installs.remove_pip()
    installs.fix(env={"PATH": "/usr/bin:/bin"}).succeeded("repaired `demo`")
    assert installs.has_library("new") and not (installs.site / "pip").exists()


@slow
def test_a_damaged_wheel_is_installed_again(installs):
    installs.install(installs.wheel("new"))
    os.truncate(installs.site / "demo_two.so", 2000)
    installs.fix().succeeded("reinstalling `demo` 1.0")
    assert installs.has_library("new")


def test_a_repair_that_fails_changes_nothing(installs):
    installs.install()
    before = installs.files()
    installs.fix(library="crashing").failed(["`demo` 1.0 is left as it was", "SIGSEGV"], "")
    (installs.project / "backend.py").write_text(BACKEND.replace("demo_two.so", "demo_two.txt"))
    installs.fix().failed("the new build has no demo_two.so", "set the variable")
    (installs.project / "VERSION").write_text("1.1")
    installs.fix().failed("has version 1.1 by now, and not 1.0", "put that version back")
    assert installs.files() == before and not installs.litter()


@slow
def test_a_release_with_no_source_in_the_index_gets_a_way_to_replace_it(installs):
    installs.wheel("old")
    installs.install("demo")
    result = installs.fix().said("is left as it was: uv found no source of it in the index", "opsbuild run -- uv pip")
    assert result.status == 1 and installs.has_library("old")


def as_if_editable(installs):
    """Returns a library that lies among the sources."""
    installs.install()
    shutil.move(installs.site / "demo", installs.project)
    info = installs.site / "demo-1.0.dist-info"
    (installs.site / "demo.pth").write_text(str(installs.project))
    (info / "RECORD").write_text("demo.pth,,\n")
    origin = {"url": installs.project.as_uri(), "dir_info": {"editable": True}}
    (info / "direct_url.json").write_text(json.dumps(origin))
    return installs.project / "demo/libone.so"


def test_libraries_that_an_editable_project_writes_over_are_put_back(installs, tmp_path):
    library, backend = as_if_editable(installs), installs.project / "backend.py"
    before = library.read_bytes()
    backend.write_text("open('demo/libone.so', 'w').close(); raise SystemExit(1)")
    assert installs.fix().said("is left as it was").status == 1 and library.read_bytes() == before

    backend.write_text("import time; open('demo/libone.so', 'w').close(); time.sleep(600)")
    argv = [installs.shop.command, "doctor", "--python", installs.python, "--fix", "--no-cuda", "demo"]
    for kill in (os.kill, os.killpg):
        repair = subprocess.Popen(argv, env=installs.shop.variables({"TMPDIR": tmp_path}), start_new_session=True)
        wait_for(lambda: library.stat().st_size == 0, "the build")
        # Any other command may delete the folders of a killed one, even before the libraries are back.
        os.kill(repair.pid, signal.SIGSTOP)
        scratch_folders = list(tmp_path.glob(f"opsbuild-*-{repair.pid}-*"))
        assert scratch_folders
        for folder in scratch_folders:
            shutil.rmtree(folder, ignore_errors=True)
        kill(repair.pid, signal.SIGKILL)
        repair.wait()
        wait_for(lambda: library.read_bytes() == before and not installs.litter(), "the old library")


def test_an_editable_package_also_gets_its_libraries_that_do_not_use_torch(installs):
    plain = as_if_editable(installs).with_name("libplain.so")
    shutil.copy(installs.shop.shared_object("libplain.so", ""), plain)
    (installs.project / "backend.py").write_text(BACKEND.replace("demo_two.so", "demo/libplain.so"))
    installs.fix().succeeded("repaired `demo`")
    assert plain.read_bytes() == (installs.libraries / "new.so").read_bytes()


def test_a_package_in_a_target_folder_stays_inside_it(installs):
    target = installs.shop.folder / "a/b/c/target"
    installs.install("--target", target, installs.project)
    installs.fix(env={"PYTHONPATH": f"{target}:{installs.shop.environment['PYTHONPATH']}"}).succeeded("repaired `demo`")
    assert (target / "bin/demo").exists() and not (installs.shop.folder / "a/bin").exists()


@slow
def test_a_teams_wheel_is_taken_in_place_of_a_build(installs):
    project = Project(installs.shop, FOR_ANOTHER_TORCH, FILES)
    installs.install("--no-build-isolation", project.folder, env=OLD)
    plain = {"PIP_NO_BUILD_ISOLATION": "0", "UV_NO_BUILD_ISOLATION": "1"}
    installs.shop.run(
        "wheel", "--no-cuda", "--python", installs.python, "-o", "team", project.folder, env=plain
    ).succeeded()
    result = installs.fix("--wheels", "team", env=plain).succeeded("found demo-1.0+torch", "repaired `demo`")
    assert "built `demo._C`" not in result.stderr and answer(installs) == "42\n"


def test_an_earlier_build_with_no_note_is_named_when_torch_changes_and_can_be_forced(installs):
    installs.install(library="new")
    env = other_torch(installs.shop)
    result = installs.shop.run("run", "--no-cuda", "--", "sh", "-c", install_torch(installs.shop, "2.99.0"), env=env)
    result.succeeded("`demo` had been built from source before that", "opsbuild doctor --fix --force demo")
    installs.fix("--force").failed("the same libraries again", f"an earlier build has left in {installs.project}")
    installs.fix("--force", library="old").failed(["does not work either", "long_gone"], "opsbuild run")
    assert installs.has_library("new")


def test_a_file_of_another_package_is_left_alone(installs):
    installs.install()
    shared = installs.site / "demo/old/only_here.py"
    installs.shop.write(installs.site / "other-1.dist-info/RECORD", "demo/old/only_here.py,,\ndemo/__init__.py,,\n")
    (installs.site / "demo/__init__.py").write_text("# the other's")
    installs.fix().succeeded()
    assert shared.exists() and (installs.site / "demo/__init__.py").read_text() == "# the other's"


def test_what_cannot_be_rebuilt_is_refused_with_a_way_to_replace_it(installs):
    installs.install()
    info = installs.site / "demo-1.0.dist-info"
    shutil.rmtree(installs.project)
    installs.fix().failed(["cannot be rebuilt", "demo project, which is gone"], "git+URL")

    address = "https://me:s3cret@wheels.invalid/demo-1.0-py3-none-any.whl?token=s3cret"
    (info / "direct_url.json").write_text(json.dumps({"url": address, "archive_info": {}}))
    result = installs.fix("--dry-run", "--json").failed(
        "ready wheel https://wheels.invalid/demo-1.0", "--no-binary demo"
    )
    assert "s3cret" not in result.stdout + result.stderr and "no source" in result.json["repairs"][0]["reason"]

    (info / "direct_url.json").unlink()
    (info / "WHEEL").write_text("Tag: py3-none-manylinux_2_28_x86_64\n")
    (info / "METADATA").write_text("Name: demo\nVersion: 1.0\nRequires-Dist: torch==2.1.0\n")
    installs.fix().failed("written for one torch", "install demo torch==")
    (info / "opsbuild.json").write_text("{}")  # the pin is that of `opsbuild wheel`
    assert "doctor --fix demo" in installs.doctor("demo").stdout
    assert "would rebuild `demo` 1.0 from the index" in installs.fix("--dry-run").succeeded().stdout
    (info / "INSTALLER").write_text("conda")
    installs.fix().failed("conda has installed it", "conda update demo")
    assert installs.has_library("old")


FETCHES = """import os, urllib.request
def ready_wheel(folder, *_, **__):
    name = os.path.basename(os.environ["DEMO_WHEEL"])
    urllib.request.urlretrieve("file://" + os.environ["DEMO_WHEEL"], os.path.join(folder, name))
    return name
FORCED = os.getenv("DEMO_FORCE_BUILD") == "TRUE"
"""


def test_a_fetched_wheel_that_does_not_fit_fails_run_and_is_then_built(installs):
    env = {"DEMO_WHEEL": shutil.move(installs.wheel("old"), installs.shop.folder)}
    (installs.project / "setup.py").write_text(FETCHES)
    choice = "import setup\nbuild_wheel = build_wheel if setup.FORCED else setup.ready_wheel\n"
    (installs.project / "backend.py").write_text(BACKEND + choice)
    install = ["--no-cuda", "--", *installs.installer("uv"), "install", "--reinstall", installs.project]
    result = installs.shop.run("run", *install, env=env)
    result.failed(["has installed `demo` 1.0", "long_gone", "a ready wheel"], ["DEMO_FORCE_BUILD=TRUE", "doctor --fix"])
    assert "no extension build was seen" not in result.stderr
    installs.shop.run("run", "--no-check", *install, env=env).succeeded("warning: the command has installed `demo`")
    installs.shop.run("run", "--no-cuda", "--", "true").succeeded("`demo` was installed earlier")

    installs.fix(env=env).succeeded("trying again with DEMO_FORCE_BUILD=TRUE", "repaired `demo`")
    assert installs.has_library("new")


KILLS_IN_CI = (28, 40)  # among the links before the one rename, and after it


def test_a_killed_repair_leaves_one_whole_version(installs, faults):
    installs.install(label="+torch1.0")
    put_back = installs.copy_of_demo()

    def contents():
        return {name.replace("+torch1.0", ""): content for name, content in installs.files().items()}

    old = contents()
    installs.fix().succeeded()
    new, outcomes = contents(), Counter()
    is_full = os.environ.get("OPSBUILD_STRESS") == "full"
    for point in itertools.count(1) if is_full else KILLS_IN_CI:
        put_back()
        result = installs.fix(env={**faults, "FAULT_KILL_AT_CHANGE": point})
        left = contents()
        differing = [{name for name in {*left, *whole} if left.get(name) != whole.get(name)} for whole in (old, new)]
        assert result.status in (0, -signal.SIGKILL) and not all(differing), (point, differing)
        if result.status == 0 or (not differing[1] and not installs.litter()):
            break
        outcomes["new" if differing[0] else "old", "with links" if installs.litter() else "clean"] += 1
        # It clears up whichever package it is asked about.
        installs.doctor("--fix", "pip").succeeded()
        assert contents() == left and not installs.litter()
        assert (installs.site / "demo-1.0.dist-info").exists() == (installs.site / "demo/new").exists() == (left != old)
    assert {("old", "with links"), ("new", "with links")} <= set(outcomes)
    print(f"\n{sum(outcomes.values())} kills: {sorted(outcomes.items())}")
