"""Adds requirements to an isolated build of uv's. It is tested with uv 0.14.

`uv sync`, `add` and `run` take no constraints but the project's own, so they fill the environment for the newest torch.
uv then asks the backend what else it requires, and resolves all of it again, with the user's indexes and settings. So
the additions go into that answer, which leaves no trace in uv.lock or in the installed package.
"""

from __future__ import annotations

import ast
import atexit
import contextlib
import json
import os
import re
import sys
from pathlib import Path

from opsbuild._run import isolation, torch_stub
from opsbuild._serving import session

_ANSWER = re.compile(r'^with open\([^\n]*?(b?"/[^\n]+")\)?, "w"\) as fp:\n\s+json\.dump\(requires, fp\)', re.MULTILINE)


def _file_of_the_answer() -> Path | None:
    """None unless uv has started this Python to ask for a backend's requirements."""
    if getattr(sys, "argv", [])[:1] != ["-c"]:
        return None
    found = _ANSWER.search(os.fsdecode(Path("/proc/self/cmdline").read_bytes()))
    with contextlib.suppress(ValueError, SyntaxError):
        return Path(os.fsdecode(ast.literal_eval(found[1]))) if found else None
    return None


def _add_to_the_answer(file: Path, requirements: list[str]) -> None:
    process = os.getpid()

    def add() -> None:
        if os.getpid() == process and file.exists():
            file.write_text(json.dumps([*json.loads(file.read_bytes()), *requirements]))

    def answer_alone(*_exception: object) -> None:
        """The backend may have failed for want of them. If not, its next step fails too, and that is explained."""
        file.write_text(json.dumps(requirements))
        os._exit(0)

    atexit.register(add)
    sys.excepthook = answer_alone


def add_if_asked(run: session.Session) -> None:
    file = _file_of_the_answer() if isolation.isolated_folder() else None
    if file is None:
        return
    requirements, version = list(run.facts.build_requirements), run.facts.torch_version
    if isolation.releases_for_another_torch(version) and not isolation.project_pins_torch():
        # tool.uv.sources may put an index in place of the stub's URL, and then the version still holds.
        requirements += [torch_stub.requirement(run.folder, version), f"torch=={version.partition('+')[0]}"]
        isolation.stop_borrowing()  # until then, those releases import only beside the environment's own torch
    if requirements:
        _add_to_the_answer(file, requirements)
