"""`doctor` judges installed packages from their files. The libraries are real, and link the real torch."""

import json
import os
import shutil
import subprocess
import sys
import venv

import pytest
from test_run_success import install_torch, other_torch
from workshop import TORCH, plain_source

LINK_TORCH = ["-Wl,--no-as-needed", f"-L{TORCH}/lib", "-lc10"]
USES_TORCH = "namespace at { int get_num_threads(); }\nint answer() { return at::get_num_threads(); }\n"
MODULE = f"_C.cpython-{sys.version_info[0]}{sys.version_info[1]}-x86_64-linux-gnu.so"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A folder of libraries, each named for what is the matter with it."""
    folder = tmp_path_factory.mktemp("libraries")

    def link(name, source, *flags):
        command = ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", folder / name, "-L", folder, *flags]
        subprocess.run(command, input=source, text=True, check=True)

    link("plain", plain_source())
    for name in ("libhelper.so.1", "libcudart.so.9", "libcuda.so.1"):
        link(name, "int helper() { return 1; }", f"-Wl,-soname,{name}")
        link(f"needs_{name}", USES_TORCH, *LINK_TORCH, f"-l:{name}")
    link("good", USES_TORCH, *LINK_TORCH, "-Wl,--hash-style=sysv")
    link("old", "namespace at { int removed(); }\nint answer() { return at::removed(); }", *LINK_TORCH)
    link("borrows", "int helper();\nint twice() { return 2 * helper(); }\n" + USES_TORCH, *LINK_TORCH)
    stable = 'extern "C" int aoti_torch_dtype_float32();\nint f() { return aoti_torch_dtype_float32(); }'
    link("stable", stable)
    link("stable_cuda", stable, "-Wl,--no-as-needed", "-l:libcudart.so.9")
    link("later", 'extern "C" int aoti_torch_not_yet();\nint f() { return aoti_torch_not_yet(); }')
    old_string = "#include <string>\nnamespace c10 { void warn(const std::string&); }\nvoid f() { c10::warn({}); }"
    link("old_string", old_string, "-D_GLIBCXX_USE_CXX11_ABI=0", *LINK_TORCH)
    key = 'const char* key() { return "__pybind11_internals_v3_gcc__"; }\n'
    for owner in ("torch", "pybind11"):
        header = f'#line 1 "/env/{owner}/include/pybind11/detail/internals.h"\n'
        link(f"pybind11_of_{owner}", USES_TORCH + header + key, "-g", *LINK_TORCH)
    return folder


class Image:
    """A virtual environment with the real torch's files, and packages as an installer leaves them."""

    def __init__(self, shop, made):
        self.shop, self.made, self.root = shop, made, shop.folder / "image"
        venv.create(self.root, symlinks=True)
        (self.site,) = self.root.glob("lib/*/site-packages")
        for name in ("torch", "nvidia"):
            (self.site / name).symlink_to(TORCH.parent / name)

    def copy(self, library, to):
        to.parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(self.made / library, to)

    def install(self, name, libraries, requires="torch", tag="manylinux_2_28", version="1.0", code="raise SystemExit"):
        info = self.site / f"{name}-{version}.dist-info"
        files = [self.copy(library, self.site / name / file) for file, library in libraries.items()]
        files.append(self.shop.write(self.site / name / "__init__.py", code))
        self.shop.write(info / "METADATA", f"Name: {name}\nVersion: {version}\nRequires-Dist: {requires}\n")
        self.shop.write(info / "WHEEL", f"Tag: py3-none-{tag}_x86_64\n")
        self.shop.write(info / "INSTALLER", "pip\n")
        lines = (f"{file.relative_to(self.site)},,{file.stat().st_size}\r\n" for file in files)
        self.shop.write(info / "RECORD", "".join(lines))
        return info

    def doctor(self, *words, **options):
        return self.shop.run("doctor", "--python", self.root, *words, **options)

    def verdicts(self, *words, **options):
        result = self.doctor("--json", *words, **options)
        packages = {package["name"]: package for package in result.json["packages"]}
        assert result.status == any(package["status"] != "ready" for package in packages.values()), result.stderr
        return packages

    def broken(self, *words, **options):
        return {name for name, package in self.verdicts(*words, **options).items() if package["status"] != "ready"}


@pytest.fixture
def image(shop, made):
    return Image(shop, made)


def expect(package, kind, reason, fix, status="mismatch"):
    assert (package["status"], package["kind"]) == (status, kind), package
    assert reason in package["reason"] and fix in package["fix"], package


def test_each_cause_gets_its_own_fix(image):
    image.install("good", {MODULE: "good"})
    image.install("unrelated", {MODULE: "plain"})
    image.install("pinned", {MODULE: "old"}, requires="torch (==2.1.0)")
    image.install("labelled", {MODULE: "old_string"}, version="2.0+cu12torch2.5cxx11abiFALSE")
    image.install("later", {MODULE: "later"})
    image.install("compiled", {MODULE: "old"}, tag="linux")
    image.install("other_cuda", {MODULE: "needs_libcudart.so.9"})
    image.install("lacking", {MODULE: "needs_libhelper.so.1"})
    image.install("other_python", {"_C.cpython-37m-x86_64-linux-gnu.so": "good"})
    found = image.verdicts()
    assert found["good"]["libraries"] == [{"path": str(image.site / "good" / MODULE), "gpu_archs": [], "reason": None}]
    assert found["good"]["status"] == "ready" and "unrelated" not in found
    expect(found["pinned"], "torch-changed", "at::removed()", "pip install pinned torch==")
    assert "made for torch 2.1.0" in found["pinned"]["reason"]
    expect(found["labelled"], "cxx11-abi", "made for torch 2.5", "install a release that is made for torch")
    expect(found["later"], "torch-changed", "is for a later torch", "upgrade torch")
    expect(found["compiled"], "torch-changed", f"compiled/{MODULE} needs", "again with `opsbuild doctor --fix compiled")
    expect(found["other_cuda"], "cuda-major-mismatch", "built with CUDA 9", "a release of it for CUDA")
    expect(found["lacking"], "runtime-lib-missing", "libhelper.so.1", "install that library")
    expect(found["other_python"], "python-mismatch", "built for Python 3.7", "install a release")

    assert "no library that uses torch" in image.doctor("Good", "unrelated").succeeded().stdout
    assert "hint: install the release" in image.doctor("pinned").failed("`pinned` cannot work", "the report").stdout
    image.doctor("piined").failed("no package `piined`", "did you mean `pinned`", status=2)
    report = image.shop.run("report", "--no-cuda", "--python", image.root).succeeded().stdout
    assert "package pinned ..." in report and "package good" not in report


def test_libraries_that_a_package_can_do_without_are_no_alarm(image):
    here = TORCH.joinpath("version.py").read_text().split("__version__ = ")[1].strip("'\"").split(".")[1]
    each_torch = {"torch-2.1/libx.so": "old", "torch-2.2/libx.so": "good"}
    image.install("each_cuda", {"libx_cuda9.so": "needs_libcudart.so.9", "libx_cuda13.so": "good"})
    image.install("each_ffmpeg", {"libcore4.so": "needs_libhelper.so.1", "libcore5.so": "good"})
    image.install("each_torch", {**each_torch, f"torch-2.{here}/libx.so": "good"}, requires="numpy")
    image.install("falls_back", each_torch)
    image.install("driver", {MODULE: "needs_libcuda.so.1"})
    image.install("plugin", {MODULE: "good", "libplugin.so": "needs_libhelper.so.1"})
    image.install("stable", {MODULE: "stable"}, requires="torch==2.1.0")
    found = image.verdicts()
    assert {package["status"] for package in found.values()} == {"ready"} and len(found) == 7
    assert found["stable"]["made_for"] == "the stable ABI of torch 2.1.0"
    assert "libhelper.so.1" in found["plugin"]["libraries"][1]["reason"]

    image.install("only_cpu_left", {"libx_cuda9.so": "needs_libcudart.so.9", "libx_cpu.so": "good"})
    image.install("no_such_torch", each_torch, requires="torch<2.3")
    image.install("two_modules", {"ext1.so": "good", "ext2.so": "old"})
    image.install("imported", {"a.so": "good", "b.so": "needs_libhelper.so.1"}, code="from . import a, b\n")
    assert image.broken() == {"only_cpu_left", "no_such_torch", "two_modules", "imported"}


def test_the_pybind11_of_another_torch_gives_away_a_build_that_has_all_its_symbols(image):
    image.install("compiled", {MODULE: "pybind11_of_torch"}, tag="linux")
    image.install("with_its_own", {MODULE: "pybind11_of_pybind11"}, tag="linux")
    image.install("published", {MODULE: "pybind11_of_torch"})
    assert image.broken() == {"compiled"}
    expect(image.verdicts()["compiled"], "torch-changed", "headers of another torch", "doctor --fix compiled")


def test_what_installers_and_smaller_images_leave_is_no_alarm(image):
    earlier = image.install("twice", {"gone.so": "good"})
    os.utime(earlier / "RECORD", (0, 0))
    image.install("twice", {MODULE: "good"}, version="2.0")
    image.install("removed", {"gone.so": "good"}).rename(image.site / "~emoved-1.0.dist-info")
    for file in image.site.glob("*/gone.so"):
        file.unlink()
    (image.install("pure", {}, requires="numpy") / "RECORD").unlink()
    assert {name: (each["version"], each["status"]) for name, each in image.verdicts().items()} == {
        "twice": ("2.0", "ready")
    }


def test_run_fails_only_for_what_its_command_has_broken(image, built_for_cuda, fake_driver):
    def run(script, env):
        return image.shop.run("run", "--python", image.root, "--", "sh", "-c", script, env=env)

    shutil.copy(built_for_cuda.library(), image.made / "for_90")
    install = f"touch {image.install('kernels', {MODULE: 'for_90'})}"
    run(install, {"TORCH_CUDA_ARCH_LIST": "8.0;9.0", **fake_driver("9.0")}).succeeded()
    run(install, {"TORCH_CUDA_ARCH_LIST": "8.0;9.0", **fake_driver("8.0")}).failed("no code for GPU 0", "--no-check")

    shutil.rmtree(image.site / "kernels-1.0.dist-info")
    image.install("lacking", {MODULE: "needs_libhelper.so.1"})
    env = other_torch(image.shop)
    run(install_torch(image.shop, "2.99.0"), env).succeeded("`lacking` was installed earlier")
    image.install("old", {MODULE: "old"})
    run(install_torch(image.shop, "2.100.0"), env).failed("and `old` cannot work with that", "doctor --fix")


def test_a_sibling_that_is_loaded_first_supplies_its_name_and_its_symbols(image):
    image.install("both", {"a.so": "needs_libhelper.so.1", "b.so": "borrows", "lib/libhelper.so.1": "libhelper.so.1"})
    assert [library["reason"] for library in image.verdicts()["both"]["libraries"]] == [None, None]
    image.install("alone", {"b.so": "borrows"})
    expect(image.verdicts()["alone"], "underlinked", "helper()", "install a release")


def test_the_stable_abi_may_have_its_own_cuda_where_the_package_accepts_this_torch(image):
    libraries = {MODULE: "stable_cuda", "libcudart.so.9": "libcudart.so.9"}
    image.install("accepting", libraries, requires="torch>=2.1")
    image.install("pinned", libraries, requires="torch==2.1.0")
    assert image.broken() == {"pinned"}


def test_a_damaged_package_gets_its_line_and_the_others_are_still_judged(image):
    whole = (image.made / "good").read_bytes()
    libraries = {"cut": whole[:5000], "empty": b"", "text": b"version https://git-lfs"}
    records = {"binary": whole, "halved": b"halved/__init__.py,,\nhalved/_C", "blank": b""}
    for name, content in libraries.items():
        image.install(name, {MODULE: "good"})
        (image.site / name / MODULE).write_bytes(content)
    for name, content in records.items():
        (image.install(name, {MODULE: "good"}) / "RECORD").write_bytes(content)
    for name in ("gone", "pipe"):
        image.install(name, {MODULE: "good"})
        (image.site / name / MODULE).unlink()
    os.mkfifo(image.site / "pipe" / MODULE)
    (image.install("good", {MODULE: "good"}) / "direct_url.json").write_text('{"url": 3, "dir_info": []}')
    found = image.verdicts()
    assert found.pop("good")["status"] == "ready" and {*found} == {*libraries, *records, "gone", "pipe"}
    expect(found["cut"], "truncated-library", "is cut short", "--force-reinstall --no-deps cut==1.0", "damaged")
    expect(found["halved"], None, "RECORD is cut short", "--force-reinstall", "damaged")
    assert {package["status"] for package in found.values()} == {"damaged"}


def test_editable_and_conda_installs_are_found(image):
    sources = image.shop.folder / "sources"
    pointers = {
        "by_path": ("__editable__.by_path.pth", f"{sources}/by_path\n"),
        "by_finder": ("__editable___finder.py", f"MAPPING = {{'by_finder': '{sources}/by_finder/by_finder'}}\n"),
    }
    for name, (file, text) in pointers.items():
        image.copy("old", sources / name / name / MODULE)
        image.copy("good", sources / name / "build/lib" / name / MODULE)
        info = image.install(name, {}, tag="any")
        image.shop.write(image.site / file, text)
        image.shop.write(info / "RECORD", f"{file},,\n")
        image.shop.write(info / "direct_url.json", json.dumps({"url": "file:///a", "dir_info": {"editable": True}}))
    image.copy("old", sources / "develop/develop" / MODULE)
    image.shop.write(sources / "develop/setup.py", "")
    image.shop.write(sources / "develop/develop.egg-info/PKG-INFO", "Name: develop\nVersion: 1\n")
    image.shop.write(image.site / "easy-install.pth", f"{sources}/develop\n")

    info = image.install("forged", {})
    image.shop.write(info / "INSTALLER", "conda")
    files = [info / "METADATA", image.copy("old", image.root / "lib/libforged.so")]
    record = {"depends": ["pytorch >=2.1.2,<2.2.0a0"], "files": [str(file.relative_to(image.root)) for file in files]}
    image.shop.write(image.root / "conda-meta/py-forged-1.0-h0_0.json", json.dumps(record))

    found = image.verdicts()
    for name in (*pointers, "develop"):
        expect(found[name], "torch-changed", "at::removed", f"opsbuild doctor --fix {name}")
        assert len(found[name]["libraries"]) == 1
    expect(found["forged"], "torch-changed", "made for torch 2.1", "conda update py-forged")


def test_gpu_code_is_judged_for_the_visible_gpus_or_the_named_ones(image, built_for_cuda, fake_driver):
    shutil.copy(built_for_cuda.library(), image.made / "for_90")
    image.install("kernels", {MODULE: "for_90"}, tag="linux")
    image.install("general", {"libgeneral.so.1": "for_90"})
    assert image.verdicts()["kernels"]["libraries"][0]["gpu_archs"] == ["9.0+PTX"]
    assert image.broken("--arch", "9.0") == set()
    found = image.verdicts("kernels", "general", "--arch", "8.6")
    expect(found["kernels"], "arch-not-built", "no code for GPU 0 (compute capability 8.6)", '--arch "8.6;9.0"')
    assert found["general"]["status"] == "ready"
    assert image.broken("kernels", env=fake_driver("8.6")) == {"kernels"}
    assert image.broken("kernels", "--arch", "9.0", env=fake_driver("8.6")) == set()
    found = image.verdicts("kernels", env=fake_driver("9.0", version=12080))
    expect(found["kernels"], "driver-too-old", "a driver for CUDA 13", "update the NVIDIA driver")


def test_the_prefix_is_judged_too(built, made):
    image = Image(built, made)
    assert "op demo ..." in image.doctor().succeeded().stdout
    built.library().write_bytes(b"")
    (op,) = image.doctor("--json").failed("`demo` cannot work", "the report").json["ops"]
    assert op["status"] == "damaged"
