"""The troubleshooting page and the tests cover the same kinds of failure."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_kind_in_the_manual_has_a_test_of_its_name():
    kinds = re.findall(r"^### `([a-z0-9-]+)`", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_kinds_*.py"))
    assert len(kinds) >= 45
    assert [kind for kind in kinds if f"def test_{kind.replace('-', '_')}(" not in tests] == []
