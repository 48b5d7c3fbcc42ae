"""Serves Triton's compiled kernels and the results of its autotuner.

Neither needs a C compiler, so a miss is left to Triton in silence. The prefix is asked before the cache manager is even
made, so the program's choice of a folder or a class does not matter, and nothing is written on a hit.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import json
import math
import os
import re
import sys
from pathlib import Path
from types import FrameType
from typing import Any, Callable, Iterator

from opsbuild._runtime.records import Problem
from opsbuild._tools.contract import Ties
from opsbuild._tools.entries import Entry
from opsbuild._tools.triton_libraries import TRITON

_KERNELS, _TUNING = "triton.kernels", "triton.tuning"
_TIMINGS = "timings.json"
_DEBUGGING_KNOBS = ("always_compile", "override", "dump_ir", "use_ir_loc")
_SOURCE_PATH = re.compile(rb'(loc\(|\.file\s+\d+\s+|(filename|directory): )"/')  # in MLIR, PTX and LLVM's IR


def _is_recording() -> bool:
    run = TRITON.run
    return run is not None and not run.facts.is_dry


def _ties(capability: int) -> Ties:
    return Ties(gpu_archs=[f"{capability // 10}.{capability % 10}{'a' if capability >= 90 else ''}"])


def _without_folders(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_folders(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_folders(item) for item in value]
    return os.path.basename(value) if isinstance(value, str) and value.startswith("/") else value


def _is_for_nvidia(metadata: dict[str, Any]) -> bool:
    return bool(metadata["target"]["backend"] == "cuda")


def _is_for_inductor() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith(("triton.", "opsbuild.")):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").startswith("torch._inductor.")


class _KernelCache:
    """Stands in front of the program's cache manager, for one call of `triton.compile`."""

    def __init__(self, key: str, make_manager: Callable[[str], Any]) -> None:
        self._key, self._make_manager = key, make_manager

    @functools.cached_property
    def _manager(self) -> Any:
        return self._make_manager(self._key)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._manager, name)

    def get_group(self, filename: str) -> Any:
        entry = TRITON.find(_KERNELS, f"{self._key} {filename}")
        if not isinstance(entry, Entry):
            # What Triton has cached names the folders of its sources, so it cannot be recorded.
            return None if _is_recording() else self._manager.get_group(filename)
        # Inductor takes a cubin from Triton's cache folder, and where there is none it wants another launcher.
        with contextlib.suppress(OSError):
            if _is_for_inductor() and (_is_recording() or not self._manager.get_group(filename)):
                copies = {name: self._manager.put(entry.read(name), name) for name in entry.names}
                self._manager.put_group(filename, copies)
        return {name: entry.path(name) for name in entry.names}

    def put(self, data: Any, filename: str, *args: Any, **kwargs: Any) -> Any:
        if filename.endswith(".json") and _is_recording() and _is_for_nvidia(metadata := json.loads(data)):
            data = json.dumps(_without_folders(metadata))  # it has the path of libdevice
        return self._manager.put(data, filename, *args, **kwargs)

    def put_group(self, filename: str, group: dict[str, str]) -> Any:
        result = self._manager.put_group(filename, group)
        if _is_recording():
            self._record(filename, {name: Path(path).read_bytes() for name, path in group.items()})
        return result

    def _record(self, filename: str, files: dict[str, bytes]) -> None:
        metadata = json.loads(files[filename])
        if not _is_for_nvidia(metadata):
            return
        if metadata.get("ir_override"):
            why = "Triton's key does not cover the content of its `ir_override`"
        elif any(map(_SOURCE_PATH.search, files.values())):
            why = "it was compiled from IR, or linked with a library, that names folders of this machine"
        else:
            TRITON.record(_KERNELS, f"{self._key} {filename}", files, _ties(metadata["target"]["arch"]))
            return
        cause = f"the Triton kernel `{metadata['name']}` is not recorded, because {why}"
        TRITON.warn(Problem(cause, "nothing needs to be done: each job compiles it, which takes no C compiler"))


def patch_compiler(compiler: Any) -> None:
    if not TRITON.is_needed():
        return
    if not all(hasattr(compiler, name) for name in ("get_cache_manager", "knobs")):
        TRITON.step_aside("triton.compiler.compiler.get_cache_manager")
        return
    original, knobs = compiler.get_cache_manager, compiler.knobs

    @functools.wraps(original)
    def get_cache_manager(key: str) -> Any:
        is_debugged = any(getattr(knobs.compilation, name, None) for name in _DEBUGGING_KNOBS)
        has_own_stages = getattr(knobs.runtime, "add_stages_inspection_hook", None) is not None
        return original(key) if is_debugged or has_own_stages else _KernelCache(key, original)

    compiler.get_cache_manager = get_cache_manager


def patch_choice_of_ptxas(async_compile: Any) -> None:
    """Some torches bring their own ptxas. Inductor's workers choose it as they start, but the job does so only when it
    first compiles, and Triton's key then goes on naming the old one. Which of them compiles a kernel is a matter of
    timing, so its key would be too. Here the job chooses at Inductor's first kernel, even if that one is served."""
    compiler = getattr(async_compile, "AsyncCompile", None)
    if not (TRITON.is_needed() and compiler and hasattr(async_compile, "_set_triton_ptxas_path")):
        return
    original = compiler.triton

    @functools.wraps(original)
    def triton(*args: Any, **kwargs: Any) -> Any:
        before = os.environ.get("TRITON_PTXAS_PATH")
        async_compile._set_triton_ptxas_path()
        if os.environ.get("TRITON_PTXAS_PATH") != before:
            with contextlib.suppress(KeyError, AttributeError):
                sys.modules["triton.backends.nvidia.compiler"].get_ptxas_version.cache_clear()
        return original(*args, **kwargs)

    compiler.triton = triton


def patch_code_generator(module: Any) -> None:
    """Triton writes the path of each source into its IR, and from there into the cubin's line table."""
    if not _is_recording() or not hasattr(module, "CodeGenerator"):
        return
    original = module.CodeGenerator.__init__

    @functools.wraps(original)
    def init(*args: Any, **kwargs: Any) -> None:
        if kwargs.get("file_name"):
            kwargs["file_name"] = os.path.basename(kwargs["file_name"])
        original(*args, **kwargs)

    module.CodeGenerator.__init__ = init


@functools.lru_cache(maxsize=None)
def _gpu_model(index: int) -> str:
    """Triton has started the driver by now. A MIG instance has its size in its name."""
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    with contextlib.suppress(OSError):
        driver = ctypes.CDLL("libcuda.so.1")
        if not (driver.cuDeviceGet(ctypes.byref(device), index) or driver.cuDeviceGetName(name, len(name), device)):
            return name.value.decode(errors="replace")
    return ""


def _key_of_tuning(module: Any, tuner: Any, arguments: Any, configs: list[Any]) -> str:
    """Triton's own key, and the model of the GPU, which that lacks. Empty where either is not known."""
    kernel = tuner.fn
    while kernel is not None and not isinstance(kernel, module.JITFunction):
        kernel = getattr(kernel, "fn", None)
    if kernel is None:
        return ""
    driver = module.driver.active
    target = driver.get_current_target()
    model = _gpu_model(driver.get_current_device()) if target.backend == "cuda" else ""
    tools = module.triton_key(), sys.modules["triton.compiler.compiler"].make_backend(target).hash()
    variables = sorted(module.get_cache_invalidating_env_vars().items())
    return model and repr((tools, variables, model, kernel.cache_key, arguments, [str(config) for config in configs]))


@contextlib.contextmanager
def _replaced(thing: Any, name: str, value: Any) -> Iterator[None]:
    names = vars(thing)
    earlier = {name: names[name]} if name in names else {}
    names[name] = value
    try:
        yield
    finally:
        del names[name]
        names.update(earlier)


class _WinnerFails(Exception):
    """A config that has won for the same key may still need too much of the GPU with this call's other arguments."""


def _has_run(timing: Any) -> bool:
    """Triton gives an infinite time to a config that cannot be compiled or launched."""
    return math.isfinite(timing[0] if isinstance(timing, (list, tuple)) else timing)


def _replay(tuner: Any, timings: dict[Any, Any], benchmark: Callable[[], None]) -> None:
    """Triton's own benchmark is given the recorded timings, so it chooses and calls the hooks as it always does."""
    winner, measure = min(timings, key=timings.__getitem__), tuner._bench

    def launch_once(launch: Callable[[], None], **_options: Any) -> Any:
        launch()
        return timings[winner]

    def recorded(*args: Any, config: Any, **meta: Any) -> Any:
        if config is winner:
            with _replaced(tuner, "do_bench", launch_once):
                if not _has_run(measure(*args, config=config, **meta)):
                    raise _WinnerFails
        return timings[config]

    with _replaced(tuner, "_bench", recorded):
        benchmark()


def _record_tuning(key: str, timings: list[Any], capability: int) -> None:
    with contextlib.suppress(TypeError, ValueError):  # a program's own `do_bench` may return anything
        text = json.dumps(timings, default=float)
        if _has_run(min(json.loads(text))):
            TRITON.record(_TUNING, key, {_TIMINGS: text.encode()}, _ties(capability))


def patch_autotuner(module: Any) -> None:
    if not TRITON.is_needed():
        return
    autotuner: Any = getattr(module, "Autotuner", None)
    names = ("driver", "knobs", "JITFunction", "triton_key", "get_cache_invalidating_env_vars")
    has_methods = all(hasattr(autotuner, name) for name in ("run", "_bench", "check_disk_cache"))
    if not (has_methods and all(hasattr(module, name) for name in names)):
        TRITON.step_aside("triton.runtime.autotuner.Autotuner.check_disk_cache")
        return
    original = autotuner.check_disk_cache

    @functools.wraps(original)
    def check_disk_cache(tuner: Any, arguments: Any, configs: list[Any], benchmark: Callable[[], None]) -> bool:
        distinct = list(dict.fromkeys(configs))
        key = _key_of_tuning(module, tuner, arguments, distinct)
        if key and isinstance(entry := TRITON.find(_TUNING, key), Entry):
            with contextlib.suppress(_WinnerFails):
                _replay(tuner, dict(zip(distinct, json.loads(entry.read(_TIMINGS)))), benchmark)
                return True
        if tuner.cache_results:
            was_cached = bool(original(tuner, arguments, configs, benchmark))
        else:
            benchmark()
            was_cached = False
        if key and _is_recording() and len(tuner.configs_timings) == len(distinct):
            _record_tuning(key, list(tuner.configs_timings.values()), module.driver.active.get_current_target().arch)
        return was_cached

    def cache_results(tuner: Any) -> Any:
        """`run` calls `check_disk_cache` only if this is true. All others get the program's own setting."""
        caller = sys._getframe(1)
        is_run = caller.f_code.co_name == "run" and caller.f_globals is vars(module)
        leads_to_us = is_run and type(tuner).check_disk_cache is check_disk_cache
        return (leads_to_us and not module.knobs.runtime.interpret) or vars(tuner).get("cache_results", False)

    autotuner.check_disk_cache = check_disk_cache
    autotuner.cache_results = property(cache_results, lambda tuner, value: vars(tuner).update(cache_results=value))
