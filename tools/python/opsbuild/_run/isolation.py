"""Makes the isolated builds of pip, build and uv use the user's own torch.

Isolation stays on, so a project's other build requirements are installed as usual. Only torch is taken off that list,
and the isolated Python imports the user's, with the packages that torch requires. For uv, which is no Python program,
_scripts/torch_stub.py does the first.
"""

from __future__ import annotations

import functools
import importlib.util
import json
import os
import re
import subprocess
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, Callable

from opsbuild._runtime.packages import describe_torch
from opsbuild._serving import session
from opsbuild._serving.protocol import Told

_LENDER = "OPSBUILD_RUN_LENDER"  # the Python that pip or build runs in, if that has torch
_TORCH_NEEDS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_scripts/torch_needs.py")
_ISOLATED = re.compile(r".*/((pip-)?build-env-[^/]+|builds-v[0-9]+/[^/]+)")
_TORCH = re.compile(r"\s*torch\s*([\[(<>=!~;@]|$)", re.IGNORECASE)
_BUILD_REQUIREMENTS = re.compile(r"""^\s*requires\s*=\s*\[((?:[^\]"'#]|#.*\n|"[^"]*"|'[^']*')*)\]""", re.MULTILINE)


def keep_the_hook(_words: list[str], options: dict[str, Any]) -> None:
    """pip and build replace PYTHONPATH for the Python that runs setup.py."""
    environment = os.environ if options.get("env") is None else options["env"]
    run, path = session.current(), environment.get("PYTHONPATH") or ""
    if run and "OPSBUILD_RUN" in environment and not path.startswith(run.facts.hook_path):
        options["env"] = {**environment, "PYTHONPATH": f"{run.facts.hook_path}:{path}".rstrip(":")}


def patch_wheel_cache(module: Any) -> None:
    """With no folder, pip neither reuses nor keeps the wheels that it builds. Its downloads are still cached."""
    original = module.WheelCache.__init__
    module.WheelCache.__init__ = lambda self, _cache_dir, *args, **kwargs: original(self, "", *args, **kwargs)


def _warn_unless_met(requirement: str, run: session.Session) -> None:
    packaging = sys.modules.get("pip._vendor.packaging.requirements") or importlib.import_module(
        "packaging.requirements"
    )
    wanted, version = packaging.Requirement(requirement), describe_torch()["version"]
    applies = wanted.marker is None or wanted.marker.evaluate()
    if version and applies and not wanted.specifier.contains(version, prereleases=True):
        run.warn(
            f"a project asks to be built with `{requirement}`, and is built with your torch {version} instead",
            "an extension loads only in the torch that it was built with; if the build fails, install one that fits",
        )


def _without_torch(install: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(install)
    def install_the_rest(*args: Any, **kwargs: Any) -> Any:
        run = session.current()
        at = next((i for i, given in enumerate(args) if isinstance(given, (list, set, frozenset, tuple))), None)
        if run is None or at is None:
            return install(*args, **kwargs)
        os.environ[_LENDER] = sys.executable if describe_torch()["root"] else run.facts.python
        for requirement in filter(_TORCH.match, args[at]):
            _warn_unless_met(requirement, run)
        rest = [requirement for requirement in args[at] if not _TORCH.match(requirement)]
        return install(*args[:at], rest, *args[at + 1 :], **kwargs)

    return install_the_rest


def patch_environments(module: ModuleType) -> None:
    for name, owner in vars(module).items():
        if isinstance(owner, type) and owner.__module__ == module.__name__:
            for method in {"install" if "IsolatedEnv" in name else "install_requirements"}.intersection(vars(owner)):
                setattr(owner, method, _without_torch(vars(owner)[method]))


def isolated_folder() -> str:
    """That of this Python's temporary environment; empty if it has none."""
    return next((found[0] for found in map(_ISOLATED.match, [sys.prefix, *sys.path]) if found), "")


def is_for_a_build() -> bool:
    """Whether an installer has started this Python, to fill an isolated environment or to build in one."""
    return _LENDER in os.environ


def _requires_torch() -> bool:
    """An installer runs each step of a build in the project's folder."""
    try:
        listed = _BUILD_REQUIREMENTS.search(Path("pyproject.toml").read_text(errors="replace"))
    except OSError:
        return False
    return any(map(_TORCH.match, re.findall(r"""["']([^"'\n]*)""", listed[1] if listed else "")))


class _Borrower:
    """Finds torch in the lender's folders, and also what torch requires where the isolated environment lacks it.

    An installer would have put those beside torch. A project that imports torch without requiring it was written for a
    build with no isolation, and so gets the lender's other packages too.
    """

    def __init__(self, run: session.Session) -> None:
        self._run = run
        self._is_lending = session.project_names_torch()
        self._is_meant_for_isolation = _requires_torch()
        self._lender: dict[str, Any] = {}  # the answer of _scripts/torch_needs.py

    def _ask_lender(self) -> bool:
        """Returns False if its packages are for another version of Python."""
        if not self._lender:
            self._lender = {"python": ""}  # starting the process may import modules
            printed = subprocess.check_output([self._run.python, _TORCH_NEEDS], env=self._run.users_environment())
            self._lender = json.loads(printed.splitlines()[-1])
        return bool(self._lender["python"] == sys.implementation.cache_tag + sys.abiflags)

    def _find_torch(self) -> ModuleSpec | None:
        if not self._ask_lender():
            cause = (
                f"the isolated build runs in another version of Python than {self._run.python}, which has your torch"
            )
            fix = "add --no-build-isolation (for build, --no-isolation)"
            self._run.note("failed", "the project", problem=Told(cause, fix))
            raise ImportError(cause)
        self._is_lending = True
        return PathFinder.find_spec("torch", self._lender["folders"])

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == "torch":
            return self._find_torch()
        if path is not None or not self._is_lending or not self._ask_lender():
            return None
        modules, folders = self._lender["modules"], self._lender["folders"]
        if name in modules.get("torch", ()):
            return PathFinder.find_spec(name, folders)
        # A torch with no metadata does not say what it requires.
        if modules and self._is_meant_for_isolation and not any(name in names for names in modules.values()):
            return None
        # setuptools adds its own copies of some packages to the end of the path, and those may be too old for torch.
        own = [folder for folder in sys.path if os.path.basename(folder) != "_vendor"]
        return PathFinder.find_spec(name, [*own, *folders])

    def find_distributions(self, context: Any) -> Any:
        from importlib.metadata import DistributionFinder, MetadataPathFinder

        def installed(name: str, folders: list[str]) -> list[Any]:
            return list(MetadataPathFinder.find_distributions(DistributionFinder.Context(name=name, path=folders)))

        asked = re.sub(r"[-_.]+", "_", context.name or "").lower()
        if context.path != sys.path or not (self._is_lending or asked == "torch") or not self._ask_lender():
            return []
        names = (name for name in self._lender["modules"] if asked in ("", name))
        lent = (name for name in names if name == "torch" or not installed(name, sys.path))
        return [found for name in lent for found in installed(name, self._lender["folders"])[:1]]

    def explain_missing_modules(self) -> None:
        """Whoever has the module installed is puzzled that a build cannot import it."""
        original = sys.excepthook

        def explain(kind: Any, error: BaseException, traceback: Any) -> None:
            name = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else ""
            if name and self._ask_lender() and PathFinder.find_spec(name, self._lender["folders"]):
                self._run.warn(
                    f"the isolated build imports `{name}`, which is installed but is not among its requirements",
                    "add it to the project's build-system.requires, or add --no-build-isolation",
                )
            original(kind, error, traceback)

        sys.excepthook = explain


def borrow_torch_if_isolated(run: session.Session) -> None:
    if not isolated_folder() and not (_LENDER in os.environ and importlib.util.find_spec("torch") is None):
        return
    run.python = os.environ.get(_LENDER) or run.facts.python
    borrower = _Borrower(run)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), borrower)
    borrower.explain_missing_modules()
    # A CMake project would have found torch among the isolated environment's packages.
    os.environ.setdefault("Torch_DIR", os.path.join(run.facts.torch, "share/cmake/Torch"))
