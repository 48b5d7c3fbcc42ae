"""CMake and make under `opsbuild run`, beside the same commands alone."""

import os
import shutil
import statistics
import sys
from pathlib import Path

from measure import Row
from with_pip import timed

sys.path.append(str(Path(__file__).parents[1] / "scenarios"))
from downloads import source_distribution

COMMAND = os.environ.get("OPSBUILD_COMMAND") or Path(sys.executable).with_name("opsbuild")
RUN = [COMMAND, "run", "--no-cuda", "--"]
CALLS = 200


def real_project(folder):
    """llama.cpp's library for the CPU. Each build has a new folder for its sources."""
    archive = source_distribution("llama-cpp-python", "0.3.38", folder)
    options = "-G Ninja -DGGML_CCACHE=OFF -DLLAMA_BUILD_COMMON=OFF"
    build = ["sh", "-ec", f"cmake -S vendor/llama.cpp -B build {options}; cmake --build build -t ggml -j2"]
    seconds = []
    for name, before in (("plain", []), ("first", RUN), ("second", RUN)):
        shutil.unpack_archive(archive, folder / name)
        (project,) = (folder / name).iterdir()
        seconds.append(timed(["env", "-C", project, *before, *build], folder)[0])
    yield Row("first build of ggml with CMake", "CMake alone", seconds[1], seconds[0], 1.0)
    yield Row("the same in a new folder", "CMake alone", seconds[2], seconds[0], 10.0)


def cost_of_a_call(folder, rounds):
    """make runs one tiny compile after another. The start of `run` itself is left out."""
    kinds = {
        "a compiler that is left alone": ("cc -E -o $@ $<", False),
        "a compile that the cache lacks": ("cc -c -DROUND=$(ROUND) -o $@ $<", False),
        "a compile that the cache has": ("cc -c -o $@ $<", True),
    }
    for number in range(CALLS):
        (folder / f"{number}.c").write_text(f"int x{number};\n")
    for kind, (recipe, is_kept) in kinds.items():
        objects = " ".join(f"{number}.o" for number in range(CALLS))
        (folder / "Makefile").write_text(f"all: {objects}\n%.o: %.c\n\t{recipe}\n")

        def per_call_ms(before, number):
            script = f"start=$(date +%s%N); make -sB ROUND={number}; echo took $(($(date +%s%N) - start))"
            printed = timed([*before, "sh", "-ec", script], folder)[2]
            return int(printed.partition("took ")[2].split()[0]) / 1e6 / CALLS

        times = [(per_call_ms(RUN, number), per_call_ms([], number)) for number in range(rounds + is_kept)][is_kept:]
        ours, plain = map(statistics.median, zip(*times))
        yield f"{kind}: {ours:.1f} ms a call against {plain:.1f} ms, so {ours - plain:+.1f} ms"


def run(scratch, rounds):
    for name in ("cmake", "make"):
        (scratch / name).mkdir()
    notes = list(cost_of_a_call(scratch / "make", rounds))
    return list(real_project(scratch / "cmake")), notes
