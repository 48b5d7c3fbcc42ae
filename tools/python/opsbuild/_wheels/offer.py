"""The wheels that fit, as the command's session/wheel_offer.cpp has chosen them, and the two ways to an installer.

A page of links serves a requirement that names a package. A URL, a folder or a pinned hash asks for one particular
source, so the installer fetches and checks that as usual, and is then given the wheel which was built from it.
"""

from __future__ import annotations

import tempfile
import zipfile
from pathlib import Path
from typing import Any, Callable

from opsbuild._runtime.records import parse_stored
from opsbuild._wheels import folder, source_tree
from opsbuild._wheels.folder import Wheel
from opsbuild._wheels.place import Place
from opsbuild._wheels.wheel_file import WheelName, rewrite


class Offer:
    def __init__(self, session_folder: str) -> None:
        self._session_folder = session_folder
        chosen = parse_stored(Path(session_folder, "wheels.json").read_bytes())
        self.place = Place(chosen["place"])
        self.wheels: list[Wheel] = chosen["wheels"]  # the best is first

    def scratch(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._session_folder))

    def write_page(self, is_allowed: Callable[[Wheel], bool]) -> str:
        """Has one wheel of each release, since an installer would take the highest label and not the best fit."""
        best: dict[tuple[str, str], Wheel] = {}
        for wheel in filter(is_allowed, self.wheels):
            best.setdefault((wheel["name"], wheel["version"]), wheel)
        file = self.scratch() / "wheels.html"
        file.write_text(folder.page(folder.anchors(best.values(), self.place.url + "/")))
        return file.as_uri()

    def built_from(self, project: Path, tree: source_tree.Hashes, settings: Any) -> Wheel | None:
        keys: dict[tuple[str, ...], str] = {}
        for wheel in self.wheels:
            inputs = tuple(wheel["inputs"])
            if inputs not in keys:
                keys[inputs] = source_tree.tree_key({**tree, **source_tree.hashes_of(project, inputs)}, settings)
            if keys[inputs] in wheel["trees"]:
                return wheel
        return None

    def as_its_source_builds(self, wheel: Wheel, destination: Path) -> Path:
        """Writes the wheel with no label in its version, since an installer compares that with the source's own."""
        name = WheelName.of(wheel["file"])._replace(version=wheel["version"], build="")
        return rewrite(self.place.fetch(wheel, self.scratch()), destination, name, compression=zipfile.ZIP_STORED)
