"""Compares `opsbuild doctor` with a real import and call, on real packages, before and after torch is changed.

It installs the packages with the torch that they are made for, where doctor must exit 0, and then again for each of
the other torches. It needs uv, a C compiler, nm and FFmpeg's libraries, and downloads 15 GB. It uses no GPU: a package
whose code runs only on one has its library loaded, over a stand-in for the driver if it needs one.
"""

from __future__ import annotations

import argparse
import ctypes
import json
import os
import re
import subprocess
import sys
import traceback
from pathlib import Path

HEALTHY_TORCH = "2.10.0"
OTHER_TORCHES = ["2.8.0", "2.9.1", "2.11.0", "2.16.0"]
# Each requirement, and what uses its native code. `load` opens a library, and `driver` the stand-in.
USES = {
    "torchvision==0.25.0": "import torchvision; torchvision.ops.nms(torch.rand(4, 4), torch.rand(4), 0.5)",
    "torchaudio==2.10.0": "import torchaudio.functional as f; f.lfilter(torch.rand(9), torch.ones(2), torch.ones(2))",
    "torchcodec==0.10.0": "from torchcodec import encoders, decoders; "
    "wav = encoders.AudioEncoder(torch.rand(1, 800), sample_rate=8000).to_tensor('wav'); "
    "decoders.AudioDecoder(wav).get_all_samples()",
    "xformers==0.0.35": "import xformers; load('xformers/_C.so'); torch.ops.xformers.sparse24_sparsify_both_ways",
    "torchao==0.16.0": "import torchao; load('torchao/_C_cutlass_90a.abi3.so')",
    "fbgemm-gpu==1.5.0": "driver(); import fbgemm_gpu; torch.ops.fbgemm.asynchronous_complete_cumsum(torch.arange(4))",
    "bitsandbytes==0.51.0": "import bitsandbytes.functional as f; f.quantize_blockwise(torch.rand(4096)); "
    "load(f'bitsandbytes/libbitsandbytes_cuda{torch.version.cuda[:2]}*.so')",
    "torchrl==0.11.1": "from torchrl._torchrl import SumSegmentTreeFp32; "
    "SumSegmentTreeFp32(8).update(torch.arange(2), torch.ones(2))",
    "torch-c-dlpack-ext==0.1.5": "import torch_c_dlpack_ext",
    "metatensor-torch==0.10.9": "import metatensor.torch as m; m.Labels(['a'], torch.tensor([[1]]))",
    "metatomic-torch==0.1.21": "import metatomic.torch as m; m.ModelOutput()",
    "vesin-torch==0.7.0": "from vesin_torch import NeighborList; "
    "NeighborList(2.0, True).compute(torch.rand(4, 3).double(), torch.eye(3).double() * 4, True, 'ij')",
    "sphericart-torch==2.0.4": "import sphericart.torch as s; s.SphericalHarmonics(2).compute(torch.rand(3, 3))",
    "torch-memory-saver==0.0.10": "driver(); "
    "load(f'torch_memory_saver_hook_mode_torch_cu{torch.version.cuda[:2]}.*so')",
    "nixl-cu12==1.5.2": "driver(); import nixl_cu12._bindings",
    "cupy-cuda12x==14.2.0": "import cupy, cupy_backends.cuda.libs.cublas, cupy.cuda.cufft",
    "onnxruntime-gpu==1.24.1": "import onnxruntime as o; o.preload_dlls(); o.get_available_providers()",
    "warp-lang==1.20.1": "import warp; warp.init(); warp.zeros(4, device='cpu').numpy()",
    "cumm-cu126==0.7.11": "from cumm import tensorview; tensorview.zeros([2])",
    "spconv-cu126==2.3.8": "import spconv.core_cc",
    "cuda-core==1.0.1": "import cuda.core",
    "faiss-gpu-cu12==1.14.1.post1": "import faiss; faiss.IndexFlatL2(4).add(torch.rand(3, 4).numpy())",
    "ctranslate2==4.9.5": "import ctranslate2; ctranslate2.get_supported_compute_types('cpu')",
    "pynvvideocodec==3.0.0": "driver(); load('PyNvVideoCodec/PyNvVideoCodec_130.*so')",
    "vllm==0.17.1": "driver(); load('vllm/_C.abi3.so'); load('vllm/_moe_C.abi3.so'); torch.ops._C.rms_norm",
}
# Its module for torch 2.11 is built with CUDA 12. It imports under CUDA 13, but doctor refuses it as it would an op.
EXPECTED_ALARMS = {"2.11.0": {"nixl-cu12"}}
WITHOUT_DEPENDENCIES = ["vllm==0.17.1"]  # it has 150, and its libraries need none of them


def name_of(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", requirement.partition("==")[0]).lower()


def use_each(stubs: Path) -> None:
    """Runs in the environment. It prints each package's error, or null, and forks so that torch is imported once."""
    import torch

    site = Path(torch.__file__).parents[1]
    names = {
        "torch": torch,
        "load": lambda pattern: torch.ops.load_library(str(min(site.glob(pattern)))),
        "driver": lambda: [ctypes.CDLL(str(file)) for file in stubs.glob("*.so.1")],
    }
    errors = {}
    for requirement, code in USES.items():
        log = stubs / "use.log"
        if os.fork() == 0:
            output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            os.dup2(output, 1)
            os.dup2(output, 2)
            try:
                exec(code, names)
            except BaseException:
                os.write(2, traceback.format_exc().encode())
                os._exit(1)
            os._exit(0)
        status = os.wait()[1]
        told = [line for line in log.read_text(errors="replace").splitlines() if "Error" in line]
        errors[name_of(requirement)] = (told or [f"wait status {status}"])[-1][:300] if status else None
    print(json.dumps(errors))


def install(folder: Path, torch: str) -> Path:
    """The healthy environment, in which a user has then installed that torch."""
    python = folder / f"torch-{torch}/bin/python"
    if not (python.parent / "installed").exists():
        uv = [sys.executable, "-m", "uv", "--quiet"]
        pip = [*uv, "pip", "install", "--python", python, "--only-binary", ":all:"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, python.parents[1]], check=True)
        subprocess.run([*pip, f"torch=={HEALTHY_TORCH}", *(set(USES) - set(WITHOUT_DEPENDENCIES))], check=True)
        subprocess.run([*pip, "--no-deps", *WITHOUT_DEPENDENCIES], check=True)
        subprocess.run([*pip, f"torch=={torch}"], check=True)
        (python.parent / "installed").touch()
    return python


def write_driver(stubs: Path, libraries: list[str]) -> None:
    """Each function of the driver that the libraries call returns CUDA_ERROR_NO_DEVICE."""
    stubs.mkdir(exist_ok=True)
    listing = subprocess.check_output(["nm", "-D", "--undefined-only", *libraries], text=True)
    for name, pattern in {"libcuda.so.1": r" U (cu[A-Z]\w+)", "libnvidia-ml.so.1": r" U (nvml\w+)"}.items():
        source = "".join(f"int {function}() {{ return 100; }}\n" for function in set(re.findall(pattern, listing)))
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-xc", "-", "-o", stubs / name]
        subprocess.run(command, input=source, text=True, check=True)


def compare(command: str, folder: Path, torch: str) -> bool:
    python = install(folder, torch)
    doctor = subprocess.run([command, "doctor", "--json", "--python", python], capture_output=True, text=True)
    verdicts = {name_of(package["name"]): package for package in json.loads(doctor.stdout)["packages"]}
    write_driver(folder / "driver", [file["path"] for package in verdicts.values() for file in package["libraries"]])
    errors = json.loads(subprocess.check_output([python, __file__, folder, "--inside"], text=True).splitlines()[-1])
    broken = {name for name, error in errors.items() if error}
    named = {name for name, package in verdicts.items() if package["status"] != "ready"}
    print(
        f"torch {torch}: {len(errors)} packages, {len(broken)} fail; doctor names {len(broken & named)} of those, "
        f"and {len(named - broken)} others"
    )
    for name in sorted(named - broken):
        print(f"  named, but not seen to fail: {name}: {verdicts[name]['reason']}")
    for name in sorted(broken - named):
        print(f"  missed: {name}: {errors[name]}")
    print(f"  found: {', '.join(sorted(broken & named))}", flush=True)
    return named - broken == EXPECTED_ALARMS.get(torch, set()) and (
        torch != HEALTHY_TORCH or (doctor.returncode == 0 and not broken)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).absolute(), help="keeps the environments")
    parser.add_argument("--torch", action="append", help="may be repeated (default: all)")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inside:
        return use_each(arguments.folder / "driver")
    command = os.environ.get("OPSBUILD_COMMAND", "opsbuild")
    results = [
        compare(command, arguments.folder, torch) for torch in arguments.torch or [HEALTHY_TORCH, *OTHER_TORCHES]
    ]
    sys.exit(0 if all(results) else "a package that works was called broken, or the healthy environment is not")


if __name__ == "__main__":
    main()
