"""Stands in for the lookups.json that the oldest builds lack. They say which files were read, but not how."""

from __future__ import annotations

import os
import re
from typing import Iterable, Sequence

from opsbuild._runtime.records import Record

# What comes before a system header's name in its path.
_SYSTEM_FOLDER = re.compile(r".*/(include|python3\.[0-9]+[a-z]*|c\+\+/[0-9.]+|[a-z0-9_]+-linux-gnu)/")


def lookup(asker: str, name: str, found: str, **marks: bool) -> Record:
    unmarked = dict.fromkeys(["is_library", "is_quoted", "is_next", "is_optional", "hides"], False)
    return {"asker": asker, "names": [name], "found": found, **unmarked, **marks}


def lookups_of(serves: Record, inputs: Record) -> Record:
    def path_of(file: str) -> str:
        return os.path.normpath(os.path.join(serves["folder"], file))

    sources = [path_of(f"{folder}/source {number}") for number, folder in enumerate(serves["source_folders"])]
    lookups: Record = {"base": serves["folder"], "sources": sources, "own": [], "checksums": {}}
    lookups["system_names"] = [_SYSTEM_FOLDER.sub("", path) for path in inputs["system"]]
    for name, checksum in serves["included"].items():
        found = next((path_of(file) for file in serves["files"] if path_of(file).endswith(f"/{name}")), name)
        lookups["own"].append(lookup("", name, found, is_library=name.endswith(".a")))
        lookups["checksums"][found] = checksum
    for file, checksum in serves["files"].items():
        for source in sources if path_of(file) not in lookups["checksums"] else []:
            name = os.path.relpath(path_of(file), os.path.dirname(source))
            lookups["own"].append(lookup(source, name, path_of(file), is_quoted=True))
            lookups["checksums"][path_of(file)] = checksum
    return lookups


def _endings(path: str) -> Iterable[str]:
    parts = path.split("/")
    return ("/".join(parts[start:]) for start in range(1, len(parts)))


def doubt(files: Sequence[str], folders: Sequence[str], system_names: Sequence[str]) -> str:
    """Why a compile might now read other files than `files`, as a clause. It searches `folders` and beside each file.

    Any file that could be found by the name of one that was read counts. The command's prefix/oldest_builds.cpp is the
    same rule.
    """
    read = set(map(os.path.realpath, files))
    for file in sorted(filter(os.path.isfile, read)):
        with open(file, "rb") as stream:
            if b"__has_include" in stream.read():
                return f"{file} tests for a header, and its build does not say what was found"
    names = sorted({*(name for file in read for name in _endings(file)), *system_names})
    for folder in filter(os.path.isdir, sorted({*folders, *map(os.path.dirname, read)})):
        entries = set(os.listdir(folder))
        for path in (os.path.join(folder, name) for name in names if name.partition("/")[0] in entries):
            if os.path.isfile(path) and os.path.realpath(path) not in read:
                return f"{path} may hide a header that its build read"
    return ""
