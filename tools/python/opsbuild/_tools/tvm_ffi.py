"""Serves tvm_ffi.cpp's `load`, `load_inline`, `build` and `build_inline`.

All four write their sources and a ninja file as usual, and end in `build_ninja`. In place of running ninja, the entry's
library is put where ninja would have left it, so the call returns the path that it always does.
"""

from __future__ import annotations

import contextlib
import filecmp
import functools
import inspect
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any, Callable

from opsbuild._jit.build_folder import replace_file
from opsbuild._runtime.packages import package_folder
from opsbuild._serving.invocation import flags_in_variable
from opsbuild._serving.session import Declined
from opsbuild._tools.contract import Miss
from opsbuild._tools.ninja_build import NinjaBuild
from opsbuild._tools.ninja_tool import USUAL_CUDA_HOME, NinjaTool, Wanted, made_writable, private_folder

TVM_FFI = NinjaTool("tvm_ffi", "tvm_ffi/_version.py", ["0.1.2", "0.1.16"])
_SEAMS = ("build_ninja", "_build_impl", "build_inline", "_find_cuda_home")
_INLINE_SOURCES = ("main.cpp", "cuda.cu")
_stand_in_folders: set[str] = set()


def _deliver(library: str, build: NinjaBuild) -> None:
    if os.path.isfile(build.target) and filecmp.cmp(library, build.target, shallow=False):
        return
    with contextlib.suppress(FileNotFoundError):  # or ninja would take the library for the result of its last run
        os.remove(os.path.join(build.folder, ".ninja_log"))
    if build.folder in _stand_in_folders:  # a temporary folder may not allow code to be run from it
        replace_file(build.target, lambda draft: os.symlink(library, draft))
    else:
        replace_file(build.target, lambda draft: os.chmod(shutil.copyfile(library, draft), 0o755))


def _serving_ninja(original: Callable[[str], None], cuda_home: Callable[[], str]) -> Callable[[str], None]:
    @functools.wraps(original)
    def build_ninja(build_dir: str) -> None:
        folder = os.path.realpath(build_dir)
        try:
            build = NinjaBuild(os.fsdecode(Path(folder, "build.ninja").read_bytes()), folder, cuda_home())
        except (Declined, OSError) as error:
            name = os.path.basename(folder)
            return TVM_FFI.leave_to_tool(TVM_FFI.unreadable(name, error), None, lambda: original(build_dir))
        fixed_names = {"tvm_ffi": os.path.realpath(package_folder("tvm_ffi"))}
        if all(os.path.relpath(source, folder) in _INLINE_SOURCES for source in build.sources):
            fixed_names["."] = folder
        (library,) = TVM_FFI.obtain([Wanted(Path(build.target).stem, build)], fixed_names)
        if isinstance(library, Miss):
            return TVM_FFI.leave_to_tool(library, build, lambda: original(build_dir))
        return _deliver(library, build)

    return build_ninja


def _has_relative_paths(arguments: dict[str, Any], folder: str) -> bool:
    for name, dialect in (("extra_cflags", "cc"), ("extra_cuda_cflags", "nvcc"), ("extra_ldflags", "cc")):
        flags = flags_in_variable(dialect, " ".join(arguments.get(name) or []))
        if flags.with_absolute_paths(folder).words != flags.words:
            return True
    return False


def _in_a_writable_folder(original: Callable[..., str]) -> Callable[..., str]:
    """tvm-ffi writes even where there is nothing to compile."""

    @functools.wraps(original)
    def build(*args: Any, **kwargs: Any) -> str:
        try:
            call = inspect.signature(original).bind(*args, **kwargs)
        except TypeError:
            return original(*args, **kwargs)
        cache = os.path.expanduser(os.environ.get("TVM_FFI_CACHE_DIR", "~/.cache/tvm-ffi"))
        folder = os.path.abspath(call.arguments.get("build_directory") or cache)
        if not made_writable(folder) and not _has_relative_paths(call.arguments, folder):
            call.arguments["build_directory"] = stand_in = tempfile.mkdtemp(dir=private_folder())
            _stand_in_folders.add(stand_in)
        return original(*call.args, **call.kwargs)

    return build


def patch_extension(module: Any) -> None:
    if not TVM_FFI.is_needed():
        return
    if lacking := [seam for seam in _SEAMS if not hasattr(module, seam)]:
        return TVM_FFI.step_aside(f"{module.__name__}.{lacking[0]}")
    if archs := TVM_FFI.archs_to_tell("TVM_FFI_CUDA_ARCH_LIST"):
        os.environ["TVM_FFI_CUDA_ARCH_LIST"] = " ".join(archs)
    find_cuda_home = module._find_cuda_home

    @functools.wraps(find_cuda_home)
    def cuda_home() -> str:
        """Only the ninja file is told of a toolkit that is not there."""
        try:
            return str(find_cuda_home())
        except RuntimeError:
            if sys._getframe(1).f_globals["__name__"] not in (module.__name__, __name__):
                raise
            return USUAL_CUDA_HOME

    vars(cuda_home).update(cache_clear=getattr(find_cuda_home, "cache_clear", None))
    module._find_cuda_home = cuda_home
    module.build_ninja = _serving_ninja(module.build_ninja, cuda_home)
    module._build_impl = _in_a_writable_folder(module._build_impl)
    module.build_inline = _in_a_writable_folder(module.build_inline)
