"""`opsbuild run -- pip wheel` beside plain pip, on real packages."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "scenarios"))
from downloads import source_distribution

# With no GPU and no --arch it builds its seven C++ files, and leaves out its CUDA code.
FIRST = ("torch-scatter", "2.1.2")


def timed(argv, folder):
    """Seconds, the most memory that its processes held at once in MB, and what it printed."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = {**os.environ, "PATH": path, "TORCH_NO_COMPILER_WRAPPER": "1", "XDG_CACHE_HOME": str(folder / "cache")}
    variables["OPSBUILD_NO_INCIDENTAL"] = "1"  # Triton's library is no part of a package's build
    variables.pop("MAX_JOBS", None)
    start, peak_kb = time.perf_counter(), 0
    with open(folder / "log", "w") as log:
        process = subprocess.Popen(argv, cwd=folder, env=variables, stdout=log, stderr=log, start_new_session=True)
        while process.poll() is None:
            sizes = subprocess.run(["ps", "-o", "rss=", "-s", str(process.pid)], capture_output=True, text=True).stdout
            peak_kb = max(peak_kb, sum(map(int, sizes.split())))
            time.sleep(0.5)
    printed = (folder / "log").read_text()
    assert process.returncode == 0, printed
    return time.perf_counter() - start, peak_kb // 1000, printed


def measure(command, folder):
    """Yields a label, our result and plain pip's."""
    pip = [sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--no-cache-dir", "-w", "dist"]
    run = [command, "run", "--strict", "--"]
    archive = source_distribution(*FIRST, folder)
    plain = timed([*pip, archive], folder)
    yield f"first build of {FIRST[0]}", timed([*run, *pip, archive], folder), plain
    yield "the same archive again", timed([*run, *pip, archive], folder), plain

    shutil.unpack_archive(archive, folder / "edited")
    (edited,) = (folder / "edited").iterdir()
    with open(edited / "csrc/cpu/scatter_cpu.cpp", "a") as file:
        file.write("int edited;\n")
    yield "one source edited", timed([*run, *pip, edited], folder), plain


def run(scratch):
    """One line for each measure."""
    folder = scratch / "pip"
    folder.mkdir()
    command = os.environ.get("OPSBUILD_COMMAND") or Path(sys.executable).with_name("opsbuild")
    for label, (ours_s, ours_mb, printed), (plain_s, plain_mb, _) in measure(command, folder):
        compiled = sum(map(int, re.findall(r"([0-9]+) of [0-9]+ files? compiled", printed)))
        times = f"{ours_s:.1f} s against {plain_s:.1f} s, {plain_s / ours_s:.2f}x"
        yield f"{label}: {times}; {compiled} files compiled; {ours_mb} MB against {plain_mb} MB"
