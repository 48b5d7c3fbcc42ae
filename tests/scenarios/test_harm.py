"""An op that is published keeps to itself when it is loaded, and has passed its check."""

import io

import pytest
from quick_workshop import CALLER, given
from workshop import KERNEL, TORCH, plain_source, stable_source

CHECK = "import ctypes, opsbuild\nassert ctypes.CDLL(opsbuild.load('demo').library).answer() == 42, 'wrong answer'\n"
BOTH_ANSWERS = "[ctypes.CDLL(opsbuild.load(name).library).answer() for name in 'ab']"
DENORMAL_AFTER_LOADING = "opsbuild.load('demo')\nsys.float_info.min / 2 > 0"
FLUSH_DENORMALS = "#include <xmmintrin.h>\nint flushed = (_mm_setcsr(_mm_getcsr() | 0x8040), 0);\n"


@pytest.mark.parametrize(
    "shared",
    [
        "inline int& tile() { static int n = TILE; return n; }",
        "inline int n = TILE;\nint& tile() { return n; }",
        "template <int> struct S { static inline int n = TILE; };\nint& tile() { return S<0>::n; }",
        "inline int& tile() { thread_local int n = TILE; return n; }",
    ],
)
def test_two_ops_keep_their_own_statics(quick, shared):
    sources = {
        name: f'#define TILE {n}\n{shared}\nextern "C" int answer() {{ return tile()++; }}' for name, n in ("a3", "b5")
    }
    quick.ops(**sources).build().succeeded()
    assert quick.python(BOTH_ANSWERS) == [3, 5]


def test_an_op_reaches_its_own_functions_and_variables(quick):
    user = 'extern "C" int step(int), optind;\nextern "C" int answer() { return step(optind); }'
    own = 'extern "C" { int optind = 20; int step(int x) { return x + 3; } }'
    quick.op(user, {"own.cpp": own}, sources=["*.cpp"]).build().succeeded()
    assert quick.answer() == quick.python("ctypes.CDLL(opsbuild.load('demo').library).answer()") == 23


def test_a_static_of_a_linked_library_stays_shared(quick):
    header = "inline int& registry() { static int n; return n; }\n"
    vendor = quick.shared_object("lib/libvendor.so", f'{header}extern "C" int given() {{ return registry(); }}')
    source = f'{header}extern "C" int given();\nextern "C" int answer() {{ registry() = 9; return given(); }}'
    quick.op(source, link_flags=[str(vendor)]).build().succeeded()
    assert quick.python(f"ctypes.CDLL({str(vendor)!r})\nctypes.CDLL(opsbuild.load('demo').library).answer()") == 9


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize("flags", ["-O3 -ffast-math", "-Ofast", "-funsafe-math-optimizations"])
def test_fast_maths_stays_inside_the_op(quick, compiler, flags):
    source = '#include <cfloat>\nextern "C" int answer() { volatile double x = DBL_MIN, y = x / 2; return y * 4 > x; }'
    quick.op(source).build(env={"CXX": compiler, "CXXFLAGS": flags}).succeeded()
    assert quick.answer() == 1


@pytest.mark.real_torch
def test_a_library_that_changes_the_floating_point_mode_is_named_and_undone(shop):
    vendor = shop.shared_object("lib/libvendor.so", FLUSH_DENORMALS + given(1))
    shop.op(CALLER, link_flags=[str(vendor)]).build().succeeded(
        "a library that changes the floating-point", "libvendor"
    )
    assert shop.python(DENORMAL_AFTER_LOADING)


def test_a_plain_libtorch_has_its_floating_point_mode_watched_too(quick):
    quick.op(FLUSH_DENORMALS + plain_source()).build().failed("changes the floating-point mode", "--no-check")


@pytest.mark.real_torch
def test_libraries_that_only_register_operators_are_kept_and_may_be_shared(shop):
    torch = [f"-I{TORCH}/include", f"-L{TORCH}/lib", "-ltorch_cpu", "-Wl,-soname,libvendor.so"]
    vendor = shop.shared_object("lib/libvendor.so", stable_source("vendor"), *torch)
    shop.ops(a=plain_source(), b=plain_source())
    defaults = f'[defaults]\nlibraries = ["vendor"]\nlink_flags = ["-L{vendor.parent}", "-Wl,-rpath,{vendor.parent}"]\n'
    shop.write(shop.manifest, shop.manifest.read_text() + defaults)
    assert "warning" not in shop.build(env={"LDFLAGS": "-Wl,--as-needed"}).succeeded().stderr
    assert shop.python("[opsbuild.load(name).answer() for name in 'ab']") == [42, 42]


def test_ops_are_checked_against_each_other(shop):
    greedy = """#include <cstdlib>
#include <dlfcn.h>
#include <link.h>
#include <string_view>
static int has_a(dl_phdr_info* info, size_t, void*) { return std::string_view(info->dlpi_name).find("_a.so") != -1ul; }
static int alone = dl_iterate_phdr(has_a, nullptr) ? (std::abort(), 0) : 1;
"""
    shop.ops(a=stable_source("same")).build().succeeded()
    shop.ops(a=stable_source("same"), b=stable_source("same"), c=greedy).build().succeeded(
        "`a` and `b` cannot be used in one process: both register the operator same::answer",
        "`c` loads alone, but not after the other ops: loading it crashed with SIGABRT",
    )


def test_two_ops_that_need_different_libraries_of_one_name(quick):
    tables = ["schema = 1"]
    for name in "ab":
        vendor = quick.shared_object(f"{name}/libvendor.so", given(ord(name)), "-Wl,-soname,libvendor.so")
        flags = f'link_flags = ["{vendor}", "-Wl,-rpath,{vendor.parent}"]'
        tables.append(f'[op.{name}]\nversion = "1"\nabi = "stable"\nsources = "caller.cpp"\n{flags}')
    quick.write("caller.cpp", CALLER)
    quick.write(quick.manifest, "\n".join(tables))
    quick.build().succeeded("both need a libvendor.so of their own")


@pytest.mark.real_torch
def test_two_modules_that_bind_one_class(shop):
    source = """#include <pybind11/pybind11.h>
struct Config {};
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { pybind11::class_<Config>(m, "Config"); }
"""
    shop.ops(a=source, b=source).write(shop.manifest, shop.manifest.read_text().replace("stable", "python"))
    shop.build(env={"CXXFLAGS": "-O0"}).succeeded("`b` loads alone, but not after the other ops", "py::module_local()")
    with pytest.raises(ImportError, match=r"binds the class `Config`.*\nhint: add py::module_local"):
        shop.python("[opsbuild.load(name) for name in 'ab']")


def _saved_and_restored():
    import torch

    import opsbuild

    model, file = torch.nn.Module(), io.BytesIO()
    model.op = opsbuild.load("demo")
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False).op.only()


def test_two_operators_of_one_name_and_a_saved_model(shop):
    files = {"pool.cpp": stable_source("pool", "forward"), "only.cpp": stable_source("other", "only", 7)}
    shop.op(stable_source("conv", "forward"), files, sources=["*.cpp"]).build().succeeded(
        "conv::forward and pool::forward"
    )
    with pytest.raises(AttributeError, match=r"conv::forward and pool::forward; call torch\.ops\.conv\.forward"):
        shop.python("opsbuild.load('demo').forward")
    assert shop.in_child(_saved_and_restored) == 7


def test_a_failed_check_keeps_the_last_good_build_even_with_no_gpu(shop):
    shop.op(files={"check.py": CHECK}, check="check.py").build().succeeded("running the checks")
    shop.write("demo.cpp", plain_source(41))
    shop.build().failed(["check.py", "wrong answer"], "--no-check")
    assert shop.answer() == 42
    assert "running the checks" not in shop.build("--no-check").succeeded("1 built").stderr
    assert shop.answer() == 41
    shop.run("pack", "-o", "wheels").succeeded("has not passed its checks")
    shop.build().failed("wrong answer", "mend")
    shop.run("pack", "-o", "wheels").succeeded("its last build, which failed")


@pytest.mark.real_torch
def test_a_check_that_needs_a_gpu_is_left_for_verify(shop):
    files = {"check.py": "import torch\ntorch.zeros(1, device='cuda')", "kernel.cu": KERNEL}
    shop.op(files=files, sources=["kernel.cu"], check="check.py")
    shop.build("--arch", "8.0", cuda=True).succeeded("published unchecked", "opsbuild verify")


def test_a_check_runs_on_the_cpu_beside_a_gpu_that_the_build_is_not_for(shop, fake_driver):
    files = {"check.py": CHECK, "kernel.cu": KERNEL}
    shop.op(plain_source(41), files, '[op.demo.cuda]\nsources = "kernel.cu"', check="check.py")
    shop.build("--arch", "9.0", cuda=True, env=fake_driver("8.0")).failed("wrong answer", "mend")


def test_a_check_gets_the_op_that_it_is_for_whatever_the_prefix_is_called(shop):
    shop.op(files={"check.py": CHECK}, check="check.py").build("--prefix", "runs").succeeded()
    for command in ("build", "verify"):
        shop.run(command, "--prefix", "runs:v2").failed("has a colon", "`mv`", 2)
    # A colon further up is fine.
    shop.folder = shop.folder / "runs:v2"
    shop.folder.mkdir()
    shop.write("demo.cpp", plain_source(41))
    shop.build("--prefix", "ops").failed("wrong answer", "mend")


def test_an_op_shares_a_static_with_another_op_that_it_links(quick):
    header = "inline int& registry() { static int n; return n; }\n"
    quick.ops(core=f'{header}extern "C" int given() {{ return registry(); }}').build().succeeded()
    source = f'{header}extern "C" int given();\nextern "C" int answer() {{ registry() = 7; return given(); }}'
    library = quick.prefix / "lib/libopsbuild_core.so.1"
    quick.op(source, link_flags=[str(library), f"-Wl,-rpath,{library.parent}"]).build().succeeded()
    assert quick.answer() == 7


@pytest.mark.parametrize(("attribute", "answer"), [("", 399), ("__attribute__((weak))", 9999)])
def test_an_op_replaces_only_a_weak_function_of_its_library(quick, attribute, answer):
    helper = 'extern "C" {} int helper() {{ return {}; }}\n'
    vendor = quick.shared_object("lib/libvendor.so", helper.format(attribute, 3) + given("helper()"))
    source = helper.format("", 99) + CALLER.replace("return given()", "return given() * 100 + helper()")
    quick.op(source, link_flags=[str(vendor)]).build().succeeded()
    assert quick.answer() == answer


def test_an_unused_library_in_ldflags_is_not_needed(quick):
    vendor = quick.shared_object("lib/libvendor.so", given(1))
    quick.op().build(env={"LDFLAGS": f"-L{vendor.parent} -lvendor"}).succeeded()


def test_code_that_runs_on_the_stack_is_refused_only_if_it_is_used(quick):
    nested = (
        "int call(int (*f)()) { return f(); }\nint given() { int n = 3; int get() { return n; } return call(get); }"
    )
    quick.write("nested.c", nested)
    quick.shell("cc -c -fPIC nested.c; ar rc libnested.a nested.o")
    quick.op(link_flags=["libnested.a"]).build().succeeded()
    quick.op(CALLER, link_flags=["libnested.a"]).build().failed("executable stack", "nested C or Fortran function")


@pytest.mark.real_torch
def test_an_op_that_would_crash_a_job_at_its_end_and_one_that_replaces_a_kernel_of_torchs(shop):
    crash = "#include <csignal>\nstruct Late { ~Late() { raise(SIGSEGV); } } late;"
    override = """#include <torch/csrc/stable/library.h>
static void boxed(StableIValue*, uint64_t, uint64_t) {}
STABLE_TORCH_LIBRARY_IMPL(aten, CPU, m) { m.impl("abs", &boxed); }
"""
    result = shop.ops(a=crash, b=override).build().failed("when a job ends crashed with SIGSEGV", "static destructors")
    result.said("takes over aten::abs (CPU: registered at b.cpp:3)")
