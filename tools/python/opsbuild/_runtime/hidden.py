"""Finds the builder's folders again, which a prefix holds only as hashes. The command's support/hidden.hpp says how."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shlex
import sys
from typing import Any, Callable, Iterable

from opsbuild._runtime.environment import variable

_HIDDEN = "%[0-9a-f]{16}"
_is_hidden = re.compile(_HIDDEN).fullmatch
_words: dict[str, str] = {}  # all that this process has hashed, by their hashes


def hidden_word(word: str) -> str:
    if _is_hidden(word):
        return word
    hidden = "%" + hashlib.sha256(os.fsencode(word)).hexdigest()[:16]
    _words[hidden] = word
    return hidden


def hidden_path(path: str) -> str:
    return "/".join(name if name in ("", ".", "..") else hidden_word(name) for name in path.split("/"))


def hidden_folders(path: str) -> str:
    folder, slash, name = path.rpartition("/")
    return hidden_path(folder) + slash + name


def _given_names() -> Iterable[str]:
    texts = [*sys.path, *os.environ.values()]
    with contextlib.suppress(OSError):
        texts.append(os.getcwd())
    return {name for text in texts if isinstance(text, str) and "/" in text for name in re.split("[/:]", text)}


def _noted_name(hidden: str) -> Iterable[str]:
    cache = variable("XDG_CACHE_HOME") or f"{variable('HOME')}/.cache"
    with open(f"{cache}/opsbuild/names/{hidden}", "rb") as file:
        return [os.fsdecode(file.read())]


def _learn(names: Callable[..., Iterable[str]], *arguments: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        for name in names(*arguments):
            hidden_word(name)


class Revealer:
    """It lists each folder at most once, and gives one answer for a path, so keep it only for one look at the files."""

    def __init__(self) -> None:
        self._paths: dict[str, str] = {}
        self._listed: set[str] = set()

    def _name(self, folder: str, name: str) -> str:
        # Listing a shared /home from every rank is slow, and the variables mostly have the name.
        if name not in _words and not self._listed:
            _learn(_given_names)
        if name not in _words and folder not in self._listed:
            self._listed.add(folder)
            _learn(os.listdir, folder)
        if name not in _words:
            _learn(_noted_name, name)
        return _words.get(name, name)

    def path(self, path: str) -> str:
        """Any that is not absolute is returned as it is."""
        if not path.startswith("/") or "/%" not in path:
            return path
        if path not in self._paths:
            hidden_folder, _, name = path.rpartition("/")
            folder = self.path(hidden_folder) + "/"
            self._paths[path] = folder + (self._name(folder, name) if _is_hidden(name) else name)
        return self._paths[path]

    def everywhere(self, value: Any) -> Any:
        """For parsed JSON."""
        if isinstance(value, dict):
            return {self.path(key): self.everywhere(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.everywhere(item) for item in value]
        return self.path(value) if isinstance(value, str) else value


def elided(text: str) -> str:
    """For people: the text with "..." for each run of hidden names."""
    return re.sub(f"(/{_HIDDEN})+", "/...", text)


def revealed_in_text(text: str) -> str:
    return re.sub(rf"/[\w+.%/-]*{_HIDDEN}", lambda found: Revealer().path(found[0]), text)


def with_manifest_named(hint: str) -> str:
    """Reveals the manifest in a hint's command. This is done last, so that a load which succeeds lists no folder."""

    def named(found: re.Match[str]) -> str:
        path = Revealer().path(found[0])
        return shlex.quote(path) if elided(path) == path else "MANIFEST"

    return re.sub(rf"(/({_HIDDEN}|\.\.?(?=/)))*/{_HIDDEN}", named, hint)
