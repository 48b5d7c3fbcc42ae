"""Runs the Python file that a manifest names with `on_load`, once its op's library is open."""

from __future__ import annotations

import importlib
import sys
import traceback
from types import ModuleType
from typing import Sequence

from opsbuild import OpUnavailable
from opsbuild._runtime.records import Record, on_load_path


def run_on_load(prefix: str, record: Record, operators: Sequence[str]) -> None:
    """Runs it once in a process. Its module stays in `sys.modules`, since a `torch.library.Library` must stay alive."""
    if "on_load" not in record:
        _run_default_of_release_0_1(operators)
        return
    name, path = f"opsbuild._on_load_{record['build']}", on_load_path(prefix, record)
    if name in sys.modules:
        return
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    try:
        with open(path, "rb") as file:  # an import would write a .pyc into the prefix
            exec(compile(file.read(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        place = f" at line {lines[-1]}" if lines else ""
        cause = f"its on_load file raised {type(error).__name__}{place}: {error}"
        fix = "install what that file needs, or mend it and build the op again"
        raise OpUnavailable(record["name"], "mismatch", cause, fix) from error


def _run_default_of_release_0_1(operators: Sequence[str]) -> None:
    """That release had no `on_load`, and did this for any op. Its prefixes and manifests still depend on it."""
    if any(operator.startswith("opsbuild::") for operator in operators):
        importlib.import_module("opsbuild.tracing").register_loaded_operators()
