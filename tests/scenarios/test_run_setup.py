"""`opsbuild run` around setup.py projects."""

import shutil
import signal
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from projects import MODULE, PIP, Project, gpu_code_in
from workshop import KERNEL, wait_for

# As torch-scatter: one source in several extensions, no ninja, and a file in C.
TWO_MODULES = """[
    CppExtension("demo._" + name, ["module.cpp", "given.c"], define_macros=[("ANSWER", answer)],
                 include_dirs=["include"], extra_compile_args={"cxx": ["-g"]})
    for name, answer in (("one", "given()"), ("two", "2"))
]"""
C_FILES = {
    "given.c": '#include "value.h"\nint given() { int class = VALUE; return class; }\n',
    "include/value.h": "#define VALUE 1\n",
}
NO_NINJA = "BuildExtension.with_options(use_ninja=False, no_python_abi_suffix=True)"


def test_a_project_is_built_once_wherever_it_lies(shop):
    first = Project(shop, TWO_MODULES, C_FILES, builder=NO_NINJA, name="first-folder")
    first.elsewhere().succeeded(
        "[0/4] starting", "built `demo._one`: 2 of 2 files", "built `demo._two`", "written as `.`"
    )
    assert [first.answer(f"demo._{name}", first.folder / "out") for name in ("one", "two")] == [1, 2]
    library = (first.folder / "out/demo/_one.so").read_bytes()
    assert b".debug_info" in library and str(shop.folder).encode() not in library

    second = Project(shop, TWO_MODULES, C_FILES, builder=NO_NINJA, name="second folder")
    second.elsewhere("--strict").succeeded("took `demo._one` from the cache", "took `demo._two` from the cache")
    assert (second.folder / "out/demo/_one.so").read_bytes() == library

    shop.write(second.folder / "include/value.h", "#define VALUE 7\n")
    second.elsewhere().succeeded("built `demo._one`: 1 of 2 files")
    assert second.answer("demo._one", second.folder / "out") == 7


def test_a_header_above_the_project_is_not_taken_from_where_it_was(shop):
    for value in (1, 2):
        files = {"module.cpp": '#include "../value.h"\n' + MODULE, "../value.h": f"#define ANSWER {value}\n"}
        project = Project(shop, '[CppExtension("demo._C", ["module.cpp"])]', files, name=f"{value}/project")
        project.elsewhere().succeeded()
        assert project.answer(folder=project.folder / "out") == value


def test_the_wheel_has_the_same_files_and_tags(shop):
    extension = '[CppExtension("demo._C", ["module.cpp"], define_macros=[("ANSWER", "42")], py_limited_api=True)]'
    ours, plain = Project(shop, extension), Project(shop, extension, name="plain")
    ours.wheel().succeeded("opsbuild: built `demo._C`")
    wheel = [*PIP, "wheel", "--no-build-isolation", "--no-deps", "-w", plain.folder / "dist", plain.folder]
    shop.execute(wheel, shop.with_ninja()).succeeded()
    listed = [[(w.name, zipfile.ZipFile(w).namelist()) for w in p.folder.glob("dist/*")] for p in (ours, plain)]
    assert listed[0] == listed[1] and ours.answer(folder=ours.unpacked()) == 42


ASKS_FOR_A_GPU = """
import subprocess
assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)
assert "release 13" in subprocess.check_output([CUDA_HOME + "/bin/nvcc", "-V"], text=True)
flags = ["-std=c++17", "--threads", "4", "-lineinfo", "-rdc=true", "-gencode", "arch=compute_53,code=sm_53"]
flags += [f"-gencode=arch=compute_{number},code=sm_{number}" for number in (80, 90, 100)]
"""
CUDA_MODULE = """[CUDAExtension("demo._C", ["module.cpp", "kernel.cu", "helper.cu"], libraries=["cuda"], dlink=True,
    define_macros=[("ANSWER", "given()")], extra_compile_args={"cxx": ["-std=c++17"], "nvcc": flags})]"""
CUDA_FILES = {
    "module.cpp": "#include <c10/macros/Export.h>\nstatic_assert(__cplusplus >= 202002L);\n" + MODULE,
    "kernel.cu": """#include <cuda.h>
static_assert(__cplusplus == 201703L);
__device__ int helper();
__global__ void fill(int* x) { *x = helper(); }
int start() { return cuInit(0); }
extern "C" int given() { return 5; }
""",
    "helper.cu": "__device__ int helper() { return 1; }\n",
}


def test_cuda_code_is_built_with_no_gpu_and_only_nvidias_wheels(shop):
    project = Project(shop, CUDA_MODULE, CUDA_FILES, ASKS_FOR_A_GPU)
    env = {"CUDA_HOME": None, "LIBRARY_PATH": None}
    result = project.in_place("--arch", "9.0", env=env, before=shop.without_system_toolkits())
    result.succeeded("3 of 3 files compiled, for GPUs 9.0", "-std=c++17 is left out", "architecture 5.3 is left out")
    assert "does not load" not in result.stderr and "own flags" not in result.stderr
    (library,) = project.folder.glob("demo/_C*.so")
    assert gpu_code_in(library) == ["sm_90"]


# As flash-attn's hopper folder: it writes torch's ninja file itself, to choose architectures by a file's name.
BY_FILE_NAME = """
from torch.utils import cpp_extension
torchs = cpp_extension._write_ninja_file
def write(path, **arguments):
    torchs(path, **arguments)
    lines = open(path).read().splitlines(keepends=True)
    special = "  cuda_post_cflags = -gencode arch=compute_90a,code=sm_90a\\n"
    open(path, "w").write("".join(line + special * ("sm90.o: " in line) for line in lines))
cpp_extension._write_ninja_file = write
"""


def test_a_dry_run_shows_each_files_own_architectures(shop):
    extension = '[CUDAExtension("demo._C", ["a_sm90.cu", "b.cu"], extra_compile_args=["-arch=sm_80"])]'
    project = Project(shop, extension, {"a_sm90.cu": KERNEL, "b.cu": KERNEL}, BY_FILE_NAME + "print('not JSON')")
    (op,) = project.in_place("--arch", "7.5;8.6", "--dry-run", "--json").succeeded().json["ops"]
    special, plain = (" ".join(command) for command in op["commands"])
    assert "sm_90a" in special and "sm_75" not in special and "sm_80" in plain and "sm_75" in plain
    assert not list(project.folder.rglob("*.o"))


@pytest.mark.parametrize("listed", ["3.7+PTX;7.0;7.5", "Common"])
def test_a_list_of_architectures_that_cannot_be_used_stops_nothing(shop, listed):
    own = 'os.environ["TORCH_CUDA_ARCH_LIST"] = "3.7+PTX;7.0;7.5"'
    project = Project(shop, '[CUDAExtension("demo._C", ["a.cu"])]', {"a.cu": KERNEL}, own)
    result = project.in_place("--dry-run", "--json", env={"TORCH_CUDA_ARCH_LIST": listed}).succeeded()
    assert result.stderr.count("left out") == result.stderr.count("architectures 3.7 and 7.0 are left out") == 1
    assert [arch[:3] for arch in result.json["ops"][0]["gpu_archs"]] == ["7.5"]


def test_run_takes_the_toolkit_that_the_report_shows(shop):
    env = {"CUDA_HOME": None}
    used = shop.run("run", "--", "sh", "-c", "realpath $CUDA_HOME/bin/nvcc", env=env).succeeded().stdout.strip()
    assert used == shop.report(cuda=True, env=env)["machine"]["cuda"]["nvcc"] and "/nvidia/" in used


def test_a_symbol_that_a_required_package_may_supply_is_only_a_warning(shop):
    extension = '[CppExtension("demo._C", ["module.cpp"], define_macros=[("ANSWER", "given()")])]'
    project = Project(shop, extension + ', install_requires=["torch>=2", "demo-core"]')
    project.in_place("--strict").succeeded("does not load by itself here: it needs `given`")
    assert list(project.folder.glob("demo/_C*.so"))


def test_a_c_file_follows_c_include_path(shop):
    extension = '[CppExtension("demo._C", ["module.cpp", "given.c"], define_macros=[("ANSWER", "given()")])]'
    project = Project(shop, extension, {"given.c": C_FILES["given.c"]}, builder=NO_NINJA)
    for value in (1, 2):
        shop.write(project.folder / f"{value}/value.h", f"#define VALUE {value}\n")
        project.in_place("--strict", env={"C_INCLUDE_PATH": str(value)}).succeeded("built `demo._C`")
        assert project.answer() == value


def test_a_hidden_failure_is_listed(shop):
    extensions = """[CppExtension("demo._bad", ["bad.cpp"], optional=True),
        CppExtension("demo._lacking", ["module.cpp"], define_macros=[("ANSWER", "given()")], optional=True),
        CppExtension("demo._unlinked", ["module.cpp"], define_macros=[("ANSWER", "1")], libraries=["absent"],
                     optional=True),
        CppExtension("demo._C", ["module.cpp"], define_macros=[("ANSWER", "42")])]"""
    project = Project(shop, extensions, {"bad.cpp": "#include <absent.h>\n"})
    result = project.in_place("--strict")
    assert result.status == 1 and project.answer() == 42
    last = result.stderr[result.stderr.index("opsbuild: built `demo._C`") :]
    bad, unlinked = (
        last.split(f"`demo.{name}` failed to build: ")[1].split("\nerror: ")[0] for name in ("_bad", "_unlinked")
    )
    assert "the header `absent.h` is not in the project" in bad and "CPATH" in bad
    assert "the linker cannot find libabsent.so" in unlinked
    result.said("warning: `demo._lacking` is built, but does not load by itself here: it needs `given`")


# It tries a flag, patches the compiler for good, keeps a child process, needs each library at once, and links one with
# another.
OWN_STEP = """
import contextlib, multiprocessing
class Builder(BuildExtension):
    def build_extension(self, extension):
        if not done:
            with contextlib.suppress(Exception):
                self.compiler.compile(["given.cpp"], output_dir=self.build_temp, extra_postargs=["-fno-such-flag"])
            self.pool, earlier = multiprocessing.get_context("fork").Pool(1), self.compiler.compile
            self.compiler.compile = lambda *a, **k: earlier(*a, **{**k, "macros": [("ANSWER", "given()")]})
        extension.extra_objects = list(done)
        super().build_extension(extension)
        done.append(os.path.abspath(self.get_ext_fullpath(extension.name)))
        assert os.path.isfile(done[-1])
done = []
"""


def test_a_project_with_its_own_step_for_each_extension(shop):
    extensions = '[CppExtension("demo.base", ["given.cpp"]), CppExtension("demo._C", ["module.cpp"])]'
    project = Project(shop, extensions, {"given.cpp": 'extern "C" int given() { return 3; }\n'}, OWN_STEP, "Builder")
    project.in_place("--strict").succeeded("built `demo.base`", "built `demo._C`")
    assert project.answer() == 3


def test_a_build_that_works_only_as_the_project_runs_it(shop):
    only_old = "#if __CUDA_ARCH__ > 800\n#error too new\n#endif\n"
    extension = """[CUDAExtension("demo._C", ["module.cpp", "old.cu"], define_macros=[("ANSWER", "9")],
        extra_compile_args={"nvcc": ["-gencode=arch=compute_80,code=sm_80"]})]"""
    project = Project(shop, extension, {"old.cu": only_old + KERNEL})
    project.in_place("--arch", "9.0", "--no-diagnose").succeeded("compiled with the project's own flags")
    assert project.answer() == 9


def test_a_source_that_the_package_lacks_is_named(shop):
    result = Project(shop, '[CppExtension("demo._C", ["absent.cpp"])]').in_place("--no-cuda")
    assert result.said("failed to build: its source absent.cpp does not exist", "project's repository").status == 1
    checkout = Project(
        shop, '[CppExtension("demo._C", ["glm/a.cpp"])]', {".gitmodules": "", ".git/HEAD": ""}, name="git"
    )
    checkout.in_place("--no-cuda").said("hint: if it is in a submodule")


def test_a_replaced_compiler_runs_as_it_would_have(shop):
    driver = shop.script("driver", f'touch {shop.folder}/was-run\nexec c++ "$@"')
    project = Project(shop, before=f"os.environ['CXX'] = '{driver}'")
    project.in_place("--strict").succeeded("the build of `demo._C` ran as it would have", str(driver))
    assert project.answer() == 42 and (shop.folder / "was-run").exists()


EDITS_THE_NINJA_FILE = """
import pathlib, torch.utils.cpp_extension as extension
def run_edited(folder, *args, torchs=extension._run_ninja_build, **kwargs):
    file = pathlib.Path(folder, "build.ninja")
    file.write_text(file.read_text().replace("ANSWER=42", "ANSWER=43"))
    torchs(folder, *args, **kwargs)
extension._run_ninja_build = run_edited
"""
NEEDS_THE_LIBRARY = """
class Builder(BuildExtension):
    def build_extensions(self):
        link = self.compiler.link_shared_object
        self.compiler.link_shared_object = lambda *a, **k: (link(*a, **k), os.stat(a[1]))
        super().build_extensions()
"""


@pytest.mark.parametrize(
    ("code", "builder", "answer"),
    [(EDITS_THE_NINJA_FILE, "BuildExtension", 43), (NEEDS_THE_LIBRARY, "Builder", 42)],
    ids=["ninja", "link"],
)
def test_a_projects_own_wrapper_has_its_effect(shop, code, builder, answer):
    project = Project(shop, before=code, builder=builder)
    project.in_place("--strict").succeeded()
    assert project.answer() == answer


def test_an_installers_python_is_not_given_anothers_torch(shop):
    venv.create(shop.folder / "bare")
    pip = shop.write(shop.folder / "elsewhere/pip3", f"#!{shop.folder}/bare/bin/python\n")
    pip.chmod(0o755)
    shop.run("run", "--", pip, "install", ".").failed(f"torch is not installed for {shop.folder}/bare", "install it")


def test_uv_is_asked_which_python_it_installs_for(shop):
    venv.create(shop.folder / ".venv", symlinks=True)
    (shop.folder / "below").mkdir()
    env = {"VIRTUAL_ENV": None, "CONDA_PREFIX": sys.prefix, "CONDA_DEFAULT_ENV": "base", "_CONDA_ROOT": sys.prefix}
    command = [Path(sys.executable).with_name("uv"), "pip", "install", "."]
    result = shop.run("run", "--", *command, env=env, before=["env", "-C", shop.folder / "below"])
    result.failed(f"torch is not installed for {shop.folder}/.venv", "install it")


# With no index, a build that asked for a torch of its own would fail. The user's comes with what it requires.
ISOLATED = {
    "pyproject.toml": '[build-system]\nrequires = ["torch>=1"]\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    "backend.py": """import importlib.metadata, importlib.util
assert importlib.util.find_spec("pytest") is None, "this is not isolated"
import jinja2, markupsafe, sys
sys.path.append("old/_vendor")
import torch, typing_extensions
assert importlib.util.find_spec("einops") is None, "torch does not require that"
assert importlib.metadata.version("sympy") and not list(importlib.metadata.distributions(name="einops"))
from setuptools.build_meta import *
""",
    "old/_vendor/typing_extensions.py": "raise ImportError('this copy is too old')",
    "MANIFEST.in": "include backend.py\n",
}


@pytest.mark.parametrize(
    "words",
    [
        ["pip", "wheel", "--no-deps", "-w", "dist", "."],
        ["build", "--wheel"],
        ["uv", "build", "--wheel", "--no-index"],
    ],
    ids=lambda words: words[0],
)
def test_an_isolated_build_gets_the_users_torch(shop, words):
    project = Project(shop, files=ISOLATED)
    project.run("--", sys.executable, "-m", *words, env={"PIP_NO_INDEX": "1"}).succeeded("built `demo._C`")
    assert project.answer(folder=project.unpacked()) == 42


def test_an_isolated_build_cannot_import_the_users_other_packages(shop):
    project = Project(shop, files=ISOLATED, before="import einops")
    result = project.run("--", *PIP, "wheel", "--no-deps", "--no-index", "-w", "dist", ".")
    assert result.said("No module named 'einops'", "`einops`, which is installed", "--build-with einops").status == 1


def test_a_project_that_does_not_require_torch_expects_the_users_packages(shop):
    files = {**ISOLATED, "backend.py": "import torch, einops\nfrom setuptools.build_meta import *\n"}
    files["pyproject.toml"] = "# needs torch\n" + files["pyproject.toml"].replace('"torch>=1"', "")
    Project(shop, files=files).run("--", *PIP, "wheel", "--no-deps", "--no-index", ".").succeeded("built `demo._C`")


@pytest.mark.parametrize("installer", [["pip", "install"], ["uv", "pip", "install"]], ids=lambda words: words[0])
def test_a_wheel_that_was_built_earlier_is_not_reused(shop, installer):
    project = Project(
        shop,
        before="os.environ['CFLAGS'] = os.environ['CXXFLAGS'] = '-DANSWER=' + os.environ['ANSWER']",
        extensions='[CppExtension("demo._C", ["module.cpp"])]',
    )
    shop.execute(["env", "-C", project.folder, sys.executable, "setup.py", "sdist"], {"ANSWER": 0}).succeeded()
    install = [
        sys.executable,
        "-m",
        *installer,
        "--no-build-isolation",
        "--no-index",
        "-f",
        project.folder / "dist",
        "demo",
    ]
    shop.execute([*install, "--target", "first"], {"ANSWER": 1}).succeeded()
    shop.execute([*install, "--target", "reused"], {"ANSWER": 2}).succeeded()
    shop.run("run", "--", *install, "--target", "ours", env={"ANSWER": 3}).succeeded("built `demo._C`")
    assert [project.answer(folder=shop.folder / name) for name in ("reused", "ours")] == [1, 3]


def test_an_editable_install(shop):
    project, python = Project(shop), shop.torch_only_environment() / "bin/python"
    project.run("--", python, "-m", "pip", "install", "--no-build-isolation", "-e", ".").succeeded("built `demo._C`")
    project.run("--", python, "-m", "pip", "install", "--no-build-isolation", "-e", ".").succeeded("from the cache")
    code = "import torch, demo._C; print(demo._C.answer()[0])"
    assert shop.execute([python, "-c", code], {"PYTHONPATH": None}).succeeded().stdout == "42\n"


def test_the_exit_status_is_the_commands(shop):
    assert shop.run("run", "--no-cuda", "--", "sh", "-c", "exit 7").said("no extension build was seen").status == 7
    shop.run("run", "--no-cuda", "--", "true").succeeded("warning: no extension build was seen")
    shop.run("run", "--no-cuda", "--strict", "--", "true").failed("no extension build was seen", "--no-binary")
    shop.run("run", "--", "absent").failed("`absent` is not a program", "opsbuild run --", 2)
    shop.run("run", "--arch", "5.0", "--", "true").failed("cannot compile for 5.0", "--arch")


def test_a_signal_reaches_the_command(shop):
    argv = [shop.command, "run", "--no-cuda", "--", "sh", "-c", f"touch started; exec {shutil.which('sleep')} 60"]
    process = subprocess.Popen(argv, env=shop.variables(), cwd=shop.folder, stderr=subprocess.DEVNULL)
    wait_for((shop.folder / "started").exists, "the command's start")
    process.terminate()
    assert process.wait(30) == -signal.SIGTERM


def test_torchs_own_work_is_not_disturbed_by_the_pretence(shop):
    code = """import torch
assert torch.cuda.is_available() and torch.cuda.device_count() == 2 and torch.cuda.is_bf16_supported()
assert [torch.cuda.get_device_capability(i) for i in (0, "cuda:1")] == [(8, 0), (9, 0)] and torch.cuda.get_arch_list()
weight = torch.ones(2, requires_grad=True)
optimizer = torch.optim.Adam([weight])
weight.sum().backward(), optimizer.step()
list(torch.utils.data.DataLoader([weight.detach()], pin_memory=True))
with torch.random.fork_rng():
    torch.manual_seed(0)
print("undisturbed")
torch.ones(1, device="cuda")
"""
    result = shop.run("run", "--arch", "8.0;9.0a", "--", sys.executable, "-c", code).said("only pretends one")
    assert (result.status, result.stdout) == (1, "undisturbed\n")
