"""Lets pip take a source distribution whose setup.py adds a label such as `+cu132` to its version, as uv does.

pip would call that release inconsistent, and go back to older ones until it had found one without a label.
"""

from __future__ import annotations

from typing import Any

from opsbuild._serving import session


def patch_candidates(module: Any) -> None:
    owner: Any = getattr(module, "_InstallRequirementBackedCandidate", None)
    check = getattr(owner, "_check_metadata_consistency", None)
    if check is None:
        return

    def check_all_but_the_label(candidate: Any, metadata: Any) -> None:
        run, listed, built = session.current(), candidate._version, metadata.version
        if run and getattr(built, "local", None) and str(listed) == built.public and not candidate._link.is_wheel:
            run.note("repaired", text=f"pip takes `{candidate._name}` {built} for the {listed} that its archive names")
            candidate._version = built
        check(candidate, metadata)

    owner._check_metadata_consistency = check_all_but_the_label
