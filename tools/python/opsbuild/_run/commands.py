"""Takes apart the commands with which setuptools or torch's ninja file would compile an extension."""

from __future__ import annotations

import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from typing import Sequence

_LAUNCHERS = ("ccache", "sccache")  # torch puts them in front by itself
_SOURCE = re.compile(r"[^-].*\.(c|cc|cpp|cxx|c\+\+|C|cu|cuh|S|s)")
_SIDE_FILES = re.compile(r"--?(coverage|ftest-coverage|fprofile-|gsplit-dwarf|save-temps|keep$|keep-dir)")
_OUTPUT_FLAGS = ("-c", "-MD", "-MMD", "--generate-dependencies-with-compile")
_OUTPUT_OPTIONS = ("-o", "-MF", "--dependency-output")


class NotOurs(Exception):
    """Its text says why opsbuild cannot take the command over."""


@dataclass
class Command:
    words: list[str]  # as the project would have run it
    folder: str
    flags: list[str]
    source: str  # empty for a device link
    object: str
    language: str  # "c", or empty for what the source's ending says to a C++ or CUDA compiler


def ninja_commands(folder: str) -> list[list[str]]:
    """A project may have changed how torch writes the ninja file, so ninja is asked for what it would run."""
    entries = json.loads(os.fsdecode(subprocess.check_output(["ninja", "-t", "compdb"], cwd=folder)))
    commands = [entry["command"] for entry in entries if entry["command"]]
    for command in commands:
        unquoted = re.sub(r"'[^']*'|\"[^\"$`]*\"", "", command)
        if re.search(r"[;&|<>`$]|^\s*\w+=", unquoted):
            raise NotOurs("its commands need a shell")
    return [shlex.split(command) for command in commands]


def _real_program(name: str) -> str:
    found = shutil.which(name)
    return os.path.realpath(found) if found else ""


def _is_host_compiler(program: str, cxx: str) -> bool:
    """It is opsbuild's, or that compiler's C driver, or is absent, as the one that Python was built with may be."""
    folder, name = os.path.split(_real_program(program))
    as_cxx = os.path.realpath(os.path.join(folder, re.sub(r"\bgcc\b", "g++", name)))
    return _real_program(cxx) in (_real_program(program), as_cxx) if name else "/" not in program


def read_command(words: Sequence[str], folder: str, cxx: str, cuda_home: str) -> Command:
    program, *rest = itertools.dropwhile(lambda word: os.path.basename(word) in _LAUNCHERS, words)
    flags: list[str] = []
    sources, output, following = [], "", iter(rest)
    for word in following:
        if flags and (flags[-1] in ("-include", "-imacros") or re.fullmatch(r"-X\w+|--\w+-options", flags[-1])):
            flags.append(word)
        elif word in _OUTPUT_OPTIONS:
            value = next(following, "")
            output = value if word == "-o" else output
        elif _SOURCE.fullmatch(word) and os.path.isfile(os.path.join(folder, word)):
            sources.append(os.path.abspath(os.path.join(folder, word)))
        elif word not in _OUTPUT_FLAGS and word and not ("-dlink" in rest and word.endswith(".o")):
            flags.append(word)

    for flag in filter(_SIDE_FILES.match, flags):
        raise NotOurs(f"{flag} makes files beside each object")
    is_device_link = "-dlink" in rest and not sources
    if not output or not (is_device_link or (len(sources) == 1 and {"-c", "-dc"}.intersection(rest))):
        raise NotOurs(f"it runs {os.path.basename(program)} in a way that opsbuild does not know")
    if is_device_link or sources[0].endswith((".cu", ".cuh")):
        is_ours = bool(cuda_home) and _real_program(program) == _real_program(f"{cuda_home}/bin/nvcc")
    else:
        is_ours = _is_host_compiler(program, cxx)
    if not is_ours:
        raise NotOurs(f"it has a compiler of its own, {program}")
    language = "c" if sources and sources[0].endswith(".c") and "++" not in program else ""
    return Command(list(words), folder, flags, "".join(sources), os.path.join(folder, output), language)
