"""`opsbuild merge`."""

import json
import shutil

from workshop import plain_source


def test_variants_come_together_and_a_second_merge_changes_nothing(quick):
    quick.op()
    for level in ("x86-64", "x86-64-v3"):
        quick.build("--cpu", level, "--prefix", level).succeeded()
    assert quick.upkeep("merge", "x86-64", "x86-64-v3", "--dry-run").succeeded().stdout.count("would publish demo") == 2
    assert not quick.prefix.exists()
    assert quick.upkeep("merge", "x86-64-v3", "x86-64").succeeded().stdout.count("published demo") == 2
    assert quick.answer() == 42
    assert quick.library().parent.name == next((quick.folder / "x86-64-v3/builds").iterdir()).name  # the newer
    assert "demo" in [row["name"] for row in json.loads((quick.prefix / "report.json").read_text())["ops"]]

    def files():
        return {path: (path.stat().st_ino, path.stat().st_ctime_ns) for path in quick.prefix.glob("[br]*/*/*")}

    before = files()
    quick.upkeep("merge", "x86-64", "x86-64-v3").succeeded("0 builds", "2 there already")
    assert files() == before


def test_a_running_job_outlives_a_merge_and_its_build_gets_its_grace(quick):
    quick.op().build("--prefix", "one").succeeded()
    quick.op(plain_source(7)).build("--prefix", "two").succeeded()
    quick.upkeep("merge", "two", "one").succeeded("`demo` is stale", "goes back to the older code")
    commands = [("merge", quick.folder / "one"), ("merge", quick.folder / "two"), ("prune",)]
    script = " && ".join(quick.shell_words(*words, "--torch", quick.tools) for words in commands)
    code = f"""
op = opsbuild.load("demo")
function = ctypes.CDLL(op.library).answer
os.system({script!r}), os.path.exists(op.library), function()
"""
    assert quick.python(code) == (0, True, 42) and quick.answer() == 7


def test_what_is_damaged_is_left_out_and_replaces_nothing(quick):
    quick.ops(a=plain_source(1), b=plain_source(1)).build().succeeded()
    quick.ops(a=plain_source(2), b=plain_source(2)).build("--prefix", "new").succeeded()
    next(quick.folder.glob("new/builds/a-*/lib*")).write_bytes(b"cut")
    quick.upkeep("merge", "new").failed(["a (", "left out", "has 3 bytes"], "build it again")
    assert (quick.answer("a"), quick.answer("b")) == (1, 2)


def test_a_merge_mends_a_damaged_copy(quick):
    quick.op().build().succeeded()
    shutil.copytree(quick.prefix, quick.folder / "good", symlinks=True)
    quick.library().write_bytes(b"cut")
    quick.upkeep("merge", "good").succeeded("published 1 build")
    assert quick.answer() == 42


def test_sources_and_destinations_that_are_refused(quick):
    quick.op().build().succeeded()
    quick.upkeep("merge", "absent").failed("not a prefix that holds ops", "opsbuild build --prefix", 2)
    quick.upkeep("merge", quick.prefix).failed("is merged into", "--prefix", 2)
    quick.write("report.txt", "mine")
    quick.upkeep("merge", quick.prefix, "--prefix", "src").failed("is not a prefix", "of their own", 2)
