"""Projects for `opsbuild wheel`, and machines that install its wheels. Nothing here needs a package index."""

import contextlib
import functools
import http.server
import json
import ssl
import sys
import threading
import zipfile
from pathlib import Path

from projects import PIP, Project
from workshop import KERNEL, TORCH

UV = [Path(sys.executable).with_name("uv"), "pip"]
OFFLINE = {"PIP_NO_INDEX": "1", "UV_NO_INDEX": "1", "PIP_FIND_LINKS": None}
BACKEND = """import json, os, pathlib, subprocess, zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    name, version = json.loads(pathlib.Path("release.json").read_text())
    print("", file=open(os.environ["BUILDS"], "a"))
    subprocess.run(os.environ.get("BEFORE", ":"), shell=True, check=True)
    info, file = f"{name}-{version}.dist-info", f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(f"{folder}/{file}", "w") as wheel:
        for path in pathlib.Path(name).iterdir():
            wheel.write(path)
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{info}/RECORD", "")
    return file
def prepare_metadata_for_build_wheel(folder, config_settings=None):
    name, version = json.loads(pathlib.Path("release.json").read_text())
    os.mkdir(info := f"{folder}/{name}-{version}.dist-info")
    pathlib.Path(info, "METADATA").write_text(f"Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n")
    return os.path.basename(info)
"""


def cuda_project(shop):
    """The package `demo`. Its answer is in a header above its folder."""
    extension = """[CUDAExtension("demo._C", ["module.cpp", "kernel.cu"],
                                  extra_compile_args={"cxx": ["-mavx2", "-include", os.path.abspath("../value.h")]})]"""
    return Project(shop, extension, {"kernel.cu": KERNEL, "../value.h": "#define ANSWER 42\n"})


def cmake_project(shop, code):
    """The package `demo`, of scikit-build-core. It links torch, has a file for AVX2, and keeps its build tree."""
    files = {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "scikit_build_core.build"\n'
        '[project]\nname = "demo"\nversion = "1.0"\n[tool.scikit-build]\nbuild-dir = "tree"\n',
        "CMakeLists.txt": f"""cmake_minimum_required(VERSION 3.18)
project(demo CXX)
add_library(one SHARED call.cpp fast.cpp)
set_source_files_properties(fast.cpp PROPERTIES COMPILE_OPTIONS -mavx2)
target_link_libraries(one -Wl,--no-as-needed {TORCH}/lib/libc10.so)
install(TARGETS one DESTINATION demo)
""",
        "call.cpp": code,
        "fast.cpp": "",
    }
    for file, text in files.items():
        shop.write(shop.folder / "project" / file, text)
    return shop.folder / "project"


def quick_project(shop, name, code="", version="1.0"):
    """It packs the files of its package as they are, and each build adds a line to the workshop's file `builds`."""
    files = {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
        "backend.py": BACKEND,
        "release.json": json.dumps([name, version]),
        f"{name}/__init__.py": code,
    }
    for file, text in files.items():
        shop.write(shop.folder / name / file, text)
    shop.environment["BUILDS"] = str(shop.folder / "builds")
    return shop.folder / name


def builds(shop):
    return len((shop.folder / "builds").read_text())


def wheel_command(*arguments, folder="wheels"):
    return ["wheel", "-o", folder, "--python", sys.executable, "--no-build-isolation", *arguments]


def add_wheels(shop, *arguments, folder="wheels", env=None):
    return shop.run(*wheel_command(*arguments, folder=folder), env={**OFFLINE, **(env or {})})


def installer(tool, *arguments):
    start = [*PIP, "install"] if tool == "pip" else [*UV, "install", "--python", sys.executable]
    return [*start, "--no-index", "--no-deps", "--no-build-isolation", "--upgrade", "--target", "target", *arguments]


def install(shop, wheels, *arguments, tool="pip", options=("--no-cuda",), env=None):
    """Into the workshop's folder `target`, on a machine with no compiler."""
    bare = {**OFFLINE, "PATH": "/nonexistent", "CUDA_HOME": None, **(env or {})}
    return shop.run("run", "--wheels", wheels, *options, "--", *installer(tool, *arguments), env=bare)


def info(wheel, name):
    with zipfile.ZipFile(wheel) as archive:
        return archive.read(next(path for path in archive.namelist() if path.endswith(f".dist-info/{name}"))).decode()


@contextlib.contextmanager
def web_server(folder, authorization=None, certificate=()):
    """Python's own static server, on loopback. Yields its URL. `certificate` is that file and its key, for HTTPS."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            is_allowed = self.headers["Authorization"] == authorization
            return super().send_head() if is_allowed else self.send_error(401)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
