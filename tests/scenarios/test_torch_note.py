"""The note in which a library that `run` has built names its torch."""

import json
import re
import subprocess

import torch
from projects import Project


def note_in(library):
    """As binutils reads it."""
    dumped = subprocess.check_output(["readelf", "-W", "-p", ".note.opsbuild.torch", library], text=True)
    return json.loads(re.search(r"\{.*\}", dumped)[0])


def test_the_note_survives_strip_and_is_all_that_changes(shop):
    project = Project(shop)
    plain = ["env", "-C", project.folder, "python", "setup.py", "-q", "build", "--build-lib", "plain"]
    project.elsewhere().succeeded()
    (library,) = project.folder.glob("out/demo/*.so")
    # With a ninja that does nothing, setuptools alone links the same object again.
    shop.script("bin/ninja", "")
    path = f"{shop.folder}/bin:{shop.with_ninja()['PATH']}"
    shop.execute(plain, {"PATH": path, "OPSBUILD_DISABLE": "1"}).succeeded()
    (without,) = project.folder.glob("plain/demo/*.so")
    header_bytes = 64
    assert library.read_bytes()[header_bytes:].startswith(without.read_bytes()[header_bytes:])
    assert library.stat().st_mode == without.stat().st_mode

    note = note_in(library)
    assert (note["version"], note["cuda"], note["cxx11_abi"]) == (torch.__version__, torch.version.cuda, True)
    assert note["build_id"] in subprocess.check_output(
        ["readelf", "-n", torch.__path__[0] + "/lib/libtorch_cpu.so"], text=True
    )
    assert shop.execute(["strip", "--strip-all", library]).succeeded().stderr == ""
    assert note_in(library) == note and project.answer(folder=project.folder / "out") == 42
