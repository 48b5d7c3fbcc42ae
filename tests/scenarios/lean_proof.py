"""Shows that lean headers change no code, by compiling a file with them and without.

Usage: lean_proof.py COMMAND TORCH_INCLUDE_FOLDER PLAN..., where COMMAND is opsbuild's, and a PLAN is what a
`--dry-run --json` has printed. The host's code is compared as GCC's assembly at -O0, where a function's text follows
from what its names were resolved to. nvcc puts the GPU's code into that assembly as data, so it is compared too.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from same_code import COUNTED, definitions

# Stands in for the assembler, and leaves its input in place of the object. Like the real one, it refuses a tripwire.
KEEP_ASSEMBLY = """#!/bin/sh
while [ "$1" != -o ]; do shift; done
if grep -m 1 -F .opsbuild_idle_body "$3" >&2; then exit 1; fi
cp "$3" "$2"
"""
# With the last, GCC does not drop a handler because it has already seen that a function never throws. That depends on
# the order in which templates are instantiated.
HOST_FLAGS = ["-O0", "-g0", "-fno-lto", "-ffunction-sections", "-fdata-sections", "-fnon-call-exceptions"]
# In __PRETTY_FUNCTION__, GCC spells a type as the file first did, with or without its default arguments.
SPELT_ARGUMENTS = re.compile(r'(?<= \[with ).*(?=\]"$)', re.MULTILINE)
PROCESS_ID = re.compile(r"tmpxft_[0-9a-f]{8}")  # in nvcc's names


def lean_variables(command, include_folder, source):
    """As compile/lean_step.cpp sets them."""
    return {
        "LD_PRELOAD": str(Path(command).resolve().parents[1] / "share/opsbuild/libopsbuild_front.so"),
        "OPSBUILD_LEAN": str(command),
        "OPSBUILD_LEAN_FOLDERS": str(Path(include_folder).resolve()),
        "OPSBUILD_LEAN_WRONG_GUESS": "wrong_guess",
        "OPSBUILD_LEAN_SOURCE": "" if source.endswith(".cu") else Path(source).name,
    }


def assembly_of(argv, folder, variables):
    """`argv` is a compile with an -o, and maybe an -MF, that name files in the folder where it runs."""
    (folder / "as").write_text(KEEP_ASSEMBLY)
    (folder / "as").chmod(0o755)
    is_cuda = Path(argv[0]).name == "nvcc"
    host = [*HOST_FLAGS, f"-B{folder}/"]
    # nvcc's own -O is for the host too, and comes last.
    words = [word for word in argv if not re.fullmatch(r"-O\d", word)]
    words += [f"-Xcompiler={flag}" for flag in host] if is_cuda else host
    if is_cuda and not any("-frandom-seed" in word for word in words):
        words.append("-frandom-seed=1")  # or nvcc may name an unnamed namespace after its process id
    done = subprocess.run(words, cwd=folder, env={**os.environ, **variables}, capture_output=True, text=True)
    assert done.returncode == 0, "\n".join(line[:400] for line in done.stderr.splitlines() if "error" in line)[:3000]
    return (folder / argv[argv.index("-o") + 1]).read_text(errors="replace")


def without_idle_steps(assembly):
    """At -O0, GCC gives a debugger's columns a `nop` or a jump to the next line, and the preprocessor moves columns."""
    assembly = re.sub(r"\tjmp\t(\.L\d+)\n(?=(?:\.L\w+:\n)*\1:)", "", assembly.replace("\tnop\n", ""))
    targets = set(re.findall(r"(\.L\d+)\b(?!:)", assembly))
    return re.sub(r"^(\.L\d+):\n", lambda label: label[0] if label[1] in targets else "", assembly, flags=re.MULTILINE)


def reachable(assembly):
    """The text of all that the file exports or runs when it loads, and of all that this names in turn."""
    assembly = PROCESS_ID.sub("tmpxft", SPELT_ARGUMENTS.sub("", without_idle_steps(assembly)))
    defined, texts = definitions(assembly), {}
    for name, _, text in defined:
        texts[name] = texts.get(name, "") + text
    # Whether two equal constructors share one body depends on that order too.
    texts.update({name: texts.get(text, text) for name, section, text in defined if section == "alias"})
    started = re.findall(r"\.section\s+\.(?:init_array|fini_array|ctors).*\n\s*\.align.*\n\s*\.quad\s+(\S+)", assembly)
    waiting = [COUNTED.sub("N", name) for name in re.findall(r"\.globl\s+(\S+)", assembly) + started]
    found = {}
    while waiting:
        name = waiting.pop()
        if name in texts and name not in found:
            found[name] = texts[name]
            waiting += re.findall(r"[A-Za-z_][\w.$]*", texts[name])
    return found


def compare(argv, variables):
    """How many functions and variables are reachable, whether GPU code is among them, and the names that differ."""
    with tempfile.TemporaryDirectory() as folder:
        lean, full = (reachable(assembly_of(argv, Path(folder), each)) for each in (variables, {}))
    return len(full), "fatbinData" in full, sorted({name for name, _ in lean.items() ^ full.items()})


def reads_aten(argv):
    """Nothing is left out of any other file. Its kernels are often the slowest to compile."""
    outputs = {place + step for place, word in enumerate(argv) if word in ("-o", "-MF") for step in (0, 1)}
    words = [word for place, word in enumerate(argv) if place not in outputs and word not in ("-c", "-MD", "-MMD")]
    return b"/ATen/" in subprocess.run([*words, "-M"], capture_output=True, check=True).stdout


def prove(command, include_folder, compiles):
    """Prints a line for each file, and returns whether all are the same."""

    def is_same(argv):
        source = argv[argv.index("-c") + 1]
        if not reads_aten(argv):
            print(f"{source}: it reads nothing of ATen", flush=True)
            return True
        count, has_gpu_code, different = compare(argv, lean_variables(command, include_folder, source))
        gpu = " and its GPU code" if has_gpu_code else ""
        print(f"{source}: {count} symbols{gpu}; {len(different)} differ", *different[:8], sep="\n  ", flush=True)
        return count > 0 and not different

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(is_same, compiles)))


def compiles_in(plan):
    return [argv for op in plan["ops"] for argv in op["commands"] if "-c" in argv]


if __name__ == "__main__":
    plans = [json.loads(Path(file).read_text()) for file in sys.argv[3:]]
    sys.exit(not prove(sys.argv[1], sys.argv[2], [argv for plan in plans for argv in compiles_in(plan)]))
