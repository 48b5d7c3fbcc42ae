"""The reader of ninja files gives the commands that ninja itself would run."""

import random

import pytest

from opsbuild._run.commands import ninja_commands
from opsbuild._serving.session import Declined
from opsbuild._tools.ninja_file import read_steps

PIECES = ["-O2", "$a", "${b}x", "$c-", "'$$ORIGIN'", "a$:b", "x$ y", "$\n    -g", '"two words"', "$absent", "é"]
PATHS = ["a.cpp", "b$ c.cu", "/d/e$:f.c", "$a.cc", "$name/g.cpp"]


def random_file(seed):
    choose = random.Random(seed)

    def text(*more):
        return " ".join(choose.choices([*PIECES, *more], k=choose.randint(0, 4)))

    once = choose.choice(["", "$depfile"])  # ninja 1.11 takes a second use for a cycle
    lines = ["# a comment", "name = n", "a = first", f"b = {text()}", f"c- = {text()}", ""]
    lines += ["rule compile", f"  depfile = {text('$out')}", f"  command = cc {text()} {once} -c $in -o $out", ""]
    lines += ["rule link", f"  command = cc $in {text()} -o $out", f"b = {text()}"]
    objects = [f"{number}$ .o" for number in range(choose.randint(1, 3))]
    for name in objects:
        lines += [f"build {name}: compile {choose.choice(PATHS)}{choose.choice(['', ' | hidden.h', ' || early'])}"]
        lines += choose.choice([[], [f"  b = {text()}"], [f"  depfile = {text()}"]])
    return "\n".join([*lines, f"build $name.so: link {' '.join(objects)}", "default $name.so", ""])


def test_it_agrees_with_ninja(tmp_path):
    for seed in range(150):
        (tmp_path / "build.ninja").write_text(text := random_file(seed))
        assert [step.words for step in read_steps(text)] == ninja_commands(str(tmp_path)), text


@pytest.mark.parametrize(
    "more, cause",
    [
        ("subninja other.ninja", "`subninja`"),
        ("build second.so: link 0$ .o", "several targets"),
        ("build x y: link n.so", "several outputs"),
        ("build all: phony n.so", "no command"),
        ("rule strip\n  command = strip $in && touch $out\nbuild x: strip n.so", "need a shell"),
    ],
)
def test_what_it_does_not_know_is_declined(more, cause):
    with pytest.raises(Declined, match=cause):
        read_steps(f"{random_file(0)}{more}\n")
