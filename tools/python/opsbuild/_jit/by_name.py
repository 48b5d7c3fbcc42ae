"""Lets a program import a module by its name after `load` has returned it, as StyleGAN's does.

With pybind11 2, Python itself kept such a module in sys.modules. This is asked last, so it only answers an import that
would have failed.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _LoadedModules:
    def __init__(self) -> None:
        self.modules: dict[str, ModuleType] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self.modules else None  # type: ignore[arg-type]

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = self.modules[module.__name__]
        print(f"opsbuild: `import {module.__name__}` gets the module that `load` has returned", file=sys.stderr)


_finder = _LoadedModules()


def offer(name: str, module: ModuleType) -> None:
    _finder.modules[name] = module
    if _finder not in sys.meta_path:
        sys.meta_path.append(_finder)
