"""One library as a tool's ninja file would build it: its key, and whether an entry of that key still answers it.

The key has the flags and the content of the files that the commands name. It leaves out what differs between machines:
the folders, the compiler and the GPUs. The objections cover those. For the folders, the searches that the command has
noted are repeated in today's, as for torch's calls.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import os
from typing import Iterator, NamedTuple

from opsbuild._jit.call import compiler_now, kind_of_compiler, nvcc_variables, search_order
from opsbuild._runtime import elf, fit, records
from opsbuild._runtime.hidden import Revealer, hidden_folders, hidden_path
from opsbuild._runtime.host import probe_host
from opsbuild._runtime.records import Problem, Record
from opsbuild._serving import lookups
from opsbuild._serving.invocation import FILES, GPU_ARCHS, SEARCH_FOLDERS, Invocation
from opsbuild._tools.entries import Entry
from opsbuild._tools.ninja_file import Step, read_steps

# The command's lookups.json, less the searches that repeat others, with the keys that `NinjaBuild.inputs` adds.
_INPUTS_FILE = "inputs.json"
_TOOLKIT_FOLDERS = ("include", "include/cccl", "lib64", "lib64/stubs")
_NOT_IN_KEY = ("depfile", "output", "threads", "host_compiler", *GPU_ARCHS)


class _ReadStep(NamedTuple):
    digest: str  # of what it makes
    step: Step
    program: str
    flags: Invocation  # with absolute paths
    folders: list[str]
    files: list[str]

    @property
    def is_compile(self) -> bool:
        return bool(self.flags.options("compile_only", "device_compile"))


def _identity(file: str) -> str:
    if file.endswith(".so") or ".so." in os.path.basename(file):
        return elf.soname(file) or file  # that is all which a library holds of another
    with open(file, "rb") as stream:
        return f"{os.path.basename(file)} {hashlib.sha256(stream.read()).hexdigest()}"


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _distinct(searches: list[Record], starts: list[list[str]]) -> list[Record]:
    """Hundreds of files may ask for one <header>. Those with the same folders to search need only one such search."""
    by_asker: dict[str, list[int]] = {}
    for number, search in enumerate(searches):
        by_asker.setdefault(search["asker"], []).append(number)
    kept: set[int] = set()
    for askers in starts:
        reached, asked = set(askers), set()
        for asker in askers:
            for number in by_asker.get(asker, []):
                search = searches[number]
                start = asker if search["is_next"] or search["is_quoted"] else None
                question = (start, *search["names"], search["is_optional"], search["found"])
                if question not in asked:
                    asked.add(question)
                    kept.add(number)
                if search["found"] and search["found"] not in reached:
                    reached.add(search["found"])
                    askers.append(search["found"])
    return [searches[number] for number in sorted(kept)]


class NinjaBuild:
    """`folder` is where ninja would run. Raises Declined, or OSError if a source cannot be read."""

    def __init__(self, text: str, folder: str, cuda_home: str) -> None:
        self.folder = folder
        self._toolkit = [os.path.normpath(f"{cuda_home}/{name}") for name in _TOOLKIT_FOLDERS]
        read: dict[str, _ReadStep] = {}
        for step in read_steps(text):
            read[step.output] = self._read(step, read)
        self.compiles = [each.step for each in read.values() if each.is_compile]
        self.later_steps = [each.step for each in read.values() if not each.is_compile]
        self.key = list(read.values())[-1].digest
        self.target = os.path.join(folder, list(read)[-1])
        self.programs = {each.program for each in read.values()}
        # tvm-ffi sorts the sources by their paths, so their order is another one once they have moved.
        self._steps = sorted(read.values(), key=lambda each: each.digest)
        self._compiles = [each for each in self._steps if each.is_compile]

    def _read(self, step: Step, earlier: dict[str, _ReadStep]) -> _ReadStep:
        lead = list(itertools.takewhile(lambda word: word[:1] not in "-@" and word not in step.inputs, step.words))
        program = lead[-1] if lead else ""  # launchers come before it
        is_nvcc = "nvcc" in os.path.basename(program) or "cuda" in step.rule
        words = step.words[len(lead) :] + (nvcc_variables().words if is_nvcc else [])
        flags = Invocation("nvcc" if is_nvcc else "cc", words)
        parts: list[object] = []
        objects, folders, files = [], [], []
        for option in flags.options():
            path = os.path.normpath(os.path.join(self.folder, option.value))
            if option.value in earlier:
                objects.append(earlier[option.value].digest)
            elif option.role in _NOT_IN_KEY or option.value == step.output:
                continue
            elif option.role == "system_folder" and path == self._toolkit[0]:
                continue  # FlashInfer names it unless it is /usr/include
            elif option.role in SEARCH_FOLDERS:
                parts.append([option.dialect, option.role])
                folders.append(path)
            elif option.value in step.inputs or (option.role in FILES and os.path.isfile(path)):
                parts.append([option.lead, _identity(path)])
                files.append(path)
            else:
                parts.append(option.words)
        digest = _digest(step.rule, parts, sorted(objects))
        return _ReadStep(digest, step, program, flags.with_absolute_paths(self.folder), folders, files)

    @property
    def sources(self) -> list[str]:
        return [os.path.join(self.folder, source) for step in self.compiles for source in step.inputs]

    def _paths(self) -> tuple[list[str], list[str]]:
        """Builds of one key name as many folders and files, and those in the same position stand for each other."""
        return [f for each in self._steps for f in each.folders], [f for each in self._steps for f in each.files]

    def _places(self) -> str:
        """It stays the same when a header is edited. One job may need builds that have one key and other places."""
        folders, files = self._paths()
        return _digest([folder for folder in folders if folder not in self._toolkit], files)[:16]

    def _in_variables(self, *names: str) -> list[str]:
        return lookups.folders_in_variables(self.folder, *names)

    def _compilers(self) -> list[str]:
        """The kind for each compile; empty for nvcc, and for one that this machine lacks."""
        found = {each.program: compiler_now(each.program) for each in self._compiles if each.flags.dialect == "cc"}
        return [kind_of_compiler(found[e.program])[0] if found.get(e.program) else "" for e in self._compiles]

    def inputs(self, commands_lookups: bytes) -> tuple[dict[str, bytes], dict[str, str]]:
        """The files and the notes that `objection` needs. The paths are hidden, as the command's are."""
        noted = records.parse_stored(commands_lookups)
        folders, files = self._paths()
        noted.update(
            own=_distinct(noted["own"], [list(map(hidden_folders, askers)) for _, askers in self._searches()]),
            named_folders=list(map(hidden_path, folders)),
            named_files=list(map(hidden_folders, files)),
            variable_folders=list(map(hidden_path, self._in_variables("CPATH", "CPLUS_INCLUDE_PATH"))),
            compilers=self._compilers(),
            gpu_archs=[sorted(each.flags.gpu_archs()) for each in self._compiles],
        )
        contents = sorted((os.path.basename(file), checksum) for file, checksum in noted["checksums"].items())
        notes = {"places": self._places(), "contents": _digest(contents)[:16]}
        notes["variant"] = _digest(notes["places"], self._compilers())[:16]
        return {_INPUTS_FILE: json.dumps(noted, separators=(",", ":")).encode()}, notes

    def _may_be_anothers(self, entry: Entry) -> bool:
        """Whether only the content of the headers can tell that this call is the entry's, and not a similar one."""
        ours, others = entry.notes, (record["notes"] for record in entry.others_of_its_key())
        return ours["places"] != self._places() and any(
            other["places"] != ours["places"] and other["contents"] != ours["contents"] for other in others
        )

    def objection(self, entry: Entry, again: str, is_recording: bool) -> Problem | None:
        try:
            noted = json.loads(entry.read(_INPUTS_FILE))
            if cause := self._other_compiler(noted["compilers"]):
                return Problem(cause, again)
            if cause := self._other_archs(noted["gpu_archs"], is_recording):
                return Problem(cause, f"{again}, and name this GPU with --arch", "arch-not-built")
            cause = self._other_files({**noted, "needs_every_file": self._may_be_anothers(entry)})
        except OSError as error:
            cause = f"{error.filename} cannot be read"
        fix = "put the headers back" if cause.endswith(lookups.NOT_HERE) else again
        return Problem(cause, fix, "stale-code") if cause else None

    def _other_compiler(self, built: list[str]) -> str:
        for then, now in zip(built, self._compilers()):
            if then and now and then != now:
                return f"it was built with {then}, and {now} would be used here; CXX chooses the compiler"
        return ""

    def _other_archs(self, built: list[list[str]], is_recording: bool) -> str:
        """An `a` or `f` switches code on, so it must be the same. An architecture that no GPU here runs may lack."""
        for then, each in zip(built, self._compiles):
            for arch in sorted(each.flags.gpu_archs().difference(then)):
                host = probe_host(gpus_matter=True)
                its_gpu = host._replace(gpus=[int(arch.rstrip("af").replace(".", ""))])
                older_runs = arch[-1].isdigit() and any(
                    other[-1].isdigit() and fit.runs_on_a_gpu_here(other, its_gpu) for other in then
                )
                is_unused = host.gpus and not fit.runs_on_a_gpu_here(arch, host)
                if is_recording or not (older_runs or is_unused):
                    return (
                        f"it would now be compiled for GPU architecture {arch}, and it was built for {', '.join(then)}"
                    )
        return ""

    def _other_files(self, noted: Record) -> str:
        folders, files = self._paths()
        new_places = {os.path.dirname(then): os.path.dirname(now) for then, now in zip(noted["named_files"], files)}
        new_places.update(zip(noted["named_files"], files))
        new_places.update(zip(noted["named_folders"], folders))
        for then, now in zip(noted["named_folders"], folders):
            if new_places[then] != now and then in noted["late_folders"] + noted["quoted_folders"]:
                return f"its build had one folder in place of both {now} and {new_places[then]}"
        reveal = Revealer()

        def moved(path: str) -> str:
            if not path.startswith("/"):
                return path
            head = path
            while head not in new_places and head.strip("/"):
                head = os.path.dirname(head)
            return reveal.path(new_places.get(head, head) + path[len(head) :])

        names_then = dict(zip(files, noted["named_files"]))
        in_variables = self._in_variables("CPATH", "CPLUS_INCLUDE_PATH")
        lost = [folder for folder in noted["variable_folders"] if moved(folder) not in in_variables]
        library_dirs = [folder for each in self._steps for folder in each.flags.values("library_folder")]
        library_dirs = [f for f in library_dirs + self._in_variables("LIBRARY_PATH") if f not in self._toolkit]
        for include_dirs, askers in self._searches():
            sources = {names_then.get(file, ""): file for file in askers}
            places = lookups.Places(sources, [*include_dirs, *in_variables], library_dirs, moved, lost)
            if difference := lookups.Search(noted, places).first_difference():
                return difference
        return ""

    def _searches(self) -> Iterator[tuple[tuple[str, ...], list[str]]]:
        """Each list of folders, with the files whose headers are searched there. "" is the command line."""
        by_order: dict[tuple[str, ...], list[str]] = {}
        for each in self._compiles:
            by_order.setdefault(tuple(search_order([], each.flags)), []).extend(each.files)
        by_order.setdefault(tuple(search_order([], *(each.flags for each in self._compiles))), []).append("")
        for order, askers in by_order.items():
            yield tuple(f for f in order if f not in self._toolkit and not lookups.is_toolchains(f)), askers
