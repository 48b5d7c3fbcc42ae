"""Makes the isolated builds of pip, build and uv use the user's own torch.

Isolation stays on, so a project's other build requirements are installed as usual. Only torch is taken off that list,
and the isolated Python imports the user's. For uv, which is no Python program, _scripts/torch_stub.py does the first.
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
from types import ModuleType
from typing import Any, Callable

from opsbuild._runtime.packages import describe_torch
from opsbuild._serving import session
from opsbuild._serving.protocol import Told

_LENDER = "OPSBUILD_RUN_LENDER"  # the Python that pip or build runs in, if that has torch
_ISOLATED = re.compile(r".*/((pip-)?build-env-[^/]+|builds-v[0-9]+/[^/]+)")
_TORCH = re.compile(r"\s*torch\s*([\[(<>=!~;@]|$)", re.IGNORECASE)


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


class _Borrower:
    """Finds torch in the lender's folders. From then on, what else is missing here is looked for there too."""

    def __init__(self, run: session.Session) -> None:
        self._run = run

    @functools.cached_property
    def _folders(self) -> list[str]:
        code = "import json, sys; print(json.dumps([sys.implementation.cache_tag + sys.abiflags, *sys.path[1:]]))"
        printed = subprocess.check_output([self._run.python, "-c", code], env=self._run.users_environment())
        python, *folders = json.loads(printed.splitlines()[-1])
        if python != sys.implementation.cache_tag + sys.abiflags:
            cause = (
                f"the isolated build runs in another version of Python than {self._run.python}, which has your torch"
            )
            fix = "add --no-build-isolation (for build, --no-isolation)"
            self._run.note("failed", "the project", problem=Told(cause, fix))
            raise ImportError(cause)
        return list(folders)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "torch":
            return None
        sys.path += [folder for folder in self._folders if folder not in sys.path]
        return PathFinder.find_spec(name, self._folders)

    def find_distributions(self, context: Any) -> Any:
        from importlib.metadata import DistributionFinder, MetadataPathFinder

        asked = DistributionFinder.Context(name="torch", path=self._folders) if context.name == "torch" else None
        return MetadataPathFinder.find_distributions(asked) if asked else []


def borrow_torch_if_isolated(run: session.Session) -> None:
    if not isolated_folder() and not (_LENDER in os.environ and importlib.util.find_spec("torch") is None):
        return
    run.python = os.environ.get(_LENDER) or run.facts.python
    sys.meta_path.insert(1, _Borrower(run))  # after the hook's own finder, which asks the others
    # A CMake project would have found torch among the isolated environment's packages.
    os.environ.setdefault("Torch_DIR", os.path.join(run.facts.torch, "share/cmake/Torch"))
