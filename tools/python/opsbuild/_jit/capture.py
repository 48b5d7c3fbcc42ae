"""Notes calls for `opsbuild capture`, whose sources/capture/ makes a manifest of them."""

from __future__ import annotations

import hashlib
import json
import os
import re
import tempfile
from dataclasses import asdict
from pathlib import Path

from opsbuild._jit.call import Call
from opsbuild._runtime.environment import variable
from opsbuild._serving import checksum


def note_hooked() -> None:
    if os.path.isdir(notes := variable("OPSBUILD_CAPTURE")):
        Path(notes, "hooked").touch()


def note_call(call: Call) -> None:
    """Each distinct call becomes one folder, by a rename, so any number of ranks may note the same one at once."""
    if not os.path.isdir(notes := variable("OPSBUILD_CAPTURE")):
        return
    contents = [source.content() for source in call.sources]
    entry = asdict(call)
    entry["sources"] = [checksum(content) for content in contents]  # ranks may each have written their own copy
    digest = hashlib.sha256(json.dumps(entry).encode()).hexdigest()[:16]

    entry["sources"] = [source.path for source in call.sources]
    entry["include_dirs"] = [folder for folder in call.include_dirs if os.path.isdir(folder)]
    only_suffixed = all(arch[-1] in "af" for arch in call.gpu_archs)
    entry["min_arch"] = min(call.gpu_archs, key=lambda arch: float(arch[:-1]), default="") if only_suffixed else ""
    if not call.is_python_module:
        entry["libraries"] = [*call.libraries, "torch_python"]  # torch links it in any case
    draft = Path(tempfile.mkdtemp(dir=notes))
    for index, content in enumerate(contents):
        (draft / str(index)).write_bytes(content)
    (draft / "call.json").write_text(json.dumps(entry))
    place = Path(notes, "calls", re.sub(r"\W", "_", call.name)[:100] + "-" + digest)
    place.parent.mkdir(exist_ok=True)
    try:
        draft.rename(place)
    except OSError:
        if not place.is_dir():
            raise
