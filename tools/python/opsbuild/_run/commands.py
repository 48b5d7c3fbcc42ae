"""The commands with which torch's ninja file would compile an extension."""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess

from opsbuild._serving.protocol import Told
from opsbuild._serving.session import Declined


def ninja_commands(folder: str) -> list[list[str]]:
    """A project may have changed how torch writes the ninja file, so ninja is asked for what it would run."""
    entries = json.loads(os.fsdecode(subprocess.check_output(["ninja", "-t", "compdb"], cwd=folder)))
    commands = [entry["command"] for entry in entries if entry["command"]]
    for command in commands:
        unquoted = re.sub(r"\\.|'[^']*'|\"[^\"$`]*\"", "", command)
        if re.search(r"[;&|<>`$*?()]|\s[~#]|^\s*\w+=", unquoted):
            raise Declined(Told("its commands need a shell"))
    return [shlex.split(command) for command in commands]
