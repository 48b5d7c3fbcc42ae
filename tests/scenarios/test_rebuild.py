"""Every kind of input, when it changes, leads to a new build."""

import pytest
from quick_workshop import CALLER, READER, given
from workshop import plain_source


def test_a_source_whose_compile_follows_output_with_no_line_break(quick):
    launcher = quick.script("launcher", '"$@" && printf "cache miss"')
    quick.op(CALLER, {"given.cpp": given(1)}, sources=["demo.cpp", "given.cpp"])
    for value in (1, 2):
        quick.write("given.cpp", given(value))
        quick.build("-j1", "--launcher", launcher).succeeded("1 built")
        assert quick.answer() == value


def test_an_archive_that_link_flags_name(quick):
    quick.op(CALLER, link_flags=["-L.", "-lgiven"])
    for value in (1, 2):
        quick.execute(["c++", "-c", "-fPIC", quick.write("given.cpp", given(value)), "-o", "given.o"]).succeeded()
        quick.execute(["ar", "rc", "src/libgiven.a", "given.o"]).succeeded()
        quick.build().succeeded()
        assert quick.answer() == value


def test_a_shared_library_with_a_new_version(shop):
    env = {"LD_LIBRARY_PATH": shop.folder / "lib", "LIBRARY_PATH": "lib"}
    shop.op(CALLER, libraries=["libgiven.so"])
    for version in (1, 2):
        name = f"libgiven.so.{version}"
        for old in shop.folder.glob("lib/*"):
            old.unlink()
        shop.shared_object(f"lib/{name}", given(version), f"-Wl,-soname,{name}").with_name("libgiven.so").symlink_to(
            name
        )
        shop.build(env=env).succeeded("1 built")
        assert shop.row(env=env)["status"] == "ready"
    shop.build(env=env).succeeded("1 up to date")
    shop.shared_object("lib/libgiven.so.2", "int other;", "-Wl,-soname,libgiven.so.2")
    shop.build(env=env).failed("given", "sources")


@pytest.mark.parametrize("include", ['"../current/value.h"', "<value.h>"])
def test_a_link_that_is_pointed_elsewhere(quick, include):
    link = quick.folder / "current"
    quick.op(f"#include {include}\n{READER}", cxx_flags=["-isystem", str(link)] if "<" in include else [])
    for value in (1, 2):
        quick.write(f"../v{value}/value.h", f"#define VALUE {value}\n")
        link.unlink(missing_ok=True)
        link.symlink_to(f"v{value}")
        quick.build().succeeded()
        assert quick.answer() == value


def test_a_file_of_flags(quick):
    for value in (1, 2):
        quick.op(READER, {"flags.txt": f"-DVALUE={value}"}, cxx_flags=["@flags.txt"]).build().succeeded()
        assert quick.answer() == value


def test_a_variant_that_keeps_older_code_is_pointed_out(quick):
    quick.op().build("--cpu", "x86-64").succeeded()
    assert "older code" not in quick.build("--cpu", "x86-64-v2").succeeded().stderr
    quick.write("demo.cpp", plain_source(7))
    quick.build("--cpu", "x86-64-v2").succeeded("`demo` keeps older code for other machines", "opsbuild remove demo")
    assert "older code" not in quick.build("--cpu", "x86-64").succeeded().stderr


def test_an_op_that_takes_another_manifests_name_is_pointed_out(built):
    other = built.write("other.toml", built.manifest.read_text().replace("1.2.3", "2.0.0"))
    built.run("build", "--no-cuda", "--manifest", other).succeeded(
        f"replaces the op of that name from {built.manifest}"
    )
