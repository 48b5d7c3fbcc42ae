"""Failure kinds of caches, concurrency, file systems and resources. Each test is named after its kind."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from workshop import plain_source, wait_for


def is_running(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().rpartition(")")[2].split()[0] != "Z"


def start_stuck_build(shop, deafness=":"):
    """Returns the build, and the process id of a compiler that never finishes."""
    note = shop.folder / "compiler.pid"
    build = shop.start_build(env=shop.compiler(f"{deafness}; echo $$ > {note}; exec sleep 600"))
    wait_for(lambda: note.exists() and note.read_text(), "the compile")
    return build, int(note.read_text())


def test_rank_race(shop):
    def race():
        builds = [shop.start_build(env=counting) for _ in range(8)]
        seen = []
        for _ in range(8):
            try:
                seen.append(shop.answer())
            except ImportError as error:
                seen.append(error.status)
        return seen, [(build.communicate()[1], build.returncode) for build in builds]

    counting = shop.op().compiler(f"echo >> {shop.folder}/compiles")
    seen, builds = race()
    assert set(seen) <= {"missing", 42} and all(status == 0 for _, status in builds), builds
    assert (shop.folder / "compiles").read_text() == "\n"

    shop.run("remove", "demo").succeeded()
    shop.write("demo.cpp", "#error the real cause")
    seen, builds = race()
    assert set(seen) <= {"missing", "failed"} and all(
        status == 1 and "the real cause" in said for said, status in builds
    )
    refusal = shop.refusal()
    assert refusal.status == shop.row()["status"] == "failed"
    assert "the real cause" in refusal.cause and "/logs/demo-" in refusal.fix


def test_stale_lock(built):
    built.write("demo.cpp", plain_source(7))
    build, compiler = start_stuck_build(built)
    assert built.answer() == 42  # loading takes no lock
    built.run("prune", "--older-than", "0").succeeded()
    build.kill()
    build.communicate()
    wait_for(lambda: not is_running(compiler), "the compiler's end")
    assert "waiting" not in built.build().succeeded().stderr
    assert built.answer() == 7
    assert not list((built.folder / "cache/opsbuild").glob("opsbuild-*"))


def test_stale_code(quick):
    header = quick.op('#include "value.h"\n' + plain_source("VALUE")).write("value.h", "#define VALUE 1")
    quick.build().succeeded()
    os.utime(header, (0, 4e9))
    quick.build().succeeded("1 up to date")
    before = header.stat()
    header.write_text("#define VALUE 2")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    row = quick.row()
    assert row["status"] == "stale" and str(header) in row["reason"] and "opsbuild build demo" in row["fix"]
    quick.build().succeeded("1 built")
    assert quick.answer() == 2


def test_stale_code_does_not_come_from_a_spoiled_object(quick):
    quick.op().build().succeeded()
    (kept,) = (quick.folder / "cache/opsbuild/objects").glob("*.o")
    kept.write_bytes(kept.read_bytes().replace(b"\xb8\x2a", b"\xb8\x2b"))
    quick.build("--prefix", "second").succeeded("compiled demo.cpp")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda whole: b"", "has 0 bytes"),
        (lambda whole: whole[: len(whole) // 2], "were published"),
        (lambda whole: whole[:4100] + bytes([whole[4100] ^ 1]) + whole[4101:], "checksum"),
    ],
    ids=["empty", "half", "one byte"],
)
def test_truncated_library(shop, spoil, cause):
    library = shop.op().build().succeeded() and shop.library()
    library.write_bytes(spoil(library.read_bytes()))
    shop.expect_refused("damaged", cause, "opsbuild build demo")
    shop.build().succeeded("1 built")
    assert shop.answer() == 42 and shop.library() == library


def test_cache_unwritable(shop):
    shop.op()
    for value, home in enumerate([None, shop.manifest]):
        homeless = {"HOME": home, "XDG_CACHE_HOME": None, "TMPDIR": shop.folder}
        shop.write("demo.cpp", plain_source(value))
        shop.build(env=homeless).succeeded()
        assert shop.answer(env=homeless) == value
    read_only = shop.private_mounts(f"mount --bind -o ro {shop.prefix} {shop.prefix}")
    shop.write("demo.cpp", "#error never compiled")
    shop.build(before=read_only).failed([str(shop.prefix), "Read-only"], "--prefix")
    shop.run("verify", before=read_only).succeeded()


def test_noexec_mount(shop):
    place = shop.op().folder / "noexec"
    place.mkdir()
    mounted = shop.private_mounts(f"mount -t tmpfs -o noexec none {place}")
    shop.build("--build-dir", place, env={"TMPDIR": place}, before=mounted).succeeded()
    shop.build("--prefix", place / "prefix", before=mounted).failed([f"is on {place}", "noexec"], "--prefix")
    copied = shop.private_mounts(f"mount -t tmpfs -o noexec none {place}; cp -a {shop.prefix} {place}")
    env = {"OPSBUILD_PREFIX": place / "prefix"}
    row = shop.row(env=env, before=copied)
    assert row["status"] == "mismatch" and f"{place}, which is mounted noexec" in row["reason"]
    python = shutil.which("python3", path=f"{shop.environment['VIRTUAL_ENV']}/bin")
    shop.execute([*copied, python, "-c", "import opsbuild; opsbuild.load('demo')"], env).said(row["reason"])
    shop.run("inspect", place / "prefix/lib/libopsbuild_demo.so.1", before=copied).failed(
        [str(place), "noexec"], "remount"
    )


def test_out_of_memory(shop):
    shop.op().build("--jobs", "8", env=shop.compiler("kill -KILL $$")).failed("memory", "--jobs 4")
    shop.op("#include <regex>").build(env=shop.compiler("ulimit -v 100000")).failed("out of memory", "ulimit -v")


@pytest.mark.parametrize("limit", ["echo 100000 100000 > cpu.max", "echo 1000000000 > memory.max"])
def test_out_of_memory_is_prevented_by_following_the_containers_limits(shop, limit):
    container = shop.private_mounts(f"mount -t tmpfs none /sys/fs/cgroup; (cd /sys/fs/cgroup; {limit})")
    shop.op("#error").build(before=container).said("with 1 job\n")
    shop.build(before=container, env={"MAX_JOBS": "3"}).said("with 3 jobs\n")


def test_disk_full(built):
    small = built.folder / "small"
    small.mkdir()
    mount = f"mount -t tmpfs -o size=1m none {small}"
    built.write("demo.cpp", "char big[4 << 20] = {1};\n" + plain_source(7))
    full_of_objects = built.build("--build-dir", small, before=built.private_mounts(mount))
    full_of_objects.failed([str(small), "No space left"], "--build-dir")
    full_from_the_start = built.private_mounts(f"{mount}; cat /dev/zero > {small}/filler 2>&- || :")
    built.build("--build-dir", small, before=full_from_the_start).failed([str(small), "No space left"], "--build-dir")
    assert built.answer() == 42
    built.build(env={"TMPDIR": small}, before=full_from_the_start).succeeded()  # the compilers do not use TMPDIR


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_every_child_even_a_deaf_one(built, number):
    built.write("demo.cpp", plain_source(7))
    build, compiler = start_stuck_build(built, "trap '' INT TERM HUP")
    build.send_signal(number)
    assert "interrupted" in build.communicate()[1] and build.returncode == -number
    assert not is_running(compiler)
    assert built.answer() == 42 and not list((built.prefix / "staging").iterdir())


def test_a_compiler_that_hangs_in_a_probe_is_given_up_on(shop):
    env = {"CXX": shop.script("c++", "exec sleep 600"), "OPSBUILD_PROBE_TIMEOUT": "2"}
    shop.op().build("demo", env=env).failed("did not finish within 2 s", ["OPSBUILD_PROBE_TIMEOUT", "CXX="])
