"""Answers torch.utils.cpp_extension.load and its kin with a build that has the same sources and flags."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import shlex
import sys
from types import ModuleType
from typing import Any, Callable, Mapping

from _opsbuild_hook import is_on
from opsbuild import OpUnavailable, _serving
from opsbuild._jit import build_folder, by_name, matching, notes, on_the_spot
from opsbuild._jit.call import Call, describe_load, describe_load_inline, digest
from opsbuild._runtime import loader, native, records
from opsbuild._runtime.environment import searched_prefixes, variable
from opsbuild._runtime.records import Record
from opsbuild._serving import session
from opsbuild._serving.invocation import GPU_ARCHS, Invocation

_Describe = Callable[[Mapping[str, Any], "str | None", str], Call]
_served: dict[str, loader.OpenBuild] = {}  # by library
_results: dict[tuple[str, ...], Any] = {}  # of each call, by its library's folder and name, and its sources' paths
_usual_nvcc_flags: list[str] = []  # torch's COMMON_NVCC_FLAGS, before the program could change them
_versions: dict[str, tuple[int, str]] = {}  # for each name, how often its call has changed, and a digest of the last

# What starts a compiler in torch.utils.cpp_extension, below the functions that can be answered.
_COMPILING_FUNCTIONS = (
    "_write_ninja_file_and_build_library",
    "_write_ninja_file_and_compile_objects",
    "_run_ninja_build",
    "_check_and_build_extension_h_precompiler_headers",
)


def _folder_of(arguments: Mapping[str, Any], module: Any) -> str:
    """Where torch would build. A job that is served needs no such folder, and may be unable to make one."""
    with contextlib.suppress(OSError, AttributeError, KeyError, RuntimeError):
        folder = arguments.get("build_directory") or module._get_build_directory(arguments["name"], False)
        os.makedirs(folder, exist_ok=True)
        return str(os.path.realpath(folder))
    return ""


def _add_listed_archs(call: Call, module: Any) -> None:
    """As torch does, for a call that names no architecture."""
    if (
        call.has_gpu_code
        and variable("TORCH_CUDA_ARCH_LIST") not in ("", "native")
        and not call.flags("nvcc").options(*GPU_ARCHS)
    ):
        with contextlib.suppress(ValueError):  # a list that torch cannot read must not keep a build from being served
            call.nvcc_flags[:0] = module._get_cuda_arch_flags([])


def _add_changed_nvcc_flags(call: Call, module: Any) -> None:
    """Programs change that list of torch's, mostly to get the operators of `half` back. The command gives the usual."""
    now = getattr(module, "COMMON_NVCC_FLAGS", [])
    if not call.has_gpu_code or now == _usual_nvcc_flags:
        return
    removed = Invocation("nvcc", [flag for flag in _usual_nvcc_flags if flag not in now])
    added = shlex.split(" ".join(flag for flag in now if flag not in _usual_nvcc_flags))
    if others := removed.without("define").words:
        cause = f"the program has taken {others[0]} out of torch's COMMON_NVCC_FLAGS"
        raise OpUnavailable(call.name, "missing", cause, "leave it there, or run this where a compiler is allowed")
    defined = {value.partition("=")[0] for value in Invocation("nvcc", added + call.nvcc_flags).values("define")}
    call.nvcc_flags[:0] = [*(f"-U{name}" for name in removed.values("define") if name not in defined), *added]


def _add_version(call: Call) -> None:
    """A process cannot load two libraries of one name, so torch renames a call that differs from the one before."""
    now = digest(
        call.checksums,
        call.cxx_flags,
        call.nvcc_flags,
        call.link_flags,
        call.libraries,
        call.include_dirs,
        call.folder,
        call.is_python_module,
    )
    version, last = _versions.get(call.name, (0, now))
    version += last != now
    _versions[call.name] = version, now
    call.extension_name = f"{call.name}_v{version}" if version else call.name


def _read_call(describe: _Describe, arguments: Mapping[str, Any], module: Any) -> Call:
    if any(map(arguments.get, ("is_standalone", "with_sycl", "sycl_sources"))):
        cause = "opsbuild builds neither programs nor SYCL code"
        raise OpUnavailable(arguments["name"], "missing", cause, "run this where a compiler is allowed")
    try:
        call = describe(arguments, getattr(module, "CUDA_HOME", None), _folder_of(arguments, module))
    except ValueError as error:
        cause = f"a shell cannot read its flags ({error})"
        raise OpUnavailable(arguments["name"], "failed", cause, "quote them as you would in a shell") from None
    _add_version(call)
    _add_listed_archs(call, module)
    _add_changed_nvcc_flags(call, module)
    return call


def _open(call: Call, prefix: str, record: Record) -> loader.OpenBuild:
    library = records.library_path(prefix, record)
    if library not in _served:
        _served[library] = loader.open_build(prefix, record)
        _serving.say_served(call.name, library)
    return _served[library]


def _serve(call: Call, opened: loader.OpenBuild) -> Any:
    opened.run_on_load()
    library = records.library_path(opened.prefix, opened.record)
    path = build_folder.leave_library(library, call.folder, call.extension_name)
    if not call.is_python_module:
        return path
    opened.op.__name__, opened.op.__file__ = call.extension_name, path
    if opened.op.__spec__.name in native.self_registered:
        sys.modules[call.extension_name] = opened.op  # some programs go on to import it
    else:
        by_name.offer(call.extension_name, opened.op)
    return opened.op


def _own_copy(argument: Any) -> Any:
    """torch adds to the lists that it is given, so a later call with the same list would differ once this is served."""
    return list(argument) if isinstance(argument, list) else argument


def _answering(original: Callable[..., Any], describe: _Describe, module: ModuleType) -> Callable[..., Any]:
    @functools.wraps(original)
    def answer(*args: Any, **kwargs: Any) -> Any:
        if _serving.was_told():
            return original(*args, **kwargs)

        try:
            bound = inspect.signature(original).bind(*args, **kwargs)
        except TypeError:
            return original(*args, **kwargs)  # some packages tell torch's versions apart by the words of that error
        arguments = bound.arguments

        def leave_to_torch() -> Any:
            with _serving.already_told():  # `load` goes on to `_jit_compile`
                return original(
                    *map(_own_copy, bound.args), **{key: _own_copy(value) for key, value in bound.kwargs.items()}
                )

        def refused(refusal: OpUnavailable) -> Any:
            if run:
                return on_the_spot.compile_with_torch(run, refusal, leave_to_torch)
            if not variable("OPSBUILD_CAPTURE"):
                _serving.allow_compiling(refusal)
            return leave_to_torch()

        def first_result(call: Call) -> Any:
            notes.capture(call)
            cuda_home = getattr(module, "CUDA_HOME", None) or ""
            try:
                opened = _open(call, *(on_the_spot.build(run, call, cuda_home) if run else matching.find(call)))
            except OpUnavailable as error:
                refusal = error  # so that an error of torch's is not shown as one that arose in handling this
            else:
                return _serve(call, opened)
            if call.folder:
                build_folder.clear_place(call.folder, call.extension_name)
                if call.extension_name != call.name:  # torch has not seen the calls that were served
                    arguments.update(name=call.extension_name, build_directory=call.folder)
            return refused(refusal)

        run = session.building()
        try:
            call = _read_call(describe, arguments, module)
        except OpUnavailable as refusal:
            return refused(refusal)
        # torch gives a repeated call the library that it has loaded, even if a header has changed since.
        place = (call.folder, call.extension_name, *(source.path for source in call.sources))
        if place not in _results:
            _results[place] = first_result(call)
        return _results[place]

    return answer


def _forbidding(original: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(original)
    def compile_if_allowed(*args: Any, **kwargs: Any) -> Any:
        if is_on("OPSBUILD_NO_JIT") and not variable("OPSBUILD_CAPTURE"):
            cause = f"the program has called torch's {name}, and OPSBUILD_NO_JIT forbids compiling"
            fix = "no prebuilt op can answer that call; unset OPSBUILD_NO_JIT for this command"
            raise OpUnavailable(name, "missing", cause, fix)
        return original(*args, **kwargs)

    return compile_if_allowed


def build_extension_class(module: ModuleType) -> Any:
    """Newer torches complete it on its first use, with an import that they avoid until then."""
    return vars(module).get("BuildExtension") or vars(module).get("_BUILD_EXTENSION_CLASS")


def patch_cpp_extension(module: Any) -> None:
    if not (_serving.is_watched() or matching.has_any() or any(map(records.unreadable, searched_prefixes()))):
        return
    notes.note_hooked()
    _usual_nvcc_flags[:] = getattr(module, "COMMON_NVCC_FLAGS", [])
    for name, describe in (
        ("load", describe_load),
        ("load_inline", describe_load_inline),
        ("_jit_compile", describe_load),
    ):
        if hasattr(module, name):
            setattr(module, name, _answering(getattr(module, name), describe, module))
    for name in filter(vars(module).__contains__, _COMPILING_FUNCTIONS):
        setattr(module, name, _forbidding(getattr(module, name), name))
    extension = build_extension_class(module)  # without ninja, setuptools runs the compiler itself
    if extension is not None:
        extension.build_extensions = _forbidding(extension.build_extensions, "BuildExtension")
