"""Triton's C library is built with no driver and no job, and is served where there is no compiler."""

import shutil
import sysconfig

import pytest
from triton_jobs import LOADS_LIBRARY, TRITON, files_with, linked_triton, make_driver

GROUP = "triton.cuda_utils"
LOAD = ("-c", LOADS_LIBRARY)
NVIDIA = "backends/nvidia"
EDITABLE = ("__init__.py", f"{NVIDIA}/driver.py", f"{NVIDIA}/driver.c", f"{NVIDIA}/include/cuda.h")
UNASKED = {"OPSBUILD_NO_INCIDENTAL": None}


@pytest.fixture(scope="module")
def driver(made_once):
    return {"LD_LIBRARY_PATH": made_once("launching_driver", make_driver)}


@pytest.fixture(scope="module")
def builder(new_shop, made_once):
    """Its Triton, HOME and TMPDIR are all below a folder with a secret name."""

    def build(folder):
        shop = new_shop(folder)
        env = shop.fresh({**linked_triton(folder / "site", EDITABLE), "TOKEN": "hunter2"})
        row = shop.run("build", "--from", "triton", "--json", env=env).succeeded("recorded 1 entry").json["groups"]
        assert [(each["name"], each["status"]) for each in row] == [(GROUP, "ready")]

    return new_shop(made_once("hunter2_triton", build))


@pytest.fixture
def node(shop, builder):
    return shop.moved_from(builder)


def edited_triton(shop, file, change=lambda text: text + "\n"):
    env = linked_triton(shop.folder / "site", EDITABLE)
    path = shop.folder / "site/triton" / file
    path.write_text(change(path.read_text()))
    return env


def is_served(result, shop):
    return result.succeeded().stdout.startswith(str(shop.prefix))


def test_it_is_served_with_no_compiler_ldconfig_headers_or_home(node, driver):
    mount = shutil.which("mount")
    hide = [
        f"{mount} -t tmpfs none {folder}" for folder in (sysconfig.get_path("include"), TRITON / NVIDIA / "include")
    ]
    before = node.private_mounts("\n".join([*hide, f"{mount} --bind /dev/null /sbin/ldconfig"]))
    env = {**driver, "HOME": "/proc/none", "PATH": "/proc/none"}
    result = node.job(*LOAD, env=env, before=before)
    assert is_served(result, node) and result.stderr == ""
    assert node.job(*LOAD, env={**env, "OPSBUILD_DISABLE": "1"}, before=before).status == 1
    assert is_served(node.on_node(*LOAD, env=driver), node)


def test_it_names_no_folder_of_the_builders(builder):
    assert files_with("hunter2", builder.prefix) == []
    assert files_with(sysconfig.get_path("include"), builder.prefix / "entries") == []


def test_a_second_build_compiles_nothing_and_the_report_covers_it(node):
    node.run("build", "--from", "triton", env={"CC": "false"}).succeeded("took 1 entry")
    report = node.run("report", "--from", "triton", "--strict", "--json", "--no-cuda").succeeded().json
    assert [(row["name"], row["status"]) for row in report["groups"]] == [(GROUP, "ready")]


def test_a_dry_run_prints_the_command_and_force_passes_over_the_entry(node):
    before = sorted(node.prefix.rglob("*"))
    (planned,) = node.run("build", "--from", "triton", "--dry-run", "--force", "--json").succeeded().json["ops"]
    assert planned["name"] == GROUP and "-l:libcuda.so.1" in planned["commands"][0]
    assert sorted(node.prefix.rglob("*")) == before


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("__init__.py", "this Python has another release"),
        (f"{NVIDIA}/driver.c", "it has not been recorded"),
        (f"{NVIDIA}/include/cuda.h", "cuda.h has changed"),
    ],
)
def test_old_code_is_a_miss_with_one_clear_error(node, driver, file, cause):
    result = node.on_node(*LOAD, env={**driver, **edited_triton(node, file)})
    assert result.status == 1 and result.stderr.count("Traceback") == 1
    result.said(cause, "this machine has no compiler", "opsbuild build --from triton")


def test_a_damaged_entry_is_compiled_as_usual_and_tritons_cache_then_needs_no_compiler(node, driver):
    (library,) = node.entries(GROUP)[0].glob("files/*")
    library.write_bytes(library.read_bytes()[:-1])
    env = {**driver, "TRITON_CACHE_DIR": node.folder / "own"}
    forbidden = {**env, "OPSBUILD_NO_JIT": "1"}
    alone = node.without_default_prefix()
    refused = node.job(*LOAD, env=forbidden, before=alone)
    assert refused.said("OPSBUILD_NO_JIT forbids", "opsbuild build --from triton").status == 1
    assert (
        node.job(*LOAD, env=env, before=alone).succeeded("is passed over").stdout.startswith(str(node.folder / "own"))
    )
    assert node.on_node(*LOAD, env=forbidden, before=alone).succeeded().stdout.startswith(str(node.folder / "own"))


def test_a_release_without_the_seam_is_left_alone(node, driver):
    env = edited_triton(node, f"{NVIDIA}/driver.py", lambda text: text.replace("library_dirs()", "folders()"))
    node.job(*LOAD, env={**driver, **env}).succeeded("neither records nor serves")


def test_a_failed_compile_gets_a_hint(shop):
    env = edited_triton(shop, f"{NVIDIA}/driver.c", lambda text: "#include <absent_header.h>\n" + text)
    shop.run("build", "--from", "triton", "--no-diagnose", env=env).failed([GROUP, "absent_header.h"], "")
    result = shop.run("run", "--", "true", env={**env, **UNASKED}).succeeded(f"note: `{GROUP}` could not be built")
    assert "absent_header.h" not in result.stderr


def test_wrong_uses(shop):
    shop.run("build", "--from", "triton", "matmul").failed("only Triton's `cuda_utils`", "opsbuild run --", 2)
    shop.run("build", "--from", "triton", "--debug").failed("--debug does not apply", "leave it out", 2)
    shop.run("build", "--from", "tritn").failed("`triton`", "opsbuild run", 2)
    shop.run("report", "--from", "triton", "--strict", "--no-cuda").failed("nothing is ready", "build --from triton")


def test_run_builds_it_unasked_once_and_only_after_a_real_success(shop, driver):
    for words in (
        ["run", "--dry-run", "--", "true"],
        ["run", "--", "false"],
        ["capture", "-o", "x.toml", "--", "true"],
    ):
        shop.run(*words, env=UNASKED)
        assert shop.entries(GROUP) == []
    first = shop.run("run", "--", "ls", shop.prefix.parent, env=UNASKED)
    first.succeeded("no extension build was seen", f"`{GROUP}` was built too")
    assert "prefix" not in first.stdout.split()
    assert is_served(shop.on_node(*LOAD, env=driver), shop)
    assert GROUP not in shop.run("run", "--", "true", env={**UNASKED, "CC": "false"}).succeeded().stderr


def test_a_bare_build_builds_it_unasked_once(shop):
    """It uses an installation whose one bundled op compiles in a moment."""
    bundled = shop.op().manifest.parent
    share = shop.folder / "share/opsbuild"
    share.mkdir(parents=True)
    (share / "configs").symlink_to(bundled)
    for name in ("python", "libopsbuild_front.so"):
        (share / name).symlink_to(shop.command.resolve().parents[1] / "share/opsbuild" / name)
    (shop.folder / "bin").mkdir()
    shop.command = shutil.copy(shop.command, shop.folder / "bin")
    for words in (["--dry-run"], ["demo"], ["--manifest", shop.manifest], ["--no-cuda"]):
        shop.run("build", *words, env=UNASKED).succeeded()
        assert shop.entries(GROUP) == []
    shop.run("build", env=UNASKED).succeeded(f"`{GROUP}` was built too")
    assert GROUP in (shop.prefix / "report.txt").read_text()
    assert GROUP not in shop.run("build", env=UNASKED).succeeded("1 up to date").stderr


def test_a_miss_is_the_same_error_where_tritons_cache_cannot_be_written(node, driver):
    env = {**driver, **edited_triton(node, "__init__.py"), "HOME": node.prefix / "read-only"}
    result = node.on_node(*LOAD, env=env).said("this machine has no compiler", "opsbuild build --from triton")
    assert result.status == 1 and result.stderr.count("Traceback") == 1


def test_a_program_still_catches_the_want_of_a_compiler(node, driver):
    program = f"try:\n    exec({LOADS_LIBRARY!r})\nexcept RuntimeError:\n    print('without Triton')"
    env = {**driver, **edited_triton(node, "__init__.py")}
    assert node.on_node("-c", program, env=env).succeeded().stdout == "without Triton\n"
