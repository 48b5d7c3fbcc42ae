"""Failure kinds of torch, ABIs, loading and the CPU. Each test is named after its kind."""

import json
import os
import shutil
import sys

import pytest
import torch
from quick_workshop import CALLER, given
from workshop import CUDA_OP, TORCH, module_source, plain_source, stable_source

WITH_TORCH = [f"-I{TORCH}/include", f"-L{TORCH}/lib", "-lc10"]
NEEDS_LIBSTDCXX = (
    "#include <stdexcept>\n#include <string>\nvoid f(const std::string& s) { throw std::runtime_error(s); }"
)


def with_version_renamed(shop, library, old, new):
    assert old in library.read_bytes()
    return shop.write("patched.so", library.read_bytes().replace(old, new))


def test_torch_changed(shop, built):
    assert built.row(env=built.fake_torch("2.99.0"))["status"] == "ready"  # the stable ABI survives an upgrade
    assert "2.10 or later" in built.row(env=built.fake_torch("2.9.1"))["reason"]
    shutil.rmtree(shop.prefix)
    shop.op(abi="torch").build().succeeded()
    assert shop.answer() == 42
    shop.edit_record({"torch_build": "0123"}).expect_refused(
        "mismatch", "another build of torch", "opsbuild build demo"
    )
    shop.edit_record({"torch": "2.1.0"})
    shop.expect_refused(
        "mismatch", f"torch 2.1.0, but this is torch {torch.__version__}", f"--manifest {shop.manifest}"
    )


@pytest.mark.real_torch
def test_foreign_library(shop):
    declaration = "namespace c10 { int long_gone(long); }\n"
    other_c10 = shop.shared_object(
        "theirs/libc10.so", declaration + "int c10::long_gone(long) { return 1; }", "-Wl,-soname,libc10.so"
    )
    library = shop.shared_object("utils.so", declaration + "int f() { return c10::long_gone(1); }", other_c10)
    shop.run("inspect", library).failed(["another torch", "`c10::long_gone(long)`", "libc10.so"], "build it again")
    shop.write(shop.prefix / "lib/libopsbuild_demo.so.1", library.read_bytes())
    assert shop.refusal().status == "missing"


def test_cxx11_abi(shop):
    source = '#include <c10/util/Exception.h>\nvoid f(int x) { TORCH_CHECK(x, "x is ", x); }'
    library = shop.shared_object("old.so", source, "-D_GLIBCXX_USE_CXX11_ABI=0", *WITH_TORCH)
    shop.run("inspect", library).failed("_GLIBCXX_USE_CXX11_ABI=0", "-D_GLIBCXX_USE_CXX11_ABI=1")
    shop.op(source, abi="torch", defines=["_GLIBCXX_USE_CXX11_ABI=0"]).build().failed("CXX11_ABI=0", "remove")
    assert "-D_GLIBCXX_USE_CXX11_ABI=1" in shop.op().build("--dry-run").stdout


def test_abi_not_stable(shop):
    shop.op("namespace c10 { int inner(); }\nint f() { return c10::inner(); }")
    shop.build().failed(['abi = "stable"', "`c10::inner()`"], 'abi = "torch"')
    assert shop.row()["kind"] == shop.refusal().kind == "abi-not-stable"
    assert "\n  kind: abi-not-stable (see docs/troubleshooting.md)\n" in (shop.prefix / "report.txt").read_text()


def test_torch_cpu_only(shop):
    cpu_only = shop.fake_torch("2.16.0+cpu")
    result = shop.op(**CUDA_OP).build("--dry-run", "--arch", "9.0", "--strict", cuda=True, env=cpu_only)
    assert "nvcc" not in result.succeeded("torch 2.16.0+cpu was built without CUDA").stdout
    shop.op(files=CUDA_OP["files"], sources=["kernel.cu"])
    shop.build("demo", cuda=True, env=cpu_only).failed("torch 2.16.0+cpu was built without it", "CUDA build of torch")
    shop.build(env=shop.fake_torch("2.16.0+rocm7.0", hip="7.0")).failed("ROCm", "CUDA or CPU build")


def test_python_mismatch(shop):
    shop.op(module_source("other"), abi="python").build().failed(["`demo`", "`other`"], 'module = "other"')
    shop.op(abi="python").build().failed("defines is none", "PYBIND11_MODULE")
    shop.op(module_source("demo"), abi="python").build().succeeded()
    shop.edit_record({"python": "3.7"}).expect_refused("mismatch", "built for Python 3.7", "opsbuild build demo")


@pytest.mark.real_torch
def test_python_mismatch_is_foreseen_for_any_library_that_calls_python(shop):
    shop.op("#include <Python.h>\nint f() { return Py_IsInitialized(); }", abi="torch").build().succeeded()
    assert json.loads(shop.record_file().read_text())["needs"]["python"] == "{}.{}".format(*sys.version_info)


def test_underlinked(shop):
    shop.op("namespace lost { int part(float); }\nint f() { return lost::part(1); }")
    shop.build().failed("`lost::part(float)`", ["`sources`", "`libraries`"])
    assert shop.row()["status"] == "failed" and not (shop.prefix / "builds").exists()
    shop.op("extern void* THPVariableClass;\nvoid* f() { return THPVariableClass; }", abi="torch")
    shop.build().failed("libtorch_python.so", 'abi = "python"')


def test_runtime_lib_missing(shop):
    own = shop.shared_object("libs/libown.so", "int own() { return 5; }")
    source = 'int own();\nextern "C" int answer() { return own(); }'
    shop.op(source, libraries=["own"], link_flags=[f"-L{own.parent}"]).build().failed("libown.so", "-Wl,-rpath,")
    shop.op(source, libraries=["own"], link_flags=[f"-L{own.parent}", f"-Wl,-rpath,{own.parent}"]).build().succeeded()
    assert shop.answer() == 5 and shop.row()["status"] == "ready"
    own.unlink()
    shop.expect_refused("mismatch", "it needs libown.so", "LD_LIBRARY_PATH")
    assert "libown.so => NOT FOUND" in shop.run("inspect", shop.library()).failed("libown.so", "install").stdout


@pytest.mark.real_torch
def test_runtime_lib_in_a_wheel_of_nvidias_that_torch_does_not_open(shop):
    """As cuRAND is for torch 2.16. This one has a version that no toolkit on the machine can supply."""
    (shop.folder / "site/nvidia/cu13").mkdir(parents=True)
    (shop.folder / "site/torch").symlink_to(TORCH)
    site = {"PYTHONPATH": os.pathsep.join([str(shop.folder / "site"), os.environ.get("PYTHONPATH", "")])}
    soname = "libcurand.so.99"
    in_wheel = shop.shared_object(f"site/nvidia/cu13/lib/{soname}", "int own() { return 5; }", f"-Wl,-soname,{soname}")
    source = 'int own();\nextern "C" int answer() { return own(); }'
    shop.op(source, link_flags=[str(in_wheel)]).build(env=site).succeeded()
    call = "import ctypes, opsbuild; print(ctypes.CDLL(opsbuild.load('demo').library).answer())"
    assert shop.execute([sys.executable, "-c", call], site).succeeded().stdout == "5\n"
    assert shop.row(env=site)["status"] == "ready"
    shop.expect_refused(
        "mismatch", f"it needs {soname}", f"`pip install 'cuda-toolkit[curand]=={torch.version.cuda}.*'`"
    )
    strangers = shop.shared_object("strangers.so", source, in_wheel)
    assert f"{soname} => NOT FOUND" in shop.run("inspect", strangers, env=site).failed(soname, "LD_LIBRARY_PATH").stdout


def test_runtime_lib_missing_for_another_cuda_major(built_for_cuda):
    built_for_cuda.edit_record({"cuda": "11.8"}).expect_refused("mismatch", "built with CUDA 11.8", "opsbuild build")


def test_libstdcxx_old(built):
    library = built.shared_object("new.so", NEEDS_LIBSTDCXX)
    patched = with_version_renamed(built, library, b"GLIBCXX_3.4.21", b"GLIBCXX_3.4.99")
    built.run("inspect", patched).failed(["GLIBCXX_3.4.99", "/libstdc++.so.6"], "update")
    built.edit_record({"glibcxx": "3.4.99"}).expect_refused("mismatch", "GLIBCXX_3.4.99", "update libstdc++")

    # A compiler newer than the process's libstdc++: its libraries need a version that is not there.
    newer = 'c++ "$@" || exit; sed -i s/GLIBCXX_3.4.21/GLIBCXX_3.4.99/ libopsbuild_* 2>&-; :'
    result = built.op(NEEDS_LIBSTDCXX).build(env={"CXX": built.script("newer", newer)})
    result.failed(["GLIBCXX_3.4.99", "/libstdc++.so.6"], "environment's own compiler")


def test_glibc_old(shop):
    shop.op("#include <cstring>\nvoid f(void* a, void* b, int n) { std::memcpy(a, b, n); }").build().succeeded()
    assert json.loads(shop.record_file().read_text())["needs"]["glibc"] == "2.14"
    patched = with_version_renamed(shop, shop.library(), b"GLIBC_2.14", b"GLIBC_2.99")
    shop.run("inspect", patched).failed("GLIBC_2.99", "oldest")
    shop.edit_record({"glibc": "2.99"}).expect_refused("mismatch", "glibc 2.99", "oldest system")


def test_double_registration(shop):
    fragment = "STABLE_TORCH_LIBRARY_FRAGMENT"
    shop.ops(demo=stable_source(), twin=stable_source(macro=fragment), rival=stable_source(name="other"))
    shop.build().succeeded()
    for second, cause in [("twin", "the operator demo::answer"), ("rival", "the namespace `demo`")]:
        with pytest.raises(ImportError, match=f"{cause}.*\nhint: load only one"):
            shop.python(f"opsbuild.load('demo')\nopsbuild.load({second!r})")

    shop.write("demo.cpp", stable_source(answer=7))
    rebuild = shop.shell_words(*shop.arguments("build", "demo"))
    code = f"first = opsbuild.load('demo').answer()\nfirst, os.system({rebuild!r}), opsbuild.load('demo').answer()"
    assert shop.python(code) == (42, 0, 42)
    assert shop.python("opsbuild.load('demo').answer()") == 7
    shop.ops(demo=stable_source("aten")).build().failed("a namespace that is taken", "TORCH_LIBRARY_FRAGMENT")


def test_double_registration_spares_the_bundled_ops(shop, bundled_prefix):
    names = [folder.name for folder in (bundled_prefix / "records").iterdir()]
    assert shop.python(f"len([opsbuild.load(n) for n in {names}])", {"OPSBUILD_PREFIX": bundled_prefix}) >= 5


@pytest.mark.slow
def test_cpu_native(shop):
    shop.op(cxx_flags=["-mavx2"]).build("--cpu", "x86-64").succeeded()
    old_cpu = ["qemu-x86_64", "-cpu", "Nehalem", "-U", "OPENBLAS_CORETYPE"]  # numpy would obey that on any CPU
    row = shop.row(before=old_cpu)
    assert row["status"] == "mismatch" and "avx and avx2, which this CPU lacks" in row["reason"]
    refused = shop.execute([*old_cpu, sys.executable, "-c", "import opsbuild; opsbuild.load('demo')"])
    assert refused.status == 1 and f"{row['reason']}\nhint: {row['fix']}" in refused.stderr
    assert "-march=x86-64-v2" in shop.op().build("--dry-run", before=old_cpu).stdout
    assert "-march" not in shop.op(runtime_dispatch=True).build("--dry-run").stdout
    trapping = shop.shared_object("trap.so", "int x = (__builtin_trap(), 0);")
    shop.run("inspect", trapping).failed("SIGILL", "-march=native")


def test_cpu_family(built):
    content = built.library().read_bytes()
    for_arm = built.write("arm.so", content[:18] + (183).to_bytes(2, "little") + content[20:])
    built.run("inspect", for_arm).failed("built for aarch64", "this machine")
    built.edit_record({"family": "aarch64"}).expect_refused("mismatch", "built for aarch64", "opsbuild build demo")
    built.op("#include <arm_neon.h>\n" + plain_source()).build().failed("another processor family", "__x86_64__")


def test_cpu_family_leaves_our_kernels_portable(shop):
    root = shop.command.resolve().parents[1] / "share/opsbuild"
    sources = sorted((root / "kernels").glob("*/*_cpu.cpp"))
    assert sources
    shop.execute(["aarch64-linux-gnu-g++", "-std=c++17", "-fsyntax-only", f"-I{root}", *sources]).succeeded()


def test_symbol_version(shop):
    def vendor(version, source="given"):
        script = shop.write("versions.map", f"{version} {{ global: *; }};")
        flags = ["-Wl,-soname,libvendor.so", f"-Wl,--version-script={script}"]
        return shop.shared_object("lib/libvendor.so", f'extern "C" int {source}() {{ return 1; }}', *flags)

    shop.op(
        CALLER + NEEDS_LIBSTDCXX, link_flags=[str(vendor("VENDOR_2")), f"-Wl,-rpath,{shop.folder}/lib"]
    ).build().succeeded()
    versions = json.loads(shop.record_file().read_text())["needs"]["versions"]
    assert versions["libvendor.so"] == ["VENDOR_2"] and "CXXABI_1.3" in versions["libstdc++.so.6"]
    vendor("VENDOR_1")
    shop.expect_refused("mismatch", "it needs VENDOR_2, which the libvendor.so loaded here lacks", "update")
    shop.run("inspect", shop.library()).failed("it needs VENDOR_2", "update that library")
    vendor("VENDOR_2", "another")
    assert "it needs `given`, which the libraries here lack" in shop.row()["reason"]
    vendor("VENDOR_2")
    for library, version in (
        ("libstdc++.so.6", "CXXABI_1.3.99"),
        ("libc.so.6", "GLIBC_ABI_LATER"),
        ("libgcc_s.so.1", "GCC_99"),
    ):
        shop.edit_record({"versions": {library: [version]}})
        shop.expect_refused("mismatch", f"it needs {version}, which the {library} loaded here lacks", "update")


def test_a_library_of_a_library_that_is_gone(quick):
    inner = quick.shared_object("lib/libinner.so", given(1), "-Wl,-soname,libinner.so")
    outer = quick.shared_object("lib/libouter.so", "", "-Wl,--no-as-needed", inner, "-Wl,-rpath,$ORIGIN")
    quick.op(link_flags=[str(outer)]).build().succeeded()
    inner.unlink()
    quick.expect_refused("mismatch", "it needs libinner.so, which is not on the library path", "LD_LIBRARY_PATH")


def test_a_build_for_a_free_threaded_python_is_another_variant(shop):
    shop.op(module_source("demo"), abi="python").build().succeeded()
    python = "{}.{}".format(*sys.version_info)
    shop.edit_record({"abiflags": "t"}).expect_refused(
        "mismatch", f"Python {python}t, but this is Python {python}", "again"
    )
    assert f"-cp{python.replace('.', '')}-cp{python.replace('.', '')}t-" in shop.run("pack", "-o", "wheels").stdout

    # The released version did not record the flags.
    record = json.loads(shop.record_file().read_text())
    del record["needs"]["abiflags"]
    shop.record_file().write_text(json.dumps(record))
    assert shop.row()["status"] == "ready"
    inputs = shop.library().with_name("inputs.json")
    headers = ["/a/Python.h", f"/b/python{python}t/Python.h", "/c/Python.h"]  # Python's own need not be the first
    inputs.write_text(json.dumps({**json.loads(inputs.read_text()), "system": dict.fromkeys(headers, "0" * 32)}))
    shop.expect_refused("mismatch", f"Python {python}t, but", "again")


def test_executable_stack(quick):
    quick.write("three.s", ".globl given\ngiven: mov $3, %eax\nret\n")
    quick.shell("as three.s -o three.o")
    quick.op(CALLER, link_flags=["three.o"]).build().succeeded()
    stack = quick.execute(["readelf", "-lW", quick.library()]).stdout.partition("GNU_STACK")[2].splitlines()[0]
    assert quick.answer() == 3 and " RW " in stack
    quick.op(link_flags=["-Wl,-z,execstack"]).build().failed("executable stack", "take `-z execstack` out")


@pytest.mark.real_torch
def test_changes_process(shop):
    changes = {
        "floating-point mode": "fesetround(FE_UPWARD)",
        "handling of signals": "signal(SIGINT, SIG_IGN)",
        "environment variables": 'setenv("OMP_SCHEDULE", "static", 1)',
        "working folder": 'chdir("/")',
        "umask": "umask(0)",
    }
    headers = "".join(f"#include <{name}>\n" for name in ("cfenv", "csignal", "cstdlib", "sys/stat.h", "unistd.h"))
    shop.op(headers + "".join(f"auto v{i} = {call};\n" for i, call in enumerate(changes.values())))
    shop.build().failed([*changes, "for the whole process"], "--no-check")
    shop.build("--no-check").succeeded("loading `demo` changes the floating-point mode")


def test_a_symbol_that_a_library_of_a_library_has_lost_or_has_at_another_version(quick):
    def inner(versions):
        flags = ["-Wl,-soname,libinner.so", f"-Wl,--version-script={quick.write('versions.map', versions)}"]
        return quick.shared_object("lib/libinner.so", 'extern "C" int deep() { return 1; }', *flags)

    source = f'extern "C" int deep();\n{given("deep()")}'
    outer = quick.shared_object("lib/libouter.so", source, inner("V1 {}; V2 { deep; };"), "-Wl,-rpath,$ORIGIN")
    quick.op(CALLER, link_flags=[str(outer)]).build().succeeded()
    for versions, symbol in (("V1 { deep; }; V2 {};", "deep@V2"), ("V1 { local: *; }; V2 {};", "deep")):
        inner(versions)
        assert f"it needs `{symbol}`" in quick.row()["reason"] and quick.build().status == 1
