"""Records and serves what torch.compile makes: Inductor's C++ libraries and its graphs.

A graph is only a short cut. Where none is served, Inductor generates the code again, and its libraries are still found
by their sources. Triton's kernels are the Triton adapter's, except for the copies that a graph carries.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import os
import pickle
import re
import sys
import threading
from types import ModuleType
from typing import Any, Callable, Iterator, NamedTuple

from opsbuild._runtime.records import Problem
from opsbuild._serving import already_told
from opsbuild._tools import inductor_cpu as cpus
from opsbuild._tools import inductor_folders as folders
from opsbuild._tools.contract import Miss, Ties
from opsbuild._tools.entries import Entry
from opsbuild._tools.inductor_cpu import KERNELS, TOOL, digest
from opsbuild._tools.inductor_foreign import has_foreign_rules, traces_foreign_code

_GRAPHS = "inductor.graphs"
_LIBRARY, _GRAPH = "kernel.so", "graph.pickle"
_ANY_CPU = Ties(python=True, torch=True)
_CPP_CALL = re.compile(rb"async_compile\.cpp\w*\(|CppWrapperCodeCache\.load")
_HASH_LENGTH = 51  # a graph's key is a letter and a hash

_SEAMS_OF_KERNELS = (
    "codecache.CppCodeCache.load_async",
    "codecache.CppCodeCache._load_library",
    "cpp_builder.CppTorchDeviceOptions",
    "cpp_builder.get_cpp_compiler",
    "cpp_builder._get_optimization_cflags",
    "cpu_vec_isa.VecISA.check_build",
)
_SEAMS_OF_GRAPHS = (
    "codecache.FxGraphHashDetails",
    "codecache.FxGraphCachePickler.get_hash",
    "codecache.GuardedCache.iterate_over_candidates",
    "codecache.FxGraphCache._lookup_graph",
    "codecache.FxGraphCache._write_to_local_cache",
)


class _Target(NamedTuple):
    """What a library is generated and compiled for."""

    vectors: str
    features: str


class _State(threading.local):
    target: _Target | None = None  # of the served graph that is being loaded
    is_loading_graph = False


_state = _State()
_our_hashes: dict[str, str] = {}  # by Inductor's, which depend on the compiler's name and on the thread count
_open_ended: set[str] = set()  # our hashes of the graphs whose keys leave some of their code out
_offered: set[str] = set()  # the folders of the graphs that Inductor has been shown
_missed: set[str] = set()  # the keys of the libraries that were compiled here
_left_out: set[str] = set()  # those of them that could not be recorded


def _has_seams(*seams: str) -> bool:
    for seam in seams:
        module, *names = seam.split(".")
        try:
            functools.reduce(getattr, names, sys.modules.get(f"torch._inductor.{module}"))
        except AttributeError:
            TOOL.step_aside(f"torch._inductor.{seam}")
            return False
    return True


def patch_code_cache(codecache: ModuleType) -> None:
    if not TOOL.is_needed() or not _has_seams(*_SEAMS_OF_KERNELS):
        return
    cpus.patch_builder(sys.modules["torch._inductor.cpp_builder"])
    cpus.patch_probes(sys.modules["torch._inductor.cpu_vec_isa"])
    _patch_libraries(codecache.CppCodeCache)
    if _has_seams(*_SEAMS_OF_GRAPHS):
        _patch_keys(codecache)
        _patch_graphs(codecache)


def _library_key(cache: Any, call: dict[str, Any]) -> str:
    import torch

    code = f"{call['main_code']}\0{call.get('optimized_code')}"
    threads = cpus.thread_count() if cpus.is_parallel(code) else ""
    if threads == str(torch.get_num_threads()):  # Inductor leaves the count out where it is that of the cores
        code = code.replace(f"#pragma omp parallel num_threads({threads})", "#pragma omp parallel")
    flags = cpus.flags_without_folders(
        **cache.cpp_compile_command_flags,
        extra_flags=call["extra_flags"],
        min_optimize=call.get("optimized_code") is not None,
    )
    rest = sorted((name, value) for name, value in call.items() if not name.endswith(("_code", "_fn", "cls")))
    return digest(code, threads, flags, rest)


def _find_library(key: str) -> Entry | Miss:
    miss = cpus.UNRECORDED
    targets = [_state.target] if _state.target else [_Target(cpus.vector_set(), c.features) for c in cpus.servable()]
    for target in targets:
        found = TOOL.find(KERNELS, digest(key, target))
        if isinstance(found, Entry):
            return found
        miss = found if miss.status == "missing" else miss
    return miss


def _record_library(key: str, library: Any, call: dict[str, Any]) -> None:
    if folders.names_a_cached_file(repr(call)):
        _left_out.add(key)
        cause = (
            "some of torch.compile's C++ is not recorded and will still need a compiler: it opens files in its cache"
        )
        TOOL.warn(Problem(cause, "on a GPU, do without cpp_wrapper"))
        return
    cpu = cpus.record_cpu()
    with open(str(library.__file__) if isinstance(library, ModuleType) else library._name, "rb") as file:
        content = folders.library_without_folders(file.read())
    TOOL.record(KERNELS, digest(key, _Target(cpus.vector_set(), cpu.features)), {_LIBRARY: content}, cpu.ties)


@contextlib.contextmanager
def _compiling(miss: Miss) -> Iterator[None]:
    from torch._inductor.exc import CppCompileError

    try:
        with cpus.compiling(miss):
            yield
    except CppCompileError as error:
        TOOL.explain(KERNELS, error.cmd, os.getcwd())
        raise


def _patch_libraries(code_cache: Any) -> None:
    load_async = code_cache.load_async.__func__
    signature = inspect.signature(load_async)

    @functools.wraps(load_async)
    def serve_or_compile(cls: Any, *arguments: Any, **options: Any) -> Callable[[], Any]:
        bound = signature.bind(cls, *arguments, **options)
        bound.apply_defaults()
        call = bound.arguments
        key = _library_key(cls, call)
        found = _find_library(key)
        if isinstance(found, Entry):
            name = f"c{digest(found.folder)[:_HASH_LENGTH]}"
            return functools.lru_cache(maxsize=None)(lambda: cls._load_library(found.path(_LIBRARY), name))
        if _state.target:
            raise OSError("opsbuild lacks a library of this graph")  # Inductor then generates the graph again
        _missed.add(key)
        if submit := call["submit_fn"]:
            call["submit_fn"] = lambda task: submit(already_told()(task))
        with _compiling(found):
            load = load_async(*bound.args, **bound.kwargs)

        @functools.lru_cache(maxsize=None)
        def load_and_record() -> Any:
            with _compiling(found):
                library = load()
            if TOOL.run:
                _record_library(key, library, call)
            return library

        return load_and_record

    code_cache.load_async = classmethod(serve_or_compile)


def _portable(details: Any) -> Any:
    ours = copy.copy(details)
    vars(ours).pop("cpp_runtime_thread_count", None)
    settings = details.inductor_config
    ours.inductor_config = {**settings, "cpp.cxx": cpus.flags_in_compiler(settings.get("cpp.cxx"))}
    ours.cpu_capability = os.environ.get("ATEN_CPU_CAPABILITY")
    return ours


def _patch_keys(codecache: ModuleType) -> None:
    def with_our_hash(hash_of: Callable[[Any, Any], str]) -> Callable[[Any, Any], str]:
        @functools.wraps(hash_of)
        def both(pickler: Any, details: Any) -> str:
            if not isinstance(details, codecache.FxGraphHashDetails):
                return hash_of(pickler, details)
            portable = _portable(details)
            portable.has_foreign_rules = has_foreign_rules()
            ours = hash_of(pickler, portable)
            if limit := cpus.limit():  # such code must not be found in Inductor's own cache by a job without the limit
                details.opsbuild_limit = limit
            theirs = hash_of(pickler, details)
            _our_hashes[theirs[-_HASH_LENGTH:]] = ours[-_HASH_LENGTH:]
            if TOOL.run and (
                portable.has_foreign_rules or (hasattr(details, "aot_config") and traces_foreign_code(details.gm))
            ):
                _open_ended.add(ours[-_HASH_LENGTH:])
            return theirs

        return both

    pickler = codecache.FxGraphCachePickler
    for name in {"get_hash", "get_key"}.intersection(vars(pickler)):
        setattr(pickler, name, with_our_hash(getattr(pickler, name)))


def _our_key(key: str) -> str:
    return key[:-_HASH_LENGTH] + _our_hashes.get(key[-_HASH_LENGTH:], key[-_HASH_LENGTH:])


def _each_range(key: str) -> Iterator[Entry]:
    """Each range of shapes has an entry of its own, so that a merge keeps them all."""
    seen: set[str] = set()

    def is_seen(entry: Entry) -> Problem | None:
        return cpus.UNRECORDED.problem if entry.notes["variant"] in seen else None

    while isinstance(found := TOOL.find(_GRAPHS, key, is_seen), Entry):
        seen.add(found.notes["variant"])
        yield found


def _graph_entries(key: str) -> Iterator[Entry]:
    """An entry's key says which CPU and thread count it needs, if any."""
    yield from _each_range(digest(key))
    for cpu in cpus.servable():
        for threads in dict.fromkeys([cpus.thread_count(), "any"]):
            for found in _each_range(digest(key, cpu.features, threads)):
                if found.notes["flags"] == cpus.flags_without_folders() and cpus.prepare_for(found.notes["vectors"]):
                    yield found


def _lacks_a_pass(graph: Any) -> bool:
    """Such a graph of AOTAutograd's would fail to load, and hide one in Inductor's own cache."""
    passes = filter(None, (getattr(graph, name, None) for name in ("compiled_fw", "compiled_bw")))
    return not all(any(_graph_entries(each.fx_graph_cache_info[0])) for each in passes)


def _add_graph(key: str, guards: str | None, content: bytes, ties: Ties, notes: dict[str, str]) -> None:
    stored = folders.pickle_without_folders(content)
    if stored is None:
        cause = "a graph of torch.compile's is not recorded, because it holds the name of a folder; its kernels are"
        TOOL.warn(Problem(cause, "nothing needs to be done; the job will spend some time in generating it again"))
        return
    assert TOOL.run
    notes = {**notes, "variant": digest(guards, notes)[:16]}
    with TOOL.run.locked("inductor-graphs"):
        # Another rank may have added it since this one looked. If this one has seen it, it has been of no use.
        if not any(entry.notes == notes and entry.folder not in _offered for entry in _each_range(key)):
            TOOL.record(_GRAPHS, key, {_GRAPH: stored}, ties, notes)


def _record_graph(key: str, content: bytes) -> None:
    if not TOOL.run:
        if not _missed and _CPP_CALL.search(content) and (problem := cpus.other_thread_count()):
            TOOL.warn(problem._replace(cause=f"torch.compile has generated its code again, because {problem.cause}"))
        return
    graph = pickle.loads(content)
    code = graph.source_code
    if not _CPP_CALL.search(code.encode()):
        _add_graph(digest(key), graph.guards_expr, content, _ANY_CPU, {})
    elif not _left_out and cpus.has_compiler():
        cpu = cpus.record_cpu()
        # Code for one thread shows nothing of whether its loops are worth more.
        threads = cpu.threads if cpus.is_parallel(code) or cpu.threads == "1" else "any"
        notes = {"vectors": cpus.vector_set(), "features": cpu.features, "flags": cpus.flags_without_folders()}
        _add_graph(digest(key, cpu.features, threads), graph.guards_expr, content, cpu.ties, notes)


def _record_autograd_graph(key: str, content: bytes) -> None:
    """It only names the graphs of the forward and the backward pass, unless it is of the kind that contains them."""
    if TOOL.run and not type(result := pickle.loads(content)).__name__.startswith("Bundled"):
        for theirs, ours in list(_our_hashes.items()):
            content = content.replace(theirs.encode(), ours.encode())
        _add_graph(digest(key), result.guards_expr, content, _ANY_CPU, {})


def _after_each_write(cache: Any, record: Callable[[str, bytes], None]) -> None:
    write = cache._write_to_local_cache

    @functools.wraps(write)
    def write_and_record(key: str, content: bytes) -> None:
        write(key, content)
        ours = _our_hashes.get(key[-_HASH_LENGTH:])  # there is none if the program has loaded it from elsewhere
        if ours and ours not in _open_ended:
            record(_our_key(key), content)

    cache._write_to_local_cache = staticmethod(write_and_record)


def _patch_graphs(codecache: ModuleType) -> None:
    candidates, look_up = codecache.GuardedCache.iterate_over_candidates.__func__, codecache.FxGraphCache._lookup_graph

    @functools.wraps(candidates)
    def ours_first(cls: Any, local: bool, remote_cache: Any, key: str) -> Iterator[tuple[Any, bytes, bool]]:
        """Inductor takes the first whose guards hold, and loads it at once."""
        for entry in _graph_entries(_our_key(key)) if local else ():
            _offered.add(entry.folder)
            content = folders.pickle_for_this_machine(entry.read(_GRAPH))
            try:
                graph = pickle.loads(content)
            except Exception:  # as for its own cache: it may name a class that this program lacks
                continue
            if _lacks_a_pass(graph):
                continue
            if _state.is_loading_graph and "vectors" in entry.notes:
                _state.target = _Target(entry.notes["vectors"], entry.notes["features"])
            yield graph, content, True
            _state.target = None
        # Nothing says which CPU a graph in Inductor's own cache is for, or whether its kernels have been recorded.
        if not (TOOL.run and local and key[-_HASH_LENGTH:] in _our_hashes):
            yield from candidates(cls, local, remote_cache, key)

    @functools.wraps(look_up)
    def look_up_and_load(*arguments: Any, **options: Any) -> Any:
        _state.is_loading_graph = True
        try:
            return look_up(*arguments, **options)
        finally:
            _state.is_loading_graph, _state.target = False, None

    codecache.GuardedCache.iterate_over_candidates = classmethod(ours_first)
    codecache.FxGraphCache._lookup_graph = staticmethod(look_up_and_load)
    _after_each_write(codecache.FxGraphCache, _record_graph)


def patch_autograd_cache(module: ModuleType) -> None:
    if not TOOL.run:
        return
    if hasattr(getattr(module, "AOTAutogradCache", None), "_write_to_local_cache"):
        _after_each_write(module.AOTAutogradCache, _record_autograd_graph)
    else:
        TOOL.step_aside(f"{module.__name__}.AOTAutogradCache._write_to_local_cache")
