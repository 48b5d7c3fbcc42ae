"""Gives prebuilt ops to DeepSpeed, to torch.utils.cpp_extension and to `import`.

opsbuild.pth starts it in every Python, or opsbuild.start from Python 3.15 on.
This file only waits for those modules to be imported. It runs at each start, so it imports nothing but sys and os,
and where there is no prefix it leaves no trace.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_LAUNCHER = "deepspeed.launcher.multinode_runner"

# A module, and the functions of ours that are called with it once it has run.
_PATCHES = {
    "torch": [("opsbuild._jit.stand_ins", "patch_lookups")],
    "torch.utils.cpp_extension": [
        ("opsbuild._jit.hook", "patch_cpp_extension"),
        ("opsbuild._jit.stand_ins", "patch_cuda_home"),
    ],
    "deepspeed.ops.op_builder.builder": [("opsbuild._deepspeed.hook", "patch_builder")],
    "op_builder.builder": [("opsbuild._deepspeed.hook", "patch_builder")],  # wins when a checkout is on sys.path
    "deepspeed.accelerator.cpu_accelerator": [("opsbuild._deepspeed.hook", "patch_cpu_accelerator")],
    "deepspeed": [("opsbuild._deepspeed.hook", "patch_installed_ops")],
    "flashinfer.compilation_context": [("opsbuild._tools.flashinfer", "patch_context")],
    "flashinfer.jit.env": [("opsbuild._tools.flashinfer", "patch_folders")],
    "flashinfer.jit.cpp_ext": [("opsbuild._tools.flashinfer", "patch_toolkit")],
    "flashinfer.jit.core": [("opsbuild._tools.flashinfer", "patch_core")],
    "flashinfer.jit.fused_moe": [("opsbuild._tools.flashinfer", "patch_choice_of_moe")],
    "tvm_ffi.cpp.extension": [("opsbuild._tools.tvm_ffi", "patch_extension")],
    "torch._inductor.async_compile": [("opsbuild._tools.triton_kernels", "patch_choice_of_ptxas")],
    "torch._inductor.codecache": [
        ("opsbuild._tools.inductor", "patch_code_cache"),
        ("opsbuild._tools.inductor_tuning", "patch_choices"),
    ],
    "torch._inductor.runtime.autotune_cache": [("opsbuild._tools.inductor_tuning", "patch_autotune_cache")],
    "torch._functorch._aot_autograd.autograd_cache": [("opsbuild._tools.inductor", "patch_autograd_cache")],
    _LAUNCHER: [("opsbuild._deepspeed.launcher", "patch_runners")],
    "triton.backends.nvidia.driver": [("opsbuild._tools.triton_libraries", "patch_driver")],
    "triton.compiler.compiler": [("opsbuild._tools.triton_kernels", "patch_compiler")],
    "triton.compiler.code_generator": [("opsbuild._tools.triton_kernels", "patch_code_generator")],
    "triton.runtime.autotuner": [("opsbuild._tools.triton_kernels", "patch_autotuner")],
}

# torch imports Triton into every job that makes an optimizer. So these are patched only when that function is called.
_FIRST_USES = {
    "triton.backends.nvidia.driver": "CudaUtils.__init__",
    "triton.compiler.compiler": "make_backend",
    "triton.runtime.autotuner": "Autotuner.__init__",
}


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip(" \t\r\n\"'").lower() not in ("", "0", "false", "no", "off")


class _Finder:
    """Lets the other finders find a module, and has it patched right after it has run."""

    def __init__(self) -> None:
        self._finding: set[str] = set()  # another hook may ask all finders in turn, as this one does

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in _PATCHES or name in self._finding or (is_on("OPSBUILD_DISABLE") and name != _LAUNCHER):
            return None
        self._finding.add(name)
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, specs), None)
        finally:
            self._finding.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _PatchingLoader(spec.loader)  # type: ignore[assignment]
        return spec


class _PatchingLoader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: "ModuleType") -> None:
        assert module.__spec__ is not None
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        name = module.__spec__.name
        _patch_at_first_use(module, name) if name in _FIRST_USES else _patch(module, name)


def _patch(module: "ModuleType", name: str) -> None:
    for ours, function in _PATCHES[name]:
        patches = _import_ours(ours)
        if patches is not None:
            getattr(patches, function)(module)


def _patch_at_first_use(module: "ModuleType", name: str) -> None:
    import functools
    import threading

    holder, _, function = _FIRST_USES[name].rpartition(".")
    owner = getattr(module, holder, None) if holder else module
    original = getattr(owner, "__dict__", {}).get(function)
    if original is None or is_on("OPSBUILD_RUN"):
        _patch(module, name)
        return
    lock, pending = threading.RLock(), [name]

    @functools.wraps(original)
    def patch_and_call(*args: "Any", **kwargs: "Any") -> "Any":
        with lock:
            if pending:
                _patch(module, pending.pop())
        if vars(owner)[function] is patch_and_call:  # the program may have wrapped it in its turn
            setattr(owner, function, original)
        return original(*args, **kwargs)

    setattr(owner, function, patch_and_call)


class _LastFinder:
    """Finds an op whose manifest gives it a dotted `module`, where its package has no such file."""

    def __init__(self) -> None:
        self._is_asking = False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if path is None or self._is_asking or name.startswith(("torch.", "opsbuild.")):
            return None
        self._is_asking = True
        try:
            importing = None if is_on("OPSBUILD_DISABLE") else _import_ours("opsbuild._runtime.importing")
            return importing.spec_of_op(name) if importing else None
        finally:
            self._is_asking = False


def patch_after_import(module: str, ours: str, function: str) -> None:
    _PATCHES.setdefault(module, []).append((ours, function))


def _import_ours(name: str) -> "ModuleType | None":
    """Imports a module of ours, even beside a user's own `opsbuild.py`, which is neither run nor displaced."""
    import importlib.util

    if name in sys.modules:
        return sys.modules[name]
    theirs = sys.modules.get("opsbuild")
    found = theirs.__spec__ if theirs else importlib.util.find_spec("opsbuild")
    if not theirs and not found:
        return None  # pip's isolated builds, DeepSpeed's among them, hide this environment once Python has started
    if found and found.origin and os.path.isfile(os.path.join(os.path.dirname(found.origin), "_runtime/loader.py")):
        return importlib.import_module(name)

    spec = importlib.util.spec_from_file_location("opsbuild", f"{os.path.dirname(__file__)}/opsbuild/__init__.py")
    assert spec is not None and spec.loader is not None
    earlier = sys.modules.get("opsbuild._package")
    sys.modules["opsbuild"] = sys.modules["opsbuild._package"] = earlier or importlib.util.module_from_spec(spec)
    try:
        if not earlier:
            spec.loader.exec_module(sys.modules["opsbuild"])
        for late in ("opsbuild.tracing", "opsbuild._deepspeed.adapters"):  # they could not be imported afterwards
            importlib.import_module(late)
        return importlib.import_module(name)
    finally:
        del sys.modules["opsbuild"]
        sys.modules.update({"opsbuild": theirs} if theirs else {})


def _is_asked_for() -> bool:
    return any(map(is_on, ("OPSBUILD_PREFIX", "OPSBUILD_NO_JIT", "OPSBUILD_CAPTURE", "OPSBUILD_RUN")))


def _default_prefixes() -> "list[str]":
    # The user's own site folder is read before the environment's is on sys.path.
    python = f"python{sys.version_info[0]}.{sys.version_info[1]}{'t' if 't' in sys.abiflags else ''}"
    environment = f"{sys.prefix}/lib/{python}/site-packages"
    return list(filter(os.path.isdir, (f"{folder}/opsbuild_prefix" for folder in (*sys.path, environment))))


def _has_only_entries(prefix: str) -> bool:
    """As after a `run` that has only installed a package, and built Triton's library."""
    has_ops = any(os.path.exists(f"{prefix}/{part}") for part in ("records", "failures", "substitutes"))
    return os.path.isdir(f"{prefix}/entries") and not has_ops


def _is_deepspeeds_launcher() -> bool:
    program = os.path.basename("".join(getattr(sys, "argv", [])[:1]))
    return program in ("deepspeed", "ds") or "deepspeed.launcher.runner" in getattr(sys, "orig_argv", ())


def start() -> None:
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    prefixes = [] if _is_asked_for() else _default_prefixes()
    if is_on("OPSBUILD_DISABLE") or not (prefixes or _is_asked_for()):
        if _is_deepspeeds_launcher() and any(name.startswith("OPSBUILD_") for name in os.environ):
            sys.meta_path.insert(0, _Finder())  # the other nodes must hear of these variables all the same
    elif prefixes and all(map(_has_only_entries, prefixes)):
        for name, ((ours, _), *_) in list(_PATCHES.items()):
            if not ours.startswith("opsbuild._tools.") and name != _LAUNCHER:
                del _PATCHES[name]
        sys.meta_path.insert(0, _Finder())
    else:
        sys.meta_path.insert(0, _Finder())
        sys.meta_path.append(_LastFinder())
        if os.path.isdir(os.environ.get("OPSBUILD_RUN", "")):
            __import__("opsbuild._run.start", fromlist=["start"]).start()


start()  # where no .pth file is read, as from PYTHONPATH, importing this file is enough
