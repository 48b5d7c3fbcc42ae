"""A workshop for ops that use nothing of torch. It builds against an empty libtorch, so a build takes a moment."""

import subprocess

from workshop import Workshop

CALLER = 'extern "C" int given();\nextern "C" int answer() { return given(); }\n'
READER = 'extern "C" int answer() { return VALUE; }\n'

_CALL_ANSWER = r"""
#include <dlfcn.h>
#include <stdio.h>
int main(int, char** argv) {
  void* library = dlopen(argv[1], RTLD_NOW);
  return library ? printf("%d", ((int (*)())dlsym(library, "answer"))()) < 0 : fputs(dlerror(), stderr) >= 0;
}
"""


def given(value):
    return f'extern "C" int given() {{ return {value}; }}\n'


def make_tools(folder):
    """The empty libtorch, and a program that calls a library's `answer`."""
    (folder / "include/torch/headeronly").mkdir(parents=True)
    (folder / "lib").mkdir()
    (folder / "include/torch/library.h").touch()
    parts = {"MAJOR": 2, "MINOR": 13, "PATCH": 0}
    version = "".join(f"#define TORCH_VERSION_{part} {number}\n" for part, number in parts.items())
    (folder / "include/torch/headeronly/version.h").write_text(version)
    compile_input = ["c++", "-x", "c++", "-", "-o"]
    for name in ("libc10.so", "libtorch.so", "libtorch_cpu.so"):
        subprocess.run([*compile_input, folder / "lib" / name, "-shared", f"-Wl,-soname,{name}"], input=b"", check=True)
    subprocess.run([*compile_input, folder / "call_answer", "-ldl"], input=_CALL_ANSWER.encode(), check=True)
    return folder


class QuickWorkshop(Workshop):
    def __init__(self, command, folder, tools):
        super().__init__(command, folder)
        self.tools = tools

    def arguments(self, subcommand, *arguments, cuda=False):
        return super().arguments(subcommand, "--torch", self.tools, *arguments, cuda=cuda)

    def upkeep(self, subcommand, *arguments, **options):
        """`merge`, `prune` or `remove`."""
        return self.run(subcommand, "--torch", self.tools, *arguments, **options)

    def call(self, library, env=None):
        return int(self.execute([self.tools / "call_answer", library], env).succeeded().stdout)

    def answer(self, name="demo", env=None):
        return self.call(self.prefix / "lib" / f"libopsbuild_{name}.so.1", env)

    def shell(self, script):
        """Runs it in the manifest's folder."""
        self.manifest.parent.mkdir(exist_ok=True)
        return self.execute(["sh", "-ec", f'cd "$0"\n{script}', self.manifest.parent]).succeeded()

    def archive(self, name, value, options="rc"):
        """Makes a static library with `given(value)`, whose object file stays beside it."""
        self.write(f"{name}.cpp", given(value))
        self.shell(f"c++ -c -fPIC {name}.cpp -o {name}.o; rm -f {name}; ar {options} {name} {name}.o")

    def expect_rebuilt(self, before, change, after, env=None, env_after=None):
        """The op answers `before` and is left alone; after `change()` it is stale, and then answers `after`."""
        self.build(env=env).succeeded("1 built")
        assert self.answer(env=env) == before
        assert self.build("--json", env=env).succeeded("1 up to date").json["ops"][0]["status"] == "ready"
        change()
        env = env if env_after is None else env_after
        assert self.row(env=env)["status"] == "stale"
        assert self.build("--json", env=env).succeeded("1 built").json["ops"][0]["status"] == "ready"
        assert self.answer(env=env) == after
