"""What is known of the installed DeepSpeed without importing it."""

from __future__ import annotations

import functools
import sys

from opsbuild._environment import variable
from opsbuild._fit import version
from opsbuild._probes.describe import describe_deepspeed

OP_PREFIX = "deepspeed."

# The ops for which a bundled op of the same name can stand in, with the class name of each one's builder.
SUBSTITUTES = {
    "cpu_adagrad": "CPUAdagradBuilder",
    "cpu_adam": "CPUAdamBuilder",
    "cpu_lion": "CPULionBuilder",
    "fused_adam": "FusedAdamBuilder",
    "fused_lamb": "FusedLambBuilder",
    "fused_lion": "FusedLionBuilder",
    "utils": "UtilsBuilder",
}


@functools.lru_cache(maxsize=None)
def installed() -> tuple[str, str]:
    """Its folder and its version; both empty if there is none."""
    facts = describe_deepspeed()
    return facts["root"], facts.get("version", "")


def accelerator() -> str:
    """The one in use, else the one that DS_ACCELERATOR names, else empty."""
    if get_accelerator := getattr(sys.modules.get("deepspeed.accelerator"), "get_accelerator", None):
        return str(get_accelerator()._name)
    return "" if version(installed()[1]) < (0, 9, 3) else variable("DS_ACCELERATOR").lower()


def build_command(op: str, for_accelerator: str, *options: str) -> str:
    setting = [f"DS_ACCELERATOR={for_accelerator}"] if for_accelerator not in ("", "cuda") else []
    return " ".join([*setting, "opsbuild build --from deepspeed", *options, op.rpartition(".")[2]])
