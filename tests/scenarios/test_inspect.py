"""`inspect` of several things, and of what a load does not show."""

import shutil

import torch
from projects import MODULE, Project
from test_run_success import install_torch, other_torch


def test_it_takes_libraries_folders_wheels_and_packages(installs):
    shop, wheel = installs.shop, installs.wheel("old")
    installs.install(library="new")
    cut = shop.write("cut.whl", wheel.read_bytes()[:900])
    things = ["Demo", wheel, cut, installs.site / "demo", installs.libraries / "old.so", installs.libraries, "pip"]
    result = shop.run("inspect", "--python", installs.python, "--json", "--no-diagnose", *things)
    found = result.json["things"]
    assert result.status == 1 and result.stderr.count("error: ") == 4
    assert [thing["works"] for thing in found] == [True, False, False, True, False, False, True]
    assert [len(thing["libraries"]) for thing in found] == [2, 2, 0, 1, 1, 3, 0]
    assert found[1]["libraries"][0]["file"] == f"{wheel}/demo/libone.so" and "long_gone" in found[1]["reason"]
    assert "opsbuild run" in found[1]["fix"] or "build it again" in found[1]["fix"]
    assert "not a whole wheel" in found[2]["reason"]
    assert "demo: works with torch" in shop.run("inspect", "--python", installs.python, "demo").succeeded().stdout
    shop.run("inspect", "no-such-package").failed("not a file, a folder or an installed package", "pip list")


def test_a_folder_whose_library_crashes_does_not_work(installs):
    installs.install(library="crashing")
    installs.shop.run("inspect", installs.site / "demo").failed(["libone.so", "SIGSEGV"], "static initialisers")


def test_a_library_with_no_code_for_the_gpu_is_not_good(built_for_cuda, fake_driver):
    shop = built_for_cuda
    library = shutil.copy(shop.library(), shop.folder / "libdemo.so")
    assert "GPU code ........... 9.0" in shop.run("inspect", library, env=fake_driver("9.0")).succeeded().stdout
    result = shop.run("inspect", library, "--json", env=fake_driver("8.6"))
    result.failed("no code for GPU 0 (compute capability 8.6)", 'opsbuild run --arch "8.6;9.0')
    assert result.json["loads"] and result.json["kind"] == "arch-not-built" and result.json["gpu_archs"][0][:3] == "9.0"
    shop.run("inspect", library, "--arch", "7.5").failed("7.5", "--arch")


USES_TORCH = """namespace c10::detail { unsigned long getNonDeterministicRandom(bool); }
int call() { return c10::detail::getNonDeterministicRandom(false); }
"""


def test_the_note_shows_another_torch_where_the_symbols_do_not(installs):
    shop = installs.shop
    project, env = Project(shop, files={"module.cpp": MODULE + USES_TORCH}), other_torch(shop)
    install = [*installs.installer("uv"), "install", "--no-build-isolation", "."]
    project.run("--no-cuda", "--", *install, env=env).succeeded()
    (library,) = installs.site.glob("demo/*.so")
    inspect = ["inspect", "--python", installs.python, "--json", library]
    assert shop.run(*inspect, env=env).succeeded().json["built_against"]["version"] == torch.__version__

    result = project.run("--no-cuda", "--", "sh", "-c", install_torch(shop, "2.99.0"), env=env)
    result.failed([f"replaced torch {torch.__version__} with 2.99.0", "`demo`"], "opsbuild doctor --fix")
    assert shop.run(*inspect, env=env).failed("2.99.0", "opsbuild doctor --fix demo").json["loads"]
