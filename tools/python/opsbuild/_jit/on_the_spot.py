"""Under `opsbuild run`, builds a call of `load` into the prefix at once."""

from __future__ import annotations

from typing import Any, Callable

from opsbuild import OpUnavailable
from opsbuild._jit import capture
from opsbuild._jit.call import Call
from opsbuild._runtime.loader import OpenBuild
from opsbuild._serving.session import Session, Step

_built: set[str] = set()


def build(session: Session, call: Call, key: str, open_build: Callable[[], OpenBuild]) -> OpenBuild:
    """A build that the prefix has may be for other GPUs, so the command is asked once for each call in any case."""
    if key in _built:
        try:
            return open_build()
        except OpUnavailable:
            pass  # a file was edited since
    with session.scratch() as notes:
        capture.write_call(call, notes)
        answer = Step(session, "call", calls=str(notes / "calls"), key=key, archs=call.gpu_archs).answer()
    session.note_answer(answer)
    op = answer.get("ops", [answer])[0]
    if op["reason"]:
        raise OpUnavailable(call.name, "failed", op["reason"], op["fix"], op.get("kind"))
    _built.add(key)
    opened = open_build()
    session.note(
        "built", name=call.name, files=op["files"], compiled=op["compiled"], archs=op["archs"], is_published=True
    )
    return opened


def compile_with_torch(session: Session, refusal: OpUnavailable, leave_to_torch: Callable[[], Any]) -> Any:
    """torch may succeed where opsbuild has not. If it fails too, the program gets the kind of error that it expects."""
    try:
        session.is_running_commands = True
        loaded = leave_to_torch()
    except Exception as error:
        session.note("failed", name=refusal.op, reason=refusal.cause, fix=refusal.fix, kind=refusal.kind)
        error.args = (f"{error}\n\nopsbuild: {refusal}",)
        raise
    finally:
        session.is_running_commands = False
    session.note_left(f"torch's own build of `{refusal.op}`", refusal.cause.partition("\n")[0])
    session.warn(f"`{refusal.op}` is not served from the prefix, so later runs need a compiler", refusal.fix)
    return loaded
