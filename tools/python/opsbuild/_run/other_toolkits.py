"""Keeps a setup.py that names /usr/local/cuda from mixing that toolkit's files with those of the one in use."""

from __future__ import annotations

import os
from typing import Any

from opsbuild._serving.session import Session

# A list of an Extension's, the folder of a toolkit that belongs in it, and a file that shows such a folder.
_LISTS = (("include_dirs", "include", "cuda_runtime_api.h"), ("library_dirs", "lib64", "libcudart.so"))


def put_own_toolkit_first(extension: Any, cpp_extension: Any, run: Session) -> None:
    """Acts only where both are listed. The other stays, since it may hold libraries that this one lacks."""
    home = run.facts.cuda_home
    if not home or home != cpp_extension.CUDA_HOME or os.environ.get("PYTORCH_NVCC"):
        return
    for attribute, part, sign in _LISTS:
        folders, own = list(getattr(extension, attribute)), os.path.realpath(os.path.join(home, part, sign))
        files = [os.path.realpath(f"{folder}/{sign}") for folder in folders]  # setuptools takes any value for a folder
        for place, file in enumerate(files[: files.index(own)] if own in files else []):
            if os.path.exists(file) and not file.startswith(os.getcwd() + os.sep):
                text = f"{folders[place]} is another CUDA toolkit's, so it is searched after the one in use"
                run.note("repaired", text=text)
                folders.insert(place, folders.pop(files.index(own)))
                setattr(extension, attribute, folders)
                break
