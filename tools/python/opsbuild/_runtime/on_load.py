"""Runs the Python file that a manifest names with `on_load`, once its op's library is open.

The file is imported, and no lock of ours is held meanwhile. Python then runs it once, makes other threads wait for it,
and ends the deadlock that arises if it imports a package which is itself loading an op.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import os
import sys
import traceback
from types import ModuleType
from typing import Any, Sequence

from opsbuild import OpUnavailable
from opsbuild._runtime.records import Record, on_load_path


class _LoaderThatNeverWrites(importlib.machinery.SourceFileLoader):
    def set_data(self, *_args: Any, **_kwargs: Any) -> None:
        """An ordinary import would put a .pyc file into the prefix."""


def run_on_load(prefix: str, record: Record, operators: Sequence[str]) -> None:
    """The library is open by now, so a caller must not answer a failure by opening or compiling another build."""
    if "on_load" not in record:
        # Prefixes and manifests from before the key existed depend on this.
        if any(operator.startswith("opsbuild::") for operator in operators):
            importlib.import_module("opsbuild.tracing").register_loaded_operators()
        return

    # The build's folder becomes a package, whose one module stays alive, as a torch.library.Library must.
    path = on_load_path(prefix, record)
    folder, package = os.path.dirname(path), ModuleType("_opsbuild_" + record["build"].replace(".", "_"))
    package.__path__ = [folder]
    sys.path_importer_cache[folder] = importlib.machinery.FileFinder(folder, (_LoaderThatNeverWrites, [".py"]))
    sys.modules.setdefault(package.__name__, package)
    try:
        __import__(f"{package.__name__}.on_load")  # importlib.import_module would raise at such a deadlock
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        place = f" at line {lines[-1]}" if lines else ""
        cause = f"its on_load file raised {type(error).__name__}{place}: {error}"
        fix = "install what that file needs, or mend it and build the op again"
        raise OpUnavailable(record["name"], "mismatch", cause, fix) from error
