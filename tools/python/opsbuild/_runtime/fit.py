"""Which of an op's records fits a machine, and why the others do not.

The command's prefix/fit.cpp is the same rule, word for word. tests/data/twins/fit.json holds both to it.
"""

from __future__ import annotations

import re
from typing import Mapping, NamedTuple, Sequence

from opsbuild._runtime.records import Problem, Record

_EMBEDDED_GPUS = (53, 62, 72, 87, 101)  # Jetsons, whose code runs on no other GPU
_THOR = (101, 110)  # it was renumbered
_FIRST_GPU_WITH_BF16 = 80
_FIRST_DRIVER = {11: "450 or later", 12: "525 or later", 13: "580 or later"}


class Host(NamedTuple):
    family: str
    cpu_features: Sequence[str]
    glibc: str
    glibcxx: str
    torch: str
    torch_build: str
    torch_cuda: str
    python: str
    driver_cuda: str = ""
    gpus: Sequence[int] = ()  # capabilities: 90 for 9.0
    deepspeed: str = ""
    accelerator: str = ""  # DeepSpeed's; empty where any will do
    abiflags: str = ""
    versions: Mapping[str, Sequence[str]] = {}  # of the libraries that torch loads
    torch_archs: Sequence[str] = ()  # the GPUs that torch itself has code for


class _Arch(NamedTuple):
    number: int
    suffix: str = ""
    ptx: bool = False

    def __str__(self) -> str:
        return f"{self.number // 10}.{self.number % 10}{self.suffix}"

    def cubin_runs_on(self, gpu: int, torch_cuda: str) -> bool:
        if self.suffix == "a":
            return gpu == self.number
        if self.number in _THOR or gpu in _THOR:
            return self.number in _THOR and gpu in _THOR
        runs_others_code = gpu in (72, 87) and version(torch_cuda) >= (13, 2)
        if self.number in _EMBEDDED_GPUS or (gpu in _EMBEDDED_GPUS and not runs_others_code):
            return gpu == self.number
        return gpu // 10 == self.number // 10 and gpu >= self.number

    def ptx_runs_on(self, gpu: int) -> bool:
        return self.ptx and gpu >= self.number


def version(text: str) -> tuple[int, ...]:
    """The three leading numbers of "2.13.0+cu130", with 0 for each that is absent."""
    match = re.match(r"([0-9]+)(?:\.([0-9]+)(?:\.([0-9]+))?)?", text)
    return tuple(int(part or 0) for part in match.groups()) if match else (0, 0, 0)


def before_release(text: str, release: str) -> bool:
    """By Python's rule for packages: "2.10.0a0", "2.10.0rc1" and "2.10.0.dev3" all come before 2.10."""
    if version(text) != version(release):
        return version(text) < version(release)
    return text.lstrip("0123456789.").startswith(("a", "b", "rc", "dev"))


def _prose(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def _archs(texts: Sequence[str]) -> list[_Arch]:
    return [
        _Arch(10 * version(text)[0] + version(text)[1], text.partition("+")[0].lstrip("0123456789."), "+" in text)
        for text in texts
    ]


def runs_on_a_gpu_here(arch: str, host: Host) -> bool:
    return any(_archs([arch])[0].cubin_runs_on(gpu, host.torch_cuda) for gpu in host.gpus)


def _has_cubin(needs: Record, gpu: int, host: Host) -> bool:
    with_cubins = [arch for arch in needs["gpu_archs"] if arch not in needs.get("ptx_only", [])]
    return any(arch.cubin_runs_on(gpu, host.torch_cuda) for arch in _archs(with_cubins))


def usable_gpus(host: Host) -> list[int]:
    """Less any that torch itself has no code for, such as an old display card, as long as it has code for another."""
    archs = _archs(host.torch_archs)
    usable = [
        gpu for gpu in host.gpus if any(a.cubin_runs_on(gpu, host.torch_cuda) or a.ptx_runs_on(gpu) for a in archs)
    ]
    return usable or list(host.gpus)


def can_use_a_gpu(host: Host) -> bool:
    return bool(host.gpus and host.torch_cuda) and version(host.driver_cuda)[0] >= version(host.torch_cuda)[0]


def _deepspeed_misfit(needs: Record, host: Host) -> str:
    if needs.get("deepspeed") and needs["deepspeed"] != host.deepspeed:
        return f"it was built for DeepSpeed {needs['deepspeed']}, but this Python has {host.deepspeed or 'none'}"
    if needs.get("accelerator") and host.accelerator and needs["accelerator"] != host.accelerator:
        built, used = needs["accelerator"], host.accelerator
        return f"it was built for DeepSpeed's {built} accelerator, but the one in use is {used}"
    return ""


def _torch_misfit(needs: Record, host: Host, again: str) -> Problem | None:
    if before_release(host.torch, needs["min_torch"]):
        cause = f"it needs torch {needs['min_torch']} or later, but this is torch {host.torch}"
        return Problem(cause, again, "torch-changed")
    if needs["torch"] and needs["torch"] != host.torch:
        cause = f"it was built for torch {needs['torch']}, but this is torch {host.torch}"
        return Problem(cause, again, "torch-changed")
    if needs["torch"] and needs["torch_build"] != host.torch_build:
        return Problem(f"it was built for another build of torch {needs['torch']}", again, "torch-changed")
    built, used = needs["python"] + needs.get("abiflags", ""), host.python + host.abiflags
    if needs["python"] and built != used:
        return Problem(f"it was built for Python {built}, but this is Python {used}", again, "python-mismatch")
    if needs["cuda"] and version(needs["cuda"])[0] != version(host.torch_cuda)[0]:
        has, kind = (
            (f"CUDA {host.torch_cuda}", "cuda-major-mismatch") if host.torch_cuda else ("no CUDA", "torch-cpu-only")
        )
        return Problem(f"it was built with CUDA {needs['cuda']}, but torch {host.torch} has {has}", again, kind)
    return None


def _system_misfit(needs: Record, host: Host, again: str) -> Problem | None:
    if lacking := [feature for feature in needs["cpu_features"] if feature not in host.cpu_features]:
        return Problem(f"it uses {_prose(lacking)}, which this CPU lacks", again, "cpu-native")
    if host.glibc and version(host.glibc) < version(needs["glibc"]):
        return Problem(
            f"it needs glibc {needs['glibc']}, but this system has {host.glibc}",
            f"{again}, on the oldest system that will run it",
            "glibc-old",
        )
    if host.glibcxx and version(host.glibcxx) < version(needs["glibcxx"]):
        return Problem(
            f"it needs GLIBCXX_{needs['glibcxx']}, but the libstdc++ loaded here ends at {host.glibcxx}",
            f"update libstdc++, or {again}",
            "libstdcxx-old",
        )
    return None


def lacking_version(name: str, library: str, rebuild: str) -> Problem:
    return Problem(
        f"it needs {name}, which the {library} loaded here lacks",
        f"update that library, or build it again on this system with `{rebuild}`",
        "symbol-version",
    )


def _version_misfit(needs: Record, host: Host, rebuild: str) -> Problem | None:
    """A library that is not loaded yet is left to the dynamic loader."""
    for library, names in sorted(needs.get("versions", {}).items()):
        defined = host.versions.get(library)
        for name in names:
            if defined and name not in defined:
                return lacking_version(name, library, rebuild)
    return None


def _gpu_misfit(needs: Record, host: Host, rebuild: str) -> Problem | None:
    if not (needs["cuda"] or needs["gpu_archs"]) or not host.gpus:
        return None
    major, driver_major = version(needs["cuda"])[0], version(host.driver_cuda)[0]
    if driver_major < major:
        return Problem(
            f"it needs a driver for CUDA {major}, but this one supports CUDA {host.driver_cuda}",
            f"update the NVIDIA driver to {_FIRST_DRIVER.get(major, 'a newer one')}, "
            f"or install a torch built with CUDA {driver_major}",
            "driver-too-old",
        )
    archs = _archs(needs["gpu_archs"])
    if not archs:  # it only calls CUDA's libraries
        return None
    usable = usable_gpus(host)
    uncovered = [(i, gpu) for i, gpu in enumerate(host.gpus) if gpu in usable and not _has_cubin(needs, gpu, host)]
    covering = sorted({arch._replace(ptx=False) for arch in archs} | {_Arch(gpu) for _, gpu in uncovered})
    fix = f'add this GPU with `{rebuild} --arch "{";".join(map(str, covering))}"`'
    for index, gpu in uncovered:
        which = f"GPU {index} (compute capability {_Arch(gpu)})"
        if not any(arch.ptx_runs_on(gpu) or arch.cubin_runs_on(gpu, host.torch_cuda) for arch in archs):
            return Problem(
                f"it has no code for {which}; it was built for {_prose(needs['gpu_archs'])}", fix, "arch-not-built"
            )
        if version(host.driver_cuda) < version(needs["cuda"]):
            return Problem(
                f"it has only PTX for {which}, from CUDA {needs['cuda']}, "
                f"and the driver reads PTX up to CUDA {host.driver_cuda}",
                fix,
                "ptx-too-new",
            )
    return None


def _bf16_misfit(needs: Record, host: Host, rebuild: str) -> Problem | None:
    """DeepSpeed's kernels do nothing at all, and say nothing, for a type that they were built without."""
    if not needs.get("without_bf16") or min(usable_gpus(host), default=0) < _FIRST_GPU_WITH_BF16:
        return None
    own = ";".join(str(_Arch(gpu)) for gpu in sorted(set(usable_gpus(host))))
    return Problem(
        "it was built for a GPU below 8.0, so DeepSpeed left out the bf16 code that the GPUs here would use",
        f'add a build with `{rebuild} --arch "{own}"`',
    )


def misfit(needs: Record, host: Host, rebuild: str) -> Problem | None:
    """`rebuild` is the command that builds the op again, for the fix."""
    again = f"build it again with `{rebuild}`"
    if needs["family"] != host.family:
        return Problem(f"it was built for {needs['family']}, but this machine is {host.family}", again, "cpu-family")
    if cause := _deepspeed_misfit(needs, host):
        return Problem(cause, again)
    return (
        _torch_misfit(needs, host, again)
        or _system_misfit(needs, host, again)
        or _version_misfit(needs, host, rebuild)
        or _bf16_misfit(needs, host, rebuild)
        or _gpu_misfit(needs, host, rebuild)
    )


def variant_command(record: Record, rebuild: str) -> str:
    """`rebuild`, with the options that make the record's variant."""
    needs, command = record["needs"], rebuild
    if needs["gpu_archs"]:
        command += f' --arch "{";".join(needs["gpu_archs"])}"'
    if record["cuda_left_out"]:
        command += " --no-cuda"
    if needs["family"] == "x86_64" and "serves" not in record:
        levels = (("avx512f", "-v4"), ("avx2", "-v3"), ("sse4_2", "-v2"))
        command += " --cpu x86-64" + next((level for feature, level in levels if feature in needs["cpu_features"]), "")
    return command


def _old_code(record: Record, rebuild: str) -> Problem:
    command = variant_command(record, rebuild)
    cause = "its build for this machine holds old code, because a later build has found other sources"
    return Problem(cause, f"build that variant again with `{command}`", "stale-code")


def choose_record(records: Sequence[Record], host: Host, rebuild: str) -> tuple[Record | None, Problem | None]:
    """CUDA beats CPU-only, machine code beats PTX, then the newest wins. `records` has the newest first.

    One that is marked as outdated is never chosen.
    A record and a problem together: it has no CUDA code where a GPU could be used, and loads for CPU tensors.
    """

    def rank(record: Record) -> int:
        needs = record["needs"]
        return 1 + all(_has_cubin(needs, gpu, host) for gpu in usable_gpus(host)) if needs["cuda"] else 0

    verdicts = [(record, misfit(record["needs"], host, rebuild)) for record in records]
    problems = [problem for _, problem in verdicts if problem]
    fitting = [record for record, problem in verdicts if not problem]
    best = max((record for record in fitting if not record.get("is_outdated")), key=rank, default=None)
    if best and not (best["cuda_left_out"] and can_use_a_gpu(host)):
        return best, None
    outdated = max((record for record in fitting if record.get("is_outdated")), key=rank, default=None)
    if outdated and (not best or rank(outdated) > 0):
        problems.insert(0, _old_code(outdated, rebuild))
    reasons = list(dict.fromkeys(problem.cause for problem in problems))
    if best:
        reasons.insert(0, "it was built without its CUDA code, so it takes only CPU tensors")
    first = problems[0] if problems else Problem("", f"build it with CUDA: `{rebuild}`")
    return best, first._replace(cause="; in another variant, ".join(reasons))
