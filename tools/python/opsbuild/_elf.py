"""The two facts that the loader reads from a library's file. Both are found through its program headers."""

from __future__ import annotations

import mmap
import struct
from typing import NamedTuple

_LOAD, _DYNAMIC, _NOTE = 1, 2, 4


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


def defined_versions(library: str) -> list[str]:
    """The symbol versions that it defines, such as "GLIBCXX_3.4.30"."""
    strings_tag, versions_tag, count_tag = 5, 0x6FFFFFFC, 0x6FFFFFFD
    with _mapped(library) as data:
        segments = _segments(data)

        def offset(address: int) -> int:
            return next(
                address - s.address + s.offset
                for s in segments
                if s.kind == _LOAD and 0 <= address - s.address < s.size
            )

        dynamic = next(segment for segment in segments if segment.kind == _DYNAMIC)
        tags = dict(struct.iter_unpack("<qQ", data[dynamic.offset : dynamic.offset + dynamic.size]))
        if versions_tag not in tags:
            return []
        names, strings_at, at = [], offset(tags[strings_tag]), offset(tags[versions_tag])
        for _ in range(tags[count_tag]):
            to_name, to_next = struct.unpack_from("<12xII", data, at)
            name_at = strings_at + struct.unpack_from("<I", data, at + to_name)[0]
            names.append(data[name_at : data.find(b"\0", name_at)].decode())
            at += to_next
        return names
