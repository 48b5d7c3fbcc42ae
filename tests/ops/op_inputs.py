"""Awkward inputs for the op tests, and optimizer steps in a form that is easy to alter and to check."""

import ctypes
import math
import mmap
from typing import Callable, NamedTuple

import torch

from opsbuild import reference
from opsbuild.reference import Moments, OneState, Stepped
from opsbuild.selfcheck import away_from_zero_direction, exact, expect_close, expect_stepped, random_state

# Around each vector width, warp, block and chunk.
SIZES = [
    0,
    1,
    2,
    3,
    4,
    5,
    7,
    8,
    9,
    15,
    16,
    17,
    31,
    33,
    63,
    64,
    65,
    255,
    257,
    520,
    1025,
    2047,
    2049,
    8191,
    8192,
    8193,
    20011,
]
NOT_FINITE = [math.nan, math.inf, -math.inf]
MOMENTS = Moments(lr=0.1, beta1=0.8, beta2=0.95, eps=1e-3, weight_decay=0.05)
FENCE = 77.0


class Rule(NamedTuple):
    """What sets an optimizer's operator apart."""

    formula: Callable
    states: tuple  # the names of its lists of state
    moments: tuple  # the fields of `Moments` that it takes
    last_arguments: tuple
    counts_steps: bool = True


_ADAM = Rule(reference.adam, ("exp_avgs", "exp_avg_sqs"), Moments._fields, (True, True))
_LION = Rule(reference.lion, ("exp_avgs",), ("lr", "beta1", "beta2", "weight_decay"), (0.0,), counts_steps=False)
RULES = {
    "cpu_adagrad": Rule(reference.adagrad, ("sums",), ("lr", "eps", "weight_decay"), (0.1, True)),
    "cpu_adam": _ADAM,
    "cpu_lion": _LION,
    "fused_adam": _ADAM,
    "fused_lamb": _ADAM._replace(formula=reference.lamb, last_arguments=(10.0, 0.01, True)),
    "fused_lion": _LION,
}


def fenced(tensor, offset):
    """A copy that starts `offset` elements past an aligned address, with FENCE on both sides."""
    buffer = tensor.new_full((64 + offset + tensor.numel() + 64,), FENCE)
    return buffer[64 + offset : -64].view(tensor.shape).copy_(tensor)


def fence_is_whole(tensor):
    buffer = tensor._base
    return bool((buffer[: tensor.storage_offset()] == FENCE).all() and (buffer[-64:] == FENCE).all())


def before_unreadable_page(tensor):
    """A copy on the CPU, such that touching the byte after it is a segmentation fault."""
    size = tensor.numel() * tensor.element_size()
    usable = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, usable + mmap.PAGESIZE)
    copy = torch.frombuffer(memory, dtype=tensor.dtype, count=tensor.numel(), offset=usable - size)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(copy.data_ptr() + size), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return copy.view(tensor.shape).copy_(tensor)


class Step:
    """The arguments of one call of an optimizer's operator. Each parameter is at a different step."""

    def __init__(self, op, shapes, dtypes, device):
        self.op, self.rule = op, RULES[op]
        self.on_host = op.startswith("cpu_")
        self.device = "cpu" if self.on_host else device
        dtypes = dtypes if isinstance(dtypes, list) else [dtypes] * len(shapes)
        states = [random_state(shape, dtype, self.device) for shape, dtype in zip(shapes, dtypes)]
        self.params, self.exp_avgs, self.exp_avg_sqs = ([state[i] for state in states] for i in range(3))
        self.sums = self.exp_avg_sqs
        self.grads = [torch.randn_like(param) for param in self.params]
        counted = len(shapes) if self.rule.counts_steps else 0
        self.steps = [torch.tensor(1.0 + i * i, device=self.device) for i in range(counted)]
        self.copies = []
        self.moments = MOMENTS
        self.last_arguments = self.rule.last_arguments
        self.scaling = {}

    def state_lists(self):
        return [getattr(self, name) for name in self.rule.states]

    def states(self):
        kind = Stepped if len(self.rule.states) == 2 else OneState
        return [kind(*tensors) for tensors in zip(self.params, *self.state_lists())]

    def arrays(self):
        return [self.params, self.grads, *self.state_lists()]

    def replace_arrays(self, change):
        for tensors in self.arrays():
            tensors[:] = map(change, tensors)

    def scale(self, grad_scale, found_inf):
        numbers = {"grad_scale": grad_scale, "found_inf": found_inf}
        self.scaling = {name: torch.tensor(n, device=self.device) for name, n in numbers.items() if n is not None}

    def scalars(self):
        return [getattr(self.moments, name) for name in self.rule.moments]

    def arguments(self):
        lists = [self.steps] * self.rule.counts_steps + [self.copies] * self.on_host
        return (*self.arrays(), *lists, *self.scalars(), *self.last_arguments)

    def operator(self):
        return getattr(torch.ops.opsbuild, f"{self.op}_step").default

    def run(self, **keywords):
        return self.operator()(*self.arguments(), **self.scaling, **keywords)

    def _expected(self, i, state):
        grad = self.grads[i].cpu().double() / float(self.scaling.get("grad_scale", 1))
        number = [self.steps[i].item()] if self.rule.counts_steps else []
        scalars = [self.moments] if isinstance(state, Stepped) else self.scalars()
        return self.rule.formula(exact(state), grad, *number, *scalars, *self.last_arguments)

    def run_and_compare(self):
        if self.rule.formula is reference.lion:
            for grad, exp_avg in zip(self.grads, self.exp_avgs):
                scaled = exp_avg * float(self.scaling.get("grad_scale", 1))
                grad.copy_(away_from_zero_direction(grad, scaled, self.moments.beta1))
        expected = [self._expected(i, state) for i, state in enumerate(self.states())]
        kept = [grad.clone() for grad in self.grads]
        result = self.run()
        if self.op == "fused_lamb":
            expected, ratios = zip(*expected)
            expect_close("ratios", result, torch.stack(ratios), scale=0)
        for state, wanted, grad, old_grad in zip(self.states(), expected, self.grads, kept):
            expect_stepped(state, wanted)
            expect_close("grad", grad, old_grad, scale=0)
        return result
