"""The facts about this process and machine that decide whether a build fits."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import subprocess
import sys
import warnings
from typing import Iterable

from opsbuild._runtime import driver_probe, elf
from opsbuild._runtime.environment import probe_timeout_s
from opsbuild._runtime.fit import Host, version
from opsbuild._runtime.native import mapped_files
from opsbuild._runtime.packages import describe_torch

# Each family of features: glibc's index of its CPUID leaf, the register, and the bit.
_CPUID_BITS = {
    "ssse3": (0, 2, 9),
    "sse4": (0, 2, 20),
    "avx": (0, 2, 28),
    "fma": (0, 2, 12),
    "f16c": (0, 2, 29),
    "avx2": (1, 1, 5),
    "bmi": (1, 1, 8),
    "avx512": (1, 1, 16),
}


def cpu_features() -> list[str]:
    """Under an emulator /proc/cpuinfo describes the host, so CPUID has the last word where glibc shows it (2.33 on)."""
    with open("/proc/cpuinfo") as info:
        line = next((line for line in info if line.startswith(("flags", "Features"))), "")
    features = line.partition(":")[2].split()
    get_leaf = getattr(ctypes.CDLL(None), "__x86_get_cpuid_feature_leaf", None)
    if get_leaf is None:
        return features
    get_leaf.restype = ctypes.POINTER(ctypes.c_uint32)
    denied = tuple(name for name, (leaf, reg, bit) in _CPUID_BITS.items() if not get_leaf(leaf)[reg] >> bit & 1)
    return [feature for feature in features if not feature.startswith(denied)]


def _has_torch() -> bool:
    """Whether it has been imported. A job that uses only Triton may do so later, or never."""
    return hasattr(sys.modules.get("torch"), "version")


@functools.lru_cache(maxsize=None)
def _loaded_files(_with_torch: bool) -> dict[str, str]:
    """By name. One that an upgrade has replaced under this process is no longer there to read, and is left out."""
    return {os.path.basename(path): path for path in mapped_files() if not path.endswith(" (deleted)")}


@functools.lru_cache(maxsize=None)
def _versions_in(soname: str, with_torch: bool) -> list[str]:
    """Empty for a library that is not loaded."""
    files = (
        path for name, path in _loaded_files(with_torch).items() if name == soname or name.startswith(soname + ".")
    )
    with contextlib.suppress(OSError, StopIteration):
        return elf.defined_versions(next(path for path in files if elf.soname(path) == soname))
    return []


@functools.lru_cache(maxsize=None)
def _without_gpus(with_torch: bool) -> Host:
    torch = vars(sys.modules["torch"].version) if with_torch else {}
    installed = {} if with_torch else describe_torch()
    torch_build = ""
    with contextlib.suppress(OSError, KeyError):
        library = _loaded_files(True)["libtorch_cpu.so"] if with_torch else f"{installed['root']}/lib/libtorch_cpu.so"
        torch_build = elf.build_id(library)
    versions = _versions_in("libstdc++.so.6", with_torch)
    glibcxx = (name.partition("_")[2] for name in versions if name.startswith("GLIBCXX_3"))
    return Host(
        family=os.uname().machine,
        cpu_features=cpu_features(),
        glibc=(os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2],
        glibcxx=max(glibcxx, key=version, default=""),
        torch=str(torch.get("__version__") or installed["version"]),
        torch_build=torch_build,
        torch_cuda=torch.get("cuda") or installed.get("cuda", ""),
        python=f"{sys.version_info[0]}.{sys.version_info[1]}",
        abiflags=sys.abiflags,
    )


def _torch_archs() -> list[str]:
    flags = (getattr(sys.modules["torch"]._C, "_cuda_getArchFlags", str)() or "") if _has_torch() else ""
    found = re.findall(r"(sm|compute)_([0-9]+)([0-9][af]?)", flags)
    return [f"{major}.{minor}{'+PTX' if kind == 'compute' else ''}" for kind, major, minor in found]


def _interpreter() -> str:
    """In a frozen or embedding program, `sys.executable` is that program, which must not be started again."""
    own = "" if getattr(sys, "frozen", False) else sys.executable or ""
    installed = f"{sys.base_prefix}/bin/python{sys.version_info[0]}.{sys.version_info[1]}"
    candidates = (
        path for path in (own, installed) if re.fullmatch(r"(python|pypy)[0-9.]*[dt]*", os.path.basename(path))
    )
    return next((path for path in candidates if os.access(path, os.X_OK)), "")


@functools.lru_cache(maxsize=None)
def _driver_and_gpus() -> tuple[str, list[int]]:
    """Asked of a child: starting the driver here would break every later fork, and a sick driver hangs."""
    if getattr(sys.modules.get("torch.cuda"), "_initialized", False):  # then it has been started, and answers at once
        with contextlib.suppress(OSError):
            return driver_probe.ask_driver()
    script, python = os.path.join(os.path.dirname(__file__), "driver_probe.py"), _interpreter()
    if not python or not os.path.isfile(script):
        warnings.warn(
            "opsbuild has not checked that its ops have code for this machine's GPUs, because this program has no "
            "Python interpreter to ask the driver with\nhint: run `opsbuild report --strict` on this machine",
            stacklevel=1,
        )
        return "", []
    try:
        command = [python, "-I", "-S", script]
        output = subprocess.run(command, capture_output=True, timeout=probe_timeout_s(), check=False).stdout
    except (OSError, subprocess.SubprocessError):
        return "", []
    match = re.search(rb"^opsbuild-result: ([0-9.]+)([0-9 ]*)$", output, re.MULTILINE)
    return (match[1].decode(), [int(gpu) for gpu in match[2].split()]) if match else ("", [])


def probe_host(*, gpus_matter: bool, libraries: Iterable[str] = ()) -> Host:
    """`libraries` are those whose symbol versions matter."""
    with_torch = _has_torch()
    host = _without_gpus(with_torch)._replace(versions={name: _versions_in(name, with_torch) for name in libraries})
    if not gpus_matter or not host.torch_cuda or os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return host
    driver_cuda, gpus = _driver_and_gpus()
    return host._replace(driver_cuda=driver_cuda, gpus=gpus, torch_archs=_torch_archs() if gpus else ())
