"""Opens the libraries of entries, for `opsbuild verify`. Usage: load_entries.py ORDER, which is a JSON file.

The order has the tool's `package` and the `libraries`. The answer has the error of each one that does not load.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import json
import os
import signal
import sys
from pathlib import Path


def load_error(library: str) -> str:
    """Each is opened in a child, because two variants of one may not go together, and one may crash."""
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            ctypes.CDLL(library, os.RTLD_NOW)
        except OSError as error:
            os.write(writing, os.fsencode(str(error)))
        os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        message = pipe.read().decode(errors="replace")
    status = os.waitpid(child, 0)[1]
    return f"loading it ended with {signal.Signals(os.WTERMSIG(status)).name}" if os.WIFSIGNALED(status) else message


def main() -> None:
    del sys.path[0]
    order = json.loads(Path(sys.argv[1]).read_bytes())
    for package in ("torch", order["package"]):  # they bring the libraries that the entries link
        with contextlib.suppress(Exception):  # it may want a GPU, and the errors below then say what is lacking
            importlib.import_module(package)
    errors = {library: error for library in order["libraries"] if (error := load_error(library))}
    print("\nopsbuild-result:" + json.dumps({"errors": errors}))


if __name__ == "__main__":
    main()
