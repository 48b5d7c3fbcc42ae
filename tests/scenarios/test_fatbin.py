"""The reader of fat binaries lists what cuobjdump lists. Triton, which a CUDA build of torch installs, has that."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from workshop import KERNEL, TORCH

CUOBJDUMP = TORCH.parent / "triton/backends/nvidia/bin/cuobjdump"
FORMS = {"elf": "sm", "ptx": "compute", "nvvm": "lto"}


def output_of(*argv, **options):
    return subprocess.run(argv, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


def by_our_reader(file):
    """For each container, its role and then its images."""
    program = os.environ.get("OPSBUILD_LIST_FATBINS") or Path(__file__).parents[2] / "build/tests/list_fatbins"
    return [line.split() for line in output_of(program, file).splitlines()]


def compare(file):
    """Returns the number of images, or None if cuobjdump gives up, as that of CUDA 13.1 does on libcufile."""
    ours = [image for _, *images in by_our_reader(file) for image in images]
    listing = subprocess.run([CUOBJDUMP, "-all", file], text=True, capture_output=True, errors="replace")
    if "Invalid ELF" in listing.stderr:
        return None
    theirs = re.findall(r"^Fatbin (elf|ptx|nvvm) code:\n=+\narch = sm_(\w+)", listing.stdout, re.MULTILINE)
    assert sorted(ours) == sorted(f"{FORMS[kind]}_{name}" for kind, name in theirs), file
    return len(ours)


def test_it_agrees_with_cuobjdump_on_each_form_of_code(tmp_path, machine):
    def nvcc(*arguments):
        output_of(machine["cuda"]["nvcc"], "-Xcompiler=-fPIC", *arguments, cwd=tmp_path)

    (tmp_path / "a.cu").write_text(KERNEL)
    (tmp_path / "b.cu").write_text("__global__ void other() {}")
    codes = ["compute_80,code=[sm_86,compute_80]", "compute_90a,code=sm_90a", "compute_100f,code=sm_103"]
    nvcc("-c", "a.cu", "-Xfatbin=-compress-all", *(f"-gencode=arch={code}" for code in codes))
    nvcc("-c", "b.cu", "-rdc=true", "--no-compress", "-gencode=arch=compute_80,code=[sm_80,lto_80]")
    nvcc("-dlink", "b.o", "-arch=sm_80", "--cudadevrt=none", "-o", "linked.o")
    assert [compare(tmp_path / name) for name in ("a.o", "b.o", "linked.o")] == [4, 2, 1]
    for linker in ("bfd", "gold"):
        output_of("c++", "-shared", "-s", f"-fuse-ld={linker}", "a.o", "b.o", "linked.o", "-o", "all.so", cwd=tmp_path)
        assert compare(tmp_path / "all.so") == 7
        assert {role: sorted(images) for role, *images in by_our_reader(tmp_path / "all.so")} == {
            "whole": ["compute_80", "sm_103f", "sm_86", "sm_90a"],
            "relocatable": ["lto_80", "sm_80"],
            "linked": ["sm_80"],
        }
    assert compare(TORCH / "lib/libc10.so") == 0


@pytest.mark.slow
def test_it_agrees_with_cuobjdump_on_torchs_and_nvidias_libraries():
    libraries = [*TORCH.glob("lib/*.so*"), *TORCH.parent.glob("nvidia/**/*.so*")]
    counts = [compare(library) for library in libraries if library.open("rb").read(4) == b"\x7fELF"]
    compared = [count for count in counts if count is not None]
    assert sum(compared) > 1000 and len(compared) > 0.9 * len(counts)
    print(f"{sum(compared)} images in {len(compared)} of {len(counts)} libraries; {sum(map(bool, counts))} have any")
