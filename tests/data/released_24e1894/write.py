"""Wrote `prefix` and `optimizers.pt` in this folder. Usage: write.py COMMAND, where that is opsbuild at 24e1894.

Users keep such files across upgrades, so these are never written again or edited to make a test pass. Every library in
them is compiled from this project's own sources: the DeepSpeed is a stand-in with one builder.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PLACE = Path("/tmp/opsbuild-released")
STEP = """
import sys, torch, opsbuild
saved = {}
for name in ("FusedAdam", "CPUAdam", "FusedLamb", "FusedLion", "CPULion", "CPUAdagrad"):
    params = [torch.linspace(-1, 1, 5, dtype=dtype).requires_grad_() for dtype in (torch.float32, torch.bfloat16)]
    optimizer = getattr(opsbuild.optim, name)(params, lr=0.1, weight_decay=0.05)
    for step in range(3):
        if step == 2:
            saved[name] = __import__("copy").deepcopy({"params": params, "state": optimizer.state_dict()})
        for param in params:
            param.grad = torch.linspace(step - 2, 3, 5, dtype=param.dtype)
        optimizer.step()
    saved[name]["params_after_one_more_step"] = params
torch.save(saved, sys.argv[1])
"""


def main(command):
    shutil.copytree(HERE / "sources", PLACE)
    package = Path(command).parents[1] / "share/opsbuild/python"
    variables = {
        **os.environ,
        "OPSBUILD_PREFIX": str(PLACE / "prefix"),
        "PYTHONPATH": f"{PLACE / 'site'}:{package}",
        "DS_ACCELERATOR": "cpu",
        "TORCH_EXTENSIONS_DIR": str(PLACE / "jit"),
        "LDFLAGS": "-s",
    }

    def run(*argv):
        subprocess.run(argv, env=variables, cwd=PLACE, check=True)

    build = [command, "build", "--python", sys.executable, "--cpu", "x86-64"]
    run(*build, "--manifest", "gpu.toml", "--arch", "9.0")
    run(command, "capture", "-o", "captured.toml", "--", sys.executable, "program.py")
    run(*build, "--manifest", "captured.toml")
    run(*build, "--from", "deepspeed", "--no-cuda", "tiny")
    run(*build, "--from", "deepspeed", "--no-cuda", "--substitute", "utils")
    shutil.copytree(PLACE / "prefix", HERE / "prefix", symlinks=True)
    shutil.copy(PLACE / "captured.toml", HERE / "sources")
    variables["OPSBUILD_PREFIX"] = str(PLACE / "optimizers")
    run(*build, "--no-cuda")
    run(sys.executable, "-c", STEP, HERE / "optimizers.pt")


if __name__ == "__main__":
    main(sys.argv[1])
