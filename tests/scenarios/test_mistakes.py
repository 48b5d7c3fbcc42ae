"""Everyday slips get their own cause, not that of a failure that they resemble."""

import pytest
from workshop import KERNEL, plain_source

HOPPER_KERNEL = KERNEL.replace("x[threadIdx.x] = 1;", 'asm volatile("wgmma.fence.sync.aligned;");')


@pytest.mark.parametrize("header", ["cuda_utils.h", "cuda/vision.h", "cublas_wrappers.h"])
def test_a_projects_own_header_is_not_taken_for_cudas(shop, header):
    shop.op(f'#include "{header}"\n').build().failed([f"`{header}`", "project"], "folder").said(
        "kind: dev-package-missing"
    )


def test_an_error_about_bad_alloc_is_not_a_lack_of_memory(shop):
    shop.op('#include <new>\nvoid f() { throw std::bad_alloc("x"); }\n').build().failed("demo.cpp:2", "mend that")


@pytest.mark.parametrize("flag", ["third/libfoo.a", "-Wl,--version-script=exports.map", "-Wl,--defsym=="])
def test_a_link_error_shows_the_linkers_own_line(shop, flag):
    result = shop.op(link_flags=[flag]).build().failed("ld:", f"remove {flag} from")
    assert "collect2" not in result.stderr
    assert ("hint: mend that error, or " in result.stderr) == ("No such file" in result.stderr)


@pytest.mark.parametrize("keys", [{"cxx_flags": ["-DA=1 -DB=2"]}, {"defines": ["A=1 -DB=2"]}])
def test_two_defines_in_one_item_are_refused(shop, keys):
    shop.op(**keys).build().failed("looks like several", ["quotes"] if "defines" in keys else '"-DA=1", "-DB=2"', 2)


def test_a_library_named_with_its_lib(shop):
    shop.op(libraries=["libm"]).build("demo").failed("liblibm.so", 'write "m"')


def test_code_for_one_architecture_alone(shop):
    table = '[op.demo.cuda]\nsources = ["k.cu"]\n'
    shop.op(files={"k.cu": HOPPER_KERNEL}, tables=table)
    shop.build("--arch", "9.0a", cuda=True).failed("wgmma", 'min_arch = "9.0a"')
    shop.op(tables=table + 'min_arch = "9.0a"').build("--arch", "8.0 9.0 10.0", cuda=True).succeeded()
    assert shop.row()["gpu_archs"] == ["9.0a"]


def test_a_flood_of_warnings_fails_nothing(shop):
    noisy = shop.script("launcher", 'yes "a.h:1: warning: noise" | head -c 20000000; exec "$@"')
    shop.ops(demo=plain_source(), other=plain_source()).build("--launcher", noisy).succeeded("2 built")


@pytest.mark.parametrize("env", [{"CXXFLAGS": "-I inc"}, {"CXXFLAGS": "-isystem inc"}, {"CPATH": "inc"}])
def test_relative_paths_in_variables_mean_the_current_folder(shop, env):
    shop.write("../inc/own.h", plain_source(7))
    shop.script("launcher", 'exec "$@"')
    shop.op("#include <own.h>\n").build(env={**env, "CXX": "./launcher c++"}).succeeded()
    assert shop.answer() == 7


def test_empty_names_and_absent_prefixes_are_bad_usage(built):
    built.run("build", "--manifest", "").failed("empty", "--help", 2)
    built.run("remove", "").failed("empty", "name an op", 2)
    built.run("prune", "--prefix", "typo").failed("there is no prefix", "--prefix", 2)


def test_the_prefix_gets_its_report_though_the_output_cannot_be_written(shop):
    assert shop.op().build("-o", "/proc/absent/report.txt").status == 1
    assert "ready" in (shop.prefix / "report.txt").read_text()


def test_closed_and_slow_streams(built):
    built.execute(["sh", "-c", built.shell_words("verify") + " <&-"]).succeeded()
    slow = f"<(sleep 0.3; sed 's|demo.cpp|{built.manifest.parent}/&|' {built.manifest})"
    built.execute(
        ["bash", "-c", f"{built.shell_words('build', '--no-cuda', '--dry-run')} --manifest {slow}"]
    ).succeeded()


def test_the_report_points_to_a_later_prefix_that_has_the_op(built):
    row = built.row(env={"OPSBUILD_PREFIX": f"{built.folder}/empty:{built.prefix}"})
    assert f"also searches {built.prefix}" in row["reason"] and f"--prefix {built.prefix}" in row["fix"]


def test_a_check_sees_ops_that_were_built_before(shop, fake_driver):
    shop.ops(first=plain_source()).build().succeeded()
    shop.op(files={"check.py": "import opsbuild\nopsbuild.load('first')\n"}, check="check.py")
    shop.build(env=fake_driver("9.0")).succeeded("running the checks")


def test_two_libraries_of_classes_in_one_namespace_do_not_abort(shop):
    source = """#include <torch/custom_class.h>
struct Box : torch::CustomClassHolder {};
TORCH_LIBRARY(boxes, m) { m.class_<Box>("Box").def(torch::init<>()); }
"""
    table = '[op.twin]\nversion = "1.0.0"\nabi = "torch"\nsources = ["demo.cpp"]\n[defaults]\n'
    shop.op(source, abi="torch", tables=table + 'cxx_flags = ["-O0"]\ndefines = ["TORCH_EXTENSION_NAME=x"]')
    shop.build().succeeded()
    with pytest.raises(ImportError, match="the namespace `boxes`"):
        shop.python("opsbuild.load('demo')\nopsbuild.load('twin')")
