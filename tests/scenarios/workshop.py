"""A folder with a manifest, a prefix and a clean environment, in which a test acts as a user would."""

import ctypes
import json
import multiprocessing
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
import venv
import warnings
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

TORCH = Path(find_spec("torch").origin).parent
LAZY_TORCH = Path(__file__).with_name("lazy_torch")


def plain_source(answer=42):
    """Includes no torch header, so it compiles in a moment. `Workshop.answer` calls it."""
    return f'extern "C" int answer() {{ return {answer}; }}\n'


def stable_source(namespace="demo", name="answer", answer=42, macro="STABLE_TORCH_LIBRARY"):
    return f"""#include <torch/csrc/stable/library.h>
static int64_t compute() {{ return {answer}; }}
{macro}({namespace}, m) {{ m.def("{name}() -> int"); }}
STABLE_TORCH_LIBRARY_IMPL({namespace}, CompositeExplicitAutograd, m) {{ m.impl("{name}", TORCH_BOX(&compute)); }}
"""


def module_source(name):
    """A Python module without pybind11, which takes half a minute to compile."""
    return f"""#include <Python.h>
static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "{name}", nullptr, -1}};
PyMODINIT_FUNC PyInit_{name}() {{ return PyModule_Create(&definition); }}
"""


KERNEL = "__global__ void fill(float* x) { x[threadIdx.x] = 1; }\nvoid launch(float* x) { fill<<<1, 1>>>(x); }\n"
CUDA_OP = {"files": {"kernel.cu": KERNEL}, "tables": '[op.demo.cuda]\nsources = ["kernel.cu"]'}

_USERS_SETTINGS = (
    "CXX",
    "CXXFLAGS",
    "LDFLAGS",
    "MAX_JOBS",
    "TORCH_CUDA_ARCH_LIST",
    "CONDA_PREFIX",
    "NO_COLOR",
    "GITHUB_ACTIONS",
)

# Children of one process that has imported torch: each load gets a fresh process for milliseconds, not seconds.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["torch"])


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str

    def succeeded(self, *told):
        assert self.status == 0, self.stderr
        return self.said(*told)

    def failed(self, cause, fix, status=1):
        """There is one error, with `cause` in it and `fix` in its hint. Each may be several pieces of text."""
        assert self.status == status, self.stderr
        errors = ("\n" + self.stderr).split("\nerror: ")[1:]
        assert len(errors) == 1, self.stderr
        said_cause, _, rest = errors[0].partition("\nhint: ")
        for wanted, said in ((cause, said_cause), (fix, rest.partition("\n")[0])):
            for piece in [wanted] if isinstance(wanted, str) else wanted:
                assert piece in said, self.stderr
        return self

    def said(self, *told):
        for piece in told:
            assert piece in self.stderr, self.stderr
        return self

    @property
    def json(self):
        return json.loads(self.stdout)


def _call_in_child(pipe, environment, function, arguments):
    os.environ.clear()
    os.environ.update(environment)
    try:
        pipe.send((True, function(*arguments)))
    except Exception as error:
        pipe.send((False, error))


def evaluate(code):
    """Runs lines that may use `opsbuild` and `torch`, and returns the value of the last."""
    import torch

    import opsbuild

    *statements, last = code.strip().splitlines()
    names = {"opsbuild": opsbuild, "torch": torch, "ctypes": ctypes, "os": os, "sys": sys, "warnings": warnings}
    exec("\n".join(statements), names)
    return eval(last, names)


def wait_for(condition, what):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"{what} never happened"
        time.sleep(0.02)


class Workshop:
    """Its programs import torch lazily, as lazy_torch/lazy_torch.py describes, unless `real_torch` is set."""

    def __init__(self, command, folder, real_torch=False):
        self.command = command
        self.folder = folder
        self.prefix = folder / "prefix"
        self.manifest = folder / "src" / "ops.toml"
        self.environment = {
            **{k: v for k, v in os.environ.items() if k not in _USERS_SETTINGS and not k.startswith("OPSBUILD_")},
            "VIRTUAL_ENV": sys.prefix,
            "OPSBUILD_PREFIX": str(self.prefix),
            "OPSBUILD_NO_INCIDENTAL": "1",  # or each `run` would compile Triton's library for its new prefix
            "XDG_CACHE_HOME": str(folder / "cache"),
        }
        if not real_torch:
            self.environment["PYTHONPATH"] = ":".join(filter(None, [os.environ.get("PYTHONPATH"), str(LAZY_TORCH)]))

    def sharing_proofs(self, folder):
        """Keeps the command's tests of compilers in `folder`, so that other workshops need not repeat them."""
        link = self.folder / "cache/opsbuild/probes"
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.is_symlink():  # a test may have two workshops in one folder
            link.symlink_to(folder)
        return self

    def write(self, name, content):
        path = self.manifest.parent / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def script(self, name, body):
        """An executable shell script under the workshop's folder."""
        path = self.write(self.folder / name, f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    def compiler(self, on_the_op):
        """A CXX that is the real compiler, but first runs the shell code `on_the_op` when it compiles demo.cpp."""
        body = f'case "$*" in *demo.cpp*) {on_the_op};; esac\nexec {shutil.which("c++")} "$@"'
        return {"CXX": str(self.script("fake/c++", body))}

    def op(self, source=None, files=None, tables="", **keys):
        """Writes a manifest with the one op `demo`."""
        for name, content in {"demo.cpp": source or plain_source(), **(files or {})}.items():
            self.write(name, content)
        keys = {"version": "1.2.3", "abi": "stable", "sources": ["demo.cpp"], **keys}
        lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()]
        self.write(self.manifest, "\n".join(["schema = 1", "[op.demo]", *lines, tables, ""]))
        return self

    def ops(self, **sources):
        """Writes a manifest with a stable op for each source."""
        tables = [f'[op.{name}]\nversion = "1.0.0"\nabi = "stable"\nsources = ["{name}.cpp"]' for name in sources]
        for name, source in sources.items():
            self.write(f"{name}.cpp", source)
        self.write(self.manifest, "\n".join(["schema = 1", *tables, ""]))
        return self

    def copy_of(self, other):
        shutil.copytree(other.manifest.parent, self.manifest.parent)
        shutil.copytree(other.prefix, self.prefix, symlinks=True)
        return self.edit_record(manifest=str(self.manifest))

    def variables(self, env=None):
        """The environment with `env` on top; None unsets."""
        return {k: str(v) for k, v in {**self.environment, **(env or {})}.items() if v is not None}

    def execute(self, argv, env=None, timeout_s=600):
        done = subprocess.run(
            argv,
            env=self.variables(env),
            cwd=self.folder,
            capture_output=True,
            timeout=timeout_s,
            stdin=subprocess.DEVNULL,
        )
        return Result(done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace"))

    def run(self, *arguments, env=None, before=()):
        return self.execute([*before, self.command, *arguments], env)

    def arguments(self, subcommand, *arguments, cuda=False):
        manifest = ["--manifest", self.manifest] if self.manifest.exists() else []
        return [subcommand, *manifest, *([] if cuda else ["--no-cuda"]), *arguments]

    def build(self, *arguments, cuda=False, **options):
        return self.run(*self.arguments("build", *arguments, cuda=cuda), **options)

    def start_build(self, *arguments, env=None):
        argv = [self.command, *self.arguments("build", *arguments)]
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(argv, env=self.variables(env), cwd=self.folder, start_new_session=True, **pipes)

    def plan(self, *arguments, **options):
        """What a dry run with CUDA says of the first op."""
        return self.build("--dry-run", "--json", *arguments, cuda=True, **options).succeeded().json["ops"][0]

    def report(self, *arguments, cuda=False, **options):
        return self.run(*self.arguments("report", "--json", *arguments, cuda=cuda), **options).succeeded().json

    def row(self, name="demo", **options):
        return next(row for row in self.report(**options)["ops"] if row["name"] == name)

    def in_child(self, function, *arguments, env=None):
        """Calls the function in a new process that has torch, and returns or raises what it did."""
        ours, theirs = FORKS.Pipe()
        child = FORKS.Process(target=_call_in_child, args=(theirs, self.variables(env), function, arguments))
        child.start()
        theirs.close()
        returned, value = ours.recv()  # EOFError if it crashed
        child.join()
        if not returned:
            raise value
        return value

    def python(self, code, env=None):
        return self.in_child(evaluate, code, env=env)

    def answer(self, name="demo", env=None):
        """Loads an op that was made from `plain_source`, and calls it."""
        return self.python(f"ctypes.CDLL(opsbuild.load({name!r}).library).answer()", env)

    def refusal(self, name="demo", env=None):
        try:
            self.python(f"bool(opsbuild.load({name!r}))", env)
        except ImportError as error:
            return error
        raise AssertionError(f"{name} loaded")

    def expect_refused(self, status, cause, fix, env=None):
        """The report and the loader give the same verdict, in the same words."""
        row, refusal = self.row(env=env), self.refusal(env=env)
        assert row["status"] == status and cause in row["reason"] and fix in row["fix"], row
        assert (refusal.status, refusal.cause, refusal.fix) == (status, row["reason"], row["fix"])
        assert refusal.kind == row["kind"]

    def record_file(self):
        (path,) = (self.prefix / "records" / "demo").glob("*.json")
        return path

    def edit_record(self, needs=None, **keys):
        record = json.loads(self.record_file().read_text())
        self.record_file().write_text(json.dumps({**record, **keys, "needs": {**record["needs"], **(needs or {})}}))
        return self

    def library(self):
        return (self.prefix / "lib" / "libopsbuild_demo.so.1").resolve()

    def shared_object(self, name, source, *flags):
        """Compiles a library as a stranger might have, without opsbuild."""
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        argv = ["c++", "-std=c++20", "-shared", "-fPIC", self.write(path.name + ".cpp", source), "-o", path, *flags]
        self.execute(argv).succeeded()
        return path

    def fake_torch(self, version="2.16.0", cuda=None, hip=None):
        """The variables under which the real torch's files pass for another build. It cannot be imported."""
        package = self.folder / "site" / "torch"
        self.write(package / "__init__.py", "raise ImportError('libfake.so is missing')")
        self.write(package / "version.py", f"__version__ = {version!r}\ncuda = {cuda!r}\nhip = {hip!r}\n")
        for name in ("include", "lib"):
            (package / name).unlink(missing_ok=True)
            (package / name).symlink_to(TORCH / name)
        return {"PYTHONPATH": os.pathsep.join([str(package.parent), self.environment.get("PYTHONPATH", "")])}

    def path_with(self, *programs, **renamed):
        """A PATH that has only these programs."""
        folder = self.folder / "only"
        folder.mkdir(exist_ok=True)
        for name, real in {**{name: name for name in programs}, **renamed}.items():
            (folder / name).symlink_to(shutil.which(real))
        return {"PATH": str(folder)}

    def torch_only_environment(self, name="node"):
        """A new virtual environment with links to this one's packages, less opsbuild, ninja and DeepSpeed."""
        root = self.folder / name
        venv.create(root, symlinks=True)
        (packages,) = root.glob("lib/*/site-packages")
        for package in TORCH.parent.iterdir():
            if not re.search("opsbuild|ninja|deepspeed|__pycache__", package.name):
                (packages / package.name).symlink_to(package)
        return root

    def with_ninja(self):
        """The variables under which torch compiles just in time, into this workshop's folder."""
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        return {"PATH": path, "TORCH_EXTENSIONS_DIR": self.folder / "jit"}

    def private_mounts(self, script):
        """A `before` for `run`: the shell script sets mounts up that only the command sees."""
        return [shutil.which("unshare"), "-rm", "/bin/sh", "-ec", f'{script}\nexec "$@"', "sh"]

    def without_system_toolkits(self):
        """The `before` under which only NVIDIA's wheels are left."""
        hide = f"{shutil.which('mount')} -t tmpfs none $d"
        return self.private_mounts(f"for d in /usr/local/cuda* /opt/cuda*; do [ ! -d $d ] || {hide}; done")

    def without_default_prefix(self):
        """The `before` for a test in which a look-up must miss. tools/install.sh fills that prefix."""
        folder = shlex.quote(os.path.join(sysconfig.get_path("platlib"), "opsbuild_prefix"))
        return self.private_mounts(f"[ ! -d {folder} ] || {shutil.which('mount')} -t tmpfs none {folder}")

    def shell_words(self, *arguments):
        return shlex.join(map(str, [self.command, *arguments]))
