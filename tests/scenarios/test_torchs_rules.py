"""Set-ups that work with torch's own extension builder work here too."""

import shutil
import sys
import venv

import pytest
from same_meaning import gencode
from workshop import CUDA_OP, KERNEL, TORCH

from opsbuild._deepspeed.read_builders import lowest_arch
from opsbuild._jit.call import Call


@pytest.fixture
def planner(shop):
    return shop.op(**CUDA_OP)


def nvcc_command(plan):
    return next(command for command in plan["commands"] if "-ccbin" in command)


def test_native_means_the_visible_gpus(planner, fake_driver):
    gpu = fake_driver("8.6")
    assert planner.plan(env={**gpu, "TORCH_CUDA_ARCH_LIST": "native"})["gpu_archs"] == ["8.6+PTX"]
    assert planner.plan("--arch", "Native", env={**gpu, "TORCH_CUDA_ARCH_LIST": "9.0"})["gpu_archs"] == ["8.6+PTX"]


@pytest.mark.parametrize(("value", "is_warned"), [("0", False), ("auto", False), ("many", True)])
def test_max_jobs_that_torch_goes_on_with(quick, value, is_warned):
    assert ("MAX_JOBS" in quick.op().build(env={"MAX_JOBS": value}).succeeded("1 built").stderr) == is_warned


def test_a_gpu_that_torch_has_no_code_for_is_left_out(built_for_cuda, fake_driver):
    shop, env = built_for_cuda, fake_driver("6.1", "9.0")
    result = shop.build("--dry-run", "--json", cuda=True, env=env).succeeded(
        "GPU 0", "left out", "CUDA_VISIBLE_DEVICES"
    )
    assert result.json["ops"][0]["gpu_archs"] == ["9.0+PTX"]
    assert shop.row(env=env)["status"] == "ready" and shop.answer(env=env) == 42


def test_a_snapshot_before_a_release_is_older_than_it(shop):
    shop.op(fallback_abi="torch")
    for version, abi in (("2.10.0a0+b558c986e8.nv25.11", "torch"), ("2.10.0", "stable"), ("2.11.0a0", "stable")):
        assert shop.build("--dry-run", "--json", env=shop.fake_torch(version)).json["ops"][0]["abi"] == abi


def test_nvccs_host_compiler_and_folders_come_from_torchs_variables(planner):
    def host(**env):
        command = nvcc_command(planner.plan(env={"CC": None, **env}))
        return command[command.index("-ccbin") + 1]

    assert host(CC="ccache gcc -m64") == shutil.which("gcc")
    assert host(CC="gcc", NVCC_CCBIN="g++") == shutil.which("g++")
    assert host(CC="false") == shutil.which("c++")
    folders = [planner.write(f"{name}/include/x.h", "").parent for name in ("cudnn", "more")]
    plan = planner.plan(env={"CUDNN_HOME": folders[0].parent, "CUDA_INC_PATH": folders[1]})
    assert all(str(folder) in command for folder in folders for command in plan["commands"][:-1])


def test_a_cuh_source_goes_to_nvcc(shop):
    shop.op(files={"kernel.cuh": KERNEL}, sources=["demo.cpp", "kernel.cuh"]).build(
        "--arch", "8.0", cuda=True
    ).succeeded()
    assert shop.row()["gpu_archs"] == ["8.0+PTX"]


def test_a_venv_over_an_environment_that_keeps_torch_as_conda_does(shop):
    base, package = shop.folder / "base", shop.folder / "site/torch"
    env = shop.fake_torch()
    (package / "include").unlink()
    (package / "include").mkdir()
    venv.create(shop.folder / "venv", symlinks=True)
    shop.write(shop.folder / "site/sitecustomize.py", f"import sys; sys.base_prefix = {str(base)!r}")
    python = ["--python", shop.folder / "venv/bin/python"]
    assert "torch/library.h is missing" in shop.op().report(*python, env=env)["machine"]["torch"]["reason"]
    base.mkdir()
    (base / "include").symlink_to(TORCH / "include")
    assert f"{base}/include" in shop.build("--dry-run", *python, env=env).succeeded().stdout


def test_an_editable_torch(shop):
    checkout = shop.write(shop.folder / "checkout/torch/__init__.py", "")
    finder = f"""import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        places = [{str(checkout.parent)!r}, {str(TORCH)!r}]
        if name == "torch":
            return importlib.util.spec_from_file_location(name, {str(checkout)!r}, submodule_search_locations=places)
sys.meta_path.insert(0, Finder)
"""
    env = {"PYTHONPATH": shop.write("site/sitecustomize.py", finder).parent}
    found = shop.op().report("--python", sys.executable, env=env)["machine"]["torch"]
    assert found["reason"] is None and found["path"] == str(TORCH)


@pytest.mark.parametrize("executable", ["None", "'PROGRAM'"])
def test_a_program_that_embeds_python_is_not_started_again(built_for_cuda, fake_driver, executable):
    shop, env = built_for_cuda, fake_driver("8.0")
    program = shop.script("trainer", f"touch {shop.folder}/started")
    embed = f"sys.executable = {executable.replace('PROGRAM', str(program))}\n"
    with pytest.raises(ImportError, match="no code for GPU 0"):
        shop.python(f"{embed}opsbuild.load('demo')", env)
    with pytest.raises(UserWarning, match="has not checked"):
        shop.python(f"{embed}sys.base_prefix = '/absent'\nwarnings.simplefilter('error')\nopsbuild.load('demo')", env)
    assert not (shop.folder / "started").exists()


@pytest.mark.parametrize(("flags", "lowest"), [([], "7.5"), (["-DGPU_ARCH=75"], "7.5"), (["-DGPU_ARCH=90"], "8.0")])
def test_an_op_that_deepspeed_compiles_for_one_class_of_gpu(flags, lowest):
    call = Call("evoformer_attn", [], True, True, nvcc_flags=[*flags, *gencode("75", "90")])
    assert lowest_arch(call, "7.5") == lowest
