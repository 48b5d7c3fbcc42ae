"""Shows a stand-in for nvcc and ninja to a package that looks for them before it loads an op which is built already.

Only the packages that records name in `jit_package` see one, and only for a tool that the machine lacks. No variable is
changed, so all other code, and every child process, still learns the truth.
"""

from __future__ import annotations

import functools
import os
import shlex
import shutil
from types import ModuleType
from typing import Any

from opsbuild import _serving
from opsbuild._runtime import records
from opsbuild._runtime.environment import searched_prefixes
from opsbuild._serving.callers import before_each_program, calling_package

_HOME = os.path.join(os.path.dirname(os.path.abspath(__file__)), "toolkit")
_which = shutil.which


@functools.lru_cache(maxsize=None)
def _served_packages() -> dict[str, str]:
    """Each with the version of the nvcc that has built its ops, which is empty if they have no CUDA code."""
    if _which("nvcc") and _which("ninja"):
        return {}
    served = [record for record in records.every_record(searched_prefixes()) if "jit_package" in record]
    return {r["jit_package"]: r["needs"]["cuda"] for r in sorted(served, key=lambda record: record["needs"]["cuda"])}


def _stand_in(tool: Any) -> str | None:
    if tool not in ("nvcc", "ninja") or _serving.was_told():
        return None
    cuda = _served_packages().get(calling_package())
    return f"{_HOME}/bin/{tool}" if cuda or (cuda is not None and tool == "ninja") else None


def _start_stand_in(words: list[str], options: dict[str, Any]) -> None:
    tool = os.path.basename(words[0])
    stand_in = _stand_in(tool)
    if stand_in and (words[0] == stand_in or not _which(words[0])):
        words[:1] = ["/bin/sh", shlex.quote(stand_in) if options.get("shell") else stand_in]
        options["env"] = {"OPSBUILD_BUILT_WITH_CUDA": _served_packages()[calling_package()]}


def patch_lookups(_torch: ModuleType) -> None:
    if not _served_packages():
        return

    @functools.wraps(_which)
    def which(cmd: Any, *args: Any, **kwargs: Any) -> Any:
        return _which(cmd, *args, **kwargs) or _stand_in(cmd)

    shutil.which = which
    before_each_program(_start_stand_in)


class _WithStandInHome(ModuleType):
    @property
    def CUDA_HOME(self) -> Any:
        home = vars(self)["CUDA_HOME"]
        return _HOME if not os.path.isfile(f"{home}/bin/nvcc") and _stand_in("nvcc") else home

    @CUDA_HOME.setter
    def CUDA_HOME(self, home: Any) -> None:
        vars(self)["CUDA_HOME"] = home


def patch_cuda_home(cpp_extension: ModuleType) -> None:
    if any(_served_packages().values()):
        cpp_extension.__class__ = _WithStandInHome
