"""Has a tool compile what it can with no job: `prebuild.py MODE TOOL ADAPTER [NAME...]`, as the command of a session.

MODE is "usual", "forced" (the prefix's entries are passed over) or "incidental" (the same, unasked and in silence).
_tools/contract.py says what the adapter does. Whatever stops it is noted as a failure with no name.
"""

from __future__ import annotations

import importlib
import os
import sys


def main(mode: str, tool: str, adapter: str, *names: str) -> int:
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]
    from opsbuild import OpUnavailable
    from opsbuild._runtime.packages import package_folder
    from opsbuild._serving import session
    from opsbuild._serving.protocol import Told
    from opsbuild._tools import contract

    run = session.building()
    assert run is not None

    def fail(cause: str, fix: str, kind: str | None = None, status: int = 1) -> int:
        run.note("failed", problem=Told(cause, fix, kind or ""))
        return status

    if mode == "incidental":
        silence = os.open(os.devnull, os.O_WRONLY)
        os.dup2(silence, 1)
        os.dup2(silence, 2)
    if not package_folder(tool):
        return fail(f"{tool} is not installed for {sys.executable}", "install it, or name its Python with --python")
    contract.Tool.passes_over_entries = mode != "usual"
    try:
        module = importlib.import_module(f"opsbuild._tools.{adapter}")
        if mode == "incidental":
            module.prebuild_incidental()
        else:
            module.prebuild(list(names))
    except contract.WrongNames as error:
        return fail(error.cause, error.fix, status=2)
    except OpUnavailable as error:
        return fail(error.cause, error.fix, error.kind)
    except session.Declined as declined:
        return fail(*declined.problem)
    except Exception as error:  # the tool may raise anything
        return fail(f"{tool} has raised {type(error).__name__}: {error}", f"check that {tool} works in this Python")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
