"""Turns `pip wheel` into `opsbuild wheel`: torch stays as it is, and each wheel is published as soon as it is built."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Any
from unittest import mock

from opsbuild._run.package import unpack_libraries
from opsbuild._run.ready_wheels import variables_that_force_a_build
from opsbuild._serving import protocol
from opsbuild._serving.protocol import Told
from opsbuild._serving.session import Declined
from opsbuild._wheels import labelling, source_tree
from opsbuild._wheels.folder import Folder, WheelsError
from opsbuild._wheels.in_pip import opened
from opsbuild._wheels.wheel_file import WheelName, canonical


def _keep_torch(command_class: Any) -> None:
    """An empty wheel with this torch's version makes pip choose the releases that go with it, and download no torch."""
    from pip._internal.req.constructors import install_req_from_line

    run, original = opened()[0], command_class.get_requirements
    version = run.facts.torch_version

    def get_requirements(*args: Any, **named: Any) -> Any:
        requirements = []
        for each in original(*args, **named):
            each.editable = False  # a wheel is a copy in any case
            if canonical(each.name or "") != "torch":
                requirements.append(each)
            elif each.match_markers() and not each.specifier.contains(version, prereleases=True):
                cause = f"the requirements ask for `torch{each.specifier}`, and these wheels are for torch {version}"
                run.warn(cause, "for that torch, name a Python that has it with --python")
        stub = Path(run.folder, f"torch-{version}-py3-none-any.whl")
        line = f"torch @ {stub.as_uri()}#sha256={source_tree.file_hash(stub)}"
        return [*requirements, install_req_from_line(line, user_supplied=True)]

    command_class.get_requirements = get_requirements


def _pass_over_ready_wheels(preparer_class: Any) -> None:
    """Their metadata is enough, where the index has that apart."""
    original = preparer_class.prepare_linked_requirements_more
    preparer_class.prepare_linked_requirements_more = lambda preparer, requirements, *args, **named: original(
        preparer, [each for each in requirements if not each.is_wheel], *args, **named
    )
    preparer_class.save_linked_requirement = lambda *_args: None


def _switches_to_compile(project: Path, name: str) -> dict[str, str]:
    """A setup.py that would download a ready wheel, as flash-attn's does, has a variable which makes it compile."""
    switches = dict.fromkeys(variables_that_force_a_build(project), "TRUE")
    for variable in switches:
        opened()[0].note("repaired", text=f"{variable}=TRUE was set, so that `{name}` compiles and downloads no wheel")
    return switches


def _publish(requirement: Any, built: Path, earlier_events: int, drafts: Path) -> str:
    run, offer = opened()
    project, name = Path(requirement.unpacked_source_directory), WheelName.of(built.name)
    if tree := source_tree.reused_build_tree(project, requirement.opsbuild_start_ns):
        what = "its CMakeCache.txt and CMakeFiles" if tree == project else "that folder"
        raise WheelsError(
            f"it has reused the objects of an earlier build in {tree}, which may be for another torch, GPU or CPU",
            f"delete {what}, or name the project as git+file://FOLDER, which is built in a fresh copy",
        )
    unpacked = offer.scratch()
    libraries = unpack_libraries(built, unpacked)
    request = protocol.DescribeWheel(
        name.package,
        str(unpacked),
        list(map(str, libraries.values())),
        earlier_events,
        is_for_one_python=not name.python.startswith("py"),
        has_cuda_sources=any(file.endswith(".cu") for file in requirement.opsbuild_tree),
    )
    description = protocol.WheelDescription(**run.ask(request))

    # A build may leave new files in a local project, such as a version.py. The source is the same with or without them.
    before, after = requirement.opsbuild_tree, source_tree.read_tree(project)
    read = description.inputs
    if not requirement.link.is_existing_dir():  # what lies around pip's temporary copy is no part of the source
        read = [file for file in read if Path(requirement.source_dir).resolve() in Path(file).resolve().parents]
    inputs = source_tree.other_inputs(project, after, read, requirement.opsbuild_start_ns)
    others = source_tree.hashes_of(project, inputs)
    trees = [before, after] if before.items() < after.items() else [before]
    origin = {
        "source": labelling.public_source(requirement.download_info.to_dict()),
        "inputs": inputs,
        "trees": [source_tree.tree_key({**tree, **others}, requirement.config_settings) for tree in trees],
    }
    if description.edited:
        origin["repaired"] = [os.path.relpath(os.path.realpath(file), project.resolve()) for file in description.edited]
    return labelling.publish(run, built, libraries, description, origin, Folder(Path(offer.place.text)), drafts)


def _publish_each_build(builder: Any, drafts: Path) -> None:
    run, original = opened()[0], builder._build_one

    @functools.wraps(original)
    def build_one(requirement: Any, *args: Any, **named: Any) -> Any:
        earlier_events = len(os.listdir(Path(run.folder, "events")))
        with mock.patch.dict(
            os.environ, _switches_to_compile(Path(requirement.unpacked_source_directory), requirement.name)
        ):
            built = original(requirement, *args, **named)
        if built is not None and run.facts.is_dry:
            run.note("left", text=f"would add a wheel of `{requirement.name}`")
        if built is None or run.facts.is_dry:
            return built
        try:
            run.note("added_wheel", _publish(requirement, Path(built), earlier_events, drafts))
            return built
        except Declined as declined:
            problem = declined.problem
        except WheelsError as error:
            problem = Told(*error.args)
        except OSError as error:
            problem = Told(str(error), "check that the folder has room, and that you may write there")
        cause = f"`{requirement.name}` gets no wheel: {problem.reason}"
        run.note("bad_wheel", problem=problem._replace(reason=cause))
        return None

    builder._build_one = build_one


def run_pip(arguments: list[str], drafts: Path) -> int:
    from pip._internal import wheel_builder
    from pip._internal.cli.main import main
    from pip._internal.commands.wheel import WheelCommand
    from pip._internal.operations.prepare import RequirementPreparer

    _keep_torch(WheelCommand)
    _pass_over_ready_wheels(RequirementPreparer)
    _publish_each_build(wheel_builder, drafts)
    return int(main(["wheel", "--wheel-dir", str(opened()[1].scratch()), *arguments]))
