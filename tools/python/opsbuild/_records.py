"""Reads a prefix. The layout and the record's format are described in the command's prefix.hpp and record.hpp."""

from __future__ import annotations

import json
import os
import re
import shlex
import zlib
from dataclasses import dataclass, field
from typing import Any, Dict, NamedTuple

Record = Dict[str, Any]

SCHEMA = 1
_LIMIT_BYTES = 4 << 20
_INT64_MAX = 2**63 - 1

# `list` and `dict` stand for those of text, and a number for a count up to it.
_SHAPE: dict[str, Any] = {
    **dict.fromkeys(["name", "version", "abi", "module", "manifest", "build", "library"], str),
    **dict.fromkeys(["backends", "operators", "namespaces", "dependencies", "tested_on"], list),
    "cuda_left_out": bool,
    "published_ns": _INT64_MAX,
    "checksum": {"size_bytes": _INT64_MAX, "crc32": 2**32 - 1},
    "needs": {
        **dict.fromkeys(["family", "glibc", "glibcxx", "min_torch", "torch", "torch_build", "python", "cuda"], str),
        **dict.fromkeys(["cpu_features", "gpu_archs"], list),
    },
}
_SERVES_SHAPE: dict[str, Any] = {
    **dict.fromkeys(["name", "folder"], str),
    **dict.fromkeys(["files", "included"], dict),
    **dict.fromkeys(["sources", "source_folders", "cxx_flags", "nvcc_flags", "link_flags"], list),
}
_FILE_NAME = re.compile(r"[^./\0][^/\0]*")
_ARCH = re.compile(r"([3-9]\.[0-9]|9\.[0-9]a|[1-9][0-9]\.[0-9][af]?)(\+PTX)?")


class Problem(NamedTuple):
    cause: str
    fix: str


@dataclass
class OpRecords:
    records: list[Record] = field(default_factory=list)  # the newest first
    damaged: list[str] = field(default_factory=list)
    too_new: list[str] = field(default_factory=list)
    unreadable: Problem | None = None


def _has_shape(value: Any, shape: Any) -> bool:
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(_has_shape(value.get(key), inner) for key, inner in shape.items())
    if isinstance(shape, int):
        return type(value) is int and 0 <= value <= shape
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return isinstance(value, shape) and all(isinstance(item, str) for item in items)


def _parse_object(data: bytes) -> Record:
    try:
        value = json.loads(data) if len(data) <= _LIMIT_BYTES else None
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def parse_record(data: bytes) -> Record | str:
    """The record, or "damaged" or "too_new"."""
    record = _parse_object(data)
    if not _has_shape(record.get("schema"), _INT64_MAX) or record["schema"] == 0:
        return "damaged"
    if record["schema"] != SCHEMA:
        return "too_new"
    whole = (
        _has_shape(record, _SHAPE)
        and ("serves" not in record or _has_shape(record["serves"], _SERVES_SHAPE))
        and _has_shape(record.get("preloads", []), list)
        and all(isinstance(record["needs"].get(key, ""), str) for key in ("deepspeed", "accelerator"))
        and _has_shape(record["needs"].get("without_bf16", False), bool)
        and all(_FILE_NAME.fullmatch(record[key]) for key in ("name", "build", "library"))
        and all(_ARCH.fullmatch(arch) for arch in record["needs"]["gpu_archs"])
    )
    return record if whole else "damaged"


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(_LIMIT_BYTES + 1)


def read_records(prefix: str, op: str) -> OpRecords:
    found = OpRecords()
    folder = os.path.join(prefix, "records", op)

    def note_denied(path: str) -> None:
        found.unreadable = Problem(
            f"this user may not read {path}", f"as its owner, run `chmod -R a+rX {shlex.quote(prefix)}`"
        )

    try:
        names = sorted(name for name in os.listdir(folder) if name.endswith(".json") and not name.startswith("."))
    except OSError as error:
        if isinstance(error, PermissionError):
            note_denied(folder)
        return found
    for path in (os.path.join(folder, name) for name in names):
        try:
            record = parse_record(_read(path))
        except FileNotFoundError:  # withdrawn just now
            continue
        except PermissionError:
            note_denied(path)
            continue
        except OSError:
            record = "damaged"
        if isinstance(record, dict) and record["name"] == op:
            found.records.append(record)
        else:
            (found.too_new if record == "too_new" else found.damaged).append(path)
    found.records.sort(key=lambda record: -record["published_ns"])
    return found


def _read_note(path: str, *keys: str) -> Record | None:
    try:
        note = _parse_object(_read(path))
    except OSError:
        return None
    return note if _has_shape(note, dict.fromkeys(keys, str)) else None


def read_failure(prefix: str, op: str) -> Problem | None:
    """Why the last build of the op failed, if it did."""
    stem = os.path.join(prefix, "failures", op)
    failure = _read_note(stem + ".json", "cause", "fix")
    return Problem(failure["cause"], f"{failure['fix']}; the log is {stem}.log") if failure else None


def read_substitute(prefix: str, op: str) -> Record | None:
    """The bundled `op` that stands in for one of DeepSpeed's, and the `deepspeed` version that it was set up for."""
    return _read_note(os.path.join(prefix, "substitutes", op + ".json"), "op", "deepspeed")


def substituted_ops(prefix: str) -> list[str]:
    try:
        names = os.listdir(os.path.join(prefix, "substitutes"))
    except OSError:
        return []
    return sorted(name[: -len(".json")] for name in names if name.endswith(".json"))


def built_ops(prefix: str) -> list[str]:
    try:
        return sorted(op for op in os.listdir(os.path.join(prefix, "records")) if read_records(prefix, op).records)
    except OSError:
        return []


def library_path(prefix: str, record: Record) -> str:
    return os.path.join(prefix, "builds", str(record["build"]), str(record["library"]))


def damage(prefix: str, record: Record) -> str:
    """How the library differs from what was published, to follow "its library"; empty if it does not."""
    path = library_path(prefix, record)
    size_bytes = crc32 = 0
    try:
        with open(path, "rb") as file:
            while piece := file.read(1 << 20):
                size_bytes += len(piece)
                crc32 = zlib.crc32(piece, crc32)
    except OSError as error:
        return f"{path} cannot be read: {error.strerror}"
    published = record["checksum"]
    if size_bytes != published["size_bytes"]:
        return f"{path} has {size_bytes} bytes, but {published['size_bytes']} were published"
    return "" if crc32 == published["crc32"] else f"{path} does not have the checksum that was published"
