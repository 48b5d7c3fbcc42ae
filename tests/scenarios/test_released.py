"""What the released versions stored still opens. The stored files must never be edited to make this pass."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.real_torch

DATA = Path(__file__).parents[1] / "data"
RELEASED = DATA / "released_24e1894"
FIRST_OPS = ["captured", "deepspeed.tiny", "deepspeed.utils", "gpu", "utils"]
OPS = {"24e1894": FIRST_OPS, "d5dc149": [*FIRST_OPS, "live", "own"]}
DEEPSPEED_JOB = """
import torch
from deepspeed.ops.op_builder.all_ops import ALL_OPS
print(ALL_OPS["tiny"].load().answer, ALL_OPS["utils"].load().flatten([torch.ones(2), torch.zeros(1)]).tolist())
"""


@pytest.fixture(params=OPS)
def released(shop, machine, request):
    """A copy of the prefix, and of the sources that it was built from.

    Its Python modules use nothing of torch and only Python's limited API. So the records of those that are tied to one
    torch and Python are given this machine's, and nothing else in them is touched.
    """
    from opsbuild._runtime.host import probe_host

    shop.ops = OPS[request.param]
    shutil.copytree(DATA / f"released_{request.param}/prefix", shop.prefix, symlinks=True)
    for release in OPS:
        shutil.copytree(DATA / f"released_{release}/sources", shop.manifest.parent, dirs_exist_ok=True)
    host = shop.in_child(_host, probe_host)
    for file in shop.prefix.glob("records/*/python-*.json"):
        record = json.loads(file.read_text())
        record["needs"].update(torch=host.torch, torch_build=host.torch_build, python=host.python)
        file.write_text(json.dumps(record))
    path = [str(shop.manifest.parent / "site"), *filter(None, [shop.environment.get("PYTHONPATH")])]
    shop.environment.update(PYTHONPATH=":".join(path), DS_ACCELERATOR="cpu", OPSBUILD_NO_JIT="1")
    return shop


def _host(probe_host):
    return probe_host(gpus_matter=False)


def expect_all_load(shop, env=None):
    assert shop.answer("gpu", env) == 42 and shop.python("opsbuild.load('gpu').backends", env) == ("cpu", "cuda")
    program = f"exec(open(__file__ := {str(shop.manifest.with_name('program.py'))!r}).read())"
    assert shop.execute([sys.executable, "-c", f"{program}\n{DEEPSPEED_JOB}"], env).succeeded().stdout == (
        "43\n44 [1.0, 1.0, 0.0]\n"
    )
    if "live" in shop.ops:
        assert shop.execute([sys.executable, shop.manifest.with_name("live.py")], env).succeeded().stdout == "43\n"
        assert shop.python("opsbuild.load('own') and os.environ['OWN_IS_LOADED']", env) == "yes"


def test_it_is_reported_loaded_and_served(released):
    rows = {row["name"]: row for row in released.report()["ops"]}
    assert {rows[name]["status"] for name in released.ops if "utils" not in name} == {"ready"}
    if "own" in released.ops:
        assert rows["broken"]["status"] == "failed" and "--no-such-option" in rows["broken"]["reason"]
    # The bundled op has changed since, so the stored build is stale. It loads all the same.
    assert rows["deepspeed.utils"]["status"] == rows["utils"]["status"] == "stale"
    assert "has changed since it was built" in rows["utils"]["reason"]
    assert rows["gpu"]["gpu_archs"] == ["9.0+PTX"] and rows["deepspeed.utils"]["substitute"] == "utils"
    expect_all_load(released)
    released.write("include/answer.h", "#define ANSWER 0\n")
    released.execute([sys.executable, released.manifest.with_name("program.py")]).said("answer.h has changed")


def _refusal_of_the_call(shop):
    result = shop.execute([sys.executable, shop.manifest.with_name("program.py")])
    assert result.status == 1
    return result.stderr


def test_a_new_header_that_may_hide_one_is_noticed(released):
    released.write("answer.h", "#define ANSWER 0\n")  # the source asks for <answer.h>, so it cannot be this one
    if "own" not in released.ops:
        assert "answer.h may hide a header" in _refusal_of_the_call(released)
    released.manifest.with_name("answer.h").unlink()
    released.write("include/stdc-predef.h", "")
    assert "stdc-predef.h" in _refusal_of_the_call(released)
    released.write("site/deepspeed/ops/csrc/stdc-predef.h", "")
    row = released.row("deepspeed.tiny")
    assert row["status"] == "stale" and "stdc-predef.h" in row["reason"]
    released.execute([sys.executable, "-c", DEEPSPEED_JOB]).said("stdc-predef.h", "OPSBUILD_NO_JIT")


def test_it_is_merged_and_packed(released):
    if "own" in released.ops:
        released.run("remove", "broken").succeeded()
    released.run("merge", released.prefix, "--prefix", "merged").succeeded(f"published {len(released.ops) - 1} builds")
    expect_all_load(released, {"OPSBUILD_PREFIX": released.folder / "merged"})
    released.run("build", "--no-cuda", "--cpu", "x86-64", "utils").succeeded("1 built")  # a stale op is not packed
    names = zipfile.ZipFile(released.run("pack", "-o", "wheels").succeeded().stdout.strip()).namelist()
    assert {
        Path(name).parts[2].replace(".json", "") for name in names if "/records/" in name or "/substitutes/" in name
    } == set(released.ops)


def test_it_is_built_on_and_pruned(released):
    released.run("prune", "--older-than", "0").succeeded("0 builds")
    (record,) = released.prefix.glob("records/gpu/*")
    manifest = released.manifest.with_name("gpu.toml")
    result = released.run("build", "--manifest", manifest, "--cpu", "x86-64", "--arch", "9.0").succeeded("1 built")
    assert list(released.prefix.glob("records/gpu/*")) == [record] and "left as it is" not in result.stderr
    released.run("remove", *released.ops).succeeded()
    released.run("prune").succeeded("0 builds")
    released.run("prune", "--older-than", "0").succeeded(f"deleted {len(released.ops)} builds")
