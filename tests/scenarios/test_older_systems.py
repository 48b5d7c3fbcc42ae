"""Builds for different C and C++ libraries are variants, and `prune` leaves jobs their libraries."""

import json
import os
import time
import zipfile

import pytest
from workshop import plain_source

SOURCE = f"""#include <cstdio>
#include <cstdlib>
#include <filesystem>
void use() {{
  puts("");
#ifdef LATER_GLIBC
  arc4random();
#elif defined(LATER_LIBSTDCXX)
  std::filesystem::current_path();
#endif
}}
{plain_source()}"""


def needs(prefix, key):
    return sorted(json.loads(file.read_text())["needs"][key] for file in prefix.glob("records/demo/*.json"))


@pytest.mark.parametrize(("macro", "key"), [("LATER_GLIBC", "glibc"), ("LATER_LIBSTDCXX", "glibcxx")])
def test_a_build_or_a_merge_keeps_what_older_systems_can_load(quick, macro, key):
    later = {"CXXFLAGS": f"-D{macro}"}
    quick.op(SOURCE).build().succeeded()
    quick.build("--prefix", "new", env=later).succeeded()
    both = sorted(needs(quick.prefix, key) + needs(quick.folder / "new", key))
    assert both[0] != both[1]
    for name, sources in (("one", [quick.prefix, "new"]), ("other", ["new", quick.prefix])):
        quick.upkeep("merge", *sources, "--prefix", name).succeeded("published 2 builds")
        quick.upkeep("merge", *sources, "--prefix", name).succeeded("published 0 builds")
        assert needs(quick.folder / name, key) == both
    quick.build(env=later).succeeded("1 built")
    assert needs(quick.prefix, key) == both


def test_a_job_takes_the_variant_that_its_glibc_has(quick):
    quick.op(SOURCE).build().succeeded()
    older = quick.library()
    quick.build(env={"CXXFLAGS": "-DLATER_GLIBC"}).succeeded()
    assert quick.python("opsbuild.load('demo').library") == str(quick.library()) != str(older)
    for file in quick.prefix.glob("records/demo/*.json"):
        file.write_text(file.read_text().replace('"glibc": "2.36"', '"glibc": "2.99"'))
    assert quick.python("opsbuild.load('demo').library") == str(older)


def test_an_edit_that_needs_a_later_glibc_leaves_no_variant_behind(quick):
    quick.op(SOURCE).build().succeeded()
    assert "older code" not in quick.op("#define LATER_GLIBC\n" + SOURCE).build().succeeded().stderr
    assert needs(quick.prefix, "glibc") == ["2.36"]


def test_merging_such_an_edit_leaves_a_prefix_that_is_ready_and_can_be_packed(built):
    built.write("demo.cpp", "#define LATER_GLIBC\n" + SOURCE)
    built.build("--prefix", "new").succeeded()
    assert "older code" not in built.run("merge", "new").succeeded("published 1 build").stderr
    assert built.row()["status"] == "ready"
    wheel = zipfile.ZipFile(built.run("pack", "-o", "wheels").succeeded().stdout.strip())
    assert sum("/records/" in name for name in wheel.namelist()) == 1


def replaced_long_ago(quick):
    quick.op().build().succeeded()
    library = quick.library()
    quick.op(plain_source(7)).build().succeeded()
    os.utime(library.parent, (time.time() - 30 * 86400,) * 2)
    return library


def test_prune_leaves_a_library_that_a_job_has_mapped(quick):
    library = replaced_long_ago(quick)
    job = f"ctypes.CDLL({str(library)!r}) and os.system({quick.shell_words('prune', '--prefix', quick.prefix)!r})"
    assert quick.python(job) == 0 and library.exists()
    quick.upkeep("prune").succeeded("deleted 1 build")


def test_prune_leaves_what_a_job_on_another_machine_may_have_mapped(quick, faults):
    library = replaced_long_ago(quick)
    on_nfs = {**faults, "FAULT_ON_NFS": "1"}
    quick.upkeep("prune", env=on_nfs).succeeded("deleted 0 builds", "kept 1 old build", "--older-than")
    assert library.exists()
    quick.upkeep("prune", "--older-than", "14", env=on_nfs).succeeded("deleted 1 build")
