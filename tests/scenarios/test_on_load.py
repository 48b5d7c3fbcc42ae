"""The manifest key `on_load`: a Python file that the loader runs once it has opened the op's library."""

import shutil
import sys

from workshop import stable_source

COUNTING = "import os, torch\nos.environ['RUNS'] = os.environ.get('RUNS', '') + str(torch.ops.demo.answer())\n"
LOAD_TWICE = "opsbuild.load('demo'), opsbuild._loaded.clear(), opsbuild.load('demo')\nos.environ['RUNS']"


def test_it_runs_once_after_the_library_and_travels_with_the_build(shop):
    script = shop.op(stable_source(), on_load="setup/run.py").write("setup/run.py", COUNTING)
    shop.build().succeeded()
    assert shop.python(LOAD_TWICE) == "42"

    script.write_text(COUNTING + "os.environ['RUNS'] += '!'\n")
    assert f"{script} has changed" in shop.row()["reason"] and shop.python(LOAD_TWICE) == "42"
    shop.build("-v").succeeded(f"building `demo`, because {script} has changed", "1 built")

    shop.run("merge", shop.prefix, "--prefix", "merged").succeeded()
    shutil.rmtree(shop.manifest.parent)
    merged = {"OPSBUILD_PREFIX": shop.folder / "merged"}
    assert shop.python(LOAD_TWICE, merged) == "42!"
    assert not list(shop.folder.glob("merged/builds/*/__pycache__"))
    shop.run("remove", "demo", env=merged).succeeded()
    shop.run("prune", "--older-than", "0", env=merged).succeeded("deleted 1 build")


def test_one_that_raises_fails_the_build_and_leaves_the_last_good_one(shop):
    shop.op(files={"run.py": "", "check.py": ""}, on_load="run.py", check="check.py").build().succeeded()
    shop.write("run.py", "\nimport not_installed\n")
    for options in ([], ["--no-check"]):
        shop.build(*options).failed(["on_load file", "ModuleNotFoundError at line 2", "not_installed"], "mend that")
    assert shop.answer() == 42


def test_one_that_raises_only_elsewhere_is_found_by_verify_and_by_a_load(shop):
    shop.op(files={"run.py": "import os\nassert 'ELSEWHERE' not in os.environ, 'no'\n"}, on_load="run.py")
    shop.build().succeeded()
    elsewhere = {"ELSEWHERE": "1"}
    shop.run("verify", env=elsewhere).failed("AssertionError at line 2: no", "mend")
    refusal = shop.refusal(env=elsewhere)
    assert (refusal.status, refusal.cause) == ("mismatch", "its on_load file raised AssertionError at line 2: no")


def test_the_hook_raises_its_failure_and_does_not_compile_a_second_copy(shop):
    shop.op(
        files={"run.py": "import os\nassert 'JOB' not in os.environ\n"}, on_load="run.py", abi="torch", jit_name="demo"
    )
    shop.build().succeeded()
    call = "from torch.utils.cpp_extension import load; load('demo', ['src/demo.cpp'], is_python_module=False)"
    result = shop.execute([sys.executable, "-c", call], {"JOB": "1", **shop.with_ninja()})
    assert result.status == 1 and "just in time" not in result.said("on_load file raised AssertionError").stderr


OWN_OP = """import os, opsbuild
def typed(x: int): ...
assert typed.__annotations__ == {"x": int}
opsbuild.load("demo").extra = 1
if os.environ.pop("INTERRUPT", None):
    raise KeyboardInterrupt
os.environ["FINISHED"] = "yes"
"""
INTERRUPTED = """
try: opsbuild.load("demo")
except KeyboardInterrupt: pass
opsbuild.load("demo").extra, os.environ["FINISHED"]
"""


def test_it_may_load_its_own_op_and_is_run_again_after_an_interruption(shop):
    shop.op(files={"run.py": OWN_OP}, on_load="run.py").build().succeeded()
    assert shop.python(INTERRUPTED, {"INTERRUPT": "1"}) == (1, "yes")


TWO_THREADS = """
import signal, threading
signal.alarm(60)
sys.meeting = threading.Barrier(2)
sys.path.append(os.environ["PACKAGES"])
importer = threading.Thread(target=__import__, args=["package"])
importer.start(), opsbuild.load("demo"), importer.join()
sys.modules["package"].op is opsbuild.load("demo")
"""


def test_it_may_import_a_package_that_another_thread_is_importing_and_that_loads_the_op(shop):
    files = {
        "run.py": "import sys\nif hasattr(sys, 'meeting'):\n    sys.meeting.wait()\n    import package\n",
        "package.py": "import sys, opsbuild\nsys.meeting.wait()\nop = opsbuild.load('demo')\n",
    }
    shop.op(files=files, on_load="run.py").build().succeeded()
    assert shop.python(TWO_THREADS, {"PACKAGES": shop.manifest.parent})


def test_a_file_that_is_not_there_is_an_error_in_the_manifest(shop):
    shop.op(on_load="absent.py").build().failed(["ops.toml:6", '"absent.py" matches no file'], "relative", 2)


def test_a_bundled_op_from_before_the_key_existed_still_has_its_shapes(shop, bundled_prefix):
    shutil.copytree(bundled_prefix, shop.prefix, symlinks=True)
    for record in shop.prefix.glob("records/utils/*.json"):
        assert '"on_load"' in record.read_text()
        record.write_text(record.read_text().replace('"on_load"', '"unknown"'))
    code = "import opsbuild, torch; print(opsbuild.load('utils').flatten([torch.ones(2, 3, device='meta')]).shape)"
    assert shop.execute([sys.executable, "-c", code]).succeeded().stdout == "torch.Size([6])\n"
