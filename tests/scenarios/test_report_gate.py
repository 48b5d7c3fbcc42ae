"""`report --strict`, with no names and no manifest, judges what an environment has."""

import shutil
import venv

from workshop import TORCH, plain_source


def gate(shop, *words, **options):
    return shop.run("report", "--no-cuda", "--strict", *words, **options)


def test_bundled_ops_that_nobody_asked_for_neither_fail_it_nor_fill_it(built):
    text = gate(built).succeeded().stdout
    assert "demo ..." in text and "cpu_adam" not in text and "missing" not in text
    rows = {row["name"]: row for row in gate(built, "--json").succeeded().json["ops"]}
    assert (rows["cpu_adam"]["status"], rows["cpu_adam"]["unrequested"]) == ("missing", True)
    assert "unrequested" not in rows["demo"]

    assert "cpu_adam ..." in gate(built, "demo", "cpu_adam").failed("`cpu_adam` is not ready", "the report").stdout
    built.library().unlink()
    gate(built).failed("`demo` is not ready", "the report")


def test_a_bundled_op_whose_build_was_skipped_fails_it_until_it_is_removed(built):
    built.run("build", "--no-cuda", "cpu_adam", env={"CXX": "/nonexistent"}).failed("skipped `cpu_adam`", "CXX")
    assert "cpu_lion" not in gate(built).failed("`cpu_adam` is not ready", "the report").stdout
    built.run("remove", "cpu_adam").succeeded()
    gate(built).succeeded()


def test_an_empty_environment_fails_it_and_shows_what_could_be_built(shop):
    assert "cpu_adam ..." in gate(shop).failed("holds no ops", "install the pack").stdout


def test_packages_that_were_built_from_source_count_where_there_is_no_prefix(shop):
    venv.create(shop.folder / "image", symlinks=True)
    (site,) = shop.folder.glob("image/lib/*/site-packages")
    (site / "torch").symlink_to(TORCH)
    python, unnamed = ["--python", shop.folder / "image"], {"OPSBUILD_PREFIX": None}

    def install(source, platform):
        library = shop.shared_object("_C.so", source, "-Wl,--no-as-needed", f"-L{TORCH}/lib", "-lc10")
        shutil.copy(library, shop.write(site / "demo/__init__.py", "").parent)
        shop.write(site / "demo-1.0.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: py3-none-{platform}\n")
        shop.write(site / "demo-1.0.dist-info/RECORD", "demo/__init__.py,,\r\ndemo/_C.so,,\r\n")

    install(plain_source(), "manylinux_2_28_x86_64")
    gate(shop, *python, env=unnamed).failed("holds no ops", "install the pack")

    install("namespace at { int get_num_threads(); }\nint answer() { return at::get_num_threads(); }\n", "linux_x86_64")
    text = gate(shop, *python, env=unnamed).succeeded().stdout
    assert "package demo ..." in text and "cpu_adam" not in text
    gate(shop, *python).failed(f"{shop.prefix} holds no ops", "install the pack")

    install("namespace at { int removed(); }\nint answer() { return at::removed(); }\n", "linux_x86_64")
    (package,) = gate(shop, *python, "--json", env=unnamed).failed("`demo` is not ready", "the report").json["packages"]
    assert "at::removed" in package["reason"] and package["kind"] == "torch-changed"
