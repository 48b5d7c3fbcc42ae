"""Writes a call down for the command's sources/calls/. `opsbuild run` builds it, and `opsbuild capture` keeps it."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from opsbuild._jit.call import Call, digest
from opsbuild._runtime.environment import variable
from opsbuild._serving.callers import calling_package
from opsbuild._serving.session import encoded


def write_call(call: Call, key: str, notes: Path) -> None:
    package = calling_package()
    entry = {
        **asdict(call),
        "sources": [source.path for source in call.sources],
        "include_dirs": call.include_dirs if key else list(filter(os.path.isdir, call.include_dirs)),  # for a manifest
        "libraries": call.libraries + ([] if call.is_python_module else ["torch_python"]),  # torch links it in any case
        "package": package if package.isidentifier() and package.isascii() else "",
        "key": key,
        "search_key": call.search_key,
    }
    for index, source in enumerate(call.sources):
        (notes / str(index)).write_bytes(source.content())
    (notes / "call.json").write_bytes(encoded(entry))


def note_hooked() -> None:
    if os.path.isdir(captured := variable("OPSBUILD_CAPTURE")):
        Path(captured, "hooked").touch()


def _keep_headers_in_torchs_cache(call: Call, notes: Path) -> None:
    """Some packages copy their files there first, and that folder is neither lasting nor the same on each machine."""
    for index, source in enumerate(call.sources):
        if source.text is not None:
            continue
        cache = variable("TORCH_EXTENSIONS_DIR") or sys.modules["torch.utils.cpp_extension"].get_default_build_root()
        if source.path.startswith(os.path.abspath(cache) + "/"):
            (notes / f"{index}.headers").mkdir()
            for file in Path(source.path).parent.iterdir():
                if file.suffix in (".h", ".hpp", ".cuh", ".inl"):
                    shutil.copyfile(file, notes / f"{index}.headers" / file.name)


def capture(call: Call) -> None:
    """Each distinct call becomes one folder in calls/, by a rename, so any number of ranks may write the same one."""
    if not os.path.isdir(captured := variable("OPSBUILD_CAPTURE")):
        return
    draft = Path(tempfile.mkdtemp(dir=captured))
    write_call(call, "", draft)
    _keep_headers_in_torchs_cache(call, draft)
    # Ranks may each have written their own copy of a source, and have their own build directory.
    flags = call.flags("cc").words, call.flags("nvcc").words, call.link_flags, call.libraries
    distinct = digest(
        call.extension_name, call.is_python_module, call.with_cuda, call.checksums, call.include_dirs, flags
    )
    place = Path(captured, "calls", re.sub(r"\W", "_", call.extension_name)[:100] + "-" + distinct)
    place.parent.mkdir(exist_ok=True)
    try:
        draft.rename(place)
    except OSError:
        if not place.is_dir():
            raise
    with tempfile.NamedTemporaryFile("w", dir=captured, delete=False) as file:
        json.dump([folder for folder in sys.path if folder.endswith("-packages")], file)
    os.replace(file.name, Path(captured, "packages.json"))
