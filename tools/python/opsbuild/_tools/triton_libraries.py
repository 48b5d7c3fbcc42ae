"""Serves the C libraries of Triton's NVIDIA backend: `cuda_utils` and, up to Triton 3.6, a launcher for each signature.

Triton's own key for them has the folder of the machine's driver, which it asks ldconfig for. Ours has no folder, and on
a hit nothing is asked. Under `run` they are compiled afresh, since those in Triton's cache hold the paths of headers.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, Callable, NamedTuple

from opsbuild import _serving
from opsbuild._runtime.records import Problem
from opsbuild._serving import protocol, session
from opsbuild._tools.contract import RECORD_THE_JOB, Miss, Ties, Tool, WrongNames
from opsbuild._tools.entries import Entry

TRITON = Tool("triton", "triton/__init__.py", ["3.6.0", "3.9.0"])

_ENTRY_POINTS = ("compile_module_from_src", "compile_module_from_file")
_thread = threading.local()  # `miss` is set while Triton looks in its own cache, and compiles
_served: dict[str, Any] = {}  # our functions, by the names of the entry points that they stand for
_is_incidental = False


class _Library(NamedTuple):
    name: str
    source: bytes
    include_dirs: list[str]
    libraries: list[str]
    flags: list[str]

    @property
    def group(self) -> str:
        return "triton.cuda_utils" if self.name == "cuda_utils" else "triton.launchers"

    @property
    def how(self) -> str:
        return "opsbuild build --from triton" if self.name == "cuda_utils" else RECORD_THE_JOB

    @property
    def key(self) -> str:
        return repr((self.name, self.source, self.libraries, self.flags))

    def headers(self) -> dict[str, str]:
        """The checksums of those that the source names. An image may have been stripped of them."""
        names = map(os.fsdecode, re.findall(rb'^#include "(.+)"', self.source, re.MULTILINE))
        found = {name: _header_checksum(name, tuple(self.include_dirs)) for name in names}
        return {name: checksum for name, checksum in found.items() if checksum}


@functools.lru_cache(maxsize=None)
def _header_checksum(name: str, folders: tuple[str, ...]) -> str:
    paths = (Path(folder, name) for folder in folders)
    return next((_serving.checksum(path.read_bytes()) for path in paths if os.access(path, os.R_OK)), "")


def _has_compiler() -> bool:
    return any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]))


def _find(library: _Library, build: Any) -> ModuleType | Miss:
    loaded: list[ModuleType] = []

    def objection(entry: Entry) -> Problem | None:
        for name, checksum in library.headers().items():
            if entry.notes.get(name, checksum) != checksum:
                return Problem(f"Triton's {name} has changed since it was built", f"run `{library.how}`")
        try:
            loaded.append(build._load_module_from_path(library.name, entry.path(entry.names[0])))
        except ImportError as error:
            fix = "keep the prefix on a mount without `noexec`, and the driver where the dynamic loader finds it"
            return Problem(f"its entry does not load: {error}", fix)
        return None

    found = TRITON.find(library.group, library.key, objection, library.how)
    return found if isinstance(found, Miss) else loaded[0]


def _compile_and_record(library: _Library, miss: Miss, library_dirs: list[str], build: Any) -> ModuleType:
    """The compile is Triton's own. Only the paths that `__FILE__` gives are shortened."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, f"{library.name}.c")
        source.write_bytes(library.source)
        pythons = sysconfig.get_path("include", "posix_prefix")
        private = [folder, pythons, *library.include_dirs, *build.knobs.build.backend_dirs]
        flags = [*library.flags, *(f"-ffile-prefix-map={each}=." for each in private)]
        arguments = (library.name, str(source), folder, library_dirs, library.include_dirs, library.libraries, flags)
        try:
            with TRITON.compiling(miss, _has_compiler()):
                path = Path(build._build(*arguments))
        except subprocess.CalledProcessError as error:
            if not _is_incidental:
                TRITON.explain(library.group, error.cmd, os.getcwd())
            raise
        module: ModuleType = build._load_module_from_path(library.name, str(path))
        files = {path.name: path.read_bytes()}
    TRITON.record(library.group, library.key, files, Ties(python=True), library.headers(), is_incidental=_is_incidental)
    return module


def _plan(run: session.Session, group: str, command: list[str], **_options: Any) -> None:
    plan = {"name": group, "version": "", "abi": "python", "gpu_archs": [], "commands": [command], "reason": None}
    run.note("planned", group, json.dumps(plan))
    raise session.DryRunEnd


def _serving_first(original: Callable[..., ModuleType], library_dirs: Callable[[], list[str]], build: Any) -> Any:
    @functools.wraps(original)
    def compile_module(*args: Any, **kwargs: Any) -> ModuleType:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        source = given["src"].encode() if "src" in given else Path(given["src_path"]).read_bytes()
        lists = (list(given.get(name) or []) for name in ("include_dirs", "libraries", "ccflags"))
        library = _Library(given["name"], source, *lists)
        # A program that sets that knob makes its libraries in its own way.
        found = None if build.knobs.build.impl else _find(library, build)
        if isinstance(found, ModuleType):
            return found
        given["library_dirs"] = given.get("library_dirs") or library_dirs()
        if found and (run := TRITON.run):
            if run.facts.is_dry:
                plan = functools.partial(_plan, run, library.group)
                build.subprocess = SimpleNamespace(check_call=plan, DEVNULL=subprocess.DEVNULL)
            return _compile_and_record(library, found, given["library_dirs"], build)
        _thread.miss = found
        try:
            return original(**given)
        except OSError:  # Triton makes its cache folder before it looks for a compiler
            if found:
                TRITON.require_compiling(found, _has_compiler())
            raise
        finally:
            _thread.miss = None

    return compile_module


def _announced(original: Callable[..., str]) -> Callable[..., str]:
    """A miss is no fault while Triton's own cache has the library, so it is only told of when the compiler is due."""

    @functools.wraps(original)
    def build(*args: Any, **kwargs: Any) -> str:
        if getattr(_thread, "miss", None) is None:
            return original(*args, **kwargs)
        with TRITON.compiling(_thread.miss, _has_compiler()):
            return original(*args, **kwargs)

    return build


def patch_driver(driver: Any) -> None:
    if not TRITON.is_needed():
        return
    build: Any = sys.modules.get("triton.runtime.build")
    entry_points = [name for name in _ENTRY_POINTS if hasattr(driver, name)]
    has_parts = all(hasattr(build, name) for name in ("_build", "_load_module_from_path", "knobs"))
    takes_flags = has_parts and list(inspect.signature(build._build).parameters)[6:7] == ["ccflags"]
    if not (entry_points and takes_flags and hasattr(driver, "library_dirs")):
        TRITON.step_aside(f"{_ENTRY_POINTS[0]} of the form that opsbuild knows")
        return
    library_dirs = driver.library_dirs

    @functools.wraps(library_dirs, assigned=(*functools.WRAPPER_ASSIGNMENTS, "cache_clear"))
    def postponed() -> Any:
        """The driver's module asks for these before it knows whether it must compile, and asking may raise."""
        names = vars(driver)
        goes_to_us = sys._getframe(1).f_globals is names and all(names[name] is _served[name] for name in _served)
        return None if goes_to_us else library_dirs()

    _served.update({name: _serving_first(getattr(driver, name), library_dirs, build) for name in entry_points})
    vars(driver).update(_served, library_dirs=postponed)
    build._build = _announced(build._build)


def prebuild(names: list[str]) -> None:
    """Links `cuda_utils` with a stub of the driver, and loads it with that. It needs no GPU, driver or toolkit."""
    if set(names) - {"cuda_utils", "triton.cuda_utils"}:
        fix = f"leave the names out; to keep Triton's kernels, record a job with `{RECORD_THE_JOB}`"
        raise WrongNames("with no job, only Triton's `cuda_utils` can be built", fix)
    driver: Any = importlib.import_module("triton.backends.nvidia.driver")
    run = TRITON.run
    assert run is not None
    if not _served:
        raise session.Declined(protocol.Told("opsbuild cannot build for this release of Triton", "upgrade opsbuild"))
    with run.scratch() as folder:
        stub = folder / "libcuda.so.1"
        run.ask(protocol.MakeDriverStub(os.path.join(driver.include_dirs[0], "cuda.h"), str(stub)))
        ctypes.CDLL(str(stub))
        driver.knobs.nvidia.libcuda_path = str(folder)
        driver.CudaUtils()


def prebuild_incidental() -> None:
    global _is_incidental
    _is_incidental = True
    prebuild([])
