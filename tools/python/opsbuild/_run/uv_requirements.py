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
import subprocess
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


def _users_torch(run: session.Session, wanted: list[str]) -> list[str]:
    """The requirements that put it into the environment; none if `wanted` rules it out, as uv would then stop."""
    version = run.facts.torch_version
    # tool.uv.sources may put an index in place of the stub's URL, and then the version still holds.
    own = [torch_stub.requirement(run.folder, version), f"torch=={version.partition('+')[0]}"]
    alone = ["--no-config", "--no-cache", "--no-index", "--python", sys.executable]
    resolve = [os.environ.get("UV", "uv"), "pip", "compile", *alone, "-"]
    variables = {name: value for name, value in run.users_environment().items() if not name.startswith("UV_")}
    for requirement in filter(isolation.is_on_torch, wanted):
        asked = os.fsencode(f"{own[0]}\n{requirement}")
        if b"No solution" in subprocess.run(resolve, input=asked, env=variables, capture_output=True).stderr:
            isolation.warn_of_another_torch(requirement, version, run)
            return []
    return own


def add_if_asked(run: session.Session) -> None:
    file = _file_of_the_answer() if isolation.isolated_folder() else None
    if file is None:
        return
    process, added = os.getpid(), list(run.facts.build_requirements)
    listed = isolation.projects_requirements_on_torch()
    torch = _users_torch(run, listed + isolation.projects_requirements_on_torch("build-constraint-dependencies"))
    has_script_for_torch = Path("setup.py").is_file() and session.project_names_torch()
    if torch and isolation.releases_for_another_torch(run.facts.torch_version):
        added += torch
        isolation.stop_borrowing()  # until then, those releases import only beside the environment's own torch

    def add() -> None:
        """What the backend asks for, as with `setup_requires`, may depend on torch too."""
        if os.getpid() == process and file.exists():
            answer = json.loads(file.read_bytes())
            builds_with_torch = listed or has_script_for_torch or any(map(isolation.is_on_torch, answer))
            more = _users_torch(run, answer) if answer and torch and builds_with_torch else []
            file.write_text(json.dumps([*answer, *dict.fromkeys(added + more)]))

    def answer_alone(*_exception: object) -> None:
        """The backend may have failed for want of them. If not, its next step fails too, and that is explained."""
        file.write_text(json.dumps(added))
        os._exit(0)

    atexit.register(add)
    if added:
        sys.excepthook = answer_alone
