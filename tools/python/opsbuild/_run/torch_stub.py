"""An empty wheel with torch's name and version, which an isolated build gets in place of a real torch.

So its other requirements come in the releases for the user's torch, and isolation.py lends it that torch.
As a script, with FOLDER and VERSION, it prints the requirement.
"""

import os
import sys
import zipfile
from pathlib import Path


def requirement(folder: str, version: str) -> str:
    wheel, info = Path(folder, f"torch-{version}-py3-none-any.whl"), f"torch-{version}.dist-info"
    if not wheel.exists():
        draft = wheel.with_suffix(f".{os.getpid()}")
        with zipfile.ZipFile(draft, "w") as archive:
            archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n")
            archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            archive.writestr(f"{info}/RECORD", "")
        draft.rename(wheel)
    return f"torch @ {wheel.as_uri()}"


if __name__ == "__main__":
    print(requirement(*sys.argv[1:]))
