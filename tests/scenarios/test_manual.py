"""The manual says what the code does: its kinds of failure are the command's, and its links and its tutorial work."""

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


def test_a_hint_names_a_page_that_is_installed(shop):
    printed = shop.op().build(env={"CXX": "absent"}).stderr + shop.python("opsbuild._hint_lines('fix', 'stale-code')")
    pages = {Path(page) for page in re.findall(r"kind: [a-z-]+ \(see (.*)\)", printed)}
    assert pages and all("### `stale-code`" in page.read_text() and page.with_name("run.md").exists() for page in pages)


def anchors(page):
    """As GitHub makes them from the headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_each_link_reaches_its_file_and_heading():
    links = [
        (page, file, anchor)
        for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text())
    ]
    broken = []
    for page, file, anchor in links:
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.name}: {file}#{anchor}")
    assert links and broken == []


def test_the_tutorial(shop):
    """Runs its commands in one shell, and looks for the output that is shown after each block of them."""
    page = (ROOT / "docs/tutorial.md").read_text()
    steps = re.findall(r"^```sh\n(.*?)^```\n\n```text\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert len(steps) == page.count("```sh") >= 6
    path = f"{shop.command.parent}:{Path(sys.executable).parent}:{shop.environment['PATH']}"
    script = "exec 2>&1\n" + "echo NEXT STEP\n".join(commands for commands, _ in steps)
    outputs = shop.execute(["bash", "-c", script], {"PATH": path, "TORCH_CUDA_ARCH_LIST": "9.0"}).stdout
    for (_, shown), printed in zip(steps, outputs.split("NEXT STEP\n"), strict=True):
        for line in shown.splitlines():
            assert re.search(".*".join(re.escape(part.strip()) for part in line.split("…")), printed), printed
