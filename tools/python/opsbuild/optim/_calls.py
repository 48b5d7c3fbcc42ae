"""One step of an optimizer, as calls of its operator. Either all of them are made, or none is."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable

import torch
from torch import Tensor

import opsbuild
from opsbuild.optim._shards import Division


class Refused(RuntimeError):
    """The operator has refused a step, and nothing has changed."""


class StepOperator:
    """The operator `<op>_step`. A build from an earlier release lacks some of its optional arguments."""

    def __init__(self, op: str) -> None:
        self.op = op
        self.function = getattr(opsbuild.load(op), f"{op}_step").default
        self.arguments = {argument.name for argument in self.function._schema.arguments}

    def require(self, names: Any) -> None:
        if missing := sorted(set(names) - self.arguments):
            cause = f"the built op `{self.op}` is from an earlier release, and its operator has no `{missing[0]}`"
            raise RuntimeError(f"{cause}; build it again with `opsbuild build {self.op}`")


# Not kept on the optimizers, which must stay picklable.
_operators: dict[str, StepOperator] = {}


def step_operator(op: str) -> StepOperator:
    if op not in _operators:
        _operators[op] = StepOperator(op)
    return _operators[op]


@dataclass
class Call:
    """The parameters of one group that are on one device, and are divided among the same ranks."""

    division: Division | None
    params: list[Tensor] = field(default_factory=list)
    grads: list[Tensor] = field(default_factory=list)
    states: list[dict[str, Tensor]] = field(default_factory=list)
    dtensors: list[Tensor] = field(default_factory=list)  # those of which `params` has a shard
    noise_starts: list[int] = field(default_factory=list)
    # The optimizer fills these in from the above.
    steps: list[Tensor] = field(default_factory=list)
    arguments: tuple[Any, ...] = ()
    keywords: dict[str, Any] = field(default_factory=dict)

    def count(self, change: int) -> None:
        """Adds `change` to the parameters' step numbers, unless the loss scaler found an overflow."""
        steps, found_inf = self.steps, self.keywords.get("found_inf")
        if not steps:
            return
        if found_inf is not None:
            torch._foreach_add_(steps, [(found_inf == 0).float().reshape(()) * change] * len(steps))
        elif steps[0].device.type == "cpu":
            # A Python number would be wrapped in a tensor anew for each step counter.
            torch._foreach_add_(steps, [torch.tensor(change, dtype=torch.float32, device="cpu")] * len(steps))
        else:
            torch._foreach_add_(steps, change)


def make_calls(operator: StepOperator, calls: list[Call], run: Callable[[Call], None]) -> None:
    """An operator that refuses has written nothing. So all calls but the first are checked before that is made."""
    for call in calls:
        operator.require(call.keywords)
    pending: list[Call] = []
    try:
        for call in calls:
            call.count(1)
            pending.append(call)
        for call in calls[1:] if "check_only" in operator.arguments else []:
            operator.function(*call.arguments, **call.keywords, check_only=True)
        for call in calls:
            run(call)
            del pending[0]
    except RuntimeError as error:
        for call in pending:
            call.count(-1)
        if len(pending) == len(calls) and type(error) in (RuntimeError, NotImplementedError):
            raise Refused(*error.args) from None
        raise
