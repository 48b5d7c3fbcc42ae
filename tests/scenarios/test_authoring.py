"""What someone who writes a kernel meets between an edit and its result."""

import json
import os
import pty
import re
import subprocess

import pytest
from quick_workshop import READER
from workshop import plain_source

UNUSED = "int f() { int unused; return 1; }\n"


def on_a_terminal(shop, *arguments, env=None):
    ours, theirs = pty.openpty()
    argv = [shop.command, *shop.arguments("build", *arguments)]
    variables = shop.variables({"TERM": "xterm", "NO_COLOR": "1", **(env or {})})
    with subprocess.Popen(argv, stdout=theirs, stderr=theirs, env=variables, cwd=shop.folder):
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as screen, pytest.raises(OSError):  # as Linux says that it has closed
            while True:
                shown += screen.read(1 << 16)
    return shown.decode()


def test_each_rebuild_has_its_reason(quick):
    quick.op('#include "v.h"\n' + READER, {"v.h": "#define VALUE 1"}).build().succeeded("because the prefix has no")
    header = quick.write("v.h", "#define VALUE 2")
    quick.build().succeeded(f"building `demo`, because {header} has changed")
    quick.build(env={"CXXFLAGS": "-O1"}).succeeded("because CXXFLAGS has changed")
    quick.op('#include "v.h"\n' + READER, defines=["A"]).build().succeeded("because its entry in")
    assert "because" not in quick.build().succeeded().stderr
    quick.build("--force").succeeded("because --force is set", "compiled demo.cpp")


def test_a_dry_run_can_show_only_what_would_run(quick):
    quick.op(files={"other.cpp": ""}, sources=["*.cpp"]).build().succeeded()
    assert quick.build("--dry-run", "--pending").succeeded("nothing would be built").stdout == ""
    quick.write("other.cpp", "int more;")
    compile_it, link = quick.build("--dry-run", "--pending", "--json").json["ops"][0]["commands"]
    assert str(quick.manifest.with_name("other.cpp")) in compile_it and "-shared" in link
    assert len(quick.build("--dry-run", "--json").json["ops"][0]["commands"]) == 3


def test_quiet_prints_only_what_is_wrong(quick):
    result = quick.op().build("--quiet", "-o", "report.txt")
    assert (result.status, result.stdout, result.stderr) == (0, "", "")
    assert "ready" in (quick.folder / "report.txt").read_text()
    assert quick.op("#error wrong").build("-q").failed("wrong", "").stderr.startswith("error: ")


def test_debug_adds_line_information(quick, shop):
    quick.op().build("--debug").succeeded()
    assert (
        b".debug_line" in quick.library().read_bytes()
        and str(quick.manifest.parent).encode() in quick.library().read_bytes()
    )
    nvcc, _ = shop.op(files={"k.cu": ""}, sources=["k.cu"]).plan("--debug", "--arch", "9.0")["commands"]
    assert "-g" in nvcc and "-lineinfo" in nvcc


def test_a_terminal_shows_the_running_file_and_little_when_nothing_is_to_do(quick):
    slow = quick.op().compiler('case "$*" in *" -c "*) sleep 1;; esac')
    assert re.search(r"\[0/2\] 0:0\d demo\.cpp \(\d+ s\)", on_a_terminal(quick, env=slow))
    (quick.prefix / "report.txt").unlink()
    (line,) = on_a_terminal(quick, env=slow).splitlines()
    assert line.startswith("1 up to date") and line.endswith(str(quick.prefix / "report.txt"))
    table = quick.build(env=slow).stdout.partition("General environment info")[0]
    assert "ready" in table and (quick.prefix / "report.txt").read_text().startswith(table)


def test_warnings_in_own_files_are_shown_once_and_again_from_the_cache(quick):
    quick.manifest = quick.folder / "a warning:folder/ops.toml"
    files = {"own.h": "inline " + UNUSED, "b.cpp": '#include "own.h"'}
    quick.op('#include "own.h"', files, sources=["*.cpp"], cxx_flags=["-Wall"])
    for summary in ("1 built", "1 up to date"):
        assert quick.build().succeeded(summary).stderr.count("own.h:1:") == 1
    quick.write("own.h", "")
    assert "own.h:1:" not in quick.build().succeeded("1 built").stderr


def test_the_kernels_usage_is_a_table(shop):
    body = "__shared__ float s[N]; int idle; s[threadIdx.x] = 1; *x = s[int(*x)];"
    kernel = f"template <int N> __global__ void k(float* x) {{ {body} }}"
    shop.op(files={"k.cu": kernel + "\ntemplate __global__ void k<64>(float*);"}, sources=["k.cu"])
    for summary in ("1 built", "1 up to date"):
        told = shop.build("--kernel-usage", "--arch", "8.0;9.0", cuda=True).succeeded(summary).stderr
        assert re.findall(r"^sm_(\d+) +[1-9]\d* +0 +0 +0 +256  k<64>\(float\*\)$", told, re.MULTILINE) == ["80", "90"]
        assert told.count('"idle" was declared') == 1


def test_errors_and_warnings_become_annotations_under_github_actions(quick):
    actions = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": quick.folder}
    quick.op(UNUSED, cxx_flags=["-Wall"]).build(env=actions).said("\n::warning file=src/demo.cpp,line=1,")
    told = quick.op("\n#error 100%").build(env=actions).stderr
    assert re.search(r"^::error file=src/demo.cpp,line=2,title=opsbuild::.*100%25.*%0Ahint: ", told, re.MULTILINE)
    assert "::error" not in quick.build().stderr


def test_a_manifest_for_a_whole_shell(quick):
    quick.op()
    bare = ["--torch", quick.tools, "--no-cuda", "--dry-run"]
    beside = quick.run(*bare, before=["env", "-C", quick.manifest.parent])
    assert "# cpu_adam" in beside.succeeded("--manifest ops.toml", "OPSBUILD_MANIFEST").stdout
    chosen = {"OPSBUILD_MANIFEST": quick.manifest}
    assert quick.run(*bare, env=chosen).succeeded().stdout.startswith("# demo")
    quick.run("build", "utils", *bare, env=chosen).failed("no op `utils`", "unset OPSBUILD_MANIFEST", 2)
    quick.run(*bare, env={"OPSBUILD_MANIFEST": "absent"}).failed("OPSBUILD_MANIFEST is `absent`", "unset", 2)
    quick.build("--dry-run", env={"OPSBUILD_MANIFEST": "absent"}).succeeded()


def test_load_warns_of_a_stale_op_only_when_asked(built):
    asks = "with warnings.catch_warnings(record=True) as seen: opsbuild.load('demo'{})\n[str(w.message) for w in seen]"
    env = {"PATH": f"{built.command.parent}:{built.environment['PATH']}"}
    assert built.python(asks.format(", warn_if_stale=True"), env) == []
    source = built.write("demo.cpp", plain_source(7))
    assert built.python(asks.format(""), env) == []
    for arguments, more in ((", warn_if_stale=True", {}), ("", {"OPSBUILD_WARN_STALE": "1"})):
        (warning,) = built.python(asks.format(arguments), {**env, **more})
        assert f"is stale: {source} has changed" in warning and "opsbuild build demo" in warning


def listed_files(file):
    return sorted(os.path.basename(entry["file"]) for entry in json.loads(file.read_text()))


def test_compile_commands_of_two_projects_stay(quick):
    quick.op().build("--compile-commands").succeeded()
    first = quick.manifest
    quick.manifest = quick.folder / "second/ops.toml"
    quick.ops(second="").build().succeeded()
    assert listed_files(quick.folder / "cache/opsbuild/compile_commands.json") == ["demo.cpp", "second.cpp"]
    assert not quick.manifest.with_name("compile_commands.json").exists()
    quick.manifest = first
    quick.op(files={"more.cpp": ""}, sources=["*.cpp"]).build().succeeded()
    assert listed_files(first.with_name("compile_commands.json")) == ["demo.cpp", "more.cpp"]


def test_init_names_the_op_after_its_folder_and_overwrites_nothing(shop):
    names = {"Fast Scale-2": "fast_scale_2", "3d": "my_3d", "utils": "my_utils", "é": "my_op", "lambda": "my_lambda"}
    for folder, name in names.items():
        shop.run("init", folder).succeeded(f"`{name}`")
        assert f"# {name} " in shop.run("--manifest", f"{folder}/ops.toml", "--no-cuda", "--dry-run").stdout
    mine = shop.write("check.py", "mine")
    shop.run("init", mine.parent).failed("`check.py`", "new folder")
    assert list(mine.parent.iterdir()) == [mine] and mine.read_text() == "mine"


def test_clangd_reads_a_new_projects_files(shop):
    shop.run("init", "src").succeeded()
    shop.build("--arch", "9.0", cuda=True).succeeded()
    for name in ("binding.cpp", "scale_cuda.cu"):
        shop.execute(["clangd", f"--check={shop.manifest.with_name(name)}"]).said("All checks completed, 0 errors")
    wrong = shop.write("scale_cuda.cu", "__global__ void k() { absent(threadIdx.x); }")
    shop.execute(["clangd", f"--check={wrong}"]).said("undeclared identifier 'absent'")


COMPLETE = {
    "bash": 'source "$0"; COMP_WORDS=($1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _opsbuild; echo "${COMPREPLY[@]}"',
    "fish": "source $argv[1]; complete -C $argv[2]",
    "zsh": """zmodload zsh/zpty; zpty shell zsh -f
        zpty -w shell "autoload compinit; compinit -u -D; source $0; bindkey -s ^X '^Aecho GOT ^M'"
        zpty -w -n shell "$1"$'\\t\\x18'; zpty -r shell shown $'*\\nGOT*\\n'; print -r -- ${shown##*GOT}""",
}


@pytest.mark.parametrize("shell", COMPLETE)
def test_completions(shop, shell):
    script = shop.write("completions", shop.run("completions", shell).succeeded().stdout)
    for typed, wanted in (("insp", "inspect"), ("build --kernel-u", "--kernel-usage"), ("pack --format k", "kernels")):
        assert wanted in shop.execute([shell, "-c", COMPLETE[shell], script, f"opsbuild {typed}"], timeout_s=60).stdout
