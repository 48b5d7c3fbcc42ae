"""Times `doctor` on 200 packages with 10 GB of libraries, beside importing them.

Each package is one real extension module, which calls 300 of torch's functions and is padded to 50 MB with constant
data. So importing it costs less than a real package, which also has Python code and registers operators.
"""

from __future__ import annotations

import shutil
import subprocess
import sysconfig
import venv
from functools import partial
from importlib.metadata import distribution
from pathlib import Path

from measure import Row, interleave

PACKAGES = 200
LIBRARY_BYTES = 50_000_000
TORCH = Path(str(distribution("torch").locate_file("torch")))


def make_library(scratch: Path) -> Path:
    listing = subprocess.check_output(["nm", "-D", "--defined-only", TORCH / "lib/libtorch_cpu.so"], text=True)
    names = [line.split()[-1] for line in listing.splitlines() if " T _ZN2at4_ops" in line][::20][:300]
    source = f"""#include <Python.h>
extern void {", ".join(f"{name}(void)" for name in names)};
void (*calls[])(void) = {{{", ".join(names)}}};
__asm__(".pushsection .rodata; .fill {LIBRARY_BYTES}, 1, 7; .popsection");
static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "_C", NULL, -1}};
PyMODINIT_FUNC PyInit__C(void) {{ return PyModule_Create(&definition); }}
"""
    flags = [f"-I{sysconfig.get_path('include')}", f"-L{TORCH}/lib", "-ltorch_cpu"]
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", scratch / "_C.so", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return scratch / "_C.so"


def make_environment(root: Path, library: Path, count: int) -> Path:
    """It has the packages of this Python too. Environments share the files of their own packages, by links."""
    venv.create(root, symlinks=True)
    (site,) = root.glob("lib/*/site-packages")
    (site / "base.pth").write_text(f"{TORCH.parent}\n")
    for name in (f"extension{number}" for number in range(count)):
        folder = library.parent / "packages" / name
        if not folder.exists():
            folder.mkdir(parents=True)
            shutil.copy(library, folder)
            (folder / "__init__.py").write_text("import torch\nfrom . import _C\n")
        (site / name).symlink_to(folder)
        info = site / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\nRequires-Dist: torch\n")
        (info / "RECORD").write_text(f"{name}/__init__.py,,\n{name}/_C.so,,\n")
    return root / "bin/python"


def run(scratch: Path, command: Path, rounds: int) -> tuple[list[Row], list[str]]:
    library = make_library(scratch)
    pythons = {count: make_environment(scratch / f"with{count}", library, count) for count in (0, 50, 100, PACKAGES)}
    execute = partial(subprocess.run, check=True, capture_output=True, text=True)
    tasks = {str(count): partial(execute, [command, "doctor", "--python", python]) for count, python in pythons.items()}
    imports = "; ".join(f"import extension{number}" for number in range(PACKAGES))
    times = interleave({**tasks, "import": partial(execute, [pythons[PACKAGES], "-c", imports])}, rounds)
    # A child's peak would count the memory of the process that it was forked from, so a small one starts it.
    peak = "import resource as r, subprocess as s, sys; s.check_output(sys.argv[1:]); print(r.getrusage(-1).ru_maxrss)"
    peak_kb = int(execute([pythons[0], "-c", peak, command, "doctor", "--python", pythons[PACKAGES]]).stdout)
    shutil.rmtree(scratch / "packages")
    growth = ", ".join(f"{times[str(count)]:.2f} s with {count}" for count in pythons)
    row = Row(
        f"`opsbuild doctor`, {PACKAGES} more packages", "Importing them", times[str(PACKAGES)], times["import"], 5
    )
    return [row], [f"doctor by the number of packages: {growth}", f"Its peak memory: {peak_kb / 1000:.0f} MB"]
