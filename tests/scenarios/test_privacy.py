"""What opsbuild stores, ships or prints holds no secret, and what it shares names no folder of the builder's.

A marker is planted in every variable, argument and folder. Only files that no other user can open may have one.
"""

import json
import os
import shutil
import stat
import sys
import zipfile
from pathlib import Path

import pytest
from projects import MODULE, Project
from quick_workshop import READER
from workshop import KERNEL, Result, Workshop

SECRET, FOLDER = "zq7secret", "zq7folder"
DATA = Path(__file__).parents[1] / "data"
# Its own assert, one in a header that a variable leads to, and one of torch's each put a path into the library.
ASSERTING = """#include <cassert>
#include <torch/csrc/stable/library.h>
#include <outside.h>
extern "C" int answer() { return 42; }
extern "C" int checked(int x) { assert(x); return outside(x); }
STABLE_TORCH_LIBRARY_FRAGMENT(marked, m) {}
"""
TORCHS_OWN_WARNING = "is not compatible with the compiler Pytorch"  # it repeats CXX
OPEN_UMASK = ["sh", "-c", 'umask 0; exec "$@"', "sh"]


class MarkedWorkshop(Workshop):
    """Each command runs under umask 0, and fails the test if it prints the secret."""

    def __init__(self, command, top):
        super().__init__(command, top / f"{FOLDER} work")
        self.top = top
        self.prefix = self.place("prefix")
        self.manifest = self.place("project") / f"{FOLDER}.toml"
        python = self.torch_only_environment(self.place("python")) / "bin/python"
        self.python_path = str(python)
        self.write(
            self.place("headers") / "outside.h", "#include <cassert>\nint outside(int x) { assert(x); return x; }"
        )
        absent = self.manifest.parent / f"{FOLDER}-absent"
        self.environment.update(
            VIRTUAL_ENV=str(Path(self.python_path).parents[1]),
            PATH=f"{Path(self.python_path).parent}:{Path(sys.executable).parent}:{os.environ['PATH']}",
            HOME=str(self.place("home")),
            TMPDIR=str(self.place("tmp")),
            OPSBUILD_PREFIX=str(self.prefix),
            TORCH_EXTENSIONS_DIR=str(self.place("jit")),
            GITHUB_ACTIONS="true",
            CXX=f"c++ -DIN_CXX={SECRET}",
            CXXFLAGS=f"-DKEY={SECRET} -D{SECRET}_IS_SET -frandom-seed={SECRET} -I{absent}",
            LDFLAGS=f"-Wl,--wrap={SECRET} -L{top}/{FOLDER}-absent",
            NVCC_APPEND_FLAGS=f"-DAFTER={SECRET}",
            NVCC_PREPEND_FLAGS=f"-Xcompiler -DBEFORE={SECRET}",
            CPATH=str(self.place("headers")),
            LIBRARY_PATH=str(self.place("libraries")),
            PIP_INDEX_URL=f"file://user:{SECRET}@{top}/index",
            DS_TOKEN=SECRET,
            HF_TOKEN=SECRET,
        )
        package = Path(command).parents[1] / "share/opsbuild/python"
        self.environment["PYTHONPATH"] += f":{package}"
        (packages,) = python.parents[1].glob("lib/*/site-packages")
        shutil.copy(package / "opsbuild.pth", packages)

    def place(self, name):
        (self.top / f"{FOLDER}-{name}").mkdir(parents=True, exist_ok=True)
        return self.top / f"{FOLDER}-{name}"

    def execute(self, argv, env=None, timeout_s=600) -> Result:
        self.folder.mkdir(exist_ok=True)
        result = super().execute([*OPEN_UMASK, *argv], env, timeout_s)
        lines = (result.stdout + result.stderr).splitlines()
        assert [line for line in lines if SECRET in line and TORCHS_OWN_WARNING not in line] == []
        return result

    def run(self, subcommand, *arguments, **options):
        python = [] if subcommand == "capture" else ["--python", self.python_path]
        return super().run(subcommand, *python, *arguments, **options)

    def share(self):
        """Merges and packs the prefix, and searches all three."""
        self.run("merge", self.prefix, "--prefix", self.place("merged")).succeeded()
        self.run("pack", "-o", self.place("wheels")).succeeded()
        self.expect_clean("prefix", "merged", "wheels")

    def expect_clean(self, *places):
        found = {name: content for place in places for name, content in contents(self.place(place))}
        assert any("opsbuild" in name or "records" in name or "failures" in name for name in found)
        assert leaks(found, SECRET, FOLDER, self.top.name, str(Path(sys.prefix) / "lib")) == []
        open_to_others = {name: content for place in ("cache", "tmp") for name, content in readable(self.place(place))}
        assert leaks({**open_to_others, **dict(readable(self.folder / "cache"))}, SECRET) == []


def leaks(files, *markers):
    return [(name, marker) for name, content in files.items() for marker in markers if marker.encode() in content]


def contents(folder):
    """Each file with its own name, and what is in each wheel apart from opsbuild itself."""
    for path in folder.rglob("*"):
        name = str(path.relative_to(folder))
        if path.is_symlink():
            yield name, os.fsencode(os.readlink(path))
        elif path.suffix == ".whl":
            with zipfile.ZipFile(path) as wheel:
                for part in wheel.namelist():
                    if not part.endswith("/scripts/opsbuild"):
                        yield f"{name}/{part}", part.encode() + wheel.read(part)
        elif path.is_file():
            yield name, name.encode() + path.read_bytes()


def readable(path):
    """The files there that another user could open."""
    if not path.exists() or path.is_symlink() or not path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        return
    if path.is_file():
        yield str(path), path.read_bytes()
    for inner in path.iterdir() if path.is_dir() else []:
        yield from readable(inner)


@pytest.fixture
def marked(command, tmp_path, proofs):
    return MarkedWorkshop(command, tmp_path).sharing_proofs(proofs)


def test_a_manifest_from_its_build_to_its_failure(marked, machine):
    (marked.place("toolkit") / "cuda").symlink_to(machine["cuda"]["home"])
    options = ["--arch", "9.0", "--cuda-home", marked.place("toolkit") / "cuda", "--build-dir", marked.place("cache")]
    marked.op(ASSERTING, {"kernel.cu": KERNEL}, '[op.demo.cuda]\nsources = ["kernel.cu"]')
    marked.build(*options, cuda=True).succeeded("1 built")
    marked.run("verify").succeeded()
    marked.share()

    # The builder loses nothing by it, even with another HOME and cache, as in a later layer of an image.
    bare = {"HOME": "/nonexistent", "XDG_CACHE_HOME": None}
    (row,) = marked.run("report", "demo", "--json", env={**bare, "CXXFLAGS": f"-DKEY=new{SECRET}"}).json["ops"]
    assert (row["status"], row["reason"]) == ("stale", "CXXFLAGS has changed since it was built")
    marked.write("demo.cpp", "#error it is broken\nint x = KEY;\n")
    assert f"{marked.manifest.parent}/demo.cpp has changed" in marked.run("report", env=bare).stdout
    marked.run("pack", "-o", "more", env=bare).failed("cannot be packed", f"--manifest {marked.manifest}")

    result = marked.build(*options, cuda=True).failed(f"{marked.manifest.parent}/demo.cpp:1", "the log is")
    failure = marked.row()["last_failure"]
    assert f"{marked.manifest.parent}/demo.cpp:1" in failure["reason"] and failure["log"] in result.stderr
    assert SECRET in Path(failure["log"]).read_text()
    marked.expect_clean("prefix")


@pytest.mark.parametrize(
    "variables",
    [{"CXXFLAGS": f"-ftoken={SECRET}"}, {"LDFLAGS": f"-Wl,--token={SECRET}"}, {"CXXFLAGS": f"-DKEY='{SECRET}"}],
    ids=["compiler", "linker", "quote"],
)
def test_a_variable_that_is_at_fault_is_named_without_its_value(marked, variables):
    marked.op().build(env=variables).failed("", "").said(*variables)
    assert leaks(dict(contents(marked.prefix)), SECRET, FOLDER) == []


PROGRAM = """import ctypes, os, stat, sys
from torch.utils.cpp_extension import load, load_inline
here, flags = os.path.dirname(__file__), ['-DTOKEN=\\\\"' + sys.argv[2] + '\\\\"']
load("marked", [here + "/marked.cpp"], flags, extra_ldflags=["-L" + here], extra_include_paths=[here + "/../absent"],
     is_python_module=False)
load_inline("text", "#include <cassert>\\nvoid check(int x) { assert(x); }", extra_cflags=flags, is_python_module=False,
            no_implicit_headers=True)
for name in ("OPSBUILD_RUN", "OPSBUILD_CAPTURE"):
    assert name not in os.environ or stat.S_IMODE(os.stat(os.environ[name]).st_mode) == 0o700
"""


def test_a_program_that_is_run_served_missed_and_captured(marked):
    marked.write("marked.cpp", ASSERTING)
    job, no_jit = [marked.python_path, marked.write("job.py", PROGRAM), "--token", SECRET], {"OPSBUILD_NO_JIT": "1"}
    marked.execute(job, no_jit).said("it has not been built", "opsbuild run -- COMMAND")
    marked.run("run", "--no-cuda", "--", *job).succeeded("built `marked`", "built `text`", "without their folders")
    marked.share()
    marked.execute(job, {**no_jit, "OPSBUILD_PREFIX": marked.place("merged")}).succeeded("text is served")
    marked.execute([*job[:-1], f"other{SECRET}"], no_jit).said("other C++ flags")
    marked.execute(job, {**no_jit, "CXX": f"c++ -DIN_CXX=other{SECRET}"}).said("other arguments in CXX")

    # A manifest is for compiling the calls again, so it has their flags. It has no variable and no argument.
    marked.run("capture", "-o", marked.manifest, "--", *job).succeeded()
    assert leaks({"": marked.manifest.read_bytes().replace(f'"{SECRET}'.encode(), b"")}, SECRET) == []
    marked.run("capture", "-o", "none.toml", "--", "false", SECRET).failed("nothing was captured", "")
    marked.run("capture", "--typo", "x", "-o", "none.toml", "--", *job).failed("does not take `--typo`", "", 2)
    marked.write(marked.place("headers") / "outside.h", "int outside(int) { return 0; }")
    marked.execute(job, no_jit).said("outside.h has changed")


def test_a_call_that_opens_a_file_beside_its_source_keeps_its_path(quick):
    source = '#include <cstdio>\nextern "C" int answer() { return fopen(__FILE__, "r") != nullptr; }\n'
    quick.op(source, jit_name="demo").build().succeeded()
    assert quick.answer() == 1


def test_a_setup_py(marked):
    project = Project(marked, name=f"{FOLDER}-package")
    command = [
        "--no-cuda",
        "--",
        "env",
        f"TOKEN={SECRET}",
        marked.python_path,
        "setup.py",
        "-q",
        "build",
        "--build-lib",
    ]
    in_project = {"before": ["env", "-C", project.folder]}
    marked.run("run", *command, marked.place("package"), **in_project).succeeded("built `demo._C`")
    marked.write(project.folder / "module.cpp", f"#error it is broken\nint x = KEY;\n{MODULE}")
    assert marked.run("run", *command, "out", **in_project).said("module.cpp:1").status == 1
    assert leaks(dict(contents(marked.place("package"))), SECRET, FOLDER) == []
    assert leaks({**dict(readable(marked.folder / "cache")), **dict(readable(marked.place("tmp")))}, SECRET) == []


def test_deepspeed(marked):
    site = shutil.copytree(DATA / "released_24e1894/sources/site", marked.place("site") / "packages")
    marked.environment.update(PYTHONPATH=f"{site}:{marked.environment['PYTHONPATH']}", DS_ACCELERATOR="cpu")
    build = ["build", "--from", "deepspeed", "--no-cuda", "tiny"]
    marked.run(*build).succeeded("reading DeepSpeed's op builders", "1 built")
    assert "reading DeepSpeed" not in marked.run(*build).succeeded("1 up to date").stderr
    marked.share()
    assert (marked.place("merged") / "harvests/cpu.json").exists()


def test_a_kernel_builder_project(marked):
    general = '[general]\nname = "demo"\nbackends = ["cpu"]\n[torch]\nsrc = ["a.cpp"]\nstable-abi = "2.10"\n'
    marked.write("a.cpp", f'{ASSERTING}#include "registration.h"\nREGISTER_EXTENSION(TORCH_EXTENSION_NAME)\n')
    marked.write("torch-ext/demo/__init__.py", "")
    project = marked.write("build.toml", f'{general}[kernel.cpu]\nbackend = "cpu"\ndepends = []\nsrc = ["b.cpp"]\n')
    marked.write("b.cpp", "")
    marked.run("build", "--from", project, "--no-cuda").succeeded("1 built")
    marked.run("pack", "--format", "kernels", "-o", marked.place("kernels")).succeeded()
    marked.expect_clean("prefix", "kernels")


@pytest.mark.parametrize("release", ["24e1894", "d5dc149"])
def test_what_an_older_release_stored_is_not_passed_on(marked, release):
    shutil.copytree(DATA / f"released_{release}/prefix", marked.prefix, symlinks=True, dirs_exist_ok=True)
    for file in marked.prefix.glob("builds/*/inputs.json"):
        inputs = json.loads(file.read_text())
        file.write_text(json.dumps({**inputs, "variables": {"CXXFLAGS": [f"-DKEY={SECRET}", f"-I/{FOLDER}"]}}))
    for file in marked.prefix.glob("records/captured/*"):
        file.write_text(file.read_text().replace('"-O1"', f'"-DKEY={SECRET}"'))
    marked.environment.update(dict.fromkeys(["CXX", "CXXFLAGS", "LDFLAGS", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS"]))
    marked.run("remove", "deepspeed.utils", "utils", *(["broken"] if release == "d5dc149" else [])).succeeded()
    marked.run("merge", marked.prefix, "--prefix", marked.place("merged")).succeeded()
    marked.run("merge", marked.prefix, "--prefix", marked.place("merged")).succeeded("published 0 builds")
    marked.run("pack", "-o", marked.place("wheels")).succeeded()
    marked.expect_clean("merged", "wheels")
    assert leaks({**dict(contents(marked.place("merged"))), **dict(contents(marked.place("wheels")))}, "/tmp/ops") == []


def test_another_machine_learns_no_folder(quick):
    quick.manifest = quick.folder / FOLDER / "ops.toml"
    quick.op().build().succeeded()
    quick.manifest.parent.rename(quick.folder / "moved")
    quick.library().write_text("")
    row, refusal = quick.row(), quick.refusal()
    assert row["status"] == "damaged" and "--manifest MANIFEST" in row["fix"] and "--manifest MANIFEST" in refusal.fix


def test_sources_are_found_below_a_folder_that_cannot_be_listed(quick):
    quick.manifest = quick.folder / "homes" / FOLDER / "ops.toml"
    quick.op(f"#define VALUE 1\n{READER}")
    (quick.folder / "homes").chmod(0o311)
    ordinary = {"before": ["unshare", "-U"]}  # root could list it
    quick.build(**ordinary).succeeded()
    quick.write("demo.cpp", f"#define VALUE 2\n{READER}")
    (row,) = quick.run("report", "demo", "--json", "--no-cuda", "--torch", quick.tools, **ordinary).json["ops"]
    (quick.folder / "homes").chmod(0o755)
    assert row["status"] == "stale" and str(quick.manifest) in row["fix"]
