"""Recognises a setup.py that downloads a ready wheel in place of a build, as flash-attn's does."""

from __future__ import annotations

import os
import re
from pathlib import Path


def variables_that_force_a_build(project: Path) -> list[str]:
    """Such a script compiles if these are TRUE. Those that the user has set are left out."""
    try:
        text = (project / "setup.py").read_text(errors="replace")
    except OSError:
        return []
    named = re.findall(r"""["']([A-Z0-9_]*FORCE_BUILD)["']""", text) if "urlretrieve" in text else []
    return [variable for variable in named if variable not in os.environ]
