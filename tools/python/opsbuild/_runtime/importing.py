"""Answers `import package._C` with the op whose manifest says `module = "package._C"`."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import ModuleType

from opsbuild import load
from opsbuild._runtime import records
from opsbuild._runtime.environment import searched_prefixes


class _OpLoader:
    def __init__(self, op: str) -> None:
        self._op = op

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        loaded = load(self._op)
        if isinstance(loaded, ModuleType):
            return loaded
        # It has registered its operators by now. It may define a module too, as torch's own examples do.
        if not hasattr(ctypes.CDLL(loaded.library), "PyInit_" + spec.name.rpartition(".")[2]):
            return ModuleType(spec.name)
        loader = ExtensionFileLoader(spec.name, loaded.library)
        module = importlib.util.module_from_spec(ModuleSpec(spec.name, loader, origin=loaded.library))
        loader.exec_module(module)
        return module

    def exec_module(self, module: ModuleType) -> None:
        """It has run already."""


@functools.lru_cache(maxsize=None)
def _ops_by_import_name(*prefixes: str) -> dict[str, str]:
    named = [record for record in records.every_record(list(prefixes)) if "import_name" in record]
    return {record["import_name"]: record["name"] for record in reversed(named)}


def spec_of_op(name: str) -> ModuleSpec | None:
    op = _ops_by_import_name(*searched_prefixes()).get(name)
    return ModuleSpec(name, _OpLoader(op)) if op else None  # type: ignore[arg-type]
