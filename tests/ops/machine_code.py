"""Reads the machine code of the CUDA kernels in a cubin, with NVIDIA's nvdisasm."""

import importlib.metadata
import re
import subprocess
from typing import NamedTuple

FRAME = re.compile(
    r"properties for (\S+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores, .*\s+.*Used (\d+) registers"
)
# A label, or an instruction's predicate, name and operands.
LINE = re.compile(r"^(?:(\S+):$|\s+/\*[0-9a-f]{4,}\*/\s+(?:@!?\w+ )?(\S+?)(?: (.*?))? ?;)", re.M)


class Kernel(NamedTuple):
    name: str
    registers: int
    stack_bytes: int
    instructions: list  # their names, such as "LDG.E.128"; without the subroutines that take rare cases of a division
    loops: list  # the instructions of each loop
    subroutines: list  # the names of those that it calls

    def all_like(self, pattern):
        return [name for name in self.instructions if re.match(pattern, name)]


def _disassembler():
    (path,) = (file for file in importlib.metadata.files("nvidia-cuda-nvdisasm") if file.name == "nvdisasm")
    return path.locate()


def _read_function(text):
    instructions, labels, loops = [], {}, []
    for label, name, operands in LINE.findall(text.partition("\n$")[0]):
        if label:
            labels[label] = len(instructions)
        elif name != "NOP":
            instructions.append(name)
            target = re.search(r"\((\S+)\)", operands) if name.startswith("BRA") else None
            # The code ends with a branch to itself, which never runs.
            if target and labels.get(target[1], len(instructions)) < len(instructions) - 1:
                loops.append(instructions[labels[target[1]] :])
    return instructions, loops, re.findall(r"^\$(\S+):$", text, re.M)


def read_kernels(cubin, compiler_output):
    """`compiler_output` is what nvcc printed with -Xptxas=-v."""
    listing = subprocess.run([_disassembler(), "-c", cubin], capture_output=True, text=True, check=True).stdout
    sections = re.split(r"^\.text\.(\S+):$", listing, flags=re.M)
    symbols, texts = sections[1::2], sections[2::2]
    names = subprocess.run(["c++filt", *symbols], capture_output=True, text=True, check=True).stdout.splitlines()
    usage = {
        symbol: (int(used), int(stack) + int(spill)) for symbol, stack, spill, used in FRAME.findall(compiler_output)
    }
    short = (re.sub(r"^void |opsbuild::|gpu::|::Team", "", name).rpartition(">(")[0] + ">" for name in names)
    return [Kernel(name, *usage[symbol], *_read_function(text)) for name, symbol, text in zip(short, symbols, texts)]
