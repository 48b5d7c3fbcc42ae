"""What the CUDA kernels' machine code says about their speed, which needs no GPU."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from machine_code import read_kernels

SOURCES = sorted((Path(__file__).parents[2] / "kernels").glob("*/*.cu"))
ROW_KERNEL = re.compile(r"usual_row_kernel<(\w+), (\w+), (\w+)(?:<(\d)>)?.*, (true|false)>")
REDUCING = {"LayerNorm", "RmsNorm", "Softmax", "Quantize"}
VECTORS_OF_THREAD = {"looped": 1, "held2": 2, "held4": 4}


@pytest.fixture(scope="module")
def nvcc_commands(command, tmp_path_factory):
    """The commands that a build would run, by the name of their source."""
    places = ["--python", sys.executable, "--prefix", tmp_path_factory.mktemp("unused")]
    plan = subprocess.run([command, "build", "--dry-run", "--arch", "8.0", *places], capture_output=True, text=True)
    commands = [shlex.split(line) for line in plan.stdout.splitlines() if "-gencode" in line]
    if not commands:
        pytest.skip("needs a CUDA build of torch, and nvcc")
    return {Path(words[words.index("-c") + 1]).name: words for words in commands}


def compile_kernels(words, source, arch, folder):
    options = [word for word in words[: words.index("-c")] if not word.startswith("-gencode")]
    options += [f"-arch={arch}", "-cubin", "-Xptxas=-v", "-o", "kernels.cubin"]
    compiled = subprocess.run([*options, source], cwd=folder, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr
    return read_kernels(folder / "kernels.cubin", compiled.stderr)


def check_usual_case(kernel):
    # An integer division begins by converting its divisor, rounded upwards, or is a subroutine.
    assert not kernel.all_like(r"I2F.*\.RP") and not re.search(r"(div|rem)_[su]\d", " ".join(kernel.subroutines))
    assert kernel.all_like(r"(LDG|STG).*\.128")


def check_optimizer(kernel):
    check_usual_case(kernel)
    assert kernel.registers <= 48
    accesses = [name for name in max(kernel.loops, key=len) if name.startswith(("LDG", "STG"))]
    assert len(accesses) >= 5 and all(".128" in name for name in accesses)


def check_row_kernel(kernel):
    check_usual_case(kernel)
    team, element, work, code_bits, is_plain = ROW_KERNEL.match(kernel.name).groups()
    element_bytes, vectors = 4 if element == "float" else 2, VECTORS_OF_THREAD[team]
    is_for_wide_rows = team == "held4" and work in REDUCING and not (code_bits and element_bytes == 2)
    assert kernel.registers <= (96 if is_for_wide_rows else 64 if (work, element) == ("Rotary", "float") else 48)

    # Eight codes are only 8 or 4 bytes, and a scale or a slope is one number.
    narrow = [name for name in kernel.all_like("LDG|STG") if ".128" not in name]
    assert len(narrow) <= (vectors + 1 if code_bits else work == "Softmax")

    # The arrays of the row's size that it reads and writes, at the least. Weights and tables stay in the cache.
    has_third = work in ("Gated", "ResidualAdd") or (
        work in ("LayerNorm", "RmsNorm", "Softmax") and is_plain == "false"
    )
    bytes_of_column = element_bytes + int(code_bits) / 8 if code_bits else element_bytes * (2 + has_third)
    columns = 8 * vectors * (2 if (work, is_plain) == ("Rotary", "true") else 1)
    assert len(kernel.instructions) <= 6 * columns * bytes_of_column

    if work in REDUCING:
        assert not kernel.loops
        barrier = kernel.instructions.index(kernel.all_like("BAR")[0])
        row_loads = [i for i, name in enumerate(kernel.instructions) if re.match(r"LDG.*\.128\.CONSTANT", name)]
        assert len(row_loads) >= vectors * element_bytes // 2 and max(row_loads) < barrier


def check_attention(kernel):
    check_usual_case(kernel)
    over_keys = max(kernel.loops, key=lambda loop: sum(name.startswith("LDG") for name in loop))
    load = "LDG.E.128" if "float" in kernel.name else "LDG.E.NA.LTC256B.128"
    assert over_keys.count(load) >= 8
    assert not any(name.startswith("BAR") for name in over_keys)
    # A warp asks for all its keys and values before it works on any, so that it waits for the memory only once.
    wide = [name[:3] for name in over_keys if name.startswith((load, "HMMA"))]
    assert wide == sorted(wide, reverse=True)
    assert any(name.startswith("HMMA") for name in over_keys) == ("float" not in kernel.name)


def check_long_softmax(kernel):
    check_usual_case(kernel)
    assert kernel.registers <= 64 and all(".128" in name for name in kernel.all_like("LDG|STG"))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
def test_kernels_keep_their_limits(nvcc_commands, source, arch, tmp_path):
    """docs/kernels.md lists the limits."""
    kernels = compile_kernels(nvcc_commands[source.name], source, arch, tmp_path)
    checks = {
        "usual_row_kernel": check_row_kernel,
        r"chunk_kernel<\d": check_optimizer,
        "span_kernel": check_attention,
        r"long_softmax_kernel<\w+, true": check_long_softmax,
    }
    checked = 0
    for kernel in kernels:
        print(kernel.name)
        assert kernel.stack_bytes == 0
        if arch == "sm_90" and kernel.name.startswith(("span_kernel", "merge_kernel")):
            # These may start before the previous kernel has ended, and ACQBULK waits for that. Only the second may read
            # one thing earlier, a sequence's length.
            assert kernel.all_like("ACQBULK|LDG|STG").index("ACQBULK") <= kernel.name.startswith("merge_kernel")
        for check in (check for pattern, check in checks.items() if re.match(pattern, kernel.name)):
            check(kernel)
            checked += 1
    assert checked >= 3 or (source.stem == "copy_cuda" and kernels[0].all_like(r"STG.*\.128"))
