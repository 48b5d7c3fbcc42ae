"""Finds the build that answers a call: one that torch's own compile of that call would have equalled."""

from __future__ import annotations

import functools
import os
import shlex
from typing import Dict, Iterator, List, Tuple

from opsbuild import OpUnavailable
from opsbuild._jit.call import Call, compiler_now, kind_of_compiler, nvcc_variables
from opsbuild._runtime import loader, records
from opsbuild._runtime.environment import searched_prefixes
from opsbuild._runtime.fit import runs_on_a_gpu_here
from opsbuild._runtime.hidden import Revealer, hidden_path
from opsbuild._runtime.host import probe_host
from opsbuild._runtime.records import Problem, Record
from opsbuild._serving import lookups
from opsbuild._serving.invocation import GPU_ARCHS, Invocation

_TORCHS_LIBRARIES = ("c10", "c10_cuda", "torch", "torch_cpu", "torch_cuda", "torch_python")
# These differ from machine to machine, and the files that they lead to are compared instead.
_SEARCHED = ("include_folder", "system_folder", "library_folder")
_UNUSED = "-"  # as a record's `extension_name`

_Index = Dict[str, Dict[Tuple[str, ...], List[Record]]]


@functools.lru_cache(maxsize=None)
def _index_of(prefixes: tuple[str, ...]) -> _Index:
    """The records of calls, by their names and their sources' checksums. They only say which ops to look at."""
    index: _Index = {}
    for record in records.every_record(list(prefixes)):
        remember(record, index)
    return index


def _index() -> _Index:
    return _index_of(tuple(searched_prefixes()))


def remember(record: Record, index: _Index | None = None) -> None:
    if name := record.get("serves", {}).get("name"):
        by_sources = (_index() if index is None else index).setdefault(name, {})
        by_sources.setdefault(tuple(sorted(record["serves"]["sources"])), []).append(record)


def has_any() -> bool:
    return bool(_index())


def _how_to_build(record: Record | None) -> str:
    """The job's own command is not repeated, because its arguments may hold a secret."""
    if not record or record["serves"].get("call"):
        return "run `opsbuild run -- COMMAND`"
    file = shlex.quote(record["manifest"])
    return f"run `opsbuild capture -o {file} -- COMMAND`, then `opsbuild build --manifest {file}`"


def _comparable(dialect: str, words: list[str]) -> list[str]:
    flags = Invocation(dialect, words).hidden().without(*_SEARCHED, *GPU_ARCHS)
    flags = flags.rewritten(
        lambda option: None if option.role == "library" and option.value in _TORCHS_LIBRARIES else option
    )
    if flags.options("link_mode"):
        return flags.words
    return flags.without("library").words + [f"-l{name}" for name in dict.fromkeys(flags.values("library"))]


def _other_flags(call: Call, serves: Record) -> str:
    for tool, dialect, wanted, built in (
        ("C++", "cc", call.flags("cc").words, serves["cxx_flags"]),
        ("nvcc", "nvcc", call.flags("nvcc").words, serves["nvcc_flags"]),
        ("linker", "cc", call.link_flags + [f"-l{name}" for name in call.libraries], serves["link_flags"]),
    ):
        if _comparable(dialect, wanted) != _comparable(dialect, built):
            return f"it was built with other {tool} flags than the call has"
    return ""


def _other_tools(call: Call, serves: Record) -> str:
    if "extension_name" not in serves:  # older records do not say
        return ""
    now, then = compiler_now(), serves["compiler"]
    if now and any(then[:1]) and kind_of_compiler(now) != kind_of_compiler(then):
        built, wanted = (kind_of_compiler(words)[0] for words in (then, now))
        if built == wanted:
            return "it was built with other arguments in CXX than torch would use here"
        return f"it was built with {built}, and torch would use {wanted} here; CXX chooses the compiler"
    now, then = (
        flags.hidden().without(*_SEARCHED, "warning", "process", "threads", "host_compiler").words
        for flags in (nvcc_variables().with_absolute_paths(os.getcwd()), Invocation("nvcc", serves["nvcc_variables"]))
    )
    if call.has_gpu_code and now != then:
        return "NVCC_PREPEND_FLAGS and NVCC_APPEND_FLAGS added other flags to its build than they would add now"
    return ""


def _name_in_build(call: Call, record: Record) -> str:
    """What TORCH_EXTENSION_NAME was, unless nothing depends on it."""
    if "extension_name" in record["serves"]:
        return str(record["serves"]["extension_name"])
    is_used = any(b"TORCH_EXTENSION_NAME" in source.content() for source in call.sources)
    return str(record["module"] or record["name"]) if is_used else _UNUSED


def _other_name(call: Call, record: Record) -> str:
    """A Python module is returned to its caller, and so works under any name. Operators are found by theirs."""
    name = _name_in_build(call, record)
    if name in (_UNUSED, call.extension_name) or (call.is_python_module and not record["operators"]):
        return ""
    return f"it was built with `{name}` as TORCH_EXTENSION_NAME, and torch would use `{call.extension_name}`"


def _other_archs(call: Call, record: Record) -> str:
    """An `a` or `f` switches code on. `--arch` may have left such an architecture out, for a GPU that is not here."""
    wanted = call.flags("nvcc").gpu_archs()
    built = {arch.partition("+")[0] for arch in record["needs"]["gpu_archs"]}
    asked = Invocation("nvcc", record["serves"]["nvcc_flags"]).gpu_archs()
    for arch in sorted(arch for arch in wanted - built if arch[-1] in "af"):
        host = probe_host(gpus_matter=True)
        if runs_on_a_gpu_here(arch, host) or (not host.gpus and (arch not in asked or arch[:-1] in built)):
            return f"the call asks for GPU architecture {arch}, and it was built for {', '.join(sorted(built))}"
    for arch in sorted((asked & built) - wanted):
        if arch[-1] in "af" and arch[:-1] in wanted:
            return f"it was built for a call with GPU architecture {arch}, and this one asks for plain {arch[:-1]}"
    return ""


def _places(call: Call, record: Record, built: Record) -> Iterator[lookups.Places]:
    """Where torch would look for the call's files."""
    paths: dict[str, list[str]] = {}  # by checksum, since the sources may have other names and another order by now
    for source, checksum in zip(call.sources, call.checksums):
        paths.setdefault(checksum, []).append(
            call.folder and os.path.join(call.folder, source.path) if source.text is not None else source.path
        )
    sources = {then: paths[checksum].pop(0) for then, checksum in zip(built["sources"], record["serves"]["sources"])}
    in_variables = lookups.folders_in_variables(call.folder, "CPATH", "CPLUS_INCLUDE_PATH")
    library_dirs = Invocation("cc", call.link_flags).values("library_folder")
    library_dirs += lookups.folders_in_variables(call.folder, "LIBRARY_PATH")
    is_as_built = record["serves"].get("search") == call.search_key
    kept = [
        *call.header_folders("cc", "nvcc"),
        *in_variables,
        *built["named_folders"],
        *nvcc_variables().values(*_SEARCHED),
    ]
    lost = [] if is_as_built else [folder for folder in built["variable_folders"] if folder not in kept]
    # torch gives each compiler only the folders of its own flags.
    for dialects, askers in (
        (["cc", "nvcc"], {"": ""}),
        (["cc"], {then: now for then, now in sources.items() if not then.endswith((".cu", ".cuh"))}),
        (["nvcc"], {then: now for then, now in sources.items() if then.endswith((".cu", ".cuh"))}),
    ):
        if askers:
            folders = call.header_folders(*dialects) + in_variables
            yield lookups.Places(askers, folders, library_dirs, lost_folders=lost, is_as_built=is_as_built)


def _objection(call: Call, prefix: str, record: Record, rebuild: str) -> Problem | None:
    serves = record.get("serves")
    if not serves or serves["name"] != call.name or bool(record["module"]) != call.is_python_module:
        return Problem("it was built for another call", _how_to_build(None))
    anew = _how_to_build(record)
    if ("cuda" if call.has_gpu_code else "cpu") not in record["backends"]:
        return Problem(f"it was built {'without' if call.has_gpu_code else 'with'} CUDA sources, unlike the call", anew)
    if cause := _other_flags(call, serves) or _other_tools(call, serves):
        return Problem(cause, anew)
    if len(call.sources) != len(serves["sources"]):
        return Problem(
            f"it was built from {len(serves['sources'])} sources, and the call has {len(call.sources)}", anew
        )
    again = anew if serves.get("call") else f"build it again with `{rebuild}`"
    if sorted(call.checksums) != sorted(serves["sources"]):
        changed = (source for source, own in zip(call.sources, call.checksums) if own not in serves["sources"])
        source = next(changed, call.sources[0])
        folder = Revealer().path(serves["folder"])
        in_place = os.path.realpath(os.path.dirname(call.sources[0].path)) == os.path.realpath(folder)
        what = source.path if source.text is None else "the text of its source"
        fix = again if in_place and source.text is None else anew
        return Problem(f"{what} has changed since it was built", fix, "stale-code")
    if cause := _other_name(call, record):
        return Problem(cause, anew)
    if cause := _other_archs(call, record):
        return Problem(cause, anew, "arch-not-built")
    flags = [
        option.value
        for flags in (call.flags("cc"), call.flags("nvcc"), Invocation("cc", call.link_flags))
        for option in flags.options()
    ]
    for path in (call.folder, *call.include_dirs, *flags, *(source.path for source in call.sources)):
        hidden_path(path)  # the build's folders are mostly these, and are then known without listing any
    if difference := lookups.first_difference(prefix, record, functools.partial(_places, call, record)):
        is_edit = difference.endswith(lookups.CHANGED) and (serves.get("search") or call.search_key) == call.search_key
        return Problem(difference, again if is_edit else anew, "stale-code")
    return None


def _closeness(call: Call, record: Record) -> tuple[bool, ...]:
    """Several builds may pass. Those by older releases come last, since they have flags that torch would not give."""
    serves = record.get("serves", {})
    return (
        "extension_name" in serves,
        serves.get("extension_name") in (_UNUSED, call.extension_name),
        Invocation("nvcc", serves.get("nvcc_flags", [])).gpu_archs() == call.flags("nvcc").gpu_archs(),
        serves.get("search") == call.search_key,
    )


def _not_built(name: str) -> OpUnavailable:
    for failure in filter(None, (records.read_failure(prefix, name) for prefix in searched_prefixes())):
        return OpUnavailable(name, "failed", f"its build failed: {failure.cause}", failure.fix, failure.kind)
    for problem in filter(None, map(records.unreadable, searched_prefixes())):
        return OpUnavailable(name, "damaged", *problem)
    return OpUnavailable(name, "missing", "it has not been built", _how_to_build(None))


def _find_among(call: Call, candidates: list[Record]) -> tuple[str, Record]:
    refusals = []
    for level, op in sorted(
        {(_closeness(call, record), record["name"]) for record in candidates},
        key=lambda pair: ([not part for part in pair[0]], pair[1]),
    ):

        def objection(prefix: str, record: Record, rebuild: str, level: tuple[bool, ...] = level) -> Problem | None:
            is_farther = _closeness(call, record) < level
            return _objection(call, prefix, record, rebuild) or (Problem("", "") if is_farther else None)

        try:
            return loader.find(op, objection)
        except OpUnavailable as refusal:
            refusals += [refusal] if refusal.cause else []
    raise refusals[0] if refusals else _not_built(call.name)


def find_known(call: Call) -> tuple[str, Record]:
    """The prefix and the record of the closest build that fits, among the ops that this process has heard of."""
    by_sources = _index().get(call.name, {})
    # With no build of these sources, any other is there only to say what differs.
    return _find_among(call, by_sources.get(tuple(sorted(call.checksums))) or next(iter(by_sources.values()), []))


def find(call: Call) -> tuple[str, Record]:
    """The same, but it reads the prefixes again before it gives up. Raises OpUnavailable."""
    try:
        return find_known(call)
    except OpUnavailable:
        _index_of.cache_clear()
    return find_known(call)
