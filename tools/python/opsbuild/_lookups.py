"""Repeats a build's searches for headers and libraries, to see whether a compile now would reach the same files.

The command notes those searches in the build's lookups.json; prefix/inputs.hpp describes the keys.
"""

from __future__ import annotations

import contextlib
import os
from typing import Any, Callable, Iterable, Mapping, NamedTuple, Sequence

from opsbuild import _records, _serving
from opsbuild._environment import variable
from opsbuild._records import Record

# A folder that has one of these is torch's, Python's, CUDA's or the compiler's own.
_TOOLCHAIN_HEADERS = ("torch/library.h", "torch/all.h", "Python.h", "cuda_runtime.h", "features.h")


class Places(NamedTuple):
    """Where a compile would look now."""

    sources: Mapping[str, str]  # from each source's path in the build; empty for one that has no folder
    include_dirs: Sequence[str]
    library_dirs: Sequence[str]
    moved: Callable[[str], str] = str  # where any other path of the build lies now


def read(prefix: str, record: Record) -> Record | None:
    """Builds of release 0.1.0 have none."""
    with contextlib.suppress(ValueError, RecursionError):
        lookups: Record = _records.parse_stored(_records.read_build_file(prefix, record, "lookups.json"))
        return lookups
    return None


def places_after_move(lookups: Record, base: str) -> Places:
    """The build's own, once the folder of its manifest has moved to `base`."""

    def moved(path: str) -> str:
        return base + path[len(lookups["base"]) :] if f"{path}/".startswith(f"{lookups['base']}/") else path

    named = [moved(folder) for folder in lookups["named_folders"]]
    return Places({source: moved(source) for source in lookups["sources"]}, named, named, moved)


def folders_in_variables(*names: str) -> list[str]:
    """`module load` puts whole toolkits there, and those are left to `opsbuild build`."""
    folders = (os.path.abspath(entry) for name in names for entry in variable(name).split(":") if entry)
    return [f for f in folders if not any(os.path.isfile(f"{f}/{header}") for header in _TOOLCHAIN_HEADERS)]


def _first_file(folders: Iterable[str], names: Sequence[str]) -> str:
    return next(filter(os.path.isfile, (os.path.join(folder, name) for folder in folders for name in names)), "")


class _Search:
    def __init__(self, lookups: Record, places: Places) -> None:
        self._lookups, self._places = lookups, places
        system = {os.path.realpath(folder) for folder in lookups["system_folders"]}

        def searched(named: Sequence[str], key: str) -> list[str]:
            """The call's folders, then those that flags or variables added to the build."""
            others = [places.moved(folder) for folder in lookups[key] if folder not in lookups["named_folders"]]
            return [folder for folder in (*named, *others) if os.path.realpath(folder) not in system]

        self._quoted = searched([], "quoted_folders")
        self._angled = searched(places.include_dirs, "include_folders")
        self._libraries = searched(places.library_dirs, "library_folders")

    def _folders(self, lookup: Record, asker: str) -> list[str]:
        if lookup["is_library"]:
            return self._libraries
        if os.path.isabs(lookup["names"][0]):
            return ["/"]
        folders = (self._quoted if lookup["is_quoted"] else []) + self._angled
        if lookup["is_next"]:
            return folders[next((at + 1 for at, f in enumerate(folders) if asker.startswith(f"{f}/")), 0) :]
        return [os.path.dirname(asker), *folders] if lookup["is_quoted"] and asker else folders

    def _difference(self, lookup: Record, found: str) -> str:
        then, name = lookup["found"], lookup["names"][-1]
        published = self._lookups["checksums"].get(then)
        is_shared = found.endswith(".so") and lookup["is_library"]  # at run time, only its name counts
        if found and not then:
            return "" if is_shared else f"{found} would now be used, and the build did not have it"
        if found and is_shared != (lookup["is_library"] and then.endswith(".so")):
            return f"{found} would now be linked, and the build had {then}"
        if found:
            return f"{found} has changed since it was built" if published and _serving.differs(found, published) else ""
        if not then or (lookup["is_library"] and not published):
            return ""
        # A file that is gone altogether does not count: images are often stripped of what only a compiler needs.
        if lookup["is_optional"] or lookup["hides"] or os.path.isfile(self._places.moved(then)):
            return f"{name} would not be found where the build had it, {then}"
        return ""

    def first_difference(self) -> str:
        by_asker: dict[str, list[Any]] = {}
        for lookup in self._lookups["own"]:
            by_asker.setdefault(lookup["asker"], []).append(lookup)
        askers = [*self._places.sources.items(), ("", "")]  # each by its path in the build, and its path now
        seen = set(askers)
        for then, now in askers:
            for lookup in by_asker.get(then, []):
                found = _first_file(self._folders(lookup, now), lookup["names"])
                if difference := self._difference(lookup, found):
                    return difference
                if found and lookup["found"] and (key := (lookup["found"], os.path.realpath(found))) not in seen:
                    seen.add(key)
                    askers.append((lookup["found"], found))
        for folder in filter(os.path.isdir, self._angled):
            entries = set(os.listdir(folder))
            for name in self._lookups["system_names"]:
                if name.partition("/")[0] in entries and os.path.isfile(found := os.path.join(folder, name)):
                    return f"{found} would now be used, and the build had the system's {name}"
        return ""


def first_difference(lookups: Record, places: Places) -> str:
    """Why a compile now would not read what the build did, as a clause; empty if it would."""
    try:
        return _Search(lookups, places).first_difference()
    except (KeyError, TypeError, AttributeError, IndexError):
        return "its lookups.json is damaged"
    except OSError as error:
        return f"{error.filename} cannot be read"
