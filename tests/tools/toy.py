"""Runs lines that use toy_tool.py, which is installed as a package in the workshop."""

import shutil
from pathlib import Path

ANSWER = "#include <unistd.h>\nint answer(void) { return getpid() ? 42 : 0; }\n"


def install(shop):
    package = shop.folder / "site/toy_tool/__init__.py"
    package.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(__file__).with_name("toy_tool.py"), package)
    others = shop.environment.get("PYTHONPATH")
    shop.environment["PYTHONPATH"] = ":".join(filter(None, [others, str(package.parents[1])]))
    return package


def printing(*expressions):
    return "-c", f"from toy_tool import *\nANSWER = {ANSWER!r}\nprint({', '.join(expressions)}, sep=';')"
