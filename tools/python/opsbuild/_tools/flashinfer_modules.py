"""`opsbuild build --from flashinfer MODULE...`: finds FlashInfer's modules by name, and builds them with no job."""

from __future__ import annotations

import contextlib
import ctypes
import difflib
import functools
import importlib
import inspect
import os
import sys
from typing import Any, Callable

from opsbuild._runtime import native
from opsbuild._serving.protocol import Told
from opsbuild._serving.session import Declined
from opsbuild._tools.contract import RECORD_THE_JOB, WrongNames
from opsbuild._tools.flashinfer import FLASHINFER, provide

_COMMAND = "opsbuild build --from flashinfer"
_FINDING_NAMES = (
    "`flashinfer list-modules` prints the names, and ~/.cache/flashinfer/*/*/cached_ops has those that your jobs have "
    f"compiled; `{RECORD_THE_JOB}` records a job's modules with no names"
)


def _known() -> dict[str, Any]:
    return dict(sys.modules["flashinfer.jit.core"].jit_spec_registry.get_all_specs())


def _generate_by_name(name: str) -> None:
    """Most modules that have no variants come from a function such as `gen_norm_module`."""
    for part in [module for key, module in sys.modules.items() if key.startswith("flashinfer.jit.")]:
        generate = getattr(part, f"gen_{name}_module", None)
        if generate and not inspect.signature(generate).parameters:
            with contextlib.suppress(Exception):  # the whole list is tried next
                generate()
            return


def _generate_all() -> dict[str, str]:
    """Generates all that FlashInfer's own prebuilt wheels have. Returns the errors of the generators that fail."""
    aot: Any = importlib.import_module("flashinfer.aot")
    errors: dict[str, str] = {}

    def forgiving(name: str, generate: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(generate)
        def attempt(*args: Any, **kwargs: Any) -> Any:
            try:
                return generate(*args, **kwargs)
            except Exception as error:
                errors[name] = str(error)
                return _Absent()

        return attempt

    for name, generate in list(vars(aot).items()):
        if name.startswith("gen_") and getattr(generate, "__module__", aot.__name__) != aot.__name__:
            setattr(aot, name, forgiving(name, generate))
    aot.register_default_modules()
    return errors


class _Absent(tuple):  # type: ignore[type-arg]
    """What FlashInfer's list takes for a module, or for several."""

    name = ""


def _refuse_download(*_args: Any, **_kwargs: Any) -> None:
    raise RuntimeError("it needs files that `flashinfer download-cubin` fetches")


def _specs_named(names: list[str]) -> list[Any]:
    # Some generators download headers. Looking for a name must not wait for a network.
    vars(importlib.import_module("flashinfer.jit.cubin_loader"))["download_file"] = _refuse_download
    for name in names:
        _generate_by_name(name)
    errors = _generate_all() if set(names) - set(_known()) else {}
    known = _known()
    for name in (name for name in names if name not in known):
        if cause := errors.get(f"gen_{name}_module"):
            raise Declined(Told(f"FlashInfer cannot generate `{name}`: {cause}", "mend that, and build it again"))
        begun = sorted(other for other in known if other.startswith(name))
        close = begun[:1] or difflib.get_close_matches(name, known, n=1)
        archs = os.environ.get("FLASHINFER_CUDA_ARCH_LIST", "")
        cause = f"FlashInfer lists no module `{name}` for {f'GPU architecture {archs}' if archs else 'these GPUs'}"
        raise WrongNames(cause, "".join(f"did you mean `{other}`? " for other in close) + _FINDING_NAMES)
    return [known[name] for name in dict.fromkeys(names)]


def _load(spec: Any, cuda_home: str) -> None:
    try:
        spec.load(spec.jit_library_path)
    except RuntimeError as error:
        if "libcuda.so" not in str(error) or native.is_open("libcuda.so.1"):
            raise
        ctypes.CDLL(f"{cuda_home}/lib64/stubs/libcuda.so")  # this machine has no driver
        spec.load(spec.jit_library_path)


def prebuild(names: list[str]) -> None:
    if not names:
        raise WrongNames("name the modules to build, as in `norm` or `sampling`", _FINDING_NAMES)
    run = FLASHINFER.run
    assert run is not None
    if not run.facts.cuda_home:
        raise Declined(Told("FlashInfer's modules need a CUDA toolkit, and none works here", "see the warning above"))
    run.facts = run.facts._replace(pretends=False)  # FlashInfer is told the architectures, and needs no GPU
    importlib.import_module("flashinfer.jit")
    specs = _specs_named([name[len("flashinfer.") :] if name.startswith("flashinfer.") else name for name in names])
    lacking = provide(specs, _COMMAND)
    for _, (group, _, problem), _ in lacking:
        run.note("failed", group, problem=Told(problem.cause, problem.fix, problem.kind or ""))
    for spec in specs:
        if all(spec is not failed for failed, _, _ in lacking):
            _load(spec, run.facts.cuda_home)
