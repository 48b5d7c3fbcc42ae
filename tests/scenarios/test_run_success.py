"""`opsbuild run` exits 0 only if what its command has built can work."""

import shlex
import sys

import pytest
from projects import MODULE, Project
from workshop import TORCH

BUILD = f"{sys.executable} setup.py -q build_ext --inplace"


def other_torch(shop):
    """Links to the real torch's files, but with a version.py of its own. Returns the variables that choose it."""
    root = shop.folder / "site/torch"
    root.mkdir(parents=True)
    for file in TORCH.iterdir():
        if file.name not in ("version.py", "__pycache__"):
            (root / file.name).symlink_to(file)
    (root / "version.py").write_text((TORCH / "version.py").read_text())
    return {"PYTHONPATH": f"{root.parent}:{shop.environment['PYTHONPATH']}"}


def install_torch(shop, version):
    return f"sed -i \"s/^__version__ = .*/__version__ = '{version}'/\" {shop.folder}/site/torch/version.py"


def test_a_command_that_replaces_the_torch_which_it_has_built_against_fails(shop):
    project, env = Project(shop), other_torch(shop)

    def run(*steps):
        return project.run("--no-cuda", "--", "sh", "-ec", "\n".join(steps), env=env)

    run(BUILD, install_torch(shop, "2.16.10")).failed("has replaced torch 2.16.0", "--force-reinstall")
    inner = shop.shell_words("run", "--no-cuda", "--")
    there_and_back = [install_torch(shop, "2.16.200"), f"{inner} {BUILD}", install_torch(shop, "2.16.10")]
    run(*there_and_back).failed(["has replaced torch 2.16.200", "with 2.16.10"], "--force-reinstall")
    twice = run(BUILD, install_torch(shop, "2.16.3000"), BUILD).succeeded("`demo._C`", "used torch 2.16.3000")
    assert twice.stderr.count("torch 2.16") == 1
    run(install_torch(shop, "2.16.4")).succeeded("no extension build was seen")


def test_a_build_against_a_torch_that_its_installer_then_deletes_fails(shop):
    project, env = Project(shop), other_torch(shop)
    steps = f"{install_torch(shop, '2.16.10')}; PYTHONPATH={shlex.quote(env['PYTHONPATH'])} {BUILD}"
    project.run("--no-cuda", "--", "sh", "-ec", steps).succeeded(
        "warning: an extension was built against torch 2.16.10"
    )
    result = project.run("--no-cuda", "--", "sh", "-ec", f"{steps}; rm -r {shop.folder}/site")
    result.failed("built against torch 2.16.10", ["build isolation", "--no-check"])


HIDES_FAILURES = """
class Builder(BuildExtension):
    def run(self):
        try:
            super().run()
        except Exception:
            print("going on with no extension")
"""


def test_a_failure_that_the_package_hides_counts_unless_the_extension_is_optional(shop):
    extension = '[CppExtension("demo._C", ["module.cpp"], optional="OPTIONAL" in os.environ)]'
    project = Project(shop, extension, {"module.cpp": "#error broken\n"}, HIDES_FAILURES, "Builder")
    options = ["--no-cuda", "--no-diagnose"]
    result = project.in_place(*options)
    assert result.status == 1 and "add --no-check" in result.stderr.partition("error: `demo._C` failed to build")[2]
    project.in_place(*options, "--no-check").succeeded("warning: `demo._C` failed to build")
    project.in_place(*options, env={"OPTIONAL": "1"}).succeeded("warning: `demo._C` failed to build")


@pytest.mark.real_torch
def test_a_made_up_number_that_may_be_in_a_package_fails(shop):
    count = "str(torch.cuda.get_device_properties(0).multi_processor_count)"
    project = Project(shop, f'[CppExtension("demo._C", ["module.cpp"], define_macros=[("ANSWER", {count})])]')
    project.in_place("--arch", "9.0").failed(["compiled into the package", "multi_processor_count"], "--no-check")


# The digits say whether a file has SSE4.2, AVX2 and AVX-512.
LEVEL = """extern "C" int NAME() { return 0
#ifdef __SSE4_2__
+ 100
#endif
#ifdef __AVX2__
+ 10
#endif
#ifdef __AVX512F__
+ 1
#endif
; }
"""
LEVELS = """[CppExtension("demo._" + name, ["module.cpp", "level.cpp"], extra_compile_args=flags,
                      define_macros=[("ANSWER", "given()"), ("NAME", "given")])
    for name, flags in dict(plain=[], native=["-march=native"], filed=["@flags"], own=["-mavx2"]).items()]"""


def test_cpu_reaches_a_setup_py(shop):
    files = {"level.cpp": LEVEL, "flags": "-march=native\n", "module.cpp": MODULE}
    project = Project(shop, LEVELS, files, builder="BuildExtension.with_options(use_ninja=False)")
    project.in_place("--no-cuda", "--cpu", "x86-64-v2").succeeded("compiled for the level of --cpu")
    assert [project.answer(f"demo._{name}") for name in ("plain", "native", "filed", "own")] == [100, 100, 100, 110]
