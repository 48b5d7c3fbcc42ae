"""--from deepspeed and the hook, with the DeepSpeed from PyPI. tests/with_deepspeed has the slow cases."""

import json
import os
import re
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from deepspeed_jobs import DEEPSPEED, OBJECTS, run_on_bare_node, train_on_two_ranks
from projects import MODULE
from workshop import KERNEL, module_source

pytestmark = pytest.mark.real_torch

ON_CPU = {"DS_ACCELERATOR": "cpu"}
REBUILD = "DS_ACCELERATOR=cpu opsbuild build --from deepspeed cpu_adam`"


@pytest.fixture
def prebuilt(shop, deepspeed_prefix):
    shutil.copytree(deepspeed_prefix, shop.prefix, symlinks=True)
    return shop


def own_copy(shop):
    """The variables under which a copy of DeepSpeed is the installed one, and that copy."""
    copy = shutil.copytree(DEEPSPEED, shop.folder / "site/deepspeed")
    return {"PYTHONPATH": os.pathsep.join([str(copy.parent), shop.environment.get("PYTHONPATH", "")])}, copy


def row(shop, name="cpu_adam", env=None):
    return shop.row(f"deepspeed.{name}", env=env)


def test_two_ranks_train_with_deepspeeds_own_kernels_and_no_compiler(deepspeed_prefix):
    train_on_two_ranks(deepspeed_prefix, [2, 3], ["cpu_adam", "deepspeed_shm_comm"])


def test_two_ranks_train_with_the_substitutes_and_no_compiler(substitute_prefix):
    train_on_two_ranks(substitute_prefix, [1, 2, 3], ["fused_adam", "cpu_adam", "deepspeed_shm_comm"])


def test_ds_report_tells_the_truth_and_the_report_has_each_of_its_rows(prebuilt):
    printed = run_on_bare_node(prebuilt.prefix, "-m", "deepspeed.env_report").succeeded().stdout
    table = dict(re.findall(r"^(\w+) \.* (\[YES\]|\[NO\]) \.+ \[", re.sub(r"\x1b\[\d+m", "", printed), re.MULTILINE))
    rows = {r["name"].partition(".")[2]: r for r in prebuilt.report("--from", "deepspeed", env=ON_CPU)["ops"]}
    assert table == {name: "[YES]" if r["status"] == "ready" else "[NO]" for name, r in rows.items()}
    assert table["cpu_adam"] == "[YES]" and table["fused_adam"] == "[NO]" and rows["fused_adam"]["compatible"]
    assert not rows["deepspeed_ccl_comm"]["compatible"] and "CCL_ROOT" in rows["deepspeed_ccl_comm"]["fix"]


def test_a_second_build_and_a_report_do_not_import_deepspeed(prebuilt):
    result = prebuilt.run("build", "--from", "DeepSpeed", "deepspeed.cpu_adam", "--arch", "8.0", env=ON_CPU)
    assert "up to date" in result.succeeded().stderr and "reading DeepSpeed" not in result.stderr
    assert "built" not in result.stderr.splitlines()[-1]
    assert "reading DeepSpeed" not in prebuilt.run("report", "deepspeed.cpu_adam", "--strict").succeeded().stderr
    ready = row(prebuilt)
    assert (ready["status"], ready["compatible"], ready["accelerator"]) == ("ready", True, "cpu")
    prebuilt.run("verify").succeeded()


def test_the_plan_decides_the_architectures_and_the_cpu(shop):
    result = shop.run("build", "--from", "deepspeed", "--arch", "7.5,9.0a", "--cpu", "x86-64-v2", "--dry-run", "--json")
    plans = {op["name"].partition(".")[2]: op for op in result.succeeded("DS_ACCELERATOR=cpu").json["ops"]}
    words = {name: {word for command in op["commands"] for word in command} for name, op in plans.items()}
    assert {"-march=x86-64-v2", "-D__SCALAR__", "-O3"} <= words["cpu_adam"]
    assert "-gencode=arch=compute_90a,code=sm_90a" in words["fused_adam"]
    assert plans["fused_adam"]["gpu_archs"] == ["7.5", "9.0a+PTX"]
    assert plans["fp_quantizer"]["gpu_archs"] == ["9.0a+PTX"]  # DeepSpeed's own filter drops 7.5
    assert not {"-g", "-march=native", "-lcuda", "-D__AVX512__"} & set().union(*words.values())
    uses_curand = {name for name in plans if any("curand" in word for word in words[name])}
    assert "transformer" in uses_curand and not uses_curand & {"transformer_inference", "dc"}  # whose builders ask too
    assert "CUTLASS" in plans["evoformer_attn"]["reason"]
    result.said("pip install deepspeed-kernels")
    assert not shop.prefix.exists()


def test_a_builder_that_asks_for_the_cpus_features_gets_the_planned_ones(shop):
    """Those of this machine would refuse the op on an older one, also for a pack that is meant for newer ones."""
    fake = shop.write("fakes/cpuinfo.py", "def get_cpu_info(): return {'arch': 'X86_64', 'flags': ['sse2']}")
    options = ["--from", "deepspeed", "reflow_cpu_adam", "--cpu", "x86-64-v4", "--dry-run"]
    result = shop.run("build", *options, env={**ON_CPU, "PYTHONPATH": fake.parent})
    assert "-D__AVX512__" in result.succeeded().stdout


REFUSALS = """
import functools, json, pathlib, sys
from deepspeed.ops.op_builder import CPUAdamBuilder, FusedAdamBuilder
def refusal(builder):
    try:
        builder.load(verbose=False)
    except (ImportError, RuntimeError) as error:
        return str(error)
said = {}
for name in sys.argv[1:]:
    file = pathlib.Path(name)
    original = file.read_bytes()
    file.write_bytes(original[:-1] + b" ")
    said[name] = refusal(CPUAdamBuilder())
    file.write_bytes(original)
patched = CPUAdamBuilder()
patched.simd_width = lambda: "-DOTHER"
wrapped = CPUAdamBuilder()
wrapped.simd_width = functools.wraps(wrapped.simd_width)(lambda: "-DOTHER")
foreign = {"__name__": "op_builder.theirs", "Base": type(CPUAdamBuilder())}
exec("class Theirs(Base): simd_width = lambda self: '-DOTHER'", foreign)
said["wrapped"], said["foreign"] = refusal(wrapped), refusal(foreign["Theirs"]())
assert type("Compiles", (foreign["Base"],), {"jit_load": lambda *_, **__: "its own"})().load() == "its own"
unbuilt = FusedAdamBuilder()
type(unbuilt).is_compatible = lambda *_: 1 / 0
assert unbuilt.is_compatible() is False and "division" in unbuilt.error_log
said["patched"], said["restored"] = refusal(patched), refusal(CPUAdamBuilder())
print(json.dumps(said))
"""


def test_a_changed_deepspeed_is_never_served_the_old_build(prebuilt):
    site, copy = own_copy(prebuilt)
    assert row(prebuilt, env=site)["status"] == "ready"
    files = [
        str(copy / "ops" / name) for name in ("csrc/adam/cpu_adam.cpp", "csrc/includes/simd.h", "op_builder/builder.py")
    ]
    env = {**site, **ON_CPU, **prebuilt.with_ninja(), "OPSBUILD_NO_JIT": "1"}
    result = prebuilt.execute([sys.executable, "-c", REFUSALS, *files], env)
    said = json.loads(result.succeeded().stdout.splitlines()[-1])
    for file in files:
        assert f"{file} has changed" in said[file] and REBUILD in said[file]
    assert all("OPSBUILD_NO_JIT" in said[how] for how in ("patched", "wrapped", "foreign"))
    assert said["restored"] is None
    assert result.stderr.count("is served from") == 1

    prebuilt.write(files[1], "// edited")
    stale = row(prebuilt, env=site)
    assert stale["status"] == "stale" and files[1] in stale["reason"] and REBUILD in stale["fix"]


@pytest.mark.parametrize(
    ("needs", "cause"),
    [
        ({"deepspeed": "0.1.0"}, "built for DeepSpeed 0.1.0, but this Python has"),
        ({"torch": "2.1.2"}, "built for torch 2.1.2"),
        ({"accelerator": "cuda"}, "built for DeepSpeed's cuda accelerator, but the one in use is cpu"),
    ],
)
def test_after_an_upgrade_the_report_and_the_loader_give_the_command(prebuilt, needs, cause):
    (file,) = (prebuilt.prefix / "records/deepspeed.cpu_adam").iterdir()
    record = json.loads(file.read_text())
    file.write_text(json.dumps({**record, "needs": {**record["needs"], **needs}}))
    reported, refusal = row(prebuilt, env=ON_CPU), prebuilt.refusal("deepspeed.cpu_adam", ON_CPU)
    assert reported["status"] == "mismatch" and cause in reported["reason"] and REBUILD in reported["fix"]
    assert (refusal.status, refusal.cause, refusal.fix) == ("mismatch", reported["reason"], reported["fix"])


TWO_FILE_BUILDER = """
from .builder import CPUOpBuilder
class CPUAdamBuilder(CPUOpBuilder):
    NAME = "cpu_adam"
    def __init__(self): super().__init__(name=self.NAME)
    def absolute_name(self): return "deepspeed.ops.adam.cpu_adam_op"
    def sources(self): return ["first.cpp", "second.cpp"]
"""
CALLS_ITS_OWN_OVERLOAD = 'int scale(double) { return 2; }\nextern "C" int answer() { return scale(1); }\n'
FALLBACK = "from deepspeed.ops.op_builder import CPUAdamBuilder as B; print(B().load(verbose=False).__file__)"


def test_an_op_that_is_not_built_is_compiled_with_one_warning_and_each_source_means_what_it_does_alone(prebuilt):
    site, copy = own_copy(prebuilt)
    prebuilt.write(copy / "ops/op_builder/cpu/cpu_adam.py", TWO_FILE_BUILDER)
    comm = copy / "ops/op_builder/cpu/comm.py"
    comm.write_text(comm.read_text() + "\nShareMemCommBuilder.sources = lambda self: ['third.cpp']\n")
    prebuilt.write(copy / "ops/first.cpp", module_source("cpu_adam") + "int scale(int) { return 1; }\n")
    prebuilt.write(copy / "ops/second.cpp", CALLS_ITS_OWN_OVERLOAD)
    prebuilt.write(copy / "ops/third.cpp", module_source("deepspeed_shm_comm"))
    env = {**site, **ON_CPU, **prebuilt.with_ninja()}
    result = prebuilt.execute([sys.executable, "-c", FALLBACK], env).succeeded(REBUILD)
    assert result.stderr.count("just in time") == 1 and str(prebuilt.folder / "jit") in result.stdout

    prebuilt.run("build", "--from", "deepspeed", "cpu_adam", env=env).succeeded()
    assert "up to date" in prebuilt.run("build", "--from", "deepspeed", "cpu_adam", env=env).stderr
    assert prebuilt.python("ctypes.CDLL(opsbuild.load('deepspeed.cpu_adam').__file__).answer()", env) == 2


def test_only_sources_that_were_proven_are_joined(shop):
    if (version("deepspeed"), version("torch").rpartition(".")[0]) != ("0.20.4", "2.16"):
        pytest.skip("tests/with_deepspeed/prove_joins.py has not been run for these releases")
    site, copy = own_copy(shop)
    dry_run = ["build", "--from", "deepspeed", "cpu_adam", "--cpu", "x86-64-v3", "--dry-run"]
    assert "-c joined-" in shop.run(*dry_run, env={**site, **ON_CPU}).succeeded().stdout
    header = copy / "ops/csrc/includes/simd.h"
    header.write_text(header.read_text() + "\n")
    assert "-c joined-" not in shop.run(*dry_run, env={**site, **ON_CPU}).succeeded().stdout


SMALL_CUDA_BUILDER = """
from .builder import CUDAOpBuilder
class QuantizerBuilder(CUDAOpBuilder):
    NAME = "quantizer"
    def __init__(self): super().__init__(name=self.NAME)
    def absolute_name(self): return "deepspeed.ops.quantizer.quantizer_op"
    def sources(self): return ["module.cpp", "kernel.cu"]
    def extra_ldflags(self): return ["-lcurand"]
    def compute_capability_args(self):  # the rule up to 0.19, and with an nvcc before 12.2
        arguments = super().compute_capability_args()
        self.enable_bf16 = "7.5" not in __import__("os").environ["TORCH_CUDA_ARCH_LIST"]
        return arguments
"""
CALLS_WITH_BF16 = """
import torch
from deepspeed.ops.op_builder import QuantizerBuilder
for dtype in (torch.float16, torch.bfloat16):
    print(QuantizerBuilder().load().answer(torch.ones(1, dtype=dtype))[0])
"""


def test_a_cuda_op_that_lost_its_bf16_to_an_old_gpu_is_not_served_to_newer_ones(shop, fake_driver):
    site, copy = own_copy(shop)
    shop.write(copy / "ops/op_builder/quantizer.py", SMALL_CUDA_BUILDER)
    shop.write(copy / "ops/module.cpp", "#define ANSWER 42\n" + MODULE.replace("METH_NOARGS", "METH_O"))
    shop.write(copy / "ops/kernel.cu", KERNEL + '#ifdef BF16_AVAILABLE\nextern "C" void with_bf16() {}\n#endif\n')
    build = ["build", "--from", "deepspeed", "quantizer"]
    old, new = fake_driver("7.5"), fake_driver("9.0")

    shop.run(*build, "--arch", "7.5;9.0", env=site).succeeded("leaves bf16 out of `deepspeed.quantizer`", '"9.0"`')
    refused = row(shop, "quantizer", {**site, **new})
    assert refused["status"] == "mismatch" and "bf16" in refused["reason"] and '--arch "9.0"' in refused["fix"]
    on_cuda = {"DS_ACCELERATOR": "cuda", **site}
    result = run_on_bare_node(shop.prefix, "-c", CALLS_WITH_BF16, **on_cuda)
    result.said("opsbuild: deepspeed.quantizer is served from", "`quantizer.answer` cannot take bf16", "use fp16")
    assert result.status == 1 and result.stdout.endswith("42\n")

    # With no GPU and no --arch the list is torch's, which begins at 7.5. That one is dropped, rather than bf16.
    assert "bf16" not in shop.run(*build, env=site).succeeded().stderr
    for gpu, has_bf16 in ((old, False), (new, True)):
        library = Path(row(shop, "quantizer", {**site, **gpu})["library"]).read_bytes()
        assert (b"with_bf16" in library) == has_bf16


GDS_SOURCE = """#include <cuda.h>
int pinned();
int unwritten();
extern "C" const char* error_name() {
  const char* name = "";
  cuGetErrorName(CUresult(pinned()), &name);
  return name;
}
"""
ERROR_NAME = """
import ctypes
from deepspeed.ops.op_builder import GDSBuilder
error_name = ctypes.CDLL(GDSBuilder().load().__file__).error_name
error_name.restype = ctypes.c_char_p
print(error_name().decode())
"""


def test_an_op_that_asks_the_driver_only_for_error_names_needs_none_to_build(shop, fake_driver):
    site, copy = own_copy(shop)
    for op, builder, text in [("gds", "GDS", GDS_SOURCE), ("pin_memory", "PinMemory", "int pinned() { return 100; }")]:
        file = copy / f"ops/op_builder/{op}.py"
        file.write_text(f"{file.read_text()}\n{builder}Builder.sources = lambda self: ['{op}.cpp']\n")
        shop.write(copy / f"ops/{op}.cpp", module_source(op) + text)
    source, build = copy / "ops/gds.cpp", ["build", "--from", "deepspeed", "gds", "--arch", "9.0"]
    whole = source.read_text()

    source.write_text(whole + "int f() { return unwritten(); }")  # `pinned` is undefined too, but pin_memory has it
    shop.run(*build, env=site).failed("needs `unwritten()`, which", "version of DeepSpeed")

    source.write_text(whole)
    shop.run(*build, env=site).succeeded()
    (record,) = (shop.prefix / "records/deepspeed.gds").iterdir()
    assert "driver_error_name" not in record.read_text()  # or a new opsbuild could make it stale
    for driver, name in (({}, "no NVIDIA driver"), (fake_driver(), "CUDA_ERROR_NO_DEVICE")):
        result = run_on_bare_node(shop.prefix, "-c", ERROR_NAME, DS_ACCELERATOR="cuda", **site, **driver)
        assert result.succeeded().stdout.splitlines()[-1] == name


def test_the_last_build_decides_whose_kernel_is_served(prebuilt, substitute_prefix):
    build = ["build", "--from", "deepspeed", "cpu_adam", "--build-dir", OBJECTS, "--arch", "8.0"]
    prebuilt.run(*build, "--substitute", env=ON_CPU).succeeded()
    ours = row(prebuilt)
    assert (ours["status"], ours["substitute"]) == ("ready", "cpu_adam") and "libopsbuild_cpu_adam" in ours["library"]
    marker = prebuilt.prefix / "substitutes/deepspeed.cpu_adam.json"
    marker.write_text(json.dumps({**json.loads(marker.read_text()), "deepspeed": "0.1.0"}))
    assert row(prebuilt)["status"] == "mismatch" and "--substitute cpu_adam`" in row(prebuilt)["fix"]

    prebuilt.run(*build, env=ON_CPU).succeeded()
    assert (row(prebuilt)["status"], row(prebuilt)["substitute"]) == ("ready", None)
    prebuilt.run(*build, "--substitute", env=ON_CPU).succeeded()
    prebuilt.run("remove", "deepspeed.cpu_adam").succeeded()
    assert "deepspeed.cpu_adam" not in [r["name"] for r in prebuilt.report()["ops"]]


def test_mistakes_get_their_cause_and_fix(prebuilt):
    build = ["build", "--from", "deepspeed", "--arch", "8.0"]
    prebuilt.run(*build, "cpu_adma", env=ON_CPU).failed("on its cpu accelerator", "`deepspeed.cpu_adam`", status=2)
    prebuilt.run(*build, env={"DS_ACCELERATOR": "xpu"}).failed("`xpu`", "unset it", status=2)
    prebuilt.run("build", "--substitute").failed("--from", "--help", status=2)
    prebuilt.run("build", "--from", "apex").failed("takes `deepspeed`, ", "run -- pip install apex", status=2)

    prebuilt.write(prebuilt.folder / "site/deepspeed/__init__.py", "raise ImportError('no module named pydantic')")
    broken = {"PYTHONPATH": prebuilt.folder / "site"}
    prebuilt.run(*build, env=broken).failed("no module named pydantic", "import deepspeed")
    assert "pydantic" in json.loads((prebuilt.prefix / "report.json").read_text())["machine"]["deepspeed"]["reason"]


def test_a_report_says_how_to_prebuild_deepspeed(shop, deepspeed_prefix):
    assert "`opsbuild build --from deepspeed`" in shop.run("report", "--no-cuda").stdout
    assert "will compile" not in shop.run("report", "--no-cuda", "--prefix", deepspeed_prefix).stdout
