"""The CPU that Inductor generates C++ for, which its own keys leave out.

Generated code is right only when it is compiled for the vector width that it was generated for. So a graph from a
prefix only ever gets libraries from the prefix, and Inductor keeps its own choice wherever it may compile. Only where
it may not does it take the choice of the recording, so that what it generates is found again.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import shlex
import threading
import warnings
from types import ModuleType
from typing import Any, Callable, Iterator, NamedTuple, Sequence

from _opsbuild_hook import is_on
from opsbuild import OpUnavailable
from opsbuild._runtime.host import cpu_features
from opsbuild._runtime.records import Problem
from opsbuild._serving import already_told
from opsbuild._serving.invocation import flags_in_variable
from opsbuild._tools.contract import RECORD_THE_JOB, Miss, Ties, Tool
from opsbuild._tools.entries import Entry

TOOL = Tool("inductor", "torch/version.py", tested_with=["2.11", "2.16"])
KERNELS = "inductor.kernels"
UNRECORDED = Miss(KERNELS, "missing", Problem("it has not been recorded", f"record it with `{RECORD_THE_JOB}`"))
_CPUS = "inductor.cpus"
_NO_COMPILER = "/dev/null.d/g++"  # Inductor reads the name, and takes it calmly that the program does not start
_FAMILIES = ("is_gcc", "is_clang", "is_apple_clang", "is_intel_compiler", "is_msvc_cl")
_LEVELS = (("avx512f", "x86-64-v4"), ("avx2", "x86-64-v3"), ("sse4_2", "x86-64-v2"))

_thread = threading.local()


class Cpu(NamedTuple):
    """A CPU that kernels were recorded for. Each field is words with spaces between them."""

    features: str  # that the compiler was allowed to use
    vector_flags: str  # of the instruction sets that passed Inductor's probes
    compiler: str  # a hash of its version, and its family
    threads: str  # the counts that jobs were recorded with
    command: str  # that records for it

    @property
    def ties(self) -> Ties:
        return Ties(python=True, torch=True, cpu_features=self.features.split())


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def thread_count() -> str:
    """That which parallel loops are generated for."""
    from torch._inductor import config, utils

    return "any" if config.cpp.dynamic_threads else str(utils.parallel_num_threads())


def is_parallel(code: str) -> bool:
    return any(word in code for word in ("#pragma omp parallel", "parallel_for", "num_threads"))


def has_compiler() -> bool:
    from torch._inductor import config

    return _finds_compiler(str(config.cpp.cxx))


@functools.lru_cache(maxsize=None)
def _finds_compiler(_setting: str) -> bool:
    from torch._inductor import cpp_builder

    try:
        cpp_builder.get_cpp_compiler()
    except (RuntimeError, OSError):
        return False
    return True


@contextlib.contextmanager
def compiling(miss: Miss) -> Iterator[None]:
    from torch._dynamo import config
    from torch._inductor.exc import InvalidCxxCompiler

    try:
        with TOOL.compiling(_explained(miss), has_compiler()):
            yield
    except OpUnavailable as error:
        if is_on("OPSBUILD_NO_JIT"):
            config.suppress_errors = False  # the job would otherwise go on uncompiled
            raise
        # A program that tests for a compiler by catching Inductor's own error must still catch this one.
        both = type("OpUnavailable", (OpUnavailable, InvalidCxxCompiler), {"__reduce__": error.__reduce__})
        raise both(*error.__reduce__()[1]) from None


@functools.lru_cache(maxsize=None)
def _recorded() -> tuple[list[Cpu], Miss]:
    """Those that fit, the most capable first, and why there is none."""
    by_features: dict[str, Cpu] = {}

    def collect(entry: Entry) -> Problem:
        """Each thread count has an entry of its own, so that a merge keeps them all."""
        cpu = Cpu(*(entry.notes[field] for field in Cpu._fields))
        newest = by_features.get(cpu.features, cpu)
        by_features[cpu.features] = newest._replace(threads=f"{newest.threads} {cpu.threads}")
        return UNRECORDED.problem  # so that the search goes on

    miss = TOOL.find(_CPUS, "", collect)
    assert isinstance(miss, Miss)
    cpus = sorted(by_features.values(), key=lambda cpu: -len(cpu.features.split()))
    return cpus, UNRECORDED if cpus else miss._replace(group=KERNELS)


def _adopted() -> Cpu | None:
    cpus = _recorded()[0]
    is_forbidden = is_on("OPSBUILD_NO_JIT") and not TOOL.run
    return cpus[0] if cpus and (is_forbidden or not has_compiler()) else None


def servable() -> list[Cpu]:
    """`run` takes only what it would compile itself, so that one prefix can be filled for several CPUs."""
    cpus = _recorded()[0]
    if cpus and TOOL.run and has_compiler():
        return [cpu for cpu in cpus if cpu.features == _features_allowed()]
    return cpus


def _command_for_level_of(features: Sequence[str]) -> str:
    level = next((level for feature, level in _LEVELS if feature in features), "x86-64")
    return f"opsbuild run --cpu {level} -- COMMAND" if os.uname().machine == "x86_64" else RECORD_THE_JOB


def other_thread_count() -> Problem | None:
    cpus = _recorded()[0]
    counts = sorted({count for cpu in cpus for count in cpu.threads.split()} - {"any"}, key=int)
    count = thread_count()
    if not counts or count in (*counts, "any"):
        return None
    return Problem(
        f"it was recorded for a thread count of {' or '.join(counts)}, and this job's is {count}",
        f"record it with `OMP_NUM_THREADS={count} MKL_DYNAMIC=false {cpus[0].command}`; or, for any count, set "
        "TORCHINDUCTOR_CPP_DYNAMIC_THREADS=1 both there and here",
    )


def _explained(miss: Miss) -> Miss:
    """The keys hold the CPU and the thread count, so an entry for others is simply not found."""
    cpus, why_none = _recorded()
    if miss.status != "missing" and miss != why_none:
        return miss
    if cpus:
        if problem := other_thread_count():
            return Miss(KERNELS, "mismatch", problem)
        return miss._replace(problem=miss.problem._replace(fix=f"record it with `{cpus[0].command}`"))
    if why_none.problem.kind == "cpu-native":
        fix = f"record it with `{_command_for_level_of(cpu_features())}`"
        return why_none._replace(problem=why_none.problem._replace(fix=fix))
    return why_none


def limit() -> str:
    """Stands for what keeps Inductor from its own choice. It is empty if nothing does."""
    adopted = _adopted()
    return f"{adopted.vector_flags} {adopted.compiler}" if adopted else " ".join(_level_flags())


def flags_without_folders(**options: Any) -> str:
    """Those that Inductor's settings and variables ask for, whatever the compiler and --cpu are."""
    from torch._inductor import config, cpp_builder

    _thread.is_describing = True
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Can't find Python.h")
            build = cpp_builder.CppTorchDeviceOptions(device_type="cpu", **options)
    finally:
        _thread.is_describing = False
    kinds = (
        build.get_definitions,
        build.get_cflags,
        build.get_ldflags,
        build.get_libraries,
        build.get_passthrough_args,
    )
    return digest([kind() for kind in kinds], flags_in_compiler(config.cpp.cxx))


def flags_in_compiler(setting: Any) -> list[str]:
    """CXX may have flags after the program's name."""
    commands = setting if isinstance(setting, (list, tuple)) else [setting]
    return flags_in_variable("cc", " ".join(filter(None, commands))).without("input").words


def vector_set() -> str:
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    picked = pick_vec_isa()
    return f"{picked} {picked.build_arch_flags()}"


def prepare_for(vectors: str) -> bool:
    """Does what Inductor's probe would have: Linux lets a process use AMX only once it has asked."""
    import torch

    if "-mamx-fp16" in vectors and not torch.cpu._is_amx_fp16_supported():  # /proc/cpuinfo does not list it
        return False
    return "-mamx" not in vectors or bool(torch.cpu._init_amx())


@functools.lru_cache(maxsize=None)
def _features_with(*flags: str) -> str:
    from torch._inductor import cpp_builder

    return " ".join(TOOL.cpu_features([*shlex.split(cpp_builder.get_cpp_compiler()), *flags]))


def _features_allowed() -> str:
    from torch._inductor import cpp_builder, cpu_vec_isa

    options = cpp_builder.CppTorchDeviceOptions(device_type="cpu", vec_isa=cpu_vec_isa.pick_vec_isa())
    command = cpp_builder.CppBuilder(name="o", sources="i", BuildOption=options).get_command_line()
    flags = flags_in_variable("cc", command).options("cpu")
    return _features_with(*(word for flag in flags for word in flag.words))


def _level_flags() -> list[str]:
    flags = TOOL.run.facts.cpu_flags if TOOL.run and has_compiler() else []
    if flags and (lacking := set(_features_with(*flags).split()) - set(_features_with("-march=native").split())):
        cause = f"torch.compile's code is recorded for this CPU and not for --cpu, since this CPU lacks {min(lacking)}"
        TOOL.warn(Problem(cause, "record on a machine that can run the code"))
        return []
    return flags


def _compiler() -> str:
    from torch._inductor import cpp_builder

    version = cpp_builder.get_compiler_version_info(cpp_builder.get_cpp_compiler())
    return " ".join([digest(version)[:16], *(name for name in _FAMILIES if getattr(cpp_builder, name, bool)())])


def record_cpu() -> Cpu:
    """The one that Inductor is compiling for."""
    from torch._inductor import cpu_vec_isa

    flags = {flag for found in cpu_vec_isa.valid_vec_isa_list() for flag in found.build_arch_flags().split()}
    features = _features_allowed()
    is_limited = _level_flags() and features != _features_with("-march=native")
    command = _command_for_level_of(features.split()) if is_limited else RECORD_THE_JOB
    return _record_once(Cpu(features, " ".join(sorted(flags)), _compiler(), thread_count(), command))


@functools.lru_cache(maxsize=None)
def _record_once(cpu: Cpu) -> Cpu:
    TOOL.record(_CPUS, "", {}, cpu.ties, {**cpu._asdict(), "variant": cpu.threads})
    _recorded.cache_clear()
    return cpu


def _is_within(flags: str, cpu: Cpu) -> bool:
    return set(flags.split()) <= set(cpu.vector_flags.split())


def _is_ruled_out(flags: str) -> bool:
    if adopted := _adopted():
        return not _is_within(flags, adopted)
    level = _level_flags()
    return bool(level) and _features_with(*level, *flags.split()) != _features_with(*level)


def patch_probes(cpu_vec_isa: ModuleType) -> None:
    from torch._inductor.virtualized import V

    vectors = cpu_vec_isa.VecISA
    is_usable, check_build = vectors.__bool__, vectors.check_build

    @functools.wraps(check_build)
    def answer(self: Any, code: str) -> bool:
        flags = f"{self._arch_flags} {self.build_arch_flags()}"
        if _is_ruled_out(flags):
            return False
        if _adopted() or any(cpu.compiler == _compiler() and _is_within(flags, cpu) for cpu in _recorded()[0]):
            return True
        if V.aot_compilation is True or (has_compiler() and (TOOL.run or not is_on("OPSBUILD_NO_JIT"))):
            with already_told():
                return bool(check_build(self, code))
        with compiling(_recorded()[1]):
            return bool(check_build(self, code))

    vectors.check_build = answer
    vectors.__bool__ = lambda self: not _is_ruled_out(self.build_arch_flags()) and is_usable(self)


def patch_builder(cpp_builder: ModuleType) -> None:
    find_compiler, optimization_flags = cpp_builder.get_cpp_compiler, cpp_builder._get_optimization_cflags

    def is_describing() -> bool:
        return getattr(_thread, "is_describing", False)

    @functools.wraps(find_compiler)
    def compiler(*arguments: Any, **options: Any) -> Any:
        return _NO_COMPILER if is_describing() else find_compiler(*arguments, **options)

    @functools.wraps(optimization_flags)
    def flags_for_level(*arguments: Any, **options: Any) -> Any:
        flags, link_flags = optimization_flags(*arguments, **options)
        if not is_describing() and (level := _level_flags()):
            flags = [flag for flag in flags if not flag.startswith("march=")] + [flag[1:] for flag in level]
        return flags, link_flags

    def family_test(name: str, ask: Callable[[], bool]) -> Callable[[], bool]:
        @functools.wraps(ask)
        def test() -> bool:
            if is_describing():
                return name == "is_gcc"
            if adopted := _adopted():
                return name in adopted.compiler.split()
            if has_compiler():
                return ask()
            with compiling(_recorded()[1]):
                return ask()

        return test

    changes = {name: family_test(name, getattr(cpp_builder, name)) for name in _FAMILIES if hasattr(cpp_builder, name)}
    vars(cpp_builder).update(changes, get_cpp_compiler=compiler, _get_optimization_cflags=flags_for_level)
