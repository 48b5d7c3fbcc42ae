"""Jobs for the real Triton, and the fake driver that they launch their kernels on. They do not import torch."""

import os
import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

TRITON = Path(find_spec("triton").origin).parent
HAS_LAUNCHERS = "def make_launcher" in (TRITON / "backends/nvidia/driver.py").read_text()  # up to 3.6

LOADS_LIBRARY = """
from triton.backends.nvidia import driver
print(driver.CudaUtils().load_binary.__self__.__file__)
"""

# Triton 3.6 would ask torch for the device and the stream.
ON_FAKE_GPU = """
import os, sys, triton, triton.language as tl
from triton.backends.nvidia import driver

class Driver(driver.CudaDriver):
    def __init__(self):
        self.utils, self.launcher_cls = driver.CudaUtils(), driver.CudaLauncher
        self.get_current_device, self.get_current_stream = lambda: 0, lambda device: 0
        self.get_device_capability = lambda device: (int(os.environ.get("MAJOR", 9)), 0)

driver.CudaDriver.is_active = staticmethod(lambda: True)
triton.runtime.driver.set_active(Driver())
triton.knobs.compilation.listener = lambda src, cache_hit, **_: print("hit" if cache_hit else "compiled", src.name)
numbers = triton.MockTensor(tl.float32)
"""

KERNELS = """
import triton, triton.language as tl

@triton.jit
def scaled(x):
    return x * 2

@triton.jit
def scale(numbers, BLOCK: tl.constexpr):
    places = numbers + tl.arange(0, BLOCK)
    tl.device_assert(tl.program_id(0) < 4, "too many blocks")
    tl.store(places, scaled(tl.load(places)))
"""

LAUNCHES = f"""{ON_FAKE_GPU}
import kernels_of_job
kernel = kernels_of_job.scale[(1,)](numbers, BLOCK=64, debug=True)
print("stages", *sorted(kernel.asm))
"""

# The config with 8 warps wins, unless SLOW_WARPS says that it is slow. Its hook is one that Triton cannot cache.
TUNES = f"""{ON_FAKE_GPU}
import kernels_of_job
current = []
hooks = {{warps: lambda _, warps=warps: current.append(warps) for warps in (4, 8)}}
configs = [triton.Config({{"BLOCK": 64}}, num_warps=warps, pre_hook=hooks[warps]) for warps in hooks]

def measure(launch, quantiles):
    launch()
    print("measured", current[-1])
    return [99 if str(current[-1]) == os.environ.get("SLOW_WARPS") else 10 - current[-1]] * 3

def before(arguments, reset_only=False):
    if reset_only:
        print("reset")

tuned = triton.autotune(configs, key=[], do_bench=measure, pre_hook=before)(kernels_of_job.scale)
tuned[(1,)](numbers)
best = tuned.best_config
print("best", best.num_warps, best is configs[best.num_warps // 8], tuned.cache_results)
"""


def make_driver(folder):
    """Each function that launching_libcuda.c lacks does nothing, and succeeds."""
    source = Path(__file__).with_name("launching_libcuda.c")
    names = set(re.findall(r"\bcu[A-Z]\w+", (TRITON / "backends/nvidia/include/cuda.h").read_text()))
    aliases = "".join(f'int {name}() __attribute__((weak, alias("succeed")));\n' for name in sorted(names))
    rest = folder / "rest.c"
    rest.write_text("int succeed() { return 0; }\n" + aliases)
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, rest, "-o", folder / "libcuda.so.1"]
    subprocess.run(command, check=True)


def linked_triton(site, copied=()):
    """The variables under which Triton lies in `site`. The files in `copied` may then be edited."""

    def link(place):
        (site / "triton" / place).mkdir(parents=True)
        for item in (TRITON / place).iterdir():
            name = place / item.name
            if str(name) in copied:
                (site / "triton" / name).write_bytes(item.read_bytes())
            elif any(each.startswith(f"{name}/") for each in copied):
                link(name)
            elif item.name != "__pycache__":
                (site / "triton" / name).symlink_to(item)

    link(Path())
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))}


def files_with(marker, folder):
    return [path for path in folder.rglob("*") if path.is_file() and marker.encode() in path.read_bytes()]


def told(result, word):
    """The rest of each line of a job's output that begins with the word."""
    return [line.partition(" ")[2] for line in result.stdout.splitlines() if line.partition(" ")[0] == word]
