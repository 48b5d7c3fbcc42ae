"""Makes a wheel that pip has just built say what it is for, and publishes it."""

from __future__ import annotations

import datetime
import email
import json
import os
import re
import shutil
import zipfile
from pathlib import Path
from typing import Any

from opsbuild._serving import protocol, session
from opsbuild._wheels.folder import SCHEMA, Folder, Wheel
from opsbuild._wheels.place import without_secrets
from opsbuild._wheels.wheel_file import WheelName, canonical, info_file, rewrite


def public_source(origin: dict[str, Any]) -> dict[str, str]:
    """What may be told of pip's note of where a source came from. A place on the builder is left out."""
    vcs, url = origin.get("vcs_info", {}), origin["url"]
    if vcs:  # pip has taken the revision out of the URL
        source = {"kind": vcs["vcs"], "commit": vcs["commit_id"], "revision": vcs.get("requested_revision", "")}
    elif "archive_info" in origin:
        digest = origin["archive_info"].get("hashes", {}).get("sha256", "")
        source = {"kind": "archive", "file": os.path.basename(re.sub(r"[?#].*", "", url)), "sha256": digest}
    else:
        source = {"kind": "folder"}
    # An archive's URL may have a token in its path.
    source["url"] = without_secrets(url) if vcs and not url.startswith("file:") else ""
    source["subdirectory"] = origin.get("subdirectory", "")
    return {key: value for key, value in source.items() if value}


def _reads_its_own_version(archive: zipfile.ZipFile, package: str) -> bool:
    """Code such as `int(version(__name__).split(".")[2])` would fail on a label."""
    spelled = "[-_.]".join(map(re.escape, canonical(package).split("-")))
    asks = re.compile(
        rf"""(version|distribution|metadata|require)\(\s*(__name__|__package__|["']{spelled}["'])""", re.I
    )
    sources = (path for path in archive.namelist() if path.endswith(".py"))
    return any(asks.search(archive.read(path).decode(errors="replace")) for path in sources)


def _next_name(name: WheelName, label_in_build: str, folder: Path) -> WheelName:
    """A later build of the same name gets a higher build number, which installers prefer."""
    earlier = [WheelName.of(file.name.partition(".whl")[0] + ".whl") for file in folder.glob("*-*-*-*-*.whl*")]
    builds = (each.build for each in earlier if each._replace(build="") == name._replace(build=""))
    number = 1 + max((int(re.split(r"\D", build)[0] or 1) for build in builds), default=0)
    return name._replace(build=f"{number}.{label_in_build}" if label_in_build else str(number) * (number > 1))


def publish(
    run: session.Session,
    built: Path,
    libraries: dict[str, Path],
    description: protocol.WheelDescription,
    origin: Wheel,
    folder: Folder,
    drafts: Path,
) -> str:
    """Returns the wheel's file name. `origin` has the record's keys about the source."""
    name, needs = WheelName.of(built.name), json.loads(description.needs)
    with zipfile.ZipFile(built) as archive:
        metadata = email.message_from_bytes(archive.read(info_file(archive, "METADATA")))
        keeps_version = "+" in name.version or _reads_its_own_version(archive, name.package)
    record = {
        "schema": SCHEMA,
        "name": canonical(name.package),
        "version": name.version,
        "requires_python": " ".join(metadata.get("Requires-Python", "").split()),
        "folder": description.folder,
        "needs": needs,
        "cuda_left_out": description.cuda_left_out,
        "asked_archs": description.asked_archs,
        **origin,
    }
    name = name._replace(package=canonical(name.package).replace("-", "_"))
    name = name._replace(platform=description.platform or name.platform)
    if description.label and not keeps_version:
        name = name._replace(version=f"{name.version}+{description.label}")
    # PyPI's torch calls itself 2.16.0+cu132, but is published as 2.16.0.
    requirement = needs["torch"] and f"torch=={run.facts.torch_version.partition('+')[0]}"
    while True:
        for other in folder.write_index():
            if all(other.get(key) == value for key, value in record.items()):
                return os.path.basename(str(other["file"]))  # another builder has been quicker
        name = _next_name(name, description.label * keeps_version, folder.root / description.folder)
        now = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="microseconds")
        text = json.dumps({**record, "file": f"{description.folder}/{name}", "built": now}, indent=1)
        shutil.rmtree(drafts / "wheel", ignore_errors=True)  # an earlier draft is now a link to a published wheel
        (drafts / "wheel").mkdir()
        draft = rewrite(
            built, drafts / "wheel", name, requirement=requirement, record=text.encode(), replaced=libraries
        )
        if folder.publish(draft, f"{description.folder}/{name}"):
            return str(name)
