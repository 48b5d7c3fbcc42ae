"""Under `opsbuild run`, has a call of `load` built into the prefix at once."""

from __future__ import annotations

import contextlib
import json
from typing import Any, Callable

from opsbuild import OpUnavailable
from opsbuild._jit import matching, notes
from opsbuild._jit.call import Call, digest
from opsbuild._runtime import records
from opsbuild._runtime.records import Record
from opsbuild._serving.protocol import BuildCall, BuiltCall, Told
from opsbuild._serving.session import Declined, Session


def _record_of(built: BuiltCall) -> list[Record]:
    return [record for record in records.read_records(built.prefix, built.op).records if record["build"] == built.build]


def build(session: Session, call: Call, cuda_home: str) -> tuple[str, Record]:
    """The prefix may have a build for other GPUs or with other tools, so `run` is asked once for each call in any case.

    Ranks take turns, and those after the first find its answer in a file of the session's.
    """
    same_calls = digest(call.extension_name, sorted(call.checksums), sorted(call.flags("nvcc").gpu_archs()))
    with session.locked(f"answers-{same_calls}") as file:
        file.seek(0)
        answers = [BuiltCall(*json.loads(line)) for line in file if line.endswith("\n")]
        for record in (record for answer in answers for record in _record_of(answer)):
            matching.remember(record)
        key = call.key
        with contextlib.suppress(OpUnavailable):
            prefix, record = matching.find_known(call)
            if any(answer.build == record["build"] for answer in answers):
                return prefix, record
            if record["serves"].get("extension_name") in ("-", call.extension_name):
                key = record["serves"]["call"] or key  # a program may write its sources to a new folder each time
        try:
            with session.scratch() as folder:
                notes.write_call(call, key, folder)
                built = BuiltCall(**session.build(call.name, BuildCall(str(folder), cuda_home)))
        except Declined as declined:
            reason, fix, kind = declined.problem
            raise OpUnavailable(call.name, "failed", reason, fix, kind or None) from None
        file.write(json.dumps(built) + "\n")
    for record in _record_of(built):
        if test := record.get("unknown_input"):
            session.warn(
                f"`{call.name}` will not be served to later runs, since the header in {test} is not known",
                "write that header's name out in the test",
            )
        return built.prefix, record
    return matching.find(call)  # it has been replaced already


def compile_with_torch(session: Session, refusal: OpUnavailable, leave_to_torch: Callable[[], Any]) -> Any:
    """torch may succeed where opsbuild has not. If it fails too, the program gets the kind of error that it expects."""
    try:
        session.is_running_commands = True
        loaded = leave_to_torch()
    except Exception as error:
        session.note("failed", refusal.op, problem=Told(refusal.cause, refusal.fix, refusal.kind or ""))
        error.args = (f"{error}\n\nopsbuild: {refusal}",)
        raise
    finally:
        session.is_running_commands = False
    session.note_left(f"torch's own build of `{refusal.op}`", refusal.cause.partition("\n")[0])
    session.warn(f"`{refusal.op}` is not served from the prefix, so later runs need a compiler", refusal.fix)
    return loaded
