"""Has DeepSpeed's launcher pass opsbuild's variables to the other nodes, where it would pass only a few of its own.

Tested with DeepSpeed 0.20.4. Every runner, from pdsh to Slurm, takes what it passes from its `exports`. A line of
.deepspeed_env is added to those later, and so still wins.
"""

from __future__ import annotations

import functools
import os
import shlex
import sys
from typing import Any

from opsbuild._runtime.environment import named_prefixes, variable

# These name folders that are private to a command on this machine.
_LOCAL = ("OPSBUILD_RUN", "OPSBUILD_FRONT", "OPSBUILD_CAPTURE")


def _variables() -> dict[str, str]:
    names = (name for name in os.environ if name.startswith("OPSBUILD_") and not name.startswith(_LOCAL))
    values = {name: variable(name) for name in names if variable(name)}
    # A rank may start in another folder, or with another HOME. But a prefix's path cannot hold a colon.
    if named_prefixes() and not any(":" in prefix for prefix in named_prefixes()):
        values["OPSBUILD_PREFIX"] = ":".join(named_prefixes())
    return values


def _add_exports(runner: Any) -> None:
    """The quotes of `add_export` would let a shell expand `$`, and would reach the job where there is no shell."""
    for name, value in _variables().items():
        if runner.name == "pdsh":
            runner.exports[name] = shlex.quote(value).replace("%", "%%")
        elif runner.name != "slurm" or "," not in value:  # srun splits at commas, and passes every variable anyway
            runner.exports[name] = value


def patch_runners(module: Any) -> None:
    base = getattr(module, "MultiNodeRunner", None)
    if base is None:
        return
    original = base.__init__

    @functools.wraps(original)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if hasattr(self, "exports") and hasattr(self, "name"):
            _add_exports(self)
        elif _variables():
            sys.stderr.write("opsbuild: this launcher passes on OPSBUILD_* only if they are lines of .deepspeed_env\n")

    base.__init__ = init
