"""The hook's side of `opsbuild run`. The command's session/protocol.hpp describes the folder that they share."""

from __future__ import annotations

import array
import contextlib
import fcntl
import functools
import json
import os
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, Iterator, TextIO

from opsbuild import _hint_lines
from opsbuild._runtime import elf
from opsbuild._runtime.environment import variable
from opsbuild._runtime.packages import describe_torch
from opsbuild._runtime.records import Record, parse_stored
from opsbuild._serving.protocol import Caller, Event, Facts, Told, UsedTorch


class DryRunEnd(SystemExit):
    """Most code that hides a failed build lets this through."""

    def __init__(self) -> None:
        super().__init__("opsbuild: this is a dry run, so the command stops here")


class Declined(Exception):
    """`run` has not done what was asked, or could not be reached."""

    def __init__(self, problem: Told) -> None:
        super().__init__(problem.reason)
        self.problem = problem


def problem_text(problem: Told) -> str:
    return f"{problem.reason}{_hint_lines(problem.fix, problem.kind)}"


def _as_json(value: Any) -> Any:
    if isinstance(value, str):  # text that is not UTF-8 is written as the command's `stored_text` would
        data = os.fsencode(value)
        try:
            return data.decode()
        except UnicodeDecodeError:
            return "\0" + data.decode("latin-1")
    if hasattr(value, "_asdict") or isinstance(value, dict):
        items = value.items() if isinstance(value, dict) else value._asdict().items()
        return {_as_json(key): _as_json(item) for key, item in items}
    return [_as_json(item) for item in value] if isinstance(value, (list, tuple)) else value


def encoded(message: Any) -> bytes:
    return json.dumps(_as_json(message)).encode() + b"\n"


def project_names_torch() -> bool:
    """An installer runs each step of a build in the project's folder."""
    files = filter(Path.is_file, map(Path, ("pyproject.toml", "setup.py", "setup.cfg", "CMakeLists.txt")))
    return any(b"torch" in file.read_bytes().lower() for file in files)


def _used_torch() -> UsedTorch:
    torch, build_id = describe_torch(), ""
    with contextlib.suppress(OSError):
        build_id = elf.build_id(os.path.join(torch["root"], "lib/libtorch_cpu.so"))
    return UsedTorch(torch["root"], torch["version"], build_id)


class Session:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.facts = Facts(**parse_stored(Path(folder, "session.json").read_bytes()))
        self.python = sys.executable  # the one whose torch is built for
        self.is_running_commands = False  # the hook itself starts a project's compiler, and has said so
        self._socket: socket.socket | None = None
        self._lock = threading.Lock()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._hang_up()

    def note(self, what: str, name: str = "", text: str = "", problem: Told | None = None) -> None:
        self._write(Event(what, name, text, problem or Told()))

    def _write(self, event: Event) -> None:
        package = parse_stored(os.fsencode(os.environ.get("OPSBUILD_RUN_PACKAGE") or "{}")).get("name", "")
        event = event._replace(package=package, process=os.getpid(), time_s=time.time())
        with contextlib.suppress(OSError):  # a process may outlive the command
            Path(self.folder, "events", f"{time.time_ns()}-{os.getpid()}.json").write_bytes(encoded(event))

    def note_torch(self, name: str) -> None:
        """`run` checks at its end that the build called `name` still has this torch."""
        with contextlib.suppress(ImportError):  # torch cannot be lent to this Python
            if (torch := _used_torch()).version:
                self._write(Event("used_torch", name, torch=torch))

    def warn(self, cause: str, fix: str) -> None:
        self.note("warning", problem=Told(cause, fix))

    def note_left(self, what: str, why: str) -> None:
        how = "would run as it is" if self.facts.is_dry else "ran as it would have"
        self.note("left", text=f"{what} {how}, with opsbuild's toolchain, because {why}")
        if self.facts.is_dry:
            raise DryRunEnd
        if "torch" in sys.modules or project_names_torch():
            self.note_torch(what)

    def users_environment(self) -> dict[str, str]:
        """For a Python that must have neither the hook nor an installer's isolation."""
        restored = {**os.environ, **self.facts.users_variables}
        return {name: value for name, value in restored.items() if value or name not in self.facts.users_variables}

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            yield Path(folder)

    @contextlib.contextmanager
    def locked(self, name: str) -> Iterator[TextIO]:
        """A file of the session's, for ranks to take turns with. The lock only saves work."""
        with Path(self.folder, name).open("a+", buffering=1) as file:
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)
            try:
                yield file
            finally:
                with contextlib.suppress(OSError):  # closing it is not enough, if another thread has forked meanwhile
                    fcntl.flock(file, fcntl.LOCK_UN)

    def _connect(self) -> socket.socket:
        if self._socket is None:
            place = os.open(self.folder, os.O_PATH)  # a socket's path may have only 107 bytes
            try:
                self._socket = socket.socket(socket.AF_UNIX)
                self._socket.settimeout(None)  # whatever default the program has set
                self._socket.connect(f"/proc/self/fd/{place}/socket")
            finally:
                os.close(place)
        return self._socket

    def _hang_up(self) -> None:
        """That stops whatever is being built for this process."""
        if self._socket is not None:
            self._socket.close()
        self._socket = None

    def _exchange(self, line: bytes) -> bytes:
        connection = self._connect()
        connection.sendmsg(
            [line[:1]], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [2]))], socket.MSG_NOSIGNAL
        )
        connection.sendall(line[1:], socket.MSG_NOSIGNAL)
        with connection.makefile("rb") as answers:
            answer = answers.readline()
        if not answer.endswith(b"\n"):
            raise ConnectionResetError("its builder has ended with no answer")
        return answer

    def _working_folder(self) -> str:
        try:
            return os.getcwd()
        except FileNotFoundError:
            return self.folder

    def ask(self, request: Any, is_about_torch: bool = True) -> Record:
        """Sends one of the requests of protocol.py, and waits for the keys of its answer. Raises Declined."""
        with contextlib.suppress(AttributeError, ValueError, OSError):  # a program may have replaced or closed it
            sys.stdout.flush()
        with self._lock:
            try:
                caller = Caller("", "", self._working_folder(), dict(os.environ))
                if is_about_torch:
                    torch = getattr(sys.modules.get("torch"), "__version__", "") or describe_torch()["version"]
                    caller = caller._replace(python=self.python, torch_version=str(torch))
                message = {"kind": type(request).__name__, "caller": caller, "request": request}
                answer: Record = parse_stored(self._exchange(encoded(message)))
            except BaseException as error:
                self._hang_up()
                if not isinstance(error, OSError):
                    raise
                fix = "run the build as a child of `opsbuild run`, on the same machine"
                raise Declined(Told(f"`opsbuild run` cannot be reached: {error}", fix)) from None
        if "problem" in answer:
            raise Declined(Told(**answer["problem"]))
        return answer

    def build(self, name: str, request: Any) -> Record:
        """The same for a request to build, at which a dry run ends."""
        self.note_torch(name)
        try:
            answer = self.ask(request)
        except Declined as declined:
            if not self.facts.is_dry:
                raise
            self.note("failed", name, problem=declined.problem)
        if self.facts.is_dry:
            raise DryRunEnd
        return answer


@functools.lru_cache(maxsize=None)
def _open(folder: str) -> Session:
    return Session(folder)


def current() -> Session | None:
    """None also in a process of another user's, which may not open the folder."""
    folder = variable("OPSBUILD_RUN")
    return _open(folder) if folder and os.path.isfile(os.path.join(folder, "session.json")) else None


def building() -> Session | None:
    """The session, unless it is that of `capture`, which leaves the builds to torch."""
    session = current()
    return session if session and session.facts.takes_over else None
