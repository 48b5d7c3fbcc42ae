"""Real environments for the slow suites. Each is made once, in the folder that the suite's run.sh was given."""

import os
import re
import subprocess
import sys
import urllib.parse
import urllib.request
from pathlib import Path

UV = [sys.executable, "-m", "uv", "--quiet"]


def folder():
    return Path(os.environ["OPSBUILD_TEST_DOWNLOADS"])


def own_wheel():
    (wheel,) = folder().glob("opsbuild-*.whl")
    return wheel


def made_once(words, make):
    path = folder() / re.sub(r"[^\w.]+", "-", " ".join(words))
    if not (path / "made").exists():
        make(path)
        (path / "made").touch()
    return path


def install(python, *arguments):
    # Old DeepSpeeds' setup.py refuses a toolkit that is not torch's.
    variables = {name: value for name, value in os.environ.items() if name != "CUDA_HOME"}
    subprocess.run([*UV, "pip", "install", "--python", python, *arguments], env=variables, check=True)


def with_opsbuild(python):
    install(python, "--reinstall-package", "opsbuild", own_wheel())
    return python


def pip_environment(python_version, *requirements, then=()):
    """Returns its Python. The requirements in `then` are built with the others at hand."""

    def make(path):
        subprocess.run([*UV, "venv", "--clear", "--python", python_version, path], check=True)
        install(path / "bin/python", *requirements)
        if then:
            install(path / "bin/python", "--no-build-isolation", *then)

    return with_opsbuild(made_once([python_version, *requirements, *then[:1]], make) / "bin/python")


def source_distribution(name, version, into):
    """Returns the archive. `pip download` would run its setup.py."""
    index = f"{os.environ.get('PIP_INDEX_URL', 'https://pypi.org/simple').rstrip('/')}/{name}/"
    page = urllib.request.urlopen(index).read().decode()
    link, file = re.search(rf'href="([^"]+)"[^>]*>([^<]+-{re.escape(version)}\.tar\.gz)<', page).groups()
    into.mkdir(parents=True, exist_ok=True)
    return Path(urllib.request.urlretrieve(urllib.parse.urljoin(index, link), into / file)[0])


def conda_environment(*packages, platform="linux-64"):
    create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge", "--platform", platform]
    return made_once([platform, *packages], lambda path: subprocess.run([*create, "-p", path, *packages], check=True))
