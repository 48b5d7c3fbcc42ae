"""Repeats a build's searches for headers and libraries, to see whether a compile now would reach the same files.

The command notes those searches in the build's lookups.json; prefix/inputs.hpp describes the keys. This is the
hook's one judgement of whether a build is of today's files, for torch's calls and for DeepSpeed's ops alike.
"""

from __future__ import annotations

import collections
import functools
import glob
import os
import sys
import sysconfig
from typing import Any, Callable, Iterable, Mapping, NamedTuple, Sequence

from opsbuild import _serving
from opsbuild._runtime import elf, records
from opsbuild._runtime.environment import variable
from opsbuild._runtime.hidden import Revealer, elided
from opsbuild._runtime.packages import package_folder
from opsbuild._runtime.records import Record
from opsbuild._serving import oldest_builds

# A folder that has one of these is torch's, Python's, CUDA's or the compiler's own.
_TOOLCHAIN_HEADERS = ("torch/library.h", "torch/all.h", "Python.h", "cuda_runtime.h", "features.h")

CHANGED = "has changed since it was built"
NOT_HERE = "is not here to be compared"


class Places(NamedTuple):
    """Where a compile would look now."""

    # From each source's path in the build, to one that is empty if it has no folder. "" stands for the command line.
    sources: Mapping[str, str]
    include_dirs: Sequence[str]
    library_dirs: Sequence[str]
    moved: Callable[[str], str] = str  # where any other path of the build lies now
    lost_folders: Sequence[str] = ()  # a variable gave them to the build, and would not now
    is_as_built: bool = False  # nothing that names a folder has changed, so each search takes the way that it took then


def _read(prefix: str, record: Record) -> Record:
    serves, reveal = record["serves"], Revealer()

    def path_of(file: str) -> str:
        return reveal.path(os.path.normpath(os.path.join(serves["folder"], file)))

    if os.path.exists(os.path.join(prefix, "builds", record["build"], "lookups.json")):
        lookups: Record = reveal.everywhere(
            records.parse_stored(records.read_build_file(prefix, record, "lookups.json"))
        )
    else:
        lookups = reveal.everywhere(oldest_builds.lookups_of(serves, records.read_inputs(prefix, record) or {}))
        lookups = collections.defaultdict(list, lookups)
        lookups["is_guessed"] = True
    # No search has led to some files, such as one of options, an archive that a flag names, or DeepSpeed's sources.
    searched = set(map(os.path.normpath, lookups["checksums"]))
    for file, checksum in serves["files"].items():
        if path_of(file) not in searched:
            lookups["own"].append(oldest_builds.lookup("", path_of(file), path_of(file)))
            lookups["checksums"][path_of(file)] = checksum
    lookups["needs_every_file"] = record.get("needs_every_file", False)
    return lookups


def places_after_move(lookups: Record, base: str) -> Places:
    """The build's own, once the folder of its manifest has moved to `base`."""
    reveal, old_base = Revealer(), lookups["base"]

    def moved(path: str) -> str:
        return reveal.path(base + path[len(old_base) :]) if f"{path}/".startswith(f"{old_base}/") else path

    named = [moved(folder) for folder in lookups["named_folders"]]
    return Places({"": "", **{source: moved(source) for source in lookups["sources"]}}, named, named, moved)


def folders_in_variables(base: str, *names: str) -> list[str]:
    """`module load` puts whole toolkits there, and those are left to the build. The compiler would run in `base`."""
    entries = (entry for name in names if variable(name) for entry in variable(name).split(":"))
    folders = (os.path.abspath(os.path.join(base, entry)) for entry in entries)
    return [folder for folder in folders if not is_toolchains(folder)]


def is_toolchains(folder: str) -> bool:
    return any(os.path.isfile(f"{folder}/{header}") for header in _TOOLCHAIN_HEADERS)


def _first_file(folders: Iterable[str], names: Sequence[str], is_file: Callable[[str], bool]) -> str:
    if os.path.isabs(names[0]):
        paths: Iterable[str] = names
    else:  # os.path.join would take most of a search's time
        paths = (f"{folder.rstrip('/')}/{name}" if folder else name for folder in folders for name in names)
    is_hidden = "%" in names[0]  # as the names that are guessed for the oldest builds can be
    return next(filter(is_file, map(Revealer().path, paths) if is_hidden else paths), "")


def _identity(folder: str) -> object:
    """The same for every path that leads to the folder."""
    try:
        status = os.stat(folder or ".")
    except OSError:
        return os.path.abspath(folder)
    return status.st_dev, status.st_ino


def _todays_system_folders() -> list[str]:
    """A call may name these, as from `include_paths()`. On this machine they need not be where the build had them."""
    torch = package_folder("torch") or "/nonexistent"
    roots = [f"{top}/include" for top in (torch, sys.prefix) if os.path.isfile(f"{top}/include/torch/library.h")]
    inner = [f"{root}/{name}" for root in roots for name in ("", "torch/csrc/api/include", "TH", "THC")]
    wheels = glob.glob(f"{glob.escape(os.path.dirname(torch))}/nvidia/*/include")
    return [*inner, f"{torch}/lib", sysconfig.get_path("include"), *wheels]


class Search:
    """One look at today's files. `lookups` is a parsed lookups.json, with the key "needs_every_file" added."""

    def __init__(self, lookups: Record, places: Places) -> None:
        self._lookups, self._places = lookups, places
        self._is_file = functools.lru_cache(maxsize=None)(os.path.isfile)
        self._differs = functools.lru_cache(maxsize=None)(_serving.differs)
        self._identity = functools.lru_cache(maxsize=None)(_identity)
        self.reached: list[str] = []  # the files that the searches have led to, and the sources
        system = set(map(self._identity, [*lookups["system_folders"], *_todays_system_folders()]))
        # The compiler comes to these only after the system's folders, which this machine may not even have.
        self._late = [places.moved(folder) for folder in lookups["late_folders"]]
        late = set(map(self._identity, self._late))

        def searched(named: Sequence[str], key: str, left_out: set[object]) -> list[str]:
            """The call's folders, then those that flags or variables added to the build."""
            others = [places.moved(folder) for folder in lookups[key] if folder not in lookups["named_folders"]]
            return [folder for folder in (*named, *others) if self._identity(folder) not in left_out]

        self._quoted = searched([], "quoted_folders", system)
        self.angled = searched(places.include_dirs, "include_folders", system | late)
        self._libraries = searched(places.library_dirs, "library_folders", system)

    def _folders(self, lookup: Record, asker: str) -> list[str]:
        if lookup["is_library"]:
            return self._libraries
        if os.path.isabs(lookup["names"][0]):
            return []
        if self._places.is_as_built:
            return list(lookup["folders"])
        was_the_systems = lookup["hides"] and not lookup["found"]
        folders = (self._quoted if lookup["is_quoted"] else []) + self.angled + ([] if was_the_systems else self._late)
        if lookup["is_next"]:
            return folders[next((at + 1 for at, f in enumerate(folders) if asker.startswith(f"{f}/")), 0) :]
        return [os.path.dirname(asker), *folders] if lookup["is_quoted"] and asker else folders

    def _difference(self, lookup: Record, found: str) -> str:
        then, name = lookup["found"], lookup["names"][-1]
        published = self._lookups["checksums"].get(then, "")
        was_shared = published.startswith("soname:")
        if found and lookup["is_library"] and (was_shared or found.endswith(".so")):
            # An op holds only the name of a shared library.
            is_same = not then or published == f"soname:{elf.soname(found)}" or not _serving.differs(found, published)
            return "" if is_same else f"{found} would now be linked, which is not the library that the build had"
        if found and not then:
            return f"{found} would now be used, and the build did not have it"
        if found and lookup["hides"] and any(then.startswith(f"{folder}/") for folder in self._places.lost_folders):
            return f"the system's {name} would now be used, and the build had {elided(then)} through a variable"
        if found:
            return f"{found} {CHANGED}" if published and self._differs(found, published) else ""
        if not then or was_shared:
            return ""
        # A file that is gone altogether does not count: images are often stripped of what only a compiler needs.
        if lookup["is_optional"] or lookup["hides"] or os.path.isfile(self._places.moved(then)):
            return f"{name} would not be found where the build had it, {elided(then)}"
        if self._lookups["needs_every_file"]:
            return f"another build has found other sources, and {name} {NOT_HERE}"
        return ""

    def first_difference(self) -> str:
        by_asker: dict[str, list[Any]] = {}
        for lookup in self._lookups["own"]:
            by_asker.setdefault(lookup["asker"], []).append(lookup)
        askers = list(self._places.sources.items())  # each by its path in the build, and its path now
        seen: set[tuple[str, object, str]] = set()
        for then, now in askers:
            for lookup in by_asker.get(then, []):
                names = list(map(self._places.moved, lookup["names"]))
                found = _first_file(self._folders(lookup, now), names, self._is_file)
                if difference := self._difference(lookup, found):
                    return difference
                folder, _, name = found.rpartition("/")
                if found and lookup["found"] and (key := (lookup["found"], self._identity(folder), name)) not in seen:
                    seen.add(key)
                    askers.append((lookup["found"], found))
        for folder in filter(os.path.isdir, self.angled if "" in self._places.sources else []):
            entries = set(os.listdir(folder))
            for name in self._lookups["system_names"]:
                if name.partition("/")[0] in entries and os.path.isfile(found := os.path.join(folder, name)):
                    return f"{found} would now be used, and the build had the system's {name}"
        self.reached = [now for _, now in askers if now]
        return ""


def first_difference(prefix: str, record: Record, places_for: Callable[[Record], Iterable[Places]]) -> str:
    """Why a compile now would not read what the build did, as a clause; empty if it would."""
    try:
        if record.get("unknown_input"):
            return f"it cannot be checked, since the header in {record['unknown_input']} is not known"
        lookups = _read(prefix, record)
        if lookups["variable_flags"]:
            return "it was built with a macro from CXXFLAGS, which torch would not pass"
        searches = [Search(lookups, places) for places in places_for(lookups)]
        difference = next(filter(None, (search.first_difference() for search in searches)), "")
        if difference or not lookups.get("is_guessed"):
            return difference
        reached = [file for search in searches for file in search.reached]
        return oldest_builds.doubt(reached, searches[0].angled, lookups["system_names"])
    except (KeyError, TypeError, AttributeError, IndexError, ValueError, RecursionError):
        return "its lookups.json is damaged"
    except OSError as error:
        return f"{error.filename} cannot be read"
