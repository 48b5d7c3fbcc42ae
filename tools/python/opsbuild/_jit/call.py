"""A call of torch.utils.cpp_extension.load or load_inline, with its flags as the compilers would get them."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from typing import Any, Mapping, NamedTuple, Sequence

from opsbuild._runtime.environment import variable
from opsbuild._serving import checksum
from opsbuild._serving.invocation import GPU_ARCHS, Invocation, Option, flags_in_variable

_HEADER_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH")


class Source(NamedTuple):
    path: str  # only a file's name, for the text that load_inline was given
    text: bytes | None = None

    def content(self) -> bytes:
        if self.text is not None:
            return self.text
        with open(self.path, "rb") as file:
            return file.read()


def digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:16]


def _rank_in_search(option: Option) -> int:
    """nvcc puts what is handed to the host compiler first, and that puts what is handed to the preprocessor last."""
    return {"cc": 0, "nvcc": 1}.get(option.dialect, 2)


def search_order(include_dirs: Sequence[str], *flags: Invocation) -> list[str]:
    """A compiler searches -I folders before -isystem ones, and a folder that is both with the latter."""

    def named(role: str) -> list[str]:
        return [option.value for each in flags for option in sorted(each.options(role), key=_rank_in_search)]

    early, late = named("include_folder"), named("system_folder")
    return list(dict.fromkeys([*(folder for folder in (*include_dirs, *early) if folder not in late), *late]))


@dataclass
class Call:
    name: str
    sources: list[Source]
    is_python_module: bool
    with_cuda: bool = False
    extension_name: str = ""  # torch adds `_v1` to the name when a process has made another call by that name
    folder: str = ""  # torch's build directory; empty if there can be none
    include_dirs: list[str] = field(default_factory=list)
    cxx_flags: list[str] = field(default_factory=list)  # paths in these two may be relative to `folder`
    nvcc_flags: list[str] = field(default_factory=list)
    link_flags: list[str] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)

    @property
    def has_gpu_code(self) -> bool:
        return any(source.path.endswith((".cu", ".cuh")) for source in self.sources)

    @functools.cached_property
    def checksums(self) -> list[str]:
        return [checksum(source.content()) for source in self.sources]

    def flags(self, dialect: str) -> Invocation:
        """Those for "cc" or for "nvcc", with absolute paths."""
        words = self.nvcc_flags if dialect == "nvcc" else self.cxx_flags
        return Invocation(dialect, words).with_absolute_paths(self.folder or "/nonexistent")

    def header_folders(self, *dialects: str) -> list[str]:
        return search_order(self.include_dirs, *map(self.flags, dialects))

    @property
    def key(self) -> str:
        """It stays the same when a file is edited, or other GPUs are named, so that the builds belong to one op."""
        sources = sorted(source.path + checksum(source.text or b"") for source in self.sources)
        flags = self.flags("cc").words, self.flags("nvcc").without(*GPU_ARCHS).words, self.link_flags, self.libraries
        variables = compiler_now(), nvcc_variables().words if self.has_gpu_code else []
        return digest(
            self.extension_name, self.is_python_module, self.with_cuda, sources, self.include_dirs, flags, variables
        )

    @property
    def search_key(self) -> str:
        """With the same one, each search for a header passes through the same folders."""
        named = [os.environ.get(name, "") for name in (*_HEADER_VARIABLES, "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")]
        flags = self.cxx_flags, Invocation("nvcc", self.nvcc_flags).without(*GPU_ARCHS).words
        return digest([source.path for source in self.sources], self.folder, self.include_dirs, flags, named)


def compiler_now(typed: str = "") -> list[str]:
    """By default the one that torch would take, as a record's `compiler` has it. Empty if it is not on this machine."""
    typed = typed or variable("CXX") or "c++"
    options = Invocation("cc", [typed]).options() if shutil.which(typed) else flags_in_variable("cc", typed).options()
    count = next((at for at, option in enumerate(options) if option.role != "input"), len(options))
    found = shutil.which(options[count - 1].value) if count else None
    names = [f"{os.path.basename(found)} {os.path.basename(os.path.realpath(found))}"] if found else []
    return names and names + [word for option in options[count:] for word in option.words]


def kind_of_compiler(words: list[str]) -> list[str]:
    """Another release of one compiler does not count, or no build could be served on another machine."""
    kind = "Clang" if "clang" in words[0] else "GCC" if re.search(r"[gc]\+\+|gcc", words[0]) else words[0].split()[-1]
    return [kind, *Invocation("cc", words[1:]).hidden().words]


def nvcc_variables() -> Invocation:
    return flags_in_variable("nvcc", f"{variable('NVCC_PREPEND_FLAGS')} {variable('NVCC_APPEND_FLAGS')}")


def _listed(value: Any) -> list[str]:
    return [os.fspath(item) for item in ([value] if isinstance(value, (str, os.PathLike)) else value or [])]


def _words(flags: Any, folder: str) -> list[str]:
    """torch joins the flags with spaces and writes them into a ninja file, where `$$` gives the shell one `$`.

    Raises ValueError if the shell could not read them.
    """
    written = " ".join(_listed(flags))
    if not any(sign in written for sign in "$`~*?"):
        return shlex.split(written)
    # ninja takes a single `$` for the start of one of its own variables, and those are all empty here.
    text = "$".join(re.sub(r"\$(\{[\w.-]*\}|[\w-]+)", "", part) for part in written.split("$$"))
    shell = ["/bin/sh", "-c", f"printf '%s\\0' {text}"]
    done = subprocess.run(shell, capture_output=True, cwd=folder or None, check=False)
    if done.returncode != 0:
        raise ValueError(done.stderr.decode(errors="replace").strip())
    return [os.fsdecode(word) for word in done.stdout.split(b"\0") if word]


def _keeps_nvccs_standard(flags: Any) -> bool:
    """torch puts its own standard last, unless an item begins with the one spelling that it knows."""
    starts = (Invocation("nvcc", item.split()[:1]) for item in _listed(flags))
    return any(option.lead == ("-std=",) for start in starts for option in start.options("standard"))


def _is_within(path: str, folder: str) -> bool:
    return f"{os.path.realpath(path)}/".startswith(f"{os.path.realpath(folder)}/")


def _describe(arguments: Mapping[str, Any], sources: list[Source], cuda_home: str | None, folder: str) -> Call:
    call = Call(arguments["name"], sources, bool(arguments.get("is_python_module", True)))
    call.extension_name, call.folder = call.name, folder
    call.with_cuda = call.has_gpu_code or bool(arguments.get("with_cuda"))
    # Under `run`, CUDA_HOME may be a folder of links into the toolkit that a job will have.
    homes = (
        {cuda_home, os.path.dirname(os.path.dirname(os.path.realpath(f"{cuda_home}/bin/nvcc")))} if cuda_home else set()
    )
    if os.path.realpath("/usr/local/cuda") in homes:
        homes.add("/usr/local/cuda")
    of_toolkit = [f"{home}/{part}" for home in homes - {"/usr", "/"} for part in ("include", "lib64", "targets")]

    def is_toolkits(path: str) -> bool:
        """Those are left to the build, which may well choose another toolkit."""
        is_it = os.path.isabs(path) and any(_is_within(path, part) for part in of_toolkit)
        call.with_cuda |= is_it
        return is_it

    def flags_of(dialect: str, key: str) -> Invocation:
        def unless_toolkits(option: Option) -> Option | None:
            is_folder = option.role in ("include_folder", "system_folder", "library_folder")
            return None if is_folder and is_toolkits(option.value) else option

        return Invocation(dialect, _words(arguments.get(key), folder)).rewritten(unless_toolkits)

    paths = (os.path.abspath(path.strip()) for path in _listed(arguments.get("extra_include_paths")))
    call.include_dirs = [path for path in dict.fromkeys(paths) if not is_toolkits(path)]
    call.cxx_flags = flags_of("cc", "extra_cflags").words
    if call.has_gpu_code:
        nvcc, keeps_standard = (
            flags_of("nvcc", "extra_cuda_cflags"),
            _keeps_nvccs_standard(arguments.get("extra_cuda_cflags")),
        )
        call.nvcc_flags = nvcc.rewritten(
            lambda o: o if keeps_standard or (o.role, o.dialect) != ("standard", "nvcc") else None
        ).words
    link = flags_of("cc", "extra_ldflags").with_absolute_paths(folder or "/nonexistent")
    if not link.options("link_mode", "input", "option_file"):  # the libraries' place among the flags is free
        call.libraries, link = link.values("library"), link.without("library")
    call.link_flags = link.words
    return call


def describe_load(arguments: Mapping[str, Any], cuda_home: str | None, folder: str = "") -> Call:
    paths = dict.fromkeys(map(os.path.abspath, _listed(arguments["sources"])))
    return _describe(arguments, [Source(path) for path in paths], cuda_home, folder)


def _module_definition(arguments: Mapping[str, Any]) -> list[str]:
    functions = arguments.get("functions")
    if functions is None:
        return []
    documented = functions if isinstance(functions, dict) else {name: name for name in _listed(functions)}
    pointer = "torch::wrap_pybind_function({})" if arguments.get("with_pytorch_error_handling", True) else "{}"
    without_gil = ", pybind11::mod_gil_not_used()" if arguments.get("gil_not_used") else ""
    bindings = [f'  m.def("{name}", {pointer.format(name)}, "{text}");' for name, text in documented.items()]
    return [f"PYBIND11_MODULE(TORCH_EXTENSION_NAME, m{without_gil}) {{", *bindings, "}"]


def describe_load_inline(arguments: Mapping[str, Any], cuda_home: str | None, folder: str = "") -> Call:
    """The files mean what torch's own would. Those are not used, because writing them takes a build folder."""

    def source(name: str, headers: list[str], parts: list[str]) -> Source:
        includes = [] if arguments.get("no_implicit_headers") else [f"#include <{header}>" for header in headers]
        return Source(name, "\n".join([*includes, *parts, ""]).encode())

    host_parts = _listed(arguments["cpp_sources"]) + _module_definition(arguments)
    sources = [source("main.cpp", ["torch/extension.h"], host_parts)]
    if gpu_parts := _listed(arguments.get("cuda_sources") or None):
        sources.append(source("cuda.cu", ["torch/types.h", "cuda.h", "cuda_runtime.h"], gpu_parts))
    return _describe(arguments, sources, cuda_home, folder)
