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


def package_folder(name: str) -> str:
    """Empty also for a bare folder of that name, such as an uninstall leaves behind."""
    spec = importlib.util.find_spec(name)
    return os.path.dirname(os.path.abspath(spec.origin)) if spec and spec.has_location and spec.origin else ""


def constants_in(path: str) -> dict[str, Any]:
    constants: dict[str, Any] = {}
    with contextlib.suppress(Exception), open(path, "rb") as file:
        exec(file.read(), constants)
    return constants


def describe_torch() -> dict[str, str]:
    # An editable install keeps its Python files in the checkout, and what was built in site-packages.
    root = package_folder("torch")
    spec = importlib.util.find_spec("torch")
    folders = [root, *(spec.submodule_search_locations or [])] if spec and root else []
    files = (os.path.join(folder, "version.py") for folder in folders)
    constants = constants_in(next(filter(os.path.isfile, files), ""))
    root = next((folder for folder in folders if os.path.isfile(os.path.join(folder, "lib/libtorch_cpu.so"))), root)
    facts = {name.strip("_"): str(constants.get(name) or "") for name in ("__version__", "cuda", "hip")}
    return {"root": root, **facts}


def describe_deepspeed() -> dict[str, str]:
    root = package_folder("deepspeed")
    constants = constants_in(os.path.join(root, "git_version_info_installed.py")) if root else {}
    wheel = constants.get("torch_info", {})
    return {
        "root": root,
        **{name: str(constants.get(name, "unknown")) for name in ("version", "git_hash", "git_branch") if root},
        "wheel_torch": str(wheel.get("version", "unknown")),
        "wheel_cuda": str(wheel.get("cuda_version", "unknown")),
    }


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
        "loader": package_folder("opsbuild"),
        "runtimes": runtimes(),
        "torch": describe_torch(),
        "deepspeed": describe_deepspeed(),
    }
    print("\nopsbuild-result:" + json.dumps(facts))


if __name__ == "__main__":
    main()
