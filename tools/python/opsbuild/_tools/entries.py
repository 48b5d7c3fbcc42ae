"""Reads a prefix's entries. The layout and the format are described in the command's prefix/entry.hpp."""

from __future__ import annotations

import contextlib
import os
import re
from typing import Any, Iterator, NamedTuple

from opsbuild._runtime import records
from opsbuild._runtime.records import Record

_FOLDER_NAME = re.compile(r"[0-9]{19}-[0-9a-f]{16}")
_FILE_NAME = re.compile(r"[^./\0][^/\0]*(/[^./\0][^/\0]*)*")
_SHAPE: dict[str, Any] = {
    "tool": dict.fromkeys(["package", "release", "file", "checksum"], str),
    "command": str,
    "incidental": bool,
    "notes": dict,
}


class Entry(NamedTuple):
    """The files that a tool has made for one key. They never change, and nothing may be written beside them."""

    folder: str
    record: Record

    @property
    def names(self) -> list[str]:
        return list(self.record["files"])

    @property
    def notes(self) -> dict[str, str]:
        return dict(self.record["notes"])

    def path(self, name: str) -> str:
        return os.path.join(self.folder, "files", name)

    def read(self, name: str) -> bytes:
        with open(self.path(name), "rb") as file:
            return file.read()

    def others_of_its_key(self) -> list[Record]:
        """The records of those that are for the same release of the tool."""
        stored = (record for folder, record in _stored_in(os.path.dirname(self.folder)) if folder != self.folder)
        return [record for record in stored if isinstance(record, dict) and record["tool"] == self.record["tool"]]

    def damage(self) -> str:
        """How its files differ from what was published, as a clause; empty if they do not."""
        each = (records.file_damage(self.path(name), checksum) for name, checksum in self.record["files"].items())
        return next(filter(None, each), "")


def parse_entry(data: bytes) -> Record | str:
    """The record of an entry, or "damaged" or "too_new"."""
    record = records.parse_object(data)
    if fault := records.schema_fault(record):
        return fault
    files = record.get("files")
    whole = (
        records.has_shape(record, _SHAPE)
        and records.are_whole_needs(record.get("needs"))
        and isinstance(files, dict)
        and all(_FILE_NAME.fullmatch(name) and records.has_shape(files[name], records.CHECKSUM_SHAPE) for name in files)
    )
    return record if whole else "damaged"


def _has_an_entry(group: str) -> bool:
    """It stops at the first, however many there are."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(group) as keys:
        return any(any(_stored_in(key.path)) for key in keys)
    return False


def has_groups_of(tool: str, prefix: str) -> bool:
    place = os.path.join(prefix, "entries")
    try:
        groups = (group for group in os.listdir(place) if group.partition(".")[0] == tool)
        return any(_has_an_entry(os.path.join(place, group)) for group in groups)
    except OSError as error:
        return isinstance(error, PermissionError)  # the first look-up will say so


def stored_under(prefix: str, group: str, key: str) -> Iterator[tuple[str, Record | str]]:
    """Each folder with what `parse_entry` makes of it, the newest first. Raises PermissionError."""
    return _stored_in(os.path.join(prefix, "entries", group, key))


def _stored_in(place: str) -> Iterator[tuple[str, Record | str]]:
    try:
        names = sorted(filter(_FOLDER_NAME.fullmatch, os.listdir(place)), reverse=True)
    except PermissionError:
        raise
    except OSError:
        return
    for folder in (os.path.join(place, name) for name in names):
        try:
            data = records.read_stored(os.path.join(folder, "entry.json"))
        except PermissionError:
            raise
        except OSError:
            data = b""
        # A folder that has lost its record is a damaged entry, unless it was withdrawn or pruned.
        if data or (not os.path.exists(os.path.join(folder, "withdrawn.json")) and os.path.isdir(folder)):
            yield folder, parse_entry(data)
