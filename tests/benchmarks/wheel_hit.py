"""Installing a wheel through `opsbuild run --wheels`, beside plain pip on that very file."""

import os
import subprocess
import sys
from pathlib import Path

from measure import Row, interleave

sys.path.append(str(Path(__file__).parents[1] / "scenarios"))
from team_wheels import cuda_project, web_server
from workshop import Workshop

ALLOWANCE_S = 1


def run(scratch, rounds):
    command = os.environ.get("OPSBUILD_COMMAND") or Path(sys.executable).with_name("opsbuild")
    shop = Workshop(command, scratch / "wheel_hit", real_torch=True)
    project = cuda_project(shop).folder
    wheel = shop.run("wheel", "-o", "wheels", "--arch", "8.0;9.0", project).succeeded().stdout.strip()
    pip = [shop.torch_only_environment() / "bin/python", "-m", "pip", "install", "--force-reinstall", "--no-deps"]

    def install(*words, env=None):
        return lambda: subprocess.run(words, env=shop.variables(env), cwd=shop.folder, capture_output=True, check=True)

    with web_server(shop.folder / "wheels") as url:

        def ours(place, env=None):
            return install(
                command, "run", "--wheels", place, "--arch", "9.0", "--", *pip, "--no-index", "demo", env=env
            )

        tasks = {
            "from a folder": ours("wheels"),
            "from a server": ours(url),
            "from a server, with no compiler": ours(url, {"PATH": "/nonexistent", "CUDA_HOME": None}),
        }
        times = interleave({**tasks, "plain": install(*pip, "--no-index", wheel)}, rounds)
    target = times["plain"] / (times["plain"] + ALLOWANCE_S)
    return [Row(f"a hit {name}", "pip on that file", times[name], times["plain"], target) for name in tasks]
