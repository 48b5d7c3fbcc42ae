"""The kinds of problem that the command can name."""

import re
from pathlib import Path

_HEADER = Path(__file__).parents[2] / "tools/opsbuild/support/problem_kind.hpp"
KINDS = [name.replace("_", "-") for name in re.findall(r"^  X\((\w+)\)", _HEADER.read_text(), re.MULTILINE)]
