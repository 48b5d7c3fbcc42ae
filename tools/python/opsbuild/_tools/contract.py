"""The contract between opsbuild and an adapter for another tool that compiles at run time.

An adapter is one file here, with one `Tool` and a function for each module of the tool's that it patches. Those are
listed in _opsbuild_hook.py, which calls each once its module has been imported. At the tool's own seam, the adapter:

1. does nothing unless `is_needed`, and calls `step_aside` if the seam is gone;
2. asks `find` for the entry of a key, and gives the tool those files;
3. on a miss that takes a C or C++ compiler or nvcc, lets the tool go on inside `compiling`;
4. gives `record` whatever the tool has compiled, or has found in its own cache.

A key holds all that decides the files and can be known beforehand, and no path, since the job may lie elsewhere on the
next machine. Only its hash is stored. The files and the notes are stored as they are, so they must hold no folder's
name and no secret. The tool's release and the `Ties` are compared besides, by the rules that judge an op.

For `opsbuild build --from TOOL NAME...`, an adapter is listed in prebuilders.json, and has `prebuild(names)`.
That is called under a `run` of its own, and has the tool compile as a job would. It may raise `WrongNames`, `Declined`
or `OpUnavailable`. If the tool has a group that is built unasked, `prebuild_incidental()` records that.

An adapter never writes into a prefix, and never makes a job fail that would have run, unless OPSBUILD_NO_JIT says so.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import sys
import warnings
from typing import Callable, Iterator, Mapping, NamedTuple, Sequence

from _opsbuild_hook import is_on
from opsbuild import OpUnavailable, _hint_lines, _serving
from opsbuild._runtime import fit, native, records
from opsbuild._runtime.environment import searched_prefixes
from opsbuild._runtime.host import probe_host
from opsbuild._runtime.packages import package_folder
from opsbuild._runtime.records import Problem, Record
from opsbuild._serving import protocol, session
from opsbuild._tools import entries
from opsbuild._tools.entries import Entry

RECORD_THE_JOB = "opsbuild run -- COMMAND"  # the job's own command is not repeated, because it may hold a secret


class Ties(NamedTuple):
    """What an entry needs of a machine. The command adds what its libraries need of glibc, libstdc++ and the GPU."""

    python: bool = False  # this version of Python
    torch: bool = False  # this build of torch
    cpu_features: Sequence[str] = ()  # as /proc/cpuinfo names them
    gpu_archs: Sequence[str] = ()  # as "9.0a", for GPU code that is not in a library


class Miss(NamedTuple):
    """Why no entry is served. `status` is one of those that `opsbuild report` gives."""

    group: str
    status: str
    problem: Problem


class Unavailable(OpUnavailable, RuntimeError):
    """Programs that can do without a library catch the RuntimeError with which the tools tell of a failed compile."""


class WrongNames(Exception):
    """`build --from` was given names that the tool does not have, or none where it needs some."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.cause, self.fix = cause, fix


class Tool:
    """`name` begins the name of each of its groups, as in "triton.kernels". A group is one row of the report.

    `release_file` is the file that names the tool's release, as in "triton/__init__.py". Its content stands for the
    release, since the command can read that without Python.
    """

    passes_over_entries = False  # set for `build --force`

    def __init__(self, name: str, release_file: str, tested_with: Sequence[str]) -> None:
        self.name = name
        self._release_file = release_file
        self._package, _, self._file_in_package = release_file.partition("/")
        self._tested_with = " or ".join(tested_with)
        self._told: set[str] = set()
        self._commands: dict[str, str] = {}  # for each group, the `how` of `find`, which its entries keep for reports

    @property
    def run(self) -> session.Session | None:
        """The `opsbuild run` that this job is recorded by, if there is one."""
        return session.building()

    def is_needed(self) -> bool:
        return is_on("OPSBUILD_NO_JIT") or self.run is not None or self.has_entries()

    def has_entries(self) -> bool:
        return any(entries.has_groups_of(self.name, prefix) for prefix in searched_prefixes())

    def step_aside(self, lacking: str) -> None:
        """Says once that the tool is left to itself. `lacking` names the seam, as in "triton.runtime.build._build"."""
        cause = f"{self._package} {self._release()} has no {lacking}, so opsbuild neither records nor serves that part"
        self.warn(Problem(cause, f"upgrade opsbuild, or use a release that it is tested with: {self._tested_with}"))

    def warn(self, problem: Problem) -> None:
        """Once for each cause. Under `run` it is among the last lines."""
        if problem.cause in self._told:
            return
        self._told.add(problem.cause)
        if self.run:
            self.run.warn(problem.cause, problem.fix)
            return
        with contextlib.suppress(Warning):  # a program that turns warnings into errors would have run without us
            warnings.warn(f"opsbuild: {problem.cause}{_hint_lines(problem.fix, problem.kind)}", stacklevel=3)

    def find(
        self,
        group: str,
        key: str,
        objection: Callable[[Entry], Problem | None] | None = None,
        how: str = RECORD_THE_JOB,
    ) -> Entry | Miss:
        """The newest entry that is whole and fits, and to which there is no objection.

        `how` is the command that records it.
        Under `run` only the prefix that is being filled is searched, so that it ends up with all that the job needs.
        """
        self._commands[group] = how
        miss = Miss(group, "missing", Problem("it has not been recorded", f"record it with `{how}`"))
        if self.passes_over_entries:
            return miss
        for prefix in searched_prefixes()[: 1 if self.run else None]:
            try:
                found = self._find_in(prefix, group, key, objection, how)
            except PermissionError as error:
                found = Miss(group, "damaged", records.may_not_read(error.filename, prefix))
                self.warn(found.problem)
            if isinstance(found, Entry):
                return found
            miss = found if found and miss.status == "missing" else miss
        return miss

    def _find_in(
        self, prefix: str, group: str, key: str, objection: Callable[[Entry], Problem | None] | None, how: str
    ) -> Entry | Miss | None:
        misses: list[Miss] = []
        for folder, record in entries.stored_under(prefix, group, _hashed(key)):
            refusal = self._refusal(folder, record, objection, how)
            if refusal is None:
                assert isinstance(record, dict)
                return self._taken(group, key, Entry(folder, record), misses)
            misses.append(Miss(group, *refusal))
            if misses[-1].status == "damaged" and not self.run:
                self.warn(Problem(f"an entry of `{group}` is passed over: {refusal[1].cause}", *refusal[1][1:]))
        return misses[0] if misses else None

    def _refusal(
        self, folder: str, record: Record | str, objection: Callable[[Entry], Problem | None] | None, how: str
    ) -> tuple[str, Problem] | None:
        again = f"record it again with `{how}`"
        if record == "too_new":
            return "mismatch", Problem("it was published by a newer opsbuild", "upgrade opsbuild")
        if not isinstance(record, dict):
            return "damaged", Problem(f"its record {folder}/entry.json is damaged", again)
        if record["tool"]["checksum"] != self._checksum():
            then = f"{self._package} {record['tool']['release']}"
            return "mismatch", Problem(f"it was recorded with {then}, and this Python has another release", again)
        needs = record["needs"]
        # GPU code outside a library has its GPU in the tool's key, and asking the driver would only cost time.
        host = probe_host(gpus_matter=bool(needs["cuda"]), libraries=needs.get("versions", ()))
        options, dashes, job = how.partition(" -- ")  # a fix may add an option, which must come before the job
        if problem := fit.misfit(needs, host, options):
            return "mismatch", problem._replace(fix=re.sub("(`opsbuild [^`]*)", rf"\1{dashes}{job}", problem.fix))
        entry = Entry(folder, record)
        if damage := entry.damage():
            return "damaged", Problem(damage, again, "truncated-library")
        if any(name.endswith(".so") for name in entry.names) and (problem := native.noexec_problem(folder)):
            return "mismatch", problem
        problem = objection(entry) if objection else None
        return ("stale", problem) if problem else None

    def _taken(self, group: str, key: str, entry: Entry, passed_over: list[Miss]) -> Entry:
        if not self.run:
            return entry
        # `prune` keeps only the newest, and a report takes an incidental entry for one that no job needs.
        if entry.record["incidental"] or any(miss.status != "mismatch" for miss in passed_over):
            needs = entry.record["needs"]
            ties = Ties(bool(needs["python"]), bool(needs["torch"]), needs["cpu_features"], needs["gpu_archs"])
            self.record(group, key, {name: entry.read(name) for name in entry.names}, ties, entry.notes)
        else:
            self.run.note("served", group, _hashed(key))
        return entry

    def record(
        self,
        group: str,
        key: str,
        files: Mapping[str, bytes],
        ties: Ties,
        notes: Mapping[str, str] | None = None,
        *,
        is_incidental: bool = False,
    ) -> None:
        """Publishes an entry if this job is under `run`. A name in `files` may have folders, but no leading dots.

        An incidental entry is one that nobody has asked for, so it fails no report on a machine that it does not fit.
        """
        run = self.run
        if run is None or run.facts.is_dry:
            return
        try:
            with run.scratch() as folder:
                for name, content in files.items():
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    (folder / name).write_bytes(content)
                release = protocol.Release(self._package, self._release(), self._release_file, self._checksum())
                run.ask(
                    protocol.PublishEntry(
                        group=group,
                        key=_hashed(key),
                        folder=str(folder),
                        files=list(files),
                        tool=release,
                        needs_python=ties.python,
                        needs_torch=ties.torch,
                        cpu_features=list(ties.cpu_features),
                        gpu_archs=list(ties.gpu_archs),
                        notes=dict(notes or {}),
                        command=self._commands.get(group, RECORD_THE_JOB),
                        is_incidental=is_incidental,
                    )
                )
        except session.Declined as declined:
            problem = declined.problem
        except OSError as error:
            problem = protocol.Told(f"TMPDIR cannot take its files: {error.strerror}", "make room there")
        else:
            return
        if not is_incidental:
            run.note("lost", group, problem=problem._replace(reason=f"it could not be recorded: {problem.reason}"))

    def require_compiling(self, miss: Miss, compiler_is_here: bool, called: str = "compiler") -> None:
        """Raises Unavailable if the tool's own compile is forbidden or cannot work."""
        if self.run or (compiler_is_here and not is_on("OPSBUILD_NO_JIT")):
            return
        cause, fix, kind = miss.problem
        is_forbidden = is_on("OPSBUILD_NO_JIT")
        why = "OPSBUILD_NO_JIT forbids compiling it now" if is_forbidden else f"this machine has no {called} for it"
        raise Unavailable(miss.group, miss.status, f"{cause}, and {why}", fix, kind) from None

    @contextlib.contextmanager
    def compiling(self, miss: Miss, compiler_is_here: bool, called: str = "compiler") -> Iterator[None]:
        """Surrounds the tool's own compile after a miss, unless `require_compiling` raises."""
        self.require_compiling(miss, compiler_is_here, called)
        cause, fix, kind = miss.problem
        if not self.run and miss.status != "damaged":
            self.warn(Problem(f"compiling `{miss.group}` just in time, because {cause}", fix, kind))
        with _serving.already_told():
            yield

    def explain(self, group: str, command: Sequence[str], folder: str) -> None:
        """Under `run`, repeats a compiler's command that has failed, and prints its cause and fix."""
        if not self.run:
            return
        try:
            step = protocol.ProjectCommand([os.fspath(word) for word in command], folder)
            self.run.ask(protocol.ExplainCompile(step, self._package, self._release()))
        except session.Declined as declined:
            self.run.note("failed", group, problem=declined.problem)
            sys.stderr.write(f"opsbuild: `{group}` failed to build: {session.problem_text(declined.problem)}\n")

    def cpu_features(self, compiler_and_flags: Sequence[str]) -> list[str]:
        """Only under `run`: those that the compiler may use, for `Ties`. If it does not say, all of this CPU's."""
        assert self.run
        try:
            return list(self.run.ask(protocol.ReadCpuFeatures(list(compiler_and_flags), os.getcwd()))["names"])
        except session.Declined:
            return sorted(probe_host(gpus_matter=False).cpu_features)

    def _release(self) -> str:
        return str(getattr(sys.modules.get(self._package), "__version__", ""))

    def _checksum(self) -> str:
        return _checksum_of(self._package, self._file_in_package)


@functools.lru_cache(maxsize=None)
def _checksum_of(package: str, file: str) -> str:
    """Empty if the tool has no such file, as in a checkout that has not been built."""
    try:
        with open(os.path.join(package_folder(package), file), "rb") as stream:
            return _serving.checksum(stream.read())
    except OSError:
        return ""


def _hashed(key: str) -> str:
    return hashlib.sha256(os.fsencode(key)).hexdigest()[:32]
