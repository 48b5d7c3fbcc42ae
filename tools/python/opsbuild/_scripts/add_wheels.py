"""The command of `opsbuild wheel`'s session. Usage: add_wheels.py DRAFTS ARGUMENT..., which go to `pip wheel`.

DRAFTS is a scratch folder on the file system of the wheels. An environment that uv has made has no pip, so one is
borrowed, and nothing is installed.
"""

from __future__ import annotations

import importlib.metadata
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

if __name__ == "__main__":
    del sys.path[0]  # this folder, whose files must not hide a module

from opsbuild._runtime.fit import version
from opsbuild._serving.protocol import Told
from opsbuild._wheels import building
from opsbuild._wheels.in_pip import opened

_OLDEST_PIP = "22.2"  # the first that notes where each source came from


def _is_usable(release: str) -> bool:
    return version(release) >= version(_OLDEST_PIP)


def _borrow_pip(folder: Path) -> bool:
    """Puts the one that Python keeps for new environments into `folder`, or else one that uv downloads."""
    places = [Path(sysconfig.get_path("stdlib"), "ensurepip/_bundled"), Path("/usr/share/python-wheels")]
    for wheel in (wheel for place in places for wheel in place.glob("pip-*.whl")):
        if _is_usable(wheel.name.split("-")[1]):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(folder)
            return True
    installer = [shutil.which("uv"), "pip"] if shutil.which("uv") else [sys.executable, "-m", "pip"]
    words = [*installer, "install", "--quiet", "--target", str(folder), f"pip>={_OLDEST_PIP}"]
    return subprocess.call(list(map(str, words)), env=opened()[0].users_environment()) == 0


def main(drafts: str, *arguments: str) -> int:
    run, offer = opened()
    own = next(iter(importlib.metadata.distributions(name="pip")), None)
    if own is None or not _is_usable(own.version):
        folder = offer.scratch()
        if not _borrow_pip(folder):
            cause = f"{sys.executable} has no pip {_OLDEST_PIP} or later, and none could be borrowed"
            run.note("bad_wheel", problem=Told(cause, "install it there, as with `uv pip install pip`"))
            return 1
        sys.path.insert(0, os.fspath(folder))
    return building.run_pip(list(arguments), Path(drafts))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
