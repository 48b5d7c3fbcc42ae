"""Wrote `prefix` in this folder. Usage: write_prefix.py COMMAND, where that is opsbuild at d5dc149.

Users keep such files across upgrades, so they are never written again or edited to make a test pass. The sources are
those of ../released_24e1894, with the ones in this folder on top.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PLACE = Path("/tmp/opsbuild-released")


def main(command):
    for folder in (HERE.with_name("released_24e1894"), HERE):
        shutil.copytree(folder / "sources", PLACE, dirs_exist_ok=True)
    package = Path(command).parents[1] / "share/opsbuild/python"
    variables = {
        **os.environ,
        "OPSBUILD_PREFIX": str(PLACE / "prefix"),
        "PYTHONPATH": f"{PLACE / 'site'}:{package}",
        "DS_ACCELERATOR": "cpu",
        "TORCH_EXTENSIONS_DIR": str(PLACE / "jit"),
        "XDG_CACHE_HOME": str(PLACE / "cache"),
        "LDFLAGS": "-s",
    }

    def run(*arguments, status=0):
        argv = [command, arguments[0], "--python", sys.executable, "--cpu", "x86-64", *arguments[1:]]
        assert subprocess.run(argv, env=variables, cwd=PLACE, check=False).returncode == status

    run("build", "--manifest", "gpu.toml", "--arch", "9.0")
    run("build", "--manifest", "captured.toml")
    run("build", "--manifest", "own.toml", "--no-diagnose", status=1)
    run("run", "--", sys.executable, "live.py")
    run("build", "--from", "deepspeed", "--no-cuda", "tiny")
    run("build", "--from", "deepspeed", "--no-cuda", "--substitute", "utils")
    shutil.copytree(PLACE / "prefix", HERE / "prefix", symlinks=True)


if __name__ == "__main__":
    main(sys.argv[1])
