"""Proposes a file that includes several of an op's C++ sources. Its patterns only guess; prove_joins.py decides."""

import os
import re
from pathlib import Path
from typing import Iterator, Sequence

_INCLUDE = re.compile(r'^\s*#\s*include\b\s*(?:["<]([^">]+)[">])?', re.MULTILINE)
_MACRO = re.compile(r"^\s*#\s*define\s+(\w+)", re.MULTILINE)
# Pragmas that last, and signs that a macro of the file's may be a header's too.
_MEDDLING = re.compile(r"#\s*(pragma\s+(?!omp|unroll|once)|undef\b|ifndef\s+(\w+)\s+#\s*define\s+\2\b)")
# DeepSpeed's formatter starts every declaration of a namespace in the first column, and labels the namespace's end.
_DECLARED = r"\b[^=;(\[{]*?[\s*&](\w+)\s*[=;(\[{]"
_NAME = re.compile(r"^\w+" + _DECLARED, re.MULTILINE)
_STATIC_NAME = re.compile(r"^(?:static|const|constexpr)" + _DECLARED, re.MULTILINE)
_UNNAMED_NAMESPACE = re.compile(r"^namespace\s*\{(.*?)(?:^\}\s*// namespace$|\Z)", re.MULTILINE | re.DOTALL)
_GUARD = re.compile(r"#\s*pragma\s+once|#\s*ifndef\s+(\w+)\s+#\s*define\s+\1\b")


def _text(path: str) -> str:
    return Path(path).read_text(errors="replace")


def _can_share(text: str) -> bool:
    """A macro that is set before an #include may be meant for that header, which another source has read already."""
    macro = _MACRO.search(text)
    return not _MEDDLING.search(text) and not (macro and _INCLUDE.search(text, macro.end()))


def _private_names(text: str) -> set[str]:
    return {*_STATIC_NAME.findall(text), *_NAME.findall("\n".join(_UNNAMED_NAMESPACE.findall(text)))}


def included_names(text: str) -> list[str]:
    return list(filter(None, _INCLUDE.findall(text)))


def own_headers(path: str, include_dirs: Sequence[str], seen: set[str]) -> Iterator[str]:
    for name in included_names(_text(path)):
        places = (os.path.normpath(os.path.join(folder, name)) for folder in (os.path.dirname(path), *include_dirs))
        header = next(filter(os.path.isfile, places), None)
        if header and header not in seen:
            seen.add(header)
            yield from own_headers(header, include_dirs, seen)
            yield header


def join(sources: Sequence[str], include_dirs: Sequence[str], root: str) -> tuple[list[str], str]:
    """The sources that are joined, and the file's text, which is the same wherever `root` is."""
    joined: list[str] = []
    all_private: set[str] = set()
    all_words: set[str] = set()
    for path in sources:
        text = _text(path)
        private, words = _private_names(text), set(re.findall(r"\w+", text))
        if path.endswith(".cpp") and _can_share(text) and not (private & all_words or words & all_private):
            joined.append(path)
            all_private |= private
            all_words |= words
    if len(joined) < 2:
        return [], ""
    own_dirs = [folder for folder in include_dirs if folder.startswith(root + os.sep)]
    lines = []
    seen: set[str] = set()
    for path in joined:
        macros = sorted(set(_MACRO.findall(_text(path))))
        lines += [f'#pragma push_macro("{name}")' for name in macros]
        lines.append(f'#include "{os.path.relpath(path, root)}"')
        lines += [f'#pragma pop_macro("{name}")' for name in macros]
        # #import of a header that has been read only keeps it from being read again, as a guard would have.
        unguarded = (header for header in own_headers(path, own_dirs, seen) if not _GUARD.search(_text(header)))
        lines += [f'#import "{os.path.relpath(header, root)}"' for header in unguarded]
    return joined, "\n".join([*lines, ""])
