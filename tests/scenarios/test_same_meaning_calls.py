"""A call of `load` means the same under `opsbuild run`, and in the jobs that are served later, as with plain torch."""

import re
import shutil
import sys

import pytest
from same_meaning import (
    CUDA_PROBE,
    HAS_AVX2,
    HAS_TOOLKIT,
    Calls,
    call,
    column,
    complaints_in,
    differences,
    gencode,
    plain_variables,
    probe,
    warnings_in,
    write_archive,
    write_headers,
)
from workshop import plain_source, stable_source

# Its author forgot the `return`. That does no harm unless the file is optimised.
NO_RETURN = """static int fill(int* x, int n) { for (int i = 0; i < n; i++) x[i] = i; }
static int last() { int x[4]; fill(x, 4); return x[3]; }
"""


@pytest.fixture(autouse=True)
def _sources(shop):
    shop.write(shop.folder / "probe.cpp", probe())
    shop.write(shop.folder / "kernel.cu", CUDA_PROBE)


def cuda_call(name, flags=(), **more):
    return call(name, ["kernel.cu"], extra_cuda_cflags=list(flags), **more)


def test_a_call_gets_only_its_own_flags(shop):
    shop.write(shop.folder / "no_return.cpp", NO_RETURN + probe("last()"))
    shop.write(shop.folder / "probe.c", probe())
    write_headers(shop, shop.folder / "vendored")
    calls = {
        "bare": call("bare"),
        "optimised": call("optimised", extra_cflags=["-O3"]),
        "no return": call("no_return", ["no_return.cpp"], own_process=True),
        "inline": call("inline_text", [probe(is_module=True)], function="load_inline", is_python_module=True),
        "C": call("in_c", ["probe.c"]),
        "old standard": call("old_standard", extra_cflags=["-std=c++17"]),
        "from the build folder": call("near", extra_cflags=["-I../vendored"], build_directory=shop.folder / "build"),
        "not from the program's folder": call("far", extra_cflags=["-Ivendored"]),
    }
    program = Calls(shop, calls)
    env = {"CXXFLAGS": "-ffast-math", "CPPFLAGS": "-DSECOND=1", "LDFLAGS": "-Wl,--defsym=from_ldflags=1"}

    plain = program.plain(env)
    expected = {"__OPTIMIZE__": "__OPTIMIZE__", "__AVX2__": "__AVX2__", "SECOND": "SECOND", "is_nan": "1"}
    assert plain["bare"].items() >= {**expected, "file": str(shop.folder / "probe.cpp")}.items()
    assert (plain["optimised"]["rest"], plain["no return"]["given"]) == ("0", "3")
    assert (plain["C"]["__cplusplus"], plain["old standard"]["__cplusplus"]) == ("202002L", "201703L")
    assert [plain[label]["SHADOW"] for label in list(calls)[-2:]] == ["vendored", "SHADOW"]

    assert differences(plain, program.under_run("--strict", env=env)) == {}
    assert complaints_in(program.result) == []
    assert differences(plain, program.later()) == {}

    shutil.rmtree(shop.prefix)
    program.captured(env)
    shop.run("build", "--manifest", "ops.toml", env=env).succeeded()
    del plain["inline"]["file"]  # The text is now a file beside the manifest.
    from_manifest = program.later()
    del from_manifest["inline"]["file"]
    assert differences(plain, from_manifest) == {}


@pytest.mark.skipif(not HAS_TOOLKIT, reason="plain torch needs a CUDA toolkit")
def test_flags_for_nvccs_host_compiler_stay_together(shop):
    write_headers(shop, shop.folder / "vendored")
    calls = {
        "quoted": cuda_call("quoted", ["-Xcompiler", "'-O3 -march=native'", "-arch=sm_80"]),
        "folder": cuda_call("folder", ["-Xcompiler", f"-I{shop.folder}/vendored", "-DFIRST=1,SECOND=2", "-O3"]),
        "blank": cuda_call("blank", variables={"CPATH": "../../vendored"}, extra_include_paths=["with blank"]),
        "standard that torch sees": cuda_call("seen", ["-Xcompiler -O2", "-std=c++17"]),
        "standard that torch overrides": cuda_call("overridden", ["--std=c++17"]),
    }
    program, env = Calls(shop, calls), {"TORCH_CUDA_ARCH_LIST": "8.0"}
    plain = program.plain(env)
    assert [plain[label]["cuda __OPTIMIZE__"] for label in ("quoted", "folder")] == ["1", "1"]
    assert [plain[label]["cuda __cplusplus"] for label in list(calls)[-2:]] == ["201703L", "202002L"]
    assert (plain["folder"]["cuda SHADOW"], plain["folder"]["cuda SECOND"]) == ("vendored", "2")
    assert plain["blank"]["cuda SHADOW"] == "vendored"
    assert differences(plain, program.under_run("--strict", env=env)) == {}
    assert differences(plain, program.later(env)) == {}


@pytest.mark.skipif(not HAS_AVX2, reason="this CPU has no AVX2")
def test_flags_change_only_if_the_user_asks_or_the_file_needs_it(shop):
    torch_header = "#include <c10/macros/Export.h>\n"
    shop.write(shop.folder / "old.cpp", torch_header + probe())
    shop.write(shop.folder / "new.cpp", torch_header + "template <class> concept Any = true;\n" + probe())
    program = Calls(shop, {name: call(name, [f"{name}.cpp"], extra_cflags=["-std=c++17"]) for name in ("old", "new")})
    built = program.under_run("--strict", "--cpu", "x86-64-v3")
    assert column(built, "__cplusplus") == {"old": "201703L", "new": "202002L"}
    assert column(built, "__AVX2__") == {"old": "1", "new": "1"}
    assert set(column(built, "__OPTIMIZE__").values()) == {"__OPTIMIZE__"}
    assert any("-std=c++17" in line for line in warnings_in(program.result))
    assert differences(built, program.later()) == {}


def test_a_call_keeps_its_name(shop):
    shop.write(shop.folder / "module.cpp", probe(is_module=True))
    first, second = (call("mine", ["module.cpp"], is_python_module=True, extra_cflags=[f]) for f in ("-O1", "-O3"))
    program = Calls(shop, {"first": first, "again": first, "second": second, "as a bundled op": call("utils")})
    names = {"first": "mine", "again": "mine", "second": "mine_v1", "as a bundled op": "utils"}
    for results in (program.plain, program.under_run, program.later):
        assert column(results(), "TORCH_EXTENSION_NAME") == names, results.__name__

    # Another program makes the second call as its first, which the build named `mine_v1` cannot answer.
    other = Calls(shop, {"second": second})
    assert column(other.under_run(), "TORCH_EXTENSION_NAME") == {"second": "mine"}
    jobs = Calls(shop, {"first": {**first, "own_process": True}, "second": {**second, "own_process": True}}).later()
    assert column(jobs, "TORCH_EXTENSION_NAME") == {"first": "mine", "second": "mine"}


COUNTER = 'extern "C" int count() { static int calls = 0; return ++calls; }\n'
OPENS_EACH_PATH = """import ctypes, os, torch
from torch.utils.cpp_extension import _get_build_directory, load, load_inline
os.makedirs("b", exist_ok=True)
def counts(*paths):
    print([ctypes.CDLL(path).count() for path in paths], flush=True)
counts(load("k", ["operator.cpp"], is_python_module=False, build_directory="b"), "b/k.so", os.path.abspath("b/k.so"))
counts(load("c", ["module.cpp"]).__file__, _get_build_directory("c", False) + "/c.so")
text = open("module.cpp").read()
counts(load_inline("c", text, no_implicit_headers=True, build_directory="b").__file__, "b/c_v1.so")
torch.ops.load_library("b/k.so")
print(torch.ops.k.answer())
"""


@pytest.mark.real_torch
def test_every_path_leads_to_one_loaded_library(shop):
    shop.write(shop.folder / "operator.cpp", stable_source("k") + COUNTER)
    shop.write(shop.folder / "module.cpp", probe(is_module=True) + COUNTER)
    program = [sys.executable, "-c", OPENS_EACH_PATH]
    for argv, env in (
        (program, plain_variables(shop)),
        ([shop.command, "run", "--strict", "--", *program], shop.with_ninja()),  # among the files that torch has left
        (program, {**shop.with_ninja(), "OPSBUILD_NO_JIT": "1"}),
    ):
        result = shop.execute(argv, env)
        assert (result.stdout, result.status) == ("[1, 2, 3]\n[1, 2]\n[1, 2]\n42\n", 0), result.stderr
        if "OPSBUILD_DISABLE" not in env:
            (shop.folder / "b/k.so").unlink()  # The later job must make its own links.
            shutil.rmtree(shop.folder / "jit")


READS_ANSWER = """import ctypes, sys
from torch.utils.cpp_extension import load
print(ctypes.CDLL(load("k", ["answer.cpp"], extra_cflags=sys.argv[1:], is_python_module=False)).answer())
"""


def test_torch_does_not_take_a_served_library_for_its_own_result(shop):
    shop.write(shop.folder / "answer.cpp", plain_source("ANSWER"))

    def answer(value, env, *launcher):
        return int(shop.execute([*launcher, sys.executable, "-c", READS_ANSWER, f"-DANSWER={value}"], env).stdout)

    assert answer(1, plain_variables(shop)) == 1
    assert answer(2, shop.with_ninja(), shop.command, "run", "--") == 2
    assert answer(1, plain_variables(shop)) == 1  # ninja still has the first build's object and log


def test_a_job_that_would_compile_other_code_is_not_served(shop):
    shop.write(shop.folder / "linked.cpp", probe("given()"))
    for value, name in enumerate(["torchvision", "torchaudio", "c10_extra"], 1):
        write_archive(shop, shop.folder / f"libraries/lib{name}.a", value)

    def host(library="torchvision", **variables):
        flags = [f"-L{shop.folder}/libraries", f"-l{library}"]
        return call("host", ["linked.cpp"], variables, own_process=True, extra_ldflags=flags)

    def gpu(flags=(), **variables):
        return cuda_call("gpu", flags, variables={"TORCH_CUDA_ARCH_LIST": "9.0;10.0", **variables}, own_process=True)

    Calls(shop, {"host": host(), "gpu": gpu()}).under_run("--strict")
    served = {
        "the same": host(),
        "the same, with CUDA": gpu(),
        "the compiler by another name": host(CXX="g++"),
        "no compiler": host(PATH="/nonexistent"),
        "variables that torch ignores": host(CXXFLAGS="-ffast-math", LDFLAGS="-lm"),
        "nvcc's variable, and no CUDA code": host(NVCC_APPEND_FLAGS="-DFIRST=1"),
        "fewer architectures": gpu(gencode("90")),
    }
    refused = {
        "another kind of compiler": host(CXX="clang++"),
        "another kind of compiler as c++": host(**shop.path_with(**{"c++": "clang++"})),
        "a compiler with arguments": host(CXX="c++ -ffast-math"),
        "a library that is named like torch": host("torchaudio"),
        "a library that is named like c10": host("c10_extra"),
        "flags appended for nvcc": gpu(NVCC_APPEND_FLAGS="--use_fast_math"),
        "flags prepended for nvcc": gpu(NVCC_PREPEND_FLAGS="-DFIRST=1"),
        "9.0a in -gencode": gpu(gencode("90a")),
        "9.0a in -arch": gpu(["-arch", "sm_90a"]),
        "9.0a beside a plain one": gpu(gencode("90a", "100")),
        "9.0a in the variable": gpu(TORCH_CUDA_ARCH_LIST="9.0a"),
        "10.0f": gpu(["-gencode=arch=compute_100f,code=sm_100"]),
    }
    jobs = Calls(shop, {**served, **refused}).later()
    assert {label: jobs[label]["error"] for label in served if "error" in jobs[label]} == {}
    assert [label for label in refused if not jobs[label].get("error", "").startswith("OpUnavailable")] == []

    may_compile = Calls(shop, {"host": host("torchaudio")})
    compiled = may_compile.later({"OPSBUILD_NO_JIT": None, "CXX": "clang++"})["host"]
    assert (compiled["__clang__"], compiled["given"]) == ("1", "2")
    assert re.search("warning.*host", may_compile.result.stderr, re.IGNORECASE)


def test_a_calls_gpu_code_stays_as_it_is_on_any_gpu(shop, fake_driver):
    calls = {
        "mixed": cuda_call("mixed", gencode("80", "90a")),
        "too old for nvcc": cuda_call("too_old", gencode("53", "90")),
        "in the variable": cuda_call("listed", variables={"TORCH_CUDA_ARCH_LIST": "9.0a"}),
    }
    expected = {"mixed": ["sm_80", "sm_90a"], "too old for nvcc": ["sm_90"], "in the variable": ["sm_90a"]}
    program = Calls(shop, calls)
    assert column(program.under_run("--strict", env=fake_driver("9.0")), "gpu_code") == expected
    assert any("5.3" in line for line in warnings_in(program.result))
    assert column(program.later(fake_driver("9.0")), "gpu_code") == expected


def test_named_gpus_narrow_a_calls_gpu_code_and_keep_its_suffixes(shop, fake_driver):
    calls = {
        "only suffixes": cuda_call("suffixes", gencode("90a", "100a", "120a")),
        "mixed": cuda_call("mixed", [*gencode("80", "90"), "-gencode", "arch=compute_100f,code=sm_100"]),
        "in the variable": cuda_call("listed", variables={"TORCH_CUDA_ARCH_LIST": "8.0;9.0a;10.0"}),
    }
    expected = {
        "only suffixes": ["sm_100a", "sm_90a"],
        "mixed": ["sm_100f", "sm_90"],
        "in the variable": ["sm_100", "sm_90a"],
    }
    program = Calls(shop, calls)
    assert column(program.under_run("--strict", "--arch", "9.0;10.0"), "gpu_code") == expected
    assert column(program.later(fake_driver("10.0")), "gpu_code") == expected


def test_a_call_may_take_a_symbol_from_its_program(shop):
    shop.write(shop.folder / "linked.cpp", probe("given()"))
    host = shop.shared_object("libhost.so", 'extern "C" int given() { return 7; }\n')
    code = f"""import ctypes
from torch.utils.cpp_extension import load
ctypes.CDLL({str(host)!r}, ctypes.RTLD_GLOBAL)
facts = ctypes.CDLL(load("guest", ["linked.cpp"], is_python_module=False)).facts
facts.restype = ctypes.c_char_p
assert b"given=7" in facts()
"""
    shop.run("run", "--strict", "--", sys.executable, "-c", code, env=shop.with_ninja()).succeeded()


def test_a_call_may_link_an_earlier_one_by_its_path(shop):
    shop.write(shop.folder / "base.cpp", 'extern "C" int given() { return 5; }\n')
    shop.write(shop.folder / "linked.cpp", probe("given()"))
    folder = shop.folder / "base"
    calls = {
        "base": call("base", ["base.cpp"], build_directory=folder),
        "by path": call("by_path", ["linked.cpp"], extra_ldflags=[f"{folder}/base.so"]),
        "by name": call("by_name", ["linked.cpp"], extra_ldflags=[f"-L{folder}", "-l:base.so", f"-Wl,-rpath,{folder}"]),
    }
    program = Calls(shop, calls)
    plain = program.plain()
    assert (plain["by path"]["given"], plain["by name"]["given"]) == ("5", "5")
    assert differences(plain, program.under_run("--strict")) == {}
    assert differences(plain, program.later()) == {}


def expect_output_as_with_plain_torch(shop, code, expected, env=None):
    program = [sys.executable, "-c", "import ctypes, os\nfrom torch.utils import cpp_extension as e\n" + code]
    for launcher, own in (
        ([], plain_variables(shop)),
        ([shop.command, "run", "--strict", "--"], shop.with_ninja()),
        ([], {**shop.with_ninja(), "OPSBUILD_NO_JIT": "1"}),
    ):
        shutil.rmtree(shop.folder / "jit", ignore_errors=True)
        result = shop.execute([*launcher, *program], {**own, **(env or {})})
        assert (result.stdout, complaints_in(result)) == (expected, []), result.stderr


def test_a_repeated_call_gets_the_library_that_is_loaded(shop):
    shop.write(shop.folder / "counter.cpp", '#include "edited.h"\n' + COUNTER)
    code = """for text in ("", "int more;"):
    open("edited.h", "w").write(text)
    print(ctypes.CDLL(e.load("k", ["counter.cpp"], is_python_module=False)).count())"""
    expect_output_as_with_plain_torch(shop, code, "1\n2\n")


def test_a_call_returns_torchs_path_and_name(shop):
    shop.write(shop.folder / "module.cpp", probe(is_module=True))
    code = """module, path = e.load("m", ["module.cpp"]), e.load("k", ["probe.cpp"], is_python_module=False)
print(module.__name__, os.path.relpath(module.__file__), os.path.relpath(path))"""
    expect_output_as_with_plain_torch(shop, code, "m jit/m/m.so jit/k/k.so\n")


def test_a_calls_library_may_set_the_rounding_mode_and_need_one_beside_it(shop):
    (shop.folder / "b").mkdir()
    shutil.copy(shop.shared_object("libhelper.so", 'extern "C" int given() { return 7; }\n'), shop.folder / "b")
    source = '#include <fenv.h>\nint set = fesetround(FE_UPWARD);\nextern "C" int given();\n'
    shop.write(shop.folder / "k.cpp", source + 'extern "C" int f() { return given() + (fegetround() == FE_UPWARD); }')
    code = """flags = ["-L.", "-lhelper", "'-Wl,-rpath,$$ORIGIN'"]
print(ctypes.CDLL(e.load("k", ["k.cpp"], extra_ldflags=flags, build_directory="b", is_python_module=False)).f())"""
    program = [sys.executable, "-c", "import ctypes\nfrom torch.utils import cpp_extension as e\n" + code]
    assert shop.execute(program, plain_variables(shop)).stdout == "8\n"
    assert shop.run("run", "--strict", "--", *program, env=shop.with_ninja()).succeeded("built `k`").stdout == "8\n"
    assert shop.execute(program, {**shop.with_ninja(), "OPSBUILD_NO_JIT": "1"}).stdout == "8\n"


@pytest.mark.skipif(not HAS_TOOLKIT, reason="plain torch needs a CUDA toolkit")
def test_a_program_may_change_torchs_own_flags_for_nvcc(shop):
    source = "#ifndef __CUDA_NO_HALF_OPERATORS__\n" + 'extern "C" int f() { return ADDED; }\n#endif\n'
    shop.write(shop.folder / "k.cu", source)
    code = """e.COMMON_NVCC_FLAGS.remove("-D__CUDA_NO_HALF_OPERATORS__")
e.COMMON_NVCC_FLAGS.append("-DADDED=3")
print(ctypes.CDLL(e.load("k", ["k.cu"], is_python_module=False)).f())"""
    expect_output_as_with_plain_torch(shop, code, "3\n", {"TORCH_CUDA_ARCH_LIST": "8.0"})


def test_an_include_folder_that_appears_later_is_noticed(shop):
    write_headers(shop, shop.folder / "base", ["angled.h"])
    program = Calls(shop, {"k": call("k", extra_include_paths=["override", "base"])})
    assert column(program.under_run("--strict"), "ANGLED") == {"k": "base"}
    write_headers(shop, shop.folder / "override", ["angled.h"])
    assert "override/angled.h" in program.later()["k"]["error"]
    assert column(program.under_run("--strict"), "ANGLED") == {"k": "override"}


def test_a_call_that_reads_the_clock_is_compiled_in_each_run(shop):
    program = Calls(shop, {"k": call("k", extra_cflags=["-DFIRST=__DATE__"])})
    first, second = (column(program.under_run(env={"TZ": zone}), "FIRST") for zone in ("WEST+12", "EAST-13"))
    assert first != second == column(program.later(), "FIRST")


FORKS_DURING_A_CALL = """import os, threading, time
from torch.utils.cpp_extension import load
def make():
    load("demo", ["demo.cpp"], is_python_module=False)
thread = threading.Thread(target=make)
thread.start()
while not os.path.exists("compiling"):
    time.sleep(0.01)
if os.fork() == 0:
    make()
    os._exit(7)
open("forked", "w").close()
thread.join()
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_a_fork_during_a_call_holds_nobody_up(shop):
    shop.write(shop.folder / "demo.cpp", plain_source())
    env = shop.compiler(f"touch {shop.folder}/compiling; until [ -e {shop.folder}/forked ]; do sleep 0.1; done")
    argv = [shop.command, "run", "--strict", "--", sys.executable, "-c", FORKS_DURING_A_CALL]
    assert shop.execute(argv, {**shop.with_ninja(), **env}, timeout_s=120).succeeded().stdout == "7\n"


def test_flags_that_no_shell_can_read_fail_as_they_do_in_torch(shop):
    calls = {name: call(name, extra_cflags=[flag]) for name, flag in (("quote", "-DA='1"), ("dollar", "-DA=$$(1"))}
    program = Calls(shop, calls)
    assert all("Error building extension" in error for error in column(program.under_run(), "error").values())
    assert all("a shell cannot read its flags" in error for error in column(program.later(), "error").values())
