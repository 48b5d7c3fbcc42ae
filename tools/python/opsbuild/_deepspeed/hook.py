"""Makes an unmodified DeepSpeed take its ops from the prefix."""

from __future__ import annotations

import contextlib
import filecmp
import functools
import importlib
import os
import sys
import threading
from types import BuiltinFunctionType
from typing import Any, Callable, Iterator, Mapping, NamedTuple

import opsbuild
from opsbuild import OpUnavailable, _serving
from opsbuild._deepspeed import SUBSTITUTES
from opsbuild._runtime import installed_deepspeed, loader, records
from opsbuild._runtime.environment import searched_prefixes
from opsbuild._runtime.fit import can_use_a_gpu
from opsbuild._runtime.host import probe_host
from opsbuild._runtime.records import Problem, Record
from opsbuild._serving import lookups, session
from opsbuild._serving.protocol import BuildDeepSpeedOp

# A builder's other methods decide what is compiled.
_LOADING_METHODS = ("load", "jit_load", "is_compatible")

_lock = threading.RLock()
os.register_at_fork(after_in_child=lambda: globals().update(_lock=threading.RLock()))
_modules: dict[tuple[str, str], Any] = {}  # by op and accelerator


class _Offer(NamedTuple):
    prefix: str
    record: Record
    is_substitute: bool


def _prebuilt_ops() -> set[str]:
    names = (name for p in searched_prefixes() for name in records.built_ops(p) + records.substituted_ops(p))
    return {
        name[len(installed_deepspeed.OP_PREFIX) :] for name in names if name.startswith(installed_deepspeed.OP_PREFIX)
    }


def _objection(prefix: str, record: Record, rebuild: str) -> Problem | None:
    folder, again = installed_deepspeed.folder(), f"build it again with `{rebuild}`"
    if difference := lookups.first_difference(prefix, record, lambda built: [lookups.places_after_move(built, folder)]):
        return Problem(difference, again, "stale-code")
    # Where a CPU optimizer has two forms, the one for CUDA calls cuBLAS as soon as it is created.
    has_two_forms = (
        record["name"].startswith("deepspeed.cpu_") and not installed_deepspeed.release().has_one_form_of_each_op
    )
    if has_two_forms and record["needs"]["cuda"] and not can_use_a_gpu(probe_host(gpus_matter=True)):
        return Problem(
            "it was built for jobs with a GPU, and none is visible", f"add a build with `{rebuild} --no-cuda`"
        )
    return None


def _substitute_for(op: str) -> Record | None:
    """The first prefix that has the op in either form decides which form is served."""
    for prefix in searched_prefixes():
        substitute = records.read_substitute(prefix, installed_deepspeed.OP_PREFIX + op)
        if substitute or records.read_records(prefix, installed_deepspeed.OP_PREFIX + op).records:
            return substitute
    return None


def _find(op: str) -> _Offer:
    name = installed_deepspeed.OP_PREFIX + op
    substitute = _substitute_for(op)
    if substitute is None:
        return _Offer(*loader.find(name, _objection), is_substitute=False)
    if substitute["deepspeed"] != installed_deepspeed.version():
        cause = (
            f"it was built for DeepSpeed {substitute['deepspeed']}, but this Python has {installed_deepspeed.version()}"
        )
        command = installed_deepspeed.build_command(op, installed_deepspeed.accelerator(), "--substitute")
        raise OpUnavailable(name, "mismatch", cause, f"build it again with `{command}`")
    if op not in SUBSTITUTES:
        raise OpUnavailable(name, "mismatch", "it was published by a newer opsbuild", "upgrade opsbuild")
    return _Offer(*loader.find(substitute["op"], lambda *_: None), is_substitute=True)


def _is_offered(op: str) -> bool:
    try:
        return (op, installed_deepspeed.accelerator()) in _modules or bool(_find(op))
    except OpUnavailable:
        return False


def _refusing_bf16(op: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        bf16 = sys.modules["torch"].bfloat16
        if any(getattr(given, "dtype", None) is bf16 for given in (*args, *kwargs.values())):
            command = installed_deepspeed.build_command(op, "cuda")
            raise TypeError(
                f"`{op}.{function.__name__}` cannot take bf16, which DeepSpeed leaves out when it builds for a GPU "
                f"below 8.0\nhint: use fp16, or show the job only newer GPUs and run `{command}` there"
            )
        return function(*args, **kwargs)

    return checked


def _open(op: str, prefix: str, record: Record) -> Any:
    """Without its bf16 code, a kernel of DeepSpeed's does nothing for such a tensor, and returns unwritten memory."""
    module = loader.open_build(prefix, record).op
    for name, value in list(vars(module).items()) if record["needs"].get("without_bf16") else []:
        if isinstance(value, BuiltinFunctionType):
            setattr(module, name, _refusing_bf16(op, value))
    return module


def _serve(op: str) -> Any:
    with _lock:
        key = (op, installed_deepspeed.accelerator())
        if key not in _modules:
            prefix, record, is_substitute = _find(op)
            if is_substitute:
                from opsbuild._deepspeed.adapters import ADAPTERS

                _modules[key] = ADAPTERS[op](opsbuild.load(record["name"]))
            else:
                _modules[key] = _open(op, prefix, record)
            _serving.say_served(installed_deepspeed.OP_PREFIX + op, _modules[key].__file__)
        return _modules[key]


def _is_installed_builder_file(path: str) -> bool:
    """Other projects have an op_builder package too, some a fork of DeepSpeed's."""
    own_file = os.path.join(installed_deepspeed.folder(), "ops/op_builder", path.rpartition("/op_builder/")[2])
    return os.path.isfile(own_file) and filecmp.cmp(path, own_file, shallow=False)


def _is_own_module(name: str) -> bool:
    if name.startswith("op_builder."):
        return _is_installed_builder_file(getattr(sys.modules.get(name), "__file__", None) or "")
    return name.startswith(("deepspeed.", "opsbuild."))


def _is_own_method(method: Any) -> bool:
    # functools.wraps copies `__module__`, but not the globals.
    module = getattr(method, "__globals__", {}).get("__name__") or getattr(method, "__module__", None)
    return _is_own_module(module or "")


def _is_deepspeeds_own(builder: Any) -> bool:
    """Other projects subclass its builders, and users patch them; the same name then means other code."""
    own_classes = [base for base in type(builder).__mro__ if _is_own_module(base.__module__)]
    names = {name for base in own_classes for name in vars(base) if not name.startswith("__")}
    methods = filter(callable, (getattr(builder, name, None) for name in names.difference(_LOADING_METHODS)))
    return all(map(_is_own_method, methods))


def _is_compatible(builder: Any, *args: Any, **kwargs: Any) -> bool:
    if _is_deepspeeds_own(builder) and _is_offered(builder.name):
        return True
    try:
        return bool(type(builder).is_compatible(builder, *args, **kwargs))
    except Exception as error:  # some releases probe every op on import, and die of it where there is no toolkit
        builder.error_log = str(error)
        return False


def _wrap_init(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        # On the instance, because subclasses override it, some with probes that run a compiler.
        self.is_compatible = functools.partial(_is_compatible, self)

    return init


@functools.lru_cache(maxsize=None)
def _build_on_the_spot(op: str) -> None:
    """Only under `opsbuild run`. If this fails, DeepSpeed goes on to compile the op itself."""
    run = session.building()
    if run is None:
        return
    accelerator = importlib.import_module("deepspeed.accelerator").get_accelerator().device_name()
    try:
        run.build(installed_deepspeed.OP_PREFIX + op, BuildDeepSpeedOp(op, accelerator))
    except session.Declined as declined:
        run.note_left(f"DeepSpeed's own build of `{op}`", f"opsbuild's has failed: {declined.problem.reason}")


def _wrap_load(original: Callable[..., Any], *, compiles: bool) -> Callable[..., Any]:
    """`load` may still find the op in DeepSpeed's wheel, or else calls `jit_load`."""

    @functools.wraps(original)
    def load(self: Any, *args: Any, **kwargs: Any) -> Any:
        is_own = _is_deepspeeds_own(self)
        compiled = getattr(self, "_loaded_ops", {}).get(self.name)
        if is_own and (compiles or _is_own_method(self.jit_load)):
            try:
                if not compiled and not _modules.get((self.name, installed_deepspeed.accelerator())):
                    _build_on_the_spot(self.name)
                return compiled or _serve(self.name)
            except OpUnavailable as refusal:
                if compiles:
                    _serving.allow_compiling(refusal)
        if not compiles and not compiled and _is_offered(self.name):
            return self.jit_load(*args, **kwargs)  # `load` would take it for installed, and look in the wheel
        with _serving.already_told() if is_own else contextlib.nullcontext():
            return original(self, *args, **kwargs)

    return load


def patch_builder(module: Any) -> None:
    builder = getattr(module, "OpBuilder", None)
    if builder and _is_installed_builder_file(module.__file__) and (_serving.is_watched() or _prebuilt_ops()):
        builder.__init__ = _wrap_init(builder.__init__)
        builder.load = _wrap_load(builder.load, compiles=False)
        builder.jit_load = _wrap_load(builder.jit_load, compiles=True)


def patch_cpu_accelerator(module: Any) -> None:
    """It has one placeholder for all the ops that it lacks, some of which have a substitute."""
    substituted = {class_name: op for op, class_name in SUBSTITUTES.items() if _substitute_for(op)}
    if not substituted:
        return
    original = module.CPU_Accelerator.get_op_builder

    @functools.lru_cache(maxsize=None)
    def stand_in(class_name: str, placeholder: type) -> type:
        op = substituted[class_name]
        return type(class_name, (placeholder,), {"NAME": op, "load": lambda _self, verbose=True: _serve(op)})

    @functools.wraps(original)
    def get_op_builder(self: Any, class_name: str) -> Any:
        found = original(self, class_name)
        is_lacking = class_name in substituted and getattr(found, "__name__", "") == "NotImplementedBuilder"
        return stand_in(class_name, found) if is_lacking else found

    module.CPU_Accelerator.get_op_builder = get_op_builder


class _InstalledOps(Mapping[str, bool]):
    """An op is judged only when it is asked about, since that may take a question to the GPU driver."""

    def __init__(self, in_wheel: Mapping[str, bool]) -> None:
        self._in_wheel = in_wheel

    def __getitem__(self, op: str) -> bool:
        return self._in_wheel[op] or _is_offered(op)

    def __iter__(self) -> Iterator[str]:
        return iter(self._in_wheel)

    def __len__(self) -> int:
        return len(self._in_wheel)

    def __repr__(self) -> str:
        return repr(dict(self))


def patch_installed_ops(_deepspeed: Any) -> None:
    """For ds_report. The wheel's own ops count only on the accelerator that they were built for."""
    prebuilt = _prebuilt_ops()
    if not prebuilt or "deepspeed.git_version_info" not in sys.modules:
        return
    info: Any = importlib.import_module("deepspeed.git_version_info")
    wheel_fits = (
        getattr(info, "accelerator_name", installed_deepspeed.accelerator()) == installed_deepspeed.accelerator()
    )
    in_wheel = {op: wheel_fits and info.installed_ops.get(op, False) for op in (*info.installed_ops, *sorted(prebuilt))}
    info.installed_ops, info.accelerator_name = _InstalledOps(in_wheel), installed_deepspeed.accelerator()
