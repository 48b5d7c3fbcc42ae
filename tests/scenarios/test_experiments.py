"""After a failure, opsbuild repeats the step with one thing changed. Most tests then follow the hint."""

import re
import signal
import sys

import pytest
from projects import MODULE, Project
from quick_workshop import CALLER, READER, given
from workshop import KERNEL, plain_source

HIDDEN_STDLIB = {"CPLUS_INCLUDE_PATH": "/usr/include"}


def failure_of(result):
    return result.json["ops"][0]["last_failure"]


def tree(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_tried_fix_is_marked_and_nothing_is_published_or_changed(quick):
    quick.op('#include "inner/checks.h"', {"inner/checks.h": "#define TORCH_CHECK(x)\nvoid f() { AT_CHECK(1); }"})
    before = tree(quick.manifest.parent)
    result = quick.build("--json").failed("removed AT_CHECK", "with that, the file compiles")
    assert failure_of(result)["fix_tried"] is True and quick.row()["fix_tried"] is True
    assert tree(quick.manifest.parent) == before and not list(quick.prefix.rglob("*.so*"))


def test_no_diagnose_gives_a_guess_and_runs_the_compiler_once(quick):
    counted = quick.op("#include <cstdlib>").compiler(f'case "$*" in *" -c "*) echo >> {quick.folder}/runs;; esac')
    result = quick.build("--json", "--no-diagnose", env={**counted, **HIDDEN_STDLIB})
    assert failure_of(result.failed("stdlib.h", "likely, but not tried"))["fix_tried"] is False
    assert (quick.folder / "runs").read_text() == "\n"


def test_a_fix_that_does_not_work_is_dropped(quick):
    source = "#define STILL(x) AT_CHECK(x)\n#define AT_CHECK_\nvoid f() { AT_CHECK\n(1); }"
    assert "TORCH_CHECK" not in quick.op(source).build().failed("AT_CHECK", "").stderr


def test_the_error_comes_before_the_experiments_and_ctrl_c_stops_them(quick):
    hangs = quick.op("#error at once").compiler('case "$*" in *-Wfatal-errors*) exec sleep 600;; esac')
    build = quick.start_build(env=hangs)
    assert any(line.startswith("error: ") and "at once" in line for line in build.stderr)
    assert any("looking for a fix" in line for line in build.stderr)
    build.send_signal(signal.SIGINT)
    assert build.wait(timeout=60) == -signal.SIGINT
    assert "at once" in quick.row()["reason"]


def test_a_step_that_passes_unchanged_blames_nothing(quick):
    once = quick.op(cxx_flags=["-O3"]).compiler(f"mkdir {quick.folder}/once 2>/dev/null && echo 'error: odd' && exit 1")
    quick.build(env=once).failed("repeated with no change", "build again")


def test_any_variable_can_be_found(quick):
    picky = quick.op().compiler('[ -n "$ODD_SETTING" ] && echo "error: no" && exit 1')
    quick.build(env={**picky, "ODD_SETTING": "1"}).failed("error: no", "unset ODD_SETTING; without it")


def test_one_entry_of_a_search_path_is_named(quick):
    quick.op("#include <cstring>\nauto n = strlen;", {"mine/string.h": "", "fine/a.h": ""})
    folders = [quick.manifest.parent / name for name in ("fine", "mine")]
    result = quick.build(env={"CPATH": f"{folders[0]}:{folders[1]}"})
    result.failed("has its own `string.h`", f"take {folders[1]} out of CPATH")


@pytest.mark.parametrize(
    ("keys", "env", "fix"),
    [
        ({"defines": ["A=1", "size=4", "B"]}, {}, "remove size=4 from the op's defines"),
        ({"cxx_flags": ["-O3", "/O2", "-g"]}, {}, "remove /O2 from the op's cxx_flags"),
        ({"cxx_flags": ["-Wall", "-fno-exceptions"]}, {}, "-fexceptions"),
        ({"link_flags": ["-Wl,-O1", "-Wl,--absent"]}, {}, "remove -Wl,--absent from the op's link_flags"),
        ({}, {"CXXFLAGS": "-O1 -Dsize=4 -g"}, "remove -Dsize=4 from CXXFLAGS"),
        ({}, {"LDFLAGS": "-Wl,-O1 -Wl,--absent"}, "remove -Wl,--absent from LDFLAGS"),
    ],
)
def test_the_flag_at_fault_is_named_with_its_place(quick, keys, env, fix):
    quick.op("int f(int size) { throw size; }", **keys).build(env=env).failed("", fix)


def test_headers_are_found_one_after_another(quick):
    files = {"third/a/a.h": "#include <b/b.h>", "other/include/b/b.h": "#define VALUE 5"}
    quick.op("#include <a.h>\n" + READER, files)
    quick.build().failed("a.h", ['add "third/a" to', 'add "other/include" to', "the file compiles"])
    quick.op("#include <a.h>\n" + READER, include_dirs=["third/a", "other/include"]).build().succeeded()


def test_a_fix_that_leads_to_another_error_is_not_called_a_cure(quick):
    result = quick.op("#include <a.h>\nint x = ;", {"third/a.h": ""}).build("--json")
    assert not failure_of(result.failed("a.h", ['add "third"', "the next is", "demo.cpp:2"]))["fix_tried"]


def test_a_header_in_another_letter_case_or_with_backslashes(quick):
    quick.op('#include "Util\\Value.h"\n' + READER, {"util/value.h": "#define VALUE 5"})
    quick.build().failed("util/value.h", ["write `util/value.h`", "the file compiles"])


def test_the_source_or_the_library_with_a_missing_symbol_is_found(quick):
    quick.op(CALLER, {"more/given.cpp": given(3)}).build().failed("given.cpp defines it", 'add "more/given.cpp"')
    quick.shell("mkdir lib; c++ -shared -fPIC more/given.cpp -o lib/libgiven.so; rm -r more")
    hint = quick.build().failed("libgiven.so defines it", "the library loads").stderr
    flags = re.findall(r'"([^"]+)"', hint.partition("hint: ")[2])
    quick.op(CALLER, link_flags=flags).build().succeeded()
    assert quick.answer() == 3
    quick.op(CALLER, libraries=["given"]).build().failed("but there is", "with that, the linker finds it")


@pytest.mark.parametrize(
    ("other", "cause", "fix"),
    [
        ("int given() { return 1; }", "but defines `given()`", 'extern "C"'),
        ('#ifdef FAST\nextern "C" int given() { return 1; }\n#endif', "macro FAST", '"-DFAST"'),
    ],
)
def test_a_symbol_that_is_nearly_defined(quick, other, cause, fix):
    quick.op(CALLER, {"other.cpp": other}, sources=["*.cpp"]).build().failed(cause, fix)


def test_a_slip_in_a_source_that_has_built_before_starts_no_search(quick):
    counted = quick.op().compiler(f'case "$*" in *-Wfatal-errors*) touch {quick.folder}/searched;; esac')
    quick.build(env=counted).succeeded()
    quick.op("int x = ;").build(env=counted).failed("demo.cpp:1", "mend that error")
    assert not (quick.folder / "searched").exists()


def test_each_failed_file_shows_its_first_error(quick):
    files = {"b.cpp": "#error in b\n#error later", "c.cpp": '#include "h.h"', "d.cpp": '#include "h.h"'}
    result = quick.op("#error in a", {**files, "h.h": "#error shared"}, sources=["*.cpp"]).build("--no-diagnose")
    assert result.failed(["in a", "in b"], "").stderr.count("h.h:1:") == 1 and "later" not in result.stderr


def test_inspect_finds_a_library_that_the_loader_does_not(quick):
    vendor = quick.shared_object("lib/libvendor.so", given(3))
    library = quick.shared_object("package/op.so", CALLER, f"-L{vendor.parent}", "-lvendor")
    result = quick.run("inspect", library, "--torch", quick.tools, "--json")
    assert result.failed("libvendor.so", f"export LD_LIBRARY_PATH={vendor.parent}").json["fix_tried"]
    assert not quick.run("inspect", library, "--torch", quick.tools, "--json", "--no-diagnose").json["fix_tried"]


def test_a_variable_that_keeps_torch_from_loading(shop):
    broken = shop.shared_object("old/libc10.so", plain_source(), "-Wl,-soname,libc10.so")
    result = shop.op().build(env={"LD_PRELOAD": broken})
    result.failed("itself does not load", "unset LD_PRELOAD; without it")


def test_the_lowest_architecture_that_compiles_is_found(shop):
    source = "__global__ void f(int* x) { *x = __reduce_add_sync(~0u, *x); }\n" + KERNEL
    shop.op(files={"k.cu": source}, sources=["k.cu"])
    shop.build("--arch", "7.5;8.6", cuda=True).failed("8.0 or later", ['min_arch = "8.0"', "the file compiles"])


def test_run_finds_the_fix_for_a_setup_py(shop):
    project = Project(shop, files={"module.cpp": "#include <cstdlib>\n" + MODULE})
    result = project.in_place(env=HIDDEN_STDLIB)
    assert result.status != 0 and "hint: unset CPLUS_INCLUDE_PATH; without it" in result.stderr.split("\nerror: ")[-1]


def test_run_finds_the_fix_for_a_link_and_a_jit_call(shop):
    extension = (
        '[CppExtension("demo._C", ["module.cpp"], define_macros=[("ANSWER", "1")], extra_link_args=["-Wl,--odd"])]'
    )
    assert "hint: remove -Wl,--odd from the project's flags" in Project(shop, extension).in_place().stderr
    source = shop.write("jit.cpp", "int f(int size) { return size; }")
    call = (
        f"import torch.utils.cpp_extension as e; e.load('j', [{str(source)!r}], ['-Dsize=4'], is_python_module=False)"
    )
    assert "size=4 from the project's flags" in shop.run("run", "--", sys.executable, "-c", call).stderr


def test_hiding_the_faulty_code_is_no_cure(quick):
    told = (
        quick.op("#ifdef FAST\nint f() { return 2 2; }\n#endif", defines=["FAST"]).build().failed("demo.cpp:2", "mend")
    )
    assert "FAST" not in told.stderr.partition("hint: ")[2]


def test_a_slip_is_not_blamed_on_the_architecture_in_its_files_name(shop):
    source = "__global__ void f(int* x) {\n#if __CUDA_ARCH__ == 900\n*x = 1 1;\n#endif\n}"
    shop.op(files={"k_sm90.cu": source}, sources=["k_sm90.cu"]).build("--arch", "9.0", cuda=True).failed("(3)", "mend")


def test_a_header_that_the_code_no_longer_gets_through_another_is_found(quick):
    quick.op("float top = FLT_MAX;").build().failed("FLT_MAX", ["add `#include <cfloat>`", "the file compiles"])
    files = {"lib/a.h": "// See lib::sequence.", "lib/sequence.h": "namespace lib { void sequence(); }"}
    quick.op("namespace lib {}\nauto f = lib::sequence;", files, include_dirs=["."])
    quick.build().failed("sequence", ["add `#include <lib/sequence.h>`", "the file compiles"])


def test_another_packages_header_of_that_name_is_no_cure(shop):
    for inner in ("", "other/detail/config/"):
        shop.write(shop.folder / f"site/other/include/{inner}config.h", "")
    env = {"PYTHONPATH": shop.folder / "site"}
    shop.op('#include "config.h"').build(env=env).failed("the project has no `config.h`", "not tried")
    shop.write("config.h.in", "")
    shop.build(env=env).failed("generated from", "not tried")
