"""Finds an op's build in the prefixes, checks it, and opens it."""

from __future__ import annotations

import contextlib
import difflib
import os
import re
import shlex
import sys
import threading
import warnings
from typing import Any, Callable, NamedTuple, Optional, TypeVar

from opsbuild import OpUnavailable, _hint_lines, load
from opsbuild._runtime import installed_deepspeed, native, records
from opsbuild._runtime.environment import default_prefixes, prefixes_under_test, searched_prefixes, variable
from opsbuild._runtime.fit import Host, can_use_a_gpu, choose_record, lacking_version, variant_command
from opsbuild._runtime.hidden import with_manifest_named
from opsbuild._runtime.host import probe_host
from opsbuild._runtime.on_load import run_on_load
from opsbuild._runtime.outdated import outdated_builds
from opsbuild._runtime.records import OpRecords, Problem, Record

_OP_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*")
_lock = threading.RLock()
# A thread that was loading at the time of a fork does not exist in the child, and would never let go.
os.register_at_fork(after_in_child=lambda: globals().update(_lock=threading.RLock()))

# Given a prefix, a record there and the command that rebuilds its op, says why the hook may not serve that build.
Objection = Callable[[str, Record, str], Optional[Problem]]
_Result = TypeVar("_Result")


class Operators:
    """A loaded op. Its operators are attributes; `backends` and `library` say what was loaded."""

    def __init__(self, record: Record, library: str, operators: list[str]) -> None:
        self.backends = tuple(record["backends"])
        self.library = library
        self._op = record["name"]
        self._qualified: dict[str, list[str]] = {}
        for qualified in operators:
            self._qualified.setdefault(qualified.partition("::")[2], []).append(qualified)
        for name, (qualified, *others) in self._qualified.items():
            if not others:
                setattr(self, name, getattr(getattr(sys.modules["torch"].ops, qualified.partition("::")[0]), name))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name not in vars(self).get("_qualified", ()):
            raise AttributeError(name)
        if name in self._qualified:
            both = " and ".join(self._qualified[name])
            paths = " or ".join("torch.ops." + qualified.replace("::", ".") for qualified in self._qualified[name])
            raise AttributeError(f"the op `{self._op}` has several operators named `{name}`, {both}; call {paths}")
        raise AttributeError(
            f"the op `{self._op}` has no operator `{name}`; it has {', '.join(self._qualified) or 'none'}"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A saved model holds the op's name, and loads it again."""
        return load, (self._op,)

    def __repr__(self) -> str:
        return f"<op {self._op} from {self.library}>"


class OpenBuild(NamedTuple):
    """A build whose library is open. Its op may be used once `run_on_load` has returned."""

    op: Any  # its Python module, or else its Operators
    prefix: str
    record: Record
    operators: list[str]

    def run_on_load(self) -> None:
        run_on_load(self.prefix, self.record, self.operators)


_awaiting_on_load: dict[str, OpenBuild] = {}
_places: dict[str, tuple[str, str]] = {}  # the prefix and the library of each loaded op


def _rebuild_command(name: str, newest: Record | None, host: Host | None, prefix: str) -> str:
    if name.startswith(installed_deepspeed.OP_PREFIX):
        built_for = newest["needs"].get("accelerator", "") if newest else ""
        command = installed_deepspeed.build_command(
            name, (host.accelerator if host else installed_deepspeed.accelerator()) or built_for
        )
    elif newest and newest.get("serves", {}).get("call"):
        command = "opsbuild run"
    else:
        option = "--from" if name.startswith("kernels.") else "--manifest"
        manifest = [option, newest["manifest"]] if newest and newest["manifest"] else []
        command = shlex.join(["opsbuild", "build", name, *manifest])
    return command if prefix == searched_prefixes()[0] else f"{command} --prefix {shlex.quote(prefix)}"


def _host_for(variants: list[Record]) -> Host:
    """Each fact is looked up only if some record asks about it."""
    from_deepspeed = any(record["needs"].get("deepspeed") for record in variants)
    accelerator = installed_deepspeed.accelerator() if from_deepspeed else ""
    uses_cuda = any(each["needs"]["cuda"] or each["needs"]["gpu_archs"] or each["cuda_left_out"] for each in variants)
    host = probe_host(
        gpus_matter=(uses_cuda and accelerator != "cpu") or (from_deepspeed and not accelerator),
        libraries={name for record in variants for name in record["needs"].get("versions", ())},
    )
    if not from_deepspeed:
        return host
    if not accelerator and can_use_a_gpu(host):
        accelerator = "cuda"
    return host._replace(deepspeed=installed_deepspeed.version(), accelerator=accelerator)


def _marked_variants(name: str, prefix: str, own: list[Record]) -> list[Record]:
    """Adds `is_outdated` to the prefix's records.

    The builds of the prefixes that are searched before it count too. Those after it do not, since naming an older
    prefix is a way to go back. Nobody has chosen the order of the default ones.
    """
    searched, defaults = searched_prefixes(), default_prefixes()
    others = searched if prefix in defaults else searched[: searched.index(prefix)]
    theirs = [(p, record) for p in others if own and p != prefix for record in records.read_records(p, name).records]
    outdated = outdated_builds([*theirs, *((prefix, record) for record in own)])
    return [{**record, "is_outdated": (prefix, record["build"]) in outdated} for record in own]


def _choose(name: str, prefix: str, found: OpRecords, objection: Objection | None) -> tuple[Record, Problem | None]:
    """Returns a record whose library is whole and fits, and the problem if it fits only for CPU tensors."""
    if found == OpRecords():
        failure = records.read_failure(prefix, name)
        if failure:
            raise OpUnavailable(name, "failed", f"its build failed: {failure.cause}", failure.fix, failure.kind)
        raise OpUnavailable(name, "missing", "", "")
    host = _host_for(found.records) if found.records else None
    rebuild = _rebuild_command(name, next(iter(found.records), None), host, prefix)
    again = f"build it again with `{rebuild}`"
    variants = _marked_variants(name, prefix, found.records)
    # The hook compares a build with the job's own files. Where it has them all, it needs no other build's word.
    for variant in variants:
        if objection and variant["is_outdated"] and "serves" in variant:
            variant.update(is_outdated=False, needs_every_file=True)
    record, problem = choose_record(variants, host, rebuild) if host else (None, None)
    if host and record and objection:
        if change := objection(
            prefix, record, variant_command(record, rebuild) if record.get("needs_every_file") else rebuild
        ):
            current = [other for other in variants if not objection(prefix, other, rebuild)]
            record, problem = choose_record(current, host, rebuild)
            if record is None:
                raise OpUnavailable(name, "stale", change.cause, change.fix, change.kind)
        if problem:  # a program that asks for the op expects all of it
            raise OpUnavailable(name, "mismatch", *problem)
    if record is None:
        if found.unreadable:
            raise OpUnavailable(name, "damaged", *found.unreadable)
        if found.too_new:
            raise OpUnavailable(name, "mismatch", "it was published by a newer opsbuild", "upgrade opsbuild")
        if found.damaged or problem is None:
            raise OpUnavailable(name, "damaged", f"its record {found.damaged[0]} is damaged", again)
        raise OpUnavailable(name, "stale" if problem.kind == "stale-code" else "mismatch", *problem)
    if damage := records.damage(prefix, record):
        raise OpUnavailable(name, "damaged", damage, again, "truncated-library")
    if lacking := _lacking_sanitizer(record["dependencies"]):
        raise OpUnavailable(name, "mismatch", *lacking)
    return record, problem


def _lacking_sanitizer(dependencies: list[str]) -> Problem | None:
    """Opening the library without its sanitizer's runtime would end the process."""
    for runtime in dependencies:
        if runtime.startswith(("libasan.so", "libtsan.so", "libclang_rt.asan")) and not native.is_open(runtime):
            return Problem(
                f"it is built with a sanitizer, so {runtime} must be loaded before all else",
                f'start the job with `LD_PRELOAD="{runtime} libstdc++.so.6" ASAN_OPTIONS=detect_leaks=0`',
                "sanitizer",
            )
    return None


def _refuse_double_registration(record: Record, library: str) -> None:
    """Registering an operator or a namespace twice aborts the process, from inside dlopen."""
    is_loaded = any(map(native.is_open, record["dependencies"] if record.get("inherited") else []))
    new = set(record["operators"]).difference(record["inherited"] if is_loaded else [])
    taken = sorted(native.registered_operators() & new)
    claimed = [namespace for namespace in record["namespaces"] if native.is_defined(namespace)]
    if (taken or claimed) and not native.is_open(library):
        what = f"registers the operator {taken[0]}" if taken else f"defines the namespace `{claimed[0]}`"
        raise OpUnavailable(
            record["name"],
            "mismatch",
            f"it {what}, which something else in this process already has; loading both would abort it",
            "load only one of the two, or give each its own operator names and use TORCH_LIBRARY_FRAGMENT",
            "double-registration",
        )


def _explain(error: Exception, library: str, rebuild: str) -> Problem:
    if problem := native.noexec_problem(library):
        return problem
    if variable := re.search(r"\$(ORIGIN|LIB|PLATFORM)\b|\$\{(ORIGIN|LIB|PLATFORM)\}", library):
        cause = f"its path has `{variable[0]}` in it, which the dynamic loader takes for a variable"
        return Problem(cause, "rename that folder", "path-quoting")
    if lacking := re.search(r"([^/:]+): version .([^']+)' not found", str(error)):
        return lacking_version(lacking[2], lacking[1], rebuild)
    if "cannot enable executable stack" in str(error):
        return Problem(
            "it needs an executable stack, which this system refuses",
            f"build it again with `{rebuild}`",
            "executable-stack",
        )
    if bound := re.search(r'generic_type: type "(.+)" is already registered', str(error)):
        return Problem(
            f"it binds the class `{bound[1]}`, which another loaded module has bound already",
            "add py::module_local() to that py::class_, or put the class in a namespace of its own",
            "double-registration",
        )
    if damaged := re.match(r"(/.*): (file too short|invalid ELF header)", str(error)):
        cause = f"it needs {os.path.basename(damaged[1])}, and {damaged[1]} is damaged or no library"
        return Problem(cause, "install that library again", "truncated-library")
    if absent := native.absent_library(error):
        toolkit = f"cuda-toolkit[curand]=={sys.modules['torch'].version.cuda}.*"
        how = f" with `pip install '{toolkit}'`" if absent.startswith("libcurand.") else ""
        return Problem(
            f"it needs {absent}, which is not on the library path",
            f"install that library{how}, or add its folder to LD_LIBRARY_PATH",
            "runtime-lib-missing",
        )
    return Problem(
        f"its library no longer loads, so something that it depends on has changed ({error})",
        f"`opsbuild inspect {shlex.quote(library)}` gives the cause; building the op again is the usual cure",
    )


def open_build(prefix: str, record: Record) -> OpenBuild:
    name, library = record["name"], records.library_path(prefix, record)
    _refuse_double_registration(record, library)
    # A build for a plain libtorch could not list its operators.
    before = None if record["operators"] else native.registered_operators()
    try:
        # A call's library may do to the process all that torch's own build of it would.
        with contextlib.nullcontext() if record.get("serves", {}).get("call") else native.floating_point_mode_kept():
            module = native.open_library(library, name, record["module"])
    except (OSError, ImportError) as error:
        if damage := records.damage(prefix, record):
            raise OpUnavailable(name, "damaged", damage, "build it again", "truncated-library") from None
        problem = _explain(error, library, with_manifest_named(_rebuild_command(name, record, None, prefix)))
        raise OpUnavailable(name, "mismatch", *problem) from None
    operators = record["operators"] if before is None else sorted(native.registered_operators() - before)
    return OpenBuild(module or Operators(record, library, operators), prefix, record, operators)


def _take_from(
    prefix: str, name: str, take: Callable[[str, Record], _Result], objection: Objection | None
) -> tuple[_Result, Problem | None]:
    # A build may be replaced and pruned between our reading its record and opening it. Then the records differ.
    found = records.read_records(prefix, name)
    while True:
        try:
            record, problem = _choose(name, prefix, found, objection)
            return take(prefix, record), problem
        except OpUnavailable:
            earlier, found = found, records.read_records(prefix, name)
            if found == earlier:
                raise


def _not_built(name: str, prefixes: list[str]) -> OpUnavailable:
    cause = f"it has not been built in {' or '.join(prefixes)}"
    if name.startswith(installed_deepspeed.OP_PREFIX):
        return OpUnavailable(name, "missing", cause, f"run `{_rebuild_command(name, None, None, prefixes[0])}`")
    built = [op for prefix in prefixes for op in records.built_ops(prefix)]
    guess = "".join(f"did you mean `{op}`? If not, " for op in difflib.get_close_matches(name, built, 1, 0.85))
    return OpUnavailable(
        name,
        "missing",
        cause,
        f"{guess}run `opsbuild build {name}`, with --manifest for an op of your own, "
        "or set OPSBUILD_PREFIX to where it was built",
    )


def _search(
    name: str, take: Callable[[str, Record], _Result], objection: Objection | None = None
) -> tuple[_Result, list[str]]:
    """What `take` makes of the first build that fits, and what is worth a warning."""
    if not _OP_NAME.fullmatch(name):
        raise OpUnavailable(name, "missing", "that is not an op's name", "give the NAME of an [op.NAME] table")
    try:
        import torch  # noqa: F401  # its libraries must be in the process before the op's
    except (ImportError, OSError) as error:
        raise OpUnavailable(name, "mismatch", f"torch cannot be imported: {error}", "install torch") from error

    prefixes = searched_prefixes()
    refusals: list[OpUnavailable] = []
    for prefix in prefixes:
        try:
            result, problem = _take_from(prefix, name, take, objection)
        except OpUnavailable as refusal:
            if refusal.status != "missing":
                refusals.append(refusal)
            continue
        hint = _hint_lines(with_manifest_named(problem.fix), problem.kind) if problem else ""
        remarks = [f"is loaded, but {problem.cause}{hint}"] if problem else []
        return result, remarks + [f"comes from {prefix}; in an earlier prefix, {r.cause}" for r in refusals[:1]]
    first = refusals[0] if refusals else _not_built(name, prefixes)
    raise OpUnavailable(first.op, first.status, first.cause, with_manifest_named(first.fix), first.kind)


def find(name: str, objection: Objection | None = None) -> tuple[str, Record]:
    """The prefix and record of the build that a load would take, among those to which there is no objection.

    With `objection` given, a build that lacks its CUDA code where a GPU could be used is refused too.
    """
    return _search(name, lambda prefix, record: (prefix, record), objection)[0]


def _open_with_preloads(prefix: str, record: Record) -> OpenBuild:
    """The hook has no need of this: DeepSpeed sees to the order itself."""
    for op in record.get("preloads", []):
        native.share_symbols(records.library_path(*find(op)))
    return open_build(prefix, record)


def load_into(loaded: dict[str, Any], name: str, asks_if_stale: bool = False) -> None:
    if name not in loaded:
        asks_if_stale |= variable("OPSBUILD_WARN_STALE").lower() not in ("", "0", "false", "no", "off")
        _load_once(loaded, name)
    if asks_if_stale and name in _places and not prefixes_under_test:
        from opsbuild._runtime.staleness import warn_if_stale

        warn_if_stale(name, *_places[name])


def _load_once(loaded: dict[str, Any], name: str) -> None:
    with _lock:
        if name in loaded:
            return
        if name not in _awaiting_on_load:
            _awaiting_on_load[name], remarks = _search(name, _open_with_preloads)
            for remark in remarks:
                warnings.warn(f"the op `{name}` {remark}", stacklevel=4)
        opened = _awaiting_on_load[name]
    try:
        opened.run_on_load()
    except BaseException:
        with _lock:  # the file may have loaded its own op before it failed
            loaded.pop(name, None)
            _awaiting_on_load[name] = opened
        raise
    with _lock:
        loaded[name] = opened.op
        _places[name] = opened.prefix, records.library_path(opened.prefix, opened.record)
        _awaiting_on_load.pop(name, None)
