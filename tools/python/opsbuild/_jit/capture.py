"""Notes calls for `opsbuild capture` and `opsbuild run`, whose sources/capture/ makes a manifest of them."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from opsbuild._jit.call import Call
from opsbuild._runtime.environment import variable
from opsbuild._serving import checksum
from opsbuild._serving.callers import calling_package


def note_hooked() -> None:
    if os.path.isdir(notes := variable("OPSBUILD_CAPTURE")):
        Path(notes, "hooked").touch()


def _digest(entry: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(entry).encode()).hexdigest()[:16]


def identity(call: Call) -> str:
    """It stays the same when a file is edited, so that a new build replaces the old."""
    entry = {key: value for key, value in asdict(call).items() if key != "gpu_archs"}
    entry["sources"] = sorted(source.path + checksum(source.text or b"") for source in call.sources)
    return _digest(entry)


def _headers_in_torchs_cache(source: str) -> list[Path] | None:
    """Some packages copy their files there first, and that folder is neither lasting nor the same on each machine."""
    cache = variable("TORCH_EXTENSIONS_DIR") or sys.modules["torch.utils.cpp_extension"].get_default_build_root()
    if not source.startswith(os.path.abspath(cache) + "/"):
        return None
    return [file for file in Path(source).parent.iterdir() if file.suffix in (".h", ".hpp", ".cuh", ".inl")]


def write_call(call: Call, notes: Path) -> None:
    """Each distinct call becomes one folder in calls/, by a rename, so any number of ranks may write the same one."""
    contents = [source.content() for source in call.sources]
    entry = asdict(call)
    entry["sources"] = [checksum(content) for content in contents]  # ranks may each have written their own copy
    digest = _digest(entry)

    entry["sources"] = [source.path for source in call.sources]
    entry["include_dirs"] = [folder for folder in call.include_dirs if os.path.isdir(folder)]
    only_suffixed = all(arch[-1] in "af" for arch in call.gpu_archs)
    entry["min_arch"] = min(call.gpu_archs, key=lambda arch: float(arch[:-1]), default="") if only_suffixed else ""
    entry["package"] = package if (package := calling_package()).isidentifier() and package.isascii() else ""
    if not call.is_python_module:
        entry["libraries"] = [*call.libraries, "torch_python"]  # torch links it in any case
    draft = Path(tempfile.mkdtemp(dir=notes))
    for index, content in enumerate(contents):
        (draft / str(index)).write_bytes(content)
        source = call.sources[index]
        if source.text is None and (headers := _headers_in_torchs_cache(source.path)) is not None:
            (draft / f"{index}.headers").mkdir()
            for header in headers:
                shutil.copyfile(header, draft / f"{index}.headers" / header.name)
    (draft / "call.json").write_text(json.dumps(entry))
    place = Path(notes, "calls", re.sub(r"\W", "_", call.name)[:100] + "-" + digest)
    place.parent.mkdir(exist_ok=True)
    try:
        draft.rename(place)
    except OSError:
        if not place.is_dir():
            raise


def note_call(call: Call) -> None:
    if not os.path.isdir(notes := variable("OPSBUILD_CAPTURE")):
        return
    write_call(call, Path(notes))
    with tempfile.NamedTemporaryFile("w", dir=notes, delete=False) as file:
        json.dump([folder for folder in sys.path if folder.endswith("-packages")], file)
    os.replace(file.name, Path(notes, "packages.json"))
