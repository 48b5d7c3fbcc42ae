"""The rules that both the command and the loader have are held to the files of cases in tests/data/twins.

Where a rule is a plain function, this is the loader's side, and tests/unit/twins_test.cpp is the command's. For the
others, both programs are run here.
"""

import json
import os
import pwd
import re
import sys
import zlib
from pathlib import Path

import pytest

from opsbuild import _serving
from opsbuild._runtime import elf, environment, fit, host, outdated, records
from opsbuild._serving.invocation import Invocation
from opsbuild._tools.entries import parse_entry

TWINS = Path(__file__).parents[1] / "data/twins"
DATA = {path.stem: json.loads(path.read_text()) for path in TWINS.glob("*.json")}


def for_each_case(name):
    return pytest.mark.parametrize("case", DATA[name]["cases"], ids=lambda case: case.get("name"))


def changed(value, change):
    """A JSON merge patch: null removes a key."""
    if not isinstance(change, dict):
        return change
    value = value if isinstance(value, dict) else {}
    merged = {**value, **{key: changed(value.get(key), inner) for key, inner in change.items()}}
    return {key: item for key, item in merged.items() if item is not None}


def test_the_architecture_page_lists_every_file_of_cases():
    page = (TWINS.parents[2] / "docs/architecture.md").read_text()
    assert [name for name in DATA if f"`{name}.json`" not in page] == []


@for_each_case("fit")
def test_which_build_fits(case):
    machine = fit.Host(**{**DATA["fit"]["host"], **case.get("host", {})})
    no_needs = DATA["records"]["record"]["needs"]
    variants = [
        {
            "index": index,
            "needs": {**no_needs, **needs},
            **{key: key in needs for key in ("cuda_left_out", "is_outdated")},
        }
        for index, needs in enumerate(case["needs"])
    ]
    record, problem = fit.choose_record(variants, machine, "REBUILD")
    assert (record and record["index"]) == case.get("chosen")
    assert (problem and problem.cause, problem and problem.kind) == (case.get("cause"), case.get("kind"))
    assert problem is None or case.get("fix", "") in problem.fix


@for_each_case("outdated")
def test_which_builds_hold_old_code(case):
    def build(name):
        usual = {"record": {**DATA["records"]["record"], "build": f"demo-{name}"}, "inputs": DATA["outdated"]["inputs"]}
        parts = changed(usual, case[name])
        return outdated.Build(parts["record"], parts.get("inputs"))

    assert outdated.outdates(build("later"), build("earlier")) == case["outdated"]


@for_each_case("records")
def test_which_records_are_whole(case):
    parsed = records.parse_record(json.dumps(changed(DATA["records"]["record"], case["change"])).encode())
    assert ("whole" if isinstance(parsed, dict) else parsed) == case["verdict"]


@for_each_case("entries")
def test_which_entries_are_whole(case):
    parsed = parse_entry(json.dumps(changed(DATA["entries"]["record"], case["change"])).encode())
    assert ("whole" if isinstance(parsed, dict) else parsed) == case["verdict"]


@for_each_case("bytes")
def test_how_bytes_are_stored_and_their_checksum(case):
    content = bytes.fromhex(case["hex"])
    assert os.fsencode(records.parse_stored(json.dumps(case["stored"]).encode())) == content
    assert _serving.checksum(content) == case["checksum"]


@for_each_case("hidden")
def test_how_flags_and_folders_are_hidden(case):
    for words in (case["flags"], case["hidden"]):
        assert Invocation(case["dialect"], words).hidden().words == case["hidden"]


@for_each_case("prefix_search")
def test_the_prefixes_that_the_variable_names(case, monkeypatch):
    monkeypatch.setenv("OPSBUILD_PREFIX", case["value"])
    monkeypatch.setenv("HOME", case["home"])
    places = {"cwd": os.getcwd(), "own_home": pwd.getpwuid(os.getuid()).pw_dir}
    named = [prefix for prefix in environment.searched_prefixes() if not prefix.endswith("/opsbuild_prefix")]
    assert named == [prefix.format(**places) for prefix in case["prefixes"]]


@for_each_case("elf")
def test_a_librarys_name_build_id_and_symbol_versions(case, shop):
    for name, text in DATA["elf"]["files"].items():
        shop.write(shop.folder / name, text)
    shop.execute(["c++", "-shared", "-fPIC", "a.cpp", "-o", "a.so", *case["flags"]]).succeeded()
    found = [read(str(shop.folder / "a.so")) for read in (elf.soname, elf.build_id, elf.defined_versions)]
    assert found == [case["soname"], case["build_id"], case["versions"]]


def _ask_driver():
    return host._driver_and_gpus()


@for_each_case("drivers")
def test_what_the_driver_says(case, quick, fake_driver):
    driver = fake_driver(*case["gpus"], version=case["version"], init=case["init"])
    machine = quick.op().report(env=driver)["machine"]
    cuda, gpus = quick.in_child(_ask_driver, env=driver)
    assert [gpu["arch"] for gpu in machine["gpus"]] == [f"{gpu // 10}.{gpu % 10}" for gpu in gpus] == case["usable"]
    assert not case["usable"] or machine["driver"]["cuda"] == cuda == case["cuda"]


@for_each_case("cpus")
def test_the_features_of_an_emulated_cpu(case, quick):
    emulator, asked = ["qemu-x86_64", "-cpu", case["qemu_cpu"]], DATA["cpus"]["asked"]
    code = "from opsbuild._runtime.host import cpu_features; print(*cpu_features())"
    features = quick.execute([*emulator, sys.executable, "-c", code]).succeeded().stdout.split()
    assert [name for name in asked if name not in features] == case["lacks"]
    quick.op().build().succeeded()
    *others, last = case["lacks"]
    reason = quick.edit_record({"cpu_features": asked}).row(before=emulator)["reason"]
    assert reason == f"it uses {', '.join(others)} and {last}, which this CPU lacks"


LOAD = """
import json, opsbuild
try:
    verdict = [bool(opsbuild.load({op!r})) and "ready", None, None, None]
except opsbuild.OpUnavailable as error:
    verdict = [error.status, error.kind, error.cause, error.fix]
json.dumps(verdict)"""


def _spoil_prefix(shop, case):
    op, library, old_file = case.get("op", "demo"), shop.library(), shop.record_file()
    record = changed(json.loads(old_file.read_text()), {"name": op, "needs": case.get("needs", {})})
    file = shop.prefix / "records" / op / old_file.name
    paths = {"LIBRARY": library, "RECORD": file}
    if "relink" in case:
        shop.execute(["sh", "-ec", case["relink"]], paths).succeeded()
        record["checksum"] = {"size_bytes": library.stat().st_size, "crc32": zlib.crc32(library.read_bytes())}
    shop.write(file, json.dumps(changed(record, case.get("record", {}))))
    shop.execute(["sh", "-ec", f"cd {shop.prefix}; {case.get('shell', '')}"], paths).succeeded()
    return shop.prefix.rename(shop.folder / case.get("prefix", "prefix"))


@for_each_case("statuses")
def test_an_ops_status_cause_and_fix(case, built):
    op = case.get("op", "demo")
    env = {"DS_ACCELERATOR": None, "OPSBUILD_PREFIX": _spoil_prefix(built, case), **case.get("variables", {})}
    if "mount" in case:
        before = built.private_mounts(f"mount --bind -o {case['mount']} {built.prefix} {built.prefix}")
        code = LOAD.format(op=op).replace("json.dumps(verdict)", "print(json.dumps(verdict))")
        loaded = built.execute([*before, sys.executable, "-c", code], env).succeeded().json
    else:
        before, loaded = (), json.loads(built.python(LOAD.format(op=op), env))
    row = built.row(op, env=env, before=before)
    assert [row["status"], row["kind"]] == loaded[:2] == [case["status"], case.get("kind")]
    if "cause" in case:  # with no build at all, each words it for its own reader
        assert [row["reason"], row["fix"]] == loaded[2:]
        assert case["cause"] in row["reason"] and case["fix"].format(manifest=built.manifest) in row["fix"]


def test_the_options_of_a_command_line():
    from opsbuild._serving.invocation import Invocation

    for case in json.loads((Path(__file__).parents[1] / "data/twins/invocations.json").read_text()):
        flags = Invocation(case["dialect"], case["words"])
        assert [[option.role, option.value] for option in flags.options()] == case["options"]
        assert flags.with_absolute_paths("/base").words == case.get("absolute", case["words"])


def test_the_messages_of_a_session():
    from opsbuild._serving import protocol

    header = (Path(__file__).parents[2] / "tools/opsbuild/session/protocol.hpp").read_text()
    declared = {
        name: re.findall(r"\w+", keys) for name, keys in re.findall(r"OPSBUILD_MESSAGE\((\w+),([^)]*)\)", header)
    }
    declared.update(dict.fromkeys(re.findall(r"using (\w+) = ProjectCommand;", header), declared["ProjectCommand"]))
    del declared["CompiledExtensions"], declared["CpuFeatures"]  # the hook takes the one key of each
    assert {name: list(kind._fields) for name, kind in vars(protocol).items() if hasattr(kind, "_fields")} == declared
