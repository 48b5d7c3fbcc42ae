"""Each folder of the command, and each part of the Python package, uses only those before it."""

import ast
import re
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / "tools"
COMMAND, PACKAGE = TOOLS / "opsbuild", TOOLS / "python/opsbuild"
FOLDERS = re.search(r"foreach\(stage ([a-z ]+)\)", (COMMAND / "CMakeLists.txt").read_text())[1].split()
PARTS = [
    "_runtime",
    "_serving",
    "_jit",
    "_deepspeed",
    "_run",
    "_tools",
    "_wheels",
    "_scripts",
    "reference",
    "tracing",
    "optim",
    "selfcheck",
]


def included(file):
    return re.findall(r'^#include "([a-z_/]+)/[a-z_]+\.hpp"', file.read_text(), re.MULTILINE)


def imported(file):
    """The parts of the package, also where a function imports one."""
    names = []
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("opsbuild.")} & set(PARTS)


def test_every_folder_and_part_has_its_place():
    assert sorted(FOLDERS) == sorted(path.name for path in COMMAND.iterdir() if path.is_dir())
    assert sorted(PARTS) == sorted(
        p.stem for p in PACKAGE.iterdir() if p.name not in ("py.typed", "docs") and p.name[:2] != "__"
    )


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_includes_only_those_before_it(folder):
    allowed = FOLDERS[: FOLDERS.index(folder) + 1]
    uses = [(file.name, other) for file in (COMMAND / folder).rglob("*.?pp") for other in included(file)]
    assert uses and [use for use in uses if use[1].partition("/")[0] not in allowed] == []


def test_only_the_command_line_and_the_session_choose_a_source():
    """The bundled manifest is also where substitutes come from, and `Histories` must know every source."""
    users = {
        str(file.relative_to(COMMAND))
        for file in COMMAND.rglob("*.?pp")
        for other in included(file)
        if other.startswith("sources/") and COMMAND / other != file.parent
    }
    share_the_toml_reader = {"sources/calls/manifest_writer.cpp", "sources/kernels/project.cpp"}
    assert users - {"sources/history.cpp", "sources/selection.cpp", *share_the_toml_reader} == {
        "cli/capture.cpp",
        "cli/options.cpp",
        "cli/options.hpp",
        "session/ops.cpp",
    }


def test_the_generic_stages_do_not_name_deepspeed():
    files = [
        file
        for name in ("model", "diagnose", "plan", "inputs", "compile", "build", "pipeline")
        for file in (COMMAND / name).iterdir()
    ]
    assert [file.name for file in files if "deepspeed" in file.read_text().lower()] == ["machine.hpp"]


def test_a_compile_knows_no_op():
    assert [
        file.name for file in (COMMAND / "compile").iterdir() if re.search(r"\bOp(Plan)?\b", file.read_text())
    ] == []


def test_only_the_table_of_options_knows_how_a_flag_is_spelled():
    """Writing a flag is fine. This looks for code that compares a word with one."""
    flag = r"""r?b?["'][\^( |]*(-[DUILlOWfgmxXcto@]|-(std|isystem|include|arch|gencode|ccbin|shared)|--(std|thr|inc))"""
    compares = re.compile(
        rf"(starts_?with\(\(?|[=!]= |search\(|match\(|findall\(|has_(item|text)\([\w.]+, |erase\(\w+, ){flag}"
    )
    # These read the arguments of installers, build tools and Python, and a manifest's item that holds several words.
    # depfile.cpp tells apart the options of one role.
    others = {"target.cpp", "uv.cpp", "front.cpp", "build_tree.cpp", "depfile.cpp", "package.py", "list_reader.cpp"}
    files = [*COMMAND.rglob("*.?pp"), *PACKAGE.rglob("*.py")]
    lines = (
        (file.name, line.strip()) for file in files if file.name not in others for line in file.read_text().splitlines()
    )
    assert [(name, line) for name, line in lines if compares.search(line)] == []


@pytest.mark.parametrize("part", PARTS)
def test_a_part_of_the_package_imports_only_those_before_it(part):
    files = [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/*.py")]
    later = set(PARTS[PARTS.index(part) + 1 :])
    assert files and [(file.name, other) for file in files for other in imported(file) & later] == []
