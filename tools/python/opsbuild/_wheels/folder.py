"""The folder that `opsbuild wheel` fills, which any static web server can serve.

    opsbuild-wheels.json                    the record of each wheel, with its SHA-256; the newest is first
    torch2.16.cu132/NAME-VERSION-....whl    has its own record, as opsbuild.json in its .dist-info folder
    torch2.16.cu132/index.html              for --find-links
    torch2.16.cu132/NAME/index.html         for --index-url

A wheel appears whole, under a name that no other has, and never changes. All else is made from the wheels, so it can be
made again after a builder was killed, or after wheels were copied in or deleted.
"""

from __future__ import annotations

import contextlib
import fcntl
import html
import json
import os
import re
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any, Dict, Iterable
from urllib.parse import quote

from opsbuild._wheels.source_tree import file_hash
from opsbuild._wheels.wheel_file import RECORD_FILE, info_file

Wheel = Dict[str, Any]  # an entry of the index

INDEX = "opsbuild-wheels.json"
SCHEMA = 1
_PAGE_START = '<!DOCTYPE html>\n<html><head><meta name="generator" content="opsbuild"></head><body>\n'
_TYPES = {"name": str, "version": str, "folder": str, "file": str, "sha256": str, "trees": list, "inputs": list}


class WheelsError(Exception):
    """Its arguments are the cause and the fix."""


def _is_whole(wheel: Any) -> bool:
    has_keys = isinstance(wheel, dict) and all(isinstance(wheel.get(key), kind) for key, kind in _TYPES.items())
    return has_keys and bool(re.fullmatch(r"torch[\w.]+/\w[\w.]*(-[\w.+!]+){4,5}\.whl", wheel["file"]))


def parse_index(text: bytes, where: str) -> list[Wheel]:
    try:
        index = json.loads(text)
        if index["schema"] > SCHEMA:
            raise WheelsError(f"{where} was written by a later release of opsbuild", "upgrade opsbuild")
        return list(filter(_is_whole, index["wheels"]))
    except (ValueError, KeyError, TypeError, RecursionError):
        fix = (
            "check that this is the folder of `opsbuild wheel`; if so, delete that file and run `opsbuild wheel` again"
        )
        raise WheelsError(f"{where} is not an index of wheels", fix) from None


def anchors(wheels: Iterable[Wheel], start: str) -> list[str]:
    """`start` is the way from the page to the folder's root."""
    return [
        f'<a href="{html.escape(start + quote(wheel["file"]))}#sha256={html.escape(wheel["sha256"])}" '
        f'data-requires-python="{html.escape(str(wheel.get("requires_python", "")))}">'
        f"{os.path.basename(wheel['file'])}</a>".replace(' data-requires-python=""', "")
        for wheel in wheels
    ]


def page(links: Iterable[str]) -> str:
    return _PAGE_START + "".join(f"{link}<br>\n" for link in links) + "</body></html>\n"


def _replace(file: Path, text: str) -> None:
    before = file.read_text(errors="replace") if file.exists() else ""
    if before and file.suffix == ".html" and not before.startswith(_PAGE_START):
        raise WheelsError(f"{file} was not written by opsbuild", "move it away, or name another folder with -o")
    if before != text:
        file.parent.mkdir(exist_ok=True)
        draft = file.with_name(f".{uuid.uuid4().hex}")
        try:
            draft.write_text(text)
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.warnings: list[tuple[str, str]] = []

    def indexed(self) -> list[Wheel]:
        index = self.root / INDEX
        wheels = parse_index(index.read_bytes(), str(index)) if index.exists() else []
        return [wheel for wheel in wheels if (self.root / wheel["file"]).is_file()]

    def _listed(self) -> list[Path]:
        return sorted(self.root.glob("torch*/*.whl"))

    def _read_entry(self, file: Path) -> Wheel | None:
        name = str(file.relative_to(self.root))
        try:
            with zipfile.ZipFile(file) as archive:
                wheel = {**json.loads(archive.read(info_file(archive, RECORD_FILE))), "sha256": file_hash(file)}
                if not _is_whole(wheel) or wheel["file"] != name or archive.testzip():
                    raise ValueError("it is damaged, or has been renamed")
                return wheel
        except (OSError, KeyError, ValueError, TypeError, EOFError, zlib.error, zipfile.BadZipFile) as error:
            cause = f"{file} is left out of the index: {error.args[-1] if error.args else 'it is cut short'}"
            self.warnings.append((cause, "delete it, or move it out of the folder"))
            return None

    def set_damaged_aside(self, torch_folder: str) -> None:
        for wheel in (wheel for wheel in self.indexed() if wheel["folder"] == torch_folder):
            file = self.root / wheel["file"]
            with contextlib.suppress(FileNotFoundError):
                if file_hash(file) != wheel["sha256"]:
                    file.replace(f"{file}.damaged")
                    cause = f"{file} has changed since it was built, so it counts as missing"
                    self.warnings.append((cause, f"it is now {file.name}.damaged, which can be deleted"))

    def write_index(self) -> list[Wheel]:
        """Without locks, a builder may overwrite a newer index. So each goes on until no wheel has come meanwhile."""
        lock = os.open(self.root, os.O_RDONLY)  # a file would have to be writable for every builder
        try:
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            while True:
                files = self._listed()
                wheels = self._write_index_of(files)
                if files == self._listed():
                    return wheels
        finally:
            os.close(lock)

    def _write_index_of(self, files: list[Path]) -> list[Wheel]:
        known = {self.root / wheel["file"]: wheel for wheel in self.indexed()}
        found = (known.get(file) or self._read_entry(file) for file in files)
        wheels = sorted(filter(None, found), key=lambda wheel: str(wheel.get("built", "")), reverse=True)
        pages = (file.parent for file in self.root.glob("torch*/*/index.html"))
        projects = {(wheel["folder"], wheel["name"]) for wheel in wheels} | {(at.parent.name, at.name) for at in pages}
        for folder in {folder for folder, _ in projects}:
            own = [wheel for wheel in wheels if wheel["folder"] == folder]
            for name in (name for at, name in projects if at == folder):
                links = anchors((wheel for wheel in own if wheel["name"] == name), "../../")
                _replace(self.root / folder / name / "index.html", page(links))
            names = [f'<a href="{name}/">{name}</a>' for name in sorted({wheel["name"] for wheel in own})]
            _replace(self.root / folder / "index.html", page([*names, *anchors(own, "../")]))
        _replace(self.root / INDEX, json.dumps({"schema": SCHEMA, "wheels": wheels}, indent=1) + "\n")
        return wheels

    def publish(self, draft: Path, file: str) -> bool:
        """Returns False if another builder has taken the name."""
        target = self.root / file
        target.parent.mkdir(exist_ok=True)
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        try:
            os.link(draft, target)
        except OSError:  # or the file system has no hard links
            if target.exists():
                return False
            draft.rename(target)
        self.write_index()
        return True
