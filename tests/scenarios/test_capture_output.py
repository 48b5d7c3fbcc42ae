"""`opsbuild capture` loses neither the job's work nor the user's files. A stand-in takes the place of torch."""

import os
import signal
import stat
import subprocess
import sys

import pytest
from workshop import wait_for

STAND_IN = "def load(name, sources): pass\ndef load_inline(name, cpp_sources): pass\n"
JOB = """
import pathlib, signal, sys, time
from torch.utils.cpp_extension import load_inline
load_inline(sys.argv[1], sys.argv[2])
received = []
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda number, _: received.append(number))
pathlib.Path("training").touch()
while len(sys.argv) > 3 and not received:
    time.sleep(0.01)
time.sleep(0.6 * bool(received))
pathlib.Path("checkpoint").write_text(str(received))
"""


@pytest.fixture
def job(shop):
    """Returns the command's words for a job that loads one op."""
    shop.write("torch/__init__.py", "")
    shop.write("torch/utils/cpp_extension.py", STAND_IN)
    script = shop.write("job.py", JOB)
    return lambda output, *arguments: ["capture", "-o", output, "--", sys.executable, script, *arguments]


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_job_once_and_the_capture_is_written(shop, job, send, number):
    argv = [shop.command, *job("ops.toml", "k", "int a;", "wait")]
    process = subprocess.Popen(argv, env=shop.variables(), cwd=shop.folder, start_new_session=True)
    wait_for((shop.folder / "training").exists, "the job's start")
    send(process.pid, number)
    assert process.wait(60) == (0 if number == signal.SIGUSR1 else -number)
    assert (shop.folder / "checkpoint").read_text() == str([int(number)])
    assert "[op.k]" in (shop.folder / "ops.toml").read_text() and not list(shop.folder.glob("opsbuild-*"))


def test_what_is_no_regular_file_is_refused(shop, job):
    os.mkfifo(shop.folder / "pipe")
    for name, target in {"null": "/dev/null", "stdout": "/proc/self/fd/1"}.items():
        (shop.folder / name).symlink_to(target)
    for name in ("pipe", "null", "stdout"):
        shop.run(*job(name, "k", "int a;")).failed("not a regular file", "-o ops.toml", 2)
    assert stat.S_ISFIFO((shop.folder / "pipe").stat().st_mode) and (shop.folder / "null").is_symlink()


def test_a_link_is_followed_and_dropped_ops_are_named(shop, job):
    shop.run(*job("kept/ops.toml", "first", "int a;")).succeeded()
    (shop.folder / "link.toml").symlink_to("kept/ops.toml")
    shop.run(*job("link.toml", "second", "int b;")).succeeded("no longer has `first`")
    assert (shop.folder / "link.toml").is_symlink()
    for name in ("link.toml", "kept/ops.toml"):
        assert "# second" in shop.run("build", "--no-cuda", "--dry-run", "--manifest", name).succeeded().stdout


def test_a_kept_source_replaces_only_an_unedited_one_of_ours(shop, job):
    theirs = shop.write(shop.folder / "ops_sources/k/main.cpp", "mine")
    ours = shop.folder / "ops_sources/k-2/main.cpp"
    for text in ("int a;", "int b;"):
        shop.run(*job("ops.toml", "k", text)).succeeded()
        assert text in ours.read_text() and '"ops_sources/k-2/main.cpp"]' in (shop.folder / "ops.toml").read_text()
    ours.write_text("edited")
    shop.run(*job("ops.toml", "k", "int c;")).succeeded()
    assert (theirs.read_text(), ours.read_text()) == ("mine", "edited")


def test_an_edited_manifest_is_kept(shop, job):
    manifest = shop.folder / "ops.toml"
    for _ in range(2):
        assert "warning" not in shop.run(*job("ops.toml", "k", "int a;")).succeeded().stderr
    manifest.write_text(edited := manifest.read_text() + 'check = "mine.py"\n')
    shop.run(*job("ops.toml", "k", "int a;")).succeeded("may have been edited")
    assert [file.read_text() for file in shop.folder.glob("ops.toml.*.old")] == [edited]


def test_ctrl_c_reaches_a_command_that_has_left_the_process_group(shop, job):
    words = job("ops.toml", "k", "int a;", "wait")
    argv = [shop.command, *words[:4], "timeout", "100", *words[4:]]
    process = subprocess.Popen(argv, env=shop.variables(), cwd=shop.folder, start_new_session=True)
    wait_for((shop.folder / "training").exists, "the job's start")
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == -signal.SIGINT and (shop.folder / "checkpoint").exists()


AS_TYPED = ["[0.9,0.95]", "[64]", "[]", "[INST] hi, there [/INST]", "", "{}", "%%", "++", "--", "-v", "build", "'a b'"]


@pytest.mark.parametrize("start", [["run", "--no-cuda", "--"], ["capture", "-o", "[x].toml", "--"]], ids=lambda s: s[0])
def test_the_command_gets_its_arguments_as_they_were_typed(shop, start):
    assert shop.run(*start, "printf", "%s\n", *AS_TYPED).stdout.splitlines() == AS_TYPED
    assert shop.run(*start[:-1], "printf", "%s\n", *AS_TYPED[:7]).stdout.splitlines() == AS_TYPED[:7]


def test_a_prefix_may_have_brackets_in_its_name(built):
    built.prefix.rename(built.folder / "[a,b]")
    built.run("merge", "[a,b]", "--prefix", "[c]").succeeded("published 1 build")
    assert (built.folder / "[c]/records/demo").is_dir()
