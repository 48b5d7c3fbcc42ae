"""Which builds of an op hold old code, as its later builds show.

The command's prefix/variants.cpp is the same rule. tests/data/twins/outdated.json holds both to it.
"""

from __future__ import annotations

import re
from typing import Iterable, NamedTuple

from opsbuild._runtime import records
from opsbuild._runtime.hidden import hidden_folders
from opsbuild._runtime.records import Record


class Build(NamedTuple):
    record: Record
    inputs: Record | None  # None if they cannot be read


def _is_same_environment(one: Record, other: Record) -> bool:
    systems = {one.get("built_on", ""), other.get("built_on", "")} - {""}
    return len(systems) < 2 and all(one["needs"][key] == other["needs"][key] for key in ("family", "torch", "python"))


def _comes_with_the_environment(name: str, record: Record) -> bool:
    """In another environment, a compiled library or an installed file may rightly be another one."""
    folders = record.get("installed_folders", []) if record.get("built_on") else ["../"]  # older records lack both
    return name.startswith(tuple(folders)) or bool(re.search(r"\.(a|o|so[.0-9]*)$", name))


def outdates(later: Build, earlier: Build) -> bool:
    new, old = later.record, earlier.record
    if new["needs"].get("deepspeed", "") != old["needs"].get("deepspeed", "") or new["build"] == old["build"]:
        return False
    if old["build"] in new.get("outdates", []):
        return True
    if later.inputs is None or earlier.inputs is None:
        return False
    # The flags of what the hook serves follow the machine, and the hook compares them itself.
    if not ("serves" in new and "serves" in old) and later.inputs["entry"] != earlier.inputs["entry"]:
        return True
    # Whether a path is stored hidden depends on its state, and on the release.
    then, now = (
        {hidden_folders(n): s for n, s in inputs["sources"].items()} for inputs in (earlier.inputs, later.inputs)
    )
    for name, state in then.items():
        states = {state, now.get(name, state)}
        differs = len(states) > 1 and ("present" not in states or "absent" in states)
        if differs and (_is_same_environment(new, old) or not _comes_with_the_environment(name, old)):
            return True
    return False


def outdated_builds(placed: Iterable[tuple[str, Record]]) -> set[tuple[str, str]]:
    """Given the records of one op, each with its prefix, returns the prefix and the build of each outdated one."""
    newest_first = sorted(placed, key=lambda pair: -pair[1]["published_ns"])
    current: list[Build] = []  # one that is outdated says nothing, since the edit that it shows may have been undone
    outdated = set()
    for prefix, record in newest_first if len(newest_first) > 1 else []:
        build = Build(record, records.read_inputs(prefix, record))
        if any(outdates(later, build) for later in current):
            outdated.add((prefix, record["build"]))
        else:
            current.append(build)
    return outdated
