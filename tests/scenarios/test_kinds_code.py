"""Failure kinds of an op's own code and settings. Each test is named after its kind."""

from workshop import plain_source


def test_bad_setting(quick):
    quick.op("#include <cstdlib>", cxx_flags=["-isystem/usr/include"]).build().failed("stdlib.h", "remove -isystem")


def test_removed_api(quick):
    quick.op("#include <TH/TH.h>").build().failed("torch has removed", "ATen")


def test_too_large(quick):
    arrays = "static char a[1 << 30], b[1 << 30], c[1 << 30];\nchar* f(int i) { return i > 1 ? a : i ? b : c; }"
    quick.op(arrays).build().failed("more than 2 GB", "split the op")


def test_sanitizer(quick):
    flags = ["-fsanitize=address"]
    quick.op(cxx_flags=flags, link_flags=flags).build().succeeded("1 built", 'LD_PRELOAD="libasan.so')
    preloaded = {"LD_PRELOAD": quick.execute(["c++", "-print-file-name=libasan.so"]).stdout.strip()}
    assert quick.row()["status"] == "mismatch" and quick.row(env=preloaded)["status"] == "ready"
    quick.op(plain_source(5), cxx_flags=flags, link_flags=flags).build(env=preloaded).succeeded("1 built")


def test_a_sanitized_op_is_checked_and_refused_with_no_runtime(shop):
    check = {"check.py": "import ctypes, opsbuild\nassert ctypes.CDLL(opsbuild.load('demo').library).answer() == 42"}
    shop.op(files=check, check="check.py").build(env={"CXXFLAGS": "-fsanitize=address"}).succeeded("1 built")
    shop.expect_refused("mismatch", "built with a sanitizer", "LD_PRELOAD")
