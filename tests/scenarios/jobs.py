"""A workshop in which a job is recorded, and then run on a node that has no compiler."""

import functools
import os
import re
import shlex
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from workshop import TORCH, Workshop

_COMPILER = re.compile(r"(.*-)?(gcc|g\+\+|cc|c\+\+|clang|clang\+\+|cpp|as|ld|nvcc|ninja|openssl)(-[0-9.]+)?")


@functools.lru_cache(maxsize=None)
def hiding_script():
    """Shell code for a private mount namespace, after which no compiler, toolkit, ninja or openssl can be started."""
    folders = {Path(folder) for folder in [*os.get_exec_path(), "/usr/bin", os.path.dirname(sys.executable)]}
    programs = {
        program.resolve()
        for folder in filter(Path.is_dir, folders)
        for program in folder.iterdir()
        if _COMPILER.fullmatch(program.name) and program.is_file()
    }
    programs |= set(TORCH.parent.glob("nvidia/*/bin/nvcc"))
    toolkits = {folder.resolve() for folder in [*Path("/usr/local").glob("cuda*"), *Path("/opt").glob("cuda*")]}
    mount = shutil.which("mount")
    return "\n".join(
        [f"{mount} --bind /dev/null {shlex.quote(str(program))}" for program in sorted(programs)]
        + [f"{mount} -t tmpfs none {shlex.quote(str(folder))}" for folder in sorted(toolkits)]
    )


class JobShop(Workshop):
    """Each program gets a new HOME and TMPDIR, so no tool finds its own cache unless the test says so in `env`."""

    def __init__(self, command, folder):
        super().__init__(command, folder, real_torch=True)
        self._programs = 0
        for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):  # Inductor sets these in a test that imports it
            self.environment.pop(name, None)

    def fresh(self, env=None):
        self._programs += 1
        place = self.folder / f"machine{self._programs}"
        for name in ("home", "tmp"):
            (place / name).mkdir(parents=True, exist_ok=True)
        return {"HOME": place / "home", "TMPDIR": place / "tmp", **(env or {})}

    def record(self, *job, options=("--no-cuda",), env=None, python=sys.executable):
        return self.run("run", *options, "--", python, *job, env=self.fresh(env))

    def job(self, *job, env=None, python=sys.executable, before=()):
        """With the hook, as opsbuild.pth starts it, and with the machine's compilers."""
        hook = self.command.parents[1] / "share/opsbuild/python"
        is_installed = python == sys.executable and Path(find_spec("_opsbuild_hook").origin).parent == TORCH.parent
        starts = [] if is_installed else [hook / "startup", hook]  # a checkout or a bare node has no .pth file
        variables = {"XDG_CACHE_HOME": None, **self.fresh(env)}
        path = [*starts, variables.get("PYTHONPATH", self.environment.get("PYTHONPATH"))]
        variables["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, path))) or None
        return self.execute([*before, python, *job], variables)

    def on_node(self, *job, env=None, python=sys.executable, before=()):
        """The same with the compilers hidden, and the prefix mounted read-only."""
        prefix, mount = shlex.quote(str(self.prefix)), shutil.which("mount")
        read_only = f"[ ! -d {prefix} ] || {{ {mount} --bind {prefix} {prefix}; {mount} -o remount,bind,ro {prefix}; }}"
        env = {**self._path_without_compilers(), **(env or {})}
        before = [*before, *self.private_mounts(f"{hiding_script()}\n{read_only}")]
        return self.job(*job, env=env, python=python, before=before)

    def _path_without_compilers(self):
        """A search of PATH then finds nothing, where the mounts alone would leave a file that cannot be run."""
        folder = self.folder / "programs"
        if not folder.is_dir():
            folder.mkdir()
            for program in Path("/usr/bin").iterdir():
                if not _COMPILER.fullmatch(program.name):
                    (folder / program.name).symlink_to(program)
        return {"PATH": folder}

    def unaided(self, *job, env=None, python=sys.executable):
        return self.job(*job, env={"OPSBUILD_DISABLE": "1", **(env or {})}, python=python)

    def moved_from(self, other):
        """Takes a copy of the other's prefix, with new file times."""
        shutil.copytree(other.prefix, self.prefix, symlinks=True, copy_function=shutil.copy)
        return self

    def entries(self, group):
        return sorted((self.prefix / "entries" / group).glob("*/*"))
