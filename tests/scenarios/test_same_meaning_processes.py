"""`opsbuild run` starts a command as a shell would, and leaves no process that the command did not mean to leave."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from same_meaning import BUILD_IN_PLACE, Extensions, probe
from workshop import wait_for


def processes_in(folder):
    """The command lines, by process id, of those that work in this test's folder or were told of it."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = (process / "cmdline").read_bytes()
            clues = words + (process / "environ").read_bytes() + os.fsencode(os.readlink(process / "cwd")) + b"/"
            if os.fsencode(f"{folder}/") in clues:
                found[int(process.name)] = words.replace(b"\0", b" ").decode(errors="replace")
    return found


@pytest.fixture
def start_run(shop):
    """Starts `opsbuild run`, with a TMPDIR of its own. What a failed test leaves running is ended afterwards."""
    (shop.folder / "tmp").mkdir()

    def start(*command, env=None):
        variables = shop.variables({**shop.with_ninja(), "TMPDIR": shop.folder / "tmp", **(env or {})})
        with open(shop.folder / "output", "w") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            argv = [shop.command, "run", "--no-cuda", "--", *command]
            return subprocess.Popen(argv, env=variables, cwd=shop.folder, start_new_session=True, **streams)

    yield start
    for left in processes_in(shop.folder):
        with contextlib.suppress(ProcessLookupError):
            os.kill(left, signal.SIGKILL)


def expect_nothing_left(shop):
    def what_is_left():
        return [*processes_in(shop.folder).values(), *(shop.folder / "tmp").glob("opsbuild*")]

    with contextlib.suppress(AssertionError):
        wait_for(lambda: not what_is_left(), "the end of the run")
    assert what_is_left() == []


def test_a_script_needs_no_first_line(shop):
    shop.write(shop.folder / "bin/build.sh", 'echo "$# $1"; exit 3\n').chmod(0o755)
    env = {"PATH": f"{shop.folder}/bin{os.pathsep}{os.environ['PATH']}"}
    for program in ("./bin/build.sh", "build.sh"):
        result = shop.run("run", "--no-cuda", "--", program, "two words", env=env)
        assert (result.status, result.stdout) == (3, "1 two words\n"), result.stderr


FAMILY = """
sh -c 'sleep 600 & touch grandchild; wait' &
sh -c 'trap "" TERM HUP; touch deaf; sleep 600' &
setsid sh -c 'touch in-another-session; sleep 600' &
(sh -c 'touch orphan; sleep 600' &)
wait
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["SIGKILL", "SIGTERM"])
def test_all_below_a_killed_run_dies(shop, start_run, number):
    run = start_run("sh", "-c", FAMILY)
    for name in ("grandchild", "deaf", "in-another-session", "orphan"):
        wait_for((shop.folder / name).exists, f"the start of `{name}`")
    assert {folder.stat().st_mode & 0o777 for folder in (shop.folder / "tmp").glob("opsbuild*")} == {0o700}
    run.send_signal(number)
    run.wait()
    expect_nothing_left(shop)


LOAD = (sys.executable, "-c", "from torch.utils.cpp_extension import load; load('demo', ['demo.cpp'])")


@pytest.mark.parametrize(
    ("build", "number"),
    [(LOAD, signal.SIGTERM), (BUILD_IN_PLACE, signal.SIGTERM), (LOAD, signal.SIGKILL)],
    ids=["call-SIGTERM", "setup-SIGTERM", "call-SIGKILL"],
)
def test_a_signal_during_a_build_leaves_no_compiler(shop, start_run, build, number):
    shop.write(shop.folder / "demo.cpp", probe(is_module=True))
    Extensions(shop, shop.folder, {"demo": {"sources": ["demo.cpp"]}})
    run = start_run(*build, env=shop.compiler(f"touch {shop.folder}/compiling; sleep 600"))
    wait_for((shop.folder / "compiling").exists, "the compile")
    run.send_signal(number)
    assert run.wait(120) == -number
    expect_nothing_left(shop)
    assert "no extension build was seen" not in (shop.folder / "output").read_text()


def test_what_a_command_leaves_in_the_background_lives_on(shop, start_run):
    os.mkfifo(shop.folder / "go")
    run = start_run("sh", "-c", "sh -c 'read word < go; touch survived' &")
    assert run.wait(120) == 0

    def run_has_gone():
        return all("survived" in words and "opsbuild" not in words for words in processes_in(shop.folder).values())

    wait_for(run_has_gone, "the end of run's own processes")
    assert processes_in(shop.folder)
    (shop.folder / "go").write_text("now\n")
    wait_for((shop.folder / "survived").exists, "the background job's end")
