"""Failures from public bug reports, each as a small input in tests/data/reports. test_harm.py has prevented ones."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import tomllib
from workshop import plain_source


@dataclass
class Case:
    """A table of a TOML file. Its op's sources are demo.cpp and demo.cu, unless `keys` names others."""

    cause: list = field(default_factory=list)  # pieces of the one error; with none, the build must pass
    fix: list = field(default_factory=list)  # pieces of its hint
    tried: bool = False  # the fix must have been seen to work
    url: str = ""
    truth: str = ""  # the cause and the fix, as the report has them
    files: dict = field(default_factory=dict)
    keys: dict = field(default_factory=dict)
    setup: str = ""  # a shell script, in which $PYTHON has torch
    env: dict = field(default_factory=dict)  # {src} stands for the manifest's folder
    arch: str = ""
    # Where the real compile is very slow, tests/unit/inquiry_test.cpp replays the tool's saved `output`, and the run
    # here is left out of CI. The step `passes_with` some text in its command or source, or `passes_without` it. `flags`
    # are what the manifest's `key` puts in the command. It may also have `fails_to_load` and `empty_files`.
    replay: dict = field(default_factory=dict)

    def needs_torch(self):
        texts = [self.setup, *self.files.values()]
        return bool(self.arch) or "abi" in self.keys or any("<torch/" in text or "PYTHON" in text for text in texts)

    def build(self, shop):
        sources = [name for name in ("demo.cpp", "demo.cu") if name in self.files] or ["demo.cpp"]
        shop.op(plain_source(), self.files, **{"sources": sources, **self.keys})
        folder = shop.manifest.parent
        shop.execute(["sh", "-ec", f'cd "$0"\n{self.setup}', folder], {"PYTHON": sys.executable}).succeeded()
        path = shop.environment["PATH"]
        env = {name: value.replace("{src}", str(folder)).replace("$PATH", path) for name, value in self.env.items()}
        return shop.build("--json", *(["--arch", self.arch] if self.arch else []), cuda=bool(self.arch), env=env)


def read_cases(file):
    return {name: Case(**table) for name, table in tomllib.loads(file.read_text()).items()}


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=name, marks=[pytest.mark.slow, pytest.mark.real_torch] if case.replay else [])
        for file in sorted((Path(__file__).parents[1] / "data/reports").glob("*.toml"))
        for name, case in read_cases(file).items()
    ],
)
def test_a_reported_failure_is_explained(request, case):
    result = case.build(request.getfixturevalue("shop" if case.needs_torch() else "quick"))
    if not case.cause:
        result.succeeded("1 built")
        return
    result.failed(case.cause, case.fix, 2 if not result.stdout else 1)
    told = [row["last_failure"] or row for row in result.json["ops"]] if result.stdout else []
    assert any(problem["fix_tried"] for problem in told) == case.tried, result.stderr
    assert case.tried == any(words in result.stderr for words in ("; with that, ", "; without it ", "; without them "))
