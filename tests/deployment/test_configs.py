"""The examples in configs/. No Docker engine is used: each stage of the Dockerfile is a folder with a Python in it."""

import json
import shutil
import subprocess
import venv
from pathlib import Path

from downloads import conda_environment

CHECKOUT = Path(__file__).parents[2]


class Stages:
    """Runs the Dockerfile's own instructions. Environments cannot be moved, so each stage in turn is `image`."""

    def __init__(self, shop, **build_arguments):
        self.shop, self.build_arguments = shop, build_arguments
        self.image, self.name, self.workdir, self.variables = shop.folder / "image", "", "", {}

    def do_from(self, base, _as, name):
        if self.name:
            self.image.rename(self.shop.folder / self.name)
        if base.startswith("python:"):
            venv.create(self.image, symlinks=True, with_pip=True)
        else:
            subprocess.run(["cp", "-al", self.shop.folder / base, self.image], check=True)
        self.name = name
        system = ":/usr/bin:/usr/sbin:/sbin" if name != "run" else ""  # the last stage has no compiler
        unset = dict.fromkeys(["OPSBUILD_PREFIX", "OPSBUILD_NO_INCIDENTAL", "VIRTUAL_ENV"])
        self.variables = {"PATH": f"{self.image}/bin{system}", **unset}

    def do_workdir(self, path):
        self.workdir = self.image / path.lstrip("/")
        self.workdir.mkdir()

    def do_arg(self, *words):
        name, _, value = " ".join(words).partition("=")
        self.variables[name] = self.build_arguments.get(name, value.strip('"'))

    do_env = do_arg

    def do_copy(self, *words):
        *stage, source, target = words
        origin = self.shop.folder / stage[0].partition("=")[2] / source.lstrip("/") if stage else CHECKOUT / source
        if origin.is_file():
            shutil.copy(origin, self.workdir / target)
            return
        ignored = (CHECKOUT / "configs/Dockerfile.dockerignore").read_text().split()
        shutil.copytree(origin, self.workdir / target, ignore=lambda folder, _: ignored * (Path(folder) == CHECKOUT))

    def do_run(self, *words):
        argv = ["/bin/sh", "-c", f"cd {self.workdir} && {' '.join(words)}"]
        return self.shop.execute(argv, self.variables, timeout_s=3600).succeeded()


def test_the_dockerfiles_steps(shop):
    stages = Stages(shop, ARCH="")  # torch's own list
    for line in (CHECKOUT / "configs/Dockerfile").read_text().splitlines():
        if line and not line.startswith("#"):
            getattr(stages, f"do_{line.split()[0].lower()}")(*line.split()[1:])
    shutil.rmtree(shop.folder / "build")

    report = json.loads(stages.do_run("opsbuild report --json").stdout)
    assert "no C++ compiler" in report["machine"]["compiler"]["reason"]
    (fused_adam,) = (row for row in report["ops"] if row["name"] == "fused_adam")
    assert [arch.partition("+")[0] for arch in fused_adam["gpu_archs"]] == report["machine"]["torch"]["gpu_archs"]
    assert {group["name"].partition(".")[0] for group in report["groups"]} == {"inductor", "triton"}
    assert {group["status"] for group in report["groups"]} == {"ready"}
    stages.do_run("opsbuild verify")
    (wheel,) = (stages.workdir / "wheels").iterdir()
    print(f"{wheel.name}: {wheel.stat().st_size / 1e6:.1f} MB for", *fused_adam["gpu_archs"])
    assert wheel.stat().st_size < 15e6


def test_the_workflow_passes_actionlint(shop):
    result = shop.execute([conda_environment("actionlint") / "bin/actionlint", CHECKOUT / "configs/prebuild.yml"])
    assert result.status == 0, result.stdout
