"""Loads the ops that the `opsbuild` command has built. It never compiles, locks or writes.

Importing this package imports nothing else: torch comes with the first `load`.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from opsbuild import optim as optim

__all__ = ["OpUnavailable", "load"]


def _hint_lines(fix: str, kind: str | None) -> str:
    """What follows a cause, in an error or a warning."""
    return f"\nhint: {fix}" + (f"\nkind: {kind} (see {__path__[0]}/docs/troubleshooting.md)" if kind else "")


class OpUnavailable(ImportError):
    """An op cannot be loaded.

    `status` is the one that `opsbuild report` gives it. `kind` is a heading in docs/troubleshooting.md, or None.
    """

    def __init__(self, op: str, status: str, cause: str, fix: str, kind: str | None = None) -> None:
        super().__init__(f"cannot load the op `{op}`: {cause}{_hint_lines(fix, kind)}", name=op)
        self.op = op
        self.status = status
        self.cause = cause
        self.fix = fix
        self.kind = kind

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.op, self.status, self.cause, self.fix, self.kind)


_loaded: dict[str, Any] = {}


def load(name: str, *, warn_if_stale: bool = False) -> Any:
    """Returns an object with the op's operators as attributes or, for `abi = "python"`, its module.

    Searches the colon-separated `OPSBUILD_PREFIX`, then the default prefix. The first load of an op in a process
    stays, even if the op is built again. Raises `OpUnavailable`.

    With `warn_if_stale`, it warns if the op's sources have changed since the loaded build was made. That runs the
    command, and takes a fraction of a second. `OPSBUILD_WARN_STALE=1` does so for the first load of every op.
    """
    if name not in _loaded or warn_if_stale:
        from opsbuild._runtime.loader import load_into

        load_into(_loaded, name, warn_if_stale)
    return _loaded[name]


def __getattr__(name: str) -> Any:
    if name != "optim":
        raise AttributeError(f"module 'opsbuild' has no attribute {name!r}")
    import importlib

    return importlib.import_module("opsbuild.optim")
