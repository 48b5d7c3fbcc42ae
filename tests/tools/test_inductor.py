"""torch.compile on the CPU, recorded once and then served with the compilers hidden."""

import json
import pickle
import shutil
from pathlib import Path
from random import Random

import pytest

from opsbuild._tools.inductor_folders import pickle_for_this_machine, pickle_without_folders
from opsbuild._tools.inductor_foreign import traces_foreign_code

SECRET, FOLDER = "zq7secret", "zq7folder"
JOB = Path(__file__).with_name("compiled_job.py")
STEPS = ("train", "small")
ALL_SERVED = {"hits": {"graphs": 3, "autograd": 2}, "generated": 0}
RECORD_IT = "hint: record it with `opsbuild run -- COMMAND`"


def ours(result):
    """What opsbuild has said. torch warns of a toolkit with no GPU."""
    return [line for line in result.stderr.splitlines() if "opsbuild" in line]


def assert_one_error(result, *told):
    assert result.status == 1, result.stderr
    assert result.stderr.count("cannot load the op `inductor.kernels`") == 1, result.stderr
    assert "just in time" not in result.stderr
    result.said(*told)


def assert_no_marker(prefix, *markers):
    files = [path for path in prefix.rglob("*") if path.is_file()]
    assert ".pickle" in {path.suffix for path in files}
    for marker in markers:
        assert [path for path in files if marker.encode() in path.read_bytes()] == [], marker


@pytest.fixture(scope="module")
def recorded(new_shop, tmp_path_factory):
    """The job has run unaided first, so Inductor's own cache is warm when it is recorded."""
    shop = new_shop(tmp_path_factory.mktemp(FOLDER))
    job = shutil.copy(JOB, shop.folder)
    compiler = shop.script("bin/g++", f'exec {shutil.which("g++")} "$@"')
    shop.warm = {**shop.fresh(), "CXX": compiler}
    shop.numbers = shop.unaided(job, *STEPS, env=shop.warm).succeeded().json["numbers"]
    result = shop.record(job, *STEPS, env={**shop.warm, "TORCHINDUCTOR_TOKEN": SECRET}).succeeded("`inductor.kernels`")
    assert result.json["numbers"] == shop.numbers
    assert "will still need" not in result.stderr
    return shop


@pytest.fixture
def node(shop, recorded):
    return shop.moved_from(recorded)


def test_the_job_is_served_in_another_environment_with_no_compiler(node, recorded):
    python = node.torch_only_environment() / "bin/python"
    env = {"HOME": "/dev/null", "TORCHINDUCTOR_CACHE_DIR": node.folder / "own"}
    result = node.on_node(JOB, "cores=64", *STEPS, env=env, python=python).succeeded()
    assert result.json == {"numbers": recorded.numbers, **ALL_SERVED}
    assert ours(result) == []


def test_the_prefix_has_no_folder_and_no_secret(recorded):
    assert_no_marker(recorded.prefix, SECRET, FOLDER, "site-packages", "/usr/include")


def test_libraries_are_served_where_inductors_caches_are_off_and_the_cores_differ(node, recorded):
    result = node.on_node(JOB, "cores=3", *STEPS, env={"TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1"}).succeeded()
    assert result.json["numbers"] == recorded.numbers
    assert result.json["hits"] == {"graphs": 0, "autograd": 0}
    assert ours(result) == []


def test_edited_code_is_compiled_as_it_would_have_been(node, recorded):
    env = {**recorded.warm, "SCALE": "3"}
    result = node.job(JOB, "small", env=env).succeeded("compiling `inductor.kernels` just in time", RECORD_IT)
    assert result.json["numbers"]["small"] != recorded.numbers["small"]
    unaided = node.unaided(JOB, "small", env=env).succeeded().json
    assert (unaided["numbers"], unaided["generated"]) == (result.json["numbers"], 0)


@pytest.mark.slow
def test_an_edited_custom_operator_is_a_miss(node, recorded):
    numbers = node.record(JOB, "custom", env=recorded.warm).succeeded().json["numbers"]
    served = node.on_node(JOB, "custom").succeeded().json
    assert (served["numbers"], served["generated"]) == (numbers, 0)
    assert_one_error(node.on_node(JOB, "custom", env={"SCALE": "3"}), RECORD_IT)


@pytest.mark.slow
def test_an_edited_lowering_is_a_miss(shop):
    job = """import os, torch
from torch._inductor import lowering
@lowering.register_lowering(torch.ops.aten.neg.default)
def scaled(x):
    return lowering.mul(x, int(os.environ["SCALE"]))
print(torch.compile(lambda x: -x)(torch.ones(2)).tolist())
"""
    assert shop.record("-c", job, env={"SCALE": "2"}).succeeded().stdout == "[2.0, 2.0]\n"
    assert shop.on_node("-c", job, env={"SCALE": "2"}).succeeded().stdout == "[2.0, 2.0]\n"
    assert_one_error(shop.on_node("-c", job, env={"SCALE": "3"}), RECORD_IT)


def test_graphs_that_run_other_packages_code_are_told_from_torchs_own():
    import torch
    from torch.testing._internal.two_tensor import TwoTensor

    class Quantized(torch.Tensor):
        def __tensor_flatten__(self):
            return [], None

    def is_foreign(operator, example):
        graph = torch.fx.Graph()
        graph.call_function(operator, (graph.placeholder("x"),)).meta["example_value"] = example
        return traces_foreign_code(torch.fx.GraphModule({}, graph))

    library, plain = torch.library.Library("others", "DEF"), torch.ones(1)
    library.define("f(Tensor x) -> Tensor")
    assert not is_foreign(torch.ops.aten.exp, plain) and not is_foreign(torch.exp, TwoTensor(plain, plain))
    assert is_foreign(torch.ops.others.f, plain) and is_foreign(torch.ops.others.f.default, plain)
    assert is_foreign(torch.exp, Quantized(1)) and is_foreign(torch.exp, TwoTensor(Quantized(1), Quantized(1)))


@pytest.mark.slow
def test_a_miss_with_no_compiler_is_one_error(node):
    assert_one_error(node.on_node(JOB, "small", env={"SCALE": "3"}), "this machine has no compiler", RECORD_IT)


@pytest.mark.slow
def test_a_program_still_catches_inductors_own_error(node):
    probe = """from torch._inductor import codecache, exc
try:
    codecache.CppCodeCache.load("")
except exc.InvalidCxxCompiler as error:
    print(error)"""
    assert RECORD_IT in node.on_node("-c", probe).succeeded().stdout


@pytest.mark.slow
def test_another_thread_count_is_compiled_once_and_then_found_in_inductors_own_cache(node, recorded):
    node.job(JOB, "threads=3", "train", env=recorded.warm).succeeded("just in time", "OMP_NUM_THREADS=3")
    assert node.job(JOB, "threads=3", "train", env=recorded.warm).succeeded().json["hits"]["autograd"] == 1


@pytest.mark.slow
def test_a_pack_is_served(node, recorded):
    node.run("pack", "-o", node.folder / "packs").succeeded()
    (pack,) = (node.folder / "packs").glob("*.whl")
    environment = node.torch_only_environment()
    shutil.unpack_archive(pack, *environment.glob("lib/*/site-packages"), "zip")
    served = node.on_node(JOB, *STEPS, env={"OPSBUILD_PREFIX": None}, python=environment / "bin/python")
    assert served.succeeded().json == {"numbers": recorded.numbers, **ALL_SERVED}


@pytest.mark.parametrize("seed", range(20))
def test_a_pickle_changes_only_in_its_folders(seed, monkeypatch, tmp_path):
    def value(random, cache, depth=0):
        kind = random.randrange(6 if depth < 4 else 4) if depth else 4
        if kind < 4:
            filler = random.choice(["", "X", "é\0", "\udc80"]) * random.choice([1, 300, 70_000])
            return [f"{filler}{cache}/a {cache}/b", filler, random.randbytes(random.randrange(300)), random.random()][
                kind
            ]
        items = [value(random, cache, depth + 1) for _ in range(random.randrange(1, 5))]
        return [*items, items[0]] if kind == 4 else dict(enumerate(items))

    builders, nodes = tmp_path / FOLDER, tmp_path / ("n" * (1 + 10 * seed))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(builders))
    stored = pickle_without_folders(pickle.dumps(value(Random(seed), builders)))
    assert FOLDER.encode() not in stored
    assert pickle_without_folders(pickle.dumps([value(Random(seed), builders), f"{Path.cwd()}/data"])) is None
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(nodes))
    assert pickle.loads(pickle_for_this_machine(stored)) == value(Random(seed), nodes)


def test_another_flag_is_an_error_under_no_jit_even_where_dynamo_hides_errors(node):
    env = {"OPSBUILD_NO_JIT": "1", "TORCHDYNAMO_SUPPRESS_ERRORS": "1", "TORCHINDUCTOR_DEBUG_COMPILE": "1"}
    assert_one_error(node.job(JOB, "small", env=env), "OPSBUILD_NO_JIT forbids", RECORD_IT)


def test_another_thread_count_is_served_serial_code_and_told_what_to_record(node):
    result = node.on_node(JOB, "threads=5", "small", "train")
    assert_one_error(
        result, "a thread count of 2, and this job's is 5", "`OMP_NUM_THREADS=5 MKL_DYNAMIC=false opsbuild"
    )
    assert ", in train\n" in result.stderr


@pytest.mark.slow
def test_an_unfit_cpu_is_told_which_level_to_record(node):
    for record in (node.prefix / "entries").glob("*/*/*/entry.json"):
        content = json.loads(record.read_text())
        if content["needs"]["cpu_features"]:
            content["needs"]["cpu_features"].append("avx9000")
            record.write_text(json.dumps(content))
    assert_one_error(node.on_node(JOB, "small"), "it uses avx9000, which this CPU lacks", "`opsbuild run --cpu x86-64")


def test_a_damaged_library_is_compiled_with_a_warning(node, recorded):
    for entry in node.entries("inductor.kernels"):
        library = entry / "files/kernel.so"
        content = library.read_bytes()
        library.unlink()
        library.write_bytes(content[:-100])
    result = node.job(JOB, "small", env=recorded.warm).succeeded("an entry of `inductor.kernels` is passed over")
    assert result.json["numbers"]["small"] == recorded.numbers["small"]


OWN_PTXAS = """
import os, sys
from torch._inductor import async_compile, codecache
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import make_backend

def key():
    return make_backend(GPUTarget("cuda", 80, 32)).hash()

assert "torch's own" not in key()
async_compile._set_triton_ptxas_path = lambda: os.environ.setdefault("TRITON_PTXAS_PATH", sys.argv[1])
async_compile.CompiledTritonKernels.save("source", codecache.LambdaFuture(lambda: None))
async_compile.AsyncCompile().triton("served", "source")
assert "torch's own" in key()
"""


def test_the_job_keys_kernels_by_the_ptxas_that_inductors_workers_use(new_shop, tmp_path):
    shop = new_shop(tmp_path / "node")
    ptxas = shop.script("ptxas", 'echo "torch\'s own, release 13.0"')
    shop.job("-c", OWN_PTXAS, ptxas, env={"OPSBUILD_NO_JIT": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}).succeeded()


def test_a_gpu_kernel_and_its_tuning_travel_with_their_graph(new_shop, tmp_path):
    builder = new_shop(tmp_path / FOLDER)
    job = shutil.copy(JOB.with_name("gpu_graph_job.py"), builder.folder)
    tuned = builder.record(job).succeeded("`inductor.graphs`", "`inductor.tuning`").json
    assert tuned["choices"] > 1
    assert_no_marker(builder.prefix, FOLDER, "site-packages")
    node = new_shop(tmp_path / "node").moved_from(builder)
    served = node.on_node(job, env={"THREADS": "7", "TORCHINDUCTOR_CACHE_DIR": node.folder / "own"}).succeeded()
    assert served.json["best"] == tuned["best"]
    assert all(file.startswith(f"{node.folder}/own/") for file in served.json["files"])
    assert ours(served) == []
