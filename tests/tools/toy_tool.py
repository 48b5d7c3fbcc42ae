"""A stand-in for a tool that compiles at run time, with its adapter. It lets the entries be tested by themselves."""

import ctypes
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from opsbuild._runtime.records import Problem
from opsbuild._tools.contract import Entry, Ties, Tool

__version__ = "1.0"
TOOL = Tool("toy", "toy_tool/__init__.py", ["1.0"])


def text(key, made="made", objection=None, **options):
    """What the prefix has for the key. Otherwise it is `made`, which takes no compiler."""
    found = TOOL.find("toy.texts", key, objection and (lambda entry: objection(entry) and Problem("old", "renew")))
    if isinstance(found, Entry):
        return "served " + found.read("in/text").decode()
    TOOL.record("toy.texts", key, {"in/text": made.encode()}, Ties(**options.pop("ties", {})), **options)
    return found.status


def answer(source, flags=()):
    """Compiles the C source, and calls its `answer`."""
    found = TOOL.find("toy.libraries", source + repr(flags))
    if isinstance(found, Entry):
        return ctypes.CDLL(found.path("toy.so")).answer()
    with tempfile.TemporaryDirectory() as folder, TOOL.compiling(found, bool(shutil.which("gcc"))):
        Path(folder, "toy.c").write_text(source)
        command = ["gcc", "toy.c", "-shared", "-fPIC", "-o", "toy.so", *flags]
        if subprocess.run(command, cwd=folder).returncode != 0:
            TOOL.explain("toy.libraries", command, folder)
            raise SystemExit("the toy's compile has failed")
        TOOL.record("toy.libraries", source + repr(flags), {"toy.so": Path(folder, "toy.so").read_bytes()}, Ties())
        return ctypes.CDLL(os.path.join(folder, "toy.so")).answer()
