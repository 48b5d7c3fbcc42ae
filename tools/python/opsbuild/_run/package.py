"""Follows the Python in which an installer runs a step of a package's build.

It tells `run` which package that is and what stops its script, and hands over the wheel that it writes.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import zipfile
from pathlib import Path
from typing import Any

from opsbuild._run import isolation
from opsbuild._serving import protocol, session
from opsbuild._serving.protocol import Told

_HOOKS = re.compile(r"\b((get_requires_for|prepare_metadata_for)_)?build_(wheel|editable|sdist)\b")
_NAMES = (
    ("PKG-INFO", r"^Name: *([\w.-]+)"),
    ("pyproject.toml", r"""^\[project\](?:\n(?!\[).*)*?\nname *= *["']([\w.-]+)"""),
    ("setup.cfg", r"^name *= *([\w.-]+)"),
    (
        "setup.py",
        r"""^\s*(?:(?:setuptools\.)?setup\(\s*(?:#.*\n\s*)*|package_|PACKAGE_)?(?:name|NAME) *= *["']([\w-]+)["']""",
    ),
)


def _name_of(project: Path) -> str:
    """The metadata that would tell for certain exists only once the build has run."""
    for file, pattern in _NAMES:
        with contextlib.suppress(OSError):
            if found := re.findall(pattern, (project / file).read_text(errors="replace"), re.MULTILINE):
                return str(found[-1 if file == "setup.py" else 0])
    return re.sub(r"_[0-9a-f]{32}$", "", project.name)  # as pip names the folder


def _step_of_this_python() -> tuple[Path, str] | None:
    """The project's folder, and the words that say what is to be done."""
    words = os.fsdecode(Path("/proc/self/cmdline").read_bytes()).split("\0")
    program = sys.argv[0] if getattr(sys, "argv", None) else ""
    if os.path.basename(program) == "setup.py":
        return Path(program).absolute().parent, " ".join(sys.argv[1:])
    if program == "-c" and any("pip-setuptools-caller" in word for word in words):
        return Path.cwd(), " ".join(sys.argv[1:])
    is_installers = program.endswith("_in_process.py") or (program == "-c" and " as backend\n" in " ".join(words))
    hook = _HOOKS.search(" ".join(words)) if is_installers else None
    return (Path.cwd(), hook[0]) if hook else None


def _explain_exceptions(run: session.Session) -> None:
    original = sys.excepthook

    def explain(kind: Any, error: BaseException, traceback: Any) -> None:
        lines = str(error).strip().splitlines() or [""]
        problem = Told(f"its script has raised {kind.__name__}: {lines[0]}"[:500])
        if isinstance(error, ModuleNotFoundError) and error.name:
            problem = isolation.missing_module_problem(error.name.partition(".")[0]) or problem
        if not isinstance(error, KeyboardInterrupt):
            run.note("stopped", problem=problem)
        original(kind, error, traceback)

    sys.excepthook = explain


def unpack_libraries(wheel: Path, folder: Path) -> dict[str, Path]:
    libraries = {}
    with zipfile.ZipFile(wheel) as archive:
        for entry in archive.infolist():
            with archive.open(entry) as file:
                if file.read(4) == b"\x7fELF":
                    libraries[entry.filename] = Path(archive.extract(entry, folder))
    return libraries


def _judge_wheels(run: session.Session) -> None:
    """Every backend in Python writes its wheel with zipfile, and some then move it where only the installer knows."""
    original = zipfile.ZipFile.close

    @functools.wraps(original)
    def close(archive: zipfile.ZipFile) -> None:
        is_wheel = archive.fp is not None and archive.mode == "w" and str(archive.filename).endswith(".whl")
        stream = archive.fp
        original(archive)
        if not is_wheel:
            return
        with contextlib.suppress(OSError, zipfile.BadZipFile, session.Declined), run.scratch() as folder:
            if stream and not stream.closed:
                stream.flush()
            has_libraries = bool(unpack_libraries(Path(str(archive.filename)), folder))
            has_sources = any(name.endswith(".cu") for name in archive.namelist())
            run.ask(protocol.JudgeWheel(str(folder), has_sources), has_libraries and "torch" in sys.modules)

    zipfile.ZipFile.close = close  # type: ignore[method-assign,assignment]


def follow_if_building(run: session.Session) -> None:
    step = _step_of_this_python()
    if step is None:
        return
    project, what = step
    is_in_place = bool(re.search(r"editable|develop|--inplace|(^| )-i( |$)", what))
    package = protocol.PackageBuild(_name_of(project), str(project.resolve()), isolation.isolated_folder(), is_in_place)
    os.environ["OPSBUILD_RUN_PACKAGE"] = os.fsdecode(session.encoded(package)).strip()
    run.note("began")
    with contextlib.suppress(session.Declined):
        run.ask(protocol.ExamineSources(package.folder), is_about_torch=False)
    _explain_exceptions(run)
    _judge_wheels(run)
