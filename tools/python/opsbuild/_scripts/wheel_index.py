"""Reads a folder of wheels for the command. Usage: wheel_index.py read|refresh|page|check ORDER, a JSON file."""

from __future__ import annotations

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    sys.path[0] = os.path.dirname(os.path.dirname(sys.path[0]))  # the command's own copy of the package

from opsbuild._runtime.records import parse_stored
from opsbuild._wheels.folder import Folder, WheelsError
from opsbuild._wheels.offer import Offer
from opsbuild._wheels.place import Place
from opsbuild._wheels.wheel_file import canonical


def _text_of(words: list[str]) -> str:
    """The words of a command, and the text of the small files that they name, as `-r` does, and so on."""
    texts, pending, seen = list(words), [(Path(), word) for word in words], set()
    while pending:
        folder, word = pending.pop()
        file = os.path.realpath(folder / re.sub(r"^(--[\w-]+=|-[rc])", "", word))
        if file not in seen and os.path.isfile(file) and os.access(file, os.R_OK) and os.path.getsize(file) < 1 << 22:
            seen.add(file)
            text = Path(file).read_bytes().replace(b"\0", b"").decode(errors="replace")  # it may be UTF-16
            texts.append(re.sub(r"(^|\s)#.*", "", text))
            nested = re.findall(r"^\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)", text, re.MULTILINE)
            pending += [(Path(file).parent, name) for name in nested]
    return "\n".join(texts)


def read(order: dict[str, Any]) -> dict[str, Any]:
    place = Place(order["place"])
    wheels = Folder(Path(place.text)).indexed() if order["may_be_absent"] else place.wheels()
    words = set(map(canonical, re.findall(r"\w[\w.-]*", _text_of(order["command"][1:]))))
    return {"place": place.text, "wheels": wheels, "named": sorted(words & {wheel["name"] for wheel in wheels})}


def refresh(order: dict[str, Any]) -> dict[str, Any]:
    folder = Folder(Path(order["place"]))
    folder.set_damaged_aside(order["folder"])
    folder.write_index()
    return {**read(order), "warnings": list(dict.fromkeys(folder.warnings))}


def page(order: dict[str, Any]) -> dict[str, Any]:
    """For uv, which would take a wheel by its version and then fail on the hash that the requirement pins."""
    text = _text_of(order["command"][1:])
    has_hashes = re.search(r"--hash\b|--require-hashes", text)
    return {"page": Offer(order["session"]).write_page(lambda wheel: not has_hashes or wheel["sha256"] in text)}


def check(order: dict[str, Any]) -> dict[str, Any]:
    offer, names = Offer(order["session"]), set(order["names"])
    for wheel in offer.wheels:
        if wheel["name"] in names:
            names.remove(wheel["name"])
            offer.place.fetch(wheel, offer.scratch())
    return {}


if __name__ == "__main__":
    action = {"read": read, "refresh": refresh, "page": page, "check": check}[sys.argv[1]]
    try:
        result = action(parse_stored(Path(sys.argv[2]).read_bytes()))
    except WheelsError as problem:
        result = dict(zip(("cause", "fix"), problem.args))
    except OSError as error:
        result = {"cause": f"{error.filename}: {error.strerror}", "fix": "check its permissions, and that it has room"}
    print("\nopsbuild-result:" + json.dumps(result))
