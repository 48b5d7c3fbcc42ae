"""A hash of the source that an installer is about to build, by which a wheel of that very source is found.

It goes by content, so it is the same for an archive, a checkout and a folder wherever they lie, and differs after an
edit or when a branch has moved.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, Dict, Iterable, Iterator

Hashes = Dict[str, str]  # by a file's path from the project's folder

# What builds and editors leave in a project. uv marks its checkouts with .ok.
_LITTER = re.compile(
    r"(.*/)?(\.[^/]+/|__pycache__/|[^/]+\.egg-info/|\.git$|[^/]+\.whl$)|(build/(lib|temp|bdist|scripts)\b[^/]*|dist)/|\.ok$"
)
_VERSION_FROM_GIT = re.compile(rb"[-_]scm\b|-vcs\b|versioneer|versioning|git\W+describe")
_SIGNS_OF_OTHER_FOLDERS = ("pyvenv.cfg", "conda-meta", "CMakeCache.txt", "opsbuild-wheels.json")


def file_hash(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        for piece in iter(lambda: file.read(1 << 20), b""):
            digest.update(piece)
    return digest.hexdigest()


def _git(project: Path, *words: str) -> str:
    """Empty if it is no checkout, or there is no git."""
    try:
        return os.fsdecode(subprocess.check_output(["git", *words], cwd=project, stderr=subprocess.DEVNULL))
    except (OSError, subprocess.CalledProcessError):
        return ""


def _not_ignored(project: Path) -> set[str] | None:
    """In a git checkout, the files that git does not ignore, with their folders. A submodule is one entry."""
    printed = _git(project, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    names = {name.rstrip("/") for name in printed.split("\0") if name}
    if not names & {"setup.py", "pyproject.toml"}:
        return None  # the project lies in an ignored folder of some other checkout
    return names | {str(parent) for name in names for parent in Path(name).parents}


def _files(project: Path, below: str, listed: set[str] | None, above: tuple[str, ...]) -> Iterator[str]:
    for entry in os.scandir(project / below):
        name = below + entry.name
        if (listed is not None and name not in listed) or _LITTER.match(name + "/" * entry.is_dir()):
            continue
        if entry.is_file():
            yield name
        elif entry.is_dir() and not any(os.path.exists(f"{entry.path}/{sign}") for sign in _SIGNS_OF_OTHER_FOLDERS):
            real = os.path.realpath(entry.path)
            is_all_listed = entry.is_symlink() or os.path.exists(f"{entry.path}/.git")
            if real not in above and os.access(real, os.R_OK | os.X_OK):
                yield from _files(project, name + "/", None if is_all_listed else listed, (*above, real))


def hashes_of(project: Path, names: Iterable[str]) -> Hashes:
    def state(path: Path) -> str:
        try:
            return file_hash(path)
        except OSError:
            return "absent"

    return {name: state(project / name) for name in names}


def _tags_that_set_the_version(project: Path) -> str:
    """With setuptools-scm and its like, a tag makes another release of the same files."""
    scripts = (project / name for name in ("pyproject.toml", "setup.py", "setup.cfg"))
    if (project / "PKG-INFO").exists() or not any(
        _VERSION_FROM_GIT.search(script.read_bytes()) for script in scripts if script.is_file()
    ):
        return ""
    return _git(project, "tag", "--points-at", "HEAD")


def read_tree(project: Path) -> Hashes:
    tree = hashes_of(project, _files(project, "", _not_ignored(project), (os.path.realpath(project),)))
    tags = _tags_that_set_the_version(project)
    return {**tree, ".git/refs/tags": tags} if tags else tree


def tree_key(files: Hashes, settings: Any) -> str:
    """`settings` are the installer's --config-settings for the project."""
    return hashlib.sha256(json.dumps([files, settings or {}], sort_keys=True).encode()).hexdigest()


def reused_build_tree(project: Path, start_ns: int) -> Path | None:
    """A tree of CMake's or meson's in which a build has worked since `start_ns`, and which has objects from before."""

    def is_new(file: Path) -> bool:
        return file.lstat().st_ctime_ns >= start_ns

    for folder, inner, _ in os.walk(project):
        marks = (Path(folder, name) for name in ("CMakeFiles/cmake.check_cache", ".ninja_log"))
        is_tree = any(os.path.exists(f"{folder}/{name}") for name in ["CMakeCache.txt", "meson-private"])
        if is_tree and any(mark.exists() and is_new(mark) for mark in marks):
            # Sources that CMake has fetched may come with objects. Its own are in TARGET.dir, and meson's in TARGET.p.
            objects = (file for file in Path(folder).rglob("*.o") if re.search(r"\.(dir|p)/", str(file)))
            if not all(map(is_new, objects)):
                return Path(folder)
        inner[:] = [name for name in inner if name not in {".git", "site-packages"}]
    return None


def other_inputs(project: Path, tree: Hashes, inputs: Iterable[str], start_ns: int) -> list[str]:
    """Those of the compilers' inputs that belong to the source although the tree lacks them, as ../common/x.h does."""
    found, root = set(), os.path.realpath(project)
    pythons = tuple(os.path.realpath(prefix) + "/include/" for prefix in (sys.prefix, sys.base_prefix))
    for file in map(os.path.realpath, inputs):
        name = os.path.relpath(file, root)
        is_installed = re.search(r"-packages/|build-env-", name) or os.path.commonpath([file, root]) == "/"
        if name in tree or is_installed or file.startswith(pythons) or not os.path.isfile(file):
            continue
        if os.stat(file).st_ctime_ns < start_ns:  # otherwise the build has made it
            found.add(name)
    return sorted(found)
