"""Answers torch.utils.cpp_extension.load and its kin with a build that has the same sources and flags."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import re
import shlex
import shutil
import sys
import uuid
from types import ModuleType
from typing import Any, Callable, Iterator, Mapping

from _opsbuild_hook import is_on
from opsbuild import OpUnavailable, _serving
from opsbuild._jit import capture, on_the_spot
from opsbuild._jit.call import Call, describe_load, describe_load_inline
from opsbuild._runtime import loader, native, records
from opsbuild._runtime.environment import searched_prefixes, variable
from opsbuild._runtime.records import Problem, Record
from opsbuild._serving import lookups, session

_Describe = Callable[[Mapping[str, Any], "str | None"], Call]
_MANIFEST_OF_RUN = re.compile(r"/calls/([0-9a-f]{16})/ops\.toml$")
_served: dict[str, loader.OpenBuild] = {}  # by library

# What starts a compiler in torch.utils.cpp_extension, below the functions that can be answered.
_COMPILING_FUNCTIONS = (
    "_write_ninja_file_and_build_library",
    "_write_ninja_file_and_compile_objects",
    "_run_ninja_build",
    "_check_and_build_extension_h_precompiler_headers",
)


def _ops_by_jit_name() -> dict[str, list[str]]:
    ops: dict[str, list[str]] = {}
    for record in records.every_record(searched_prefixes()):
        if (name := record.get("serves", {}).get("name")) and record["name"] not in ops.setdefault(name, []):
            ops[name].append(record["name"])
    return ops


def _capture_fix(manifest: str = "") -> str:
    program = shlex.join(getattr(sys, "orig_argv", ["python", *sys.argv]))
    file = shlex.quote(manifest or "ops.toml")
    command = program if len(program) < 200 and "\n" not in program else "COMMAND"
    if _MANIFEST_OF_RUN.search(manifest):
        return f"run `opsbuild run -- {command}`"
    return f"run `opsbuild capture -o {file} -- {command}`, then `opsbuild build --manifest {file}`"


def _what_is_linked(flags: list[str]) -> list[str]:
    """Where a library was found differs from machine to machine, and torch's own are always linked."""
    return [flag for flag in flags if not flag.startswith(("-L", "-ltorch", "-lc10"))]


def _changed_file(call: Call, checksums: list[str], fingerprint: Record) -> str:
    """Each header or archive is looked for where this call would take it from, since the sources may have moved."""
    searched = call.include_dirs + [flag[2:] for flag in call.link_flags if flag.startswith("-L")]
    for name, published in fingerprint["included"].items():
        found = next(filter(os.path.isfile, (os.path.join(folder, name) for folder in searched)), "")
        if found and _serving.differs(found, published):
            return found
    now_in = {own: os.path.dirname(source.path) for source, own in zip(call.sources, checksums) if source.text is None}
    moves = [
        (then, now_in[own]) for own, then in zip(fingerprint["sources"], fingerprint["source_folders"]) if own in now_in
    ]
    for name, published in fingerprint["files"].items():
        built_from = os.path.normpath(os.path.join(fingerprint["folder"], name))
        beside = (
            os.path.join(now, os.path.relpath(built_from, f"{fingerprint['folder']}/{then}")) for then, now in moves
        )
        is_named_by_flag = built_from in " ".join([*call.cxx_flags, *call.nvcc_flags, *call.link_flags])
        for path in (not is_named_by_flag and set(filter(os.path.isfile, map(os.path.normpath, beside)))) or {
            built_from
        }:
            if _serving.differs(path, published):
                return path
    return ""


def _places(call: Call, checksums: list[str], record: Record, built: Record) -> Iterator[lookups.Places]:
    """Where torch would look for the call's files."""
    paths: dict[str, list[str]] = {}  # by checksum, since the sources may have other names and another order by now
    for source, checksum in zip(call.sources, checksums):
        paths.setdefault(checksum, []).append(source.path if source.text is None else "")
    sources = {then: paths[checksum].pop(0) for then, checksum in zip(built["sources"], record["serves"]["sources"])}
    in_variables = lookups.folders_in_variables("CPATH", "CPLUS_INCLUDE_PATH")
    library_dirs = [flag[2:] for flag in call.link_flags if flag.startswith("-L")]
    library_dirs += lookups.folders_in_variables("LIBRARY_PATH")
    kept = [*call.include_dirs, *in_variables, *built["named_folders"]]
    lost = [folder for folder in built["variable_folders"] if folder not in kept]
    yield lookups.Places({"": "", **sources}, call.include_dirs + in_variables, library_dirs, lost_folders=lost)
    # A manifest has one list of folders, but torch gives each compiler only those of its own flags.
    for is_for_nvcc, folders in ((False, call.cxx_include_dirs), (True, call.nvcc_include_dirs)):
        own = {then: now for then, now in sources.items() if then.endswith((".cu", ".cuh")) == is_for_nvcc}
        if own and folders != call.include_dirs:
            yield lookups.Places(own, folders + in_variables, library_dirs)


def _objection(call: Call, checksums: list[str], prefix: str, record: Record, rebuild: str) -> Problem | None:
    fingerprint = record.get("serves")
    anew = _capture_fix(record["manifest"])
    if not fingerprint or fingerprint["name"] != call.name or bool(record["module"]) != call.is_python_module:
        return Problem("it was built for another call", anew)
    if call.has_gpu_code != bool(record["needs"]["gpu_archs"]):
        return Problem(f"it was built {'without' if call.has_gpu_code else 'with'} CUDA sources, unlike the call", anew)
    linked = call.link_flags + [f"-l{name}" for name in call.libraries]
    for kind, wanted, built in (
        ("C++", call.cxx_flags, fingerprint["cxx_flags"]),
        ("nvcc", call.nvcc_flags, fingerprint["nvcc_flags"]),
        ("linker", _what_is_linked(linked), _what_is_linked(fingerprint["link_flags"])),
    ):
        if wanted != built:
            return Problem(f"it was built with the {kind} flags {built}, and the call has {wanted}", anew)
    if len(checksums) != len(fingerprint["sources"]):
        return Problem(
            f"it was built from {len(fingerprint['sources'])} sources, and the call has {len(checksums)}", anew
        )
    again = f"build it again with `{rebuild}`"
    if sorted(checksums) != sorted(fingerprint["sources"]):
        source = next(
            (s for s, own in zip(call.sources, checksums) if own not in fingerprint["sources"]), call.sources[0]
        )
        in_place = os.path.realpath(os.path.dirname(call.sources[0].path)) == os.path.realpath(fingerprint["folder"])
        what = source.path if source.text is None else "the text of its source"
        return Problem(
            f"{what} has changed since it was built", again if in_place and source.text is None else anew, "stale-code"
        )
    if changed := _changed_file(call, checksums, fingerprint):
        return Problem(f"{changed} has changed since it was built", again, "stale-code")
    if difference := lookups.first_difference(prefix, record, functools.partial(_places, call, checksums, record)):
        return Problem(difference, anew, "stale-code")
    return None


def _leave_what_torch_would(call: Call, loaded: Any, library: str, build_directory: Any) -> None:
    """Some programs go on to import the module by its name, or to open the library in their build folder."""
    if call.is_python_module and loaded.__spec__.name in native.self_registered:
        sys.modules[call.name] = loaded
    with contextlib.suppress(OSError):
        if build_directory:
            draft = shutil.copy(library, os.path.join(build_directory, f".{uuid.uuid4().hex}"))
            os.utime(draft, (1, 1))  # or a later compile in this folder would take it for its own result
            os.replace(draft, os.path.join(build_directory, f"{call.name}.so"))


def _not_built(name: str) -> OpUnavailable:
    for failure in filter(None, (records.read_failure(prefix, name) for prefix in searched_prefixes())):
        return OpUnavailable(name, "failed", f"its build failed: {failure.cause}", failure.fix, failure.kind)
    for problem in filter(None, map(records.unreadable, searched_prefixes())):
        return OpUnavailable(name, "damaged", *problem)
    return OpUnavailable(name, "missing", "it has not been built", _capture_fix())


def _objection_for(call: Call) -> loader.Objection:
    return functools.partial(_objection, call, [_serving.checksum(source.content()) for source in call.sources])


def _key_of(call: Call) -> str:
    """That of a build which answers it already, since a program may write its sources to a new folder each time."""
    for op in _ops_by_jit_name().get(call.name, []):
        with contextlib.suppress(OpUnavailable):
            if made_by_run := _MANIFEST_OF_RUN.search(loader.find(op, _objection_for(call))[1]["manifest"]):
                return made_by_run[1]
    return capture.identity(call)


def _open_matching_build(call: Call) -> loader.OpenBuild:
    objection = _objection_for(call)
    refusals = []
    for op in _ops_by_jit_name().get(call.name, []):
        try:
            prefix, record = loader.find(op, objection)
            library = records.library_path(prefix, record)
            if library not in _served:
                _served[library] = loader.open_build(prefix, record)
                _serving.say_served(call.name, library)
        except OpUnavailable as refusal:
            refusals.append(refusal)
        else:
            return _served[library]
    raise refusals[0] if refusals else _not_built(call.name)


def _serve(call: Call, opened: loader.OpenBuild, build_directory: Any) -> Any:
    opened.run_on_load()
    library = records.library_path(opened.prefix, opened.record)
    _leave_what_torch_would(call, opened.op, library, build_directory)
    return opened.op if call.is_python_module else library


def _own_copy(argument: Any) -> Any:
    """torch adds to the lists that it is given, so a later call with the same list would differ once this is served."""
    return list(argument) if isinstance(argument, list) else argument


def _answering(original: Callable[..., Any], describe: _Describe, module: ModuleType) -> Callable[..., Any]:
    @functools.wraps(original)
    def answer(*args: Any, **kwargs: Any) -> Any:
        if _serving.was_told():
            return original(*args, **kwargs)

        def leave_to_torch() -> Any:
            with _serving.already_told():  # `load` goes on to `_jit_compile`
                return original(*map(_own_copy, args), **{key: _own_copy(value) for key, value in kwargs.items()})

        try:
            arguments = inspect.signature(original).bind(*args, **kwargs).arguments
        except TypeError:
            return leave_to_torch()  # some packages tell torch's versions apart by the words of that error
        run = session.building()
        try:
            if any(map(arguments.get, ("is_standalone", "with_sycl", "sycl_sources"))):
                cause = "opsbuild builds neither programs nor SYCL code"
                raise OpUnavailable(arguments["name"], "missing", cause, "run this where a compiler is allowed")
            call = describe(arguments, getattr(module, "CUDA_HOME", None))
            capture.note_call(call)
            open_build = functools.partial(_open_matching_build, call)
            opened = on_the_spot.build(run, call, _key_of(call), open_build) if run else open_build()
        except OpUnavailable as refusal:
            if run:
                return on_the_spot.compile_with_torch(run, refusal, leave_to_torch)
            if not variable("OPSBUILD_CAPTURE"):
                _serving.allow_compiling(refusal)
        else:
            return _serve(call, opened, arguments.get("build_directory"))
        return leave_to_torch()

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
    if not (_serving.is_watched() or _ops_by_jit_name() or any(map(records.unreadable, searched_prefixes()))):
        return
    capture.note_hooked()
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
