"""The hook's side of `opsbuild run`. The command's cli/session.hpp describes the folder that they share.

An event is `built`, `failed`, `warning`, `left` for a build that is not taken over, `planned` in a dry run, or
`linked`, which takes back the failures of compiles that a project only made as a test.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Iterator

from opsbuild import _hint_lines
from opsbuild._runtime.environment import variable
from opsbuild._runtime.records import Record, parse_stored


class DryRunEnd(SystemExit):
    """Most code that hides a failed build lets this through."""

    def __init__(self) -> None:
        super().__init__("opsbuild: this is a dry run, so the command stops here")


def problem_text(problem: Record) -> str:
    return f"{problem['reason']}{_hint_lines(problem['fix'], problem.get('kind'))}"


class Session:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.facts: Record = parse_stored(Path(folder, "session.json").read_bytes())
        self.python = sys.executable  # the one whose torch is built for
        self.is_dry = "--dry-run" in self.facts["options"]
        self.is_running_commands = False  # the hook itself starts a project's compiler, and has said so

    def note(self, event: str, **facts: Any) -> None:
        with contextlib.suppress(OSError):  # a process may outlive the command
            text = json.dumps({"event": event, **facts}, ensure_ascii=False).encode(errors="replace")
            Path(self.folder, "events", f"{time.time_ns()}-{os.getpid()}.json").write_bytes(text)

    def warn(self, cause: str, fix: str) -> None:
        self.note("warning", reason=cause, fix=fix)

    def note_left(self, what: str, why: str) -> None:
        how = "would run as it is" if self.is_dry else "ran as it would have"
        self.note("left", line=f"{what} {how}, with opsbuild's toolchain, because {why}")
        if self.is_dry:
            raise DryRunEnd

    def note_answer(self, answer: Record) -> None:
        """Passes on what a step says of all its ops, and ends a dry run."""
        for warning in answer.get("warnings", []):
            self.note("warning", **warning)
        if not self.is_dry:
            return
        if "ops" not in answer:
            self.note("failed", name="the extension", **answer)
        for op in answer.get("ops", []):
            self.note("planned", op=op["plan"])
            if op["reason"]:
                self.note("failed", name=op["plan"]["name"], reason=op["reason"], fix=op["fix"], kind=op["kind"])
        raise DryRunEnd

    def users_environment(self) -> dict[str, str]:
        """Without what `opsbuild run` has set. What the project has set since then stays."""
        environment = dict(os.environ)
        for name, change in self.facts["changed_variables"].items():
            if name in ("PYTHONPATH", "PYTHONNOUSERSITE", "OPSBUILD_RUN") or environment.get(name) == change["now"]:
                environment.pop(name, None)
                environment.update({} if change["before"] is None else {name: change["before"]})
        return environment

    def command_line(self, *words: str) -> list[str]:
        return [self.facts["command"], *words, "--python", self.python, *self.facts["options"]]

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            yield Path(folder)


class Step:
    """One call of `opsbuild __step`, which starts at once. The command's cli/run_step.cpp has the actions."""

    def __init__(self, session: Session, action: str, **order: Any) -> None:
        descriptor, self._file = tempfile.mkstemp(dir=session.folder)
        with open(descriptor, "wb") as file:
            file.write(os.fsencode(json.dumps({"action": action, **order}, ensure_ascii=False)))
        argv, environment = session.command_line("__step", self._file), session.users_environment()
        self._process = subprocess.Popen(argv, env=environment, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)

    def answer(self, last_words: Any = None) -> Record:
        """If the step as a whole has failed, the answer has only the keys of a problem."""
        try:
            self._process.communicate(os.fsencode(json.dumps(last_words, ensure_ascii=False) + "\n"))
        except BaseException:
            self.stop()
            raise
        try:
            answer: Record = parse_stored(Path(self._file + ".answer").read_bytes())
        except OSError:
            if self._process.returncode == -2:
                raise KeyboardInterrupt from None
            return {"reason": f"opsbuild ended with status {self._process.returncode}", "fix": "see its message above"}
        return answer

    def stop(self) -> None:
        self._process.terminate()
        if self._process.returncode is None:
            with contextlib.suppress(ValueError):  # it has had its line already
                self._process.communicate(b"\n")
        self._process.wait()


@functools.lru_cache(maxsize=None)
def _open(folder: str) -> Session:
    return Session(folder)


def current() -> Session | None:
    folder = variable("OPSBUILD_RUN")
    return _open(folder) if folder and os.path.isdir(folder) else None


def building() -> Session | None:
    """The session, unless it is that of `capture`, which leaves the builds to torch."""
    session = current()
    return session if session and session.facts["takes_over"] else None
