"""Says which of an op's C++ sources may be compiled as one file, so that torch's headers are read once for all.

A source that shares a file sees the others' macros and declarations, and could reach another overload. To rule that
out takes as long as compiling them apart. So it is done beforehand: tests/with_deepspeed/prove_joins.py compiles each
op both ways, compares every function, and writes joins.json. Any other sources, macros or torch are compiled apart.
"""

from __future__ import annotations

import hashlib
import json
import sys
from pathlib import Path
from typing import Any

from _opsbuild_hook import is_on
from opsbuild._jit.call import Call
from opsbuild._runtime.fit import version

PROVEN_JOINS = Path(__file__).with_name("joins.json")


def describe(call: Call, own_text: bytes, root: str) -> dict[str, Any]:
    """The keys of the op's entry. `own_text` is that of its sources and of DeepSpeed's headers that they reach."""
    macros = sorted(call.flags("cc").values("define", "undefine"))
    torch = version(sys.modules["torch"].__version__)[:2]
    names = [Path(source.path).name for source in call.sources]
    key = hashlib.sha256(repr((names, macros, torch)).encode() + own_text).hexdigest()[:32]
    proven = [] if is_on("OPSBUILD_NO_JOIN") else json.loads(PROVEN_JOINS.read_text())
    for join in (each for each in proven if key in each["keys"]):
        sources = [str(Path(root, source)) for source in join["sources"]]
        return {"joined": sources, "joined_text": "".join(f"{line}\n" for line in join["lines"])}
    return {"join_key": key}
