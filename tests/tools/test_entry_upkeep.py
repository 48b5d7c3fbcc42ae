"""What the commands that look after a prefix do with entries."""

import re
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest
import toy
from toy import printing

JOB = printing("text('a')", "answer(ANSWER)")
SERVED = "served made;42\n"


@pytest.fixture(scope="module")
def recorded(new_shop, tmp_path_factory):
    shop = new_shop(tmp_path_factory.mktemp("recorded"))
    toy.install(shop)
    shop.record(*JOB).succeeded()
    return shop


@pytest.fixture(autouse=True)
def package(shop, recorded):
    shop.moved_from(recorded)
    return toy.install(shop)


def groups(shop, *arguments, **options):
    rows = shop.report(*arguments, **options).get("groups", [])
    return {row["name"]: row for row in rows if row["name"].startswith("toy.")}


def spoil(path):
    path.chmod(0o644)
    path.write_bytes(b"X" + path.read_bytes()[1:])


def test_the_report_has_a_row_for_each_group(shop):
    text = shop.run("report", "--no-cuda", "--strict").succeeded().stdout
    assert re.search(r"^toy.libraries \.+ \[YES] \.+ \[OKAY] \.+ ready, 1 entry$", text, re.MULTILINE), text
    assert list(groups(shop, "toy")) == ["toy.libraries", "toy.texts"]
    assert list(groups(shop, "toy.texts")) == ["toy.texts"]
    assert "toy.texts" in (shop.prefix / "report.txt").read_text()


def test_the_report_and_the_job_give_one_verdict(shop, package):
    def expect(status, cause, fix):
        row = groups(shop)["toy.libraries"]
        assert row["status"] == status and cause in row["reason"] and fix in row["fix"], row
        shop.on_node(*JOB).said(row["reason"], f"hint: {row['fix']}\n")
        assert shop.run("report", "--no-cuda", "--strict").status == shop.run("verify").status == 1

    (entry,) = shop.entries("toy.libraries")
    spoil(entry / "files/toy.so")
    expect("damaged", "does not have the checksum", "record it again with `opsbuild run -- COMMAND`")
    record = (entry / "entry.json").read_text()
    (entry / "entry.json").write_text(record.replace('"cpu_features":[]', '"cpu_features":["future"]'))
    expect("mismatch", "it uses future, which this CPU lacks", "`opsbuild run -- COMMAND`")
    package.write_text(package.read_text() + "# patched\n")
    expect("mismatch", "recorded with toy_tool 1.0, and this Python has another release", "record it again")
    (entry / "entry.json").write_text(record.replace('"schema":1', '"schema":2'))
    expect("mismatch", "a newer opsbuild", "upgrade opsbuild")
    (entry / "entry.json").write_text(record.replace('"toy.so"', '"../../toy.so"'))
    expect("damaged", "entry.json is damaged", "record it again")


def test_a_noexec_prefix_is_a_miss_for_libraries(shop):
    prefix = shlex.quote(str(shop.prefix))
    noexec = shop.private_mounts(f"mount --bind {prefix} {prefix}; mount -o remount,bind,noexec {prefix}")
    assert shop.job(*JOB, before=noexec).succeeded("which is mounted noexec").stdout == SERVED
    rows = groups(shop, before=noexec)
    assert (rows["toy.libraries"]["kind"], rows["toy.texts"]["status"]) == ("noexec-mount", "ready")


def test_an_incidental_entry_fails_no_report_until_a_job_uses_it(shop, package):
    shop.run("remove", "toy.texts").succeeded()
    ties = "ties={'cpu_features': ['future']}"
    shop.record(*printing(f"text('b', {ties}, is_incidental=True)"))
    assert groups(shop)["toy.texts"]["status"] == "mismatch"
    shop.run("report", "--no-cuda", "--strict").succeeded()
    shop.run("verify").succeeded()
    assert shop.run("report", "--no-cuda", "--strict", "toy.texts").status == 1
    shop.record(*printing("text('c', is_incidental=True)"))
    assert groups(shop)["toy.texts"]["unrequested"]
    shop.record(*printing("text('c')")).succeeded("recorded 1 entry")
    assert not groups(shop)["toy.texts"]["unrequested"]


def test_verify_loads_each_library(shop):
    assert "toy.libraries .......... ok: checksums of 1 entry, load test\n" in shop.run("verify").succeeded().stdout
    helper = shop.shared_object("libhelper.so", 'extern "C" int help() { return 1; }')
    flags = [f"-L{helper.parent}", "-lhelper", f"-Wl,-rpath,{helper.parent}"]
    shop.record(*printing(f"answer('int help(); int answer() {{ return help(); }}', {flags})")).succeeded()
    helper.unlink()
    shop.run("verify", "toy").failed(["`toy.libraries` does not pass", "libhelper.so"], "install what it lacks")


def test_merge_brings_entries_together(shop, new_shop, tmp_path):
    other = new_shop(tmp_path / "other")
    toy.install(other)
    other.record(*printing("text('a', 'newer')", "text('b', 'only here')")).succeeded()
    both = printing("text('a')", "text('b')", "answer(ANSWER)")
    merged = {"OPSBUILD_PREFIX": tmp_path / "merged"}
    assert "would publish toy.texts (2 entries)" in shop.run("merge", "--dry-run", other.prefix, env=merged).stdout
    assert not (tmp_path / "merged").exists()
    shop.run("merge", other.prefix, shop.prefix, env=merged).succeeded()
    assert shop.on_node(*both, env=merged).stdout == "served newer;served only here;42\n"
    shop.run("merge", other.prefix, shop.prefix, env=merged).succeeded("published 0 builds")

    (library,) = (tmp_path / "merged").glob("entries/toy.libraries/*/*/files/toy.so")
    spoil(library)
    shop.run("merge", shop.prefix, env=merged).succeeded("published 1 build")
    assert shop.on_node(*both, env=merged).stderr == ""
    spoil(shop.entries("toy.libraries")[0] / "files/toy.so")
    shop.run("merge", shop.prefix, "--prefix", tmp_path / "third").failed("`toy.libraries` is left out", "record it")


def test_prune_deletes_only_what_was_replaced_or_removed(shop):
    renewed = "text('a', 'renewed', lambda entry: entry.read('in/text') != b'renewed')"
    shop.record(*printing(renewed)).succeeded("recorded 1 entry")
    shop.run("prune").succeeded("deleted 0 builds")
    shop.run("prune", "--older-than", "0", "--dry-run").succeeded("would delete 1 build")
    assert len(shop.entries("toy.texts")) == 2
    shop.run("prune", "--older-than", "0").succeeded("deleted 1 build")
    assert shop.on_node(*JOB).stdout == "served renewed;42\n"

    library = shop.entries("toy.libraries")[0] / "files/toy.so"
    assert shop.run("remove", "toy").succeeded().stdout == "removed toy.libraries\nremoved toy.texts\n"
    assert groups(shop) == {} and shop.job(*printing("text('a')", "TOOL.has_entries()")).stdout == "missing;False\n"
    assert library.is_file()  # a job may have found it a moment ago
    shop.run("prune").succeeded("deleted 0 builds")
    shop.run("prune", "--older-than", "0").succeeded("deleted 2 builds")
    assert list(shop.prefix.glob("entries/toy.*")) == []


def test_what_was_removed_can_be_recorded_or_merged_again(shop, recorded):
    for again in (lambda: shop.record(*JOB), lambda: shop.run("merge", recorded.prefix)):
        shop.run("remove", "toy").succeeded()
        again().succeeded()
        shop.run("prune", "--older-than", "0").succeeded("deleted 2 builds")
        assert shop.on_node(*JOB).stdout == SERVED and shop.job(*printing("TOOL.has_entries()")).stdout == "True\n"


def test_going_back_to_an_earlier_entry_survives_prune(shop):
    def wanting(text):
        return printing(f"text('a', {text!r}, lambda entry: entry.read('in/text') != {text.encode()})")

    shop.record(*wanting("edited")).succeeded()
    assert shop.record(*wanting("made")).succeeded().stdout == "served made\n"
    shop.run("prune", "--older-than", "0").succeeded()
    assert shop.job(*wanting("made")).stdout == "served made\n"


def test_a_pack_has_the_entries(shop, tmp_path):
    shop.record(*printing("text('b', ties={'python': True})")).succeeded()
    packed = shop.run("pack", "-o", tmp_path / "loose").succeeded("toy.libraries", "for torch;")
    assert "-py3-none-" in packed.stdout
    with zipfile.ZipFile(packed.stdout.strip()) as wheel:
        wheel.extractall(tmp_path / "unpacked")
    shutil.rmtree(shop.prefix / "entries/toy.libraries")
    assert shop.on_node(*JOB, env={"OPSBUILD_PREFIX": tmp_path / "unpacked/opsbuild_prefix"}).stdout == SERVED

    shop.record(*printing("text('c', ties={'python': True, 'torch': True})")).succeeded()
    tied = shop.run("pack", "-o", tmp_path / "tied").succeeded("for torch==")
    assert f"-cp3{sys.version_info[1]}-" in tied.stdout
    spoil(shop.entries("toy.texts")[0] / "files/in/text")
    shop.run("pack", "-o", tmp_path / "none").failed("`toy.texts` cannot be packed", "opsbuild remove toy.texts")


def test_entries_are_readable_by_all_and_writable_by_none(recorded):
    listing = subprocess.run(
        ["find", recorded.prefix / "entries", "-printf", "%y %m %f\n"], capture_output=True, text=True
    )
    modes = {tuple(line.split()[:2]) for line in listing.stdout.splitlines() if not line.endswith("entry.json")}
    assert modes == {("d", "755"), ("f", "444")}


def test_a_pack_has_a_higher_version_after_a_group_was_removed(shop, tmp_path):
    before = shop.run("pack", "-o", tmp_path).succeeded().stdout
    shop.run("remove", "toy.texts").succeeded()
    assert shop.run("pack", "-o", tmp_path).succeeded().stdout > before


def test_an_incidental_entry_replaces_only_another_such(shop):
    for made in ("old", "new"):
        shop.record(*printing(*(f"text({key!r}, {made!r}, lambda _: True, is_incidental=True)" for key in "ab")))
    assert shop.job(*printing("text('a')", "text('b')")).stdout == "served made;served new\n"


def test_what_was_removed_is_served_once_it_is_copied_in_again(shop, recorded):
    shop.run("remove", "toy").succeeded()
    shutil.copytree(recorded.prefix, shop.prefix, dirs_exist_ok=True, ignore=shutil.ignore_patterns("files"))
    shop.run("prune", "--older-than", "0").succeeded("deleted 0 builds")
    assert shop.job(*printing("TOOL.has_entries()", "text('a')")).stdout == "True;served made\n"
