"""The commands that a ninja file would run."""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess

from opsbuild._serving.protocol import Told
from opsbuild._serving.session import Declined


def shell_words(command: str) -> list[str]:
    """Raises Declined if a shell would do more than start one program with those words."""
    unquoted = re.sub(r"\\.|'[^']*'|\"[^\"$`]*\"", "", command)
    if re.search(r"[;&|<>`$*?()'\"]|\s[~#]|^\s*\w+=", unquoted):
        raise Declined(Told("its commands need a shell", "take the shell's own signs out of its flags, or quote them"))
    return shlex.split(command) if unquoted != command else re.findall(r"[^ \t\r\n]+", command)  # shlex is slow


def ninja_commands(folder: str) -> list[list[str]]:
    """A project may have changed how torch writes the ninja file, so ninja is asked for what it would run."""
    entries = json.loads(os.fsdecode(subprocess.check_output(["ninja", "-t", "compdb"], cwd=folder)))
    return [shell_words(entry["command"]) for entry in entries if entry["command"]]
