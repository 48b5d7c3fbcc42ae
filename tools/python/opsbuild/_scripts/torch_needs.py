"""Prints, as JSON, what `pip install torch` alone would have put into this Python, and where that is.

_run/isolation.py lends just these packages to an isolated build.
"""

from __future__ import annotations

import json
import re
import sys
from importlib import metadata

_REQUIREMENT = re.compile(r"\s*([\w.-]+)\s*(?:\[([^\]]*)\])?[^;]*;?(.*)")


def _normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name.strip()).lower()


def _needed_by_torch() -> dict[str, metadata.Distribution]:
    """Of a requirement's marker only the extras are read. One for another platform is seldom installed."""
    found, wanted = {}, [("torch", "")]
    for name, extra in wanted:  # the list grows meanwhile
        try:
            found[name] = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            continue
        for match in filter(None, map(_REQUIREMENT.match, found[name].requires or [])):
            for_extras = re.findall(r"""extra\s*==\s*["']([^"']*)""", match[3]) or [""]
            if extra in map(_normalized, for_extras):
                more = {(_normalized(match[1]), _normalized(each)) for each in ["", *(match[2] or "").split(",")]}
                wanted += sorted(more.difference(wanted))
    return found


def _lowest_versions(distributions: dict[str, metadata.Distribution]) -> dict[str, list[int]]:
    lowest: dict[str, list[int]] = {}
    for requirement in (text for found in distributions.values() for text in found.requires or []):
        if "extra" not in requirement and (match := re.match(r"\s*([\w.-]+)[^;]*?[>=~]=\s*(\d+(\.\d+)*)", requirement)):
            name = _normalized(match[1])
            lowest[name] = max(lowest.get(name, []), [int(part) for part in match[2].split(".")])
    return lowest


def _modules_of(distribution: metadata.Distribution) -> list[str]:
    files = (distribution.read_text("RECORD") or "") + "\n" + (distribution.read_text("top_level.txt") or "")
    return sorted(set(re.findall(r"^(\w+)(?:/|\.py,|\.[\w.-]*so,|$)", files, re.MULTILINE)) - {"__pycache__"})


if __name__ == "__main__":
    del sys.path[0]
    needed = _needed_by_torch()
    modules = {name: _modules_of(found) or [name] for name, found in needed.items()}
    python = sys.implementation.cache_tag + sys.abiflags
    print(json.dumps({"python": python, "folders": sys.path, "modules": modules, "lowest": _lowest_versions(needed)}))
