"""Tells a build that there is a GPU for each architecture of `--arch`, or with `--no-cuda` that there is none.

torch's own code is told the truth, since it would go on to use the GPU, also for work on the CPU.
"""

from __future__ import annotations

import functools
import os
import sys
from typing import Any, Callable, ClassVar

from opsbuild._serving import session
from opsbuild._serving.invocation import GPU_ARCHS, Invocation
from opsbuild._serving.protocol import Told

_FIX = "if the code depends on it, build where the real GPU is visible, or tell the project the true number"


def _told_to_others(truth: Callable[..., Any], pretended: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(truth)
    def answer(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        is_torch = caller.partition(".")[0] in ("torch", "opsbuild") and caller != "torch.utils.cpp_extension"
        return (truth if is_torch else pretended)(*args, **kwargs)

    return answer


def _warn_of_made_up(run: session.Session, name: str, answer: str, what: str = "warning") -> None:
    cause = f"the command has asked for `{name}` of the GPU that --arch only pretends, and has got {answer}"
    run.note(what, problem=Told(cause, _FIX))


class _Properties:
    """Only the compute capability and the warp size follow from an architecture. All else is made up, or refused."""

    _MADE_UP: ClassVar = {"total_memory": 16 << 30, "multi_processor_count": 64}
    warp_size = 32

    def __init__(self, run: session.Session, capability: int) -> None:
        self._run = run
        self.major, self.minor = divmod(capability, 10)

    def __repr__(self) -> str:
        return f"<Pretended GPU {self.major}.{self.minor}>"

    @property
    def name(self) -> str:
        _warn_of_made_up(self._run, "name", "a made-up one")
        return repr(self).strip("<>")

    def __getattr__(self, name: str) -> int:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._MADE_UP:
            _warn_of_made_up(self._run, name, "no answer")  # it may go on with a default of its own
            raise AttributeError(f"`opsbuild run --arch` only pretends a GPU, and does not know its `{name}`; {_FIX}")
        _warn_of_made_up(self._run, name, f"the made-up number {self._MADE_UP[name]}", "made_up")
        return int(self._MADE_UP[name])


def _answers(torch: Any, run: session.Session) -> dict[str, Callable[..., Any]]:
    gpus = run.facts.pretended_gpus

    def properties(device: Any = None) -> Any:
        index = device if isinstance(device, int) else torch.device(device or "cuda").index
        return _Properties(run, gpus[max(index or 0, 0)])

    def count() -> int:
        if gpus:
            _warn_of_made_up(run, "device_count", f"{len(gpus)}, the number of architectures")
        return len(gpus)

    def refuse() -> None:
        raise RuntimeError(
            "this machine has no GPU: `opsbuild run --arch` only pretends one, so that CUDA code gets built; "
            "run the work itself on a machine that has one, without `opsbuild run`"
        )

    answers: dict[str, Callable[..., Any]] = {
        "is_available": lambda: bool(gpus),
        "device_count": count,
    }
    if gpus:
        torch.cuda._lazy_init = refuse
        answers.update(
            current_device=lambda: 0,
            set_device=lambda device: None,
            get_device_properties=properties,
            get_device_capability=lambda device=None: (properties(device).major, properties(device).minor),
            get_device_name=lambda device=None: properties(device).name,
            is_bf16_supported=lambda including_emulation=True: including_emulation or gpus[0] >= 80,
            get_arch_list=lambda: (torch._C._cuda_getArchFlags() or "").split(),
        )
    return answers


def patch_torch(torch: Any) -> None:
    run = session.current()
    if run and run.facts.pretends:
        for name, pretended in _answers(torch, run).items():
            setattr(torch.cuda, name, _told_to_others(getattr(torch.cuda, name), pretended))


def patch_cpp_extension(module: Any) -> None:
    run = session.current()
    if run is None:
        return
    if run.facts.hides_cuda:
        module.CUDA_HOME, module._find_cuda_home = None, lambda: None
    if not run.facts.cuda_home or run.facts.cuda_home != module.CUDA_HOME:
        return
    module._check_cuda_version = lambda *_args: None  # its table may refuse a compiler that opsbuild has seen work
    torchs_flags = module._get_cuda_arch_flags

    @functools.wraps(torchs_flags)
    def arch_flags(cflags: list[str] | None = None) -> Any:
        """With no GPU and no list, torch's own function raises IndexError. It also knows no `f` architectures."""
        has_own = bool(Invocation("nvcc", " ".join(cflags or []).replace("'", "").split()).options(*GPU_ARCHS))
        is_left_to_us = os.environ.get("TORCH_CUDA_ARCH_LIST", "") in ("", "native", run.facts.arch_list)
        return (
            list(run.facts.arch_flags)
            if is_left_to_us and not has_own and run.facts.arch_flags
            else torchs_flags(cflags)
        )

    module._get_cuda_arch_flags = arch_flags
