"""Environment variables, read as the command reads them: blanks and one pair of quotes around a value do not count."""

from __future__ import annotations

import functools
import os
import pwd
import sysconfig

# Set while the command runs an op's check, in place of OPSBUILD_PREFIX, which cannot hold every path.
prefixes_under_test: list[str] = []


def clean_value(value: str) -> str:
    text = value.strip(" \t\r\n")
    if len(text) >= 2 and text[0] in "\"'" and text.find(text[0], 1) == len(text) - 1:
        return text[1:-1].strip(" \t\r\n")
    return text


def variable(name: str) -> str:
    return clean_value(os.environ.get(name, ""))


def _home_folder(user: str) -> str:
    """`user` is empty for the current one. As in the shell, HOME comes before the user database."""
    if not user and variable("HOME"):
        return variable("HOME")
    try:
        return (pwd.getpwnam(user) if user else pwd.getpwuid(os.getuid())).pw_dir
    except KeyError:
        return ""


def _absolute(path: str) -> str:
    first, slash, rest = path.partition("/")
    if first.startswith("~") and (home := _home_folder(first[1:])):
        path = home + slash + rest
    try:
        whole = path if path.startswith("/") else os.path.join(os.getcwd(), path)
    except FileNotFoundError:  # the working folder was deleted, so nothing is in it
        return path
    return "/" + "/".join(part for part in whole.split("/") if part not in ("", "."))


@functools.lru_cache(maxsize=None)
def _site_packages() -> str:
    return sysconfig.get_path("platlib")  # it takes longer than the rest of a Triton kernel's look-up


def default_prefixes() -> list[str]:
    """The one in site-packages, then one that `pip install --user` put elsewhere."""
    default = os.path.join(_site_packages(), "opsbuild_prefix")
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    packed = os.path.join(os.path.dirname(package), "opsbuild_prefix")
    return [default, *filter(os.path.isdir, [packed])]


def named_prefixes() -> list[str]:
    """The entries of OPSBUILD_PREFIX, as absolute paths."""
    entries = [clean_value(entry) for entry in variable("OPSBUILD_PREFIX").split(":")]
    return [_absolute(entry) for entry in entries if entry]


def searched_prefixes() -> list[str]:
    """The entries of OPSBUILD_PREFIX, then the default ones."""
    named = prefixes_under_test or named_prefixes()
    return list(dict.fromkeys([*named, *default_prefixes()]))


def probe_timeout_s() -> float:
    try:
        return float(variable("OPSBUILD_PROBE_TIMEOUT"))
    except ValueError:
        return 60
