"""Failure kinds of the CUDA toolkit. Each test is named after its kind."""

import shutil
from pathlib import Path

import pytest
import torch
from workshop import CUDA_OP, KERNEL

# No machine has CUDA 77, so with a torch that claims it, only the test's own toolkits fit.
FAR_CUDA = "77.1"


@pytest.fixture
def shop(shop):
    return shop.op(**CUDA_OP)


@pytest.fixture
def play_nvcc(shop, machine):
    """Writes an nvcc that claims a version and folders, and leaves compiling to the real one."""

    def write(path, version=FAR_CUDA, include="include", lib="lib64", on_compile=":"):
        home = shop.folder / Path(path).parents[1]
        shop.write(home / include / "cuda_runtime.h", "")
        shop.write(home / lib / f"libcudart.so.{version.partition('.')[0]}", "")
        stated = (
            f"""echo '#$ INCLUDES="-I{home / include}"'; echo '#$ LIBRARIES= "-L{home / lib}/stubs" "-L{home / lib}"'"""
        )
        body = f"""case "$*" in
          --version) echo "Cuda compilation tools, release {version}, V{version}.1"; exit;;
          --dryrun*) {stated}; exit;;
          *.cu*) {on_compile};;
        esac
        exec {machine["cuda"]["nvcc"]} "$@" """
        return shop.script(path, body).parents[1]

    return write


@pytest.fixture
def partial_toolkit(shop, machine):
    """The real toolkit's bin and nvvm, in a new place."""
    real, copy = Path(machine["cuda"]["home"]), shop.folder / "partial"
    shutil.copytree(real / "bin", copy / "bin", copy_function=lambda source, link: Path(link).symlink_to(source))
    (copy / "bin/nvcc").unlink()
    shutil.copy(real / "bin/nvcc", copy / "bin")
    (copy / "nvvm").symlink_to(real / "nvvm")
    return copy


def searching(shop, *homes):
    """Variables for a torch of FAR_CUDA, with these toolkits first on PATH."""
    path = ":".join([*(str(home / "bin") for home in homes), shop.environment["PATH"]])
    return {**shop.fake_torch(cuda=FAR_CUDA), "CUDA_HOME": None, "PATH": path}


@pytest.mark.parametrize("gpus", [(), ("9.0",)])
def test_cuda_missing(shop, fake_driver, machine, gpus):
    result = shop.build("--cuda-home", shop.folder, "--json", cuda=True, env=fake_driver(*gpus))
    result.failed(["the CUDA code of `demo`", "has no bin/nvcc"], "--cuda-home")
    assert result.json["ops"][0]["backends"] == ["cpu"]
    assert result.json["ops"][0]["status"] == ("mismatch" if gpus else "ready")


def test_cuda_missing_names_the_version_to_install(shop):
    hidden = shop.without_system_toolkits()
    env = {**searching(shop), **shop.path_with("c++", "as", "ld")}
    shop.build("--dry-run", cuda=True, env=env, before=hidden).failed("CUDA", [f"=={FAR_CUDA}.*", "--no-cuda"])


def test_cuda_major_mismatch(shop, play_nvcc):
    wrong, newer, older = (play_nvcc(f"{v}/bin/nvcc", v) for v in ("76.1", "77.2", "77.0"))
    assert shop.plan(env=searching(shop, wrong, newer, older))["commands"][1][0] == str(older / "bin/nvcc")
    named = {**searching(shop, newer), "CUDA_HOME": wrong}
    shop.build("--dry-run", cuda=True, env=named).failed(
        [f"CUDA_HOME={wrong}", "76.1", FAR_CUDA], f"--cuda-home {newer}"
    )
    shop.build("--dry-run", cuda=True, env=searching(shop, wrong)).failed(f"built with CUDA {FAR_CUDA}", "install CUDA")


def test_cuda_headers_missing(shop, partial_toolkit):
    no_stray_headers = shop.private_mounts("mount -t tmpfs none /usr/local/include")
    result = shop.build("--dry-run", "--cuda-home", partial_toolkit, cuda=True, before=no_stray_headers)
    result.failed([str(partial_toolkit), "cuda_runtime.h"], ["cuda-cudart-dev", "--cuda-home"])


def test_cuda_headers_missing_moves_on_to_a_complete_toolkit(shop, play_nvcc):
    bare = play_nvcc("bare/bin/nvcc", on_compile="echo 'fatal error: nv/target: No such file or directory'; exit 1")
    shop.build("--dry-run", cuda=True, env=searching(shop, bare)).failed("nv/target", "cuda-cccl")
    whole = play_nvcc("whole/bin/nvcc")
    assert shop.plan(env=searching(shop, bare, whole))["commands"][1][0] == str(whole / "bin/nvcc")


@pytest.mark.parametrize("source", ["int fine;", "int broken = ;"])
def test_cuda_headers_missing_is_reported_by_a_build_that_has_not_waited_for_the_test(shop, play_nvcc, source):
    waits = f"for _ in $(seq 100); do [ -e {shop.folder}/compiling ] && break; sleep 0.1; done"
    fails = f"[ -e {shop.folder}/compiling ] && echo 'fatal error: nv/target: No such file or directory'; exit 1"
    bare = play_nvcc("bare/bin/nvcc", version=torch.version.cuda, on_compile=f"{waits}; {fails}")
    env = shop.compiler(f"touch {shop.folder}/compiling")
    result = shop.op(source).build("--cuda-home", bare, "--json", "--no-diagnose", cuda=True, env=env)
    assert "nv/target" in result.json["machine"]["cuda"]["reason"]
    assert result.json["ops"][0]["status"] == ("ready" if source == "int fine;" else "failed")


def test_cuda_headers_missing_keeps_an_op_for_the_cpu_from_that_toolkits_libraries(shop, play_nvcc):
    bare = play_nvcc("bare/bin/nvcc", on_compile="echo 'fatal error: nv/target: No such file or directory'; exit 1")
    homes = (bare, play_nvcc("whole/bin/nvcc"))
    for home in homes:
        shop.execute(["c++", "-shared", "-x", "c++", "/dev/null", "-o", home / "lib64/libcurand.so.10"]).succeeded()
    built = shop.op(libraries=["curand"]).build("--verbose", cuda=True, env=searching(shop, *homes))
    assert "whole/lib64/libcurand.so.10" in built.stderr and "bare/lib64" not in built.stderr


def test_a_first_build_for_the_cpu_has_nvcc_for_its_experiments(shop):
    shop.op("__global__ void kernel() {}").build(cuda=True).said("with that, the file compiles")


LAYOUTS = {
    "system": ("opt/cuda-77/bin/nvcc", "targets/x86_64-linux/include", "targets/x86_64-linux/lib"),
    "debian": ("usr/bin/nvcc", "include", "lib/x86_64-linux-gnu"),
    "conda": ("env/bin/nvcc", "targets/x86_64-linux/include", "targets/x86_64-linux/lib"),
    "pip": ("site/nvidia/cu77/bin/nvcc", "include", "lib"),
    "hpc_sdk": ("opt/nvidia/hpc_sdk/Linux_x86_64/26.1/cuda/77.1/bin/nvcc", "include", "lib64"),
}


def test_cuda_layout(shop, play_nvcc):
    home = play_nvcc("cuda/bin/nvcc")
    (home / "lib64/libcudart.so.77").unlink()
    shop.build("--dry-run", cuda=True, env=searching(shop, home)).failed("has no libcudart.so.77", "cuda-cudart-dev")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_cuda_layout_is_understood(shop, play_nvcc, layout):
    nvcc, include, lib = LAYOUTS[layout]
    home = play_nvcc(nvcc, include=include, lib=lib)
    math = home.parents[1] / "math_libs/77.1/lib64" if layout == "hpc_sdk" else home / lib
    curand = shop.write(math / "libcurand.so.10", "")  # with no unversioned name
    shop.op(files=CUDA_OP["files"], tables=CUDA_OP["tables"] + '\nlibraries = ["curand"]')
    env = {**searching(shop, shop.folder / "usr"), "CONDA_PREFIX": shop.folder / "env"}
    in_opt = nvcc.startswith("opt")
    before = shop.private_mounts(f"mount --bind {shop.folder}/opt /opt") if in_opt else ()
    link = " ".join(shop.plan(env=env, before=before)["commands"][-1])
    for file in (home / lib / "libcudart.so.77", curand):
        assert str(file.relative_to(shop.folder)) in link
    assert "stubs" not in link
    assert "cudart" not in shop.build("--dry-run").stdout


def test_cuda_mixed_parts(shop, machine, partial_toolkit):
    for part in Path(machine["cuda"]["home"]).iterdir():
        if not (partial_toolkit / part.name).exists():
            (partial_toolkit / part.name).symlink_to(part)
    (partial_toolkit / "bin/ptxas").unlink()
    line = "ptxas probe.ptx, line 9; fatal   : Unsupported .version 9.0; current version is '8.8'"
    shop.script(
        "partial/bin/ptxas", f'[ "$1" = --version ] && echo "release 12.9, V12.9.86" && exit; echo "{line}"; exit 1'
    )
    parts = [f"nvcc is {machine['cuda']['version']}", "ptxas is 12.9"]
    shop.build("--dry-run", "--cuda-home", partial_toolkit, cuda=True).failed(parts, f"=={machine['torch']['cuda']}.*")


def test_nvcc_host_too_new(shop):
    future = shop.script("future/c++", f'exec {shutil.which("g++")} -U__GNUC__ -D__GNUC__=99 "$@"')
    result = shop.build("--dry-run", cuda=True, env={"CXX": future}).failed("accepts GCC up to", "CXX=g++-")
    assert "-allow-unsupported-compiler" not in result.stdout
    cxx, nvcc, _ = shop.plan(env={"PATH": f"{future.parent}:{shop.environment['PATH']}"})["commands"]
    assert cxx[0] == str(future) and nvcc[nvcc.index("-ccbin") + 1] != str(future)


def test_nvcc_header_clash(shop, machine):
    versions = [f"glibc {machine['system']['glibc']}", f"nvcc {machine['cuda']['version']}", "rsqrt"]
    # Whichever way this toolkit declares it, one of these is the other.
    clash = 'extern "C" double rsqrt(double) noexcept(true);\nextern "C" double rsqrt(double) noexcept(false);\n'
    shop.write("kernel.cu", clash + KERNEL)
    shop.build("--arch", "8.0", cuda=True).failed(versions, "newer CUDA toolkit")
    in_every_file = {"NVCC_APPEND_FLAGS": f"-include {shop.write('glibc.h', clash)}"}
    shop.build("--dry-run", cuda=True, env=in_every_file).failed(["skipped", *versions], "unset NVCC_APPEND_FLAGS")
    shop.build("--dry-run", "--no-diagnose", cuda=True, env=in_every_file).failed(["skipped", *versions], "sysroot")


def test_an_nvcc_that_is_too_slow(shop, machine, play_nvcc):
    home = play_nvcc("slow/bin/nvcc", machine["cuda"]["version"], on_compile="sleep 600")
    result = shop.build("--cuda-home", home, cuda=True, env={"OPSBUILD_PROBE_TIMEOUT": 8})
    result.failed("did not finish within 8 s", "raise OPSBUILD_PROBE_TIMEOUT")
