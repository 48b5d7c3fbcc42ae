"""`run` names the compilers that a job starts behind its back."""

import subprocess
import sys

import pytest
import toy

SOURCE = '#include <cstdio>\nint answer() { return std::puts(""); }\n'


def from_c(line):
    """Starts it as native code would, where no hook in Python sees it."""
    return "-c", f"import ctypes; raise SystemExit(ctypes.CDLL(None).system({line.encode()!r}))"


def test_compilers_that_native_code_starts_are_named(shop):
    shop.write(shop.folder / "a.cpp", SOURCE)
    shop.write(shop.folder / "k.cu", "__global__ void k() {}\n")
    shop.record(*from_c("/usr/bin/g++ -c a.cpp")).succeeded(
        "opsbuild: this job also compiled with g++, and will still need it\n"
    )
    # nvcc runs gcc, which is no second compiler.
    nvcc = shop.report(cuda=True)["machine"]["cuda"]["nvcc"]
    shop.record(*from_c(f"{nvcc} -cubin k.cu && c++ -c a.cpp")).succeeded(
        "this job also compiled with nvcc and c++, and will still need them\n"
    )


def test_a_compiler_that_takes_the_place_of_the_job_is_named(shop):
    shop.write(shop.folder / "a.cpp", SOURCE)
    shop.run("run", "--no-cuda", "--", "sh", "-c", "sleep 0.2; exec g++ -c a.cpp").succeeded("also compiled with g++")


@pytest.mark.parametrize("case", ["version", "recorded", "package", "bystander"])
def test_no_other_start_of_a_compiler_is_named(shop, case):
    source = shop.write(shop.folder / "a.cpp", SOURCE)
    toy.install(shop)
    job = {
        "version": from_c("for i in $(seq 50); do g++ --version; done"),
        "recorded": toy.printing("answer('#include <stdio.h>\\n' + ANSWER, ['-O2'])"),
        "package": [shop.write(shop.folder / "setup.py", from_c("g++ -c a.cpp")[1])],
        "bystander": ("-c", "print(flush=True); input()"),
    }[case]
    argv = [shop.command, "run", "--no-cuda", "--", sys.executable, *job]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(argv, env=shop.variables(), cwd=shop.folder, text=True, **pipes) as run:
        if case == "bystander":
            run.stdout.readline()
            shop.execute(["g++", "-c", source]).succeeded()
        told = run.communicate("\n")[1]
    assert run.returncode == 0 and "also compiled" not in told, told
