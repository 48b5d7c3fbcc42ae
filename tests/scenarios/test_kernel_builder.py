"""kernel-builder projects: `build --from build.toml`, and `pack --format kernels`."""

import json
import shutil

import pytest
from projects import gpu_code_in
from workshop import KERNEL

from opsbuild._scripts.pack_kernels import as_kernels_reads

PROJECT = """[general]
name = "my-answer"
version = 2
license = "MIT"
backends = ["cpu", "cuda", "metal"]

[torch]
src = ["torch-ext/binding.cpp"]
pyext = ["py", "bin"]
stable-abi = "2.10"

[kernel.on_cpu]
backend = "cpu"
depends = ["torch"]
include = ["cpu"]
cxx-flags = ["-DOFFSET=1"]
src = ["cpu/answer.cpp", "cpu/value.h"]

[kernel.on_gpu]
backend = "cuda"
depends = ["torch"]
cuda-capabilities = ["7.0", "8.0"]
src = ["gpu/answer.cu"]

[kernel.on_hopper]
backend = "cuda"
depends = ["torch"]
cuda-capabilities = ["9.0a"]
cuda-flags = ["-std=c++17"]
src = ["gpu/answer.cu"]

[kernel.too_new]
backend = "cuda"
cuda-minver = "99.0"
depends = []
src = ["gpu/too_new.cu"]

[kernel.on_metal]
backend = "metal"
depends = ["torch"]
src = ["absent.mm"]
"""
FILES = {
    "torch-ext/binding.cpp": """#include <torch/csrc/stable/library.h>
#include "registration.h"
int64_t answer();
STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) { m.def("answer() -> int"); }
STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CompositeExplicitAutograd, m) {
  m.impl("answer", TORCH_BOX(&answer));
}
REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
""",
    "torch-ext/my_answer/__init__.py": "from ._ops import add_op_namespace_prefix, ops\nanswer = ops.answer\n",
    "torch-ext/my_answer/data/table.bin": b"\0\xff",
    "torch-ext/my_answer/notes.txt": "",
    "cpu/answer.cpp": '#include <cstdint>\n#include <value.h>\n#include "in_csrc.h"\n'
    "int64_t answer() { return VALUE + OFFSET * CPU_KERNEL; }\n",
    "csrc/in_csrc.h": "",
    "cpu/value.h": "#define VALUE 10\n",
    "gpu/answer.cu": "#include <cuda_fp16.h>\n__device__ __half sum(__half a) { return a + a; }\n"
    + KERNEL
    + "int64_t answer() { return 20 * CUDA_KERNEL; }\n",
    "gpu/too_new.cu": "#error left out\n",
}


def write_project(shop, text=PROJECT):
    for name, content in FILES.items():
        shop.write(name, content)
    return shop.write("build.toml", text)


def loaded(shop, backend):
    code = f"""import kernels, pathlib
warnings.simplefilter("error", UserWarning)
kernels.get_local_kernel(pathlib.Path({str(shop.folder / "out")!r}), backend={backend!r}).answer()"""
    return shop.python(code)


def test_a_project_is_built_packed_and_loaded_by_kernels(shop):
    project = write_project(shop)
    result = shop.run("build", "--from", project, "--arch", "8.6;9.0;12.0")
    result.succeeded("2 built", "skipped the backend metal", "no code for GPU architecture 12.0", "c++17 is left out")
    shop.run("pack", "--format", "kernels", "-o", "out").succeeded()
    assert (loaded(shop, "cpu"), loaded(shop, None)) == (11, 20)
    cpu, cuda = sorted(shop.folder.glob("out/build/*"))
    assert gpu_code_in(next(cuda.glob("_my_answer_cuda_*.so"))) == ["sm_80", "sm_90a"]
    assert json.loads((cuda / "metadata.json").read_text())["backend"] == {"type": "cuda", "archs": ["8.0", "9.0a"]}
    assert (cpu / "data/table.bin").read_bytes() == b"\0\xff" and not (cpu / "notes.txt").exists()

    shop.write("torch-ext/my_answer/more.py", "")
    shop.run("pack", "--format", "kernels", "-o", "out").failed("cannot be packed", f"--from {project}")
    shop.run("remove", "kernels.my_answer_cuda").succeeded()
    result = shop.run("build", "cpu", "--from", project.parent, "--no-cuda").succeeded("compiled binding.cpp")
    assert "answer.cpp" not in result.stderr
    shutil.rmtree(project.parent)
    shop.run("pack", "--format", "kernels", "-o", "out").succeeded()
    assert (cpu / "more.py").exists()

    (cpu / "mine.py").touch()
    shop.run("pack", "--format", "kernels", "-o", "out").failed("did not write", "another folder")


@pytest.mark.parametrize(
    "changes",
    [
        {"version = 2\n": "", 'license = "MIT"\n': ""},
        {"[general]": "[general]\nedition = 5", 'stable-abi = "2.10"': 'stable-abi = { cpu = "2.10" }'},
        {"[general]": '[general]\nedition = 6\nbuild-layout = "zip"', 'backend = "': 'language = "cpp-'},
        {"\n": "\r\n", "[general]": "\ufeff[general]"},
    ],
    ids=["3", "5", "6", "windows"],
)
def test_each_edition_gives_the_same_compile(shop, changes):
    def kernels_command(text):
        result = shop.run("build", "--from", write_project(shop, text), "--no-cuda", "--dry-run", "--json")
        return result.succeeded().json["ops"][0]["commands"][1]

    text = PROJECT
    for old, new in changes.items():
        text = text.replace(old, new)
    assert kernels_command(text) == kernels_command(PROJECT)


@pytest.mark.parametrize(
    ("old", "new", "cause", "fix"),
    [
        ("cxx-flags", "cxx_flags", "build.toml:16: unknown key `cxx_flags`", "`cxx-flags`"),
        ("[general]", "[general]\nedition = 7", "edition 7", "upgrade opsbuild"),
        ("backends = ", "universal = false\n# ", "no `backends`", "update-build"),
        ('"cpu", "cuda", ', "", "has metal", "kernel-builder"),
        ("[torch]", "[torch-noarch]", "pure Python", "kernel-builder"),
        ("cpu/answer.cpp", "cpu/absent.cpp", "absent.cpp", "relative to build.toml"),
        ('"my-answer"', '"my_answer"', "`name`", "my-kernel"),
        ('backend = "cuda"', 'backend = "gpu"', '`backend` cannot be "gpu"', "cpu, cuda, metal"),
        ('backend = "cuda"', 'language = "cuda"', '`language` cannot be "cuda"', "cpp-cuda"),
        ('"metal"]', '"gpu"]', '`backends` cannot be "gpu"', "cuda"),
        ('stable-abi = "2.10"', 'stable-abi = { gpu = "2.10" }', "unknown key `gpu`", "cpu"),
        ("cxx-flags", "cuda-flags", "is for the CPU", "leave that key out"),
        ('"-DOFFSET=1"', '"-DA=1 -DB=2"', "several arguments", '"-DA=1", "-DB=2"'),
        ('"-std=c++17"', '"-O2 --use_fast_math"', "several arguments", '"-O2", "--use_fast_math"'),
    ],
)
def test_a_fault_in_the_project_has_its_cause_and_fix(shop, old, new, cause, fix):
    shop.run("build", "--from", write_project(shop, PROJECT.replace(old, new))).failed(cause, fix, 2)


def test_the_generated_header_is_found_by_its_path_from_any_folder(shop):
    project = write_project(shop)
    paths = ["registration.h", *("../" * up + "torch-ext/registration.h" for up in range(5)), "../registration.h"]
    shop.write("cpu/answer.cpp", "".join(f'#if !__has_include("{path}")\n#error {path}\n#endif\n' for path in paths))
    words = shop.run("build", "--from", project, "--no-cuda", "--dry-run", "--json").json["ops"][0]["commands"][1]
    assert words[words.index("-c") + 1].endswith("cpu/answer.cpp")
    shop.execute(words).succeeded()


def test_a_kernel_in_rust_is_not_left_out_in_silence(shop):
    project = write_project(shop, PROJECT.replace('backend = "metal"', 'language = "rust-cutile"'))
    shop.run("build", "cuda", "--from", project, "--arch", "8.0", "--dry-run").failed("Rust", "kernel-builder")


def test_only_the_projects_release_of_cutlass_is_taken(shop):
    project = write_project(shop, PROJECT.replace('["torch"]\ncuda-cap', '["torch", "cutlass_3_9"]\ncuda-cap'))

    def plan_with(file, text):
        shutil.rmtree(shop.folder / "cutlass", ignore_errors=True)
        shop.write(shop.folder / "cutlass/include/cutlass/cutlass.h", "")
        shop.write(shop.folder / "cutlass" / file, text)
        arguments = ["build", "cuda", "--from", project, "--arch", "8.0", "--dry-run"]
        return shop.run(*arguments, env={"CUTLASS_PATH": shop.folder / "cutlass"})

    header, version = "include/cutlass/version.h", "#define CUTLASS_MAJOR {}\n#define CUTLASS_MINOR {}\n"
    plan_with(header, version.format(3, 9)).succeeded()
    plan_with(header, version.format(4, 2)).failed(["CUTLASS 3.9", "has 4.2"], ["--branch v3.9.2", "CUTLASS_PATH"])
    plan_with("CMakeLists.txt", "project(CUTLASS VERSION 2.10.0 LANGUAGES CXX)").failed("has 2.10", "v3.9.2")
    plan_with("README", "").failed("does not state its number", "v3.9.2")


def test_kernels_understands_the_ptx_beside_a_suffix():
    from kernels._internals.archs import _supports_cuda_capability

    archs = as_kernels_reads(["8.0", "9.0a+PTX"])
    assert archs == ["8.0", "9.0a", "9.0+PTX"] and _supports_cuda_capability(archs, (12, 0))
