"""More calls do not make `run` probe the machine again, or the hook read the prefix again."""

import json
import shutil
import sys

import pytest
from same_meaning import (
    Calls,
    call,
    probe,
)


@pytest.fixture(autouse=True)
def _sources(shop):
    shop.write(shop.folder / "probe.cpp", probe())


def test_a_run_probes_the_machine_once(shop):
    compiler = shop.script("counting/c++", f'echo "$*" >> {shop.folder}/asked\nexec {shutil.which("c++")} "$@"')
    calls = {"first": call("first"), "second": call("second"), "third": call("third", own_process=True)}
    Calls(shop, calls).under_run("--strict", env={"CXX": compiler})
    assert (shop.folder / "asked").read_text().splitlines().count("--version") == 1


COUNTS_READS = """import collections, json, os, sys
reads = collections.Counter()
def count(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith(os.environ["OPSBUILD_PREFIX"]):
        reads[str(arguments[0])] += 1
from torch.utils.cpp_extension import load
sys.addaudithook(count)
for number in range(12):
    load(f"op_{number}", ["probe.cpp"], is_python_module=False)
print(json.dumps(reads))
"""


def test_serving_a_call_does_not_read_the_other_ops_again(shop):
    program = [sys.executable, "-c", COUNTS_READS]
    shop.run("capture", "-o", "ops.toml", "--", *program, env=shop.with_ninja()).succeeded()
    shop.run("build", "--manifest", "ops.toml").succeeded()
    reads = json.loads(shop.execute(program, {**shop.with_ninja(), "OPSBUILD_NO_JIT": "1"}).succeeded().stdout)
    assert len(reads) >= 12
    assert {path: times for path, times in reads.items() if times > 4} == {}
