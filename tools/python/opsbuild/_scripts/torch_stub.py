"""Writes an empty wheel with torch's name and version, and constraints.txt, which pins a build's torch to it.

Usage: torch_stub.py FOLDER VERSION. uv installs it in an isolated build in place of a real torch, and _run/isolation.py
gives that build the user's own.
"""

import sys
import zipfile
from pathlib import Path

if __name__ == "__main__":
    folder, version = Path(sys.argv[1]), sys.argv[2]
    wheel, info = folder / f"torch-{version}-py3-none-any.whl", f"torch-{version}.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    (folder / "constraints.txt").write_text(f"torch @ {wheel.as_uri()}\n")
