"""Finds the code from outside torch that goes into a compiled graph, and that torch's keys do not cover.

Such a graph is not recorded, since an edit would go unnoticed. Its libraries are, and are found by their sources.
"""

from __future__ import annotations

import sys
from typing import Any

_TORCHS_OPERATORS = ("aten", "prims", "c10d", "_c10d_functional", "_c10d_functional_autograd", "profiler")
_TABLES_OF_RULES = (
    ("torch._inductor.lowering", "lowerings"),
    ("torch._inductor.lowering", "user_lowerings"),
    ("torch._inductor.decomposition", "decompositions"),
)


def _is_foreign_tensor(value: Any) -> bool:
    if not hasattr(value, "__tensor_flatten__"):
        return False
    inner = (getattr(value, name) for name in value.__tensor_flatten__()[0])
    return not type(value).__module__.startswith("torch.") or any(map(_is_foreign_tensor, inner))


def traces_foreign_code(graph: Any) -> bool:
    """AOTAutograd runs the Python code of custom operators and tensor subclasses. Its key has only their names."""
    import torch

    parts = [part for part in graph.modules() if isinstance(part, torch.fx.GraphModule)] if graph else []
    for node in (node for part in parts for node in part.graph.nodes):
        is_operator = isinstance(node.target, (torch._ops.OpOverload, torch._ops.OpOverloadPacket))
        if is_operator and str(node.target).partition(".")[0] not in _TORCHS_OPERATORS:
            return True
        if _is_foreign_tensor(node.meta.get("example_value")):
            return True
    return False


def has_foreign_rules() -> bool:
    """Whether the program has given Inductor a lowering or a decomposition. That takes an import of its table."""
    tables = (getattr(sys.modules.get(module), name, {}) for module, name in _TABLES_OF_RULES)
    modules = {getattr(rule, "__module__", None) or "torch" for table in tables for rule in list(table.values())}
    return any(module.partition(".")[0] not in ("torch", "functools", "builtins", "_operator") for module in modules)
