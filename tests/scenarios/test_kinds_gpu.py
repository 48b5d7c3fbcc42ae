"""Failure kinds of GPU architectures and the driver, against a fake libcuda. Each test is named after its kind."""

import pytest
from workshop import CUDA_OP


@pytest.fixture
def planner(shop):
    return shop.op(**CUDA_OP)


@pytest.mark.parametrize(
    ("spelling", "archs"),
    [
        ("8.0,9.0", ["8.0", "9.0+PTX"]),
        ("sm_90 80;", ["8.0", "9.0+PTX"]),
        ("9.0a;10.0f", ["9.0a", "10.0f+PTX"]),
        ("Ampere", ["8.0", "8.6+PTX"]),
    ],
)
def test_arch_spelling_takes_the_usual_forms(planner, spelling, archs):
    assert planner.plan("--arch", spelling)["gpu_archs"] == archs


def test_arch_spelling(planner):
    planner.build("--arch", "8.0;A100", cuda=True).failed(["`A100`", "--arch"], "8.0", 2)
    planner.build(cuda=True, env={"TORCH_CUDA_ARCH_LIST": "9.0f"}).failed(["`9.0f`", "TORCH_CUDA_ARCH_LIST"], "8.0", 2)


def test_arch_no_gpu(planner, machine, fake_driver):
    result = planner.build("--dry-run", "--json", cuda=True, env=fake_driver()).succeeded("no GPU is visible")
    *lower, highest = result.json["ops"][0]["gpu_archs"]
    assert lower == machine["torch"]["gpu_archs"][:-1] and highest.endswith("+PTX")
    if not machine["gpus"]:
        assert planner.plan() == result.json["ops"][0]


def test_arch_not_in_nvcc(planner, fake_driver):
    planner.build("--dry-run", cuda=True, env=fake_driver("7.0")).failed(["7.0", "GPU 0"], "CUDA 12")
    planner.build("--dry-run", "--arch", "7.0", cuda=True).failed("cannot compile for 7.0", "CUDA 12")
    result = planner.build("--dry-run", "--json", cuda=True, env=fake_driver("25.0")).succeeded("gets PTX for 12.")
    assert result.json["ops"][0]["gpu_archs"][0].endswith("+PTX")
    planner.build("--dry-run", cuda=True, env=fake_driver("9.5")).succeeded("gets machine code for 9.0")


def test_arch_below_op(shop):
    kernel = '__global__ void wait() { asm("cp.async.wait_all;"); }'
    shop.op(files={"kernel.cu": kernel}, tables=CUDA_OP["tables"])
    shop.build("--arch", "7.5;8.0", cuda=True).failed("needs GPU architecture 8.0", 'min_arch = "8.0"')
    shop.op(files={"kernel.cu": kernel}, tables=CUDA_OP["tables"] + '\nmin_arch = "8.0"')
    assert shop.build("--arch", "7.5;8.0", "--json", cuda=True).succeeded().json["ops"][0]["gpu_archs"] == ["8.0+PTX"]
    shop.build("--arch", "7.5", "--dry-run", cuda=True).succeeded("skipped the CUDA code of `demo`")
    shop.build("--arch", "7.5", "--dry-run", "--strict", cuda=True).failed("8.0 or later", "--arch 8.0")


def test_arch_not_built(built_for_cuda, fake_driver):
    shop = built_for_cuda
    shop.expect_refused(
        "mismatch", "no code for GPU 1 (compute capability 8.0)", '--arch "8.0;9.0"', fake_driver("9.0", "8.0")
    )
    assert shop.plan(env=fake_driver("9.0", "8.0", "9.0"))["gpu_archs"] == ["8.0", "9.0+PTX"]
    shop.build(cuda=True, env=fake_driver("8.0")).succeeded()
    for gpu in ("8.0", "9.0"):  # the two variants share the prefix, and each GPU gets its machine code
        row = shop.row(env=fake_driver(gpu))
        assert (row["status"], row["gpu_archs"]) == ("ready", [f"{gpu}+PTX"])
        assert shop.python("opsbuild.load('demo').library", fake_driver(gpu)) == row["library"]


def test_driver_too_old(planner, fake_driver):
    old = fake_driver("9.0", version=12040)
    planner.build(cuda=True, env=old).succeeded("1 built", "a load here would fail")
    planner.expect_refused("mismatch", "supports CUDA 12.4", "580 or later", old)


def test_ptx_too_new(built_for_cuda, fake_driver):
    shop = built_for_cuda.edit_record({"cuda": "13.2", "gpu_archs": ["8.0+PTX"]})
    shop.expect_refused("mismatch", "only PTX for GPU 0", '--arch "8.0;9.0"', fake_driver("9.0", version=13000))
    assert shop.row(env=fake_driver("9.0", version=13020))["status"] == "ready"


@pytest.mark.parametrize(
    ("init", "cause", "fix"),
    [
        ("34", "error 34", "stubs"),
        ("803", "error 803", "reboot"),
        ("hang", "did not finish", "nvidia-smi"),
        ("crash", "SIGSEGV", "nvidia-smi"),
    ],
)
def test_driver_unusable(built_for_cuda, fake_driver, init, cause, fix):
    sick = {**fake_driver("7.5", init=init), "OPSBUILD_PROBE_TIMEOUT": "5"}
    library = sick["LD_LIBRARY_PATH"] + "/libcuda.so.1"
    built_for_cuda.build("--dry-run", cuda=True, env=sick).succeeded(cause, fix, library, "no GPU is visible")
    assert built_for_cuda.answer(env=sick) == 42
