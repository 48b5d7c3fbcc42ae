"""Reads the commands out of a ninja file that builds one library. A job that is served has no ninja to ask."""

from __future__ import annotations

import re
import shlex
from typing import Callable, NamedTuple

from opsbuild._run.commands import shell_words
from opsbuild._serving.protocol import Told
from opsbuild._serving.session import Declined

_BINDING = re.compile(r"( *)([\w.-]+) *= *(.*)")
_PATH_OR_SIGN = re.compile(r"(?:\$.|[^$ :|])+|[:|]")


class Step(NamedTuple):
    rule: str
    words: list[str]
    inputs: list[str]
    output: str


def _unknown(what: str) -> Declined:
    return Declined(Told(f"its ninja file has {what}, which opsbuild does not know", "upgrade opsbuild"))


def _expanded(text: str, value_of: Callable[[str], str]) -> str:
    return re.sub(r"\$(?:([$ :])|\{([\w.-]+)\}|([\w-]+))", lambda m: m[1] or value_of(m[2] or m[3]), text)


def _step(line: str, own: dict[str, str], rules: dict[str, dict[str, str]], common: dict[str, str]) -> Step:
    paths = [_expanded(path, lambda name: {**common, **own}.get(name, "")) for path in _PATH_OR_SIGN.findall(line)]
    if len(paths) < 3 or paths[1] != ":" or "command" not in rules.get(paths[2], {}):
        raise _unknown("a step with several outputs or no command")
    output, _, rule, *inputs = paths[: paths.index("|")] if "|" in paths else paths
    known = {"in": shlex.join(inputs), "out": shlex.quote(output), **own}

    def value_of(name: str) -> str:
        if name in known:
            return known[name]
        return _expanded(rules[rule][name], value_of) if name in rules[rule] else common.get(name, "")

    return Step(rule, shell_words(value_of("command")), inputs, output)


def read_steps(text: str) -> list[Step]:
    """In the file's order. Raises Declined."""
    common: dict[str, str] = {}
    rules: dict[str, dict[str, str]] = {}
    builds: list[tuple[str, dict[str, str]]] = []
    block, is_rule = common, False
    for line in re.sub(r"(\$\$)|\$\n *", r"\1", text).split("\n"):
        keyword, _, rest = line.partition(" ")
        if binding := _BINDING.fullmatch(line):
            indent, name, value = binding.groups()
            is_late = indent and is_rule  # a rule's values are expanded for each step
            (block if indent else common)[name] = value if is_late else _expanded(value, lambda n: common.get(n, ""))
        elif keyword == "rule":
            block, is_rule = rules.setdefault(rest.strip(), {}), True
        elif keyword == "build":
            block, is_rule = {}, False
            builds.append((rest, block))
        elif keyword != "default" and line.strip()[:1] not in ("", "#"):
            raise _unknown(f"`{keyword}`")
    steps = [_step(line, own, rules, common) for line, own in builds]
    used = {path for step in steps for path in step.inputs}
    if not steps or [step for step in steps if step.output not in used] != steps[-1:]:
        raise _unknown("several targets")
    return steps
