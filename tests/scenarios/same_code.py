"""Compares the code of sources that were compiled apart with that of one file which includes them all.

Both are GCC's assembly at -O0, with a section for each function and variable. Without optimisation a function's text
follows from what its names were resolved to, and from nothing else in the file.
"""

import re
from collections import Counter

FLAGS = ["-O0", "-S", "-w", "-ffunction-sections", "-fdata-sections"]
# They run every initialiser of their file, so the joined file has one that does the work of all.
STARTUP = re.compile(r"_Z41__static_initialization_and_destruction_0|_GLOBAL__sub_I_")
# A header of these libraries may give each file its own copy of a constant.
LIBRARYS_CONSTANT = re.compile(r"_ZZ?(St|NK?(3c10|2at|5torch|8pybind11|6caffe2|3fmt|St|9__gnu_cxx|9__pstl))")
NOT_CODE = (".cfi_", ".file", ".loc", ".ident", ".align", ".p2align", ".size", ".type", ".weak", ".globl", ".hidden")
# GCC numbers these through a whole file.
COUNTED = re.compile(r"(?<=\._anon_)\d+|(?<=__tcf_)\d+|(?<=\._omp_fn\.)\d+|(?<=C\.)\d+\.\d+")


def _blocks(assembly):
    """The section and the lines of each label that is no jump's target."""
    blocks, lines, section = {}, [], ".text"
    for line in map(str.strip, assembly.splitlines()):
        if line.startswith(".section") or line in (".text", ".data", ".bss"):
            section = line.removeprefix(".section").strip().partition(",")[0]
        elif line.startswith((".set", ".comm", ".local", ".weakref")):
            kind, name, *rest = re.split(r"[\s,]+", line)
            if rest:
                blocks[name] = (".bss" if kind == ".comm" else "alias", rest)
        elif re.fullmatch(r"([^.\s\d][^\s]*|\.LC\d+):", line):
            lines = []
            blocks[line[:-1]] = (section, lines)
        elif line and not line.startswith(("#", *NOT_CODE)) and not section.startswith((".init_array", ".note")):
            lines.append(line)
    return blocks


def definitions(assembly):
    """Each symbol's section and text, with constants written out and labels numbered from 0."""
    blocks = _blocks(assembly)

    def constant(name):
        section, lines = blocks[name]
        return constant(lines[0].partition("+")[0]) if section == "alias" else "{" + ";".join(lines) + "}"

    def text_of(lines):
        labels = {}
        text = re.sub(
            r"\.L(?!C\d)[A-Z]*[\d-]+", lambda m: f".L{labels.setdefault(m[0], len(labels))}", "\n".join(lines)
        )
        return COUNTED.sub("N", re.sub(r"\.LC\d+", lambda m: constant(m[0]), text))

    return [
        (COUNTED.sub("N", name), section, text_of(lines))
        for name, (section, lines) in blocks.items()
        if not name.startswith(".LC")
    ]


def _startup(defined):
    """What the initialisers name: the functions that they call, their variables and their constants."""
    texts = (text for name, _, text in defined if STARTUP.match(name))
    named = {word for text in texts for word in re.findall(r"\{.*\}|\b_Z[\w.]+", text)}
    return {word for word in named if not STARTUP.match(word)}


def differences(apart, joined):
    """The symbols whose code differs. `apart` has the assembly of each source."""
    each, together = [definitions(assembly) for assembly in apart], definitions(joined)
    theirs = {(name, text) for defined in each for name, _, text in defined if not STARTUP.match(name)}
    ours = {(name, text) for name, _, text in together if not STARTUP.match(name)}
    found = {name for name, _ in theirs ^ ours}
    # Apart, each file has its own copy of a header's static variable.
    shared = {name for assembly in apart for name in re.findall(r"\.(?:weak|globl)\s+(\S+)", assembly)}
    variables = Counter(
        name
        for defined in each
        for name, section, _ in defined
        if section.startswith((".bss", ".data", ".tbss", ".tdata")) and not section.startswith(".data.rel.ro")
    )
    found |= {n for n, count in variables.items() if count > 1 and n not in shared and not LIBRARYS_CONSTANT.match(n)}
    return sorted(found | (set().union(*map(_startup, each)) ^ _startup(together)))
