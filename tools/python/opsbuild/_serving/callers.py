"""Who is calling, and which programs they start. The hook answers some questions only for some packages."""

from __future__ import annotations

import functools
import os
import sys
from types import FrameType
from typing import Any, Callable, Dict, List

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"


def _is_go_between(frame: FrameType) -> bool:
    module, file = frame.f_globals.get("__name__", ""), frame.f_code.co_filename
    if module == "torch.utils.cpp_extension":
        return frame.f_code.co_name != "<module>"
    is_standard = file.startswith("<frozen") or (file.startswith(_STANDARD_LIBRARY) and "-packages/" not in file)
    return is_standard or module.startswith(("opsbuild.", "_opsbuild_"))


def calling_package() -> str:
    """The top-level package that has called, past our own code, Python's and torch.utils.cpp_extension's."""
    frame: FrameType | None = sys._getframe(1)
    while frame and _is_go_between(frame):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__", "")).partition(".")[0] if frame else ""


def before_each_program(visit: Callable[[List[str], Dict[str, Any]], None]) -> None:  # noqa: UP006
    """`visit` gets the words and the keyword arguments of each `subprocess.Popen`, and may change both."""
    import subprocess

    original = subprocess.Popen.__init__

    @functools.wraps(original)
    def init(self: Any, args: Any, *more: Any, **options: Any) -> None:
        if isinstance(args, (list, tuple)) and args and all(isinstance(w, (str, bytes, os.PathLike)) for w in args):
            words = [os.fsdecode(word) for word in args]
        else:
            words = (os.fsdecode(args).split() if isinstance(args, (str, bytes, os.PathLike)) else []) or [""]
        changed = list(words)
        visit(changed, options)
        if changed != words:
            args = " ".join(changed) if options.get("shell") else changed
        original(self, args, *more, **options)

    subprocess.Popen.__init__ = init  # type: ignore[method-assign]
