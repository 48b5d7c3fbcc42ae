"""The command line, and what users type into manifests and variables."""

import re
from pathlib import Path

import pytest
from workshop import CUDA_OP, KERNEL

COMMANDS = [
    "build",
    "run",
    "capture",
    "pack",
    "report",
    "verify",
    "inspect",
    "merge",
    "remove",
    "prune",
    "init",
    "completions",
]


def test_every_option_is_in_the_manual(shop):
    manual = (Path(__file__).parents[2] / "docs/commands.md").read_text()
    assert all(command in shop.run("--help").succeeded().stdout for command in COMMANDS)
    for command in COMMANDS:
        shown = shop.run(command, "--help").succeeded().stdout
        options = set(re.findall(r"--[a-z-]+", shown)) - {"--no-build-isolation"}
        assert f"Example: opsbuild {command} " in shown
        assert options and not {option for option in options if option not in manual}
    assert re.fullmatch(r"opsbuild \d+\.\d+\.\d+\n", shop.run("--version").stdout)


def test_no_command_means_build_and_options_may_come_first(shop):
    shop.op()
    assert "# demo" in shop.run("--no-cuda", "--manifest", shop.manifest, "--dry-run").succeeded().stdout
    assert shop.run("--prefix", "build", "--json", "--no-cuda", "report").json["prefix"] == str(shop.folder / "build")


def test_a_manifest_in_the_current_folder_is_not_picked_up(shop):
    shop.write(shop.folder / "ops.toml", "broken")
    assert "# cpu_adam" in shop.run("--no-cuda", "--dry-run").succeeded().stdout


@pytest.mark.parametrize(
    ("arguments", "cause", "fix"),
    [
        (["biuld"], "no command `biuld`", "`opsbuild build`"),
        (["cpu_adam"], "no command", "`opsbuild build cpu_adam`"),
        (["build", "fusedadam"], "no op `fusedadam`", "`fused_adam`"),
        (["build", "--prefx=a"], "`--prefx`", "--prefix"),
        (["build", "--jobs", "0"], "--jobs", "from 1"),
        (["build", "--jobs"], "--jobs", "--help"),
        (["build", "--cpu", "avx"], "`avx`", "x86-64-v3"),
        (["build", "--launcher", "absent"], "`absent`", "install"),
        (["build", "--manifest", "absent.toml"], "absent.toml", "--manifest"),
        (["build", "--manifest", "."], "directory", "--manifest"),
        (["build", "--manifest", "/dev/zero"], "larger than 4 MiB", "right file"),
        (["build", "--python", "a", "--torch", "b"], "excludes", "--help"),
        (["inspect"], "THING", "--help"),
        (["completions", "csh"], "`csh`", "bash, zsh or fish"),
        (["build", "--pending"], "requires --dry-run", "--help"),
        (["remove", "../x"], "no op `../x`", "none"),
        (["prune", "--older-than", "-1"], "--older-than", "0 or more"),
    ],
)
def test_bad_usage_is_status_2(shop, arguments, cause, fix):
    assert shop.run(*arguments).failed(cause, fix, 2).stdout == ""
    assert not shop.prefix.exists()


def test_a_bad_manifest_gets_file_line_and_fix(shop):
    shop.op(cxxflags=["-O3"]).build().failed([f"{shop.manifest}:6:", "`cxxflags`"], "`cxx_flags`", 2)


@pytest.mark.parametrize("form", [" {} ", '"{}"', "'{}'", ' "{}"\r'])
def test_padded_and_quoted_variables_mean_the_same(shop, machine, form):
    clean = {
        "CXX": "g++",
        "CXXFLAGS": "-DA=1 -DB=2",
        "LDFLAGS": "-Wl,-O1",
        "CUDA_HOME": machine["cuda"]["home"],
        "TORCH_CUDA_ARCH_LIST": "8.0;9.0",
        "MAX_JOBS": "1",
    }
    shop.op(**CUDA_OP)
    assert shop.plan(env={name: form.format(value) for name, value in clean.items()}) == shop.plan(env=clean)


def test_empty_variables_are_unset(shop):
    names = ["CXX", "CXXFLAGS", "LDFLAGS", "CUDA_HOME", "TORCH_CUDA_ARCH_LIST", "MAX_JOBS", "TMPDIR", "OPSBUILD_PREFIX"]
    assert shop.op(**CUDA_OP).plan(env=dict.fromkeys(names, " ")) == shop.plan(env=dict.fromkeys(names))


@pytest.mark.parametrize("form", [' "{}" ', ":{}:", "{}/", "~/prefix", "prefix"])
def test_the_command_and_the_loader_read_the_prefix_variable_alike(built, form):
    env = {"OPSBUILD_PREFIX": form.format(built.prefix), "HOME": built.folder}
    assert built.row(env=env)["status"] == "ready"
    assert built.python(f"os.chdir({str(built.folder)!r})\nopsbuild.load('demo').backends", env) == ("cpu",)


def test_defines_reach_both_compilers_as_they_were_written(shop):
    text = "a b,c $HOME `id` $(id) 'q' \\\\ # % ; é"
    check = f'static_assert(std::string_view(TEXT) == "{text}" && PAIR(1, 2) == 3 && FLAG == 1);\n'
    source = "#include <string_view>\n" + check
    defines = [f'TEXT="{text}"', "PAIR(a,b)=((a) + (b))", "-DFLAG"]
    shop.op(source, {"kernel.cu": source + KERNEL}, CUDA_OP["tables"], defines=defines)
    shop.build("--arch", "8.0", cuda=True).succeeded()
