"""Opening a library, and what that changes in the process. The load test and the loader both do it this way."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.machinery
import importlib.util
import os
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Iterator

from opsbuild._runtime.records import Problem

# Modules with single-phase initialisation, which Python itself puts in sys.modules.
self_registered: set[str] = set()


def mapped_files() -> list[str]:
    with open("/proc/self/maps", "rb") as maps:
        paths = (os.fsdecode(line[line.index(b"/") : -1]) for line in maps if b"/" in line)
        return list(dict.fromkeys(paths))


def is_open(library: str) -> bool:
    try:
        ctypes.CDLL(library, mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def registered_operators() -> set[str]:
    """Qualified names, as "opsbuild::flatten", with no overload."""
    return {name.partition(".")[0] for name in sys.modules["torch"]._C._dispatch_get_all_op_names()}


def is_defined(namespace: str) -> bool:
    """Whether some library has claimed the namespace with TORCH_LIBRARY, which a second one could not survive."""
    try:
        claim = sys.modules["torch"]._C._dispatch_library("DEF", namespace, "", __file__, 0)
    except RuntimeError:
        return True
    del claim
    return False


@contextlib.contextmanager
def floating_point_mode_kept() -> Iterator[None]:
    """A library that was linked with -ffast-math turns denormal numbers off when it is opened."""
    libm, mode = ctypes.CDLL("libm.so.6"), ctypes.create_string_buffer(64)
    libm.fegetenv(mode)
    try:
        yield
    finally:
        libm.fesetenv(mode)


def share_symbols(library: str) -> None:
    ctypes.CDLL(library, mode=os.RTLD_GLOBAL)


def absent_library(error: Exception) -> str:
    """The dependency that the dynamic loader says it cannot find; empty for any other error."""
    absent = re.match(r"([^ :]+): cannot open shared object file", str(error))
    return absent[1] if absent else ""


def open_library(library: str, op: str, module: str) -> ModuleType | None:
    """NVIDIA's wheels are on no search path, and torch opens only those that it uses itself: of late, not cuRAND."""
    try:
        return _open(library, op, module)
    except (OSError, ImportError) as error:
        packages = Path(sys.modules["torch"].__file__ or "").parent.parent
        places = (folder / absent_library(error) for folder in sorted(packages.glob("nvidia/*/lib")))
        in_wheel = next((str(file) for file in places if file.is_file() and not is_open(str(file))), None)
        # `inspect` opens other people's libraries, whose own loaders would not look there.
        if in_wheel is None or not Path(library).name.startswith("libopsbuild_"):
            raise
    ctypes.CDLL(in_wheel)
    return open_library(library, op, module)


def _open(library: str, op: str, module: str) -> ModuleType | None:
    """Binds every symbol at once. A Python module gets a private name, so that one called `utils` shadows nothing."""
    if not module:
        ctypes.CDLL(library, mode=os.RTLD_NOW)
        return None
    # The packages above it exist so that its classes can be pickled.
    package = "opsbuild"
    for part in ("_ops", *op.split(".")):
        package += f".{part}"
        sys.modules.setdefault(package, ModuleType(package))
    name = f"{package}.{module}"
    loader = importlib.machinery.ExtensionFileLoader(name, library)
    loaded = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, loader, origin=library))
    if name in sys.modules:
        self_registered.add(name)
    loader.exec_module(loaded)
    loaded.__file__ = library
    sys.modules[name] = loaded
    return loaded


def noexec_problem(library: str) -> Problem | None:
    if not os.statvfs(library).f_flag & os.ST_NOEXEC:
        return None
    mount = os.path.realpath(library)
    while not os.path.ismount(mount):
        mount = os.path.dirname(mount)
    return Problem(
        f"its library is on {mount}, which is mounted noexec",
        "move the prefix to another file system, or remount that one with `exec`",
        "noexec-mount",
    )
