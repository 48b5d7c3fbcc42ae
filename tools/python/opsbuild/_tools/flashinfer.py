"""Serves the modules that FlashInfer compiles with nvcc.

FlashInfer generates a module's sources and its ninja file as usual. If an entry answers those, the module's
`jit_library_path` leads into the prefix, and nothing is built. FlashInfer's own prebuilt wheels come first.
"""

from __future__ import annotations

import functools
import inspect
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Callable, Sequence

from opsbuild import _hint_lines, _serving
from opsbuild._runtime.environment import searched_prefixes
from opsbuild._runtime.packages import describe_torch, package_folder
from opsbuild._tools.contract import Miss, Ties
from opsbuild._tools.entries import Entry
from opsbuild._tools.ninja_build import NinjaBuild
from opsbuild._tools.ninja_tool import USUAL_CUDA_HOME, NinjaTool, Wanted, made_writable, private_folder

_NVCC_GROUP = "flashinfer.nvcc_version"
_LIBRARY = "_opsbuild_library"  # on a spec: the path that it is served from, or None
_OLDEST_GPU = 7.5
_SEAMS = ("build_and_load", "build", "load", "jit_library_path", "is_aot")


class _FlashInfer(NinjaTool):
    def reworded(self, fix: str) -> str:
        return fix.replace("CXXFLAGS", "FLASHINFER_EXTRA_CFLAGS").replace(" LDFLAGS", " FLASHINFER_EXTRA_LDFLAGS")


FLASHINFER = _FlashInfer("flashinfer", "flashinfer/_build_meta.py", ["0.6.0", "0.7.8"])
_nvccs_answers: dict[str, Callable[[], object]] = {}  # FlashInfer's functions that ask nvcc, by name


def _part(name: str) -> Any:
    return sys.modules[f"flashinfer.jit.{name}"]


def _has_nvcc() -> bool:
    return os.access(f"{_part('cpp_ext').get_cuda_path()}/bin/nvcc", os.X_OK)


def _key_of_answer(name: str) -> str:
    """One prefix may have modules for several major versions of CUDA, each from its own nvcc."""
    return f"{name} {describe_torch()['cuda'].partition('.')[0]}"


def _replay_without_nvcc(module: Any, name: str, parse: Callable[[str], object]) -> None:
    """The flags depend on what nvcc says of itself. Where there is none, the one that made the entries answers."""
    original = _nvccs_answers[name] = getattr(module, name)

    @functools.lru_cache(maxsize=None)
    def answer() -> object:
        found = None if FLASHINFER.run or _has_nvcc() else FLASHINFER.find(_NVCC_GROUP, _key_of_answer(name))
        return parse(found.read("answer").decode()) if isinstance(found, Entry) else original()

    setattr(module, name, answer)


def patch_context(module: Any) -> None:
    if not FLASHINFER.is_needed():
        return
    if hasattr(module, "_nvcc_supports_sm107"):
        _replay_without_nvcc(module, "_nvcc_supports_sm107", "True".__eq__)
    # For a GPU from 9.0 on, FlashInfer takes the architecture with `a`. Older releases add it only for a visible GPU.
    suffix = "" if hasattr(module.CompilationContext, "_normalize_cuda_arch") else "a"
    archs = [
        arch + suffix if arch[-1].isdigit() and float(arch) >= 9 else arch
        for arch in FLASHINFER.archs_to_tell("FLASHINFER_CUDA_ARCH_LIST")
    ]
    if archs:
        usable = [arch for arch in archs if float(arch.rstrip("af")) >= _OLDEST_GPU]
        os.environ["FLASHINFER_CUDA_ARCH_LIST"] = " ".join(usable or archs)


def patch_folders(env: Any) -> None:
    """FlashInfer writes a log when it is imported, and generates sources for each module that it loads."""
    workspace = getattr(env, "FLASHINFER_WORKSPACE_DIR", None)
    if workspace is None or not FLASHINFER.is_needed():
        return
    if made_writable(str(workspace)) and all(os.access(path, os.W_OK) for path in workspace.iterdir()):
        return
    for name, folder in list(vars(env).items()):
        if isinstance(folder, Path) and workspace in (folder, *folder.parents):
            setattr(env, name, Path(private_folder(), "flashinfer", folder.relative_to(workspace)))


def patch_toolkit(cpp_ext: Any) -> None:
    if not FLASHINFER.is_needed() or not all(hasattr(cpp_ext, name) for name in ("get_cuda_path", "get_cuda_version")):
        return
    original = cpp_ext.get_cuda_path

    @functools.lru_cache(maxsize=None)
    def get_cuda_path() -> str:
        try:
            return str(original())
        except (RuntimeError, OSError):
            return USUAL_CUDA_HOME

    cpp_ext.get_cuda_path = get_cuda_path
    _replay_without_nvcc(cpp_ext, "get_cuda_version", cpp_ext.Version)


def _may_be_recorded(name: str) -> bool:
    group = FLASHINFER.group_of(name)
    return any(os.path.isdir(os.path.join(prefix, "entries", group)) for prefix in searched_prefixes())


def patch_choice_of_moe(fused_moe: Any) -> None:
    """On an H100, FlashInfer takes another module if it finds the compilers, so that is the one which gets recorded."""
    name = getattr(fused_moe, "_SM90_MOE_H100_PREBUILT_D_MODULE", None)
    if name and _may_be_recorded(name):
        fused_moe.shutil = SimpleNamespace(**{**vars(shutil), "which": lambda tool: shutil.which(tool) or tool})


def _fixed_names() -> dict[str, str]:
    folders = {name: package_folder(name) for name in ("flashinfer", "tvm_ffi")}
    folders["generated"] = _part("env").FLASHINFER_GEN_SRC_DIR
    return {name: os.path.realpath(folder) for name, folder in folders.items()}


def _describe(spec: Any) -> Wanted | Miss:
    generate = _part("core").generate_ninja_build_for_op
    try:
        arguments = {name: getattr(spec, name, None) for name in inspect.signature(generate).parameters}
        if getattr(spec, "embedded_cubin_factory", None):
            spec.build_dir.mkdir(parents=True, exist_ok=True)
            arguments["embedded_cubins"] = spec.embedded_cubin_factory(spec.build_dir)
        folder = os.path.realpath(getattr(spec, "build_dir", _part("env").FLASHINFER_JIT_DIR))
        build = NinjaBuild(generate(**arguments), folder, _part("cpp_ext").get_cuda_path())
    except Exception as error:  # a factory may raise anything, and will do so again when FlashInfer calls it
        return FLASHINFER.unreadable(spec.name, error)
    own = tuple(f"{folder}/" for folder in _fixed_names().values())
    return Wanted(spec.name, build, is_tools_own=all(source.startswith(own) for source in build.sources))


def provide(specs: Sequence[Any], how: str = "") -> list[tuple[Any, Miss, NinjaBuild | None]]:
    """Leads each spec to its library, which under `run` is built if need be. Returns those that have none."""
    described = [(spec, _describe(spec)) for spec in specs]
    lacking: list[tuple[Any, Miss, NinjaBuild | None]] = [(s, d, None) for s, d in described if isinstance(d, Miss)]
    asked = [(s, d._replace(how=f"{how} {d.name}") if how else d) for s, d in described if isinstance(d, Wanted)]
    for (spec, wanted), found in zip(asked, FLASHINFER.obtain([wanted for _, wanted in asked], _fixed_names())):
        if isinstance(found, Miss):
            lacking.append((spec, found, wanted.build))
        else:
            vars(spec)[_LIBRARY] = Path(found)
    for spec, _, _ in lacking:
        vars(spec)[_LIBRARY] = None
    if FLASHINFER.run and len(lacking) < len(specs):
        for name, ask in _nvccs_answers.items():
            answer = {"answer": str(ask()).encode()}
            FLASHINFER.record(_NVCC_GROUP, _key_of_answer(name), answer, Ties(), is_incidental=True)
    return lacking


def _compile(spec: Any, miss: Miss, build: NinjaBuild | None, compile_it: Callable[[], Any]) -> Any:
    if os.environ.get("FLASHINFER_DISABLE_JIT") and not FLASHINFER.run:  # FlashInfer's own code catches this type
        cause = f"cannot load `{spec.name}`: {miss.problem.cause}, and FLASHINFER_DISABLE_JIT forbids compiling it now"
        raise _part("core").MissingJITCacheError(cause + _hint_lines(miss.problem.fix, miss.problem.kind), spec=spec)
    return FLASHINFER.leave_to_tool(miss, build, compile_it)


def _served_path(spec: Any) -> Path | None:
    """Programs also ask whether a module is there without loading it. That starts no build."""
    if _LIBRARY not in vars(spec):
        if not _may_be_recorded(spec.name):
            return None
        found = wanted if isinstance(wanted := _describe(spec), Miss) else FLASHINFER.served(wanted)
        vars(spec)[_LIBRARY] = None if isinstance(found, Miss) else Path(found)
    path: Path | None = vars(spec)[_LIBRARY]
    return path


def patch_core(core: Any) -> None:
    if not FLASHINFER.is_needed():
        return
    spec_class: Any = getattr(core, "JitSpecNvcc", None) or getattr(core, "JitSpec", None)
    lacking = [f"JitSpec.{name}" for name in _SEAMS if not hasattr(spec_class, name)]
    lacking += [name for name in ("generate_ninja_build_for_op", "build_jit_specs") if not hasattr(core, name)]
    lacking += [] if "get_cuda_version" in _nvccs_answers else ["get_cuda_version"]
    if lacking:
        return FLASHINFER.step_aside(lacking[0])
    own_load, own_build, own_path = spec_class.build_and_load, spec_class.build, spec_class.jit_library_path.fget
    own_build_all = core.build_jit_specs

    @functools.wraps(own_build)
    def build(spec: Any, *args: Any, **kwargs: Any) -> None:
        if _serving.was_told():
            return own_build(spec, *args, **kwargs)  # type: ignore[no-any-return]
        for each in provide([spec]):
            _compile(*each, lambda: own_build(spec, *args, **kwargs))

    @functools.wraps(own_load)
    def build_and_load(spec: Any) -> Any:
        if type(spec).build is not build and (path := _served_path(spec)):  # a subclass has its own way to build
            return spec.load(path)
        if spec.is_aot or type(spec).build is not build:
            return own_load(spec)
        for each in provide([spec]):
            return _compile(*each, lambda: own_load(spec))
        return spec.load(spec.jit_library_path)

    @functools.wraps(own_build_all)
    def build_jit_specs(specs: list[Any], verbose: bool = False, skip_prebuilt: bool = True) -> None:
        """With `skip_prebuilt` off, FlashInfer is making a wheel of its own, and needs the files in its own folders."""
        if not skip_prebuilt or not all(isinstance(spec, spec_class) for spec in specs):
            own_build_all(specs, verbose, skip_prebuilt)
        elif left := provide([spec for spec in specs if not spec.is_aot]):
            FLASHINFER.leave_to_tool(*left[0][1:], lambda: own_build_all([spec for spec, _, _ in left], verbose))

    spec_class.build, spec_class.build_and_load = build, build_and_load
    spec_class.jit_library_path = property(lambda spec: _served_path(spec) or own_path(spec))
    core.build_jit_specs = build_jit_specs
