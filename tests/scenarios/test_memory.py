"""Compilers run as far in parallel as their measured memory allows."""

import re
import shutil
import sys

# Plays a compiler that takes that many MB, and notes when it starts and ends.
HUNGRY = """import sys, time
name, megabytes, log = sys.argv[1:]
print("+" + name, file=open(log, "a"))
held = b"x" * (int(megabytes) << 20)
time.sleep(1.5 if name == "slow" else 0.4)
print("-" + name, file=open(log, "a"))
"""
LIMIT = (700 + 650) << 20  # the load test gets the first part


def build_with(shop, megabytes, jobs=2):
    """Returns the starts and ends, in order."""
    log = shop.folder / "log"
    log.write_text("")
    shop.write(shop.folder / "hungry.py", HUNGRY)
    eat = f'{sys.executable} -S {shop.folder}/hungry.py "$(basename "$word" .cpp)" "$(cat {shop.folder}/size)" {log}'
    body = f'for word; do case $word in *hungry/*.cpp) {eat};; esac; done\nexec {shutil.which("c++")} "$@"'
    env = {"CXX": str(shop.script("fake/c++", body))}
    shop.write(shop.folder / "size", str(megabytes))
    shop.op(
        files={f"hungry/{name}.cpp": f"int {name};" for name in ("first", "slow")}, sources=["demo.cpp", "hungry/*.cpp"]
    )
    limited = shop.private_mounts(f"mount -t tmpfs none /sys/fs/cgroup; echo {LIMIT} > /sys/fs/cgroup/memory.max")
    shop.build("--force", "--jobs", str(jobs), env=env, before=limited).succeeded()
    return " ".join(log.read_text().split())


def test_small_compilers_run_together(quick):
    assert re.fullmatch(r"\+\w+ \+\w+ -\w+ -\w+", build_with(quick, 10))


def test_a_compiler_gives_way_when_the_guess_was_too_low_and_the_next_build_knows_better(quick):
    assert re.fullmatch(r"\+\w+ \+\w+ -\w+ \+(\w+) -\1", build_with(quick, 400))
    assert re.fullmatch(r"\+(\w+) -\1 \+(\w+) -\2", build_with(quick, 400))


def test_the_file_that_took_longest_starts_first(quick):
    """With two jobs, two would start at the same moment."""
    assert build_with(quick, 10, jobs=1) == "+first -first +slow -slow"
    assert build_with(quick, 10, jobs=1) == "+slow -slow +first -first"


def test_a_new_file_that_includes_torch_starts_before_a_larger_one(quick):
    files = {
        "large.cpp": "int large;" + "\n" * 5000,
        "small.cpp": '#include "own.h"',
        "own.h": "#if 0\n#include <ATen/a.h>\n#endif",
    }
    quick.op(files=files, abi="torch", sources=["demo.cpp", "large.cpp", "small.cpp"])
    printed = quick.build("--jobs", "1").succeeded().stderr
    assert re.findall(r"compiled (\w+)\.cpp", printed) == ["small", "large", "demo"]


def test_an_op_is_linked_while_another_still_compiles(quick):
    waits = f"for _ in $(seq 600); do [ -e {quick.folder}/linked ] && break; sleep 0.1; done"
    body = f'case "$*" in *late.cpp*) {waits};; *opsbuild_early*) touch {quick.folder}/linked;; esac'
    env = {"CXX": str(quick.script("fake/c++", f'{body}\nexec {shutil.which("c++")} "$@"'))}
    printed = quick.ops(early="int a;", late="int b;").build("--jobs", "2", env=env).succeeded("2 built").stderr
    assert re.findall(r"(?:compiled|linked) \w+", printed) == [
        "compiled early",
        "linked early",
        "compiled late",
        "linked late",
    ]
