"""A compiler's flags as options with roles, in whatever way they are spelled.

This is the twin of the command's invocation/, which describes the types. Both read options.txt, and no other code
knows how a flag is spelled.
"""

from __future__ import annotations

import functools
import os
import re
import shlex
from typing import Callable, Iterable, NamedTuple, Sequence

from opsbuild._runtime.hidden import hidden_path, hidden_word

GPU_ARCHS = ("gpu_pair", "gpu_source", "gpu_code")
SEARCH_FOLDERS = ("include_folder", "system_folder", "quoted_folder", "late_folder", "library_folder")
_FOLDERS = (*SEARCH_FOLDERS, "other_folder")
_PUBLIC = (*GPU_ARCHS, "library", "optimization", "standard")
FILES = ("forced_header", "forced_macros", "option_file", "other_file", "input")
_RECEIVERS = {"to_compiler": "cc", "to_preprocessor": "cpp", "to_assembler": "as", "to_linker": "ld"}
_NESTING_LIMIT = 3


class Option(NamedTuple):
    role: str
    value: str
    dialect: str
    lead: tuple[str, ...]

    @property
    def words(self) -> list[str]:
        return [*self.lead[:-1], self.lead[-1] + self.value]


class _Spelling(NamedTuple):
    name: str
    sign: str
    is_list: bool
    role: str

    def fitted_length(self, word: str) -> int:
        if self.sign == "=" and word.startswith(self.name + "="):
            return len(self.name) + 1
        return len(self.name) if word == self.name or (self.sign in ("*", "_") and word.startswith(self.name)) else 0


@functools.lru_cache(maxsize=None)
def _table() -> dict[str, list[_Spelling]]:
    table: dict[str, list[_Spelling]] = {}
    with open(os.path.join(os.path.dirname(__file__), "options.txt"), encoding="ascii") as file:
        for dialect, role, *texts in (line.split() for line in file if line.strip() and line[0] != "#"):
            for text in texts:
                bare = text[:-1] if text.endswith(",") else text
                name, sign = (bare[:-1], bare[-1]) if bare[-1] in "*_=" else (bare, "")
                table.setdefault(dialect, []).append(_Spelling(name, sign, bare != text, role))
    return table


@functools.lru_cache(maxsize=4096)
def _find_spelling(dialect: str, word: str) -> _Spelling | None:
    begun = [spelling for spelling in _table()[dialect] if word.startswith(spelling.name)]
    best = max(begun, key=lambda spelling: spelling.fitted_length(word), default=None)
    if best and best.fitted_length(word):
        return best
    return _find_spelling("cc", word) if dialect in ("cpp", "nvcc") else None


class _Parser:
    def __init__(self, dialect: str, words: Sequence[str], depth: int) -> None:
        self._dialect, self._words, self._depth, self._next = dialect, words, depth, 0
        self.lacks_value = False
        self.arguments: list[tuple[list[str], list[Option]]] = []
        while self._next < len(words):
            first, options = self._next, self._read_argument()
            self.arguments.append((list(words[first : self._next]), options))

    def _take(self) -> str:
        self._next += 1
        return self._words[self._next - 1]

    def _coming_spelling(self) -> _Spelling | None:
        return _find_spelling(self._dialect, self._words[self._next]) if self._next < len(self._words) else None

    def _read_option(self, spelling: _Spelling | None) -> Option:
        word = self._take()
        if spelling is None:
            return Option("other" if word.startswith("-") else "input", word, self._dialect, ("",))
        if word != spelling.name or spelling.sign in ("", "*"):
            length = spelling.fitted_length(word)
            return Option(spelling.role, word[length:], self._dialect, (word[:length],))
        self.lacks_value = self._next == len(self._words)
        if self.lacks_value:
            return Option("other", word, self._dialect, ("",))
        return Option(spelling.role, self._take(), self._dialect, (word, ""))

    def _items_of(self, option: Option, spelling: _Spelling) -> list[str]:
        is_nvcc = self._dialect == "nvcc"
        if not spelling.is_list or (is_nvcc and re.search(r"[\\\"'\[]", option.value)):
            return [option.value]
        return list(filter(None, re.split("[, ]" if is_nvcc and option.role in _RECEIVERS else ",", option.value)))

    def _read_argument(self) -> list[Option]:
        spelling = self._coming_spelling()
        whole = self._read_option(spelling)
        if spelling is None or self.lacks_value:
            return [whole]
        if whole.role not in _RECEIVERS:
            options = [whole._replace(value=item) for item in self._items_of(whole, spelling)]
        else:
            options = (
                self._read_handed_on(whole, self._items_of(whole, spelling)) if self._depth < _NESTING_LIMIT else []
            )
        return options or [whole._replace(role="other")]

    def _read_handed_on(self, carrier: Option, items: list[str]) -> list[Option]:
        inner, following = _Parser(_RECEIVERS[carrier.role], items, self._depth + 1), self._coming_spelling()
        if inner.lacks_value and following and following.role == carrier.role:
            items += self._items_of(self._read_option(following), following)
            inner = _Parser(_RECEIVERS[carrier.role], items, self._depth + 1)
        return [
            option._replace(lead=tuple(word for part in option.lead for word in carrier._replace(value=part).words))
            for _, options in inner.arguments
            for option in options
        ]


class Invocation:
    """`dialect` is "cc" for GCC's or Clang's driver, or "nvcc"."""

    def __init__(self, dialect: str, words: Iterable[str]) -> None:
        self.dialect, self.words = dialect, list(words)
        self._arguments = _Parser(dialect, self.words, 0).arguments

    def options(self, *roles: str) -> list[Option]:
        return [option for _, options in self._arguments for option in options if not roles or option.role in roles]

    def values(self, *roles: str) -> list[str]:
        return [option.value for option in self.options(*roles)]

    def rewritten(self, change: Callable[[Option], Option | None]) -> Invocation:
        """`change` returns an option as it is to be, or None to remove it."""
        words = []
        for typed, options in self._arguments:
            kept = [option for option in map(change, options) if option is not None]
            words += typed if kept == options else [word for option in kept for word in option.words]
        return Invocation(self.dialect, words)

    def without(self, *roles: str) -> Invocation:
        return self.rewritten(lambda option: None if option.role in roles else option)

    def with_absolute_paths(self, folder: str) -> Invocation:
        def absolute(option: Option) -> Option:
            path = os.path.join(folder, option.value)
            is_path = option.role in _FOLDERS or (option.role in FILES and os.path.isfile(path))
            if option.value[:1] in ("", "=", "/") or not (
                is_path or (option.role == "toolchain" and os.path.lexists(path))
            ):
                return option
            keeps_slash = option.role == "other_folder" and path.endswith("/")
            return option._replace(value=os.path.normpath(path) + ("/" if keeps_slash else ""))

        return self.rewritten(absolute)

    def hidden(self) -> Invocation:
        """As a record has them, with hashes in place of the values that may be private."""

        def hide(option: Option) -> Option:
            value = option.value
            if not value or (option.role in _PUBLIC and "/" not in value):
                return option
            if option.role in SEARCH_FOLDERS:
                return option._replace(value=hidden_path(value))
            return option._replace(value="-" + hidden_word(value[1:]) if value[0] == "-" else hidden_word(value))

        return self.rewritten(hide)

    def gpu_archs(self) -> set[str]:
        """As "9.0a". nvcc gives a suffix on either side of a -gencode to the code."""
        archs = set()
        for value in (*self.values("gpu_pair"), " ".join([*self.values("gpu_source")[-1:], *self.values("gpu_code")])):
            named = re.findall(r"(?:sm|compute|lto)_([0-9]+)([0-9])([af]?)", value)
            suffix = max((suffix for _, _, suffix in named), default="")
            archs |= {f"{major}.{minor}{own or suffix}" for major, minor, own in named}
        return archs


def flags_in_variable(dialect: str, value: str) -> Invocation:
    try:
        return Invocation(dialect, shlex.split(value))
    except ValueError:
        return Invocation(dialect, value.split())
