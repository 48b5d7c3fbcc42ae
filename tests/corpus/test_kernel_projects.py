"""The projects of huggingface/kernels-community are planned, and their files preprocess with the planned commands.

A dry run alone passes a project whose headers cannot be found. Most of the files only instantiate one template each, so
of those with the same folder, flags and preprocessor lines, just one is taken. OPSBUILD_STRESS=full takes them all.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest
from downloads import made_once
from workshop import Workshop

COMMUNITY = ("https://github.com/huggingface/kernels-community", "40d4194f48b6775c4be4776ed08035fabb0e758f")
PROJECTS = """activation causal-conv1d cv-utils deep-gemm deformable-detr flash-attn2 flash-attn3 flash-mla layer-norm
mamba-ssm megablocks mra msa natten nvfp4-gemm paged-attention punica-sgmv quantization-bitsandbytes quantization-eetq
quantization-gptq relu rmsnorm rotary rwkv sage-attention sgl-flash-attn3 tinygrad-rms vllm-flash-attn3 vllm-moe yoso"""
ONLY_FOR_BLACKWELL = ("msa", "nvfp4-gemm")


def checkout(address, revision):
    def make(path):
        subprocess.run(["git", "init", "--quiet", path], check=True)
        subprocess.run(["git", "-C", path, "fetch", "--quiet", "--depth", "1", address, revision], check=True)
        subprocess.run(["git", "-C", path, "checkout", "--quiet", "FETCH_HEAD"], check=True)

    return made_once([address.rpartition("/")[2], revision], make)


def dry_run(shop, project):
    """Follows the hint that names a release of CUTLASS, as a user would."""
    arch = "10.0" if project.name in ONLY_FOR_BLACKWELL else "9.0"
    arguments = ["build", "--from", project, "--arch", arch, "--dry-run", "--json"]
    result = shop.run(*arguments, env={"CUTLASS_PATH": None})
    if hint := re.search(r"git clone --depth 1 --branch (\S+) (\S+)`", result.stderr):
        result = shop.run(*arguments, env={"CUTLASS_PATH": checkout(hint[2], hint[1])})
    return result


@pytest.mark.parametrize("name", PROJECTS.split())
def test_a_real_project_preprocesses(command, tmp_path, name):
    shop = Workshop(command, tmp_path)
    shop.environment["XDG_CACHE_HOME"] = os.environ["OPSBUILD_TEST_DOWNLOADS"]
    result = dry_run(shop, checkout(*COMMUNITY) / name)
    if limit := re.search("the project takes CUDA .*", result.stderr):
        pytest.skip(limit[0])
    ops = result.succeeded().json["ops"]
    assert [op["reason"] for op in ops] == [None] * len(ops)

    compiles = [words for op in ops for words in op["commands"] if "-c" in words]
    taken = {}
    for words in compiles:
        at = words.index("-c")
        flags, source = words[:at], Path(words[at + 1])
        lines = re.findall(rb"^[ \t]*#.*", source.read_bytes(), re.MULTILINE)
        kind = (source.parent, *lines, *(flag for flag in flags if not flag.startswith("-frandom-seed")))
        taken.setdefault((source, *kind) if os.environ.get("OPSBUILD_STRESS") == "full" else kind, [*flags, source])
    for words in taken.values():
        shop.execute([*words, "-E", "-o", tmp_path / "preprocessed"]).succeeded()
    assert taken
    print(f"{name}: {len(taken)} of {len(compiles)} files preprocessed")
