"""Prints what the command needs to know about this Python. It imports neither torch nor DeepSpeed."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import sys
import sysconfig

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def runtime_module(name: str) -> Any:
    """A file of the command's own _runtime. `import opsbuild` would find the target's copy, or none."""
    path = os.path.join(os.path.dirname(os.path.dirname(os.path.realpath(__file__))), "_runtime", f"{name}.py")
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def runtimes() -> list[str]:
    """The C and C++ runtimes that this Python loads, which in conda are the environment's and not the compiler's."""
    with contextlib.suppress(ImportError, OSError):
        import ctypes

        ctypes.CDLL("libstdc++.so.6")
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as maps:
        names = (b"/libstdc++.so", b"/libgcc_s.so", b"/libc.so", b"/libm.so", b"/libpython")
        return sorted({os.fsdecode(line[line.index(b"/") : -1]) for line in maps if any(n in line for n in names)})
    return []


def main() -> None:
    if sys.path and sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]
    packages = runtime_module("packages")
    deepspeed = packages.describe_deepspeed()
    release = runtime_module("deepspeed_releases").Release(deepspeed.get("version", ""))
    facts = {
        "executable": sys.executable,
        "version": ".".join(map(str, sys.version_info[:3])),
        "abiflags": sys.abiflags,
        "environment": sys.prefix,
        "base_environment": sys.base_prefix,
        "site_packages": sysconfig.get_path("platlib"),
        "search_path": [os.path.abspath(entry) for entry in sys.path if os.path.isdir(entry)],
        # Debian's own scheme would say /usr/local/include.
        "include_dir": sysconfig.get_path("include", scheme="posix_prefix"),
        "loader": packages.package_folder("opsbuild"),
        "runtimes": runtimes(),
        "torch": packages.describe_torch(),
        "deepspeed": {**deepspeed, **vars(release)},
    }
    print("\nopsbuild-result:" + json.dumps(facts))


if __name__ == "__main__":
    main()
