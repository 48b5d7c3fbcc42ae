"""Runs load tests and checks for the command: imports torch once, then forks a child for each.

Usage: test_runner.py FOLDER TIMEOUT_S CORES

Each line of its standard input names a file of jobs in FOLDER, and it answers with a file of that name and the ending
".results". A job has an `action`, which is `load`, `load_together`, `check` or `run_script`, and the `arguments`
of that function below. The command's build/test_runner.hpp describes them.
"""

from __future__ import annotations

import ctypes
import gc
import importlib
import importlib.util
import itertools
import json
import os
import re
import runpy
import signal
import sys
import time
import traceback
from typing import Any, Dict

_KEPT_OUTPUT_BYTES = 16 << 10


Job = Dict[str, Any]


def import_own_package() -> Any:
    """The loader that belongs to this command, whether the target has none or another version."""
    scripts = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != scripts]
    for name in [name for name in sys.modules if name.partition(".")[0] == "opsbuild"]:
        del sys.modules[name]
    spec = importlib.util.spec_from_file_location("opsbuild", os.path.join(os.path.dirname(scripts), "__init__.py"))
    assert spec is not None and spec.loader is not None
    sys.modules["opsbuild"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["opsbuild"])
    return importlib.import_module("opsbuild._runtime.native")


def class_namespaces() -> set[str]:
    """A TORCH_LIBRARY may define only classes."""
    schemas = sys.modules["torch"]._C._jit_get_custom_class_schemas()
    return set(re.findall(r"torch\.classes\.(\w+)\.", " ".join(map(str, schemas))))


def load(
    native: Any, known_operators: set[str], *, library: str, module: str, preloads: list[str], runs_exit_handlers: bool
) -> dict[str, Any]:
    for preload in preloads:
        native.share_symbols(preload)
    if preloads:
        known_operators = native.registered_operators()
    known_namespaces = {name.partition("::")[0] for name in known_operators} | class_namespaces()
    snapshot = importlib.import_module("opsbuild._scripts.process_state").snapshot
    before = snapshot()
    native.open_library(library, "tested", module)
    changes = [part for part, state in snapshot().items() if state != before[part]]
    operators = sorted(native.registered_operators() - known_operators)
    namespaces = ({name.partition("::")[0] for name in operators} | class_namespaces()) - known_namespaces
    defined = sorted(filter(native.is_defined, namespaces))
    if runs_exit_handlers:
        run_exit_handlers(library)
    return {"operators": operators, "namespaces": defined, "changes": changes}


def run_exit_handlers(library: str) -> None:
    """Only the op's own, such as its static destructors: a child cannot end as a job does, and torch's take long."""
    array_tag, size_tag = 26, 28
    # A handle is the address of the library's link_map: its base, its name, and its dynamic section.
    base, _, dynamic = (ctypes.c_size_t * 3).from_address(ctypes.CDLL(library, mode=os.RTLD_NOLOAD)._handle)
    entries = ((ctypes.c_size_t * 2).from_address(dynamic + 16 * index) for index in itertools.count())
    tags = {entry[0]: entry[1] for entry in itertools.takewhile(lambda entry: entry[0], entries)}
    print("opsbuild: running its exit handlers", flush=True)
    for handler in (ctypes.c_size_t * (tags.get(size_tag, 0) // 8)).from_address(base + tags.get(array_tag, 0))[::-1]:
        ctypes.PYFUNCTYPE(None)(handler)()


def kernels() -> dict[str, set[str]]:
    """For each operator, the dispatcher's lines about its CPU and CUDA kernels, and where each was registered."""
    dispatcher = sys.modules["torch"]._C
    dumps = {name: dispatcher._dispatch_dump(name) for name in dispatcher._dispatch_get_all_op_names()}
    return {name: set(re.findall(r"\n((?:CPU|CUDA)\b.*?) ::", dump)) for name, dump in dumps.items()}


def load_together(native: Any, *, tests: list[dict[str, Any]], first_new: int) -> dict[str, Any]:
    """The command reads what is printed, which is all that a crash would leave."""
    before: dict[str, set[str]] = {}
    for index, test in enumerate(tests):
        if index == first_new:
            before = kernels()
        print(f"opsbuild: loading {index}", flush=True)
        try:
            for library in test["preloads"]:
                native.share_symbols(library)
            native.open_library(test["library"], f"tested{index}", test["module"])
        except Exception as error:
            print(f"{error}\nopsbuild: refused", flush=True)
    replaced = []
    for name, lines in kernels().items() if before else ():
        added = sorted(line for line in lines - before.get(name, set()) if "(inactive)" not in line)
        if added and (name in before or any("(inactive)" in line for line in lines)):
            replaced.append(f"{name} ({added[0].replace('opsbuild.src/', '')})")
    return {"changes": replaced}


def check(*, op: str, script: str | None, prefixes: list[str], gpus: str | None) -> dict[str, Any]:
    importlib.import_module("opsbuild._runtime.environment").prefixes_under_test[:] = prefixes
    # For the programs that the check starts. A colon in a path would split it.
    links = [f"/proc/{os.getpid()}/fd/{os.open(p, os.O_PATH)}" if ":" in p else p for p in prefixes]
    os.environ["OPSBUILD_PREFIX"] = ":".join(links)
    if gpus is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus
    if script is None:
        sys.modules["opsbuild"].load(op)
        return {}
    sys.argv = [script]
    sys.path.insert(0, os.path.dirname(script))
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as end:
        if end.code not in (None, 0):
            raise
    # A GPU counts only if the check has used CUDA.
    cuda = sys.modules["torch"].cuda
    capabilities = {cuda.get_device_capability(i) for i in range(cuda.device_count() if cuda.is_initialized() else 0)}
    return {"gpus": [f"sm_{major}{minor}" for major, minor in sorted(capabilities)]}


def run_script(*, script: str, words: list[str], folder: str, variables: dict[str, str]) -> dict[str, Any]:
    os.chdir(folder)
    os.environ.update(variables)
    sys.argv = [script, *words]
    sys.path.insert(0, os.path.dirname(script))
    runpy.run_path(script, run_name="__main__")
    return {}


def run_child(job: Job, stem: str, timeout_s: float, native: Any, known_operators: set[str]) -> None:
    """Never returns. The alarm's default action ends even a hang in native code."""
    status = 1
    action, arguments = job["action"], job["arguments"]
    script = arguments.get("script")
    try:
        output = os.open(stem + ".output", os.O_WRONLY | os.O_APPEND)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        signal.setitimer(signal.ITIMER_REAL, timeout_s)
        if action == "load":
            found = load(native, known_operators, **arguments)
        elif action == "load_together":
            found = load_together(native, **arguments)
        else:
            found = (check if action == "check" else run_script)(**arguments)
        with open(stem + ".found", "w") as file:
            json.dump({"finished": True, **found}, file)
        status = 0
    except SystemExit as end:
        if isinstance(end.code, int):
            status = end.code
        else:
            print(end.code, file=sys.stderr)
    except BaseException as error:
        sys.stdout.flush()
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:  # those before it are ours
            frames = frames.tb_next
        print("".join(traceback.format_exception(type(error), error, frames)) if script else error, file=sys.stderr)
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def collect(stem: str, status: int, kept_bytes: int) -> dict[str, Any]:
    with open(stem + ".output", "rb") as file:
        file.seek(max(0, os.path.getsize(stem + ".output") - kept_bytes))
        output = file.read().decode(errors="replace")
    found = {}
    if status == 0 and os.path.exists(stem + ".found"):
        with open(stem + ".found") as text:
            found = json.load(text)
    return {
        "output": output,
        "found": found,
        "signal": os.WTERMSIG(status) if os.WIFSIGNALED(status) else 0,
        "exit_status": os.WEXITSTATUS(status) if os.WIFEXITED(status) else 0,
    }


def wait_for_one(deadlines: dict[int, float]) -> tuple[int, int]:
    """A child's pid and status. Its own alarm misses a hang inside the fork, and a check may turn that alarm off."""
    while True:
        for pid, deadline in deadlines.items():
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                return pid, status
            if time.monotonic() > deadline:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
                return pid, signal.SIGALRM
        time.sleep(0.002)


def run_jobs(jobs_file: str, timeout_s: float, cores: int, native: Any, known_operators: set[str]) -> list[Any]:
    with open(jobs_file, "rb") as file:
        jobs = importlib.import_module("opsbuild._runtime.records").parse_stored(file.read())
    running: dict[int, tuple[int, float]] = {}  # each child's job and deadline
    results: dict[int, Any] = {}

    def wait_until(at_most: int) -> None:
        while len(running) > at_most:
            pid, status = wait_for_one({pid: deadline for pid, (_, deadline) in running.items()})
            index, _ = running.pop(pid)
            kept_bytes = _KEPT_OUTPUT_BYTES * (1 + len(jobs[index]["arguments"].get("tests", [])))
            is_answer = jobs[index]["action"] == "run_script"
            results[index] = collect(f"{jobs_file}.{index}", status, sys.maxsize if is_answer else kept_bytes)

    sys.stdout.flush()
    for index, job in enumerate(jobs):
        wait_until(0 if job["action"] == "check" else cores - 1)  # a check may use every core, and all of a GPU
        open(f"{jobs_file}.{index}.output", "wb").close()
        limit_s = job.get("timeout_s") or timeout_s
        pid = os.fork()
        if pid == 0:
            run_child(job, f"{jobs_file}.{index}", limit_s, native, known_operators)
        running[pid] = index, time.monotonic() + limit_s
    wait_until(0)
    return [results[index] for index in range(len(jobs))]


def import_torch() -> None:
    """The import makes next to no garbage, and looking for it takes a tenth of the time.

    Its objects are then frozen, because a child that searched them would have to copy every page that they are on.
    """
    gc.disable()
    importlib.import_module("torch")
    gc.freeze()
    gc.enable()


def main() -> None:
    folder, timeout_s, cores = sys.argv[1], float(sys.argv[2]), int(sys.argv[3])
    native = import_own_package()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, timeout_s)
    import_torch()
    signal.setitimer(signal.ITIMER_REAL, 0)
    known_operators = native.registered_operators()
    loaded = [os.fsencode(path).decode(errors="replace") for path in native.mapped_files()]

    for line in sys.stdin:
        jobs_file = os.path.join(folder, line.strip())
        results = run_jobs(jobs_file, timeout_s, cores, native, known_operators)
        with open(jobs_file + ".draft", "w") as report:
            json.dump({"loaded": loaded, "results": results}, report)
        os.rename(jobs_file + ".draft", jobs_file + ".results")
        print(flush=True)  # output wakes the command at once
    os._exit(0)  # unloading torch takes longer than all the load tests


if __name__ == "__main__":
    main()
