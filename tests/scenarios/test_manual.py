"""The manual says what the code does: its kinds of failure are the command's, and its tutorial works."""

import re
import sys
from pathlib import Path

from problem_kinds import KINDS

ROOT = Path(__file__).parents[2]
HEADINGS = re.findall(r"^### `([a-z0-9-]+)`", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
# Faults of compiling just in time that cannot happen with opsbuild, so it has no error for them.
PREVENTED = ["sigchld-ignored", "false-okay", "arch-no-gpu", "rank-race", "stale-lock"]


def test_each_kind_is_a_heading_of_the_troubleshooting_page():
    assert sorted(HEADINGS) == sorted(KINDS + PREVENTED)


def test_each_heading_has_a_test_of_its_name():
    """conftest.py makes such a test fail unless the command has named the kind in it."""
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_kinds_*.py"))
    assert [kind for kind in HEADINGS if f"def test_{kind.replace('-', '_')}(" not in tests] == []


def test_the_loader_names_no_other_kinds():
    code = "".join(path.read_text() for path in (ROOT / "tools/python").rglob("*.py"))
    named = set(re.findall(r'[(,]\s+"([a-z]+(?:-[a-z]+)+)",?\s*\)', code))
    assert len(named) > 12 and named <= set(KINDS)


def test_the_tutorial(shop):
    """Writes each file that it shows, runs each command, and looks for each piece of output."""
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.MULTILINE | re.DOTALL)
    path = {"PATH": f"{shop.command.parent}:{Path(sys.executable).parent}:{shop.environment['PATH']}"}
    printed, checked = "", 0
    for language, text in blocks:
        if language == "sh":
            result = shop.execute(["bash", "-ec", text], path)
            printed = result.stderr + result.stdout
        elif language == "text":
            for line in text.splitlines():
                assert re.search(".*".join(map(re.escape, line.split("…"))), printed), printed
            checked += 1
        else:
            shop.write(shop.folder / text.split()[1], text)  # its first line is a comment with its name
    assert checked == [language for language, _ in blocks].count("sh") >= 4
