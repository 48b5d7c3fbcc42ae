"""Takes the builder's folders out of Inductor's libraries and pickles, and puts this machine's into the pickles."""

from __future__ import annotations

import os
import pickletools
import re
import struct
import sys
import sysconfig
import tempfile
from typing import Iterable

from opsbuild._runtime.packages import package_folder

_MARK = b"\0opsbuild: folders follow\0"  # begins each string of a pickle that has a placeholder
_TEXT = ("SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8")
_BYTES = ("SHORT_BINBYTES", "BINBYTES", "BINBYTES8")
_FIELD_FOR_LOGS = re.compile(r"\w+_(graph|stack_traces|cut_info)_str")
_PART_OF_A_KEY = re.compile(r"\[[a-z0-9]{51}\] ")
_FRAME = re.compile(r'^ *File "(?:[^"\n]*/)?([^"\n]*", line .*\n?)', re.MULTILINE)
_FOLDER_IN_A_COMMENT = re.compile(r"((?:#|//) (?:Original path|.*File): )/.*/")


def _cache_folders() -> dict[bytes, str]:
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    return {b"\0cache\0": cache_dir(), b"\0triton\0": os.environ.get("TRITON_CACHE_DIR", f"{cache_dir()}/triton")}


def _moving_folders() -> dict[bytes, str]:
    """Those that each machine has its own of, by their placeholders."""
    return {**_cache_folders(), b"\0packages\0": os.path.dirname(package_folder("torch"))}


def _spellings(folders: Iterable[str], shortest: int) -> list[bytes]:
    """The longest first. A name that is too short could turn up by chance."""
    found = {os.fsencode(spell(folder)) for folder in folders for spell in (os.path.abspath, os.path.realpath)}
    return sorted((folder for folder in found if len(folder) >= shortest), key=len, reverse=True)


def names_a_cached_file(text: str) -> bool:
    return any(f"{folder}/" in text for folder in _cache_folders().values())


def _overwritten(content: bytes) -> bytes:
    """For paths that only messages and debuggers use. Dots take their place, so that no offset changes."""
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    known = [*_moving_folders().values(), default_cache_dir(), sysconfig.get_path("include"), sys.prefix]
    for folder in _spellings(known, shortest=6):
        content = content.replace(folder, b"." * len(folder))
    return content


def library_without_folders(library: bytes) -> bytes:
    """Its line tables are emptied: they name every header's folder, and may be compressed."""
    content = bytearray(library)
    if content[:6] == b"\x7fELF\x02\x01":
        (table,), (size, count, names_index) = (
            struct.unpack_from("<Q", content, 40),
            struct.unpack_from("<3H", content, 58),
        )
        (names,) = struct.unpack_from("<Q", content, table + names_index * size + 24)
        for header in range(table, table + count * size, size):
            name, _, _, _, start, length = struct.unpack_from("<IIQQQQ", content, header)
            if content.startswith((b".debug_", b".zdebug_"), names + name):
                content[start : start + length] = bytes(length)
                struct.pack_into("<Q", content, header + 8, 0)  # its flags
                struct.pack_into("<Q", content, header + 32, 0)  # its size
    return _overwritten(bytes(content))


def _public_text(text: str) -> str:
    if _PART_OF_A_KEY.match(text):  # it is for logs, and has the value of a setting or of a tensor
        return ""
    if _FRAME.match(text):  # a stack trace keeps its files' names and line numbers, and loses the lines
        return "".join(f'  File "{frame}' for frame in _FRAME.findall(text))
    return _FOLDER_IN_A_COMMENT.sub(r"\1", text)


def _text_opcode(text: bytes) -> bytes:
    return b"X" + struct.pack("<I", len(text)) + text


def pickle_without_folders(content: bytes) -> bytes | None:
    """None if it names a folder that the code may use. Only strings are changed, and no object is made."""
    moving = sorted(_moving_folders().items(), key=lambda item: -len(item[1]))
    opcodes = list(pickletools.genops(content))
    ends = [start for _, _, start in opcodes[1:]] + [len(content)]
    pieces, is_for_logs = [], False
    for (opcode, value, start), end in zip(opcodes, ends):
        piece = content[start:end]
        if opcode.name in _TEXT and isinstance(value, str):
            text = public = b"" if is_for_logs else _public_text(value).encode(errors="surrogatepass")
            for placeholder, folder in moving:
                text = text.replace(folder.encode(errors="surrogatepass") + b"/", placeholder + b"/")
            piece = _text_opcode(text if text == public else _MARK + text)
        elif opcode.name in _BYTES:  # Triton's files
            piece = _overwritten(piece)
        if opcode.name not in ("FRAME", "MEMOIZE"):
            is_for_logs = isinstance(value, str) and bool(_FIELD_FOR_LOGS.fullmatch(value))
        if opcode.name != "FRAME":  # frames are optional, and their lengths would be wrong
            pieces.append(piece)
    stored = b"".join(pieces)
    private = [os.getcwd(), os.path.expanduser("~"), tempfile.gettempdir(), sys.prefix, *sys.path]
    return None if any(folder + b"/" in stored for folder in _spellings(private, shortest=4)) else stored


def pickle_for_this_machine(stored: bytes) -> bytes:
    moving = _moving_folders()
    pieces, done = [], 0
    while (start := stored.find(_MARK, done)) >= 0:
        end = start + struct.unpack_from("<I", stored, start - 4)[0]
        text = stored[start + len(_MARK) : end]
        for placeholder, folder in moving.items():
            text = text.replace(placeholder, folder.encode(errors="surrogatepass"))
        pieces += [stored[done : start - 5], _text_opcode(text)]
        done = end
    return b"".join([*pieces, stored[done:]])
