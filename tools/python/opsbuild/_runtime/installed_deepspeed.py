"""What is known of the installed DeepSpeed without importing it."""

from __future__ import annotations

import functools
import sys

from opsbuild._runtime.deepspeed_releases import Release
from opsbuild._runtime.environment import variable
from opsbuild._runtime.packages import describe_deepspeed

OP_PREFIX = "deepspeed."


_described = functools.lru_cache(maxsize=None)(describe_deepspeed)


def folder() -> str:
    """Empty if DeepSpeed is not installed, and so is its version."""
    return _described()["root"]


def version() -> str:
    return _described().get("version", "")


def release() -> Release:
    return Release(version())


def accelerator() -> str:
    """The one in use, else the one that DS_ACCELERATOR names, else empty."""
    if get_accelerator := getattr(sys.modules.get("deepspeed.accelerator"), "get_accelerator", None):
        return str(get_accelerator()._name)
    return variable("DS_ACCELERATOR").lower() if release().reads_accelerator_variable else ""


def build_command(op: str, for_accelerator: str, *options: str) -> str:
    setting = [f"DS_ACCELERATOR={for_accelerator}"] if for_accelerator not in ("", "cuda") else []
    return " ".join([*setting, "opsbuild build --from deepspeed", *options, op.rpartition(".")[2]])
