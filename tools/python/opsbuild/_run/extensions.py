"""Takes over the compiles of torch's BuildExtension.

setuptools and torch go through all their steps, so every flag is as the project has made it. But each compile is only
noted, and each link is put off. The command then compiles all extensions in one graph, and setuptools links them, so
the libraries are those that the project would have had. A project that has its own step for each extension may need
the library there, and gets its extensions one at a time.
"""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass, field
from distutils.errors import CompileError  # setuptools supplies it
from pathlib import Path
from typing import Any, Callable, Iterator
from unittest import mock

from opsbuild._jit.hook import build_extension_class
from opsbuild._run.commands import ninja_commands
from opsbuild._run.isolation import isolated_folder
from opsbuild._run.other_toolkits import put_own_toolkit_first
from opsbuild._serving import already_told, protocol, session
from opsbuild._serving.protocol import CompiledExtension, ProjectCommand, Told
from opsbuild._serving.session import Declined, Session

# setuptools turns `inplace` off while it builds, and copies the libraries afterwards.
_IN_PLACE = "_opsbuild_is_in_place"


class BuildFailed(CompileError, RuntimeError):
    """Projects catch the first from setuptools, and the second from torch's ninja build."""


@dataclass
class _Extension:
    definition: Any  # setuptools' own
    commands: list[ProjectCommand] = field(default_factory=list)  # noted, and not yet run
    outputs: list[str] = field(default_factory=list)  # one for each of those
    link: Callable[[], None] | None = None
    library: str = ""
    is_left: bool = False  # some command of it is not taken over
    is_linked: bool = False


def _is_stock(function: Any) -> bool:
    """False if the project has replaced or wrapped it. `functools.wraps` copies `__module__`, but not the globals."""
    package = getattr(function, "__globals__", {}).get("__name__", "").partition(".")[0]
    if package in ("opsbuild", "warnings", "typing_extensions"):
        return _is_stock(getattr(function, "__wrapped__", None))
    return package in ("setuptools", "distutils", "Cython", "torch")


def _succeeds(command: ProjectCommand) -> bool:
    try:
        return subprocess.run(command.words, cwd=command.folder, capture_output=True, check=False).returncode == 0
    except OSError:
        return False


class _Takeover:
    """Lasts for one call of `build_extensions`."""

    def __init__(self, run: Session, builder: Any, cpp_extension: Any, scratch: Path) -> None:
        self._run, self._builder, self._cpp_extension, self._scratch = run, builder, cpp_extension, scratch
        self._compiler = builder.compiler
        self._extensions: list[_Extension] = []
        self._has_compiled = False
        self._is_linking = False
        self._is_noting = False
        self._puts_off = _is_stock(builder.build_extension)

    def build(self, build_extensions: Callable[[], None]) -> None:
        with contextlib.ExitStack() as patches:
            for owner, name, ours in (
                (self._builder, "build_extension", self._build_extension),
                (self._cpp_extension, "_run_ninja_build", self._note_ninja),
                (self._compiler, "spawn", self._spawn),
                (self._compiler, "call", self._spawn),
                (self._compiler, "link", self._link),
            ):
                if hasattr(owner, name):
                    patches.enter_context(mock.patch.object(owner, name, functools.partial(ours, getattr(owner, name))))
            patches.enter_context(mock.patch.object(self._run, "is_running_commands", True))
            self._builder.parallel = None
            self._builder.force = self._compiler.force = True  # content decides, and not file times
            build_extensions()
            self._catch_up()
            self._test_loading()

    def _build_extension(self, original: Callable[[Any], None], definition: Any) -> None:
        if not self._extensions:  # torch has set its own `compile` by now
            steps = (self._compiler.compile, self._compiler._compile, self._compiler.link_shared_object)
            self._puts_off &= all(map(_is_stock, steps))
            self._compiler.compile = functools.partial(self._note_compiles, self._compiler.compile)
        self._extensions.append(_Extension(definition))
        put_own_toolkit_first(definition, self._cpp_extension, self._run)
        original(definition)

    def _note_compiles(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with mock.patch.object(self, "_is_noting", True):
            objects = original(*args, **kwargs)
        if not self._puts_off:
            self._catch_up()
        return objects

    def _note(self, runner: Any, commands: Callable[[], list[list[str]]], folder: str) -> bool:
        """Returns False if the commands must run as they are."""
        if not self._is_noting or self._extensions[-1].is_left:
            return False
        extension = self._extensions[-1]
        try:
            if not _is_stock(runner):
                raise Declined(Told("it runs its compiles in a way of its own"))
            noted = [ProjectCommand(words, os.path.realpath(folder)) for words in commands()]
            extension.outputs += protocol.Outputs(**self._run.ask(protocol.ReadCommands(noted))).files
            extension.commands += noted
        except Declined as reason:
            self._run.note_left(f"the build of `{extension.definition.name}`", str(reason))
            extension.is_left = True
        if extension.is_left or not _is_stock(self._compiler._compile):
            self._catch_up()
        return not extension.is_left

    def _note_ninja(self, original: Callable[..., None], build_directory: str, *args: Any, **kwargs: Any) -> None:
        if not self._note(original, lambda: ninja_commands(build_directory), build_directory):
            with self._noting_failure(), already_told():
                original(build_directory, *args, **kwargs)

    def _spawn(self, original: Callable[..., None], words: list[str], **kwargs: Any) -> None:
        if not self._note(original, lambda: [list(map(os.fspath, words))], os.getcwd()):
            with self._noting_failure(list(map(os.fspath, words)) if self._is_linking else None):
                original(words, **kwargs)

    @contextlib.contextmanager
    def _noting_failure(self, link: list[str] | None = None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            problem = Told(f"the project's own command failed: {error}"[:500], "see its output above")
            if absent := [source for source in self._current.definition.sources if not os.path.exists(source)]:
                fix = "if this is a source distribution, it is incomplete; build from the project's repository"
                if os.path.exists(".gitmodules") and os.path.exists(".git"):
                    fix = "if it is in a submodule, run `git submodule update --init --recursive` in the project"
                problem = Told(f"its source {absent[0]} does not exist", fix)
            try:
                if link:
                    self._run.ask(protocol.ExplainLink(link, os.getcwd()))
            except Declined as explained:
                problem = explained.problem
            self._note_failure(self._current, problem)
            raise

    def _note_failure(self, extension: _Extension, problem: Told) -> None:
        """The project may catch the error and go on, so `run` must learn whether the package can do without it."""
        is_needed = not extension.is_linked and not getattr(extension.definition, "optional", False)
        self._run.note("lost" if is_needed else "failed", extension.definition.name, problem=problem)

    @property
    def _current(self) -> _Extension:
        return next((each for each in self._extensions if each.link), self._extensions[-1])

    def _link(
        self, original: Callable[..., None], kind: str, objects: Any, output: str, *args: Any, **kwargs: Any
    ) -> None:
        extension = self._extensions[-1]
        extension.library = os.path.abspath(output) if kind == self._compiler.SHARED_OBJECT else ""
        extension.link = functools.partial(original, kind, list(objects), output, *args, **kwargs)
        if extension.is_left or not self._puts_off:
            self._catch_up()

    def _places(self, extension: _Extension) -> list[str]:
        """Two extensions may compile one source into the same file, so each object waits elsewhere until its link."""
        return [str(self._scratch / f"{id(extension)}-{number}.o") for number in range(len(extension.commands))]

    def _compile(self, extensions: list[_Extension]) -> list[CompiledExtension]:
        builder, self._has_compiled = self._builder, True
        pythons_flags = "" if sysconfig.get_config_var("Py_DEBUG") else sysconfig.get_config_var("CFLAGS") or ""
        request = protocol.CompileExtensions(
            project=builder.distribution.get_name(),
            build_temp=os.path.realpath(builder.build_temp),
            isolated=isolated_folder(),
            is_in_place=getattr(builder, _IN_PLACE, True) or getattr(builder, "editable_mode", False),
            pythons_flags=pythons_flags.split(),
            extensions=[protocol.Extension(e.definition.name, e.commands, self._places(e)) for e in extensions],
        )
        known = {id(extension.definition) for extension in self._extensions}
        later = [f"`{each.name}`" for each in builder.extensions if id(each) not in known]
        if later and self._run.facts.is_dry:
            self._run.note("unplanned", text=", ".join(later))
        try:
            answers = self._run.build(extensions[0].definition.name, request)["extensions"]
        except Declined as declined:
            return [CompiledExtension(declined.problem, "")] * len(extensions)
        return [CompiledExtension(Told(**answer["problem"]), answer["log"]) for answer in answers]

    def _place_objects(self, extension: _Extension, result: CompiledExtension) -> None:
        """Where opsbuild has failed, the project's own command is tried, so that no working build is ever broken."""
        name, steps = (
            extension.definition.name,
            list(zip(extension.commands, extension.outputs, self._places(extension))),
        )
        extension.commands, extension.outputs = [], []
        for command, output, place in steps:
            os.makedirs(os.path.dirname(output), exist_ok=True)
            if os.path.exists(place):
                shutil.move(place, output)
            elif not _succeeds(command):
                print(result.log or f"{command.words[0]} has failed", file=sys.stderr)
                self._note_failure(extension, result.problem)
                raise BuildFailed(f"`{name}` failed to build: {session.problem_text(result.problem)}")
        if result.problem.reason:
            self._run.note_left(f"part of the build of `{name}`", "opsbuild's own compile had failed")
            self._run.warn(
                f"`{name}` was compiled with the project's own flags, because with opsbuild's: {result.problem.reason}",
                "the build is whole, but --arch and --cpu may not have had their effect",
            )

    def _catch_up(self) -> None:
        """Runs all that was noted or put off, in the order in which setuptools would have."""
        noted = [extension for extension in self._extensions if extension.commands]
        results = dict(zip(map(id, noted), self._compile(noted) if noted else []))
        for extension in self._extensions:
            library, extension.library = extension.library, ""
            # An error in the extension that setuptools is at must reach setuptools, which then leaves out its link.
            is_past = self._puts_off and extension.link is not None
            with self._builder._filter_build_errors(extension.definition) if is_past else contextlib.nullcontext():
                try:
                    if extension.commands:
                        self._place_objects(extension, results[id(extension)])
                    if extension.link:
                        with mock.patch.multiple(self, _is_noting=False, _is_linking=True):
                            extension.link()
                        self._add_torch_note(library)
                        extension.is_linked = True
                        self._run.note("linked", extension.definition.name)
                    extension.library = library
                finally:
                    extension.link = None

    def _add_torch_note(self, library: str) -> None:
        try:
            if os.path.isfile(library):
                self._run.ask(protocol.AddTorchNote(library))
        except Declined as declined:
            cause = f"{os.path.basename(library)} does not say which torch it is for: {declined.problem.reason}"
            self._run.warn(cause, declined.problem.fix)

    def _test_loading(self) -> None:
        built = {each.definition.name: each.library for each in self._extensions if os.path.isfile(each.library)}
        try:
            if built and self._has_compiled:
                self._run.ask(protocol.TestLibraries(built))
        except Declined as declined:
            self._run.note("warning", problem=declined.problem)


def patch_cpp_extension(module: Any) -> None:
    builder_class = build_extension_class(module)
    original, finalize = builder_class.build_extensions, builder_class.finalize_options

    @functools.wraps(original)
    def build_extensions(builder: Any) -> None:
        run = session.building()
        if run is None:
            return original(builder)  # type: ignore[no-any-return]
        with run.scratch() as scratch:
            _Takeover(run, builder, module, scratch).build(lambda: original(builder))

    @functools.wraps(finalize)
    def finalize_options(builder: Any) -> None:
        finalize(builder)
        setattr(builder, _IN_PLACE, bool(builder.inplace))

    builder_class.build_extensions, builder_class.finalize_options = build_extensions, finalize_options
