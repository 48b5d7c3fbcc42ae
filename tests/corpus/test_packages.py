"""Real packages, unchanged, built with the GPUs hidden and no toolkit but NVIDIA's wheels.

docs/run.md has the results. On a machine with a GPU, the packages' CUDA code is called too.
"""

import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import downloads
import gpu_calls
import pytest
import torch
from workshop import Workshop

RUN = ["run", "--strict", "--arch", "9.0"]
NO_TOOLKIT = {"CUDA_HOME": None, "LIBRARY_PATH": None, "PYTHONPATH": None}
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


class Site(Workshop):
    """One Python to build in, and one with no opsbuild and no compiler to run in."""

    def __init__(self, command, folder):
        super().__init__(command, folder)
        self.environment["XDG_CACHE_HOME"] = str(downloads.folder() / "cache")
        self.builder, self.node = (self.torch_only_environment(name) / "bin/python" for name in ("builder", "node"))

    def execute(self, argv, env=None, timeout_s=3600):
        return super().execute(argv, {**NO_TOOLKIT, **(env or {})}, timeout_s)

    def install(self, python, *arguments):
        if arguments:
            self.execute([python, "-m", "pip", "install", "-q", *arguments]).succeeded()

    def under_run(self, *words, env=None):
        result = self.run(*RUN, *words, env={**NO_GPU, **(env or {})}, before=self.without_system_toolkits())
        print(result.stderr[-1200:])
        return result.succeeded()

    def stopped_after_a_file(self, *words, env):
        """Returns what `run` has said. How long the first file takes depends on the machine."""
        argv, said = ["timeout", "3600", self.command, *RUN, *words], ""
        variables = self.variables({**NO_TOOLKIT, **NO_GPU, **env})
        with subprocess.Popen(argv, env=variables, cwd=self.folder, stderr=subprocess.PIPE, text=True) as run:
            for line in run.stderr:
                said += line
                if re.search(r"from source: [1-9]\d* (of \d+ )?files? done", line):
                    run.terminate()
                    break
            said += run.stderr.read()
        print(said[-1200:])
        return said

    def on_node(self, package, code, env=None):
        bare = {"PATH": "/nonexistent", "OPSBUILD_PREFIX": None, "OPSBUILD_NO_JIT": "1", **(env or {})}
        python = [*self.without_system_toolkits(), self.node]
        result = self.execute([*python, "-c", "import torch\n" + code], bare).succeeded()
        if package in gpu_calls.CALLS and torch.cuda.is_available():
            self.execute([*python, gpu_calls.__file__, package], bare).succeeded()
        return result

    def compile_a_few(self, plan, names):
        """Runs the dry run's commands for the files whose names begin so."""
        commands = [command for op in plan["ops"] for command in op["commands"] if "-c" in command]
        chosen = [next(c for c in commands if f"/{name}" in c[c.index("-c") + 1]) for name in names]
        with ThreadPoolExecutor(2) as pool:
            for done in pool.map(lambda argv: subprocess.run(argv, cwd=self.folder, capture_output=True), chosen):
                assert done.returncode == 0, done.stderr.decode()[-3000:]


@pytest.fixture
def site(command, tmp_path):
    return Site(command, tmp_path)


SCATTER = """import torch_scatter, glob
assert len(glob.glob(torch_scatter.__path__[0] + "/_*_cuda.so")) == 4
assert torch_scatter.scatter_max(torch.tensor([1., 3., 2.]), torch.tensor([0, 0, 1]))[0].tolist() == [3, 2]"""
GSPLAT = "from gsplat.cuda._backend import _C; assert _C.intersect_tile"
GSPLAT_NEEDS = ["jaxtyping", "rich"]
CHAMFER = """from chamferdist.chamfer import knn_points
a, b = torch.randn(2, 1, 50, 3)
torch.testing.assert_close(knn_points(a, b).dists[..., 0], torch.cdist(a, b).amin(2) ** 2, atol=1e-4, rtol=0)"""
CORRELATION = """from spatial_correlation_sampler import spatial_correlation_sample
a, b = torch.randn(2, 1, 4, 5, 6)
torch.testing.assert_close(spatial_correlation_sample(a, b)[:, 0, 0], (a * b).sum(1))"""
CUMSUM = """import torch_discounted_cumsum as package, torch_discounted_cumsum_cuda
assert package.discounted_cumsum_right(torch.ones(1, 3), 0.5).tolist() == [[1.75, 1.5, 1]]"""
SOFT_RANK = """import torchsort, torchsort.isotonic_cuda
ranks = torchsort.soft_rank(torch.tensor([[8., 0., 5.]]), regularization_strength=0.01)
torch.testing.assert_close(ranks, torch.tensor([[3., 1., 2.]]))"""


@pytest.mark.parametrize(
    ("name", "version", "needs", "check"),
    [
        ("grouped-gemm", "0.3.0", [], "import grouped_gemm_backend; assert grouped_gemm_backend.gmm"),
        (
            "vesin-torch",
            "0.7.0",
            ["vesin==0.7.0"],
            "import vesin_torch; assert vesin_torch.NeighborList(cutoff=1.0, full_list=True)",
        ),
        ("torch-scatter", "2.1.2", [], SCATTER),
        ("gsplat", "1.5.3", GSPLAT_NEEDS, GSPLAT),
        ("chamferdist", "1.0.3", [], CHAMFER),
        ("spatial-correlation-sampler", "0.5.0", [], CORRELATION),
        ("torch-discounted-cumsum", "1.1.0", [], CUMSUM),
        ("torchsort", "0.1.9", [], SOFT_RANK),
        ("nerfacc", "0.5.3", ["rich"], "from nerfacc import csrc; assert csrc.traverse_grids"),
    ],
    ids=[
        *("grouped-gemm", "vesin-torch", "torch-scatter", "gsplat-source"),
        *("chamfer", "sampler", "cumsum", "torchsort", "nerfacc"),
    ],
)
def test_a_source_distribution_is_built_as_pip_isolates_it(site, name, version, needs, check):
    site.under_run(
        "--", site.builder, "-m", "pip", "wheel", "--no-deps", "--no-binary", name, "-w", "dist", f"{name}=={version}"
    )
    site.install(site.node, "--no-deps", *site.folder.glob("dist/*.whl"))
    site.install(site.node, *needs)
    site.on_node(name, check)


TORCHOPT = """import torchopt
param = torch.ones(3)
adam = torchopt.adam(lr=0.5, use_accelerated_op=True)
(update,), _ = adam.update((torch.ones(3),), adam.init((param,)))
torch.testing.assert_close(update, torch.full([3], -0.5))"""


@pytest.mark.parametrize(
    ("name", "version", "needs", "check"),
    [
        ("torchopt", "0.7.3", ["optree", "graphviz"], TORCHOPT),
        ("torch-bincount", "0.1.1", [], "import bincount_cuda; assert bincount_cuda.bincount"),
    ],
    ids=["torchopt", "torch-bincount"],
)
def test_old_code_is_built_with_the_repair_that_the_hint_names(site, name, version, needs, check):
    wheel = [site.builder, "-m", "pip", "wheel", "--no-deps", "--no-binary", name, "-w", "dist", f"{name}=={version}"]
    assert "With --repair" in site.run(*RUN, "--", *wheel, env=NO_GPU).stderr.rpartition("\nerror: ")[2]
    site.under_run("--repair", "--", *wheel)
    site.install(site.node, "--no-deps", *site.folder.glob("dist/*.whl"))
    site.install(site.node, *needs)
    site.on_node(name, check)


TORCHAC = """import torchac
cdf, symbols = torch.tensor([[0, 0.5, 1]] * 4), torch.tensor([0, 1, 1, 0], dtype=torch.int16)
assert torchac.decode_float_cdf(cdf, torchac.encode_float_cdf(cdf, symbols)).tolist() == symbols.tolist()"""
QUANTO = """import optimum.quanto
from optimum.quanto.library.extensions.cpp import ext
assert ext.lib.unpack(torch.tensor([0x21], dtype=torch.uint8), 4).tolist() == [1, 2]"""
RWKV = "import rwkv.model; assert torch.ops.rwkv.wkv_forward and not rwkv.model.DISABLE_CUBLAS_GEMM"


@pytest.mark.parametrize(
    ("requirements", "check", "env"),
    [
        (["torchac==0.9.3"], TORCHAC, {}),
        (["optimum-quanto==0.2.7"], QUANTO, {}),
        (["rwkv==0.8.32"], RWKV, {"RWKV_CUDA_ON": "1", "RWKV_JIT_ON": "0"}),
        (["gsplat==1.5.3", *GSPLAT_NEEDS], GSPLAT, {}),
    ],
    ids=["torchac", "optimum-quanto", "rwkv", "gsplat-wheel"],
)
def test_a_package_that_compiles_just_in_time_is_packed(site, requirements, check, env):
    for python in (site.builder, site.node):
        site.install(python, "--no-deps", requirements[0])
        site.install(python, *requirements[1:])
    env = {**env, "TORCH_EXTENSIONS_DIR": site.folder / "jit"}
    site.under_run("--", site.builder, "-c", "import torch\n" + check, env=env)
    site.install(
        site.node, "--no-deps", site.run("pack", "-o", "dist", "--python", site.builder).succeeded().stdout.strip()
    )
    site.on_node(requirements[0].partition("==")[0], check, env).said("is served from")


@pytest.mark.parametrize(
    ("name", "version", "variable", "files", "few"),
    [
        ("causal-conv1d", "1.7.0", "CAUSAL_CONV1D_FORCE_BUILD", 4, ["causal_conv1d.cpp", "causal_conv1d_update.cu"]),
        ("causal-conv1d", "1.5.2", "CAUSAL_CONV1D_FORCE_BUILD", 4, ["causal_conv1d.cpp", "causal_conv1d_update.cu"]),
        ("mamba-ssm", "2.3.2.post1", "MAMBA_FORCE_BUILD", 10, ["selective_scan.cpp", "selective_scan_fwd_fp32.cu"]),
        (
            "flash-attn",
            "2.8.3.post2",
            "FLASH_ATTENTION_FORCE_BUILD",
            73,
            ["flash_api.cpp", "flash_fwd_hdim32_fp16_causal"],
        ),
        ("xformers", "0.0.32.post2", "XFORMERS_DISABLE_FLASH_ATTN", 31, ["attention.cpp", "matmul.cu"]),
    ],
    ids=["causal-conv1d-1.7", "causal-conv1d-1.5", "mamba-ssm", "flash-attn", "xformers"],
)
def test_a_long_build_is_planned_and_a_few_files_are_compiled(site, name, version, variable, files, few):
    shutil.unpack_archive(
        downloads.source_distribution(name, version, site.folder), site.folder / "source", filter="data"
    )
    (project,) = (site.folder / "source").iterdir()
    site.install(site.builder, "wheel")
    wheel = [site.builder, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", project]
    plan = site.under_run(
        "--dry-run", "--json", "--", *wheel, env={variable: "1" if "DISABLE" in variable else "TRUE"}
    ).json
    assert sum(len(op["commands"]) for op in plan["ops"]) == files
    assert {arch[:3] for op in plan["ops"] for arch in op["gpu_archs"]} == {"9.0"}
    site.compile_a_few(plan, few)


def test_xgrammar_builds_with_the_variable_that_the_hint_names(site):
    """GCC 12 finds a fault when it links, also without opsbuild, and the project makes every warning an error."""
    wheel = ["--", site.builder, "-m", "pip", "wheel", "--no-deps", "--no-binary", "xgrammar", "xgrammar==0.2.9"]
    first = site.run(*RUN, *wheel)
    hint = re.search(r"hint: add (\S+) to the variable (\w+); with that", first.stderr)
    (site.under_run(*wheel, env={hint[2]: hint[1]}) if hint else first).succeeded("built `xgrammar`")


def test_mmcv_is_planned_and_begun_with_the_option_that_the_hint_names(site):
    wheel = [site.builder, "-m", "pip", "wheel", "--no-deps", "--no-binary", "mmcv", "mmcv==2.2.0"]
    site.run(*RUN, "--", *wheel).said("--build-with 'setuptools<81'")
    plan = site.under_run("--build-with", "setuptools<81", "--dry-run", "--json", "--", *wheel).json
    assert len(plan["ops"][0]["commands"]) == 136
    said = site.stopped_after_a_file("--build-with", "setuptools<81", "--", *wheel, env={})
    assert re.search(r"[1-9]\d* of \d+ files done", said) and "error: " not in said, said


@pytest.mark.parametrize(
    ("name", "version", "env"),
    [("natten", "0.21.7", {}), ("llama-cpp-python", "0.3.38", {"CMAKE_ARGS": "-DGGML_CUDA=on"})],
    ids=["natten", "llama-cpp-python"],
)
def test_a_long_build_with_cmake_is_stopped_after_a_few_files(site, name, version, env):
    wheel = [site.builder, "-m", "pip", "wheel", "--no-deps", "--no-binary", name, f"{name}=={version}"]
    said = site.stopped_after_a_file("--", *wheel, env=env)
    assert re.search(r"opsbuild: compiled \d+ files? of ", said) and "error: " not in said, said


def test_exllamav2_is_planned_and_a_few_files_are_compiled(site):
    site.install(site.builder, "--no-deps", "exllamav2==0.3.2")
    site.install(site.builder, "rich", "pillow", "pandas", "sentencepiece", "websockets")
    env = {"TORCH_EXTENSIONS_DIR": site.folder / "jit"}
    plan = site.under_run("--dry-run", "--json", "--", site.builder, "-c", "import exllamav2.ext", env=env).json
    assert len(plan["ops"][0]["commands"]) == 19 + 28 + 1
    site.compile_a_few(plan, ["ext_norm.cpp", "rms_norm.cu"])
