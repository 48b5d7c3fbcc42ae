"""Makes the isolated builds of pip, build and uv use the user's own torch.

Isolation stays on, so a project's other build requirements are installed as usual. Only torch is replaced, by the empty
wheel of torch_stub.py, and the isolated Python imports the user's, with the packages that torch requires.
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

from opsbuild._run import torch_stub
from opsbuild._runtime.packages import describe_torch
from opsbuild._serving import session
from opsbuild._serving.protocol import Told

_LENDER = "OPSBUILD_RUN_LENDER"  # the Python that pip or build runs in, if that has torch
_TORCH_NEEDS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_scripts/torch_needs.py")
_ISOLATED = re.compile(r".*/((pip-)?build-env-[^/]+|builds-v[0-9]+/[^/]+)")
_OWN_MODULES = {
    "setuptools",
    "pkg_resources",
    "_distutils_hack",
}  # torch's bound on these is no reason to overrule a project's
_LIST_OF_KEY = r"""\s*=\s*\[((?:[^\]"'#]|#.*\n|"[^"]*"|'[^']*')*)\]"""


def is_on_torch(requirement: str) -> bool:
    return bool(re.match(r"\s*torch\s*([\[(<>=!~;@]|$)", requirement, re.IGNORECASE))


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


def warn_of_another_torch(requirement: str, version: str, run: session.Session) -> None:
    run.warn(
        f"a project asks to be built with `{requirement}`, and is built with your torch {version} instead",
        "an extension loads only in the torch that it was built with; if the build fails, install one that fits",
    )


def _warn_unless_met(requirement: str, run: session.Session) -> None:
    packaging = sys.modules.get("pip._vendor.packaging.requirements") or importlib.import_module(
        "packaging.requirements"
    )
    wanted, version = packaging.Requirement(requirement), describe_torch()["version"]
    applies = wanted.marker is None or wanted.marker.evaluate()
    if version and applies and not wanted.specifier.contains(version, prereleases=True):
        warn_of_another_torch(requirement, version, run)


def _without_torch(install: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(install)
    def install_the_rest(*args: Any, **kwargs: Any) -> Any:
        run = session.current()
        at = next((i for i, given in enumerate(args) if isinstance(given, (list, set, frozenset, tuple))), None)
        if run is None or at is None:
            return install(*args, **kwargs)
        os.environ[_LENDER] = sys.executable if describe_torch()["root"] else run.facts.python
        for requirement in filter(is_on_torch, args[at]):
            _warn_unless_met(requirement, run)
        rest = [requirement for requirement in args[at] if not is_on_torch(requirement)]
        rest += run.facts.build_requirements
        if rest:
            rest.append(torch_stub.requirement(run.folder, describe_torch()["version"] or run.facts.torch_version))
        return install(*args[:at], rest, *args[at + 1 :], **kwargs)

    return install_the_rest


def _allowing_any_torch(check: Callable[..., Any]) -> Callable[..., Any]:
    """pip compares what a backend asks for, as with `setup_requires`, with the stub that it has installed."""

    @functools.wraps(check)
    def check_the_rest(environment: Any, requirements: Any) -> Any:
        run = session.current()
        if run is None or "NoOp" in type(environment).__name__:
            return check(environment, requirements)
        conflicts, missing = check(environment, requirements)
        for installed, wanted in (conflict for conflict in conflicts if is_on_torch(conflict[1])):
            warn_of_another_torch(wanted, installed.rpartition("=")[2], run)
        return {conflict for conflict in conflicts if not is_on_torch(conflict[1])}, missing

    return check_the_rest


def patch_environments(module: ModuleType) -> None:
    for name, owner in vars(module).items():
        if isinstance(owner, type) and owner.__module__ == module.__name__:
            for method in {"install" if "IsolatedEnv" in name else "install_requirements"}.intersection(vars(owner)):
                setattr(owner, method, _without_torch(vars(owner)[method]))
                if hasattr(owner, "check_requirements"):
                    owner.check_requirements = _allowing_any_torch(owner.check_requirements)


def isolated_folder() -> str:
    """That of this Python's temporary environment; empty if it has none."""
    return next((found[0] for found in map(_ISOLATED.match, [sys.prefix, *sys.path]) if found), "")


def is_for_a_build() -> bool:
    """Whether an installer has started this Python, to fill an isolated environment or to build in one."""
    return _LENDER in os.environ


def projects_requirements_on_torch(key: str = "requires") -> list[str]:
    """An installer runs each step of a build in the project's folder."""
    try:
        listed = re.search(rf"(?m)^\s*{key}{_LIST_OF_KEY}", Path("pyproject.toml").read_text(errors="replace"))
    except OSError:
        return []
    texts = re.findall(r"""#.*|(["'])((?:\\.|[^\\\n])*?)\1""", listed[1] if listed else "")
    return [text.replace('\\"', '"') for _quote, text in texts if is_on_torch(text)]


def _installed(name: str | None, folders: list[str]) -> list[Any]:
    from importlib.metadata import DistributionFinder, MetadataPathFinder

    return list(MetadataPathFinder.find_distributions(DistributionFinder.Context(name=name, path=folders)))


def releases_for_another_torch(version: str, bound: str = "[<>=]") -> list[Any]:
    """The packages that this environment has got beside a torch of another version, and that put such a bound on it."""
    own = _installed("torch", sys.path)[:1]
    if not own or own[0].version.partition("+")[0] == version.partition("+")[0]:
        return []

    def is_bound(text: str) -> bool:
        wanted, _, marker = text.partition(";")
        return bool(is_on_torch(wanted) and re.search(bound, wanted)) and "extra" not in marker

    return [found for found in _installed(None, sys.path) if any(map(is_bound, found.requires or []))]


class _Borrower:
    """Finds torch in the lender's folders, and also what torch requires where the isolated environment lacks it.

    An installer would have put those beside torch. A project that imports torch without requiring it was written for a
    build with no isolation, and so gets the lender's other packages too.
    """

    def __init__(self, run: session.Session) -> None:
        self._run = run
        self._is_lending = session.project_names_torch()
        self._is_meant_for_isolation = bool(projects_requirements_on_torch())
        self._lender: dict[str, Any] = {}  # the answer of _scripts/torch_needs.py

    def _ask_lender(self) -> bool:
        """Returns False if its packages are for another version of Python."""
        if not self._lender:
            self._lender = {"python": ""}  # starting the process may import modules
            printed = subprocess.check_output([self._run.python, _TORCH_NEEDS], env=self._run.users_environment())
            importlib.import_module("importlib.metadata")
            self._lender = json.loads(printed.splitlines()[-1])
        return bool(self._lender["python"] == sys.implementation.cache_tag + sys.abiflags)

    def _own_folders(self) -> list[str]:
        """setuptools puts its own copies of some packages last on the path, and those may be too old for torch."""
        return [folder for folder in sys.path if os.path.basename(folder) != "_vendor"]

    def _is_too_old_for_torch(self, module: str) -> bool:
        for name, modules in self._lender["modules"].items():
            for own in (
                _installed(name, self._own_folders())[:1] if module in modules and module not in _OWN_MODULES else []
            ):
                return bool(
                    [int(part) for part in re.findall(r"\d+", own.version)] + [0, 0]
                    < self._lender["lowest"].get(name, [])
                )
        return False

    def _warn_of_other_releases(self) -> None:
        """uv_requirements.py cannot replace them where the project rules out the user's torch."""
        version = self._run.facts.torch_version
        for found in [] if is_for_a_build() else releases_for_another_torch(version, "=="):
            self._run.warn(
                f"the isolated build has `{found.metadata['Name']}` {found.version}, which is for another torch than "
                f"your {version}",
                "if the build fails, install the release for your torch, and give uv --no-build-isolation",
            )

    def _find_torch(self) -> ModuleSpec | None:
        if not self._ask_lender():
            cause = (
                f"the isolated build runs in another version of Python than {self._run.python}, which has your torch"
            )
            fix = "add --no-build-isolation (for build, --no-isolation)"
            self._run.note("failed", "the project", problem=Told(cause, fix))
            raise ImportError(cause)
        self._is_lending = True
        needed = {module for modules in self._lender["modules"].values() for module in modules}
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in needed - _OWN_MODULES and "/_vendor/" in (
                getattr(module, "__file__", "") or ""
            ):
                del sys.modules[name]
        self._warn_of_other_releases()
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
        own = [] if self._is_too_old_for_torch(name) else self._own_folders()
        return PathFinder.find_spec(name, [*own, *folders])

    def find_distributions(self, context: Any) -> Any:
        asked = re.sub(r"[-_.]+", "_", context.name or "").lower()
        if context.path != sys.path or not (self._is_lending or asked == "torch") or not self._ask_lender():
            return []
        names = (name for name in self._lender["modules"] if asked in ("", name))
        lent = (name for name in names if name == "torch" or not _installed(name, sys.path))
        return [found for name in lent for found in _installed(name, self._lender["folders"])[:1]]

    def has_module(self, name: str) -> bool:
        return self._ask_lender() and PathFinder.find_spec(name, self._lender["folders"]) is not None


def missing_module_problem(name: str) -> Told | None:
    """For a module that a package's script cannot import."""
    borrower = next((finder for finder in sys.meta_path if isinstance(finder, _Borrower)), None)
    if name == "pkg_resources":
        fix = (
            "add `--build-with 'setuptools<81'` to `opsbuild run`" if borrower else "run `pip install 'setuptools<81'`"
        )
        return Told("its script imports `pkg_resources`, which setuptools no longer has", fix)
    if borrower is None:
        return None
    state = "is installed but is" if borrower.has_module(name) else "is"
    return Told(
        f"the isolated build imports `{name}`, which {state} not among its requirements",
        f"add `--build-with {name}` to `opsbuild run`, or the name of the package that has it; "
        "or install it, and give the installer --no-build-isolation",
    )


def borrow_torch_if_isolated(run: session.Session) -> None:
    if not isolated_folder() and not (_LENDER in os.environ and importlib.util.find_spec("torch") is None):
        return
    run.python = os.environ.get(_LENDER) or run.facts.python
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Borrower(run))
    # A CMake project would have found torch among the isolated environment's packages.
    os.environ.setdefault("Torch_DIR", os.path.join(run.facts.torch, "share/cmake/Torch"))


def stop_borrowing() -> None:
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _Borrower)]
