"""The manifest keys that real projects need: groups, other languages, dependencies, device linking and modules."""

import re
import sys

import pytest
from projects import MODULE, gpu_code_in
from quick_workshop import CALLER, READER, given
from workshop import KERNEL, TORCH, stable_source

from opsbuild._runtime.hidden import hidden_path


def test_groups_exclusions_c_and_assembly(quick):
    files = {
        "code/fast.cpp": 'extern "C" int fast() { return TILE; }\n',
        "code/slow.cpp": "#ifdef TILE\n#error the group's flag has leaked\n#endif\n",
        "code/broken.cpp": "not C++",
        "code/notes.txt": "",
        "plain.c": "int plain() { int new = FROM_C; return new; }\n",
        "number.S": '#include "number.h"\n.data\n.globl number\nnumber: .long NUMBER\n',
        "number.h": "#define NUMBER 300\n",
        "other.s": ".data\n.globl other\nother: .long 4000\n",
        "stub.cpp": given(50000),
    }
    source = 'extern "C" { int fast(), plain(), given(); extern int number, other;\n'
    source += "int answer() { return fast() + plain() + number + other + given(); } }"
    tables = """[op.demo.group.tiled]\nsources = ["code/fast.cpp"]\ndefines = ["TILE=1"]
[op.demo.no_cuda]\nsources = ["stub.cpp"]"""
    keys = {"exclude": ["code/broken.*", "code/*.txt"], "c_sources": ["plain.c"], "c_flags": ["-DFROM_C=20"]}
    quick.op(source, files, tables, sources=["demo.cpp", "code/*", "*.[sS]"], **keys)
    quick.expect_rebuilt(54321, lambda: quick.write("number.h", "#define NUMBER 900\n"), 54921)


def test_a_c_file_among_the_sources_is_still_cxx(quick):
    quick.op(CALLER, {"given.c": given(3)}, sources=["demo.cpp", "given.c"]).build().succeeded()
    assert quick.answer() == 3
    quick.write("given.c", "int given() { int new = 3; return new; }\n")
    quick.build().failed("given.c", "c_sources")


def test_defaults_give_the_abi_and_a_python_version(quick):
    quick.write("demo.cpp", READER)
    text = 'schema = 1\n[defaults]\nabi = "stable"\nversion = "1.8.3.post1"\n'
    text += '[op.demo]\nsources = "demo.cpp"\ndefines = "VALUE=2"'
    quick.write(quick.manifest, text)
    assert quick.build("--json").succeeded().json["ops"][0]["version"] == "1.8.3.post1" and quick.answer() == 2


def test_groups_of_architectures_a_device_link_the_driver_and_a_dependency(shop):
    files = {
        "caller.cu": "__device__ int h(int);\n__global__ void k(int* x) { *x = h(*x); }\n",
        "callee.cu": "__device__ int h(int x) { return x + 1; }\n",
        "hopper.cu": KERNEL,
        "uses.cpp": "#include <cuda.h>\n#include <nccl.h>\n"
        "int uses(int* v) { return cuInit(0) + ncclGetVersion(v); }\n",
        "stub.cpp": "#error only without CUDA\n",
    }
    tables = """[op.demo.cuda]\nsources = ["*.cu", "uses.cpp"]\nlibraries = ["cuda"]\ndependencies = ["NCCL"]
[op.demo.cuda.group.linked]\nsources = ["calle?.cu"]\nnvcc_flags = ["-rdc=true"]
[op.demo.cuda.group.hopper]\nsources = ["hopper.cu"]\narchs = ["9.0a"]
[op.demo.no_cuda]\nsources = ["stub.cpp"]"""
    options = {"env": {"CUDA_HOME": None, "LIBRARY_PATH": None}, "before": shop.without_system_toolkits()}
    shop.op(None, files, tables).build("--arch", "8.0", cuda=True, **options).succeeded("1 built", "libcuda.so.1")
    assert gpu_code_in(shop.library()) == ["sm_80", "sm_90a"]
    assert (
        hidden_path(str(TORCH.parent / "nvidia/nccl/include")) + "/nccl.h"
        in (shop.library().parent / "inputs.json").read_text()
    )


def test_a_library_from_a_wheel_brings_its_headers(shop):
    commands = shop.op(libraries=["nccl"]).plan(env={"CUDA_HOME": None})["commands"]
    assert str(TORCH.parent / "nvidia/nccl/include") in commands[0]
    assert str(TORCH.parent / "nvidia/nccl/lib/libnccl.so.2") in commands[1]


def test_a_library_that_the_toolkit_lacks_brings_its_headers_from_the_wheel_that_it_shares(shop):
    files = {"uses.cpp": "#include <cufile.h>\nint uses() { return cuFileDriverOpen().err; }\n", "k.cu": KERNEL}
    tables = '[op.demo.cuda]\nsources = ["k.cu", "uses.cpp"]\nlibraries = ["cufile"]'
    shop.op(None, files, tables).build("--arch", "8.0", cuda=True).succeeded("1 built")


def test_a_dependency_that_is_missing_or_half_there(shop):
    shop.write(shop.folder / "half/include/cudnn.h", "")
    shop.op(dependencies=["cudnn"]).build(env={"CUDNN_HOME": "half"}).failed(["CUDNN_HOME", "libcudnn.so"], "unset")
    shop.op(dependencies=["cudn"]).build().failed('no dependency "cudn"', "cudnn", 2)


def test_a_dotted_module_is_imported_from_its_package(shop):
    # As torch's own example of the stable ABI, which defines an empty module so that it can be imported.
    shop.write("stable.cpp", stable_source() + MODULE)
    table = '[op.stable]\nversion = "1"\nabi = "stable"\nmodule = "pkg._ops"\nsources = "stable.cpp"\n'
    table += 'defines = ["Py_LIMITED_API=0x03090000", "ANSWER=2"]'
    shop.op(MODULE, tables=table, abi="python", module="pkg._C", defines=["ANSWER=1"]).build().succeeded()
    shop.write(shop.folder / "pkg/__init__.py", "from . import _C, _ops")
    code = "import _opsbuild_hook, pkg, torch; print(pkg._C.answer()[0], pkg._ops.answer()[0], torch.ops.demo.answer())"
    assert shop.execute([sys.executable, "-c", code]).succeeded().stdout == "1 2 42\n"
    assert re.search(r'"python": ""', next(shop.prefix.glob("records/stable/*")).read_text())


@pytest.mark.parametrize(
    ("arguments", "cause", "fix", "not_said"),
    [
        (["build", "--from", "setup.py"], "--from takes", "opsbuild run -- pip install", "capture"),
        (["build", "st"], "no op `st`", "--manifest ops.toml", "did you mean"),
        (["test"], "no command `test`", "verify", "did you mean"),
        (["new"], "no command `new`", "the commands are", "did you mean"),
        (["report", "--force"], "`--force`", "--help", "did you mean"),
    ],
)
def test_hints_do_not_mislead(shop, arguments, cause, fix, not_said):
    shop.write(shop.folder / "ops.toml", "[op.st]\n")
    assert not_said not in shop.run(*arguments).failed(cause, fix, 2).stderr


def test_capture_of_a_program_that_crashes_early(shop):
    shop.run("capture", "-o", "x.toml", "--", sys.executable, "-c", "import absent").failed("status 1", "made it fail")


def test_an_op_that_is_built_only_if_named(quick):
    quick.write("demo.cpp", READER)
    table = '[op.{}]\nversion = "1.0.0"\nabi = "stable"\nsources = "demo.cpp"\ndefines = "VALUE=2"\n'
    quick.write(quick.manifest, f"schema = 1\n{table.format('demo')}{table.format('extra')}only_if_named = true\n")

    def reported(*words):
        report = quick.run("report", "--strict", "--json", "--manifest", quick.manifest, *words).succeeded()
        return [op["name"] for op in report.json["ops"]]

    quick.build().succeeded()
    assert reported() == ["demo"]
    quick.build("extra").succeeded()
    assert reported() == ["demo", "extra"]
