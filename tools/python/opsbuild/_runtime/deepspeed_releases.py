"""How DeepSpeed's releases differ. No other file of opsbuild compares DeepSpeed's version with a number.

_scripts/describe.py runs this file by its path and passes the answers to the command, so it imports nothing of ours.
"""

import re


class Release:
    def __init__(self, version: str) -> None:
        number = tuple(map(int, re.findall(r"[0-9]+", version.partition("+")[0])[:3]))
        self.reads_accelerator_variable = number >= (0, 9, 3)
        self.always_loads_utils = number < (0, 9, 5)
        # Earlier ones take their cuda accelerator even where they see no GPU, so their ops are built for it even with
        # --no-cuda. See `planned_accelerator` in the command's sources/deepspeed/source.cpp.
        self.falls_back_to_cpu = number >= (0, 14, 1)
        # Earlier ones compile a CPU optimizer in one form where there is CUDA, and in another where there is none.
        self.has_one_form_of_each_op = number >= (0, 14, 3)
