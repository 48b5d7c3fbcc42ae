"""Asks the installed DeepSpeed's builders what they would compile, for the command's sources/deepspeed/.

Usage: read_builders.py QUESTION, which is JSON. Each builder runs its own `jit_load`, with torch's `load` replaced by a
recorder, on a machine that is made to look like the one planned for. So the flags are the builders' own,
less the few that `_own_flags` drops.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import inspect
import io
import json
import os
import re
import sys
from types import SimpleNamespace
from typing import Any

if __name__ == "__main__":
    sys.path[0] = os.path.dirname(os.path.dirname(sys.path[0]))  # the command's own copy of the package

from opsbuild._deepspeed import SUBSTITUTES, joining
from opsbuild._jit.call import Call, Source, describe_load
from opsbuild._runtime import installed_deepspeed
from opsbuild._runtime.fit import version
from opsbuild._serving.invocation import GPU_ARCHS, Invocation, Option

_CUDA_HOME = "/opsbuild/toolkit"  # whatever a builder derives from this is dropped, and the plan's toolkit used
_PLACEHOLDER = "deepspeed_not_implemented"
# Each of these is decided by the plan, has no place among compile flags, or is only for debuggers.
_DROPPED_ROLES = (*GPU_ARCHS, "debug", "shared", "position", "threads", "standard", "library", "library_folder")

_INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
_CUDA_HEADER = re.compile(b"cuda|cublas|curand|cufile|nccl", re.IGNORECASE)
_DRIVER_CALL = re.compile(rb"\b(cu(?!File)[A-Z]\w*)\s*\(")
_DRIVER_ERROR_NAME = os.path.join(os.path.dirname(os.path.abspath(__file__)), "driver_error_name.cpp")

# What a builder's complaint mentions, and how to get that.
_OUTSIDE_PACKAGES = {
    "requires a torch version": "it is only for the torch that it names; name only the ops that you use",
    "dskernels": "install it with `pip install deepspeed-kernels`",
    "cutlass": "install CUTLASS with `pip install nvidia-cutlass`, or set CUTLASS_PATH to a checkout of it",
    "ccl": "install oneCCL, and set CCL_ROOT to its folder",
    "triton": "install the triton that it names, as with `pip install 'triton==VERSION'`",
    "compute capab": "choose newer GPUs with --arch",
}


def _replace_everywhere(name: str, replacement: Any) -> None:
    """Builders import helpers by name, and their package may be imported twice, so one helper has many copies."""
    for module_name, module in list(sys.modules.items()):
        if "op_builder" not in module_name:
            continue
        for owner in (module, vars(module).get("OpBuilder")):
            if owner is not None and name in vars(owner):
                setattr(owner, name, replacement)


def _pretend_cpu(features: list[str], builder_class: Any) -> None:
    own_choice = builder_class.simd_width
    is_x86 = os.uname().machine == "x86_64"

    def simd_width(builder: Any) -> str:
        if is_x86:
            return "-D__AVX512__" if "avx512f" in features else "-D__AVX256__" if "avx2" in features else "-D__SCALAR__"
        return str(own_choice(builder)).replace("SVE", "SVE" if "sve" in features else "NEON")

    if is_x86:  # DeepSpeed's own describes this machine, and spends a second on measuring its clock
        _replace_everywhere("_cpu_info", lambda: ("X86_64", frozenset(features)))
    _replace_everywhere("simd_width", simd_width)
    _replace_everywhere("cpu_arch", lambda _builder: "")
    _replace_everywhere("has_function", lambda *_args, **_kwargs: True)  # the command looks for libraries itself


def _pretend_gpus(cuda: str, archs: list[str]) -> None:
    torch, extension = sys.modules["torch"], sys.modules["torch.utils.cpp_extension"]
    capabilities = sorted({version(arch)[:2] for arch in archs}, reverse=True) if cuda else []
    vars(extension).update(CUDA_HOME=_CUDA_HOME if cuda else None, verify_ninja_availability=lambda: None)
    vars(torch.cuda).update(
        is_available=lambda: bool(cuda),
        is_initialized=lambda: bool(cuda),
        device_count=lambda: len(capabilities),
        get_device_capability=lambda index=0: capabilities[index],
        get_device_properties=lambda index=0: SimpleNamespace(**dict(zip(("major", "minor"), capabilities[index]))),
    )
    if cuda:
        torch.version.cuda = torch.version.cuda or cuda
        _replace_everywhere("installed_cuda_version", lambda *_args, **_kwargs: version(cuda)[:2])
        _replace_everywhere("assert_no_cuda_mismatch", lambda *_args, **_kwargs: True)


def _own_text(call: Call) -> bytes:
    """The sources, and DeepSpeed's headers that they may include. They say which of CUDA's libraries an op uses."""
    own_dirs = [
        folder for folder in call.header_folders("cc", "nvcc") if folder.startswith(installed_deepspeed.folder())
    ]
    files, texts = [source.path for source in call.sources], []
    for file in files:  # the list grows meanwhile
        texts.append(Source(file).content())
        for name in map(os.fsdecode, _INCLUDE.findall(texts[-1])):
            places = (os.path.normpath(os.path.join(folder, name)) for folder in (os.path.dirname(file), *own_dirs))
            header = next(filter(os.path.isfile, places), None)
            if header and header not in files:
                files.append(header)
    return b"\n".join(texts)


def _explain(builder: Any, error: Exception, printed: str) -> dict[str, str]:
    warnings = re.findall(r"\[WARNING\]\s*(?:\x1b\[0m)?\s*(.+)", printed)
    said = "; ".join(dict.fromkeys(warnings)) if "not being compatible" in str(error) and warnings else str(error)
    fixes = (fix for sign, fix in _OUTSIDE_PACKAGES.items() if sign in said.lower())
    return {
        "cause": f"DeepSpeed's {type(builder).__name__} says: {' '.join(said.split())[:500] or type(error).__name__}",
        "fix": next(fixes, "give it what it asks for, or name only the ops that you use"),
    }


def _own_flags(flags: Invocation) -> list[str]:
    def unless_dropped(option: Option) -> Option | None:
        is_dropped = option.role in (*_DROPPED_ROLES, "include_folder", "system_folder")  # those become include_dirs
        return None if is_dropped or (option.role == "cpu" and option.value.endswith("=native")) else option

    return flags.rewritten(unless_dropped).words


def _has_bf16(call: Call) -> bool:
    return "BF16_AVAILABLE" in call.flags("nvcc").values("define")


def lowest_arch(call: Call, planned: str) -> str:
    """Up to 0.18.7, evoformer_attn is compiled for the class of one GPU, and its kernels refuse any lower class."""
    one_gpu = [
        int(number) for number in re.findall(r"\bGPU_ARCH=([0-9]+)", " ".join(call.flags("nvcc").values("define")))
    ]
    classes = ["8.0" if gpu >= 80 else "7.5" if gpu >= 75 else "7.0" for gpu in one_gpu]
    return max([min(call.flags("nvcc").gpu_archs(), key=version, default=planned), *classes], key=version)


class _BuilderReader:
    """Turns each of DeepSpeed's builders into the entry of one op in the answer.

    The question names the accelerator, the CUDA version, the GPU architectures and the CPU's features. Creating a
    reader patches DeepSpeed and torch so that builders see such a machine, and the patches are never undone. So make
    one reader, after DeepSpeed's builders have been imported, in a process that does nothing else. Then call `describe`
    for each builder, in any order. Nothing is compiled, and a builder that raises gets a cause and a fix in its entry.
    """

    def __init__(self, question: dict[str, Any], builder_class: Any) -> None:
        self._accelerator, self._cuda = question["accelerator"], question["cuda"]
        # Where an op is the same with and without CUDA, a builder that sees none still drops -O3 and -laio. So it is
        # always shown a toolkit, and the op's sources say whether it needs one.
        self._sources_decide = installed_deepspeed.release().has_one_form_of_each_op
        if self._accelerator == "cuda" and self._sources_decide:
            self._cuda = self._cuda or "12.0"
        plain = sorted({version(arch)[:2] for arch in question["archs"] or ["8.0"]})
        self._archs = [f"{major}.{minor}" for major, minor in plain]
        self._archs_are_guessed = question["archs_are_guessed"]
        self._loaded: list[str] = []
        _pretend_cpu(question["cpu_features"], builder_class)
        _replace_everywhere("load", lambda builder, *_args, **_kwargs: self._loaded.append(builder.name))

    def _record(self, builder: Any, archs: list[str]) -> Call:
        calls = []

        def load(**arguments: Any) -> None:
            calls.append(describe_load(arguments, _CUDA_HOME, os.getcwd()))
            listed = re.findall(r"([0-9]+)\.([0-9])", os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
            calls[0].nvcc_flags += [f"-gencode=arch=compute_{a}{b},code=sm_{a}{b}" for a, b in listed]

        vars(sys.modules["torch.utils.cpp_extension"])["load"] = load
        _pretend_gpus(self._cuda, archs)
        os.environ["TORCH_CUDA_ARCH_LIST"] = ";".join(archs)  # builders write their own cut of it back
        builder.jit_load(verbose=True)
        return calls[0]

    def _companions(self, builder: Any) -> dict[str, list[str]]:
        self._loaded.clear()
        with contextlib.suppress(Exception):  # it may go on to use the module, which is None here
            builder.load(verbose=False)
        unasked = ["deepspeed_shm_comm"] if self._accelerator == "cpu" else []  # by the distributed backend
        if installed_deepspeed.release().always_loads_utils:
            unasked.append("utils")  # by every engine
        return {
            key: [installed_deepspeed.OP_PREFIX + name for name in dict.fromkeys(names) if name != builder.name]
            for key, names in (("preloads", self._loaded), ("companions", self._loaded + unasked))
        }

    def _settings(self, builder: Any) -> dict[str, Any]:
        call = self._record(builder, self._archs)
        text = _own_text(call)
        # One GPU below 8.0 costs every GPU its bf16 code, except in the newest releases with nvcc 12.2 or later.
        newer = [arch for arch in self._archs if version(arch)[0] >= 8]
        without_bf16 = b"BF16_AVAILABLE" in text and call.has_gpu_code and not _has_bf16(call)
        if without_bf16:
            for_newer = self._record(builder, newer or ["8.0"])
            without_bf16 = _has_bf16(for_newer)
            if without_bf16 and newer and self._archs_are_guessed:
                call, without_bf16 = for_newer, False
        lowest = lowest_arch(call, self._archs[0])
        sources = [source.path for source in call.sources]
        with_cuda = call.has_gpu_code or (
            call.with_cuda and (not self._sources_decide or any(map(_CUDA_HEADER.search, _INCLUDE.findall(text))))
        )
        unwanted = ["cudart"] if with_cuda else ["cudart", "cublas", "curand"]
        # Linking libcuda makes an op need a driver just to load.
        driver_calls = set(_DRIVER_CALL.findall(text)) if with_cuda and "cuda" in call.libraries else set()
        if driver_calls <= {b"cuGetErrorName"}:
            unwanted.append("cuda")
            sources += [_DRIVER_ERROR_NAME] if driver_calls else []
        if b"curand" not in text:  # newer torches come without it
            unwanted.append("curand")
        return {
            "sources": sources,
            **joining.describe(call, text, installed_deepspeed.folder()),
            "include_dirs": call.header_folders("cc", "nvcc"),
            "cxx_flags": _own_flags(call.flags("cc")),
            "nvcc_flags": _own_flags(call.flags("nvcc")),
            "link_flags": [flag for flag in call.link_flags if _CUDA_HOME not in flag],
            "libraries": [name for name in dict.fromkeys(call.libraries) if name not in unwanted],
            "with_cuda": with_cuda,
            "without_bf16": without_bf16,
            "cuda_left_out": "CUDAOpBuilder" in _kinds(builder) and not self._cuda and not with_cuda,
            "min_arch": lowest if call.has_gpu_code and lowest != self._archs[0] else "",
        }

    def describe(self, builder: Any) -> dict[str, Any]:
        classes = (base for base in type(builder).__mro__ if "op_builder" in base.__module__)
        entry = {"name": builder.name, "builder_files": sorted({inspect.getfile(base) for base in classes})}
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            try:
                entry.update(self._settings(builder))
            except Exception as error:
                entry.update(_explain(builder, error, printed.getvalue()))
                entry["with_cuda"] = _kinds(builder) == {"CUDAOpBuilder"}
            entry.update(self._companions(builder))
        return entry


def _kinds(builder: Any) -> set[str]:
    """A CUDAOpBuilder needs CUDA. One that is also a TorchCPUOpBuilder uses CUDA only where there is some."""
    return {base.__name__ for base in type(builder).__mro__} & {"CUDAOpBuilder", "TorchCPUOpBuilder"}


def _lacking(name: str, accelerator: str) -> dict[str, Any]:
    cause = f"DeepSpeed has no such op on its {accelerator} accelerator"
    fix = "add --substitute, which gives it ours" if name in SUBSTITUTES else "there is nothing to build"
    return {"name": name, "exists": False, "cause": cause, "fix": fix}


def main() -> None:
    gc.disable()  # the imports make next to no garbage, and looking for it takes a tenth of their time
    question = json.loads(sys.argv[1])
    accelerator = question["accelerator"]
    caches = dict.fromkeys(["TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR"], os.getcwd())
    os.environ.update(caches, DS_ACCELERATOR=accelerator, OPSBUILD_DISABLE="1", CUDA_VISIBLE_DEVICES="")
    if accelerator == "cuda" and not installed_deepspeed.release().falls_back_to_cpu:
        del os.environ["DS_ACCELERATOR"]  # it is their default, and naming it sends 0.12.6 into endless recursion
    importlib.import_module("torch.utils.cpp_extension")
    triton = sys.modules.get("triton")
    sys.modules["triton"] = None  # type: ignore[assignment]  # with it, 0.16 asks for a GPU while it is imported
    builders = importlib.import_module("deepspeed.ops.op_builder.all_ops").ALL_OPS
    del sys.modules["triton"]
    sys.modules.update({"triton": triton} if triton else {})
    reader = _BuilderReader(question, sys.modules["deepspeed.ops.op_builder.builder"].OpBuilder)
    ops = {name: reader.describe(builder) for name, builder in builders.items() if name != _PLACEHOLDER}
    if _PLACEHOLDER in builders:
        declared = [
            op for op in SUBSTITUTES if os.path.isfile(f"{installed_deepspeed.folder()}/ops/op_builder/{op}.py")
        ]
        ops.update({name: _lacking(name, accelerator) for name in [_PLACEHOLDER, *declared] if name not in ops})
    for name in SUBSTITUTES.keys() & ops.keys():
        ops[name]["substitute"] = name
    answer = {"accelerator": accelerator, "ops": [ops[name] for name in sorted(ops)]}
    print("\nopsbuild-result:" + json.dumps(answer), flush=True)
    os._exit(0)  # DeepSpeed's exit handlers write caches, and unloading torch takes a second


if __name__ == "__main__":
    main()
