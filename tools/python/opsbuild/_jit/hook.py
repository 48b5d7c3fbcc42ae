"""Answers torch.utils.cpp_extension.load and load_inline with a build that has the same sources and flags."""

from __future__ import annotations

import functools
import inspect
import os
import shlex
import sys
from types import ModuleType
from typing import Any, Callable, Mapping

from opsbuild import OpUnavailable, _loader, _records, _serving
from opsbuild._environment import searched_prefixes, variable
from opsbuild._jit import capture
from opsbuild._jit.call import Call, describe_load, describe_load_inline
from opsbuild._records import Problem, Record

_Describe = Callable[[Mapping[str, Any], "str | None"], Call]
_served: dict[tuple[str, str], Any] = {}  # by op and build


def _ops_by_jit_name() -> dict[str, list[str]]:
    ops: dict[str, list[str]] = {}
    for prefix in searched_prefixes():
        for op in _records.built_ops(prefix):
            for record in _records.read_records(prefix, op).records:
                if (name := record.get("serves", {}).get("name")) and op not in ops.setdefault(name, []):
                    ops[name].append(op)
    return ops


def _capture_fix(manifest: str = "") -> str:
    program = shlex.join(getattr(sys, "orig_argv", ["python", *sys.argv]))
    file = shlex.quote(manifest or "ops.toml")
    command = program if len(program) < 200 and "\n" not in program else "COMMAND"
    return f"run `opsbuild capture -o {file} -- {command}`, then `opsbuild build --manifest {file}`"


def _what_is_linked(flags: list[str]) -> list[str]:
    """Where a library was found differs from machine to machine, and torch's own are always linked."""
    return [flag for flag in flags if not flag.startswith(("-L", "-Wl,-rpath", "-ltorch", "-lc10"))]


def _changed_header(call: Call, serves: Record) -> str:
    for name, published in serves["included"].items():
        found = next(filter(os.path.isfile, (os.path.join(folder, name) for folder in call.include_dirs)), "")
        if found and _serving.differs(found, published):
            return found
    return _serving.first_changed(os.path.dirname(call.sources[0].path) or serves["folder"], serves["files"])


def _objection(call: Call, checksums: list[str], record: Record, rebuild: str) -> Problem | None:
    serves = record.get("serves")
    anew = _capture_fix(record["manifest"])
    if not serves or serves["name"] != call.name or bool(record["module"]) != call.is_python_module:
        return Problem("it was built for another call", anew)
    linked = call.link_flags + [f"-l{name}" for name in call.libraries]
    for kind, wanted, built in (
        ("C++", call.cxx_flags, serves["cxx_flags"]),
        ("nvcc", call.nvcc_flags, serves["nvcc_flags"]),
        ("linker", _what_is_linked(linked), _what_is_linked(serves["link_flags"])),
    ):
        if wanted != built:
            return Problem(f"it was built with the {kind} flags {built}, and the call has {wanted}", anew)
    if len(checksums) != len(serves["sources"]):
        return Problem(f"it was built from {len(serves['sources'])} sources, and the call has {len(checksums)}", anew)
    again = f"build it again with `{rebuild}`"
    if sorted(checksums) != sorted(serves["sources"]):
        source = next((s for s, own in zip(call.sources, checksums) if own not in serves["sources"]), call.sources[0])
        in_place = os.path.realpath(os.path.dirname(call.sources[0].path)) == os.path.realpath(serves["folder"])
        what = source.path if source.text is None else "the text of its source"
        return Problem(f"{what} has changed since it was built", again if in_place and source.text is None else anew)
    if header := _changed_header(call, serves):
        return Problem(f"{header} has changed since it was built", again)
    return None


def _serve(call: Call) -> Any:
    objection = functools.partial(_objection, call, [_serving.checksum(source.content()) for source in call.sources])
    refusals = []
    for op in _ops_by_jit_name().get(call.name, []):
        try:
            prefix, record = _loader.find(op, objection)
            if (op, record["build"]) not in _served:
                loaded = _served[op, record["build"]] = _loader.open_build(prefix, record)
                _serving.say_served(call.name, loaded.__file__ if call.is_python_module else loaded.library)
        except OpUnavailable as refusal:
            refusals.append(refusal)
        else:
            loaded = _served[op, record["build"]]
            return loaded if call.is_python_module else loaded.library
    raise refusals[0] if refusals else OpUnavailable(call.name, "missing", "it has not been built", _capture_fix())


def _answering(original: Callable[..., Any], describe: _Describe, module: ModuleType) -> Callable[..., Any]:
    @functools.wraps(original)
    def answer(*args: Any, **kwargs: Any) -> Any:
        if _serving.was_told():
            return original(*args, **kwargs)
        arguments = inspect.signature(original).bind(*args, **kwargs).arguments
        try:
            if any(map(arguments.get, ("is_standalone", "with_sycl", "sycl_sources"))):
                cause = "opsbuild builds neither programs nor SYCL code"
                raise OpUnavailable(arguments["name"], "missing", cause, "run this where a compiler is allowed")
            call = describe(arguments, getattr(module, "CUDA_HOME", None))
            capture.note_call(call)
            return _serve(call)
        except OpUnavailable as refusal:
            if not variable("OPSBUILD_CAPTURE"):
                _serving.allow_compiling(refusal)
        return original(*args, **kwargs)

    return answer


def patch_cpp_extension(module: Any) -> None:
    if _serving.is_watched() or _ops_by_jit_name():
        capture.note_hooked()
        module.load = _answering(module.load, describe_load, module)
        module.load_inline = _answering(module.load_inline, describe_load_inline, module)
