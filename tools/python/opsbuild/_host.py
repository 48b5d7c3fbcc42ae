"""The facts about this process and machine that decide whether a build fits. torch must have been imported."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import struct
import subprocess
import sys

from opsbuild._environment import probe_timeout_s
from opsbuild._fit import Host, version
from opsbuild._native import mapped_files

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


def _build_id(library: str) -> str:
    note_segment, build_id_note = 4, 3
    with open(library, "rb") as file:
        table_at, count = struct.unpack("<32xQ16xH", file.read(58))
        file.seek(table_at)
        for kind, offset, size, alignment in struct.iter_unpack("<I4xQ16xQ8xQ", file.read(56 * count)):
            if kind != note_segment:
                continue
            file.seek(offset)
            notes, at, padding = file.read(size), 0, 7 if alignment == 8 else 3
            while at + 12 <= len(notes):
                name_size, value_size, note = struct.unpack_from("<III", notes, at)
                value_at = (at + 12 + name_size + padding) & ~padding
                if note == build_id_note and notes[at + 12 : at + 15] == b"GNU":
                    return notes[value_at : value_at + value_size].hex()
                at = (value_at + value_size + padding) & ~padding
    return ""


def _glibcxx(library: str) -> str:
    with open(library, "rb") as file:
        found = re.findall(rb"GLIBCXX_([0-9.]+)\0", file.read())
    return max((number.decode() for number in found), key=version, default="")


@functools.lru_cache(maxsize=None)
def _without_gpus() -> Host:
    torch_version = sys.modules["torch"].version
    facts = {"libtorch_cpu.so": "", "libstdc++.so": ""}
    for path in mapped_files():
        # A file that an upgrade has replaced under this process is no longer there to read.
        with contextlib.suppress(OSError):
            if os.path.basename(path) == "libtorch_cpu.so":
                facts["libtorch_cpu.so"] = _build_id(path)
            elif os.path.basename(path).startswith("libstdc++.so"):
                facts["libstdc++.so"] = _glibcxx(path)
    return Host(
        family=os.uname().machine,
        cpu_features=cpu_features(),
        glibc=(os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2],
        glibcxx=facts["libstdc++.so"],
        torch=str(torch_version.__version__),
        torch_build=facts["libtorch_cpu.so"],
        torch_cuda=torch_version.cuda or "",
        python=f"{sys.version_info[0]}.{sys.version_info[1]}",
    )


@functools.lru_cache(maxsize=None)
def _driver_and_gpus() -> tuple[str, list[int]]:
    """Asked of a child: starting the driver here would break every later fork, and a sick driver hangs."""
    script = os.path.join(os.path.dirname(__file__), "_probes", "driver.py")
    try:
        command = [sys.executable, "-I", "-S", script]
        output = subprocess.run(command, capture_output=True, timeout=probe_timeout_s(), check=False).stdout
    except (OSError, subprocess.SubprocessError):
        return "", []
    match = re.search(rb"^opsbuild-result: ([0-9.]+)([0-9 ]*)$", output, re.MULTILINE)
    return (match[1].decode(), [int(gpu) for gpu in match[2].split()]) if match else ("", [])


def probe_host(*, gpus_matter: bool) -> Host:
    host = _without_gpus()
    if not gpus_matter or not host.torch_cuda:
        return host
    driver_cuda, gpus = _driver_and_gpus()
    return host._replace(driver_cuda=driver_cuda, gpus=gpus)
