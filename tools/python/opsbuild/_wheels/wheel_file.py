"""Writes a wheel again, under another version and with more metadata."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import os
import re
import zipfile
from pathlib import Path
from typing import Mapping, NamedTuple

RECORD_FILE = "opsbuild.json"  # in the wheel's .dist-info folder


class WheelName(NamedTuple):
    package: str
    version: str
    build: str  # may be empty
    python: str
    abi: str
    platform: str

    @staticmethod
    def of(file: str) -> WheelName:
        package, version, *build, python, abi, platform = os.path.basename(file)[: -len(".whl")].split("-")
        return WheelName(package, version, "".join(build), python, abi, platform)

    def __str__(self) -> str:
        return "-".join(filter(None, self)) + ".whl"


def canonical(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()


def info_file(wheel: zipfile.ZipFile, name: str) -> str:
    """The path in the wheel of a file of its .dist-info folder. Raises KeyError if it has none."""
    for path in wheel.namelist():
        if re.fullmatch(rf"[^/]+\.dist-info/{re.escape(name)}", path):
            return path
    raise KeyError(f"it has no {name}")


def _with_fields(text: bytes, replaced: Mapping[str, list[str]], added: str = "") -> bytes:
    """The other fields, and the description below them, keep their bytes."""
    head, *body = re.split(rb"\r?\n\r?\n", text, maxsplit=1)
    lines = head.rstrip(b"\r\n").replace(b"\r\n", b"\n").split(b"\n")
    for field, values in replaced.items():
        places = [i for i, line in enumerate(lines) if line.lower().startswith(f"{field.lower()}:".encode())]
        lines = [line for i, line in enumerate(lines) if i not in places]
        at = places[0] if places else len(lines)
        lines[at:at] = [f"{field}: {value}".encode() for value in values]
    return b"\n".join([*lines, *([added.encode()] if added else []), b"", *body])


def rewrite(
    source: Path,
    folder: Path,
    name: WheelName,
    *,
    requirement: str = "",
    record: bytes = b"",
    replaced: Mapping[str, Path] = {},
    compression: int = zipfile.ZIP_DEFLATED,
) -> Path:
    """Writes the wheel `name` into `folder`. `replaced` has other contents for some of its files."""
    stem, rows = f"{name.package}-{name.version}", io.StringIO()
    table = csv.writer(rows, lineterminator="\n")
    parts = (name.python, name.abi, name.platform)
    pythons, abis, platforms = (part.split(".") for part in parts)
    tags = [f"{python}-{abi}-{platform}" for python in pythons for abi in abis for platform in platforms]
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(folder / str(name), "w") as new:

        def add(path: str, content: bytes, mode: int = 0o100644 << 16) -> None:
            entry = zipfile.ZipInfo(path)
            entry.external_attr = mode
            new.writestr(entry, content, compression)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
            table.writerow([path, f"sha256={digest}", len(content)])

        old_stem = re.escape(info_file(old, "WHEEL").rpartition(".dist-info/")[0])
        for entry in (entry for entry in old.infolist() if not entry.is_dir()):
            path = re.sub(rf"^{old_stem}(?=\.(dist-info|data)/)", stem, entry.filename)
            content = replaced[entry.filename].read_bytes() if entry.filename in replaced else old.read(entry)
            if path == f"{stem}.dist-info/METADATA":
                content = _with_fields(
                    content, {"Version": [name.version]}, requirement and f"Requires-Dist: {requirement}"
                )
            if path == f"{stem}.dist-info/WHEEL":
                content = _with_fields(content, {"Tag": tags, "Build": [name.build] if name.build else []})
            if path != f"{stem}.dist-info/RECORD" and not (record and path == f"{stem}.dist-info/{RECORD_FILE}"):
                add(path, content, entry.external_attr)
        if record:
            add(f"{stem}.dist-info/{RECORD_FILE}", record)
        table.writerow([f"{stem}.dist-info/RECORD", "", ""])
        add(f"{stem}.dist-info/RECORD", rows.getvalue().encode())
    return folder / str(name)
