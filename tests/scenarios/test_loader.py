"""`opsbuild.load`: where it looks, what it refuses, and that it needs nothing but to read."""

import pickle
import shutil
import sys
from pathlib import Path

import pytest
from workshop import module_source, stable_source

from opsbuild import OpUnavailable


def test_importing_the_package_imports_no_torch(shop):
    shop.execute([sys.executable, "-c", "import opsbuild, sys; assert 'torch' not in sys.modules"]).succeeded()


def test_an_op_that_is_not_built_names_the_prefixes_and_the_command(built):
    refusal = built.refusal("demoo")
    assert refusal.status == built.run("report", "--json", "--no-cuda").json["ops"][0]["status"] == "missing"
    assert str(built.prefix) in refusal.cause and "opsbuild_prefix" in refusal.cause
    assert "did you mean `demo`" in refusal.fix and "opsbuild build demoo" in refusal.fix
    assert "not an op's name" in built.refusal("../records/demo").cause


def test_the_error_is_an_import_error_that_crosses_processes():
    error = pickle.loads(pickle.dumps(OpUnavailable("op", "missing", "why", "how")))
    assert isinstance(error, ImportError) and str(error) == "cannot load the op `op`: why\nhint: how"


def test_prefixes_are_searched_in_order_past_one_that_does_not_fit(built):
    good = shutil.copytree(built.prefix, built.folder / "good", symlinks=True)
    both = {"OPSBUILD_PREFIX": f"/absent:{built.prefix}:{good}"}
    assert built.python("opsbuild.load('demo').library", both).startswith(str(built.prefix))
    built.edit_record({"min_torch": "99.0"})
    code = "caught = warnings.catch_warnings(record=True)\nseen = caught.__enter__()\n"
    library, warning = built.python(code + "opsbuild.load('demo').library, str(seen[0].message)", both)
    assert library.startswith(str(good)) and "torch 99.0" in warning


def test_a_prefix_can_be_moved_without_its_sources(built):
    moved = built.prefix.rename(built.folder / "moved")
    shutil.rmtree(built.manifest.parent)
    assert built.answer(env={"OPSBUILD_PREFIX": moved}) == 42
    assert (moved / "lib/libopsbuild_demo.so.1").resolve().is_relative_to(moved)


def test_a_prefix_stored_in_schema_1_still_opens(shop):
    """Users keep prefixes across upgrades. The stored one must never be edited to make this pass."""
    shutil.copytree(Path(__file__).parents[1] / "data/prefix_schema_1", shop.prefix)
    assert shop.row()["status"] == "ready" and shop.answer() == 42
    shop.op(runtime_dispatch=True).build().succeeded()
    assert shop.record_file().name == "stable-cpu-2497edcf3aba.json"  # replaced, and not left beside the new one


@pytest.mark.parametrize("content", ["", "{", "[]", '{"schema": 1}', "[" * 100_000])
def test_a_damaged_record_is_reported_and_mended(built, content):
    built.record_file().write_text(content)
    assert built.row()["status"] == built.refusal().status == "damaged"
    assert "record" in built.refusal().cause
    if not content:
        built.build().succeeded()
        assert built.answer() == 42


def test_a_record_may_have_new_keys_but_not_a_newer_schema(built):
    assert built.edit_record({"later": 1}, later=[1]).answer() == 42
    built.edit_record(schema=2).expect_refused("mismatch", "newer opsbuild", "upgrade")


def test_a_python_module_takes_its_name_from_the_manifest(shop):
    shop.op(module_source("inner"), abi="python", module="inner").build().succeeded()
    assert shop.python("opsbuild.load('demo').__name__, 'inner' in sys.modules") == ("opsbuild._ops.demo.inner", False)


def test_a_library_that_torch_has_opened_already_is_no_conflict(shop):
    shop.op(stable_source()).build().succeeded()
    code = f"torch.ops.load_library({str(shop.library())!r})\nopsbuild.load('demo').answer()"
    assert shop.python(code) == 42
    with pytest.raises(AttributeError, match="no operator `ansewr`; it has answer"):
        shop.python("opsbuild.load('demo').ansewr")


def test_a_cpu_only_build_beside_a_gpu_is_a_mismatch_that_still_loads(built, fake_driver):
    row = built.edit_record(cuda_left_out=True).row(env=fake_driver("9.0"))
    assert row["status"] == "mismatch" and "only CPU tensors" in row["reason"]
    assert built.answer(env=fake_driver("9.0")) == 42
    assert built.row()["status"] == "ready"


def test_a_fork_while_another_thread_is_loading(built):
    code = """
import threading, opsbuild._runtime.loader
holder = threading.Thread(target=opsbuild._runtime.loader._lock.acquire)
holder.start(), holder.join()
if (child := os.fork()) == 0: __import__("signal").alarm(20), os._exit(not opsbuild.load("demo"))
os.waitpid(child, 0)[1]
"""
    assert built.python(code) == 0
