"""`opsbuild capture`, and the hook on torch.utils.cpp_extension. The sources avoid torch's slow headers."""

import json
import os
import shlex
import shutil
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from workshop import KERNEL, Workshop, stable_source

from opsbuild._jit.call import describe_load

MODULE = """#include <Python.h>
#define JOIN(a, b) a##b
#define INIT(name) JOIN(PyInit_, name)
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "module", nullptr, -1};
PyMODINIT_FUNC INIT(TORCH_EXTENSION_NAME)() {
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "answer", ANSWER);
  return module;
}
"""
PROGRAM = f"""
import os, tempfile, torch
from torch.utils.cpp_extension import load, load_inline
here = os.path.dirname(os.path.abspath(__file__))
first = load("utils", [here + "/code/module.cpp"], ["-O1 -DEXTRA=10"], extra_include_paths=[here + "/my include"])
answers = [first.answer]
for answer in (2, 3):
    text = f"#define ANSWER {{answer}}\\n" + {MODULE!r}
    answers.append(load_inline("inline", text, no_implicit_headers=True).answer)
with tempfile.NamedTemporaryFile("w", suffix=".cpp") as generated:
    print({stable_source("captured", answer=4)!r}, file=generated, flush=True)
    library = load("operators", generated.name, extra_ldflags=["-lm"], is_python_module=False)
print(answers, torch.ops.captured.answer(), os.path.isfile(library))
"""
PRINTED = "[111, 2, 3] 4 True\n"
NO_COMPILER = {"PATH": "", "HOME": None, "OPSBUILD_NO_JIT": "1"}


@pytest.fixture(scope="module")
def _captured(command, tmp_path_factory):

    shop = Workshop(command, tmp_path_factory.mktemp("captured"))
    shop.write("code/module.cpp", '#include "near.h"\n#include <far.h>\n#define ANSWER (NEAR + FAR + EXTRA)\n' + MODULE)
    shop.write("code/near.h", "#define NEAR 1\n")
    shop.write("my include/far.h", "#define FAR 100\n")
    program = shop.write("program.py", PROGRAM)
    ranks = 'for rank in 1 2; do TORCH_EXTENSIONS_DIR="jit$rank" "$@" & done; wait'
    capture = ["capture", "-o", shop.manifest, "--", "sh", "-c", ranks, "sh", sys.executable, program]
    assert shop.run(*capture, env=shop.with_ninja()).succeeded("opsbuild build --manifest").stdout == 2 * PRINTED
    shop.build().succeeded("4 built")
    return shop


@pytest.fixture
def captured(shop, _captured):
    """A copy, sources and prefix alike, in another folder than the one they were built in."""
    shutil.copytree(_captured.manifest.parent, shop.manifest.parent)
    shutil.copytree(_captured.prefix, shop.prefix, symlinks=True)
    return shop


def test_the_same_command_then_runs_with_no_compiler(captured):
    result = captured.execute([sys.executable, captured.manifest.with_name("program.py")], NO_COMPILER).succeeded()
    assert result.stdout == PRINTED and result.stderr.count("is served from") == 4


def test_the_manifest_is_readable_and_has_each_call_once(captured):
    text = captured.manifest.read_text()
    assert text.count("jit_name") == 4 and str(captured.folder.parent) not in text
    assert (
        '[op.utils_2]\njit_name = "utils"\nversion = "1.0.0"\nabi = "python"\nmodule = "utils"\n'
        'jit_package = "__main__"\n'
        'sources = ["code/module.cpp"]\ninclude_dirs = ["my include"]\ncxx_flags = ["-O1", "-DEXTRA=10"]\n'
    ) in text
    assert sorted(os.listdir(captured.manifest.parent)) == [
        "code",
        "my include",
        "ops.toml",
        "ops_sources",
        "program.py",
    ]


ATTEMPTS = """
import json, pathlib, sys
from torch.utils.cpp_extension import load, load_inline
here = pathlib.Path(sys.argv[1])
usual = dict(name="utils", sources=str(here / "code/module.cpp"), extra_cflags=["-O1", "-DEXTRA=10"],
             extra_include_paths=[str(here / "my include")])
def attempt(function=load, **arguments):
    try:
        return function(**arguments).answer
    except ImportError as error:
        return str(error)
said = {"flags": attempt(**{**usual, "extra_cflags": ["-O1", "-DEXTRA=20"]}),
        "library": attempt(**usual, extra_ldflags=["-lz"]),
        "other include": attempt(**{**usual, "extra_include_paths": [str(here / "other")]}),
        "name": attempt(**{**usual, "name": "unknown"}),
        "text": attempt(load_inline, name="inline", cpp_sources="int x;", no_implicit_headers=True)}
for name in ("code/module.cpp", "code/near.h", "my include/far.h"):
    original = (here / name).read_text()
    (here / name).write_text(original.replace("1", "2") + "//")
    said[name] = attempt(**usual)
    (here / name).write_text(original)
print(json.dumps({**said, "same": attempt(**usual)}))
"""


def test_only_the_same_content_and_flags_are_served(captured):
    captured.write("other/far.h", "#define FAR 200\n")
    argv = [sys.executable, "-c", ATTEMPTS, captured.manifest.parent]
    said = json.loads(captured.execute(argv, NO_COMPILER).succeeded().stdout)
    assert said.pop("same") == 111
    assert "`opsbuild run -- " in said.pop("name")
    assert all("OPSBUILD_NO_JIT" in text and "`opsbuild build" in text for text in said.values())
    for case in ("code/module.cpp", "code/near.h", "my include/far.h"):
        assert f"{case} has changed" in said[case]
    assert "other/far.h has changed" in said["other include"] and "other C++ flags" in said["flags"]
    assert all("opsbuild capture -o" in said[case] for case in ("flags", "library", "text"))


def test_a_changed_op_is_compiled_with_a_warning(captured):
    captured.write("code/near.h", "#define NEAR 2\n")
    result = captured.execute([sys.executable, captured.manifest.with_name("program.py")], captured.with_ninja())
    assert result.succeeded("compiling `utils_2` just in time", "near.h has changed").stdout.startswith("[112, 2, 3]")


AWKWARD = """
import importlib, pathlib, shutil, sys, tempfile
from torch.utils.cpp_extension import load
here = pathlib.Path(sys.argv[1])
linked = [f"-L{here / sys.argv[2]}", "-Wl,--whole-archive", "-lextra", "-Wl,--no-whole-archive"]
with tempfile.TemporaryDirectory() as folder:
    generated = shutil.copy(here / "template.cpp", folder)
    sources = [generated, here / "code/value.cpp"][:: int(sys.argv[3])]
    load("awkward", list(map(str, sources)), ["`echo -DSHELL=1`"], extra_ldflags=linked, build_directory=folder)
    print(importlib.import_module("awkward").answer, len(linked), pathlib.Path(folder, "awkward.so").exists())
"""


def test_generated_sources_archives_backticks_and_what_torch_leaves_behind(shop):
    shop.write("template.cpp", "int value(), extra = 0;\n#define ANSWER (value() + extra + SHELL)\n" + MODULE)
    shop.write("code/value.cpp", '#include "value.h"\nint value() { return VALUE; }\n')
    shop.write("code/value.h", "#define VALUE 10\n")
    for name, extra in (("one", 100), ("other", 200)):
        source = shop.write(f"{name}/extra.cpp", f"extern int extra;\nstatic int unused = extra = {extra};\n")
        shop.execute(["sh", "-ec", f"cd {source.parent}; c++ -fPIC -c extra.cpp; ar rc libextra.a extra.o"]).succeeded()
    program = [sys.executable, "-c", AWKWARD, shop.manifest.parent]
    compiled = shop.run("capture", "-o", shop.manifest, "--", *program, "one", "1", env=shop.with_ninja()).succeeded()
    shop.build(env={"CXX": "c++ -Dextra=1"}).failed("awkward", "log")
    shop.execute([*program, "one", "1"], NO_COMPILER).said("its build failed")
    shop.build().succeeded()
    assert shop.execute([*program, "one", "-1"], NO_COMPILER).succeeded().stdout == compiled.stdout == "111 4 True\n"
    shop.execute([*program, "other", "1"], NO_COMPILER).said("other/libextra.a has changed")
    shop.write("code/value.h", "#define VALUE 20\n")
    shop.execute([*program, "one", "1"], NO_COMPILER).said("code/value.h has changed")


IN_ONE_FOLDER = """
import sys
from torch.utils.cpp_extension import load
print(load("flagged", sys.argv[1], [f"-DANSWER={sys.argv[2]}"], build_directory=".").answer)
"""


def test_a_served_library_is_not_taken_for_the_result_of_an_earlier_compile(shop):
    program = [sys.executable, "-c", IN_ONE_FOLDER, shop.write("flagged.cpp", MODULE)]
    shop.run("capture", "-o", shop.manifest, "--", *program, "2", env=shop.with_ninja()).succeeded()
    shop.build().succeeded()
    for answer in "121":
        assert shop.execute([*program, answer], shop.with_ninja()).succeeded().stdout == f"{answer}\n"


def test_a_relative_prefix_in_a_deleted_folder_breaks_no_import(shop):
    code = "import os, torch; os.mkdir('x'); os.chdir('x'); os.rmdir('../x'); import torch.utils.cpp_extension"
    shop.execute([sys.executable, shop.write("job.py", code)], {"OPSBUILD_PREFIX": "relative"}).succeeded()


WATCH = """
import sys
at_start = [name for name in sys.modules if "opsbuild" in name], [f for f in sys.meta_path if "opsbuild" in repr(f)]
from torch.utils import cpp_extension
print(*map(len, at_start), hasattr(cpp_extension.load, "__wrapped__"), type(cpp_extension.__loader__).__name__)
"""


BACKEND = """
import pathlib, op_builder.builder
def prepare_metadata_for_build_wheel(folder, config_settings=None):
    info = pathlib.Path(folder, "demo-1.0.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\\nName: demo\\nVersion: 1.0\\n")
    return info.name
"""


def test_the_hook_changes_nothing_until_there_are_ops_for_it(captured, tmp_path):
    def seen(**env):
        return captured.execute([sys.executable, "-c", WATCH], env).succeeded().stdout.split()

    assert seen() == ["1", "2", "True", "SourceFileLoader"]  # a finder before all others, and one after
    assert seen(OPSBUILD_DISABLE="1") == ["1", "0", "False", "SourceFileLoader"]
    assert seen(OPSBUILD_PREFIX=tmp_path / "empty")[2] == "False"


@pytest.mark.parametrize("isolation", [[], ["--no-build-isolation"]])
def test_pip_builds_a_package_that_imports_a_module_which_the_hook_waits_for(shop, isolation):
    """As DeepSpeed's setup.py does."""
    shop.write("op_builder/__init__.py", "")
    shop.write("op_builder/builder.py", "class OpBuilder: pass")
    shop.write("backend.py", BACKEND)
    project = shop.write(
        "pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    pip = [sys.executable, "-m", "pip", "install", "--dry-run", "--no-index", *isolation, project.parent]
    assert "Would install demo-1.0" in shop.execute(pip).succeeded().stdout


def test_a_command_that_fails_in_compiling_is_captured_all_the_same(shop):
    source = shop.write("kernel.cu", KERNEL + "#define ANSWER 1\n" + MODULE)
    flags = ["-gencode arch=compute_90a,code=sm_90a", "--use_fast_math"]
    code = f"import torch.utils.cpp_extension as e; e.load('gpu', {str(source)!r}, extra_cuda_cflags={flags})"
    result = shop.run("capture", "-o", shop.manifest, "--", sys.executable, "-c", code, env={"PATH": ""})
    result.failed("exited with status 1", "capture again").said("wrote `gpu`")
    shop.build("--arch", "8.0 9.0", cuda=True).succeeded()
    assert shop.row("gpu")["gpu_archs"] == ["9.0a"]
    shop.execute([sys.executable, "-c", code], NO_COMPILER).succeeded("gpu is served from")


@pytest.mark.own_proofs
def test_capture_loses_no_file_and_says_why_it_has_nothing(shop):
    shop.op()
    before = shop.manifest.read_text()
    shop.run("capture", "-o", shop.manifest, "--", "true").failed("did not write it", "another file", status=2)
    shop.run("capture", "-o", "new.toml", "--", "pyhton").failed("`pyhton` is not a program", "after `--`", status=2)
    shop.run("capture", "-o", "new.toml", "--", "true").failed("no Python that has opsbuild", "install opsbuild")
    assert shop.manifest.read_text() == before and os.listdir(shop.folder) == ["src"]


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text(" '\"\\$=,a", max_size=6).map("-DX={}".format), max_size=4), st.booleans())
def test_flags_reach_the_manifest_as_ninja_and_the_shell_would_pass_them(flags, as_one_item):
    typed = [*(shlex.quote(flag).replace("$", "$$") for flag in flags), "-I", "/one", "-isystem/two"]
    call = describe_load(
        {"name": "x", "sources": "a.cpp", "extra_cflags": [" ".join(typed)] if as_one_item else typed}, None
    )
    assert (call.cxx_flags[:-3], call.header_folders("cc")) == (flags, ["/one", "/two"])
