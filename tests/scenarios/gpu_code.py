"""Finds out which GPU code a library holds, or a command would make, without reading any flag.

The names are nvcc's: `sm_90a` is machine code, `compute_90` is PTX, and `lto_90` is code for link-time optimisation.
"""

import re
import struct
import subprocess
from pathlib import Path

_FAT_BINARY = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # its magic number, its version and the size of its header
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")  # an entry's kind, header size, content size, architecture and flags
_KINDS = {1: "compute", 2: "sm", 8: "lto"}
_SUFFIXES = {0: "", 1: "a", 2: "f"}  # by bits 20 and 21 of the flags


def gpu_code_of_library(library):
    """Reads the headers of its fat binaries, since neither NVIDIA's wheels nor every toolkit has cuobjdump."""
    content, found = Path(library).read_bytes(), set()
    for header in re.finditer(re.escape(_FAT_BINARY), content):
        position = header.end() + 8
        end = position + struct.unpack_from("<Q", content, header.end())[0]
        while position < end:
            kind, header_bytes, content_bytes, number, flags = _ENTRY.unpack_from(content, position)
            found.add(f"{_KINDS[kind]}_{number}{_SUFFIXES[flags >> 20 & 3]}")
            position += header_bytes + content_bytes
    return sorted(found)


def gpu_code_of_command(command, nvcc):
    """Asks `nvcc` what it would put into the fat binary, given the arguments of that command of a dry run."""
    start = next(index for index, word in enumerate(command) if Path(word).name == "nvcc")
    steps = subprocess.run([nvcc, "--dryrun", *command[start + 1 :]], capture_output=True, text=True)
    if steps.returncode != 0:
        return [steps.stderr]
    kinds = {"elf": "sm", "ptx": "compute", "nvvm": "lto"}
    return sorted({f"{kinds[kind]}_{name}" for kind, name in re.findall(r"kind=(\w+),sm=(\w+)", steps.stderr)})
