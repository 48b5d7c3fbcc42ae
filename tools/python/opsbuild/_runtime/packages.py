"""Reads where torch and DeepSpeed are, and their versions, without importing them.

_scripts/describe.py runs this file by its path, so it imports nothing of ours.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os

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
