"""A report does not repeat the test of a tool that a build has made, and still notices what has changed since."""

import shutil

import pytest

pytestmark = pytest.mark.own_proofs


@pytest.fixture
def proved(quick):
    """A workshop whose assembler is a copy that a test can break, and whose compiler has passed its test."""
    (quick.folder / "bin").mkdir()
    shutil.copy(shutil.which("as"), quick.folder / "bin")
    (quick.folder / "headers").mkdir()
    quick.environment["PATH"] = f"{quick.folder}/bin:{quick.environment['PATH']}"
    quick.environment.update(CPATH=f"{quick.folder}/headers", CXX="g++", LD_LIBRARY_PATH=f"{quick.folder}/loaded")
    quick.environment.update(CXXFLAGS=f"-I{quick.folder}/later", LDFLAGS=f"-L{quick.folder}/linked")
    quick.op().build().succeeded()
    return quick


def compiler_problem(shop, **options):
    return shop.report(**options)["machine"]["compiler"]["reason"]


def test_a_report_uses_the_proof_and_writes_nothing(proved):
    files = {path: path.stat().st_mtime_ns for path in proved.folder.rglob("*")}
    # No compiler can write its output under this limit, which leaves room for the test's source.
    no_room = ["sh", "-c", 'ulimit -f 2; exec "$@"', "sh"]
    assert compiler_problem(proved, before=no_room) is None
    assert {path: path.stat().st_mtime_ns for path in proved.folder.rglob("*")} == files
    assert compiler_problem(proved, before=no_room, env={"XDG_CACHE_HOME": proved.folder / "empty"})
    assert not (proved.folder / "empty").exists()


@pytest.mark.parametrize(
    "damage",
    [
        "cp -p ../bin/as old; dd if=/dev/zero of=../bin/as bs=1k seek=1 count=300 conv=notrunc; touch -r old ../bin/as",
        "printf '#!/bin/sh\\nexit 1' > ../bin/ld; chmod +x ../bin/ld",
        "echo '#error hidden' > ../headers/cstdint",
        "mkdir ../later; echo '#error hidden' > ../later/features.h",
        "mkdir ../linked; echo junk > ../linked/libstdc++.so",
    ],
)
def test_a_broken_tool_is_noticed(proved, damage):
    proved.shell(damage)
    assert "cannot build a small library" in compiler_problem(proved)


def test_a_compiler_that_cannot_start_is_quoted(proved):
    proved.shell("mkdir ../loaded; echo junk > ../loaded/libmpfr.so.6")
    assert "loaded/libmpfr.so.6: file too short" in compiler_problem(proved)
