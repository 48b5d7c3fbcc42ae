"""What the whole process shares, and loading an op must leave as it is. torch must have been imported."""

from __future__ import annotations

import ctypes
import itertools
import locale
import os
import resource
import signal
import sys

_libc = ctypes.CDLL(None)


def _floating_point_mode() -> object:
    """Results that differ with the handling of denormal numbers and the direction of rounding, and the controls."""
    libm, state = ctypes.CDLL("libm.so.6"), ctypes.create_string_buffer(64)
    libm.fegetenv(state)
    smallest, one = sys.float_info.min, float(len("1"))
    return (smallest / 2 * one).hex(), (one / 10).hex(), (-one / 10).hex(), libm.fegetexcept(), state.raw[:2]


def _signal_handlers() -> object:
    def handler(number: int) -> bytes:
        action = ctypes.create_string_buffer(256)
        _libc.sigaction(number, None, action)
        return action.raw[: ctypes.sizeof(ctypes.c_void_p)]

    return [handler(number) for number in sorted(signal.valid_signals())], signal.pthread_sigmask(signal.SIG_BLOCK, [])


def _environment() -> object:
    """As C sees it: `os.environ` is a copy that was made at the start."""
    entries = ctypes.POINTER(ctypes.c_char_p).in_dll(_libc, "environ")
    return sorted(itertools.takewhile(bool, (entries[index] for index in itertools.count())))


def _stack_permissions() -> object:
    with open("/proc/self/maps", "rb") as maps:
        return [line.split()[1] for line in maps if line.endswith(b"[stack]\n")]


def snapshot() -> dict[str, object]:
    """Each part under the words that name it in a message."""
    torch = sys.modules["torch"]
    umask = os.umask(0)
    os.umask(umask)
    limits = sorted(value for name, value in vars(resource).items() if name.startswith("RLIMIT_"))
    return {
        "the floating-point mode": _floating_point_mode(),
        "the stack's permissions": _stack_permissions(),
        "the handling of signals": _signal_handlers(),
        "the environment variables": _environment(),
        "the working folder": os.stat(".")[1:3],
        "the umask": umask,
        "the locale": locale.setlocale(locale.LC_ALL),
        "the resource limits": [resource.getrlimit(limit) for limit in limits],
        "the choice of CPU cores": os.sched_getaffinity(0),
        "torch's number of threads": torch.get_num_threads(),
        "torch's default dtype": torch.get_default_dtype(),
        "torch's gradient mode": torch.is_grad_enabled(),
        "torch's deterministic mode": torch.are_deterministic_algorithms_enabled(),
        "torch's random state": torch.default_generator.get_state().tolist(),
    }
