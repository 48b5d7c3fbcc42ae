"""A setup.py builds the same code under `opsbuild run` as it does alone, and builds wherever it does alone."""

import json
import os
import sys

import pytest
from gpu_code import gpu_code_of_command
from same_meaning import (
    BUILD,
    BUILD_IN_PLACE,
    CUDA_PROBE,
    HAS_TOOLKIT,
    Calls,
    Extensions,
    call,
    column,
    complaints_in,
    differences,
    gencode,
    probe,
    warnings_in,
    write_headers,
)

PROBE = probe(is_module=True)


def project_of(shop, source=PROBE, folder="project", **options):
    """A project with the one extension `demo`."""
    shop.write(shop.folder / folder / "probe.cpp", source)
    return Extensions(shop, shop.folder / folder, {"demo": {"sources": ["probe.cpp"]}}, **options)


def project_with_flags(shop, flags_by_file, source=PROBE, folder="project", **options):
    """A project with an extension for each file, which is named after it."""
    extensions = {}
    for file, flags in flags_by_file.items():
        shop.write(shop.folder / folder / file, CUDA_PROBE if file.endswith(".cu") else source)
        extensions[file.partition(".")[0]] = {"sources": [file], "extra_compile_args": flags}
    return Extensions(shop, shop.folder / folder, extensions, **options)


@pytest.mark.parametrize("use_ninja", [False, True], ids=["no_ninja", "ninja"])
def test_a_relative_include_folder_is_found_in_every_spelling(shop, use_ninja):
    top = "../.." if use_ninja else "."  # ninja runs in build/temp
    vendored = os.path.normpath(f"{top}/vendored")
    flags = {
        "long_option.cpp": [f"--include-directory={vendored}"],
        "long_option_apart.c": ["--include-directory", vendored],
        "response_file.cpp": [f"@{top}/flags.rsp"],
        "nested_response_file.cpp": [f"@{top}/outer.rsp"],
        "preprocessor_list.cpp": [f"-Wp,-I{vendored}"],
        "preprocessor_word.cpp": ["-Xpreprocessor", f"-I{vendored}"],
        "with_prefix.cpp": ["-iprefix", f"{top}/", "-iwithprefixbefore", "vendored"],
    }
    if HAS_TOOLKIT and not use_ninja:
        flags["include_path.cu"] = ["--include-path", vendored]
        flags["system_folder.cu"] = [f"-isystem={vendored}"]
        flags["folder_list.cu"] = [f"-Iabsent,{vendored}"]
    project = project_with_flags(shop, flags, use_ninja=use_ninja, variables={"TORCH_CUDA_ARCH_LIST": "8.0"})
    write_headers(shop, project.folder / "vendored", ["sysexits.h"])
    shop.write(project.folder / "flags.rsp", f"-I{vendored}\n")
    shop.write(project.folder / "outer.rsp", f"@{top}/flags.rsp\n")

    plain = project.plain()
    assert {facts.get("SHADOW") or facts["cuda SHADOW"] for facts in plain.values()} == {"vendored"}
    assert differences(plain, project.under_run("--strict")) == {}
    assert complaints_in(project.result) == []


BUILD_EDITABLE = (sys.executable, "-c", "from setuptools import build_meta; build_meta.build_editable('dist')")


def test_only_a_build_that_stays_in_its_folder_has_the_real_file_name(shop):
    def project_in(folder):
        flags = {"plain.cpp": [], "mapped.cpp": [f"-ffile-prefix-map={shop.folder / folder}=/own"]}
        flags["mapped_elsewhere.cpp"] = ["-ffile-prefix-map=/elsewhere=/own"]
        return project_with_flags(shop, flags, folder=folder)

    first, second = project_in("first"), project_in("second")
    for project in (first, second):
        moved = {"plain": "./plain.cpp", "mapped": "/own/mapped.cpp", "mapped_elsewhere": "./mapped_elsewhere.cpp"}
        assert column(project.under_run(command=BUILD), "file") == moved
    second.result.said("took `plain` from the cache", "took `mapped_elsewhere` from the cache")

    for project, command in ((first, BUILD_IN_PLACE), (second, BUILD_EDITABLE)):
        real = {name: str(project.folder / f"{name}.cpp") for name in project.names} | {"mapped": "/own/mapped.cpp"}
        assert column(project.under_run(command=command), "file") == real
        assert b".debug_info" not in project.library("plain").read_bytes()  # Python's own -g is left out


def test_a_file_that_reads_the_clock_is_compiled_each_time(shop):
    flags = {
        "no_clock.cpp": [],
        "of_time.cpp": [],
        "of_date.cpp": [],
        "of_timestamp.cpp": [],
        "in_a_header.cpp": [],
        "in_a_flag.cpp": ["-DFIRST=__TIME__"],
    }
    project = project_with_flags(shop, flags)
    shop.write(project.folder / "clock.h", "#define FIRST __TIME__\n")
    shop.write(project.folder / "in_a_header.cpp", '#include "clock.h"\n' + PROBE)
    for name in ("time", "date", "timestamp"):
        shop.write(project.folder / f"of_{name}.cpp", f"#define FIRST __{name.upper()}__\n" + PROBE)

    # These zones are 25 hours apart, so both the date and the time differ with no wait.
    first, second = (column(project.under_run(env={"TZ": zone}), "FIRST") for zone in ("WEST+12", "EAST-13"))
    assert [name for name in first if first[name] == second[name]] == ["no_clock"]
    project.result.said("took `no_clock` from the cache")


WIDE = [*gencode("80", "90"), "-gencode=arch=compute_120,code=[sm_120,compute_120]"]
GPU_CODE = {  # for each --arch, each file's flags and the code that it must get; an added last GPU comes with PTX
    "": {
        "wide": (WIDE, "compute_120 sm_120 sm_80 sm_90"),
        "mixed": (gencode("80", "90a"), "sm_80 sm_90a"),
        "family": (["-gencode", "arch=compute_100f,code=sm_100"], "sm_100f"),
        "too_old": (gencode("53", "80"), "sm_80"),
    },
    "9.0": {
        "wide": (WIDE, "sm_90"),
        "mixed": (gencode("80", "90a"), "sm_90a"),
        "code_first": (["-gencode", "code=sm_90,arch=compute_90"], "sm_90"),
        "long_option": (["--generate-code=code=sm_90a,arch=compute_90a", *gencode("80")], "sm_90a"),
        "family": (["-gencode", "arch=compute_100f,code=sm_100"], "sm_100f"),
        "lto_of_another_gpu": (["-rdc=true", "-gencode=arch=compute_80,code=lto_80"], "compute_90 lto_90"),
        "native_lto": (["-rdc=true", "-dlto", "-arch=native"], "compute_90 lto_90"),
    },
    "9.0+PTX": {"wide": (WIDE, "compute_90 sm_90")},
    "9.0a;12.0f": {"without_suffixes": (gencode("80", "90", "100"), "compute_120 sm_120f sm_90a")},
}
MAY_STAY = {  # code that does no harm beside what is needed
    "without_suffixes": ["sm_90"],
}


@pytest.mark.parametrize("named", GPU_CODE)
def test_gpu_code_of_a_project(shop, machine, fake_driver, named):
    project = project_with_flags(shop, {f"{name}.cu": flags for name, (flags, _) in GPU_CODE[named].items()})
    options, env = (["--arch", named], None) if named else ([], fake_driver("9.0"))
    result = project.run(*options, "--dry-run", "--json", env=env).succeeded()
    commands = [command for op in result.json["ops"] for command in op["commands"]]
    planned = {}
    for name in GPU_CODE[named]:
        (command,) = (words for words in commands if any(word.endswith(f"{name}.cu") for word in words))
        code = gpu_code_of_command(command, machine["cuda"]["nvcc"])
        planned[name] = " ".join(each for each in code if each not in MAY_STAY.get(name, ()))
    assert planned == {name: code for name, (_, code) in GPU_CODE[named].items()}
    assert any("5.3" in line for line in warnings_in(result)) == ("too_old" in GPU_CODE[named])


def test_a_dry_runs_commands_work_where_only_a_compile_would_show_that_the_standard_is_too_old(shop):
    project = project_with_flags(shop, {"new.cpp": ["-std=c++17"], "alone.cpp": ["-std=c++17"]})
    shop.write(project.folder / "new.cpp", "#include <c10/macros/Export.h>\ntemplate <class> concept Any = true;\n")
    commands = {op["name"]: op["commands"][0] for op in project.run("--dry-run", "--json").succeeded().json["ops"]}
    assert "-std=c++17" in commands["alone"]
    shop.execute(commands["new"]).succeeded()


NUMBERS = ["multi_processor_count", "total_memory", "shared_memory_per_block_optin", "L2_cache_size", "uuid"]
READS_PROPERTIES = """import json, sys, torch
properties, errors = torch.cuda.get_device_properties(0), {}
assert (properties.major, properties.minor) == torch.cuda.get_device_capability() == (9, 0)
for name in sys.argv[1:]:
    try:
        getattr(properties, name)
    except Exception as error:
        errors[name] = str(error)
print(json.dumps(errors))
"""


@pytest.mark.real_torch
def test_no_number_of_a_pretended_gpu_is_read_in_silence(shop):
    def reading(*names):
        result = shop.run("run", "--arch", "9.0", "--", sys.executable, "-c", READS_PROPERTIES, *names).succeeded()
        return json.loads(result.stdout), "\n".join(warnings_in(result))

    errors, warned = reading(*NUMBERS)
    assert "multi_processor_count" in warned and "total_memory" in warned
    assert [name for name in NUMBERS if name not in warned and "pretend" not in errors.get(name, "")] == []
    assert "uuid" in errors

    _, warned = reading()
    assert [name for name in ("pretend", "major", *NUMBERS) if name in warned] == []


@pytest.mark.real_torch
def test_nor_is_the_count_or_the_name_of_pretended_gpus(shop):
    code = "import torch; assert torch.cuda.device_count() == 2; print(torch.cuda.get_device_name(1))"
    result = shop.run("run", "--arch", "8.0;9.0", "--", sys.executable, "-c", code).succeeded()
    assert result.stdout == "Pretended GPU 9.0\n"
    assert [name for name in ("`device_count`", "`name`") if name not in "".join(warnings_in(result))] == []


@pytest.mark.parametrize("env", [{}, {"CFLAGS": "-O2", "CXXFLAGS": "-O2"}], ids=["pythons_flags", "other_flags"])
def test_a_projects_own_debug_flag_stays(shop, env):
    project = project_with_flags(shop, {"own.cpp": ["-g"], "packed.cpp": ["-g", "-gz"]}, use_ninja=False)
    project.under_run("--strict", env=env)
    assert [name for name in project.names if b"debug_info" not in project.library(name).read_bytes()] == []
    assert "-g that Python" not in project.result.stderr


def test_a_missing_symbol_is_a_warning_unless_it_is_torchs(shop):
    hosts = project_of(shop, 'extern "C" int host_api();\n' + probe("host_api()", is_module=True), "hosts")
    assert any("host_api" in line for line in warnings_in(hosts.run("--strict").succeeded()))
    assert hosts.library("demo").exists()

    torchs = project_of(shop, "namespace at { int removed(); }\n" + probe("at::removed()", is_module=True), "torchs")
    assert any("removed" in line for line in warnings_in(torchs.run("--no-check").succeeded()))
    assert torchs.library("demo").exists()
    assert torchs.run().said("error: `demo` is built, but does not load", "removed").status == 1


def test_a_cache_that_fills_up_stops_no_build(shop):
    source = "char large[400000] = {7};\n" + probe("large[0]", is_module=True)
    (shop.folder / "small").mkdir()
    before = shop.private_mounts(f"mount -t tmpfs -o size=256k none {shop.folder}/small")
    env = {"XDG_CACHE_HOME": shop.folder / "small", "CCACHE_DISABLE": "1"}
    for build in (project_of(shop, source), Calls(shop, {"demo": call("demo", ["project/probe.cpp"])})):
        assert column(build.under_run(before=before, env=env), "given") == {"demo": "7"}


def test_folders_whose_names_are_not_utf8(shop):
    latin = shop.folder / os.fsdecode("café".encode("latin-1"))
    (latin / "tmp").mkdir(parents=True)
    env = {"TMPDIR": latin / "tmp", "XDG_CACHE_HOME": latin / "cache"}
    project = project_of(shop, folder=latin / "project", use_ninja=False)  # torch cannot write such a ninja file
    assert differences(project.plain(env=env), project.under_run("--strict", env=env)) == {}
    assert complaints_in(project.result.said("built `demo`")) == []

    shop.write(shop.folder / "probe.cpp", probe())
    program = Calls(shop, {"call": call("demo")})
    assert column(program.under_run("--strict", env=env), "TORCH_EXTENSION_NAME") == {"call": "demo"}
    assert complaints_in(program.result.said("built `demo`")) == []


def test_a_strict_run_counts_the_builds_of_a_run_within_it(shop):
    project = project_of(shop)
    shop.write(project.folder / "Makefile", f"all:\n\t{shop.shell_words('run', '--strict', '--', *BUILD_IN_PLACE)}\n")
    assert column(project.under_run("--strict", command=["make"]), "TORCH_EXTENSION_NAME") == {"demo": "demo"}
    assert complaints_in(project.result.said("built `demo`")) == []
