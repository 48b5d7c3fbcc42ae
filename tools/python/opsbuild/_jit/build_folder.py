"""Leaves a served library where torch would have built it, since some programs go on to open it there.

It must be the same file, and no copy, or the process would load it twice. So it is a link while the process runs, and
becomes a copy when that ends: whoever then overwrites it must not reach the prefix.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import shutil
import uuid
from typing import Callable

from opsbuild._runtime import native


def replace_file(place: str, create: Callable[[str], object]) -> None:
    draft = os.path.join(os.path.dirname(place), f".{uuid.uuid4().hex}")
    try:
        create(draft)
        os.replace(draft, place)
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)


def _copy_in_place_of_link(library: str, place: str, pid: int) -> None:
    with contextlib.suppress(OSError):
        if os.getpid() == pid and os.path.samefile(library, place):
            replace_file(place, lambda draft: os.chmod(shutil.copyfile(library, draft), 0o755))


def _link(library: str, place: str) -> None:
    with contextlib.suppress(FileNotFoundError):  # or ninja would take the library for the result of its last run
        os.remove(os.path.join(os.path.dirname(place), ".ninja_log"))
    try:
        replace_file(place, lambda draft: os.link(library, draft))
    except OSError:  # it is on another file system, or another user's
        replace_file(place, lambda draft: os.symlink(library, draft))


def leave_library(library: str, folder: str, name: str) -> str:
    """Returns that path, or the library's own where the folder cannot be written."""
    place = os.path.join(folder, f"{name}.so")
    with contextlib.suppress(OSError):
        if folder:
            if not (os.path.exists(place) and os.path.samefile(library, place)):
                _link(library, place)
            atexit.register(_copy_in_place_of_link, library, place, os.getpid())
            # The dynamic loader now knows the library by this name too, also after another rank has made the copy.
            native.is_open(place)
            return place
    return library


def clear_place(folder: str, name: str) -> None:
    """Before torch builds there. A job that was killed may have left a link."""
    with contextlib.suppress(OSError):
        if os.path.islink(place := os.path.join(folder, f"{name}.so")) and "libopsbuild_" in os.readlink(place):
            os.remove(place)
