"""Writes the wheel for `opsbuild pack` into the current folder. Usage: pack.py ORDER, which is a JSON file.

The wheel is opsbuild itself, with the builds as its default prefix. So it replaces a plain opsbuild or an earlier pack
as any upgrade does, shares no file with another package, and goes whole with `pip uninstall opsbuild`.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import json
import os
import sys
import time
import zipfile
from pathlib import Path
from typing import Any, Iterator, Sequence

if __name__ == "__main__":
    sys.path[0] = os.path.dirname(os.path.dirname(sys.path[0]))  # the command's own copy of the package

from opsbuild._runtime.fit import before_release, version
from opsbuild._runtime.records import Record, parse_stored

_PREFIX = "opsbuild_prefix"


class NoCommonGround(Exception):
    """Its arguments are the cause and the fix."""


def _by_op(records: Sequence[Record]) -> list[list[Record]]:
    ops: dict[str, list[Record]] = {}
    for record in records:
        ops.setdefault(record["name"], []).append(record["needs"])
    return list(ops.values())


def _release(needs: Record) -> str:
    """Without its "+cu130": PyPI's wheels report that but are not named so, and the loader checks the build anyway."""
    return str(needs["torch"].partition("+")[0])


def torch_requirement(records: Sequence[Record]) -> str:
    """The versions for which every op has a variant."""
    ops = _by_op(records)
    if not ops:
        return "torch"

    def fits(needs: Record, release: str) -> bool:
        return _release(needs) == release if needs["torch"] else not before_release(release, needs["min_torch"])

    named = {_release(needs) or needs["min_torch"] for variants in ops for needs in variants}
    common = sorted((r for r in named if all(any(fits(n, r) for n in variants) for variants in ops)), key=version)
    if not common:
        raise NoCommonGround(
            f"no one torch fits all the ops; they were built for {', '.join(sorted(named, key=version))}",
            "build them all with the same torch, or withdraw some with `opsbuild remove`",
        )
    if all(any(not needs["torch"] for needs in variants) for variants in ops):
        return f"torch>={common[0]}"
    return f"torch=={common[0]}" if len(common) == 1 else f"torch>={common[0]},<={common[-1]}"


def python_tags(records: Sequence[Record]) -> list[str]:
    """Each as "PYTHON-ABI"."""
    tied = [{needs["python"] + needs.get("abiflags", "") for needs in variants} for variants in _by_op(records)]
    tied = [pythons for pythons in tied if "" not in pythons]
    if not tied:
        return ["py3-none"]
    names = [f"cp{python.replace('.', '')}" for python in sorted(sorted(set.intersection(*tied)), key=version)]
    if not names:
        raise NoCommonGround(
            f"no one Python fits all the ops; they were built for {', '.join(sorted(set.union(*tied), key=version))}",
            "build them all with the same Python, or withdraw some with `opsbuild remove`",
        )
    # The ABI's flags, such as the "t" of a free-threaded Python, are only in the second part.
    interpreters = [name.rstrip("dt") for name in names]
    return list(dict.fromkeys(f"{python}-{names[0] if len(names) == 1 else 'none'}" for python in interpreters))


def _files_below(folder: Path, place: str) -> Iterator[tuple[str, Path]]:
    for parent, _, names in os.walk(folder, followlinks=True):
        for path in (Path(parent, name) for name in names if "__pycache__" not in Path(parent).parts):
            yield f"{place}/{path.relative_to(folder)}", path


def _contents(order: dict[str, Any], data: str) -> dict[str, Path]:
    prefix, command = Path(order["prefix"]), Path(order["command"])
    share = command.parent.parent / "share/opsbuild"
    files = {name: share / "python" / name for name in ("_opsbuild_hook.py", "opsbuild.pth", "opsbuild.start")}
    files[f"{data}/scripts/opsbuild"] = command
    files.update(_files_below(share / "python/opsbuild", "opsbuild"))
    files.update(_files_below(share, f"{data}/data/share/opsbuild"))
    files.update(_files_below(Path(order["packed"]), _PREFIX))
    files.update({f"{_PREFIX}/{path.relative_to(prefix)}": path for path in map(Path, order["substitutes"])})
    return files


def _write_wheel(name: str, contents: dict[str, bytes], record_file: str) -> None:
    rows = io.StringIO()
    table = csv.writer(rows, lineterminator="\n")
    for path, content in contents.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        table.writerow([path, f"sha256={digest}", len(content)])
    table.writerow([record_file, "", ""])
    with zipfile.ZipFile(name, "w") as wheel:
        for path, content in {**contents, record_file: rows.getvalue().encode()}.items():
            entry = zipfile.ZipInfo(path)  # its date is fixed, so the same prefix gives the same wheel
            entry.external_attr = (0o100755 if content.startswith((b"\x7fELF", b"#!")) else 0o100644) << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)


def pack(order: dict[str, Any]) -> dict[str, str]:
    # A dispensable op is only passed over where it does not fit. So is an entry that needs no one torch, such as
    # Triton's library.
    records = [record for record in order["records"].values() if not record.get("dispensable")]
    records += [entry for entry in order["entries"].values() if entry["needs"]["torch"]]
    requirement, pythons = torch_requirement(records), python_tags(records)
    oldest_of_each = (min((needs["glibc"] for needs in variants), key=version) for variants in _by_op(records))
    glibc = max(map(version, [order["glibc"], "2.17", *oldest_of_each]))
    platform = f"manylinux_{glibc[0]}_{glibc[1]}_{order['family']}"

    # Any later change to the prefix gives a higher version, which pip then prefers. `cp -a` cannot set a ctime back.
    prefix = Path(order["prefix"])
    places = [*prefix.glob("records/*"), *prefix.glob("substitutes"), *prefix.glob("entries")]
    places += [*prefix.glob("entries/*"), *prefix.glob("entries/*/*"), *prefix.glob("entries/*/*/*")]
    places += map(Path, order["records"])
    changed_ms = max(place.stat().st_ctime_ns for place in places) // 10**6
    stamp = time.strftime("%Y%m%d%H%M%S", time.gmtime(changed_ms // 1000)) + f"{changed_ms % 1000:03}"
    release = f"{order['version']}+ops.{stamp}"

    files = _contents(order, f"opsbuild-{release}.data")
    contents = {name: path.read_bytes() for name, path in sorted(files.items())}
    # pip removes a folder only if a file of the package lies directly in it.
    for folder in (_PREFIX, f"opsbuild-{release}.data/data/share/opsbuild"):
        contents[f"{folder}/packed.txt"] = f"Installed by opsbuild {release}\n".encode()
    info = f"opsbuild-{release}.dist-info"
    contents[f"{info}/METADATA"] = (
        f"Metadata-Version: 2.1\nName: opsbuild\nVersion: {release}\nSummary: opsbuild, with prebuilt ops\n"
        f"Requires-Python: {order['requires_python']}\nRequires-Dist: {requirement}\n"
    ).encode()
    tags = "".join(f"Tag: {python}-{platform}\n" for python in pythons)
    contents[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nGenerator: opsbuild\nRoot-Is-Purelib: false\n{tags}".encode()
    interpreters = ".".join(python.partition("-")[0] for python in pythons)
    name = f"opsbuild-{release}-{interpreters}-{pythons[0].partition('-')[2]}-{platform}.whl"
    _write_wheel(name, contents, f"{info}/RECORD")
    return {"wheel": name, "requires": requirement}


if __name__ == "__main__":
    try:
        result = pack(parse_stored(Path(sys.argv[1]).read_bytes()))
    except NoCommonGround as problem:
        result = dict(zip(("cause", "fix"), problem.args))
    print("\nopsbuild-result:" + json.dumps(result))
