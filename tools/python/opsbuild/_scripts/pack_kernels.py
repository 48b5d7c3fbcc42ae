"""Writes the folders for `opsbuild pack --format kernels`. Usage: pack_kernels.py ORDER, which is a JSON file.

Each is made in the current folder and then renamed into place. One that is in the way is replaced only if it holds
nothing but what an earlier pack wrote.
"""

from __future__ import annotations

import base64
import hashlib
import json
import os
import re
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = os.path.dirname(os.path.dirname(sys.path[0]))  # the command's own copy of the package

from opsbuild._runtime.fit import version
from opsbuild._runtime.records import Record, library_path, parse_stored

_HEADING = '"""Written by `opsbuild pack`."""\n'
_OPS = """
import torch

from . import {name}  # registers the operators

ops = getattr(torch.ops, "{name}")


def add_op_namespace_prefix(op_name):
    return "{name}::" + op_name
"""


def digests(folder: Path) -> dict[str, str]:
    files = (file for file in sorted(folder.rglob("*")) if file.is_file() and "__pycache__" not in file.parts)
    sums = {str(file.relative_to(folder)): hashlib.sha256(file.read_bytes()).digest() for file in files}
    return {name: base64.b64encode(digest).decode() for name, digest in sums.items() if name != "metadata.json"}


def is_as_packed(folder: Path) -> bool:
    try:
        listed = json.loads((folder / "metadata.json").read_bytes())["digest"]["files"]
        return (folder / "_ops.py").read_text().startswith(_HEADING) and digests(folder).items() <= listed.items()
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return False


def as_kernels_reads(archs: list[str]) -> list[str]:
    """A record's "9.0a+PTX" has the PTX of plain 9.0, but `kernels` ignores a +PTX after a suffix."""
    return [each for arch in archs for each in re.sub(r"(.*)([af])\+PTX", r"\1\2 \1+PTX", arch).split()]


def write_variant(folder: Path, package: Record, library: str, archs: list[str]) -> None:
    metadata = package["metadata"]
    contents = {name: os.fsencode(content[1:]) for name, content in package["files"].items()}
    contents["_ops.py"] = (_HEADING + _OPS.format(name=metadata["id"])).encode()
    contents[f"{metadata['id']}.abi3.so"] = Path(library).read_bytes()
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    metadata["backend"].update({"archs": as_kernels_reads(archs)} if archs else {})
    metadata["digest"] = {"algorithm": "sha256", "files": digests(folder)}
    (folder / "metadata.json").write_text(json.dumps(metadata, indent=2) + "\n")


def _for_the_oldest_systems(records: list[Record]) -> list[Record]:
    """The newest first. Of builds that differ only in their C and C++ libraries, the one that asks least is kept."""
    kept: dict[str, Record] = {}
    for record in sorted(records, key=lambda record: [version(record["needs"][key]) for key in ("glibc", "glibcxx")]):
        rest = {key: need for key, need in record["needs"].items() if key not in ("glibc", "glibcxx", "versions")}
        kept.setdefault(json.dumps([record["name"], rest], sort_keys=True), record)
    return sorted(kept.values(), key=lambda record: -record["published_ns"])


def pack(order: Record) -> Record:
    prefix, build = order["prefix"], Path(order["folder"])
    variants, warnings = [], []
    for record in _for_the_oldest_systems(list(order["records"].values())):
        package = parse_stored(Path(prefix, "builds", record["build"], "package.json").read_bytes())
        variant, archs = package["variant"], record["needs"]["gpu_archs"]
        if variant in variants:
            cause = f"an older build for {' '.join(archs) or 'the CPU'} is left out, because {variant} holds only one"
            warnings.append([cause, "name all your GPUs in one build, with --arch"])
            continue
        if os.path.lexists(build / variant) and not is_as_packed(build / variant):
            cause = f"{build / variant} exists, and has files that `opsbuild pack` did not write"
            return {"cause": cause, "fix": "name another folder with -o, or delete that one"}
        write_variant(Path(variant), package, library_path(prefix, record), archs)
        variants.append(variant)

    build.mkdir(exist_ok=True)
    for variant in variants:
        if (build / variant).exists():
            (build / variant).rename(f"{variant}.old")  # a running job may have its library mapped
        Path(variant).rename(build / variant)
    return {"variants": sorted(variants), "warnings": warnings}


if __name__ == "__main__":
    print("\nopsbuild-result:" + json.dumps(pack(parse_stored(Path(sys.argv[1]).read_bytes()))))
