"""Finds an op's build in the prefixes, checks it, and opens it."""

from __future__ import annotations

import difflib
import os
import re
import shlex
import sys
import threading
import warnings
from typing import Any

from opsbuild import OpUnavailable, _native, _records
from opsbuild._environment import searched_prefixes
from opsbuild._fit import choose_record
from opsbuild._host import probe_host
from opsbuild._records import OpRecords, Problem, Record

_OP_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*")
_lock = threading.RLock()


class Operators:
    """A loaded op. Its operators are attributes; `backends` and `library` say what was loaded."""

    def __init__(self, record: Record, library: str, operators: list[str]) -> None:
        self.backends = tuple(record["backends"])
        self.library = library
        self._op = record["name"]
        self._names = [name.partition("::")[2] for name in operators]
        for namespace, _, name in (qualified.partition("::") for qualified in operators):
            setattr(self, name, getattr(getattr(sys.modules["torch"].ops, namespace), name))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise AttributeError(f"the op `{self._op}` has no operator `{name}`; it has {', '.join(self._names) or 'none'}")

    def __repr__(self) -> str:
        return f"<op {self._op} from {self.library}>"


def _rebuild_command(name: str, found: OpRecords, prefix: str) -> str:
    words = ["opsbuild", "build", name]
    if found.records and found.records[0]["manifest"]:
        words += ["--manifest", found.records[0]["manifest"]]
    return shlex.join(words if prefix == searched_prefixes()[0] else [*words, "--prefix", prefix])


def _choose(name: str, prefix: str, found: OpRecords) -> tuple[Record, Problem | None]:
    """Returns a record whose library is whole and fits, and the problem if it fits only for CPU tensors."""
    if found == OpRecords():
        failure = _records.read_failure(prefix, name)
        if failure:
            raise OpUnavailable(name, "failed", f"its build failed: {failure.cause}", failure.fix)
        raise OpUnavailable(name, "missing", "", "")
    rebuild = _rebuild_command(name, found, prefix)
    again = f"build it again with `{rebuild}`"
    record, problem = None, None
    if found.records:
        gpus_matter = any(record["needs"]["cuda"] or record["cuda_left_out"] for record in found.records)
        record, problem = choose_record(found.records, probe_host(gpus_matter=gpus_matter), rebuild)
    if record is None:
        if found.unreadable:
            raise OpUnavailable(name, "damaged", *found.unreadable)
        if found.too_new:
            raise OpUnavailable(name, "mismatch", "it was published by a newer opsbuild", "upgrade opsbuild")
        if found.damaged or problem is None:
            raise OpUnavailable(name, "damaged", f"its record {found.damaged[0]} is damaged", again)
        raise OpUnavailable(name, "mismatch", *problem)
    if damage := _records.damage(prefix, record):
        raise OpUnavailable(name, "damaged", f"its library {damage}", again)
    return record, problem


def _refuse_double_registration(record: Record, library: str) -> None:
    """Registering an operator or a namespace twice aborts the process, from inside dlopen."""
    taken = sorted(_native.registered_operators().intersection(record["operators"]))
    claimed = [namespace for namespace in record["namespaces"] if _native.is_defined(namespace)]
    if (taken or claimed) and not _native.is_open(library):
        what = f"registers the operator {taken[0]}" if taken else f"defines the namespace `{claimed[0]}`"
        raise OpUnavailable(
            record["name"],
            "mismatch",
            f"it {what}, which something else in this process already has; loading both would abort it",
            "load only one of the two, or give each its own operator names and use TORCH_LIBRARY_FRAGMENT",
        )


def _explain(error: Exception, library: str) -> Problem:
    if os.statvfs(library).f_flag & os.ST_NOEXEC:
        mount = os.path.realpath(library)
        while not os.path.ismount(mount):
            mount = os.path.dirname(mount)
        return Problem(
            f"its library is on {mount}, which is mounted noexec",
            "move the prefix to another file system, or remount that one with `exec`",
        )
    if absent := re.match(r"([^ :]+): cannot open shared object file", str(error)):
        return Problem(
            f"it needs {absent[1]}, which is not on the library path",
            "install that library, or add its folder to LD_LIBRARY_PATH",
        )
    return Problem(
        f"its library no longer loads, so something that it depends on has changed ({error})",
        f"`opsbuild inspect {shlex.quote(library)}` gives the cause; building the op again is the usual cure",
    )


def _open(prefix: str, record: Record) -> Any:
    name, library = record["name"], _records.library_path(prefix, record)
    _refuse_double_registration(record, library)
    # A build for a plain libtorch could not list its operators.
    before = None if record["operators"] else _native.registered_operators()
    try:
        module = _native.open_library(library, name, record["module"])
    except (OSError, ImportError) as error:
        if damage := _records.damage(prefix, record):
            raise OpUnavailable(name, "damaged", f"its library {damage}", "build it again") from None
        raise OpUnavailable(name, "mismatch", *_explain(error, library)) from None
    operators = record["operators"] if before is None else sorted(_native.registered_operators() - before)
    if any(operator.startswith("opsbuild::") for operator in operators):
        from opsbuild import tracing

        tracing.register(operators)
    return module or Operators(record, library, operators)


def _load_from(prefix: str, name: str) -> Any:
    # A build may be replaced and pruned between our reading its record and opening it. Then the records differ.
    found = _records.read_records(prefix, name)
    while True:
        try:
            record, problem = _choose(name, prefix, found)
            op = _open(prefix, record)
        except OpUnavailable:
            earlier, found = found, _records.read_records(prefix, name)
            if found == earlier:
                raise
        else:
            if problem:
                warnings.warn(f"the op `{name}` is loaded, but {problem.cause}\nhint: {problem.fix}", stacklevel=5)
            return op


def _not_built(name: str, prefixes: list[str]) -> OpUnavailable:
    built = [op for prefix in prefixes for op in _records.built_ops(prefix)]
    guess = "".join(f"did you mean `{op}`? If not, " for op in difflib.get_close_matches(name, built, 1, 0.85))
    return OpUnavailable(
        name,
        "missing",
        f"it has not been built in {' or '.join(prefixes)}",
        f"{guess}run `opsbuild build {name}`, with --manifest for an op of your own, "
        "or set OPSBUILD_PREFIX to where it was built",
    )


def _load(name: str) -> Any:
    if not _OP_NAME.fullmatch(name):
        raise OpUnavailable(name, "missing", "that is not an op's name", "give the NAME of an [op.NAME] table")
    try:
        import torch  # noqa: F401  # its libraries must be in the process before the op's
    except (ImportError, OSError) as error:
        raise OpUnavailable(name, "mismatch", f"torch cannot be imported: {error}", "install torch") from error

    prefixes = searched_prefixes()
    refusals = []
    for prefix in prefixes:
        try:
            op = _load_from(prefix, name)
        except OpUnavailable as refusal:
            if refusal.status != "missing":
                refusals.append(refusal)
            continue
        if refusals:
            warnings.warn(
                f"the op `{name}` comes from {prefix}; in an earlier prefix, {refusals[0].cause}", stacklevel=4
            )
        return op
    raise refusals[0] if refusals else _not_built(name, prefixes)


def load_into(loaded: dict[str, Any], name: str) -> None:
    with _lock:
        if name not in loaded:
            loaded[name] = _load(name)
