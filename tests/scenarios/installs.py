"""An environment of its own, and a package in it whose build backend takes its libraries ready-made from the test."""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from workshop import TORCH

UV = Path(sys.executable).with_name("uv")

LIBRARIES = {
    "old": "namespace c10 { int long_gone(long); }\nint call() { return c10::long_gone(1); }\n",
    "new": "namespace c10::detail { unsigned long getNonDeterministicRandom(bool); }\n"
    "int call() { return c10::detail::getNonDeterministicRandom(false); }\n",
}
LIBRARIES["crashing"] = LIBRARIES["new"] + "#include <signal.h>\nint x = raise(SIGSEGV);\n"

# As in real builds, the label of the version and some of the files depend on the build.
BACKEND = """import os, pathlib, zipfile

def build_wheel(folder, *_, **__):
    library = pathlib.Path(os.environ["DEMO_LIBRARY"])
    version = pathlib.Path("VERSION").read_text() + os.environ.get("DEMO_LABEL", "")
    info, name = f"demo-{version}.dist-info", f"demo-{version}-py3-none-linux_{os.uname().machine}.whl"
    files = {
        "demo/__init__.py": "",
        "demo/libone.so": library.read_bytes(),
        "demo_two.so": library.read_bytes(),
        f"demo/{library.stem}/only_here.py": "",
        f"{info}/METADATA": f"Metadata-Version: 2.1\\nName: demo\\nVersion: {version}\\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: py3-none-linux_{os.uname().machine}\\n",
        f"{info}/entry_points.txt": "[console_scripts]\\ndemo = demo:main\\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\\n" for file in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        for file, content in files.items():
            wheel.writestr(file, content)
    return name
"""
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def make_libraries(folder):
    for name, source in LIBRARIES.items():
        argv = ["c++", "-std=c++17", "-shared", "-fPIC", "-x", "c++", "-", "-o", folder / f"{name}.so"]
        subprocess.run([*argv, f"-L{TORCH}/lib", "-lc10"], input=source.encode(), check=True)
    return folder


class Installs:
    """The environment has links to this one's packages. No installer may use an index."""

    def __init__(self, shop, libraries):
        self.shop, self.libraries = shop, libraries
        self.root = shop.torch_only_environment()
        self.python = self.root / "bin/python"
        (self.site,) = self.root.glob("lib/*/site-packages")
        self.project = shop.folder / "demo project"
        for file, text in {"backend.py": BACKEND, "pyproject.toml": PYPROJECT, "VERSION": "1.0"}.items():
            shop.write(self.project / file, text)
        self.index = shop.folder / "index"
        self.index.mkdir()
        shop.environment.update(
            VIRTUAL_ENV=str(self.root),
            PATH=shop.with_ninja()["PATH"],
            PIP_NO_INDEX="1",
            PIP_FIND_LINKS=str(self.index),
            UV_OFFLINE="1",
            UV_FIND_LINKS=str(self.index),
        )
        self.untouched = self.files()

    def building(self, library, label=""):
        return {"DEMO_LIBRARY": self.libraries / f"{library}.so", "DEMO_LABEL": label}

    def installer(self, name):
        return [UV, "pip"] if name == "uv" else [self.python, "-m", "pip"]

    def install(self, *what, by="uv", library="old", label="", env=None):
        words = [*self.installer(by), "install", "--no-deps", "--no-cache-dir", *(what or [self.project])]
        self.shop.execute(words, {**self.building(library, label), **(env or {})}).succeeded()

    def source_archive(self):
        with tarfile.open(self.index / "demo-1.0.tar.gz", "w:gz") as archive:
            archive.add(self.project, "demo-1.0")
        return self.index / "demo-1.0.tar.gz"

    def wheel(self, library):
        code = f"import backend; backend.build_wheel({str(self.index)!r})"
        self.shop.execute(
            ["env", "-C", self.project, sys.executable, "-S", "-c", code], self.building(library)
        ).succeeded()
        return next(self.index.glob("*.whl"))

    def doctor(self, *words, env=None):
        return self.shop.run("doctor", "--python", self.python, *words, env=env)

    def fix(self, *words, library="new", env=None):
        return self.doctor("--fix", "--no-cuda", "demo", *words, env={**self.building(library), **(env or {})})

    def files(self):
        """What a program sees of the environment's own files: a link counts as what it leads to."""
        found = {}
        for folder, names, files in os.walk(self.root):
            names[:] = [name for name in names if name not in ("__pycache__", ".opsbuild-repair")]
            for file in (Path(folder, name) for name in files):
                is_borrowed = file.is_symlink() and ".opsbuild-repair" not in os.readlink(file)
                if file.exists() and not is_borrowed and not file.name.endswith((".opsbuild-draft", ".lock")):
                    found[str(file.relative_to(self.root))] = file.read_bytes()
        return found

    def has_library(self, name):
        wanted = (self.libraries / f"{name}.so").read_bytes()
        return all((self.site / file).read_bytes() == wanted for file in ("demo/libone.so", "demo_two.so"))

    def litter(self):
        """Links and drafts that a repair has left."""
        own = [*self.site.glob(".opsbuild*"), *self.site.glob(".demo*"), *self.site.glob("demo*")]
        paths = [*own, *(path for folder in own for path in folder.rglob("*"))]
        return [path for path in paths if path.is_symlink() or "opsbuild" in path.name]

    def remove_pip(self):
        for link in [self.site / "pip", *self.site.glob("pip-*")]:
            link.unlink()

    def copy_of_demo(self):
        """Returns a function that makes the package as it is now again."""
        kept = self.shop.folder / "kept"
        kept.mkdir()
        subprocess.run(["cp", "-a", *self.site.glob("demo*"), kept], check=True)

        def put_back():
            for path in self.site.glob("demo*"):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            shutil.copytree(kept, self.site, dirs_exist_ok=True)

        return put_back
