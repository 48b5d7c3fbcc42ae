"""A call of torch.utils.cpp_extension.load or load_inline, in the terms of a manifest."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from dataclasses import dataclass, field
from typing import Any, Iterable, Mapping, NamedTuple

# The options that choose GPU architectures, which `opsbuild build` does.
_ARCH_OPTIONS = ("-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code")


class Source(NamedTuple):
    path: str  # only a file's name, for the text that load_inline was given
    text: bytes | None = None

    def content(self) -> bytes:
        if self.text is not None:
            return self.text
        with open(self.path, "rb") as file:
            return file.read()


@dataclass
class Call:
    name: str
    sources: list[Source]
    is_python_module: bool
    with_cuda: bool
    include_dirs: list[str] = field(default_factory=list)  # those of the next two together
    cxx_include_dirs: list[str] = field(default_factory=list)
    nvcc_include_dirs: list[str] = field(default_factory=list)
    cxx_flags: list[str] = field(default_factory=list)
    nvcc_flags: list[str] = field(default_factory=list)
    link_flags: list[str] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)
    gpu_archs: list[str] = field(default_factory=list)  # those that its own flags name, as "9.0a"

    @property
    def has_gpu_code(self) -> bool:
        return any(source.path.endswith((".cu", ".cuh")) for source in self.sources)


def _listed(value: Any) -> list[str]:
    return [os.fspath(item) for item in ([value] if isinstance(value, (str, os.PathLike)) else value or [])]


def _words(flags: Any) -> list[str]:
    """torch joins the flags with spaces and writes them into a ninja file, where `$$` gives the shell one `$`."""
    written = " ".join(_listed(flags))
    text = written.replace("$$", "$")
    if "`" not in text and text == written:
        return shlex.split(text)
    printed = subprocess.run(["/bin/sh", "-c", f"printf '%s\\0' {text}"], capture_output=True, check=False).stdout
    return [os.fsdecode(word) for word in printed.split(b"\0") if word]


def _take(words: list[str], options: Iterable[str]) -> list[str]:
    """Removes those options from `words`, and returns their values, whether attached or in the next word."""
    values, rest, following = [], [], iter(words)
    for word in following:
        option = next((option for option in options if word.startswith(option)), None)
        if option is None:
            rest.append(word)
        else:
            values.append(word[len(option) :].lstrip("=") or next(following, ""))
    words[:] = rest
    return values


def _is_within(path: str, folder: str | None) -> bool:
    return bool(folder) and f"{os.path.realpath(path)}/".startswith(f"{os.path.realpath(folder or '')}/")


def _describe(arguments: Mapping[str, Any], sources: list[Source], cuda_home: str | None) -> Call:
    call = Call(arguments["name"], sources, bool(arguments.get("is_python_module", True)), False)
    call.with_cuda = call.has_gpu_code or bool(arguments.get("with_cuda"))
    call.cxx_flags = _words(arguments.get("extra_cflags"))
    call.nvcc_flags = _words(arguments.get("extra_cuda_cflags")) if call.has_gpu_code else []
    call.link_flags = _words(arguments.get("extra_ldflags"))
    targets = " ".join(_take(call.nvcc_flags, _ARCH_OPTIONS))
    call.gpu_archs = [f"{a}.{b}" for a, b in re.findall(r"(?:sm|compute)_([0-9]+)([0-9][af]?)", targets)]
    if not re.search(r"whole-archive|-B(static|dynamic)|-group|as-needed", " ".join(call.link_flags)):
        call.libraries = list(dict.fromkeys(_take(call.link_flags, ["-l"])))  # their place among the flags is free

    # The toolkit's folders are left to `opsbuild build`, which may well choose another toolkit.
    paths = _listed(arguments.get("extra_include_paths"))
    plain, system = (
        [_take(flags, [option]) for flags in (call.cxx_flags, call.nvcc_flags)] for option in ("-I", "-isystem")
    )
    includes = [*paths, *plain[0], *plain[1], *system[0], *system[1]]
    searched = _take(call.link_flags, ["-L"])
    own_toolkit = None if cuda_home in ("/usr", "/") else cuda_home
    of_toolkit = [os.path.join(own_toolkit, part) for part in ("include", "lib64", "targets")] if own_toolkit else []
    toolkits = [path for path in includes + searched if any(_is_within(path, folder) for folder in of_toolkit)]
    call.with_cuda |= bool(toolkits)

    def in_order(early: list[str], late: list[str]) -> list[str]:
        """A compiler searches -I folders before -isystem ones, and a folder that is both with the latter."""
        early, late = ([os.path.abspath(p) for p in each if p and p not in toolkits] for each in (early, late))
        return list(dict.fromkeys([*(folder for folder in early if folder not in late), *late]))

    call.include_dirs = in_order(paths + plain[0] + plain[1], system[0] + system[1])
    call.cxx_include_dirs, call.nvcc_include_dirs = (in_order(paths + plain[i], system[i]) for i in (0, 1))
    call.link_flags += [f"-L{os.path.abspath(path)}" for path in searched if path not in toolkits]
    return call


def describe_load(arguments: Mapping[str, Any], cuda_home: str | None) -> Call:
    paths = dict.fromkeys(map(os.path.abspath, _listed(arguments["sources"])))
    return _describe(arguments, [Source(path) for path in paths], cuda_home)


def _module_definition(arguments: Mapping[str, Any]) -> list[str]:
    functions = arguments.get("functions")
    if functions is None:
        return []
    documented = functions if isinstance(functions, dict) else {name: name for name in _listed(functions)}
    pointer = "torch::wrap_pybind_function({})" if arguments.get("with_pytorch_error_handling", True) else "{}"
    without_gil = ", pybind11::mod_gil_not_used()" if arguments.get("gil_not_used") else ""
    bindings = [f'  m.def("{name}", {pointer.format(name)}, "{text}");' for name, text in documented.items()]
    return [f"PYBIND11_MODULE(TORCH_EXTENSION_NAME, m{without_gil}) {{", *bindings, "}"]


def describe_load_inline(arguments: Mapping[str, Any], cuda_home: str | None) -> Call:
    """The files mean what torch's own would. Those are not used, because writing them takes a build folder."""

    def source(name: str, headers: list[str], parts: list[str]) -> Source:
        includes = [] if arguments.get("no_implicit_headers") else [f"#include <{header}>" for header in headers]
        return Source(name, "\n".join([*includes, *parts, ""]).encode())

    host_parts = _listed(arguments["cpp_sources"]) + _module_definition(arguments)
    sources = [source("main.cpp", ["torch/extension.h"], host_parts)]
    if gpu_parts := _listed(arguments.get("cuda_sources") or None):
        sources.append(source("cuda.cu", ["torch/types.h", "cuda.h", "cuda_runtime.h"], gpu_parts))
    return _describe(arguments, sources, cuda_home)
