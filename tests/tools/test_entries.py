"""Recording and serving, through the contract that every adapter uses."""

import json
import subprocess
import sys

import pytest
import toy
from toy import printing


@pytest.fixture(autouse=True)
def package(shop):
    return toy.install(shop)


def test_a_recorded_library_is_served_with_no_compiler(shop, new_shop, tmp_path):
    shop.record(*printing("answer(ANSWER)")).succeeded("opsbuild: recorded 1 entry of `toy.libraries`")
    node = new_shop(tmp_path / "elsewhere").moved_from(shop)
    toy.install(node)
    served = node.on_node(*printing("answer(ANSWER)")).succeeded()
    assert (served.stdout, served.stderr) == ("42\n", "")
    again = shop.record(*printing("answer(ANSWER)")).succeeded("took 1 entry of `toy.libraries` from the prefix")
    assert "no extension build was seen" not in again.stderr
    (entry,) = shop.entries("toy.libraries")
    assert json.loads((entry / "entry.json").read_text())["needs"]["glibc"]


def test_a_miss_is_compiled_or_is_one_error(shop):
    shop.record(*printing("answer(ANSWER)")).succeeded()
    edited = printing("answer(ANSWER.replace('42', '43'))")
    assert shop.job(*edited).succeeded("compiling `toy.libraries` just in time").stdout == "43\n"
    hint = "hint: record it with `opsbuild run -- COMMAND`"
    assert shop.on_node(*edited).said("this machine has no compiler for it", hint).status == 1
    assert shop.job(*edited, env={"OPSBUILD_NO_JIT": "1"}).said("OPSBUILD_NO_JIT forbids", hint).status == 1
    assert len(shop.entries("toy.libraries")) == 1


def test_what_does_not_fit_is_a_miss(shop, package):
    job = printing("text('a')", "text('b', ties={'cpu_features': ['future']})", "text('c', ties={'torch': True})")
    shop.record(*job).succeeded("recorded 3 entries")
    assert shop.job(*job).stdout == "served made;mismatch;served made\n"
    assert shop.job(*job, env=shop.fake_torch("2.99.0")).stdout == "served made;mismatch;mismatch\n"
    package.write_text(package.read_text().replace('"1.0"', '"1.1"'))
    assert shop.job(*job).stdout == "mismatch;mismatch;mismatch\n"


@pytest.mark.parametrize("file", ["entry.json", "files/in/text"])
@pytest.mark.parametrize("harm", ["cut", "changed", "gone"])
def test_a_damaged_entry_is_a_miss_with_a_warning(shop, file, harm):
    job = printing("text('a')")
    shop.record(*job).succeeded()
    path = shop.entries("toy.texts")[0] / file
    content = path.read_bytes()
    path.unlink()
    if harm != "gone":
        path.write_bytes(content[:-2] if harm == "cut" else b"X" + content[1:])
    assert shop.job(*job).succeeded("an entry of `toy.texts` is passed over").stdout == "damaged\n"
    assert shop.job("-W", "error", *job).succeeded().stdout == "damaged\n"
    shop.record(*job).succeeded("recorded 1 entry")
    mended = shop.job(*job)
    assert (mended.stdout, mended.stderr) == ("served made\n", "")


def test_eight_ranks_record_and_are_served_at_once(shop):
    rank = printing("[text(str(n), str(n)) for n in range(5)][-1]", "answer(ANSWER)")
    ranks = [
        "-c",
        "import subprocess, sys\n"
        f"sys.exit(max(p.wait() for p in [subprocess.Popen([sys.executable, *{rank!r}]) for _ in range(8)]))",
    ]
    shop.record(*ranks).succeeded("recorded 5 entries of `toy.texts`")
    assert len(shop.entries("toy.texts")) == 5
    assert shop.on_node(*ranks).succeeded().stdout.count("served 4") == 8


def test_a_killed_recording_loses_nothing(shop):
    shop.record(*printing("text('first')")).succeeded()
    endless = printing("[print(text(str(n), 'x' * 100_000), flush=True) for n in range(10**6)]")
    argv = [shop.command, "run", "--no-cuda", "--", sys.executable, *endless]
    with subprocess.Popen(argv, env=shop.variables(shop.fresh()), stdout=subprocess.PIPE) as recording:
        for _ in range(20):
            recording.stdout.readline()
        recording.kill()
    statuses = printing("text('first')", "sorted({text(str(n))[:6] for n in range(20)})", "text('999999')")
    after = shop.job(*statuses)
    assert (after.stdout, after.stderr) == ("served made;['served'];missing\n", "")


def test_what_cannot_be_recorded_fails_the_run_and_not_the_job(shop):
    shop.prefix.write_text("a file")
    result = shop.record(*printing("text('a')"))
    assert result.failed("`toy.texts` failed to build: it could not be recorded", "--prefix").stdout == "missing\n"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("answer('#include <no_such_header.h>')", "no_such_header.h"),
        ("answer(ANSWER, ['-lno_such_library'])", "no_such_library"),
    ],
)
def test_a_failed_compile_gets_a_hint(shop, call, cause):
    shop.record(*printing(call)).failed(["`toy.libraries` failed to build", cause], "install")


@pytest.mark.parametrize("change", ["sys.stdout.close()", "sys.stdout = None", "sys.stdout = object()"])
def test_a_job_is_recorded_whatever_it_has_done_with_its_output(shop, change):
    job = f"import os, sys; from toy_tool import *; {change}; text('a'); os._exit(0)"
    shop.record("-c", job).succeeded("recorded 1 entry")


def test_a_job_is_recorded_after_its_folder_was_deleted(shop):
    job = "import os; from toy_tool import *; os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone'); text('a')"
    shop.record("-c", job).succeeded("recorded 1 entry")
