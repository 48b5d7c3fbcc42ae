"""What the adapters share whose tools build a library from a ninja file: serving it, and having `run` build it."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import glob
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Callable, Mapping, NamedTuple, Sequence, TypeVar

from opsbuild._runtime import native
from opsbuild._runtime.host import probe_host
from opsbuild._runtime.packages import package_folder
from opsbuild._runtime.records import Problem
from opsbuild._serving import protocol, session
from opsbuild._serving.invocation import Invocation
from opsbuild._tools.contract import RECORD_THE_JOB, Miss, Ties, Tool
from opsbuild._tools.entries import Entry
from opsbuild._tools.ninja_build import NinjaBuild

USUAL_CUDA_HOME = "/usr/local/cuda"  # stands in the commands where there is no toolkit, and no key depends on it
_LONGEST_ROW_NAME = 40
_Result = TypeVar("_Result")


class Wanted(NamedTuple):
    name: str
    build: NinjaBuild
    is_tools_own: bool = False  # its sources came with the tool
    how: str = RECORD_THE_JOB

    @property
    def key(self) -> str:
        """Many of FlashInfer's modules differ only in a generated header, and so in their names."""
        return f"{self.name} {self.build.key}"


def made_writable(folder: str) -> bool:
    """Makes the folder, as the tool is about to. False if that fails, or nothing can be written there."""
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)
    return os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)


def _remove_if_owner(folder: str, pid: int) -> None:
    if os.getpid() == pid:
        shutil.rmtree(folder, ignore_errors=True)


@functools.lru_cache(maxsize=None)
def private_folder() -> str:
    """For what a tool insists on writing where its own folder cannot be written. It goes when this process ends."""
    try:
        folder = tempfile.mkdtemp(prefix="opsbuild-job-")
    except OSError:
        folder = tempfile.mkdtemp(prefix="opsbuild-job-", dir="/dev/shm")
    atexit.register(_remove_if_owner, folder, os.getpid())
    return os.path.realpath(folder)


def _open_dependencies(names: Sequence[str]) -> None:
    """A machine with no toolkit has CUDA's libraries only in NVIDIA's wheels, which are on no search path."""
    packages = glob.escape(os.path.dirname(package_folder("torch")))
    for name in (name for name in names if not native.is_open(name)):
        for in_wheel in glob.glob(f"{packages}/nvidia/*/lib/{glob.escape(name)}")[:1]:
            try:
                ctypes.CDLL(name)
            except OSError:
                with contextlib.suppress(OSError):  # the tool's own load will say what lacks
                    ctypes.CDLL(in_wheel)


def _is_up_to_date(build: NinjaBuild) -> bool:
    """Whether the tool's own cache has the library, so that its ninja would start no compiler."""
    if not os.path.isfile(build.target):
        return False
    ninja_file = os.path.join(os.path.dirname(build.target), "build.ninja")
    dry_run = subprocess.run(["ninja", "-n", "-f", ninja_file], cwd=build.folder, capture_output=True, check=False)
    return b"no work to do" in dry_run.stdout


class NinjaTool(Tool):
    def group_of(self, name: str) -> str:
        """FlashInfer spells all of a kernel's types in its name, and those variants share a row."""
        family = re.sub(r"[^A-Za-z0-9_.-]", "_", name.partition("_dtype_")[0])
        return f"{self.name}.{family[:_LONGEST_ROW_NAME]}"

    def archs_to_tell(self, variable: str) -> list[str]:
        """Under `run`, the GPUs for the tool's `variable`, as "9.0a". Empty where the tool is to choose."""
        run = self.run
        if not run or not (run.facts.arch_list or not (variable in os.environ or probe_host(gpus_matter=True).gpus)):
            return []
        return sorted(Invocation("nvcc", run.facts.arch_flags).gpu_archs())

    def unreadable(self, name: str, error: Exception) -> Miss:
        """For a library whose commands cannot be learnt."""
        if isinstance(error, session.Declined):
            return Miss(self.group_of(name), "failed", Problem(error.problem.reason, error.problem.fix))
        cause = f"the commands for `{name}` cannot be learnt: {error}"
        fix = "its sources must be there, also where it is served" if isinstance(error, OSError) else "mend that"
        return Miss(self.group_of(name), "failed", Problem(cause, fix))

    def served(self, wanted: Wanted) -> str | Miss:
        """The path of the library in a prefix."""
        again = f"record it again with `{wanted.how}`"

        def objection(entry: Entry) -> Problem | None:
            if self.run and entry.notes["cpu_flags"] != " ".join(self.run.facts.cpu_flags):
                return Problem("it was built for another --cpu", again)
            return wanted.build.objection(entry, again, is_recording=bool(self.run))

        found = self.find(self.group_of(wanted.name), wanted.key, objection, wanted.how)
        if isinstance(found, Entry):
            _open_dependencies(found.notes["needed"].split())
            return found.path(found.notes["library"])
        if found.status != "missing":
            return found
        cause = f"`{wanted.name}` has not been recorded with these sources and flags"
        return found._replace(problem=found.problem._replace(cause=cause))

    def obtain(self, all_wanted: Sequence[Wanted], fixed_names: Mapping[str, str]) -> list[str | Miss]:
        """The path of each library. Under `run`, those that the prefix lacks are built in one graph, and recorded.

        `fixed_names` has the tool's own folders, by the names that are to stand for them in the libraries.
        """
        run = self.run
        if run is None:
            return list(map(self.served, all_wanted))
        with contextlib.ExitStack() as turns:
            for key in sorted({wanted.build.key for wanted in all_wanted}):
                turns.enter_context(run.locked(f"library-{key}"))  # the first rank builds, and the others find that
            found = list(map(self.served, all_wanted))
            lacking = [wanted for wanted, each in zip(all_wanted, found) if isinstance(each, Miss)]
            built = iter(self._build(run, lacking, fixed_names) if lacking else [])
            return [next(built) if isinstance(each, Miss) else each for each in found]

    def _build(self, run: session.Session, lacking: list[Wanted], fixed_names: Mapping[str, str]) -> list[str | Miss]:
        with run.scratch() as scratch:
            libraries = []
            for number, (name, build, is_tools_own, _) in enumerate(lacking):
                (scratch / str(number)).mkdir()
                os.makedirs(build.folder, exist_ok=True)
                compiles, later = (
                    [protocol.ToolStep(step.words, step.output) for step in steps]
                    for steps in (build.compiles, build.later_steps)
                )
                place = str(scratch / str(number))
                libraries.append(protocol.ToolLibrary(name, build.folder, compiles, later, is_tools_own, place))
            request = protocol.BuildLibraries(self._package, self._release(), dict(fixed_names), libraries)
            try:
                answers = run.build(lacking[0].name, request)["libraries"]
            except session.Declined as declined:
                return [self._failure(wanted, declined.problem) for wanted in lacking]
            return [
                self._failure(wanted, protocol.Told(**answer["problem"]))
                if answer["problem"]["reason"]
                else self._keep(run, wanted, protocol.BuiltLibrary(**answer), Path(library.place))
                for wanted, library, answer in zip(lacking, libraries, answers)
            ]

    def _failure(self, wanted: Wanted, told: protocol.Told) -> Miss:
        fix = self.reworded(told.fix) or "build it with the compilers that `run` has chosen, and with no such flag"
        return Miss(self.group_of(wanted.name), "failed", Problem(told.reason, fix, told.kind or None))

    def reworded(self, fix: str) -> str:
        """A hint of the command's, in terms of what this tool reads."""
        return fix

    def _keep(self, run: session.Session, wanted: Wanted, built: protocol.BuiltLibrary, place: Path) -> str:
        name = "library" + os.path.splitext(wanted.build.target)[1]
        files, notes = wanted.build.inputs((place / "lookups.json").read_bytes())
        files[name] = (place / "library").read_bytes()
        ties = Ties(built.needs_python, built.needs_torch, built.cpu_features)
        needed = " ".join(library for library in built.needed if "/" not in library)
        notes.update(library=name, needed=needed, cpu_flags=" ".join(run.facts.cpu_flags))
        self.record(self.group_of(wanted.name), wanted.key, files, ties, notes)
        found = self.served(wanted)
        if isinstance(found, str):
            return found
        if found.status == "stale":
            self.warn(Problem(f"`{wanted.name}` will not be served, because {found.problem.cause}", found.problem.fix))
        _open_dependencies(needed.split())  # it is for other machines, and this job may load it all the same
        return shutil.copy(place / "library", os.path.join(tempfile.mkdtemp(dir=private_folder()), name))

    def leave_to_tool(self, miss: Miss, build: NinjaBuild | None, compile_it: Callable[[], _Result]) -> _Result:
        """Lets the tool go on after a miss. Under `run` it may succeed where opsbuild has not."""
        has_compilers = build is None or all(map(shutil.which, build.programs))
        is_possible = bool(shutil.which("ninja") and (has_compilers or (build and _is_up_to_date(build))))
        with self.compiling(miss, is_possible, "ninja on PATH" if has_compilers else "compiler"):
            told = protocol.Told(miss.problem.cause, miss.problem.fix, miss.problem.kind or "")
            try:
                result = compile_it()
            except Exception as error:
                if self.run:  # the program gets the kind of error that it expects
                    self.run.note("failed", miss.group, problem=told)
                    error.args = (f"{error}\n\nopsbuild: {session.problem_text(told)}",)
                raise
        if self.run:
            self.run.note("lost", miss.group, problem=told._replace(reason=f"it could not be recorded: {told.reason}"))
        return result
