"""Answers uv's calls of a build backend with a wheel of that very source. It is tested with uv 0.14.

uv is no Python program, but it makes each call with `python -c`, in the project's folder. Where there is such a wheel,
the script gets a stand-in when it imports the backend.
"""

from __future__ import annotations

import ast
import os
import re
import sys
import types
import zipfile
from pathlib import Path
from typing import Any

from opsbuild._serving import session
from opsbuild._serving.protocol import Told
from opsbuild._wheels import source_tree
from opsbuild._wheels.folder import Wheel, WheelsError
from opsbuild._wheels.offer import Offer
from opsbuild._wheels.wheel_file import info_file

# Where each call has its `config_settings`.
_SETTINGS_AT = {"get_requires_for_build": 0, "prepare_metadata_for_build": 1, "build_wheel": 1}


def _settings(script: str) -> Any:
    for node in ast.walk(ast.parse(script)):
        if isinstance(node, ast.Call):
            at = _SETTINGS_AT.get(getattr(node.func, "attr", "") or getattr(node.func, "id", ""))
            if at is not None and len(node.args) > at:
                return ast.literal_eval(node.args[at])
    raise ValueError("uv has changed how it calls a backend")


def _hooks(run: session.Session, offer: Offer, wheel: Wheel) -> dict[str, Any]:
    def build_wheel(folder: str, *_args: Any) -> str:
        try:
            file = offer.as_its_source_builds(wheel, Path(folder))
        except WheelsError as error:
            run.note("bad_wheel", problem=Told(*error.args))
            raise SystemExit(error.args[0]) from None
        run.note("took_wheel", os.path.basename(wheel["file"]))
        return file.name

    def prepare_metadata(folder: str, *_args: Any) -> str:
        scratch = offer.scratch()
        with zipfile.ZipFile(scratch / build_wheel(str(scratch))) as archive:
            metadata = Path(archive.extract(info_file(archive, "METADATA"), folder))
        if wheel["needs"][
            "torch"
        ]:  # a lock file has the source's own requirements, and not the pin that ends the fields
            metadata.write_bytes(
                re.sub(rb"\nRequires-Dist: torch==\S+(?=\n\n|\n\Z)", b"", metadata.read_bytes(), count=1)
            )
        return metadata.parent.name

    return {
        "get_requires_for_build_wheel": lambda *_args: [],
        "prepare_metadata_for_build_wheel": prepare_metadata,
        "build_wheel": build_wheel,
    }


def stand_in_for_backend(run: session.Session, script: str) -> None:
    if not re.search(r"build_wheel\b", script):
        return  # an editable install, or a source distribution
    imported = re.search(r"^(?:from ([\w.]+) )?import ([\w.]+) as backend$", script, re.MULTILINE)
    try:
        settings = _settings(script)
    except (ValueError, SyntaxError):
        return
    offer = Offer(run.folder)
    wheel = offer.built_from(Path.cwd(), source_tree.read_tree(Path.cwd()), settings) if offer.wheels else None
    if imported and wheel:
        parts = ".".join(filter(None, imported.groups())).split(".")
        stand_in = types.ModuleType(parts[-1])
        vars(stand_in).update(_hooks(run, offer, wheel), **dict.fromkeys(parts, stand_in))
        sys.modules.update({".".join(parts[: count + 1]): stand_in for count in range(len(parts))})
