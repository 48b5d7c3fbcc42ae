"""Records and serves what Inductor has found by timing kernels. A miss is timed again, as it would have been."""

from __future__ import annotations

import functools
import json
import os
from types import ModuleType
from typing import Any

from opsbuild._tools.contract import Ties
from opsbuild._tools.entries import Entry
from opsbuild._tools.inductor_cpu import TOOL, digest

_TUNING = "inductor.tuning"


def _tuning_result(key: str) -> Any:
    found = TOOL.find(_TUNING, key)
    return json.loads(found.read("result.json")) if isinstance(found, Entry) else None


def _record_tuning_result(key: str, result: Any) -> None:
    if TOOL.run and result:
        TOOL.record(_TUNING, key, {"result.json": json.dumps(result, sort_keys=True).encode()}, Ties(torch=True))


def patch_choices(codecache: ModuleType) -> None:
    """The times by which max-autotune chooses among kernels. Others would make other code, which is not recorded."""
    if not TOOL.is_needed():
        return
    persistent_cache: Any = getattr(codecache, "PersistentCache", None)
    if not hasattr(persistent_cache, "lookup"):
        TOOL.step_aside(f"{codecache.__name__}.PersistentCache.lookup")
        return
    look_up = persistent_cache.lookup

    @functools.wraps(look_up)
    def lookup(self: Any, choices: Any, op: str, inputs: str, benchmark: Any, *more: Any, **options: Any) -> Any:
        import torch

        names = [digest(choice.hash_key()) for choice in choices]
        precision = torch.backends.cuda.matmul.fp32_precision
        key = digest(self.system["hash"], op, inputs, sorted(names), precision, more, options)
        if torch._inductor.config.autotune_local_cache and (recorded := _tuning_result(key)):
            return {choice: recorded[name] for choice, name in zip(choices, names)}
        times = look_up(self, choices, op, inputs, benchmark, *more, **options)
        if all(choice in times for choice in choices):
            _record_tuning_result(key, {name: float(times[choice]) for choice, name in zip(choices, names)})
        return times

    persistent_cache.lookup = lookup


def patch_autotune_cache(module: ModuleType) -> None:
    """The best launch settings of each Triton kernel. Compile workers read them, and the job writes them."""
    if not TOOL.is_needed():
        return
    autotune_cache: Any = getattr(module, "AutotuneCache", None)
    if not hasattr(autotune_cache, "_read") or not hasattr(autotune_cache, "save"):
        TOOL.step_aside(f"{module.__name__}.AutotuneCache._read")
        return
    read, save = autotune_cache._read, autotune_cache.save

    @functools.wraps(read)
    def serve_and_read(self: Any) -> Any:
        if not self.local_cache:
            return read(self)
        key = os.path.basename(self.local_cache[1])  # a hash of the kernel, its GPU and torch
        if recorded := _tuning_result(key):
            return recorded
        result = read(self)
        _record_tuning_result(key, result)
        return result

    @functools.wraps(save)
    def save_and_record(self: Any, *arguments: Any, **options: Any) -> None:
        save(self, *arguments, **options)
        if self.local_cache:
            _record_tuning_result(os.path.basename(self.local_cache[1]), read(self))

    autotune_cache._read, autotune_cache.save = serve_and_read, save_and_record
