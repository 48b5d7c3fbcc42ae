"""What the hook does alike for DeepSpeed and for torch: compare files with a build's, and say what was served."""

from __future__ import annotations

import sys
import threading
import warnings
import zlib
from contextlib import contextmanager
from typing import Iterator

from _opsbuild_hook import is_on
from opsbuild import OpUnavailable, _hint_lines

_thread = threading.local()


def checksum(content: bytes) -> str:
    return f"{len(content)}:{zlib.crc32(content):08x}"


def differs(path: str, published: str) -> bool:
    """A file that is absent does not differ, because images are often stripped of what only a compiler needs."""
    try:
        with open(path, "rb") as file:
            return checksum(file.read()) != published
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        return True


def say_served(op: str, library: str) -> None:
    sys.stderr.write(f"opsbuild: {op} is served from {library}\n")


def is_watched() -> bool:
    """Whether the user wants to hear of every compile, even with nothing built."""
    return is_on("OPSBUILD_NO_JIT") or is_on("OPSBUILD_CAPTURE") or is_on("OPSBUILD_RUN")


def allow_compiling(refusal: OpUnavailable) -> None:
    """Warns that an op is about to be compiled just in time, or raises if that is forbidden."""
    if is_on("OPSBUILD_NO_JIT"):
        cause = f"{refusal.cause}, and OPSBUILD_NO_JIT forbids compiling it now"
        raise OpUnavailable(refusal.op, refusal.status, cause, refusal.fix, refusal.kind) from None
    hint = _hint_lines(refusal.fix, refusal.kind)
    warnings.warn(f"compiling `{refusal.op}` just in time, because {refusal.cause}{hint}", stacklevel=3)


@contextmanager
def already_told() -> Iterator[None]:
    """Keeps torch's hook silent in a compile that the user has been told of, since DeepSpeed's goes through torch."""
    earlier, _thread.told = was_told(), True
    try:
        yield
    finally:
        _thread.told = earlier


def was_told() -> bool:
    return getattr(_thread, "told", False)
