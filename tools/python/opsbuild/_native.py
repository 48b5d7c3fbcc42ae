"""Opening a library, and what that changes in the process. The load test and the loader both do it this way."""

from __future__ import annotations

import ctypes
import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType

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


def share_symbols(library: str) -> None:
    ctypes.CDLL(library, mode=os.RTLD_GLOBAL)


def open_library(library: str, op: str, module: str) -> ModuleType | None:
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
