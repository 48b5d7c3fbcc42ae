"""Reads a prefix. The layout and the record's format are described in the command's prefix.hpp and record.hpp."""

from __future__ import annotations

import json
import os
import re
import shlex
import stat
import zlib
from dataclasses import dataclass, field
from typing import Any, Dict, NamedTuple

from opsbuild._runtime.hidden import Revealer, elided, revealed_in_text

Record = Dict[str, Any]

SCHEMA = 1
_LIMIT_BYTES = 4 << 20
_INT64_MAX = 2**63 - 1

# In a shape, `list` and `dict` stand for a list and a table of strings, and a number for a count up to that number.
CHECKSUM_SHAPE = {"size_bytes": _INT64_MAX, "crc32": 2**32 - 1}
_SHAPE: dict[str, Any] = {
    **dict.fromkeys(["name", "version", "abi", "module", "manifest", "build", "library"], str),
    **dict.fromkeys(["backends", "operators", "namespaces", "dependencies", "tested_on"], list),
    "cuda_left_out": bool,
    "published_ns": _INT64_MAX,
    "checksum": CHECKSUM_SHAPE,
}
_NEEDS_SHAPE: dict[str, Any] = {
    **dict.fromkeys(["family", "glibc", "glibcxx", "min_torch", "torch", "torch_build", "python", "cuda"], str),
    **dict.fromkeys(["cpu_features", "gpu_archs"], list),
}
_FINGERPRINT_SHAPE: dict[str, Any] = {
    **dict.fromkeys(["name", "folder"], str),
    **dict.fromkeys(["files", "included"], dict),
    **dict.fromkeys(["sources", "source_folders", "cxx_flags", "nvcc_flags", "link_flags"], list),
}
_CALL_SHAPE: dict[str, Any] = {
    "extension_name": str,
    "compiler": list,
    "nvcc_variables": list,
    "call": str,
    "search": str,
}
_FILE_NAME = re.compile(r"[^./\0][^/\0]*")
_VARIANT = re.compile(r"(stable|torch|python)-c.*-[0-9a-f]{12}\.json")
_ARCH = re.compile(r"([3-9]\.[0-9]|9\.[0-9]a|[1-9][0-9]\.[0-9][af]?)(\+PTX)?")


class Problem(NamedTuple):
    cause: str
    fix: str
    kind: str | None = None  # its heading in docs/troubleshooting.md


@dataclass
class OpRecords:
    records: list[Record] = field(default_factory=list)  # the newest first
    damaged: list[str] = field(default_factory=list)
    too_new: list[str] = field(default_factory=list)
    unreadable: Problem | None = None


def has_shape(value: Any, shape: Any) -> bool:
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(has_shape(value.get(key), inner) for key, inner in shape.items())
    if isinstance(shape, int):
        return type(value) is int and 0 <= value <= shape
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return isinstance(value, shape) and all(isinstance(item, str) for item in items)


def as_path(text: str) -> str:
    """The command stores a path that is not UTF-8 as a NUL, and then one character for each byte."""
    return os.fsdecode(text[1:].encode("latin-1", "replace")) if text.startswith("\0") else text


def _with_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {as_path(key): _with_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_paths(item) for item in value]
    return as_path(value) if isinstance(value, str) else value


def parse_stored(data: bytes) -> Any:
    """JSON that the command has written."""
    value = json.loads(data)
    return _with_paths(value) if b'"\\u0000' in data else value


def parse_object(data: bytes) -> Record:
    try:
        value = parse_stored(data)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def schema_fault(record: Record) -> str:
    """Empty, or else "damaged" or "too_new"."""
    if not has_shape(record.get("schema"), _INT64_MAX) or record["schema"] == 0:
        return "damaged"
    return "" if record["schema"] == SCHEMA else "too_new"


def are_whole_needs(needs: Any) -> bool:
    return (
        has_shape(needs, _NEEDS_SHAPE)
        and all(isinstance(needs.get(key, ""), str) for key in ("deepspeed", "accelerator", "abiflags"))
        and isinstance(versions := needs.get("versions", {}), dict)
        and all(has_shape(names, list) for names in versions.values())
        and has_shape(needs.get("ptx_only", []), list)
        and has_shape(needs.get("without_bf16", False), bool)
        and all(_ARCH.fullmatch(arch) for arch in needs["gpu_archs"])
    )


def parse_record(data: bytes) -> Record | str:
    """The record, or "damaged" or "too_new"."""
    record = parse_object(data)
    if fault := schema_fault(record):
        return fault
    whole = (
        has_shape(record, _SHAPE)
        and ("serves" not in record or has_shape(record["serves"], _FINGERPRINT_SHAPE))
        and ("extension_name" not in record.get("serves", {}) or has_shape(record["serves"], _CALL_SHAPE))
        and ("on_load" not in record or has_shape(record["on_load"], CHECKSUM_SHAPE))
        and all(
            has_shape(record.get(key, []), list) for key in ("preloads", "inherited", "outdates", "installed_folders")
        )
        and all(
            isinstance(record.get(key, ""), str) for key in ("import_name", "jit_package", "built_on", "unknown_input")
        )
        and has_shape(record.get("skipped_checks", False), bool)
        and are_whole_needs(record.get("needs"))
        and all(_FILE_NAME.fullmatch(record[key]) for key in ("name", "build", "library"))
    )
    return record if whole else "damaged"


def read_stored(path: str, limit_bytes: int = _LIMIT_BYTES) -> bytes:
    """Empty for a pipe, a device or a file over the limit, which is not read."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode) or status.st_size > limit_bytes:
        return b""
    with open(path, "rb") as file:
        return file.read()


def read_build_file(prefix: str, record: Record, name: str) -> bytes:
    """Empty if the build has no such file."""
    try:
        return read_stored(os.path.join(prefix, "builds", record["build"], name), 256 << 20)
    except OSError:
        return b""


def read_inputs(prefix: str, record: Record) -> Record | None:
    """What the build was made from; None if that cannot be read."""
    inputs = parse_object(read_build_file(prefix, record, "inputs.json"))
    return inputs if has_shape(inputs, {"entry": str, "sources": dict, "system": dict}) else None


def may_not_read(path: str, prefix: str) -> Problem:
    return Problem(f"this user may not read {path}", f"as its owner, run `chmod -R a+rX {shlex.quote(prefix)}`")


def unreadable(prefix: str) -> Problem | None:
    """Set if this user may not read some of the prefix's records, and then those ops seem not to be there."""
    folder = os.path.join(prefix, "records")
    try:
        return next(filter(None, (read_records(prefix, op).unreadable for op in os.listdir(folder))), None)
    except OSError as error:
        return may_not_read(folder, prefix) if isinstance(error, PermissionError) else None


def _add_abiflags(prefix: str, record: Record) -> None:
    """The oldest records lack them, but the folder of Python's headers is named after them."""
    if record["needs"]["python"] and "abiflags" not in record["needs"]:
        flags = re.search(rb'/python3\.[0-9]+([a-z]+)/Python\.h"', read_build_file(prefix, record, "inputs.json"))
        record["needs"]["abiflags"] = flags[1].decode() if flags else ""


def read_records(prefix: str, op: str) -> OpRecords:
    found = OpRecords()
    folder = os.path.join(prefix, "records", op)

    try:
        names = sorted(name for name in os.listdir(folder) if name.endswith(".json") and not name.startswith("."))
    except OSError as error:
        if isinstance(error, PermissionError):
            found.unreadable = may_not_read(folder, prefix)
        return found
    for path in (os.path.join(folder, name) for name in names):
        is_named_as_ours = _VARIANT.fullmatch(os.path.basename(path))
        try:
            data = read_stored(path)
        except FileNotFoundError:  # withdrawn just now
            continue
        except PermissionError:
            found.unreadable = may_not_read(path, prefix) if is_named_as_ours else found.unreadable
            continue
        except OSError:
            data = b""
        if not is_named_as_ours and not {"library", "checksum"} <= parse_object(data).keys():
            continue  # a file of the user's
        record = parse_record(data)
        if isinstance(record, dict) and record["name"] == op:
            _add_abiflags(prefix, record)
            found.records.append(record)
        else:
            (found.too_new if record == "too_new" else found.damaged).append(path)
    found.records.sort(key=lambda record: -record["published_ns"])
    return found


def _read_note(path: str, *keys: str) -> Record | None:
    try:
        note = parse_object(read_stored(path))
    except OSError:
        return None
    return note if has_shape(note, dict.fromkeys(keys, str)) else None


def read_failure(prefix: str, op: str) -> Problem | None:
    """Why the last build of the op failed, if it did."""
    stem = os.path.join(prefix, "failures", op)
    failure = _read_note(stem + ".json", "cause", "fix")
    if not failure:
        return None
    kind = failure["kind"] if isinstance(failure.get("kind"), str) else ""
    log = Revealer().path(failure["log"]) if isinstance(failure.get("log"), str) else stem + ".log"
    cause, fix = (elided(revealed_in_text(failure[key])) for key in ("cause", "fix"))
    return Problem(cause, f"{fix}; the log is {log}" if os.path.isfile(log) else fix, kind or None)


def read_substitute(prefix: str, op: str) -> Record | None:
    """The bundled `op` that stands in for one of DeepSpeed's, and the `deepspeed` version that it was set up for."""
    return _read_note(os.path.join(prefix, "substitutes", op + ".json"), "op", "deepspeed")


def substituted_ops(prefix: str) -> list[str]:
    try:
        names = os.listdir(os.path.join(prefix, "substitutes"))
    except OSError:
        return []
    return sorted(name[: -len(".json")] for name in names if name.endswith(".json"))


def _op_folders(prefix: str) -> list[str]:
    try:
        return sorted(os.listdir(os.path.join(prefix, "records")))
    except OSError:
        return []


def built_ops(prefix: str) -> list[str]:
    return [op for op in _op_folders(prefix) if read_records(prefix, op).records]


def every_record(prefixes: list[str]) -> list[Record]:
    return [record for prefix in prefixes for op in _op_folders(prefix) for record in read_records(prefix, op).records]


def library_path(prefix: str, record: Record) -> str:
    return os.path.join(prefix, "builds", str(record["build"]), str(record["library"]))


def on_load_path(prefix: str, record: Record) -> str:
    return os.path.join(prefix, "builds", str(record["build"]), "on_load.py")


def damage(prefix: str, record: Record) -> str:
    """How the files that a load opens differ from what was published, as a clause; empty if they do not."""
    if found := file_damage(library_path(prefix, record), record["checksum"]):
        return f"its library {found}"
    if "on_load" in record and (found := file_damage(on_load_path(prefix, record), record["on_load"])):
        return f"its on_load file {found}"
    return ""


def file_damage(path: str, published: Record) -> str:
    crc32 = 0
    try:
        status = os.stat(path)
        if status.st_size != published["size_bytes"]:
            return f"{path} has {status.st_size} bytes, but {published['size_bytes']} were published"
        if stat.S_ISREG(status.st_mode):
            with open(path, "rb") as file:
                while piece := file.read(1 << 20):
                    crc32 = zlib.crc32(piece, crc32)
    except OSError as error:
        return f"{path} cannot be read: {error.strerror}"
    return "" if crc32 == published["crc32"] else f"{path} does not have the checksum that was published"
