"""Keeps a setup.py that names /usr/local/cuda from mixing that toolkit's files with those of the one in use."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from opsbuild._serving.session import Session

# A list of an Extension's, the folder of a toolkit that belongs in it, and a file that shows such a folder.
_LISTS = (("include_dirs", "include", "cuda_runtime_api.h"), ("library_dirs", "lib64", "libcudart.so"))


def put_own_toolkit_first(extension: Any, cpp_extension: Any, run: Session) -> None:
    """The other folder stays, since cuDNN or another library may have been copied into it."""
    home = run.facts.cuda_home
    if not home or home != cpp_extension.CUDA_HOME or os.environ.get("PYTORCH_NVCC"):
        return
    for attribute, part, sign in _LISTS:
        folders, own = list(getattr(extension, attribute)), Path(home, part, sign)
        for place, folder in enumerate(folders):
            file = Path(folder, sign)
            if not file.exists() or not own.exists() or Path.cwd() in file.resolve().parents:
                continue
            if not file.samefile(own):
                setattr(extension, attribute, [*folders[:place], os.fspath(own.parent), *folders[place:]])
                run.note("repaired", text=f"{folder} is another CUDA toolkit's, so it is searched after the one in use")
            break
