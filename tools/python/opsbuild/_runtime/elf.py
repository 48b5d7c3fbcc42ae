"""The few facts that the loader reads from a library's file. All are found through its program headers."""

from __future__ import annotations

import contextlib
import mmap
import struct
from typing import NamedTuple

_LOAD, _DYNAMIC, _NOTE = 1, 2, 4
_STRINGS, _SONAME, _VERSIONS, _VERSION_COUNT = 5, 14, 0x6FFFFFFC, 0x6FFFFFFD


class _Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    size: int
    alignment: int


def _mapped(library: str) -> mmap.mmap:
    with open(library, "rb") as file:
        return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)


def _segments(data: mmap.mmap) -> list[_Segment]:
    table_at, count = struct.unpack_from("<32xQ16xH", data)
    return [_Segment(*fields) for fields in struct.iter_unpack("<I4xQQ8xQ8xQ", data[table_at : table_at + 56 * count])]


def build_id(library: str) -> str:
    build_id_note = 3
    with _mapped(library) as data:
        for segment in (segment for segment in _segments(data) if segment.kind == _NOTE):
            notes, at = data[segment.offset : segment.offset + segment.size], 0
            padding = 7 if segment.alignment == 8 else 3
            while at + 12 <= len(notes):
                name_size, value_size, note = struct.unpack_from("<III", notes, at)
                value_at = (at + 12 + name_size + padding) & ~padding
                if note == build_id_note and notes[at + 12 : at + 15] == b"GNU":
                    return notes[value_at : value_at + value_size].hex()
                at = (value_at + value_size + padding) & ~padding
    return ""


class _Dynamic:
    """A library's dynamic section."""

    def __init__(self, data: mmap.mmap) -> None:
        self._data, self._segments = data, _segments(data)
        own = next(segment for segment in self._segments if segment.kind == _DYNAMIC)
        self.tags = dict(struct.iter_unpack("<qQ", data[own.offset : own.offset + own.size]))
        self._strings_at = self.offset_of(_STRINGS)

    def offset_of(self, tag: int) -> int:
        address: int = self.tags[tag]
        loaded = (segment for segment in self._segments if segment.kind == _LOAD)
        return next(address - s.address + s.offset for s in loaded if 0 <= address - s.address < s.size)

    def text(self, index: int) -> str:
        return self._data[self._strings_at + index : self._data.find(b"\0", self._strings_at + index)].decode()


def soname(library: str) -> str:
    """Empty also for a file that is no library."""
    with contextlib.suppress(ValueError, KeyError, StopIteration, struct.error), _mapped(library) as data:
        dynamic = _Dynamic(data)
        return dynamic.text(dynamic.tags[_SONAME])
    return ""


def defined_versions(library: str) -> list[str]:
    """The symbol versions that it defines, such as "GLIBCXX_3.4.30"."""
    with _mapped(library) as data:
        dynamic = _Dynamic(data)
        if _VERSIONS not in dynamic.tags:
            return []
        names, at = [], dynamic.offset_of(_VERSIONS)
        for _ in range(dynamic.tags[_VERSION_COUNT]):
            to_name, to_next = struct.unpack_from("<12xII", data, at)
            names.append(dynamic.text(struct.unpack_from("<I", data, at + to_name)[0]))
            at += to_next
        return names
