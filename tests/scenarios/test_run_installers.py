"""What `opsbuild run` does for the isolated builds of pip and uv, with no index but a folder of small wheels."""

import importlib.metadata
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from projects import PIP
from test_run_build_tools import Tree
from workshop import TORCH

UV = str(Path(sys.executable).with_name("uv"))
VERSION = importlib.metadata.version("torch")
BUILDS = {"pip": [*PIP, "wheel", "--no-deps", "."], "uv": [UV, "build", "--wheel"]}

WRITES_A_WHEEL = """
def build_wheel(folder, *_, **__):
    import zipfile
    with zipfile.ZipFile(f"{folder}/demo-1-py3-none-any.whl", "w") as wheel:
        metadata = "Metadata-Version: 2.1\\nName: demo\\nVersion: 1\\nRequires-Dist: torch\\n"
        wheel.writestr("demo-1.dist-info/METADATA", metadata)
        wheel.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("demo-1.dist-info/RECORD", "")
    return "demo-1-py3-none-any.whl"
build_editable = build_wheel
"""


def add_wheel(shop, name, version, files, requires=()):
    (shop.folder / "index").mkdir(exist_ok=True)
    with zipfile.ZipFile(shop.folder / f"index/{name}-{version}-py3-none-any.whl", "w") as wheel:
        needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "".join(f"{file},,\n" for file in files))
        for file, text in files.items():
            wheel.writestr(file, text)


def project(shop, requires, code, more=""):
    (shop.folder / "index").mkdir(exist_ok=True)
    shop.write(shop.folder / "uv.toml", f"no-index = true\nfind-links = ['{shop.folder}/index']\n")
    shop.environment.update(
        PIP_NO_INDEX="1", PIP_FIND_LINKS=shop.folder / "index", UV_CONFIG_FILE=shop.folder / "uv.toml"
    )
    shop.environment["UV_PYTHON"] = sys.executable
    system = f'[build-system]\nrequires = {requires}\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    return Tree(shop, {"pyproject.toml": system + more, "backend.py": code + WRITES_A_WHEEL})


@pytest.mark.parametrize("installer", BUILDS)
def test_a_build_requirement_comes_in_the_release_for_the_users_torch(shop, installer):
    add_wheel(shop, "torch", "99.0", {"torch/__init__.py": "raise ImportError"})
    for release, torch in (("1", VERSION), ("2", "99.0")):
        add_wheel(shop, "companion", release, {"companion.py": f"release = {release}"}, [f"torch=={torch}"])
    add_wheel(shop, "typing_extensions", "3.0", {"typing_extensions.py": "raise ImportError('too old for torch')"})
    code = "import typing_extensions, companion, torch\nassert companion.release == 1\n"
    tree = project(shop, [f"torch=={VERSION}", "companion", "typing_extensions"], code)
    tree.run(BUILDS[installer], "--no-cuda").succeeded()


UV_PROJECT = '[project]\nname = "demo"\nversion = "1"\nrequires-python = ">=3.8"\ndependencies = ["torch<99"]\n'
ASKS_FOR_MORE = """import companion, importlib.util, sys
is_borrowed = not importlib.util.find_spec("torch").origin.startswith(sys.prefix)
assert is_borrowed == (companion.torch != "99.0")
def get_requires_for_build_editable(*_):
    return ["more"]
if "get_requires" not in open("/proc/self/cmdline").read():
    import more
    assert is_borrowed
"""


def add_two_torches(shop):
    """The older is a path to the real one."""
    add_wheel(shop, "torch", VERSION, {"torch.pth": str(TORCH.parent)})
    add_wheel(shop, "torch", "99.0", {"torch/__init__.py": ""})
    for release, torch in (("1", VERSION), ("2", "99.0")):
        add_wheel(shop, "companion", release, {"companion.py": f"torch = {torch!r}"}, [f"torch=={torch}"])


@pytest.mark.real_torch  # the lazy one would come before the borrowed one
@pytest.mark.parametrize("has_source", [False, True])
def test_uv_sync_gets_that_release_too_and_keeps_no_trace_of_it(shop, has_source):
    add_two_torches(shop)
    add_wheel(shop, "more", "1", {"more.py": ""})
    index = f'[[tool.uv.index]]\nname = "own"\nurl = "{shop.folder}/index"\nformat = "flat"\nexplicit = true\n'
    source = index + '[tool.uv.sources]\ntorch = {index = "own"}\n'
    tree = project(shop, ["torch", "companion<3"], ASKS_FOR_MORE, UV_PROJECT + source * has_source)
    shop.write(shop.folder / "uv.toml", "")
    shop.environment.update(UV_OFFLINE="1", UV_FIND_LINKS=shop.folder / "index")
    tree.plain(f"{UV} sync --no-install-project").succeeded()
    lock = (tree.folder / "uv.lock").read_text()
    assert "for another torch" not in tree.run([UV, "sync"], "--no-cuda").succeeded("+ demo").stderr
    assert (tree.folder / "uv.lock").read_text() == lock
    tree.plain(f"{UV} sync --check").succeeded()


@pytest.mark.real_torch
def test_uv_sync_goes_on_with_a_release_that_the_project_pins(shop):
    add_two_torches(shop)
    tree = project(shop, ["torch==99.0", "companion"], "import importlib.util as u\nu.find_spec('torch')\n", UV_PROJECT)
    result = tree.run([UV, "sync"], "--no-cuda")
    result.succeeded("asks to be built with `torch==99.0`", "`companion` 2, which is for another torch")


CHECKS_THE_RELEASE = f"""
def get_requires_for_build_editable(*_):
    return ASKED
if "get_requires" not in open("/proc/self/cmdline").read():
    import companion
    assert companion.torch == {VERSION!r}
"""


@pytest.mark.real_torch
@pytest.mark.parametrize(
    ("requires", "asked"),
    [
        (["torch"], ["companion"]),
        ([], ["companion", "torch>=1"]),
        (["torch==2.*", "companion"], []),
        (["torch==99.0; os_name == 'nt'", "torch; os_name != 'nt'", "companion"], []),
    ],
    ids=["setup_requires", "nothing_else", "wildcard", "marker"],
)
def test_uv_sync_gets_that_release_however_it_is_asked_for(shop, requires, asked):
    add_two_torches(shop)
    add_wheel(shop, "torch", "2.999", {"torch/__init__.py": ""})
    add_wheel(shop, "companion", "1.5", {"companion.py": "torch = '2.999'"}, ["torch==2.999"])
    tree = project(shop, requires, f"ASKED = {asked}{CHECKS_THE_RELEASE}", UV_PROJECT.replace("<99", f"=={VERSION}"))
    assert "warning: a project" not in tree.run([UV, "sync"], "--no-cuda").succeeded("+ demo").stderr


@pytest.mark.parametrize(("requires", "asked"), [(["torch>=99"], ["more"]), ([], ["more", "torch>=99"])])
def test_uv_sync_goes_on_with_a_warning_if_a_bound_rules_out_the_users_torch(shop, requires, asked):
    add_two_torches(shop)
    add_wheel(shop, "more", "1", {"more.py": ""})
    tree = project(shop, requires, f"def get_requires_for_build_editable(*_):\n    return {asked}\n", UV_PROJECT)
    tree.run([UV, "sync"], "--no-cuda").succeeded("asks to be built with `torch>=99`", "+ demo")


def test_uv_sync_goes_on_with_a_warning_if_a_build_constraint_rules_it_out(shop):
    add_two_torches(shop)
    add_wheel(shop, "more", "1", {"more.py": ""})
    more = UV_PROJECT + '[tool.uv]\nbuild-constraint-dependencies = ["torch==99.0"]\n'
    tree = project(shop, ["torch"], "def get_requires_for_build_editable(*_):\n    return ['more']\n", more)
    shop.write(shop.folder / "uv.toml", "")
    shop.environment.update(UV_OFFLINE="1", UV_FIND_LINKS=shop.folder / "index", UV_CONFIG_FILE=None)
    tree.run([UV, "sync"], "--no-cuda").succeeded("asks to be built with `torch==99.0`", "+ demo")


def test_uv_sync_takes_build_with(shop):
    add_two_torches(shop)
    add_wheel(shop, "setuptools", "80.0", {"pkg_resources.py": ""})
    add_wheel(shop, "setuptools", "84.0", {"nothing.py": ""})
    tree = project(shop, ["setuptools"], "import pkg_resources\n", UV_PROJECT)
    result = tree.run([UV, "sync"], "--no-cuda", "--build-with", "companion")
    assert result.said("its script imports `pkg_resources`", "--build-with 'setuptools<81'").status != 0
    tree.run([UV, "sync"], "--no-cuda", "--build-with", "setuptools<81").succeeded()


def test_uv_stops_at_a_pin_of_another_torch_and_the_hint_says_what_to_add(shop):
    result = project(shop, ["torch==1.13"], "").run(BUILDS["uv"], "--no-cuda")
    assert result.said("requirement on torch, add --no-build-isolation").status != 0


def test_pip_goes_on_with_a_warning_if_the_backend_asks_for_another_torch(shop):
    add_wheel(shop, "more", "1", {"more.py": ""})
    tree = project(shop, ["more"], "def get_requires_for_build_wheel(*_):\n return ['torch>=1.7,<1.8']\n")
    tree.run(BUILDS["pip"], "--no-cuda").succeeded("asks to be built with `torch>=1.7,<1.8`")


@pytest.mark.parametrize(("built", "is_taken"), [("1+cu132", True), ("2+cu132", False)])
def test_pip_takes_an_archive_whose_version_has_only_gained_a_label(shop, built, is_taken):
    tree = project(shop, [], "")
    backend = WRITES_A_WHEEL.replace("demo-1", f"demo-{built}").replace("Version: 1\\n", f"Version: {built}\\n")
    tree.write("backend.py", backend)
    shutil.make_archive(shop.folder / "index/demo-1", "gztar", shop.folder, tree.folder.name)
    result = tree.run([*PIP, "wheel", "--no-deps", "-w", "out", "demo==1"], "--no-cuda")
    assert (result.status == 0) == is_taken == (tree.folder / f"out/demo-{built}-py3-none-any.whl").exists()
    assert ("pip takes `demo` 1+cu132" in result.stderr) == is_taken


def test_the_users_packages_are_there_from_the_first_line_of_setup_py(shop):
    tree = project(shop, [], "exec(open('setup.py').read())\n")
    tree.write("setup.py", "import einops, typing_extensions\nimport torch\n")
    tree.run(BUILDS["pip"], "--no-cuda").succeeded()


@pytest.mark.parametrize("installer", BUILDS)
def test_a_missing_pkg_resources_gets_a_fix_that_works(shop, installer):
    add_wheel(shop, "setuptools", "80.0", {"pkg_resources.py": ""})
    add_wheel(shop, "setuptools", "84.0", {"nothing.py": ""})
    tree = project(shop, ["setuptools"], "def get_requires_for_build_wheel(*_):\n import pkg_resources\n return []\n")
    result = tree.run(BUILDS[installer], "--no-cuda")
    assert result.status != 0 and "no extension build was seen" not in result.stderr
    result.said("error: `demo` failed to build: its script imports `pkg_resources`", "--build-with 'setuptools<81'")
    tree.run(BUILDS[installer], "--no-cuda", "--build-with", "setuptools<81").succeeded()


def test_any_other_exception_of_the_script_is_the_cause(shop):
    result = project(shop, [], "raise RuntimeError('CUDA 12 is needed')\n").run(BUILDS["pip"], "--no-cuda")
    result.said("error: `demo` failed to build: its script has raised RuntimeError: CUDA 12 is needed\n")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("raise RuntimeError('CUDA 12 is needed')", "CUDA 12 is needed"),
        ("open('glm/version')", "`glm` is empty"),
        ("import glm.tools", "`glm` is empty"),
    ],
)
def test_an_empty_submodule_is_blamed_only_for_an_exception_that_it_could_cause(shop, code, cause):
    tree = project(shop, [], code + "\n")
    tree.write(".gitmodules", '[submodule "glm"]\npath = glm\n')
    (tree.folder / "glm").mkdir()
    said = tree.run(BUILDS["pip"], "--no-cuda").stderr
    assert cause in said.partition("error: `demo` failed to build")[2].splitlines()[0], said


def test_a_script_that_wants_torchs_own_cuda_version_gets_the_option(shop):
    tree = project(shop, [], "raise RuntimeError('this version of Cuda does not match')\n")
    other_torch = shop.fake_torch(cuda="13.99")
    tree.run(BUILDS["pip"], env=other_torch).said(
        "torch is for CUDA 13.99, so name a toolkit of 13.99 with --cuda-home"
    )
    tree.write("backend.py", "raise RuntimeError('the CUDA driver version does not match')")
    assert "--cuda-home" not in tree.run(BUILDS["pip"], env=other_torch).stderr


def test_a_download_that_fails_names_the_variable_that_builds(shop):
    tree = project(shop, [], "raise SystemExit('error: <urlopen error>')\n")
    tree.write("setup.py", "os.getenv('DEMO_FORCE_BUILD') or urlretrieve(URL)")
    tree.run(BUILDS["pip"], "--no-cuda").said("tries to download a ready wheel", "set DEMO_FORCE_BUILD=TRUE")


def test_uv_keeps_its_downloads_and_none_of_our_builds(shop):
    add_wheel(shop, "ready", "1", {"ready.py": ""})
    tree, cache = project(shop, ["ready"], ""), shop.folder / "cache/uv"
    tree.run(
        [UV, "pip", "install", "--no-deps", "--target", "out", "."], "--no-cuda", env={"UV_LINK_MODE": "symlink"}
    ).succeeded()
    assert list(cache.glob("archive-*/*/ready.py")) and not list(cache.glob("sdists-*/*/*")) + list(
        cache.glob("opsbuild*")
    )
    assert (tree.folder / "out/demo-1.dist-info/METADATA").read_text()
    tree.run([UV, "cache", "prune"], "--no-cuda").succeeded()
    assert (cache / "CACHEDIR.TAG").is_file()


@pytest.mark.parametrize(("action", "is_static"), [("sync", True), ("sync", False), ("lock", False)])
def test_uv_works_in_a_fresh_checkout(shop, action, is_static):
    """The index's torch is a path to the real one."""
    add_wheel(shop, "torch", VERSION, {"torch.pth": str(TORCH.parent)})
    static = 'version = "1"\ndependencies = ["torch"]\n' if is_static else 'dynamic = ["version", "dependencies"]\n'
    tree = project(shop, [], "import torch\n", f'[project]\nname = "demo"\nrequires-python = ">=3.8"\n{static}')
    tree.run([UV, action], "--no-cuda").succeeded("not ready for a build")
    assert 'name = "torch"' in (tree.folder / "uv.lock").read_text()
    assert bool(list(tree.folder.glob(".venv/lib/*/site-packages/demo-1.dist-info"))) == (action == "sync")


def test_a_row_of_backslashes_among_the_requirements_costs_no_time(shop):
    unclosed = "'" + "\\" * 80 + "\n'"
    tree = project(shop, [], "", f"[tool.other]\nbuild-constraint-dependencies = [''{unclosed}'']\n")
    tree.run(["timeout", "60", *BUILDS["uv"]], "--no-cuda").succeeded()


def test_a_line_of_hashes_in_setup_py_costs_no_time(shop):
    tree = project(shop, [], "")
    tree.write("setup.py", f"setup(\n    {'#' * 80}\n    version='1',\n)\n")
    tree.run(["timeout", "60", *BUILDS["uv"]], "--no-cuda").succeeded()


@pytest.mark.parametrize("words", ["run --frozen true", "run --no-sync true", "sync --dry-run", "sync --help"])
def test_uv_writes_no_lock_where_it_would_not_have(shop, words):
    tree = project(shop, [], "", '[project]\nname = "demo"\nversion = "1"\nrequires-python = ">=3.8"\n')
    tree.run([UV, *words.split()], "--no-cuda")
    assert not (tree.folder / "uv.lock").exists()
