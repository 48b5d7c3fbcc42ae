"""`opsbuild run` and `capture` around packages that compile just in time."""

import shutil
import sys

from projects import MODULE
from workshop import KERNEL

# As gsplat, transformers and Megatron: it gives up unless it finds a GPU's tools, and has an old standard.
PACKAGE = """import os, shutil, subprocess, torch
subprocess.check_output(["ninja", "--version"])
from torch.utils.cpp_extension import CUDA_HOME, _find_cuda_home, _jit_compile, load, verify_ninja_availability
assert os.path.isfile(_find_cuda_home() + "/bin/nvcc") and shutil.which("nvcc")
assert "release 13" in subprocess.check_output([CUDA_HOME + "/bin/nvcc", "-V"], text=True)
verify_ninja_availability()
try:
    _jit_compile("fast", [])
except TypeError as error:
    assert "_jit_compile() missing" in str(error)
here = os.path.dirname(__file__)
ops = load("fast_ops", [here + "/module.cpp", here + "/kernel.cu"], extra_cflags=["-DANSWER=42", "-std=c++17"],
           extra_include_paths=[CUDA_HOME + "/include"])
"""
NEEDS_CXX20 = "#include <c10/macros/Export.h>\nstatic_assert(__cplusplus >= 202002L);\n"
USE = [sys.executable, "-c", "import fast, shutil; print(fast.ops.answer()[0], bool(shutil.which('nvcc')))"]


def write_package(shop, folder, start=""):
    for name, text in {"__init__.py": PACKAGE, "module.cpp": start + MODULE, "kernel.cu": KERNEL}.items():
        shop.write(folder / "fast" / name, text)


def with_no_tools(shop):
    return {"PATH": "/nonexistent", "CUDA_HOME": None, "OPSBUILD_NO_JIT": "1"}, shop.without_system_toolkits()


def test_a_package_is_built_on_the_spot_and_then_needs_no_tools(shop):
    write_package(shop, shop.folder, NEEDS_CXX20)
    result = shop.run("run", "--arch", "9.0", "--", *USE, env=shop.with_ninja())
    result.succeeded("built `fast_ops`: 2 of 2 files compiled, for GPUs 9.0+PTX", "-std=c++17 is left out")
    assert shop.row("fast_ops")["status"] == "ready" and not list(shop.folder.glob("jit/**/*.o"))

    shutil.rmtree(shop.folder / "cache")
    env, before = with_no_tools(shop)
    assert shop.execute([*before, *USE], env).succeeded("fast_ops is served").stdout == "42 False\n"


def test_calls_of_one_name_live_side_by_side_and_an_edit_replaces_its_build(shop):
    shop.write(shop.folder / "module.cpp", MODULE)
    code = """from torch.utils.cpp_extension import load
try:
    load("broken", ["module.cpp"])
except RuntimeError:
    pass
print([load("twice", [file], extra_cflags=["-DANSWER=1"]).answer()[0] for file in ("module.cpp", "v2/module.cpp")])"""
    shop.write(shop.folder / "v2/module.cpp", MODULE.replace("ANSWER,", "2,"))
    run = ["--no-cuda", "--", sys.executable, "-c", code]
    result = shop.run("run", *run, env=shop.with_ninja())
    result.succeeded("warning: `broken` failed to build", "built `twice`")
    assert result.stdout == "[1, 2]\n"
    shop.write(shop.folder / "module.cpp", MODULE.replace("ANSWER,", "ANSWER + 10,"))
    result = shop.run("run", "--strict", *run, env=shop.with_ninja())
    assert (result.status, result.stdout) == (1, "[11, 2]\n")
    assert sorted(path.name for path in shop.prefix.glob("records/*")) == ["twice", "twice_2"]


def test_a_captured_manifest_is_built_on_another_machine(shop):
    first, second = (shop.torch_only_environment(name) for name in ("first", "second"))
    for environment in (first, second):
        write_package(shop, next(environment.glob("lib/*/site-packages")))
    program = "import torch; assert torch.cuda.is_available(); import fast"
    capture = ["capture", "--arch", "8.0", "-o", "ops.toml", "--", first / "bin/python", "-c", program]
    shop.run(*capture, env={**shop.with_ninja(), "CUDA_HOME": None}, before=shop.without_system_toolkits()).succeeded()
    assert str(shop.folder) not in (shop.folder / "ops.toml").read_text()
    shutil.rmtree(first)

    shop.run("build", "--manifest", "ops.toml", "--arch", "8.0", "--python", second / "bin/python").succeeded()
    packed = shop.run("pack", "-o", "wheels", "--python", second / "bin/python").succeeded().stdout.strip()
    shop.execute(
        [second / "bin/python", "-m", "pip", "install", "--no-index", "--no-deps", packed], {"PYTHONPATH": None}
    ).succeeded()
    env, before = with_no_tools(shop)
    env.update(OPSBUILD_PREFIX=None, PYTHONPATH=None)
    assert shop.execute([*before, second / "bin/python", *USE[1:]], env).succeeded().stdout == "42 False\n"


def test_sources_in_torchs_cache_are_kept_with_the_manifest(shop):
    for name, text in {"module.cpp": '#include "answer.h"\n' + MODULE, "answer.h": "#define ANSWER 4\n"}.items():
        shop.write(shop.folder / "jit/some-gpu" / name, text)
    code = "from torch.utils.cpp_extension import load; load('copied', ['jit/some-gpu/module.cpp'])"
    shop.run("capture", "-o", "ops.toml", "--", sys.executable, "-c", code, env=shop.with_ninja()).succeeded()
    shutil.rmtree(shop.folder / "jit")
    shop.run("build", "--manifest", "ops.toml", "--no-cuda").succeeded()
    assert shop.python("opsbuild.load('copied').answer()[0]") == 4


def test_a_program_can_import_what_it_has_loaded(shop):
    """Like pybind11 3, the module is made in two steps, so Python does not keep it by itself."""
    in_two_steps = MODULE.replace("nullptr, -1,", "nullptr, 0,").replace("PyModule_Create", "PyModuleDef_Init")
    shop.write(shop.folder / "module.cpp", in_two_steps)
    code = """from torch.utils.cpp_extension import load
loaded = load("plugin", ["module.cpp"], extra_cflags=["-DANSWER=42"])
import plugin
assert plugin is loaded and plugin.answer()[0] == 42
"""
    shop.run("run", "--no-cuda", "--", sys.executable, "-c", code).succeeded("`import plugin` gets the module")
    shop.execute([sys.executable, "-c", code], {"OPSBUILD_NO_JIT": "1"}).succeeded("plugin is served")
